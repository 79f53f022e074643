"""The network and plan of a run: made anew, or read back and checked against what is asked for now."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from ..builder import Builder
from ..core.errors import ArgumentError, FormatError, blaming
from ..graph.optimizers import Adam
from ..modules import Network, load
from ..modules.saved import MODEL_FILE
from ..training.ranks import Ranks
from .budget import Budget
from .job import Job
from .run_folder import Plan

BETAS = (0.9, 0.99)
CLIP_NORM = 1.0


@dataclass(frozen=True)
class Request:
    """None stands for the default or, when resuming, for what the run had."""

    folder: Path
    device: str = "auto"
    budget: Budget | None = None
    batch: int | None = None
    seed: int | None = None
    resume: bool = False


def fresh(job: Job, request: Request, ranks: Ranks) -> tuple[Network, Plan]:
    budget, seed = request.budget or Budget(), request.seed or 0
    for recipe in reversed(job.recipes):
        batch, size = request.batch or recipe.batch, job.sample_size(recipe)
        if recipe.suits(budget.in_steps(job.samplers(size, seed)[0].epoch_size, batch)):
            break
    # Timing picks faster algorithms, but not the same ones each time. A timed run cannot repeat anyway.
    b = Builder(ranks.handle(request.device), seed=seed, deterministic=not budget.timed)
    network = job.network(b, (_share(batch, ranks), job.collection.channels, *size), recipe)
    network.init_hidden_layers(Adam(recipe.rate, BETAS, l2=recipe.l2, decay_biases=False, clip_norm=CLIP_NORM))
    return network, Plan(budget, batch, recipe.rate, job.collection.checksum)


def resumed(job: Job, request: Request, ranks: Ranks) -> tuple[Network, Plan]:
    path = request.folder / MODEL_FILE
    network = load(path, ranks.handle(request.device))
    saved = dict(network._task or {})
    with blaming(str(path)):
        if "run" not in saved:
            raise FormatError("`cudnngraph train` did not write it, so it cannot be resumed. Choose another --out.")
        plan = Plan.from_json(saved.pop("run"))
        settings = {
            "the task": (saved.get("name"), job.name),
            "--batch": (plan.batch, request.batch or plan.batch),
            "--seed": (network.builder.seed, network.builder.seed if request.seed is None else request.seed),
            "--self-supervised": (saved.get("self_supervised", False), job.facts().get("self_supervised", False)),
            "--sigma": (saved.get("sigma"), job.facts().get("sigma")),
        }
        for name, (before, now) in settings.items():
            if before != now:
                raise ArgumentError(f"{name} was {before}, and is now {now}. Resume with the same, or use a new --out.")
        if plan.data != job.collection.checksum or saved != job.facts() | {"name": job.name}:
            raise ArgumentError("it was trained on other images. Resume with the same ones, or use a new --out.")
    planned, *sample = network._lowering.input_dims[0]
    if planned != _share(plan.batch, ranks):
        network.resize((_share(plan.batch, ranks), *sample))
    return network, dataclasses.replace(plan, budget=request.budget or plan.budget)


def _share(batch: int, ranks: Ranks) -> int:
    return max(1, len(ranks.share(batch)))
