"""Validation of user parameters, and of untrusted arrays that are read from a file."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import TypeGuard, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from ._messages import format_list, suggest_name

Choice = TypeVar("Choice")
Names = Hashable | Sequence[Hashable]
# The built-in types are first, because a check against an abstract class is several times slower.
_BOOL_TYPES, _REAL_TYPES = (int, np.bool_, Integral), (int, float, Real)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, _REAL_TYPES) and not isinstance(value, bool)


def check_integer(value: object, name: str, min_value: int, max_value: int | None = None) -> int:
    """Return `value` as an int in the inclusive range. As in R, 1e3 is accepted for 1000."""
    upper = np.inf if max_value is None else max_value
    if _is_number(value) and min_value <= value <= upper and value < np.inf and value == int(value):
        return int(value)
    bounds = f"of at least {min_value}" if max_value is None else f"from {min_value} to {upper:,}"
    raise ValueError(f"{name} must be an integer {bounds}, not {value!r}.")


def check_fraction(value: object, name: str, inclusive: bool = False) -> float:
    """Return `value` as a float in (0, 1), or in [0, 1] if `inclusive`."""
    if _is_number(value) and (0 < float(value) < 1 or (inclusive and value in (0, 1))):
        return float(value)
    raise ValueError(f"{name} must be a number between 0 and 1, not {value!r}.")


def check_n_jobs(n_jobs: object) -> int:
    """Return `n_jobs` as an int. As in joblib, -1 is every core and -2 all but one."""
    if n_jobs is None:
        return -1
    if not isinstance(n_jobs, Integral) or isinstance(n_jobs, bool) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a number of threads, or -1 for all, not {n_jobs!r}.")
    return int(n_jobs)


def check_bool(value: object, name: str) -> bool:
    """Return `value` as a bool. The integers 0 and 1 are accepted."""
    if not (isinstance(value, _BOOL_TYPES) and value in (0, 1)):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(value: object, name: str, choices: Collection[Choice]) -> Choice:
    """Return the element of `choices` that equals `value`."""
    for choice in choices:
        if isinstance(value, Hashable) and value == choice:  # An array would compare elementwise.
            return choice
    hint = suggest_name(value, choices)
    raise ValueError(f"{name} must be one of {format_list(choices, 10)}, not {value!r}.{hint}")


def match_option(value: object, name: str, choices: Collection[Choice]) -> Choice:
    """Return the choice that equals `value` or, as in R's match.arg, the only one it begins."""
    if isinstance(value, str) and value and value not in choices:
        matches = [each for each in choices if isinstance(each, str) and each.startswith(value)]
        value = matches[0] if len(matches) == 1 else value
    return check_choice(value, name, choices)


def as_name_list(xvar_names: Names) -> list[Hashable]:
    """Return one name or several as a non-empty list."""
    if not (isinstance(xvar_names, Iterable) and pd.api.types.is_list_like(xvar_names)):
        return [xvar_names]
    if names := list(xvar_names):
        return names
    raise ValueError("xvar_names is empty. Name some predictors, or leave it out for all.")


def check_weights(values: object, name: str) -> np.ndarray:
    """Return `values` as a new float array that is finite, non-negative and not all zero."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must hold numbers only.") from None
    if not (np.isfinite(array).all() and (array >= 0).all() and array.any()):
        raise ValueError(f"{name} must be finite, with none negative or missing, and not all zero.")
    return array


def align_weights(values: object, name: str, labels: Sequence[Hashable], noun: str) -> np.ndarray:
    """Return one weight per label, from a sequence in label order or a dict or Series by label.

    `noun` names the labels in error messages, as in "classes".
    """
    if isinstance(values, Mapping | pd.Series):
        by_label, label_set = dict(values.items()), set(labels)
        if unknown := [label for label in by_label if label not in label_set]:
            raise ValueError(
                f"{name} names {format_list(unknown)}, but the {noun} are {format_list(labels, 8)}."
                f"{suggest_name(unknown[0], labels)}"
            )
        if missing := [label for label in labels if label not in by_label]:
            raise ValueError(f"{name} has no value for {format_list(missing)}.")
        values = [by_label[label] for label in labels]
    array = check_weights(values, name)
    if array.shape != (len(labels),):
        raise ValueError(
            f"{name} must have one value for each of the {len(labels)} {noun} "
            f"({format_list(labels, 8)}), but it has {array.size}."
        )
    return array


def check_class_weights(values: object, name: str, labels: Sequence[Hashable]) -> tuple[float, ...]:
    """Return one positive weight per class label."""
    array = align_weights(values, name, labels, "classes")
    if array.min() < array.max() * 1e-12:
        raise ValueError(
            f"{name} must be above zero for every class, but is {array.min():g} for class "
            f"{labels[int(array.argmin())]!r}."
        )
    return tuple(array.tolist())


def check_condition(condition: object, message: str) -> None:
    """Raise ValueError with `message` unless `condition` is true."""
    if not condition:
        raise ValueError(message)


def check_stored_array(
    array: object, name: str, dtype: DTypeLike, shape: tuple[int | None, ...]
) -> np.ndarray:
    """Return `array` if it has `dtype` and `shape`. None in `shape` matches any length."""
    if isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == len(shape):
        lengths = zip(shape, array.shape, strict=True)
        if all(expected in (None, actual) for expected, actual in lengths):
            return np.asarray(array)
    raise ValueError(f"the array {name!r} has the wrong type or shape")


def is_in_range(array: np.ndarray, min_value: float, max_value: float) -> bool:
    """Return whether all values are in the inclusive range. NaN is out of range."""
    return not array.size or bool(min_value <= array.min() and array.max() <= max_value)


def is_integer_in_range(array: np.ndarray, min_value: float, max_value: float) -> bool:
    """Return whether all values are integers in the inclusive range."""
    return is_in_range(array, min_value, max_value) and bool((array == np.floor(array)).all())
