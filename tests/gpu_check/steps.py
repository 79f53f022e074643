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

# Both were measured without a GPU, on an AMD EPYC. NVRTC locks some of its stages, so more than the
# two threads that were tried may add little.
SECONDS_PER_PLAN = 0.93
THREADS_SPEED_UP = 1.4
MOST_WORKERS = 12  # processes for tests. Estimates are for a machine that has the cores.

# As in benchmarks/gpu_rows.py, which cannot be imported before the package is built.
BENCHMARKS = (
    *("unet", "photo", "roman", "digits", "dense", "classifier", "region", "unet-3d"),
    *("monai_unet_3d", "monai_basic_unet_2d", "monai_segresnet_3d"),
)
DTYPES = ("float32", "bfloat16")

# cuDNN's and cuBLAS's kernels. Ours have plain C names.
THEIR_KERNELS = ("_Z", "cudnn", "xmma", "cutlass", "nvjet")


def stage() -> None:
    """The package is copied too, so that if the CPU kernels do not build, the cuda back end can still be checked."""
    for name in ("cudnngraph", "tests", "examples", "benchmarks", "docs"):
        shutil.rmtree(STAGE / name, ignore_errors=True)
        shutil.copytree(ROOT / name, STAGE / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, STAGE)
    shutil.rmtree(CACHE, ignore_errors=True)  # everything is tuned afresh
    kernels, link = (each / "build" / "simulated_gpu" for each in (ROOT, STAGE))  # a rehearsal shares the tests'
    if kernels.is_dir() and not link.exists():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.relpath(kernels, link.parent))


def estimate(step: Step, plans: int) -> float:
    return step.guess + plans * SECONDS_PER_PLAN / step.speed_up


def parts(out: Path, rehearsal: bool = False, sample: int = 1) -> dict[str, list[Step]]:
    """What matters most comes first. Each part can run alone on a bare machine, and so begins with the build."""
    python = [sys.executable, "-u"]
    on_gpu = [*python, "-m", "tests.gpu_check.rehearsal"] if rehearsal else python
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
    install = ["-m", "pip", "install", *offline, "--upgrade", f"--target={STAGE}", ROOT]
    install += [f"--config-settings=build-dir={STAGE}/build/{{wheel_tag}}"]
    doctor = [*on_gpu, "-m", "cudnngraph", "doctor", "--device", "cuda"]
    demo = [*on_gpu, "examples/denoise.py", "--device", "cuda", "--seconds", 1 if rehearsal else 20, "--out", out]

    pytest = [*python, "-m", "pytest", "-q", "--tb=short", "--continue-on-collection-errors"]
    pytest += ["-p", "tests.gpu_check.counting", f"--sample={sample}", "-m", ""] if rehearsal else ["-m", "gpu"]
    if is_installed("pytest-xdist"):
        pytest += ["--numprocesses", min(MOST_WORKERS, os.cpu_count() or 1)]
    others = ["tests", "--ignore=tests/cases", "--ignore=tests/cpu"]
    if not is_installed("hypothesis"):
        others += ["--ignore=tests/graph/test_arena.py"]  # which needs no GPU

    def step(title: str, command: list[object], seconds: float, guess: float, proof: str = "") -> Step:
        tests = "pytest" in command
        proof = rf"(?s)\d+ passed.*{proof}" if tests else proof
        patience = REHEARSAL_PATIENCE if rehearsal else 1
        return Step(title, command, seconds * patience, proof, guess, MOST_WORKERS if tests else THREADS_SPEED_UP)

    def sanitized(tool: str, subject: str, command: list[object], seconds: float, guess: float) -> Step:
        title = f"{subject} under {tool}"
        if rehearsal:
            return step(title, command, seconds, guess)
        # Failed calls are no faults here: the tuner tries what cuDNN may refuse.
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
        if tool == "racecheck":
            sanitizer += [f"--kernel-name-exclude=kns={name}" for name in THEIR_KERNELS]
        return step(title, [*sanitizer, *command], seconds, guess, proof="SUMMARY: 0 ")

    def benchmark(name: str, dtype: str) -> Step:
        command = [*on_gpu, "-m", "benchmarks.gpu", "--dtypes", dtype, "--only", name]
        return step(f"Benchmark {name} in {dtype}", command, 192, 100)  # most of the guess is torch.compile

    kernels = [*pytest, "tests/cases/test_steps.py"]
    step_kernels = [  # those that no single op runs
        *pytest,
        "tests/cuda/test_schedules.py::test_awkward_networks",
        "tests/tasks/test_feed.py::test_every_device_makes_the_host_s_crops",
        "tests/arrays/test_gpu_batches.py",
    ]
    plan = {
        "correctness": [
            step("Doctor", doctor, 90, 45),
            step("cuDNN's device JSON", [*on_gpu, "-m", "tests.gpu_check.device", out / "device.json"], 15, 5),
            step("Case table", [*pytest, "tests/cases"], 280, 90),
        ],
        "tests": [step("Other tests", [*pytest, *others], 385, 150)],
        "sanitizer": [
            sanitized("memcheck", "Doctor", doctor, 115, 90),
            sanitized("racecheck", "Steps", kernels, 100, 90),
            sanitized("memcheck", "Steps", kernels, 90, 60),
            sanitized("racecheck", "Doctor", doctor, 80, 45),
        ],
        "sanitizer-2": [
            sanitized(tool, "Schedules, crops and GPU arrays", step_kernels, 192, 90)
            for tool in ("memcheck", "racecheck")
        ],
        "demo": [step("Demo", demo, 385, 50)],
        **{name: [benchmark(name, dtype) for dtype in DTYPES] for name in BENCHMARKS},
    }
    return {name: [step("Build", [*python, *install], 75, 50), *steps] for name, steps in plan.items()}
