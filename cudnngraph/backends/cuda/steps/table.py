"""From the type of a step to its lowering."""

from functools import singledispatch

from ....core.errors import UnsupportedError
from ....graph.steps import Step
from ..frame import Frame


@singledispatch
def lower(step: Step, frame: Frame) -> None:
    raise UnsupportedError(f"cuda has no kernel for {type(step).__name__}.")
