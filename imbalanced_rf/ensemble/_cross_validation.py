"""Refits a model's entire pipeline on each training fold, and predicts the test fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from ..metrics._evaluation import FoldPredictions, Scorer, UnavailableRefit, Variance
from ..tree import Workers
from ._base import Ensemble
from ._calibration import InsufficientOobError
from ._folds import CVSplitter, FoldAssignment, run_folds
from ._half_sampling import compute_paired_variance, scale_to_half_sample
from ._params import SelectionSpec
from ._predict import predict_encoded
from ._resampling import Refitter, Resample
from ._search import TUNED_PARAMS, apply_search
from ._selection import add_held_out_proba, apply_selection, restore_candidates, take_fold_rows

# The number of half-sample pairs, and the maximum number of trees in their forests. The choice of
# half-samples adds more variance than that of trees. To limit the run time, a model with a
# hyperparameter search or with more than _LARGE_ROW_COUNT rows gets the reduced budget.
_HALF_SAMPLE_BUDGET, _REDUCED_BUDGET = (20, 300), (10, 100)
_LARGE_ROW_COUNT = 20_000
# Half-samples are assumed to have twice the variance of all rows. The variance that a search adds
# falls more slowly, and without signal hardly at all, so the factor that it needs is from 1 to 2.
SEARCH_VARIANCE_SCALE = 1.5

FoldParams = dict[str, object]  # The threshold and hyperparameters selected in a training fold.
_Task = tuple[int, int, int, int]  # Indices of the learner, assignment, repeat and fold.


class FoldOutput(NamedTuple):
    """A model's predictions for the test rows of a fold, and what its train rows selected."""

    probabilities: np.ndarray  # (n_test_rows, n_classes)
    labels: np.ndarray  # Class codes, at the fold's own threshold.
    params: FoldParams  # With two classes, it includes "threshold".
    selected: np.ndarray | None = None  # The indices of the predictors that a selection kept.


class Learner(Protocol):
    """A model that can be cross-validated. It holds the training data, and must pickle."""

    @property
    def is_slow(self) -> bool:
        """Whether a fit includes a search, so that half-samples get the reduced budget."""

    @property
    def steps(self) -> str:
        """The steps that each fold repeats, as printed."""

    def fit_predict(self, resample: Resample, max_trees: int | None) -> FoldOutput | None:
        """Fit the entire pipeline to the train rows, and predict the test rows.

        `max_trees` marks a half-sample, where the result is None if there are too few rows.
        """


class CVResult(NamedTuple):
    """One model's cross-validation on one fold assignment."""

    rows: np.ndarray
    predictions: FoldPredictions
    params: dict[tuple[int, int], FoldParams]  # By repeat and fold.
    selected: dict[tuple[int, int], np.ndarray]  # Likewise; empty without a selection step.


