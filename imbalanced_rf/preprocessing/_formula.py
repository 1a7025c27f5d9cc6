"""Parsing of a formula with formulaic, and resolution of its response and predictors."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from ..utils._gc import pause_collection
from ..utils._messages import emit_warning
from ._dataframe import InputTable, describe_columns
from ._expression import (
    NAME_PART,
    PRECEDENCE,
    PREFIX_PRECEDENCE,
    QUOTED,
    Expression,
    list_columns,
    parse_variable,
)

if TYPE_CHECKING:
    from formulaic.parser.types import ASTNode, Token

MAX_INTERACTIONS = 100_000
_HINT = 'Write it like "y ~ ." or "y ~ a + b", with backticks round unusual names: `my x`.'
_OPERATORS = ("~", "+", "-", "*", "/", ":", "^", "**", "%in%")
# formulaic mis-tokenises parentheses inside quotes, and a space before a call's parenthesis.
_MASKED = re.compile(rf"{QUOTED}|(?<={NAME_PART})\s+(?=\()")

# A term is the set of the IDs of its variables.
TermSet = set[frozenset[int]]


class ParsedFormula(NamedTuple):
    """A formula's response, its right-hand side, and that side's names, calls and numbers."""

    response: str | None
    right: ASTNode | Token
    operands: tuple[str, ...]
    has_subtraction: bool


class Terms(NamedTuple):
    """A formula's variables.

    `transforms` holds, by index, the predictors that are not bare columns. `from_dot` holds the
    columns that only "." includes.
    """

    names: list[Hashable]
    transforms: dict[int, Expression]
    response: tuple[Hashable, Expression] | None = None
    from_dot: frozenset[Hashable] = frozenset()

    def get_expression(self, j: int) -> Expression:
        return self.transforms.get(j, ("column", self.names[j]))


def quote_name(name: Hashable) -> str:
    """Format a column name for use in a formula."""
    return name if isinstance(name, str) and name.isidentifier() else f"`{name}`"


def quote_formula(formula: str) -> str:
    """Format a formula as a Python string literal, which users can copy from a message."""
    return repr(formula) if {'"', "\\", "\n"} & set(formula) else f'"{formula}"'


def read_formula(formula: str, table: InputTable, exclude: Collection[Hashable]) -> Terms:
    """Resolve a formula against a table. "." does not expand to the columns in `exclude`."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text, not a {type(formula).__name__}. {_HINT}")
    unquoted = re.sub(QUOTED, "", formula)
    try:
        terms = _resolve_terms(formula, table, exclude)
    except ValueError as error:
        for name in sorted((str(name).strip() for name in table.names), key=len, reverse=True):
            needs_quotes = re.search(r"\w", name) and not re.fullmatch(f"{NAME_PART}+", name)
            if needs_quotes and name in unquoted:
                hint = f"To name the column {name!r}, put backticks round it: `{name}`."
                raise ValueError(f"{hint} {error}") from None
        raise
    for name in re.findall(f"{NAME_PART}+(?:-{NAME_PART}+)+", unquoted):
        if name in table.positions:
            raise ValueError(
                f"{name} in the formula is both a column and a difference. For the column, put "
                f"backticks round it: `{name}`. Otherwise put spaces round the minus sign."
            )
    return terms


