"""SHAP values: each predictor's contribution to each row's predicted probability."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..ensemble._base import Ensemble
from ..ensemble._calibration import SigmoidCalibrator
from ..ensemble._fit import drop_trees_and_rows
from ..ensemble._params import NaAction
from ..ensemble._predict import prepare_rows
from ..forest._forest import Fit, get_ensemble
from ..preprocessing import TableLike
from ..tree import compute_shap_values
from ..utils._resources import check_memory
from ..utils._summary import ReportTable, Summary, SummaryMixin
from ._partial_dependence import IN_SAMPLE_NOTE, decode_values, get_class_index, is_in_sample

if TYPE_CHECKING:
    from shap import Explanation

_MIN_SECANT_WIDTH = 1e-8  # Over a shorter interval, rounding error would dominate the slope.


@dataclass(frozen=True, eq=False, repr=False)
class ShapValues(SummaryMixin):
    """Each predictor's additive contribution to each row's probability of one class.

    Attributes
    ----------
    values : DataFrame
        A column for each predictor, under the input's index. A row that `predict` leaves out, or
        that has no out-of-bag tree, is missing.
    base_values : Series
        The expected probability, to which a row's values are added. It is the same in every new
        row. Out of bag it varies a little, as each row has its own trees.
    data : DataFrame
        The predictors, shaped as `values`.
    importance : Series
        Each predictor's mean absolute value, the largest first. The training rows are weighted to
        the population given to `calibrate`, or else by `case_wt`.
    target
        The class whose probability is explained.
    out_of_bag, in_sample : bool
        Whether the rows are explained by their out-of-bag trees, and whether `newdata` included
        training rows.
    """

    values: pd.DataFrame
    base_values: pd.Series
    target: Hashable
    importance: pd.Series
    out_of_bag: bool
    in_sample: bool
    _forest: Ensemble  # Without its trees and training rows.
    _x: np.ndarray  # float64 (p, n): the encoded predictors.
    _is_explained: np.ndarray

    @cached_property
    def data(self) -> pd.DataFrame:
        return self._forest.schema.decode(self._x, self.values.index)

    def to_shap(self) -> Explanation:
        """Convert the explained rows to a ``shap.Explanation``, for the shap package's plots.

        Its ``data`` has factors as codes, and its ``display_data`` has their levels by name.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
        >>> irf.shap_values(fit).to_shap().shape
        (194, 32)
        """
        try:
            from shap import Explanation
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "to_shap needs the shap package: pip install shap. plot_shap works without it."
            ) from error
        rows = self._is_explained
        display_data = self.data[rows].astype(object)
        for j in range(display_data.shape[1]):
            if self._forest.schema.get_kind(j) != "number":  # shap accepts only strings as labels.
                display_data.isetitem(j, [str(value) for value in display_data.iloc[:, j]])
        return Explanation(
            self.values.to_numpy()[rows],
            self.base_values.to_numpy()[rows],
            self._x.T[rows],
            display_data.to_numpy(),
            feature_names=[str(name) for name in self.values.columns],
        )

    def _format_value(self, column: int, row_index: int) -> str:
        """Format the value of `column` in the row at `row_index`."""
        code = self._x[column, row_index]
        value = decode_values(self._forest, column, np.array([code]))[0]
        if pd.isna(value):
            return "NA" if np.isnan(code) else "(new level)"
        if isinstance(value, float):
            return f"{value:.6g}" if abs(value) >= 1000 else f"{value:.4g}"
        is_day = isinstance(value, pd.Timestamp) and value == value.normalize()
        return str(value.date() if is_day else value)

    def _make_summary(self) -> Summary:
        n, n_explained = len(self.values), int(self._is_explained.sum())
        rows = f"{n_explained:,} of {n:,}" if n_explained < n else f"{n:,}"
        rows += ", out of bag" if self.out_of_bag else ""
        kind = "calibrated probability" if self._forest.calibration else "probability"
        fields = [
            ("Prediction", f"{kind} of class {self.target}"),
            ("Rows", rows + (f", {IN_SAMPLE_NOTE}" if self.in_sample else "")),
        ]
        if n_explained:
            label = "Mean base value" if self.out_of_bag else "Base value"
            fields.append((label, f"{self.base_values.mean():.4f}"))
        if n == n_explained == 1:  # A summary would repeat each value three times.
            row = self.values.iloc[0]
            fields.append(("With these values", f"{self.base_values.iloc[0] + row.sum():z.4f}"))
            labels = [self._format_value(column, 0) for column in range(len(row))]
            table = pd.DataFrame({"value": labels, "SHAP": row})
            table = table.sort_values("SHAP", key=abs, ascending=False, kind="stable")
        else:
            table = self.importance.to_frame()
            table["lowest"], table["highest"] = self.values.min(), self.values.max()
        note = (
            "Trees that were grown on a row attribute its own class to its predictors, noise "
            "included. Leave out newdata to explain the training rows out of bag."
        )
        return Summary("SHAP values", fields, [("", table)], [note] if self.in_sample else [])

    def _make_table(self) -> ReportTable:
        headers = {"mean |SHAP|": "Mean absolute SHAP value", "SHAP": "SHAP value"}
        headers |= {name: name.capitalize() for name in ("value", "lowest", "highest")}
        return self._make_summary().to_report_table("Predictor", headers)


def shap_values(
    fit: Fit,
    newdata: TableLike | None = None,
    *,
    target: Hashable | None = None,
    na_action: NaAction | None = None,
    n_jobs: int | None = None,
) -> ShapValues:
    """Decompose each row's predicted probability into exact Shapley values of the predictors.

    A row's values and the base value add up to its probability. They are path-dependent: where a
    predictor is marginalized, both children of its splits are weighted by their in-bag rows.

    Parameters
    ----------
    fit : Forest
    newdata : DataFrame, optional
        The rows to explain. Without it, each training row is explained by its out-of-bag trees,
        and adds up to ``fit.predicted_oob``.
    target : class label, optional
        By default the fit's event.
    na_action : {"na.omit", "na.impute"}, optional
        As in `predict`.
    n_jobs : int, optional
        The number of threads. The default is the fit's.

    Returns
    -------
    ShapValues
        With ``values``, ``base_values`` and ``to_shap()``. It prints the predictors by their mean
        absolute value, and `plot_shap` draws it.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> breast = irf.load_breast().dropna()
    >>> fit = irf.imbalanced("status ~ .", breast[:150], ntree=100)
    >>> result = irf.shap_values(fit, breast[150:])
    >>> risk = result.base_values + result.values.sum(axis=1)
    >>> bool((risk - fit.predict(breast[150:]).predicted["R"]).abs().max() < 1e-9)
    True
    """
    forest = get_ensemble(fit, n_jobs)
    k = get_class_index(forest, target)
    forest.check_node_counts("to weigh the paths that a row does not take")
    rows = prepare_rows(forest, newdata, "are not explained", na_action)
    index, out_of_bag = rows.design.index, newdata is None
    if out_of_bag and not (forest.has_inbag and forest.oob_times.any()):
        cause = (
            "this fit has none" if forest.has_inbag else "R saves them only with keep.inbag=TRUE"
        )
        raise ValueError(
            f"Training rows are explained by their out-of-bag trees, and {cause}. Give newdata."
        )
    check_memory(rows.table.x.nbytes, f"Explaining {len(index):,} rows", "Give fewer at a time.")
    # With two classes, the SHAP values of one are the negated values of the other.
    k_computed = forest.positive_class if len(forest.classes) == 2 else k
    sampler = forest.sampler if out_of_bag else None
    values, base = compute_shap_values(
        rows.table, forest.trees, k_computed, forest.workers, sampler
    )
    if out_of_bag and rows.table.has_missing.any():
        # R and older files routed missing values by other draws, whose noise no predictor explains.
        stored = replace(forest, calibration=None).outcome_oob
        assert stored
        base = stored.probabilities[:, k_computed] - values.sum(axis=0)
    if forest.calibration:
        base = _calibrate_values(values, base, SigmoidCalibrator(*forest.calibration))
    if k_computed != k:
        values, base = np.subtract(0, values, out=values), 1 - base
    is_explained = rows.is_usable & ~np.isnan(base)
    values[:, ~is_explained] = np.nan
    weights = forest.population_weight if out_of_bag else None
    weights = is_explained * (1.0 if weights is None else weights)
    means = [np.nansum(abs(column) * weights) / (weights.sum() or np.nan) for column in values]
    importance = pd.Series(means, forest.names, name="mean |SHAP|")
    return ShapValues(
        values=pd.DataFrame(values.T, index, forest.names, copy=False),
        base_values=pd.Series(base, index, name="base value"),
        target=forest.classes[k],
        importance=importance.sort_values(ascending=False, kind="stable"),
        out_of_bag=out_of_bag,
        in_sample=not out_of_bag and is_in_sample(forest, rows.design),
        _forest=drop_trees_and_rows(forest),
        _x=rows.design.x,
        _is_explained=is_explained,
    )


def _calibrate_values(
    values: np.ndarray, base: np.ndarray, calibrator: SigmoidCalibrator
) -> np.ndarray:
    """Scale `values` in place by the calibrator's secant slope from `base` to each row's total.

    Returns the calibrated base values.
    """
    calibrated_base = calibrator.predict(base)
    width = np.clip(base + sum(values), 0, 1) - base
    width = np.where(
        abs(width) < _MIN_SECANT_WIDTH, np.copysign(_MIN_SECANT_WIDTH, 0.5 - base), width
    )
    values *= (calibrator.predict(base + width) - calibrated_base) / width
    return calibrated_base
