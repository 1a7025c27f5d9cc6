"""Partial dependence: a forest's mean prediction as a function of one predictor."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..ensemble._base import Ensemble
from ..ensemble._duplicates import count_training_rows
from ..ensemble._predict import check_subset, prepare_rows
from ..forest._forest import Fit, get_ensemble
from ..preprocessing import Design, TableLike
from ..tree import (
    MAX_GRID_VALUES,
    SAMPLING,
    Outcome,
    PartialDependenceGrid,
    draw_uniforms,
    make_keys,
    make_table,
    sum_grid_votes,
)
from ..utils._param_validation import check_bool, check_choice, check_integer, check_weights
from ..utils._random import resolve_seed
from ..utils._resources import check_memory
from ..utils._summary import ReportTable, Summary, SummaryMixin

Scale = Literal["prob", "bayes", "logit"]
SCALE_LABELS = {
    "prob": "Probability of class",
    "bayes": "Fraction labelled as class",
    "logit": "Centred log probability of class",
}
MAX_ROWS = 2000
IN_SAMPLE_NOTE = "in sample: includes training rows"


@dataclass(frozen=True, eq=False, repr=False)
class Partial(SummaryMixin):
    """A forest's predictions with one predictor set, for every row, to each of some values.

    Attributes
    ----------
    yhat : Series
        The mean prediction at each value: the partial dependence. The training rows are weighted
        to the population given to `calibrate`, or else by `case_wt`.
    individual : DataFrame
        The rows' own predictions, with a column for each value.
    quartiles : DataFrame
        Their 25th and 75th percentiles at each value, with the same weights.
    target, scale
        The class whose prediction this is, and its scale.
    n : int
        The number of rows from which those of `individual` were sampled.
    """

    yhat: pd.Series
    individual: pd.DataFrame
    target: Hashable
    scale: str
    out_of_bag: bool
    n: int
    quartiles: pd.DataFrame
    _row_notes: tuple[str, ...]

    def _make_summary(self) -> Summary:
        n_used = len(self.individual)
        rows = f"{n_used:,}" if n_used == self.n else f"a random {n_used:,} of {self.n:,}"
        fields = [
            ("Prediction", f"{SCALE_LABELS[self.scale].lower()} {self.target}"),
            ("Rows", ", ".join([rows, *self._row_notes])),
        ]
        table = self.quartiles.assign(yhat=self.yhat.to_numpy())[["yhat", "25%", "75%"]]
        return Summary(f"Partial dependence on {self.yhat.index.name}", fields, [("", table)])

    def _make_table(self) -> ReportTable:
        headers = {"yhat": "Mean prediction", "25%": "Lower quartile", "75%": "Upper quartile"}
        return self._make_summary().to_report_table(self.yhat.index.name, headers)


def partial(
    fit: Fit,
    partial_xvar: Hashable,
    partial_values: object = None,
    partial_xvar2: object = None,
    partial_values2: object = None,
    *,
    oob: bool = True,
    target: Hashable | None = None,
    scale: Scale = "prob",
    newdata: TableLike | None = None,
    max_rows: int | None = MAX_ROWS,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Partial:
    """Average the forest's predictions with one predictor set to each of some values.

    Parameters
    ----------
    fit : Forest
    partial_xvar : name
        A predictor, as in ``fit.xvar_names``.
    partial_values : list, optional
        Numbers, dates or level labels. By default every level, or 25 quantiles.
    partial_xvar2, partial_values2 : name and value, or lists of them, optional
        Further predictors, each held at one value.
    oob : bool
        Predict each training row by the trees in which it was out of bag, if the fit has any.
    target : class label, optional
        By default the fit's event.
    scale : {"prob", "bayes", "logit"}
        The fit's own probability; whether the row is labelled `target`; or, as in randomForest,
        the log probability minus its mean over the classes.
    newdata : DataFrame, optional
        Rows to use in place of the training rows.
    max_rows, seed : int
        With more rows than `max_rows`, a sample of that many is used. None uses all.
    n_jobs : int, optional

    Returns
    -------
    Partial
        With the means ``yhat``, and each row's predictions in ``individual``.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=300, seed=1)
    >>> effect = irf.partial(fit, "pnodes", [0, 10])
    >>> effect.individual.shape, bool(effect.yhat[10] > effect.yhat[0])
    ((194, 2), True)
    """
    forest = get_ensemble(fit, n_jobs)
    column = forest.schema.get_position(partial_xvar)
    fixed = _resolve_fixed_values(forest, column, partial_xvar2, partial_values2)
    predictor = PartialPredictor(forest, target, scale, newdata, oob, max_rows, seed)
    if partial_values is None:
        values = predictor.make_grid(column, 25)
    else:
        values = _encode_values(forest, column, partial_values)
    return predictor.predict_grid(column, values, fixed)


class PartialPredictor:
    """Predicts one class, on one scale, for a sample of the training rows or of `newdata`.

    `eligible` has the indices of the rows that can be predicted, and `sample` at most `max_rows`
    of them. `weights` carries the training rows to the fit's population, or is None.
    """

    def __init__(
        self,
        forest: Ensemble,
        target: Hashable | None,
        scale: str,
        newdata: TableLike | None,
        oob: bool,
        max_rows: int | None,
        seed: int,
        subset: ArrayLike | None = None,
    ) -> None:
        self.forest, self.class_index = forest, get_class_index(forest, target)
        self.scale = check_choice(scale, "scale", SCALE_LABELS)
        self.oob = check_bool(oob, "oob") and newdata is None and bool(forest.oob_times.any())
        rows = prepare_rows(forest, newdata, "are left out")
        self.x, self.index = rows.design.x, rows.design.index
        mask = forest.oob_times > 0 if self.oob else rows.is_usable
        self.weights = forest.population_weight if newdata is None else None
        if self.weights is not None:
            mask = mask & (self.weights > 0)
        self.in_sample = not self.oob and (newdata is None or is_in_sample(forest, rows.design))
        if subset is not None:
            mask &= check_subset(subset, self.index)
        self.sample = self.eligible = np.flatnonzero(mask)
        if not (n_eligible := len(self.eligible)):
            raise ValueError("No row is left to predict. Give some complete rows.")
        if max_rows is not None and (size := check_integer(max_rows, "max_rows", 1)) < n_eligible:
            sort_keys = draw_uniforms(make_keys(resolve_seed(seed), 1), SAMPLING, n_eligible)[0]
            self.sample = np.sort(self.eligible[np.argpartition(sort_keys, size)[:size]])

    def get_finite_values(self, column: int) -> np.ndarray:
        """Return the finite values of `column` in the eligible rows."""
        values = self.x[column].take(self.eligible)
        return values[np.isfinite(values)]

    def make_grid(self, column: int, size: int, evenly_spaced: bool = False) -> np.ndarray:
        """Return all level codes of a factor, or at most `size` quantiles or equidistant values."""
        if levels := self.forest.schema.get_levels(column):
            return np.arange(len(levels), dtype=np.float64)
        observed = self.get_finite_values(column)
        distinct, name = np.unique(observed), self.forest.schema.names[column]
        if not len(distinct):
            raise ValueError(f"{name!r} has no finite value in these rows.")
        if evenly_spaced:
            return np.linspace(distinct[0], distinct[-1], min(size, len(distinct)))
        if len(distinct) <= size:
            return distinct
        return np.unique(np.quantile(observed, np.linspace(0, 1, size), method="nearest"))

    def scale_predictions(self, outcome: Outcome) -> np.ndarray:
        """Return each row's prediction for the target class, on the requested scale."""
        if self.scale == "bayes":
            return (outcome.labels == self.class_index).astype(np.float64)
        if self.scale == "logit":
            log_proba = np.log(np.maximum(outcome.probabilities, np.finfo(np.float64).eps))
            return log_proba[:, self.class_index] - log_proba.mean(axis=1)
        return outcome.probabilities[:, self.class_index]

    def predict_grid(
        self, column: int, values: np.ndarray, fixed: dict[int, float], w: ArrayLike | None = None
    ) -> Partial:
        """Predict the sample at each encoded value of `column`, with the `fixed` columns constant.

        `w` replaces `weights`.
        """
        forest, rows, workers = self.forest, self.sample, self.forest.workers
        weights = None if self.weights is None else self.weights[rows]
        if w is not None:
            w = check_weights(w, "w")
            if w.shape != self.index.shape:
                raise ValueError(f"w must have a weight for each of the {len(self.index):,} rows.")
            weights = check_weights(w[rows], "w, in the rows that are used,")
        vote_bytes = 32 * len(forest.classes) * min(len(values), MAX_GRID_VALUES)
        n_bytes = len(rows) * (vote_bytes * workers.n_threads + 8 * len(values))
        task = f"Predicting {len(rows):,} rows at {len(values):,} values"
        check_memory(n_bytes, task, "Lower max_rows, or give fewer values.")

        # The table is built before values are set, so missing values are routed alike at each one.
        table = make_table(self.x.take(rows, axis=1), forest.schema.n_levels)
        for j, value in fixed.items():
            table.x[j] = value
        sampler = forest.sampler if self.oob else None
        predictions = np.empty((len(values), len(rows)))
        for start in range(0, len(values), MAX_GRID_VALUES):
            batch = slice(start, start + MAX_GRID_VALUES)
            grid = PartialDependenceGrid(column, values[batch], forest.decision.reference_class)
            vote_sums, n_trees = sum_grid_votes(table, forest.trees, grid, workers, sampler, rows)
            for out, votes in zip(predictions[batch], vote_sums, strict=False):
                out[:] = self.scale_predictions(forest.predict_from_votes(votes, n_trees))

        labels, target = decode_values(forest, column, values), forest.classes[self.class_index]
        yhat = pd.Series(np.average(predictions, axis=1, weights=weights), labels, name="yhat")
        individual = pd.DataFrame(predictions.T, self.index[rows], labels, copy=False)
        limits = [compute_quantiles(values, [0.25, 0.75], weights) for values in predictions]
        quartiles = pd.DataFrame(limits, labels, ["25%", "75%"])
        flags = {
            "out of bag": self.oob,
            "weighted": weights is not None,
            IN_SAMPLE_NOTE: self.in_sample,
        }
        notes, n = tuple(note for note in flags if flags[note]), len(self.eligible)
        return Partial(yhat, individual, target, self.scale, self.oob, n, quartiles, notes)


