"""Simulated data, and slow reference implementations of the kernels."""

from fractions import Fraction
from functools import lru_cache
from itertools import combinations
from math import log

import numpy as np
import pandas as pd

from imbalanced_rf.tree import unpack_trees


def simulate_data(n=300, seed=0, n_classes=2, missing_fraction=0.0, prevalence=0.2):
    """Simulate each kind of column that the split search distinguishes. Three are informative."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "smooth": rng.normal(size=n),
            "tied": rng.normal(size=n).round(1),
            "count": rng.integers(5, size=n).astype(float),
            "few": pd.Categorical(rng.choice(list("abcde"), n)),
            "noise": rng.normal(size=n),
        }
    )
    score = frame.smooth + frame.tied / 2 + frame.few.isin(["a", "d"]) + rng.normal(size=n)
    edges = [1 - prevalence] if n_classes == 2 else np.linspace(0, 1, n_classes + 1)[1:-1]
    labels = np.array(["no", "yes"] if n_classes == 2 else list("ABCDEFG"))
    frame = frame.mask(rng.random(frame.shape) < missing_fraction)
    return frame.assign(y=labels[np.searchsorted(np.quantile(score, edges), score)])


def simulate_null_data(n, seed, prevalence=0.3, missing_fraction=0.0):
    """Simulate labels that are independent of the columns."""
    rng = np.random.default_rng(seed)
    frame = simulate_data(n, seed + 1000, missing_fraction=missing_fraction)
    return frame.assign(y=np.where(rng.random(n) < prevalence, "yes", "no"))


@lru_cache(4)
def get_nodes(fit):
    return unpack_trees(fit.forest.trees)


def mask_right_rows(fit, tree, node, values):
    trees = get_nodes(fit)
    if not fit.forest.schema.n_levels[trees.column[node]]:
        return values > trees.split_value[node]
    start = trees.level_starts[tree] + int(trees.split_value[node])
    return np.isin(values, trees.levels[start + 1 : start + 1 + trees.levels[start]])


def traverse_tree(fit, tree, x, flipped=()):
    """Yield each node with its depth and the mask of complete rows that reach it."""
    trees = get_nodes(fit)
    pending = [(trees.starts[tree], 0, np.ones(x.shape[1], bool))]
    while pending:
        node, depth, in_node = pending.pop()
        yield node, depth, in_node
        if (column := trees.column[node]) >= 0:
            right = mask_right_rows(fit, tree, node, x[column]) ^ (column in flipped)
            left = trees.starts[tree] + trees.left_child[node]
            pending += [(left, depth + 1, in_node & ~right), (left + 1, depth + 1, in_node & right)]


def compute_tree_votes(fit, tree, x, flipped=()):
    """Return one tree's votes, (n, n_classes). Splits on `flipped` columns swap their sides."""
    votes = np.zeros((x.shape[1], len(fit.classes)))
    for node, _, in_node in traverse_tree(fit, tree, x, flipped):
        if get_nodes(fit).column[node] < 0:
            counts = get_nodes(fit).counts[node].astype(float)
            one_vote = get_nodes(fit).value[node] == 1
            votes[in_node] = one_vote if fit.forest.settings.breiman else counts / counts.sum()
    return votes


def compute_split_score(rule, left, right):
    """Score a split from its class counts. For gini and entropy, return the gain."""
    left, right = [int(c) for c in left], [int(c) for c in right]
    totals = [a + b for a, b in zip(left, right, strict=True)]
    if rule == "auc":
        fractions = [Fraction(a, total) for a, total in zip(left, totals, strict=True) if total]
        differences = [abs(a - b) for a, b in combinations(fractions, 2)]
        return float(sum(differences) / len(differences)) if differences else 0.0

    def compute_purity(counts):
        if rule == "gini":
            return Fraction(sum(c * c for c in counts), sum(counts))
        return sum(c * log(c / sum(counts)) for c in counts if c)

    return float(compute_purity(left) + compute_purity(right) - compute_purity(totals))


def iter_splits(values, is_factor):
    """Yield a mask of the rows sent left, for each possible split."""
    distinct = np.unique(values)
    if not is_factor:
        yield from (values <= split_value for split_value in distinct[:-1])
        return
    for size in range(1, len(distinct)):
        yield from (np.isin(values, subset) for subset in combinations(distinct[:-1], size))


def compute_forest_error(fit, metric, y, proba):
    """Compute the error overall and by class, on the rows that have probabilities."""
    scored = ~np.isnan(proba[:, 0])
    y, proba, k = y[scored], proba[scored], len(fit.classes)
    if metric == "brier":
        terms = ((np.eye(k)[y] - proba) ** 2).mean(axis=0) * k / (k - 1)
        return np.r_[terms.sum(), terms]
    order = np.argsort(fit.forest.class_counts, kind="stable")
    proba = proba.round(10)  # Float sums perturb ties that are exact in the kernels.
    if k == 2:
        labels = np.where(proba[:, order[0]] >= round(fit.threshold, 10), *order)
    else:
        labels = order[proba[:, order].argmax(axis=1)]
    rates = np.array([(labels[y == c] != c).mean() for c in range(k)])
    return np.r_[
        1 - np.sqrt(np.prod(1 - rates)) if metric == "gmean" else (labels != y).mean(), rates
    ]


def assert_uniform(counts):
    """Assert that counts of equally likely outcomes pass a chi-square test at the 1e-5 level."""
    from scipy.stats import chisquare

    assert chisquare(counts).pvalue > 1e-5


def assert_same_trees(first, second):
    for a, b in zip(first.forest.trees, second.forest.trees, strict=True):
        np.testing.assert_array_equal(a, b)
