"""Encoding of new data, and its prediction. All new rows reach the trees through here."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..preprocessing import (
    TEXT_RANK_HINT,
    Design,
    TableLike,
    as_frame,
    find_column,
    merge_label_variants,
)
from ..tree import Outcome, Table, make_table, sum_votes
from ..utils._messages import emit_warning, format_list
from ._base import DATA_HINT, Ensemble, make_missing_component_error
from ._params import validate_param
from ._training_data import TrainingData


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """Encoded rows for a forest to work on: new rows or its training rows."""

    design: Design
    _table: Table | None
    is_usable: np.ndarray  # bool (n,): False for a row omitted for missing values.
    impute: bool = False
    groups: np.ndarray | None = None

    @property
    def table(self) -> Table:
        if self._table is None:
            raise make_missing_component_error("the predictors of the training rows", DATA_HINT)
        return self._table

    def select_scorable(self) -> Design:
        """Return the usable rows that have a response, on which importance is computed."""
        design = self.design
        if design.y is None or not (rows := np.flatnonzero(self.is_usable & (design.y >= 0))).size:
            raise ValueError(
                "Importance on newdata needs rows with the predictors and the response."
            )
        x, y = design.x.take(rows, axis=1), design.y[rows]
        return replace(design, x=x, y=y, index=design.index[rows], kept_rows=design.kept_rows[rows])


def prepare_rows(
    forest: Ensemble, newdata: TableLike | None, consequence: str, na_action: str | None = None
) -> EncodedRows:
    """Encode `newdata`, or wrap the training rows. `consequence` ends the missing-value warning."""
    impute = validate_param("na_action", na_action or forest.settings.na_action) == "na.impute"
    if newdata is None:
        return wrap_stored_rows(forest, forest.rows)
    frame = as_frame(newdata)
    design = _encode_frame(forest, frame)
    table = make_table(design.x, forest.schema.n_levels)
    has_missing = np.count_nonzero(table.has_missing) > 0
    if forest.r_metadata and impute and has_missing:
        forest.check_node_counts("to route missing values")
    if forest.r_metadata and any(
        n and n in x for x, n in zip(table.x, table.n_levels, strict=True)
    ):
        forest.check_node_counts("to route unseen levels")
    is_usable = _find_usable_rows(table, impute)
    if not impute and has_missing:
        emit_warning(
            f"{(~is_usable).sum():,} of {len(is_usable):,} rows have missing values, in "
            f"{format_list(forest.names[table.has_missing])}, and {consequence}. "
            'With na_action="na.impute" they are used.'
        )
    return EncodedRows(
        design, table, is_usable, impute, _read_groups(frame, forest.settings.group_column)
    )


def _encode_frame(forest: Ensemble, frame: pd.DataFrame) -> Design:
    try:
        return forest.schema.encode(frame)
    except ValueError as error:
        # After x and y, randomForest's file does not distinguish text predictors from numbers.
        is_unverified = forest.r_metadata and forest.settings.breiman and not forest.has_predictors
        if is_unverified and "held numbers in training, but now holds text" in str(error):
            raise ValueError(f"{error} Or was R given text? {TEXT_RANK_HINT}") from None
        raise


def wrap_stored_rows(forest: Ensemble, rows: TrainingData) -> EncodedRows:
    """Wrap rows that the fit stores: its training rows or its test set."""
    n, impute = len(rows.index), forest.settings.na_action == "na.impute"
    design = Design(forest.schema, rows.x, rows.y, rows.index, np.arange(n), n)
    if rows is forest.training:
        table = forest.table if forest.has_predictors else None
        return EncodedRows(design, table, np.ones(n, np.bool_), groups=rows.groups)
    table = make_table(rows.x, forest.schema.n_levels)
    return EncodedRows(design, table, _find_usable_rows(table, impute), impute)


def _find_usable_rows(table: Table, impute: bool) -> np.ndarray:
    is_usable = np.ones(table.x.shape[1], np.bool_)
    for column in [] if impute else table.has_missing.nonzero()[0].tolist():
        is_usable &= ~np.isnan(table.x[column])
    return is_usable


def predict_votes(forest: Ensemble, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's vote sums over all trees, and the number of trees that voted."""
    return sum_votes(table, forest.trees, forest.decision.reference_class, forest.workers)


def predict_encoded(forest: Ensemble, x: np.ndarray) -> Outcome:
    """Predict rows that were encoded together with the training rows, such as a test fold."""
    return forest.predict_from_votes(*predict_votes(forest, make_table(x, forest.schema.n_levels)))


def _read_groups(frame: pd.DataFrame, column: str | None) -> np.ndarray | None:
    if column is None or (name := find_column(column, frame)) is None:
        return None
    groups, _ = pd.factorize(merge_label_variants(frame[name], f"Column {name!r}"))
    is_missing = groups < 0  # Each such row is its own group.
    groups[is_missing] = groups.max(initial=0) + 1 + np.arange(is_missing.sum())
    return groups


def check_subset(subset: ArrayLike, index: pd.Index) -> np.ndarray:
    """Return `subset` as a mask. A Series is aligned by label, as the fit may have dropped rows."""
    by_label = False
    if isinstance(subset, pd.Series) and (by_label := not subset.index.equals(index)):
        labels: pd.Series = subset
        if labels.index.is_unique and index.isin(labels.index).all():
            subset, by_label = labels.reindex(index), False
    mask = np.asarray(subset)
    if by_label or mask.dtype != np.bool_ or mask.shape != index.shape:
        raise ValueError(
            f"subset must be True or False for each of the {len(index):,} rows, "
            'as in fit.xvar["age"] > 50.'
        )
    return mask
