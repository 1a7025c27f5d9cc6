"""Conversion of an array of any pandas dtype to a `Column`, and the errors about columns."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from datetime import tzinfo
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..utils._messages import format_list

Array: TypeAlias = np.ndarray | pd.api.extensions.ExtensionArray
CATEGORICAL_KINDS = ("boolean", "text", "factor", "ordered")
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this.
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class ColumnError(ValueError):
    """An error in one column. Its `args` are a description and a hint, which columns may share."""

    def __str__(self) -> str:
        return " ".join(self.args)


class ColumnErrors(dict[int, Exception]):
    """Errors by predictor index. The response has the index -1."""

    @contextmanager
    def collect(self, index: int) -> Iterator[None]:
        """Store a TypeError or ValueError of the block under `index`, and suppress it."""
        try:
            yield
        except (TypeError, ValueError) as error:
            self[index] = error

    def combine(self, footer: str = "") -> Exception:
        """Build one error that lists all the errors, grouped by hint."""
        by_hint: dict[str, dict[str, None]] = {}  # The inner dict is an ordered set.
        for error in self.values():
            description, hint = error.args if isinstance(error, ColumnError) else (str(error), "")
            by_hint.setdefault(hint, {})[f"- {description}"] = None
        lines = [f"{len(self):,} columns need attention."]
        for hint, items in by_hint.items():
            lines += [*items, f"  {hint}"] if hint else items
        message = "\n".join([*lines, footer]) if len(self) > 1 else f"{self[min(self)]} {footer}"
        is_type_error = all(isinstance(error, TypeError) for error in self.values())
        return (TypeError if is_type_error else ValueError)(message.strip())


class Column(NamedTuple):
    """A column's values, which may be a view of the caller's data and must not be modified.

    For CATEGORICAL_KINDS, `values` are integer codes into `levels`, with -1 for missing. For
    "number", "date" and "duration" they are floats (times in seconds), with NaN for missing.
    `notes` describes the conversions that were applied. `aliases` maps the value labels of an
    SPSS variable to their codes, and the codes to their labels.
    """

    kind: str
    values: np.ndarray
    levels: tuple = ()
    zone: str | None = None
    notes: tuple[str, ...] = ()
    aliases: Mapping[Hashable, Hashable] = MappingProxyType({})

    @property
    def is_categorical(self) -> bool:
        return self.kind in CATEGORICAL_KINDS

    def add_note(self, note: str) -> "Column":
        """Return a copy with `note` appended."""
        return self._replace(notes=(*self.notes, note))

    def is_missing(self) -> np.ndarray:
        return self.values < 0 if self.is_categorical else np.isnan(self.values)

    def to_floats(self) -> np.ndarray:
        """Return the values or the codes as floats, with NaN for missing."""
        if self.is_categorical:
            return lookup_floats(np.arange(len(self.levels)), self.values)
        return self.values

    def format_examples(self) -> str:
        """Format a few distinct values for an error message."""
        if self.is_categorical:
            return format_list(self.levels, 3)
        return format_list(pd.unique(self.values[~self.is_missing()][:1000]), 3)

    def count_levels(self) -> np.ndarray:
        """Count the rows of each level."""
        return np.bincount(self.values + np.intp(1), minlength=len(self.levels) + 1)[1:]

    def select_levels(self, mask: np.ndarray) -> "Column":
        """Keep the levels in `mask`. The rows of the other levels become missing."""
        if mask.all():
            return self
        codes = map_codes(np.where(mask, np.cumsum(mask) - 1, -1), self.values)
        levels = tuple(level for level, keep in zip(self.levels, mask, strict=True) if keep)
        return self._replace(values=codes, levels=levels)

    def drop_unused_levels(self) -> "Column":
        """Drop the levels that no row has."""
        is_used = np.zeros(len(self.levels) + 1, dtype=bool)
        is_used[self.values] = True  # Missing rows (-1) write to the extra last element.
        return self.select_levels(is_used[:-1])

    def sort_levels(self) -> "Column":
        """Sort the levels. As in R, text sorts case-insensitively."""
        keys = [(v.casefold(), v) if isinstance(v, str) else v for v in self.levels]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        codes = map_codes(np.argsort(order), self.values)
        return self._replace(values=codes, levels=tuple(self.levels[i] for i in order))

    def as_categorical(self) -> "Column":
        """Convert numbers, dates or durations to a factor with one level per distinct value."""
        if self.is_categorical:
            return self
        codes, uniques = pd.factorize(self.values, sort=True)
        if self.kind != "number":
            levels = tuple(as_times(uniques, self.kind, self.zone))
        elif len(inexact := uniques[np.isfinite(uniques) & (abs(uniques) >= MAX_EXACT_INTEGER)]):
            raise ValueError(
                f"Numbers as large as {format_list(inexact, 1)} cannot be told apart as levels. "
                'Convert their column with .astype("category").'
            )
        else:
            levels = tuple(int(v) if v.is_integer() else v for v in uniques.tolist())
        return self._replace(kind="factor", values=codes, levels=levels, zone=None)

    def convert_numeric_levels(self) -> "Column | None":
        """Convert a factor to numbers if all levels are numbers or SPSS value labels for them."""
        codes = [self.aliases.get(v, v) if isinstance(v, str) else v for v in self.levels]
        numbers = [code for code in codes if isinstance(code, int | float)]
        return Column("number", lookup_floats(numbers, self.values)) if numbers == codes else None


def lookup_floats(table: ArrayLike, codes: np.ndarray) -> np.ndarray:
    """Return `table[codes]` as floats, with NaN where the code is -1."""
    return np.append(np.asarray(table, dtype=np.float64), np.nan).take(codes)


def map_codes(new_codes: ArrayLike, codes: np.ndarray) -> np.ndarray:
    """Return `new_codes[codes]` as int32, keeping -1 for missing."""
    return np.append(new_codes, -1).astype(np.int32).take(codes)


def make_boolean_column(floats: np.ndarray) -> Column:
    """Make a boolean column from 0, 1 and NaN."""
    return Column("boolean", np.where(np.isnan(floats), -1, floats).astype(np.int8), (False, True))


def as_array(values: object, context: str) -> Array:
    """Return the numpy or pandas array of a Series, a list or any other sequence."""
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = pd.array(values, copy=False).__arrow_array__()
    if hasattr(values, "to_pandas") and not hasattr(values, "columns"):
        series = values.to_pandas(date_as_object=False)
        if is_dictionary_encoded(getattr(values, "type", getattr(values, "dtype", None))):
            return sort_categories(series.array)
        values = series
    if isinstance(values, pd.Series | pd.Index):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if getattr(values, "ndim", 1) != 1 or not pd.api.types.is_list_like(values, allow_sets=False):
        raise ValueError(f"{context} must be one column of values, not a {type(values).__name__}.")
    if isinstance(values, Array) and not np.ma.isMaskedArray(values):
        return values
    return as_array(pd.Series(values), context)


def is_dictionary_encoded(source_type: object) -> bool:
    """Return whether a polars or Arrow type has levels in an arbitrary order of appearance."""
    name = str(source_type)
    return name.startswith("Categorical") or (name.startswith("dictionary") and "ordered=0" in name)


def sort_categories(factor: pd.Categorical) -> pd.Categorical:
    """Drop unused categories and sort the rest, as for the same values without a category dtype."""
    column = read_column(factor, "A column").drop_unused_levels().sort_levels()
    return pd.Categorical.from_codes(column.values, list(column.levels))


def as_times(seconds: np.ndarray, kind: str, zone: str | None) -> pd.Index:
    """Convert seconds to dates or durations, with microsecond resolution."""
    is_finite = np.isfinite(seconds)
    fractional, integral = np.modf(np.where(is_finite, seconds, 0.0))
    ticks = integral.astype(np.int64) * 10**6 + np.rint(fractional * 1e6).astype(np.int64)
    ticks[~is_finite] = np.iinfo(np.int64).min  # NaT
    if kind == "duration":
        return pd.TimedeltaIndex(ticks.view("m8[us]"))
    dates = pd.DatetimeIndex(ticks.view("M8[us]"))
    return dates if zone is None else dates.tz_localize("UTC").tz_convert(zone)


def get_zone_name(zone: tzinfo | str | None) -> str | None:
    """Return a time zone's name if pandas can resolve it, and otherwise "UTC"."""
    if zone is None:
        return None
    try:
        pd.DatetimeTZDtype(tz=str(zone))
    except (LookupError, ValueError, TypeError, OSError):
        return "UTC"
    return str(zone)


