"""Measuring the noise of images that have no clean version: its variance at each level, and between neighbours.

Scenes have little in the high frequencies of their flattest blocks. Those that are high down a block still show how the
noise is correlated across it, and the other way round. Flatness is judged by the low ones, so choosing adds no bias.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core import checks
from ..core.errors import FormatError
from ..interchange.arrays import Array

SIDE, LOW, HIGH = 16, 8, 10  # of a block; and the frequencies below the one, and from the other on
LEVELS, LEAST_BLOCKS, FLAT_SHARE = 8, 20, 0.15  # bins of brightness; the blocks that one needs, and those that count
LAGS, FAINT = 11, 0.04  # a correlation must fade to this within so many pixels
# Beyond these, an estimate is not trusted.
LEAST_GAIN, MOST_DRIFT, MOST_MISFIT, MOST_KURTOSIS, MOST_SHARED = 0.05, 2.0, 0.25, 6.0, 0.15

_DCT = np.cos(np.pi * np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5) / SIDE)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)
_MEASURED = np.maximum.outer(np.arange(SIDE), np.arange(SIDE)) >= HIGH


class Untrusted(Exception):
    """Its text says why, as a clause."""


@dataclass(frozen=True)
class Noise:
    levels: tuple[tuple[float, ...], ...]  # rising, for each channel
    variances: tuple[tuple[float, ...], ...]  # at those
    down: tuple[float, ...]  # white noise under these two kernels is correlated as this is
    across: tuple[float, ...]

    def __post_init__(self) -> None:
        reals = checks.several(checks.real)
        checks.fields(self, levels=checks.several(reals), variances=checks.several(reals), down=reals, across=reals)
        if list(map(len, self.levels)) != list(map(len, self.variances)):
            raise FormatError("the noise has not a variance for each level.")

    def deviations(self, image: Array) -> Array:
        """For each pixel of (channels, *space), which should be near to its clean value."""
        each = zip(image, self.levels, self.variances, strict=True)
        return np.asarray(np.sqrt(np.maximum([np.interp(*channel) for channel in each], 0)), np.float32)


class _Flat(NamedTuple):
    """The flattest blocks of one channel at each level."""

    which: Array  # of all the blocks
    bins: Array
    spectra: Array  # (blocks, SIDE, SIDE)
    drift: float  # how much more the next flattest have in the high frequencies

    @classmethod
    def of(cls, blocks: Array) -> "_Flat":
        spectra, levels = _DCT @ blocks @ _DCT.T, blocks.mean(axis=(1, 2))
        power, usable = np.square(spectra[:, _MEASURED]).mean(axis=1), np.ptp(blocks, axis=(1, 2)) > 0
        rough = np.square(spectra[:, :LOW, :LOW].reshape(len(blocks), -1)[:, 1:]).sum(axis=1)
        dark, bright = np.percentile(levels[usable], [0.5, 99.5])
        bins = np.digitize(levels, np.linspace(dark, bright, LEVELS + 1)[1:-1])
        if np.bincount(bins[usable]).max() < LEAST_BLOCKS:
            bins[:] = 0
        chosen, drifts = [], []
        for members in (np.flatnonzero(usable & (bins == each)) for each in range(LEVELS)):
            if len(members) >= LEAST_BLOCKS:
                count, order = int(FLAT_SHARE * len(members)), members[np.argsort(rough[members])]
                chosen.append(order[:count])
                drifts += [power[order[count : 2 * count]].mean() / power[order[:count]].mean()] * count
        if not chosen:
            raise Untrusted("the images are too small or too few")
        which = np.concatenate(chosen)
        return cls(which, bins[which], spectra[which], float(np.mean(drifts)))

    def means(self, values: Array) -> Array:
        """Of one value for each block, in each bin."""
        return np.array([values[self.bins == each].mean() for each in np.unique(self.bins)])

    @property
    def power(self) -> Array:
        return self.means(np.square(self.spectra[:, _MEASURED]).mean(axis=1))

    @property
    def scaled(self) -> Array:
        """With the same power at every level."""
        return np.asarray(self.spectra / np.sqrt(self.power)[np.unique(self.bins, return_inverse=True)[1], None, None])


def estimate(blocks: Array, channels: int) -> Noise:
    """`blocks` are (blocks, channels, SIDE, SIDE). Those of a volume have the next plane's channels after their own."""
    blocks = blocks[np.isfinite(blocks).all(axis=(1, 2, 3))].astype(float)
    varied = [channel for channel in range(channels) if np.ptp(blocks[:, channel], axis=(1, 2)).any()]
    if not varied:
        raise Untrusted("the images are too small, are full of gaps, or have none")
    with np.errstate(divide="ignore", invalid="ignore"):
        flats = {channel: _Flat.of(blocks[:, channel]) for channel in varied}
        if not all(flat.drift < MOST_DRIFT for flat in flats.values()):
            raise Untrusted("it cannot be told from the texture, or differs from image to image")
    spectra = np.concatenate([flat.scaled for flat in flats.values()])
    bands = [each[:, HIGH:] @ _DCT for each in (spectra.swapaxes(1, 2), spectra)]
    # Where the noise is weaker, more of what seems to be correlated is the scene.
    down, across = (_kernel(band, FAINT * max(each.std() for each in bands) / band.std()) for band in bands)
    gains = _gains(down), _gains(across)
    if min(each[HIGH:].mean() for each in gains) < LEAST_GAIN:
        raise Untrusted("it has been smoothed, as by resizing or compression")
    expected = np.outer(*gains)[_MEASURED]
    _require_fit(spectra, expected / expected.mean())
    laws: list[tuple[tuple[float, ...], ...]] = [((0.0,), (0.0,))] * channels
    for channel, flat in flats.items():
        own, *others = (_DCT @ np.roll(blocks[flat.which], -channel, 1) @ _DCT.T)[..., _MEASURED].swapaxes(0, 1)
        if any(
            np.vdot(own, each) ** 2 > MOST_SHARED**2 * np.vdot(own, own) * np.vdot(each, each) + 1e-300
            for each in others
        ):
            raise Untrusted("channels or planes share it")
        ends = blocks[:, channel].min(), blocks[:, channel].max()
        laws[channel] = _extended(flat.means(flat.spectra[:, 0, 0]) / SIDE, flat.power / expected.mean(), *ends)
    levels, variances = zip(*laws, strict=True)
    return Noise(levels, variances, tuple(down.tolist()), tuple(across.tolist()))


