"""CI must not pass because the simulated GPU was missing."""

import subprocess
import sys
from pathlib import Path

import pytest

SKIPPED = """
import pytest

@pytest.mark.{marker}
@pytest.mark.skip(reason="no wheels")
def test_nothing():
    pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("marker", "options", "status"),
    [("simulated_gpu", [], 0), ("simulated_gpu", ["--forbid-skips"], 1), ("gpu", ["--forbid-skips"], 0)],
)
def test_only_a_skipped_simulation_is_forbidden(tmp_path, marker, options, status):
    (tmp_path / "test_skipped.py").write_text(SKIPPED.format(marker=marker))
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", *options, str(tmp_path)]
    assert subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True).returncode == status
