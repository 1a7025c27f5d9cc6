"""Fits a scikit-learn classifier to a forest's training rows, with the forest's threshold rule."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ..ensemble._base import Ensemble
from ..ensemble._cross_validation import FoldOutput
from ..ensemble._folds import DEFAULT_FOLD_COUNT
from ..ensemble._groups import assign_folds, find_groups
from ..ensemble._params import Population, ThresholdCriterion
from ..ensemble._resampling import Resample, run_resamples
from ..ensemble._selection import restore_candidates
from ..ensemble._training_data import TrainingData
from ..metrics._threshold_selection import select_threshold
from ..preprocessing import Schema
from ..tree import Workers
from ._estimator_utils import (
    check_classifier,
    clone_with_seed,
    find_fit_keyword,
    is_search,
    iter_components,
)

# Estimators run one at a time, as libsvm and liblinear share one random generator per process.
_ESTIMATOR_LOCK = threading.Lock()
_SERIAL = Workers(n_jobs=1, progress=False)


@dataclass(frozen=True, eq=False)
class EstimatorLearner:
    """The `Learner` of a scikit-learn classifier."""

    estimator: BaseEstimator
    name: str
    schema: Schema
    training: TrainingData  # `case_wt` holds the weights of the forest's population.
    positive_class: int
    criterion: ThresholdCriterion
    cutoffs: np.ndarray  # With more than two classes, they apply unless the rule is "prevalence".
    threshold_rows: Population | None  # New rows on which the forest selected its threshold.
    config: dict[str, object]  # scikit-learn's configuration, which is local to each thread.
    ignores_warnings: bool = False

    @classmethod
    def from_ensemble(cls, estimator: BaseEstimator, forest: Ensemble, name: str) -> Self:
        """Raise unless `estimator` gives probabilities, and takes any weights that `forest` has."""
        check_classifier(estimator, name)
        criterion = _get_threshold_criterion(forest)
        forest = restore_candidates(forest)  # Predictors selected on all rows would leak the folds.
        if not forest.has_predictors:
            raise ValueError(
                f"{name} is fitted to the training rows of the first forest, which does not hold "
                "them. Put a fit that has its data first, or give probabilities for newdata."
            )
        weights = forest.population_weight
        if weights is not None and find_fit_keyword(estimator, "sample_weight") is None:
            raise ValueError(
                f"{name} takes no sample_weight, but the first forest's rows are weighted, by "
                "case_wt or calibrate. Use an estimator whose fit takes sample_weight."
            )
        threshold_rows = forest.pipeline.threshold_rows
        return cls(
            estimator,
            name,
            forest.schema,
            replace(forest.rows, case_wt=weights, samp=None),
            forest.positive_class,
            criterion,
            forest.decision.cutoffs,
            threshold_rows if threshold_rows and threshold_rows.x is not None else None,
            get_config() | {"enable_metadata_routing": False},
        )

    def with_clusters(self, rows: TrainingData) -> Self:
        """Return the learner with the groups and duplicates of `rows`, which the folds follow."""
        training = replace(self.training, groups=rows.groups, duplicates=rows.duplicates)
        return replace(self, training=training)

    @property
    def title(self) -> str:
        estimator = self.estimator
        return type(estimator[-1] if isinstance(estimator, Pipeline) else estimator).__name__

    @property
    def is_slow(self) -> bool:
        return any(map(is_search, iter_components(self.estimator)))

    @property
    def steps(self) -> str:
        return f"the whole estimator, threshold ({self.criterion})"

    def fit_predict(self, resample: Resample, max_trees: int | None) -> FoldOutput | None:
        rows, test, seed = resample
        x = self.training.x.take(test, axis=1)
        if max_trees is None:
            return self.predict_rows(x, rows, seed)
        # The folds of all rows have shown the estimator's warnings, and errors other than size.
        learner = replace(self, ignores_warnings=True)
        try:
            return learner.predict_rows(x, rows, seed) if self._can_fit(rows) else None
        except ValueError:
            return None

    def predict_rows(
        self, x: np.ndarray, rows: np.ndarray, seed: int, workers: Workers = _SERIAL
    ) -> FoldOutput:
        """Fit to the training `rows`, set the threshold without other rows, and predict `x`."""
        model = self._fit(rows, seed)
        proba, positive = self._predict_proba(model, x), self.positive_class
        y, weights = self._get_responses(rows)
        totals = np.bincount(y, weights, proba.shape[1])
        if proba.shape[1] > 2:
            cutoffs = totals if self.criterion.kind == "prevalence" else self.cutoffs
            return FoldOutput(proba, (proba / cutoffs).argmax(axis=1), {})
        kind, threshold = self.criterion.kind, self.criterion.value
        if kind == "prevalence":
            threshold = float(totals[positive] / totals.sum())
        elif self.criterion.uses_scores:
            scores, y, weights = self._predict_held_out(model, rows, seed, workers)
            is_used = ~np.isnan(scores) & (weights > 0)
            if len(np.unique(y[is_used])) < 2:
                raise ValueError(
                    f"{self.name} needs held-out predictions of both classes for its threshold "
                    f"{self.criterion}, but a class has too few training rows. Use fewer folds."
                )
            args = scores[is_used], y[is_used] == positive, weights[is_used]
            threshold = select_threshold(kind, self.criterion.value, *args)
        labels = np.where(proba[:, positive] >= threshold, positive, 1 - positive)
        return FoldOutput(proba, labels, {"threshold": threshold})

    def _predict_held_out(
        self, model: BaseEstimator, rows: np.ndarray, seed: int, workers: Workers
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the event's probabilities, the classes and the weights that select a threshold."""
        if (new := self.threshold_rows) and new.x is not None and new.y is not None:
            weights = np.ones(len(new.y)) if new.weights is None else new.weights
            return self._predict_proba(model, new.x)[:, self.positive_class], new.y, weights
        groups = find_groups(replace(self.training, x=self.training.x[:0]).take(rows))
        folds = assign_folds(groups, DEFAULT_FOLD_COUNT, seed)
        masks = [folds == k for k in np.unique(folds) if self._can_fit(rows[folds != k])]

        def fit_fold(mask: np.ndarray) -> BaseEstimator:
            return self._fit(rows[~mask], seed)

        def predict_fold(fold_model: BaseEstimator, mask: np.ndarray) -> np.ndarray:
            return self._predict_proba(fold_model, self.training.x.take(rows[mask], axis=1))

        serial = replace(_SERIAL, progress=workers.progress)
        scores = np.full(len(rows), np.nan)
        outputs = run_resamples(
            masks, fit_fold, predict_fold, serial, "Threshold", use_cluster=False
        )
        for mask, proba in zip(masks, outputs, strict=True):
            scores[mask] = proba[:, self.positive_class]
        return scores, *self._get_responses(rows)

    def _get_responses(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y, weights = self.training.y, self.training.case_wt
        assert y is not None
        return y[rows], np.ones(len(rows)) if weights is None else weights[rows]

    def _can_fit(self, rows: np.ndarray) -> bool:
        return bool(np.bincount(*self._get_responses(rows), len(self.schema.classes)).all())

    @property
    def _labels(self) -> np.ndarray:
        """The value of y for each class: its label if scikit-learn accepts it, else its code."""
        classes = self.schema.classes
        kind = pd.api.types.infer_dtype(classes)
        is_whole = kind == "floating" and all(label.is_integer() for label in classes)
        is_accepted = is_whole or kind in ("string", "integer", "boolean")
        return np.array(classes) if is_accepted else np.arange(len(classes))

    def _fit(self, rows: np.ndarray, seed: int) -> BaseEstimator:
        training, params = self.training, {}
        for name, values in ("sample_weight", training.case_wt), ("groups", training.groups):
            if values is not None and (keyword := find_fit_keyword(self.estimator, name)):
                params[keyword] = values[rows]
        model = clone_with_seed(self.estimator, seed)
        y = self._labels[self._get_responses(rows)[0]]
        with self._run_estimator("be fitted"):
            model.fit(self._decode(training.x.take(rows, axis=1)), y, **params)
        return model

    def _predict_proba(self, model: BaseEstimator, x: np.ndarray) -> np.ndarray:
        # A parallel ensemble would sum its members in the order in which they finish.
        with self._run_estimator("predict"), parallel_config(backend="sequential"):
            output = np.asarray(model.predict_proba(self._decode(x)), np.float64)
        if not np.isfinite(output).all():
            raise ValueError(f"{self.name} predicted probabilities that are NaN or infinite.")
        labels = self._labels.tolist()
        model_labels = np.asarray(getattr(model, "classes_", sorted(labels))).tolist()
        proba = np.zeros((len(output), len(labels)))
        proba[:, list(map(labels.index, model_labels))] = output.clip(0, 1)
        return proba

    def _decode(self, x: np.ndarray) -> pd.DataFrame:
        frame = self.schema.decode(x)
        if len({isinstance(name, str) for name in frame.columns}) > 1:
            frame.columns = frame.columns.map(str)  # scikit-learn rejects names of mixed types.
        return frame

    @contextmanager
    def _run_estimator(self, action: str) -> Iterator[None]:
        """Lock and configure scikit-learn, and add the model's name to its errors."""
        capture = (
            warnings.catch_warnings(action="ignore") if self.ignores_warnings else nullcontext()
        )
        with _ESTIMATOR_LOCK, config_context(**self.config), capture:
            try:
                yield
            except (ValueError, TypeError) as error:
                raise ValueError(
                    f"{self.name} could not {action}: {error}\nIt gets the forest's predictors as "
                    "a DataFrame, with any factors, dates and missing values. To encode those, put "
                    "make_logistic_baseline()[0] before it in a pipeline."
                ) from error


def _get_threshold_criterion(forest: Ensemble) -> ThresholdCriterion:
    """Return the rule behind the threshold of `forest`, as it applies to another model's risks."""
    criterion = forest.pipeline.criterion
    if criterion and (forest.has_selected_threshold or criterion.kind != "cost"):
        return criterion
    # Cutting the votes of balanced samples at 0.5 corresponds to cutting risks at the prevalence.
    is_prevalence_rule = forest.rfq or forest.settings.rebalanced
    if criterion is None and is_prevalence_rule and forest.settings.cutoff is None:
        return ThresholdCriterion("prevalence")
    return ThresholdCriterion("number", forest.decision.threshold)
