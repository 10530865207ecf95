"""Every example, and every Python block of the README and the manual, runs."""

import runpy
import sys
from pathlib import Path

import pytest

from scripts.markdown_blocks import python_blocks

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if python_blocks(page)]


def run_as_script(path, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(example, tmp_path, monkeypatch):
    run_as_script(example, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_python_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text("\n\n".join(python_blocks(page)), encoding="utf-8")
    run_as_script(script, tmp_path, monkeypatch)


def test_the_demo_shows_vector_code_and_barriers(tmp_path, monkeypatch, capsys):
    run_as_script(ROOT / "examples" / "masked_softmax.py", tmp_path, monkeypatch)
    code, _, rest = capsys.readouterr().out.partition("Its barriers:")
    assert "pto.vmi.vload" in code
    assert "mem_bar" in rest and "matches NumPy" in rest
