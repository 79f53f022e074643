"""The run folder: stopping, resuming, and what is refused before training starts."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import cudnngraph as cg
from cudnngraph.tasks import run_folder
from cudnngraph.tasks.budget import Budget
from tests.tasks.scenes import discs, folder_of, scene, scenes, stripes


@pytest.fixture
def images(tmp_path):
    return scenes(tmp_path / "images")


def logged(folder, column):
    return [float(row[column]) for row in csv.DictReader((folder / "log.csv").read_text().splitlines())]


def model_bytes(folder):
    return (folder / "model.safetensors").read_bytes()


def signal_at_step(monkeypatch, step, number):
    rate_factor = Budget.rate_factor

    def signalling(self, steps, seconds):
        if steps == step - 1:
            signal.raise_signal(number)
        return rate_factor(self, steps, seconds)

    monkeypatch.setattr(Budget, "rate_factor", signalling)


@pytest.mark.parametrize(
    ("task", "number"),
    [
        ("denoise", signal.SIGINT),
        ("blind", signal.SIGTERM),
        ("segment", signal.SIGINT),
        ("classify", signal.SIGINT),
        ("instances", signal.SIGINT),
        ("volumes", signal.SIGINT),
    ],
)
def test_a_stopped_run_resumes_to_the_same_file(quick, succeed, images, tmp_path, monkeypatch, task, number):
    for upright in (0, 1):
        folder_of(tmp_path / f"classes/{upright}", (stripes(seed, upright) for seed in range(5)))
    masks = folder_of(tmp_path / "masks", (discs(seed).astype(np.uint8) for seed in range(6)))
    cg.write_image(tmp_path / "stack.tif", np.array([[discs(seed)] for seed in range(9)]))
    line = {
        "instances": ["instances", images, "--targets", masks],
        "volumes": ["segment", tmp_path / "stack.tif", "--targets", tmp_path / "stack.tif", "--3d"],
        "denoise": ["denoise", images],
        "blind": ["denoise", images, "--self-supervised"],
        "segment": ["segment", images, "--targets", masks],
        "classify": ["classify", tmp_path / "classes"],
    }[task]
    succeed("train", *line, "--out", tmp_path / "whole", "--steps", 10, "--seed", 3)
    with monkeypatch.context() as patch:
        signal_at_step(patch, 7, number)
        assert "saved at step 7" in succeed("train", *line, "--out", tmp_path / "broken", "--steps", 10, "--seed", 3)
    assert "resumed at step 7" in succeed("train", *line, "--out", tmp_path / "broken", "--resume")
    assert model_bytes(tmp_path / "broken") == model_bytes(tmp_path / "whole")
    assert logged(tmp_path / "broken", "step") == [5, 7, 10]


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_file_and_draws_its_pictures(images, tmp_path):
    def start(name, *more):
        line = ["train", "denoise", images, "--out", tmp_path / name, "--steps", 200, "--device", "cpu", *more]
        environment = os.environ | {"CUDNNGRAPH_CACHE_DIR": str(tmp_path / f"cache of {name}")}
        command = [sys.executable, "-m", "cudnngraph", *map(str, line)]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)

    assert start("whole").wait() == 0
    doomed = start("killed")
    while doomed.poll() is None and not (
        (tmp_path / "killed/log.csv").exists() and logged(tmp_path / "killed", "step")[1:]
    ):
        time.sleep(0.01)
    doomed.kill()
    assert doomed.wait() == -signal.SIGKILL
    assert start("killed", "--resume").wait() == 0
    assert model_bytes(tmp_path / "killed") == model_bytes(tmp_path / "whole")
    assert logged(tmp_path / "killed", "step") == list(range(20, 201, 20))
    for name in ("curves.png", "samples.png"):
        assert np.asarray(Image.open(tmp_path / "killed" / name).convert("L")).std() > 10


@pytest.mark.usefixtures("quick")
class TestQuickly:
    def test_a_timed_run_says_its_budget_and_spends_it(self, succeed, images, tmp_path):
        assert "Budget: 0.005 minutes" in succeed("train", "denoise", images, "--out", tmp_path, "--minutes", 0.005)
        assert logged(tmp_path, "seconds")[-1] >= 0.3
        before = model_bytes(tmp_path)
        assert "has spent its budget" in succeed("train", "denoise", images, "--out", tmp_path, "--resume")
        assert model_bytes(tmp_path) == before

    def test_epochs_count_crops_and_a_larger_budget_goes_on(self, succeed, images, tmp_path):
        succeed("train", "denoise", images, "--out", tmp_path, "--epochs", 2, "--batch", 5)
        assert logged(tmp_path, "step")[-1] == 2 * 5 * 4 / 5  # five images of four crops
        succeed("train", "denoise", images, "--out", tmp_path, "--steps", 11, "--resume")
        assert logged(tmp_path, "step") == [4, 8, 11]

    def test_a_log_that_ran_ahead_of_the_model_is_cut_back(self, succeed, images, tmp_path):
        succeed("train", "denoise", images, "--out", tmp_path, "--steps", 2)
        with (tmp_path / "log.csv").open("a") as log:
            log.write("3,9,9,9,9\n")
        succeed("train", "denoise", images, "--out", tmp_path, "--steps", 4, "--resume")
        assert logged(tmp_path, "step") == [1, 2, 4]

    def test_one_image_is_enough(self, succeed, tmp_path):
        out = succeed("train", "autoencode", scenes(tmp_path / "one", 1), "--out", tmp_path, "--steps", 2)
        assert "validates on what it trains on" in out

    @pytest.mark.parametrize(
        ("line", "complaint"),
        [
            ("denoise", "--resume"),
            ("autoencode --resume", "task was denoise"),
            ("denoise --resume --sigma 30", "--sigma was 25"),
            ("denoise --resume --self-supervised", "--self-supervised was False"),
            ("denoise --resume --batch 3", "--batch was 4"),
            ("denoise --resume --seed 1", "--seed was 0"),
        ],
    )
    def test_a_run_is_not_overwritten_or_resumed_as_another(self, command, succeed, images, tmp_path, line, complaint):
        succeed("train", "denoise", images, "--out", tmp_path, "--steps", 1)
        before, (task, *flags) = model_bytes(tmp_path), line.split()
        status, _, err = command("train", task, images, "--out", tmp_path, "--steps", 2, "--device", "cpu", *flags)
        assert status == 1 and complaint in err and model_bytes(tmp_path) == before

    def test_changed_images_are_noticed(self, command, succeed, images, tmp_path):
        succeed("train", "denoise", images, "--out", tmp_path, "--steps", 1)
        cg.write_image(images / "2.png", scene(99))
        status, _, err = command("train", "denoise", images, "--out", tmp_path, "--resume", "--device", "cpu")
        assert status == 1 and "other images" in err

    def test_a_run_inside_the_image_folder_is_not_taken_for_images(self, succeed, images):
        succeed("train", "denoise", images, "--out", images / "run", "--steps", 1)
        succeed("train", "denoise", images, "--out", images / "run", "--steps", 2, "--resume")
        for _ in range(2):
            assert "Wrote 6 files" in succeed("predict", images / "run", images, "--out", images / "results")

    def test_twelve_bits_keep_their_range(self, command, succeed, tmp_path):
        def coded(white):
            return [np.rint(white * scene(seed)).astype(np.uint16) for seed in range(3)]

        bright, dim = (folder_of(tmp_path / str(white), coded(white)) for white in (4095, 1000))
        succeed("train", "denoise", bright, "--out", tmp_path / "run", "--steps", 1)
        assert json.loads(succeed("evaluate", tmp_path / "run", dim, "--json"))["range"] == pytest.approx(4095 / 65535)
        assert "range of 4095 in stored values" in succeed("evaluate", tmp_path / "run", dim)
        cg.write_image(bright / "overview.png", scene(0), dtype="uint8")
        assert "overview.png" in command("train", "denoise", bright, "--out", tmp_path / "odd", "--steps", 1).err

    def test_two_processes_cannot_share_a_folder(self, command, images, tmp_path):
        with run_folder.claimed(tmp_path, resume=False):
            status, _, err = command("train", "denoise", images, "--out", tmp_path, "--steps", 1)
        assert status == 1 and "another process" in err


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("denoise empty", "empty"),
        ("denoise absent", "absent"),
        ("denoise corrupt", "corrupt/3.png"),
        ("denoise nan", "nan/0.tif"),
        ("denoise images --resume", "no run to resume"),
        ("denoise images --targets few", "5.png"),
        ("segment images --targets small", "images/0.png is 32x32, but small/0.png is 20x30"),
        ("classify images", "subfolder"),
        ("classify parts", "not classes"),
        ("classify lone", 'only the class "cat"'),
    ],
)
def test_bad_data_gets_one_line_before_training(command, images, tmp_path, monkeypatch, line, named):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (scenes(tmp_path / "corrupt") / "3.png").write_bytes((images / "3.png").read_bytes()[:70])
    folder_of(tmp_path / "nan", [np.full((32, 32), np.nan)], ".tif", dtype="float32")
    scenes(tmp_path / "few", 5)
    for name in ("lone/cat", "parts/train/cat", "parts/test/cat"):
        scenes(tmp_path / name, 2)
    folder_of(tmp_path / "small", (discs(seed, (30, 20)).astype(np.uint8) for seed in range(6)))
    status, out, err = command("train", *line.split(), "--out", "run")
    assert (status, out) == (1, "") and named in err and err.count("\n") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("denoise x --sigma 0", "--sigma"),
        ("denoise x --sigma 5 --self-supervised", "not allowed with"),
        ("denoise x --steps 1.5", "--steps"),
        ("denoise x --minutes nan", "--minutes"),
        ("denoise x --steps 5 --epochs 1", "not allowed with"),
        ("denoise x --seed -1", "--seed"),
        ("segment x", "--targets"),
        ("autoencode x --sigma 5", "--sigma"),
    ],
)
def test_wrong_flags(command, line, complaint):
    status, _, err = command("train", *line.split(), "--out", "run")
    assert status == 2 and complaint in err.splitlines()[-1]


@pytest.mark.slow
def test_ranks_give_one_process_s_weights_and_resume_as_another_number(succeed, images, tmp_path):
    from tests.distributed.launch import run_ranks

    def line(name, steps):
        return ["train", "autoencode", images, "--out", tmp_path / name, "--batch", 3, "--steps", steps]

    def in_ranks(count, *arguments):
        arguments = ["-m", "cudnngraph", *map(str, arguments), "--distributed", "--device", "cpu"]
        return run_ranks(count, arguments, capture_output=True, text=True)

    def assert_alike():
        one, several = (safetensors.numpy.load_file(tmp_path / name / "model.safetensors") for name in ("one", "many"))
        for name in (name for name in one if ":" not in name):
            assert np.linalg.norm(several[name] - one[name]) <= 1e-3 * np.linalg.norm(one[name]), name
        np.testing.assert_allclose(*(logged(tmp_path / name, "val_loss") for name in ("one", "many")), rtol=1e-4)

    succeed(*line("one", 5))
    done = in_ranks(2, *line("many", 5))
    assert done.returncode == 0 and done.stdout.count("Budget") == 1, done.stderr
    assert_alike()

    succeed(*line("one", 8), "--resume")
    done = in_ranks(4, *line("many", 8), "--resume")  # one of them has no sample
    assert done.returncode == 0, done.stderr
    assert_alike()

    refused = in_ranks(2, *line("many", 8))  # by rank 0 alone
    assert refused.returncode != 0 and "already has a run" in refused.stderr
