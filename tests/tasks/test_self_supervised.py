"""Measuring noise, denoising by what was measured, and going back to the best checkpoint."""

import csv
import json

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.data import noise
from cudnngraph.data.collection import Collection
from cudnngraph.tasks import restore
from cudnngraph.tasks.budget import Budget
from cudnngraph.tasks.options import Options
from cudnngraph.tasks.self_supervised import DenoiseAlone
from tests.tasks.scenes import folder_of, scene, scenes

pytestmark = pytest.mark.usefixtures("quick")

SIGMA = 0.1


def smeared(shape, shifts, seed=0):
    white = np.random.default_rng(seed).normal(0, SIGMA, shape)
    return sum(np.roll(white, shift, (-2, -1)) for shift in shifts) / len(shifts) ** 0.5


def blocks(count=2000):
    """At all levels, and half of them textured."""
    random = np.random.default_rng(1)
    texture = smeared((count, 1, 16, 16), list(np.ndindex(2, 2)), 2) * (np.arange(count) % 2)[:, None, None, None]
    return random.uniform(0.2, 0.8, (count, 1, 1, 1)) + texture


def along_rows(shape, seed=0):
    return smeared((*shape[:-1], 2 * shape[-1]), [(0, step) for step in range(5)], seed)[..., : shape[-1]]


def test_white_counting_and_smeared_noise_are_measured():
    clean = blocks()
    white = noise.estimate(clean + smeared(clean.shape, [(0, 0)]), 1)
    assert white.down == white.across == (1,) and np.sqrt(white.variances) == pytest.approx(SIGMA, rel=0.05)
    counted = noise.estimate(np.random.default_rng(0).poisson(50 * clean.clip(0)) / 50, 1)
    levels = np.array([[0.1, 0.5, 1]])
    assert counted.deviations(levels) == pytest.approx(np.sqrt(levels / 50), rel=0.1)
    rows = noise.estimate(clean + along_rows(clean.shape), 1)
    assert rows.down == (1,) and np.sqrt(rows.variances) == pytest.approx(SIGMA, rel=0.08)
    assert np.correlate(rows.across, rows.across, "full")[4:] == pytest.approx([1, 0.8, 0.6, 0.4, 0.2], abs=0.04)


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda x, white: (x + white)[:10], "too few"),
        (lambda x, white: x + white * 1000 ** np.linspace(-1, 0, len(x))[:, None, None, None], "image to image"),
        (lambda x, white: x + white + white[..., :1], "stripes"),
        (lambda x, white: x + smeared(x.shape, [(0, 0), (1, 1), (2, 2)]), "neither along"),
        (lambda x, white: x + smeared(x.shape, [(0, 0), *[(0, 1)] * 3, *[(0, 2)] * 3, (0, 3)]), "smoothed"),
        (lambda x, white: x + white * (np.abs(white) > 2 * SIGMA), "spikes"),
        (lambda x, white: np.repeat(x + white, 3, axis=1), "share it"),
    ],
)
def test_noise_that_the_law_cannot_hold_is_not_trusted(spoil, why):
    spoiled = spoil(blocks(), smeared(blocks().shape, [(0, 0)]))
    with pytest.raises(noise.Untrusted, match=why):
        noise.estimate(spoiled, spoiled.shape[1])


def test_an_input_has_as_much_noise_as_the_images_and_shares_none_with_its_target(tmp_path):
    images = 0.5 + along_rows((6, 96, 96))
    images[:, 40, 40] = np.nan
    options = Options()
    files = restore.images_in(folder_of(tmp_path / "in", images, ".tif"), None, "train", None, options.reader())
    job = DenoiseAlone(Collection(*files), options)
    np.testing.assert_array_equal(job.planes(0, np.s_[5:45, 0:41]), job.planes(0, np.s_[0:96, 0:96])[:, 5:45, :41])
    batch = job.batch(next(job.samplers((32, 32), 0)[0].tickets(0, 200)), (32, 32), True)
    x, target = batch.x[0], batch.target[0]
    assert x.std() == pytest.approx(1, rel=0.05) and 0 < np.mean(batch.weight[0] == 0) < 1e-3
    assert max(abs(np.corrcoef(np.roll(x, lag, -1).ravel(), target.ravel())[0, 1]) for lag in range(5)) < 0.05


def test_noise_along_rows_is_removed_and_the_run_resumes(succeed, tmp_path):
    clean = [scene(seed, (96, 96)) for seed in range(6)]
    noisy = folder_of(tmp_path / "noisy", clean + along_rows((6, 96, 96)), ".tif", dtype="float32")
    line = ["train", "denoise", noisy, "--self-supervised", "--out", tmp_path / "run"]
    for more in (["--steps", 10], ["--steps", 200, "--resume"]):
        out = succeed(*line, *more)
        assert "re-corruption" in out and "5 pixels across and 1 down" in out and "psnr" not in out
    assert (tmp_path / "run/log.csv").read_text().startswith("step,seconds,loss,val_loss\n")
    truth = folder_of(tmp_path / "clean", clean, ".tif")
    record = json.loads(succeed("evaluate", tmp_path / "run", noisy, "--targets", truth, "--json"))
    assert record["psnr"] > record["input_psnr"] + 5


def test_a_volume_is_denoised_alone(tmp_path):
    noisy = 0.5 + smeared((2, 16, 48, 48), [(0, 0)])
    run = cg.train("denoise", noisy, self_supervised=True, three_d=True, out=tmp_path, steps=100, device="cpu")
    assert run.predict(noisy[0]).std() < SIGMA / 2


def test_blind_spots_are_taken_with_a_reason(command, tmp_path):
    images = scenes(tmp_path / "images", 2, sigma=0.1)
    line = ["denoise", images, "--self-supervised", "--out", tmp_path, "--steps", 1, "--device", "cpu"]
    status, out, err = command("train", *line)
    assert status == 0 and "by blind spots" in out and "too small or too few" in err


def test_a_run_that_goes_astray_ends_with_its_best_weights(command, succeed, tmp_path, monkeypatch):
    monkeypatch.setattr(Budget, "rate_factor", lambda self, steps, seconds: 1 if steps < 50 else 100)
    images, run = scenes(tmp_path / "images"), tmp_path / "run"
    status, _, err = command("train", "denoise", images, "--out", run, "--steps", 60, "--device", "cpu")
    halfway, last = (float(row["val_psnr"]) for row in csv.DictReader((run / "log.csv").read_text().splitlines()))
    assert status == 0 and "goes back" in err and last < halfway - 3
    ours, best = (succeed("evaluate", each, images, "--json") for each in (run, run / "best.safetensors"))
    assert ours == best and json.loads(ours)["psnr"] == pytest.approx(halfway, abs=1)
