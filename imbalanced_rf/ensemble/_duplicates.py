"""Detection of duplicated rows, which would otherwise score each other out of bag.

Rows with equal predictors also arise at random among discrete values, and at a point mass such as
all zeros. Those are independent observations, so they are not reported as duplicates.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ..preprocessing import Design
from ..tree import count_equal, hash_rows
from ._training_data import TrainingData

# Duplicates in under this fraction of every class move the AUC by at most half as much.
_MIN_CLASS_FRACTION = 0.01
# Among the rows reported, at most this fraction is expected to match another at random.
_MAX_FALSE_DISCOVERY_RATE = 0.1
# Duplicates share their label. Equal rows are attributed to random matches if their labels differ
# at over this fraction of the rate for independent labels.
_MAX_DISCORDANCE_RATIO = 0.2
# A set of equal rows is a point mass if it is larger than this multiple of its class's median set.
_POINT_MASS_RATIO = 5
# New rows overlap the training rows from this count of equal rows under equal index labels, or
# from these fractions of duplicates: of all new rows, and of one class.
_MIN_OVERLAP_COUNT, _MIN_OVERLAP_FRACTION, _MIN_CLASS_OVERLAP_FRACTION = 5, 0.1, 0.5
_MIN_BLOCK_CELLS = 2**17  # Hashing this many values takes about as long as comparing the hashes.


def mark_duplicates(training: TrainingData) -> TrainingData:
    """Set `training.duplicates`, unless the groups already say which rows are dependent."""
    if training.y is None or training.groups is not None:
        return training
    return replace(training, duplicates=find_duplicates(training.x, training.y))


def find_duplicates(x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """Return a code per row that only duplicates share, or None if there are no duplicates.

    `x` is float64 (p, n) and `y` holds the class codes. The result is consecutive from 0.
    """
    if not _has_equal_rows(x):
        return None
    hashes = hash_rows(x)
    pattern = pd.factorize(hashes)[0]
    sizes = np.bincount(pattern)[pattern]
    label_sizes = count_equal(pattern * (int(y.max()) + 1) + y)
    is_candidate = (sizes > 1) & (sizes == label_sizes)
    for k in np.unique(y[is_candidate]):
        set_sizes = np.unique(pattern[is_candidate & (y == k)], return_counts=True)[1]
        # Two pairs are added so that a lone point mass cannot be its own median.
        max_size = _POINT_MASS_RATIO * np.median([*set_sizes, 2, 2])
        is_candidate &= (y != k) | (sizes <= max_size)

    if _is_negligible(is_candidate, y):
        return None
    for match_rate in _iter_match_rates(x, hashes, sizes):
        is_candidate &= match_rate <= _find_max_match_rate(match_rate, is_candidate)
        if _is_negligible(is_candidate, y):
            return None
    # The labels are a second test, for dependence between columns that the match rates miss.
    tested = (sizes > 1) & (sizes <= sizes[is_candidate].max())
    tested &= match_rate <= match_rate[is_candidate].max()
    discordance = ((sizes - label_sizes)[tested] / (sizes[tested] - 1)).mean()
    if discordance > _MAX_DISCORDANCE_RATIO * (1 - np.bincount(y) / len(y))[y[tested]].mean():
        return None
    return pd.factorize(np.where(is_candidate, pattern, -1 - np.arange(len(y))))[0].astype(np.int64)


def _is_negligible(is_candidate: np.ndarray, y: np.ndarray) -> bool:
    return bool((np.bincount(y, is_candidate) <= _MIN_CLASS_FRACTION * np.bincount(y)).all())


def _has_equal_rows(*tables: np.ndarray) -> bool:
    """Compare all rows on growing blocks of columns. Continuous data is settled by the first."""
    n_rows = sum(x.shape[1] for x in tables)
    rows, hashes, start = np.arange(n_rows), np.zeros(n_rows, np.uint64), 0
    while start < len(tables[0]):
        stop = 2 * start + 1 + _MIN_BLOCK_CELLS // n_rows
        hashes += np.concatenate([hash_rows(x[start:stop], start) for x in tables])[rows]
        ordered = np.sort(hashes)
        if not len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            return False
        is_repeated = pd.Index(hashes).isin(repeated)
        rows, hashes, start = rows[is_repeated], hashes[is_repeated], stop
    return True


def _iter_match_rates(x: np.ndarray, hashes: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the expected number of other rows that equal each row at random, then a refinement.

    The first estimate treats the columns as independent. The second also counts the rows that
    differ in one column only, which are frequent where columns are correlated.
    """
    n = len(hashes)
    rate, is_identified = np.full(n, n - 1.0), False
    is_mostly_unique = 2 * (sizes == 1).sum() > (1 / sizes).sum()
    for column in x:
        counts = count_equal(column)
        rate *= (counts - 1) / (n - 1)
        # A continuous column has no ties but those of the equal rows themselves.
        is_identified |= is_mostly_unique and np.array_equal(counts, sizes)
    if is_identified:
        yield np.zeros(n)
        return
    yield rate
    for j, column in enumerate(x):
        neighbor_count = count_equal(hashes - hash_rows(x[j : j + 1], j)) - sizes
        rate = np.maximum(rate, neighbor_count * (count_equal(column) - sizes) / n)
    yield rate


def _find_max_match_rate(match_rate: np.ndarray, is_candidate: np.ndarray) -> float:
    """Return the highest match rate up to which candidates meet the false discovery rate, or -1."""
    rates, inverse = np.unique(match_rate, return_inverse=True)
    expected = np.cumsum(np.bincount(inverse) * -np.expm1(-rates))
    observed = np.cumsum(np.bincount(inverse, is_candidate))
    return rates[expected <= _MAX_FALSE_DISCOVERY_RATE * observed].max(initial=-1)


def count_training_rows(training: TrainingData, new: Design) -> int:
    """Count the rows of `new` that are training rows, or return 0 if the overlap is negligible."""
    if training.y is None or new.y is None or not len(training.x) or not (new.y >= 0).any():
        return 0
    if new.schema.is_intercept_only:  # All rows of a class are equal.
        return 0
    n, rows = len(training.y), np.flatnonzero(new.y >= 0)
    y = np.concatenate([training.y, new.y[rows]])
    if not _has_equal_rows(training.x, new.x):
        return 0
    x = np.hstack([training.x, new.x.take(rows, axis=1)])
    hashes = hash_rows(x) + y.astype(np.uint64)
    if np.array_equal(np.sort(hashes[:n]), np.sort(hashes[n:])):
        return n
    # Labels are matched by hash, as pandas cannot look up every index type in every other.
    labels = np.concatenate(
        [pd.util.hash_pandas_object(i) for i in (training.index, new.index[rows])]
    )
    has_label, has_row = (pd.Index(keys[n:]).isin(keys[:n]) for keys in (labels, labels + hashes))
    # Two tables sorted by a few discrete columns can have equal first rows, all of one class.
    if has_row.sum() == has_label.sum() >= _MIN_OVERLAP_COUNT and np.ptp(y[n:][has_row]):
        return int(has_row.sum())
    if (codes := find_duplicates(x, y)) is None:
        return 0
    is_shared = np.isin(codes[n:], codes[:n])
    # A random split of data with duplicates shares rows about as often as the training rows do.
    min_fraction = max(_MIN_OVERLAP_FRACTION, 2 * (count_equal(codes[:n]) > 1).mean())
    in_class = np.bincount(y[n:], is_shared) > _MIN_CLASS_OVERLAP_FRACTION * np.bincount(y[n:])
    return int(is_shared.sum()) if is_shared.mean() >= min_fraction or in_class.any() else 0
