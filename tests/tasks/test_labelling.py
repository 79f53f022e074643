"""The labelling loop: starting from a model, validation images, scores by class, and what `predict` adds."""

import csv
import json

import nibabel
import numpy as np
import pytest
import tifffile

import cudnngraph as cg
from cudnngraph.tasks import pictures
from tests.tasks.scenes import discs, folder_of, scene, scenes, stripes

pytestmark = pytest.mark.usefixtures("quick")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes(tmp_path / "images", sigma=0.05)
    folder_of(tmp_path / "masks", (discs(seed).astype(np.uint8) for seed in range(6)))
    return ["segment", "images", "--targets", "masks"]


def last_row(folder):
    return {name: float(value) for name, value in [*csv.DictReader((folder / "log.csv").open())][-1].items()}


def test_a_run_starts_from_another_and_resumes(succeed, data, tmp_path):
    succeed("train", *data, "--out", "first", "--steps", 80)
    for name, more in (("cold", []), ("warm", ["--from", "first"])):
        succeed("train", *data, "--out", name, "--steps", 2, *more)
    assert last_row(tmp_path / "warm")["val_loss"] < 0.3 * last_row(tmp_path / "cold")["val_loss"]
    assert "resumed at step 2" in succeed("train", *data, "--out", "warm", "--steps", 4, "--resume")
    assert json.loads(succeed("evaluate", "warm", *data[1:], "--json"))["mean_iou"] > 0.9


def test_a_head_of_the_wrong_width_or_task_is_replaced(command, succeed, data, tmp_path):
    succeed("train", "denoise", "images", "--out", "denoiser", "--steps", 1)
    folder_of(tmp_path / "three", (discs(seed) * np.uint8(1 + seed % 2) for seed in range(6)))
    for masks, start, why in (("masks", "denoiser", "`train denoise`"), ("three", "of masks", "2x16x16")):
        line = ["segment", "images", "--targets", masks, "--out", f"of {masks}", "--from", start, "--steps", 1]
        status, _, err = command("train", *line, "--device", "cpu")
        assert status == 0 and why in err and "is replaced" in err
    before, after = (cg.Run(name, "cpu").network for name in ("denoiser", "of three"))
    assert after.predict(scene(0)[None, None]).shape == (1, 3, 32, 32)
    np.testing.assert_allclose(*(each.state_dict()["stem.0.weight"] for each in (before, after)), atol=0.01)
    assert "keeps that" in command("train", *data, "--out", "no", "--from", "denoiser", "--levels", "image").err


@pytest.mark.parametrize("suffix", ["safetensors", pytest.param("onnx", marks=pytest.mark.slow)])
def test_a_model_from_elsewhere_loses_its_softmax_and_gets_sizes_that_it_takes(succeed, data, monkeypatch, suffix):
    monkeypatch.setattr("cudnngraph.tasks.starting.ADOPTED_RATE_SHARE", 1e-6)
    b = cg.Builder("cpu", seed=0)
    x = b.input((1, 1, 8, 8))
    h = b.concat()(x, b.deconv(4, 4, stride=4)(b.conv(4, 4, stride=4)(x)))
    net = cg.Network(x, b.softmax()(b.conv(2, 3, padding=1)(h)))
    (net.save if suffix == "safetensors" else net.export_onnx)(f"model.{suffix}")
    succeed("train", *data, "--out", "run", "--steps", 2, "--from", f"model.{suffix}")
    run, image = cg.Run("run", "cpu"), scene(0)[None, None]
    odds = np.exp(run.network.predict(image))
    np.testing.assert_allclose(odds / odds.sum(axis=1), net.predict(image), atol=1e-4)
    assert np.abs(odds.sum(axis=1) - 1).max() > 0.1 and run.predict(scene(0, (21, 30))).shape == (21, 30)


def test_the_images_of_validation_are_scored_by_class_and_never_trained_on(command, succeed, data, tmp_path):
    (tmp_path / "images/held").mkdir()
    (tmp_path / "images/5.png").rename(tmp_path / "images/held/5.png")
    line = ["train", *data, "--validation", "images/held", "--steps", 80]
    assert "5 to train on, and 1 to validate" in succeed(*line, "--out", "run")
    row = last_row(tmp_path / "run")
    assert row["val_iou"] == pytest.approx((row["val_iou_0"] + row["val_iou_1"]) / 2) and row["val_iou_1"] > 0.9
    folder_of(tmp_path / "inverse", (np.uint8(1) - discs(seed) for seed in range(6)))
    succeed(*line, "--out", "other", "--validation-targets", "inverse")
    assert last_row(tmp_path / "other")["val_iou"] < 0.1
    assert "--validation files was 1" in command("train", *data, "--out", "run", "--resume").err
    assert "leaves none" in command("train", *data, "--out", "no", "--validation", "images").err
    assert "all three" in command("train", *data, "--out", "no", "--validation-targets", "masks").err


