"""Stands in for `cuda.bindings.driver`: its functions are simulated, its types and enums are real."""

import functools
import itertools
import math
import threading
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tests.simulated_gpu import streams
from tests.simulated_gpu.graphs import Graph, ancestors
from tests.simulated_gpu.kernels import Function, Module
from tests.simulated_gpu.memory import NAN_BYTE, Allocation, Memory, host_bytes
from tests.simulated_gpu.state import Resource, SimulatedGpu, Violation, require
from tests.simulated_gpu.streams import Capture, Mark, Stream, Work
from tests.simulated_gpu.type_checks import bindings, check_arguments

_LAUNCH_SECONDS = 2e-6
_DEVICE_BYTES_PER_SECOND = 2e12
_BUS_BYTES_PER_SECOND = 25e9
_SPOILED_BYTES = 1 << 16
_handles = itertools.count(0x1000, 0x10)  # shared, so that no simulation accepts another's


class _Failure(Exception):
    """An outcome that is no fault of the caller's, and so is returned as a status."""


@dataclass(eq=False)
class Context(Resource):
    device: int


@dataclass(eq=False)
class Event(Resource):
    device: int
    timing: bool
    mark: Mark | None = None
    capture: Capture | None = None  # where it was last recorded, if in one
    frontier: frozenset[int] = frozenset()  # the nodes that it stands for there


class GraphExec(Graph):
    pass


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.contexts: list[Context] = []


def entry_point(method):
    """Give a method the bindings' manners: checked arguments, and a tuple that starts with a status."""

    @functools.wraps(method)
    def function(self, *arguments):
        with self.gpu.serving(method.__name__):
            check_arguments(method.__name__, arguments)
            try:
                self._fail_if_lost(method.__name__)
                result = method(self, *arguments)
                self._fail_if_lost(method.__name__)
            except _Failure as failure:
                return getattr(self.CUresult, f"CUDA_ERROR_{failure}"), None
        results = () if result is None else result if isinstance(result, tuple) else (result,)
        return self.CUresult.CUDA_SUCCESS, *results

    return function


