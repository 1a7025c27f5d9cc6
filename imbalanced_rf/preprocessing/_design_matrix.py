"""Fitting of a schema to training data, encoding of that data, and omission of incomplete rows."""

import itertools
from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from ..utils._messages import emit_warning, format_list, join_truncated
from ._column import Column, ColumnError, ColumnErrors
from ._dataframe import InputTable, TableLike, describe_columns, is_unnamed
from ._expression import Expression, evaluate_expression, list_columns
from ._formula import Terms, quote_formula, quote_name, read_formula
from ._label import as_classes
from ._schema import ConversionLog, Design, Schema
from ._type_inference import infer_text_column
from ._variable import Variable

Omit = Literal["response", "formula", "any"]
MAX_SILENT_DROP_FRACTION = 0.1  # Dropping a larger fraction of any class causes a warning.
_TILE_SIZE = 1 << 15  # Cells per tile, so that a tile fits in the CPU cache.


def build_design(
    formula: str,
    data: TableLike,
    *,
    omit: Omit,
    exclude: Collection[Hashable] = (),
    omit_note: str = "",
) -> Design:
    """Encode training data by a formula.

    Parameters
    ----------
    formula : str
        An R formula. ``"~ ."`` has no response.
    data : DataFrame
        Or any other type that `as_frame` accepts.
    omit : {"response", "formula", "any"}
        Drop the rows with a missing value in the response, in any variable of the formula, or in
        any column of `data`.
    exclude : collection
        Columns that ``.`` does not include.
    omit_note : str
        If set, dropping any row causes a warning, which ends with this text.

    Examples
    --------
    >>> data = {"y": ["no", "yes", "no"], "k": [1, 3, None], "site": ["b", "a", "b"]}
    >>> design = build_design("y ~ site + I(k^2)", data, omit="response")
    >>> design.schema.names, design.schema.classes
    (('site', 'I(k^2)'), ('no', 'yes'))
    >>> design.x
    array([[ 1.,  0.,  1.],
           [ 1.,  9., nan]])
    """
    table = InputTable(data)
    return _encode_terms(formula, read_formula(formula, table, exclude), table, omit, omit_note)


def encode_table(data: TableLike) -> Design:
    """Encode every column as a predictor, with no response and no rows dropped.

    Examples
    --------
    >>> encode_table({"k": [1, None], "site": ["b", "a"]}).x
    array([[ 1., nan],
           [ 1.,  0.]])
    """
    table = InputTable(data)
    if not table.names:
        raise ValueError("The data has no columns.")
    return _encode_terms("~ .", Terms(table.names, {}), table, "response")


def _encode_terms(
    formula: str, terms: Terms, table: InputTable, omit: Omit, omit_note: str = ""
) -> Design:
    if table.n_rows == 0:
        raise ValueError(f"The data has no rows. {describe_columns(table.names)}")
    table.check_parsing()
    table.notes |= dict.fromkeys(table.ignored_names, "empty, ignored")
    labels, errors = None, ColumnErrors()
    if terms.response:
        with errors.collect(-1):
            labels = _read_response(*terms.response, table)
        if labels and labels.kind == "text":
            # Raised immediately, because such rows also cause errors in every other column.
            table.check_non_data_rows(labels, terms.response[0])
    x, columns = _read_predictors(terms, table, labels, errors)
    if errors and omit == "formula":
        # Also report all-missing predictors, or the suggested formula would leave no rows.
        for j in np.flatnonzero(np.isnan(x).all(axis=1)).tolist():
            errors[j] = ColumnError(f"Column {terms.names[j]!r} is empty.", "Leave it out.")
            x[j] = 0
    incomplete = IncompleteRows(x, labels, terms, table, omit)
    if errors:
        raise errors.combine(_suggest_formula(formula, terms, errors.keys(), incomplete))
    kept_rows = incomplete.select_complete(omit_note)
    rows: np.ndarray | slice = slice(None)
    if len(kept_rows) < table.n_rows:
        compress_rows(x, rows := kept_rows)

    variables = {}
    from_text = {terms.names[j] for j, column in columns.items() if column.kind == "text"}
    for j, column in columns.items():
        name, expression = terms.names[j], terms.get_expression(j)
        if column.kind == "text" and len(kept_rows) == table.n_rows:  # Every level has a row.
            variables[j] = Variable(name, expression, "factor", column.levels)
        else:
            column = column._replace(values=column.values[rows])
            variables[j] = _fit_variable(name, expression, column, x[j])
        if j in terms.transforms:
            kinds = tuple(table.read(source).kind for source in list_columns(expression))
            variables[j] = replace(variables[j], input_kinds=kinds)
    y, outcome, n_dropped = None, None, []
    if terms.response and labels:
        labels = labels._replace(values=labels.values[rows]).drop_unused_levels()
        y = labels.values.astype(np.int32)
        outcome = Variable(*terms.response, "factor", labels.levels)
        n_dropped = [incomplete.dropped_by_class[label] for label in labels.levels]
        if labels.kind == "text" or labels.notes:
            from_text.add(outcome.name)
    log = ConversionLog(frozenset(from_text), table.format_notes(), tuple(n_dropped))
    schema = Schema(formula, tuple(terms.names), variables, outcome, log)
    index = table.index[rows].copy(deep=True)
    return Design(schema, x, y, index, kept_rows, table.n_rows, terms.from_dot, log.notes)


