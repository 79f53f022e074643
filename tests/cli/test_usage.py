"""Exit statuses and messages, and the `summary` command."""

import os
import subprocess
import sys

import pytest

import cudnngraph as cg
from cudnngraph.cli import COMMANDS


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("", "COMMAND"),
        ("frobnicate", "invalid choice"),
        ("summary", "MODEL"),
        ("doctor --device tpu", "one of auto, cuda"),
        ("tune model --limit plenty", "such as"),
        ("tune model --target v100", "h100"),
        ("tune model --target h100 --device cpu", "not allowed with"),
    ],
)
def test_wrong_usage(command, line, complaint):
    status, out, err = command(*line.split())
    assert (status, out) == (2, "")
    assert complaint in err


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_a_device(command, name):
    status, out, _ = command(name, "--help")
    assert status == 0 and "--device" in out


@pytest.mark.parametrize("name", ["summary", "tune"])
@pytest.mark.parametrize(("model", "named"), [("absent", "absent"), (".", "model.safetensors"), ("notes", "notes")])
def test_a_bad_model_gives_one_line(command, name, model, named, tmp_path):
    (tmp_path / "notes").write_text("no model")
    status, out, err = command(name, tmp_path / model)
    assert (status, out) == (1, "")
    assert err.startswith("cudnngraph: ") and named in err and err.count("\n") == 1


@pytest.mark.parametrize("model", ["model.safetensors", "."])
def test_summary_of_a_file_or_folder(command, saved, model, tmp_path):
    saved("reference")
    assert command("summary", tmp_path / model, "--device", "cpu") == (0, f"{saved('cpu', False).summary()}\n", "")


def test_a_warning_is_one_line(command, saved, tmp_path, monkeypatch):
    def unusable(index):
        raise cg.DeviceError("cuDNN is missing.")

    saved()
    monkeypatch.setattr("cudnngraph.backends.cuda.gpu_present", lambda: True)
    monkeypatch.setattr("cudnngraph.backends.cuda.open_device", unusable)
    status, out, err = command("summary", tmp_path)
    assert status == 0 and "on cpu" in out
    assert err == "cudnngraph: warning: There is a GPU, but cudnngraph will run on the CPU: cuDNN is missing.\n"


def test_as_a_process(saved, tmp_path):
    def run(model, stdout):
        line = [sys.executable, "-m", "cudnngraph", "summary", model, "--device", "cpu"]
        return subprocess.run(line, stdout=stdout, stderr=subprocess.PIPE, text=True)

    saved()
    failed = run(tmp_path / "absent", subprocess.DEVNULL)
    assert failed.returncode == 1 and failed.stderr.count("\n") == 1

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed_pipe:
        cut_short = run(tmp_path, closed_pipe)
    assert (cut_short.returncode, cut_short.stderr) == (1, "")
