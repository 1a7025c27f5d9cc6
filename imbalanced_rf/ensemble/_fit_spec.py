"""Resolution of a call's options, against each other and the data, into a `FitSpec`."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from ..preprocessing import Omit, Schema, TableLike
from ..tree import MAX_ROWS, MAX_TREES, Workers
from ..utils._messages import emit_warning, format_list
from ..utils._param_validation import align_weights, check_integer
from ..utils._random import resolve_seed
from ..utils._resources import check_memory
from ._duplicates import mark_duplicates
from ._params import (
    ACCEPTED_OPTIONS,
    DEFAULTS,
    OptionValues,
    Settings,
    check_option_names,
    check_perf_type,
    get_default_block_size,
    resolve_importance_kind,
    round_size,
    validate_param,
)
from ._training_data import TrainingData, read_training_data

_SAMPLING_OPTIONS = ("case_wt", "sampsize", "samptype", "samp", "bootstrap")
_REBALANCED_IMPUTE_NOTE = (
    'BRF and ratio train on complete rows only, as in R: na_action="na.impute" will apply to '
    "predictions alone."
)


@dataclass(frozen=True, eq=False)
class FitSpec:
    """The resolved parameters and training data from which an ensemble is grown."""

    schema: Schema
    settings: Settings
    training: TrainingData
    n_input_rows: int
    workers: Workers
    weighted_threshold: bool = True  # Whether the RFQ threshold follows `case_wt`.

    def replace_settings(self, **settings: object) -> "FitSpec":
        """Return a copy with other values for some fields of `settings`."""
        values: OptionValues = settings
        return replace(self, settings=replace(self.settings, **values))


def make_fit_spec(
    function: str,
    formula: str,
    data: TableLike,
    options: Mapping[str, object],
    caller: str | None = None,
) -> FitSpec:
    """Validate and resolve the arguments of a fitting function. None selects the default."""
    check_option_names(caller or function, options, ACCEPTED_OPTIONS[function])
    defaults = DEFAULTS[function]
    user_params = {
        name: value
        for name, value in options.items()
        if value is not None and not _is_default(value, defaults.get(name))
    }
    params = defaults | {name: validate_param(name, value) for name, value in user_params.items()}
    if not isinstance(formula, str):
        raise TypeError(
            f'The first argument must be a formula such as "y ~ .", not a '
            f"{type(formula).__name__}. The data, with the response in it, comes second."
        )
    ignore_duplicates = params.get("groups") is False
    if ignore_duplicates:
        del params["groups"]
    rebalanced = _drop_overridden(params)
    impute = params.get("na_action") == "na.impute"
    omit: Omit = "any" if rebalanced else "response" if impute else "formula"
    note = _REBALANCED_IMPUTE_NOTE if rebalanced and impute else ""
    design, training, strata, group_column = read_training_data(formula, data, omit, params, note)
    schema = design.schema
    _check_response(function, schema, training, params)
    params = {name: validate_param(name, value, schema) for name, value in params.items()}
    if training.samp is not None:
        if "ntree" in user_params and params["ntree"] != len(training.samp):
            raise ValueError(
                f"samp has {len(training.samp):,} columns, but ntree is {params['ntree']:,}."
            )
        params["ntree"] = validate_param("ntree", len(training.samp))

    params |= _resolve_growth_options(function, schema, params) | _resolve_sampling_options(
        training, strata, params
    )
    params |= _resolve_output_options(function, schema, params) | {
        "function": function,
        "call": _describe_call(caller or function, formula, user_params),
        "group_column": group_column,
        "duplicates": "ignored" if ignore_duplicates else "checked",
        "seed": resolve_seed(params.get("seed")),
    }
    settings = Settings(**{f.name: params[f.name] for f in fields(Settings) if f.name in params})
    if settings.duplicates == "checked":
        training = mark_duplicates(training)
    workers = Workers(params.get("n_jobs", -1), params.get("progress"))
    return FitSpec(schema, settings, training, design.n_input_rows, workers)


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def _describe_call(function: str, formula: str, user_params: Mapping[str, object]) -> str:
    """Format the call without the data and the options that cannot affect the result."""
    arguments = [
        f"{name}={repr(np.asarray(value).item()) if np.isscalar(value) else '...'}"
        for name, value in user_params.items()
        if name not in ("n_jobs", "progress")
    ]
    text = str(formula) if len(formula) <= 77 else formula[:77] + "..."
    return f"{function}({', '.join([repr(text), *arguments])})"


def _drop_overridden(options: OptionValues) -> bool:
    """Remove the options that BRF or `ratio` overrides. Return whether either is in use."""
    owner = "BRF" if options.get("method") == "brf" else "ratio" if "ratio" in options else None
    if owner is None:
        return False
    if unused := [name for name in _SAMPLING_OPTIONS if name in options]:
        emit_warning(f"{owner} sets its own sampling, so it ignores {format_list(unused)}.")
    for name in *unused, "fast":
        options.pop(name, None)
    if owner == "BRF":
        options.pop("ratio", None)
    return True


def _check_response(
    function: str, schema: Schema, training: TrainingData, options: OptionValues
) -> None:
    if schema.response is None:
        if function != "random_forest":
            raise ValueError(
                f'{function} needs a response, as in "y ~ .". '
                "For an unsupervised forest, use random_forest."
            )
        names = ("groups", "strata", "case_wt", "samp", "classwt", "cutoff")
        if invalid := [name for name in names if name in options]:
            raise ValueError(f"An unsupervised forest cannot take {format_list(invalid)}.")
    elif function == "imbalanced" and len(schema.classes) != 2:
        raise ValueError(
            f"This forest needs two classes, but {schema.response!r} has {len(schema.classes)}: "
            f"{format_list(schema.classes, 8)}. Merge some, or use rfsrc, random_forest or tune_rf."
        )
    subject = f"The votes of {len(training.index):,} rows for {len(schema.classes)} classes"
    check_memory(48 * len(training.index) * len(schema.classes), subject, "Merge some classes.")


def _resolve_growth_options(function: str, schema: Schema, options: OptionValues) -> OptionValues:
    p, breiman = len(schema.names), function == "random_forest"
    splitrule = options.get("splitrule", "gini")
    if "classwt" in options and splitrule != "gini":
        raise ValueError(f'classwt works with splitrule="gini", not {splitrule!r}.')
    return {
        "mtry": options.get("mtry", math.isqrt(p) if breiman else math.ceil(math.sqrt(p))),
        "nsplit": 1 if splitrule == "random" else options.get("nsplit", 0 if breiman else 10),
    }


def _resolve_sampling_options(
    training: TrainingData, strata: tuple[Hashable, ...], options: OptionValues
) -> OptionValues:
    bootstrap = options.get("bootstrap", "by.root" if training.samp is None else "by.user")
    if (bootstrap == "by.user") != (training.samp is not None):
        raise ValueError('bootstrap="by.user" and samp, a table of in-bag counts, go together.')
    names = ("sampsize", "case_wt", "strata", "groups")
    if bootstrap != "by.root" and (invalid := [name for name in names if name in options]):
        raise ValueError(
            f"bootstrap={bootstrap!r} draws no sample, so it cannot take {format_list(invalid)}."
        )
    samptype = options.get("samptype", "swr" if options.get("replace") else "swor")
    if options.get("replace") is False and samptype == "swr":
        raise ValueError('replace=False and samptype="swr" disagree. Give one of them.')

    sampsize = options.get("sampsize")
    if callable(sampsize):
        sampsize = sampsize(
            len(training.index) if training.groups is None else training.groups.max() + 1
        )
    if isinstance(sampsize, list | tuple | np.ndarray) and np.size(sampsize) == 1:
        sampsize = np.ravel(sampsize).item()
    if pd.api.types.is_list_like(sampsize):
        singular, plural = ("stratum", "strata") if "strata" in options else ("class", "classes")
        sampsize = np.rint(align_weights(sampsize, "sampsize", strata, plural)).tolist()
        check_integer(sum(sampsize), "The total of sampsize", 1, MAX_ROWS)
        sampsize = tuple(map(int, sampsize))
        for label, size, available in zip(
            strata, sampsize, training.count_drawable(len(strata)), strict=True
        ):
            if samptype == "swor" and size > available > 0:
                raise ValueError(
                    f"sampsize asks for {size:,} draws without replacement from {singular} "
                    f"{label!r}, which has only {available:,}. Lower it, or draw with replacement."
                )
    elif sampsize is not None:
        sampsize = (check_integer(round_size(sampsize), "sampsize", 1, MAX_ROWS),)
    if "case_wt" in options and ("strata" in options or len(sampsize or ()) > 1):
        raise ValueError("case_wt cannot be used with strata, or with a sampsize for each class.")
    return {"bootstrap": bootstrap, "samptype": samptype, "sampsize": sampsize}


def _resolve_output_options(function: str, schema: Schema, options: OptionValues) -> OptionValues:
    breiman, has_oob = function == "random_forest", options["bootstrap"] != "none"
    standard = options.get("method", "standard") == "standard"
    perf_type = options.get("perf_type", "misclass" if standard else "gmean")
    check_perf_type(perf_type, schema)
    requested = options.get("importance") or options.get("local_imp")
    importance = resolve_importance_kind(requested, perf_type, breiman)
    if options.get("local_imp") and importance != "breiman":
        raise ValueError("local_imp goes with Breiman's importance. Give importance=True.")
    if importance and not has_oob:
        raise ValueError(
            'Importance needs out-of-bag rows, and bootstrap="none" leaves none. '
            "Use vimp(fit, newdata=...) instead."
        )
    proximity, var_used = options.get("proximity", not schema.outcome), options.get("var_used")
    if proximity is True:
        proximity = ("oob" if options.get("oob_prox", has_oob) else "all") if breiman else "inbag"
    block_size = options.get("block_size", get_default_block_size(function, importance))
    is_explicit = {
        "importance": importance == requested is not None,
        "block_size": "block_size" in options,
    }
    return {
        "perf_type": perf_type,
        "block_size": min(block_size, MAX_TREES),
        "explicit_options": tuple(name for name in is_explicit if is_explicit[name]),
        "importance": importance,
        "proximity": proximity or None,
        "var_used": "all.trees" if var_used is True else var_used or None,
    }
