"""The command line: argument parsing and printing. Each command is a module with `add_arguments` and `run`."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from ..core.errors import Error
from ..core.version import VERSION
from . import doctor, evaluate, export, predict, summary, train, tune

COMMANDS = {
    "train": train,
    "predict": predict,
    "evaluate": evaluate,
    "summary": summary,
    "tune": tune,
    "export": export,
    "doctor": doctor,
}

FAILURE, INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Gives the exit status, except that argparse itself exits with 2 on wrong usage."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names need not be valid text
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *origin: _complain(f"warning: {message}")
        try:
            COMMANDS[options.command].run(options)
            sys.stdout.flush()
        except Error as error:
            _complain(str(error))
            return FAILURE
        except BrokenPipeError:  # the reader has had enough; Python would complain again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return FAILURE
        except KeyboardInterrupt:
            return INTERRUPTED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cudnngraph", description="Train a model on a folder of images, and use it.")
    parser.add_argument("--version", action="version", version=f"cudnngraph {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    return parser


def _complain(message: str) -> None:
    print(f"cudnngraph: {message}", file=sys.stderr)
