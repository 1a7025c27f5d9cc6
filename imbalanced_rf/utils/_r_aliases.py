"""Hints and aliases for the names that functions and arguments have in R and other libraries."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import ParamSpec, TypeVar

from ._messages import format_list, suggest_name

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _expand_keys(hints: dict[str, str]) -> dict[str, str]:
    """Split each key, a space-separated list of names, into one entry per name."""
    return {name: hint for names, hint in hints.items() for name in names.split()}


_NOT_CLASSIFICATION = "It is not supported: this package fits classes, with one response."
FUNCTION_HINTS = _expand_keys(
    {
        "extract_bootsample": "Use extract_subsample, which takes bootstrap samples too.",
        "fast_save fast_save_list": "Use fit.save(path).",
        "fast_load fast_load_list": "Use load(path), or read_r_forest for a file from R.",
        "rfsrc_anonymous": "Use rfsrc, and then fit.save(path, data=False).",
        "var_select": "Use select_variables(fit), or subsample(fit) for tests of importance.",
        "tune_nodesize": "Use tune(formula, data, nodesize=[...]).",
        "impute": 'Use rf_impute, or fit with na_action="na.impute" and read fit.imputed_data.',
        "impute_learn load_impute_learn save_impute_learn predict_impute_learn "
        "print_impute_learn": 'Use fit.predict(newdata, na_action="na.impute").imputed_data.',
        "get_partial_plot_data": "Use partial(fit, name).yhat.",
        "get_mv_error get_mv_error_block": "Use fit.err_rate.",
        "get_mv_predicted": "Use fit.predicted_oob or fit.predicted.",
        "get_mv_vimp": "Use fit.importance.",
        "get_mv_csvimp": "Use importance(fit, local=True), or shap_values(fit).",
        "get_mv_cserror": "Use margin(fit), or compare fit.class_oob with fit.yvar.",
        "sid_clustering sid_perf_metric": (
            'It is not supported. Use the proximities of random_forest("~ .", data) to cluster.'
        ),
        "plot": "Use the result's own method, as in fit.plot().",
        "print print_bootsample print_subsample print_imbalanced_performance": (
            "Use Python's print, or the result's to_markdown() or to_latex()."
        ),
        "rfsrc_news rf_news lsos": "It is not supported, as it concerns R itself.",
        "quantreg extract_quantile get_quantile get_quantile_crps get_quantile_stat plot_quantreg "
        "get_brier_survival get_cindex plot_survival plot_competing_risk get_mv_formula": (
            _NOT_CLASSIFICATION
        ),
    }
)
_CLASS_WEIGHT_HINT = (
    "imbalanced() adjusts the threshold to a rare class, or balances each tree with "
    'method="brf". For weights, see case_wt, and classwt in random_forest.'
)
# A key of the form "function.argument" applies to that function only.
ARGUMENT_HINTS = _expand_keys(
    {
        # randomForestSRC and randomForest
        "ytry ntime cause use_uno yvar_wt m_target time surv_type partial_time corr_bias": (
            _NOT_CLASSIFICATION
        ),
        "standardize": "It changes nothing for classes, so leave it out.",
        "distance forest_wt marginal_xvar": "It is not supported. Use proximity=True instead.",
        "split_depth case_depth": "It is not supported. Use max_subtree(fit) for depths.",
        "split_wt": "It is not supported. Use xvar_wt, each predictor's sampling weight.",
        "ptn_count": "It is not supported. Use maxnodes or nodedepth when fitting.",
        "outcome": "It is not supported. Use calibrate(fit, newdata=...) to adapt a fit.",
        "n_perm nrep": "It is not supported. Use more trees to reduce the variance.",
        "nimpute": 'na_action="na.impute" makes one pass. Use rf_impute for more.',
        "forest keep_forest write_forest save_memory": "Trees are always kept, so leave it out.",
        "keep_inbag": "Use membership=True.",
        "norm_votes": 'Use fit.predict(type="vote", norm_votes=False).',
        "subset": "Use those rows alone as the data, as in data[mask].",
        "rfq": 'Use imbalanced(..., method="rfq").',
        "class": "Use class_.",
        "do_trace verbose verbosity trace": "Use progress=True when fitting.",
        "seed": "The fit's own seed determines this result, so leave it out.",
        "observed": "Use a fit, or a prediction on rows that have the response.",
        "partial_type": "Use scale.",
        "partial.get_tree": "It is not supported. Use fit.predict(get_tree=...) on altered rows.",
        "predict.membership": "Use nodes=True.",
        "predict.var_used": "Use var_used(fit).",
        "main xlab ylab col plot.plots_one_page plot.sorted": (
            "Set it afterwards on the matplotlib figure that the plot returns, or draw with ax=."
        ),
        "partial_plot.add": "Use ax= to draw on an earlier plot.",
        "plot_subsample.show_plots": "Use extract_subsample for the numbers alone.",
        "get_tree.tree_id": "Use k. To draw the tree, use plot_tree(fit, tree).",
        "get_tree.target get_tree.class_type get_tree.ensemble get_tree.oob get_tree.show_plots": (
            "Use plot_tree(fit, tree) to draw a tree."
        ),
        "mtry_start": "Use mtry, with a list of values to try.",
        "nodesize_try": "Use nodesize, with a list of values to try.",
        "step_factor improve strikeout max_iter final_window reps_initial reps_final": (
            "tune scores the full grid, so leave it out. Use tune_rf to search in steps."
        ),
        "do_best": "The best forest is always grown, so leave it out and read rf.",
        # scikit-learn, imbalanced-learn, ranger, xgboost, LightGBM and tidymodels
        "n_estimators num_trees n_trees trees nrounds num_boost_round": "Use ntree.",
        "max_depth tree_depth maxdepth": "Use nodedepth.",
        "max_features colsample_bynode colsample_bytree": "Use mtry, a number of predictors.",
        "min_samples_leaf min_samples_split min_node_size min_bucket min_n": "Use nodesize.",
        "min_child_weight min_child_samples min_data_in_leaf": "Use nodesize.",
        "max_leaf_nodes max_leaves num_leaves": "Use maxnodes, in random_forest.",
        "criterion split_rule": "Use splitrule.",
        "num_random_splits": "Use nsplit.",
        "always_split_variables": "Use always_split.",
        "split_select_weights feature_weights": "Use xvar_wt.",
        "max_samples sample_fraction subsample sample_size": "Use sampsize, a number of rows.",
        "replacement": 'Use samptype="swr".',
        "class_weight class_weights scale_pos_weight is_unbalance": _CLASS_WEIGHT_HINT,
        "sampling_strategy under_ratio": 'Use imbalanced(..., method="brf"), or its ratio.',
        "weights sample_weight case_weights": "Use case_wt.",
        "random_state random_seed": "Use seed.",
        "num_threads nthread n_threads": "Use n_jobs.",
        "oob_score oob_error": "Out-of-bag results are always computed, as in fit.predicted_oob.",
        "probability": "Probabilities are always computed, in fit.predicted.",
        "warm_start": "Use grow(fit, how_many).",
        "learning_rate learn_rate eta": "That is for boosting. A forest has no learning rate.",
    }
)
# The names that R's functions give to their first argument.
_FIRST_ARGUMENT_ALIASES = ("x", "object", "obj", "rfobj", "rf")


def to_snake_case(name: str) -> str:
    """Convert an R name, such as varImpPlot or get.auc, to snake case."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=MDS)", "_", name).replace(".", "_").lower()


