"""Parsing, evaluation and serialisation of formula transforms, such as log(x) or I(k^2).

An expression is a nested tuple: ("column", name), ("value", constant) or (operation, *operands).
Operations come from a fixed table and use floating point, so no expression can run code or hang.
"""

import math
import re
from collections.abc import Callable, Hashable, Mapping

import numpy as np

from ..utils._messages import emit_warning, format_list, suggest_name
from . import _text
from ._column import Column, ColumnError, lookup_floats, make_boolean_column
from ._dataframe import InputTable
from ._label_json import label_from_json, label_to_json
from ._type_inference import convert_text

Expression = tuple
_Function = Callable[..., np.ndarray]

MAX_DEPTH = 100
# An ordered factor's 1-based codes, which is all that randomForest keeps of one in a formula fit.
LEVEL_NUMBER = "level number"
# The rank of a text value in R's collation order. randomForest stores neither values nor order.
TEXT_RANK = "text rank"
TEXT_RANK_HINT = "Call read_r_forest with data= and all the training rows, which show R's order."
# A dummy or contrast column: (LOOKUP, operand, level, number, level, number, ...), where levels
# and numbers are "value" nodes. An unseen level counts as the first level.
LOOKUP = "lookup"
# The precedence of R's operators, both in a formula and inside its function calls.
PRECEDENCE = {"~": 0, "|": 1, "&": 2, "+": 5, "-": 5, "*": 6, "/": 6, ":": 8, "^": 10, "**": 10}
PRECEDENCE |= dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 4)
PRECEDENCE |= dict.fromkeys(("%%", "%/%", "%in%"), 7)
PREFIX_PRECEDENCE = {"!": 3, "+": 9, "-": 9}

NAME_PART = r"""[^\s`'"()\[\]{}+\-*/^~:,;<>=!&|%$@#\\]"""
QUOTED = r"""`[^`]+`|"[^"]*"|'[^']*'"""
_NUMBER = rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?(?!{NAME_PART})"
_TOKEN = re.compile(rf"{QUOTED}|{_NUMBER}|{NAME_PART}+|%[^%]*%|\*\*|[<>=!]=|\S")

_CONSTANTS = {"TRUE": 1.0, "True": 1.0, "FALSE": 0.0, "False": 0.0, "pi": math.pi, "Inf": math.inf}
_SYNONYMS = {"as.factor": "factor", "C": "factor", "as.ordered": "ordered", "ceil": "ceiling"}
_OPERATIONS = {"^": "power", "**": "power", "%%": "remainder", "%/%": "quotient"}
# By function: the keyword of its second argument, and the two-argument operation.
_SECOND_ARGUMENTS = {"log": ("base", "logb"), "round": ("digits", "round.digits")}
_PRECOMPUTE_HINT = "Compute the column first, and name it in the formula."
# The C library's pow, as in R. On some processors np.power is off by one ulp even for 10^-1.
_pow = np.float_power


def _compute_log(x: np.ndarray, base: np.ndarray) -> np.ndarray:
    # A ratio of logarithms would make log(1000, 10) slightly less than 3.
    return np.select([base == 10, base == 2], [np.log10(x), np.log2(x)], np.log(x) / np.log(base))


def _round_to_digits(x: np.ndarray, digits: np.ndarray) -> np.ndarray:
    # As in R, compare the distances to both candidates: the float 0.15 is slightly below 0.15.
    digits = np.floor(digits + 0.5).clip(-308, 308)
    scale = _pow(10, digits)
    floor = np.floor(x * scale)
    down, up = floor / scale, np.ceil(x * scale) / scale
    rounds_up = (up - x < x - down) | ((up - x == x - down) & (floor % 2 == 1))
    exceeds_precision = np.isinf(x) | (digits + np.log10(abs(x)) > 15)
    return np.where(exceeds_precision, x, np.where(rounds_up, up, down))


def _compute_or(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # As in R, the result is true if one operand is true, even if the other is missing.
    a, b = abs(np.sign(a)), abs(np.sign(b))
    return np.where((a == 1) | (b == 1), 1.0, a + b)


def _compute_not(a: np.ndarray) -> np.ndarray:
    return 1 - abs(np.sign(a))


def _make_comparison(compare: np.ufunc) -> _Function:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))


