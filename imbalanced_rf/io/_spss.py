"""A reader for SPSS files."""

import codecs
import errno
import os
import re
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from ..preprocessing import as_times

_DATE_FORMAT = re.compile(r"[AEJS]?DATE|QYR|MOYR|WKYR|YMDHMS")
_DURATION_FORMAT = re.compile(r"[DM]?TIME")
# SPSS counts seconds from the first day of the Gregorian calendar.
_YEAR_1700, _YEAR_1970, _YEAR_10000 = (
    np.array(["1700", "1970", "10000"], "M8[s]") - np.datetime64("1582-10-14")
).astype(float)


def read_spss(
    path: str | os.PathLike[str],
    *,
    to_data_frame: Literal[True] = True,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read an SPSS file, turning value labels into factors.

    A variable becomes a categorical, with its levels in code order, if every value in it has a
    label. Other variables keep their values. User-missing codes and empty strings become
    missing. Dates and durations keep their kind. This needs pyreadstat, which the ``spss`` extra
    installs.

    Parameters
    ----------
    path : str or path
        A .sav or .zsav file, or a portable one, whose name ends in .por.
    to_data_frame : True
        R's argument. The result is always a DataFrame.
    encoding : str, optional
        The character encoding, for a file that does not state its own correctly.

    Returns
    -------
    DataFrame
        One column for each variable. ``attrs["variable_labels"]`` has their descriptions, and
        ``attrs["value_labels"]`` the code of each label, by which a fit matches files in which
        a variable is a factor to those in which it is not.

    Examples
    --------
    >>> import pandas as pd, pyreadstat, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = f"{directory}/trial.sav"
    ...     labels = {"dose": {1: "low", 2: "high"}}
    ...     pyreadstat.write_sav(pd.DataFrame({"dose": [2, 1]}), path, variable_value_labels=labels)
    ...     trial = read_spss(path)
    >>> list(trial["dose"].cat.categories)
    ['low', 'high']
    """
    try:
        import pyreadstat
    except ImportError as error:
        message = "read_spss needs pyreadstat. Install it with: pip install pyreadstat"
        raise ImportError(message) from error

    path = os.path.expanduser(path)
    if not os.path.isfile(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if encoding is not None:
        with suppress(LookupError):  # iconv lacks Python's aliases, such as "latin-1".
            encoding = codecs.lookup(encoding).name.replace("_", "-")
    read_sav = partial(pyreadstat.read_sav, path, encoding=encoding)
    try:  # Times are converted below, as pyreadstat would wrap durations at 24 hours.
        if path.lower().endswith(".por"):
            frame, metadata = pyreadstat.read_por(path, disable_datetime_conversion=True)
        else:
            frame, _ = read_sav(disable_datetime_conversion=True)
            # Only a read with user_missing=True reports the user-missing ranges.
            _, metadata = read_sav(metadataonly=True, user_missing=True)
    except (pyreadstat.ReadstatError, UnicodeDecodeError) as error:
        raise ValueError(
            f"Cannot read {path!r} as an SPSS file: {error}. "
            "If it is one in another character encoding, pass encoding=."
        ) from error
    columns, value_labels = {}, {}
    for name, column in frame.items():
        display_format = metadata.original_variable_types.get(name) or ""
        labels = metadata.variable_value_labels.get(name, {})
        if _DATE_FORMAT.match(display_format):
            columns[name] = _convert_dates(column, list(labels))
        elif _DURATION_FORMAT.match(display_format):
            columns[name] = as_times(column.to_numpy(float), "duration", None)
        else:
            if levels := _make_levels(labels, metadata.missing_ranges.get(name, [])):
                value_labels[name] = levels
            columns[name] = _apply_value_labels(column, levels)
    result = pd.DataFrame(columns)
    descriptions = {name: label for name, label in metadata.column_names_to_labels.items() if label}
    result.attrs = {"variable_labels": descriptions, "value_labels": value_labels}
    return result


def _convert_dates(column: pd.Series, labelled_codes: list[float]) -> pd.Index:
    # A labelled number that is not a plausible date, such as 0 or 99, is a missing-value code.
    codes = [code for code in labelled_codes if not _YEAR_1700 <= code < _YEAR_10000]
    seconds = column.mask(column.isin(codes)).to_numpy(float)
    if len(invalid := seconds[abs(seconds) >= _YEAR_10000]):
        raise ValueError(
            f"The date column {column.name!r} has the value {invalid[0]:.15g}, which is after the "
            "year 9999. In SPSS, declare it missing or give the column a numeric format."
        )
    return as_times(seconds - _YEAR_1970, "date", None)


def _make_levels(labels: dict, ranges: list) -> dict[str, Hashable]:
    """Map each level name to its code, in code order, omitting missing-value codes."""
    codes = sorted(
        code
        for code in labels
        if code == code and code != "" and not any(m["lo"] <= code <= m["hi"] for m in ranges)
    )
    # Codes that share a label remain distinct levels, as in SPSS.
    label_counts, levels = Counter(labels[code] for code in codes), {}
    for code in codes:
        label, text = labels[code], code if isinstance(code, str) else format(code, ".15g")
        levels[f"{label} ({text})" if label_counts[label] > 1 else label] = code
    return levels


def _apply_value_labels(column: pd.Series, levels: dict[str, Hashable]) -> pd.Series:
    """Convert `column` to a categorical if every non-missing value has a label."""
    if column.dtype.kind == "O":
        column = column.mask(column == "")
    codes = pd.Index(list(levels.values())).get_indexer(column)
    if not levels or ((codes < 0) & column.notna()).any():
        return column
    return pd.Series(pd.Categorical.from_codes(codes, list(levels)))
