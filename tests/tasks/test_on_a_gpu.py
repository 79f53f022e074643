"""How a run is sized and typed for its device, and what its steps copy."""

from types import SimpleNamespace

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.backends.cuda.backend import CudaBackend
from cudnngraph.formats import checkpoint
from cudnngraph.tasks import restore, sizing
from cudnngraph.tasks.budget import Budget, Clock
from cudnngraph.tasks.job import Recipe
from cudnngraph.tasks.options import Options
from cudnngraph.training.ranks import ALONE
from tests.simulated_gpu import needs_simulator, simulate
from tests.tasks.scenes import folder_of, scene, scenes

H100, SMALL_GPU, CPU = (264, 80e9), (56, 0.5e9), (1, 64e9)


def sizes(device, budget, batch=None, side=180, pixels=10**7):
    job = SimpleNamespace(recipes=restore.DenoisePairs.recipes, options=Options())
    job.sample_size = lambda recipe: (min(recipe.side, side),) * 2
    job.samplers = lambda crop, seed: [SimpleNamespace(epoch_size=pixels // np.prod(crop))]
    backend = SimpleNamespace(speed=device[0], total_bytes=device[1])
    return sizing.chosen(job, budget, batch, 0, backend, ALONE)


@pytest.mark.parametrize(
    ("budget", "index"),
    [(Budget("minutes", 0.5), 0), (Budget(), 1), (Budget("minutes", 9000), 2), (Budget("steps", 10), 0)],
)
def test_a_processor_takes_the_recipes_as_they_are(budget, index):
    assert sizes(CPU, budget).recipe == restore.DenoisePairs.recipes[index]


@pytest.mark.parametrize(
    ("device", "budget", "limits", "batch", "side", "width"),
    [
        (H100, Budget(), {}, 16, 128, 32),
        (H100, Budget("minutes", 60), {}, 64, 128, 32),
        (H100, Budget("minutes", 0.5), {}, 16, 64, 32),
        (H100, Budget("steps", 10), {}, 4, 48, 16),
        (H100, Budget(), {"batch": 3}, 3, 128, 48),
        (H100, Budget(), {"side": 64}, 64, 64, 32),
        (H100, Budget(), {"side": 64, "pixels": 9 * 64**2}, 8, 64, 48),
        (SMALL_GPU, Budget(), {}, 8, 64, 24),
    ],
)
def test_a_gpu_s_run_grows_with_its_speed_budget_data_and_memory(device, budget, limits, batch, side, width):
    found = sizes(device, budget, **limits)
    assert (found.recipe.batch, found.crop[0], found.recipe.widths[0]) == (batch, side, width)


@pytest.mark.usefixtures("quick")
def test_the_dtype_is_checked_and_kept(command, succeed, tmp_path):
    train = "train", "denoise", scenes(tmp_path / "images"), "--out", tmp_path / "run", "--steps"
    assert "cpu has no bfloat16" in command(*train, 2, "--dtype", "bfloat16", "--device", "cpu")[2]
    assert "on cpu in float64" in succeed(*train, 2, "--dtype", "float64")
    assert "--dtype was float64" in command(*train, 4, "--resume", "--dtype", "float32", "--device", "cpu")[2]
    assert "on cpu in float64" in succeed(*train, 4, "--resume")


@pytest.mark.simulated_gpu
@needs_simulator
@pytest.mark.usefixtures("quick")
def test_a_run_on_a_gpu_copies_no_pixels_and_goes_on_anywhere(command, monkeypatch, tmp_path):
    """The images' offset is a thousand times their contrast, which bfloat16 could not tell from flat."""
    images = folder_of(tmp_path / "images", (1000 + scene(seed) for seed in range(6)), ".tif", dtype="float32")
    monkeypatch.setattr(restore.DenoisePairs, "recipes", (Recipe(0, 0, (8,), (0,), rate=1e-2, batch=4, side=16),))
    until_checkpoint, logs = Clock.until_checkpoint, []

    def watched(*arguments):
        for factor in until_checkpoint(*arguments):
            gpu.reset_counts()
            yield factor
            logs.append([each for each in gpu.log if "synchron" not in each])

    def train(name, device, *options):
        status, out, err = command("train", "denoise", images, "--out", tmp_path / name, "--device", device, *options)
        assert status == 0, err
        return out + err, checkpoint.read(tmp_path / name / "model.safetensors", None)

    with simulate() as gpu, monkeypatch.context() as patches:
        patches.setattr(Clock, "until_checkpoint", watched)
        said, held = train("held", "cuda", "--steps", 6)
        # The crops' places and their graph; then the rate, the step's graph and its loss.
        assert [each.split()[0] for each in logs[-1]] == ["upload", "graph", "upload", "graph", "download"]
        assert [int(each.split()[1]) for each in logs[-1] if "upload" in each] == [4 * 88, 8]
        patches.setattr(CudaBackend, "room_for_data", lambda _: 0)
        _, sent = train("sent", "cuda", "--steps", 6)
        assert f"upload {4 * 16 * 16 * 4}" in logs[-1]
    assert "in bfloat16" in said and held.graph.dtype == "float32" and held.task["precision"] == "bfloat16"
    assert all(np.array_equal(array, sent.arrays[name]) for name, array in held.arrays.items())

    x = 1000 + scene(9, sigma=0.05)[None, None]
    _, on_cpu = train("cpu", "cpu", "--steps", 6)
    ours, theirs = (cg.load(tmp_path / name, "cpu").predict(x) for name in ("held", "cpu"))
    assert np.abs(ours - theirs).mean() < 0.1 * np.abs(theirs - x).mean()
    said, longer = train("held", "cpu", "--steps", 8, "--resume")
    again = "train", "denoise", images, "--out", tmp_path / "from", "--from", tmp_path / "cpu", "--device", "cuda"
    with simulate():
        assert "too few bits" in command(*again, "--steps", 1, "--dtype", "bfloat16")[2]
    assert "goes on in float32" in said and longer.training.steps == 8 and longer.input_dims == on_cpu.input_dims
