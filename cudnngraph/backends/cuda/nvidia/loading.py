"""Finds NVIDIA's libraries, on first use.

`driver`, `nvrtc` and `cudnn` are the only way to them. Call them as `loading.driver()`, not through an
imported name, so that replacing one here replaces it everywhere.
"""

import ctypes
import functools
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.errors import DeviceError
from ....system.files import system_text
from . import cudnn_abi

OLDEST_CUDA = 12
OLDEST_CUDNN = (9, 19)
OLDEST_SM = 75  # since cuDNN 9.11
_CUDNN_PARTS = "libcudnn_*.so.9"
_CUDNN_NEEDED = "{}.{} or a later 9.x".format(*OLDEST_CUDNN)


@dataclass(frozen=True)
class Library:
    """A loaded library. `api` has its functions under their C names."""

    name: str
    path: str
    version: tuple[int, ...]
    api: Any

    @property
    def title(self) -> str:
        return f"{self.name} {_dotted(self.version)}"

    def __str__(self) -> str:
        return f"{self.title} ({self.path})"


@functools.cache
def driver() -> Library:
    """The initialised CUDA driver. Its version is the newest CUDA that it runs."""
    api = _import("cuda.bindings.driver")
    cuda = bindings().version[0]
    needed = f"a driver for CUDA {cuda} or later"
    try:
        (status,) = api.cuInit(0)
        _, number = api.cuDriverGetVersion()
    except RuntimeError as error:
        raise _unusable(
            "No NVIDIA driver is installed", "libcuda.so.1", None, needed, "Install NVIDIA's driver"
        ) from error
    path = _mapped_path("libcuda.so")
    version = (number // 1000, number % 1000 // 10) if number else None
    if status != api.CUresult.CUDA_SUCCESS:
        problem = "finds no GPU" if status == api.CUresult.CUDA_ERROR_NO_DEVICE else "does not start"
        remedy = "Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        raise _unusable(f"The NVIDIA driver {problem} ({status.name})", path, version, needed, remedy)
    if version is None or version[0] < cuda:
        remedy = "Update the driver, or install the packages that match it"
        raise _unusable("The NVIDIA driver is too old", path, version, needed, remedy, cuda=OLDEST_CUDA)
    return Library("CUDA driver", path, version, api)


@functools.cache
def nvrtc() -> Library:
    """The run-time compiler. It needs no driver."""
    api = _import("cuda.bindings.nvrtc")
    try:
        path = _import("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc").abs_path
        _, major, minor = api.nvrtcVersion()
    except DeviceError:
        raise
    except (RuntimeError, OSError) as error:
        cuda = bindings().version[0]
        raise _unusable("NVRTC is not installed", f"libnvrtc.so.{cuda}", None, f"{cuda}.x") from error
    return Library("NVRTC", path, (major, minor), api)


@functools.cache
def cudnn() -> Library:
    """cuDNN, with every function's types declared. It needs no driver until a handle is made."""
    nvrtc()  # cuDNN looks for it by name to compile fused engines, and cannot see into a wheel
    api, path = _open_cudnn()
    _open_parts(path)
    api.cudnnGetVersion.restype = ctypes.c_size_t
    number = api.cudnnGetVersion()
    per_major = 10000 if number >= 90000 else 1000
    version = (number // per_major, number % per_major // 100, number % 100)
    if not OLDEST_CUDNN <= version < (10,):
        raise _unusable("The cuDNN first on the library path does not fit", path, version, _CUDNN_NEEDED)
    if mixture := _mixture(path):  # it may work, fail, or only lose most of its engines
        warnings.warn(mixture, RuntimeWarning, stacklevel=1)
    cudnn_abi.declare(api)
    built_for, cuda = api.cudnnGetCudartVersion() // 1000, bindings().version[0]
    if built_for != cuda:
        problem = f"cuDNN is built for CUDA {built_for} but cuda-bindings for CUDA {cuda}"
        remedy = f"Uninstall nvidia-cudnn-cu{built_for}"
        raise _unusable(problem, path, version, f"{_CUDNN_NEEDED} for CUDA {cuda}", remedy)
    return Library("cuDNN", path, version, api)


def bindings() -> Library:
    """cuda-python's bindings, whose major version is the CUDA that the rest must match."""
    package = _import("cuda.bindings")
    version = tuple(int(part) for part in package.__version__.split(".")[:3] if part.isdigit())
    path = str(Path(package.__file__).parent)
    if version[0] < OLDEST_CUDA:
        raise _unusable("cuda-python is too old", path, version, f"{OLDEST_CUDA} or later")
    return Library("cuda-bindings", path, version, package)


@functools.cache
def runtime_headers() -> Path:
    """The folder with cuda_fp16.h and cuda_bf16.h."""
    folder = _import("cuda.pathfinder").find_nvidia_header_directory("cudart")
    if folder is None:
        needed = f"{bindings().version[0]}.x"
        raise _unusable("The CUDA runtime's headers are not installed", "cuda_fp16.h", None, needed)
    return Path(folder)


def survey() -> Iterator[Library | DeviceError | str]:
    """Each library, or the reason that it cannot be used, and then a word on any other cuDNN."""
    for load in (bindings, driver, nvrtc, cudnn):
        try:
            yield load()
        except DeviceError as error:
            yield error
    with suppress(DeviceError):
        yield from _other_cudnns(cudnn().path)


def _other_cudnns(path: str) -> Iterator[str]:
    if mixture := _mixture(path):
        yield mixture
    for folder in dict.fromkeys(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))):
        if any(part.resolve().parent != Path(path).resolve().parent for part in Path(folder).glob(_CUDNN_PARTS)):
            yield f"LD_LIBRARY_PATH has another cuDNN, in {folder}. It is passed over, unless its version is the same."


