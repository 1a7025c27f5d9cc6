"""Construction of the `Sampler` that draws each tree's in-bag rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from ..tree import Sampler, group_indices, make_balanced_sampler
from ._params import Settings
from ._training_data import TrainingData

IN_BAG_FRACTION = 0.632


def make_sampler(settings: Settings, training: TrainingData, minority: int) -> Sampler:
    """Return the sampler of a fit, in which an in-bag row excludes its duplicates."""
    sampler = _make_design_sampler(settings, training, minority)
    duplicates = training.duplicates
    return sampler if duplicates is None else replace(sampler, duplicates=duplicates)


def _make_design_sampler(settings: Settings, training: TrainingData, minority: int) -> Sampler:
    """Return the sampling design. Its units are any groups, or else the rows."""
    if training.samp is not None:
        return make_fixed_sampler(training.samp)
    # An unsupervised forest samples its synthetic rows together with the real ones.
    y = np.zeros(2 * len(training.index), np.intp) if training.y is None else training.y
    if settings.bootstrap == "none":
        return _make_stratified_sampler(np.zeros(len(y), np.intp), [len(y)], False)
    groups, weights, strata = training.groups, training.case_wt, training.strata
    is_minority = y == minority
    if groups is not None:  # A group counts as minority if any of its rows is.
        is_minority = np.bincount(groups, is_minority) > 0
        weights = None if weights is None else np.bincount(groups, weights) / np.bincount(groups)
    n_units, class_sizes = len(is_minority), np.bincount(is_minority, minlength=2)
    replacement = settings.samptype == "swr"

    if settings.rebalanced:
        if groups is None or np.array_equal(is_minority[groups], y == minority):
            sampler = make_balanced_sampler(is_minority, settings.ratio)
        else:  # Groups contain both classes, so a second stage balances the drawn groups' rows.
            sizes = np.rint(IN_BAG_FRACTION * class_sizes).tolist()
            sampler = _make_stratified_sampler(is_minority, sizes, False)
            sampler = replace(sampler, second_stage=(y == minority, settings.ratio))
    elif settings.sampsize and len(settings.sampsize) > 1:
        strata = _get_group_strata(y if strata is None else strata, groups)
        sampler = _make_stratified_sampler(strata, settings.sampsize, replacement)
    else:
        size = settings.sampsize[0] if settings.sampsize else _get_default_size(settings, n_units)
        if strata is not None:
            strata = _get_group_strata(strata, groups)
        elif groups is not None and weights is None and class_sizes.min() > 1:
            # With few groups, leaving out a minority group would lower the prevalence in its OOB
            # trees, and bias OOB scores to below those of a random classifier.
            strata = is_minority
        else:
            strata = np.zeros(n_units, np.uint8)
        # Proportional allocation.
        edges = [round(n * size / n_units) for n in accumulate(np.bincount(strata).tolist())]
        sizes = [stop - start for start, stop in pairwise([0, *edges])]
        sampler = _make_stratified_sampler(strata, sizes, replacement)
        if weights is not None and not replacement and size > np.count_nonzero(weights):
            raise ValueError(
                f"case_wt is positive for only {np.count_nonzero(weights):,} rows, fewer than "
                f"the {size:,} drawn for a tree. Lower sampsize, or draw with replacement."
            )
        return replace(sampler, weights=weights, row_group=groups)
    return replace(sampler, row_group=groups)


def make_fixed_sampler(counts: np.ndarray) -> Sampler:
    """Return a sampler that reproduces the in-bag `counts` of shape (ntree, n)."""
    return replace(_make_stratified_sampler(np.zeros(0, np.intp), [], False), fixed_counts=counts)


def compute_inbag_prevalence(sampler: Sampler, training: TrainingData, k: int) -> float:
    """Return the prevalence of class `k`; under `case_wt`, its expected in-bag fraction."""
    if sampler.weights is None:
        return training.compute_prevalence(k)
    weights = sampler.weights / sampler.weights.max()
    if not sampler.replace[0]:
        weights = _compute_inclusion_probabilities(weights, int(sampler.sizes[0]))
    row_weights = weights if training.groups is None else weights[training.groups]
    return float(np.average(training.y == k, weights=row_weights))


def _compute_inclusion_probabilities(weights: np.ndarray, size: int) -> np.ndarray:
    """Approximate inclusion probabilities in `size` successive weighted draws (Rosen 1972)."""
    from scipy.optimize import brentq

    if size == np.count_nonzero(weights):
        return np.sign(weights)
    with np.errstate(divide="ignore", over="ignore"):
        log_weights = np.log(weights)

        def compute_proba(log_time: float) -> np.ndarray:
            return -np.expm1(-np.exp(log_weights + log_time))

        return compute_proba(brentq(lambda t: compute_proba(t).sum() - size, -50, 800))


def describe_sampler(sampler: Sampler) -> str:
    """Describe a tree's sample for the printout."""
    if sampler.fixed_counts is not None:
        return f"by.user, {sampler.fixed_counts.sum(axis=1).mean():,.0f} rows on average"
    unit = "rows" if sampler.row_group is None else f"of {len(sampler.members):,} subjects"
    size = f"{sampler.sizes.sum():,} {unit}"
    if sampler.second_stage is not None:
        return f"{size}, and then a rebalanced sample of their rows"
    if sampler.replace.any() and not sampler.replace.all():
        majority, minority = sampler.sizes
        return f"{size}: {minority:,} minority with replacement, {majority:,} majority without"
    mode = "with replacement (swr)" if sampler.replace[0] else "without replacement (swor)"
    if sampler.pooled:
        return f"{size}, {mode}, classes equally likely"
    if sampler.weights is not None:
        return f"{size}, {mode}, weighted"
    return f"{size}, {mode}" + (", stratified" if len(sampler.sizes) > 1 else "")


