"""The CUDA driver: devices, streams, events, memory, kernels and captured graphs."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ....core.errors import ArgumentError, DeviceError, OutOfMemoryError, blaming
from . import loading
from .lifetime import on_collection, releases_postponed

KernelArgument: TypeAlias = "ctypes._SimpleCData[Any] | ctypes.Structure"
Extent: TypeAlias = int | tuple[int, ...]


class DriverError(DeviceError):
    """A call to the driver failed."""


def _call(api: Any, function: str, *arguments: object) -> Any:
    """Call the driver and return its result: nothing, one value or a list."""
    status, *results = getattr(api, function)(*arguments)
    if status != 0:  # CUDA_SUCCESS
        if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise OutOfMemoryError(f"{function} ran out of memory.")
        raise DriverError(f"{function} failed with {status.name}.")
    return results[0] if len(results) == 1 else results or None


@dataclass(frozen=True)
class DeviceInfo:
    ordinal: int
    name: str
    sm: int  # the compute capability, as in sm_90
    multiprocessors: int
    total_bytes: int


def device_count() -> int:
    return int(_call(loading.driver().api, "cuDeviceGetCount"))


def device_info(ordinal: int) -> DeviceInfo:
    """Describe a device without making a context on it."""
    count = device_count()
    if not 0 <= ordinal < count:
        raise DeviceError(f"There is no GPU {ordinal}: the driver sees {count}, numbered from 0.")
    api = loading.driver().api
    device = _call(api, "cuDeviceGet", ordinal)

    def attribute(name: str) -> int:
        key = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call(api, "cuDeviceGetAttribute", key, device))

    return DeviceInfo(
        ordinal,
        name=_call(api, "cuDeviceGetName", 256, device).split(b"\0")[0].decode(),
        sm=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        total_bytes=int(_call(api, "cuDeviceTotalMem", device)),
    )


def device_of(address: int) -> int:
    """The GPU that some memory is on."""
    api = loading.driver().api
    ordinal = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_call(api, "cuPointerGetAttribute", ordinal, address))


class Context:
    """A device's primary context, the one that cuDNN and other libraries in the process use too.

    It is the thread's current context only inside `with`, so PyTorch or CuPy find theirs as they left it.
    """

    def __init__(self, ordinal: int = 0) -> None:
        self.device = device_info(ordinal)
        self.api = api = loading.driver().api
        device = _call(api, "cuDeviceGet", ordinal)
        self._raw = _call(api, "cuDevicePrimaryCtxRetain", device)
        on_collection(self, lambda: api.cuDevicePrimaryCtxRelease(device))

    def __enter__(self) -> None:
        _call(self.api, "cuCtxPushCurrent", self._raw)

    def __exit__(self, *exception: object) -> None:
        self.api.cuCtxPopCurrent()

    def call(self, function: str, *arguments: object) -> Any:
        with self:
            return _call(self.api, function, *arguments)

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def synchronize_stream(self, stream: int) -> None:
        """Wait for another library's stream. 1 and 2 are the legacy and the per-thread default streams."""
        self.call("cuStreamSynchronize", self.api.CUstream(stream))

    def memory_info(self) -> tuple[int, int]:
        """Free and total bytes."""
        free, total = self.call("cuMemGetInfo")
        return int(free), int(total)

    def own(self, owner: object, destroy: Callable[[Any], object], resource: object) -> Callable[[], object]:
        """Have `destroy(resource)` called in this context when `owner` goes."""

        def release() -> None:
            with suppress(DriverError), self:  # after a device fault all calls fail, and there is no caller to tell
                destroy(resource)

        return on_collection(owner, release)


class DeviceMemory:
    """Uninitialised device memory on a 256-byte boundary. With no bytes, its address is 0."""

    def __init__(self, context: Context, nbytes: int) -> None:
        self.nbytes = nbytes
        self.address = 0
        if nbytes == 0:
            return
        try:
            self.address = int(context.call("cuMemAlloc", nbytes))
        except OutOfMemoryError:
            free, total = context.memory_info()
            raise OutOfMemoryError(
                f"{context.device.name} cannot allocate {nbytes:,} bytes: {free:,} of {total:,} are free."
            ) from None
        self._release = context.own(self, context.api.cuMemFree, self.address)

    def free(self) -> None:
        """Give the memory back now, without waiting to be collected."""
        if self.address:
            self._release()
            self.address = self.nbytes = 0


def pinned_bytes(context: Context, nbytes: int) -> NDArray[np.uint8]:
    """Page-locked host memory, which copies without blocking. It lives as long as any view of it."""
    if nbytes == 0:
        return np.empty(0, np.uint8)
    address = int(context.call("cuMemHostAlloc", nbytes, 0))
    buffer = (ctypes.c_uint8 * nbytes).from_address(address)
    context.own(buffer, context.api.cuMemFreeHost, address)
    return np.frombuffer(memoryview(buffer), np.uint8)


class Event:
    """A point in a stream, to wait for or to time."""

    def __init__(self, context: Context, *, timing: bool = False) -> None:
        self.context = context
        flags = context.api.CUevent_flags
        flag = flags.CU_EVENT_DEFAULT if timing else flags.CU_EVENT_DISABLE_TIMING
        self.raw = context.call("cuEventCreate", flag.value)
        context.own(self, context.api.cuEventDestroy, self.raw)

    def synchronize(self) -> None:
        self.context.call("cuEventSynchronize", self.raw)

    def wait(self) -> None:
        """As `synchronize`, but it makes no blocking call if the event has been reached."""
        api = self.context.api
        with self.context:
            if api.cuEventQuery(self.raw)[0] != api.CUresult.CUDA_SUCCESS:
                self.synchronize()

    def seconds_since(self, start: "Event") -> float:
        """Wait for this event, and return the device time between the two."""
        self.synchronize()
        return float(self.context.call("cuEventElapsedTime", start.raw, self.raw)) / 1000


