"""The fitted forest, as R's list of components."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from ..ensemble._attributes import (
    VimpMethod,
    compute_importance,
    compute_membership,
    compute_oob_error_curve,
    compute_proximity_within,
    compute_training_proximity,
    get_inbag_counts,
    get_split_counts,
    impute_rows,
)
from ..ensemble._base import Ensemble, Vimp, set_cutoff, set_perf_type
from ..ensemble._fit import recompute_votes, select_trees
from ..ensemble._params import (
    ByLabel,
    ImportanceKind,
    NaAction,
    PerfType,
    resolve_importance_kind,
    validate_param,
)
from ..ensemble._predict import prepare_rows, wrap_stored_rows
from ..ensemble._standard_errors import HalfSampleForests, grow_half_sample_forests
from ..ensemble._training_data import align_to_training_rows
from ..metrics._evaluation import IN_SAMPLE, OUT_OF_BAG, Evaluation, ScorableResult
from ..metrics._ranking import make_confusion_table
from ..persistence._serialization import read_ensemble, write_ensemble
from ..preprocessing import TableLike
from ..tree import MAX_TREES, count_leaves
from ..utils._param_validation import (
    check_bool,
    check_choice,
    check_class_weights,
    check_integer,
    match_option,
)
from ..utils._plotting import Panels
from ..utils._r_aliases import wrap_with_r_aliases
from ..utils._summary import ReportTable, Summary, SummaryMixin
from ._lazy_attributes import compute_attribute, get_cache, get_picklable_state, make_lazy_field
from ._prediction import (
    Prediction,
    add_cv_metrics,
    add_tree_outputs,
    decode_training_predictor,
    get_default_cv_run,
    make_cv_evaluation,
    make_evaluation,
    predict_rows,
)
from ._report import make_performance_table
from ._summary import make_forest_summary, plot_forest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PredictionType = Literal["response", "class", "prob", "vote"]
_PREDICTION_TYPES: list[PredictionType | None] = [None, "response", "class", "prob", "vote"]


_Other = TypeVar("_Other")


def predict(
    fit: Fit,
    newdata: TableLike | None = None,
    type: PredictionType | None = None,
    *,
    se: bool = False,
    cutoff: ByLabel | None = None,
    na_action: NaAction | None = None,
    norm_votes: bool = True,
    predict_all: bool = False,
    nodes: bool = False,
    proximity: bool | Literal["all"] = False,
    importance: bool | ImportanceKind = False,
    block_size: int | None = None,
    perf_type: PerfType | None = None,
    get_tree: int | Sequence[int] | None = None,
    n_jobs: int | None = None,
) -> Any:
    """Predict new rows or, without `newdata`, give the out-of-bag results.

    Parameters
    ----------
    fit : Forest
    newdata : DataFrame, optional
        Columns are matched by name, and levels by label. The response is optional.
    type : {"response", "prob", "vote"}, optional
        Return just the labels, the probabilities or the votes, as randomForest does. "class"
        means "response".
    se : bool
        Add ``se`` and ``confint()``: how much each probability would vary over repeated studies.
        The first call on a fit grows small forests on halves of its rows, and later calls reuse
        them. It needs `newdata`.
    cutoff : list or dict, optional
        Label by the largest probability / cutoff, instead of the fit's own rule.
    na_action : {"na.omit", "na.impute"}, optional
        Whether a row with a missing predictor gets missing results or is predicted all the
        same. The default is the fit's.
    norm_votes : bool
        Give votes as fractions, not counts.
    predict_all, nodes, proximity : bool
        Also give each tree's class, each tree's leaf, and the proximities among the rows.
    importance : bool or str
        Also measure importance on these rows, as `vimp` does.
    block_size, perf_type : optional
        The trees in each block of that and of ``err_rate``, and their error. By default 10 trees
        with importance and otherwise all, and the fit's error. ``importance=True`` scores single
        trees.
    get_tree : int or list of int, optional
        Use these trees alone, counted from 1.
    n_jobs : int, optional
        The number of threads. The default is the fit's.

    Returns
    -------
    Prediction, Series or DataFrame
        A Series or DataFrame if `type` is given and nothing further is asked for.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> breast = irf.load_breast().dropna()
    >>> fit = irf.random_forest("status ~ .", breast, ntree=100, seed=1)
    >>> fit.predict(breast.head(2), type="response").tolist()
    ['N', 'N']
    """
    forest = get_ensemble(fit, n_jobs)
    type = match_option(type, "type", _PREDICTION_TYPES)
    if check_bool(se, "se") and newdata is None:
        raise ValueError("se=True needs newdata, as out-of-bag predictions have no standard error.")
    if cutoff is not None:
        forest = set_cutoff(forest, check_class_weights(cutoff, "cutoff", forest.classes))
    if perf_type is not None:
        forest = set_perf_type(forest, perf_type)
    tree_numbers = None
    if get_tree is not None:
        requested = np.ravel(get_tree).tolist() or [None]
        tree_numbers = pd.Index(
            [check_integer(k, "get_tree", 1, forest.ntree) for k in requested]
        ).unique()
        forest = select_trees(forest, tree_numbers.to_numpy() - 1)
        forest = recompute_votes(forest) if newdata is None else forest
    kind = resolve_importance_kind(importance, forest.settings.perf_type, forest.settings.breiman)
    default_size = 10 if kind and get_tree is None else MAX_TREES
    size = validate_param("block_size", default_size if block_size is None else block_size)
    if newdata is None and not forest.has_predictors:
        rows = wrap_stored_rows(forest, forest.labeled_rows)
    else:
        rows = prepare_rows(forest, newdata, "are not predicted", na_action)
    result = bare_result = predict_rows(forest, rows, newdata is None, size)

    if se:
        half_forests = _get_half_sample_forests(unwrap_fit(fit), n_jobs)
        errors = half_forests.compute_standard_errors(
            forest, rows.table, result._outcome.probabilities
        )
        result = replace(result, _errors=errors)
    if check_bool(predict_all, "predict_all") | check_bool(nodes, "nodes"):
        result = add_tree_outputs(result, predict_all, nodes, tree_numbers)
    if check_choice(proximity, "proximity", [False, True, "all"]):
        result = replace(result, proximity=compute_proximity_within(forest, rows))
    if kind:
        size = size if block_size or isinstance(importance, str) else 1
        method = VimpMethod(kind, forest.settings.perf_type, size)
        scored = None if newdata is None else rows.select_scorable()
        result = replace(result, vimp=compute_importance(forest, method, new=scored))

    if type is None:
        return result
    output = result.class_ if type in ("response", "class") else result.predicted
    if type == "vote" and not check_bool(norm_votes, "norm_votes"):
        # Rounding recovers the integer counts from the fractions.
        output = output.mul(result._n_trees, axis=0).round(8)
    return output if result is bare_result else replace(result, aggregate=output)


def _get_half_sample_forests(fit: Forest, n_jobs: int | None) -> HalfSampleForests:
    cache = get_cache(fit)
    if "halves" not in cache:
        cache["halves"] = grow_half_sample_forests(get_ensemble(fit, n_jobs))
    return cache["halves"]


def _predict_test_rows(forest: Ensemble) -> Prediction | None:
    if forest.test is None:
        return None
    rows = wrap_stored_rows(forest, forest.test)
    result = predict_rows(forest, rows, False, forest.block_size)
    if forest.settings.proximity:
        return replace(result, proximity=compute_proximity_within(forest, rows))
    return result


def _get_setting(name: str, fit: Forest) -> object:
    """Return a setting, or None if R's file does not store it."""
    return getattr(fit.forest.settings, name) if fit.forest.has_setting(name) else None


