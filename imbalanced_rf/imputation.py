"""Imputes missing values before a fit, as randomForest does."""

from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd

from .ensemble._attributes import get_level_counts, make_training_leaf_index
from .ensemble._fit import grow_ensemble
from .ensemble._fit_spec import make_fit_spec
from .ensemble._params import ACCEPTED_OPTIONS, BreimanOptions, check_option_names
from .ensemble._training_data import join_response
from .preprocessing import InputTable, Schema, TableLike, as_frame, encode_table
from .tree import fill_by_proximity, fill_median_or_mode
from .utils._messages import format_list
from .utils._param_validation import check_integer


def na_roughfix(data: TableLike | pd.Series) -> pd.DataFrame | pd.Series | np.ndarray:
    """Replace missing values by the column's median or, for a factor, its most frequent level.

    Parameters
    ----------
    data : DataFrame, Series or array
        Text, booleans and ordered factors count as factors. Of tied levels, the first wins.
        Text is parsed as in a fit, so a token such as "?" is a missing value.

    Returns
    -------
    DataFrame, Series or array
        A copy with the same dtypes, except that an integer column with a fractional median becomes
        float, and text that is imputed as numbers or dates is converted to those.

    Examples
    --------
    >>> import pandas as pd, imbalanced_rf as irf
    >>> irf.na_roughfix(pd.DataFrame({"dose": [1, None, 2, 9], "arm": ["a", "b", "b", None]}))
       dose arm
    0   1.0   a
    1   2.0   b
    2   2.0   b
    3   9.0   b
    """
    if isinstance(data, pd.Series):
        return pd.DataFrame(na_roughfix(data.to_frame())).iloc[:, 0].rename(data.name)
    if isinstance(data, np.ndarray) and data.ndim in (1, 2):
        return np.array(na_roughfix(pd.DataFrame(data))).reshape(data.shape)
    frame = as_frame(data)
    missing = InputTable(_reset_column_names(frame)).find_missing(list(range(frame.shape[1])))
    indices = np.array(list(missing), np.intp)
    ignored_names = InputTable(frame.iloc[:, indices]).ignored_names
    indices = indices[~frame.columns[indices].isin(ignored_names)]
    if not len(indices):
        return frame.copy()
    design = encode_table(frame.iloc[:, indices])
    filled = _impute_median_or_mode(design.schema, design.x)
    return _decode_into_frame(frame, indices, design.schema, design.x, filled)


def rf_impute(
    formula: str | TableLike,
    data: TableLike,
    iter: int = 5,
    ntree: int = 300,
    **options: Unpack[BreimanOptions],
) -> pd.DataFrame:
    """Impute the predictors from similar rows, by the proximities of `random_forest`.

    It starts from `na_roughfix`. Each iteration grows a forest, then gives each missing number
    the proximity-weighted mean of the observed ones, and each missing level the level with the
    highest mean proximity.

    Proximities are out of bag, so a row's own label does not affect its imputed values. With
    ``oob_prox=False`` it does, and the out-of-bag error of a forest grown on them is too low.

    Parameters
    ----------
    formula : str
        With ``"~ ."`` the forests are unsupervised.
    data : DataFrame
        The response must be complete. As in R, the first two arguments can also be the predictors
        and the classes, which are returned as a column ``y``.
    iter, ntree : int
        The number of iterations, and the number of trees in each.
    **options
        As in `random_forest`.

    Returns
    -------
    DataFrame
        A copy of `data`, in which the formula's predictors are complete.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> filled = irf.rf_impute("status ~ .", irf.load_breast(), iter=2, ntree=100, seed=1)
    >>> filled.shape, int(filled.isna().sum().sum())
    ((198, 33), 0)
    """
    check_option_names("rf_impute", options, ["iter", *ACCEPTED_OPTIONS["random_forest"]])
    if not isinstance(formula, str):
        formula, data = join_response(formula, data)
    n_iterations, frame = check_integer(iter, "iter", 1), as_frame(data)
    fixed = {"na_action": "na.impute", "proximity": options.get("proximity") or True}
    spec = make_fit_spec("random_forest", formula, frame, {"ntree": ntree, **options, **fixed})
    schema, x = spec.schema, spec.training.x
    if n_unlabeled := len(frame) - x.shape[1]:
        raise ValueError(
            f"The response {schema.response!r} is missing in {n_unlabeled:,} rows, and rf_impute "
            'needs it. Drop those rows, or use the formula "~ ." to impute without a response.'
        )
    incomplete = np.isnan(x).any(axis=1)
    if not incomplete.any():
        return frame.copy()
    for j, variable in schema.variables.items():
        if incomplete[j] and variable.expression[0] != "column":
            raise ValueError(
                f"{variable.name!r} has missing values, but is not a column that could hold the "
                "imputed values. Compute it as a column first, or impute its input columns."
            )

    filled, n_levels = _impute_median_or_mode(schema, x), get_level_counts(schema)
    for iteration in range(n_iterations):
        filled_spec = replace(spec, training=replace(spec.training, x=filled))
        forest = grow_ensemble(filled_spec, iteration * spec.settings.ntree, compute_votes=False)
        index = make_training_leaf_index(forest, str(spec.settings.proximity))
        del forest  # The forest and the index are large, so each is freed after its last use.
        fill_by_proximity(index, x, n_levels, filled, spec.workers)
        del index
    index_by_name = {name: index for index, name in enumerate(frame.columns)}
    indices = np.array([index_by_name.get(name, -1) for name in schema.names])
    return _decode_into_frame(frame, indices, schema, x, filled)


