"""Importing an optional package."""

import importlib
from types import ModuleType

from .errors import UnsupportedError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f'{purpose} needs {module}, which cannot be imported ({error}). In a clone, run: pip install ".[{extra}]"'
        ) from error
