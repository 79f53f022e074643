"""`Network.fit`: the training loop, with epochs cut from the caller's data, validation, and a line for each epoch."""

import itertools
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..core import checks
from ..core.errors import ArgumentError
from ..runtime.batch import Batch, StepLoss
from ..runtime.lifecycle import Lifecycle, model_of
from ..system.progress import progress_bar
from . import batches
from .callbacks import Checked
from .inference import evaluate
from .loop import Callback, History, Loop
from .metrics import figure_names, parse_metrics
from .ranks import Ranks


@dataclass
class Fit:
    """The arguments of one call, and the epochs and callbacks that it gives the loop."""

    ranks: Ranks
    epochs: int
    steps_per_epoch: int | None
    augment: Callable[..., Any] | None
    metrics: Any
    validation: Any
    callbacks: Sequence[Any]
    accumulate: int

    def __post_init__(self) -> None:
        checks.fields(self, epochs=checks.integer, steps_per_epoch=checks.optional(checks.integer))
        checks.fields(self, accumulate=checks.integer)
        checks.fields(self, callbacks=lambda _, given: checks.as_list(given), augment=checks.optional(_taking_rng))
        for callback in self.callbacks:
            if hasattr(callback, "on_step"):
                checks.function("a callback's on_step", callback.on_step, "network", "step", "loss")
            if callable(callback) or not hasattr(callback, "on_step"):
                checks.function("a callback", callback, "network", "history")
        self.ranks.require_same(
            f"epochs={self.epochs}, steps_per_epoch={self.steps_per_epoch}, accumulate={self.accumulate}, "
            f"metrics={list(parse_metrics('metrics', self.metrics))}, {'no ' * (self.validation is None)}validation",
            "Call fit with the same arguments on every rank.",
        )

    def run(self, network: Lifecycle, data: batches.ArrayBatches | batches.IterableBatches) -> History:
        self._loop, self._bar = Loop(network, self.ranks, self.augment, self.metrics, self.accumulate), ExitStack()
        callbacks: list[Callback] = [self._validator()] if self.validation is not None else []
        if self.ranks.rank == 0:
            callbacks.append(self._report)
            self._check_callbacks()
        if self.ranks.from_first(any(map(callable, self.callbacks))):
            callbacks.append(self._call_back)
        if self.ranks.from_first(any(hasattr(callback, "on_step") for callback in self.callbacks)):
            self._loop.after_step = partial(self._after_step, network)
        endless = itertools.chain.from_iterable(data.rest_of_pass() for _ in itertools.count())

        def epoch(number: int) -> Iterator[Batch]:
            self._title, self._start = f"epoch {number}/{self.epochs}", time.monotonic()
            count = self.steps_per_epoch and self.steps_per_epoch * self.accumulate
            advance = self._bar.enter_context(
                progress_bar(self._title, count or data.steps_left(), not self.ranks.rank)
            )
            for batch in itertools.islice(endless, count) if count else data.rest_of_pass():
                yield batch
                advance(self._loop.status)
            self._bar.close()

        with self._bar:  # an error leaves the epoch's generator open
            history = self._loop.run(map(epoch, range(1, self.epochs + 1)), callbacks, {})
        own = () if self.ranks.rank else self.callbacks
        changes = [callback._finish(network) for callback in own if isinstance(callback, Checked)]
        if self.ranks.from_first(any(changes)):
            self._loop.synchronise()
        return history

    def _after_step(self, network: Lifecycle, loss: StepLoss) -> bool:
        """Run each `on_step` on rank 0. The other ranks are brought up to date only if one has changed the network."""
        loop, stop, step = self._loop, False, self._loop.plans.model.steps
        before = _marks(network) if self.ranks.size > 1 else None
        for callback in () if self.ranks.rank else self.callbacks:
            if hasattr(callback, "on_step"):
                stop |= _is_true(callback.on_step(network, step, float(loss)))
        stop, changed = self.ranks.from_first((stop, not before or before != _marks(network)))
        if changed:
            loop.synchronise()
        if stop:
            self._bar.close()
        return stop

    def _report(self, network: object, history: History) -> None:
        figures = "  ".join(f"{name} {values[-1]:.4g}" for name, values in history.items())
        print(f"{self._title}  {figures}  ({time.monotonic() - self._start:.1f} s)", file=sys.stderr)

    def _check_callbacks(self) -> None:
        names = figure_names(self._loop.plans.lowering, self.metrics)
        names += [f"val_{name}" for name in names] * (self.validation is not None)
        for callback in self.callbacks:
            if isinstance(callback, Checked):
                callback._check(names)

    def _call_back(self, network: object, history: History) -> bool:
        """Run the caller's callbacks on rank 0, and pass what they change on to the other ranks."""
        loop, share, stop = self._loop, self._loop.last_good_batch, False
        # A last step's own loss does not show that it ruined the weights, and a checkpoint must not keep them.
        if not all(self.ranks.gather(not share.has_samples or math.isfinite(loop.plans.score(share, False)[0]))):
            if self.ranks.rank == 0:
                warnings.warn(f"{self._title} ended with a loss that is not finite, so no callback ran.", stacklevel=5)
            return False
        for callback in () if self.ranks.rank else filter(callable, self.callbacks):  # each runs, whichever stops
            stop |= _is_true(callback(network, history))
        loop.synchronise()
        return self.ranks.from_first(stop)

    def _validator(self) -> Callback:
        """A callback that adds the validation's figures. Wrong arrays are refused now, and not after an epoch."""
        data, plans = self.validation, self._loop.plans
        if isinstance(data, Iterator) and self.epochs > 1:
            raise ArgumentError("each epoch reads validation, but an iterator serves once. Give a list or a loader.")
        x, target, weight, source = data, None, None, batches.source_for(plans, self.metrics)
        if not batches.holds_batches(plans.lowering, source, data):
            whole = plans.checked_targets(batches.from_arguments(plans.lowering, source, data, "validation"))
            samples = batches.Samples(plans.lowering, whole)
            samples.require_same(self.ranks)
            plans.score(next(samples.in_order(plans.samples_at_once(whole.x))), False)
            x, target, weight = whole.x, whole.target, whole.weight or None

        def validate(network: object, history: History) -> None:
            for name, value in evaluate(self._loop.plans, x, target, self.metrics, weight, self.ranks).items():
                history.setdefault(f"val_{name}", []).append(value)

        return validate


def _is_true(answer: object) -> bool:
    return answer is True or answer is np.True_


def _marks(network: Lifecycle) -> tuple[object, ...]:
    """They differ after any change to the network's weights, optimizer or plan, but for one of its rate."""
    model = model_of(network)
    return model, model.state, model.lowering, model.steps, sum(each._writes for each in model.values().values())


def _taking_rng(name: str, augment: Any) -> Any:
    if callable(augment) and not checks.accepts(augment, "x", "target", "rng"):
        checks.function(name, augment, "x", "target")
        return lambda x, target, rng: augment(x, target)
    return checks.function(name, augment, "x", "target", "rng")
