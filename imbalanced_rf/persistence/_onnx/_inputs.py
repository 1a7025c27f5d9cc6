"""Converts a schema to the inputs of a graph, and to the nodes that encode its predictors."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...preprocessing import (
    ELEMENTWISE_FUNCTIONS,
    LEVEL_NUMBER,
    LOOKUP,
    TEXT_RANK,
    TEXT_RANK_HINT,
    Expression,
    Schema,
    Variable,
    get_lookup_table,
    list_columns,
    match_labels,
    read_column,
)
from ...utils._messages import emit_warning, format_list
from ._graph import Graph, NoOnnxFormError, Operand, Tensor, where
from ._rounding import get_split_expression, is_inexact, list_operands, strip_casts

_FACTOR_KINDS = ("text", "factor", "ordered")
_UNITS = {"date": "seconds since 1970-01-01 00:00", "duration": "seconds", "boolean": "0 or 1"}
_BLANK = "(blank)"  # The spelling of the level "", which would be a missing value.


@dataclass
class Input:
    """A column that the graph reads. `levels` maps each known spelling to its label."""

    name: str
    kind: str
    zone: str | None = None
    is_normalized: bool = False  # Whether its labels match others that differ in case or padding.
    levels: dict[str, Hashable] = field(default_factory=dict)

    def to_json(self) -> dict[str, object]:
        is_factor = self.kind in _FACTOR_KINDS
        unit = _UNITS.get(self.kind)
        if self.kind == "date":
            unit = f"{unit} {'UTC' if self.zone else 'local time'}"
        kind = "factor" if self.kind == "text" else self.kind
        levels = list(self.levels) if is_factor else None
        return {"name": self.name, "kind": kind, "unit": unit, "levels": levels}


def format_labels(labels: Sequence[Hashable], context: str) -> list[str]:
    """Return labels as text. Raise ValueError if two have the same spelling."""
    texts = list(map(str, labels))
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise ValueError(
            f"In ONNX, several {context} would be the text {format_list(repeated)}. "
            "Rename them, and fit again."
        )
    return texts


def list_inputs(schema: Schema) -> dict[Hashable, Input]:
    """Return the columns that the predictors read, in the order of their first use."""
    variables = [schema.get_variable(j) for j in range(len(schema.names))]
    names = list(dict.fromkeys(n for v in variables for n in list_columns(v.expression)))
    # A later source of a column's kind overrides an earlier one.
    kinds = dict(pair for v in variables for pair in _infer_kinds(v.expression, v))
    kinds |= {
        n: k
        for v in variables
        for n, k in zip(list_columns(v.expression), v.input_kinds, strict=False)
    }
    kinds |= {
        n: "number"
        for v in variables
        for n in _list_numeric_operands(v.expression)
        if kinds.get(n) != "boolean"
    }
    texts = format_labels(names, "column names")
    inputs = {n: Input(text, kinds.get(n, "number")) for n, text in zip(names, texts, strict=True)}
    for variable in variables:
        operation, name, *_ = strip_casts(variable.expression)
        if operation == "column" and variable.kind == "date":
            inputs[name].zone = variable.zone
        if variable.expression[0] == "column":
            inputs[name].kind = variable.kind
    from_text = schema.conversion_log.from_text if schema.conversion_log else ()
    for name, column in inputs.items():
        column.is_normalized = name in from_text or kinds.get(name) == "text"
    # A column's own levels come first, so that the constants of comparisons are matched to them.
    for variable in sorted(
        variables, key=lambda v: (v.expression[0] != "column", v.kind not in _FACTOR_KINDS)
    ):
        for name, labels in _iter_labels(variable.expression, variable.levels):
            if inputs[name].kind in _FACTOR_KINDS:
                _add_levels(inputs[name], labels)
    return inputs


def _as_label(constant: Hashable) -> Hashable:
    return int(constant) if isinstance(constant, float) and constant.is_integer() else constant


def _iter_labels(expression: Expression, levels: tuple = ()) -> Iterator[tuple[Hashable, tuple]]:
    """Yield each column that is matched to labels, with those labels."""
    operation, *operands = expression = strip_casts(expression)
    if operation == "column" and levels:
        yield operands[0], levels
    elif operation == LOOKUP:
        yield from _iter_labels(operands[0], tuple(map(_as_label, get_lookup_table(expression))))
    else:
        operands = list(map(strip_casts, list_operands(expression)))
        constants = [_as_label(operand[1]) for operand in operands if operand[0] == "value"]
        for operand in operands:
            yield from _iter_labels(operand, tuple(constants) if operation in ("==", "!=") else ())


def _infer_kinds(expression: Expression, variable: Variable) -> Iterator[tuple[Hashable, str]]:
    """Infer kinds from their use, for variables from R or older files that lack `input_kinds`."""
    if (source := strip_casts(expression))[0] == "column" and not variable.levels:
        yield source[1], variable.kind
    for name, labels in _iter_labels(expression, variable.levels):
        yield name, read_column(list(labels), "A level").kind.replace("text", "factor")


def _list_numeric_operands(expression: Expression) -> Iterator[Hashable]:
    """Yield the columns that arithmetic reads, which converts any text in them to numbers."""
    for operand in map(strip_casts, list_operands(expression)):
        if operand[0] != "column":
            yield from _list_numeric_operands(operand)
        elif expression[0] in ELEMENTWISE_FUNCTIONS and expression[0] not in ("==", "!="):
            yield operand[1]


def _add_levels(column: Input, labels: tuple) -> None:
    codes = match_labels(labels, list(column.levels.values()), column.is_normalized)
    new = [label for label, code in zip(labels, codes, strict=True) if code < 0]
    if "" in new:
        emit_warning(
            f"{column.name!r} has the level '', which is a missing value in ONNX. "
            f"The model reads that level as {_BLANK!r}."
        )
    spellings = [*column.levels, *(_BLANK if label == "" else label for label in new)]
    texts = format_labels(spellings, f"levels of {column.name!r}")
    column.levels = dict(zip(texts, [*column.levels.values(), *new], strict=True))


class _Text(NamedTuple):
    """The value of an expression that is a text input."""

    tensor: Tensor
    column: Input


class Encoder:
    """Adds `inputs` to a graph, and encodes variables from them as `Variable.read` does."""

    def __init__(self, graph: Graph, inputs: dict[Hashable, Input]) -> None:
        self._values: dict[Hashable, Tensor | _Text] = {}
        for name, column in inputs.items():
            tensor = graph.add_input(column.name, is_text := column.kind in _FACTOR_KINDS)
            self._values[name] = _Text(tensor, column) if is_text else tensor

    def encode(self, variable: Variable) -> Tensor:
        """Return the values or codes that the trees split, with NaN for missing."""
        try:
            with np.errstate(all="ignore"):
                value = self._evaluate(get_split_expression(variable))
            if variable.kind not in _FACTOR_KINDS:
                return _require_numbers(value)
            has_fractions = any(isinstance(_as_label(level), float) for level in variable.levels)
            if has_fractions and is_inexact(variable.expression):
                raise NoOnnxFormError("its levels depend on the rounding of the math library")
            unseen = variable.median_code if variable.kind == "ordered" else len(variable.levels)
            return _look_up_levels(value, variable.levels, range(len(variable.levels)), unseen)
        except NoOnnxFormError as error:
            hint = "Compute the column first, name it in the formula, and fit again."
            if variable.expression[0] in (LEVEL_NUMBER, TEXT_RANK):
                hint = TEXT_RANK_HINT
            raise ValueError(f"{variable.name!r} has no ONNX form: {error}. {hint}") from None

    def _evaluate(self, expression: Expression) -> Operand | _Text | str:
        operation, *operands = expression = strip_casts(expression)
        if operation == "column":
            return self._values[operands[0]]
        if operation == "value":
            return operands[0] if isinstance(operands[0], str) else np.float64(operands[0])
        if operation in (LEVEL_NUMBER, TEXT_RANK):
            raise NoOnnxFormError("R's file lacks the order of its levels")
        if operation == LOOKUP:
            table = get_lookup_table(expression)
            numbers = list(table.values())
            return _look_up_levels(
                self._evaluate(operands[0]), tuple(map(_as_label, table)), numbers, numbers[0]
            )
        values = list(map(self._evaluate, operands))
        if operation == "is.na":
            return np.isnan(_look_up_levels(values[0], (), (), 0))
        if operation in ("==", "!="):
            first, second = values if isinstance(values[0], _Text) else values[::-1]
            values = _align_text(first, second) if isinstance(first, _Text) else values
        if operation not in ELEMENTWISE_FUNCTIONS or any(
            isinstance(v, _Text | str) for v in values
        ):
            raise NoOnnxFormError(f"ONNX cannot apply {operation} to these operands")
        return ELEMENTWISE_FUNCTIONS[operation](*values)


def _require_numbers(value: Operand | _Text | str) -> Tensor:
    if not isinstance(value, Tensor):
        raise NoOnnxFormError("it reads numbers from a column that is also a factor")
    return value


def _look_up_levels(
    value: Operand | _Text | str, levels: tuple, numbers: Sequence[float], default: float
) -> Tensor:
    """Map each of `levels` to its number, other values to `default`, and missing values to NaN."""
    if isinstance(value, _Text):
        known = value.column.levels
        codes = match_labels(list(known.values()), levels, value.column.is_normalized)
        table = {text: numbers[code] for text, code in zip(known, codes, strict=True) if code >= 0}
        return value.tensor.map_values({**table, "": np.nan}, default)
    tensor = _require_numbers(value)
    if not levels:
        return where(np.isnan(tensor), np.nan, default)
    column = read_column(list(levels), "A level")
    keys = pd.to_numeric(list(levels), errors="coerce") if column.is_categorical else column.values
    by_key = {
        key: number
        for key, number in zip(keys.astype(float).tolist(), numbers, strict=True)
        if key == key
    }
    return where(np.isnan(tensor), np.nan, tensor.map_values(by_key, default))


def _align_text(text: _Text, other: Operand | _Text | str) -> list[Operand | _Text | str]:
    """Return two numeric operands that are equal where `text` equals `other`."""
    if isinstance(other, _Text):
        is_equal = text.tensor == other.tensor
        return [is_equal + _look_up_levels(text, (), (), 0), _look_up_levels(other, (), (), 1)]
    if isinstance(other, Tensor):
        raise NoOnnxFormError("it compares a factor with a numeric column")
    constant = other if isinstance(other, str) else _as_label(float(other))
    return [_look_up_levels(text, (constant,), [1.0], 0), 1.0]
