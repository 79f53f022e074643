"""A MkDocs hook that fills each `<!-- generated: NAME -->` of a page with what the code or the README already holds."""

import argparse
import dataclasses
import html
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cudnngraph import cli
from cudnngraph.backends.cuda.convolution.errata import ERRATA
from cudnngraph.formats import records
from cudnngraph.formats.onnx.reader.translation import RULES

ROOT = Path(__file__).parents[2]


def on_page_markdown(markdown: str, **_: Any) -> str:
    parts = {each.__name__: each for each in (readme, commands, onnx_operators, record_fields, errata)}
    return re.sub(r"<!-- generated: (\w+) -->", lambda marker: parts[marker[1]](), markdown)


def readme() -> str:
    """Links to files outside the manual become plain text."""
    text = (ROOT / "README.md").read_text("utf-8")
    return re.sub(r"\[([^]]*)\]\((?!docs/|https?:|#)[^)]*\)", r"\1", text).replace("](docs/", "](")


def commands() -> str:
    return "\n\n".join(part for name, parser in _subcommands(cli._parser()).items() for part in _command(name, parser))


def onnx_operators() -> str:
    return _codes(sorted(kind for kind in {*RULES, "If"} if "." not in kind))  # the others are not ONNX's own


def record_fields() -> str:
    families = {"Op": records.OPS, "Loss": records.LOSSES, "Optimizer": records.OPTIMIZERS}
    tables = []
    for heading, family in (families | {"Schedule": records.SCHEDULES}).items():
        tags_by_fields: dict[str, list[str]] = {}
        for tag, kind in sorted(family.items()):
            fields = _codes(each.name for each in dataclasses.fields(kind) if each.name != "code")
            tags_by_fields.setdefault(fields or "None", []).append(tag)
        tables.append(_table([heading, "Fields"], [(_codes(tags), fields) for fields, tags in tags_by_fields.items()]))
    return "\n\n".join(tables)


def errata() -> str:
    rows = [
        (
            f"`{each.direction.name.lower()}`",
            str(each.engine),
            f"From {'.'.join(map(str, each.since))}, before {'.'.join(map(str, each.fixed))}",
            ", ".join([f"sm_{each.sm}"] * bool(each.sm) + [f"{each.axes}-D"] * bool(each.axes)),
            f"[{each.fault}]({each.source})",
        )
        for each in ERRATA
    ]
    return _table(["Pass", "Engine", "cuDNN", "Where", "Known to"], rows)


def _command(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    """The tasks of `train` share one table, which says where an argument is not for all of them."""
    variants = {f"{name} {task}": each for task, each in _subcommands(parser).items()} or {name: parser}
    yield f"### {name}"
    yield _text(parser.description)
    yield "\n".join(["```sh", *(f"cudnngraph {words} {_synopsis(each)}" for words, each in variants.items()), "```"])
    takers: dict[tuple[str, str], list[str]] = {}
    for words, each in variants.items():
        for action in _arguments(each):
            takers.setdefault((_spelling(action), _meaning(action)), []).append(words.split()[-1])
    rows = [
        (f"`{spelling}`", about if len(tasks) == len(variants) else f"for {_codes(tasks)}: {about}")
        for (spelling, about), tasks in sorted(takers.items(), key=lambda item: _rank(item[0][0], len(item[1])))
    ]
    yield _table(["Argument", "Meaning"], rows)


def _rank(spelling: str, takers: int) -> tuple[bool, int]:
    return spelling.startswith("-"), -takers


def _subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    return next((dict(each.choices) for each in parser._actions if isinstance(each, argparse._SubParsersAction)), {})


def _arguments(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [each for each in parser._actions if not isinstance(each, argparse._HelpAction)]


def _synopsis(parser: argparse.ArgumentParser) -> str:
    return " ".join([*(_spelling(each) for each in _arguments(parser) if each.required), "[options]"])


def _spelling(action: argparse.Action) -> str:
    value = str(action.metavar or action.dest.upper()) + "..." * (action.nargs in ("+", "*"))
    return " ".join([*action.option_strings[-1:], *[value] * (action.nargs != 0)])


def _meaning(action: argparse.Action) -> str:
    return _text(action.help).replace("%%", "%") + (f"; one of {_codes(action.choices)}" if action.choices else "")


def _text(plain: str | None) -> str:
    escaped = re.sub(r"[|*]", r"\\\g<0>", html.escape(plain or "", quote=False))
    return re.sub(r"(?<![`\w-])--\w[\w-]*", r"`\g<0>`", escaped)


def _codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