def _read_response(name: Hashable, expression: Expression, table: InputTable) -> Column:
    context = f"The response {name!r}"
    column = evaluate_expression(expression, table, name)
    labels = as_classes(column, context)
    is_numeric = column.kind in ("number", "text") and all(type(k) is int for k in labels.levels)
    if is_numeric and len(labels.levels) > 2:
        raise ValueError(
            f"{context} is numeric, with {len(labels.levels)} values, for which R would fit a "
            "regression, which is not supported. If the values are classes, write "
            f'factor({quote_name(name)}) in the formula, or use .astype("category").'
        )
    if len(labels.levels) >= 2:
        return table.record_notes(name, labels)
    actual = f"one class, {labels.format_examples()}" if labels.levels else "missing values"
    message = f"{context} has only {actual}. A forest needs rows of at least two classes."
    if not labels.levels and name == table.names[-1]:
        message += " If the file's rows end in a comma, read it with index_col=False."
    raise ValueError(message)


def _read_predictors(
    terms: Terms, table: InputTable, labels: Column | None, errors: ColumnErrors
) -> tuple[np.ndarray, dict[int, Column]]:
    """Return the encoded rows and, by index, the predictors that are not bare numeric columns."""
    positions = [table.positions.get(name, -1) for name in terms.names]
    x = np.empty((len(positions), table.n_rows))
    unlabelled = np.flatnonzero(labels.is_missing() if labels else np.zeros(0))
    columns = {}
    for j in table.copy_numbers(positions, x):
        name = terms.names[j]
        with errors.collect(j):
            column = evaluate_expression(terms.get_expression(j), table, name)
            if column.kind == "text":
                if len(unlabelled):  # These rows are never used, and may be footnotes or totals.
                    column.values[unlabelled] = -1
                    column = column.drop_unused_levels()
                column = table.record_notes(name, infer_text_column(column, f"Column {name!r}"))
            x[j] = column.to_floats()
            if column.kind != "number" or j in terms.transforms:
                # Only codes are used again. Keeping floats would be a second copy of the data.
                zeros = np.broadcast_to(0, table.n_rows)
                columns[j] = column if column.is_categorical else column._replace(values=zeros)
    for j, name in enumerate(terms.names):
        if is_unnamed(name) and name in terms.from_dot:
            errors[j] = ColumnError(
                f"Column {name!r} had no header in its file.",
                "Row numbers would distort the fit: read them with index_col=0. Give any other "
                f"column a name. {describe_columns(table.names)}",
            )
    for j in _find_response_copies(terms, table):
        message = f"Column {terms.names[j]!r} is the response again, from a repeated header."
        errors[j] = ColumnError(message, "It would leak the response, so leave it out.")
    x[[j for j in errors if j >= 0]] = 0
    return x, columns


