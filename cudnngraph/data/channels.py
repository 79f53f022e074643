"""Grey or colour, with or without alpha, or stains: making an image's channels those that a network takes."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..core.errors import ShapeError
from ..interchange.arrays import Array

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


class Channels(NamedTuple):
    number: int
    stains: bool = False  # each is a measurement, so none may be mixed, made up or left out

    @classmethod
    def common(cls, kinds: Collection["Channels"]) -> "Channels":
        """For training on such images together. Where their numbers differ, alpha is left out."""
        if len({kind.number for kind in kinds}) == 1:
            return max(kinds)
        return max([kind for kind in kinds if kind.stains] or [cls(kind.colours) for kind in kinds])

    @property
    def colours(self) -> int:
        """How many come before any alpha channel."""
        return self.number - (self.number in (2, 4) and not self.stains)

    def require_convertible(self, wanted: "Channels") -> None:
        if self.number != wanted.number and (self.stains or wanted.stains):
            raise ShapeError(
                f"it has {self.number} channel{'s' * (self.number > 1)}, where {wanted.number} "
                f"{'are' if wanted.number > 1 else 'is'} needed. Keep such images apart, or pass --axes."
            )


def with_channels(image: Array, wanted: int) -> Array:
    """`image` is floats, (channels, *space), that `require_convertible` allows. Missing alpha is opaque."""
    if len(image) == wanted:
        return image
    colours, alpha = np.split(image, [Channels(len(image)).colours])
    if len(colours) > Channels(wanted).colours:
        colours = np.einsum("c,c...->...", LUMA, colours)[None]
    colours = np.broadcast_to(colours, (Channels(wanted).colours, *image.shape[1:]))
    if wanted == len(colours):
        return colours.copy()
    return np.concatenate([colours, alpha if len(alpha) else np.ones_like(colours[:1])])