@lru_cache(maxsize=16)  # Simulations fit the same formula many times.
def parse_formula(formula: str) -> ParsedFormula:
    """Parse a formula with R's operator precedence."""
    # Imported lazily: it takes 0.3 s, and neither prediction nor loading needs it.
    with pause_collection():
        from formulaic.errors import FormulaicError
        from formulaic.parser.algos import tokenize, tokens_to_ast
        from formulaic.parser.types import Operator, OperatorResolver, Token

    class ROperatorResolver(OperatorResolver):
        operators = [
            Operator(symbol, arity=2, precedence=PRECEDENCE[symbol], associativity="left")
            for symbol in _OPERATORS
        ] + [
            Operator(f"unary {symbol}", arity=1, precedence=precedence, fixity="prefix")
            for symbol, precedence in (PREFIX_PRECEDENCE | {"~": 0}).items()
        ]

    masked = _MASKED.sub(lambda match: "_" * len(match[0]), formula)
    tokens: list[Token] = []
    try:
        for token in tokenize(masked, word_chars=re.compile(NAME_PART)):
            if token.kind is not Token.Kind.OPERATOR:
                token.token = formula[token.source_start : (token.source_end or 0) + 1]
                tokens.append(token)
                continue
            # formulaic joins adjacent operators into one token, and strips the % from "%in%".
            for symbol in re.findall(r"\*\*|%in%|.", token.token.replace("in", "%in%")):
                if symbol not in _OPERATORS:
                    raise ValueError(f"The formula cannot have {symbol!r} outside I(...). {_HINT}")
                is_unary = not tokens or tokens[-1].kind is Token.Kind.OPERATOR or tokens[-1] == "("
                tokens.append(Token(f"unary {symbol}" if is_unary else symbol, kind="operator"))
        tree = tokens_to_ast(tokens, ROperatorResolver())
    except (FormulaicError, AttributeError, RecursionError) as error:
        cause = "It lacks a closing ')'. " if masked.count("(") > masked.count(")") else ""
        raise ValueError(f"Cannot read the formula {formula!r}. {cause}{_HINT}") from error
    if masked.count("~") != 1 or isinstance(tree, Token | None) or "~" not in tree.operator.symbol:
        raise ValueError(f"The formula {formula!r} must have one '~'. {_HINT}")
    *left, right = tree.args
    if left and not isinstance(left[0], Token):
        raise ValueError(f"The formula {formula!r} must have one response before '~'. {_HINT}")
    operands, has_subtraction = [], False
    for previous, token in pairwise(tokens):
        has_subtraction |= previous.token in ("-", "unary -") and token.token not in ("0", "1")
        is_operand = token.kind not in (Token.Kind.OPERATOR, Token.Kind.CONTEXT)
        if is_operand and previous.token not in ("^", "**") and not (left and token is left[0]):
            operands.append(token.token)
    return ParsedFormula(left[0].token if left else None, right, tuple(operands), has_subtraction)


def find_remaining_variables(parsed: ParsedFormula, ids: dict[str, list[int]]) -> set[int]:
    """Expand the terms as R does, and return the IDs of the variables that remain in any term.

    `ids` maps each operand to the IDs of the variables that it represents.
    """

    def cross_terms(a: TermSet, b: TermSet) -> TermSet:
        if not parsed.has_subtraction:  # No variable is removed, so interactions are irrelevant.
            return a | b if a and b else set()
        if len(a) * len(b) > MAX_INTERACTIONS:
            raise ValueError(
                f"The formula has over {MAX_INTERACTIONS:,} interactions. "
                "Join them with '+': a forest finds interactions by itself."
            )
        return {left | right for left in a for right in b}

    def expand_power(base: TermSet, exponent: ASTNode | Token) -> TermSet:
        if not re.fullmatch("[1-9][0-9]*", digits := getattr(exponent, "token", "")):
            raise ValueError(f"Cannot read a power in the formula: write I(a^b). {_HINT}")
        terms = base
        for _ in range(min(int(digits), len(base)) - 1):
            terms = cross_terms(terms, base)
        return terms

    def expand_terms(node: ASTNode | Token) -> TermSet:
        # The depth of a sum equals its length, so left children are traversed iteratively.
        stack = []
        while hasattr(node, "operator"):
            stack.append((node.operator.symbol, node.args[1:]))
            node = node.args[0]
        terms = {frozenset([variable_id]) for variable_id in ids[node.token]}
        for symbol, right in reversed(stack):
            match symbol:
                case "^" | "**":
                    terms = expand_power(terms, *right)
                case "+":
                    terms |= expand_terms(*right)
                case "-":
                    terms -= expand_terms(*right)
                case "unary -":
                    terms = set()
                case ":":
                    terms = cross_terms(terms, expand_terms(*right))
                case "*":
                    terms |= (other := expand_terms(*right)) | cross_terms(terms, other)
                case "/":
                    terms |= cross_terms({frozenset().union(*terms)}, expand_terms(*right))
                case "%in%":
                    terms = cross_terms(terms, {frozenset().union(*expand_terms(*right))})
        return terms

    try:
        return set().union(*expand_terms(parsed.right))
    except RecursionError:
        raise ValueError(f"The formula's parentheses are nested too deeply. {_HINT}") from None