def test_images_without_a_stroke_are_counted_as_left_out(succeed, data, tmp_path):
    folder_of(tmp_path / "strokes", (np.uint8((1 + discs(seed)) * (seed < 4)) for seed in range(6)))
    said = succeed("train", *data[:3], "strokes", "--ignore", 0, "--out", "run", "--steps", 1)
    assert "3 to train on, and 1 to validate on. Left out, with nothing to learn from: 2." in said
    assert "Left out" not in succeed("train", *data, "--out", "whole", "--steps", 1)


def test_a_classifier_validates_on_another_folder(succeed, tmp_path):
    for part, upright in np.ndindex(2, 2):
        folder_of(tmp_path / f"{part}/{upright}", (stripes(seed, upright > part) for seed in range(8)))
    succeed("train", "classify", tmp_path / "0", "--validation", tmp_path / "1", "--out", tmp_path, "--steps", 60)
    assert [last_row(tmp_path)[f"val_accuracy{end}"] for end in ("", "_0", "_1")] == [0.5, 1, 0]


def test_the_sheet_has_the_worst_image_first_and_marks_its_errors(succeed, data, tmp_path, monkeypatch):
    sheets = []
    monkeypatch.setattr(pictures, "sheet", lambda panels: sheets.append(panels) or b"")
    folder_of(tmp_path / "held", (scene(seed, sigma=0.05).clip(0, 1) for seed in range(3)))
    folder_of(tmp_path / "truth", (discs(seed) * np.uint8(seed != 1) for seed in range(3)))
    succeed("train", *data, "--validation", "held", "--validation-targets", "truth", "--out", "run", "--steps", 80)
    (name, _), (_, truth), _, (_, errors) = sheets[0][0]
    assert name == "1.png" and not truth.any() and np.mean((errors[0] > errors[2]) == discs(1)) > 0.97


def test_probabilities_agree_with_the_mask_in_each_form(command, succeed, data, tmp_path):
    succeed("train", *data, "--out", "run", "--steps", 20)
    stack = np.array([scene(seed, (20, 24)) for seed in range(3)])
    folder_of(tmp_path / "in", stack[:1])
    metadata = {"axes": "ZYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite("in/stack.tif", stack, imagej=True, resolution=(4, 4), metadata=metadata)
    nibabel.save(nibabel.Nifti1Image(stack.T, np.eye(4)), "in/volume.nii.gz")
    succeed("predict", "run", "in", "--out", "masks out")
    succeed("predict", "run", "in", "--out", "shares", "--probabilities")
    for name in ("0.png", "stack.tif", "volume.nii.gz"):
        shares = cg.read_stack(f"shares/{name.split('.')[0]}.tif")
        np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)
        np.testing.assert_array_equal(shares.argmax(axis=1), cg.read_stack(f"masks out/{name}")[:, 0] > 0)
    with tifffile.TiffFile("shares/stack.tif") as file:
        assert file.series[0].axes == "ZCYX" and file.imagej_metadata["spacing"] == 2
    succeed("train", "denoise", "images", "--out", "denoiser", "--steps", 1)
    assert "models that segment" in command("predict", "denoiser", "in", "--out", "no", "--probabilities").err


def test_augment_is_the_mean_over_eight_turns(command, succeed, data, tmp_path, monkeypatch):
    succeed("train", "denoise", "images", "--out", "run", "--steps", 10)
    image, run = scene(0, (37, 50), sigma=0.1), cg.Run("run", "cpu")
    turned = [(np.rot90(image[::way], turn), way, turn) for way in (1, -1) for turn in range(4)]
    expected = np.mean([np.rot90(run.predict(each), -turn)[::way] for each, way, turn in turned], axis=0)
    monkeypatch.setattr("cudnngraph.training.tiled.automatic_tile", lambda *_: 16)
    succeed("predict", "run", folder_of(tmp_path / "in", [image], ".tif"), "--out", "out", "--augment")
    np.testing.assert_allclose(cg.read_image("out/0.tif")[0], expected, atol=1e-5)
    assert np.abs(run.predict(image) - expected).max() > 1e-3
    succeed("train", *data, "--out", "upright", "--steps", 1, "--upright")
    assert "changes nothing" in command("predict", "upright", "in", "--out", "out", "--augment").err
