"""Show a model's layers, shapes, parameters, receptive field and planned memory."""

import argparse

from ..modules import saved
from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_device(parser)


def run(options: argparse.Namespace) -> None:
    print(saved.untuned(options.model, options.device).summary())