def _find_response_copies(terms: Terms, table: InputTable) -> Iterator[int]:
    """Yield the predictors from "." that equal the response. pandas names a second "y" "y.1"."""
    if terms.response is None or (response := terms.response[0]) not in table.positions:
        return
    for suffix in itertools.count(1):
        if (name := f"{response}.{suffix}") not in table.positions:
            return
        first, other = (pd.Series(table.get_array(table.positions[n])) for n in (response, name))
        if name in terms.from_dot and first.equals(other):
            yield terms.names.index(name)


def _suggest_formula(
    formula: str, terms: Terms, invalid: Collection[int], incomplete: "IncompleteRows"
) -> str:
    """Suggest a formula without the `invalid` predictors, and report if too few rows remain."""
    texts = [str(n) if j in terms.transforms else quote_name(n) for j, n in enumerate(terms.names)]
    valid_texts = [text for j, text in enumerate(texts) if j not in invalid]
    if -1 in invalid or not valid_texts or not terms.response:
        return ""
    if all(terms.names[j] in terms.from_dot for j in invalid):
        formula = " - ".join([formula.strip(), *(texts[j] for j in sorted(invalid))])
    else:
        formula = f"{formula.partition('~')[0].strip()} ~ {' + '.join(valid_texts)}"
    them = "them" if len(invalid) > 1 else "it"
    hint = f"To fit without {them}, drop {them} from the data or write {quote_formula(formula)}."
    return f"{hint} {incomplete.describe_shortage()}".strip()


def _fit_variable(name: Hashable, term: Expression, column: Column, x: np.ndarray) -> Variable:
    """Fit a predictor to its kept rows. If a factor loses levels, re-encode `x` in place."""
    if column.kind in ("text", "factor"):
        if (reduced := column.drop_unused_levels()) is not column:
            x[:] = reduced.to_floats()
        return Variable(name, term, "factor", reduced.levels)
    median_code = 0
    if column.kind == "ordered" and column.levels:
        cumulative_counts = np.cumsum(column.count_levels())
        median_code = int(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2))
    return Variable(name, term, column.kind, column.levels, column.zone, median_code)


