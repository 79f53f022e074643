"""`cg.train` and `cg.Run`."""

import itertools
import json
import sys
from unittest import mock

import numpy as np
import pytest
import tifffile
from PIL import Image

import cudnngraph as cg
from cudnngraph.system import progress
from tests.tasks.scenes import discs, folder_of, scene, stripes

pytestmark = pytest.mark.usefixtures("quick")

IMAGES = [np.rint(255 * scene(seed, sigma=0.05).clip(0, 1)).astype(np.uint8) for seed in range(6)]
MASKS = [discs(seed) * np.uint8(7) for seed in range(6)]


def test_arrays_train_predict_and_score_as_their_files_do(succeed, tmp_path):
    images, masks = folder_of(tmp_path / "images", IMAGES), folder_of(tmp_path / "masks", MASKS)
    succeed("train", "segment", images, "--targets", masks, "--out", tmp_path / "files", "--steps", 30, "--seed", 2)
    run = cg.train("segment", IMAGES, targets=MASKS, out=tmp_path / "arrays", steps=30, seed=2, device="cpu")
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("files", "arrays")}) == 1

    succeed("predict", tmp_path / "files", images / "0.png", "--out", tmp_path / "out")
    np.testing.assert_array_equal(run.predict(IMAGES[0]), Image.open(tmp_path / "out/0.png"), strict=True)
    record = json.loads(succeed("evaluate", tmp_path / "files", images, "--targets", masks, "--json"))
    assert run.evaluate(IMAGES, MASKS) == run.evaluate(images, str(masks)) == record
    np.testing.assert_array_equal(run.predict(np.stack(IMAGES, -1), axes="YXT")[..., 2], run.predict(IMAGES[2]))
    with pytest.raises(cg.ShapeError, match="axes="):
        run.predict(np.zeros((3, 40, 40)))


def test_the_labelling_loop_needs_no_command(succeed, tmp_path):
    first = cg.train("segment", IMAGES, targets=MASKS, out=tmp_path / "first", steps=3, device="cpu")
    image = folder_of(tmp_path / "images", IMAGES[:1])
    for flags in (["--augment"], []):  # in this order, since the first must not last
        succeed("predict", tmp_path / "first", image, "--out", tmp_path / "out", "--probabilities", *flags)
        shares = first.predict(IMAGES[0], probabilities=True, augment=bool(flags))
        np.testing.assert_allclose(shares, tifffile.imread(tmp_path / "out/0.tif").transpose(1, 2, 0), atol=1e-6)
    np.testing.assert_array_equal(first.predict(IMAGES[0].T, axes="XY", probabilities=True), shares.swapaxes(0, 1))
    second = cg.train("denoise", IMAGES, out=tmp_path / "second", steps=1, device="cpu")
    third = cg.train("denoise", IMAGES, out=tmp_path / "third", steps=1, seed=1, device="cpu", from_=second)
    np.testing.assert_allclose(*(each.network.state_dict()["stem.0.weight"] for each in (second, third)), atol=0.01)
    with pytest.raises(cg.ArgumentError, match="models that segment"):
        third.predict(IMAGES[0], probabilities=True)


def test_a_colour_image_comes_back_in_its_shape_and_type(tmp_path):
    images = [np.stack([each, each // 2, 255 - each], -1) * np.uint16(257) for each in IMAGES]
    cg.train("denoise", images, out=tmp_path / "first", steps=1, sigma=5, device="cpu")
    run = cg.train("denoise", images, out=tmp_path / "run", steps=1, device="cpu", **{"from": tmp_path / "first"})
    result = run.predict(images[0])
    expected = run.network.predict(images[0].transpose(2, 0, 1)[None] / 65535)[0].transpose(1, 2, 0)
    assert result.dtype == np.uint16 and np.abs(result - 65535 * expected.clip(0, 1)).max() < 0.6
    assert run.evaluate(images)["sigma"] == 25


def test_arrays_are_classified_by_name(tmp_path):
    images, names = [stripes(seed, seed % 2) for seed in range(16)], ["flat", "upright"] * 8
    run = cg.train("classify", images, targets=names, out=tmp_path, steps=60, device="cpu")
    assert run.predict(images[1]) == "upright" and run.predict(np.stack(images), axes="TYX") == names
    assert run.evaluate(images, names)["accuracy"] == 1


@pytest.mark.parametrize(
    ("task", "options", "complaint"),
    [
        ("count", {}, "task must be one of"),
        ("denoise", {"minute": 1}, 'no option "minute"'),
        ("denoise", {"steps": 0}, "steps"),
        ("denoise", {"steps": 1, "epochs": 1}, "exclude one another"),
        ("denoise", {"sigma": 5, "self_supervised": True}, "exclude one another"),
        ("denoise", {"ignore": 0}, "takes no ignore"),
        ("denoise", {"validation": []}, "a list of arrays"),
        ("denoise", {"validation": IMAGES[0]}, r"validation\[0\] has shape \(32,\)"),
        ("denoise", {"validation": [np.ma.masked_greater(IMAGES[0], np.mean(IMAGES[0]))]}, "masked array"),
        (
            "segment",
            {"targets": np.zeros_like(MASKS), "validation": IMAGES, "validation_targets": MASKS},
            "to train on",
        ),
        ("segment", {}, "needs targets"),
        ("segment", {"targets": MASKS[1:]}, "same length"),
        ("segment", {"targets": [*MASKS[:5], MASKS[5][1:]]}, r"^images\[5\] is 32x32, but targets\[5\] is 32x31"),
        ("classify", {"targets": ["../up"] * 6}, "a folder could have"),
    ],
)
def test_what_is_wrong_is_named_before_training(tmp_path, task, options, complaint):
    with pytest.raises(cg.Error, match=complaint):
        cg.train(task, IMAGES, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_notebook_gets_one_bar_that_moves_and_then_goes(monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", ipython := mock.Mock())
    monkeypatch.setattr(progress, "time", mock.Mock(monotonic=itertools.count().__next__))
    with progress.progress_bar("reading", 4) as advance:
        advance("<a>")
        advance("b")
    calls = [(name, arguments[0]["text/html"]) for name, arguments, _ in ipython.display.DisplayHandle().method_calls]
    bars = [f'reading <progress value="{share}"></progress> ' for share in ("0.250", "0.500")]
    assert calls == [("display", bars[0] + "&lt;a&gt;"), ("update", bars[1] + "b"), ("update", "")]
