"""The names of one Builder's inputs, layers and modules."""

import re
from collections import Counter

from ..core import checks
from ..core.errors import ArgumentError

RESERVED = r"[#:+\[\]]"  # these mark repeated calls, pieces, fused groups and operands


class Names:
    def __init__(self) -> None:
        self.scopes: list[str] = []  # the modules being built, outermost first
        self._taken: set[str] = set()
        self._numbers: Counter[str] = Counter()

    def claim(self, name: str | None, default: str) -> str:
        """The full name, under the module being built: `name`, or else the next of default, default_1, ..."""
        prefix = f"{self.scopes[-1]}." if self.scopes else ""
        if name is None:
            full = stem = prefix + default
            while full in self._taken:
                self._numbers[stem] += 1
                full = f"{stem}_{self._numbers[stem]}"
        else:
            full = prefix + check_name("name", name)
            if full in self._taken:
                raise ArgumentError(f'the name "{full}" is taken on this Builder. Choose another, or leave it out.')
        self._taken.add(full)
        return full

    def reserve(self, full: str) -> None:
        """Take a name from a file, with those of the modules above it."""
        parts = full.split(".")
        self._taken.update(".".join(parts[: count + 1]) for count in range(len(parts)))

    def release(self, full: str) -> None:
        """Give back the name of a module that could not be built, and all the names under it."""
        self._taken = {name for name in self._taken if not is_under(name, full)}
        self._numbers.clear()


def check_name(what: str, name: object) -> str:
    text = checks.text(what, name)
    if re.search(RESERVED, text) or not text.isprintable():
        raise ArgumentError(f"{what} must be printable and have none of # : + [ ], but is {text!r}.")
    return text


def is_under(name: str, prefix: str) -> bool:
    return name == prefix or name.startswith(f"{prefix}.")