def get_fast_sample_size(settings: Settings, training: TrainingData) -> int:
    """Return the sample size that ``fast=True`` would give, or 0 if it would have no effect."""
    is_default = settings.bootstrap == "by.root" and not (settings.rebalanced or settings.sampsize)
    applies = settings.function == "imbalanced" and is_default and training.groups is None
    return _compute_fast_size(len(training.index)) if applies else 0


def _compute_fast_size(n: int) -> int:
    return max(1, round(min(IN_BAG_FRACTION * n, max(150, n**0.75))))


def _get_default_size(settings: Settings, n: int) -> int:
    if settings.fast:
        return _compute_fast_size(n)
    if settings.samptype == "swr":
        return n
    return math.ceil(IN_BAG_FRACTION * n) if settings.breiman else round(IN_BAG_FRACTION * n)


def _get_group_strata(strata: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Convert one stratum per row to one per sampling unit."""
    if groups is None:
        return strata
    group_strata = np.zeros(groups.max() + 1, strata.dtype)
    group_strata[groups] = strata
    if (group_strata[groups] != strata).any():
        raise ValueError(
            "With groups, sampsize counts whole subjects, but some subjects have rows in more "
            "than one class or stratum. Give a single sampsize, or strata that hold whole subjects."
        )
    return group_strata


def _make_stratified_sampler(
    strata: np.ndarray, sizes: Sequence[float], replacement: bool
) -> Sampler:
    members, starts = group_indices(strata, len(sizes))
    available = starts[1:] - starts[:-1]
    requested = np.array(sizes, np.int64) * (available > 0)
    if not replacement and (exceeds := requested > available).any():
        raise ValueError(
            f"sampsize asks for {requested[exceeds][0]:,} draws without replacement, where there "
            f"are only {available[exceeds][0]:,} to draw from. Lower it, or draw with replacement."
        )
    if len(sizes) and not requested.any():
        raise ValueError("sampsize leaves a tree no rows to grow on. Raise it.")
    return Sampler(members, starts, requested, np.full(len(sizes), replacement))
