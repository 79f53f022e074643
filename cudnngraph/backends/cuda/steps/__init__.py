"""Every step but the convolutions, as launches of our own kernels."""

from . import elementwise, normalising, sampling, training  # noqa: F401 (they fill the table)
from .table import lower

__all__ = ["lower"]
