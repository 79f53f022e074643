"""Packages for bioimage.io, as bioimageio.core tests and runs them."""

import csv
import io
import socket
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile

import cudnngraph as cg
from cudnngraph.data.images import read_pages
from tests.tasks.scenes import cells, discs, folder_of, lit, scene, stripes
from tests.tasks.test_levels_and_masks import here, line  # noqa: F401

pytestmark = [pytest.mark.peer, pytest.mark.usefixtures("quick", "here", "offline")]

VERSION_1 = Path(__file__).parents[1] / "release/version1/segmenting/run"
SIZE, VOLUME = (88, 72), (44, 56, 56)
STORED = {"uint8": (255, 0), "uint16": (3000, 400), "int16": (2000, -1000), "float32": (50, 10)}  # gain and offset


@pytest.fixture
def offline(monkeypatch):
    tried = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: tried.append(address) or [])
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: tried.append(address))
    yield
    assert not tried


@pytest.fixture
def run(line):  # noqa: F811
    pytest.importorskip("bioimageio.core")
    return line


class Package:
    """One that has passed bioimageio.core's own test."""

    def __init__(self):
        import bioimageio.core

        self._core, self.described = bioimageio.core, bioimageio.core.load_description(Path("model.zip").absolute())
        summary = bioimageio.core.test_model(self.described)
        assert summary.status == "passed", summary.format()
        assert any(each.name.startswith("Reproduce test outputs") for each in summary.details)
        self.axes, self.result_axes = self.described.inputs[0].axes, self.described.outputs[0].axes
        self.halo = [getattr(axis, "halo", 0) for axis in self.result_axes[2:]]

    def predict(self, image, **options):
        """From (channels, *space) as it is stored."""
        sample = self._core.predict(model=self.described, inputs={"input": image[None]}, **options)
        return sample.members["output"].data.to_numpy()[0]

    def assert_gives(self, expected, image, atol, tiles=5):
        """`tiles` is their size in steps, if they are to be tried as well."""
        for options in [{}, {"blocksize_parameter": tiles}][: 1 + bool(tiles)]:
            found = self.predict(image, **options)
            assert found.shape == expected.shape
            np.testing.assert_allclose(found, expected, rtol=0, atol=atol)


def stored(image, dtype):
    gain, offset = STORED[dtype]
    return (gain * image.clip(0, 1) + offset).astype(dtype)


def picture(seed, dtype, channels=1, size=(32, 32)):
    tints = np.linspace(1, 0.6, channels)[:, None, None]
    return stored(tints * scene(seed, size, sigma=0.05), dtype)


def suffix(channels):
    return ".png" if channels == 4 else ".tif"  # in a TIFF, the fourth would be a stain and not alpha


def pictures(dtype, channels=1, name="in"):
    folder_of(Path(name), (picture(seed, dtype, channels) for seed in range(6)), suffix(channels))


def masks():
    folder_of(Path("masks"), (255 * np.uint8(discs(seed)) for seed in range(6)))


def predicted(run, image, options="", model="run"):
    cg.write_image(name := f"new{suffix(len(image))}", image)
    run(f"predict {model} {name} --out out {options}")
    return read_pages(f"out/{name}")[0]


def packed(name):
    with zipfile.ZipFile("model.zip") as archive:
        return archive.read(name)


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("uint16", 1), ("float32", 1)])
def test_a_segmenter_with_fixed_levels_is_the_same_whole_and_in_tiles(run, dtype, channels):
    pictures(dtype, channels), masks()
    run("train segment in --targets masks --out run --steps 30 --levels fixed")
    assert f"{dtype} pixel values" in run("export run model.zip")
    package, image = Package(), picture(9, dtype, channels, SIZE)
    expected = predicted(run, image, "--probabilities")
    assert np.ptp(expected[1]) > 0.5 and package.result_axes[1].channel_names == ["class_0", "class_255"]
    package.assert_gives(expected, image, 1e-4)


def test_a_segmenter_levels_an_image_of_any_type_by_itself(run):
    pictures("uint16"), masks()
    run("train segment in --targets masks --out run --steps 100")
    assert "Each tile is scaled by its own levels" in run("export run model.zip")
    package = Package()
    for dtype in STORED:
        image = picture(9, dtype, size=SIZE)
        expected = predicted(run, image, "--probabilities")
        package.assert_gives(expected, image, 1e-4, tiles=0)
    assert np.mean(package.predict(image, blocksize_parameter=16).argmax(0) == expected.argmax(0)) > 0.99


