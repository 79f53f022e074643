"""Max pooling."""

import numpy as np

from ...graph import steps
from ...interchange.arrays import Array
from .formulas import FORMULAS
from .frame import Frame, kernel
from .windows import taps


def _winners(pooling: steps.MaxPool | steps.MaxPoolGradient, x: Array) -> tuple[Array, Array]:
    """The maximum of each window, and the number of the tap that holds it."""
    best = np.zeros(x.shape[:2] + pooling.window.output)
    winner = np.full(best.shape, -1)
    for number, (_, inputs, outputs) in enumerate(taps(pooling.window)):
        new, old, old_winner = x[..., *inputs], best[..., *outputs], winner[..., *outputs]
        wins = (old_winner < 0) | (new > old) | np.isnan(new if pooling.propagate_nan else old)
        old[wins], old_winner[wins] = new[wins], number
    return best, winner


@kernel(steps.MaxPool)
def _max_pool(step: steps.MaxPool, frame: Frame) -> None:
    frame[step.y] = _winners(step, frame[step.x])[0]


@kernel(steps.MaxPoolGradient)
def _max_pool_gradient(step: steps.MaxPoolGradient, frame: Frame) -> None:
    dy, winner = frame[step.dy], _winners(step, frame[step.x])[1]
    dx = frame[step.addend] if step.addend else np.zeros(step.dx.dims)
    for number, (_, inputs, outputs) in enumerate(taps(step.window)):
        dx[..., *inputs] += np.where(winner == number, dy, 0)[..., *outputs]
    if step.activated:
        dx = FORMULAS[f"{step.activation.mode}_gradient"](frame[step.activated], dx, step.activation.coefficient)
    frame[step.dx] = dx
