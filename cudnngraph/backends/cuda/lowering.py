"""Any step, as actions."""

import math

from ...core.errors import UnsupportedError
from ...core.wording import show_dims
from ...graph import steps
from ...graph.operands import operands
from .arguments import LARGEST_INDEX
from .convolution.forms import Form, baseline
from .convolution.passes import lower_dense
from .convolution.region import lower_region
from .frame import Frame, require_indexable
from .steps import lower


def lower_step(step: steps.Step, frame: Frame, form: Form | None = None) -> None:
    if isinstance(step, steps.ConvPass):
        (lower_region if step.mask else lower_dense)(step, form or baseline(step), frame)
    else:
        lower(step, frame)


def scratch_bytes(step: steps.Step) -> int:
    """For a convolution, what the baseline needs. Other forms take anything more from the workspace."""
    for operand in operands(step):
        require_indexable(f"an array of {show_dims(operand.dims)}", math.prod(operand.dims))
    _require_short_windows(step)
    frame = Frame()
    lower_step(step, frame)
    return frame.scratch_used


def _require_short_windows(step: steps.Step) -> None:
    windows = [each.window for each in step.group.branches] if isinstance(step, steps.ConvPass) else []
    windows += [step.pooling.window] if isinstance(step, steps.Pool | steps.PoolGradient) else []
    for window in windows:
        for size, before, after in zip(window.input, window.before, window.after, strict=True):
            if (padded := before + size + max(before, after)) > LARGEST_INDEX:
                raise UnsupportedError(
                    f"an axis is {padded:,} long with its padding, and the limit on cuda is "
                    f"{LARGEST_INDEX:,}. Use less padding or dilation."
                )
