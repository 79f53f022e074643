"""The manual's code runs. `make docs` checks its links."""

import re
import shlex
from pathlib import Path

import pytest

from cudnngraph.cli import _parser, main
from tests.tasks.scenes import scenes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEEDING_EXTRAS = {"onnx.md": pytest.mark.slow, "arrays.md": pytest.mark.peer, "pytorch.md": pytest.mark.peer}
SHELL_BLOCK = re.compile(r"^```(?:sh|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(page):
    script = "".join(SHELL_BLOCK.findall(page.read_text("utf-8"))).replace("\\\n", "")
    lines = re.findall(r"(?:^| )cudnngraph ([^$\n]*)", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def pages_with_code():
    for page in (page for page in PAGES if PYTHON_BLOCK.search(page.read_text("utf-8"))):
        yield pytest.param(page, id=page.name, marks=NEEDING_EXTRAS.get(page.name, ()))


@pytest.mark.parametrize("page", list(pages_with_code()))
def test_the_code_of_a_page_runs_as_one_program(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback points into the page
        exec(compile(lines_above + block[1], page, "exec"), namespace)


@pytest.mark.slow
def test_the_commands_of_the_readme_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes(tmp_path / "photos")
    for words in commands(PAGES[0]):
        assert main(words + ["--minutes", "0.01"] * ("--minutes" in words)) == 0
    assert len(list((tmp_path / "restored").iterdir())) == 6


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_links_outside_the_manual_lead_to_files(name):
    paths = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / name).read_text("utf-8"))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_commands_of_the_manual_parse():
    assert {_parser().parse_args(words).command for page in PAGES for words in commands(page)} > {"train", "predict"}
