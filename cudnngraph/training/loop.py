"""fit, evaluate and predict."""

import itertools
import math
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..core import checks
from ..core.arrays import Array
from ..core.errors import ArgumentError, DivergenceError
from ..core.progress import progress_bar
from ..graph.lowering import Lowering
from ..graph.site import name_hash
from ..runtime.feeder import Batch, StepLoss
from . import batches
from .metrics import Tally, parse_metrics

LOSS_LAG = 2  # steps that the device may run ahead of the last loss read
NAN_PATIENCE = 10  # steps in a row


class Learner(Protocol):
    @property
    def lowering(self) -> Lowering: ...
    @property
    def steps(self) -> int: ...
    def train(self, batch: Batch) -> StepLoss: ...
    def trained_outputs(self, batch: Batch) -> list[Array]: ...
    def score(self, batch: Batch, with_outputs: bool) -> tuple[StepLoss, list[Array]]: ...
    def predict(self, x: Sequence[Array]) -> list[Array]: ...
    def samples_at_once(self, x: Sequence[Array]) -> int: ...
    def first_not_finite(self, batch: Batch) -> str: ...


@dataclass(frozen=True)
class Options:
    epochs: int
    steps_per_epoch: int | None
    augment: Callable[..., Any] | None
    metrics: Any
    validation: Any
    callbacks: Sequence[Callable[..., Any]]

    def __post_init__(self) -> None:
        checks.fields(self, epochs=checks.integer, steps_per_epoch=checks.optional(checks.integer))
        checks.fields(self, callbacks=lambda _, given: checks.as_list(given))
        parse_metrics("metrics", self.metrics)
        checks.fields(self, augment=checks.optional(_taking_rng))
        for callback in self.callbacks:
            checks.function("a callback", callback, "network", "history")


def _taking_rng(name: str, augment: Any) -> Any:
    if callable(augment) and not checks.accepts(augment, "x", "target", "rng"):
        checks.function(name, augment, "x", "target")
        return lambda x, target, rng: augment(x, target)
    return checks.function(name, augment, "x", "target", "rng")


def fit(
    network: object, current: Callable[[], Learner], source: batches.Source, options: Options
) -> dict[str, list[float]]:
    """`current` is asked at each epoch, since a callback may rebuild the network."""
    validate = _validator(current(), options)
    endless = itertools.chain.from_iterable(source.rest_of_pass() for _ in itertools.count())
    history: dict[str, list[float]] = {}
    for epoch in range(1, options.epochs + 1):
        title, start, steps = f"epoch {epoch}/{options.epochs}", time.monotonic(), options.steps_per_epoch
        learner = current()
        with progress_bar(title, steps or source.steps_left()) as advance:
            figures, sample = _train(
                learner,
                itertools.islice(endless, steps) if steps else source.rest_of_pass(),
                options,
                advance,
            )
        figures |= {f"val_{name}": value for name, value in validate(learner).items()}
        for name, value in figures.items():
            history.setdefault(name, []).append(value)
        shown = "  ".join(f"{name} {value:.4g}" for name, value in figures.items())
        print(f"{title}  {shown}  ({time.monotonic() - start:.1f} s)", file=sys.stderr)
        if options.callbacks and not math.isfinite(float(learner.score(sample, with_outputs=False)[0])):
            # A last step's own loss does not show that it ruined the weights, and a checkpoint must not keep them.
            warnings.warn(f"{title} ended with a loss that is not finite, so no callback ran.", stacklevel=3)
            continue
        stops = [callback(network, history) for callback in options.callbacks]  # each runs, whichever stops
        if any(stop is True or stop is np.True_ for stop in stops):
            break
    return history


def evaluate(learner: Learner, x: Any, target: Any, metrics: Any, weight: Any = None) -> dict[str, float]:
    parsed = parse_metrics("metrics", metrics)
    tally = Tally(learner.lowering, parsed)
    if target is None:
        stream = batches.IterableSource(learner.lowering, x).rest_of_pass()
    else:
        whole = batches.as_batch(learner.lowering, x, target, weight)
        stream = batches.Samples(learner.lowering, whole).in_order(learner.samples_at_once(whole.x))
    for batch in stream:
        loss, outputs = learner.score(batch, with_outputs=bool(parsed))
        tally.add_loss(loss)
        tally.add_metrics(batch, outputs)
    return tally.figures()


