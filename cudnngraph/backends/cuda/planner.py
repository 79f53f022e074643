"""The part of the back end that needs no memory, and so no GPU."""

import math
from collections.abc import Callable, Sequence
from typing import NoReturn

from ...core.errors import UnsupportedError
from ...core.flags import DataType
from ...core.integers import round_up
from ...graph.operands import Slot
from ...graph.steps import ConvPass, Step
from ...interchange.arrays import Array
from ..interface import Algorithm, Backend, Memory, Segment, Task
from .actions import VECTOR_BYTES
from .convolution.catalogue import Catalogue
from .lowering import scratch_bytes
from .nvidia import loading
from .nvidia.cudnn import Handle
from .nvidia.plans import Target


class Planner(Backend):
    dtypes = frozenset(dtype for dtype in DataType if dtype.is_real)

    def __init__(self, device: Handle | Target) -> None:
        self._catalogue = Catalogue(device)

    def slot_bytes(self, slot: Slot) -> int:
        return round_up(math.prod(slot.dims) * slot.dtype.itemsize, VECTOR_BYTES)

    def scratch_bytes(self, step: Step) -> int:
        return scratch_bytes(step)

    def algorithms(self, step: ConvPass, workspace_limit: int, measure: bool) -> Sequence[Algorithm]:
        return self._catalogue.algorithms(step, workspace_limit, measure)

    def prepare(self, coming: Sequence[tuple[ConvPass, str | None]], workspace_limit: int) -> None:
        self._catalogue.prepare(coming, workspace_limit)

    def recall(self, step: ConvPass, name: str, workspace_limit: int) -> Algorithm | None:
        return self._catalogue.recall(step, name)


class TargetBackend(Planner):
    """A GPU known only by its description. cuDNN builds real plans for it, but nothing can run."""

    def __init__(self, name: str) -> None:
        target = Target.named(name)
        super().__init__(target)
        self._total_bytes = int(target.properties["totalGlobalMem"])
        self.device = name
        self.cudnn_version = loading.cudnn().version
        self.description = f"{target.properties['deviceName']} (not present), {loading.cudnn().title}"
        self.fingerprint = self.description

    def free_bytes(self) -> int:
        return self._total_bytes

    def allocate(self, nbytes: int) -> Memory:
        self._refuse()

    def write(self, memory: Memory, array: Array) -> None:
        self._refuse()

    def read_later(self, memory: Memory) -> Callable[[], Array]:
        self._refuse()

    def compile(self, tasks: Sequence[Task]) -> Segment:
        self._refuse()

    def time(self, segment: Segment) -> float:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise UnsupportedError(
            f'the target "{self.device}" is only a description of a GPU: it has no memory, and runs and '
            'times nothing. Plan for it with search="heuristic", or use the device "cuda".'
        )
