"""Recovery of the order in which R ranked a text predictor, which depends on its locale."""

import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ...utils._messages import format_list
from ._base import DataMismatchError, RFit, make_variable

# By predictor index, its levels in ascending order.
Orders = Mapping[int, tuple[Hashable, ...]]

# The order of the symbols, which precede digits and letters.
_ICU_SYMBOLS = "\t\n _-\u2013\u2014,;:!?.'\u2019\"()[]{}@*/\\&#%`^\u00b0+\u00b1<=>|~\u2264\u2265$"
_WINDOWS_SYMBOLS = ' \t\n!"#$%&()*,./:;?@[\\]^_`{|}~+<=>\u00b1\u2264\u2265\u00b0'


def _make_collation_key(symbols: str, level: Hashable) -> tuple:
    """Compare by letters, then accents, then case. Symbols outside `symbols` only break ties."""
    text = unicodedata.normalize("NFD", str(level))
    kept = [c for c in text.casefold() if c.isalnum() or c in symbols]
    primary = [(c.isalnum(), symbols.find(c), c) for c in kept]
    accents = [unicodedata.combining(c) and ord(c) for c in text]
    return primary, accents, text.swapcase()


# ICU (Linux and macOS), the C locale, Windows, and glibc before 2.28.
COLLATIONS: tuple[Callable[[Hashable], tuple], ...] = (
    partial(_make_collation_key, _ICU_SYMBOLS),
    lambda level: (str(level),),
    partial(_make_collation_key, _WINDOWS_SYMBOLS),
    partial(_make_collation_key, ""),
)


def find_text_order(r_fit: RFit, verify: Callable[[RFit], object]) -> RFit:
    """Reorder the levels of `r_fit.unverified_orders` so that `verify` accepts the rows.

    `verify` raises `DataMismatchError` if the rows do not fit the trees.
    """
    if not r_fit.unverified_orders:
        return r_fit
    assert r_fit.x is not None
    declared = {j: r_fit.schema.get_variable(j).levels for j in r_fit.unverified_orders}
    # R ranks only the values that occur in its rows.
    used = {j: tuple(declared[j][int(k)] for k in np.unique(r_fit.x[j])) for j in declared}
    collated = [{j: tuple(sorted(used[j], key=key)) for j in used} for key in COLLATIONS]
    names = format_list(r_fit.schema.names[j] for j in declared)
    hint = "an ordered categorical of text with R's order of levels, levels(factor(x))"
    for candidates in collated, [declared], [used]:
        matches = _select_orders(r_fit, candidates, verify)
        if len(matches) > 1:
            user_key = _make_partition_key(r_fit, used)
            if user_key not in matches or not all(r_fit.unverified_orders.values()):
                raise ValueError(
                    f"The trees fit several orders of the text in {names}. In data, make each "
                    f"{hint}."
                )
            return matches[user_key]
        if matches:
            return next(iter(matches.values()))
    raise DataMismatchError(f"the trees fit no known order of {names}; make each {hint}")


def _select_orders(
    r_fit: RFit, candidates: Iterable[Orders], verify: Callable[[RFit], object]
) -> dict[frozenset, RFit]:
    """Return the fits whose order is verified, with one for each distinct way to route rows."""
    matches = {}
    distinct: dict[frozenset, Orders] = {}
    for orders in candidates:
        distinct.setdefault(_make_partition_key(r_fit, orders), orders)
    for key, orders in distinct.items():
        with suppress(DataMismatchError):
            verify(reordered := _apply_orders(r_fit, orders))
            matches[key] = reordered
    return matches


def _make_partition_key(r_fit: RFit, orders: Orders) -> frozenset:
    """Return the sets of levels that go left at some split."""
    column, split_value = r_fit.splits.column, r_fit.splits.split_value
    return frozenset(
        (j, frozenset(levels[: int(rank)]))
        for j, levels in orders.items()
        for rank in np.unique(split_value[column == j].clip(0, len(levels)))
    )


def _apply_orders(r_fit: RFit, orders: Orders) -> RFit:
    assert r_fit.x is not None
    variables, x = r_fit.predictors, r_fit.x.copy()
    for j, levels in orders.items():
        ranks = {level: rank for rank, level in enumerate(levels)}
        x[j] = np.take([ranks.get(level, 0) for level in variables[j].levels], x[j].astype(int))
        ordered = make_variable(variables[j].name, "ordered", levels)
        variables[j] = replace(ordered, expression=variables[j].expression)
    return replace(r_fit.replace_predictors(variables), x=x, unverified_orders={})
