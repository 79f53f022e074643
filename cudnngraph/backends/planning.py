"""Where each operand of some steps lies in an arena."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..core.errors import blaming
from ..graph.arena import Lifetime, pack
from ..graph.operands import Operand, Slot, operands
from ..graph.steps import Host, Step
from .interface import Algorithm, Backend, Memory, Task, aligned
from .sharing import overlays

Span = tuple[int, int]  # offset and size in bytes


@dataclass(frozen=True)
class MemoryPlan:
    spans: Mapping[str, Span] = field(default_factory=dict)  # by operand
    scratch: Sequence[Span] = ()  # by step
    nbytes: int = 0


def arena_operands(steps: Sequence[Step]) -> dict[str, Operand]:
    return {each.name: each for each in operands(list(steps)) if isinstance(each, Slot) or each.temporary}


def operand_bytes(backend: Backend, operand: Operand) -> int:
    return aligned(backend.slot_bytes(operand) if isinstance(operand, Slot) else operand.nbytes)


def plan_kept(backend: Backend, forward: Sequence[Step], backward: Sequence[Step]) -> MemoryPlan:
    """The bottom of the arena: what `forward` leaves for any number of `backward` calls."""
    needed = arena_operands(backward)
    spans, offset = {}, 0
    for name, operand in arena_operands(forward).items():
        if name in needed:
            spans[name] = offset, operand_bytes(backend, operand)
            offset += spans[name][1]
    return MemoryPlan(spans, (), offset)


def plan_memory(backend: Backend, steps: Sequence[Step], kept: MemoryPlan | None = None) -> MemoryPlan:
    """Place every operand that is not `kept` above those that are. Allocates nothing."""
    kept = kept or MemoryPlan()
    lives: dict[str, Lifetime] = {}
    scratch = []
    for index, step in enumerate(steps):
        with blaming(f'layer "{step.layer}"'):
            scratch.append(
                Lifetime(0 if isinstance(step, Host) else aligned(backend.scratch_bytes(step)), index, index)
            )
        for name, operand in arena_operands([step]).items():
            if name not in kept.spans:
                life = lives.get(name) or Lifetime(operand_bytes(backend, operand), index, index)
                lives[name] = Lifetime(life.nbytes, life.first, index)
    within = _overlaid(backend, steps, lives, kept)
    buffers = [*lives.values(), *scratch]
    offsets, nbytes = pack(buffers)
    spans = [(kept.nbytes + offset, buffer.nbytes) for offset, buffer in zip(offsets, buffers, strict=True)]
    places = dict(zip(lives, spans, strict=False))
    places |= {name: (places[host][0] + offset, size) for name, (host, offset, size) in within.items()}
    return MemoryPlan({**kept.spans, **places}, spans[len(lives) :], kept.nbytes + nbytes)


def _overlaid(
    backend: Backend, steps: Sequence[Step], lives: dict[str, Lifetime], kept: MemoryPlan
) -> dict[str, tuple[str, int, int]]:
    """Leaves one life for each overlay, under the name of one of its slots. Gives each slot that name, and its span."""
    within = {}
    for overlay in overlays(steps, backend.channel_block, kept.spans):
        host, lowest = next(iter(overlay.starts)), min(overlay.contents)
        block_bytes = backend.slot_bytes(host) // -(-host.channels // backend.channel_block(host))
        own = [lives.pop(slot.name) for slot in overlay.starts]
        for slot, start in overlay.starts.items():
            within[slot.name] = host.name, (start - lowest) * block_bytes, backend.slot_bytes(slot)
        first, last = min(each.first for each in own), max(each.last for each in own)
        lives[host.name] = Lifetime(aligned(len(overlay.contents) * block_bytes), first, last)
    return within


def make_tasks(
    steps: Sequence[Step],
    algorithms: Sequence[Algorithm | None],
    plan: MemoryPlan,
    bound: Mapping[str, Memory],
    arena: Memory,
    workspace: Memory,
) -> list[Task]:
    memory = {**bound, **{name: arena.slice(*span) for name, span in plan.spans.items()}}
    return [
        Task(
            step,
            {operand.name: memory[operand.name] for operand in operands(step)},
            arena.slice(*scratch),
            workspace.slice(0, algorithm.workspace_bytes if algorithm else 0),
            algorithm,
        )
        for step, algorithm, scratch in zip(steps, algorithms, plan.scratch, strict=True)
    ]
