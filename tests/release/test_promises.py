"""What every later release owes to this one: its names, and its files.

The files in version1/ and version2/ are never written again. A new format gets a folder of its own, and a migration.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import cudnngraph as cg
from cudnngraph.cli import main
from cudnngraph.data.images import read_pages
from tests.release import surface

HERE = Path(__file__).parent
MODELS = {  # the names of the inputs and the targets in expected.safetensors
    "version1": (["x", "mask"], ["x", "labels"]),
    "version2/layers": (["x"], ["x", "labels", None]),
    "version2/volume": (["x"], ["labels", "mask"]),
    "version2/from_torch": (["x", "time"], ["x"]),
}
RUNS = {  # how each was trained, and how its expected result was predicted
    "version1/segmenting": ("segment images --targets masks", ""),
    "version2/segmenting": ("segment images --targets masks", "--probabilities"),
    "version2/volumes": ("segment images --targets masks", "--probabilities"),
    "version2/counting": ("instances images --targets masks", ""),
    "version2/denoising": ("denoise images --self-supervised", ""),
}


def test_the_public_surface_is_as_recorded():
    """Lines may be added to the record, and a line may gain optional arguments. Nothing else may change."""
    assert list(surface.lines()) == surface.RECORD.read_text().splitlines()


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in (Path(__file__).parents[2] / "docs/reference").glob("*.md"))
    assert sorted(re.findall(r"^::: cudnngraph\.(\w+)$", pages, re.MULTILINE)) == sorted(cg.__all__)


@pytest.mark.filterwarnings("ignore:.*was tuned on")
@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_and_trains_on(name, device):
    net = cg.load(HERE / name / "model.safetensors", device)
    known = safetensors.numpy.load_file(HERE / name / "expected.safetensors")
    x, targets = ([key and known[key] for key in keys] for keys in MODELS[name])
    for index, y in enumerate(net.predict(x)):
        np.testing.assert_allclose(y, known[f"y{index}"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose([float(net.train_step(x, targets)) for _ in range(3)], known["losses"], rtol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_folder_predicts_and_resumes(name, tmp_path, monkeypatch):
    shutil.copytree(HERE / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (task, options), (expected,) = RUNS[name], Path("expected").iterdir()

    def command(line):
        assert main([*line.split(), "--device", "cpu"]) == 0

    command(f"predict run images --out out {options}")
    np.testing.assert_allclose(read_pages(Path("out", expected.name)), read_pages(expected), rtol=0, atol=1e-4)
    rows = Path("run/log.csv").read_text().splitlines()
    step = int(rows[-1].split(",")[0]) + 1
    command(f"train {task} --out run --resume --steps {step}")
    *kept, added = Path("run/log.csv").read_text().splitlines()
    assert kept == rows and added.startswith(f"{step},")
