"""Device memory with a shape."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..backends.interface import Memory, aligned
from ..core import checks
from ..core.checks import Dims
from ..core.descriptors import TensorDescriptor
from ..core.errors import ArgumentError, ShapeError, UnsupportedError
from ..core.flags import DataType
from ..core.integers import packed_strides
from ..interchange import arrays, dlpack
from ..interchange.arrays import Array
from ..interchange.borrowed import Borrowed, Bounds
from ..interchange.dlpack import ExchangeError
from ..system.memory import SMALLER_DATA, require_room
from .handle import Handle, require_dtype, using
from .manners import Unique

# DLPack's numbers for streams, beside their addresses.
NO_STREAM, LEGACY_STREAM = -1, 1


class NoCudaInterface(UnsupportedError, AttributeError):
    """Consumers ask with `hasattr`, and then try another way."""


class Tensor(Unique):
    """A tensor is dense memory on a device, at a fixed address. `Builder.tensor` makes one.

    `np.asarray` copies it, and `float` reads one of a single element. Other libraries can share its memory:

    - Through DLPack. The capsule keeps the memory alive, even after the handle is closed. On a GPU, the consumer's
      stream waits for the handle's work so far, and the host does not; `stream=None` means the legacy default stream,
      and -1 no wait. `copy=True` gives a copy on the same device, and `device="cpu"` one on the host.
    - Through version 3 of the CUDA array interface, which has no bfloat16. Keep the Tensor, since it holds the memory
      and the stream. The interface names the handle's stream, and reading it also makes the host wait for that stream,
      since older consumers ignore the entry.
    """

    def __init__(self, handle: Handle, descriptor: TensorDescriptor, memory: Memory | None = None) -> None:
        if not isinstance(handle, Handle) or not isinstance(descriptor, TensorDescriptor):
            raise ArgumentError("make a Tensor with Builder.tensor(dims or array).")
        with using(handle) as backend:
            require_dtype(backend, descriptor.dtype)
            self._memory = memory or backend.allocate(descriptor.nbytes)
        self._handle = handle
        self._descriptor = descriptor
        self._check_values: Callable[[Array], None] | None = None
        self._bounds: Sequence[Bounds] = ()  # values within these pass that check
        self._writes = 0
        self._base: Tensor | None = None  # of a view, which counts its writes there
        self._shown_stream: object = None

    @property
    def descriptor(self) -> TensorDescriptor:
        """The dims, layout and dtype as one record."""
        return self._descriptor

    @property
    def shape(self) -> Dims:
        """The dims, in the order of the layout."""
        return self._descriptor.dims

    @property
    def dtype(self) -> np.dtype[Any] | DataType:
        """The NumPy dtype, or `DataType.BFLOAT16`, which NumPy lacks."""
        dtype = self._descriptor.dtype
        return dtype if dtype is DataType.BFLOAT16 else dtype.storage

    def numpy(self) -> Array:
        """Give a copy on the host, once the device has caught up. bfloat16 comes as float32."""
        with using(self._handle) as backend:
            require_room("a copy on the host", self._memory.nbytes, SMALLER_DATA)
            return arrays.decode(backend.read(self._memory), self._descriptor.dtype).reshape(self.shape)

    def copy_from(self, array: Any) -> None:
        """Take the values of an array of the same shape and any real dtype, on the host or on a GPU.

        A GPU array is read through DLPack if it has that. The host waits for the producer's stream (or the whole GPU,
        if an interface from before version 3 names none), and then for the copy. An array with a `mask` is refused. A
        kernel converts the dtype and strides, and checks the values of a target. The array goes by way of the host only
        if it fails that check, lies on another device, is big-endian or misaligned, or overlaps this tensor.
        """
        source, dtype = self._handle._backend.source("the array", array), self._descriptor.dtype
        if source.shape != self.shape:
            raise ShapeError(f"the tensor has shape {self.shape}, but the array has {source.shape}. Reshape it.")
        with using(self._handle) as backend:
            source = backend.checked(source, self._bounds) if isinstance(source, Borrowed) else source
            if not (isinstance(source, Borrowed) and backend.write_borrowed(self._memory, dtype, source)):
                values = arrays.real_array("the array", source)
                if values.dtype != dtype.storage or not values.flags.c_contiguous:
                    require_room("converting the array", self._memory.nbytes, SMALLER_DATA)
                encoded = arrays.encode("the array", values, dtype)
                if self._check_values:
                    self._check_values(values)
                backend.write(self._memory, encoded)
        (self._base or self)._writes += 1

    def fill(self, value: float) -> None:
        """Set every element to `value`."""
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

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule that keeps the memory alive. On a GPU, `stream` waits for the work so far; the host does not."""
        here, host = self.__dlpack_device__(), dlpack.device(None)
        there = here if dl_device is None else tuple(dl_device)
        if there != here and (there != host or copy is False):
            raise ExchangeError(
                f"a Tensor on {self._handle.device} is shared there or copied to the host, "
                f"but dl_device={dl_device} and copy={copy} were asked for."
            )
        if stream == 0 or (there == host and stream not in (None, NO_STREAM)):
            raise ExchangeError(f"stream={stream} cannot be used. Give None, or on a GPU 1, 2 or a stream's address.")
        with using(self._handle) as backend:
            if there != here:
                raw = backend.read(self._memory)
                return dlpack.lend(self._at(Memory(raw.ctypes.data, raw.nbytes, raw), None), max_version, copied=True)
            memory = self._memory
            if copy:
                duplicate = Tensor(self._handle, self._descriptor)
                duplicate.copy_from(self)
                memory = duplicate._memory
            if stream != NO_STREAM:
                backend.precede(LEGACY_STREAM if stream is None else checks.integer("stream", stream, 1, 2**64 - 1))
            return dlpack.lend(self._at(memory, backend.gpu), max_version, copied=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device(self._handle._backend.gpu)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Version 3. It names the handle's stream, and also waits for it, since older consumers do not."""
        if self._handle._backend.gpu is None or self._descriptor.dtype is DataType.BFLOAT16:
            raise NoCudaInterface(f"the CUDA array interface cannot describe {self!r}. Use DLPack.")
        with using(self._handle) as backend:
            backend.synchronize()
            stream, self._shown_stream = backend.cuda_stream()  # it must last as long as the array, even past close()
            return self._at(self._memory, backend.gpu).interface | {"stream": stream}

    def __repr__(self) -> str:
        descriptor = self._descriptor
        return f"Tensor({self.shape}, {descriptor.dtype}, {descriptor.layout}, on {self._handle.device})"

    def _at(self, memory: Memory, gpu: int | None) -> Borrowed:
        """An array like this one, in that memory."""
        dtype = self._descriptor.dtype
        strides = packed_strides(self.shape, dtype.itemsize)
        return Borrowed(memory.address, self.shape, strides, dtype.storage, dtype is DataType.BFLOAT16, gpu, memory)


def reshaped(tensor: Tensor, shape: Dims) -> Tensor:
    """A view of the same memory."""
    if shape == tensor.shape:
        return tensor
    view = Tensor(tensor._handle, TensorDescriptor(shape, dtype=tensor.descriptor.dtype), tensor._memory)
    view._base = tensor
    return view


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
