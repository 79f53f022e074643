"""What is run, in which order, and for how long."""

import os
import shutil
import sys
from pathlib import Path

from tests.gpu_check.packages import is_installed
from tests.gpu_check.running import Step

ROOT = Path(__file__).parents[2]
STAGE = ROOT / "build" / "gpu-check"
CACHE = STAGE / "cache"

REHEARSAL_PATIENCE = 6  # the simulated GPU is slow, and so is the machine that it runs on


def stage() -> None:
    """The package is copied too, so that if the CPU kernels do not build, the cuda back end can still be checked."""
    for name in ("cudnngraph", "tests", "examples", "benchmarks", "docs"):
        shutil.rmtree(STAGE / name, ignore_errors=True)
        shutil.copytree(ROOT / name, STAGE / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, STAGE)
    shutil.rmtree(CACHE, ignore_errors=True)  # everything is tuned afresh


def steps(out: Path, rehearsal: bool) -> list[Step]:
    python = [sys.executable, "-u"]
    on_gpu = [*python, "-m", "tests.gpu_check.rehearsal"] if rehearsal else python
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
    install = ["-m", "pip", "install", *offline, "--upgrade", f"--target={STAGE}", ROOT]
    install += [f"--config-settings=build-dir={STAGE}/build/{{wheel_tag}}"]
    demo = ["examples/denoise.py", "--device", "cuda", "--seconds", 1 if rehearsal else 10, "--out", out]

    pytest = [*python, "-m", "pytest", "-q", "--tb=short", "--continue-on-collection-errors"]
    pytest += ["-m", "simulated_gpu and not slow" if rehearsal else "gpu"]
    if is_installed("pytest-xdist"):
        pytest += ["--numprocesses", min(12, os.cpu_count() or 1)]
    others = ["tests", "--ignore=tests/cases", "--ignore=tests/cpu", *(["-k", "test_tensors"] if rehearsal else [])]
    if not is_installed("hypothesis"):
        others += ["--ignore=tests/graph/test_arena.py"]  # which needs no GPU

    plan = [
        ("Build", [*python, *install], 60, ""),
        ("Doctor", [*on_gpu, "-m", "cudnngraph", "doctor", "--device", "cuda"], 40, ""),
        ("cuDNN's device JSON", [*on_gpu, "-m", "tests.gpu_check.device", out / "device.json"], 10, ""),
        ("Case table", [*pytest, "tests/cases"], 110, r"\d+ passed"),
        ("Demo", [*on_gpu, *demo], 50, ""),
        ("Benchmarks", [*on_gpu, "-m", "benchmarks.gpu"], 160, ""),
        ("Other tests", [*pytest, *others], 35, r"\d+ passed"),
    ]
    patience = REHEARSAL_PATIENCE if rehearsal else 1
    return [Step(title, command, seconds * patience, proof) for title, command, seconds, proof in plan]
