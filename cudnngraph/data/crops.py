"""A description of some samples, from which the host or a device can make them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.checks import Dims
from ..core.lazy import cached_property
from ..graph.cropping import LATTICE, Blind, Cutting, cut, row_type
from ..interchange.arrays import Array
from ..runtime.batch import Batch
from .sampling import Tickets

Window = tuple[slice, ...]


class Pages(NamedTuple):
    """What crops are cut from."""

    sizes: Array  # (images, rank)
    planes: Callable[[int, Window], Array]  # of a part of an image: float32, (planes, *space), with NaN for gaps
    copies: int = 1  # the images come that many times over, and a crop may be cut from any copy of its own


class NoiseLaw(NamedTuple):
    """Unit normals, correlated with `kernel` along the page's axes. All the views of a sample draw the same ones."""

    amount: ArrayLike  # a factor, or one for each channel
    kernel: ArrayLike = 1.0
    deviations: range | None = None  # planes that hold a factor for each pixel


@dataclass(frozen=True)
class View:
    """One array of a batch: clip(gain * (planes + noise) + offset + slope . position, limit), with 0 for NaN."""

    planes: range
    gain: float | Array = 1.0  # it and the offset are broadcast to (samples, channels)
    offset: float | Array = 0.0
    slope: float | Array = 0.0  # (samples, channels, rank), for each pixel along the page's axes
    limit: float = math.inf
    noise: NoiseLaw | None = None
    blind: Literal["hide", "mark"] | None = None
    kind: Literal["pixels", "labels", "weights"] = "pixels"  # the last two have no channel axis

    def shape(self, samples: int, size: Dims) -> Dims:
        return (samples, len(self.planes), *size) if self.kind == "pixels" else (samples, *size)


@dataclass(frozen=True)
class Crops:
    tickets: Tickets
    size: Dims
    origins: Array  # (samples, rank). If it `mirrors`, only a crop larger than its page may leave it, and from 0
    turns: Array  # bits, as in graph/cropping.py
    x: View
    target: View | Array  # or a class for each sample
    weight: View | None = None
    mirrors: bool = True  # beyond a page's edge; or else the edge is repeated

    @cached_property
    def views(self) -> dict[str, View]:
        return {role: view for role in ("x", "target", "weight") if isinstance(view := getattr(self, role), View)}

    @cached_property
    def cuttings(self) -> dict[str, Cutting]:
        cuttings, tones, size = {}, 0, (1, *self.size)[-3:]
        for role, view in self.views.items():
            blind = Blind[(view.blind or "none").upper()]
            cuttings[role] = Cutting(view.planes, size, tones, self.mirrors, view.limit, blind, *_noise(view.noise))
            tones += len(view.planes)
        return cuttings

    def windows(self, pages: Pages) -> list[Window]:
        """The part of its page that each crop reads."""
        starts, stops = (
            np.maximum(self.origins, 0),
            np.minimum(self.origins + self.size, pages.sizes[self.tickets.images]),
        )
        return [tuple(map(slice, *ends)) for ends in zip(starts.tolist(), stops.tolist(), strict=True)]

    def rows(self, starts: Array, sizes: Array, origins: Array) -> Array:
        """A row for each sample, whose page has that size and starts at that element."""
        rows, rank = (
            np.zeros(len(starts), row_type(sum(len(each.planes) for each in self.views.values()))),
            len(self.size),
        )
        places = rows["place"]
        places["key"], places["start"], places["turn"], places["size"] = self.tickets.seeds, starts, self.turns, 1
        places["size"][:, -rank:], places["origin"][:, -rank:] = sizes, origins
        for view, cutting in zip(self.views.values(), self.cuttings.values(), strict=True):
            tones = rows["tones"][:, cutting.first_tone :][:, : len(view.planes)]
            tones["gain"], tones["offset"], tones["slope"][..., -rank:] = view.gain, view.offset, view.slope
            tones["noise"] = view.noise.amount if view.noise else 0
        return rows

    def packed(self, pages: Pages) -> tuple[Array, Array]:
        """Only the pixels that these crops read, end to end, and the rows that cut the crops from those."""
        parts = list(map(pages.planes, self.tickets.images.tolist(), self.windows(pages)))
        sizes = np.array([part.shape[1:] for part in parts], int).reshape(-1, len(self.size))
        starts = np.cumsum([0, *(part.size for part in parts)])[:-1]
        pixels = np.concatenate([np.empty(0), *parts], axis=None, dtype=np.float32)
        return pixels, self.rows(starts, sizes, np.minimum(self.origins, 0))

    def on_host(self, pages: Pages) -> Batch:
        pixels, rows = self.packed(pages)
        made = {
            role: cut(self.cuttings[role], pixels, rows)
            .reshape(view.shape(len(rows), self.size))
            .astype(np.int32 if view.kind == "labels" else np.float32, copy=False)
            for role, view in self.views.items()
        }
        return Batch([made["x"]], [made.get("target", self.target)], [made["weight"]] if self.weight else [])


def _noise(law: NoiseLaw | None) -> tuple[Any, ...]:
    """The taps and the deviations of a `Cutting`."""
    if law is None:
        return ()
    kernel = np.atleast_1d(law.kernel)
    shifts: Sequence[int] = (
        (np.argwhere(kernel) - np.array(kernel.shape) // 2) @ LATTICE ** np.arange(kernel.ndim)[::-1]
    ).tolist()
    return tuple(zip(shifts, kernel[kernel != 0].tolist(), strict=True)), law.deviations.start if law.deviations else -1