@pytest.mark.parametrize(
    ("task", "dtype", "channels"),
    [
        ("denoise", "uint8", 4),
        ("denoise", "float32", 3),
        ("denoise --dtype float64", "int16", 1),
        ("denoise --targets clean", "uint16", 1),
        ("autoencode", "uint16", 3),
    ],
)
def test_a_restorer_gives_stored_values(run, task, dtype, channels):
    pictures(dtype, channels), pictures("uint8", channels, "clean")
    run(f"train {task} in --out run --steps 20")
    run("export run model.zip")
    package, rounding = Package(), 0 if dtype == "float32" else 0.5
    image = picture(9, dtype, channels, [max(side, 3 * package.halo[0] + 16) for side in SIZE])
    package.assert_gives(
        predicted(run, image)[:3], image, rounding + 0.01, package.halo[0] // package.axes[2].size.step
    )


def test_a_denoiser_passes_on_dark_16_bit_images(run):
    folder_of(Path("in"), (np.uint16(65535 * discs(seed)) for seed in range(6)))
    run("train denoise in --out run --steps 60")
    run("export run model.zip --example in/0.png")
    assert np.mean(np.load(io.BytesIO(packed("test_output.npy"))) < 100) > 0.1
    Package()


@pytest.mark.parametrize("task", ["denoise", "instances --targets masks --levels fixed"])
def test_volumes_keep_their_voxel(run, task):
    def write(path, volume):
        Path(path).parent.mkdir(exist_ok=True)
        metadata = {"axes": "ZYX", "spacing": 0.7, "unit": "um"}
        tifffile.imwrite(path, volume, imagej=True, resolution=(1 / 0.29, 1 / 0.29), metadata=metadata)

    for seed in range(3):
        write(f"masks/{seed}.tif", labels := cells(seed, (12, 20, 20)))
        write(f"in/{seed}.tif", stored(lit(labels, seed), "uint16"))
    run(f"train {task} in --out run --steps 20 --3d")
    said, counts = run("export run model.zip"), task != "denoise"
    assert ("Objects are not numbered" in said) == (b"Objects are not numbered" in packed("README.md")) == counts
    package, image = Package(), stored(lit(cells(9, VOLUME), 9), "uint16")
    assert [axis.id for axis in package.axes[2:]] == ["z", "y", "x"]
    np.testing.assert_allclose([axis.scale for axis in package.axes[2:]], [0.7, 0.29, 0.29], rtol=1e-5)
    write("new.tif", image)
    run("predict run new.tif --out out" + " --probabilities" * counts)
    package.assert_gives(read_pages("out/new.tif").swapaxes(0, 1), image[None], 1e-4 if counts else 0.51, 9)


def test_a_classifier_names_its_classes(run, command):
    names = ["- across: #1", "upright"]
    for upright, name in enumerate(names):
        folder_of(Path("data", name), (stored(stripes(seed, upright), "uint8") for seed in range(6)))
    run("train classify data --out run --steps 10")
    assert "Leave out --halo" in command("export", "run", "model.zip", "--halo", 4).err
    assert "Stretch each to 12x12" in run("export run model.zip")
    package = Package()
    assert package.result_axes[1].channel_names == names
    run("predict run data/upright/0.png --out out")
    (row,) = csv.DictReader(Path("out/predictions.csv").read_text().splitlines())
    shares = package.predict(read_pages("data/upright/0.png")[0])
    assert shares[names.index(row["class"])] == pytest.approx(float(row["probability"]), abs=1e-4)


def test_a_run_of_the_first_release_needs_the_type_of_its_images(run, command):
    assert "--pixels uint8" in command("export", VERSION_1, "model.zip").err
    for dtype in ("uint8", "uint16"):
        run(f"export {VERSION_1} model.zip --pixels {dtype}")
        image = (np.iinfo(dtype).max * scene(9, SIZE, 0.05).clip(0, 1)[None]).astype(dtype)
        Package().assert_gives(predicted(run, image, "--probabilities", VERSION_1), image, 1e-4)


def test_missing_pixels_do_not_spoil_their_neighbours(run):
    Path("in").mkdir(), masks()
    for seed, size in enumerate([(32, 32)] * 6 + [SIZE]):
        image = picture(seed, "int16", size=size)
        image[:, 20:26, 20:26] = -9999
        tifffile.imwrite(f"in/{seed}.tif" if seed < 6 else "new.tif", image[0], extratags=[(42113, "s", 0, "-9999")])
    run("train segment in --targets masks --out run --steps 20 --levels fixed")
    run("export run model.zip"), run("predict run new.tif --out out --probabilities")
    package, expected = Package(), read_pages("out/new.tif")[0]
    found = np.where(image == -9999, np.nan, package.predict(image))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def network(middle, size=(32, 32), **options):
    b = cg.Builder("cpu", seed=0)
    x = b.input((2, 1, *size))
    net = cg.Network(x, b.conv(2, 3, padding=1)(middle(b, b.conv(4, 3, padding=1)(x))), loss="cross_entropy")
    net.init_hidden_layers()
    net.set_scalars(**options)
    net.save("net.safetensors")


