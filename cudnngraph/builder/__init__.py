"""The Builder, its layers, and the values that pass between them."""

from .builder import Builder
from .layer import Layer
from .value import Value

__all__ = ["Builder", "Layer", "Value"]
