"""The encoding of one variable, which is fitted on training data and applied to new data."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ..utils._messages import emit_warning, format_list, suggest_name
from . import _text
from ._column import CATEGORICAL_KINDS, Array, Column, ColumnError, as_times, lookup_floats
from ._dataframe import InputTable
from ._expression import (
    Expression,
    evaluate_expression,
    expression_from_json,
    expression_to_json,
    list_columns,
)
from ._label_json import label_from_json, label_to_json, zone_from_json
from ._type_inference import convert_text

_CONVERTERS = {"number": "pd.to_numeric", "date": "pd.to_datetime", "duration": "pd.to_timedelta"}


@dataclass(frozen=True)
class Variable:
    """A predictor or the response.

    `kind` is "number", "date", "duration", "boolean", "factor" or "ordered". `median_code` is the
    code of an ordered variable's median level in the training data. `input_kinds` has the kind in
    training of each column that a transform reads, or is empty if they are unknown.
    """

    name: Hashable
    expression: Expression
    kind: str = "number"
    levels: tuple = ()
    zone: str | None = None
    median_code: int = 0
    input_kinds: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def is_in(self, table: InputTable) -> bool:
        """Return whether `table` has all the input columns of this variable."""
        positions = {name: table.find(name) for name in list_columns(self.expression)}
        return all(
            j is not None and (not table.exact or str(table.names[j]) == str(name))
            for name, j in positions.items()
        )

    def read(self, table: InputTable, from_text: bool, allow_unseen: bool = True) -> np.ndarray:
        """Encode this variable in new data. `from_text` is true if it was text in training."""
        expression = self.expression
        # A decoded frame has a transform's result, under the transform's name, but not its inputs.
        if expression[0] != "column" and self.name in table.positions and not self.is_in(table):
            expression = ("column", self.name)
        # For a few rows, a lookup per cell is faster than factorising the column.
        if expression[0] == "column" and self.levels and table.cells is not None:
            labels = table.cells[table.require(self.name)].tolist()
            codes = [self._codes.get(label) if isinstance(label, str) else None for label in labels]
            if None not in codes:
                return np.array(codes, dtype=np.float64)
        column = evaluate_expression(expression, table, self.name)
        has_categories = column.kind != "text" and any(isinstance(v, str) for v in column.levels)
        normalize = not table.exact and (from_text or not has_categories)
        return table.record_notes(self.name, self.encode(column, normalize, allow_unseen)).values

    def encode(self, column: Column, normalize: bool, allow_unseen: bool = False) -> Column:
        """Convert a column to floats on this variable's scale."""
        if self.kind in CATEGORICAL_KINDS:
            column = column.as_categorical()
            if not all(label in self._codes for label in column.levels):
                column = column.drop_unused_levels()  # An unseen level matters only if it occurs.
            return self._match_levels(column, normalize, allow_unseen)
        mismatch = ""
        if column.is_categorical:
            column = column.drop_unused_levels()
            if self.kind == "number" and (numbers := column.convert_numeric_levels()):
                return numbers
            column, invalid = convert_text(_text.strip_column(column), self.kind, repr(self.name))
            mismatch = f"text or labels, such as {format_list(invalid, 3)}" if invalid else ""
        elif column.kind != self.kind and not column.is_missing().all():
            mismatch = f"{column.kind}s"
        if mismatch:
            message = f"{self.name!r} held {self.kind}s in training, but now holds {mismatch}."
            raise ColumnError(message, f"Convert it with {_CONVERTERS[self.kind]}.")
        if (column.zone is None) != (self.zone is None) and not column.is_missing().all():
            raise ValueError(
                f"{self.name!r} had {'no' if self.zone is None else 'a'} time zone in training, "
                f"unlike the new dates. Use .dt.tz_localize({self.zone!r})."
            )
        return column

    def _match_levels(self, column: Column, normalize: bool, allow_unseen: bool) -> Column:
        codes = np.array([self._codes.get(label, -1) for label in column.levels], np.float64)
        if (is_inexact := codes < 0).any():
            codes[:] = _text.match_column(column, self.levels, normalize)
            if column.kind == "text" and (codes[is_inexact] >= 0).any():
                column = column.add_note("matched to known levels")
            texts = _text.strip_labels(column.levels)
            is_text = any(isinstance(level, str) for level in self.levels)
            pattern = _text.NA_PATTERN if is_text else _text.NUMERIC_NA_PATTERN
            if normalize and (is_na := (codes < 0) & _text.match_pattern(pattern, texts)).any():
                codes[is_na] = np.nan
                column = column.add_note(_text.describe_na_levels(column, texts, is_na))
        if unseen := [column.levels[k] for k in np.flatnonzero(codes < 0)]:
            if column.kind == "text" or normalize:
                _text.check_near_matches(unseen, self.levels, repr(self.name))
            # A small batch of codes such as 1, 2 and 3a can be parsed from its file as numbers.
            allow_numbers = (normalize and re.search(r"\d", str(self.levels))) or column.aliases
            codes[codes < 0] = self._encode_unseen(unseen, allow_unseen, bool(allow_numbers))
        return Column("number", lookup_floats(codes, column.values), notes=column.notes)

    def _encode_unseen(self, unseen: list, allow_unseen: bool, allow_numbers: bool) -> int:
        """Warn about unseen levels and return their code. Raise if they are likely an error."""
        message = f"{self.name!r} has values not seen in training: {format_list(unseen)}."
        # The valid results of isinstance(label, str).
        valid_types = {isinstance(level, str) for level in self.levels} or {True, False}
        if allow_numbers:
            valid_types.add(False)
        has_valid_types = all(isinstance(label, str) in valid_types for label in unseen)
        if not allow_unseen or self.kind == "boolean" or not has_valid_types:
            hint = f"Use its levels {format_list(self.levels)}, or make those values missing."
            raise ValueError(f"{message}{suggest_name(unseen[0], self.levels)} {hint}")
        if self.kind == "ordered" and self.levels:
            median = self.levels[self.median_code]
            emit_warning(f"{message} They count as its median level, {median!r}.")
            return self.median_code
        emit_warning(f"{message} At each split on it, they follow the larger side.")
        return len(self.levels)

    def decode(self, values: np.ndarray, dtypes: dict[Hashable, pd.CategoricalDtype]) -> Array:
        """Convert encoded values back to an array. An unseen level becomes missing.

        `dtypes` caches the dtype of factors with the same levels, because each is slow to create.
        """
        if self.kind == "number":
            return values.copy()
        if self.kind not in CATEGORICAL_KINDS:
            return as_times(values, self.kind, self.zone).array
        if self.kind == "boolean":
            is_true, is_missing = values >= 0.5, np.isnan(values)
            return pd.arrays.BooleanArray(is_true, is_missing) if is_missing.any() else is_true
        codes = np.where(values < len(self.levels), np.rint(values), -1).astype(np.int32)
        codes[codes == len(self.levels)] = -1
        key = self.kind, repr(self.levels)  # Without repr, the levels 1, 1.0 and True are equal.
        if key not in dtypes:
            levels = pd.Index(list(self.levels), tupleize_cols=False)
            dtypes[key] = pd.CategoricalDtype(levels, ordered=self.kind == "ordered")
        return pd.Categorical.from_codes(codes, dtype=dtypes[key], validate=False)

    def to_json(self) -> dict[str, object]:
        return {
            "name": label_to_json(self.name),
            "expression": expression_to_json(self.expression),
            "kind": self.kind,
            "levels": [label_to_json(level) for level in self.levels],
            "zone": self.zone,
            "middle": self.median_code,
        } | ({"input_kinds": list(self.input_kinds)} if self.input_kinds else {})

    @classmethod
    def from_json(cls, stored: object) -> "Variable":
        match stored:
            case {
                "name": name,
                "expression": expression,
                "kind": "number" | "date" | "duration" | "boolean" | "factor" | "ordered" as kind,
                "levels": list(labels),
                "zone": zone,
                "middle": int(median_code),
                **optional,
            } if isinstance(kinds := optional.get("input_kinds", []), list):
                name, expression = label_from_json(name), expression_from_json(expression)
                levels = tuple(map(label_from_json, labels))
                zone = zone_from_json(zone)
                variable = cls(name, expression, kind, levels, zone, median_code, tuple(kinds))
                if variable._is_consistent():
                    return variable
        raise ValueError("a variable has missing, invalid or inconsistent fields")

    def _is_consistent(self) -> bool:
        return (
            len(self._codes) == len(self.levels)
            and not any(pd.isna(level) for level in self.levels)
            and (self.kind in CATEGORICAL_KINDS or not self.levels)
            and (self.kind != "boolean" or self.levels == (False, True))
            and (self.kind == "date" or self.zone is None)
            and 0 <= self.median_code < max(len(self.levels), 1)
            and (bool(list_columns(self.expression)) or self == INTERCEPT)
            and len(self.input_kinds) in (0, len(list_columns(self.expression)))
            and set(self.input_kinds) <= {*CATEGORICAL_KINDS, *_CONVERTERS}
            and (self.expression[0] != "column" or self.expression[1] == self.name)
        )


# The only predictor of a model that has no other, as trees need a column.
INTERCEPT = Variable("(Intercept)", ("value", 1.0))