def _resolve_terms(formula: str, table: InputTable, exclude: Collection[Hashable]) -> Terms:
    parsed = parse_formula(formula)
    response = _resolve_response(parsed.response, table) if parsed.response else None
    response_columns = list_columns(response[1]) if response else []
    in_dot = dict.fromkeys(table.names) if "." in parsed.operands else {}
    for name in (*response_columns, *exclude, *table.ignored_names):
        in_dot.pop(name, None)

    explicit: dict[Expression, tuple[int, Hashable]] = {}  # The ID and name of each variable.
    ids: dict[str, list[int]] = {"0": [], "1": []}
    for text in parsed.operands:
        if text in ("0", "1") and table.find(text) is not None:
            emit_warning(f"{text} in a formula is the intercept. For the column, write `{text}`.")
        elif text != "." and text not in ids:
            name, term = _resolve_variable(text, table)
            ids[text] = [explicit.setdefault(term, (len(explicit), name))[0]]
    dot_ids = {n: k for term, (k, n) in explicit.items() if term[0] == "column" and n in in_dot}
    # Two IDs represent all other columns and their interactions, so wide data stays cheap.
    other_ids = [-1, -2][: len(in_dot) - len(dot_ids)]
    remaining = find_remaining_variables(parsed, ids | {".": [*dot_ids.values(), *other_ids]})
    named_ids = find_remaining_variables(parsed, ids | {".": [-1]})  # Those independent of ".".

    columns = dict.fromkeys(name for name in in_dot if dot_ids.get(name, -1) in remaining)
    from_dot = frozenset(columns.keys() - {name for name, k in dot_ids.items() if k in named_ids})
    transforms, replacements = {}, {}
    for term, (variable_id, name) in explicit.items():
        if variable_id not in remaining:
            continue
        if leaked := [column for column in list_columns(term) if column in response_columns]:
            raise ValueError(f"{leaked[0]!r} is the response. Remove it from the predictors.")
        if term[0] != "column":
            if name in table.positions:
                raise ValueError(
                    f"{name} is both a transform and the name of a column. Write `{name}` in "
                    "backticks for the column, or drop the column to use the transform."
                )
            transforms[name] = term
            if (column := _get_factor_column(term)) in from_dot:
                replacements[column] = name  # In "y ~ . + factor(a)", the factor replaces a.
        columns[name] = None
    if not columns:
        hint = describe_columns(table.names)
        raise ValueError(f"The formula {formula!r} leaves no predictors. {hint}")
    names = list(dict.fromkeys(replacements.get(name, name) for name in columns))
    by_index = {j: transforms[name] for j, name in enumerate(names) if name in transforms}
    return Terms(names, by_index, response, from_dot - replacements.keys())


def _resolve_variable(text: str, table: InputTable) -> tuple[Hashable, Expression]:
    term = parse_variable(text, table)
    if not list_columns(term):
        raise ValueError(f"The formula's constant {text} uses no column. {_HINT}")
    return term[1] if term[0] == "column" else text, term


def _resolve_response(text: str, table: InputTable) -> tuple[Hashable, Expression]:
    # Before "~", a number can only be a column name.
    name, term = _resolve_variable(f"`{text}`" if text.isdigit() else text, table)
    column = _get_factor_column(term)
    return name if column is None else column, term


def _get_factor_column(term: Expression) -> Hashable | None:
    """Return the column name if `term` is factor(column) or ordered(column)."""
    return term[1][1] if term[0] in ("factor", "ordered") and term[1][0] == "column" else None
