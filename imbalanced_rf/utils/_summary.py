"""Rendering of results: a summary as text or HTML, and a report table as Markdown or LaTeX."""

import math
import re
import textwrap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

from ._latex import escape_latex, fit_to_page
from ._param_validation import check_integer

SummaryFields = list[tuple[str, str]]
SummaryTables = list[tuple[str, pd.DataFrame]]

MAX_ROWS = 30
MAX_COLUMNS = 20
NOTE_WIDTH = 88
_MIN_SCALE = 1e-12  # A smaller scale is rounding error.
# Control characters and Unicode line breaks, which would break a table's layout.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
# In a report table, the prefix of the columns `lower` and `upper` that bound each column.
_BOUND_PREFIXES = {"estimate": "", "difference": "difference_"}
_PVALUE_HEADERS = {"pvalue": "p-value", "adjusted_pvalue": "Adjusted p-value"}


class _Style(NamedTuple):
    """An output format. The last two fields are for a `Summary`."""

    tablefmt: str
    escape_markup: Callable[[str], str]
    title_template: str = "{}"
    format_paragraph: Callable[[str], str] = str

    def escape(self, text: str) -> str:
        return self.escape_markup(_CONTROL_CHARACTERS.sub(" ", text))


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", escape(text, quote=False))


_TEXT = _Style("plain", str, "{}", partial(textwrap.fill, width=NOTE_WIDTH))
_HTML = _Style("unsafehtml", escape, "<p><strong>{}</strong></p>", "<p>{}</p>".format)
_MARKDOWN = _Style("pipe", _escape_markdown)
_LATEX = _Style("latex_raw", escape_latex)


@dataclass(frozen=True)
class SignificantDigitsCell:
    """A cell with enough decimal places to show two significant digits of `scale`."""

    value: float
    scale: float

    def to_text(self, digits: int) -> str:
        if self.scale > _MIN_SCALE:
            digits = max(digits, 1 - math.floor(math.log10(self.scale)))
        return _format_float(self.value, digits)


@dataclass(frozen=True)
class PValueCell:
    """A cell that has at least three decimal places and is never rounded to zero."""

    value: float

    def to_text(self, digits: int) -> str:
        digits = max(digits, 3)
        limit = 10.0**-digits
        return f"<{limit:.{digits}f}" if self.value < limit else _format_float(self.value, digits)


def set_significant_digits(table: pd.DataFrame, *names: str) -> pd.DataFrame:
    """Show two significant digits of the smallest positive value in each of the columns `names`.

    Such values are tiny for a rare event. Names that are not in `table` are ignored.
    """
    for name in table.columns.intersection(names):
        scale = table[name][table[name] > 0].min()
        table = table.assign(**{name: [SignificantDigitsCell(v, scale) for v in table[name]]})
    return table


@dataclass(frozen=True, eq=False)
class Summary:
    """A title, key-value fields, captioned tables and notes.

    Floats in tables have `digits` decimal places. An empty caption is omitted.

    Examples
    --------
    >>> table = pd.DataFrame({"error": [0.25, float("nan")]}, index=["no", "yes"])
    >>> print(Summary("Forest", [("Trees", "500")], [("By class", table)], digits=2).to_text())
    Forest
    <BLANKLINE>
    Trees:  500
    <BLANKLINE>
    By class
           error
    no      0.25
    yes       NA
    """

    title: str
    fields: Sequence[tuple[str, str]] = ()
    tables: Sequence[tuple[str, pd.DataFrame]] = ()
    notes: Sequence[str] = ()
    digits: int = 4

    def to_text(self) -> str:
        lines = "\n\n".join("\n".join(block) for block in self._iter_blocks(_TEXT)).split("\n")
        return "\n".join(line.rstrip() for line in lines)

    def to_html(self) -> str:
        body = "\n\n".join(part for block in self._iter_blocks(_HTML) for part in block)
        # These classes stop MathJax 2 and 3 from parsing a pair of dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def to_report_table(self, index_name: Hashable, headers: Mapping[str, str]) -> "ReportTable":
        """Return the first table with full `headers`, under a caption of the title and fields."""
        frame = self.tables[0][1].rename(columns=headers).rename_axis(index_name)
        return ReportTable(format_caption(self.title, self.fields), frame)

    def _iter_blocks(self, style: _Style) -> Iterator[list[str]]:
        """Yield the rendered parts, in groups that plain text joins without a blank line."""

        def format_paragraphs(*texts: str) -> list[str]:
            return [style.format_paragraph(style.escape(text)) for text in texts if text]

        yield [style.title_template.format(style.escape(self.title))]
        if self.fields:
            rows = [[label + ":", value] for label, value in self.fields]
            yield [_render_table(rows, [], 2, style)]
        for caption, table in self.tables:
            head = table.iloc[:MAX_ROWS, :MAX_COLUMNS]
            sizes = zip(head.shape, table.shape, ("rows", "columns"), strict=True)
            note = ", ".join(f"first {n} of {size:,} {unit}" for n, size, unit in sizes if n < size)
            body = (
                [_render_frame(head, style, self.digits)]
                if head.size
                else format_paragraphs("(none)")
            )
            yield [*format_paragraphs(caption), *body, *format_paragraphs(note and f"({note})")]
        if self.notes:
            yield format_paragraphs(*self.notes)


