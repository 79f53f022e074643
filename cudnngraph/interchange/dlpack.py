"""DLPack's capsules, read and made. The structs are those of dlpack.h, version 1."""

import ctypes
from typing import Any

import numpy as np

from ..core.errors import UnsupportedError
from ..core.integers import packed_strides
from .borrowed import Borrowed

CPU, CUDA, CUDA_PINNED, CUDA_MANAGED = 1, 2, 3, 13  # device types
VERSION = (1, 0)

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # type codes, as NumPy's kinds
_BFLOAT = 4
_IS_COPIED = 2  # a flag
_NUMPY_WRITES_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

# Our own prototypes: those on ctypes.pythonapi are shared with every other library.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ExchangeError(UnsupportedError, BufferError):
    """Memory cannot be shared as asked. DLPack's callers expect a BufferError."""


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),  # in elements; null for a dense array
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def device(gpu: int | None) -> tuple[int, int]:
    return (CPU, 0) if gpu is None else (CUDA, gpu)


def borrow(producer: Any, stream: int | None = None) -> Borrowed:
    """The producer's array. On a GPU, it is ready for work that is put on `stream`.

    The capsule is kept and not marked as used, so it calls the producer's deleter itself when it goes.
    """
    try:
        capsule = producer.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError:  # from before there were versions
        capsule = producer.__dlpack__(stream=stream)
    tensor, _ = _contents(capsule)
    if tensor.device_type not in (CPU, CUDA, CUDA_PINNED, CUDA_MANAGED):
        raise ExchangeError(f"it is on DLPack's device type {tensor.device_type}. Move it to the host.")
    bfloat16 = (tensor.code, tensor.bits) == (_BFLOAT, 16)
    if tensor.lanes != 1 or tensor.bits % 8 or not (bfloat16 or tensor.code in _KINDS):
        raise ExchangeError(f"it has DLPack's type {tensor.code}, of {tensor.bits} bits. Convert it to float32.")
    dtype = np.dtype(f"{_KINDS.get(tensor.code, 'u')}{tensor.bits // 8}")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    strides = packed_strides(shape, dtype.itemsize)
    if tensor.strides:
        strides = tuple(tensor.strides[axis] * dtype.itemsize for axis in range(tensor.ndim))
    gpu = tensor.device_id if tensor.device_type in (CUDA, CUDA_MANAGED) else None
    return Borrowed(tensor.data + tensor.byte_offset, shape, strides, dtype, bfloat16, gpu, capsule)


def lend(array: Borrowed, max_version: tuple[int, int] | None, copied: bool) -> Any:
    """A capsule that keeps `array` alive.

    NumPy makes it, without reading the memory, and we correct what NumPy cannot know. So the deleter is
    C code, which is safe on any thread and while Python shuts down.
    """
    options: dict[str, Any] = {"max_version": max_version} if _NUMPY_WRITES_VERSIONS else {}
    capsule = array.view().__dlpack__(**options)
    tensor, versioned = _contents(capsule)
    tensor.device_type, tensor.device_id = device(array.gpu)
    if array.bfloat16:
        tensor.code = _BFLOAT
    if versioned is not None and copied:
        versioned.flags |= _IS_COPIED
    return capsule


def _contents(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), None
    if name != b"dltensor_versioned":
        raise ExchangeError(f"its DLPack capsule is named {name!r}: it has been used already.")
    versioned = _Versioned.from_address(_capsule_pointer(capsule, name))
    if versioned.major != VERSION[0]:
        raise ExchangeError(f"it speaks DLPack {versioned.major}, not {VERSION[0]}. Convert it to a NumPy array.")
    return versioned.tensor, versioned
