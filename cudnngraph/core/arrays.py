"""Conversion between what callers pass and the dense bytes that a device holds."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import ArgumentError
from .flags import DataType

Array: TypeAlias = NDArray[Any]


def real_array(name: str, value: Any) -> Array:
    """`value` as an array of real numbers, without a copy where it already is one."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"{name} must be an array or evenly nested lists of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    if array.size == 0:
        raise ArgumentError(f"{name} is empty: its shape is {array.shape}.")
    return array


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
