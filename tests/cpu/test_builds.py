"""The case table on builds that an install does not make here: sanitized, 16 lanes on AVX2, NEON, and clang's."""

import re
import sys
from pathlib import Path

import pytest

from cudnngraph.backends.cpu import _native
from tests.cpu.builds import FOLDER, attempt, extension, run

pytestmark = pytest.mark.toolchain

WHOLE_NETWORKS = "tests/cases/test_agreement.py::test_values_and_gradients"
EVERY_CANDIDATE = "tests/cases/test_steps.py::test_every_candidate"
LARGE_KERNELS = "tests/cpu/test_large_kernels.py::test_every_candidate"
LARGE = "tests/cpu/test_case_table.py::test_work_that_is_shared_out"

SANITIZERS = "-fsanitize=address,undefined -fno-sanitize-recover=all"

DESCRIBE = """
import sys
from tests.cpu.other_build import load
print({name: each[0].lanes for name, each in load(sys.argv[1]).instruction_sets().items()})
"""

OVERRUN = """
import sys
from tests.cpu import other_build
other_build.load(sys.argv[1])
other_build.poison_between_operands()

from cudnngraph.backends.cpu import CpuBackend
from tests.cases.table import CASES
from tests.cases.test_steps import all_faults
enough = CpuBackend.slot_bytes
CpuBackend.slot_bytes = lambda backend, slot: enough(backend, slot) // 2
all_faults(CASES[0], "cpu", "float32")
"""


def assert_passes(built, *arguments, python=sys.executable, **environment):
    plugin = ("-p", "tests.cpu.other_build", f"--extension={built}", "-p", "no:cacheprovider")
    # A sanitizer writes its report straight to the file descriptor, and then ends the process.
    options = ("-q", "-x", "--capture=sys", "-m", "not gpu and not simulated_gpu")
    output = run(python, "-m", "pytest", *options, *plugin, *arguments, **environment)
    assert re.search(r"^\d+ passed(, \d+ deselected)? in", output, re.MULTILINE), output


def test_neon_under_qemu():
    """It takes longest, and so comes first."""
    root = FOLDER / "arm64"
    python = root / "python"
    if not python.exists():
        run(Path(__file__).with_name("arm64-python"), root, sys.executable)
    (headers,) = root.glob("usr/include/python3.*")
    built = extension(
        "neon",
        python,
        Python_INCLUDE_DIR=headers,
        CMAKE_SYSTEM_NAME="Linux",
        CMAKE_SYSTEM_PROCESSOR="aarch64",
        CMAKE_CXX_COMPILER="aarch64-linux-gnu-g++",
        CMAKE_CXX_FLAGS=f"-idirafter {root}/usr/include",
    )
    assert run(python, "-c", DESCRIBE, built).strip() == "{'neon': 4}"
    # Emulation is slow, so only convolutions of a few kinds are run under every candidate.
    kinds = ("conv_wide", "conv_depthwise", "conv_strided_dilated", "deconv_wide", "neutral", "region_wide")
    assert_passes(built, WHOLE_NETWORKS, *(f"{EVERY_CANDIDATE}[cpu-{kind}]" for kind in kinds), python=python)


@pytest.mark.parametrize("name", _native.instruction_sets())
def test_sanitizers(name):
    built = extension(
        f"sanitized_{name}",
        CUDNNGRAPH_ONLY=name.replace("neon", "baseline"),
        CMAKE_CXX_COMPILER="g++",
        CUDNNGRAPH_OPTIMIZE="-O1",  # it compiles in half the time
        CMAKE_BUILD_TYPE="RelWithDebInfo",
        CMAKE_CXX_FLAGS_RELWITHDEBINFO=f"-g1 {SANITIZERS}",
    )
    # Python is not sanitized, so the runtime must be put first, with the C++ library whose `throw` it wraps.
    libraries = (run("g++", f"-print-file-name={each}").strip() for each in ("libasan.so", "libstdc++.so"))
    environment = {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0"}
    planted = attempt(sys.executable, "-c", OVERRUN, built, **environment)
    assert "AddressSanitizer: use-after-poison" in planted.stdout
    assert_passes(built, "--poison", WHOLE_NETWORKS, EVERY_CANDIDATE, LARGE, LARGE_KERNELS, **environment)


def test_sixteen_lanes_on_avx2():
    """It stands in for AVX-512, so where that is tested itself, it only has to keep working."""
    flags = {"CMAKE_CXX_FLAGS": "-DCG_VECTOR_BYTES=64", "CUDNNGRAPH_OPTIMIZE": "-O1"}
    built = extension("sixteen_lanes", CUDNNGRAPH_ONLY="avx2", **flags)
    assert run(sys.executable, "-c", DESCRIBE, built).strip() == "{'avx2': 16}"
    assert_passes(built, LARGE, *(() if "avx512" in _native.instruction_sets() else (WHOLE_NETWORKS, EVERY_CANDIDATE)))


def test_clang():
    assert_passes(extension("clang", CMAKE_CXX_COMPILER="clang++"), WHOLE_NETWORKS, LARGE)