class IncompleteRows:
    """The rows of the encoded predictors `x` that `omit` drops."""

    def __init__(
        self, x: np.ndarray, labels: Column | None, terms: Terms, table: InputTable, omit: Omit
    ) -> None:
        self._x, self._names, self._omit = x, terms.names, omit
        labels = labels or Column("factor", np.zeros(table.n_rows, np.int8), (None,))
        self._classes, self._is_labelled = labels.levels, labels.values >= 0
        self._missing_in_formula = ~self._is_labelled
        for tile in _iter_tiles(x) if omit != "response" else ():
            if np.isnan(x[tile].min()):
                self._missing_in_formula |= np.isnan(x[tile]).any(axis=0)
        # The missing-value masks of the columns that the formula does not use.
        self._unused_masks: dict[Hashable, np.ndarray] = {}
        if omit == "any":
            inputs = list_columns(terms.response[1]) if terms.response else []
            unused = table.positions.keys() - {*terms.names, *inputs, *table.ignored_names}
            self._unused_masks = table.find_missing(sorted(table.positions[n] for n in unused))
        self._is_dropped = self._missing_in_formula.copy()
        for mask in self._unused_masks.values():
            self._is_dropped |= mask
        self._n_input = labels.count_levels()
        self._n_dropped = labels._replace(values=labels.values[self._is_dropped]).count_levels()
        self.dropped_by_class = dict(zip(self._classes, self._n_dropped.tolist(), strict=True))

    def describe_shortage(self) -> str:
        """Return why the complete rows are too few to fit a forest, or "" if they suffice."""
        codes = np.flatnonzero(self._n_input > self._n_dropped)
        if len(codes) >= min(len(self._classes), 2):
            return ""
        remaining = f"only one class, {self._classes[codes[0]]!r}" if len(codes) else "no rows"
        return f"Omitting incomplete rows leaves {remaining}. {self._describe_cause()}"

    def select_complete(self, note: str) -> np.ndarray:
        """Return the positions of the complete rows.

        It warns once: if the omission could bias the fit, or of any omission if there is a `note`.
        """
        if message := self.describe_shortage():
            raise ValueError(message)
        message = self._describe_large_omission() or self._describe_extra_omission()
        if not message and note and (n_dropped := np.count_nonzero(self._is_dropped)):
            message = f"Dropped {n_dropped:,} of {len(self._is_dropped):,} rows for missing values."
        if message:
            emit_warning(f"{message} {note}".strip())
        return np.flatnonzero(~self._is_dropped).astype(np.int64, copy=False)

    def _describe_extra_omission(self) -> str:
        is_extra = self._is_dropped & ~self._missing_in_formula
        names = [name for name, mask in self._unused_masks.items() if mask[is_extra].any()]
        if not names:
            return ""
        return (
            f"Dropped {np.count_nonzero(is_extra):,} of {len(is_extra):,} rows for missing "
            f"values outside the formula, in {format_list(names)}: this method uses only rows "
            "that are complete in every column. Drop those columns to keep the rows."
        )

    def _describe_large_omission(self) -> str:
        n_input, n_dropped, classes = self._n_input, self._n_dropped, self._classes
        n_kept = n_input - n_dropped
        k, new_k = n_input.argmin(), n_kept.argmin()  # The minority class, before and after.
        minority_changes = len(classes) == 2 and k != new_k and n_input[0] != n_input[1]
        if not minority_changes and (n_dropped <= MAX_SILENT_DROP_FRACTION * n_input).all():
            return ""
        message = f"Omitting incomplete rows drops {n_dropped.sum():,} of {n_input.sum():,} rows"
        if len(classes) > 1:
            message += f", with {n_dropped[k]:,} of the {n_input[k]:,} of class {classes[k]!r}"
        message += f", and leaves {n_kept.sum():,}."
        if empty_classes := [classes[code] for code in np.flatnonzero(n_kept == 0)]:
            message += f" There is then no row of class {format_list(empty_classes)}."
        elif minority_changes:
            message += f" The minority class is then {classes[new_k]!r}."
        return f"{message} {self._describe_cause()}"

    def _describe_cause(self) -> str:
        """List the columns with the most missing values, and a hint to keep their rows."""
        predictors = np.flatnonzero(np.isnan(self._x.min(axis=1)))
        masks = {self._names[j]: np.isnan(self._x[j]) for j in predictors} | self._unused_masks
        counts = {name: np.count_nonzero(mask & self._is_labelled) for name, mask in masks.items()}
        names = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
        items = [f"{name!r} ({counts[name]:,} missing)" for name in names[:5]]
        hint = 'Leave those columns out, or keep the rows with na_action="na.impute".'
        if self._omit == "any":
            hint = (
                "This method needs rows that are complete in every column of the data. Drop those "
                'columns, fill them with na_roughfix, or use method="rfq" with no ratio and '
                'na_action="na.impute".'
            )
        return f"The columns responsible are {join_truncated(items, len(names) - 5)}. {hint}"


def compress_rows(x: np.ndarray, kept_rows: np.ndarray) -> None:
    """Shrink `x` to `x[:, kept_rows]` in place, which avoids a second copy of the data."""
    flat, n_rows = x.reshape(-1), len(kept_rows)
    for tile in _iter_tiles(x):
        flat[tile.start * n_rows : tile.stop * n_rows] = x[tile].take(kept_rows, axis=1).reshape(-1)
    del flat  # No view may exist during the resize.
    x.resize((len(x), n_rows), refcheck=False)


def _iter_tiles(x: np.ndarray) -> Iterator[slice]:
    step = max(1, _TILE_SIZE // x.shape[1])
    return (slice(start, min(start + step, len(x))) for start in range(0, len(x), step))
