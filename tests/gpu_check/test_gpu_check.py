"""The check's own machinery, and its rehearsal on the simulated GPU."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from itertools import product
from pathlib import Path

import pytest

import cudnngraph as cg
from benchmarks import gpu_rows
from tests.gpu_check import running
from tests.gpu_check.report import report
from tests.gpu_check.running import GRACE_SECONDS, RUNNING, Outcome, Step, run_all
from tests.gpu_check.steps import ROOT, parts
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
    outcomes = run_all([*plan, Step("absent", [tmp_path / "absent"], 30)], tmp_path, {"WORD": "passed"}, {})
    assert [(each.verdict, each.output[:22]) for each in outcomes if each.verdict != RUNNING] == [
        ("ran out of time", "begun\n"),
        ("failed with status 3", "broken\n"),
        ("checked nothing", "4 skipped\n"),
        ("passed", "passed\n"),
        ("could not start", "[Errno 2] No such file"),
    ]


def test_a_step_that_is_cut_has_told_what_it_could(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "NEWS_SECONDS", 0.01)
    steps = [Step("Long", ["sh", "-c", "echo begun; sleep 600"], 600), Step("Later", [], 1)]
    with closing(run_all(steps, tmp_path, {}, {})) as outcomes:
        news = next(each for each in outcomes if each.output)
    text = report("part", steps, {"Long": news}, rehearsal=False)
    assert all(each in text for each in ("| Long | still running |", "begun", "| Later | not run |"))


def test_each_part_stands_alone_and_ends_within_eight_minutes():
    plan = parts(Path())
    assert next(iter(plan)) == "correctness"
    for steps in plan.values():
        assert steps[0].title == "Build"
        assert sum(step.seconds for step in steps) + 2 * GRACE_SECONDS < 8 * 60
    commands = [step.command for steps in plan.values() for step in steps]
    assert {(each[-1], each[-3]) for each in commands if "benchmarks.gpu" in each} == set(
        product(gpu_rows.NAMES, gpu_rows.DTYPES)
    )
    assert {each[1] for each in commands if each[0] == "compute-sanitizer"} == {"--tool=memcheck", "--tool=racecheck"}


def test_only_a_rehearsal_hides_timings():
    outcome = Outcome("Demo", "passed", 7, "NVIDIA H100, 4x8x8: 0.125 ms, 3.50x, at 900 a second for 0.2 s", plans=100)
    steps = [Step("Demo", [], 1, guess=10, speed_up=3)]
    real, rehearsed = (report("demo", steps, {"Demo": outcome}, rehearsal) for rehearsal in (False, True))
    assert outcome.output in real and "| Demo | passed | 7 |" in real and "SIMULATED" not in real
    assert "simulated NVIDIA H100, 4x8x8: (untimed), (untimed), at (untimed) for (untimed)" in rehearsed
    assert "| Demo | passed | 100 | 41 |" in rehearsed


@pytest.mark.peer
def test_the_benchmark_times_no_contenders_that_disagree(torch, monkeypatch):
    from benchmarks import gpu

    monkeypatch.setattr(gpu, "TORCH_DEVICE", "cpu")
    monkeypatch.setattr(gpu, "captured", lambda step: step)
    monkeypatch.setattr(gpu, "race", lambda contenders, rounds: dict.fromkeys(contenders, 1))
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setattr(torch.optim.Adam, "step", lambda optimizer: None)
    with pytest.raises(AssertionError, match="the contenders disagree"):
        gpu.row("digits", cg.Handle("cpu"))


@pytest.mark.slow
@pytest.mark.peer
@pytest.mark.simulated_gpu
@needs_simulator
def test_rehearsal(tmp_path):
    """Needs the `peer`, `demo` and `toolchain` extras."""
    chosen = ["correctness", "sanitizer", "demo", "digits", "unet"]  # the others are the same commands, and long
    arguments = f"--rehearse --sample 10000 --only {' '.join(chosen)}"  # one test a step
    command = ["make", "gpu-check", f"PYTHON={sys.executable}", f"ARGS={arguments}"]
    environment = os.environ | {"OUT": str(tmp_path), "PIP_NO_INDEX": "1"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    reports = {path.stem: path.read_text() for path in tmp_path.glob("simulated/*.md")}
    text = "\n".join(reports.values())
    assert result.returncode == 0, result.stderr + text
    assert reports.keys() == set(chosen)
    assert all("SIMULATED" in each.splitlines()[0] for each in reports.values())
    assert not re.search(r"\d m?s\b|\dx \|", text)
    assert all(f"| {name} | {dtype} | (untimed) |" in text for name, dtype in product(chosen[3:], gpu_rows.DTYPES))
    assert "Mean gain" in text and "checks agree with the reference" in text
    assert json.loads((tmp_path / "simulated/device.json").read_text())
    counts = re.findall(r"(\w+): (\d+) plans to compile, and an estimated (\d+) s", result.stdout)
    for name, plans, seconds in counts[2:]:  # the tests' counts mean nothing in such a sample
        assert int(plans) > 0 and int(seconds) < 8 * 60, name
    assert len(counts) == len(reports)
