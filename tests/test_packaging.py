"""What `make wheel` gives: an sdist, and the wheel that is built from it."""

import platform
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from cudnngraph.backends.cpu import _native
from tests.tasks.scenes import scenes

ROOT = Path(__file__).parent.parent


@pytest.mark.toolchain
def test_the_wheel_is_whole_and_portable_and_needs_no_compiler(tmp_path):
    subprocess.run(["make", "wheel", f"DIST={tmp_path}"], cwd=ROOT, check=True)
    (sdist,), (wheel,) = tmp_path.glob("*.tar.gz"), tmp_path.glob("*.whl")
    with tarfile.open(sdist) as archive:
        in_sdist = {name.partition("/")[2] for name in archive.getnames()}
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = set(archive.namelist())
        archive.extractall(tmp_path / "site")

    patterns = ("*.py", "py.typed", "*.cu", "*.cuh", "backends/kernels/*.h", "devices/*.json")
    for pattern in patterns:
        needed = {path.relative_to(ROOT).as_posix() for path in (ROOT / "cudnngraph").rglob(pattern)}
        assert needed and needed <= in_wheel and needed <= in_sdist, pattern
    assert {name.split("/")[0] for name in in_wheel if ".dist-info/" not in name} == {"cudnngraph"}
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in in_wheel)
    assert not {name.split("/")[0] for name in in_sdist} & {"builder", "modules", "build", "out"}

    assert re.search(rf"manylinux_2_\d+_{platform.machine()}", wheel.name)
    (extension,) = tmp_path.glob("site/**/_native*.so")
    assert "libstdc++" not in subprocess.check_output(["readelf", "--dynamic", extension], text=True)

    def run(command, **environment):
        # Without `site`, no editable install can stand in for the wheel.
        program = f"import sys; sys.path[:0] = [{str(tmp_path / 'site')!r}]; sys.path += {sys.path[1:]!r}"
        program += "; import cudnngraph.cli as cli; print(cli.__file__); sys.exit(cli.main(sys.argv[1:]))"
        environment |= {"PATH": str(tmp_path / "nothing"), "CUDNNGRAPH_CACHE_DIR": str(tmp_path / "cache")}
        arguments = [sys.executable, "-S", "-c", program, *command.split(), "--device", "cpu"]
        output = subprocess.check_output(arguments, cwd=tmp_path, env=environment, text=True)
        assert output.startswith(str(tmp_path / "site"))
        return output

    for name in _native.instruction_sets():
        assert f", {name}, " in run("doctor", CUDNNGRAPH_CPU_ISA=name)
    scenes(tmp_path / "photos")
    run("train denoise photos --out run --steps 3")
    run("predict run photos --out restored")
    assert len(list((tmp_path / "restored").iterdir())) == 6
