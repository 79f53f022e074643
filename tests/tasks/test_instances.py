"""Numbered objects: finding, numbering, measuring and scoring them."""

import csv
import json
import signal

import numpy as np
import pytest
import tifffile
from PIL import Image

import cudnngraph as cg
from cudnngraph.data import objects
from cudnngraph.tasks import results, scores
from tests.tasks.scenes import cells, folder_of, lit

pytestmark = pytest.mark.usefixtures("quick")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder_of(tmp_path / "images", (lit(cells(seed), seed) for seed in range(6)))
    folder_of(tmp_path / "labels", (cells(seed) * np.uint16(300) for seed in range(6)))
    return ["images", "--targets", "labels"]


@pytest.mark.peer
@pytest.mark.parametrize("size", [(60, 70), (1, 50), (12, 13, 14)])
def test_components_agree_with_scipy(size):
    from scipy import ndimage

    for share in (0, 0.3, 0.6, 1):
        mask = np.random.default_rng(0).random(size) < share
        np.testing.assert_array_equal(objects.components(mask), ndimage.label(mask)[0])


@pytest.mark.parametrize(("size", "coarse"), [((40, 40), "00"), ((20, 32, 32), "000"), ((20, 32, 32), "100")])
def test_objects_that_touch_come_back_from_their_classes(size, coarse):
    truth = cells(1, size).astype(int)
    assert objects.components(truth > 0).max() < truth.max()
    back = objects.from_classes(objects.as_classes(truth, tuple(each == "1" for each in coarse)))
    assert np.array_equal(back > 0, truth > 0) and np.nanmin(objects.best_overlaps(truth, back)) > 0.9


def test_a_border_alone_is_an_object_unless_it_is_small():
    classes = np.array([[2, 2, 2, 0, 2, 0, 2, 1, 1, 1, 2, 2, 1, 1, 1]])
    assert objects.from_classes(classes, 2).tolist() == [[3, 3, 3, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 2]]


def test_known_accuracy():
    truth = np.array([[1, 1, 1, 1, 0, 2, 2, 3, 3, 4, 0, 0, -1, -1]])
    found = np.array([[1, 1, 1, 0, 0, 2, 2, 2, 2, 0, 5, 7, 7, 7]])  # three quarters, two halves, a miss and a false one
    counts = scores.matches(truth, found)
    assert counts.tolist() == [4, 3, 2, 1, 1, 1, 1, 1, 0, 0, 0]
    assert scores.object_accuracy(counts)[:2] == [2 / 5, 1 / 6]


def test_objects_are_found_whole_across_tiles_and_measured_in_the_file_s_units(succeed, data, tmp_path, monkeypatch):
    succeed("train", "instances", *data, "--out", "run", "--steps", 250, "--levels", "fixed")
    record = json.loads(succeed("evaluate", "run", *data, "--json"))
    assert list(record["accuracy"]) == ["0.5", "0.55", "0.6", "0.65", "0.7", "0.75", "0.8", "0.85", "0.9"]
    assert record["accuracy"]["0.5"] > 0.9 and f"{record['found']} objects" in succeed("evaluate", "run", *data)

    stack = np.array([lit(cells(9, (64, 80)), 9), lit(cells(9, (64, 80)) * 0, 9)], np.float32)
    whole = cg.Run("run", "cpu").predict(stack, axes="TYX")
    tifffile.imwrite("new.tif", stack, imagej=True, resolution=(2, 4), metadata={"axes": "TYX", "unit": "micron"})
    monkeypatch.setattr("cudnngraph.training.tiled.automatic_tile", lambda *_: 16)
    succeed("predict", "run", "new.tif", "images/0.png", "--out", "out")
    np.testing.assert_array_equal(tifffile.imread("out/new.tif"), whole, strict=True)
    assert whole.dtype == np.uint16 and whole[0].max() > 15 and not whole[1].any()
    rows = list(csv.DictReader((tmp_path / "out/objects.csv").read_text().splitlines()))
    assert len(rows) == whole.max() + cg.read_mask("out/0.png").max() and rows[-1]["unit"] == "pixel"
    y, x = np.nonzero(whole[0] == 3)
    assert [rows[2][key] for key in ("file", "page", "object", "unit")] == ["new.tif", "0", "3", "um"]
    expected = [len(x) / 8, x.mean() / 2, y.mean() / 4]
    assert [float(rows[2][key]) for key in ("area", "x", "y")] == pytest.approx(expected)

    monkeypatch.setattr(results, "MOST_OBJECTS", 10)
    assert cg.Run("run", "cpu").predict(stack[0]).dtype == np.int32


def test_masks_are_checked_before_training(command, data, tmp_path):
    def complaint(name, masks, *flags):
        folder_of(tmp_path / name, masks, ".tif")
        line = ["images", "--targets", name, "--out", f"{name} run", "--steps", 1, "--device", "cpu", *flags]
        status, _, err = command("train", "instances", *line)
        assert (tmp_path / f"{name} run").exists() == (status == 0)
        return status, err

    masks = np.array([cells(seed) for seed in range(6)], np.int16)
    unsure, spots = np.where(np.arange(32) < 8, -1, masks), 0 * masks
    spots[:, 2::4, 2::4] = spots[:, 2::4, 1::4] = spots[:, 1::4, 2::4] = np.arange(64).reshape(8, 8)
    resized = [Image.fromarray(20 * each.astype(np.uint8)).resize((31, 31), Image.BILINEAR) for each in masks]
    for name, given, flags, status, words in [
        ("empty", 0 * masks, [], 1, "holds an object"),
        ("noise", np.random.default_rng(0).integers(99, size=masks.shape), [], 1, "scattered"),
        ("resized", [np.pad(each, (0, 1)) for each in resized], [], 1, "scattered"),
        ("spots", spots, [], 0, ""),
        ("no ground", masks + 1, [], 0, "no mask to train on holds the class background"),
        ("negative", unsure, [], 1, "--ignore=-1"),
        ("ignored", unsure, ["--ignore=-1"], 0, ""),
        ("absent", masks, ["--ignore", 99], 1, "no mask holds 99"),
        ("zero", masks, ["--ignore", 0], 1, "0 is the background"),
        ("binary", np.sign(masks), [], 0, "each patch"),
    ]:
        found, err = complaint(name, given, *flags)
        assert found == status and words in err, name


def test_a_prediction_that_is_terminated_keeps_the_rows_of_its_finished_files(command, data, tmp_path, monkeypatch):
    cg.train("instances", [lit(cells(0), 0)], targets=[cells(0)], out="run", steps=1, device="cpu")
    answers = iter([lambda: cells(0), lambda: signal.raise_signal(signal.SIGTERM)])
    monkeypatch.setattr("cudnngraph.tasks.trained.Finder.objects", lambda *_: next(answers)())
    assert command("predict", "run", "images", "--out", "out", "--device", "cpu").status == 143
    assert len(list((tmp_path / "out").iterdir())) == 2
    assert len((tmp_path / "out/objects.csv").read_text().splitlines()) == 1 + cells(0).max()
