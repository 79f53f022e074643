"""Conversion between what callers pass and the dense bytes that a device holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.checks import Dims
from ..core.errors import ArgumentError, Error, blaming
from ..core.flags import DataType
from . import dlpack
from .borrowed import Borrowed

Array: TypeAlias = NDArray[Any]

# Each takes a name and a value, and gives a copy on the host if the value is on its kind of device.
DEVICE_READERS: list[Callable[[str, Any], Array | None]] = []

_LIBRARY_ERRORS = (ValueError, TypeError, RuntimeError, BufferError)  # with which others refuse a conversion


def real_array(name: str, value: Any) -> Array:
    """`value` as real numbers on the host, without a copy where it already is such an array."""
    array = value if type(value) is np.ndarray else _on_host(name, value)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # ml_dtypes' addition to NumPy, as JAX gives
        array = array.astype(np.float32)
    require_real(name, array.dtype, array.shape)
    return array


def require_real(name: str, dtype: np.dtype[Any], shape: Dims) -> None:
    if dtype.kind not in "biuf":
        remedy = " Give the real and imaginary parts as channels." * (dtype.kind == "c")
        raise ArgumentError(f"{name} must hold real numbers, but its dtype is {dtype}.{remedy}")
    if 0 in shape:
        raise ArgumentError(f"{name} is empty: its shape is {shape}.")


def detached(value: Any) -> Any:
    """PyTorch shares no tensor that needs a gradient, and would leave a pending negation out."""
    return value.detach().resolve_neg() if hasattr(value, "resolve_neg") else value


def values_of(borrowed: Borrowed) -> Array:
    """Of an array on the host. bfloat16 comes as float32."""
    view = borrowed.unpicked().view()
    view = view if borrowed.picks is None else view.take(borrowed.picks, borrowed.picked_axis)
    return decode(view, DataType.BFLOAT16) if borrowed.bfloat16 else view


@contextmanager
def converting(name: str) -> Iterator[None]:
    """Make another library's refusal ours."""
    try:
        with blaming(name):
            yield
    except Error:
        raise
    except _LIBRARY_ERRORS as error:
        raise ArgumentError(f"{name} must be an array or evenly nested lists of numbers: {error}") from None


def _on_host(name: str, value: Any) -> Array:
    with converting(name):
        if isinstance(value, list | tuple) and value and _is_array(value[0]):  # NumPy cannot read those on a GPU
            return np.asarray([_on_host(name, each) for each in value])
        value = detached(value)
        if hasattr(value, "__array__"):
            with suppress(TypeError):  # how libraries refuse an array on a GPU, or a dtype that NumPy lacks
                return np.asarray(value)
        for read in DEVICE_READERS:
            if (copy := read(name, value)) is not None:
                return copy
        return values_of(dlpack.borrow(value)) if hasattr(value, "__dlpack__") else np.asarray(value)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def encode(name: str, array: Array, dtype: DataType) -> Array:
    """A C-contiguous array with the bits of `dtype`."""
    if dtype is DataType.BFLOAT16:
        return _round_to_bfloat16(encode(name, array, DataType.FLOAT32))
    with np.errstate(invalid="ignore", over="ignore"):
        encoded = np.asarray(array, dtype=dtype.storage, order="C")
    if not dtype.is_real and encoded is not array and (changed := encoded != array).any():
        raise ArgumentError(f"{name} must hold {dtype} integers, but holds {array[changed].flat[0]}.")
    return encoded


def decode(raw: Array, dtype: DataType) -> Array:
    """The values in the bytes `raw`. bfloat16 comes back as float32."""
    bits = raw.view(dtype.storage)
    return (bits.astype(np.uint32) << 16).view(np.float32) if dtype is DataType.BFLOAT16 else bits


def _round_to_bfloat16(array: Array) -> Array:
    bits = np.where(np.isnan(array), np.float32("nan"), array).view(np.uint32)  # a NaN must not round to inf
    to_nearest_even = 0x7FFF + ((bits >> 16) & 1)
    return np.asarray((bits + to_nearest_even) >> 16, dtype=np.uint16)


def relative_error(got: Array, wanted: Array) -> float:
    """The L2 norm of the difference over that of `wanted`; infinite where `got` is not finite."""
    difference = float(np.linalg.norm(got - wanted))
    if not np.isfinite(difference):
        return float("inf")
    return difference / max(float(np.linalg.norm(wanted)), 1e-30)
