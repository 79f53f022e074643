"""The two pictures of a run folder: its curves, and a sheet of results."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..data.levels import Levels
from ..interchange.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Panels = list[list[tuple[str, Array]]]  # rows of captioned pictures: (1 or 3, height, width), from 0 to 1

SHEET_INCHES, DOTS_AN_INCH = 11.0, 100
MOST_CURVES = 10
METRIC_TITLES = {"psnr": "PSNR (dB)", "iou": "Mean IoU", "accuracy": "Accuracy"}


def viewable(image: Array, levels: Levels) -> Array:
    """Grey or RGB, from 0 to 1. Black and white are four deviations from the mean at most, so dim data shows."""
    mean, reach = levels.mean[:3], 4 * levels.spread[:3]
    low, high = np.maximum(levels.low[:3], mean - reach), np.minimum(levels.high[:3], mean + reach)
    if (levels.shares == 1).all():  # which keeps the colours of a photograph
        low, high = low.min(keepdims=True), high.max(keepdims=True)
    shown = ((image[:3].T - low) / np.where(high > low, high - low, 1)).T
    shown = shown[[0, 1, 0]] if len(shown) == 2 else shown  # as magenta and green
    return np.asarray(np.nan_to_num(shown).clip(0, 1))


def curves(history: Mapping[str, Sequence[float]], metric: str) -> bytes:
    figure = _figure(SHEET_INCHES, 3.6)
    losses, *others = figure.subplots(1, 1 + (f"val_{metric}" in history), squeeze=False)[0]
    losses.plot(history["step"], history["loss"], ".-", label="training")
    losses.plot(history["step"], history["val_loss"], ".-", label="validation")
    falls_far = 0 < 10 * min(history["loss"]) < max(history["loss"])
    losses.set(title="Loss", xlabel="step", yscale="log" if falls_far else "linear")
    losses.legend()
    for scores in others:
        scores.plot(history["step"], history[f"val_{metric}"], ".-", color="black", label="all")
        scores.set(title=f"{METRIC_TITLES[metric]} on validation images", xlabel="step")
        if 0 < len(columns := [name for name in history if name.startswith(f"val_{metric}_")]) <= MOST_CURVES:
            for name in columns:
                scores.plot(history["step"], history[name], linewidth=1, label=_drawable(name.split("_", 2)[2]))
            scores.legend()
    for axes in (losses, *others):
        axes.grid(which="both", alpha=0.3)
    return _png(figure)


def sheet(panels: Panels) -> bytes:
    rows, columns = len(panels), max(map(len, panels))
    inches = SHEET_INCHES / max(columns, 3)
    figure = _figure(columns * inches, rows * (inches + 0.6))
    for row, cells in enumerate(panels):
        for column, (caption, pixels) in enumerate(cells):
            axes = figure.add_subplot(rows, columns, row * columns + column + 1)
            axes.imshow(np.broadcast_to(pixels, (3, *pixels.shape[1:])).transpose(1, 2, 0), interpolation="nearest")
            axes.set_title(_drawable(caption), fontsize=10)
            axes.set(xticks=[], yticks=[])
    return _png(figure)


def _drawable(text: str) -> str:
    """The font has few letters beyond Latin ones, and a dollar would start a formula."""
    return text.encode("latin-1", "backslashreplace").decode("latin-1").replace("$", r"\$")


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # without pyplot, which would look for a screen

    return Figure((width, height), DOTS_AN_INCH, layout="constrained")


def _png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
