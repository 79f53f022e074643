"""The step that makes training samples from whole pages, and its definition. kernels/crop.h has the same in C++.

A 2-D page is a 3-D one of depth 1. All is worked out along the page's axes, and turned last.
"""

import enum
import math
from dataclasses import dataclass

import numpy as np

from ..core.checks import Dims
from ..interchange.arrays import Array
from .operands import Dense
from .random_numbers import QUANTILE_BITS, normal_quantiles, random_bits
from .steps import Step

# The bits of a turn.
FLIP_Y, FLIP_X, SWAP, FLIP_Z = 1, 2, 4, 8
FLIPS = FLIP_Z | FLIP_Y | FLIP_X

HIDDEN_SHARE, HIDING_RADIUS = 0.04, 2  # of the pixels, and how far off their stand-ins are
LATTICE = 2**16  # random numbers are counted as if each axis were this long
_NOISE, _HIDING = range(2)  # a sample's streams

PLACE = np.dtype([("key", "u8"), ("start", "i4"), ("turn", "i4"), ("size", "i4", 3), ("origin", "i4", 3)])
TONE = np.dtype([("gain", "f4"), ("offset", "f4"), ("noise", "f4"), ("slope", "f4", 3)])


class Blind(enum.IntEnum):
    """Blind spots, which are the same in all that is cut for one sample."""

    NONE = 0
    HIDE = 1  # a neighbour stands in for each
    MARK = 2  # all else is 0


@dataclass(frozen=True)
class Cutting:
    """How one array of a batch is cut: what is the same for every sample."""

    planes: range  # of a page
    size: Dims  # three axes
    first_tone: int  # among those in a sample's row
    mirrors: bool = True  # beyond a page's edge; or else the edge is repeated
    limit: float = math.inf
    blind: Blind = Blind.NONE
    taps: tuple[tuple[int, float], ...] = ()  # of the noise's kernel: a shift in the lattice, and a weight
    deviations: int = -1  # the first of the planes that scale the noise, if any do


@dataclass(frozen=True)
class Crop(Step):
    """y = clip(gain * (plane + noise) + offset + slope . position, limit), with 0 for NaN."""

    written = ("y",)
    pages: Dense  # float32, each (planes, *size) from its `start`
    quantiles: Dense
    rows: Dense  # int32: for each sample the words of a `row_type`
    cutting: Cutting
    y: Dense  # NCHW

    def arguments(self) -> dict[str, Dense | Array | float]:
        """The fields of the C++ struct Cutting, in order."""
        of = self.cutting
        shifts, weights = (np.array([tap[side] for tap in of.taps], kind) for side, kind in enumerate(("i8", "f4")))
        return {
            "pages": self.pages,
            "quantiles": self.quantiles,
            "rows": self.rows,
            "shifts": shifts,
            "weights": weights,
            "taps": len(of.taps),
            "row_words": self.rows.dims[1],
            "first_plane": of.planes.start,
            "first_tone": of.first_tone,
            "mirrors": of.mirrors,
            "blind": int(of.blind),
            "deviations": of.deviations,
            **dict(zip(("depth", "height", "width"), of.size, strict=True), limit=float(of.limit)),
        }


def row_type(tones: int) -> np.dtype[np.void]:
    return np.dtype([("place", PLACE), ("tones", TONE, (tones,))])


def cut(cutting: Cutting, pages: Array, rows: Array) -> Array:
    """(samples, channels, *size) in float32."""
    y = np.empty((len(rows), len(cutting.planes), *cutting.size), np.float32)
    for crop, place, tones in zip(y, rows["place"], rows["tones"][:, cutting.first_tone :], strict=True):
        with np.errstate(all="ignore"):
            plain = _unturned(cutting, pages, place, tones[: y.shape[1], None, None, None])
        turn = int(place["turn"])
        flipped = plain[:, *(slice(None, None, -1 if turn & bit else 1) for bit in (FLIP_Z, FLIP_Y, FLIP_X))]
        crop[...] = flipped.swapaxes(2, 3) if turn & SWAP else flipped
    return y


def _unturned(cutting: Cutting, pages: Array, place: np.void, tones: Array) -> Array:
    at, size, key = np.ix_(*map(range, cutting.size)), place["size"].tolist(), place["key"]
    index, taken, hidden = (at[0] * LATTICE + at[1]) * LATTICE + at[2], at, None
    if cutting.blind:
        bits, side = random_bits(key, _HIDING, index), 2 * HIDING_RADIUS + 1
        hidden, neighbour = bits >> 48 < int(HIDDEN_SHARE * 2**16), (bits % 2**32 % (side**2 - 1)).astype(int)
        moves = np.divmod(neighbour + (neighbour >= side**2 // 2), side)
        steps = (0, *((move - HIDING_RADIUS) * (hidden & (cutting.blind is Blind.HIDE)) for move in moves))
        axes = zip(at, steps, cutting.size, strict=True)
        taken = tuple(np.where((own + by >= 0) & (own + by < end), own + by, own - by) for own, by, end in axes)
    z, y, x = (_folded(*each, cutting.mirrors) for each in zip(taken, place["origin"], size, strict=True))
    channels, volume = np.arange(len(tones))[:, None, None, None], math.prod(size)
    first = place["start"] + channels * volume + (z * size[1] + y) * size[2] + x
    value = pages[first + cutting.planes.start * volume]
    if cutting.taps:
        indices, noise = channels * LATTICE**3 + index, np.float32(0)
        for shift, weight in cutting.taps:
            noise += (
                np.float32(weight) * normal_quantiles()[random_bits(key, _NOISE, indices + shift) >> 64 - QUANTILE_BITS]
            )
        deviation = 1 if cutting.deviations < 0 else pages[first + cutting.deviations * volume]
        value = value + tones["noise"] * deviation * noise
    ramp = sum(tones["slope"][..., axis] * at[axis].astype(np.float32) for axis in range(3))
    value = np.clip(tones["gain"] * value + tones["offset"] + ramp, -cutting.limit, cutting.limit)
    kept = ~np.isnan(value) & (hidden if cutting.blind is Blind.MARK else True)
    return np.where(kept, value, 0)


def _folded(at: Array, origin: int, size: int, mirrors: bool) -> Array:
    if not mirrors:
        return np.asarray(np.clip(at + origin, 0, size - 1))
    within = (at + origin) % (2 * size)
    return np.asarray(np.minimum(within, 2 * size - 1 - within))
