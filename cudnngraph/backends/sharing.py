"""Concat and split without a copy: where channels lie in blocks, one slot can be laid over part of another."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from ..graph.operands import Slot
from ..graph.steps import Splice, Step

MOST_SPREAD = 2  # times its largest slot. All of an overlay lives as long as any part, and a chain has no end

Content = tuple[str, int]  # the slot that a block was first written to, and its number there


@dataclass(eq=False)
class Overlay:
    """Slots in one stretch of memory. A slot is written once, so they may overlap wherever they hold the same."""

    starts: dict[Slot, int]  # in blocks
    contents: dict[int, Content]
    widest: int  # the blocks of its largest slot

    def absorb(self, other: "Overlay", shift: int) -> bool:
        moved = {block + shift: content for block, content in other.contents.items()}
        if any(self.contents.get(block, content) != content for block, content in moved.items()):
            return False
        widest = max(self.widest, other.widest)
        if len(self.contents.keys() | moved.keys()) > MOST_SPREAD * widest:
            return False
        self.widest = widest
        self.contents |= moved
        self.starts |= {slot: start + shift for slot, start in other.starts.items()}
        return True


def overlays(steps: Sequence[Step], block_of: Callable[[Slot], int], fixed: Collection[str]) -> Iterator[Overlay]:
    """Those of more than one slot. `block_of` gives the channels in a slot's block, and `fixed` slots stay out."""
    homes: dict[Slot, Overlay] = {}

    def home(slot: Slot) -> Overlay:
        blocks = range(-(-slot.channels // block_of(slot)))
        return homes.setdefault(slot, Overlay({slot: 0}, {each: (slot.name, each) for each in blocks}, len(blocks)))

    for step in steps:
        if not isinstance(step, Splice) or step.y.name in fixed or not (size := block_of(step.y)):
            continue
        parts = [each for each in step.parts if each.start % size == each.to % size == 0 and each.x.name not in fixed]
        joined = home(step.y)
        for part in parts:
            source = home(part.x)
            first = source.starts[part.x] + part.start // size
            joined.contents |= {part.to // size + at: source.contents[first + at] for at in range(part.count // size)}
        for part in parts:
            source = homes[part.x]
            shift = joined.starts[step.y] + part.to // size - source.starts[part.x] - part.start // size
            if source is not joined and joined.absorb(source, shift):
                homes |= dict.fromkeys(source.starts, joined)
    return (each for each in dict.fromkeys(homes.values()) if len(each.starts) > 1)
