"""Our kernels compile for each architecture, once."""

import re

import pytest

from cudnngraph.backends.cuda import compiler
from cudnngraph.backends.cuda.arguments import LARGEST_INDEX, divisor, to_c
from cudnngraph.backends.cuda.nvidia import nvrtc
from cudnngraph.backends.cuda.planner import Planner
from cudnngraph.core.errors import UnsupportedError
from cudnngraph.core.flags import DataType
from tests.simulated_gpu import needs_simulator, simulate
from tests.simulated_gpu.kernels import kernel_names

pytestmark = [pytest.mark.simulated_gpu, needs_simulator]

FILES = sorted(path.stem for path in compiler.SOURCES.glob("*.cu"))


@pytest.mark.parametrize(
    ("sm", "dtype"),
    [
        pytest.param(sm, dtype, marks=() if (sm, dtype) == (90, DataType.FLOAT32) else pytest.mark.slow)
        for sm in (80, 90, 120)
        for dtype in sorted(Planner.dtypes)
    ],
)
def test_every_kernel_compiles(sm, dtype):
    with simulate():  # for its cache
        for file in FILES:
            names = re.findall(r"^KERNEL (\w+)", (compiler.SOURCES / f"{file}.cu").read_text(), re.MULTILINE)
            assert kernel_names(compiler.cubin(file, dtype, sm)) == sorted(names)


@pytest.fixture
def compilations(monkeypatch):
    names, compile_cubin = [], nvrtc.compile_cubin

    def counted(source, sm, **options):
        names.append(options["name"])
        return compile_cubin(source, sm, **options)

    monkeypatch.setattr(nvrtc, "compile_cubin", counted)
    return names


def smallest():
    return compiler.cubin("timing", DataType.FLOAT32, 90)


def test_a_cubin_is_compiled_again_only_if_damaged_or_stale(compilations, cache_folder, monkeypatch):
    code = smallest()
    assert (smallest(), len(compilations)) == (code, 1)
    (path,) = (cache_folder / "kernels").iterdir()
    path.write_bytes(path.read_bytes()[:-10])
    assert (smallest(), len(compilations)) == (code, 2)
    monkeypatch.setattr(compiler, "_headers", lambda: "edited")
    assert (smallest(), len(compilations)) == (code, 3)


def test_a_cache_that_cannot_be_written_only_costs_time(compilations, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUDNNGRAPH_CACHE_DIR", str(tmp_path / "file"))
    assert smallest() == smallest() and len(compilations) == 2


@pytest.mark.parametrize("value", [1, 2, 3, 7, 24, 129, 65535, 2**30, 2**30 + 1, LARGEST_INDEX])
def test_division_by_multiplying_is_exact_up_to_the_largest_index(value):
    _, multiplier, shift = divisor(value)
    last_multiple = LARGEST_INDEX // value * value
    for n in (0, value - 1, value, last_multiple - 1, last_multiple, LARGEST_INDEX):
        assert ((n * multiplier.value >> 32) + n) % 2**32 >> shift == n // value


def test_an_int_never_wraps_round():
    with pytest.raises(UnsupportedError, match="2,147,483,648"):
        to_c((1, (2**31,)), upload=None)
