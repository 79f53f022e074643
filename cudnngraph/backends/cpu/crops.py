"""Training samples, cut from whole pages."""

from ...core.integers import ceil_div
from ...graph.cropping import Crop
from ..interface import Task
from .machine import LEAST_CHUNK, Launches, Machine, launch, lowers


@lowers(Crop)
def _crop(step: Crop, task: Task, machine: Machine) -> Launches:
    (samples, channels, *_), (depth, height, width) = step.y.dims, step.cutting.size
    chunk = ceil_div(LEAST_CHUNK, width)
    chunks = ceil_div(depth * height, chunk)
    sizes = {"channels": channels, "chunk": chunk, "chunks": chunks}
    yield launch(f"Crop {step.y.dtype}", samples * channels * chunks, y=step.y, **step.arguments(), **sizes)
