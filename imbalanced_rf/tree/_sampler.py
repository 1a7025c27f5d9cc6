"""Draws each tree's sample from its key, so that the in-bag counts need not be stored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import uint64

from ._jit.compiler import kernel, tree_kernel
from ._random import SAMPLING, advance_stream, derive_key, draw_below, draw_below_at, draw_uniforms
from ._tree import MAX_ROWS

EXCLUDED = -1  # The count of a row that was not drawn although its group or a duplicate is.
_MAX_DRAWS_PER_BLOCK = 2**15  # The temporary arrays of a weighted sample then stay in the cache.


@dataclass(frozen=True, eq=False)
class Sampler:
    """A stratified sampling design. The sampling units are rows, or groups of rows."""

    members: np.ndarray  # uint32 (n_units,): the units, ordered by stratum.
    starts: np.ndarray  # int64 (n_strata + 1,): each stratum's offset in `members`.
    sizes: np.ndarray  # int64 (n_strata,): the number of draws from each stratum.
    replace: np.ndarray  # bool (n_strata,): whether a stratum is drawn with replacement.
    pooled: bool = False  # Each draw first selects a stratum, so only the total size is fixed.
    weights: np.ndarray | None = None  # (n_units,) sampling weights. There is then one stratum.
    row_group: np.ndarray | None = None  # (n_rows,): each row's unit, if the units are groups.
    # The arguments of `make_balanced_sampler`, to subsample the rows of the groups drawn.
    second_stage: tuple[np.ndarray, float | None] | None = None
    fixed_counts: np.ndarray | None = None  # (ntree, n_rows) counts that override the fields above.
    duplicates: np.ndarray | None = None  # (n_rows,) codes. An in-bag row excludes its duplicates.
    columns: np.ndarray | None = None  # The rows whose counts `draw` returns, if not all.

    @property
    def is_sparse(self) -> bool:
        """Whether a tree has a single stage, which draws under a quarter of the units."""
        return self.second_stage is None and 4 * int(self.sizes.sum()) < len(self.members)

    def draw(self, keys: np.ndarray, trees: range) -> np.ndarray:
        """Return the in-bag counts, int32 (len(trees), n_rows). `keys` are those of all trees."""
        counts = self._draw_counts(keys, trees)
        if self.duplicates is not None:
            _exclude_duplicates(*self.duplicate_sets, counts)
        return counts if self.columns is None else counts.take(self.columns, axis=1)

    @cached_property
    def duplicate_sets(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a duplicate, by set and then again in reverse.

        The second array tells whether each is in the same set as the one before.
        """
        assert self.duplicates is not None
        sizes = np.bincount(self.duplicates)
        rows = group_indices(self.duplicates, len(sizes))[0][np.repeat(sizes > 1, sizes)]
        rows = np.concatenate([rows, rows[::-1]])
        return rows, np.diff(self.duplicates[rows], prepend=-1) == 0

    @cached_property
    def _weighted_units(self) -> "_WeightedUnits":
        assert self.weights is not None
        return _WeightedUnits(self.weights)

    def _draw_counts(self, keys: np.ndarray, trees: range) -> np.ndarray:
        if self.fixed_counts is not None:
            return np.array(self.fixed_counts[trees.start : trees.stop], np.int32, order="C")
        keys = keys[trees.start : trees.stop]
        counts = np.zeros((len(keys), len(self.members)), np.int32)
        self._draw_units(keys, counts)
        if self.row_group is not None:
            counts = counts.take(self.row_group, axis=1)
            if self.replace.any() and counts.sum(axis=1).max() > MAX_ROWS:
                raise ValueError(f"sampsize draws subjects with over {MAX_ROWS:,} rows. Lower it.")
        return counts if self.second_stage is None else self._draw_second_stage(keys, counts > 0)

    def _draw_units(self, keys: np.ndarray, counts: np.ndarray) -> None:
        """Write a sample for each key to `counts`, int32 (len(keys), n_units) and zeroed."""
        if self.weights is None:
            strata = self.members, self.starts, self.sizes, self.replace
            _draw_strata(np.array(keys), *strata, self.pooled, counts)
        else:
            self._weighted_units.draw(keys, int(self.sizes[0]), bool(self.replace[0]), counts)

    @cached_property
    def _rows_by_class(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.second_stage is not None
        return group_indices(self.second_stage[0], 2)

    def _draw_second_stage(self, keys: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
        """Return the counts of a balanced sample of each tree's eligible rows."""
        assert self.second_stage is not None
        (rows, starts), ratio = self._rows_by_class, self.second_stage[1]
        keys, counts = derive_key(keys, np.array([SAMPLING])), np.zeros(is_eligible.shape, np.int32)
        for tree, mask in enumerate(is_eligible.take(rows, axis=1)):
            (indices,) = mask.nonzero()
            sampler = _balance_strata(rows.take(indices), indices.searchsorted(starts), ratio)
            sampler._draw_units(keys[tree : tree + 1], counts[tree : tree + 1])
        counts += np.int8(EXCLUDED) * (is_eligible & (counts == 0))
        return counts


def make_balanced_sampler(is_minority: np.ndarray, ratio: float | None) -> Sampler:
    """Make BRF's sampler or, with `ratio`, a minority bootstrap plus that fraction of the rest."""
    return _balance_strata(*group_indices(is_minority, 2), ratio)


def _balance_strata(members: np.ndarray, starts: np.ndarray, ratio: float | None) -> Sampler:
    n_majority, n_minority = int(starts[1]), int(starts[2] - starts[1])
    if ratio is None:
        sizes = np.array([n_minority if n_majority else 0, n_minority])
        return Sampler(members, starts, sizes, np.array([True, True]), pooled=bool(n_majority))
    ratio = max(ratio, (n_minority + 2) / len(members))
    # The tolerance stops 0.29 * 100 from truncating to 28.
    size = min(n_majority, max(1, int(ratio * n_majority + 1e-9)))
    return Sampler(members, starts, np.array([size, n_minority]), np.array([False, True]))


def group_indices(codes: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable argsort of `codes`, uint32, and each code's offset in it, int64."""
    narrow = codes.astype(np.min_scalar_type(n_codes))  # numpy radix-sorts narrow dtypes.
    sizes = np.bincount(codes, minlength=n_codes)
    starts = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=starts[1:])
    return narrow.argsort(kind="stable").astype(np.uint32), starts


@kernel
def _draw_strata(
    keys: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    replace: np.ndarray,
    pooled: bool,
    counts: np.ndarray,
) -> None:
    """Draw a stratified sample for each tree.

    keys : uint64 (ntree,), overwritten by the streams' states
    members : uint32 (n_units,)
    starts : int64 (n_strata + 1,)
    sizes : int64 (n_strata,)
    replace : bool (n_strata,)
    counts : int32 (ntree, n_units), the output, initially zero
    """
    for tree in range(len(keys)):
        stream, out = keys[tree:], counts[tree]
        stream[0] = derive_key(stream[0], SAMPLING)
        for stratum in range(len(sizes)):
            start, stop = uint64(starts[stratum]), uint64(starts[stratum + 1])
            if replace[stratum]:
                for _ in range(sizes[stratum]):
                    if pooled:
                        source = draw_below(stream, uint64(len(sizes)))
                        start, stop = uint64(starts[source]), uint64(starts[source + uint64(1)])
                    out[members[start + draw_below(stream, stop - start)]] += 1
            else:  # Selection sampling: include a unit with probability n_needed / units left.
                n_needed, state = uint64(sizes[stratum]), advance_stream(stream, stop - start)
                for index in range(start, stop):
                    is_selected = draw_below_at(state, index - start, stop - index) < n_needed
                    out[members[index]] = is_selected
                    n_needed -= uint64(is_selected)


@tree_kernel
def _exclude_duplicates(rows: np.ndarray, in_same_set: np.ndarray, counts: np.ndarray) -> None:
    """Mark as EXCLUDED each undrawn row that follows a nonzero count of its set in `rows`.

    A loop over each set would be slower, as its length is unpredictable.

    rows, in_same_set : uint32 and bool (m,), as `Sampler.duplicate_sets`
    counts : int32 (ntree, n_rows)
    """
    for tree in range(len(counts)):
        out, is_set_drawn = counts[tree], False
        for index in range(len(rows)):
            is_drawn = out[rows[index]] != 0
            is_set_drawn = is_set_drawn & in_same_set[index] | is_drawn
            out[rows[index]] += EXCLUDED * (is_set_drawn ^ is_drawn)


class _WeightedUnits:
    """Draws units in proportion to their weights."""

    def __init__(self, weights: np.ndarray) -> None:
        (eligible,) = weights.nonzero()
        self._weights = weights[eligible] / weights.max()
        self._eligible = slice(None) if len(eligible) == len(weights) else eligible

    def draw(self, keys: np.ndarray, size: int, replace: bool, counts: np.ndarray) -> None:
        """Fill `counts`, int32 (len(keys), n_units), with samples of `size` units."""
        draw_indices = self._draw_with_replacement if replace else self._draw_without_replacement
        step = max(1, _MAX_DRAWS_PER_BLOCK // (size if replace else len(self._weights)))
        for start in range(0, len(keys), step):
            for tree, indices in enumerate(draw_indices(keys[start : start + step], size), start):
                counts[tree, self._eligible] = np.bincount(indices, minlength=len(self._weights))

    def _draw_without_replacement(self, keys: np.ndarray, size: int) -> np.ndarray:
        # The smallest exponential variates, with the weights as rates, are a sequential sample.
        # Subtracting a uniform from 1 is exact, and log is several times faster than log1p.
        variates = np.log(1 - draw_uniforms(keys, SAMPLING, len(self._weights)))
        variates /= -self._weights
        return variates.argpartition(size - 1, axis=1)[:, :size]

    @cached_property
    def _guide_table(self) -> tuple[np.ndarray, float, np.ndarray]:
        """Each unit's upper bound, the total weight, and the first unit in each equal interval."""
        bounds = np.cumsum(self._weights)
        total, bounds[-1] = bounds[-1], np.inf
        n_intervals = 4 << len(bounds).bit_length()  # A power of two, so that scaling is exact.
        edges = np.arange(n_intervals) / n_intervals * total
        return bounds, total, bounds.searchsorted(edges, "right")

    def _draw_with_replacement(self, keys: np.ndarray, size: int) -> np.ndarray:
        """Invert the distribution function. The guide table saves most of the binary searches."""
        bounds, total, first_units = self._guide_table
        uniforms = draw_uniforms(keys, SAMPLING, size).ravel()
        indices = first_units.take((uniforms * len(first_units)).astype(np.intp))
        uniforms *= total
        (unresolved,) = (bounds.take(indices) <= uniforms).nonzero()
        indices[unresolved] += 1  # Few intervals hold more than two units.
        unresolved = unresolved[bounds.take(indices[unresolved]) <= uniforms[unresolved]]
        indices[unresolved] = bounds.searchsorted(uniforms[unresolved], "right")
        return indices.reshape(len(keys), size)
