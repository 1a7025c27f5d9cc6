"""`tune`: a grid search on out-of-bag predictions, followed by a calibrated final fit."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from ..ensemble._base import Ensemble
from ..ensemble._calibration import (
    calibrate_ensemble,
)
from ..ensemble._fit import check_output_memory, finalize_ensemble, grow_ensemble
from ..ensemble._fit_spec import FitSpec, make_fit_spec
from ..ensemble._oob_metrics import UNTIED_AUC
from ..ensemble._params import (
    ACCEPTED_OPTIONS,
    Method,
    OptionValues,
    PipelineSpec,
    SearchSpec,
    check_option_names,
    validate_param,
)
from ..ensemble._search import TUNED_PARAMS, estimate_inbag_statistics, search_grid
from ..forest._forest import Fit, Forest, ForestWrapper, make_forest, unwrap_fit
from ..forest._summary import (
    describe_decision_rule,
    describe_no_signal,
    make_conversion_notes,
    make_data_fields,
)
from ..metrics._report import METRIC_NAMES
from ..preprocessing import TableLike
from ..tree import MAX_TREES, SplitRule
from ..utils._param_validation import check_integer
from ..utils._plotting import Panels
from ..utils._summary import ReportTable, Summary, SummaryMixin, format_caption
from ._plot.search import plot_tuning

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GRID_STEPS = [digit * 10**power for power in range(6) for digit in (1, 3)][1:]  # 3, 10, 30, ...
# Small data gets more trees per trial: they are cheap there, and its scores are noisy.
_TRIAL_ROW_BUDGET, _MIN_TRIAL_TREES, _MAX_TRIAL_TREES = 1_500_000, 100, 1000
_MAX_RESULTS_SHOWN = 5
_COLUMN_NAMES = METRIC_NAMES | {
    "splitrule": "Split rule",
    "nsplit": "Random cuts",
    "mtry": "Variables per split",
    "nodesize": "Node size",
    "shrinkage": "Leaf shrinkage",
    "loss": "Balanced log loss",
    "ntree": "Trees",
}
_OPTIMISM_NOTE = (
    "The same rows chose the settings and the calibration, so these OOB scores are somewhat "
    "optimistic. Use cross_validate or new data for an unbiased figure."
)
_PRINTED_SCORES = ("AUC", UNTIED_AUC, "G-mean")


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(SummaryMixin, ForestWrapper):
    """The result of `tune`: the settings tried, the best of them, and the final forest.

    Every function that takes a fit takes this too, and uses `rf`.

    Attributes
    ----------
    results : DataFrame
        A row for each setting, the best first, with its calibrated out-of-bag ``loss``, ``auc``
        and ``gmean``, and the ``ntree`` of the trial. The loss is the log loss with the two
        classes weighted equally. Settings that were dropped early have fewer trees and follow
        the others. The scores are NaN if no tree splits.
    optimal : Series
        The best ``splitrule``, ``nsplit``, ``mtry``, ``nodesize`` and ``shrinkage``.
    rf : Forest
        New trees, calibrated, with the training prevalence as the threshold.
    ntree_try : int
        The number of trees on which the best settings were scored.
    """

    results: pd.DataFrame
    optimal: pd.Series
    rf: Forest
    ntree_try: int

    def plot(self, ax: Panels | None = None) -> Figure:
        """Plot the minimum loss at each `mtry`, `nodesize` and `shrinkage`, by split rule.

        Parameters
        ----------
        ax : sequence of Axes, optional
            One for each of those three that was searched.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> len(irf.tune("status ~ .", irf.load_breast(), ntree=50, mtry=6).plot().axes)
        2
        """
        return plot_tuning(self.results, ax)

    def _make_summary(self) -> Summary:
        rf, scores = self.rf.forest, self.rf.forest.oob_metrics
        assert scores
        fields = [
            ("Call", rf.settings.call),
            *make_data_fields(rf),
            ("Settings tried", _describe_trials(self.results)),
            ("Optimal", ", ".join(f"{name}={value!r}" for name, value in self.optimal.items())),
            ("Forest (rf)", f"{rf.ntree:,} new trees, calibrated"),
            ("Decision rule", describe_decision_rule(rf)),
            *((f"OOB {k}", f"{v:.4f}") for k, v in scores.values.items() if k in _PRINTED_SCORES),
        ]
        caption = "Best settings (loss: balanced OOB log loss, 0.6931 without signal)"
        best = self.results.head(_MAX_RESULTS_SHOWN)
        notes = [*make_conversion_notes(rf.schema.notes), describe_no_signal(rf) or _OPTIMISM_NOTE]
        return Summary("Tuned forest", fields, [(caption, best)], notes)

    def _make_table(self) -> ReportTable:
        frame = self.results.rename(columns=_COLUMN_NAMES)
        rf = self.rf.forest
        fields = [
            ("Event", str(rf.positive_label)),
            ("Out-of-bag rows", rf.format_class_counts(rf.class_counts)),
        ]
        caption = format_caption("Settings tried, the best first", fields)
        return ReportTable(caption, frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="Rank")))


Model: TypeAlias = Fit


def get_supervised_ensemble(model: object, name: str = "model") -> Ensemble:
    """Return the ensemble of a fit or of a result of `tune`. It must have a response."""
    fit = unwrap_fit(model)
    if not isinstance(fit, Forest):
        raise TypeError(
            f"{name} must be a fitted forest or the result of tune, not {type(model).__name__}."
        )
    if fit.forest.schema.outcome is None:
        raise ValueError(f"{name} is unsupervised, so it has no response to be scored against.")
    return fit.forest


def _describe_trials(results: pd.DataFrame) -> str:
    counts = results["ntree"].value_counts().sort_index()
    text = f"{len(results):,}, on {counts.index[0]:,} trees each"
    if len(counts) > 1:
        text += f", then {counts.iloc[-1]:,} of them on {counts.index[-1]:,}"
    return text


def tune(
    formula: str,
    data: TableLike,
    ntree: int = 3000,
    method: Method = "rfq",
    splitrule: SplitRule | Iterable[SplitRule] | None = None,
    *,
    nsplit: int | Iterable[int] | None = None,
    mtry: int | Iterable[int] | None = None,
    nodesize: int | Iterable[int] | None = None,
    shrinkage: float | Iterable[float] | None = None,
    ntree_try: int | None = None,
    **options: object,
) -> Tuning:
    """Select the settings of an `imbalanced` forest, then grow new trees and calibrate them.

    Each setting is scored by the log loss of its calibrated out-of-bag predictions, with the two
    classes weighted equally. For the five searched options, one value fixes the option and a
    list gives the values to try. Poor settings are dropped after a few trees. The printout says
    when no signal was found.

    Parameters
    ----------
    formula, data, ntree, method, **options
        As in `imbalanced`. The threshold is the prevalence, so "standard" is "rfq" here.
        `case_wt` also weights the scores, the calibration and that prevalence.
    splitrule : str or list, optional
        By default "entropy" and "auc".
    nsplit : int or list, optional
        By default 10 and 1. Values after the first are tried with the first split rule only.
    mtry : int or list, optional
        By default a half, 1, 2 and 4 times that of `imbalanced`.
    nodesize : int or list, optional
        By default 1, 3, 10, 30, 100, and so on up to a hundredth of the rows, but none too
        large for a tree to split.
    shrinkage : float or list, optional
        A split of N rows keeps N / (N + shrinkage) of its effect on the probabilities. By default
        0, 3, 10, ..., 1000, and so on up to a third of the rows. Values above the minimum are
        tried with the minimum `nodesize` only.
    ntree_try : int, optional
        The number of trees for the settings that are not dropped. By default 1,500,000 / rows,
        from 100 to 1000, and no more than `ntree`.

    Returns
    -------
    Tuning
        With ``results``, ``optimal`` and the forest ``rf``. It prints and has ``plot()``.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> tuned = irf.tune("status ~ .", irf.load_breast(), ntree=100, mtry=[3, 12], seed=1)
    >>> tuned.optimal.index.tolist()
    ['splitrule', 'nsplit', 'mtry', 'nodesize', 'shrinkage']
    >>> round(tuned.rf.threshold, 3)
    0.237
    """
    check_option_names("tune", options, [*ACCEPTED_OPTIONS["imbalanced"], "shrinkage", "ntree_try"])
    if isinstance(method, str) and method == "standard":
        method = "rfq"
    spec = make_fit_spec("imbalanced", formula, data, {"ntree": ntree, "method": method, **options})
    if spec.settings.bootstrap == "none" or spec.settings.ratio == 1:
        raise ValueError(
            'tune needs out-of-bag rows of both classes, which bootstrap="none" and ratio=1 do '
            "not leave. Draw smaller samples."
        )
    check_output_memory(spec.settings, len(spec.training.index))
    arguments = zip(TUNED_PARAMS, (splitrule, nsplit, mtry, nodesize, shrinkage), strict=True)
    user_grid = {name: values for name, values in arguments if values is not None}
    inbag = estimate_inbag_statistics(spec)
    spec = spec.replace_settings(root_prior=inbag.prevalence)
    grid = _make_grid(user_grid, spec, inbag.size)
    search = SearchSpec("tune", _resolve_trial_trees(spec, ntree_try), **grid)

    results = search_grid(spec, search, inbag.oob_fraction)
    optimal = {name: results[0][name] for name in TUNED_PARAMS}
    call = "tune" + spec.settings.call.removeprefix("imbalanced").removesuffix(")")
    for name in user_grid:
        call += f", {name}={list(grid[name]) if len(grid[name]) > 1 else grid[name][0]!r}"
    call += ")" if ntree_try is None else f", ntree_try={search.ntree})"
    forest = grow_ensemble(spec.replace_settings(call=call, **optimal))
    forest = calibrate_ensemble(replace(forest, pipeline=PipelineSpec(search)))
    rf = make_forest(finalize_ensemble(forest))
    return Tuning(pd.DataFrame(results), pd.Series(optimal, dtype=object), rf, search.ntree)


def _resolve_trial_trees(spec: FitSpec, ntree_try: int | None) -> int:
    ntree, training = spec.settings.ntree, spec.training
    if ntree_try is not None:
        max_trees = MAX_TREES if training.samp is None else ntree  # samp has ntree samples.
        return check_integer(ntree_try, "ntree_try", 1, max_trees)
    budget = max(_MIN_TRIAL_TREES, _TRIAL_ROW_BUDGET // len(training.index))
    return min(budget, _MAX_TRIAL_TREES, ntree)


def _make_grid(user_grid: OptionValues, spec: FitSpec, sample_size: float) -> OptionValues:
    """Make a tuple of distinct values for each setting, from the user's or else the defaults."""
    n_rows, mtry = len(spec.training.index), spec.settings.mtry
    # No tree can split with a nodesize above half its sample.
    max_nodesize = min(max(100, n_rows / 100), sample_size / 2)
    grid: OptionValues = {
        "splitrule": ["entropy", "auc"],
        "nsplit": [10, 1],
        "mtry": [math.ceil(mtry / 2), mtry, 2 * mtry, 4 * mtry],
        "nodesize": [1, *(step for step in _GRID_STEPS if step <= max_nodesize)],
        "shrinkage": [0, *(step for step in _GRID_STEPS if step <= max(1000, n_rows / 3))],
    }
    for name, values in (grid | user_grid).items():
        if isinstance(values, set | frozenset):  # Their order can change from run to run.
            values = sorted(values)
        values = values if pd.api.types.is_list_like(values) else [values]
        unique = dict.fromkeys(_check_grid_value(name, value, spec) for value in values)
        if not unique:
            raise ValueError(f"{name} is empty. Give at least one value, or omit it.")
        grid[name] = tuple(unique if name in ("splitrule", "nsplit") else sorted(unique))
    return grid


def _check_grid_value(name: str, value: object, spec: FitSpec) -> str | float:
    if name != "shrinkage":
        return validate_param(name, value, spec.schema)
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"shrinkage must be a number of at least 0, not {value!r}.")
    return int(float(value)) if float(value).is_integer() else float(value)
