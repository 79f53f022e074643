"""Training samples, cut from whole pages."""

from ...graph.cropping import Crop
from ..interface import Task
from .machine import LEAST_CHUNK, Launches, Machine, count_items, launch, lowers


@lowers(Crop)
def _crop(step: Crop, task: Task, machine: Machine) -> Launches:
    (samples, channels, *_), (depth, height, width) = step.y.dims, step.cutting.size
    chunk = count_items(LEAST_CHUNK, width)
    chunks = count_items(depth * height, chunk)
    sizes = {"channels": channels, "chunk": chunk, "chunks": chunks}
    yield launch(f"Crop {step.y.dtype}", samples * channels * chunks, y=step.y, **step.arguments(), **sizes)
