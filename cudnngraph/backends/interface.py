"""All that the runtime knows about a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..core.errors import UnsupportedError
from ..core.flags import DataType, Direction
from ..core.integers import round_up
from ..graph.operands import Operand, Slot
from ..graph.steps import ConvPass, Step
from ..interchange.arrays import Array, real_array
from ..interchange.borrowed import Borrowed, Bounds

ALIGNMENT = 256  # of every allocation, operand and parameter: cuDNN's tensor-core plans need it

Segment: TypeAlias = Callable[[], None]


def aligned(nbytes: int) -> int:
    return round_up(nbytes, ALIGNMENT)


@dataclass(frozen=True)
class Memory:
    """A range of device bytes. It keeps `owner`, the allocation, alive."""

    address: int
    nbytes: int
    owner: Any = field(compare=False, repr=False)

    def slice(self, offset: int, nbytes: int) -> "Memory":
        assert offset >= 0 and offset + nbytes <= self.nbytes
        return Memory(self.address + offset, nbytes, self.owner)


@dataclass(frozen=True)
class Algorithm:
    """One way to run one pass of a group of convolutions."""

    name: str  # all that the cache, a pin or a model file keeps of it
    workspace_bytes: int = 0
    tf32: bool = False  # float32 operands are rounded to TF32
    bfloat16: bool = False  # or to bfloat16
    deterministic: bool = True
    failure: str | None = None  # why the back end already knows that it cannot run
    engines: tuple[str, ...] = ()  # the kernels that it shares with other candidates, and so their crashes
    cost: float | None = None  # its time beside the others', if the back end can tell that to about 30%
    family: str | None = None  # of candidates that differ little in speed. The likeliest comes first
    recipe: Any = field(default=None, compare=False, repr=False)  # private to the back end


@dataclass(frozen=True)
class WholeStep(Step):
    """Forward, loss and backward, for a back end that has `schedules`. Its task has only the user's arrays."""

    direction = Direction.TRAIN_STEP
    steps: tuple[Step, ...]
    algorithms: tuple[Algorithm | None, ...]  # one for each

    @property
    def deterministic(self) -> bool:
        return any(step.deterministic for step in self.steps if isinstance(step, ConvPass))


@dataclass(frozen=True)
class Task:
    """A step with its memory. `scratch` and `workspace` start as garbage and last for this step alone."""

    step: Step
    memory: Mapping[str, Memory]
    scratch: Memory
    workspace: Memory
    algorithm: Algorithm | None = None  # for a ConvPass or a WholeStep

    def __getitem__(self, operand: Operand) -> Memory:
        return self.memory[operand.name]


