"""Inspection and seeding of a user's scikit-learn estimator. It needs scikit-learn."""

from collections.abc import Iterator, Mapping

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter


def check_classifier(estimator: BaseEstimator, name: str) -> None:
    """Raise TypeError unless `estimator` can be refitted and predicts probabilities."""
    kind = type(estimator).__name__
    if isinstance(estimator, type):
        raise TypeError(f"{name} is a class. Give an instance, as in {estimator.__name__}().")
    if not hasattr(estimator, "predict_proba"):
        raise TypeError(
            f"{name} ({kind}) has no predict_proba, so it gives no probabilities. Use a classifier "
            "that has one, or wrap it in scikit-learn's CalibratedClassifierCV."
        )
    if any(isinstance(part, FrozenEstimator) for part in iter_components(estimator)):
        raise TypeError(
            f"{name} has a FrozenEstimator, which cannot be refitted without the test rows. Give "
            "the estimator unfitted, or give newdata and the probabilities for its rows."
        )


def iter_components(value: object) -> Iterator[object]:
    """Yield `value` and all nested parameters, including splitters and the entries of a grid."""
    yield value
    if isinstance(value, list | tuple):
        children = value
    elif isinstance(value, Mapping):
        children = list(value.values())
    elif hasattr(value, "get_params") and not isinstance(value, type):
        children = list(value.get_params(deep=False).values())
    else:
        return
    for child in children:
        yield from iter_components(child)


def clone_with_seed(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Return an unfitted copy, in which each `random_state` that was None derives from `seed`."""
    copy, rng = clone(estimator), np.random.default_rng(seed)
    for part in iter_components(copy):
        if getattr(part, "random_state", 0) is None:
            part.random_state = int(rng.integers(2**31 - 1))  # type: ignore[attr-defined]
    return copy


def is_search(estimator: object) -> bool:
    """Return whether `estimator` is a search over hyperparameters, such as `GridSearchCV`."""
    return all(hasattr(estimator, name) for name in ("estimator", "cv", "refit"))


def find_fit_keyword(estimator: BaseEstimator, name: str) -> str | None:
    """Return the keyword by which ``fit`` takes `name`, "sample_weight" or "groups", if any."""
    if has_fit_parameter(estimator, name):
        return name
    if isinstance(estimator, Pipeline):
        step_name, final_step = estimator.steps[-1]
        keyword = find_fit_keyword(final_step, name)
        return keyword and f"{step_name}__{keyword}"
    if is_search(estimator):
        if name == "groups":  # A search passes them to its splitter only.
            return name if get_routing_for_object(estimator.cv).consumes("split", [name]) else None
        return find_fit_keyword(estimator.estimator, name)
    # Voting and stacking forward sample_weight to every member under that name.
    members = [member for _, member in getattr(estimator, "estimators", ()) if member != "drop"]
    if name == "sample_weight" and members:
        return name if all(find_fit_keyword(each, name) == name for each in members) else None
    return None