def compute_quantiles(
    values: np.ndarray, probabilities: list[float], weights: np.ndarray | None
) -> np.ndarray:
    """Return interpolated quantiles or, with `weights`, those of the weighted distribution."""
    if weights is None:
        return np.quantile(values, probabilities)
    order = np.argsort(values)
    cdf = np.cumsum(weights[order])
    return values[order[np.searchsorted(cdf, np.multiply(probabilities, cdf[-1]))]]


def is_in_sample(forest: Ensemble, design: Design) -> bool:
    """Return whether new rows include training rows. They need not have the response."""
    if not forest.has_predictors:
        return False
    if count_training_rows(forest.rows, design):
        return True
    # Labels are matched by hash, as pandas cannot look up every index type in every other.
    known, labels = (pd.util.hash_pandas_object(i) for i in (forest.rows.index, design.index))
    known_labels, first_rows = np.unique(known.to_numpy(), return_index=True)
    matches = pd.Index(known_labels).get_indexer(pd.Index(labels.to_numpy()))
    rows, new_rows = first_rows[matches[matches >= 0]], np.flatnonzero(matches >= 0)
    pairs = zip(forest.rows.x, design.x, strict=True)
    return len(rows) > 0 and all(np.array_equal(a[rows], b[new_rows], True) for a, b in pairs)


