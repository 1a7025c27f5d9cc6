"""Escaping of text for LaTeX."""

import pytest

from imbalanced_rf.utils._latex import escape_latex, fit_to_page


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("TGF-β ΔΩ ω", r"TGF-$\beta$ $\Delta$$\Omega$ $\omega$"),
        ("≥65 ≠", r"$\geq$65 $\neq$"),
        ("\N{MICRO SIGN}g/m² CO₂", r"$\mu$g/m\textsuperscript{2} CO\textsubscript{2}"),
        ("größe e\u0301 ç Łø", r"gr\"{o}\ss{}e \'{e} \c{c} \L{}\o{}"),
        ("a\N{NO-BREAK SPACE}b\N{ZERO WIDTH SPACE}", "a b"),
        ("\N{FULLWIDTH PERCENT SIGN}", r"\%"),
        ("年", "{[}U+5E74]"),
    ],
)
def test_unicode_is_translated(text, expected):
    assert escape_latex(text) == expected


def test_every_character_becomes_ascii_with_balanced_braces():
    escaped = escape_latex("".join(map(chr, range(0x20, 0x3000))))
    assert escaped.isascii()
    assert escaped.count("{") == escaped.count("}")


def test_only_a_wide_table_is_condensed():
    def make_tabular(n_columns):
        return "begin\nrule\n" + " & ".join(["Negative likelihood ratio"] * n_columns) + r" \\"

    assert fit_to_page(make_tabular(2)) == make_tabular(2)
    assert fit_to_page(make_tabular(6)).count(r"\shortstack[r]{Negative\\likelihood\\ratio}") == 6
