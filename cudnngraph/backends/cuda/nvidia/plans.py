"""cuDNN's graph API: from operations, through engine configs, to a plan that runs.

graph = OperationGraph(handle, operations)     # or Target.named("h100"), with no GPU
plan = graph.configs(HeuristicMode.A)[0].build()
plan.bind({x: x_address, w: w_address, y: y_address}, workspace).run()
"""

import ctypes
import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from ....core.errors import ArgumentError, StateError
from . import loading
from .cudnn import Handle, NotSupportedError
from .cudnn_abi import (
    Attribute,
    AttributeType,
    BehaviorNote,
    DescriptorType,
    HeuristicMode,
    NumericalNote,
)
from .descriptor import Descriptor
from .operations import Operation, Tensor

_DEVICES = Path(__file__).parent / "devices"
_MOST_NOTES = 32


class Target:
    """A GPU known only by its description. Plans can be built for it, but not run."""

    def __init__(self, description: str) -> None:
        self.api = loading.cudnn().api
        self.properties: dict[str, Any] = json.loads(description)
        self.sm = int(self.properties["deviceVer"]) // 10
        self.descriptor = Descriptor(self.api, DescriptorType.DEVICEPROP)
        self.descriptor.set(Attribute.DEVICEPROP_JSON_REPRESENTATION, description.encode(), AttributeType.CHAR)
        self.descriptor.finalize()

    @staticmethod
    def names() -> list[str]:
        return sorted(path.stem for path in _DEVICES.glob("*.json"))

    @classmethod
    def named(cls, name: str) -> "Target":
        if name not in cls.names():
            raise ArgumentError(f'There is no target "{name}". Choose from: {", ".join(cls.names())}.')
        return cls((_DEVICES / f"{name}.json").read_text())


def describe_device(handle: Handle) -> str:
    """The JSON from which a `Target` like the handle's GPU can be made."""
    with handle.stream.context:
        descriptor = Descriptor(handle.api, DescriptorType.DEVICEPROP)
        descriptor.set(Attribute.DEVICEPROP_HANDLE, handle.raw, AttributeType.HANDLE).finalize()
        return descriptor.text(Attribute.DEVICEPROP_JSON_REPRESENTATION)


class OperationGraph:
    """Operations to be run as one, on a handle's GPU or on a target."""

    def __init__(self, device: Handle | Target, operations: Sequence[Operation]) -> None:
        self.device = device
        self.tensors = tuple(dict.fromkeys(tensor for operation in operations for tensor in operation.tensors))
        uids = [tensor.uid for tensor in self.tensors]
        if len(set(uids)) < len(uids):  # cuDNN would accept it
            raise ArgumentError(f"Different tensors share a UID: {sorted(uids)}.")
        api = device.api
        described = {tensor: tensor.describe(api) for tensor in self.tensors}
        self._descriptor = Descriptor(api, DescriptorType.OPERATIONGRAPH)
        self._descriptor.set(Attribute.OPERATIONGRAPH_OPS, [each.describe(api, described) for each in operations])
        with _on(device):
            _finalize_for(device, self._descriptor, handle=Attribute.OPERATIONGRAPH_HANDLE)

    def configs(self, mode: HeuristicMode) -> list["EngineConfig"]:
        """What a heuristic suggests, best first. There may be none, and any of them may fail to build."""
        attributes = {Attribute.ENGINEHEUR_OPERATION_GRAPH: self._descriptor, Attribute.ENGINEHEUR_MODE: mode}
        heuristic = Descriptor(self.device.api, DescriptorType.ENGINEHEUR, attributes)
        with _on(self.device):
            try:
                _finalize_for(self.device, heuristic, target=Attribute.ENGINEHEUR_DEVICEPROP)
                found = heuristic.descriptors(Attribute.ENGINEHEUR_RESULTS, DescriptorType.ENGINECFG)
            except NotSupportedError:  # cuDNN's other way to say "none"
                return []
            return [EngineConfig(self, descriptor) for descriptor in found]