class Stream:
    """An ordered queue of device work, which never waits for the default stream."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.raw = context.call("cuStreamCreate", context.api.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        self._captured: list[object] | None = None
        context.own(self, context.api.cuStreamDestroy, self.raw)

    def synchronize(self) -> None:
        self.context.call("cuStreamSynchronize", self.raw)

    def record(self, event: Event) -> None:
        self.context.call("cuEventRecord", event.raw, self.raw)

    def wait(self, event: Event) -> None:
        """Hold later work on this stream until the event's latest record is reached."""
        self.context.call("cuStreamWaitEvent", self.raw, event.raw, 0)

    def precede(self, stream: int) -> None:
        """Hold later work on another library's stream until the work so far on this one is done."""
        event = Event(self.context)
        self.record(event)
        self.context.call("cuStreamWaitEvent", self.context.api.CUstream(stream), event.raw, 0)

    def upload(self, destination: int, source: NDArray[Any]) -> None:
        """Copy to the device. A pinned `source` is read later, so leave it alone until then."""
        if source.nbytes:
            self.context.call("cuMemcpyHtoDAsync", destination, _address(source), source.nbytes, self.raw)
            self.keep_if_capturing(source)

    def download(self, destination: NDArray[Any], source: int) -> None:
        """Copy from the device. Synchronise before reading `destination`."""
        if not destination.flags.writeable:
            raise ArgumentError("Cannot copy from the device into a read-only array.")
        if destination.nbytes:
            self.context.call("cuMemcpyDtoHAsync", _address(destination), source, destination.nbytes, self.raw)
            self.keep_if_capturing(destination)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        """Copy between two device ranges that do not overlap."""
        if nbytes:
            self.context.call("cuMemcpyDtoDAsync", destination, source, nbytes, self.raw)

    def memset(self, destination: int, pattern: int, count: int, itemsize: int = 1) -> None:
        """Write an unsigned `pattern` into `count` items of 1, 2 or 4 bytes."""
        function = {1: "cuMemsetD8Async", 2: "cuMemsetD16Async", 4: "cuMemsetD32Async"}[itemsize]
        if count:
            self.context.call(function, destination, pattern, count, self.raw)

    def capture(self, enqueue: Callable[[], object]) -> "Graph":
        """Record, without running it, the work that `enqueue` puts on this stream.

        The graph keeps `enqueue` alive, and the kernels, plans and host arrays that it used, but not device
        memory. If this raises, the stream is as it was.
        """
        context = self.context
        # cuDNN may allocate when it first runs an engine, which the other modes forbid.
        mode = context.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        used: list[object] = [enqueue]
        with releases_postponed():
            context.call("cuStreamBeginCapture", self.raw, mode)
            self._captured = used
            try:
                enqueue()
            except BaseException:
                with suppress(DeviceError):  # the first failure is the one to report
                    context.call("cuGraphDestroy", context.call("cuStreamEndCapture", self.raw))
                raise
            finally:
                self._captured = None
            recording = context.call("cuStreamEndCapture", self.raw)
        try:
            return Graph(context, context.call("cuGraphInstantiate", recording, 0), used)
        finally:
            context.call("cuGraphDestroy", recording)

    def keep_if_capturing(self, used: object) -> None:
        """Tie `used` to the life of the graph being captured, if there is one."""
        if self._captured is not None:
            self._captured.append(used)


class Graph:
    """Captured work, ready to replay."""

    def __init__(self, context: Context, raw: object, used: list[object]) -> None:
        self._raw = raw
        self._used = used
        context.own(self, context.api.cuGraphExecDestroy, raw)

    def launch(self, stream: Stream) -> None:
        stream.context.call("cuGraphLaunch", self._raw, stream.raw)


class Module:
    """A cubin, loaded on a device."""

    def __init__(self, context: Context, cubin: bytes) -> None:
        self.context = context
        self.raw = context.call("cuModuleLoadData", cubin)
        context.own(self, context.api.cuModuleUnload, self.raw)

    def kernel(self, name: str) -> "Kernel":
        return Kernel(self, name)


class Kernel:
    """An `extern "C" __global__` function of a module."""

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.name = name
        with blaming(f'kernel "{name}"'):
            self._raw = module.context.call("cuModuleGetFunction", module.raw, name.encode())

    def launch(self, stream: Stream, grid: Extent, block: Extent, arguments: Sequence[KernelArgument]) -> None:
        """Enqueue the kernel. Each argument is a ctypes value of its C type; a pointer is a `c_void_p`."""
        values = tuple(a if isinstance(a, ctypes.Structure) else _plain_value(a) for a in arguments)
        types = tuple(None if isinstance(a, ctypes.Structure) else type(a) for a in arguments)
        shape = (*_three_axes(grid), *_three_axes(block), 0)  # no dynamic shared memory
        with blaming(f'kernel "{self.name}"'):
            stream.context.call("cuLaunchKernel", self._raw, *shape, stream.raw, (values, types), 0)
        stream.keep_if_capturing(self)


def _plain_value(scalar: "ctypes._SimpleCData[Any]") -> object:
    return 0 if scalar.value is None else scalar.value  # a null pointer reads as None


def _three_axes(extent: Extent) -> tuple[int, ...]:
    axes = extent if isinstance(extent, tuple) else (extent,)
    return axes + (1,) * (3 - len(axes))


def _address(array: NDArray[Any]) -> int:
    if not array.flags.c_contiguous:
        raise ArgumentError(f"A copy needs a contiguous array, but this one has strides {array.strides}.")
    return int(array.ctypes.data)