class Driver:
    def __init__(self, gpu: SimulatedGpu) -> None:
        self.gpu = gpu
        self.memory = Memory()
        self._objects: dict[int, Resource] = {}
        self._streams: list[Stream] = []
        self._default_streams: dict[tuple[int, int], Stream] = {}  # by device and number
        self._primary: dict[int, object] = {}
        self._retained: Counter[int] = Counter()
        self._thread = _ThreadState()
        self._seeds = itertools.count(gpu.seed << 20)  # one for each kernel or graph that runs
        self._freed: list[tuple[Allocation, list[Mark]]] = []  # unmapped once earlier work has run

    def __getattr__(self, name: str):
        if name.startswith("cu"):
            raise NotImplementedError(f"The simulated driver has no {name} yet.")
        return getattr(bindings(), name)

    def _fail_if_lost(self, function: str) -> None:
        if self.gpu.lost and not function.startswith(("cuDevice", "cuCtxPush", "cuCtxPop", "cuCtxGet")):
            raise _Failure("ILLEGAL_ADDRESS")

    # Services, which the simulated cuDNN uses too.

    def current_device(self) -> int:
        require(self._thread.contexts, "this thread has no current context")
        context = self._thread.contexts[-1]
        require(context.alive, "the current context was released")
        return context.device

    def register(self, resource: Resource) -> int:
        handle = next(_handles)
        self._objects[handle] = resource
        return handle

    def lookup(self, handle: object, kind: type):
        resource = self._objects.get(int(handle or 0))
        require(type(resource) is kind, f"{handle} is not a live {kind.__name__} of this simulation")
        return resource

    def local(self, handle: object, kind: type):
        """Look up something that must belong to the current context."""
        require(kind is not Stream or int(handle or 0) > 2, "work must go on a stream, not the default one")
        resource, device = self.lookup(handle, kind), self.current_device()
        require(resource.device == device, f"{resource.label} is of device {resource.device}, not {device}")
        return resource

    def any_stream(self, handle: object) -> Stream:
        """For calls that only order work, where another library may name a default stream."""
        key = self.current_device(), int(handle or 0)
        if key[1] not in (1, 2):
            return self.local(handle, Stream)
        if key not in self._default_streams:
            self._default_streams[key] = Stream("a default stream", key[0])
            self._streams.append(self._default_streams[key])
        return self._default_streams[key]

    def destroy(self, handle: object, kind: type) -> None:
        self.lookup(handle, kind).alive = False
        del self._objects[int(handle)]

    def submit(self, stream: Stream, counter: str, work: Work) -> None:
        work.check_alive()
        if stream.capture:
            stream.capture.parents.append(stream.frontier)
            stream.frontier = frozenset([len(stream.capture.nodes)])
            stream.capture.nodes.append(work)
        else:
            self.gpu.count(counter, work.label)
            stream.enqueue(work)

    def forbid_in_capture(self, stream: Stream | None = None) -> None:
        for each in list(self._streams):
            if each.capture and (each is stream or each.capture.thread == threading.get_ident()):
                each.capture.invalidated = True
                raise Violation("not allowed while a stream is being captured")

    def synchronize(self, marks: list[Mark]) -> None:
        self.gpu.count("synchronizations", "synchronize")
        self._reach(marks)

    def finish(self) -> None:
        """Run what is still queued, so that its violations come to light."""
        with self.gpu.serving("at the end of the simulation"):
            self._reach(self._stream_ends())

    def _stream_ends(self) -> list[Mark]:
        return [stream.end for stream in list(self._streams) if stream.queue]

    def _reach(self, marks: list[Mark]) -> None:
        streams.reach(marks)
        for allocation in list(self.memory.live.values()):  # a kernel may find pointers in memory
            allocation.check_guards("a kernel")
        self._unmap_freed()

    def _unmap_freed(self) -> None:
        freed, self._freed = self._freed, []
        for allocation, marks in freed:
            if all(mark.clock is not None for mark in marks):
                allocation.unmap()
            else:
                self._freed.append((allocation, marks))

    # Devices and contexts.

    @entry_point
    def cuDeviceGetCount(self):
        return self.gpu.device_count

    @entry_point
    def cuDeviceGet(self, ordinal):
        if not 0 <= ordinal < self.gpu.device_count:
            raise _Failure("INVALID_DEVICE")
        return self.CUdevice(ordinal)

    @entry_point
    def cuDeviceGetName(self, length, device):
        return (self.gpu.properties["deviceName"].encode() + b"\0").ljust(length)[:length]

    @entry_point
    def cuDeviceGetAttribute(self, attribute, device):
        properties = self.gpu.properties
        sm = self.gpu.sms[int(device)] if self.gpu.sms else properties["deviceVer"] // 10
        return {
            "COMPUTE_CAPABILITY_MAJOR": sm // 10,
            "COMPUTE_CAPABILITY_MINOR": sm % 10,
            "MULTIPROCESSOR_COUNT": properties["multiProcessorCount"],
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    @entry_point
    def cuDeviceTotalMem(self, device):
        return self.gpu.capacity

    @entry_point
    def cuDevicePrimaryCtxRetain(self, device):
        device = int(device)
        self._retained[device] += 1
        if self._retained[device] == 1:
            self._primary[device] = self.CUcontext(self.register(Context("a context", device)))
        return self._primary[device]

    @entry_point
    def cuDevicePrimaryCtxRelease(self, device):
        device = int(device)
        require(self._retained[device], "the context is not retained")
        self._retained[device] -= 1
        if not self._retained[device]:
            self.destroy(self._primary.pop(device), Context)

    @entry_point
    def cuCtxGetCurrent(self):
        return self._primary[self.current_device()] if self._thread.contexts else self.CUcontext(0)

    @entry_point
    def cuCtxSetCurrent(self, context):
        self._thread.contexts[-1:] = [self.lookup(context, Context)]

    @entry_point
    def cuCtxPushCurrent(self, context):
        self._thread.contexts.append(self.lookup(context, Context))

    @entry_point
    def cuCtxPopCurrent(self):
        device = self.current_device()
        self._thread.contexts.pop()
        return self._primary[device]

    @entry_point
    def cuCtxSynchronize(self):
        device = self.current_device()
        self.forbid_in_capture()
        self.synchronize([mark for mark in self._stream_ends() if mark.stream.device == device])

    # Memory.

    @entry_point
    def cuMemGetInfo(self):
        return max(0, self.gpu.capacity - self.memory.used(self.current_device())), self.gpu.capacity

    @entry_point
    def cuMemAlloc(self, nbytes):
        gpu, device = self.gpu, self.current_device()
        self.forbid_in_capture()
        require(nbytes > 0, "cannot allocate no bytes")
        if self.memory.used(device) + nbytes > gpu.capacity:
            raise _Failure("OUT_OF_MEMORY")
        gpu.count("allocations", f"allocate {nbytes}")
        gpu.live_bytes += nbytes
        gpu.peak_bytes = max(gpu.peak_bytes, gpu.live_bytes)
        return self.CUdeviceptr(self.memory.allocate(nbytes, device).address)

    @entry_point
    def cuMemFree(self, address):
        nbytes = self._free(int(address), self.current_device())
        self.gpu.live_bytes -= nbytes

    @entry_point
    def cuMemHostAlloc(self, nbytes, flags):
        self.current_device()
        self.forbid_in_capture()
        self.gpu.count("pinned_allocations", f"pin {nbytes}")
        return self.memory.allocate(nbytes, None).address

    @entry_point
    def cuMemFreeHost(self, address):
        self.current_device()
        self._free(address, None)

    @entry_point
    def cuPointerGetAttribute(self, attribute, address):
        require(attribute.name == "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL", f"{attribute.name} is not simulated")
        allocation = self.memory.containing(int(address))
        if not (allocation and allocation.alive):
            raise _Failure("INVALID_VALUE")
        return allocation.device or 0

    def _free(self, address: int, device: int | None) -> int:
        self.forbid_in_capture()
        allocation = self.memory.claim("the pointer", address, 0, device)
        require(allocation.address == address, f"the pointer is inside {allocation.label}")
        allocation.alive = False
        del self.memory.live[address]
        if device is None and self._stream_ends():  # a copy that is still queued must not find its source
            host_bytes(address, allocation.nbytes)[:_SPOILED_BYTES] = NAN_BYTE
        self._freed.append((allocation, self._stream_ends()))
        self._unmap_freed()
        return allocation.nbytes

    @entry_point
    def cuMemcpyHtoDAsync(self, destination, source, nbytes, stream):
        stream = self.local(stream, Stream)
        uses = [self.memory.claim("the destination", int(destination), nbytes, stream.device)]
        data = host_bytes(source, nbytes)
        if self.memory.containing(source):
            uses.append(self.memory.claim("the source", source, nbytes, None))
        else:
            require(not stream.capture, "a copy from pageable memory cannot be captured")
            data = data.copy()
        self._copy(stream, "upload", host_bytes(int(destination), nbytes), data, uses)

    @entry_point
    def cuMemcpyDtoHAsync(self, destination, source, nbytes, stream):
        stream = self.local(stream, Stream)
        uses = [self.memory.claim("the source", int(source), nbytes, stream.device)]
        pinned = self.memory.containing(destination)
        if pinned:
            uses.append(self.memory.claim("the destination", destination, nbytes, None))
        else:
            self.forbid_in_capture(stream)
        self._copy(stream, "download", host_bytes(destination, nbytes), host_bytes(int(source), nbytes), uses)
        if not pinned:
            self.synchronize([stream.end])

    @entry_point
    def cuMemcpyDtoDAsync(self, destination, source, nbytes, stream):
        stream, destination, source = self.local(stream, Stream), int(destination), int(source)
        uses = [
            self.memory.claim("the destination", destination, nbytes, stream.device),
            self.memory.claim("the source", source, nbytes, stream.device),
        ]
        require(abs(destination - source) >= nbytes, "the two ranges overlap")
        self._copy(stream, "copy", host_bytes(destination, nbytes), host_bytes(source, nbytes), uses)

    def _copy(self, stream, kind, destination, source, uses):
        speed = _DEVICE_BYTES_PER_SECOND if kind == "copy" else _BUS_BYTES_PER_SECOND
        seconds = _LAUNCH_SECONDS + source.nbytes / speed
        work = Work(f"{kind} {source.nbytes}", lambda: np.copyto(destination, source), seconds, uses)
        self.submit(stream, "copies", work)

    @entry_point
    def cuMemsetD8Async(self, destination, pattern, count, stream):
        self._memset(int(destination), np.uint8(pattern), count, stream)

    @entry_point
    def cuMemsetD16Async(self, destination, pattern, count, stream):
        self._memset(int(destination), np.uint16(pattern), count, stream)

    @entry_point
    def cuMemsetD32Async(self, destination, pattern, count, stream):
        self._memset(int(destination), np.uint32(pattern), count, stream)

    def _memset(self, destination, pattern, count, stream):
        stream, nbytes = self.local(stream, Stream), count * pattern.itemsize
        allocation = self.memory.claim("the destination", destination, nbytes, stream.device, pattern.itemsize)
        items = host_bytes(destination, nbytes).view(pattern.dtype)
        seconds = _LAUNCH_SECONDS + nbytes / _DEVICE_BYTES_PER_SECOND
        self.submit(stream, "memsets", Work(f"memset {nbytes}", lambda: items.fill(pattern), seconds, [allocation]))

    # Streams and events.

    @entry_point
    def cuStreamCreate(self, flags):
        require(flags == 1, "only non-blocking streams are simulated")
        stream = Stream("a stream", self.current_device())
        self._streams.append(stream)
        return self.CUstream(self.register(stream))

    @entry_point
    def cuStreamDestroy(self, stream):
        require(not self.local(stream, Stream).capture, "the stream is being captured")
        self.destroy(stream, Stream)

    @entry_point
    def cuStreamSynchronize(self, stream):
        stream = self.any_stream(stream)
        self.forbid_in_capture(stream)
        self.synchronize([stream.end])

    @entry_point
    def cuStreamWaitEvent(self, stream, event, flags):
        stream, event = self.any_stream(stream), self.lookup(event, Event)
        if event.capture and not stream.capture and event.capture.origin.capture is event.capture:
            stream.capture, stream.frontier = event.capture, frozenset()
        if stream.capture or event.capture:
            require(stream.capture is event.capture, "the wait crosses the boundary of a capture")
            stream.frontier |= event.frontier
        elif event.mark:
            stream.enqueue(None, after=event.mark)

    @entry_point
    def cuEventCreate(self, flags):
        timing = not flags & self.CUevent_flags.CU_EVENT_DISABLE_TIMING.value
        return self.CUevent(self.register(Event("an event", self.current_device(), timing)))

    @entry_point
    def cuEventDestroy(self, event):
        self.destroy(event, Event)

    @entry_point
    def cuEventRecord(self, event, stream):
        event, stream = self.local(event, Event), self.any_stream(stream)
        event.mark, event.capture, event.frontier = stream.end, stream.capture, stream.frontier

    @entry_point
    def cuEventSynchronize(self, event):
        event = self.lookup(event, Event)
        self.forbid_in_capture()
        require(not event.capture, "the event was last recorded in a capture")
        self.synchronize([event.mark] if event.mark else [])

    @entry_point
    def cuEventQuery(self, event):
        event = self.lookup(event, Event)
        self.forbid_in_capture()
        require(not event.capture, "the event was last recorded in a capture")
        mark = event.mark
        if mark and mark.clock is None:
            if not self.gpu.keeps_up or mark.position > mark.stream.before_last_graph:
                raise _Failure("NOT_READY")
            self._reach([mark])

    @entry_point
    def cuEventElapsedTime(self, start, end):
        start, end = self.local(start, Event), self.local(end, Event)
        for event in (start, end):
            require(event.timing, "the event was made without timing")
            require(event.mark and not event.capture, "the event was not recorded, or only in a capture")
            require(event.mark.clock is not None, "the event has not been reached")
        self.gpu.count("timings", "elapsed time")
        return round(1000 * (end.mark.clock - start.mark.clock), 6)  # the same whatever ran before

    # Kernels.

    @entry_point
    def cuModuleLoadData(self, cubin):
        module = Module("a module", self.current_device(), bytes(cubin))
        major, minor = divmod(self.gpu.properties["deviceVer"] // 10, 10)
        require(10 * major <= module.sm <= 10 * major + minor, f"sm_{module.sm} is not for this device")
        return self.CUmodule(self.register(module))

    @entry_point
    def cuModuleUnload(self, module):
        self.forbid_in_capture()
        self.destroy(module, Module)

    @entry_point
    def cuModuleGetFunction(self, module, name):
        module, name = self.local(module, Module), name.decode()
        require(name in module.kernels, f"the module has no kernel {name}, only {module.kernels}")
        return self.CUfunction(self.register(Function(f"kernel {name}", module, name)))

    @entry_point
    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters, extra):
        function, stream = self.local(function, Function), self.local(stream, Stream)
        grid, block, limits = (gx, gy, gz), (bx, by, bz), self.gpu.properties
        for shape, most in ((grid, limits["maxGridSize"]), (block, limits["maxBlockSize"])):
            require(all(1 <= n <= m for n, m in zip(shape, most, strict=True)), f"{shape} is not within {most}")
        require(math.prod(block) <= limits["maxThreadsPerBlock"], f"a block of {block} is too large")
        require(not shared_bytes and not extra, "dynamic shared memory and `extra` are not simulated")
        arguments = [
            kind(value) if kind else type(value).from_buffer_copy(value)
            for value, kind in zip(*parameters, strict=True)
        ]
        allocations = function.check_arguments(arguments, self.memory)

        def run() -> None:
            function.run(grid, block, arguments, next(self._seeds))
            for allocation in allocations:
                allocation.check_guards(function.label)

        seconds = _LAUNCH_SECONDS + 16 * math.prod(grid + block) / _DEVICE_BYTES_PER_SECOND
        work = Work(function.label, run, seconds, [function.module, *allocations], holds=[function.module])
        self.submit(stream, "kernel_launches", work)

    # Graphs.

    @entry_point
    def cuStreamBeginCapture(self, stream, mode):
        stream = self.local(stream, Stream)
        require(not stream.capture, "the stream is being captured already")
        relaxed = mode == self.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        stream.capture, stream.frontier = Capture(stream, relaxed), frozenset()

    @entry_point
    def cuStreamEndCapture(self, stream):
        stream = self.local(stream, Stream)
        capture = stream.capture
        began = capture and capture.origin is stream and capture.thread == threading.get_ident()
        require(began, "this thread began no capture there")
        for each in list(self._streams):
            each.capture = None if each.capture is capture else each.capture
        if capture.invalidated or self.gpu.capture_fails:
            raise _Failure("STREAM_CAPTURE_INVALIDATED")
        joined = ancestors([*capture.parents, stream.frontier])[-1]
        require(joined.bit_count() == len(capture.nodes), "a stream that was forked has not been joined")
        return self.CUgraph(self.register(Graph("a graph", capture.nodes, capture.parents, stream.device)))

    @entry_point
    def cuGraphInstantiate(self, graph, flags):
        graph = self.local(graph, Graph)
        self.gpu.graphs.append([node.label for node in graph.nodes])
        self.gpu.chains.append(graph.longest())
        graph.check_races()
        return self.CUgraphExec(self.register(GraphExec("a graph", graph.nodes, graph.parents, graph.device)))

    @entry_point
    def cuGraphDestroy(self, graph):
        self.destroy(graph, Graph)

    @entry_point
    def cuGraphExecDestroy(self, graph):
        self.destroy(graph, GraphExec)

    @entry_point
    def cuGraphLaunch(self, graph, stream):
        graph, stream = self.local(graph, GraphExec), self.local(stream, Stream)
        require(not stream.capture, "a graph launch cannot be captured")
        for node in graph.nodes:
            node.check_alive()
        self.gpu.count("graph_launches", "graph")
        self.gpu.replayed.update(node.label for node in graph.nodes)
        stream.before_last_graph = stream.end.position
        for node in graph.shuffled(next(self._seeds)):
            stream.enqueue(node)