@dataclass(frozen=True, eq=False)
class ForestLearner:
    """The `Learner` of a forest."""

    refitter: Refitter  # For all the candidates, if there is a selection.
    steps: str
    selection: SelectionSpec | None = None

    @classmethod
    def from_ensemble(cls, forest: Ensemble, workers: Workers, name: str = "model") -> Self:
        """Raise ValueError unless the training data and every pipeline step are recorded."""
        if forest.training is None:
            raise ValueError(
                "Cross-validation needs the training rows, but "
                f"{forest.describe_missing_rows(name)}. "
                "Use the fit that has its data, or score it on new data."
            )
        refitter = Refitter.from_ensemble(restore_candidates(forest))
        workers = replace(workers, progress=False)
        if refitter.pipeline.search and refitter.pipeline.search.function == "unknown":
            raise ValueError(
                f"The settings of {name} come from a search that it does not record, as it was "
                "saved in format 1 or tuned twice. Folds that skip the search are optimistically "
                "biased. Run tune or tune_rf on the data again, and cross-validate the result."
            )
        refitter = replace(refitter, spec=replace(refitter.spec, workers=workers))
        return cls(refitter, _describe_pipeline(forest), forest.pipeline.selection)

    @property
    def is_slow(self) -> bool:
        return bool(self.refitter.pipeline.search or self.selection)

    def fit_predict(self, resample: Resample, max_trees: int | None) -> FoldOutput | None:
        forest = self._fit(resample, max_trees)
        return None if forest is None else self._predict(forest, resample.test)

    def _fit(self, resample: Resample, max_trees: int | None) -> Ensemble | None:
        refitter, (rows, _, seed) = self.refitter, resample
        settings = refitter.spec.settings
        if max_trees is None:
            return self._fit_pipeline(refitter, rows, seed, settings.ntree)
        if not refitter.can_refit(rows):
            return None
        # Models that differ only in ntree or nodesize, which a half-sample reduces, must not
        # become identical.
        seed += settings.ntree + (0 if refitter.pipeline.search else settings.nodesize << 32)
        try:
            return self._fit_pipeline(scale_to_half_sample(refitter), rows, seed, max_trees)
        except InsufficientOobError:
            return None

    def _fit_pipeline(
        self, refitter: Refitter, rows: np.ndarray, seed: int, ntree: int
    ) -> Ensemble:
        """Run the selection, search, fit, calibration and threshold selection on `rows` alone."""
        spec, full_ntree = refitter.make_spec(rows, seed, ntree), refitter.spec.settings.ntree
        if self.selection:
            spec, pipeline, _ = apply_selection(spec, refitter.pipeline, self.selection.n_variables)
            refitter = replace(refitter, pipeline=pipeline)
        if search := refitter.pipeline.search:
            if spec.training.samp is not None or ntree < full_ntree:
                search = replace(search, ntree=min(search.ntree, spec.settings.ntree))
            spec = apply_search(spec, search)
        forest = refitter.grow_forest(spec, rows, compute_votes=False)
        return refitter.apply_pipeline(add_held_out_proba(forest, refitter.calibrated))

    def _predict(self, forest: Ensemble, rows: np.ndarray) -> FoldOutput:
        outcome = predict_encoded(
            forest, take_fold_rows(forest, self.refitter.spec.training.x, rows)
        )
        params: FoldParams = {}
        if (threshold := forest.threshold) is not None:
            params["threshold"] = threshold
        if search := forest.pipeline.search:
            names = TUNED_PARAMS if search.function == "tune" else ["mtry"]
            params |= {name: getattr(forest.settings, name) for name in names}
        selected = forest.pipeline.selection.columns if forest.pipeline.selection else None
        if selected is not None:
            params["variables"] = len(selected)
        return FoldOutput(outcome.probabilities, outcome.labels, params, selected)


def _describe_pipeline(forest: Ensemble) -> str:
    pipeline, settings = forest.pipeline, forest.settings
    steps = {
        "imputation": settings.na_action == "na.impute" and not settings.rebalanced,
        "variable selection": pipeline.selection,
        "tuning": (pipeline.selection or pipeline).search,
        f"{forest.ntree:,} trees": True,
        "calibration": forest.calibration,
        f"threshold ({pipeline.criterion})": pipeline.criterion,
    }
    return ", ".join(step for step, is_used in steps.items() if is_used)


@dataclass(frozen=True, eq=False)
class CVRun:
    """A model's cross-validation on all rows. It is also the `VarianceEstimator` of its scores."""

    learner: Learner
    splitter: CVSplitter
    result: CVResult
    workers: Workers

    def __reduce__(self) -> tuple[object, ...]:
        return UnavailableRefit, ()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def half_samples(self) -> list[CVResult]:
        return cross_validate_half_samples([self])[0]

    def estimate_variance(self, score: Scorer, seed: int) -> Variance:
        """Estimate the total variance. The splitter's seed determines the half-samples."""
        variance = estimate_half_sample_variance(score_half_samples(score, self.half_samples))
        return (
            variance._replace(excess_scale=SEARCH_VARIANCE_SCALE)
            if self.learner.is_slow
            else variance
        )


