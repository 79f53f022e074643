"""The size and precision of a run, by its device and its budget.

The recipes were tried on two cores. How they grow on a GPU is reasoned, not measured.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from ..backends.interface import Backend
from ..core.checks import Dims
from ..core.flags import DataType
from ..formats.model import ModelRecord
from ..training.ranks import Ranks
from .budget import DEFAULT_MINUTES, Budget
from .job import Job, Recipe

# A GPU's step in a run of the default length takes a quarter as long as the recipe's on two cores: about 2.5 ms,
# which hides the host's share. A longer run spends half of its gain on larger steps, and half on more of them.
STEP_SHARE, STEPS_A_MINUTE = 0.25, 24_000
GROWTH = (("batch", 2), ("batch", 2), ("widths", 2), ("side", 2), ("batch", 2), ("batch", 2), ("widths", 1.5))
MOST_BATCH = 512
BYTES_A_FEATURE = 128  # for each pixel and channel of the first level: a U-Net holds about 32 such floats
MEMORY_SHARE = 0.25


class Sizes(NamedTuple):
    recipe: Recipe
    crop: Dims
    budget: Budget  # with epochs counted out
    epoch: int  # samples

    @property
    def features(self) -> int:
        return self.recipe.batch * math.prod(self.crop) * self.recipe.widths[0]

    @property
    def work(self) -> int:
        return self.features * self.recipe.widths[0]


def chosen(job: Job, budget: Budget, batch: int | None, seed: int, backend: Backend, ranks: Ranks) -> Sizes:
    """The largest recipe that suits the budget, grown while its step stays short and its memory small."""
    speed, memory = ranks.from_first((backend.speed, backend.total_bytes))

    def sizes_of(recipe: Recipe) -> Sizes:
        recipe, crop = replace(recipe, batch=batch or recipe.batch), job.sample_size(recipe)
        epoch = job.samplers(crop, seed)[0].epoch_size
        return Sizes(recipe, crop, budget.in_steps(epoch, recipe.batch), epoch)

    for recipe in reversed(job.recipes):
        sizes = sizes_of(recipe)
        if recipe.suits(replace(budget, amount=speed * budget.amount) if budget.timed else sizes.budget):
            break
    usual_work = sizes.work * recipe.batch / sizes.recipe.batch
    # The cost of a model of --from is not known, so only its batch grows.
    for name, factor in () if speed <= 1 else GROWTH[:2] if job.options.start else GROWTH:
        larger = sizes_of(_grown(sizes.recipe, name, factor))
        minutes = larger.budget.amount / (1 if budget.timed else STEPS_A_MINUTE)
        quick = larger.work / usual_work <= STEP_SHARE * speed * ranks.size * math.sqrt(minutes / DEFAULT_MINUTES)
        fits = larger.features * BYTES_A_FEATURE <= MEMORY_SHARE * memory * ranks.size
        if quick and fits and (name != "batch" or larger.recipe.batch <= min(MOST_BATCH, larger.epoch)):
            sizes = larger
    return sizes


def retyped(model: ModelRecord, dtype: DataType) -> ModelRecord:
    """The same weights, with activations of another type. Algorithms that were chosen for the old one are dropped."""
    if dtype is model.graph.dtype:
        return model
    return replace(model, graph=replace(model.graph, dtype=dtype), tuning=None)


def _grown(recipe: Recipe, name: str, factor: float) -> Recipe:
    if name != "widths":
        return replace(recipe, **{name: factor * getattr(recipe, name)})
    # Adam moves every weight about as far, so a wider layer's sums move further.
    widths = tuple(round(factor * width) for width in recipe.widths)
    return replace(recipe, widths=widths, rate=recipe.rate / math.sqrt(factor))
