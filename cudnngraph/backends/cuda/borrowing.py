"""Reading other libraries' GPU arrays, which come through DLPack or the CUDA array interface.

Neither tells us of later work on the array, or of its end. So the host waits for the producer before a copy,
and for the copy before it returns.
"""

import ctypes
import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...core.flags import DataType
from ...interchange import arrays, dlpack
from ...interchange.arrays import Array
from ...interchange.borrowed import Borrowed, Bounds, from_cuda_interface
from ..interface import Memory
from .actions import THREADS, blocks
from .compiler import Kernels
from .nvidia.driver import Context, DeviceMemory, Event, Stream, device_of
from .transfers import Uploader

# As in kernels/borrowed.cu.
AXES = 5
ITEMS = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "bfloat16"),
)


class _Strided(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_void_p),
        ("picks", ctypes.c_void_p),
        ("count", ctypes.c_longlong),
        ("size", ctypes.c_longlong * AXES),
        ("stride", ctypes.c_longlong * AXES),
        ("axes", ctypes.c_int),
        ("picked_axis", ctypes.c_int),
        ("item", ctypes.c_int),
    )


class Borrower:
    """Reads them on one GPU. Producers and checks use a stream of its own, so they do not wait for a step."""

    def __init__(self, stream: Stream, kernels: Kernels, uploader: Uploader) -> None:
        self._stream, self._kernels, self._uploader, self._context = stream, kernels, uploader, stream.context
        self._side, self._copied = Stream(self._context), Event(self._context)
        self._picks = self._verdict = DeviceMemory(self._context, 0)
        self._lent: list[Borrowed] | None = None  # inside `postponed`, those that are still being read

    def source(self, name: str, value: Any) -> Array | Borrowed | None:
        """None if `value` is on the host. One that no kernel here can read comes to the host."""
        if not (source := borrow(name, value, self._side)):
            return None
        aligned = not any(each % source.dtype.itemsize for each in (source.address, *source.strides))
        usual = aligned and source.dtype.isnative and _item(source) in ITEMS and source.ndim <= AXES
        return source if usual and source.gpu == self._context.device.ordinal else download(name, source)

    def keeps(self, source: Borrowed, bounds: Sequence[Bounds]) -> bool:
        """Only the answer comes to the host."""
        if not self._verdict.nbytes:
            self._verdict = DeviceMemory(self._context, 4)
        strayed, layout = np.empty(1, np.int32), _strided(source.unpicked())
        self._side.memset(self._verdict.address, 0, 4)
        for low, high, ignore, whole in bounds:
            limits = map(ctypes.c_double, (low, high, math.nan if ignore is None else ignore))
            arguments = *limits, ctypes.c_int(whole), ctypes.c_void_p(self._verdict.address)
            self._launch(self._side, "check", DataType.FLOAT64, layout, *arguments)
        self._side.download(strayed, self._verdict.address)
        self._side.synchronize()
        return not strayed[0]

    def copy(self, memory: Memory, dtype: DataType, source: Borrowed) -> bool:
        """False, with nothing done, for the few arrays that have to go by way of the host."""
        labels = dtype is DataType.INT32 and any(each.whole for each in source.within)
        alike = source.is_dense and _item(source) == dtype
        if source.overlaps(memory.address, memory.nbytes) or not (alike or labels or dtype.is_real):
            return False
        with self.postponed():
            assert self._lent is not None
            if alike:
                self._stream.copy(memory.address, source.address, memory.nbytes)
            else:
                kernel = ("convert_labels", DataType.FLOAT64) if labels else ("convert", dtype)
                layout = _strided(source, self._uploaded(source.picks))
                self._launch(self._stream, *kernel, layout, ctypes.c_void_p(memory.address))
            self._stream.record(self._copied)
            self._lent.append(source)
        return True

    def snapshot(self, source: Borrowed) -> Borrowed:
        span = source.span
        block = DeviceMemory(self._context, len(span))
        self._side.copy(block.address, span.start, len(span))
        self._side.synchronize()
        return dataclasses.replace(source, address=block.address + source.address - span.start, owner=block)

    @contextmanager
    def postponed(self) -> Iterator[None]:
        if self._lent is not None:
            yield
            return
        lent = self._lent = list[Borrowed]()
        try:
            yield
        finally:
            self._lent = None
            if lent:
                self._copied.synchronize()

    def _uploaded(self, picks: Array | None) -> int:
        if picks is None:
            return 0
        if picks.nbytes > self._picks.nbytes:
            self._stream.synchronize()  # a kernel may be reading the old ones
            self._picks = DeviceMemory(self._context, picks.nbytes)
        self._uploader.upload(self._picks.address, picks.view(np.uint8))
        return self._picks.address

    def _launch(self, stream: Stream, kernel: str, dtype: DataType, layout: _Strided, *arguments: Any) -> None:
        self._kernels.get(f"borrowed.{kernel}", dtype).launch(
            stream, blocks(layout.count), THREADS, [layout, *arguments]
        )


