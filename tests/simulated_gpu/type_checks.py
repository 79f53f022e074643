"""Passes a driver call's arguments through cuda-python's own conversions, without reaching a GPU."""

import functools
import importlib
from contextlib import suppress

from tests.simulated_gpu.state import Violation

_accepted: set[tuple] = set()


@functools.cache
def bindings():
    return importlib.import_module("cuda.bindings.driver")


@functools.cache
def _has_real_gpu() -> bool:
    try:
        return bindings().cuInit(0)[0] == bindings().CUresult.CUDA_SUCCESS
    except RuntimeError:
        return False


def _kind(argument: object) -> object:
    """All that the conversions can tell apart, so that each kind of call is tried once."""
    if type(argument) is int:
        return argument < 0, argument.bit_length()
    if isinstance(argument, tuple):
        return tuple(map(_kind, argument))
    return argument if isinstance(argument, type) else type(argument)


def _defused(argument: object) -> object:
    """A handle as the null one of its type: even a driver with no GPU would follow a made-up one."""
    return type(argument)(0) if hasattr(argument, "getPtr") else argument


def check_arguments(function: str, arguments: tuple) -> None:
    key = (function, _kind(arguments))
    if key in _accepted or _has_real_gpu():  # a working driver would act on the call
        return
    try:
        with suppress(RuntimeError):  # no driver, which the bindings notice only after converting
            getattr(bindings(), function)(*map(_defused, arguments))
    except (TypeError, ValueError, OverflowError) as error:
        raise Violation(f"cuda-python refuses the arguments: {error}") from error
    _accepted.add(key)
