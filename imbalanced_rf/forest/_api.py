"""The fitting functions."""

from dataclasses import replace
from typing import Unpack

from numpy.typing import ArrayLike

from ..ensemble._fit import check_output_memory, finalize_ensemble, grow_ensemble
from ..ensemble._fit_spec import FitSpec, make_fit_spec
from ..ensemble._params import (
    BreimanOptions,
    Method,
    Options,
    OptionValues,
    PerfType,
    PipelineSpec,
    RfsrcOptions,
)
from ..ensemble._training_data import TrainingData, join_response
from ..metrics._validation import check_row_alignment
from ..preprocessing import Schema, TableLike, as_frame
from ..tree import SplitRule
from ..utils._param_validation import check_bool
from ._breiman_importance import var_imp_plot
from ._forest import Forest, make_forest


def fit_forest(
    spec: FitSpec, test: TrainingData | None = None, pipeline: PipelineSpec | None = None
) -> Forest:
    """Grow the forest of `spec`, with its requested outputs and warnings."""
    check_output_memory(spec.settings, len(spec.training.index))
    return make_forest(
        finalize_ensemble(
            replace(grow_ensemble(spec), test=test, pipeline=pipeline or PipelineSpec())
        )
    )


def imbalanced(
    formula: str,
    data: TableLike,
    ntree: int = 3000,
    method: Method = "rfq",
    splitrule: SplitRule = "auc",
    perf_type: PerfType | None = None,
    block_size: int | None = None,
    fast: bool = False,
    ratio: float | None = None,
    **options: Unpack[Options],
) -> Forest:
    """Grow a forest for two classes, one of which is rare.

    Parameters
    ----------
    formula : str
        An R formula, such as ``"status ~ . - id"``.
    data : DataFrame
    ntree : int
    method : {"rfq", "brf", "standard"}
        RFQ (O'Brien and Ishwaran 2019) predicts the minority when its probability reaches the
        training prevalence. BRF grows each tree on a sample in which the classes are equally
        likely, and has the threshold 0.5, as the standard forest does.
    splitrule : {"auc", "gini", "entropy", "random"}
    perf_type : {"gmean", "misclass", "brier", "none"}, optional
        The error in `err_rate` and in importance. By default "gmean", or "misclass" for the
        standard method. "default" and "standard" mean "misclass", and "g.mean" "gmean".
    block_size : int, optional
        The trees in each block that is scored for `err_rate` and importance. By default all, but
        ``importance=True`` scores single trees.
    fast : bool
        Grow each tree on a small sample, as `rfsrc_fast` does. BRF ignores it.
    ratio : float, optional
        Grow each tree on this fraction of the majority and a bootstrap of the minority. BRF
        ignores it. Both drop the rows that lack a value in any column of `data`.

    Other Parameters
    ----------------
    mtry : int
        The predictors tried at a split. By default, the square root of their number, rounded up.
    nodesize, nodedepth : int
        A node is not split if it has fewer than twice `nodesize` (1) rows, or is at `nodedepth`.
    nsplit : int
        The random split values tried for a predictor (10), or 0 for all.
    importance : bool or {"permute", "anti", "random"}
        True means "permute", in single trees unless `block_size` is given.
    bootstrap : {"by.root", "none", "by.user"}
        Draw a sample for each tree, use all rows, or take the in-bag counts from `samp`.
    samptype : {"swor", "swr"}
        Draw without replacement (0.632 n rows by default), or with it (n rows).
    sampsize : int, function of n, or a size for each class
    samp : array, shape (n, ntree)
    case_wt : array or column name
        Each row's relative probability of being drawn.
    xvar_wt : array or dict
        Each predictor's relative probability of being tried.
    always_split : name or list of names
        Predictors that every node tries, besides the `mtry` that it draws from the others.
    groups : array or column name
        The subject of each row. Whole subjects are then drawn, and `sampsize` counts them.
        Without groups, a tree does not score the duplicates of its in-bag rows; False lets it.
    na_action : {"na.omit", "na.impute"}
        Drop incomplete rows, or keep them and impute missing values at each split.
    membership : bool
        Give each row's leaf and in-bag count in each tree.
    proximity : bool or {"inbag", "oob", "all"}
    var_used : bool or {"all.trees", "by.tree"}
    seed : int
        The same seed gives the same forest, on any number of threads.
    n_jobs : int
        The number of threads. By default, all cores.
    progress : bool
        Whether to show a bar. By default, long fits do at a terminal or in a notebook.

    Returns
    -------
    Forest

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=300, seed=19)
    >>> fit.confusion.shape, fit.minority
    ((2, 3), 'R')
    """
    params: OptionValues = {"ntree": ntree, "method": method, "splitrule": splitrule}
    params |= {"perf_type": perf_type, "block_size": block_size, "fast": fast, "ratio": ratio}
    return fit_forest(make_fit_spec("imbalanced", formula, data, {**params, **options}))


