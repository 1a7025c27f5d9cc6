"""`select_variables`, which refits a model on its important predictors, and its result."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..ensemble._base import Ensemble
from ..ensemble._cross_validation import ForestLearner
from ..ensemble._fit import finalize_ensemble, grow_ensemble
from ..ensemble._groups import find_groups
from ..ensemble._search import apply_search
from ..ensemble._selection import add_held_out_proba, apply_selection, take_predictors
from ..ensemble._shadow_test import MAX_FDR, N_ROUNDS, ShadowTest
from ..forest._forest import Fit, Forest, ForestWrapper, make_forest
from ..forest._prediction import add_cv_metrics
from ..forest._summary import (
    describe_decision_rule,
    describe_selection,
    describe_selection_scores,
    get_title,
    make_data_fields,
)
from ..utils._param_validation import check_integer
from ..utils._random import resolve_seed
from ..utils._summary import ReportTable, Summary, SummaryMixin
from ._plot.selection import plot_selection
from ._search import get_supervised_ensemble
from ._validation import resolve_workers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MIN_ROWS_SHOWN, _MAX_ROWS_SHOWN = 5, 25
_MIN_GROUPS_PER_CLASS = 3  # A training fold then has two, so that it can be split again.
_PRINTED_SCORES = ("AUC", "PR-AUC", "Brier score", "G-mean", "misclassification")


@dataclass(frozen=True, eq=False, repr=False)
class VariableSelection(SummaryMixin, ForestWrapper):
    """The result of `select_variables`. Every function that takes a fit takes this too.

    Attributes
    ----------
    selected : list
        The names of the selected predictors, the most important first. It may be empty.
    table : DataFrame
        A row for each candidate, in the same order. ``importance`` is its fraction of the Gini
        gain, minus that of shuffled copies; it is missing if screening dropped the candidate.
        Without `n_variables`, ``pvalue`` allows for the number of candidates and is at least
        0.05, and ``fdr`` is the estimated false discovery rate of selecting down to that row.
    rf : Forest
        The fit on the selected predictors. Its scores are cross-validated.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50, seed=1)
    >>> irf.select_variables(fit).table.columns.tolist()
    ['importance', 'pvalue', 'fdr', 'selected']
    """

    selected: list[Hashable]
    table: pd.DataFrame
    rf: Forest
    _shadow_maximum: float

    def plot(self, ax: Axes | None = None, n_var: int = 30) -> Axes:
        """Plot the importance of the best `n_var` candidates, and that of the best shuffled copy.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
        >>> len(irf.select_variables(fit, 3).plot(n_var=10).get_yticks())
        10
        """
        limit = self._shadow_maximum if "pvalue" in self.table else None
        return plot_selection(self.table, limit, check_integer(n_var, "n_var", 1), ax)

    def _make_table(self) -> ReportTable:
        selection, frame = self.rf.forest.pipeline.selection, self.table.dropna(subset="importance")
        assert selection
        rows = self.rf.forest.format_class_counts(self.rf.forest.class_counts)
        caption = f"Variables selected: {describe_selection(selection)}. Rows: {rows}."
        if len(frame) < len(self.table):
            caption += f" The table has the {len(frame):,} that passed the screening."
        headers = {"importance": "Importance", "fdr": "False discovery rate"}
        frame = frame.rename(columns=headers | {"selected": "Selected"})
        return ReportTable(caption, frame.rename_axis("Predictor"))

    def _make_summary(self) -> Summary:
        forest = add_cv_metrics(self.rf.forest)
        selection, scores = forest.pipeline.selection, forest.oob_metrics
        assert selection
        fields = [
            ("Call", forest.settings.call),
            *make_data_fields(forest),
            ("Variables selected", describe_selection(selection)),
            ("Forest (rf)", f"{get_title(forest)}, {forest.ntree:,} trees"),
            ("Decision rule", describe_decision_rule(forest)),
        ]
        for name, value in scores.values.items() if scores else ():
            if name in _PRINTED_SCORES:
                fields.append((f"Cross-validated {name}", f"{value:.4f}"))
        shown = self.table.head(min(len(self.selected) + _MIN_ROWS_SHOWN, _MAX_ROWS_SHOWN))
        caption = f"Candidates: top {len(shown):,} of {len(self.table):,}"
        notes = [describe_selection_scores(forest)]
        if not self.selected:
            notes.insert(
                0,
                f"The best predictor did not beat all {N_ROUNDS} shuffled copies of the data, so "
                "none is selected, and rf predicts the prevalence. n_variables= keeps some anyway.",
            )
        elif selection.n_variables is None:
            notes.insert(
                0,
                f"The best predictor beat all {N_ROUNDS} shuffled copies of the data. The rest "
                f"are selected up to an estimated false discovery rate (fdr) of {MAX_FDR:g}. "
                f"pvalue is the stricter family-wise test, and is at least {1 / (N_ROUNDS + 1):g}.",
            )
        return Summary("Variable selection", fields, [(caption, shown)], notes)


def select_variables(
    fit: Fit,
    n_variables: int | None = None,
    seed: int | None = None,
    *,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> VariableSelection:
    """Select the important predictors of a fit, and fit the same model on them alone.

    By default, importance is compared with that of shuffled copies of the predictors (Kursa and
    Rudnicki 2010). If no predictor is related to the response, nothing is selected in about 95%
    of studies, however many there are.

    Parameters
    ----------
    fit : Forest, Tuning or VariableSelection
        For an earlier selection, this starts again from all its candidates.
    n_variables : int, optional
        Keep this many of the most important predictors, without a test.
    seed : int, optional
        For the selection, the new trees and their cross-validation. By default the fit's.
    n_jobs, progress : optional
        As in `imbalanced`. The defaults are the fit's.

    Returns
    -------
    VariableSelection
        With ``selected``, ``table`` and the forest ``rf``, which repeats the fit's tuning,
        calibration and threshold rule. `cross_validate` and `compare` repeat the selection in
        each fold. The printouts and scores are cross-validated too, on first use.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> breast = irf.load_breast().dropna()
    >>> fit = irf.imbalanced("status ~ .", breast, ntree=50, seed=1)
    >>> selection = irf.select_variables(fit, n_variables=3)
    >>> selection.predict(breast[selection.selected].head(2)).predicted.shape
    (2, 2)
    """
    original = get_supervised_ensemble(fit, "fit")
    workers = resolve_workers(original, n_jobs, progress)
    if original.training is None:
        raise ValueError(
            "select_variables needs the training rows, but fit was saved with data=False. "
            "Use the fit that has its data."
        )
    refitter = ForestLearner.from_ensemble(original, workers, "fit").refitter
    spec, settings = replace(refitter.spec, workers=workers), refitter.spec.settings
    if n_variables is not None:
        n_eligible = int(np.count_nonzero(settings.xvar_wt or np.ones(len(spec.schema.names))))
        n_variables = check_integer(n_variables, "n_variables", 1, n_eligible)
    _check_class_sizes(original)
    call = f"select_variables({settings.call}{f', {n_variables}' if n_variables else ''})"
    spec = spec.replace_settings(
        seed=resolve_seed(settings.seed if seed is None else seed), call=call
    )

    spec, pipeline, test = apply_selection(spec, refitter.pipeline, n_variables)
    if pipeline.search:
        spec = apply_search(spec, pipeline.search)
    refitter = replace(refitter, pipeline=pipeline)
    forest = refitter.attach_pipeline(grow_ensemble(spec), np.arange(original.n))
    forest = refitter.apply_pipeline(add_held_out_proba(forest, refitter.calibrated))
    # A refit always names its event, but `rf` should only if the user did.
    pipeline = replace(forest.pipeline, positive_class=original.pipeline.positive_class)
    forest = replace(forest, pipeline=pipeline)
    if original.test and not original.pipeline.selection:
        x = take_predictors(original.test.x, test.selected)
        forest = replace(forest, test=replace(original.test, x=x))
    table = _make_table(
        test, pd.Index(refitter.spec.schema.names, tupleize_cols=False), n_variables
    )
    rf = make_forest(finalize_ensemble(forest))
    return VariableSelection(
        table.index[table["selected"]].tolist(), table, rf, test.shadow_maximum
    )


def _check_class_sizes(forest: Ensemble) -> None:
    groups = find_groups(forest.rows)
    for label, members in zip(forest.classes, groups.by_class, strict=True):
        if len(members) < _MIN_GROUPS_PER_CLASS:
            raise ValueError(
                f"select_variables needs {_MIN_GROUPS_PER_CLASS} {groups.name} of each class, but "
                f"class {label!r} has {len(members)}. Add more, or merge it with another class."
            )


def _make_table(test: ShadowTest, names: pd.Index, n_variables: int | None) -> pd.DataFrame:
    table = pd.DataFrame({"importance": test.importance}, names)
    if n_variables is None:
        table = table.assign(pvalue=test.pvalue, fdr=test.fdr)
    table["selected"] = np.isin(np.arange(len(names)), test.selected)
    return table.sort_values(["selected", "importance"], ascending=False, kind="stable")
