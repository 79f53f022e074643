"""From a device string to a back end. Nothing of a back end is loaded until it is asked for."""

import re
import warnings
from typing import TYPE_CHECKING, Any

from ..core.errors import ArgumentError, DeviceError
from ..core.wording import show_value
from ..interchange.arrays import DEVICE_READERS, Array
from .interface import Backend

if TYPE_CHECKING:
    from .cuda.planner import TargetBackend

DEVICE_NAMES = "auto, cuda, cuda:N, cpu, reference"
_CUDA = re.compile(r"cuda(?::(\d{1,4}))?")


def is_device_name(text: str) -> bool:
    return text.lower() in ("auto", "cpu", "reference") or bool(_CUDA.fullmatch(text.lower()))


def devices() -> list[str]:
    """List the names of the devices that can be used here, best first."""
    from . import cuda

    return [*(f"cuda:{index}" for index in cuda.usable_gpus()), "cpu", "reference"]


def gpus_for(device: str) -> list[str]:
    """Those to choose from, if `device` leaves the choice open."""
    return list(filter(_CUDA.fullmatch, devices())) if device.lower() in ("auto", "cuda") else []


def open_backend(device: object, threads: int | None) -> Backend:
    name = device.lower() if isinstance(device, str) else ""
    if name == "auto":
        return _best_backend(threads)
    if name == "reference":
        from .reference import ReferenceBackend

        return ReferenceBackend()
    if name == "cpu":
        from .cpu import CpuBackend

        return CpuBackend(threads)
    if match := _CUDA.fullmatch(name):
        from . import cuda

        return cuda.open_device(int(match[1] or 0))
    raise ArgumentError(f"device must be one of {DEVICE_NAMES}, not {show_value(device)}.")


def open_target(name: str) -> "TargetBackend":
    """A back end that plans for a GPU that is not here. It runs nothing."""
    from .cuda.planner import TargetBackend

    return TargetBackend(name)


def _best_backend(threads: int | None) -> Backend:
    from . import cuda

    if cuda.gpu_present():
        try:
            return cuda.open_device(min(cuda.usable_gpus(), default=0))  # with none, the first tells why
        except DeviceError as error:
            warnings.warn(f"There is a GPU, but cudnngraph will run on the CPU: {error}", stacklevel=4)
    return open_backend("cpu", threads)


def _from_gpu(name: str, value: Any) -> Array | None:
    from .cuda.borrowing import download

    return download(name, value)


DEVICE_READERS.append(_from_gpu)  # so that any device can read an array that is on a GPU
