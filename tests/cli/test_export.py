import sys

import pytest

import cudnngraph as cg
from tests.numerics import assert_close, noise


@pytest.mark.slow
def test_a_run_folder_is_exported(command, saved, tmp_path):
    pytest.importorskip("onnx")
    net, file, x = saved(), tmp_path / "out.onnx", noise(1, 8, 9, 14)
    assert command("export", tmp_path, file, "--device", "reference") == (0, f"Wrote {file}\n", "")
    assert_close(cg.load_onnx(file, "reference").predict(x), net.predict(x))
    assert "the model itself" in command("export", file, file).err


def test_export_does_not_write_over_the_model(command, saved, tmp_path):
    saved()
    model = tmp_path / "model.safetensors"
    before, outcome = model.read_bytes(), command("export", model, model)
    assert outcome.status == 2
    assert "must end in .onnx or .zip" in outcome.err
    assert model.read_bytes() == before


@pytest.mark.parametrize("option", ["--name", "--description", "--author", "--license", "--cite", "--halo"])
def test_the_options_of_a_package_are_refused_for_onnx(command, saved, tmp_path, option):
    saved()
    outcome = command("export", tmp_path, tmp_path / "out.onnx", option, 0)
    assert outcome.status == 1 and f"{option} is for a bioimage.io package" in outcome.err
    assert not (tmp_path / "out.onnx").exists()


def test_a_package_names_the_extra_that_it_needs(command, saved, tmp_path, monkeypatch):
    saved()
    monkeypatch.setitem(sys.modules, "bioimageio.spec", None)
    outcome = command("export", tmp_path, tmp_path / "out.zip")
    assert outcome.status == 1 and "[bioimageio]" in outcome.err
