"""Arguments that several commands take."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..backends.registry import DEVICE_NAMES, is_device_name
from ..core import checks
from ..core.errors import ArgumentError
from ..tasks.options import parse_axes

Checked = TypeVar("Checked")


def add_device(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--device", type=_device, default="auto", help=f"{DEVICE_NAMES} (default: auto)")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run folder, a model file or an ONNX file")


def add_axes(parser: argparse.ArgumentParser) -> None:
    about = "the files' axes, such as ZYX or TCYX, if they do not name them or name them wrongly"
    parser.add_argument("--axes", type=partial(_checked, parse_axes), help=about)


def add_ignore(parser: argparse.ArgumentParser) -> None:
    about = 'the value in the masks, or the colour as #rrggbb, that means "not labelled"'
    parser.add_argument("--ignore", metavar="VALUE", type=_mask_value, help=about)


def size(text: str) -> int:
    return _checked(checks.byte_count, text)


def positive(text: str) -> float:
    return _checked(checks.positive, _number(text))


def count(text: str) -> int:
    return _checked(checks.integer, _number(text))


def whole(text: str) -> int:
    return _checked(partial(checks.integer, least=0), _number(text))


def seed(text: str) -> int:
    return _checked(partial(checks.integer, least=0, most=2**64 - 1), _number(text))


def _mask_value(text: str) -> int:
    if re.fullmatch("#[0-9a-fA-F]{6}", text):
        return int(text[1:], 16)
    return _checked(partial(checks.integer, least=-(2**63), most=2**64), _number(text))


def _number(text: str) -> float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _checked(check: Callable[[str, Any], Checked], value: Any) -> Checked:
    try:
        return check("it", value)
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(error) from None


def _device(text: str) -> str:
    if not is_device_name(text):
        raise argparse.ArgumentTypeError(f"it must be one of {DEVICE_NAMES}, not {text!r}.")
    return text