def predict(learner: Learner, x: Any) -> list[Array]:
    inputs, layout = batches.as_inputs(learner.lowering, x), learner.lowering.graph.layout
    size = learner.samples_at_once(inputs)
    chunks = [learner.predict(batch.x) for batch in batches.Samples(learner.lowering, Batch(inputs)).in_order(size)]
    return [
        np.concatenate(parts, layout.batch_axis(parts[0].ndim)) if len(parts) > 1 else parts[0]
        for parts in zip(*chunks, strict=True)
    ]


def _validator(learner: Learner, options: Options) -> Callable[[Learner], dict[str, float]]:
    """Wrong validation arrays are refused now, and not after the first epoch."""
    data = options.validation
    if data is None:
        return lambda _: {}
    if _holds_batches(learner.lowering, data):
        return lambda current: evaluate(current, data, None, options.metrics)
    whole = batches.from_arguments(learner.lowering, data, "validation")
    learner.lowering.check_targets(whole.target)
    learner.score(next(batches.Samples(learner.lowering, whole).in_order(learner.samples_at_once(whole.x))), False)
    return lambda current: evaluate(current, data[0], data[1], options.metrics, *data[2:])


def _holds_batches(lowering: Lowering, data: Any) -> bool:
    """Whether `data` is an iterable of (x, target), and not one (x, target). Either may be lists or tuples."""
    if not isinstance(data, list | tuple):
        return isinstance(data, Iterable) and not isinstance(data, str) and not hasattr(data, "shape")
    if not data or not isinstance(data[0], list | tuple) or len(data[0]) not in (2, 3):
        return False
    try:
        return batches.as_inputs(lowering, data[0][0])[0].ndim == len(lowering.input_dims[0])
    except ArgumentError:  # not the x of a batch, so one of several inputs
        return False


def _train(
    learner: Learner, stream: Iterator[Batch], options: Options, advance: Callable[[str], None]
) -> tuple[dict[str, float], Batch]:
    """One epoch's figures, and its last batch that had a finite loss."""
    tally = Tally(learner.lowering, parse_metrics("metrics", options.metrics))
    good = skipped = in_a_row = 0
    for batch, loss, outputs in _lagging(_steps(learner, stream, options)):
        if math.isfinite(float(loss)):
            good, in_a_row, good_batch = good + 1, 0, batch
            tally.add_loss(loss)
            tally.add_metrics(batch, outputs)
        else:
            skipped, in_a_row, bad_batch = skipped + 1, in_a_row + 1, batch
            if in_a_row == NAN_PATIENCE:
                break
        advance(f"loss {loss:.4g}")
    if in_a_row == NAN_PATIENCE or not good:
        raise DivergenceError(
            f"the loss has not been finite for {in_a_row} steps, which changed no weights. "
            f"It starts at {learner.first_not_finite(bad_batch)}. Check the data, lower the rate or set clip_norm."
        )
    if skipped:
        cause = learner.first_not_finite(bad_batch)
        warnings.warn(
            f"{skipped} steps were skipped, since their loss was not finite. It starts at {cause}.",
            stacklevel=4,
        )
    return tally.figures(), good_batch


Outcome = tuple[Batch, StepLoss, list[Array]]


def _steps(learner: Learner, stream: Iterator[Batch], options: Options) -> Iterator[Outcome]:
    for batch in stream:
        if options.augment:
            random = np.random.default_rng(name_hash(learner.lowering.seed, f"augment:{learner.steps}"))
            x, target = (each[0] if len(each) == 1 else list(each) for each in (batch.x, batch.target))
            augmented = batches.from_arguments(
                learner.lowering, options.augment(x, target, random), "what augment returns"
            )
            batch = Batch(augmented.x, augmented.target, augmented.weight or batch.weight)
        loss = learner.train(batch)
        yield batch, loss, learner.trained_outputs(batch) if options.metrics else []


def _lagging(outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
    """Each outcome a little late, so that reading its loss does not leave the device idle."""
    waiting: deque[Outcome] = deque()
    for outcome in outcomes:
        waiting.append(outcome)
        if len(waiting) > LOSS_LAG or outcome[2]:  # with outputs read, the device has been waited for anyway
            yield waiting.popleft()
    yield from waiting