def read_column(values: object, context: str) -> Column:
    """Convert any sequence. `context` names it in error messages, as in "Column 'age'"."""
    array: pd.api.extensions.ExtensionArray = as_array(values, context)
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        kind = "ordered" if dtype.ordered else "factor"
        return Column(kind, array.codes, _to_python_labels(dtype.categories))
    if dtype.kind in "iu":
        _check_integer_precision(np.asarray(array[~pd.isna(array)]), context)
    if dtype.kind in "fiub":
        if not isinstance(array, np.ndarray):
            floats = array.to_numpy(np.float64, na_value=np.nan)
            return make_boolean_column(floats) if dtype.kind == "b" else Column("number", floats)
        if dtype.kind == "b":
            return Column("boolean", array.astype(np.int8), (False, True))
        return Column("number", array.astype(np.float64, copy=False))
    if isinstance(dtype, pd.PeriodDtype):
        return _read_times(array.to_timestamp())
    return _read_times(array) if dtype.kind in "Mm" else _read_objects(array, context)


def _to_python_labels(labels: pd.Index | np.ndarray) -> tuple:
    """Return the labels as Python objects instead of numpy scalars."""
    values = labels.tolist()
    return tuple(v.item() if isinstance(v, np.number | np.bool_ | np.str_) else v for v in values)