def halved(b, h):
    return b.add()(h, b.deconv(4, 4, stride=4)(b.conv(4, 4, stride=4)(h)))


@pytest.mark.parametrize(
    ("middle", "size", "halo", "note"),
    [
        (halved, {"min": 20, "step": 4}, 8, "near an image's edge"),
        (lambda b, h: b.instance_norm()(halved(b, h)), {"min": 16, "step": 4}, 0, "sees the whole image"),
        (lambda b, h: b.add()(h, b.reshape((4, 32, 32))(b.dense(4096)(b.pool(16)(h)))), 32, 0, "takes only 32x32"),
    ],
)
def test_sizes_and_halo_follow_from_the_network(run, middle, size, halo, note):
    network(middle, forward=(3, 0))
    assert note in run("export net.safetensors model.zip --pixels uint8") and note.encode() in packed("README.md")
    package, image = Package(), picture(9, "uint8", size=(32, 32) if size == 32 else SIZE)
    assert package.axes[2].model_dump()["size"] == size and package.halo == [halo, halo]
    package.assert_gives(predicted(run, image, "--probabilities", "net.safetensors"), image, 1e-4, tiles=5 * bool(halo))


def test_without_a_halo_small_images_are_taken(run):
    said = run(f"export {VERSION_1} model.zip --pixels uint8 --halo 0")
    assert "may show seams" in said and "edges" not in said
    package, image = Package(), picture(9, "uint8", size=(18, 26))
    assert package.halo == [0, 0]
    package.assert_gives(predicted(run, image, "--probabilities", VERSION_1), image, 1e-4, tiles=0)


def test_a_flat_part_of_an_image_is_not_taken_for_a_mirrored_edge(run):
    network(halved)
    run("export net.safetensors model.zip --pixels uint8")
    image = picture(9, "uint8", size=SIZE)
    image[:, 12:-12] = image[:, :1]  # flat along y
    Package().assert_gives(predicted(run, image, "--probabilities", "net.safetensors"), image, 1e-4)


def test_a_far_reaching_network_still_takes_small_volumes(run):
    network(lambda b, h: b.conv(2, 3, dilation=40, padding=40)(h), (8, 8, 8))
    assert "below --halo 42" in run("export net.safetensors model.zip --pixels uint8")
    package = Package()
    assert package.halo == [16] * 3 and package.axes[2].size.min == 33


def test_an_example_is_published_only_when_asked_for_and_sets_the_scale(run):
    pictures("uint8")
    run("train denoise in --out run --steps 10")
    assert "made up" in run("export run model.zip")
    image = picture(9, "uint8", size=(128, 128)).astype(np.uint16)  # taken by its stored values
    expected = predicted(run, image)
    assert "hold pixels of new.tif" in run("export run model.zip --example new.tif")
    np.testing.assert_array_equal(np.load(io.BytesIO(packed("test_input.npy")))[0], image)
    Package().assert_gives(expected, image, 0.51, tiles=0)


def test_credits_are_the_user_s_and_by_default_there_are_none(run, command):
    said = run(f"export {VERSION_1} model.zip --pixels uint8")
    assert all(f"({option})" in said for option in ("--name", "--author", "--license", "--cite"))
    assert not any(word in packed("rdf.yaml") for word in (b"authors", b"license", b"cite", b"http", b"/"))
    authors, description = ["Zoë: [a], #b", "null"], "*it*: {finds} 'discs'"
    credits = ["--name", "Discs (2)", "--license", "CC-BY-4.0", "--cite", "10.1000/182", "--description", description]
    credits += [word for name in authors for word in ("--author", name)]
    outcome = command("export", VERSION_1, "model.zip", "--pixels", "uint8", *credits)
    assert outcome.status == 0 and "By default" not in outcome.out
    found = Package().described
    assert (found.name, found.license, found.description) == ("Discs (2)", "CC-BY-4.0", description)
    assert [each.name for each in found.authors] == authors and found.cite[0].doi == "10.1000/182"


@pytest.mark.parametrize(
    ("option", "value", "complaint"),
    [
        ("--name", "a:b", "5 to 128"),
        ("--name", " ", "one line of text"),
        ("--author", "a/b", "without a slash"),
        ("--license", "README.md", "SPDX"),
        ("--cite", "a paper", "DOI"),
        ("--description", "x" * 2000, "1,024"),
        ("--example", "absent.png", "absent.png"),
    ],
    ids=lambda text: text[:16],
)
def test_a_failure_keeps_the_file_before_it(run, command, option, value, complaint):
    Path("model.zip").write_text("earlier")
    pixels = ["--pixels", "uint8"] * (option != "--example")
    outcome = command("export", VERSION_1, "model.zip", *pixels, option, value)
    assert outcome.status and complaint in outcome.err
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("model.zip", "earlier")]