def rfsrc(
    formula: str,
    data: TableLike,
    ntree: int = 500,
    *,
    splitrule: SplitRule = "gini",
    perf_type: PerfType | None = None,
    block_size: int | None = None,
    **options: Unpack[Options],
) -> Forest:
    """Grow randomForestSRC's classification forest, for any number of classes.

    Parameters
    ----------
    formula, data, ntree, splitrule, perf_type, **options
        As in `imbalanced`. The default error is misclassification.
    block_size : int, optional
        By default 10 with importance, and otherwise `ntree`. ``importance=True`` scores single
        trees, and leaves `err_rate` at 10.

    Returns
    -------
    Forest

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> irf.rfsrc("status ~ .", irf.load_breast(), importance=True).block_size
    10
    """
    params = {
        "ntree": ntree,
        "splitrule": splitrule,
        "perf_type": perf_type,
        "block_size": block_size,
    }
    return fit_forest(make_fit_spec("rfsrc", formula, data, {**params, **options}))


def rfsrc_fast(
    formula: str, data: TableLike, ntree: int = 500, **options: Unpack[RfsrcOptions]
) -> Forest:
    """Grow `rfsrc` on small samples: min(0.632 n, max(150, n ** 0.75)) rows a tree.

    Parameters
    ----------
    formula, data, ntree, **options
        As in `rfsrc`.

    Returns
    -------
    Forest

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> irf.rfsrc_fast("status ~ .", irf.load_breast()).sampling
    '123 rows, without replacement (swor)'
    """
    return fit_forest(make_fit_spec("rfsrc_fast", formula, data, {"ntree": ntree, **options}))


def random_forest(
    formula: str | TableLike, data: TableLike, ntree: int = 500, **options: Unpack[BreimanOptions]
) -> Forest:
    """Grow Breiman's random forest for classification, with the defaults of R's randomForest.

    Each tree grows on a bootstrap sample, tries every split of `mtry` predictors (by default the
    square root of their number, rounded down), and casts one vote.

    Parameters
    ----------
    formula : str
        With no response, as in ``"~ ."``, the forest is unsupervised and gives proximities.
    data : DataFrame
        As in R, the first two arguments can also be the predictors and the classes.
    ntree : int

    Other Parameters
    ----------------
    replace : bool
        Draw n rows with replacement (the default), or 0.632 n without.
    sampsize : int, or a list or dict with a size for each class or stratum
    strata : array or column name
    classwt : list or dict
        Class priors, which weight the rows in splits and leaves.
    cutoff : list or dict
        The class with the largest votes / cutoff wins.
    nodesize, maxnodes : int
        A node with `nodesize` (1) distinct rows or fewer is a leaf; `maxnodes` caps the leaves.
    importance, local_imp : bool
        Measure Breiman's permutation importance, and measure it for each case too.
    proximity, oob_prox : bool
        Count proximities, from out-of-bag rows unless `oob_prox` is False.
    xtest, ytest : DataFrame and array
        A test set and its classes. Its results are printed, and are in ``fit.test``.
    var_imp_plot : bool
        Also draw `var_imp_plot`.
    **options
        The rest are as in `imbalanced`.

    Returns
    -------
    Forest

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), sampsize={"N": 40, "R": 40})
    >>> fit.mtry, fit.sampling
    (5, '80 rows, with replacement (swr), stratified')
    """
    should_plot = check_bool(options.pop("var_imp_plot", False), "var_imp_plot")
    xtest, ytest = options.pop("xtest", None), options.pop("ytest", None)
    if not isinstance(formula, str):
        formula, data = join_response(formula, data)
    spec = make_fit_spec("random_forest", formula, data, {"ntree": ntree, **options})
    fit = fit_forest(spec, _read_test(spec.schema, xtest, ytest))
    if should_plot:
        var_imp_plot(fit)
    return fit


def _read_test(
    schema: Schema, xtest: TableLike | None, ytest: ArrayLike | None
) -> TrainingData | None:
    if xtest is None:
        if ytest is not None:
            raise ValueError("ytest holds the classes of xtest, so give xtest too.")
        return None
    design = schema.encode(frame := as_frame(xtest))
    if ytest is None:
        return TrainingData(design.x, design.y, design.index)
    if schema.outcome is None:
        raise ValueError("An unsupervised forest has no classes, so leave out ytest.")
    check_row_alignment(frame, ytest, "ytest")
    return TrainingData(design.x, schema.encode_classes(ytest, "ytest"), design.index)


def rfsrc_cart(
    formula: str, data: TableLike, ntree: int = 1, **options: Unpack[RfsrcOptions]
) -> Forest:
    """Grow one tree on all the rows, trying every split of every predictor.

    Parameters
    ----------
    formula, data, ntree, **options
        As in `rfsrc`.

    Returns
    -------
    Forest

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> irf.rfsrc_cart("status ~ .", irf.load_breast(), nodedepth=2).leaf_count
    array([4])
    """
    params = {"ntree": ntree, "bootstrap": "none", "nsplit": 0, **options}
    spec = make_fit_spec("rfsrc", formula, data, params, "rfsrc_cart")
    mtry = spec.settings.mtry if "mtry" in options else len(spec.schema.names)
    return fit_forest(spec.replace_settings(mtry=mtry))
