"""The text of a `.cfg` file, as sections that know which of their keys were read."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...core.checks import MAX_SIZE
from ...core.errors import FileError, FormatError, UnsupportedError
from ...core.wording import show_bytes

MOST_BYTES = 2**20  # the largest published networks take a few tens of KiB
MOST_LAYERS = 4096

SHORT_NAMES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
}
_INTEGER = re.compile(r"([+-]?[0-9]{1,10})(?:\.0*)?")
_REAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


@dataclass(frozen=True)
class Entry:
    key: str
    value: str
    line: int

    def __str__(self) -> str:
        return f"{_quoted(f'{self.key}={self.value}')} on line {self.line}"

    def integer(self, least: int, most: int) -> int:
        match = _INTEGER.fullmatch(self.value)
        if not match or not least <= int(match[1]) <= most:
            raise FormatError(f"{self} must be a whole number from {least} to {most}.")
        return int(match[1])

    def real(self) -> float:
        if not _REAL.fullmatch(self.value) or not math.isfinite(float(self.value)):
            raise FormatError(f"{self} must be a number, with a point before any decimals.")
        return float(self.value)


@dataclass
class Section:
    kind: str
    line: int
    index: int  # as Darknet counts: from 0, after [net]
    entries: list[Entry] = field(default_factory=list)
    _read: set[str] = field(default_factory=set)

    @property
    def title(self) -> str:
        return f"{f'layer {self.index} ' * (self.index >= 0)}[{self.kind}] at line {self.line}"

    def find(self, key: str) -> Entry | None:
        self._read.add(key)
        found = [entry for entry in self.entries if entry.key.lower() == key]
        if capitals := next((entry for entry in found if entry.key != key), None):
            raise FormatError(f"{capitals} has capitals, so Darknet would pass over it. Write {key}, or remove it.")
        # Darknet takes the first and OpenCV the last, so the file does not say which its weights were made for.
        if other := next((entry for entry in found if entry.value != found[0].value), None):
            raise FormatError(f"{other} contradicts {found[0]}. Keep one.")
        return found[0] if found else None

    def require(self, key: str) -> Entry:
        if entry := self.find(key):
            return entry
        raise FormatError(f"it needs a line {key}=...")

    def integer(self, key: str, default: int | None = None, least: int = 1, most: int = MAX_SIZE) -> int:
        if default is not None and not self.find(key):
            return default
        return self.require(key).integer(least, most)

    def switch(self, key: str) -> bool:
        return bool(self.integer(key, 0, least=0, most=1))

    def real(self, key: str, default: float) -> float:
        entry = self.find(key)
        return entry.real() if entry else default

    def layers(self, key: str) -> list[int]:
        """The numbers of earlier layers. Negative ones count back from this."""
        entry = self.require(key)
        matches = [_INTEGER.fullmatch(part) for part in entry.value.split(",", MOST_LAYERS)]
        numbers = [int(match[1]) for match in matches if match]
        if len(numbers) < len(matches) or not all(-self.index <= number < self.index for number in numbers):
            raise FormatError(
                f"{entry} must list earlier layers, with commas between. {self.index} come before this one."
            )
        return [number % self.index for number in numbers]

    def refuse_unless(self, neutral: Mapping[str, float | str]) -> None:
        """Allow these keys only with the value at which they do nothing."""
        for key, wanted in neutral.items():
            entry = self.find(key)
            if entry and wanted != (entry.value if isinstance(wanted, str) else entry.real()):
                raise UnsupportedError(f"{entry} would change the result, and is not implemented. Only {wanted} is.")

    def refuse_unread(self) -> None:
        if entry := next((entry for entry in self.entries if entry.key not in self._read), None):
            raise UnsupportedError(
                f"{entry} is not a key that cudnngraph implements here, and it might change the result. "
                "Check its spelling, or remove it."
            )


def read_sections(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", _text(path)), 1):
        line = "".join(re.split("[#;]", raw, maxsplit=1)[0].split())
        key, equals, value = line.partition("=")
        if heading := re.fullmatch(r"\[([\w-]{1,40})\]", line):
            if len(sections) > MOST_LAYERS:
                raise UnsupportedError(f"line {number} starts a layer past the limit of {MOST_LAYERS}.")
            sections.append(Section(SHORT_NAMES.get(heading[1], heading[1]), number, len(sections) - 1))
        elif key and equals and sections and not key.startswith("["):
            sections[-1].entries.append(Entry(key, value, number))
        elif line:
            wanted = "a [section] or key=value" if sections else "[net]"
            raise FormatError(f"line {number} is {_quoted(raw.strip())}, not {wanted}. A comment starts with #.")
    if not sections or sections[0].kind != "net":
        raise FormatError("it must start with a [net] section.")
    return sections


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise FileError(f"cannot be read: {error.strerror or error}.") from error
    if b"\0" in data:
        raise FormatError("it is not UTF-8 text. Give the .cfg before the .weights, and save it as UTF-8.")
    if len(data) > MOST_BYTES:
        raise FormatError(f"it is over {show_bytes(MOST_BYTES)}, too long for a .cfg file.")
    return data.decode("utf-8-sig", errors="replace")  # a comment may be in any encoding


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
