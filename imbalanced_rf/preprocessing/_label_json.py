"""Type-preserving serialisation of labels to JSON types."""

import datetime
import math
import re
from collections.abc import Hashable
from decimal import Decimal

import numpy as np
import pandas as pd

from ._column import TICKS_PER_SECOND, get_zone_name

_ZONE_NAME = re.compile(r"(?!dateutil)[\w+:-]+(/[\w+-]+)*")


def label_to_json(label: object) -> object:
    """Serialise a column name, level or row label to JSON types.

    Examples
    --------
    >>> label_to_json(("a", 1))
    {'tuple': ['a', 1]}
    """
    if label is pd.NaT or label is pd.NA:
        return {"missing": str(label)}
    match label:
        case np.datetime64() | np.timedelta64() if np.isnat(label):
            return label_to_json(pd.NaT)
        case datetime.datetime() | np.datetime64():
            instant = pd.Timestamp(label)
            return {
                "timestamp": [int(instant.asm8.view("i8")), instant.unit, get_zone_name(instant.tz)]
            }
        case datetime.timedelta() | np.timedelta64():
            duration = pd.Timedelta(label)
            return {"timedelta": [int(duration.asm8.view("i8")), duration.unit]}
        case np.floating() | np.integer() | np.bool_() | np.str_():
            return label_to_json(float(label) if isinstance(label, np.floating) else label.item())
        case float() if not math.isfinite(label):
            return {"float": str(label)}
        case None | bool() | int() | float() | str():
            return label
        case tuple():
            return {"tuple": [label_to_json(item) for item in label]}
        case pd.Interval():
            return {"interval": [*map(label_to_json, (label.left, label.right)), label.closed]}
        case pd.Period():
            return {"period": [label.ordinal, label.freqstr]}
        case datetime.date():
            return {"date": label.isoformat()}
        case datetime.time():
            return {"time": label.isoformat()}
        case Decimal():
            return {"decimal": str(label)}
        case bytes():
            return {"bytes": label.hex()}
    message = f"The label {label!r} is a {type(label).__name__}, which cannot be saved."
    raise TypeError(f"{message} Use text, numbers or dates as labels.")


def label_from_json(stored: object) -> Hashable:
    """Deserialise the output of `label_to_json`. Raise ValueError for any other input.

    Examples
    --------
    >>> label_from_json({"tuple": ["a", 1]})
    ('a', 1)
    """
    if stored is None or isinstance(stored, bool | int | float | str):
        return stored
    try:
        label = _read_tagged(stored)
        hash(label)
    except (TypeError, ArithmeticError, RecursionError, NotImplementedError) as error:
        raise ValueError(f"a label is malformed ({error})") from None
    return label


def zone_from_json(stored: object) -> str | None:
    """Validate a time zone name. pandas would treat "dateutil/..." as a file path."""
    if stored is None:
        return None
    if isinstance(stored, str) and _ZONE_NAME.fullmatch(stored) and get_zone_name(stored) == stored:
        return stored
    raise ValueError(f"the time zone {stored!r} is unknown")


def _read_tagged(stored: object) -> Hashable:
    match stored:
        case {"missing": "NaT" | "<NA>" as text}:
            return pd.NaT if text == "NaT" else pd.NA
        case {"timestamp": [int(ticks), str(unit), zone]} if unit in TICKS_PER_SECOND:
            instant = pd.Timestamp(np.int64(ticks).view(f"M8[{unit}]"))
            return instant.tz_localize("UTC").tz_convert(zone_from_json(zone))
        case {"timedelta": [int(ticks), str(unit)]} if unit in TICKS_PER_SECOND:
            return pd.Timedelta(np.int64(ticks).view(f"m8[{unit}]"))
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(map(label_from_json, items))
        case {"interval": [left, right, str(closed)]}:
            return pd.Interval(label_from_json(left), label_from_json(right), closed)
        case {"period": [int(ordinal), str(frequency)]}:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case {"date": str(text)}:
            return datetime.date.fromisoformat(text)
        case {"time": str(text)}:
            return datetime.time.fromisoformat(text)
        case {"decimal": str(text)}:
            return Decimal(text)
        case {"bytes": str(text)}:
            return bytes.fromhex(text)
    raise ValueError("a label has an unknown type tag")
