"""Score a model: PSNR and SSIM, IoU for each class, or accuracy."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from ..core.wording import table
from ..tasks.evaluating import Record, evaluate
from ..tasks.options import Options
from ..tasks.trained import open_trained
from . import arguments

COLUMNS = {"input_psnr": ("input PSNR", ".2f"), "psnr": ("PSNR", ".2f"), "ssim": ("SSIM", ".4f")}
SHOWN_IMAGES = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("images", metavar="IMAGES", type=Path, help="the images, or a classifier's class folders")
    truth = parser.add_mutually_exclusive_group()
    truth.add_argument("--targets", metavar="FOLDER", type=Path, help="the clean images, or the masks")
    about_sigma = "the images are clean: add this much noise for a denoiser (default: as in training)"
    truth.add_argument("--sigma", metavar="S", type=arguments.positive, help=about_sigma)
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments.add_axes(parser)
    arguments.add_ignore(parser)
    arguments.add_device(parser)


def run(options: argparse.Namespace) -> None:
    model, how = open_trained(options.model, options.device), Options(options.axes, options.ignore)
    record = evaluate(model, options.images, options.targets, options.sigma, how, options.failures)
    print(json.dumps(_finite(record), indent=2) if options.json else _text(record))


def _text(record: Record) -> str:
    count = f"{record['images']:,} image{'s' * (record['images'] > 1)}"
    if "iou" in record:
        rows = [(name, _share(iou), _share(record["dice"][name])) for name, iou in record["iou"].items()]
        text = table([("class", "IoU", "Dice by image"), *rows, ("mean", _share(record["mean_iou"]), "")], "<>>")
        return f"{text}\n{record['accuracy']:.2%} of the pixels of {count} are right."
    if "found" in record:
        text = table([("IoU", "accuracy"), *((key, _share(each)) for key, each in record["accuracy"].items())], "<>")
        text += "\nAccuracy is matched / (matched + missed + false), where a match needs that IoU."
        return f"{text}\nIt found {record['found']:,} objects in {count}, where the masks have {record['objects']:,}."
    if "per_class" in record:
        shares = [(name, f"{share:.2%}") for name, share in record["per_class"].items()]
        return table([("class", "accuracy"), *shares, (f"all {count}", f"{record['accuracy']:.2%}")], "<>")
    return _image_table(record, f"mean of {count}")


def _share(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.4f}"


def _image_table(record: Record, total: str) -> str:
    columns = {key: column for key, column in COLUMNS.items() if key in record}

    def row(name: str, figures: Record) -> list[str]:
        return [name, *(format(figures[key], style) for key, (_, style) in columns.items())]

    shown = record["per_image"] if record["images"] <= SHOWN_IMAGES else []
    rows = [row(each["file"] + (f", page {each['page']}" if "page" in each else ""), each) for each in shown]
    headings = ["image", *(heading for heading, _ in columns.values())]
    noise = f" Noise of sigma {record['sigma']:g} was added." if record["sigma"] else ""
    text = table([headings, *rows, row(total, record)], "<" + ">" * len(columns))
    span = f"{stored:.6g} in stored values" if (stored := record["stored_range"]) else f"{record['range']:.4g}"
    return f"{text}\nPSNR is in dB, for a range of {span}.{noise}"


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
