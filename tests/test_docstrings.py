"""The reference is made of docstrings, so each public name has one, and their examples run."""

import inspect
import re

import pytest

import cudnngraph as cg
from tests.release import surface
from tests.test_docs import PYTHON_BLOCK


def docstrings():
    """Those of functions, classes, methods and properties. Python keeps none for a plain attribute."""
    for line in surface.RECORD.read_text().splitlines():
        name, member = re.match(r"(\w+)\.?(\w*)", line).groups()
        if name in cg.__all__:
            thing = inspect.getattr_static(getattr(cg, name), member) if member else getattr(cg, name)
            is_edge = member in ("x", "dx", "y", "dy", "target")  # written as attributes
            if callable(thing) or (isinstance(thing, property) and not is_edge):
                yield f"{name}.{member}".rstrip("."), inspect.getdoc(thing) or ""


DOCSTRINGS = dict(docstrings())


def test_each_public_name_starts_with_a_sentence():
    assert [name for name, text in DOCSTRINGS.items() if not re.match(r"[A-Z].*\.$", text, re.MULTILINE)] == []


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if "```" in text])
def test_an_example_runs(name):
    b = cg.Builder("reference")
    (code,) = PYTHON_BLOCK.findall(DOCSTRINGS[name])
    exec(code, {"cg": cg, "b": b, "x": b.input((2, 4, 12, 12))})
