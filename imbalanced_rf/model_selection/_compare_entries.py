"""The entries of `compare`, sorted by kind, and the results that both of its designs return."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, cast

import numpy as np
import pandas as pd

from ..ensemble._base import Ensemble
from ..ensemble._selection import restore_candidates
from ..metrics._evaluation import Evaluation, ScorableResult
from ..metrics._validation import Columns
from ..utils._messages import format_list
from ..utils._param_validation import check_choice
from ..utils._summary import SummaryFields
from ._search import get_supervised_ensemble

if TYPE_CHECKING:
    from ._estimator_learner import EstimatorLearner

# Log loss is not compared: it omits the rows with infinite loss, which differ between models.
_BINARY_METRICS = ["auc", "pr.auc", "brier", "gmean", "sens", "spec"]
_MULTICLASS_METRICS = ["auc", "brier", "misclass"]


class Estimator(Protocol):
    """A scikit-learn estimator."""

    def get_params(self, deep: bool = True) -> dict[str, object]: ...


class PairedResults(NamedTuple):
    """The results of all models on the same rows, in the order of the models."""

    predictions: list[ScorableResult]
    evaluations: list[Evaluation]
    variances: list[np.ndarray]  # Of each later model's differences from the first.
    df: float | np.ndarray
    fields: SummaryFields
    notes: list[str]
    is_defined: list[list[bool]] | bool = True  # By model and metric.


@dataclass(frozen=True, eq=False)
class Entries:
    """The validated models, and the event for which all are scored."""

    names: list[Hashable]
    forests: dict[Hashable, Ensemble]
    estimators: dict[Hashable, EstimatorLearner]
    supplied: dict[Hashable, Columns]
    positive_class: int

    @classmethod
    def from_models(cls, models: Mapping[Hashable, object], positive: Hashable | None) -> Self:
        if not isinstance(models, Mapping) or len(models) < 2:
            error = ValueError if isinstance(models, Mapping) else TypeError
            raise error('compare needs a dict of two or more models, as in {"rfq": a, "brf": b}.')
        forests, estimators, supplied = {}, {}, {}
        for name, model in models.items():
            if hasattr(type(model), "get_params") or isinstance(model, type):
                estimators[name] = model
            elif pd.api.types.is_list_like(model):
                supplied[name] = cast(Columns, model)
            else:
                forests[name] = get_supervised_ensemble(model, f"Model {name!r}")
        positive_class, learners = _resolve_positive_class(forests, positive), {}
        for name, estimator in estimators.items():
            from ._estimator_learner import EstimatorLearner  # scikit-learn is optional.

            # Predictors selected on all rows would leak the test folds to the estimator.
            first = restore_candidates(next(iter(forests.values())))
            learners[name] = EstimatorLearner.from_ensemble(estimator, first, f"Model {name!r}")
        return cls(list(models), forests, learners, supplied, positive_class)

    @property
    def first(self) -> Ensemble:
        """The first forest, which gives the estimators their rows and their threshold rule."""
        return next(iter(self.forests.values()))

    @property
    def metrics(self) -> list[str]:
        return _BINARY_METRICS if len(self.first.classes) == 2 else _MULTICLASS_METRICS

    def convert_threshold(self, threshold: object, forest: Ensemble) -> float | None:
        """Restate a threshold for the event of `forest` as one for the event that is scored."""
        if not isinstance(threshold, float):
            return None
        return threshold if forest.positive_class == self.positive_class else 1 - threshold


def _resolve_positive_class(forests: dict[Hashable, Ensemble], positive: Hashable | None) -> int:
    """Check that the forests have the same classes, and return the code of their common event."""
    if not forests:
        raise ValueError("compare needs at least one forest, whose formula names the response.")
    (first_name, first), *others = forests.items()
    for name, other in others:
        if other.classes != first.classes:
            raise ValueError(
                f"Models {first_name!r} and {name!r} have different classes: "
                f"{format_list(first.classes)} and {format_list(other.classes)}. Use one response."
            )
    if len(first.classes) > 2:
        if positive is not None:
            raise ValueError(f"positive needs two classes, but there are {len(first.classes)}.")
        return first.positive_class
    if positive is not None:
        return first.classes.index(check_choice(positive, "positive", first.classes))
    # An event that the user named takes precedence over a training minority.
    named = {
        k: forest for k, forest in forests.items() if forest.pipeline.positive_class is not None
    }
    events = {forest.positive_class: name for name, forest in (named or forests).items()}
    if len(events) > 1:
        raise ValueError(
            f"Models {events[0]!r} and {events[1]!r} have different events, {first.classes[0]!r} "
            f"and {first.classes[1]!r}. Name the event to score with positive=."
        )
    return next(iter(events))
