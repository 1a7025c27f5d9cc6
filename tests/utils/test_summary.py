"""Rendering of summaries as text, HTML, Markdown and LaTeX."""

import numpy as np
import pandas as pd
import pytest

from imbalanced_rf.utils._summary import (
    PValueCell,
    ReportTable,
    Summary,
    SummaryMixin,
    set_significant_digits,
)


def test_fields_are_aligned():
    text = Summary("Title", [("Trees", "500"), ("Sample size", "194")], notes=["A note."]).to_text()
    assert text == "Title\n\nTrees:        500\nSample size:  194\n\nA note."


def test_cells_are_formatted_by_type():
    table = pd.DataFrame(
        {"n": [12], "tiny": [-1e-9], "missing": [np.nan], "ok": [True], "id": ["007"]}
    )
    last = Summary("", tables=[("", table)], digits=2).to_text().splitlines()[-1]
    assert last.split() == ["0", "12", "0.00", "NA", "True", "007"]


def test_large_table_is_truncated_with_note():
    summary = Summary("Title", tables=[("Big", pd.DataFrame(np.zeros((10_000, 50))))])
    assert len(summary.to_text().splitlines()) < 40
    for rendered in summary.to_text(), summary.to_html():
        assert "first 30 of 10,000 rows, first 20 of 50 columns" in rendered


def test_empty_table_renders_placeholder():
    assert (
        Summary("Title", tables=[("Empty", pd.DataFrame({"a": []}))]).to_text().endswith("(none)")
    )


def test_html_escapes_all_text():
    text = "<b>$x$ & y"
    table = pd.DataFrame({text: [text]}, index=[text]).rename_axis(index=text, columns=text)
    html = Summary(text, [(text, text)], [(text, table)], [text]).to_html()
    assert "<b>" not in html
    assert html.count("&lt;b&gt;$x$ &amp; y") == 10
    assert html.startswith('<div class="tex2jax_ignore mathjax_ignore">')


def test_mixin_renders_summary():
    class Result(SummaryMixin):
        def _make_summary(self):
            return Summary("Result")

    assert repr(Result()) == "Result"
    assert Result()._repr_html_() == Summary("Result").to_html()


@pytest.mark.parametrize(
    ("method", "text", "escaped"),
    [
        ("to_markdown", "a|b *c* <i> [d](e) $f$", r"a\|b \*c\* &lt;i&gt; \[d\](e) \$f\$"),
        ("to_latex", r"[5% x_1 & \input{$y$}", r"{[}5\% x\_1 \& \textbackslash{}input\{\$y\$\}"),
    ],
)
def test_markdown_and_latex_escape_text_without_truncation(method, text, escaped):
    frame = pd.DataFrame({text: [text] + [1 / 3] * 99}, index=[text, *range(99)])
    rendered = getattr(ReportTable(text, frame), method)(digits=2)
    assert rendered.count(escaped) == 4
    assert rendered.count("0.33 ") == 99


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\r", "\t", "\x0b", "\x85", "\u2028", "\n\n"])
def test_line_breaks_in_labels_become_spaces(separator):
    def render(text):
        frame = pd.DataFrame({text: [text]}, index=pd.Index([text], name=text))
        summary, table = Summary(text, [(text, text)], [(text, frame)]), ReportTable(text, frame)
        return summary.to_text(), summary.to_html(), table.to_markdown(2), table.to_latex(2)

    assert render(f"a{separator}b") == render("a b")


def test_estimate_and_bounds_share_a_cell():
    values = [[0.5, 0.25, 0.75], [0.0004, 0.0001, 0.0012], [0.5, np.nan, np.nan], [2, 1, np.inf]]
    frame = pd.DataFrame(values, columns=["estimate", "lower", "upper"])
    lines = ReportTable("Caption.", frame, level=0.9).to_markdown(2).splitlines()
    assert lines[:2] == ["Caption.", ""]
    assert [line.split("|")[2].strip() for line in (lines[2], *lines[4:])] == [
        "Estimate (90% CI)",
        "0.50 (0.25 to 0.75)",
        "0.0004 (0.0001 to 0.0012)",
        "0.50",
        "2.00 (1.00 to inf)",
    ]


def test_small_numbers_are_not_rounded_to_zero():
    table = pd.DataFrame({"cutoff": [0.5, 0.00023, np.nan], "auc": [0.7, 0.001, 0.5]})
    table = set_significant_digits(table, "cutoff", "absent")
    table["p"] = list(map(PValueCell, [0.046, 0.0003, np.nan]))
    lines = Summary("", tables=[("", table)], digits=2).to_text().splitlines()[-3:]
    assert [line.split()[1:] for line in lines] == [
        ["0.50000", "0.70", "0.046"],
        ["0.00023", "0.00", "<0.001"],
        ["NA", "0.50", "NA"],
    ]
