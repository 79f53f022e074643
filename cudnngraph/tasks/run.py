"""A training run: a network, its batches and a few callbacks, given to the loop that `fit` uses."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from functools import partial

import numpy as np

from ..core.errors import DivergenceError
from ..core.flags import DataType
from ..core.lazy import cached_property
from ..core.wording import show_dims
from ..data.feed import Feed
from ..formats import checkpoint
from ..formats.checkpoint import MODEL_FILE
from ..formats.model import ModelRecord
from ..modules import Network, saved
from ..modules.storage import to_record
from ..runtime.batch import Batch
from ..runtime.lifecycle import model_of, plans_of
from ..system.files import write_atomically
from ..system.progress import progress_bar
from ..training.log import write_log
from ..training.loop import History, Loop
from ..training.ranks import Ranks
from . import pictures, run_folder, samples, sizing, starting
from .best import Best
from .budget import Clock
from .job import Job
from .options import Options
from .run_folder import CURVES_FILE, LOG_FILE, SAMPLES_FILE, Settings
from .starting import Request
from .stopping import stop_requests
from .trained import as_trained

PICTURE_INTERVAL = 120.0  # seconds
SHOWN_CLASSES = 6  # of more, only the log has the scores
SAVED_RATE_SHARE = 0.1  # the schedule ends at 0, which would leave `fit` on the saved model doing nothing

Say = Callable[[str], None]


def train(make_job: Callable[[Options], Job], request: Request, ranks: Ranks, say: Say) -> None:
    first = ranks.rank == 0
    if first:
        run_folder.check_usable(request.folder, request.resume)
    options, begun = request.options, ranks.from_first(request.resume and (request.folder / MODEL_FILE).exists())
    if begun:
        options = options.resuming(starting.checkpoint_in(request.folder))
    elif request.start:
        options = options.starting(saved.read(request.start, for_training=True))
    handle = ranks.handle(request.device)
    options = starting.with_dtype(options, handle)
    ranks.require_same(f"--dtype {options.dtype}", "Give it, so that unlike devices agree.")
    job = make_job(options)
    ranks.require_same(f"images with the checksum {job.collection.checksum}", "Give every rank the same files.")
    with run_folder.claimed(request.folder, begun) if first else nullcontext():
        if request.resume and not begun:
            say(f"{request.folder} has no checkpoint yet, so the run starts from the beginning.")
        network, settings = (starting.resumed if begun else starting.fresh)(job, request, handle, ranks)
        if settings.batch < ranks.size:
            warnings.warn(
                f"a batch of {settings.batch} leaves some of {ranks.size} ranks idle. Raise --batch.", stacklevel=1
            )
        Training(job, network, settings, request, ranks, say).train()


class Training:
    """What the loop calls an epoch is here the steps from one checkpoint to the next."""

    def __init__(
        self, job: Job, network: Network, settings: Settings, request: Request, ranks: Ranks, say: Say
    ) -> None:
        self._job, self._network, self._settings, self._folder = job, network, settings, request.folder
        self._ranks, self._say, self._first = ranks, say, ranks.rank == 0
        model = model_of(network)
        self._dims, self._parameters = model.lowering.input_dims[0], model.lowering.parameters
        self._facts = job.options.earlier_facts or {"name": job.name, **job.facts()}
        self._training, validation = job.samplers(self._dims[2:], network.builder.seed)
        self._validation = validation or self._training
        self._history = run_folder.history_until(self._folder, model.steps)
        self._drawn = seconds = settings.seconds or max(self._history["seconds"], default=0.0)
        budget = settings.budget.in_steps(self._training.epoch_size, settings.batch)
        self._clock, self._score = Clock(budget, model.steps, seconds, ranks), ""
        self._best = Best(self._folder) if job.keeps_best and self._first else None

    def train(self) -> None:
        if self._clock.running:
            self._introduce()
            self._train()
        else:
            self._say(f"The run has spent its budget of {self._settings.budget}. Give a larger one to go on.")
        self._draw()
        if self._clock.spent < 1:
            self._say(f"Stopped and saved at step {self._clock.steps:,}. Run the same command with --resume to go on.")
        else:
            self._say(f"The model, its log, its curves and some results are in {self._folder}")

    def _train(self) -> None:
        network, clock, loop = self._network, self._clock, Loop(self._network, self._ranks)

        def epoch() -> Iterator[Batch]:
            for factor in clock.until_checkpoint(stop_requested):
                network.rate = factor * self._settings.rate
                show(f"{loop.status}  {self._score}{clock.time_left()}", clock.spent)
                yield next(batches)

        def epochs() -> Iterator[Iterator[Batch]]:
            self._save()
            clock.start()
            while clock.running:
                yield epoch()

        with (
            stop_requests() as stop_requested,
            closing(self._batches()) as batches,
            progress_bar("training", 1.0, self._first) as show,
        ):
            loop.run(epochs(), [self._validate, self._record, self._report], self._history)

    def _batches(self) -> Generator[Batch, None, None]:
        """This rank's share of each coming step."""
        job, count, handle = self._job, self._settings.batch, self._network.builder.handle
        feed = Feed(handle, job.pages, self._training, partial(job.crops, size=self._dims[2:], training=True))
        return feed.batches(self._clock.steps * count, count, self._ranks.share(count))

    def _introduce(self) -> None:
        ranks, steps, settings = self._ranks, self._clock.steps, self._settings
        weights = sum(math.prod(spec.dims) for spec in self._parameters.values())
        held = "none to spare, so it validates on what it trains on"
        unused = len(self._job.collection.images) - self._training.image_count
        if self._validation is not self._training:
            held = f"{self._validation.image_count:,} to validate on"
            unused -= self._validation.image_count
        b = self._network.builder
        where = b.handle.device + f" in {b.dtype}" * (b.dtype is not DataType.FLOAT32)
        where += f", in {ranks.size} processes" * (ranks.size > 1)
        self._say(f"{self._job.describe()}.")
        left = f" Left out, with nothing to learn from: {unused:,}." * (unused > 0)
        self._say(f"Images: {self._training.image_count:,} to train on, and {held}.{left}")
        self._say(f"Network: {weights:,} weights, on {where}. Batch: {settings.batch} of {show_dims(self._dims[1:])}.")
        resuming = f", resumed at step {steps:,}" * (steps > 0)
        self._say(f"Budget: {settings.budget}{resuming}. Ctrl-C saves and stops.")

    @cached_property
    def _validation_batches(self) -> list[Batch]:
        """This rank's batches. They are kept, since their files may not all fit in memory."""
        count, size = self._dims[0], self._dims[2:]
        tickets = self._job.validation_tickets(self._validation, size)
        own = tickets[np.array(self._ranks.share(len(tickets)), int)]
        return [self._job.batch(own[start : start + count], size, False) for start in range(0, len(own), count)]

    def _validate(self, network: Network, history: History) -> None:
        """Add the loss and the metric, on the same samples each time whatever the number of ranks."""
        plans, parts = plans_of(network), []
        for batch in self._validation_batches:
            loss, (y,) = plans.score(batch, with_outputs=True)
            parts.append((loss.sums(), self._job.tally(batch, y)))
        everyones = itertools.chain(*self._ranks.gather(parts))
        sums, tally = (np.sum(each, 0) for each in zip(*everyones, strict=True))
        loss_figure, counted = sum(plans.lowering.sheet.figures(sums)), plans.lowering.sheet.has_weight(sums)
        if not math.isfinite(loss_figure):
            raise DivergenceError(
                f"the validation loss is not finite at step {plans.model.steps:,}. "
                f"{self._folder} keeps the last good checkpoint. Try a larger --batch or another --seed."
            )
        with np.errstate(invalid="ignore"):
            figures = {f"val_{name}": each for name, each in ({"loss": loss_figure} | self._job.scores(tally)).items()}
        # A log that has rows keeps its columns, which may be those of an earlier release.
        for name in [name for name in history if name.startswith("val_")] if history["step"] else figures:
            history.setdefault(name, []).append(figures.get(name, math.nan) if counted else math.nan)

    def _record(self, network: Network, history: History) -> None:
        history["step"].append(self._clock.steps)
        history["seconds"].append(self._clock.seconds)
        if self._first:
            write_log(self._folder / LOG_FILE, history)
        if self._best and self._clock.at_mark:
            self._best.offer(self._whole_model(), history["val_loss"][-1])
            if self._clock.spent == 1:
                self._best.restore_if_better(network, history["val_loss"][-1])
        self._save()

    def _report(self, network: Network, history: History) -> None:
        clock, (step, seconds, loss, val_loss, *figures) = self._clock, (column[-1] for column in history.values())
        self._score = "".join(f"{self._job.metric} {figure:.4g}  " for figure in figures[:1])
        each = " ".join(f"{figure:.2f}" for figure in figures[1:])
        scores = self._score + f"({each})  " * (0 < len(figures) - 1 <= SHOWN_CLASSES)
        self._say(f"step {step:>7,}  loss {loss:<9.4g}  validation: loss {val_loss:<9.4g}  {scores}{clock.time_left()}")
        if seconds - self._drawn > PICTURE_INTERVAL and clock.spent < 1:
            self._drawn = seconds
            self._draw()

    def _save(self) -> None:
        clock = self._clock
        settings = dataclasses.replace(self._settings, seconds=clock.seconds if clock.budget.timed else 0.0)
        self._network.rate = SAVED_RATE_SHARE * settings.rate
        if self._first:
            checkpoint.write(self._folder / MODEL_FILE, self._whole_model(run=settings.to_json()))

    def _whole_model(self, **facts: object) -> ModelRecord:
        """A network in 16 bits has its weights in float32, and is saved as that, so that any device opens it."""
        record = dataclasses.replace(to_record(self._network), task={**self._facts, **facts})
        return self._job.whole_model(sizing.retyped(record, record.graph.dtype.master))

    def _draw(self) -> None:
        if self._first and self._history["step"]:
            write_atomically(self._folder / CURVES_FILE, pictures.curves(self._history, self._job.metric))
            model = as_trained(self._whole_model(), self._network.builder.handle, self._folder)
            panels = samples.worst(model, self._job.collection, self._validation.images)
            write_atomically(self._folder / SAMPLES_FILE, pictures.sheet(panels))