class Backend(ABC):
    """Memory and kernels on one device. Work and copies take effect in the order of the calls.

    The handle's lock is held around every call, but calls may come from any thread.
    """

    device: str  # as `Handle` takes it
    description: str  # for people: hardware and library versions
    fingerprint: str  # all that could change which algorithm is best, or what its name means
    dtypes: frozenset[DataType]
    rounds_to_bfloat16 = False  # it has algorithms for math="bfloat16"
    quickest_dtype = DataType.FLOAT32  # of those that train as well as float32
    speed = 1.0  # at convolutions, roughly, as a multiple of two processor cores'. It sizes the tasks
    total_bytes = 0  # of a GPU. It sizes them too, since what is free would make equal runs differ
    gpu: int | None = None  # the CUDA device that its memory is on; None for the host

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Zeros. Raises OutOfMemoryError."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    def room_for_data(self) -> int:
        """The bytes that a training set may take here."""
        return self.free_bytes() // 4

    @abstractmethod
    def write(self, memory: Memory, array: Array) -> None:
        """Copy in a contiguous array of the same byte size, which the caller may change straight after."""

    def write_ahead(self, memory: Memory, array: Array) -> None:
        """As `write`, but it may overtake the work given since the last such call, which must not use `memory`."""
        self.write(memory, array)

    @abstractmethod
    def read_later(self, memory: Memory) -> Callable[[], Array]:
        """Copy the bytes out as the work so far leaves them. Only calling the result waits."""

    def read(self, memory: Memory) -> Array:
        return self.read_later(memory)()

    def source(self, name: str, value: Any) -> Array | Borrowed:
        """A caller's array, ready to be read: on the host, or left on a GPU for `write_borrowed`.

        Called without the lock, since the array may be a Tensor of another handle.
        """
        return real_array(name, value)

    def write_borrowed(self, memory: Memory, dtype: DataType, source: Borrowed) -> bool:
        """As `write`, converting to `dtype`. False if that has to go by way of the host."""
        return False

    def checked(self, source: Borrowed, bounds: Sequence[Bounds]) -> Array | Borrowed:
        """What `source` gave, marked as `within` those; or else on the host, where a check can name the fault."""
        return real_array("the array", source)

    def snapshot(self, source: Array | Borrowed) -> Array | Borrowed:
        """A copy of what `source` gave, in the same place."""
        return source.copy() if isinstance(source, np.ndarray) else real_array("the array", source)

    def borrowing(self) -> AbstractContextManager[None]:
        """A block whose `write_borrowed` calls wait for their copies only at its end, when more work is queued."""
        return nullcontext()

    def precede(self, stream: int) -> None:  # noqa: B027
        """Have another library's CUDA stream wait for the work so far."""

    def cuda_stream(self) -> tuple[int, object]:
        """The stream that work goes on, as CUDA numbers it, and an object that keeps it open."""
        raise UnsupportedError(f"{self.device} has no CUDA stream.")

    @abstractmethod
    def slot_bytes(self, slot: Slot) -> int: ...

    def channel_block(self, slot: Slot) -> int:
        """How many channels lie together, if a slot is a row of such blocks of equal size; or else 0.

        The planner may then lay a `Splice`'s result over its parts, and the back end must allow for that.
        """
        return 0

    def scratch_bytes(self, step: Step) -> int:
        """Arena memory that `step` needs beside its operands, under any algorithm.

        Called for every step before anything is allocated, so it is also where a back end refuses one
        that it cannot honour, with UnsupportedError.
        """
        return 0

    @abstractmethod
    def algorithms(self, step: ConvPass, workspace_limit: int, measure: bool) -> Sequence[Algorithm]:
        """Candidates, likeliest first, with at least one that needs no workspace.

        The tuner rejects those that break the limit, `math` or `deterministic`. Only with `measure` may the
        back end run a search of its own, on its own buffers and within the limit.
        """

    def prepare(self, coming: Sequence[tuple[ConvPass, str | None]], workspace_limit: int) -> None:  # noqa: B027
        """A hint, which holds until the next: these passes are about to be recalled by name, or else measured."""

    def recall(self, step: ConvPass, name: str, workspace_limit: int) -> Algorithm | None:
        """The algorithm of that name, if it can run `step`. Times nothing. The name may come from a file."""
        return next((each for each in self.algorithms(step, workspace_limit, False) if each.name == name), None)

    def schedules(self, whole: WholeStep) -> Sequence[Algorithm]:
        """Ways to run these steps other than one after another. The tuner checks and times them too."""
        return ()

    def recall_schedule(self, whole: WholeStep, name: str) -> Algorithm | None:
        """The schedule of that name, if it can run these steps, even where it is not worth offering."""
        return next((each for each in self.schedules(whole) if each.name == name), None)

    @abstractmethod
    def compile(self, tasks: Sequence[Task]) -> Segment:
        """Running the result runs the tasks in order, allocates nothing and need not wait. It keeps them alive."""

    @abstractmethod
    def time(self, segment: Segment) -> float:
        """Run a segment, and give the seconds that one run takes on the device."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all work."""

    def close(self) -> None:  # noqa: B027
        """Release threads, streams and handles. Memory goes with its last reference."""
