"""Scorable results with fixed probabilities, which need no fitted forest."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from imbalanced_rf.metrics._evaluation import (
    CROSS_VALIDATED,
    TEST,
    Evaluation,
    FoldPredictions,
    ModelThreshold,
    ScorableResult,
)

Y = np.arange(300) < 60
FOLDS = np.array([np.arange(300) % 3, np.where(np.arange(300) < 250, np.arange(300) % 2, 2)])
# Each fold has its own offset, which pooling would mistake for a difference between rows.
P = stats.norm.cdf(np.random.default_rng(0).normal(size=(2, 300)) + Y - FOLDS)
LABELS = (P >= 0.6 - 0.2 * FOLDS).astype(int)


@dataclass
class FakeResult(ScorableResult):
    evaluation: Evaluation

    def _to_evaluation(self):
        return self.evaluation


def make_prediction(
    y=Y, p=P[0], threshold=0.2, minority=True, is_user_defined=False, is_rfq=True, **fields
):
    """Make a result for labels `y`, where `p` is the probability of the second class."""
    labels = pd.Categorical(y)
    evaluation = Evaluation(
        tuple(labels.categories.tolist()),
        labels.codes.astype(np.int32),
        np.column_stack([1 - p, p])[np.newaxis],
        threshold=ModelThreshold(threshold, minority, not is_user_defined, is_rfq),
        **{"source": TEST} | fields,
    )
    return FakeResult(evaluation)


def make_fold_predictions(folds=FOLDS):
    p = np.where(folds < 0, np.nan, P)
    return FoldPredictions(folds, np.stack([1 - p, p], axis=-1), np.where(folds < 0, -1, LABELS))


def make_cross_validation(folds=FOLDS, **fields):
    evaluation = make_prediction().evaluation.with_predictions(make_fold_predictions(folds))
    return FakeResult(replace(evaluation, source=CROSS_VALIDATED, **fields))
