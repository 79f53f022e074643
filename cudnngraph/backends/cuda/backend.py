"""One GPU. All work starts and ends on one stream."""

import ctypes
import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...core.errors import OutOfMemoryError
from ...core.flags import DataType
from ...core.wording import show_bytes
from ...graph.steps import Step
from ...interchange.arrays import Array
from ...interchange.borrowed import Borrowed, Bounds
from ...system.memory import SMALLER_DATA
from ..interface import Algorithm, Memory, Segment, Task, WholeStep
from ..planning import plan_memory
from .borrowing import Borrower
from .nvidia import loading
from .nvidia.driver import Context, DeviceMemory, Event, Stream
from .planner import Planner
from .schedule.placing import schedules
from .segment import Assembler, Queue
from .transfers import Downloader, EarlyUploader, Uploader

HOLD_CYCLES = 400_000  # longer than the host takes to enqueue two events and a graph


class CudaBackend(Planner):
    def __init__(self, index: int) -> None:
        self._context = Context(index)
        self._stream = Stream(self._context)
        self._queues = [Queue(self._stream)]
        super().__init__(self._queues[0].handle)
        self._faulted = False
        self._kernels = self._queues[0].kernels
        self._uploader, self._downloader = Uploader(self._stream), Downloader(self._stream)
        self._early: EarlyUploader | None = None
        self._borrower = Borrower(self._stream, self._kernels, self._uploader)
        gpu = self._context.device
        libraries = ", ".join(each.title for each in (loading.cudnn(), loading.driver(), loading.nvrtc()))
        self.gpu, self.device = index, f"cuda:{index}"
        self.description = f"{gpu.name}, {libraries}"
        self.fingerprint = f"{self.description}, sm_{gpu.sm}, {gpu.multiprocessors} multiprocessors"
        has_bfloat16 = gpu.sm >= 80  # on its tensor cores
        self.quickest_dtype = DataType.BFLOAT16 if has_bfloat16 else DataType.FLOAT32
        self.speed = gpu.multiprocessors * (2 if has_bfloat16 else 0.5)  # a guess: two cores do 0.25 TFLOP/s
        self.total_bytes = self._context.device.total_bytes

    def allocate(self, nbytes: int) -> Memory:
        try:
            if nbytes > self._context.device.total_bytes:  # it may not even fit a size_t
                raise OutOfMemoryError
            block = DeviceMemory(self._context, nbytes)
        except OutOfMemoryError:
            raise OutOfMemoryError(
                f"{show_bytes(nbytes)} is needed, but {show_bytes(self.free_bytes())} is free on {self.device}. "
                f"{SMALLER_DATA}"
            ) from None
        self._stream.memset(block.address, 0, nbytes)
        return Memory(block.address, nbytes, block)

    def free_bytes(self) -> int:
        return self._context.memory_info()[0]

    def write(self, memory: Memory, array: Array) -> None:
        assert array.nbytes == memory.nbytes
        self._uploader.upload(memory.address, array.reshape(-1).view(np.uint8))

    def write_ahead(self, memory: Memory, array: Array) -> None:
        assert array.nbytes == memory.nbytes
        self._early = self._early or EarlyUploader(self._stream)
        self._early.upload(memory.address, array.reshape(-1).view(np.uint8))

    def read_later(self, memory: Memory) -> Callable[[], Array]:
        return self._downloader.download(memory.address, memory.nbytes)

    def read(self, memory: Memory) -> Array:
        array = np.empty(memory.nbytes, np.uint8)
        self._stream.download(array, memory.address)
        self._stream.synchronize()
        return array

    def source(self, name: str, value: Any) -> Array | Borrowed:
        closed = not hasattr(self, "_borrower")  # which the caller will be told, when it takes the lock
        found = None if closed or isinstance(value, np.ndarray) else self._borrower.source(name, value)
        return super().source(name, value) if found is None else found

    def write_borrowed(self, memory: Memory, dtype: DataType, source: Borrowed) -> bool:
        return self._borrower.copy(memory, dtype, source)

    def checked(self, source: Borrowed, bounds: Sequence[Bounds]) -> Array | Borrowed:
        if not (unknown := [each for each in bounds if each not in source.within]):
            return source
        if self._borrower.keeps(source, unknown):
            return dataclasses.replace(source, within=(*source.within, *unknown))
        return super().checked(source, bounds)

    def snapshot(self, source: Array | Borrowed) -> Array | Borrowed:
        return self._borrower.snapshot(source) if isinstance(source, Borrowed) else super().snapshot(source)

    def borrowing(self) -> AbstractContextManager[None]:
        return self._borrower.postponed()

    def precede(self, stream: int) -> None:
        self._stream.precede(stream)

    def cuda_stream(self) -> tuple[int, object]:
        return int(self._stream.raw), self._stream

    def scratch_bytes(self, step: Step) -> int:
        """A schedule lays out the whole arena in its own way."""
        return plan_memory(self, step.steps).nbytes if isinstance(step, WholeStep) else super().scratch_bytes(step)

    def schedules(self, whole: WholeStep) -> Sequence[Algorithm]:
        return schedules(whole, self._catalogue, self.scratch_bytes(whole))

    def compile(self, tasks: Sequence[Task]) -> Segment:
        return Assembler(self, self._queues).assemble(tasks)

    def time(self, segment: Segment) -> float:
        start, end = Event(self._context, timing=True), Event(self._context, timing=True)
        # The host gets ahead of the device, so that its time to launch is not counted.
        self._kernels.get("timing.hold", DataType.FLOAT32).launch(self._stream, 1, 1, [ctypes.c_int(HOLD_CYCLES)])
        self._stream.record(start)
        segment()
        self._stream.record(end)
        return end.seconds_since(start)

    def synchronize(self) -> None:
        self._faulted = True
        self._stream.synchronize()
        self._faulted = False

    def close(self) -> None:
        try:
            if not self._faulted:  # the same error again would hide the one that names its cause
                self.synchronize()
        finally:
            del self._catalogue, self._queues, self._kernels, self._stream
            del self._uploader, self._early, self._downloader, self._borrower
