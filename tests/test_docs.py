"""The manual's code and the examples run, without warnings."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
GALLERY = sorted(ROOT.glob("examples/gallery/*.py"))
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run(page):
    text = page.read_text(encoding="utf-8")
    blocks = list(PYTHON_BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "a block is indented or not closed"
    namespace = {"__name__": "__main__"}
    for block in blocks:
        # The padding makes a traceback point at the page's own line.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(page), "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page)


def test_listed_models_take_their_routes():
    page = ROOT / "docs" / "models.md"
    names, text = run(page), page.read_text(encoding="utf-8")
    rows = re.findall(r"^\| [^|]+ \| [^|]+ \| `(.+?)` \|(?: `(.+?)`)? \| (\S+) \|$", text, re.M)
    tables = re.findall(r"^\| Model .*?\n\n", text, re.M | re.S)
    assert len(rows) == sum(table.count("\n| ") - 1 for table in tables)
    for objective, constraints, route in rows:
        exec(f"result = tw.Problem({objective}, subject_to=[{constraints}]).solve()", names)
        assert (names["result"].status, names["result"].method) == ("optimal", route), objective


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.name)
def test_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("script", GALLERY, ids=lambda script: script.name)
def test_gallery_draws_the_manuals_pictures(script, tmp_path):
    runpy.run_path(str(script))["main"](tmp_path)
    drawn = {picture.name for picture in tmp_path.iterdir()}
    assert drawn
    assert drawn <= {picture.name for picture in (ROOT / "docs" / "pictures").iterdir()}