def _get_row_output(name: str, fit: Forest) -> object:
    """Return a component with a value per training row, or None if it is unavailable."""
    forest, settings = fit.forest, fit.forest.settings
    if (rows := forest.training) is None:
        return None
    outcome_name = "outcome_oob" if name.endswith("_oob") else "outcome"
    match name:
        case "predicted" | "predicted_oob" if outcome := getattr(forest, outcome_name):
            return forest.make_class_frame(outcome.probabilities, rows.index)
        case "class" | "class_oob" if outcome := getattr(forest, outcome_name):
            return forest.make_label_series(outcome.labels, rows.index)
        case "yvar" if forest.schema.outcome:
            return forest.make_label_series(forest.class_codes, rows.index)
        case "xvar" if forest.has_predictors:
            return forest.schema.decode(rows.x, rows.index)
        case "imputed_data" if forest.has_predictors and settings.na_action == "na.impute":
            return impute_rows(forest)
        case "membership" if forest.has_predictors and settings.membership:
            return compute_membership(forest)
        case "inbag" if settings.membership:
            return get_inbag_counts(forest)
        case "proximity" if settings.proximity:
            return compute_training_proximity(forest)
        case "oob_times":
            return forest.oob_times
    return rows.groups if name == "groups" else None


def _get_var_used(fit: Forest) -> object:
    mode = fit.forest.settings.var_used
    return mode and get_split_counts(fit.forest, mode == "by.tree")


