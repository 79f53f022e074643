"""The check's own machinery, and its rehearsal on the simulated GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cudnngraph as cg
from benchmarks.workloads import WORKLOADS
from tests.gpu_check.report import report
from tests.gpu_check.running import GRACE_SECONDS, Outcome, Step, run_all
from tests.gpu_check.steps import ROOT, steps
from tests.simulated_gpu import needs_simulator


def test_it_carries_on_past_failures_and_time_limits(tmp_path):
    def shell(line, seconds=30, proof=""):
        return Step(line, ["sh", "-c", line], seconds, proof)

    plan = [
        shell("echo begun; sleep 600", seconds=1),
        shell("echo broken >&2; exit 3"),
        shell("echo 4 skipped", proof="passed"),
        shell("echo $WORD", proof="passed"),
    ]
    assert [(each.verdict, each.output) for each in run_all(plan, tmp_path, {"WORD": "passed"})] == [
        ("ran out of time", "begun\n"),
        ("failed with status 3", "broken\n"),
        ("checked nothing", "4 skipped\n"),
        ("passed", "passed\n"),
    ]


def test_the_limits_add_up_to_under_eight_minutes():
    assert sum(step.seconds for step in steps(Path(), rehearsal=False)) + 2 * GRACE_SECONDS < 8 * 60


def test_only_a_rehearsal_hides_timings():
    outcomes = [Outcome("Demo", "passed", 7, "NVIDIA H100, 4x8x8: 0.125 ms, 3.50x, at 900 a second for 0.2 s")]
    real, rehearsed = (report(["Demo", "Later"], outcomes, rehearsal) for rehearsal in (False, True))
    assert outcomes[0].output in real and "| Later | not run |" in real and "SIMULATED" not in real
    assert "simulated NVIDIA H100, 4x8x8: (untimed), (untimed), at (untimed) for (untimed)" in rehearsed


@pytest.mark.peer
def test_the_benchmark_times_no_contenders_that_disagree(torch, monkeypatch):
    from benchmarks import gpu

    monkeypatch.setattr(gpu, "TORCH_DEVICE", "cpu")
    monkeypatch.setattr(gpu, "captured", lambda step: step)
    monkeypatch.setattr(torch.optim.Adam, "step", lambda optimizer: None)
    with pytest.raises(AssertionError, match="the contenders disagree"):
        gpu.row("digits", cg.Handle("cpu"))


@pytest.mark.slow
@pytest.mark.peer
@pytest.mark.simulated_gpu
@needs_simulator
def test_rehearsal(tmp_path):
    """Needs the `peer`, `demo` and `toolchain` extras."""
    command = ["make", "gpu-check", f"PYTHON={sys.executable}", "ARGS=--rehearse"]
    environment = os.environ | {"OUT": str(tmp_path), "PIP_NO_INDEX": "1"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (tmp_path / "report.md").exists(), result.stderr
    text = (tmp_path / "report.md").read_text()
    assert result.returncode == 0, text
    assert "SIMULATED" in text.splitlines()[0]
    assert not re.search(r"\d m?s\b|\dx \|", text)
    assert all(f"| {name} | (untimed) |" in text for name in WORKLOADS)
    assert "Mean gain" in text and "checks agree with the reference" in text
    assert json.loads((tmp_path / "simulated/device.json").read_text())
