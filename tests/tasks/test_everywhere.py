"""Objects, volumes and noisy images alone, on a GPU and in several processes."""

import numpy as np
import pytest

from tests.tasks.scenes import cells, folder_of, lit

pytestmark = pytest.mark.slow


@pytest.fixture(
    params=["instances --targets labels --3d", "segment --targets labels --3d", "denoise --self-supervised"]
)
def line(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = [cells(seed, (8, 16, 16) if "3d" in request.param else (8, 48, 48))[:, None] for seed in range(3)]
    folder_of(tmp_path / "images", (lit(each, seed, 0.05) for seed, each in enumerate(labels)), ".tif")
    folder_of(tmp_path / "labels", labels, ".tif")
    task, *flags = request.param.split()
    return ["train", task, "images", *flags, "--steps", "2", "--batch", "2"]


def losses(folder):
    return np.loadtxt(f"{folder}/log.csv", delimiter=",", skiprows=1)[:, 2:4]


@pytest.mark.costly_to_simulate
def test_cuda_follows_the_cpu(quick, command, cuda_device, line):
    for name, device in (("cpu", "cpu"), ("cuda", cuda_device)):
        assert command(*line, "--out", name, "--device", device).status == 0
    np.testing.assert_allclose(losses("cuda"), losses("cpu"), rtol=1e-2)  # TF32 is allowed


def test_two_ranks_follow_one(succeed, line):
    from tests.distributed.launch import run_ranks

    succeed(*line, "--out", "one")
    arguments = ["-m", "cudnngraph", *line, "--out", "two", "--distributed", "--device", "cpu"]
    done = run_ranks(2, arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(losses("two"), losses("one"), rtol=1e-3)
