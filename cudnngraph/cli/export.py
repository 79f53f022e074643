"""Write a model as an ONNX file, or as a bioimage.io package."""

import argparse
import unicodedata
from pathlib import Path

from ..core.errors import ArgumentError
from ..core.wording import printable
from ..modules import saved
from ..system.extras import import_extra
from ..tasks.bioimage.units import TYPES
from . import arguments

DEFAULT_NAME = "cudnngraph model"
PACKAGE_OPTIONS = ("name", "description", "author", "license", "cite", "halo", "pixels", "example")
DEFAULTS = {"name": f'the name "{DEFAULT_NAME}"', "author": "no author", "license": "no licence", "cite": "no citation"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("file", metavar="FILE", type=_file, help="FILE.onnx, or FILE.zip for a bioimage.io package")
    arguments.add_device(parser)
    group = parser.add_argument_group("for a package")
    group.add_argument("--name", type=_text, help=f"as programs list it (default: {DEFAULT_NAME})")
    group.add_argument("--description", metavar="TEXT", type=_text, help="(default: what it takes and gives)")
    group.add_argument("--author", metavar="NAME", type=_text, action="append", help="once for each (default: none)")
    group.add_argument("--license", metavar="ID", type=_text, help="from SPDX, such as CC-BY-4.0 (default: none)")
    group.add_argument("--cite", metavar="DOI", type=_text, action="append", help="once for each (default: none)")
    about = "the pixels that a tile discards at each side (default: all that the network reaches, or 16 in 3-D)"
    group.add_argument("--halo", metavar="N", type=arguments.whole, help=about)
    images = group.add_mutually_exclusive_group()
    images.add_argument(
        "--pixels", choices=TYPES, help="the type of the images that it takes (default: as in training)"
    )
    about = "take images like this one, and publish a part of it as test input and cover (default: a made-up image)"
    images.add_argument("--example", metavar="IMAGE", type=Path, help=about)


def run(options: argparse.Namespace) -> None:
    if options.file.exists() and options.model.exists() and options.file.samefile(options.model):
        raise ArgumentError(f"{options.file} is the model itself. Name another file.")
    remarks = _package(options) if options.file.name.lower().endswith(".zip") else _onnx(options)
    print(*map(printable, [f"Wrote {options.file}", *remarks]), sep="\n")


def _onnx(options: argparse.Namespace) -> list[str]:
    if given := [name for name in PACKAGE_OPTIONS if getattr(options, name) is not None]:
        raise ArgumentError(f"--{given[0]} is for a bioimage.io package. Leave it out, or name a .zip file.")
    saved.untuned(options.model, options.device).export_onnx(options.file)
    return []


def _package(options: argparse.Namespace) -> list[str]:
    for module in ("bioimageio.spec", "onnx"):
        import_extra(module, "bioimageio", "Writing a bioimage.io package")
    from ..formats.bioimage import About
    from ..tasks.bioimage.packing import export

    credits = options.author or (), options.license, options.cite or ()
    about = About(options.name or DEFAULT_NAME, options.description or "", *credits)
    remarks = export(options.model, options.file, about, options.device, options.pixels, options.example, options.halo)
    if options.example:
        remarks.append(f"Its test input and cover hold pixels of {options.example}, for anyone who gets it to see.")
    else:
        remarks.append("Its test input and cover are made up. To publish an image of yours there, pass --example.")
    if defaults := [f"{text} (--{name})" for name, text in DEFAULTS.items() if not getattr(options, name)]:
        remarks.append(f"By default, it has {', '.join(defaults)}.")
    return remarks


def _file(text: str) -> Path:
    """The ending keeps a slip from writing over the model."""
    if not text.lower().endswith((".onnx", ".zip")):
        raise argparse.ArgumentTypeError(f"it must end in .onnx or .zip, not be {text!r}.")
    return Path(text)


def _text(text: str) -> str:
    if not text.strip() or any(unicodedata.category(each) in ("Cc", "Cs") for each in text):
        raise argparse.ArgumentTypeError(f"it must be one line of text, not {text!r}.")
    return text
