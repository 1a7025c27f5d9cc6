"""Decision curves: the net benefit of acting on a model (Vickers and Elkin 2006)."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..utils._param_validation import check_fraction
from ..utils._plotting import MUTED_COLOR, REFERENCE_STYLE, add_legend, prepare_axes
from ._evaluation import Evaluation, Scorable
from ._models import ModelProba, Models, draw_line, read_model, read_models, set_title
from ._ranking import Ranking
from ._validation import Column, Columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The default plot ends soon after every net benefit falls below this fraction of the prevalence.
_MIN_BENEFIT_FRACTION = 0.05


def decision_curve(
    obj: Scorable,
    prob: Columns | None = None,
    thresholds: ArrayLike | None = None,
    *,
    prevalence: float | None = None,
    weights: Column | None = None,
    positive: Hashable | None = None,
) -> pd.DataFrame:
    """The net benefit of treating the rows whose risk reaches each threshold.

    At threshold t it is (true positives - false positives x t / (1 - t)) / rows. It reads the
    probabilities as risks, so `calibrate` a balanced forest first.

    Parameters
    ----------
    obj, prob, weights, positive
        As in `get_calibration`.
    thresholds : array-like, optional
        Risks from 0 up to but not including 1. By default 0.01 to 0.99, and for a prevalence
        under 0.05 also 0.001 to 0.009, and so on down.
    prevalence : float, optional
        The prevalence in the population, for a case-control sample. Each class is weighted to it.
        The probabilities are unchanged, so they should be risks in that population.

    Returns
    -------
    DataFrame
        A row for each threshold, with the net benefit of the ``model``, of treating ``all`` and
        of treating ``none``.

    Examples
    --------
    >>> decision_curve([0, 0, 0, 1], [0.1, 0.1, 0.3, 0.6], [0.2, 0.5])
                model     all  none
    threshold
    0.2        0.1875  0.0625   0.0
    0.5        0.2500 -0.5000   0.0
    """
    evaluation = _reweight(read_model(obj, prob, None, weights, positive), prevalence)
    if thresholds is None:
        exponents = range(2 + int(np.ceil(np.log10(0.05 / evaluation.prevalence))), 2, -1)
        small_thresholds = [np.arange(1, 10) / 10.0**exponent for exponent in exponents]
        thresholds = np.concatenate([*small_thresholds, np.arange(1, 100) / 100])
    return _compute_net_benefits(evaluation, _check_thresholds(thresholds))


def plot_decision_curve(
    obj: Models,
    prob: ModelProba = None,
    thresholds: ArrayLike | None = None,
    *,
    label: str | None = None,
    ax: Axes | None = None,
    prevalence: float | None = None,
    weights: Column | None = None,
    positive: Hashable | None = None,
    **line: object,
) -> Axes:
    """Draw each model's net benefit beside those of treating all and treating none.

    Parameters
    ----------
    obj, prob, label, ax, positive, **line
        As in `plot_roc`.
    thresholds : array-like, optional
        By default, from 0 to where every model's net benefit is negligible.
    prevalence, weights
        As in `decision_curve`.

    Examples
    --------
    >>> plot_decision_curve([0, 0, 0, 1], [0.1, 0.1, 0.3, 0.6]).get_ylabel()
    'Net benefit'
    """
    models = read_models(obj, prob, label, None, weights, positive)
    models = {name: _reweight(evaluation, prevalence) for name, evaluation in models.items()}
    if thresholds is None:
        thresholds = np.linspace(0, max(map(_find_max_threshold, models.values())), 201)
    x = np.sort(_check_thresholds(thresholds))
    ax = prepare_axes(ax)
    y_max = ax.get_ylim()[1] if ax.has_data() else 0.0
    for name, evaluation in models.items():
        table = _compute_net_benefits(evaluation, x)
        draw_line(ax, x, table["model"].to_numpy(), "Model" if name is None else name, line)
        ax.plot(x, table["all"], label="Treat all", **REFERENCE_STYLE)
        y_max = max(y_max, 1.08 * evaluation.prevalence)
    ax.axhline(0, color=MUTED_COLOR, linewidth=1, zorder=1, label="Treat none")
    ax.set(xlabel="Threshold probability", ylabel="Net benefit", ylim=(-0.15 * y_max, y_max))
    set_title(ax, "Decision curve", models)
    # List each reference line once, after the models, even if earlier calls drew on these Axes.
    handles = {handle.get_label(): handle for handle in ax.get_legend_handles_labels()[0]}
    references = [handles.pop(name) for name in ("Treat all", "Treat none")]
    add_legend(ax, handles=[*handles.values(), *references], loc="upper right")
    return ax


def _reweight(evaluation: Evaluation, prevalence: float | None) -> Evaluation:
    """Scale the weights of each class so that the scored rows have `prevalence`, if it is given."""
    if prevalence is None:
        return evaluation
    target = check_fraction(prevalence, "prevalence")
    actual = evaluation.ranked.score_pooled(Ranking.compute_prevalence)
    is_positive = evaluation.y_true == evaluation.positive_class
    scale = np.where(is_positive, target / actual, (1 - target) / (1 - actual))
    return evaluation.with_weights(evaluation.get_weights() * scale)


def _compute_net_benefits(evaluation: Evaluation, thresholds: np.ndarray) -> pd.DataFrame:
    def compute_benefit(ranking: Ranking, min_treated_proba: np.ndarray | float) -> np.ndarray:
        tn, fp, fn, tp = ranking.count_confusion(min_treated_proba)
        return (tp - fp * thresholds / (1 - thresholds)) / (tn + fp + fn + tp)

    model = evaluation.ranked.score_pooled(lambda ranking: compute_benefit(ranking, thresholds))
    treat_all = evaluation.ranked.score_pooled(lambda ranking: compute_benefit(ranking, 0))
    columns = {"model": model, "all": treat_all, "none": 0.0}
    return pd.DataFrame(columns, pd.Index(thresholds, name="threshold"))


def _find_max_threshold(evaluation: Evaluation) -> float:
    """Find the default upper limit of the x axis for one model."""
    table = _compute_net_benefits(evaluation, np.geomspace(evaluation.prevalence / 2, 0.99, 200))
    beneficial = table.index[table["model"] > _MIN_BENEFIT_FRACTION * evaluation.prevalence]
    return min(0.99, max([2 * evaluation.prevalence, *(1.25 * beneficial)]))


def _check_thresholds(thresholds: ArrayLike) -> np.ndarray:
    values = np.atleast_1d(thresholds)
    is_vector = values.ndim == 1 and len(values) and values.dtype.kind in "iuf"
    if not (is_vector and ((values >= 0) & (values < 1)).all()):
        raise ValueError("thresholds must be one or more numbers in [0, 1), such as [0.05, 0.1].")
    return values.astype(float)
