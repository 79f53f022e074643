"""Every step but the convolutions, as launches of our own kernels."""

from . import copies, crops, primitives, products, sampling, update  # noqa: F401 (they fill the table)
from .table import lower

__all__ = ["lower"]
