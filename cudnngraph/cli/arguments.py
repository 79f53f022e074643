"""Arguments that several commands take."""

import argparse
from pathlib import Path

from ..backends.registry import DEVICE_NAMES, is_device_name
from ..core import checks
from ..core.errors import ArgumentError


def add_device(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--device", type=_device, default="auto", help=f"{DEVICE_NAMES} (default: auto)")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model file, or a folder with model.safetensors")


def size(text: str) -> int:
    try:
        return checks.byte_count("it", text)
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(error) from None


def _device(text: str) -> str:
    if not is_device_name(text):
        raise argparse.ArgumentTypeError(f"it must be one of {DEVICE_NAMES}, not {text!r}.")
    return text
