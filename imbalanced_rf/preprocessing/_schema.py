"""The encoding that is fitted on training data, and the encoded data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..utils._messages import format_list, suggest_name
from ._column import CATEGORICAL_KINDS, ColumnErrors, as_array, read_column
from ._dataframe import InputTable, TableLike
from ._expression import list_columns
from ._label import MAX_CLASSES
from ._label_json import label_from_json, label_to_json
from ._text import normalize_labels
from ._variable import INTERCEPT, Variable


class ConversionLog(NamedTuple):
    """A record of how the training data was converted.

    `from_text` holds the factors that were inferred from text, `notes` describes the conversions,
    and `dropped` counts the incomplete rows of each class.
    """

    from_text: frozenset[Hashable]
    notes: tuple[str, ...]
    dropped: tuple[int, ...]

    def to_json(self) -> dict[str, object]:
        from_text = [label_to_json(name) for name in sorted(self.from_text, key=repr)]
        return {"from_text": from_text, "notes": list(self.notes), "dropped": list(self.dropped)}

    @classmethod
    def from_json(cls, stored: object, n_classes: int) -> "ConversionLog":
        match stored:
            case {"from_text": list(names), "notes": list(notes), "dropped": list(dropped)} if (
                all(isinstance(note, str) for note in notes)
                and all(isinstance(count, int) and count >= 0 for count in dropped)
                and len(dropped) == n_classes
            ):
                return cls(frozenset(map(label_from_json, names)), tuple(notes), tuple(dropped))
        raise ValueError("'reading' must have valid lists 'from_text', 'notes' and 'dropped'")


@dataclass(frozen=True)
class Schema:
    """The names, kinds and levels of a fit's variables.

    Attributes
    ----------
    formula : str
        The user's formula.
    names : tuple
        The predictors: a column's label, or the text of a transform.
    variables : dict
        The predictors by index. Bare numeric columns are omitted, which keeps wide data cheap.
    outcome : Variable or None
        The response.
    conversion_log : ConversionLog or None
        None for a fit saved in format 1, which matches text without normalisation.
    """

    formula: str
    names: tuple
    variables: dict[int, Variable] = field(hash=False, repr=False)
    outcome: Variable | None = field(default=None, repr=False)
    conversion_log: ConversionLog | None = field(default=None, repr=False, compare=False)

    @property
    def response(self) -> Hashable | None:
        """The name of the response."""
        return self.outcome.name if self.outcome else None

    @property
    def classes(self) -> tuple:
        """The class labels, in the order of their codes."""
        return self.outcome.levels if self.outcome else ()

    @property
    def notes(self) -> tuple[str, ...]:
        """The conversions that were applied to the training data."""
        return self.conversion_log.notes if self.conversion_log else ()

    @cached_property
    def n_levels(self) -> np.ndarray:
        """The level count of each predictor that is an unordered factor, and 0 for the others."""
        counts = np.zeros(len(self.names), dtype=np.int32)
        for j, variable in self.variables.items():
            counts[j] = len(variable.levels) if variable.kind == "factor" else 0
        return counts

    @cached_property
    def _input_names(self) -> set[Hashable]:
        variables = filter(None, [*self.variables.values(), self.outcome])
        return {*self.names, *(name for v in variables for name in list_columns(v.expression))}

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {name: j for j, name in enumerate(self.names)}

    @property
    def is_intercept_only(self) -> bool:
        """Whether this is the result of `take` with no columns."""
        return len(self.names) == 1 and self.variables.get(0) == INTERCEPT

    def take(self, columns: np.ndarray) -> "Schema":
        """Return the schema of the predictors at the indices `columns`, or else the intercept."""
        if not (indices := columns.tolist()):
            return replace(self, names=(INTERCEPT.name,), variables={0: INTERCEPT})
        variables = {i: self.variables[j] for i, j in enumerate(indices) if j in self.variables}
        return replace(self, names=tuple(self.names[j] for j in indices), variables=variables)

    def get_variable(self, j: int) -> Variable:
        """Return predictor `j`, including a bare numeric column, which `variables` omits."""
        return self.variables.get(j) or Variable(self.names[j], ("column", self.names[j]))

    def get_kind(self, j: int) -> str:
        """Return "number", "date", "duration", "boolean", "factor" or "ordered"."""
        return self.get_variable(j).kind

    def get_levels(self, j: int) -> tuple | None:
        """Return the levels of a factor, ordered or boolean predictor, and otherwise None."""
        variable = self.variables.get(j)
        return variable.levels if variable and variable.kind in CATEGORICAL_KINDS else None

    def get_position(self, name: Hashable) -> int:
        """Return the index of predictor `name`, or of its only match after normalisation."""
        if isinstance(name, Hashable) and name in self._positions:
            return self._positions[name]
        (key,), keys = normalize_labels([name]), normalize_labels(self.names)
        if isinstance(name, str) and keys.count(key) == 1:
            return keys.index(key)
        raise ValueError(
            f"{name!r} is not a predictor of this fit.{suggest_name(name, self.names)} "
            f"The predictors are {format_list(self.names, 8)}."
        )

    def encode(self, newdata: TableLike) -> "Design":
        """Encode every row of new data, matching columns by name and levels by label.

        An unseen level causes a warning. It gets the code L in a factor with L levels, and the
        code of the median training level in an ordered factor.
        """
        table = InputTable(newdata, self._input_names, exact=self.conversion_log is None)
        table.check_parsing(self.classes if table.names[-1:] == [self.response] else ())
        from_text = self.conversion_log.from_text if self.conversion_log else ()
        positions = [table.positions.get(name, -1) for name in self.names]
        for j in self.variables:
            positions[j] = -1
        x, y, errors = np.empty((len(self.names), table.n_rows)), None, ColumnErrors()
        for j in table.copy_numbers(positions, x):
            with errors.collect(j):
                x[j] = self.get_variable(j).read(table, self.names[j] in from_text)
        if self.outcome and self.outcome.is_in(table):
            with errors.collect(-1):
                codes = self.outcome.read(table, self.response in from_text, allow_unseen=False)
                y = np.fmax(codes, -1).astype(np.int32)
        if errors:
            raise errors.combine()
        index, rows = table.index.copy(deep=True), np.arange(table.n_rows, dtype=np.int64)
        return Design(self, x, y, index, rows, table.n_rows, notes=table.format_notes())

    def encode_classes(self, labels: object, context: str) -> np.ndarray:
        """Return the codes of class labels, with -1 for missing."""
        assert self.outcome
        codes = self.outcome.encode(read_column(labels, context), normalize=True).values
        return np.fmax(codes, -1).astype(np.int32)

    def encode_values(self, j: int, values: object) -> np.ndarray:
        """Encode values of predictor `j` from their original scale. Unseen levels are an error."""
        variable, context = self.get_variable(j), f"The list of values for {self.names[j]!r}"
        array = as_array(values if pd.api.types.is_list_like(values) else [values], context)
        is_categorical = variable.kind in CATEGORICAL_KINDS
        column = read_column(pd.Categorical(array) if is_categorical else array, context)
        if variable.kind == "date" and column.kind in ("text", "date") and column.zone is None:
            dates = pd.to_datetime(array, format="ISO8601")
            column = read_column(dates if dates.tz else dates.tz_localize(variable.zone), context)
        elif variable.kind == "duration" and column.kind == "text":
            column = read_column(pd.to_timedelta(array), context)
        return variable.encode(column, normalize=self.conversion_log is not None).values.copy()

    def decode(
        self, x: np.ndarray, index: pd.Index | None = None, columns: Sequence[int] | None = None
    ) -> pd.DataFrame:
        """Convert encoded values back to a DataFrame.

        `x` has one row per predictor in `columns`, which defaults to all predictors.
        """
        x = np.asarray(x, dtype=np.float64)
        columns = range(len(self.names)) if columns is None else columns
        dtypes: dict[Hashable, pd.CategoricalDtype] = {}
        variables = enumerate(map(self.variables.get, columns))
        decoded = {i: variable.decode(x[i], dtypes) for i, variable in variables if variable}
        numeric = np.delete(np.arange(len(columns)), list(decoded))
        frame = pd.DataFrame(x[numeric].T, columns=numeric, copy=False)
        if decoded:
            frame = pd.concat([frame, pd.DataFrame(decoded, copy=False)], axis=1).sort_index(axis=1)
        frame.columns = pd.Index([self.names[j] for j in columns], tupleize_cols=False)
        if index is not None:
            frame.index = index
        return frame

    def to_json(self) -> dict[str, object]:
        """Serialise the schema to JSON types."""
        return {
            "formula": self.formula,
            "names": [label_to_json(name) for name in self.names],
            "variables": [variable.to_json() for variable in self.variables.values()],
            "outcome": self.outcome.to_json() if self.outcome else None,
            "reading": self.conversion_log.to_json() if self.conversion_log else None,
        }

    @classmethod
    def from_json(cls, stored: object) -> "Schema":
        """Deserialise the output of `to_json`. Raise ValueError for any other input."""
        try:
            return cls._parse_json(stored)
        except (ValueError, TypeError) as error:
            raise ValueError(f"The schema is damaged: {error}.") from None

    @classmethod
    def _parse_json(cls, stored: object) -> "Schema":
        match stored:
            case {
                "formula": str(formula),
                "names": [_, *_] as labels,
                "variables": list(items),
                "outcome": response,
                "reading": log,
            }:
                names = tuple(map(label_from_json, labels))
            case _:
                raise ValueError("a field is missing or has the wrong type")
        positions = {name: j for j, name in enumerate(names)}
        variables = {positions.get(v.name, -1): v for v in map(Variable.from_json, items)}
        if len(positions) < len(names) or len(variables) < len(items) or -1 in variables:
            raise ValueError("the names do not match the variables")
        outcome = None if response is None else Variable.from_json(response)
        if outcome and not (outcome.kind == "factor" and 2 <= len(outcome.levels) <= MAX_CLASSES):
            raise ValueError("the response has no valid classes")
        if log is not None:
            log = ConversionLog.from_json(log, len(outcome.levels) if outcome else 0)
        return cls(formula, names, variables, outcome, log)


@dataclass(frozen=True, eq=False)
class Design:
    """Encoded rows.

    Attributes
    ----------
    schema : Schema
    x : ndarray of float64, shape (n_predictors, n_rows)
        C-contiguous, and never a view of the caller's data. NaN is missing, levels are codes
        from 0, and dates and durations are seconds. Infinite values are kept.
    y : ndarray of int32, or None
        Class codes. Only new data can have -1, for missing.
    index : Index
        The row labels.
    kept_rows : ndarray of int64
        The positions of the rows in the input.
    n_input_rows : int
        The number of rows in the input.
    from_dot : frozenset
        The columns that only ``.`` includes. Empty for new data.
    notes : tuple of str
        The conversions that were applied.
    """

    schema: Schema
    x: np.ndarray
    y: np.ndarray | None
    index: pd.Index
    kept_rows: np.ndarray
    n_input_rows: int
    from_dot: frozenset[Hashable] = frozenset()
    notes: tuple[str, ...] = ()
