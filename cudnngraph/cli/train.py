"""Train a ready-made network on a folder of images."""

import argparse
import warnings
from pathlib import Path

from ..tasks import restore
from ..tasks.budget import DEFAULT_MINUTES, Budget
from ..tasks.classify import Classify
from ..tasks.job import Job
from ..tasks.run import train
from ..tasks.segment import Segment
from ..tasks.starting import Request
from ..training.ranks import ALONE, world
from . import arguments

IMAGES = "a folder of PNG, JPEG or TIFF images"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tasks = parser.add_subparsers(dest="task", required=True, metavar="TASK")
    parser.epilog = "Each task takes --device and a budget. See, for example: cudnngraph train denoise --help"

    noise = _add_task(tasks, "denoise", "Remove noise.", "IMAGES", IMAGES).add_mutually_exclusive_group()
    noise.add_argument(
        "--sigma",
        type=arguments.positive,
        help=f"the images are clean: add Gaussian noise, in 255ths of their range (default: {restore.DEFAULT_SIGMA:g})",
    )
    noise.add_argument("--targets", metavar="CLEAN", type=Path, help="the images are noisy, and these are clean")
    noise.add_argument("--self-supervised", action="store_true", help="the images are noisy, and none is clean")

    segment = _add_task(tasks, "segment", "Give every pixel a class.", "IMAGES", IMAGES)
    segment.add_argument("--targets", metavar="MASKS", type=Path, required=True, help="masks, named as the images are")
    _add_task(tasks, "autoencode", "Rebuild images from a small code.", "IMAGES", IMAGES)
    _add_task(tasks, "classify", "Give every image a class.", "DATA", "a folder with one for each class, or IDX files")


def run(options: argparse.Namespace) -> None:
    ranks = world() if options.distributed else ALONE
    first = ranks.rank == 0
    if not first:
        warnings.simplefilter("ignore")
    amounts = {unit: getattr(options, unit) for unit in ("minutes", "steps", "epochs")}
    budget = next((Budget(unit, amount) for unit, amount in amounts.items() if amount), None)  # type: ignore[arg-type]
    request = Request(options.out, options.device, budget, options.batch, options.seed, options.resume)
    with ranks.failing_together():
        train(lambda: _job(options, first), request, ranks, lambda line: print(line, flush=True) if first else None)


def _add_task(
    tasks: "argparse._SubParsersAction[argparse.ArgumentParser]", name: str, purpose: str, data: str, about_data: str
) -> argparse.ArgumentParser:
    parser = tasks.add_parser(name, help=purpose, description=purpose)
    parser.add_argument("images", metavar=data, type=Path, help=about_data)
    parser.add_argument("--out", metavar="RUN", type=Path, required=True, help="the folder for the model and its log")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument(
        "--minutes", metavar="M", type=arguments.positive, help=f"train for this long (default: {DEFAULT_MINUTES})"
    )
    budget.add_argument("--steps", metavar="N", type=arguments.count, help="train for N steps, repeatably")
    budget.add_argument("--epochs", metavar="N", type=arguments.count, help="go through the images N times, repeatably")
    parser.add_argument("--batch", metavar="N", type=arguments.count, help="samples a step, in all processes together")
    parser.add_argument("--seed", metavar="N", type=arguments.seed, help="for weights, split and crops (default: 0)")
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint in RUN")
    parser.add_argument("--distributed", action="store_true", help="train in all the processes that mpiexec started")
    arguments.add_device(parser)
    return parser


def _job(options: argparse.Namespace, show: bool) -> Job:
    if options.task == "segment":
        return Segment(options.images, options.targets, show)
    if options.task == "classify":
        return Classify(options.images, show)
    images = restore.images_in(options.images, getattr(options, "targets", None), "train", show)
    if options.task == "autoencode":
        return restore.Autoencode(images)
    if options.targets:
        return restore.DenoisePairs(images)
    if options.self_supervised:
        return restore.DenoiseBlind(images)
    return restore.DenoiseGaussian(images, options.sigma or restore.DEFAULT_SIGMA)
