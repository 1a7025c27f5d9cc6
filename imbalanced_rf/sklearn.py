"""`imbalanced` as a classifier, and a logistic baseline. They need scikit-learn 1.6 or later."""

from collections.abc import Hashable
from inspect import Parameter, Signature
from typing import Literal, Self, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .ensemble._params import (
    DEFAULTS,
    MethodOptions,
    OptionValues,
    TreeOptions,
    check_option_names,
    validate_param,
)
from .ensemble._training_data import ExternalArray
from .forest._api import imbalanced, rfsrc, rfsrc_fast
from .forest._forest import Forest
from .forest._prediction import Prediction
from .inspection._vimp import vimp
from .metrics._threshold_selection import RATE_NAMES
from .model_selection._baseline import make_logistic_baseline
from .model_selection._calibration import (
    calibrate,
    check_default_event,
    parse_criterion,
    resolve_event,
    set_threshold,
)
from .model_selection._search import tune
from .preprocessing import (
    TableLike,
    as_array,
    as_frame,
    is_identifier_name,
    merge_label_variants,
    quote_name,
    sort_categories,
)
from .utils._messages import format_list
from .utils._param_validation import check_bool, check_choice, check_weights

__all__ = ["ImbalancedForestClassifier", "make_logistic_baseline"]


class _SearchOptions(TypedDict, total=False):
    """The options that only `tune` has."""

    shrinkage: float | list[float] | None
    ntree_try: int | None


class _ThresholdOptions(TypedDict, total=False):
    """The criteria of `set_threshold`."""

    threshold: float | Literal["prevalence"] | None
    sens: float | None
    spec: float | None
    prec: float | None
    alert_rate: float | None
    cost: float | None
    measure: str | None


class EstimatorOptions(TreeOptions, MethodOptions, _SearchOptions, _ThresholdOptions, total=False):
    tune: bool
    calibrate: bool
    positive: Hashable | None
    random_state: int | np.random.RandomState | None


_DEFAULTS = dict.fromkeys(["ntree", *EstimatorOptions.__annotations__])
_DEFAULTS |= DEFAULTS["imbalanced"] | {"na_action": "na.impute", "tune": False, "calibrate": False}
_DEFAULTS["splitrule"] = None  # So that `tune` can tell whether the user set it.


def _make_signature() -> Signature:
    """Make the signature of the constructor, in which only `ntree` may be positional."""
    kind, keyword = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    ntree, *options = (Parameter(name, keyword, default=_DEFAULTS[name]) for name in _DEFAULTS)
    return Signature([Parameter("self", kind), ntree.replace(kind=kind), *options])


