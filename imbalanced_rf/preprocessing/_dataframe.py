"""Access to the columns of a data frame, and detection of incorrectly parsed files."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib.util import find_spec
from itertools import compress
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd

from ..utils._messages import format_list, join_truncated, suggest_name
from ._column import (
    MAX_EXACT_INTEGER,
    Array,
    Column,
    ColumnError,
    as_array,
    is_dictionary_encoded,
    read_column,
    sort_categories,
)
from ._text import normalize_labels
from ._type_inference import find_missing_cells

_MAX_CACHED_ROWS = 16
_NUMBER_TYPES = {int, float, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + "efd")}
_TOTAL_LABELS = {"total", "totals", "grand total", "sum"}
_MAX_HEADER_ROWS = 3
_N_COMPARED_ROWS = 20
_CLASS_HINT = 'If it is a class, use .astype("category").'


class ConvertsToPandas(Protocol):
    """A polars DataFrame or a pyarrow Table."""

    def to_pandas(self) -> pd.DataFrame: ...


# Mapping is invariant in its key type, so a Hashable key alone would reject dict[str, T].
ColumnMapping: TypeAlias = Mapping[str, object] | Mapping[int, object] | Mapping[Hashable, object]
TableLike: TypeAlias = pd.DataFrame | ConvertsToPandas | ColumnMapping | np.ndarray


def as_frame(data: TableLike) -> pd.DataFrame:
    """Return `data` as a base-class pandas DataFrame, which may share its memory.

    Parameters
    ----------
    data : DataFrame, polars DataFrame, pyarrow Table, dict of columns or 2-D array

    Examples
    --------
    >>> as_frame({"a": [1, 2]}).shape
    (2, 1)
    """
    if isinstance(data, pd.DataFrame) or (isinstance(data, np.ndarray) and data.ndim == 2):
        return data if type(data) is pd.DataFrame else pd.DataFrame(data, copy=False)
    if isinstance(data, Mapping):
        is_one_row = data and all(map(pd.api.types.is_scalar, data.values()))
        columns = {
            name: as_array(values, f"Column {name!r}") if hasattr(values, "to_pandas") else values
            for name, values in data.items()
        }
        return pd.DataFrame([columns] if is_one_row else columns)
    if hasattr(data, "to_arrow") and not find_spec("pyarrow"):
        raise TypeError("Reading a polars frame needs pyarrow. Run: pip install pyarrow")
    if hasattr(data, "to_pandas") and isinstance(frame := data.to_pandas(), pd.DataFrame):
        types = getattr(getattr(data, "schema", None), "types", getattr(data, "dtypes", ()))
        for position, source_type in zip(range(frame.shape[1]), types, strict=False):
            if is_dictionary_encoded(source_type):
                frame.isetitem(position, sort_categories(frame.iloc[:, position].array))
        return frame
    hint = " To pick one row as a DataFrame, use data.iloc[[i]]."
    raise TypeError(
        "The data must be a pandas or polars DataFrame, a pyarrow Table or a dict of columns, "
        f"not a {type(data).__name__}.{hint if isinstance(data, pd.Series) else ''}"
    )


def find_column(name: Hashable, frame: pd.DataFrame) -> Hashable | None:
    """Return the label of the column `name`, or of the only column with the same normalised name.

    Examples
    --------
    >>> find_column("id", pd.DataFrame(columns=["y", " ID"]))
    ' ID'
    """
    if name in frame.columns:
        return name
    position = (table := InputTable(frame)).find(name)
    return None if position is None else table.names[position]


class InputTable:
    """A data frame's columns, by name and by position.

    For new data, `expected` holds the names of the fit's input columns, and `exact` disables the
    normalisation of text. `notes` maps column names to the conversions that were applied.
    """

    def __init__(
        self, data: TableLike, expected: Collection[Hashable] = (), exact: bool = False
    ) -> None:
        frame = as_frame(data)
        self.expected, self.exact = expected, exact
        self.notes: dict[Hashable, str] = {}
        self.index = frame.index
        self.n_rows = len(self.index)
        self.names = np.asarray(frame.columns.to_flat_index(), dtype=object).tolist()
        self.positions = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(self.positions) < len(self.names):
            names = format_list(name for name, count in Counter(self.names).items() if count > 1)
            raise ValueError(
                f"The data has more than one column named {names}. Rename or drop one."
            )
        self._value_labels = frame.attrs.get("value_labels", {})
        # Drop the attrs, which can be large and which pandas copies on every column access.
        self._frame = pd.DataFrame(frame, copy=False) if frame.attrs else frame

    @cached_property
    def cells(self) -> np.ndarray | None:
        """All values as objects, by column, if there are few rows. It saves per-column overhead."""
        if self.expected and self.n_rows == 1:
            # This is faster for factors. In pandas 2, it can pick a common dtype that has no NaN.
            with suppress(ValueError):
                return self._frame.iloc[0].to_numpy(object)[:, np.newaxis]
        return self._frame.to_numpy(object).T if self.n_rows <= _MAX_CACHED_ROWS else None

    @cached_property
    def ignored_names(self) -> list[Hashable]:
        """The empty, unnamed columns, which result from a trailing comma on each line."""
        unnamed = [position for position, name in enumerate(self.names) if is_unnamed(name)]
        masks = self.find_missing(unnamed) if unnamed else {}
        return [name for name, mask in masks.items() if mask.all()]

    @cached_property
    def _positions_by_key(self) -> dict[str, list[int]]:
        return _group_by_key(tuple(map(str, self.names)))

    def find(self, name: Hashable) -> int | None:
        """Return the position of `name`, or of the only column with the same normalised name."""
        if name in self.positions:
            return self.positions[name]
        (key,) = _group_by_key((str(name),))
        matches = self._positions_by_key.get(key, [])
        matches = [j for j in matches if str(self.names[j]) == str(name)] or matches
        if len(matches) != 1 or (header := self.names[matches[0]]) in self.expected:
            return None
        if str(header) != str(name):
            self.notes[repr(header)] = "header matched"
        return matches[0]

    def require(self, name: Hashable) -> int:
        """Return `find(name)`, or raise ColumnError if there is no such column."""
        if (position := self.find(name)) is not None:
            return position
        # Suggestions take quadratic time if all the expected columns are absent.
        is_small = len(self.names) * len(self.expected) < 10**5
        hint = suggest_name(name, self.names) if is_small else ""
        raise ColumnError(f"The data has no column {name!r}.{hint}", describe_columns(self.names))

    def get_array(self, position: int) -> Array:
        """Return the pandas array of the column at `position`."""
        return self._frame.iloc[:, position].array

    def read(self, name: Hashable) -> Column:
        """Read the column `name`, without normalising its text."""
        position = self.require(name)
        column = read_column(self._frame.iloc[:, position], f"Column {name!r}")
        if codes := self._value_labels.get(self.names[position]):
            return column._replace(aliases={code: label for label, code in codes.items()} | codes)
        return column

    def find_missing(self, positions: list[int]) -> dict[Hashable, np.ndarray]:
        """Return the missing-value mask of each column in `positions` that has missing values."""
        frame = self._frame.take(positions, axis=1)
        masks = frame.isna().to_numpy(bool, copy=True)
        for k, dtype in enumerate(frame.dtypes.tolist()):
            if dtype.kind in "OSU":
                with suppress(TypeError, ValueError):  # The column holds unsupported objects.
                    masks[:, k] = find_missing_cells(read_column(frame.iloc[:, k], ""))
        return {self.names[positions[k]]: masks[:, k] for k in np.flatnonzero(masks.any(axis=0))}

    def copy_numbers(self, positions: list[int], x: np.ndarray) -> list[int]:
        """Copy column `positions[j]` to `x[j]` if it has a numeric numpy dtype.

        Returns the remaining indices j, including those whose position is -1.
        """
        kinds = [*self._list_kinds(), "O"]
        numeric = [j for j, position in enumerate(positions) if kinds[position] in "fiu"]
        remaining = [j for j, position in enumerate(positions) if kinds[position] not in "fiu"]
        # Batches amortise the overhead of a pandas call, and bound the size of pandas' copy.
        batch_size = max(2**17 // (self.n_rows + 1), 8)
        for start in range(0, len(numeric), batch_size):
            batch = numeric[start : start + batch_size]
            rows, values = np.array(batch), self._take_columns([positions[j] for j in batch])
            for row in range(0, self.n_rows, 4096):  # Blocks keep row-major input in the cache.
                x[rows, row : row + 4096] = values[:, row : row + 4096]
            # Integers that may have lost precision are left for `read_column` to check.
            if integers := [j for j in batch if kinds[positions[j]] != "f"]:
                is_large = abs(x[integers]).max(axis=1, initial=0) >= MAX_EXACT_INTEGER
                remaining += compress(integers, is_large)
        return sorted(remaining)

    def _list_kinds(self) -> list[str]:
        """Return each column's numpy kind, or "O" if it needs `read_column`."""
        # In new data, a number is a number in any dtype, and pandas is slow to list the dtypes.
        if self.expected and self.n_rows == 1 and self.cells is not None:
            return ["f" if type(cell) in _NUMBER_TYPES else "O" for cell in self.cells.flat]
        return [t.kind if isinstance(t, np.dtype) else "O" for t in self._frame.dtypes.tolist()]

    def _take_columns(self, positions: list[int]) -> np.ndarray:
        """Return numeric columns as the rows of an array, which may be a view."""
        if self.cells is not None:
            return self.cells.take(positions, axis=0)
        return self._frame.take(positions, axis=1).to_numpy(np.float64).T

    def record_notes(self, name: Hashable, column: Column) -> Column:
        """Record the conversion notes of `column` under `name`, and return the column."""
        if notes := [note for note in column.notes if note != "trimmed" or column.kind == "text"]:
            self.notes[name] = ", ".join(notes)
        return column

    def format_notes(self) -> tuple[str, ...]:
        """Format each distinct note with its columns. Notes on missing values come first."""
        by_note: dict[str, list[str]] = {}
        for name, note in sorted(self.notes.items(), key=lambda item: "missing" not in item[1]):
            by_note.setdefault(note, []).append(str(name).strip() or repr(name))
        groups = by_note.items()
        return tuple(f"{join_truncated(names[:4], len(names) - 4)}: {n}" for n, names in groups)

    def check_parsing(self, classes: tuple = ()) -> None:
        """Raise ValueError if a file was parsed as one column, or with its columns shifted.

        Pass `classes` if the last column is the response of new data.
        """
        names, index = self.names, self.index
        if len(names) == 1 and any(separator in str(names[0]) for separator in ";\t"):
            raise ValueError(f"The data seems to be read as one column. {describe_columns(names)}")
        # pandas moves surplus cells to the index. One or two unnamed levels are common as row
        # names, so they are no evidence of that.
        if index.nlevels > 2 and not any(index.names) and len(index) and not _is_regular(index):
            raise ValueError(
                f"The data's index has {index.nlevels} levels without names, as when a file's "
                "rows have more cells than its header, so the columns may be shifted. Look for "
                "unquoted decimal commas, or a title above the header. If the index is correct, "
                f"name its levels with .rename_axis(). {describe_columns(names)}"
            )
        if len(names) < 2 or not self.n_rows or any(name is not None for name in index.names):
            return
        holds_data = not index.is_unique or index.dtype.kind == "f"
        # Row numbers from 1 are data too.
        holds_data |= self.n_rows > 3 and index.equals(pd.RangeIndex(1, self.n_rows + 1))
        if holds_data and pd.isna(self.get_array(-1)).all():
            # An empty response is valid in new data, unless its labels are in the previous column.
            previous = pd.Series(self.get_array(-2)).dropna() if classes else None
            if previous is None or (len(previous) and previous.isin(classes).all()):
                raise ValueError(
                    f"The last column, {names[-1]!r}, is empty and the index seems to hold data, "
                    "as when a file's rows end in a comma, so the columns may be shifted. Read the "
                    "file with pd.read_csv(..., index_col=False). If the data is correct, drop "
                    "that column or use .reset_index(drop=True)."
                )

    def check_non_data_rows(self, labels: Column, name: Hashable) -> None:
        """Raise ColumnError if a totals row or a header row would be a class of a text response."""
        if len(labels.levels) <= 2:
            return
        counts, (header,) = labels.count_levels(), normalize_labels([name])
        for code, key in enumerate(normalize_labels(labels.levels)):
            if key != header and key not in _TOTAL_LABELS:
                continue
            row = int(np.argmax(labels.values == code))
            prefix = f"The response {name!r} is {labels.levels[code]!r}"
            if counts[code] == 1:
                message = f"{prefix} only in the row at position {row}, which looks like totals"
                raise ColumnError(f"{message} or a repeated header.", f"Drop it. {_CLASS_HINT}")
            if key == header and self._is_header_row(row):
                raise ColumnError(
                    f"{prefix} in {counts[code]:,} rows that repeat the header, as when files are "
                    f"joined. The first is at position {row}.",
                    f"Drop those rows, or join the tables with pd.concat. {_CLASS_HINT}",
                )
        head = labels.values[:_MAX_HEADER_ROWS]
        if n_leading_singletons := int(np.cumprod((head >= 0) & (counts[head] == 1)).sum()):
            self._check_extra_headers(n_leading_singletons)

    def _is_header_row(self, row: int) -> bool:
        cells = normalize_labels(self.get_array(j)[row] for j in range(len(self.names)))
        columns = zip(self.names, normalize_labels(self.names), cells, strict=True)
        return all(key == cell or is_unnamed(name) for name, key, cell in columns)

    def _check_extra_headers(self, max_rows: int) -> None:
        """Raise ColumnError if the first rows have no number, above an otherwise numeric column."""
        arrays = (self.get_array(j)[:_N_COMPARED_ROWS] for j in range(len(self.names)))
        cells = np.array([np.asarray(array, object) for array in arrays])
        is_present = ~pd.isna(cells)
        numbers = pd.to_numeric(cells.ravel().astype(str), errors="coerce")
        is_number = ~pd.isna(numbers).reshape(cells.shape)
        n_rows = int(np.cumprod(~is_number[:, :max_rows].any(axis=0)).sum())
        is_numeric = (is_number == is_present)[:, n_rows:].all(axis=1) & is_number.any(axis=1)
        if n_rows and (is_numeric & is_present[:, 0]).any():
            index_col = ", index_col=0" if is_unnamed(self.names[0]) else ""
            raise ColumnError(
                f"The first row looks like a header: {format_list(cells[is_present[:, 0], 0])}.",
                f"Read the file with skiprows={list(range(1, n_rows + 1))}{index_col} to keep the "
                f"current names, or with header={n_rows} for the lower ones. {_CLASS_HINT}",
            )


