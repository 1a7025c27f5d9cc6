"""Reading one or several named models for curves and calibration, and shared plot elements."""

from __future__ import annotations

import textwrap
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..utils._messages import format_list
from ..utils._plotting import escape_label
from ._evaluation import (
    SUPPLIED,
    TEST,
    Evaluation,
    Scorable,
    ScorableResult,
    read_binary_evaluation,
)
from ._validation import Column, Columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

Models: TypeAlias = "Scorable | Mapping[str, Scorable]"
ModelProba: TypeAlias = "Columns | Mapping[str, Columns] | None"
SQUARE_FIGSIZE = (5.0, 4.8)
_TITLE_WIDTH = 48  # In characters, for a figure of that size.


def read_model(
    obj: Scorable,
    prob: Columns | None,
    groups: Column | None,
    weights: Column | None,
    positive: Hashable | None,
    *,
    for_calibration: bool = False,
    ranks_only: bool = False,
) -> Evaluation:
    """Make a two-class record in which both classes have scored rows, or raise ValueError.

    Rows that calibrated or tuned a fit look calibrated by construction, so `for_calibration`
    replaces their out-of-bag predictions by cross-validated ones.
    """
    evaluation = read_binary_evaluation(obj, prob)
    if evaluation is None:
        raise ValueError(
            "obj needs a response with two classes. For one class against the rest, "
            "pass y == label and that label's probabilities."
        )
    evaluation = evaluation.apply_arguments(prob, groups, weights, positive, ranks_only=ranks_only)
    if for_calibration and evaluation.is_fitted_to_rows and prob is None:
        assert isinstance(obj, ScorableResult)
        evaluation = obj._to_cv_evaluation().apply_arguments(None, groups, weights, positive)
        evaluation = replace(evaluation, is_fitted_to_rows=True)
    if not all(repeat.pooled.has_both_classes for repeat in evaluation.ranked.repeats):
        raise ValueError(
            f"obj needs rows of both {evaluation.negative_label!r} and "
            f"{evaluation.positive_label!r} that have a probability. Evaluate on more data."
        )
    return evaluation


read_calibration_model = partial(read_model, for_calibration=True)


def read_models(
    obj: Models,
    prob: ModelProba,
    label: str | None,
    groups: Column | None,
    weights: Column | None,
    positive: Hashable | None,
    *,
    for_calibration: bool = False,
    ranks_only: bool = False,
) -> dict[str | None, Evaluation]:
    """Apply `read_model` to a model, or to a dict of models or of probabilities, by legend name."""
    inputs: dict[str | None, tuple[Scorable, Columns | None]]
    if isinstance(obj, Mapping):
        if prob is not None:
            raise ValueError("prob must be None if obj is a dict: each model has its own.")
        inputs = {name: (model, None) for name, model in obj.items()}
    elif isinstance(prob, Mapping):
        inputs = {name: (obj, values) for name, values in prob.items()}
    else:
        inputs, label = {label: (obj, prob)}, None
    if not inputs:
        raise ValueError("The dict of models in obj or prob is empty. Give at least one.")
    models = {}
    for name, model in inputs.items():
        legend_name = name if label is None else f"{label}: {name}"
        models[legend_name] = read_model(
            *model,
            groups,
            weights,
            positive,
            for_calibration=for_calibration,
            ranks_only=ranks_only,
        )
    if len(labels := list(dict.fromkeys(each.positive_label for each in models.values()))) > 1:
        raise ValueError(
            f"The models' positive classes are {format_list(labels)}. Choose one with positive=."
        )
    return models


def draw_line(
    ax: Axes, x: np.ndarray, y: np.ndarray, name: str | None, options: Mapping[str, object]
) -> Line2D:
    """Draw a model's curve with the user's matplotlib `options`."""
    keywords: dict = {"label": None if name is None else escape_label(name), **options}
    return ax.plot(x, y, **keywords)[0]


def set_title(ax: Axes, kind: str, models: Mapping[str | None, Evaluation]) -> None:
    """Name the positive class in the title, and the source and weighting if all models agree."""
    first, *others = models.values()
    title = f"{kind} for class {first.positive_label}"
    if first.source not in (SUPPLIED, TEST) and all(each.source == first.source for each in others):
        title += f", {first.source}"
    if all(each.sample_weight is not None for each in models.values()):
        title += ", weighted"
    ax.set_title(escape_label(textwrap.fill(title, _TITLE_WIDTH, break_on_hyphens=False)))