def _check_integer_precision(values: np.ndarray, context: str) -> None:
    """Raise ValueError if distinct integers are equal as float64."""
    if max(int(values.max(initial=0)), -int(values.min(initial=0))) > MAX_EXACT_INTEGER:
        uniques = np.unique(values)
        if len(merged := uniques[1:][np.diff(uniques.astype(np.float64)) == 0]):
            raise ValueError(
                f"{context} has integers, such as {merged[0]}, that cannot be told apart as "
                'floats. Subtract their minimum, or convert labels with .astype("category").'
            )


def _read_times(array: Array) -> Column:
    times = pd.array(array, copy=False)
    # The integer and fractional seconds are converted separately, so the result is the same in
    # every unit.
    ticks_per_second = TICKS_PER_SECOND[times.unit]
    integral, ticks = np.divmod(times.asi8, ticks_per_second)
    seconds = np.where(times.isna(), np.nan, integral + ticks / ticks_per_second)
    if times.dtype.kind == "m":
        return Column("duration", seconds)
    return Column("date", seconds, zone=get_zone_name(times.tz))


def _as_text(value: object, context: str) -> str:
    if not isinstance(value, bytes):
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise ValueError(
            f"{context} holds bytes that are not UTF-8, such as {value[:40]!r}. "
            'Read the file with its encoding, as in pd.read_sas(..., encoding="latin-1").'
        ) from None


def _read_objects(array: Array, context: str) -> Column:
    """Convert an object or string array, by the inferred type of its distinct values."""
    hint = 'Convert it to numbers, or to a factor with .astype(str).astype("category").'
    try:
        codes, uniques = pd.factorize(array)
    except TypeError:
        raise TypeError(f"{context} holds lists or other containers. {hint}") from None
    uniques = np.asarray(uniques, dtype=object)
    inferred = pd.api.types.infer_dtype(uniques)
    if inferred != "string" and any(isinstance(value, str | bytes) for value in uniques):
        # Mixed types are typical of a spreadsheet, where each cell has its own type.
        merged, uniques = pd.factorize(np.array([_as_text(v, context) for v in uniques], object))
        codes, inferred = map_codes(merged, codes), "string"
    if inferred in ("string", "interval"):
        kind = "text" if inferred == "string" else "ordered"
        return Column(kind, codes, _to_python_labels(uniques)).sort_levels()
    if inferred == "boolean":
        return Column("boolean", map_codes(uniques.astype(np.int8), codes), (False, True))
    is_numeric = inferred in ("empty", "integer", "floating", "mixed-integer-float", "decimal")
    # Booleans mixed with numbers, as after fillna(0), are 1 and 0.
    if is_numeric or all(isinstance(value, int | float | np.bool_) for value in uniques):
        return Column("number", lookup_floats(uniques, codes))
    if inferred in ("date", "datetime", "datetime64"):
        zones = {get_zone_name(getattr(value, "tzinfo", None)) for value in uniques}
        if None in zones and len(zones) > 1:
            raise ValueError(f"{context} mixes dates with and without a time zone. Localize all.")
        dates = _read_times(pd.to_datetime(uniques, utc=True).array)
        zone = zones.pop() if len(zones) == 1 else "UTC"
        return Column("date", lookup_floats(dates.values, codes), zone=zone)
    if inferred in ("timedelta", "timedelta64", "time"):
        durations = pd.to_timedelta(uniques.astype(str) if inferred == "time" else uniques)
        return Column("duration", lookup_floats(_read_times(durations.array).values, codes))
    examples = {type(value).__name__: value for value in uniques[::-1]}
    raise TypeError(
        f"{context} holds values of type {' and '.join(sorted(examples))}, such as "
        f"{format_list(examples.values())}, which a forest cannot split. {hint}"
    )