def _mixture(path: str) -> str | None:
    ours = Path(path).resolve().parent
    strays = [each for each in _mapped_paths("libcudnn_") if ".so.9" in each and Path(each).parent != ours]
    if not strays:
        return None
    return (
        f"This process holds a mixture of cuDNNs: beside the one in {ours} it has loaded {', '.join(strays)}. "
        "Take the other off LD_LIBRARY_PATH and LD_PRELOAD, or open the GPU before the package that loads it."
    )


def _import(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _unusable("cuda-python is not installed", module, None, f"{OLDEST_CUDA} or later") from error


def _open_cudnn() -> tuple[ctypes.CDLL, str]:
    try:
        candidates = [_import("cuda.pathfinder").load_nvidia_dynamic_lib("cudnn").abs_path]
    except (RuntimeError, ValueError, OSError):
        # Older pathfinders do not know cuDNN. Version 8 is opened only to be named in the error.
        in_wheels = (Path(folder, "nvidia/cudnn/lib/libcudnn.so.9") for folder in sys.path)
        candidates = [*(str(path) for path in in_wheels if path.exists()), "libcudnn.so.9", "libcudnn.so.8"]
    reasons = []
    for candidate in candidates:
        try:
            library = ctypes.CDLL(candidate)
        except OSError as error:
            reasons.append(error)
        else:
            return library, candidate if Path(candidate).is_absolute() else _mapped_path(candidate)
    raise _unusable(f"cuDNN cannot be loaded ({reasons[0]})", candidates[0], None, _CUDNN_NEEDED)


def _open_parts(path: str) -> None:
    """cuDNN asks for its parts by name, and would get those on LD_LIBRARY_PATH unless its own are loaded already."""
    parts = Path(path).resolve().parent.glob(_CUDNN_PARTS)
    # All need `graph`, and `cnn` needs `ops`.
    for part in sorted(parts, key=lambda part: ("_graph" not in part.name, "_ops" not in part.name)):
        if "_adv" not in part.name:  # recurrent networks and attention
            try:
                ctypes.CDLL(str(part))
            except OSError as error:
                raise _unusable(f"A part of cuDNN cannot be loaded ({error})", path, None, _CUDNN_NEEDED) from error


def _mapped_paths(name: str) -> list[str]:
    lines = system_text(Path("/proc/self/maps")).splitlines()
    return sorted({line.split(maxsplit=5)[-1] for line in lines if f"/{name}" in line})


def _mapped_path(name: str) -> str:
    """Where the system's loader found a library, or just its name if the system does not tell."""
    return next(iter(_mapped_paths(name)), name)


def _cuda_to_install() -> int:
    """The major version of the installed bindings, which a new install should not fight."""
    installed = getattr(sys.modules.get("cuda.bindings"), "__version__", "")
    return 13 if installed.startswith("13.") else OLDEST_CUDA


def _unusable(
    problem: str,
    path: str,
    found: tuple[int, ...] | None,
    needed: str,
    remedy: str | None = None,
    cuda: int | None = None,
) -> DeviceError:
    install = f'pip install ".[cuda{cuda or _cuda_to_install()}]"'
    advice = f"{remedy}. The libraries come with: {install}" if remedy else f"Install it with: {install}"
    version = _dotted(found) if found else "none"
    return DeviceError(f"{problem}.\nPath: {path}; version found: {version}; needed: {needed}.\n{advice}")


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
