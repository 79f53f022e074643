"""`predict` and `evaluate`, on models that were built in code."""

import json

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.tasks import scores
from tests.tasks.scenes import folder_of, scene, scenes


@pytest.fixture
def model(tmp_path):
    def save(layers, loss="mse"):
        b = cg.Builder("reference", seed=0)
        x = b.input((2, 1, 16, 16))
        cg.Network(x, layers(b, x), loss=loss).save(tmp_path / "model.safetensors")
        return tmp_path / "model.safetensors"

    return save


def inverse(b, x):
    return b.scale(-1, 1)(x)


def test_a_grey_model_takes_each_colour_and_all_sixteen_bits_are_kept(succeed, model, tmp_path):
    pixels = np.random.default_rng(0).integers(2**16, size=(4, 5, 7), dtype=np.uint16)
    images = folder_of(tmp_path / "images", [pixels])
    succeed("predict", model(inverse), images, "--out", tmp_path / "out")
    result = np.rint(65535 * cg.read_image(tmp_path / "out/0.png"))
    np.testing.assert_array_equal(result, [*(65535 - pixels[:3]), pixels[3]])


def test_tiles_leave_no_seam(succeed, model, tmp_path, monkeypatch):
    monkeypatch.setattr("cudnngraph.training.tiled.automatic_tile", lambda *_: 16)
    path = model(lambda b, x: b.deconv(1, 4, stride=2, padding=1)(cg.CompressionModule(b, [2, 2], 4)(x), like=x))
    image = scene(0, (71, 93), sigma=0.1)
    succeed("predict", path, folder_of(tmp_path / "images", [image], ".tif", dtype="float32"), "--out", tmp_path)
    np.testing.assert_allclose(cg.read_image(tmp_path / "0.tif"), cg.load(path, "cpu").predict([[image]])[0], atol=1e-5)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("a --out a", "replace the input"),
        ("a/0.png --out link", "replace the input"),
        ("a b --out out", "both be written"),
        ("a --out b/0.png", "cannot make the folder"),
    ],
)
def test_no_result_replaces_an_input_or_another_result(command, model, tmp_path, monkeypatch, line, complaint):
    monkeypatch.chdir(tmp_path)
    before = [(scenes(tmp_path / name, 1) / "0.png").read_bytes() for name in "ab"]
    (tmp_path / "link").symlink_to("a")
    status, _, err = command("predict", model(inverse), *line.split(), "--device", "cpu")
    assert status == 1 and complaint in err
    assert [(tmp_path / name / "0.png").read_bytes() for name in "ab"] == before


def test_known_scores(succeed, model, tmp_path):
    images = scenes(tmp_path / "images", 2)
    brighter = model(lambda b, x: b.scale(1, 0.1)(x))
    assert json.loads(succeed("evaluate", brighter, images, "--json"))["psnr"] == pytest.approx(20)
    assert "20.00" in succeed("evaluate", brighter, images)
    perfect = json.loads(succeed("evaluate", model(lambda b, x: b.scale(1)(x)), images, "--json"))
    assert perfect["psnr"] is None and perfect["ssim"] == pytest.approx(1)


def test_alpha_is_not_scored_but_a_second_stain_is_restored(succeed, model, tmp_path):
    brighter, two = model(lambda b, x: b.scale(1, 0.1)(x)), np.array([scene(0), scene(1)])
    record = json.loads(succeed("evaluate", brighter, folder_of(tmp_path / "alpha", [two]), "--json"))
    assert record["psnr"] == pytest.approx(20)
    succeed("predict", brighter, folder_of(tmp_path / "stains", [two], ".tif", dtype="float32"), "--out", tmp_path)
    np.testing.assert_allclose(cg.read_image(tmp_path / "0.tif"), two + 0.1, rtol=1e-6)


def test_a_model_that_loses_rows_is_refused(command, model, tmp_path):
    path = model(lambda b, x: b.deconv(1, 4, stride=4)(b.conv(2, 4, stride=4)(x)))
    status, _, err = command("predict", path, folder_of(tmp_path / "images", [scene(0, (35, 35))]), "--out", tmp_path)
    assert status == 1 and "0.png" in err and "32x32" in err


def test_a_name_that_is_not_text_can_be_printed(succeed, model, tmp_path):
    images = scenes(tmp_path / "images", 1)
    (images / "0.png").rename(images / "caf\udce9.png")
    assert "caf\\udce9.png" in succeed("evaluate", model(inverse), images)


def test_iou_is_over_all_the_pixels(succeed, model, tmp_path):
    threshold = model(lambda b, x: b.concat()(b.scale(-1, 1)(x), x, b.scale(0, -1)(x)), "cross_entropy")
    images = folder_of(tmp_path / "images", [np.array([[0, 1, 1, 1.0]])])
    masks = folder_of(tmp_path / "masks", [np.array([[0, 0, 1, 1]], np.uint8)])
    record = json.loads(succeed("evaluate", threshold, images, "--targets", masks, "--json"))
    assert record["iou"] == {"0": 1 / 2, "1": 2 / 3, "2": None} and record["accuracy"] == 3 / 4


@pytest.mark.parametrize(
    ("layers", "loss", "flags", "complaint"),
    [
        (lambda b, x: b.conv(2, 1)(x), "cross_entropy", [], "needs --targets"),
        (lambda b, x: b.dense(2)(x), "cross_entropy", ["--sigma", 5], "--sigma is for"),
        (lambda b, x: b.dense(2)(x), "cross_entropy", ["--targets", "."], "Leave out --targets"),
        (lambda b, x: b.conv(2, 3)(x), "mse", [], "use cg.load"),
    ],
)
def test_what_does_not_suit_the_model_is_refused(command, model, tmp_path, layers, loss, flags, complaint):
    status, _, err = command("evaluate", model(layers, loss), scenes(tmp_path / "images", 1), *flags)
    assert status == 1 and complaint in err


@pytest.mark.peer
def test_scores_in_bands_agree_with_scikit_image(monkeypatch):
    from skimage import metrics

    monkeypatch.setattr(scores, "BAND_PIXELS", 1000)
    clean = np.array([scene(seed, (61, 47)) for seed in range(3)], np.float64)
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    assert scores.ssim(noisy, clean, 2) == pytest.approx(
        metrics.structural_similarity(noisy, clean, data_range=2, **options)
    )
    assert scores.psnr(noisy, clean, 2) == pytest.approx(metrics.peak_signal_noise_ratio(clean, noisy, data_range=2))
