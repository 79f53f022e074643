"""The README's speed chart."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure


def draw(results: Mapping[str, tuple[float, float]], hardware: str, path: Path) -> None:
    """`results` has our seconds and PyTorch's, for each workload."""
    figure = Figure(figsize=(7.5, 1.1 + 0.38 * len(results)), layout="constrained")
    axes = figure.subplots()
    ratios = [theirs / ours for ours, theirs in results.values()]
    bars = axes.barh(list(results), ratios, color="#2a7f62", height=0.65)
    labels = [
        f"{theirs / ours:.1f}x   {ours * 1e3:.1f} ms against {theirs * 1e3:.0f}" for ours, theirs in results.values()
    ]
    axes.bar_label(bars, labels, padding=5, fontsize=9)
    axes.axvline(1, color="#d1495b", linewidth=1.5)
    axes.set_xlim(0, max(ratios) * 1.45)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title("Training steps per second, relative to the best PyTorch (red line)", loc="left", fontsize=11)
    axes.set_xlabel(hardware, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
