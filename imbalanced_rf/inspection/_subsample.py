"""Replicates of a forest's importance on subsamples of its data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from ..ensemble._attributes import VimpMethod, compute_importance_arrays
from ..ensemble._base import Ensemble, Vimp
from ..ensemble._groups import Groups, find_groups
from ..ensemble._oob_metrics import make_error_columns
from ..ensemble._params import validate_param
from ..ensemble._resampling import Refitter, run_resamples
from ..forest._forest import Fit, get_ensemble, unwrap_fit
from ..tree import PERTURBATIONS, make_keys
from ..utils._param_validation import Names, check_bool, check_choice, check_fraction, check_integer
from ..utils._random import resolve_seed
from ..utils._resources import check_memory
from ._subsample_result import Subsample
from ._vimp import resolve_columns

_MIN_GROUPS_PER_CLASS = 2  # One in bag to grow a tree, and one out of bag to score it.
_Pools = list[tuple[np.ndarray, int]]  # Group indices, and the number of them to draw.


@dataclass(frozen=True, eq=False)
class _Subsampler:
    """Draws the subsample of a seed, and refits the forest on it."""

    refitter: Refitter
    groups: Groups
    pools: _Pools
    bootstrap: bool
    compute_votes: bool

    def refit(self, seed: int) -> Ensemble:
        draw_counts = self._draw_with_replacement if self.bootstrap else self._draw_subset
        counts = draw_counts(np.random.default_rng(seed))[self.groups.row_group]
        rows = np.repeat(np.arange(len(counts)), counts)
        return self.refitter.refit(rows, seed, compute_votes=self.compute_votes)

    def _draw_with_replacement(self, rng: np.random.Generator) -> np.ndarray:
        """Draw each group's bootstrap count, retrying until every class has enough groups."""
        while True:
            drawn = np.concatenate([rng.choice(pool, size) for pool, size in self.pools])
            counts = np.bincount(drawn, minlength=len(self.groups.strata))
            n_distinct = (np.count_nonzero(counts[pool]) for pool in self.groups.by_class)
            if min(n_distinct) >= _MIN_GROUPS_PER_CLASS:
                return counts

    def _draw_subset(self, rng: np.random.Generator) -> np.ndarray:
        """Draw each group's count, 0 or 1, by taking the smallest random keys in each pool."""
        sort_keys = rng.random(len(self.groups.strata))
        counts = np.zeros(len(sort_keys), np.intp)
        # The per-class pools add groups only to a class that has fewer than the minimum.
        class_pools = [(pool, _MIN_GROUPS_PER_CLASS) for pool in self.groups.by_class]
        for pool, size in self.pools + class_pools:
            counts[pool[np.argpartition(sort_keys[pool], size - 1)[:size]]] = 1
        return counts


