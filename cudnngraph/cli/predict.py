"""Apply a model to images of any size."""

import argparse
from pathlib import Path

from ..core.errors import ArgumentError
from ..core.wording import printable, table
from ..tasks import predicting
from ..tasks.measuring import OBJECTS_FILE
from ..tasks.trained import Classifier, Finder, Segmenter, open_trained
from . import arguments

SHOWN_ROWS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("inputs", metavar="INPUT", type=Path, nargs="+", help="an image, or a folder of them")
    parser.add_argument("--out", metavar="FOLDER", type=Path, required=True, help="where the results go")
    parser.add_argument("--probabilities", action="store_true", help="write a TIFF with a channel for each class")
    parser.add_argument("--augment", action="store_true", help="take the mean over the flips and turns of training")
    arguments.add_axes(parser)
    arguments.add_device(parser)


def run(options: argparse.Namespace) -> None:
    model = open_trained(options.model, options.device)
    if options.probabilities and not isinstance(model, Segmenter):
        raise ArgumentError("--probabilities is for models that segment. Leave it out.")
    if options.augment:
        model.augment()
    files = options.inputs, options.out, options.axes, options.failures
    if isinstance(model, Classifier):
        if len(rows := predicting.write_classes(model, *files)) > 1:
            print(table(rows[: SHOWN_ROWS + 1], "<><>"), *["..."] * (len(rows) > SHOWN_ROWS + 1), sep="\n")
            print(printable(f"Wrote {options.out / predicting.CLASSES_FILE}"))
    elif written := predicting.write_images(model, *files, options.probabilities):
        print(
            printable(f"Wrote {written[0]}" if len(written) == 1 else f"Wrote {len(written):,} files to {options.out}")
        )
        if isinstance(model, Finder) and not options.probabilities:
            print(printable(f"Each object has a row in {options.out / OBJECTS_FILE}"))
