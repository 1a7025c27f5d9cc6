"""Split criteria: the score of a candidate split, from the class counts that it sends left.

A criterion must be convex in those counts, because the exhaustive searches in `_split_histogram`
and `_split_numerical` rely on convexity to skip candidates.
"""

from typing import Literal, NamedTuple, get_args

import numpy as np

from ._jit import simd
from ._jit.compiler import inline_kernel
from ._jit.constant import make_constant
from ._jit.gather import take
from ._jit.simd import WIDTH, Vector, arange, broadcast, load, maximum, minimum, where

AUC, GINI, ENTROPY, RANDOM = range(4)
SplitRule = Literal["auc", "gini", "entropy", "random"]
SPLIT_RULES = {name: index for index, name in enumerate(get_args(SplitRule))}
NO_SPLIT = -np.inf  # The score of an invalid candidate.
# The number of columns searched together. Lane j belongs to column j % GROUP_SIZE of the group.
GROUP_SIZE = 4
_NO_CODE = 2**31 - 1
# With this constant, the grower of two classes is compiled without loops over classes.
_is_binary, define_is_binary = make_constant("is_binary")


class Criterion(NamedTuple):
    """A split rule and its parameters."""

    rule: int  # AUC, GINI, ENTROPY or RANDOM.
    # Whether scores are gains, which are comparable between columns with different missing rows.
    # Otherwise they omit the terms that are equal for all splits of a node.
    use_gain: bool
    class_weights: np.ndarray  # float64 (n_classes,): used by GINI only.
    x_log_x: np.ndarray  # float64 (> sample size,): c log c for each count c. Used by ENTROPY only.


class Candidates(NamedTuple):
    """Candidate splits. Slot ``GROUP_SIZE * i + j`` is candidate i of column j of the group.

    Where all candidates belong to one column, slot i is candidate i.
    """

    codes: np.ndarray  # int32 (n_slots,): the split code, or the index of a subset of levels.
    left: np.ndarray  # int32 (n_classes, n_slots): the in-bag counts sent left.
    totals: np.ndarray  # int32 (n_classes, WIDTH): by lane, the counts of the non-missing rows.


def make_candidates(n_classes: int, n_slots: int) -> Candidates:
    """Allocate `n_slots` candidates, with padding for full-width vector loads and stores."""
    capacity = n_slots + 4 * WIDTH
    left, totals = (np.zeros((n_classes, width), np.int32) for width in (capacity, WIDTH))
    return Candidates(np.zeros(capacity, np.int32), left, totals)


@inline_kernel
def get_class_count(criterion: Criterion) -> int:
    return 2 if _is_binary() else len(criterion.class_weights)


@inline_kernel
def find_best_per_column(
    criterion: Criterion, candidates: Candidates, n_slots: int
) -> tuple[Vector, Vector]:
    """Return each column's best score (float64 x WIDTH) and its lowest code (int32 x WIDTH)."""
    best, best_codes = broadcast(NO_SPLIT), broadcast(_NO_CODE)
    start = 0
    while start < n_slots:
        scores = score_candidates(criterion, candidates, start, 0, n_slots)
        codes = load(candidates.codes, start)
        otherwise = where(scores < best, best_codes, minimum(best_codes, codes))
        best_codes, best = where(scores > best, codes, otherwise), maximum(best, scores)
        start += WIDTH
    by_column = simd.reduce_max_strided(best, GROUP_SIZE)
    best_codes = where(best == by_column, best_codes, _NO_CODE)
    return by_column, simd.reduce_min_strided(best_codes, GROUP_SIZE)


@inline_kernel
def find_best_candidate(criterion: Criterion, candidates: Candidates, n: int) -> tuple[float, int]:
    """Return the best score among `n` candidates of a single column, and its lowest code."""
    scores, codes = find_best_per_column(criterion, candidates, n)
    best = simd.reduce_max(scores)
    return best, simd.reduce_min(where(scores == best, codes, _NO_CODE))


