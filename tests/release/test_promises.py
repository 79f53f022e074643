"""What every later release owes to this one: its names, and its files.

The files in version1/ are never written again. A new format gets a folder of its own, and a migration.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import cudnngraph as cg
from cudnngraph.cli import main
from tests.release import surface

VERSION_1 = Path(__file__).with_name("version1")


def test_the_public_surface_is_as_recorded():
    """Lines may be added to the record, and a line may gain optional arguments. Nothing else may change."""
    assert list(surface.lines()) == surface.RECORD.read_text().splitlines()


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in (Path(__file__).parents[2] / "docs/reference").glob("*.md"))
    assert sorted(re.findall(r"^::: cudnngraph\.(\w+)$", pages, re.MULTILINE)) == sorted(cg.__all__)


@pytest.mark.filterwarnings("ignore:.*was tuned on")
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_version_1_model_predicts_and_trains_on(device):
    net = cg.load(VERSION_1 / "model.safetensors", device)
    known = safetensors.numpy.load_file(VERSION_1 / "expected.safetensors")
    x, targets = [known["x"], known["mask"]], [known["x"], known["labels"]]
    for index, y in enumerate(net.predict(x)):
        np.testing.assert_allclose(y, known[f"y{index}"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose([float(net.train_step(x, targets)) for _ in range(3)], known["losses"], rtol=1e-4)


def test_a_version_1_run_folder_predicts_and_resumes(tmp_path):
    shutil.copytree(VERSION_1 / "segmenting", tmp_path, dirs_exist_ok=True)

    def command(line):
        assert main([*line.format(tmp_path).split(), "--device", "cpu"]) == 0

    command("predict {0}/run {0}/images --out {0}/out")
    np.testing.assert_array_equal(*(cg.read_mask(tmp_path / name / "0.png") for name in ("out", "expected")))
    rows = (tmp_path / "run/log.csv").read_text().splitlines()
    command("train segment {0}/images --targets {0}/masks --out {0}/run --resume --steps 41")
    *kept, added = (tmp_path / "run/log.csv").read_text().splitlines()
    assert kept == rows and added.startswith("41,")
