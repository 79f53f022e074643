"""Training samples, cut from whole pages."""

import numpy as np

from ....core.flags import DataType
from ....graph.cropping import Crop
from ....graph.operands import Dense
from ..actions import blocks
from ..arguments import NULL, Table, divisor, extent
from ..frame import Frame
from .table import lower


@lower.register
def _crop(step: Crop, frame: Frame) -> None:
    def argument(value: object) -> object:
        if isinstance(value, np.ndarray):
            return Table(value) if value.size else NULL
        return frame[value] if isinstance(value, Dense) else value

    y, cutting = step.y, tuple(map(argument, step.arguments().values()))
    kernel, dtype = ("crops.crop", y.dtype) if y.dtype.is_real else ("crops.crop_labels", DataType.FLOAT32)
    frame.launch(
        kernel, dtype, blocks(y.size), cutting, extent(step.cutting.size), divisor(y.dims[1]), frame[y], y.size
    )