def decode_values(forest: Ensemble, column: int, values: np.ndarray) -> pd.Index:
    """Decode values of `column` to their original type, in an index named after the predictor."""
    return pd.Index(forest.schema.decode(values[np.newaxis], columns=[column]).iloc[:, 0])


def get_class_index(forest: Ensemble, target: Hashable | None) -> int:
    if target is None:
        return forest.positive_class
    return forest.classes.index(check_choice(target, "The class", forest.classes))


def _encode_values(forest: Ensemble, column: int, values: object) -> np.ndarray:
    encoded = forest.schema.encode_values(column, values)
    if not len(encoded) or np.isnan(encoded).any():
        name = forest.schema.names[column]
        raise ValueError(f"Give one or more values for {name!r}, with none missing.")
    return encoded


def _as_list(value: object) -> list:
    if isinstance(value, Iterable) and pd.api.types.is_list_like(value):
        return list(value)
    return [] if value is None else [value]


def _resolve_fixed_values(
    forest: Ensemble, column: int, names: object, values: object
) -> dict[int, float]:
    """Map the column of each predictor in `names` to its encoded value."""
    columns, values = list(map(forest.schema.get_position, _as_list(names))), _as_list(values)
    if len(columns) != len(values) or len({column, *columns}) <= len(columns):
        raise ValueError(
            "partial_xvar2 must name other predictors, each once, and partial_values2 must have "
            "one value for each. For several values of one, call partial for each value."
        )
    return {j: _encode_values(forest, j, [values[i]])[0] for i, j in enumerate(columns)}
