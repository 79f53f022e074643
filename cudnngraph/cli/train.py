"""Train a ready-made network on a folder of images."""

import argparse
from pathlib import Path

from ..tasks import restore
from ..tasks.asking import TASKS, Asked
from ..tasks.budget import DEFAULT_MINUTES
from ..tasks.options import LEVELS
from . import arguments

DTYPES = ("float32", "bfloat16", "float16", "float64")
IMAGES = "a folder of PNG, JPEG, TIFF or NIfTI images"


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
    arguments.add_ignore(segment)
    instances = _add_task(tasks, "instances", "Give every object a number.", "IMAGES", IMAGES)
    about_labels = "masks with 0 as the background, and a number for each object"
    instances.add_argument("--targets", metavar="LABELS", type=Path, required=True, help=about_labels)
    arguments.add_ignore(instances)
    _add_task(tasks, "autoencode", "Rebuild images from a small code.", "IMAGES", IMAGES)
    _add_task(tasks, "classify", "Give every image a class.", "DATA", "a folder of class folders, or of IDX files")
    about_levels = "scale each image by its own levels (the default with masks), or all by the training set's"
    about_start = "start from this run folder, model file or ONNX file"
    about_dtype = "the precision of the activations (default: bfloat16 on a GPU that has it, else float32)"
    about_validation = "validate on these images, and train on all the others (default: a twentieth of the images)"
    about_their_targets = "the targets of the --validation images (default: those in --targets)"
    for name, task in tasks.choices.items():
        arguments.add_axes(task)
        task.add_argument("--upright", action="store_true", help="never flip or turn, for classes that differ by side")
        task.add_argument("--levels", choices=LEVELS, help=about_levels)
        task.add_argument("--dtype", choices=DTYPES, help=about_dtype)
        task.add_argument("--from", dest="from_", metavar="MODEL", type=Path, help=about_start)
        task.add_argument("--validation", metavar="IMAGES", type=Path, help=about_validation)
        if "three_d" in TASKS[name]:
            task.add_argument("--3d", dest="three_d", action="store_true", help="train a 3-D network on volumes")
        if "targets" in TASKS[name]:
            task.add_argument("--validation-targets", metavar="FOLDER", type=Path, help=about_their_targets)


def run(options: argparse.Namespace) -> None:
    Asked(**{name: value for name, value in vars(options).items() if name not in ("command", "failures")}).train()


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
    about_batch = "the samples of a step, in all processes together (default: chosen for the task and device)"
    about_seed = "the seed of the weights, the validation split and the crops (default: 0)"
    parser.add_argument("--batch", metavar="N", type=arguments.count, help=about_batch)
    parser.add_argument("--seed", metavar="N", type=arguments.seed, help=about_seed)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint in RUN")
    parser.add_argument("--distributed", action="store_true", help="train in all the processes that mpiexec started")
    arguments.add_device(parser)
    return parser
