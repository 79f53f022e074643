"""The public surface as lines of text. `python -m tests.release.surface` records it in surface.txt."""

import argparse
import enum
import inspect
from pathlib import Path

import cudnngraph as cg
from cudnngraph import cli

RECORD = Path(__file__).with_name("surface.txt")
MADE_BY_OTHERS = ("Layer", "Parameter", "Tensor", "Value")  # their constructors are private
PLUMBING = (
    "rule",
    "state_arrays",
    "check_output",
    "check_target",
    "target_bounds",
    "target_for",
    "sum_sizes",
    "figure",
    "is_mean",
    "steps",
)  # between our packages, and not in the manual


def lines():
    for name in sorted(cg.__all__):
        yield from _describe(name, getattr(cg, name))
    yield from _flags("cudnngraph", cli._parser())


def _describe(name, thing):
    if not callable(thing):
        yield name
    elif not inspect.isclass(thing):
        yield f"{name}{_signature(thing)}"
    elif issubclass(thing, enum.Enum):
        yield f"{name}: {', '.join(member.value for member in thing)}"
    elif issubclass(thing, Exception):
        yield f"{name}({', '.join(base.__name__ for base in thing.__bases__)})"
    else:
        parent = next((base for base in thing.__mro__[1:] if base.__name__ in cg.__all__), object)
        yield name if name in MADE_BY_OTHERS else f"{name}{_signature(thing.__init__)}"
        known = {*dir(parent), *getattr(thing, "__dataclass_fields__", ()), *PLUMBING}
        for member in (each for each in dir(thing) if not each.startswith("_") and each not in known):
            found = inspect.getattr_static(thing, member)
            yield f"{name}.{member}{_signature(found) if inspect.isfunction(found) else ''}"


def _signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"])


def _flags(command, parser):
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    words = (action.option_strings or [action.metavar] for action in parser._actions if action not in groups)
    yield " ".join([command, *(each[-1] for each in words)])
    for group in groups:
        for name, child in group.choices.items():
            yield from _flags(f"{command} {name}", child)


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in lines()))