_UFUNC_NAMES = "log2 log10 log1p exp expm1 sqrt abs sign floor trunc sin cos tan"
# By operation: its function and its valid operand counts.
_ARITHMETIC: dict[str, tuple[_Function, tuple[int, ...]]] = {
    "+": (lambda a, b=0.0: a + b, (1, 2)),
    "-": (lambda a, b=None: -a if b is None else a - b, (1, 2)),
    "*": (np.multiply, (2,)),
    "/": (np.divide, (2,)),
    "power": (lambda a, b: np.where((a == -np.inf) & (b % 1 != 0), np.nan, _pow(a, b)), (2,)),
    "remainder": (lambda a, b: a % b + 0.0, (2,)),  # Adding zero turns -0 into 0.
    "quotient": (lambda a, b: np.where(np.isinf(a), a / b, a // b + 0.0), (2,)),
    "logb": (_compute_log, (2,)),
    "round.digits": (_round_to_digits, (2,)),
    # Files of format 1 use these five instead of the five above, and must keep their values.
    "^": (np.power, (2,)),
    "%%": (np.mod, (2,)),
    "%/%": (np.floor_divide, (2,)),
    "log": (lambda x, base=math.e: np.log(x) / np.log(base), (1, 2)),
    "round": (lambda x, digits=0.0: np.rint(x * 10.0**digits) / 10.0**digits, (1, 2)),
    "ceiling": (np.ceil, (1,)),
    "pmin": (np.minimum, (2,)),
    "pmax": (np.maximum, (2,)),
    "ifelse": (lambda test, a, b: np.where(np.isnan(test), np.nan, np.where(test, a, b)), (3,)),
    "as.numeric": (np.positive, (1,)),
    **{name: (getattr(np, name), (1,)) for name in _UFUNC_NAMES.split()},
}
_LOGIC: dict[str, tuple[_Function, tuple[int, ...]]] = {
    "==": (_make_comparison(np.equal), (2,)),
    "!=": (_make_comparison(np.not_equal), (2,)),
    "<": (_make_comparison(np.less), (2,)),
    "<=": (_make_comparison(np.less_equal), (2,)),
    ">": (_make_comparison(np.greater), (2,)),
    ">=": (_make_comparison(np.greater_equal), (2,)),
    "|": (_compute_or, (2,)),
    "&": (lambda a, b: _compute_not(_compute_or(_compute_not(a), _compute_not(b))), (2,)),
    "!": (_compute_not, (1,)),
}
ELEMENTWISE_FUNCTIONS = {name: function for name, (function, _) in (_ARITHMETIC | _LOGIC).items()}
_ARITIES = {name: arities for name, (_, arities) in (_ARITHMETIC | _LOGIC).items()}
_ARITIES |= dict.fromkeys(("I", "factor", "ordered", "is.na", LEVEL_NUMBER, TEXT_RANK), (1,))


def parse_variable(text: str, table: InputTable) -> Expression:
    """Parse a column name or a function call, such as `my x` or log(a + 1)."""
    if text in _CONSTANTS:  # On its own, the name of a constant is a column name.
        return ("column", table.names[table.require(text)])
    return _Parser(text, table).parse_until("", 0)


class _Parser:
    """A precedence-climbing parser. `tokens` is a stack, with "" as its end marker."""

    def __init__(self, text: str, table: InputTable) -> None:
        self.text, self.table = text, table
        self.tokens = ["", *reversed(_TOKEN.findall(text))]

    def parse_until(self, end_token: str, depth: int) -> Expression:
        """Parse a complete expression, and consume the `end_token` that must follow it."""
        expression = self.parse_expression(0, depth)
        self.check_syntax(self.tokens.pop() == end_token)
        return expression

    def parse_expression(self, min_precedence: int, depth: int) -> Expression:
        """Parse operands joined by operators whose precedence exceeds `min_precedence`."""
        left, previous = self.parse_operand(depth + 1), None
        while (precedence := PRECEDENCE.get(self.tokens[-1], 0)) > min_precedence:
            operation = _OPERATIONS.get(token := self.tokens.pop(), token)
            self.check_syntax(not precedence == previous == PRECEDENCE["<"])  # R has no a < b < c.
            # Only the power operator is right-associative.
            right = self.parse_expression(precedence - (operation == "power"), depth + 1)
            left, previous = self.make_node(operation, left, right), precedence
        return left

    def parse_operand(self, depth: int) -> Expression:
        token = self.tokens.pop()
        self.check_syntax(depth <= MAX_DEPTH and token)
        if token in PREFIX_PRECEDENCE:
            return self.make_node(token, self.parse_expression(PREFIX_PRECEDENCE[token], depth))
        if token == "(":
            return self.parse_until(")", depth)
        if re.fullmatch(_NUMBER, token):
            return ("value", float(token.removesuffix("L")))
        self.check_syntax(re.match(rf"{QUOTED}|{NAME_PART}", token))
        if token[0] in "'\"":
            return ("value", token[1:-1])
        if self.tokens[-1] == "(":
            return self.parse_call(token, depth)
        if self.tokens[-1] == "=":
            message = f"The term {self.text!r} has an unsupported argument {token!r}."
            raise ValueError(f"{message} {_PRECOMPUTE_HINT}")
        if token in _CONSTANTS and token not in self.table.positions:
            return ("value", _CONSTANTS[token])
        return ("column", self.table.names[self.table.require(token.strip("`"))])

    def parse_call(self, name: str, depth: int) -> Expression:
        function = _SYNONYMS.get(name.removeprefix("np."), name.removeprefix("np."))
        if function not in _ARITIES:
            raise ValueError(
                f"The term {self.text!r} calls {name!r}, which formulas do not support."
                f"{suggest_name(function, _ARITIES)} {_PRECOMPUTE_HINT} "
                "If it is a column's name, put backticks round it."
            )
        self.tokens.pop()  # The opening parenthesis.
        operands = [self.parse_expression(0, depth)]
        while (separator := self.tokens.pop()) == ",":
            keyword, function = _SECOND_ARGUMENTS.get(function, ("", function))
            if self.tokens[-2:] == ["=", keyword]:
                del self.tokens[-2:]
            operands.append(self.parse_expression(0, depth))
        self.check_syntax(separator == ")")
        return self.make_node(function, *operands)

    def make_node(self, operation: str, *operands: Expression) -> Expression:
        self.check_syntax(len(operands) in _ARITIES.get(operation, ()))
        self.check_syntax(_compute_depth((operation, *operands)) <= MAX_DEPTH)
        return (operation, *operands)

    def check_syntax(self, is_valid: object) -> None:
        if not is_valid:
            raise ValueError(
                f"Cannot read the term {self.text!r}: only arithmetic, comparisons and functions "
                f"with standard arguments are allowed, at most {MAX_DEPTH} deep. {_PRECOMPUTE_HINT}"
            )


def _compute_depth(node: Expression) -> int:
    return 0 if node[0] in ("column", "value") else 1 + max(map(_compute_depth, node[1:]))


def list_columns(expression: Expression) -> list[Hashable]:
    """Return the names of the columns that `expression` reads."""
    operation, *operands = expression
    if operation in ("column", "value"):
        return operands if operation == "column" else []
    return [name for operand in operands for name in list_columns(operand)]


def evaluate_expression(expression: Expression, table: InputTable, term: Hashable) -> Column:
    """Evaluate `expression` for every row. `term` names it in messages."""
    operation, *operands = expression
    if operation == "column":
        return table.read(operands[0])
    if operation == "value":
        if isinstance(operands[0], str):
            return Column("factor", np.zeros(table.n_rows, np.int8), (operands[0],))
        return Column("number", np.full(table.n_rows, operands[0]))
    if operation == LOOKUP:
        return _evaluate_lookup(expression, table, term)
    if operation == TEXT_RANK:
        raise ColumnError(
            f"R ranked the text of {term!r} in an order that its file lacks.", TEXT_RANK_HINT
        )
    columns = [evaluate_expression(operand, table, term) for operand in operands]
    first = columns[0]
    if operation == "I":
        return first
    if operation == LEVEL_NUMBER:
        if first.kind != "ordered":
            raise ValueError(
                f"R's file lacks the levels of {term!r}. Make it an ordered categorical with all "
                "of R's levels in R's order, in new data or in read_r_forest's data=."
            )
        return Column("number", first.to_floats() + 1)
    if operation == "is.na":
        if first.kind == "text" and not table.exact:
            first = table.record_notes(term, _text.mask_na_levels(_text.strip_column(first)))
        return make_boolean_column(first.is_missing())
    if operation in ("factor", "ordered"):
        return first if first.kind == "ordered" else first.as_categorical()._replace(kind=operation)
    if operation in ("==", "!=") and any(c.kind in ("text", "factor", "ordered") for c in columns):
        left, right = columns[::-1] if operands[0][0] == "value" else columns
        numbers = _align_codes(left, right, table, term)
    else:
        numbers = [table.record_notes(term, _as_numeric(column, term)).values for column in columns]
    with np.errstate(all="ignore"):
        if operation in _LOGIC:
            return make_boolean_column(_LOGIC[operation][0](*numbers))
        result = _ARITHMETIC[operation][0](*numbers)
    if n_undefined := np.count_nonzero(np.isnan(result) & ~np.isnan(numbers).any(axis=0)):
        rows = f"{n_undefined:,} of {table.n_rows:,} rows"
        emit_warning(f"{term} is undefined in {rows}, which count as missing.")
    return Column("number", result)


def make_lookup(operand: Expression, numbers: Mapping[Hashable, float]) -> Expression:
    """Make the expression that maps each level of `operand` to its number."""
    return (LOOKUP, operand, *(("value", value) for pair in numbers.items() for value in pair))


def get_lookup_table(expression: Expression) -> dict[Hashable, float]:
    """Return the number of each level of a LOOKUP expression."""
    values = [value for _, value in expression[2:]]
    return dict(zip(values[::2], values[1::2], strict=True))


def _evaluate_lookup(expression: Expression, table: InputTable, term: Hashable) -> Column:
    numbers, operand = get_lookup_table(expression), expression[1]
    levels, name = tuple(numbers), operand[1] if operand[0] == "column" else term
    column = evaluate_expression(operand, table, term).as_categorical().drop_unused_levels()
    codes = np.array(_text.match_column(column, levels, True), np.intp)
    is_na = _text.match_pattern(_text.NA_PATTERN, _text.strip_labels(column.levels))
    if unseen := [column.levels[k] for k in np.flatnonzero((codes < 0) & ~is_na)]:
        _text.check_near_matches(unseen, levels, repr(name))
        message = f"{name!r} has values not seen in training: {format_list(unseen)}."
        if not isinstance(unseen[0], str) and not re.search(r"\d", str(levels)):
            raise ColumnError(message, f"Use its levels {format_list(levels)}.")
        emit_warning(f"{message} They count as the level {levels[0]!r}.")
        codes[(codes < 0) & ~is_na] = 0
    by_level = lookup_floats(list(numbers.values()), codes)
    return Column("number", lookup_floats(by_level, column.values))


def _as_numeric(column: Column, term: Hashable) -> Column:
    """Convert the operand of a numeric operation, or raise ValueError."""
    if column.kind in ("number", "boolean") or column.is_missing().all():
        return Column("number", column.to_floats())
    actual = f"{column.kind}s"
    if column.is_categorical:
        column = column.drop_unused_levels()
        if column.aliases and (codes := column.convert_numeric_levels()):
            return codes
        numbers, invalid = convert_text(_text.strip_column(column), "number")
        if column.kind == "text" and not invalid:
            return numbers
        actual = f"the labels {format_list(invalid or column.levels, 3)}"
    raise ValueError(f"{term} needs numbers, but is given {actual}. {_PRECOMPUTE_HINT}")


def _align_codes(a: Column, b: Column, table: InputTable, term: Hashable) -> list[np.ndarray]:
    """Encode both operands by the levels of `b`, which is the constant if there is one."""
    context, is_text = f"A column in {term}", not table.exact and a.kind == "text"
    normalize = not table.exact and not {a.kind, b.kind}.isdisjoint(("text", "number"))
    if table.exact and a.kind == "text" and _text.strip_column(a).notes:
        raise ValueError(f"{context} has outer spaces or missing-value tokens. Remove them.")
    if normalize and b.kind == "text":
        b = _text.merge_variants(_text.strip_column(b), context)
    a, b = a.as_categorical(), b.as_categorical()
    # In a comparison with a missing-value token, such as a == "?", the token is a label.
    if is_text and not _text.match_pattern(_text.NA_PATTERN, _text.strip_labels(b.levels)).any():
        a = table.record_notes(term, _text.strip_column(a))
    codes = _text.match_column(a, b.levels, normalize)
    if is_text:
        unmatched = [a.levels[k] for k, code in enumerate(codes) if code < 0]
        _text.check_near_matches(unmatched, b.levels, context)
    types = {isinstance(level, str) for level in (*a.levels[:1], *b.levels[:1])}
    if len(types) > 1 and max(codes) < 0 and not table.expected:
        raise ValueError(
            f"{term} compares text with other values: {a.format_examples()} against "
            f"{b.format_examples()}. Quote text, and do not quote numbers."
        )
    return [lookup_floats(codes, a.values), b.to_floats()]


def expression_to_json(expression: Expression) -> list:
    """Serialise an expression to JSON types."""
    operation, *operands = expression
    serialize = label_to_json if operation in ("column", "value") else expression_to_json
    return [operation, *map(serialize, operands)]


def expression_from_json(stored: object, depth: int = 0) -> Expression:
    """Deserialise an expression. Only known operations are accepted."""
    match stored:
        case ["column", name]:
            return ("column", label_from_json(name))
        case ["value", constant] if isinstance(value := label_from_json(constant), str | float):
            return ("value", value)
        case ["lookup", operand, *pairs] if depth < MAX_DEPTH and pairs:
            nodes = [expression_from_json(item, MAX_DEPTH) for item in pairs]
            types = [type(value) if kind == "value" else None for kind, value in nodes]
            if types[0] and types == [types[0], float] * len(set(nodes[::2])):
                return (LOOKUP, expression_from_json(operand, depth + 1), *nodes)
        case [str(name), *args] if depth < MAX_DEPTH and len(args) in _ARITIES.get(name, ()):
            return (name, *(expression_from_json(arg, depth + 1) for arg in args))
    raise ValueError("a transform has an invalid operation, operand or depth")
