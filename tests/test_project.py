"""The vignettes and the docs' examples run, and the docs are complete."""

import doctest
import re
import runpy
import sys
from pathlib import Path

import pytest

import imbalanced_rf as irf

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/[gr]*/*.md"))]


@pytest.mark.parametrize("path", sorted(ROOT.glob("vignettes/*.py")), ids=lambda path: path.stem)
def test_vignette_prints_and_plots(path, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(path), str(tmp_path)])
    try:
        runpy.run_path(str(path), run_name="__main__")
    finally:
        irf.set_seed(None)
    assert "onfusion matrix" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_doc_page_links_resolve_and_examples_run(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"(?s)```python\n(.*?)```", text):
        if "import imbalanced_rf" in code or "from imbalanced_rf" in code:
            exec(code, {"__name__": "example"})


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/guide/*.md")), ids=lambda page: page.stem)
def test_guide_page_shows_real_output(page):
    run_examples = runpy.run_path(str(ROOT / "docs/examples.py"))["run_examples"]
    text = page.read_text(encoding="utf-8")
    if "onnxruntime" in text:
        pytest.importorskip("onnxruntime")  # It has no wheel for Intel Macs.
    assert ">>>" in text and run_examples(page) == text


def test_readme_shows_a_real_printout():
    actual = doctest.testfile(str(PAGES[0]), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert actual.attempted and not actual.failed


@pytest.mark.parametrize("name", irf.__all__)
def test_public_name_has_an_example(name):
    assert ">>>" in getattr(irf, name).__doc__


def test_package_help_lists_every_function():
    functions = {name for name in irf.__all__ if name.islower()}
    assert functions - set(re.findall(r"\w+", irf.__doc__)) == set()
