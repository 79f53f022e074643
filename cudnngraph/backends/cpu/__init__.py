"""Our own SIMD kernels. Python works out every table and tile here; native/ holds only the inner loops."""

from .backend import CpuBackend

__all__ = ["CpuBackend"]
