"""Dataclass fields of a result that are computed from its inner model on first access."""

import copy
from collections.abc import Callable
from dataclasses import field
from operator import attrgetter
from typing import Any

import pandas as pd

_HAS_COPY_ON_WRITE = not pd.__version__.startswith("2.")
# Writing through `.array` bypasses pandas' copy-on-write, so only larger tables rely on it.
_MAX_DEEP_COPY_SIZE = 2**24
_CACHE_PREFIX = "_cached_"


class _LazyAttribute:
    """A cached attribute. Each access returns a copy, so that mutating it cannot alter the fit."""

    def __init__(self, compute: Callable[..., object]) -> None:
        self._compute = compute

    def __set_name__(self, owner: type, name: str) -> None:
        self._key = _CACHE_PREFIX + name

    def get_cached(self, instance: object) -> object:
        if self._key not in vars(instance):
            vars(instance)[self._key] = self._compute(instance)
        return vars(instance)[self._key]

    def __get__(self, instance: object, owner: type | None = None) -> object:
        if instance is None:
            return self
        value = self.get_cached(instance)
        if isinstance(value, pd.DataFrame | pd.Series):
            return value.copy(deep=not _HAS_COPY_ON_WRITE or value.size < _MAX_DEEP_COPY_SIZE)
        # A nested result copies its own attributes, and holds the trees, which must not be copied.
        return value if hasattr(value, "forest") else copy.deepcopy(value)


class _UncachedAttribute(_LazyAttribute):
    """An attribute that is computed on each access, where that is as cheap as a copy."""

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else self._compute(instance)


def make_lazy_field(compute: Callable[..., object] | str, cached: bool = True) -> Any:
    """Return a dataclass field whose value is ``compute(instance)``, or that attribute path.

    Unless it is `cached`, `compute` must return a new object on each call.
    """
    getter = attrgetter(compute) if isinstance(compute, str) else compute
    return field(init=False, default=(_LazyAttribute if cached else _UncachedAttribute)(getter))


def compute_attribute(instance: object, name: str) -> None:
    """Fill the cache of the lazy field `name`, without copying its value."""
    getattr(type(instance), name).get_cached(instance)


def get_cache(instance: object, source: object = None) -> dict:
    """Return a result's cache for expensive intermediate values. It is not pickled."""
    cache = {} if source is None else get_cache(source)
    return vars(instance).setdefault(_CACHE_PREFIX + "values", cache)


def get_picklable_state(instance: object, keep: tuple[str, ...] = ()) -> dict[str, object]:
    """Return the instance's attributes without the cached ones, except the lazy fields `keep`."""
    state = {key: item for key, item in vars(instance).items() if not key.startswith(_CACHE_PREFIX)}
    return state | {_CACHE_PREFIX + name: getattr(instance, name) for name in keep}
