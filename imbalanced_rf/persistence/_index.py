"""Converts a pandas row index to and from JSON values and arrays."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from ..preprocessing import (
    TICKS_PER_SECOND,
    get_zone_name,
    label_from_json,
    label_to_json,
    zone_from_json,
)
from ..utils._param_validation import check_condition, check_stored_array
from ._archive import Document

# The dtypes allowed for a list of labels. With others, a file could request unbounded memory.
_LABEL_DTYPES = re.compile(
    r"object|str|string|boolean|U?Int\d+|Float\d+|\w+(\[\w+(, tz=[\w/+:-]+)?\])?\[pyarrow\]"
)


def serialize_index(index: pd.Index) -> Document:
    return {"names": list(map(label_to_json, index.names)), **_serialize_values(index)}


def deserialize_index(stored: object) -> pd.Index:
    match stored:
        case {"names": list(names)}:
            return _deserialize_values(stored).set_names(list(map(label_from_json, names)))
    raise ValueError("the row index has no list of names")


def _serialize_values(index: pd.Index) -> Document:
    match index:
        case pd.RangeIndex():
            return {"range": [index.start, index.stop, index.step]}
        case pd.MultiIndex():
            index = index.remove_unused_levels()  # They hold the labels of rows not in the fit.
            levels = list(map(_serialize_nested, index.levels))
            return {"levels": levels, "codes": np.array(index.codes, np.int64)}
        case pd.CategoricalIndex():
            categories, codes = _serialize_nested(index.categories), index.codes.astype(np.int64)
            return {"categories": categories, "codes": codes, "ordered": bool(index.ordered)}
        case pd.IntervalIndex():
            bounds = [_serialize_nested(index.left), _serialize_nested(index.right)]
            return {"intervals": bounds, "closed": index.closed}
        case pd.PeriodIndex():
            return {"periods": index.asi8, "freq": index.freqstr}
        case pd.DatetimeIndex():
            return _add_frequency(index, dates=index.asi8, zone=get_zone_name(index.tz))
        case pd.TimedeltaIndex():
            return _add_frequency(index, durations=index.asi8)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        return {"numbers": index.to_numpy()}
    labels, dtype = index.tolist(), str(index.dtype)
    if set(map(type, labels)) != {str}:
        labels = list(map(label_to_json, labels))
    return {"labels": labels, "dtype": dtype if _LABEL_DTYPES.fullmatch(dtype) else "object"}


def _serialize_nested(index: pd.Index) -> Document:
    return serialize_index(pd.Index(index.to_numpy()) if type(index) is pd.RangeIndex else index)


def _add_frequency(index: pd.Index, **stored: object) -> Document:
    """Add the unit, and the frequency if its name restores it, which fails for custom holidays."""
    stored |= {"unit": index.unit, "freq": index.freqstr}
    with suppress(ValueError):
        if _deserialize_values(stored).freq == index.freq:
            return stored
    return stored | {"freq": None}


def _deserialize_values(stored: object) -> pd.Index:
    match stored:
        case {"range": [int(start), int(stop), int(step)]}:
            return pd.RangeIndex(start, stop, step)
        case {"levels": list(levels), "codes": codes}:
            codes = check_stored_array(codes, "index", np.int64, (len(levels), None))
            return pd.MultiIndex(list(map(_deserialize_nested, levels)), list(codes))
        case {"categories": categories, "codes": codes, "ordered": bool(ordered)}:
            dtype = pd.CategoricalDtype(_deserialize_nested(categories), ordered)
            return pd.CategoricalIndex(pd.Categorical.from_codes(_check_int64(codes), dtype=dtype))
        case {"intervals": [left, right], "closed": str(closed)}:
            return pd.IntervalIndex.from_arrays(*map(_deserialize_nested, (left, right)), closed)
        case {"periods": ordinals, "freq": str(freq)}:
            return pd.PeriodIndex.from_ordinals(_check_int64(ordinals), freq=freq)
        case {"dates": ticks, "unit": unit, "zone": zone, "freq": freq} if unit in TICKS_PER_SECOND:
            dates = pd.DatetimeIndex(_check_int64(ticks).view(f"M8[{unit}]"))
            return pd.DatetimeIndex(dates.tz_localize("UTC").tz_convert(zone_from_json(zone)), freq)
        case {"durations": ticks, "unit": unit, "freq": freq} if unit in TICKS_PER_SECOND:
            return pd.TimedeltaIndex(_check_int64(ticks).view(f"m8[{unit}]"), freq=freq)
        case {"numbers": np.ndarray(ndim=1) as numbers}:
            return pd.Index(numbers)
        case {"labels": list(labels), "dtype": str(dtype)} if _LABEL_DTYPES.fullmatch(dtype):
            if set(map(type, labels)) != {str}:
                labels = list(map(label_from_json, labels))
            # In pandas 2, dtype="str" is not the string dtype: it converts NaN to "nan".
            return pd.Index(labels, None if dtype == "str" else dtype, tupleize_cols=False)
    raise ValueError("the row index has an unknown type")


def _deserialize_nested(stored: object) -> pd.Index:
    """Read a component of an index. A range is invalid, as its size is not bounded by the file."""
    index = deserialize_index(stored)
    check_condition(not isinstance(index, pd.RangeIndex), "the row index has a nested range")
    return index


def _check_int64(array: object) -> np.ndarray:
    return check_stored_array(array, "index", np.int64, (None,))