def borrow(name: str, value: Any, idle: Stream | None = None) -> Borrowed | None:
    """`value`, once its producer has written it, if it is on a GPU. `idle` is a stream that is never captured."""
    with arrays.converting(name):
        borrowed = value if isinstance(value, Borrowed) else _borrow(arrays.detached(value), idle)
    if borrowed:
        arrays.require_real(name, borrowed.dtype, borrowed.shape)
    return borrowed


def download(name: str, value: Any) -> Array | None:
    """A copy on the host, if `value` is on a GPU."""
    if not (source := borrow(name, value)):
        return None
    assert source.gpu is not None
    stream, span = Stream(Context(source.gpu)), source.span
    raw = np.empty(len(span), np.uint8)
    stream.download(raw, span.start)
    stream.synchronize()
    address = raw.ctypes.data + source.address - span.start
    return arrays.values_of(dataclasses.replace(source, address=address, gpu=None, owner=raw))


def _item(source: Borrowed) -> str:
    return "bfloat16" if source.bfloat16 else source.dtype.name


def _strided(source: Borrowed, picks: int = 0) -> _Strided:
    """With its axes from the last, and joined where they can be, since the kernel divides for each."""
    sizes, strides, picked = [1], [0], -1
    for axis in reversed(range(source.ndim)):
        size, stride, is_picked = source.shape[axis], source.strides[axis], bool(picks) and axis == source.picked_axis
        if sizes[-1] == 1:
            sizes[-1], strides[-1] = size, stride
        elif not is_picked and picked != len(sizes) - 1 and stride == sizes[-1] * strides[-1]:
            sizes[-1] *= size
        else:
            sizes, strides = [*sizes, size], [*strides, stride]
        picked = len(sizes) - 1 if is_picked else picked
    count, item = math.prod(sizes), ITEMS.index(_item(source))
    return _Strided(source.address, picks, count, tuple(sizes), tuple(strides), len(sizes), picked, item)


def _borrow(value: Any, idle: Stream | None) -> Borrowed | None:
    if hasattr(value, "__dlpack_device__"):  # first, since PyTorch names no stream in the other
        kind, gpu = value.__dlpack_device__()
        if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            return None
        stream = idle if idle and idle.context.device.ordinal == gpu else Stream(Context(gpu))
        borrowed = dlpack.borrow(value, int(stream.raw))
        stream.synchronize()
        return borrowed
    if not (interface := getattr(value, "__cuda_array_interface__", None)):
        return None
    address = int(interface["data"][0])
    context = Context(device_of(address) if address else 0)  # an empty array has no address
    if interface.get("stream") is not None:
        context.synchronize_stream(interface["stream"])
    elif interface["version"] < 3:  # it could not name its stream, so any may be writing
        context.synchronize()
    return from_cuda_interface(interface, context.device.ordinal, value)
