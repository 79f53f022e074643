"""How a task takes its data, as the user asks now or as a resumed run did before."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ..core import checks
from ..core.errors import ArgumentError, FormatError, UnsupportedError
from ..core.flags import DataType
from ..data.channels import Channels
from ..formats.model import ModelRecord
from .reading import PLANES, Reader

AXES = "TZCYX"
LEVELS = ("image", "fixed")


@dataclass(frozen=True)
class Options:
    """None and False stand for the default or, when resuming, for what the run had."""

    axes: str | None = None
    ignore: int | None = None
    upright: bool = False
    levels: str | None = None
    volumes: bool = False
    dtype: DataType | None = None  # of the activations
    earlier: ModelRecord | None = None  # the checkpoint that is resumed
    start: ModelRecord | None = None  # the model that a new run starts from

    def __post_init__(self) -> None:
        checks.fields(self, axes=checks.optional(parse_axes), upright=checks.boolean, volumes=checks.boolean)
        checks.fields(self, dtype=checks.optional(DataType.parse_real))
        checks.fields(self, ignore=checks.optional(lambda name, value: checks.integer(name, value, -(2**63), 2**64)))
        if self.levels not in (None, *LEVELS):
            raise ArgumentError(f"levels must be {' or '.join(LEVELS)}, not {self.levels!r}.")

    @property
    def earlier_facts(self) -> Mapping[str, Any]:
        return (self.earlier.task or {}) if self.earlier else {}

    @property
    def of_first_release(self) -> bool:
        """Such a run goes on with its own split, and knows of no missing pixels."""
        return self.earlier is not None and "levels" not in self.earlier_facts

    @property
    def given(self) -> ModelRecord | None:
        """The model that decides the channels and the levelling, if there is one."""
        return self.earlier or self.start

    @property
    def orientation(self) -> str | None:
        """That of the NIfTI volumes that the `given` model learned from."""
        found = (self.given.task or {}).get("orientation") if self.given else None
        return None if found is None else parse_orientation("its orientation", found)

    @property
    def adopted(self) -> bool:
        """Whether the run began with --from."""
        return bool(self.start or self.earlier_facts.get("adopted"))

    def starting(self, start: ModelRecord) -> Self:
        """A model from elsewhere gets images as `read_image` gives them, unless --levels image is asked for."""
        if len(start.graph.inputs) > 1 or len(start.graph.outputs) > 1 or len(start.input_dims[0]) not in (4, 5):
            raise UnsupportedError("--from takes a model with one image as its input, and one output. Cut it first.")
        if self.volumes != is_volumetric(start):
            rank, remedy = (2, "Leave out") if self.volumes else (3, "Pass")
            raise ArgumentError(f"the model of --from is {rank}-D. {remedy} --3d, or start from another.")
        levels = (start.task or {}).get("levels", "fixed")
        if start.task and self.levels not in (None, levels):
            raise ArgumentError(f"the model of --from has --levels {levels}, and keeps that. Leave out --levels.")
        return replace(self, start=start, levels=self.levels or levels)

    @property
    def narrow(self) -> bool:
        """16 bits would lose the detail of images with a large offset, so the sampler scales them beforehand."""
        return bool(self.dtype and self.dtype.itemsize == 2 and not self.adopted)

    def reader(self) -> Reader:
        return Reader(self.axes, None, self.upright, self.orientation, self.volumes, slabs=True)

    def resuming(self, earlier: ModelRecord) -> Self:
        facts = earlier.task or {}
        masks = facts.get("masks")
        before = {
            "axes": facts.get("axes"),
            "ignore": masks.get("ignore") if isinstance(masks, dict) else None,
            "upright": facts.get("upright", False),
            "levels": facts.get("levels", "fixed"),
            "dtype": facts.get("precision", earlier.graph.dtype),
        }
        for name, value in before.items():
            now = getattr(self, name)
            require_unchanged(f"--{name}", value, value if now is None or now is False else now)
        require_unchanged("--3d", is_volumetric(earlier), self.volumes or is_volumetric(earlier))
        return replace(self, earlier=earlier, volumes=is_volumetric(earlier), **before)


def require_unchanged(name: str, before: object, now: object) -> None:
    if before != now:
        raise ArgumentError(f"{name} was {before}, and is now {now}. Resume with the same, or use a new --out.")


def parse_axes(name: str, value: Any) -> str:
    axes = checks.text(name, value).upper().replace("S", "C")
    if not {"Y", "X"} <= set(axes) <= set(AXES) or len(set(axes)) < len(axes):
        raise ArgumentError(f"{name} must be letters from {AXES}, each once and with Y and X, not {value!r}.")
    return axes


def parse_orientation(name: str, value: Any) -> str:
    if len(checks.text(name, value)) != 3 or {PLANES.get(way) for way in value} != set(PLANES.values()):
        raise FormatError(f'{name} must be like "RAS", not {value!r}.')
    return str(value)


def is_volumetric(model: ModelRecord) -> bool:
    return len(model.input_dims[0]) == 5


def channels_of(model: ModelRecord) -> Channels:
    """A model that does not say is taken to be of grey, RGB or RGBA pictures, if it has so many channels."""
    number = model.input_dims[0][1]
    return Channels(number, bool((model.task or {}).get("stains", number not in (1, 3, 4))))
