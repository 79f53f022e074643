"""The cpu back end: a segment is one native call."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.errors import DeviceError
from ...core.flags import DataType
from ...core.integers import ceil_div
from ...core.lazy import cached_property
from ...graph.operands import Dense, Slot, operands
from ...graph.steps import ConvPass, Step
from ...interchange.arrays import Array
from ...system.cores import usable_cores
from ...system.memory import SMALLER_LAYERS, require_room
from ..host import HostBackend, host_view
from ..interface import Algorithm, Memory, Task, WholeStep
from . import bfloat16, convolution, crops, planes, products, rearranging, slices, update, walk  # noqa: F401 (they fill RULES)
from .machine import RULES, Launch, Launches, Machine, Product, TileShape, address, indices
from .processor import processor_name

try:
    from . import _native
except ImportError as error:
    raise DeviceError(f'the CPU kernels are not built ({error}). Install the package: pip install -e "."') from error

COPY_CHUNK = 256 * 1024  # bytes


@dataclass(frozen=True)
class NativeSegment:
    pool: "_native.Pool"
    program: "_native.Program"
    holds: object  # everything that the program has the address of

    def __call__(self) -> None:
        try:
            self.pool.run(self.program)
        except RuntimeError as error:  # before any work is done
            raise DeviceError(f"a thread could not be started ({error}). Give the Handle fewer threads.") from None


class CpuBackend(HostBackend):
    device = "cpu"

    def __init__(self, threads: int | None) -> None:
        available = _native.instruction_sets()
        name = os.environ.get("CUDNNGRAPH_CPU_ISA") or next(iter(available))
        if name not in available:
            raise DeviceError(f"CUDNNGRAPH_CPU_ISA is {name!r}, but this processor runs only {', '.join(available)}.")
        self._threads = threads or usable_cores()
        self._kernels = dict(zip((DataType.FLOAT32, DataType.FLOAT64), available[name], strict=True))
        has_pairs = name == "avx512" and _native.has_bfloat16()
        pairs = bfloat16.pair_product(has_pairs)
        self.rounds_to_bfloat16 = pairs is not None
        self._machines = {
            dtype: Machine(
                dtype, each.lanes, each.block, tuple(map(TileShape._make, each.tile_shapes())), self._threads, pairs
            )
            for dtype, each in self._kernels.items()
        }
        self._pool = _native.Pool()
        self.description = f"{processor_name()}, {name}, {self._threads} thread{'s' * (self._threads > 1)}"
        if pairs is not (Product.PAIRS if has_pairs else None):
            self.description += ", bfloat16 emulated" if pairs else ", bfloat16 off"
        self.fingerprint = f"cpu: {self.description}"

    def write(self, memory: Memory, array: Array) -> None:
        if array.nbytes < 2 * COPY_CHUNK or np.may_share_memory(array, host_view(memory)):
            return super().write(memory, array)
        assert array.flags.c_contiguous and array.nbytes == memory.nbytes
        places: dict[str, int | float] = {
            "source": array.ctypes.data,
            "destination": memory.address,
            "size": array.nbytes,
            "chunk": COPY_CHUNK,
        }
        program = _native.Program(self._threads)
        program.add(self._kernels[DataType.FLOAT32], "Copy", ceil_div(array.nbytes, COPY_CHUNK), places)
        return NativeSegment(self._pool, program, array)()

    def slot_bytes(self, slot: Slot) -> int:
        return self._machines[slot.dtype].slot_bytes(slot)

    def channel_block(self, slot: Slot) -> int:
        return self._machines[slot.dtype].block

    def scratch_bytes(self, step: Step) -> int:
        return convolution.scratch_bytes(step, self._machine(step)) if isinstance(step, ConvPass) else 0

    def algorithms(self, step: ConvPass, workspace_limit: int, measure: bool) -> Sequence[Algorithm]:
        return convolution.algorithms(step, self._machine(step))

    def schedules(self, whole: WholeStep) -> Sequence[Algorithm]:
        return slices.schedules(whole, self._lane, self._threads)

    def recall_schedule(self, whole: WholeStep, name: str) -> Algorithm | None:
        return slices.recall(whole, name, self._lane, self._threads)

    def compile(self, tasks: Sequence[Task]) -> NativeSegment:
        passes = [task.step for task in tasks if isinstance(task.step, ConvPass) and convolution.packs_weights(task)]
        require_room("packing the weights", convolution.program_bytes(passes, self._machines), SMALLER_LAYERS)
        program, stages = _native.Program(self._threads), _native.Program(1)  # the second only owns its kernels
        holds: list[object] = [*tasks, stages]
        for work in walk.gathered(tasks, self._machines):
            if isinstance(work, walk.Walk):
                task, machine, launches = None, work.machine, work.launches()
            elif isinstance(work.step, WholeStep):
                task, machine, (bodies, launches) = work, self._machine(work.step), self._slices(work.step, work)
                holds += bodies
            else:
                task, machine = work, self._machine(work.step)
                launches = RULES[type(work.step)](work.step, work, machine)
            kernels = self._kernels[machine.dtype]
            for each in launches:
                table = indices([stages.add(kernels, stage.kernel, 0, _numbers(stage, task)) for stage in each.stages])
                numbers = _numbers(each, task) | {"stages": address(task, table), "stage_count": len(table)}
                program.add(kernels, each.kernel, each.items, numbers)
                holds += [each, table]
        return NativeSegment(self._pool, program, holds)

    def close(self) -> None:
        self._pool.stop()

    @cached_property
    def _lane(self) -> "CpuBackend":
        """One thread of this back end."""
        lane = copy.copy(self)
        lane._threads, lane._machines = 1, {dtype: replace(each, threads=1) for dtype, each in self._machines.items()}
        return lane

    def _slices(self, whole: WholeStep, task: Task) -> tuple[list[NativeSegment], Launches]:
        assert task.algorithm
        slicing = slices.Slicing(whole, task.algorithm.recipe, self._lane, self._threads)
        bodies = [self._lane.compile(slicing.lane_tasks(task, thread)) for thread in range(self._threads)]
        addresses = [body.program.address for body in bodies]
        return bodies, slicing.launches(task, addresses, self._machine(whole))

    def _machine(self, step: Step) -> Machine:
        return self._machines[next(operands(list(vars(step).values()))).dtype]


def _numbers(launch: Launch, task: Task | None) -> dict[str, int | float]:
    def number(value: Any) -> int | float:
        if value is None or isinstance(value, Slot | Dense | Memory | np.ndarray):
            return address(task, value)
        return float(value) if isinstance(value, float) else int(value)

    return {name: number(value) for name, value in launch.arguments.items()}
