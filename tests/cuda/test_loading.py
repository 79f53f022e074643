"""Each way that NVIDIA's libraries can be missing gives an error that says what to do."""

import enum
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from cudnngraph.backends.cuda.nvidia import loading
from cudnngraph.core.errors import DeviceError
from tests.simulated_gpu import needs_simulator

Result = enum.IntEnum("Result", {"CUDA_SUCCESS": 0, "CUDA_ERROR_NO_DEVICE": 100, "CUDA_ERROR_UNKNOWN": 999})


def failure(load):
    """The message of a load that goes round the cache."""
    with pytest.raises(DeviceError) as raised:
        load.__wrapped__()
    return str(raised.value)


def raising(error):
    def function(*arguments):
        raise error

    return function


@pytest.fixture
def install(monkeypatch):
    """A function that puts a stand-in for one of cuda-python's modules. The bindings are version 13."""

    def install_module(name, **members):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))

    install_module("cuda.bindings", __version__="13.0.1", __file__="/site/cuda/bindings/__init__.py")
    return install_module


def test_importing_loads_nothing():
    script = (
        "import sys; from cudnngraph.backends.cuda.nvidia import driver, legacy, nvrtc, plans;"
        "print([name for name in sys.modules if name.split('.')[0] == 'cuda' and '.bindings' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("load", [loading.driver, loading.nvrtc])
def test_no_cuda_python(monkeypatch, load):
    for module in ("cuda.bindings", "cuda.bindings.driver", "cuda.bindings.nvrtc"):
        monkeypatch.setitem(sys.modules, module, None)
    message = failure(load)
    assert "cuda-python is not installed" in message
    assert 'pip install ".[cuda12]"' in message


def test_no_driver(install):
    install("cuda.bindings.driver", cuInit=raising(RuntimeError("dlopen failed")))
    message = failure(loading.driver)
    assert "No NVIDIA driver" in message
    assert "Path: libcuda.so.1; version found: none; needed: a driver for CUDA 13" in message
    assert 'pip install ".[cuda13]"' in message


@pytest.mark.parametrize(
    ("status", "version", "expected"),
    [
        (Result.CUDA_ERROR_NO_DEVICE, 13020, ["finds no GPU", "found: 13.2"]),
        (Result.CUDA_ERROR_UNKNOWN, 13020, ["does not start (CUDA_ERROR_UNKNOWN)"]),
        (Result.CUDA_SUCCESS, 12040, ["too old", "found: 12.4", "CUDA 13", '".[cuda12]"']),
    ],
)
def test_unusable_driver(install, status, version, expected):
    functions = {"cuInit": lambda flags: (status,), "cuDriverGetVersion": lambda: (0, version)}
    install("cuda.bindings.driver", CUresult=Result, **functions)
    message = failure(loading.driver)
    assert [part for part in expected if part not in message] == []


def test_no_nvrtc(install):
    install("cuda.bindings.nvrtc")
    install("cuda.pathfinder", load_nvidia_dynamic_lib=raising(RuntimeError("not found")))
    assert "NVRTC is not installed.\nPath: libnvrtc.so.13" in failure(loading.nvrtc)


def test_no_cudnn(install, monkeypatch):
    install("cuda.pathfinder", load_nvidia_dynamic_lib=raising(RuntimeError("not found")))
    monkeypatch.setattr(loading, "nvrtc", lambda: None)
    monkeypatch.setattr(loading.ctypes, "CDLL", raising(OSError("no such file")))
    message = failure(loading.cudnn)
    assert "libcudnn.so.9; version found: none; needed: 9.19" in message
    assert 'pip install ".[cuda13]"' in message


@pytest.mark.skipif(shutil.which("g++") is None, reason="needs g++")
def test_cudnn_8_first_on_the_path(install, monkeypatch, tmp_path):
    path = tmp_path / "libcudnn.so.8"
    source = 'extern "C" unsigned long cudnnGetVersion() { return 8907; }'
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=source, text=True, check=True)
    install("cuda.pathfinder", load_nvidia_dynamic_lib=lambda name: SimpleNamespace(abs_path=str(path)))
    monkeypatch.setattr(loading, "nvrtc", lambda: None)
    message = failure(loading.cudnn)
    assert f"Path: {path}; version found: 8.9.7; needed: 9.19" in message
    assert 'pip install ".[cuda13]"' in message


@pytest.mark.simulated_gpu
@needs_simulator
def test_cudnn_is_found_by_a_pathfinder_that_does_not_know_it(install):
    expected = loading.cudnn().path
    install("cuda.pathfinder", load_nvidia_dynamic_lib=raising(RuntimeError("unknown library")))
    assert loading._open_cudnn()[1] == expected


@pytest.mark.simulated_gpu
@needs_simulator
def test_survey_gives_paths_and_versions():
    found = {entry.name: entry for entry in loading.survey() if isinstance(entry, loading.Library)}
    assert found["cuDNN"].version >= loading.OLDEST_CUDNN
    assert found["cuDNN"].path.endswith("libcudnn.so.9")
    assert found["NVRTC"].version[0] == found["cuda-bindings"].version[0]
