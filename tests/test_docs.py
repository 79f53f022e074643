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
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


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
    for line in re.findall(r"^cudnngraph (.*)", PAGES[0].read_text("utf-8"), re.MULTILINE):
        assert main(re.sub(r"--minutes \S+", "--minutes 0.01", line).split()) == 0
    assert len(list((tmp_path / "restored").iterdir())) == 6


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_links_outside_the_manual_lead_to_files(name):
    paths = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / name).read_text("utf-8"))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_commands_of_the_manual_parse():
    text = "\n".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    blocks = "".join(re.findall(r"^```(?:sh|bash)\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    lines = re.findall(r"(?:^| )cudnngraph ([^$\n]*)", blocks, re.MULTILINE)
    assert {_parser().parse_args(shlex.split(line, comments=True)).command for line in lines} > {"train", "predict"}