@inline_kernel
def score_candidates(
    criterion: Criterion, candidates: Candidates, start: int, skew: int, stop: int
) -> Vector:
    """Score WIDTH slots from `start`. Slots from `stop` on, and empty children, give NO_SPLIT.

    The counts of class k are read from slot ``start + k * skew``. The histogram search uses a
    nonzero `skew` to combine one class's count at a bin edge with the other's at the next edge.
    """
    n_left = size = broadcast(0)
    for k in range(get_class_count(criterion)):
        n_left = n_left + load(candidates.left, (k, start + k * skew))
        size = size + load(candidates.totals, (k, 0))
    is_valid = (arange() < stop - start) & (n_left > 0) & (n_left < size)
    if criterion.rule == AUC:
        scores = _score_auc(criterion, candidates, start, skew)
    elif criterion.rule == ENTROPY:
        scores = _score_entropy(criterion, candidates, start, skew, is_valid)
    else:
        scores = _score_gini(criterion, candidates, start, skew)
    return where(is_valid, scores, NO_SPLIT)


@inline_kernel
def compute_max_score(criterion: Criterion, class_counts: np.ndarray) -> float:
    """Return the score of separating two classes, which ends a search, or infinity if unknown.

    class_counts : int32 (n_classes,)
    """
    if get_class_count(criterion) > 2 or criterion.use_gain:
        return np.inf
    rule, count_0, count_1 = criterion.rule, float(class_counts[0]), float(class_counts[1])
    if rule == GINI:
        return count_0 * criterion.class_weights[0] + count_1 * criterion.class_weights[1]
    return count_0 * count_1 if rule == AUC else 0.0 if rule == ENTROPY else np.inf


@inline_kernel
def _load_counts(candidates: Candidates, k: int, start: int, skew: int) -> tuple[Vector, Vector]:
    """Load the left and total counts of class `k`, as float64 x WIDTH."""
    left = load(candidates.left, (k, start + k * skew))
    return simd.to_float64(left), simd.to_float64(load(candidates.totals, (k, 0)))


@inline_kernel
def _score_auc(criterion: Criterion, candidates: Candidates, start: int, skew: int) -> Vector:
    """Average, over pairs of classes, the absolute difference in the fractions sent left."""
    scores = n_pairs = broadcast(0.0)
    for b in range(1, get_class_count(criterion)):
        left_b, total_b = _load_counts(candidates, b, start, skew)
        for a in range(b):
            left_a, total_a = _load_counts(candidates, a, start, skew)
            # The values are integers until the division, so tied scores are exactly equal.
            difference = simd.absolute(left_a * total_b - left_b * total_a)
            if get_class_count(criterion) == 2 and not criterion.use_gain:
                return difference
            scores = scores + difference / maximum(total_a * total_b, 1.0)
            n_pairs = n_pairs + minimum(total_a * total_b, 1.0)
    return scores if get_class_count(criterion) == 2 else scores / maximum(n_pairs, 1.0)


@inline_kernel
def _score_gini(criterion: Criterion, candidates: Candidates, start: int, skew: int) -> Vector:
    """Sum, over both children, the squared weighted class counts divided by their total."""
    left_size = right_size = left_squares = right_squares = squares = broadcast(0.0)
    for k in range(get_class_count(criterion)):
        left, total = _load_counts(candidates, k, start, skew)
        left, total = left * criterion.class_weights[k], total * criterion.class_weights[k]
        right = total - left
        left_size, left_squares = left_size + left, left_squares + left * left
        right_size, right_squares = right_size + right, right_squares + right * right
        squares = squares + total * total
    scores = (left_squares * right_size + right_squares * left_size) / (left_size * right_size)
    return scores - squares / (left_size + right_size) if criterion.use_gain else scores


@inline_kernel
def _score_entropy(
    criterion: Criterion, candidates: Candidates, start: int, skew: int, is_valid: Vector
) -> Vector:
    """Sum the children's negative entropies, weighted by their sizes."""
    x_log_x, scores, parent = criterion.x_log_x, broadcast(0.0), broadcast(0.0)
    n_left = size = broadcast(0)
    for k in range(get_class_count(criterion)):
        # An invalid lane may hold any count, which must not be used as an index.
        left = where(is_valid, load(candidates.left, (k, start + k * skew)), 0)
        total = load(candidates.totals, (k, 0))
        scores = scores + (take(x_log_x, left) + take(x_log_x, total - left))
        if criterion.use_gain:
            parent = parent + take(x_log_x, total)
        n_left, size = n_left + left, size + total
    scores = scores - (take(x_log_x, n_left) + take(x_log_x, size - n_left))
    return scores - (parent - take(x_log_x, size)) if criterion.use_gain else scores
