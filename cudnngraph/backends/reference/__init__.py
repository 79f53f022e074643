"""Slow, obvious NumPy in float64: the definition of every step."""

from .backend import ReferenceBackend

__all__ = ["ReferenceBackend"]
