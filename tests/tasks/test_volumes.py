"""The tasks under --3d."""

import csv
import json

import nibabel
import numpy as np
import pytest
import tifffile

import cudnngraph as cg
from cudnngraph.data.image_files import open_raster
from cudnngraph.tasks import measuring, reading, segment
from cudnngraph.tasks.job import Recipe
from cudnngraph.tasks.options import Options
from cudnngraph.tasks.sources import Part
from tests.tasks.scenes import cells, lit, scenes

pytestmark = pytest.mark.usefixtures("quick")


def stacks(folder, volumes, spacing=1, axes="ZYX"):
    folder.mkdir()
    for index, volume in enumerate(volumes):
        metadata = {"axes": axes, "spacing": spacing, "unit": "um"}
        tifffile.imwrite(folder / f"{index}.tif", volume, imagej=True, resolution=(1, 1), metadata=metadata)
    return folder


def niftis(folder, volumes, sizes=(1, 1, 1)):
    folder.mkdir()
    for index, volume in enumerate(volumes):
        nibabel.save(nibabel.Nifti1Image(volume.T, np.diag([*sizes, 1])), folder / f"{index}.nii.gz")
    return folder


def test_a_class_that_only_the_next_plane_tells_is_learned_in_any_orientation(succeed, tmp_path, monkeypatch):
    marks = [(np.random.default_rng(seed).random((12, 14, 16)) < 0.3).astype(np.uint8) for seed in range(5)]
    above = [np.pad(each, ((1, 0), (0, 0), (0, 0)))[:-1] for each in marks]
    data = [niftis(tmp_path / "images", marks), "--targets", niftis(tmp_path / "masks", above)]
    assert "1x8x8x8" in succeed("train", "segment", *data, "--3d", "--out", tmp_path / "run", "--steps", 100)
    record = json.loads(succeed("evaluate", tmp_path / "run", *data, "--json"))
    assert record["images"] == 5 and record["dice"]["1"] > 0.98

    monkeypatch.setattr("cudnngraph.training.tiled.automatic_tile", lambda *_: 8)
    upside_down = niftis(tmp_path / "new", [marks[0][::-1]], (1, 1, -1))
    succeed("predict", tmp_path / "run", upside_down, "--out", tmp_path / "out", "--augment")
    result = nibabel.load(tmp_path / "out/0.nii.gz")
    assert result.affine[2, 2] == -1 and np.mean(result.get_fdata().T[::-1] == above[0]) > 0.99


def test_strides_and_crops_follow_uneven_voxels_and_crops_find_a_rare_class(command, tmp_path, monkeypatch):
    masks = np.zeros((3, 12, 96, 96), np.uint8)
    masks[:, 5, 40, 70] = 1
    images, masks = (stacks(tmp_path / name, masks, spacing=4) for name in ("images", "masks"))
    monkeypatch.setattr(segment.Segment, "volume_recipes", [Recipe(0, 0, (8,) * 4, (1, 0, 0, 0), 1e-3, 1, 20)])
    run = cg.train("segment", images, targets=masks, three_d=True, out=tmp_path / "run", steps=1, device="cpu")
    sizes = [run.network.value(f"down{level}").shape[2:] for level in range(3)]
    assert sizes == [(8, 16, 16), (8, 8, 8), (4, 4, 4)]
    assert run.network.state_dict()["stem.0.weight"].shape[2:] == (1, 3, 3)
    even = stacks(tmp_path / "even", np.zeros((1, 3, 5, 5), np.uint8))
    status, _, err = command("predict", tmp_path / "run", even, "--out", tmp_path / "out", "--device", "cpu")
    assert status == 0 and "voxels of 1 x 1 x 1" in err

    job = segment.Segment([Part(images, masks, "train")], Options(volumes=True), show=False)
    tickets = next(job.samplers((8, 8, 8), 0)[0].tickets(0, 100))
    assert 25 < job.batch(tickets, (8, 8, 8), True).target[0].sum() < 55


def test_each_volume_of_a_series_is_denoised_alone_and_large_ones_train_in_slabs(succeed, tmp_path, monkeypatch):
    series = np.array([lit(cells(seed, (20, 16, 16)), seed, 0) for seed in range(3)], np.float32)
    monkeypatch.setattr(reading, "PART_BYTES", 1)
    monkeypatch.setattr(reading, "LEAST_SLAB", 12)
    line = ["train", "denoise", stacks(tmp_path / "images", [series], axes="TZYX"), "--out", tmp_path / "run"]
    assert "5 to train on, and 1" in succeed(*line, "--3d", "--steps", 60)
    assert "resumed" in succeed(*line, "--resume", "--steps", 100)
    run = cg.Run(tmp_path / "run", "cpu")
    record = run.evaluate(tmp_path / "images")
    assert record["images"] == 3 and record["psnr"] > record["input_psnr"] + 3
    alone = [run.predict(volume) for volume in series]
    np.testing.assert_array_equal(run.predict(series, axes="TZYX"), alone)
    np.testing.assert_array_equal(run.predict(series.swapaxes(0, 1), axes="ZTYX").swapaxes(0, 1), alone)