def _get_confusion(fit: Forest) -> pd.DataFrame | None:
    metrics = add_cv_metrics(fit.forest).oob_metrics
    return metrics and make_confusion_table(metrics.confusion, fit.classes)


@dataclass(frozen=True, eq=False, repr=False)
class Forest(SummaryMixin, ScorableResult):
    """A fitted forest, as every fitting function returns it.

    The fields are R's components. Those that were not asked for are None. Each is computed on
    first access, and each access returns a copy, so mutating it cannot alter the fit.

    Attributes
    ----------
    predicted, predicted_oob : DataFrame
        Class probabilities from all trees, and from those where the row was out of bag.
    class_, class_oob, yvar : categorical Series
        The labels that these give, and the observed response.
    threshold, positive, minority, classes
        With two classes, a row is labelled `positive` when that probability reaches `threshold`.
        That event is the `minority`, unless `calibrate` or `set_threshold` was given another.
    confusion : DataFrame
        The out-of-bag confusion matrix.
    err_rate : DataFrame
        The out-of-bag error after each block of trees: ``all``, then each class.
    importance : DataFrame
        A row for each predictor, with the same columns. `vimp` holds it with its method.
    xvar, imputed_data : DataFrame
        The predictors, and under ``na.impute`` the incomplete rows filled in.
    leaf_count, membership, inbag, proximity, var_used
        As in randomForestSRC.
    votes, prox, oob_times, local_importance
        As in randomForest: `votes` is `predicted_oob`, and `prox` is `proximity`.
    test : Prediction
        The results on `random_forest`'s ``xtest``.
    n, ntree, mtry, nodesize, nsplit, splitrule, block_size, xvar_names, yvar_names, seed
        Settings of the fit, as are `call`, `method`, `nodedepth`, `perf_type`, `samptype`,
        `sampling`, `groups` and `calibration`. Passing `seed` again repeats the fit.
    forest
        The inner model: the trees, the encoded rows and the settings.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100, seed=1)
    >>> fit.minority, round(fit.threshold, 3), fit.predicted_oob.shape
    ('R', 0.237, (194, 2))
    """

    forest: Ensemble
    predicted: pd.DataFrame | None = make_lazy_field(partial(_get_row_output, "predicted"))
    predicted_oob: pd.DataFrame | None = make_lazy_field(partial(_get_row_output, "predicted_oob"))
    class_: pd.Series | None = make_lazy_field(partial(_get_row_output, "class"))
    class_oob: pd.Series | None = make_lazy_field(partial(_get_row_output, "class_oob"))
    importance: pd.DataFrame | None = make_lazy_field(lambda f: f.vimp and f.vimp.importance)
    local_importance: pd.DataFrame | None = make_lazy_field(lambda f: f.vimp and f.vimp.local)
    vimp: Vimp | None = make_lazy_field("forest.vimp")
    err_rate: pd.DataFrame | None = make_lazy_field(
        lambda f: compute_oob_error_curve(add_cv_metrics(f.forest))
    )
    confusion: pd.DataFrame | None = make_lazy_field(_get_confusion)
    yvar: pd.Series | None = make_lazy_field(partial(_get_row_output, "yvar"))
    xvar: pd.DataFrame | None = make_lazy_field(partial(_get_row_output, "xvar"))
    imputed_data: pd.DataFrame | None = make_lazy_field(partial(_get_row_output, "imputed_data"))
    membership: pd.DataFrame | None = make_lazy_field(partial(_get_row_output, "membership"))
    inbag: pd.DataFrame | None = make_lazy_field(partial(_get_row_output, "inbag"))
    proximity: pd.DataFrame | None = make_lazy_field(partial(_get_row_output, "proximity"))
    var_used: pd.Series | pd.DataFrame | None = make_lazy_field(_get_var_used)
    test: Prediction | None = make_lazy_field(lambda f: _predict_test_rows(f.forest))
    leaf_count: np.ndarray = make_lazy_field(lambda f: count_leaves(f.forest.trees))
    oob_times: np.ndarray | None = make_lazy_field(partial(_get_row_output, "oob_times"))
    groups: np.ndarray | None = make_lazy_field(partial(_get_row_output, "groups"))
    xvar_names: list[Hashable] = make_lazy_field(lambda f: list(f.forest.schema.names))
    yvar_names: Hashable | None = make_lazy_field("forest.schema.response")
    classes: tuple[Hashable, ...] = make_lazy_field("forest.classes")
    minority: Hashable = make_lazy_field("forest.minority")
    positive: Hashable = make_lazy_field("forest.positive_label")
    threshold: float | None = make_lazy_field("forest.threshold")
    rfq: bool = make_lazy_field("forest.rfq")
    calibration: tuple[float, float, float] | None = make_lazy_field("forest.calibration")
    n: int = make_lazy_field("forest.n")
    ntree: int = make_lazy_field("forest.ntree")
    block_size: int = make_lazy_field("forest.block_size")
    sampling: str = make_lazy_field("forest.sampling")
    call: str = make_lazy_field("forest.settings.call")
    method: str = make_lazy_field("forest.settings.method")
    mtry: int = make_lazy_field(partial(_get_setting, "mtry"))
    nodesize: int = make_lazy_field(partial(_get_setting, "nodesize"))
    nodedepth: int | None = make_lazy_field("forest.settings.nodedepth")
    nsplit: int = make_lazy_field(partial(_get_setting, "nsplit"))
    splitrule: str = make_lazy_field(partial(_get_setting, "splitrule"))
    samptype: str = make_lazy_field(partial(_get_setting, "samptype"))
    perf_type: str = make_lazy_field("forest.settings.perf_type")
    seed: int | None = make_lazy_field("forest.settings.seed")

    votes = property(attrgetter("predicted_oob"))
    prox = property(attrgetter("proximity"))
    predict = wrap_with_r_aliases(predict)
    __getstate__ = get_picklable_state

    @wrap_with_r_aliases
    def plot(self, ax: Panels | None = None) -> Figure:
        """Plot the out-of-bag error against the number of trees, and any importance beside it.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            Where to draw: two Axes to show the importance too.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> figure = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100).plot()
        """
        return plot_forest(add_cv_metrics(self.forest), ax)

    def save(self, path: str | PathLike[str], data: bool = True) -> None:
        """Write the fit to one file, which `load` reads back.

        Parameters
        ----------
        path : str or path
        data : bool
            False leaves out the training rows and every result for a single row.

        Examples
        --------
        >>> import tempfile, imbalanced_rf as irf
        >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     fit.save(f"{directory}/breast.irf")
        ...     irf.load(f"{directory}/breast.irf").ntree
        50
        """
        data = check_bool(data, "data")
        write_ensemble(self.forest if data else add_cv_metrics(self.forest), path, data)

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Write the fit as an ONNX model, which predicts without this package.

        The model has an input of shape (n,) for each column that the formula reads: text for a
        factor, and double otherwise. Its outputs ``probabilities`` and ``label`` equal those of
        ``predict(newdata, na_action="na.impute")``. It holds no training rows. Writing needs the
        ``onnx`` extra, and running needs onnxruntime 1.24 or later.

        Parameters
        ----------
        path : str or path

        Raises
        ------
        ValueError
            If a transform has no ONNX form, or the model exceeds 2 GiB. An existing file is kept.

        Examples
        --------
        >>> import tempfile, onnx, imbalanced_rf as irf
        >>> fit = irf.imbalanced("status ~ log(tsize) + pnodes", irf.load_breast(), ntree=50)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     fit.to_onnx(f"{directory}/breast.onnx")
        ...     [column.name for column in onnx.load(f"{directory}/breast.onnx").graph.input]
        ['tsize', 'pnodes']
        """
        from ..persistence._onnx._export import write_onnx

        write_onnx(self.forest, path)

    def using(self, n_jobs: int | None) -> Forest:
        """The same fit, with later work on it done by `n_jobs` threads.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> irf.rfsrc("status ~ .", irf.load_breast()).using(1).ntree
        500
        """
        fit = Forest(get_ensemble(self, n_jobs))
        get_cache(fit, source=self)
        return fit

    def _to_evaluation(self) -> Evaluation:
        forest, rows = self.forest, self.forest.training
        if rows and forest.pipeline.selection:  # Its OOB rows selected its predictors.
            return self._to_cv_evaluation()
        outcome, source = rows and forest.outcome_oob, OUT_OF_BAG
        # A fit from R's randomForest has only the out-of-bag outcome.
        if rows and (not outcome or np.isnan(outcome.probabilities).all()) and forest.outcome:
            outcome, source = forest.outcome, IN_SAMPLE
        if not rows or not outcome:
            raise ValueError(
                f"There are no predictions to score: {forest.describe_missing_rows()}. "
                "Score fit.predict(newdata) instead."
            )
        y = forest.class_codes if forest.schema.outcome else None
        return replace(
            make_evaluation(forest, y, outcome.probabilities, source, rows.index, rows.groups),
            align_rows=partial(
                align_to_training_rows, training=rows, n_input_rows=forest.n_input_rows
            ),
        )

    def _to_cv_evaluation(self) -> Evaluation:
        return make_cv_evaluation(self.forest, get_default_cv_run(self.forest))

    def _get_predictor(self) -> Callable[[TableLike], Prediction]:
        return self.predict

    def _decode_predictor(self, name: Hashable) -> pd.Series:
        return decode_training_predictor(self.forest, name)

    def _make_summary(self) -> Summary:
        return make_forest_summary(
            add_cv_metrics(self.forest), self.test._metrics if self.test else None
        )

    def _make_table(self) -> ReportTable:
        forest = self.forest
        source = "Cross-validated" if forest.pipeline.selection else "Out-of-bag"
        if table := make_performance_table(
            self, forest, add_cv_metrics(forest).oob_metrics, source
        ):
            return table
        summary = self._make_summary()  # Without scores, the table has the settings.
        settings = pd.DataFrame(summary.fields, columns=["Setting", "Value"])
        return ReportTable(f"{summary.title}.", settings.set_index("Setting"))


class ForestWrapper(ScorableResult):
    """The base class of a result that every function accepts in place of its forest `rf`."""

    rf: Forest

    predict = wrap_with_r_aliases(predict)

    def save(self, path: str | PathLike[str], data: bool = True) -> None:
        """Write `rf` to one file, as `Forest.save` does."""
        self.rf.save(path, data)

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Write `rf` as an ONNX model, as `Forest.to_onnx` does."""
        self.rf.to_onnx(path)

    def _to_evaluation(self) -> Evaluation:
        return self.rf._to_evaluation()

    def _to_cv_evaluation(self) -> Evaluation:
        return self.rf._to_cv_evaluation()

    def _decode_predictor(self, name: Hashable) -> pd.Series:
        return self.rf._decode_predictor(name)

    def _get_predictor(self) -> Callable[[TableLike], Prediction]:
        return self.rf.predict


