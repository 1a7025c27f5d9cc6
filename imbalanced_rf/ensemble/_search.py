"""The hyperparameter searches of `tune` and `tune_rf`, which cross-validation repeats."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ..metrics._ranking import ClassScores, Ranking, take_rows
from ..metrics._registry import compute_gmean
from ..metrics._regression_fits import softplus
from ..metrics._ties import TiedScores
from ..tree import MAX_TREES, compute_shrunk_oob_proba, make_keys
from ._base import Ensemble
from ._calibration import InsufficientOobError, SigmoidCalibrator, check_oob_rows, fit_calibrators
from ._fit import grow_ensemble
from ._fit_spec import FitSpec
from ._oob_metrics import OobSample
from ._params import OptionValues, SearchSpec
from ._resampling import run_resamples
from ._sampling import make_sampler

TUNED_PARAMS = ["splitrule", "nsplit", "mtry", "nodesize", "shrinkage"]
# Candidates are screened on this fraction of the trees, or on enough trees to give each row this
# many out-of-bag votes.
_SCREENING_FRACTION, _MIN_SCREENING_VOTES = 0.1, 10
_CANDIDATES_PER_FINALIST = 6
_N_PILOT_TREES = 16
_N_BINS = 128  # Fewer than `calibrate` uses: near its minimum, the loss is flat in the calibrator.

_First = TypeVar("_First")
_Second = TypeVar("_Second")
_SplitParams = tuple[str, int, int]  # splitrule, nsplit and mtry.
_LeafParams = tuple[int, float]  # nodesize and shrinkage.
_Scores = dict[str, float]

# With fewer trials than threads, the trials run sequentially and each fit uses all threads.
run_trials = partial(run_resamples, label="Tuning", min_tasks_per_worker=1, use_cluster=False)


class InbagStatistics(NamedTuple):
    """Averages over the in-bag samples of a few trees."""

    size: float
    prevalence: float  # Of class 1.
    oob_fraction: float  # The minimum over the two classes.


def apply_search(spec: FitSpec, search: SearchSpec) -> FitSpec:
    """Repeat a recorded search on the rows of `spec`, and return `spec` with the best settings."""
    if search.function == "tune":
        return tune_spec(spec, search)
    return spec.replace_settings(mtry=int(search_mtry(spec, search).idxmin()))


def tune_spec(spec: FitSpec, search: SearchSpec) -> FitSpec:
    """Repeat a search of `tune` on the rows of `spec`, and return `spec` with the best settings."""
    inbag = estimate_inbag_statistics(spec)
    spec = spec.replace_settings(root_prior=inbag.prevalence, shrinkage=0)
    best = search_grid(spec, search, inbag.oob_fraction)[0]
    return spec.replace_settings(**{name: best[name] for name in TUNED_PARAMS})


def estimate_inbag_statistics(spec: FitSpec) -> InbagStatistics:
    """Draw a few samples with a fixed seed, so that forests with different seeds can combine."""
    training, y = spec.training, spec.training.y
    assert y is not None
    counts = np.bincount(y, minlength=2)
    sampler = make_sampler(spec.settings, training, int(counts.argmin()))
    ntree = _N_PILOT_TREES if training.samp is None else min(_N_PILOT_TREES, len(training.samp))
    keys, (n_inbag, n_oob) = make_keys(0, ntree), np.zeros((2, 2))
    for tree in range(ntree):
        (inbag,) = sampler.draw(keys, range(tree, tree + 1))
        n_inbag += np.bincount(y, inbag.clip(0))
        n_oob += np.bincount(y, inbag == 0)
    prevalence = float((n_inbag[1] + 0.5) / (n_inbag.sum() + 1))  # Smoothed away from 0 and 1.
    return InbagStatistics(n_inbag.sum() / ntree, prevalence, (n_oob / counts).min() / ntree)


def search_grid(spec: FitSpec, search: SearchSpec, oob_fraction: float) -> list[OptionValues]:
    """Score every setting, and sort the best first.

    Only splitrule, nsplit and mtry need a forest per candidate. Each nodesize and shrinkage is
    then scored on those trees.
    """
    rules = _cross_with_first(search.splitrule, search.nsplit)
    rules = [(rule, 1 if rule == "random" else nsplit) for rule, nsplit in rules]
    candidates = [(*rule, mtry) for rule in dict.fromkeys(rules) for mtry in search.mtry]
    leaf_grid = _cross_with_first(search.nodesize, search.shrinkage)
    ntree, scores, finalists = search.ntree, {}, candidates
    n_screening = max(_SCREENING_FRACTION * ntree, _MIN_SCREENING_VOTES / max(oob_fraction, 1e-9))
    n_finalists = max(2, math.ceil(len(candidates) / _CANDIDATES_PER_FINALIST))
    if len(candidates) * n_screening + n_finalists * ntree < len(candidates) * ntree:
        scores = _score_candidates(spec, round(n_screening), candidates, leaf_grid)
        ranked = sorted(candidates, key=lambda params: min(map(_get_sort_key, scores[params])))
        finalists = ranked[:n_finalists]
    scores |= _score_candidates(spec, ntree, finalists, leaf_grid)
    results = [
        dict(zip(TUNED_PARAMS, (*params, *leaf_params), strict=True)) | leaf_scores
        for params in candidates
        for leaf_params, leaf_scores in zip(leaf_grid, scores[params], strict=True)
    ]
    return sorted(results, key=_get_sort_key)


def _get_sort_key(scores: _Scores) -> tuple[float, float]:
    """Sort by ntree first, as losses compare only at equal ntree. A NaN loss sorts last."""
    return (0, 0) if math.isnan(scores["loss"]) else (-scores["ntree"], scores["loss"])


def _cross_with_first(a: Sequence[_First], b: Sequence[_Second]) -> list[tuple[_First, _Second]]:
    """Pair each value of one sequence with the first value of the other."""
    return [(value, b[0]) for value in a] + [(a[0], value) for value in b[1:]]


def _score_candidates(
    spec: FitSpec, ntree: int, candidates: list[_SplitParams], leaf_grid: list[_LeafParams]
) -> dict[_SplitParams, list[_Scores]]:
    """Grow a forest for each candidate, and score it at each entry of `leaf_grid`."""
    root_prior = spec.settings.root_prior
    spec = spec.replace_settings(ntree=ntree, nodesize=leaf_grid[0][0], root_prior=0)

    def fit_trial(params: _SplitParams) -> Ensemble:
        trial = spec.replace_settings(splitrule=params[0], nsplit=params[1], mtry=params[2])
        # All candidates use the same samples, which reduces the variance of their differences.
        # No final forest reaches these tree indices, so its samples are not subject to selection.
        return grow_ensemble(trial, first_tree=MAX_TREES, compute_votes=False)

    def score_trial(forest: Ensemble, _: _SplitParams) -> list[_Scores]:
        minority = forest.minority_class
        prior = root_prior if minority else 1 - root_prior
        params = np.array([(2 * nodesize, shrinkage, prior) for nodesize, shrinkage in leaf_grid]).T
        proba = compute_shrunk_oob_proba(
            forest.table, forest.trees, forest.sampler, minority, params, forest.workers
        )
        is_scored, is_minority = ~np.isnan(proba[0]), forest.class_codes == minority
        check_oob_rows(forest, is_scored)
        oob = OobSample.from_mask(is_scored, is_minority, forest.rows.case_wt)
        proba = proba.take(oob.rows, axis=1)
        pairs = zip(proba, fit_calibrators(proba, oob, _N_BINS), strict=True)
        ties = take_rows(forest.tie_codes, oob.rows)
        return [_score_proba(*pair, oob, ties) | {"ntree": forest.ntree} for pair in pairs]

    # The largest mtry is the slowest and goes first, so that the threads finish together.
    candidates = sorted(candidates, key=lambda params: -params[2])
    scores = run_trials(candidates, fit_trial, score_trial, spec.workers)
    return dict(zip(candidates, scores, strict=True))


def _score_proba(
    proba: np.ndarray, calibrator: SigmoidCalibrator, oob: OobSample, tie_codes: np.ndarray | None
) -> _Scores:
    """Score the calibrated log-odds, relative to the log-odds of the prevalence."""
    if not calibrator.slope:
        # A constant prediction would outscore every forest that is anticorrelated by chance.
        return dict.fromkeys(("loss", "auc", "gmean"), math.nan)
    log_odds, masks = calibrator.compute_log_odds(proba), (oob.is_positive, ~oob.is_positive)
    sides = [ClassScores.from_scores(log_odds[mask], oob.weights[mask]) for mask in masks]
    positive, negative = sides
    threshold = math.log(positive.total_weight / negative.total_weight)
    loss = positive.sum_weighted(softplus(threshold - positive.scores)) / positive.total_weight
    loss += negative.sum_weighted(softplus(negative.scores - threshold)) / negative.total_weight
    tpr, fpr = (side.count_at_least(threshold) / side.total_weight for side in sides)
    ranking = Ranking(positive, negative)
    if tie_codes is not None:
        ties = TiedScores.from_scores(oob.is_positive, log_odds, tie_codes, oob.weights)
        ranking = ties.ranking if ties.changes_auc(ranking) else ranking
    auc, gmean = ranking.compute_auc(), compute_gmean(tpr, 1 - fpr)
    return {"loss": float(loss) / 2, "auc": float(auc), "gmean": float(gmean)}


def search_mtry(spec: FitSpec, search: SearchSpec, trace: bool = False) -> pd.Series:
    """Return the out-of-bag error of each `mtry` that `tune_rf` tries."""
    p, start, factor = len(spec.schema.names), search.mtry[0], search.step_factor
    errors: dict[int, float] = {}

    def evaluate_mtry(mtry: int) -> float:
        # Each trial depends on the previous error, so it runs alone, on all workers.
        trials = [spec.replace_settings(mtry=mtry, ntree=search.ntree)]
        (errors[mtry],) = run_trials(trials, grow_ensemble, _get_oob_error, spec.workers)
        if trace:
            print(f"mtry = {mtry:<{len(str(p))}}  OOB error = {errors[mtry]:.2%}")
        return errors[mtry]

    best = evaluate_mtry(start)
    for step in (lambda m: math.ceil(m / factor), lambda m: min(p, int(m * factor))):
        mtry = step(start)
        while mtry not in errors and evaluate_mtry(mtry) < best * (1 - search.improve):
            best, mtry = errors[mtry], step(mtry)
    return pd.Series(errors).sort_index()


def _get_oob_error(forest: Ensemble, _: FitSpec) -> float:
    if forest.outcome_oob is None or np.isnan(error := forest.outcome_oob.errors[0]):
        raise InsufficientOobError("tune_rf has too few out-of-bag rows. Draw smaller samples.")
    return float(error)