@pytest.mark.parametrize(("part_bytes", "parts"), [(2**20, 1), (2600, 3), (1, 5)])
def test_the_small_volumes_of_a_series_are_read_together(tmp_path, monkeypatch, part_bytes, parts):
    """Each part opens the file, which takes longer the longer it is."""
    series = np.random.default_rng(0).integers(2, size=(5, 8, 2, 8, 9), dtype=np.uint8)
    images = stacks(tmp_path / "images", [series], axes="TZCYX")
    masks = stacks(tmp_path / "masks", [series[:, :, 0]], axes="TZYX")
    monkeypatch.setattr(reading, "PART_BYTES", part_bytes)
    job = segment.Segment([Part(images, masks, "train")], Options("TZCYX", volumes=True), show=False)
    found = job.collection
    assert len(found.sources) == parts
    assert [found.sources[source].page_in_file(page, (8, 8, 9)) for source, page in found.images] == [0, 8, 16, 24, 32]
    for image, volume in enumerate(series.swapaxes(1, 2)):
        np.testing.assert_allclose(job.planes(image, np.s_[:, :, :]), [*volume / 255, volume[0]], 1e-6)


def test_objects_in_a_volume_get_their_volumes_and_centres(succeed, tmp_path):
    labels = [cells(seed, (16, 24, 24)) for seed in range(4)]
    images = stacks(tmp_path / "images", (lit(each, 0).astype(np.float32) for each in labels), spacing=1.5)
    data = [images, "--targets", stacks(tmp_path / "labels", labels)]
    succeed("train", "instances", *data, "--3d", "--out", tmp_path / "run", "--steps", 200)
    assert json.loads(succeed("evaluate", tmp_path / "run", *data, "--json"))["accuracy"]["0.5"] > 0.7
    succeed("predict", tmp_path / "run", images / "0.tif", "--out", tmp_path / "out")
    row = next(csv.DictReader((tmp_path / "out/objects.csv").read_text().splitlines()))
    z, y, x = np.nonzero(tifffile.imread(tmp_path / "out/0.tif") == 1)
    expected = [1.5 * len(x), x.mean(), y.mean(), 1.5 * z.mean()]
    assert [float(row[key]) for key in ("volume", "x", "y", "z")] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "metadata", "voxel", "row"),
    [
        ("a.ome.tif", {"PhysicalSizeZ": 500, "PhysicalSizeZUnit": "nm"}, (0.5, 2, 2), ("2", "0.5", "um")),
        ("a.ome.tif", {"PhysicalSizeZ": 0.5, "PhysicalSizeXUnit": "nm"}, (0.5, 2, 0.002), ("2000000", "500", "nm")),
        ("a.tif", {"unit": "nm", "zunit": "micron", "spacing": 0.5}, (0.5, 0.002, 0.002), ("2000", "500", "nm")),
        ("a.tif", {"unit": "cm", "yunit": "mm", "spacing": 3}, (30, 2, 20), ("1.2", "3", "cm")),
        ("a.tif", {"unit": "furlong", "spacing": 3}, (3, 2, 2), ("12", "3", "furlong")),
        ("a.tif", {"unit": "um", "zunit": "sec"}, None, ("1", "1", "pixel")),
    ],
)
def test_each_axis_may_have_its_own_unit(tmp_path, name, metadata, voxel, row):
    volume, ome = np.pad(np.ones((1, 1, 1), np.uint8), ((1, 0), (0, 5), (0, 5))), "ome" in name
    metadata = metadata | {"axes": "ZYX"} | ({"PhysicalSizeX": 2, "PhysicalSizeY": 2} if ome else {})
    tifffile.imwrite(tmp_path / name, volume, imagej=not ome, resolution=(0.5, 0.5), metadata=metadata)
    with open_raster(tmp_path / name) as raster:
        image, rows = reading.Image([raster], volumes=True), []
        list(measuring.measured(image, volume[:, None], rows))
    assert image.voxel == pytest.approx(voxel)
    assert [(size, z, unit) for *_, size, _, _, z, unit in rows] == [row]


def test_what_is_no_volume_is_refused(command, succeed, tmp_path):
    flat, film = scenes(tmp_path / "flat"), stacks(tmp_path / "film", np.ones((1, 9, 9, 9), np.uint8), axes="TYX")
    for folder in (flat, film):
        status, _, err = command("train", "denoise", folder, "--3d", "--out", tmp_path / "no")
        assert status == 1 and "no planes along Z" in err and not (tmp_path / "no").exists()
    succeed("train", "denoise", film, "--out", tmp_path / "run", "--steps", 1)
    line = ["train", "denoise", film, "--3d", "--axes", "ZYX"]
    assert "is 2-D" in command(*line, "--out", tmp_path / "no", "--from", tmp_path / "run").err
    assert "--3d was False" in command(*line[:4], "--out", tmp_path / "run", "--resume").err


def test_a_run_with_dropout_predicts_without_it(tmp_path, monkeypatch):
    masks = np.zeros((3, 8, 16, 16), np.uint8)
    masks[:, 2:6, 4:9, 5:12] = 1
    images, targets = (stacks(tmp_path / name, masks) for name in ("images", "masks"))
    weights = []
    for dropout in (0, 0.25):
        monkeypatch.setattr(segment.Segment, "volume_recipes", [Recipe(0, 0, (8, 8), (0, 1), 1e-2, 2, 8, 0, dropout)])
        out = tmp_path / f"run{dropout}"
        run = cg.train("segment", images, targets=targets, three_d=True, out=out, steps=100, device="cpu")
        weights.append(run.network.state_dict()["head.weight"])
    assert not np.allclose(*weights)
    x = masks[:1, None].astype(np.float32)
    np.testing.assert_array_equal(run.network.predict(x), run.network.predict(x))
    assert run.evaluate(images, targets)["mean_iou"] > 0.8