Fit: TypeAlias = Forest | ForestWrapper


def unwrap_fit(value: ForestWrapper | _Other) -> Forest | _Other:
    """Return the forest of a `ForestWrapper`, or else `value` itself."""
    return value.rf if isinstance(value, ForestWrapper) else value


def load(path: str | PathLike[str]) -> Forest:
    """Read a fit that ``fit.save`` wrote.

    The file holds only arrays and JSON, so loading runs no code from it.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Forest
        It prints, predicts and gives importance as the saved fit did, to the last bit.

    Raises
    ------
    ValueError
        If the file is not a saved fit, or is truncated, damaged or of a newer format.

    Examples
    --------
    >>> import tempfile, imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     fit.save(f"{directory}/breast.irf")
    ...     loaded = irf.load(f"{directory}/breast.irf")
    >>> loaded.predicted_oob.equals(fit.predicted_oob)
    True
    """
    return Forest(read_ensemble(path))


def get_ensemble(fit: object, n_jobs: int | None = None) -> Ensemble:
    """Validate `fit` and return its inner model, set to use `n_jobs` threads."""
    if not isinstance(fit := unwrap_fit(fit), Forest):
        raise TypeError(
            "fit must be a forest from imbalanced, rfsrc or random_forest, "
            f"not {type(fit).__name__}."
        )
    forest = fit.forest.set_n_jobs(n_jobs)
    get_cache(forest, source=fit.forest)  # No result depends on the thread count.
    return forest


def make_forest(forest: Ensemble) -> Forest:
    """Wrap a new ensemble. Requested proximities are computed now, not on first access."""
    fit = Forest(forest)
    compute_attribute(fit, "proximity")
    return fit