def make_attribute_error(name: str, public_names: Collection[str]) -> AttributeError:
    """Build the error for an unknown attribute of the package, with a hint if there is one."""
    key = to_snake_case(name)
    if key not in {*public_names, *FUNCTION_HINTS}:  # The name of an S3 method ends in its class.
        key = re.sub(r"_(rfsrc|random_forest|default|formula|data_frame)$", "", key)
    hint = f"Use {key}." if key in public_names else FUNCTION_HINTS.get(key)
    hint = hint or suggest_name(key, public_names).strip()
    return AttributeError(f"imbalanced_rf has no {name!r}. {hint}".strip())


def check_keyword_names(function: str, names: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise TypeError, with a hint, for the first of `names` that is not in `valid_names`."""
    for name in names:
        if name not in valid_names:
            key = to_snake_case(name)
            hint = ARGUMENT_HINTS.get(f"{function}.{key}") or ARGUMENT_HINTS.get(key)
            if key in valid_names or not hint:
                hint = suggest_name(key, valid_names).strip()
            hint = hint or f"The options are {format_list(valid_names, len(valid_names))}."
            raise TypeError(f"{function}() has no option {name!r}. {hint}")


def wrap_with_r_aliases(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap `function` to accept R's names for its data, and to give hints for unknown keywords."""
    parameters = inspect.signature(function).parameters
    names = list(parameters)
    has_var_keyword = any(param.kind is param.VAR_KEYWORD for param in parameters.values())

    @wraps(function)
    def run_function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not kwargs.keys() <= parameters.keys():
            for alias in _FIRST_ARGUMENT_ALIASES:
                if not args and alias in kwargs.keys() - names and names[0] not in kwargs:
                    kwargs[names[0]] = kwargs.pop(alias)
            if "y" in kwargs and names[:2] == ["formula", "data"] and "data" not in kwargs:
                kwargs["data"] = kwargs.pop("y")
            if not has_var_keyword:  # A function with **options validates them itself.
                check_keyword_names(function.__name__, kwargs, names)
        try:
            return function(*args, **kwargs)
        except ValueError as error:
            if not type(error).__module__.startswith("imbalanced_rf."):
                raise
            # The package's subclasses only serve its own handlers, so users see the plain type.
            raise ValueError(str(error)).with_traceback(error.__traceback__) from None

    # help() would expand each type alias over several lines, and the docstring gives the types.
    untyped = [param.replace(annotation=param.empty) for param in parameters.values()]
    vars(run_function)["__signature__"] = inspect.Signature(untyped)
    return run_function
