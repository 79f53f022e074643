"""A back end whose algorithms, times and faults a test chooses."""

import weakref
from dataclasses import dataclass
from functools import partial

import numpy as np

import cudnngraph as cg
from cudnngraph.backends.host import host_view
from cudnngraph.backends.interface import Algorithm
from cudnngraph.backends.reference import ReferenceBackend
from cudnngraph.graph import steps
from cudnngraph.graph.operands import operands
from tests.networks import DIMS


@dataclass(frozen=True)
class Script:
    """`fault` is "wrong", "lazy" (it writes nothing) or "fails", in `direction` or else in all."""

    seconds: float
    fault: str | None = None
    direction: str | None = None


def algorithm(name, seconds, workspace_bytes=0, fault=None, direction=None, **traits):
    return Algorithm(name, workspace_bytes, recipe=Script(seconds, fault, direction), **traits)


USUAL = (algorithm("plain", 3e-3), algorithm("roomy", 1e-3, 2**20), algorithm("modest", 2e-3, 2**10))


class ScriptedBackend(ReferenceBackend):
    description = "Scripted 1.0"

    def __init__(self, offered):
        self.offered = offered
        self.timed, self.ran, self.allocations = [], [], []
        self.capacity, self._blocks = 2**30, []

    def algorithms(self, step, workspace_limit, measure):
        return self.offered

    def allocate(self, nbytes):
        if nbytes > self.free_bytes():
            raise cg.OutOfMemoryError("the scripted memory is full.")
        memory = super().allocate(nbytes)
        self.allocations.append(nbytes)
        self._blocks.append(weakref.ref(memory.owner[1]))
        return memory

    def held_bytes(self):
        return sum(block.nbytes for each in self._blocks if (block := each()) is not None)

    def free_bytes(self):
        return self.capacity - self.held_bytes()

    def compile(self, tasks):
        return partial(self._run_all, tasks)

    def time(self, segment):
        ((task,),) = segment.args
        self.timed.append((task.step, task.algorithm.name))
        segment()
        return task.algorithm.recipe.seconds

    def _run_all(self, tasks):
        for task in tasks:
            self._run(task)

    def _run(self, task):
        step, fault = task.step, None
        if task.algorithm:
            self.ran.append(task.algorithm.name)
            assert task.workspace.nbytes >= task.algorithm.workspace_bytes
            fault = task.algorithm.recipe.fault if task.algorithm.recipe.direction in (None, step.direction) else None
        if fault == "fails":
            raise cg.DeviceError("STATUS_EXECUTION_FAILED")
        if fault != "lazy":
            super().compile([task])()
        if fault == "wrong":  # in the last element alone
            result = (
                next(operands(step.weights))
                if isinstance(step, steps.ConvFilter)
                else getattr(step, "y", None) or step.dx
            )
            host_view(task[result]).view(result.dtype.storage)[np.prod(result.dims) - 1] += 1


def scripted(offered=USUAL, **flags) -> tuple[cg.Builder, ScriptedBackend]:
    handle = cg.Handle("reference")
    handle._backend = ScriptedBackend(offered)
    return cg.Builder(handle, seed=0, **flags), handle._backend


def one_conv(b, dims=DIMS, **options):
    """All three of its passes run."""
    x = b.input(dims, grad=True)
    net = cg.Network(x, b.conv(2, 3, **{"padding": 1, **options})(x), loss="mse")
    net.init_hidden_layers()
    return net


def column(report, name) -> list:
    return [getattr(choice, name) for choice in report.choices]