class EngineConfig:
    """An engine and a setting of its knobs."""

    def __init__(self, graph: OperationGraph, descriptor: Descriptor) -> None:
        self.graph = graph
        self._descriptor = descriptor
        (engine,) = descriptor.descriptors(Attribute.ENGINECFG_ENGINE, DescriptorType.ENGINE, 1)
        self.index = engine.integer(Attribute.ENGINE_GLOBAL_INDEX)
        numerical = engine.integers(Attribute.ENGINE_NUMERICAL_NOTE, AttributeType.NUMERICAL_NOTE, _MOST_NOTES)
        self.notes = frozenset(note for note in NumericalNote if note in numerical)  # a newer cuDNN may have more
        behaviour = engine.integers(Attribute.ENGINE_BEHAVIOR_NOTE, AttributeType.BEHAVIOR_NOTE, _MOST_NOTES)
        self.compiles_at_run_time = BehaviorNote.RUNTIME_COMPILATION in behaviour  # so `build` takes far longer

    def build(self) -> "Plan":
        """Raises `CudnnError` if the engine turns out not to support the graph."""
        device = self.graph.device
        with _on(device):
            context = device.stream.context if isinstance(device, Handle) else None
            plan = Descriptor(device.api, DescriptorType.EXECUTION_PLAN, context=context)
            plan.set(Attribute.EXECUTION_PLAN_ENGINE_CONFIG, self._descriptor)
            _finalize_for(device, plan, Attribute.EXECUTION_PLAN_HANDLE, Attribute.EXECUTION_PLAN_DEVICEPROP)
            return Plan(self, plan)


class Plan:
    """A built engine config. It serves any pointers that have the declared alignments."""

    def __init__(self, config: EngineConfig, descriptor: Descriptor) -> None:
        self.config = config
        self.descriptor = descriptor
        self.workspace_bytes = descriptor.integer(Attribute.EXECUTION_PLAN_WORKSPACE_SIZE)

    def json(self) -> str:
        """The graph and the engine, as cuDNN understood them."""
        with _on(self.config.graph.device):
            return self.descriptor.text(Attribute.EXECUTION_PLAN_JSON_REPRESENTATION)

    def bind(self, values: Mapping[Tensor, "int | ctypes._SimpleCData[Any]"], workspace: int = 0) -> "BoundPlan":
        """Give each tensor that is not virtual its device address, or if by-value a ctypes scalar."""
        graph = self.config.graph
        if not isinstance(graph.device, Handle):
            raise StateError("A plan built for a target cannot run. Build it with a handle.")
        needed = [tensor for tensor in graph.tensors if not tensor.virtual]
        if set(values) != set(needed):
            raise ArgumentError(
                f"The plan needs tensors {sorted(tensor.uid for tensor in needed)}, "
                f"but got {sorted(tensor.uid for tensor in values)}."
            )
        addresses = [value if isinstance(value, int) else ctypes.addressof(value) for value in values.values()]
        pack = Descriptor(graph.device.api, DescriptorType.VARIANT_PACK)
        pack.keep(list(values.values()))
        pack.set(Attribute.VARIANT_PACK_UNIQUE_IDS, [tensor.uid for tensor in values])
        pack.set(Attribute.VARIANT_PACK_DATA_POINTERS, addresses, AttributeType.VOID_PTR)
        pack.set(Attribute.VARIANT_PACK_WORKSPACE, workspace, AttributeType.VOID_PTR)
        with _on(graph.device):
            return BoundPlan(graph.device, self, pack.finalize())


class BoundPlan:
    """A plan with its variant pack."""

    def __init__(self, handle: Handle, plan: Plan, pack: Descriptor) -> None:
        self.plan = plan
        self._handle = handle
        self._pack = pack

    def run(self, handle: Handle | None = None) -> None:
        """Enqueue it on a handle's stream. Any of the same GPU serves, as well as the one that built the plan."""
        handle = handle or self._handle
        handle.call("cudnnBackendExecute", self.plan.descriptor.raw, self._pack.raw)
        handle.stream.keep_if_capturing(self)


def _on(device: Handle | Target) -> AbstractContextManager[None]:
    """For all that may reach the device: with no context, cuDNN would start one on GPU 0 and leave it current."""
    return device.stream.context if isinstance(device, Handle) else nullcontext()


def _finalize_for(
    device: Handle | Target,
    descriptor: Descriptor,
    handle: Attribute | None = None,
    target: Attribute | None = None,
) -> None:
    """Finalize, first naming the device through whichever attribute the descriptor has for its kind."""
    descriptor.keep(device)
    if isinstance(device, Handle):
        if handle is not None:
            descriptor.set(handle, device.raw, AttributeType.HANDLE)
    elif target is not None:
        descriptor.set(target, device.descriptor)
    descriptor.finalize()