def _impute_median_or_mode(schema: Schema, x: np.ndarray) -> np.ndarray:
    if len(empty := np.flatnonzero(np.isnan(x).all(axis=1))):
        raise ValueError(
            f"Every value of {format_list(schema.names[j] for j in empty)} is missing, so there is "
            "nothing to impute it from. Drop that column."
        )
    filled = x.copy()
    fill_median_or_mode(filled, get_level_counts(schema), x)
    return filled


def _decode_into_frame(
    frame: pd.DataFrame, indices: np.ndarray, schema: Schema, x: np.ndarray, filled: np.ndarray
) -> pd.DataFrame:
    """Return a copy of `frame`, with the decoded values of `filled` where `x` is NaN.

    `indices` gives the index in `frame` of each column of `x`.
    """
    missing = np.isnan(x)
    columns = np.flatnonzero(missing.any(axis=1))
    indices = indices[columns]
    dtypes = frame.dtypes.to_numpy()[indices]
    parts, is_float = [], np.zeros(len(columns), np.bool_)
    for dtype in (np.float64, np.float32):  # In bulk, as there may be thousands of columns.
        has_dtype = np.array([other == dtype for other in dtypes])
        values = filled[columns[has_dtype]].astype(dtype, copy=False).T
        parts.append(pd.DataFrame(values, columns=indices[has_dtype], copy=False))
        is_float |= has_dtype
    rows, other_columns = pd.RangeIndex(len(frame)), {}
    table = InputTable(unnamed := _reset_column_names(frame))
    for j, index in zip(columns[~is_float], indices[~is_float], strict=True):
        if levels := schema.get_levels(j):
            array = table.get_array(index).take(_find_source_rows(x[j], filled[j], len(levels)))
            other_columns[index] = pd.Series(array, rows, array.dtype, copy=False)
        elif table.read(index).kind == "text":
            other_columns[index] = schema.decode(filled[[j]], rows, [j]).iloc[:, 0]
        else:
            decoded = schema.decode(filled[[j]][:, missing[j]], None, [j])
            other_columns[index] = _fill_column(frame.iloc[:, index], missing[j], decoded)
    parts.append(pd.DataFrame(other_columns, copy=False))
    complete = unnamed.iloc[:, np.setdiff1d(np.arange(frame.shape[1]), indices)]
    result = pd.concat([complete.reset_index(drop=True), *parts], axis=1).sort_index(axis=1)
    result.index, result.columns, result.attrs = frame.index, frame.columns, frame.attrs
    return result


def _reset_column_names(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(range(frame.shape[1]), axis=1)  # Column names may be duplicated.


def _find_source_rows(codes: np.ndarray, filled: np.ndarray, n_levels: int) -> np.ndarray:
    """Map each missing row to a row with its imputed level, and each other row to itself.

    Copying rows works for every dtype.
    """
    missing, rows = np.isnan(codes), np.arange(len(codes))
    row_by_level = np.zeros(n_levels, np.intp)
    row_by_level[codes[~missing].astype(np.intp)] = rows[~missing]
    rows[missing] = row_by_level[filled[missing].astype(np.intp)]
    return rows


def _fill_column(column: pd.Series, missing: np.ndarray, decoded: pd.DataFrame) -> pd.Series:
    """Return `column` with `decoded` at the `missing` rows, in the same dtype if possible."""
    values, dtype = decoded.iloc[:, 0], column.dtype
    if dtype.kind in "iu" and (values % 1).any():
        dtype = pd.Float64Dtype()
    kind = pd.api.types.infer_dtype(column) if pd.api.types.is_object_dtype(dtype) else None
    if kind == "date":
        values = values.dt.date
    elif kind == "time":
        values = (pd.Timestamp(0) + values).dt.time
    filled = column.astype(dtype).reset_index(drop=True).copy()
    filled.iloc[np.flatnonzero(missing)] = values.astype(dtype).array
    return filled
