"""Apply a model to images of any size."""

import argparse
from pathlib import Path

from ..core.wording import table
from ..tasks import predicting
from ..tasks.trained import Classifier, open_trained
from . import arguments

SHOWN_ROWS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("inputs", metavar="INPUT", type=Path, nargs="+", help="an image, or a folder of them")
    parser.add_argument("--out", metavar="FOLDER", type=Path, required=True, help="where the results go")
    arguments.add_device(parser)


def run(options: argparse.Namespace) -> None:
    model = open_trained(options.model, options.device)
    if isinstance(model, Classifier):
        rows = predicting.write_classes(model, options.inputs, options.out)
        print(table(rows[: SHOWN_ROWS + 1], "<><>"), *["..."] * (len(rows) > SHOWN_ROWS + 1), sep="\n")
        print(f"Wrote {options.out / predicting.CLASSES_FILE}")
    else:
        written = predicting.write_images(model, options.inputs, options.out)
        print(f"Wrote {written[0]}" if len(written) == 1 else f"Wrote {len(written):,} files to {options.out}")