def is_unnamed(name: Hashable) -> bool:
    """Return whether `name` belongs to a column that had no header in its file."""
    return isinstance(name, str) and (name.startswith("Unnamed: ") or not name.strip())


def describe_columns(names: Sequence[Hashable]) -> str:
    """List the column names, with a hint at the parse errors that could have produced them."""
    if not names:
        return "It has no columns at all. In a workbook, pick the sheet with sheet_name=."
    prefix = f"Its columns are {format_list(names, 8)}."
    if str(names[0]).startswith("\u00ef\u00bb\u00bf"):  # A byte order mark, decoded as Latin-1.
        return f'{prefix} Read the file with encoding="utf-8-sig".'
    if str(names[-1]).startswith(' "'):
        return f"{prefix} Read the file with skipinitialspace=True."
    for separator in ";\t|":
        if separator in str(names[0])[1:]:
            return f"{prefix} Read the file with pd.read_csv(..., sep={separator!r})."
    return (
        f"{prefix} If that is not the header, skip a title with skiprows=, give a file "
        "without a header its names=, or check sep= and, in a workbook, sheet_name=."
    )


def _is_regular(index: pd.MultiIndex) -> bool:
    """Return whether `index` has the structure that concat or stack produces, unlike data cells."""
    n_rows, sizes = len(index), index.levshape
    is_dense = math.prod(sizes) <= 4 * n_rows
    if index.remove_unused_levels().levshape != sizes:  # A subset of the original rows.
        return is_dense or math.prod(sizes) <= max(sizes) ** 2
    keys = np.array(index.codes[:-1])
    n_runs = 1 + np.count_nonzero(np.diff(keys).any(axis=0))
    is_concatenated = 2 * n_runs <= n_rows and n_runs == np.unique(keys, axis=1).shape[1]
    return is_concatenated or (index.is_unique and sizes[0] < n_rows and is_dense)


@lru_cache(maxsize=16)  # Row-by-row prediction passes the same header on each call.
def _group_by_key(names: tuple[str, ...]) -> dict[str, list[int]]:
    """Group the positions of `names` by normalised name."""
    positions: dict[str, list[int]] = {}
    for position, key in enumerate(normalize_labels(names)):
        positions.setdefault(key, []).append(position)
    return positions
