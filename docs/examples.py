"""Runs the examples of the user guide. The tests and the Sphinx build check their output.

``python docs/examples.py [page ...]`` rewrites the output that differs, and redraws the figures.
"""

import contextlib
import doctest
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

GUIDE_DIRECTORY = Path(__file__).resolve().parent / "guide"
PAGES = sorted(GUIDE_DIRECTORY.glob("*.md"))
_BLOCK = re.compile(r"(?s)(?<=```pycon\n)(.*?)(?=```)")


class _Runner(doctest.DocTestRunner):
    """Replaces the expected output of each failed example with its actual output."""

    def report_failure(self, out, test, example, got):
        example.want = re.sub(r"(?m)^ *\n", "<BLANKLINE>\n", got)

    def report_unexpected_exception(self, out, test, example, exc_info):
        raise exc_info[1]


def run_examples(page, figure_directory=None):
    """Return the text of `page`, with the actual output of any example that differs from it."""
    namespace, figure_count = {}, 0
    runner = _Runner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)

    def run_block(match):
        nonlocal figure_count
        # Markdown shows an empty line of output as it is, but doctest needs a marker.
        source = re.sub(r"(?m)^\n", "<BLANKLINE>\n", match[0])
        test = doctest.DocTestParser().get_doctest(source, namespace, page.stem, str(page), 0)
        is_unchanged = not runner.run(test, clear_globs=False).failed
        namespace.update(test.globs)
        for number in plt.get_fignums() if figure_directory else []:
            figure_count += 1
            plt.figure(number).savefig(figure_directory / f"{page.stem}-{figure_count}.png", dpi=80)
        plt.close("all")
        return match[0] if is_unchanged else "".join(map(_format_example, test.examples))

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return _BLOCK.sub(run_block, page.read_text(encoding="utf-8"))


def _format_example(example):
    source = example.source.rstrip("\n").replace("\n", "\n... ")
    return f">>> {source}\n{example.want.replace('<BLANKLINE>', '')}"


def find_outdated_pages():
    return [page.name for page in PAGES if run_examples(page) != page.read_text(encoding="utf-8")]


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for path in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        path.write_text(run_examples(path, GUIDE_DIRECTORY / "figures"), encoding="utf-8")