class ImbalancedForestClassifier(ClassifierMixin, BaseEstimator):
    """A random forest for rare classes, with optional tuning, calibration and threshold.

    It takes arrays of numbers, and data frames with factors, dates and missing values.
    `predict` applies the forest's threshold, which for RFQ is the training prevalence, so it
    need not return the class with the larger probability.

    Parameters
    ----------
    ntree, method, splitrule, mtry, nodesize, nodedepth, nsplit, samptype, sampsize, xvar_wt
        As in `imbalanced`.
    always_split, ratio, fast, importance, perf_type, block_size
        As in `imbalanced`. With more than two classes, "rfq" gives the class with the largest
        probability / prevalence, and "standard" that with the largest probability.
    tune : bool
        Search the settings, and calibrate, as `tune` does. `splitrule`, `nsplit`, `mtry`,
        `nodesize` and `shrinkage` are then each fixed by a value, or tried over a list.
    shrinkage, ntree_try
        As in `tune`. They require ``tune=True``.
    calibrate : bool
        Calibrate the probabilities, as `calibrate` does.
    threshold, sens, spec, prec, alert_rate, cost, measure
        At most one of these, to select the threshold as `set_threshold` does.
    positive : label, optional
        The event, to which those refer. By default the minority class. A rate or a cost needs it
        if the classes are nearly balanced or the rarer is labelled 0, False or "no".
    na_action : {"na.impute", "na.omit"}
        Whether incomplete rows take part in the fit. They are always predicted.
    random_state : int or RandomState, optional
        An int gives the forest that `imbalanced` grows from that ``seed``.
    n_jobs : int, optional
        The number of threads. By default, all cores.

    Attributes
    ----------
    forest_ : Forest
        The fit, for printing, saving and the package's other functions.
    classes_ : ndarray
        The labels, sorted as by ``np.unique``.
    positive_, minority_
        The label of the event, and that of the rarest class. They differ only by `positive`.
    threshold_ : float or None
        `predict` gives `positive_` when its probability reaches this. None unless two classes.
    oob_decision_function_ : ndarray, shape (rows, classes)
        The out-of-bag probabilities, with NaN for a row that has none.
    feature_importances_ : ndarray
        Each predictor's increase in error, or 0 where that is negative. Without `importance`, it
        is computed on first use.
    n_features_in_, feature_names_in_
        As in any estimator.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> from imbalanced_rf.sklearn import ImbalancedForestClassifier
    >>> X = irf.load_breast()
    >>> y = X.pop("status")
    >>> model = ImbalancedForestClassifier(ntree=100, random_state=1).fit(X, y)
    >>> model.positive_, round(model.threshold_, 3), model.predict_proba(X).shape
    ('R', 0.237, (198, 2))
    """

    def __init__(self, ntree: int = 3000, **options: Unpack[EstimatorOptions]) -> None:
        check_option_names(type(self).__name__, options, _DEFAULTS)
        for name, value in {**_DEFAULTS, "ntree": ntree, **options}.items():
            setattr(self, name, value)

    # scikit-learn reads an estimator's parameters from this signature.
    __init__.__signature__ = _make_signature()  # type: ignore[attr-defined]

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Grow the forest. Rows are matched by position, not by index.

        Parameters
        ----------
        X : array or DataFrame, shape (rows, predictors)
        y : array, shape (rows,)
        sample_weight : array, optional
            Each row's relative sampling probability: ``case_wt`` in `imbalanced`. A row of weight
            0 is left out.
        groups : array, optional
            The subject of each row. A subject's rows are all in bag or all out of bag.
        """
        frame = self._as_frame(X, y=y, reset=True)
        labels = _check_labels(y, self._get_binary_params())
        check_consistent_length(frame, labels)
        response = "y"
        while response in frame.columns:
            response += "_"
        # The labels of a factor are not converted, so the forest's classes are those of y.
        factor = as_array(y, "y") if len(getattr(y, "shape", ())) == 1 else labels
        if not isinstance(factor, pd.Categorical):
            factor = sort_categories(pd.Categorical(labels))

        options, rows = self._get_options(), np.arange(len(labels))
        seed = options.pop("random_state")
        options["seed"] = seed.randint(2**31 - 1) if hasattr(seed, "randint") else seed
        if sample_weight is not None:
            weights = check_weights(sample_weight, "sample_weight")
            if weights.shape != labels.shape:
                raise ValueError(f"sample_weight must have the shape of y, {labels.shape}.")
            rows = np.flatnonzero(weights)
            options["case_wt"] = ExternalArray(weights[rows])
        if groups is not None:
            check_consistent_length(labels, groups)
            options["groups"] = ExternalArray(np.asarray(groups)[rows])
        data = pd.concat([frame.reset_index(drop=True), pd.Series(factor, name=response)], axis=1)
        classes, counts = np.unique(labels[rows], return_counts=True)
        if len(rows) < len(labels):
            if len(classes) < 2:
                raise ValueError("sample_weight is zero for all rows but those of one class.")
            data = data.iloc[rows]
        _check_event(options, classes.tolist(), counts)
        # Every column of X is a predictor, so one named like an identifier is listed explicitly.
        explicit = [quote_name(name) for name in frame.columns if is_identifier_name(name)]
        formula = " + ".join([f"{response} ~ .", *explicit])
        forest = _fit_forest(formula, data, options, len(classes))

        self.forest_, self.classes_, self._columns = forest, np.unique(labels), frame.columns
        self.positive_, self.minority_ = forest.positive, forest.minority
        self.threshold_ = forest.threshold
        self._cache: dict[str, pd.DataFrame] = {}
        self.oob_decision_function_ = np.full((len(labels), len(self.classes_)), np.nan)
        if (oob := forest.predicted_oob) is not None:
            self.oob_decision_function_[oob.index] = self._order_columns(oob.to_numpy())
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the class of each row, at the forest's threshold."""
        codes = self._predict(X)._outcome.labels
        return self.classes_[self._class_indices[codes]]

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict the probabilities of each row, with a column for each of `classes_`."""
        return self._order_columns(self._predict(X)._outcome.probabilities)

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        importance = self.forest_.importance
        if importance is None:
            if not self._cache:
                self._cache["importance"] = vimp(self.forest_).importance
            importance = self._cache["importance"]
        # The forest ignores an empty column without a header.
        values = np.zeros(len(self._columns))
        used = self._columns.to_flat_index().get_indexer(self.forest_.forest.names)
        # Selectors rank by absolute value, which would favour a negative importance.
        values[used] = np.fmax(importance.to_numpy()[:, 0], 0)
        return values

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self._get_binary_params()
        tags.input_tags.allow_nan = True
        return tags

    def _get_options(self) -> OptionValues:
        """Return this class's parameters. In a subclass, `get_params` has those of its own."""
        return {name: getattr(self, name, default) for name, default in _DEFAULTS.items()}

    def _get_binary_params(self) -> list[str]:
        """List, as ``name=value``, the parameters that are set and require two classes."""
        params = self._get_options()
        names = ("ratio", "positive", *_ThresholdOptions.__annotations__)
        is_set = {name: params[name] is not None for name in names}
        is_set["threshold"] &= not isinstance(params["threshold"], str)
        is_set["method"] = str(params["method"]) == "brf"
        is_set |= {name: params[name] not in (False, None) for name in ("tune", "calibrate")}
        return [f"{name}={params[name]!r}" for name in is_set if is_set[name]]

    @property
    def _class_indices(self) -> np.ndarray:
        """The index in `classes_` of each class of the forest, which sorts text in its own way."""
        return np.array(list(map(self.classes_.tolist().index, self.forest_.classes)))

    def _order_columns(self, proba: np.ndarray) -> np.ndarray:
        """Return a column for each of `classes_`, which is 0 for a class that had no weight."""
        ordered = np.zeros((len(proba), len(self.classes_)))
        ordered[:, self._class_indices] = proba
        return ordered

    def _predict(self, X: TableLike) -> Prediction:
        # scikit-learn's checks cost more than predicting a row, so they run only if they can fail.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if not (isinstance(X, pd.DataFrame) and X.columns.equals(self._columns)):
            X = self._as_frame(X, reset=False).copy(deep=False)
            # The names are checked. If either side has none, columns match by position.
            X.columns = self._columns
        return self.forest_.predict(X, na_action="na.impute", n_jobs=self.n_jobs)

    def _as_frame(self, X: TableLike, **checks: object) -> pd.DataFrame:
        if hasattr(X, "columns"):
            X = as_frame(X)
        else:
            X = check_array(X, dtype=np.float64, ensure_all_finite=False, estimator=self)
        validate_data(self, X, skip_check_array=True, **checks)
        return X if isinstance(X, pd.DataFrame) else as_frame(X)


