"""Text and tables as ASCII LaTeX that pdflatex compiles without any package."""

import textwrap
import unicodedata

_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho "
    "varsigma sigma tau upsilon varphi chi psi omega "
    "A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P Sigma T Upsilon Phi X Psi Omega"
)
_GREEK_LETTERS = [chr(code) for code in (*range(0x3B1, 0x3CA), *range(0x391, 0x3AA))]
_GREEK_LETTERS.remove("\u03a2")  # Unassigned, as there is no capital final sigma.

# Keyed by Unicode name.
_MATH_SYMBOLS = {
    "GREATER-THAN OR EQUAL TO": r"\geq",
    "GREATER-THAN OR SLANTED EQUAL TO": r"\geq",
    "LESS-THAN OR EQUAL TO": r"\leq",
    "LESS-THAN OR SLANTED EQUAL TO": r"\leq",
    "NOT EQUAL TO": r"\neq",
    "ALMOST EQUAL TO": r"\approx",
    "PLUS-MINUS SIGN": r"\pm",
    "MINUS SIGN": "-",
    "MULTIPLICATION SIGN": r"\times",
    "DIVISION SIGN": r"\div",
    "MIDDLE DOT": r"\cdot",
    "BULLET": r"\bullet",
    "DEGREE SIGN": r"^\circ",
    "INFINITY": r"\infty",
    "INCREMENT": r"\Delta",
    "SQUARE ROOT": r"\surd",
    "LEFTWARDS ARROW": r"\leftarrow",
    "RIGHTWARDS ARROW": r"\rightarrow",
    "UPWARDS ARROW": r"\uparrow",
    "DOWNWARDS ARROW": r"\downarrow",
}
_TEXT_SYMBOLS = {
    "HYPHEN": "-",
    "EN DASH": "--",
    "EM DASH": "---",
    "FRACTION SLASH": "/",
    "LEFT SINGLE QUOTATION MARK": "`",
    "RIGHT SINGLE QUOTATION MARK": "'",
    "LEFT DOUBLE QUOTATION MARK": "``",
    "RIGHT DOUBLE QUOTATION MARK": "''",
    "LATIN SMALL LETTER DOTLESS I": r"\i{}",
}
_COMMANDS = {
    "\\": "textbackslash",
    "^": "textasciicircum",
    "~": "textasciitilde",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "€": "texteuro",
    "£": "pounds",
    "‰": "textperthousand",
    "®": "textregistered",
    "©": "copyright",
    "§": "S",
    "†": "dag",
    "ß": "ss",
} | dict(zip("æÆœŒøØłŁ", ["ae", "AE", "oe", "OE", "o", "O", "l", "L"], strict=True))
# The accent command of each combining character.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0326\u0327",
        "`'^~=u.\"rHvdcc",
        strict=True,
    )
)
_ESCAPES = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    # At the start of a row, these would be parsed as options of the preceding line break.
    **{symbol: f"{{{symbol}}}" for symbol in "[*"},
    **{symbol: f"\\{command}{{}}" for symbol, command in _COMMANDS.items()},
    **{unicodedata.lookup(name): text for name, text in _TEXT_SYMBOLS.items()},
    **{unicodedata.lookup(name): f"${math}$" for name, math in _MATH_SYMBOLS.items()},
    **{
        letter: name if len(name) == 1 else f"$\\{name}$"
        for letter, name in zip(_GREEK_LETTERS, _GREEK_NAMES.split(), strict=True)
    },
}
_SCRIPT_COMMANDS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}
# The characters in a row of a table that fit the width of an article, at normal and small size.
_NORMAL_WIDTH, _SMALL_WIDTH = 85, 105


def escape_latex(text: str) -> str:
    r"""Escape `text`. A character that LaTeX's default fonts lack is written as its code point.

    >>> print(escape_latex("β ≥ 5% café m²"))
    $\beta$ $\geq$ 5\% caf\'{e} m\textsuperscript{2}
    """
    return "".join(map(_escape_character, unicodedata.normalize("NFC", text)))


def _escape_character(character: str) -> str:
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    decomposed = unicodedata.normalize("NFKD", character)
    if decomposed == character:
        is_invisible = unicodedata.category(character) in ("Mn", "Cf")
        return "" if is_invisible else f"{{[}}U+{ord(character):04X}]"
    result = "".join(map(_escape_character, decomposed))
    for mark in filter(_ACCENTS.__contains__, decomposed):
        result = f"\\{_ACCENTS[mark]}{{{result}}}"
    command = _SCRIPT_COMMANDS.get(unicodedata.decomposition(character).partition(" ")[0])
    return f"\\{command}{{{result}}}" if command else result


def fit_to_page(tabular: str) -> str:
    """Give a wide `tabular` from tabulate a smaller font, and a very wide one wrapped headers."""
    begin, rule, header, *rest = tabular.split("\n")
    if len(header) <= _NORMAL_WIDTH:
        return tabular
    size = "footnotesize"
    if len(header) > _SMALL_WIDTH:
        cells = header.removesuffix(r"\\").split(" & ")
        size, header = "scriptsize", " & ".join(map(_wrap_header, cells)) + r" \\"
    return "\n".join([rf"\{size}\setlength{{\tabcolsep}}{{2.5pt}}", begin, rule, header, *rest])


def _wrap_header(cell: str) -> str:
    lines = textwrap.wrap(cell.strip(), 9, break_long_words=False, break_on_hyphens=False)
    if len(lines) < 2 or "\\" in cell:  # A line break must not divide a command.
        return cell
    return r"\shortstack[r]{" + r"\\".join(lines) + "}"
