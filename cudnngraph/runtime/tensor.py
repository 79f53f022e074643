"""Device memory with a shape."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..backends.interface import Memory, aligned
from ..core import arrays
from ..core.arrays import Array
from ..core.checks import Dims
from ..core.descriptors import TensorDescriptor
from ..core.errors import ArgumentError, ShapeError
from ..core.flags import DataType
from .handle import Handle, require_dtype, using


class Tensor:
    """Dense memory on a handle's device, at a fixed address. Make one with `Builder.tensor`."""

    def __init__(self, handle: Handle, descriptor: TensorDescriptor, memory: Memory | None = None) -> None:
        if not isinstance(handle, Handle) or not isinstance(descriptor, TensorDescriptor):
            raise ArgumentError("make a Tensor with Builder.tensor(dims or array).")
        with using(handle) as backend:
            require_dtype(backend, descriptor.dtype)
            self._memory = memory or backend.allocate(descriptor.nbytes)
        self._handle = handle
        self._descriptor = descriptor
        self._check_values: Callable[[Array], None] | None = None
        self._writes = 0

    @property
    def descriptor(self) -> TensorDescriptor:
        return self._descriptor

    @property
    def shape(self) -> Dims:
        return self._descriptor.dims

    @property
    def dtype(self) -> np.dtype[Any] | DataType:
        """A NumPy dtype, but for bfloat16, which NumPy lacks."""
        dtype = self._descriptor.dtype
        return dtype if dtype is DataType.BFLOAT16 else dtype.storage

    def numpy(self) -> Array:
        """A copy on the host, once the device has caught up. bfloat16 comes as float32."""
        with using(self._handle) as backend:
            return arrays.decode(backend.read(self._memory), self._descriptor.dtype).reshape(self.shape)

    def copy_from(self, array: Any) -> None:
        """Take the values of an array of the same shape and any real dtype."""
        values = arrays.real_array("the array", array)
        if values.shape != self.shape:
            raise ShapeError(f"the tensor has shape {self.shape}, but the array has {values.shape}. Reshape it.")
        encoded = arrays.encode("the array", values, self._descriptor.dtype)
        if self._check_values:
            self._check_values(values)
        with using(self._handle) as backend:
            backend.write(self._memory, encoded)
        self._writes += 1

    def fill(self, value: float) -> None:
        """Set every element."""
        number = arrays.real_array("value", value)
        if number.ndim:
            raise ArgumentError(f"fill takes one number, not shape {number.shape}. For an array, use copy_from.")
        self.copy_from(np.broadcast_to(number, self.shape))

    def __float__(self) -> float:
        if any(size != 1 for size in self.shape):
            raise ShapeError(f"float() needs one element, but the tensor has shape {self.shape}. Use numpy().")
        return float(self.numpy().item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("a Tensor becomes an array by a copy. To share its memory, use numpy.from_dlpack.")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._host_view().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._host_view().__dlpack_device__()

    def __repr__(self) -> str:
        descriptor = self._descriptor
        return f"Tensor({self.shape}, {descriptor.dtype}, {descriptor.layout}, on {self._handle.device})"

    def _host_view(self) -> Array:
        with using(self._handle) as backend:
            return backend.host_view(self._memory).view(self._descriptor.dtype.storage).reshape(self.shape)


def flat_tensors(handle: Handle, descriptors: Mapping[str, TensorDescriptor]) -> dict[str, Tensor]:
    """Zeroed tensors that are aligned views into one allocation."""
    if not descriptors:
        return {}
    with using(handle) as backend:
        block = backend.allocate(sum(aligned(each.nbytes) for each in descriptors.values()))
    tensors, offset = {}, 0
    for name, descriptor in descriptors.items():
        tensors[name] = Tensor(handle, descriptor, block.slice(offset, descriptor.nbytes))
        offset += aligned(descriptor.nbytes)
    return tensors