def subsample(
    fit: Fit,
    B: int = 100,
    block_size: int | None = None,
    importance: bool | str | None = None,
    subratio: float | None = None,
    stratify: bool = True,
    performance: bool = False,
    performance_only: bool = False,
    joint: bool = False,
    xvar_names: Names | None = None,
    verbose: bool = True,
    *,
    bootstrap: bool = False,
    seed: int | None = None,
    n_jobs: int | None = None,
) -> Subsample:
    """Refit a forest on subsamples, for confidence intervals on its importance.

    Parameters
    ----------
    fit : Forest
    B : int
        The number of subsamples.
    block_size : int, optional
        By default the one given to the fit, or else 1.
    importance : {"permute", "anti", "random"}, optional
        By default the kind named in the fit, or else "permute". True names no kind, here or in
        the fit. Only "permute" is tested against zero, as noise scores above zero on the others.
    subratio : float, optional
        The fraction drawn of the n rows, or with groups of the n subjects. By default 1 / e,
        times sqrt(1000 / n) if n is above 1,000.
    stratify : bool
        Draw that fraction of each class. Either way, a subsample has at least two of each.
    performance, performance_only : bool
        Add a row ``err`` for the out-of-bag error, or give that row alone.
    joint : bool
        Add a row ``joint`` for the predictors in `xvar_names` (by default all) taken together.
    xvar_names : name or list of names, optional
    verbose : bool
        Allow a progress bar.
    bootstrap : bool
        Refit on bootstrap samples of all the rows instead. A row's copies are in or out of bag
        together. It takes about three times as long.
    seed : int, optional
        By default the fit's, so that a fit always gives the same intervals.
    n_jobs : int, optional

    Returns
    -------
    Subsample
        It prints its intervals. Pass it to `extract_subsample` or `plot_subsample`.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100, importance=True)
    >>> irf.subsample(fit, B=10, joint=True).replicates.shape
    (10, 33, 3)
    """
    forest = get_ensemble(fit, n_jobs)
    forest.check_not_selected("subsample", "Test importance on the fit before selection.")
    refitter = Refitter.from_ensemble(forest)
    n_replicates = check_integer(B, "B", 2)
    if not forest.oob_times.any():
        raise ValueError("subsample needs out-of-bag rows, and this fit has none.")
    method = _resolve_method(forest, importance, block_size)
    groups = find_groups(forest.rows)
    fraction = min(1, math.sqrt(1000 / len(groups.strata))) / math.e
    fraction = fraction if subratio is None else check_fraction(subratio, "subratio")
    if bootstrap := check_bool(bootstrap, "bootstrap"):
        if subratio is not None or forest.schema.outcome is None:
            raise ValueError("bootstrap=True draws all rows: it needs a response and no subratio.")
        # Grouping the copies of a row keeps them all in bag or all out of bag.
        fraction, training = 1, replace(forest.rows, groups=groups.row_group)
        refitter = replace(refitter, spec=replace(refitter.spec, training=training))
    if forest.settings.has_shrinkage:  # The tuned nodesize could prevent splits on fewer rows.
        nodesize = max(1, int(fraction * forest.settings.nodesize))
        refitter = replace(refitter, spec=refitter.spec.replace_settings(nodesize=nodesize))
    pools = _make_pools(forest, groups, fraction, check_bool(stratify, "stratify"))

    performance_only = check_bool(performance_only, "performance_only")
    performance = check_bool(performance, "performance") or performance_only
    if performance and forest.schema.outcome is None:
        raise ValueError("An unsupervised forest has no error, so leave out performance.")
    names = [] if performance_only else list(forest.schema.names)
    column_sets: list[Sequence[int]] = [(j,) for j in range(len(names))]
    if joint := check_bool(joint, "joint"):
        names.append("joint")
        column_sets.append(resolve_columns(forest, xvar_names))
    elif xvar_names is not None:
        raise ValueError("xvar_names selects the predictors of the joint row, so add joint=True.")
    index = pd.Index([*names, "err"] if performance else names, tupleize_cols=False)
    columns = make_error_columns(forest.classes)
    check_memory(16 * n_replicates * len(index) * len(columns), f"B={n_replicates:,}", "Lower it.")
    seed = resolve_seed(refitter.spec.settings.seed if seed is None else seed)
    workers = forest.workers
    if not check_bool(verbose, "verbose"):
        workers = replace(workers, progress=False)

    refit = _Subsampler(refitter, groups, pools, bootstrap, compute_votes=performance).refit
    score = partial(_score_forest, method, column_sets, performance)
    table = pd.DataFrame(score(forest, seed), index, columns)
    seeds = make_keys(seed, n_replicates).tolist()
    replicates = np.array(run_resamples(seeds, refit, score, workers, "Subsamples"))
    vimp = Vimp(table, method.kind, method.metric, method.block_size)
    call = forest.settings.call
    return Subsample(unwrap_fit(fit), vimp, replicates, fraction, joint, performance, call)


def _score_forest(
    method: VimpMethod, sets: list[Sequence[int]], performance: bool, forest: Ensemble, _seed: int
) -> np.ndarray:
    """Compute the importance of each column set, then with `performance` the out-of-bag error."""
    values = np.full((len(sets) + performance, len(forest.classes) + 1), np.nan)
    if sets and (forest.votes is None or forest.oob_times.any()):
        values[: len(sets)] = compute_importance_arrays(forest, method, sets).means
    if performance and forest.outcome_oob:
        values[-1] = forest.outcome_oob.errors
    return values


def _resolve_method(forest: Ensemble, importance: object, block_size: int | None) -> VimpMethod:
    """Resolve the importance kind and block size from the arguments, or the fit's explicit options.

    The block size of `err_rate` is not inherited: large blocks have too much variance for a test.
    """
    settings = forest.settings
    if settings.perf_type == "none":
        raise ValueError('subsample needs an error measure: refit without perf_type="none".')
    kind = check_choice(importance, "importance", [None, True, *PERTURBATIONS])
    if not isinstance(kind, str):
        kind = settings.importance if "importance" in settings.explicit_options else None
    if block_size is None:
        block_size = settings.block_size if "block_size" in settings.explicit_options else 1
    size = min(validate_param("block_size", block_size), forest.ntree)
    return VimpMethod(kind or "permute", settings.perf_type, size)


def _make_pools(forest: Ensemble, groups: Groups, fraction: float, stratify: bool) -> _Pools:
    def count_draws(n_groups: int) -> int:
        return math.floor(fraction * n_groups + 1e-9)  # 0.29 * 100 must not round down to 28.

    n_groups, rarest = min((len(pool), k) for k, pool in enumerate(groups.by_class))
    if count_draws(n_groups) < _MIN_GROUPS_PER_CLASS:
        min_ratio = math.ceil(1000 * _MIN_GROUPS_PER_CLASS / n_groups) / 1000
        hint = f"Raise subratio to {min_ratio:g} or more" if min_ratio < 1 else "It needs more data"
        raise ValueError(
            f"Class {forest.classes[rarest]!r} has too few {groups.name} to subsample: "
            f"subratio={fraction:.3g} draws {count_draws(n_groups)} of its {n_groups:,}, and a "
            f"subsample needs {_MIN_GROUPS_PER_CLASS}. {hint}."
        )
    strata = groups.strata if stratify else np.zeros_like(groups.strata)
    pools = (np.flatnonzero(strata == stratum) for stratum in np.unique(strata))
    return [(pool, count_draws(len(pool))) for pool in pools]
