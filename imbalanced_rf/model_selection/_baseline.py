"""The logistic regression baseline. Only `imbalanced_rf.sklearn` imports this module."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, validate_data

from ..preprocessing import TableLike, as_frame
from ..utils._param_validation import check_weights

_MAX_DENSE_LEVELS = 100  # With more levels in total, the design matrix is sparse.
_NUMERIC_KINDS = "biufmM"


class TableEncoder(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Encodes a table as standardised numbers, missing-value indicators and level indicators."""

    def fit(self, X: TableLike, y: object = None) -> Self:
        frame = self._read_frame(X, reset=True).infer_objects()
        self.is_numeric_ = np.array([dtype.kind in _NUMERIC_KINDS for dtype in frame.dtypes])
        self.levels_ = [
            pd.Index(column.dropna().unique().tolist(), dtype=object, tupleize_cols=False)
            for _, column in frame.loc[:, ~self.is_numeric_].items()
        ]
        numbers = _read_numbers(frame.loc[:, self.is_numeric_])
        finite = np.where(np.isfinite(numbers), numbers, np.nan)
        finite[:, np.isnan(finite).all(axis=0)] = 0
        self.min_, self.max_ = np.fmin.reduce(finite), np.fmax.reduce(finite)
        self.median_ = np.nanmedian(finite, axis=0) if finite.size else self.min_
        self.has_missing_ = np.isnan(numbers).any(axis=0)
        # The range is divided out first, as the squares of large values overflow.
        ranges = np.where(self.max_ > self.min_, self.max_ - self.min_, 1)
        scaled = (self._fill_numbers(numbers) - self.min_) / ranges
        self.mean_ = self.min_ + ranges * scaled.mean(axis=0)
        self.scale_ = np.where(self.max_ > self.min_, ranges * scaled.std(axis=0), np.inf)
        return self

    def transform(self, X: TableLike) -> np.ndarray | sparse.csr_matrix:
        check_is_fitted(self)
        frame = self._read_frame(X, reset=False)
        numbers = _read_numbers(frame.loc[:, self.is_numeric_])
        standardized = (self._fill_numbers(numbers) - self.mean_) / self.scale_
        blocks = [standardized, np.isnan(numbers[:, self.has_missing_])]
        factors = frame.loc[:, ~self.is_numeric_].items()
        is_sparse = sum(map(len, self.levels_)) > _MAX_DENSE_LEVELS
        for levels, (_, column) in zip(self.levels_, factors, strict=True):
            codes, labels = pd.factorize(column)
            # Missing values get the last column. An unseen level gets none, so it has no effect.
            known = levels.get_indexer(pd.Index(labels.tolist(), dtype=object, tupleize_cols=False))
            codes = np.append(known, len(levels))[codes]
            if is_sparse:
                rows, shape = np.flatnonzero(codes >= 0), (len(codes), len(levels) + 1)
                blocks.append(sparse.csr_matrix((np.ones(len(rows)), (rows, codes[rows])), shape))
            else:
                blocks.append(codes[:, np.newaxis] == np.arange(len(levels) + 1))
        return sparse.hstack(blocks, "csr", np.float64) if is_sparse else np.hstack(blocks)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Name each column of the output, and so each coefficient of the regression."""
        default = [f"x{j}" for j in range(self.n_features_in_)]
        names = np.array(getattr(self, "feature_names_in_", default), object)
        numeric = names[self.is_numeric_]
        output = [*numeric, *(f"{name} missing" for name in numeric[self.has_missing_])]
        for name, levels in zip(names[~self.is_numeric_], self.levels_, strict=True):
            output += [*(f"{name}={level}" for level in levels), f"{name} missing"]
        return np.array(output, object)

    def _read_frame(self, X: TableLike, reset: bool) -> pd.DataFrame:
        frame = as_frame(X)
        checked = frame if hasattr(X, "columns") else frame.to_numpy()
        validate_data(self, checked, reset=reset, skip_check_array=True)
        return frame

    def _fill_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Replace NaN by the median, and an infinite value by the end of the finite range."""
        bounded = np.where(np.isinf(numbers), numbers.clip(self.min_, self.max_), numbers)
        return np.where(np.isnan(bounded), self.median_, bounded)


def _read_numbers(frame: pd.DataFrame) -> np.ndarray:
    """Convert the columns to floats, with dates and durations in seconds."""
    frame = frame.copy(deep=False)
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind in "mM":
            column = frame.iloc[:, j]
            if dtype.kind == "M":
                column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
            frame.isetitem(j, column.dt.total_seconds())
    return frame.to_numpy(np.float64, na_value=np.nan)


class RelativeWeightLogisticRegression(LogisticRegression):
    """A logistic regression whose penalty does not depend on the unit of `sample_weight`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        if sample_weight is not None:
            weights = check_weights(sample_weight, "sample_weight")
            codes = np.unique(y, return_inverse=True)[1].ravel()
            totals = np.bincount(codes, weights)
            # The lightest class limits the information, so its rows get a mean weight of 1.
            lightest = np.where(totals > 0, totals, np.inf).argmin()
            sample_weight = weights / weights[(codes == lightest) & (weights > 0)].mean()
        return super().fit(X, y, sample_weight)


def make_logistic_baseline() -> Pipeline:
    """Make a logistic regression that accepts factors, dates and missing values, for `compare`.

    Numbers and dates are standardised. A missing one becomes the median and sets an indicator, and
    an infinite one becomes the nearest finite training value. Each level of a factor has an
    indicator, as has a missing level, and an unseen level has no effect. There are only main
    effects, with a ridge penalty (``C=1``), so that wide or separable data can be fitted.

    Returns
    -------
    Pipeline
        Unfitted, with the steps ``"encoder"`` and ``"logisticregression"``.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> from imbalanced_rf.sklearn import make_logistic_baseline
    >>> breast = irf.load_breast().dropna()
    >>> fit = irf.imbalanced("status ~ .", breast[::2], ntree=100)
    >>> models = {"forest": fit, "logistic": make_logistic_baseline()}
    >>> irf.compare(models, breast[1::2]).table.index.tolist()
    ['forest', 'logistic']
    """
    # The default tol is on the mean gradient, which is small from the start if events are rare.
    regression = RelativeWeightLogisticRegression(tol=1e-6, max_iter=10_000)
    return Pipeline([("encoder", TableEncoder()), ("logisticregression", regression)])
