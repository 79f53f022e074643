"""The back end for NVIDIA GPUs: cuDNN for convolutions, NVRTC kernels for the rest.

Importing it loads none of NVIDIA's libraries.
"""

import ctypes
from contextlib import suppress

from ...core.errors import DeviceError
from ..interface import Backend


def gpu_present() -> bool:
    """Whether NVIDIA's driver sees a GPU, even if the packages needed to use it are missing."""
    from .nvidia import driver

    with suppress(DeviceError):
        return driver.device_count() > 0
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int(0)
    return library.cuInit(0) == 0 and library.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def device_count() -> int:
    """How many GPUs can be used. Raises DeviceError, with the remedy, if a library is missing or unfit."""
    from .nvidia import driver, loading

    count = driver.device_count()
    loading.cudnn()
    loading.runtime_headers()
    return count


def open_device(index: int) -> Backend:
    device_count()
    from .backend import CudaBackend

    return CudaBackend(index)
