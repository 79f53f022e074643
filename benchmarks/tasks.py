"""Train each task through the command line for a fixed time, and score it on images that it never saw.

Run nothing else meanwhile: the scores depend on how many steps fit in the time.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import cudnngraph as cg

SIGMA, PEAK, SMEAR = 25, 50, 5  # in 255ths, in counts, and in pixels of a row
ISBI_TRAINING, ISBI_TESTING = range(24), range(24, 30)
LARGE_SIDE = 10_000

Arguments = list[Any]
Setup = tuple[Arguments, Arguments, Callable[[dict[str, Any]], str]]  # for `train` and `evaluate`; the figure


def denoise(options: argparse.Namespace, scratch: Path) -> Setup:
    return (
        ["denoise", options.data / "train400", "--sigma", SIGMA],
        [options.data / "set12", "--sigma", SIGMA],
        lambda record: f"{record['psnr']:.2f} dB, SSIM {record['ssim']:.3f}",
    )


def white(clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return clean + random.normal(0, SIGMA / 255, clean.shape)


def poisson(clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return random.poisson(PEAK * clean) / PEAK


def smeared(clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
    noise = white(np.zeros_like(clean), random)
    return clean + sum(np.roll(noise, step, -1) for step in range(SMEAR)) / SMEAR**0.5


def self_supervised(spoil: Callable[..., np.ndarray], options: argparse.Namespace, scratch: Path) -> Setup:
    """Each image gets one draw of noise, and the clean one is never seen."""
    random = np.random.default_rng(0)
    for name in ("train400", "set12"):
        (scratch / name).mkdir()
        for path in sorted((options.data / name).glob("*.png")):
            cg.write_image(scratch / name / f"{path.stem}.tif", spoil(cg.read_image(path), random), dtype="float32")
    return (
        ["denoise", scratch / "train400", "--self-supervised"],
        [scratch / "set12", "--targets", options.data / "set12"],
        lambda record: f"{record['psnr']:.2f} dB, a gain of {record['psnr'] - record['input_psnr']:.2f}",
    )


def segment(options: argparse.Namespace, scratch: Path) -> Setup:
    for part, slices in (("training", ISBI_TRAINING), ("testing", ISBI_TESTING)):
        for kind in ("image", "label"):
            (scratch / part / kind).mkdir(parents=True)
            for index in slices:
                shutil.copy(options.data / "isbi2012" / kind / f"{index}.png", scratch / part / kind)
    return (
        ["segment", scratch / "training/image", "--targets", scratch / "training/label"],
        [scratch / "testing/image", "--targets", scratch / "testing/label"],
        lambda record: f"membrane IoU {record['iou']['0']:.3f}",
    )


def scribbles(options: argparse.Namespace, scratch: Path) -> Setup:
    """Every 40th row of ten images is labelled."""
    nuclei = options.data / "nuclei"
    for name in ("images", "strokes", "truth"):
        (scratch / name).mkdir()
    for path in sorted((nuclei / "train/masks").iterdir())[:10]:
        classes = np.uint8(1) + (cg.read_mask(path) > 0)
        cg.write_image(scratch / "strokes" / path.name, classes * (np.arange(len(classes)) % 40 == 20)[:, None])
        shutil.copy(nuclei / "train/images" / path.name, scratch / "images")
    for path in (nuclei / "test/masks").iterdir():
        cg.write_image(scratch / "truth" / path.name, np.uint8(1) + (cg.read_mask(path) > 0))
    return (
        ["segment", scratch / "images", "--targets", scratch / "strokes", "--ignore", 0],
        [nuclei / "test/images", "--targets", scratch / "truth"],
        lambda record: f"foreground IoU {record['iou']['2']:.3f}",
    )


def masked(folder: Path) -> Arguments:
    return [folder / "images", "--targets", folder / "masks"]


def instances(options: argparse.Namespace, scratch: Path) -> Setup:
    return (
        ["instances", *masked(options.data / "nuclei/train")],
        masked(options.data / "nuclei/test"),
        lambda record: f"accuracy {record['accuracy']['0.5']:.3f} at IoU 0.5",
    )


def volumes(options: argparse.Namespace, scratch: Path) -> Setup:
    return (
        ["segment", *masked(options.data / "volume/train"), "--3d"],
        masked(options.data / "volume/test"),
        lambda record: f"mean Dice {(record['dice']['1'] + record['dice']['2']) / 2:.3f}",
    )


def classify(options: argparse.Namespace, scratch: Path) -> Setup:
    return ["classify", options.fashion], [options.fashion], lambda record: f"{record['accuracy']:.2%}"


TASKS: dict[str, Callable[[argparse.Namespace, Path], Setup]] = {
    **{setup.__name__: setup for setup in (denoise, segment, scribbles, instances, volumes, classify)},
    "self-supervised": partial(self_supervised, white),
    "self-supervised-poisson": partial(self_supervised, poisson),
    "self-supervised-smeared": partial(self_supervised, smeared),
}


def command(*arguments: Any) -> tuple[str, float, int]:
    """What it printed, its seconds, and its peak of resident bytes."""
    start, line = time.monotonic(), [sys.executable, "-m", "cudnngraph", *map(str, arguments), "--device", "cpu"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(line)}")
    return printed, time.monotonic() - start, usage.ru_maxrss * 1024


def trained_row(name: str, minutes: float, options: argparse.Namespace) -> str:
    run = options.out / f"{name}-{minutes:g}"
    with tempfile.TemporaryDirectory() as scratch:
        training, scoring, figure = TASKS[name](options, Path(scratch))
        _, seconds, _ = command("train", *training, "--out", run, "--minutes", minutes)
        record = json.loads(command("evaluate", run, *scoring, "--json")[0])
    *_, last = csv.DictReader((run / "log.csv").read_text().splitlines())
    return f"| {name} | {minutes:g} | {seconds:.0f} | {int(last['step']):,} | {figure(record)} |"


def large_image(run: Path, options: argparse.Namespace) -> str:
    """Denoises one huge image, and looks for seams in a part that is small enough to go through whole."""
    part, margin = 2048, 256
    with tempfile.TemporaryDirectory() as scratch:
        folder, photograph = Path(scratch), cg.read_image(options.data / "set12/08.png")[0]
        noisy = photograph + np.random.default_rng(0).normal(0, SIGMA / 255, photograph.shape)
        pixels = np.resize(np.rint(255 * noisy.clip(0, 1)).astype(np.uint8), (LARGE_SIDE, len(noisy)))
        pixels = np.tile(pixels, (1, LARGE_SIDE // len(noisy) + 1))[:, :LARGE_SIDE]
        cg.write_image(folder / "large.tif", pixels)
        _, seconds, peak = command("predict", run, folder / "large.tif", "--out", folder / "out")
        tiled = cg.read_image(folder / "out/large.tif")[0, : part - margin, : part - margin]
    whole = cg.load(run / "model.safetensors", "cpu").predict(pixels[None, None, :part, :part] / np.float32(255))
    worst = 255 * np.abs(whole[0, 0, :-margin, :-margin].clip(0, 1) - tiled).max()
    return (
        f"{LARGE_SIDE:,} x {LARGE_SIDE:,} pixels took {seconds:.0f} s, and {(peak - 2 * pixels.nbytes) / 1e6:.0f} MB "
        f"beyond the two images. It is within {worst:.3f} grey levels of an untiled result; rounding makes 0.5."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tasks", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train400, set12, isbi2012, nuclei and volume")
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--only", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--minutes", nargs="+", type=float, default=[0.5, 10])
    parser.add_argument("--out", type=Path, default=Path("out/tasks"), help="for the run folders")
    parser.add_argument("--large", action="store_true", help="then apply the first denoiser to a huge image")
    options = parser.parse_args()
    print("| task | budget, min | whole command, s | steps | score |\n|---|--:|--:|--:|---|")
    for name in options.only:
        for minutes in options.minutes:
            print(trained_row(name, minutes, options), flush=True)
    if options.large:
        print(f"\n{large_image(options.out / f'denoise-{options.minutes[0]:g}', options)}")


if __name__ == "__main__":
    main()
