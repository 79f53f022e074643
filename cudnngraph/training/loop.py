"""The training loop, which `fit` and the tasks share: epochs of batches, each followed by callbacks."""

import itertools
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.errors import DivergenceError
from ..graph.site import name_hash
from ..interchange.borrowed import Borrowed
from ..runtime.batch import Batch, StepLoss, Values
from ..runtime.handle import using
from ..runtime.lifecycle import Lifecycle, plans_of
from ..runtime.probe import first_not_finite
from .batches import from_arguments, source_for
from .metrics import Tally, parse_metrics
from .parallel import Reduction, copy_first_rank, step_in_parts
from .ranks import Ranks
from .union import Seen

LOSS_LAG = 2  # steps that the device may run ahead of the last loss read
NAN_PATIENCE = 10  # steps in a row

History = dict[str, list[float]]
Callback = Callable[[Any, History], object]


class Loop:
    """Every rank makes one and runs it, with its own share of each batch."""

    last_good_batch: Batch  # this rank's share of the last batch that was not skipped
    after_step: Callable[[StepLoss], bool] | None = None  # it returns True to end the epoch, and the run with it
    _reduction: Reduction | None = None
    _stopped = False

    def __init__(
        self,
        network: Lifecycle,
        ranks: Ranks,
        augment: Callable[..., Any] | None = None,
        metrics: Any = (),
        accumulate: int = 1,
    ) -> None:
        self._network, self._ranks, self._augment, self._accumulate = network, ranks, augment, accumulate
        self._metrics = parse_metrics("metrics", metrics)
        self.status = ""  # the latest loss that has been read, for a progress bar
        self.synchronise()

    def synchronise(self) -> None:
        """Take up the network as it now is on rank 0. Call this after anything else has changed it."""
        self.plans = plans_of(self._network)
        with using(self.plans.model.handle):
            self.plans.main.check_tensors()
            self.plans.prepare_training()
            if self._ranks.size > 1:
                copy_first_rank(self.plans, self._ranks)
                self._reduction = Reduction(self.plans, self._ranks)

    def run(self, epochs: Iterable[Iterable[Batch]], callbacks: Sequence[Callback], history: History) -> History:
        """Each epoch's figures are added to `history`. A callback may add more, and returns True to stop."""
        for batches in epochs:
            for name, value in self._epoch(batches).items():
                history.setdefault(name, []).append(value)
            for callback in callbacks:
                if callback(self._network, history):
                    return history
            if self._stopped:
                break
        return history

    def _epoch(self, batches: Iterable[Batch]) -> dict[str, float]:
        tally = Tally(self.plans.lowering, self._metrics)
        good = skipped = in_a_row = 0
        for parts, loss, seen in self._steps(batches):
            self.status = f"loss {loss:.4g}"
            if math.isfinite(loss):
                good, in_a_row, self.last_good_batch = good + 1, 0, parts[-1]
                tally.add_loss(loss)
                for batch, outputs in seen:
                    tally.add_metrics(batch, outputs)
            else:
                skipped, in_a_row, bad_parts = skipped + 1, in_a_row + 1, parts
                if in_a_row == NAN_PATIENCE:
                    break
        if in_a_row == NAN_PATIENCE or not good:
            raise DivergenceError(
                f"the loss or its gradients have not been finite for {in_a_row} steps, which changed no weights. "
                f"It starts at {self._culprit(bad_parts)}. Check the data, lower the rate or set clip_norm."
            )
        if skipped:
            message = f"{skipped} steps were skipped, since a loss or gradient was not finite."
            message += f" It starts at {self._culprit(bad_parts)}."
            if self._ranks.rank == 0:
                warnings.warn(message, stacklevel=5)
        return tally.figures(self._ranks, shared=True)

    def _steps(self, batches: Iterable[Batch]) -> Iterator[tuple[list[Batch], StepLoss, Seen]]:
        """Each step's outcome, a little late, so that reading its loss does not leave the device idle."""
        lag = 0 if self._metrics or self.after_step else LOSS_LAG  # those wait for the device anyway
        waiting: deque[tuple[list[Batch], StepLoss, Seen]] = deque()
        remaining = iter(batches)
        while not self._stopped and (parts := self._next_parts(remaining)):
            seen: Seen = []
            with using(self.plans.model.handle):
                loss = self._step(parts, seen if self._metrics else None)
            waiting.append((parts, loss, seen))
            if self.after_step:
                self._stopped = self.after_step(loss)
            if len(waiting) > lag:
                yield waiting.popleft()
        yield from waiting

    def _step(self, parts: Sequence[Batch], seen: Seen | None) -> StepLoss:
        if self._reduction or len(parts) > 1:
            return step_in_parts(self.plans, parts, self._ranks, self._reduction, seen)
        plan = self.plans.training(parts[0])
        loss = plan.step(parts[0])
        if seen is not None:
            seen.append((parts[0], plan.outputs()))
        return loss

    def _next_parts(self, batches: Iterator[Batch]) -> list[Batch]:
        """Those of one update. Any that must wait is copied, since a loader may fill the same arrays again."""
        parts = map(self._augmented, itertools.islice(batches, self._accumulate), itertools.count())
        return [part.map(self._kept) if self._accumulate > 1 else part for part in parts]

    def _kept(self, array: Values) -> Values:
        if isinstance(array, Borrowed) and array.picks is not None:  # from the arrays that `fit` was given
            return array
        with using(self.plans.model.handle) as backend:
            return backend.snapshot(array)

    def _augmented(self, batch: Batch, part: int) -> Batch:
        if not (self._augment and batch.has_samples):
            return batch
        model, purpose = self.plans.model, f"augment on rank {self._ranks.rank}" if self._ranks.rank else "augment"
        purpose += f", part {part}" * (part > 0)
        random = np.random.default_rng(name_hash(model.lowering.seed, f"{purpose}:{model.steps}"))
        x, target = (each[0] if len(each) == 1 else list(each) for each in (batch.x, batch.target))
        source = source_for(self.plans, self._metrics)
        augmented = from_arguments(model.lowering, source, self._augment(x, target, random), "what augment returns")
        return Batch(augmented.x, augmented.target, augmented.weight or batch.weight)

    def _culprit(self, parts: Sequence[Batch]) -> str:
        """Where a loss that is not finite comes from. All ranks ask together."""
        own = (first_not_finite(self.plans, share) for share in parts if share.has_samples)
        found = self._ranks.gather(next(filter(None, own), None))
        named = (each + f" on rank {rank}" * (len(found) > 1) for rank, each in enumerate(found) if each)
        return next(named, "the loss itself, or a gradient")