def _check_event(options: OptionValues, classes: list[Hashable], counts: np.ndarray) -> None:
    """Raise ValueError if `positive` is not a class, or if it is needed and not set."""
    names = [name for name in (*RATE_NAMES, "cost") if options[name] is not None]
    if options["positive"] is not None:
        check_choice(options["positive"], "positive", classes)
    elif len(names) == 1 and len(classes) == 2:
        check_default_event(classes, counts, names[0])


def _fit_forest(formula: str, data: pd.DataFrame, options: OptionValues, n_classes: int) -> Forest:
    """Tune, grow, calibrate and set the threshold, as the estimator's parameters specify."""
    do_tune, do_calibrate = (check_bool(options.pop(name), name) for name in ("tune", "calibrate"))
    criterion = {name: options.pop(name) for name in _ThresholdOptions.__annotations__}
    if has_criterion := any(value is not None for value in criterion.values()):
        parse_criterion(**criterion)  # Validate it before any tree is grown.
    positive = options.pop("positive")
    options = {name: value for name, value in options.items() if value is not None}
    if do_tune:
        forest = tune(formula, data, **options).rf
    elif unused := [name for name in _SearchOptions.__annotations__ if name in options]:
        raise ValueError(f"{unused[0]} is an option of the search, so it needs tune=True.")
    elif n_classes > 2:
        options = DEFAULTS["imbalanced"] | options
        method, fast = (validate_param(name, options.pop(name)) for name in ("method", "fast"))
        forest = (rfsrc_fast if fast else rfsrc)(formula, data, **options)
        if method == "rfq" and not has_criterion:
            forest = set_threshold(forest, "prevalence")
    else:
        forest = imbalanced(formula, data, **options)
        forest = calibrate(forest) if do_calibrate else forest
    if positive is not None:
        forest = Forest(resolve_event(forest.forest, positive))
    return set_threshold(forest, **criterion) if has_criterion else forest


def _check_labels(y: ArrayLike, binary_params: list[str]) -> np.ndarray:
    labels = column_or_1d(y, warn=True)
    if (missing := pd.isna(labels)).any():
        raise ValueError(f"y is missing (NaN) in {missing.sum():,} rows. Drop those rows.")
    check_classification_targets(labels)
    classes = pd.unique(labels)
    summary = f"y has {len(classes)} classes: {format_list(classes)}."
    # Merged labels would not equal the y that a scorer compares the predictions with.
    may_merge = len(classes) > 2 and not isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    if may_merge and pd.Series(merge_label_variants(classes, "y")).nunique() < len(classes):
        raise ValueError(
            f"{summary} scikit-learn compares labels exactly, so give each class one spelling, as "
            "with y.str.strip().str.lower(), and drop the rows that have no label. If they are "
            'all classes, use .astype("category").'
        )
    if len(classes) > 2 and binary_params:
        raise ValueError(
            f"Only binary classification is supported. That is due to {binary_params[0]}, and "
            f"{summary} Omit that parameter, merge some classes, or use OneVsRestClassifier."
        )
    return labels