@dataclass(frozen=True, eq=False)
class ReportTable:
    """The one table of a result that goes in a paper.

    `frame` is numeric, with full labels. A column ``estimate`` is rendered in one cell with its
    ``lower`` and ``upper``, and ``difference`` with ``difference_lower`` and ``difference_upper``.
    """

    caption: str
    frame: pd.DataFrame
    level: float = 0.95

    def to_markdown(self, digits: int) -> str:
        return f"{_MARKDOWN.escape(self.caption)}\n\n{self._render(_MARKDOWN, digits)}"

    def to_latex(self, digits: int) -> str:
        caption = f"\\caption{{{_LATEX.escape(self.caption)}}}"
        body = fit_to_page(self._render(_LATEX, digits))
        return "\n".join([r"\begin{table}", r"\centering", caption, body, r"\end{table}"])

    def _render(self, style: _Style, digits: int) -> str:
        digits, table = check_integer(digits, "digits", 0), self.frame.copy()
        for name, prefix in _BOUND_PREFIXES.items():
            if name in table:
                bounds = [c for c in (f"{prefix}lower", f"{prefix}upper") if c in table]
                table[name] = [
                    _format_interval(v, digits) for v in table[[name, *bounds]].to_numpy()
                ]
                header = name.capitalize() + (f" ({100 * self.level:g}% CI)" if bounds else "")
                table = table.drop(columns=bounds).rename(columns={name: header})
        for name in table.columns.intersection(list(_PVALUE_HEADERS)):
            table[name] = list(map(PValueCell, table[name]))
        table = set_significant_digits(table, "Threshold", "Alert rate")
        return _render_frame(table.rename(columns=_PVALUE_HEADERS), style, digits)


def format_caption(title: str, fields: Sequence[tuple[str, str]] = ()) -> str:
    """Write a title and key-value fields as sentences."""
    return " ".join([f"{title}.", *(f"{label}: {value}." for label, value in fields)])


def _format_interval(values: np.ndarray, digits: int) -> str:
    """Format an estimate and any bounds, with at least two significant digits of the largest."""
    scale = abs(values[np.isfinite(values)]).max(initial=0)
    estimate, *bounds = (SignificantDigitsCell(value, scale).to_text(digits) for value in values)
    return estimate if np.isnan(values[1:]).all() else f"{estimate} ({' to '.join(bounds)})"


def _render_frame(table: pd.DataFrame, style: _Style, digits: int) -> str:
    corner = ["" if name is None else str(name) for name in table.index.names]
    if table.columns.name is not None:
        corner[-1] = " \\ ".join(filter(None, [corner[-1], str(table.columns.name)]))
    labels = table.index if len(corner) > 1 else ([label] for label in table.index)
    # The object dtype keeps integer columns from being cast to float.
    rows = [
        [*map(_format_label, label), *(_format_cell(value, digits) for value in row)]
        for label, row in zip(labels, table.astype(object).to_numpy(), strict=True)
    ]
    return _render_table(rows, [*corner, *map(_format_label, table.columns)], len(corner), style)


def _format_cell(value: object, digits: int) -> str:
    if isinstance(value, SignificantDigitsCell | PValueCell):
        return value.to_text(digits)
    if isinstance(value, float):
        return _format_float(value, digits)
    return "NA" if pd.isna(value) is True else str(value)


def _format_float(value: float, digits: int) -> str:
    return "NA" if math.isnan(value) else f"{value:z.{digits}f}"


def _format_label(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return np.format_float_positional(value, 6, fractional=abs(value) >= 1, trim="-")


def _render_table(rows: list[list[str]], headers: list[str], n_labels: int, style: _Style) -> str:
    """Render a table with its first `n_labels` columns left-aligned and the rest right-aligned."""
    from tabulate import tabulate

    headers, *rows = ([style.escape(cell) for cell in row] for row in (headers, *rows))
    colalign = ["left"] * n_labels + ["right"] * (len(headers or rows[0]) - n_labels)
    rows = rows or [[""] * len(headers)]  # tabulate cannot align a table without rows.
    table = str(tabulate(rows, headers, style.tablefmt, disable_numparse=True, colalign=colalign))
    if style is _HTML:  # tabulate leaves left-aligned cells unstyled; notebooks right-align those.
        return re.sub("<(t[dh])>", r'<\1 style="text-align: left;">', table)
    return table


class SummaryMixin:
    """The printout of a result, from `_make_summary`, and its table, from `_make_table`.

    A dataclass must be declared with ``repr=False`` to keep this ``__repr__``.
    """

    def _make_summary(self) -> Summary:
        raise NotImplementedError

    def _make_table(self) -> ReportTable:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._make_summary().to_text()

    def _repr_html_(self) -> str:
        return self._make_summary().to_html()

    def to_frame(self) -> pd.DataFrame:
        """Return the table of `to_markdown` as unrounded numbers, with a column for each bound.

        Its caption is ``attrs["caption"]``. Intervals are seeded, so each call gives the same
        table, and take as long as ``confint``.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> perf = irf.get_imbalanced_performance([0, 0, 0, 1, 1], [0.1, 0.2, 0.6, 0.5, 0.9])
        >>> float(perf.to_frame().loc["Sensitivity", "estimate"])
        1.0
        """
        table = self._make_table()
        frame = table.frame.copy()
        frame.attrs["caption"] = table.caption
        return frame

    def to_markdown(self, digits: int = 4) -> str:
        """Return a caption and one Markdown table, with `digits` decimal places.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> calibration = irf.get_calibration([0, 0, 0, 1, 1], [0.1, 0.2, 0.6, 0.5, 0.9])
        >>> "| Calibration slope" in calibration.to_markdown(2)
        True
        """
        return self._make_table().to_markdown(digits)

    def to_latex(self, digits: int = 4) -> str:
        r"""Return the caption and table of `to_markdown` as LaTeX, which needs no package.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> calibration = irf.get_calibration([0, 0, 0, 1, 1], [0.1, 0.2, 0.6, 0.5, 0.9])
        >>> r"\begin{tabular}" in calibration.to_latex()
        True
        """
        return self._make_table().to_latex(digits)
