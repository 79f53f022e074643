"""The graph API: real throughout, with a device's description put wherever the caller puts a handle.

A plan that takes compiling is known by all that was set on it and on its parts. Once the real library has built it, its
description and workspace are kept on disk, and answer for it in every later test and process.
"""

import ctypes
import functools
import json
from dataclasses import dataclass, field

from tests.simulated_gpu.compiler import CACHE, digest, store
from tests.simulated_gpu.driver import Driver
from tests.simulated_gpu.handles import Handle, stream_of
from tests.simulated_gpu.operands import Operands
from tests.simulated_gpu.plans import Plan
from tests.simulated_gpu.real_cudnn import (
    EXECUTION_FAILED,
    NOT_SUPPORTED,
    SUCCESS,
    Failure,
    RealCudnn,
    can_compile_engines,
)
from tests.simulated_gpu.state import require
from tests.simulated_gpu.streams import Work

_TYPE_HANDLE, _TYPE_DESCRIPTOR = 0, 15
_ELEMENT_BYTES = {2: 1, 24: 1, 3: 8, 5: 8, 6: 8}  # bool, char, int64, double and pointer; floats and enums have 4
_PLAN_WORKSPACE, _PLAN_JSON = 402, 405
_PLAN_HANDLE, _PLAN_CONFIG, _PLAN_DEVICE, _DEVICE_HANDLE = 400, 401, 407, 2701
_PACK_UIDS, _PACK_POINTERS, _PACK_WORKSPACE = 1000, 1001, 1003
# A heuristic or an engine takes its device from its graph's handle. Without one it must be told.
_DEVICE_BESIDE_GRAPH = {201: 204, 1300: 1307}


@dataclass
class Notes:
    """What the real descriptor was not told, or will not tell."""

    handle: int | None = None
    numerical: set[int] | None = None  # set on a plan only
    compiles: bool = False
    pack: dict[int, list[int]] = field(default_factory=dict)
    finalized: bool = False
    plan: Plan | None = None
    origin: str | None = ""  # a hash of all that went into it; None if some of that was not seen
    built: tuple[str, int] | None = None  # a plan's JSON and workspace


_UNSEEN = Notes(origin=None)


@functools.cache
def _real_device(path: str, description: str) -> int:
    """Kept for good, as descriptors that outlive their simulation may refer to it."""
    return RealCudnn(path).create_device(description)


