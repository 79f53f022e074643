"""Building the extension in other ways than an install does. Results are kept under build/."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build" / "checks"


def run(*command, **environment) -> str:
    result = attempt(*command, **environment)
    assert result.returncode == 0, result.stdout[-8000:]
    return result.stdout


def attempt(*command, **environment) -> subprocess.CompletedProcess:
    return subprocess.run(
        list(map(str, command)),
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def extension(name: str, python=sys.executable, **settings) -> Path:
    """`settings` are CMake's variables."""
    folder = FOLDER / name
    nanobind = run(sys.executable, "-m", "nanobind", "--cmake_dir").strip()
    settings = {"CMAKE_BUILD_TYPE": "Release", "Python_EXECUTABLE": python, "nanobind_DIR": nanobind, **settings}
    run("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *(f"-D{key}={value}" for key, value in settings.items()))
    run("cmake", "--build", folder)
    (built,) = folder.glob("_native*.so")
    return built
