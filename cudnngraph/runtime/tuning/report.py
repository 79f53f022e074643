"""What `init_workspace` returns."""

from dataclasses import dataclass
from typing import Literal

from ...core.flags import Direction
from ...core.wording import show_bytes, show_seconds, table

ChoiceSource = Literal["measured", "cached", "heuristic", "pinned"]


@dataclass(frozen=True)
class Candidate:
    algorithm: str
    workspace_bytes: int
    seconds: float | None = None
    rejected: str | None = None  # the reason
    failed: bool = False  # it was allowed, but did not run or gave wrong numbers


@dataclass(frozen=True)
class Choice:
    """The algorithm of one pass of one layer. `candidates` is the whole list, best first."""

    layer: str
    direction: Direction
    algorithm: str
    workspace_bytes: int
    seconds: float | None
    source: ChoiceSource
    precision: str
    candidates: tuple[Candidate, ...]


@dataclass(frozen=True, repr=False)
class Report:
    """Print it for a table."""

    device: str
    choices: tuple[Choice, ...]
    arena_bytes: int
    limit: int | None
    notes: tuple[str, ...] = ()

    @property
    def workspace_bytes(self) -> int:
        """Of the one workspace that all the layers share."""
        return max((choice.workspace_bytes for choice in self.choices), default=0)

    def __repr__(self) -> str:
        rows = [("layer", "pass", "algorithm", "math", "time", "workspace", "source")] + [
            (
                c.layer,
                c.direction,
                c.algorithm,
                c.precision,
                show_seconds(c.seconds),
                show_bytes(c.workspace_bytes),
                c.source,
            )
            for c in self.choices
        ]
        limit = "no limit" if self.limit is None else f"limit {show_bytes(self.limit)}"
        memory = f"Workspace {show_bytes(self.workspace_bytes)} ({limit}), arena {show_bytes(self.arena_bytes)}."
        failures = [
            f"{choice.layer} {choice.direction} uses {choice.algorithm}; {each.algorithm} was dropped: {each.rejected}"
            for choice in self.choices
            for each in choice.candidates
            if each.failed
        ]
        return "\n".join([self.device, table(rows, "<<<<>><"), memory, *failures, *self.notes])