class GraphCalls:
    def __init__(self, driver: Driver, real: RealCudnn, library: ctypes.CDLL, path: str) -> None:
        self._driver, self._real, self._library, self._gpu = driver, real, library, driver.gpu
        self._device = _real_device(path, self._gpu.description)
        self._notes: dict[int, Notes] = {}
        self._building: set[Handle] = set()
        self._machine = path, library.cudnnGetVersion(), self._gpu.description, can_compile_engines()

    def cudnnBackendSetAttribute(self, descriptor, attribute, kind, count, elements):
        notes = self._notes.setdefault(descriptor, Notes())
        if kind == _TYPE_HANDLE:
            (notes.handle,) = _words(elements, count)
            self._driver.local(notes.handle, Handle)
            if attribute == _PLAN_HANDLE:
                self._real.set_descriptor(descriptor, _PLAN_DEVICE, self._device)
            elif attribute == _DEVICE_HANDLE:
                self._real.describe_device(descriptor, self._gpu.description)
            return SUCCESS
        status = self._library.cudnnBackendSetAttribute(descriptor, attribute, kind, count, elements)
        if status != SUCCESS:
            return status
        if kind == _TYPE_DESCRIPTOR:
            self._derive(notes, attribute, *(self._notes.get(each, _UNSEEN).origin for each in _words(elements, count)))
        else:
            self._derive(notes, attribute, ctypes.string_at(elements, count * _ELEMENT_BYTES.get(kind, 4)))
        if attribute in _DEVICE_BESIDE_GRAPH and self._notes.get(*_words(elements, 1), Notes()).handle:
            self._real.set_descriptor(descriptor, _DEVICE_BESIDE_GRAPH[attribute], self._device)
        elif attribute == _PLAN_CONFIG:
            notes.numerical, notes.compiles = self._real.notes(*_words(elements, 1))
        elif attribute in (_PACK_UIDS, _PACK_POINTERS, _PACK_WORKSPACE):
            notes.pack[attribute] = _words(elements, count)
        return SUCCESS

    def cudnnBackendGetAttribute(self, descriptor, attribute, kind, room, count, elements):
        notes = self._notes.get(descriptor, _UNSEEN)
        if notes.built and attribute in (_PLAN_WORKSPACE, _PLAN_JSON):
            text, nbytes = notes.built
            answer = bytes(ctypes.c_int64(nbytes)) if attribute == _PLAN_WORKSPACE else text.encode() + b"\0"
            length = ctypes.c_int64.from_address(count).value = len(answer) // _ELEMENT_BYTES[kind]
            if elements:
                require(room >= length, "there is no room for the attribute")
                ctypes.memmove(elements, answer, len(answer))
            return SUCCESS
        status = self._library.cudnnBackendGetAttribute(descriptor, attribute, kind, room, count, elements)
        if status == SUCCESS and kind == _TYPE_DESCRIPTOR and elements:
            for rank, filled in enumerate(_words(elements, min(room, *_words(count, 1)))):
                self._derive(self._notes.setdefault(filled, Notes()), attribute, rank, notes.origin)
        return status

    @staticmethod
    def _derive(notes: Notes, *parts: object) -> None:
        notes.origin = None if None in (notes.origin, *parts) else digest(notes.origin, *parts)

    def cudnnBackendFinalize(self, descriptor):
        notes = self._notes.setdefault(descriptor, Notes())
        handle = notes.handle and self._driver.local(notes.handle, Handle)
        if handle and notes.numerical is not None:
            status = self._build(descriptor, handle, notes)
        else:
            status = self._library.cudnnBackendFinalize(descriptor)
        notes.finalized = status == SUCCESS
        if notes.finalized and handle and notes.numerical is not None:
            text, nbytes = notes.built or self._describe(descriptor)
            plan = Plan("an execution plan", handle.device, json.loads(text), notes.numerical, nbytes)
            self._gpu.count("plans_built", f"build {plan.algorithm.name}")
            if self._gpu.fails(plan.algorithm):
                raise Failure(NOT_SUPPORTED, f"{plan.algorithm.name} was made to fail")
            notes.plan = plan
        return status

    def _build(self, plan: int, handle: Handle, notes: Notes) -> int:
        require(handle not in self._building, "two threads use one handle at once")
        self._gpu.counts.plans_compiled += notes.compiles
        is_kept = notes.compiles and notes.origin and self._gpu.remembers_plans
        path = CACHE / "plans" / digest(notes.origin, self._machine)
        if is_kept and path.exists():
            notes.built = json.loads(path.read_text())
            return SUCCESS
        self._building.add(handle)
        self._gpu.most_building = max(self._gpu.most_building, len(self._building))
        with self._gpu.letting_others_in():
            status = self._library.cudnnBackendFinalize(plan)
        self._building.remove(handle)
        if is_kept and status == SUCCESS:
            store(path, json.dumps(self._describe(plan)).encode())
        return status

    def _describe(self, plan: int) -> tuple[str, int]:
        return json.dumps(self._real.plan_json(plan)), self._real.plan_workspace_bytes(plan)

    def cudnnBackendDestroyDescriptor(self, descriptor):
        notes = self._notes.pop(descriptor, None)
        if notes and notes.plan:
            require(notes.plan.device == self._driver.current_device(), "a plan unloads its kernels in its context")
            notes.plan.alive = False
        return self._library.cudnnBackendDestroyDescriptor(descriptor)

    def cudnnBackendExecute(self, handle, plan, pack):
        stream = stream_of(self._driver, handle)
        plan, pack = self._notes.get(plan, Notes()).plan, self._notes.get(pack, Notes())
        require(plan and plan.device == stream.device, "the plan was not built with a handle of this device")
        require(pack.finalized and pack.pack, "the variant pack is not finalized")
        uids, pointers = pack.pack[_PACK_UIDS], pack.pack[_PACK_POINTERS]
        require(len(set(uids)) == len(uids) == len(pointers), "the variant pack needs one pointer for each UID")
        operands = Operands(self._driver.memory, stream.device)
        bound = plan.bind(operands, dict(zip(uids, pointers, strict=True)), *pack.pack.get(_PACK_WORKSPACE, [0]))
        gpu, algorithm = self._gpu, plan.algorithm
        if gpu.fails(algorithm):
            raise Failure(EXECUTION_FAILED, f"{algorithm.name} was made to fail")
        wrong = gpu.wrong(algorithm)

        def run() -> None:
            operands.scribble()
            plan.run(bound, wrong)

        gpu.algorithms.append(algorithm)
        label = f"cudnn {algorithm.direction} {algorithm.name}" + (" fused" if algorithm.fused else "")
        holds = [plan, self._driver.lookup(handle, Handle)]
        needs = [*holds, *operands.allocations], holds, *operands.split(plan.results(bound))
        work = Work(label, gpu.run_if_sound(algorithm, run), plan.seconds * gpu.slowdown(algorithm), *needs)
        self._driver.submit(stream, "cudnn_executions", work)


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))