def cross_validate_all_rows(
    learners: Sequence[Learner], splitter: CVSplitter, workers: Workers
) -> list[CVRun]:
    """Cross-validate each learner on the same folds."""
    assignments = [splitter.split_all_rows()]
    results = _run_folds(learners, splitter, assignments, None, workers, "Cross-validating")
    pairs = zip(learners, results, strict=True)
    return [CVRun(learner, splitter, result, workers) for learner, (result,) in pairs]


def cross_validate_half_samples(runs: Sequence[CVRun]) -> list[list[CVResult]]:
    """Repeat runs that share a splitter within the same pairs of disjoint half-samples.

    Each run caches its results as `half_samples`.
    """
    learners, splitter = [run.learner for run in runs], runs[0].splitter
    is_large = len(splitter.training.index) > _LARGE_ROW_COUNT
    is_slow = is_large or any(learner.is_slow for learner in learners)
    n_pairs, max_trees = _REDUCED_BUDGET if is_slow else _HALF_SAMPLE_BUDGET
    assignments = splitter.split_half_samples(n_pairs)
    results = _run_folds(learners, splitter, assignments, max_trees, runs[0].workers, "Halves")
    for run, half_samples in zip(runs, results, strict=True):
        vars(run)["half_samples"] = half_samples
    return results


def score_half_samples(score: Scorer, results: Sequence[CVResult]) -> np.ndarray:
    """Score consecutive pairs of half-samples. The result has shape (n_pairs, 2, n_scores)."""
    values = np.array([score(result.rows, result.predictions) for result in results])
    return values.reshape(len(values) // 2, 2, -1)


def estimate_half_sample_variance(pairs: np.ndarray) -> Variance:
    """Estimate each score's variance on all rows. It is NaN if most `pairs` lack that score."""
    values = np.full(pairs.shape[2], np.nan)
    for index in range(len(values)):
        complete = pairs[np.isfinite(pairs[..., index]).all(axis=1), :, index]
        if 2 * len(complete) >= len(pairs):
            values[index] = compute_paired_variance(complete)
    return Variance(values, len(pairs))


def _run_folds(
    learners: Sequence[Learner],
    splitter: CVSplitter,
    assignments: list[FoldAssignment],
    max_trees: int | None,
    workers: Workers,
    label: str,
) -> list[list[CVResult]]:
    """Return a result for each learner and, within it, for each assignment."""

    def make_resample(task: _Task) -> Resample:
        return assignments[task[1]].make_resample(*task[2:])

    def run_fold(resample: Resample, task: _Task) -> FoldOutput | None:
        return learners[task[0]].fit_predict(resample, max_trees)

    keys = [(j, *key) for j, each in enumerate(assignments) for key in each.list_folds()]
    tasks = [(i, *key) for i in range(len(learners)) for key in keys]
    outputs = run_folds(tasks, make_resample, run_fold, workers, label)
    assert splitter.training.y is not None
    n_classes = int(splitter.training.y.max()) + 1
    results = [[_allocate_result(each, n_classes) for each in assignments] for _ in learners]
    for (i, j, repeat, fold), output in zip(tasks, outputs, strict=True):
        if output is not None:
            _, (folds, proba, labels), params, selected = results[i][j]
            index = repeat, assignments[j].folds[repeat] == fold
            folds[index] = fold
            proba[index], labels[index], params[repeat, fold] = output[:3]
            if output.selected is not None:
                selected[repeat, fold] = output.selected
    return results


def _allocate_result(assignment: FoldAssignment, n_classes: int) -> CVResult:
    """Allocate a result in which no row is predicted yet."""
    folds, labels = np.full((2, *assignment.folds.shape), -1, np.int32)
    proba = np.full((*folds.shape, n_classes), np.nan)
    return CVResult(assignment.rows, FoldPredictions(folds, proba, labels), {}, {})
