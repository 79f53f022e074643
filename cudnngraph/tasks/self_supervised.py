"""Denoising from noisy images alone."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..builder import Builder, Value
from ..core.checks import Dims
from ..core.errors import FormatError
from ..core.lazy import cached_property
from ..data import noise
from ..data.collection import Collection
from ..data.crops import Crops, NoiseLaw, View, Window
from ..data.sampling import Tickets
from ..interchange.arrays import Array
from .job import Recipe
from .options import Options
from .restore import Restore

ADDED = 0.5  # the noise that an input gets, as a share of what it has
MEASURED_IMAGES, MEASURED_BLOCKS = 256, 16_384


class DenoiseAlone(Restore):
    """By re-corruption (Pang et al., 2021): with z fresh noise like that of y, y + a z and y - z / a share none.

    Where the noise cannot be measured, by blind spots (Krull et al., 2019): what its neighbours can tell of a hidden
    pixel is its signal. Either way the target is noisy, so there is no score beside the loss.
    """

    name = "denoise"
    recipes: Sequence[Recipe] = (
        Recipe(0, 0, (16, 32, 64), (0, 1, 1), rate=2e-3, batch=4, side=48),
        Recipe(3, 15_000, (16, 32, 64), (0, 2, 2), rate=1.5e-3, batch=8, side=48),
    )
    blind_recipes = (Recipe(0, 0, (16, 32, 64), (0, 1, 1), rate=3e-3, batch=8, side=64),)

    def __init__(self, collection: Collection, options: Options) -> None:
        super().__init__(collection, options)
        self._noise = _saved(options.earlier_facts.get("noise")) if options.earlier else self._measured()
        if not (self._noise or options.volumes):
            self.recipes = self.blind_recipes

    def facts(self) -> dict[str, Any]:
        measured = {"noise": dataclasses.asdict(self._noise)} if self._noise else {}
        return super().facts() | {"self_supervised": True} | measured

    def describe(self) -> str:
        if not self._noise:
            return "Denoising without clean images, by blind spots"
        assert self._scaling.units
        variances = [each for channel in self._noise.variances for each in channel[1:-1]]
        sigmas = np.sqrt(variances) / self._scaling.units[0].one
        reach = len(self._noise.across), len(self._noise.down)
        spread = "white" if max(reach) == 1 else "shared by {} pixels across and {} down".format(*reach)
        return (
            "Denoising without clean images, by re-corruption. "
            f"The noise has a sigma of {sigmas.min():.3g} to {sigmas.max():.3g} in stored values, and is {spread}"
        )

    def planes(self, image: int, window: Window) -> Array:
        """With the deviation of each pixel's noise after the pixels."""
        if not self._noise:
            return super().planes(image, window)
        *depth, rows, columns = window
        top, left = min(rows.start, 1), min(columns.start, 1)
        around = slice(rows.start - top, rows.stop + 1), slice(columns.start - left, columns.stop + 1)
        pixels, present = np.split(super().planes(image, (*depth, *around)), [self.channels.number])
        planes = np.concatenate([pixels, self._noise.deviations(_smoothed(pixels)), present])
        return planes[..., top : top + rows.stop - rows.start, left : left + columns.stop - columns.start]

    def crops(self, tickets: Tickets, size: Dims, training: bool) -> Crops:
        crops = super().crops(tickets, size, training)
        assert isinstance(crops.target, View)
        if not self._noise:
            hidden, marked = (
                dataclasses.replace(crops.x, blind="hide"),
                dataclasses.replace(self._weights(), blind="mark"),
            )
            return dataclasses.replace(crops, x=hidden, weight=marked)
        return dataclasses.replace(
            crops, x=self._corrupted(crops.x, ADDED), target=self._corrupted(crops.target, -1 / ADDED)
        )

    def scores(self, tally: Array) -> dict[str, float]:
        return {}

    @property
    def _plane_sets(self) -> int:
        return 2 if self._noise else 1

    @cached_property
    def _turns(self) -> list[str]:
        """A network learns sooner if the noise always runs one way."""
        alike = not self._noise or len(self._noise.down) == len(self._noise.across)
        return [each for each in super()._turns if alike or each != "swap"]

    def _corrupted(self, view: View, share: float) -> View:
        """And then drawn towards the mean, until an input has only as much noise as the images that it stands for."""
        assert self._noise
        kernel, count = np.outer(self._noise.down, self._noise.across), self.channels.number
        law = NoiseLaw(share, kernel[None] if self.options.volumes else kernel, range(count, 2 * count))
        gain = np.divide(view.gain, np.hypot(1, ADDED))
        offset = np.add(view.offset, np.subtract(view.gain, gain) * self.levels.mean)
        return dataclasses.replace(view, noise=law, gain=gain, offset=offset)

    def _body(self, b: Builder, x: Value, recipe: Recipe) -> Value:
        # Around a blind spot, adding x would add the noise back.
        return super()._body(b, x, recipe) if self._noise else self._unet(b, x, recipe, x.shape[1])

    def _measured(self) -> noise.Noise | None:
        images = np.arange(len(self._sizes))[:: -(-len(self._sizes) // MEASURED_IMAGES)].tolist()
        blocks = [block for image in images for block in self._blocks(image, MEASURED_BLOCKS // len(images))]
        shape = (-1, self.channels.number * (1 + self.options.volumes), noise.SIDE, noise.SIDE)
        try:
            return noise.estimate(np.reshape(blocks, shape), self.channels.number)
        except noise.Untrusted as why:
            warnings.warn(
                f"the noise cannot be measured, since {why}. Blind spots are used instead, and they leave any noise "
                "that neighbouring pixels share. Look at samples.png; pairs of noisy takes, as --targets, do better.",
                stacklevel=1,
            )
            return None

    def _blocks(self, image: int, most: int) -> list[Array]:
        """Each as (planes, channels, side, side); of a volume, with two planes."""
        sides = np.array([2] * self.options.volumes + [noise.SIDE] * 2)
        grid = self._sizes[image] // sides
        numbers = np.random.default_rng(image).choice(grid.prod(), min(most, grid.prod()), replace=False)
        starts = np.transpose(np.unravel_index(numbers, grid)) * sides
        blocks = (Restore.planes(self, image, tuple(map(slice, each, each + sides))) for each in starts)
        return [np.moveaxis(each[: self.channels.number], 0, -3) for each in blocks]


def _saved(entry: Any) -> noise.Noise | None:
    try:
        return None if entry is None else noise.Noise(**entry)
    except TypeError as error:  # which an ArgumentError is, too
        raise FormatError(f"the run's record of its noise is damaged ({error}). Train anew.") from error


def _smoothed(pixels: Array) -> Array:
    """Half each pixel, and half the mean around it. With that much of its own, the skew of counting noise cancels."""
    around = np.pad(pixels, [(0, 0)] * (pixels.ndim - 2) + [(1, 1)] * 2, "edge")
    around = around[..., :-2, :] + around[..., 1:-1, :] + around[..., 2:, :]
    mean = (around[..., :-2] + around[..., 1:-1] + around[..., 2:]) / 9
    return np.asarray(np.where(np.isnan(mean), pixels, (pixels + mean) / 2))