def _kernel(lines: Array, least: float) -> Array:
    """The shortest that gives white noise the correlations that these have along their last axis."""
    products = np.array([np.mean(lines[..., lag:] * lines[..., : SIDE - lag]) for lag in range(LAGS)])
    faint = np.abs(products) < max(least, 4 / np.sqrt(lines.size)) * products[0]
    if not faint[-1]:
        raise Untrusted("it reaches far along rows or columns, as stripes do")
    kept, length = products[: np.flatnonzero(~faint).max(initial=0) + 1] / products[0], 16 * SIDE
    # The factor of least phase, by way of the cepstrum.
    spectrum = np.maximum(2 * np.fft.rfft(kept, length).real - 1, 1e-3)
    cepstrum = np.fft.irfft(np.log(spectrum))[: length // 2]
    cepstrum[0] /= 2
    kernel = np.fft.irfft(np.exp(np.fft.rfft(cepstrum, length)))[: len(kept)]
    return np.asarray(kernel / np.linalg.norm(kernel))


def _gains(kernel: Array) -> Array:
    """The variance at each frequency of a block, for white noise under that kernel."""
    return np.array([np.square(np.convolve(wave, kernel)).sum() for wave in _DCT])


def _require_fit(spectra: Array, expected: Array) -> None:
    misfit = np.mean(np.square(np.square(spectra[:, _MEASURED]).mean(axis=0) - expected)) / np.mean(expected**2)
    if misfit > MOST_MISFIT**2 + 4 / len(spectra):
        raise Untrusted("it has a pattern that runs neither along the rows nor the columns")
    squares = np.square(_DCT.T @ (spectra * _MEASURED) @ _DCT)
    if np.mean(squares**2) > MOST_KURTOSIS * np.mean(squares) ** 2:
        raise Untrusted("it comes in spikes")


def _extended(levels: Array, variances: Array, least: float, most: float) -> tuple[tuple[float, ...], ...]:
    """Out to the darkest and brightest pixels, along the line that fits. Few levels, or close ones, give no line."""
    slope = np.polyfit(levels, variances, 1)[0] if len(levels) > 2 and np.ptp(levels) ** 2 > variances.mean() else 0
    first, last = variances[0] + slope * (least - levels[0]), variances[-1] + slope * (most - levels[-1])
    return (least, *levels.tolist(), most), (first, *variances.tolist(), last)
