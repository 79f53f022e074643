"""The arguments of `init_workspace`, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...core import checks
from ...core.errors import ArgumentError
from ...core.flags import Direction, Flag
from ...core.wording import show_value

Pins = Mapping[tuple[str, Direction], str]


class Search(Flag):
    MEASURE = "measure"
    HEURISTIC = "heuristic"


def _check_pins(name: str, pins: Any) -> Pins:
    if pins is None:
        return {}
    if not isinstance(pins, Mapping) or not all(isinstance(key, tuple) and len(key) == 2 for key in pins):
        raise ArgumentError(f"{name} must map (layer, direction) to an algorithm's name, not {show_value(pins)}.")
    return {
        (checks.text("a pin's layer", layer), Direction.parse("a pin's direction", direction)): checks.text(
            "a pin's algorithm", algorithm
        )
        for (layer, direction), algorithm in pins.items()
    }


@dataclass(frozen=True)
class Settings:
    limit: int | None = None
    search: Search = Search.MEASURE
    cache: bool = True
    pin: Pins = field(default_factory=dict)

    def __post_init__(self) -> None:
        checks.fields(self, limit=checks.optional(checks.byte_count), search=Search.parse)
        checks.fields(self, cache=checks.boolean, pin=_check_pins)
