"""Reader for fits from R's randomForest.

Some settings are stored only in the call, so they are known only where written as constants.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from ...ensemble._base import RModelMetadata, compress_counts
from ...ensemble._params import OptionValues, Settings
from ...preprocessing import (
    LEVEL_NUMBER,
    TEXT_RANK,
    Expression,
    InputTable,
    Schema,
    Variable,
    parse_variable,
)
from ...tree import LEAF
from ...utils._param_validation import check_condition, is_in_range
from ._base import RFit, Splits, convert_error_rates, make_row_index, make_schema, make_variable
from ._rds import NULL, RFileError, RObject

_TERMINAL = -1  # In `nodestatus`.
# In the order in which R matches a partial argument name.
_CALL_ARGUMENTS = ("weights", "replace", "strata", "sampsize", "nodesize", "maxnodes")


def read_random_forest(
    fit: RObject, terms: RObject = NULL, response: Hashable = "", has_term_columns: bool = True
) -> RFit:
    """Read `fit`. A wrapper passes its own `terms` and the name of its `response`.

    `has_term_columns` is false if the predictors are not the variables of `terms`.
    """
    if (kind := fit["type"].to_str()) != "classification":
        raise RFileError(f"holds a forest of type {kind!r}, and only classification is supported.")
    if not (forest := fit["forest"]):
        raise RFileError(
            "holds a fit without its trees, as keep.forest=FALSE and xtest give. "
            "Fit it in R with keep.forest=TRUE."
        )
    y = fit["y"].to_codes() if fit["y"] else np.empty(0, np.int32)
    classes = fit["classes"].to_levels()
    n, n_classes = len(y), len(classes)
    terms = terms or fit["terms"]
    predictor_terms = terms if has_term_columns else NULL
    kinds = get_data_classes(predictor_terms)
    outcome = _read_outcome(fit, terms, response, classes)
    schema = make_schema(_read_predictors(fit, predictor_terms), outcome)
    splits = _read_splits(forest, schema)

    params, unknown = _parse_call(fit["call"], schema.response, fit["classes"].to_strings())
    if not fit["confusion"]:  # R's combine and grow keep the call of the first forest alone.
        unknown.append("settings for its added trees")
    if np.ptp(weights := forest["pid"].to_floats()) > 1e-12 and n:
        params["classwt"] = tuple((weights * np.bincount(y, minlength=n_classes) / n).tolist())
    if np.ptp(cutoff := forest["cutoff"].to_floats()):
        params["cutoff"] = tuple(cutoff.tolist())
    tables = _read_importance(fit, n_classes)
    # R's combine keeps the in-bag counts of only those forests that have them.
    has_inbag = n and fit["inbag"].array.size == n * (len(splits.starts) - 1)
    inbag = compress_counts(fit["inbag"].to_integers().T) if has_inbag else None
    settings = Settings(
        "random_forest",
        call="",
        ntree=len(splits.starts) - 1,
        seed=None,
        mtry=fit["mtry"].to_int(1),
        nsplit=0,
        perf_type="misclass",
        block_size=1,
        importance="breiman" if tables else None,
        local_imp="local" in tables,
        membership=inbag is not None,
        **params,
    )
    metadata = RModelMetadata(
        "randomForest",
        tuple(unknown),
        inbag,
        counts_all_rows=inbag is None,
        gini=np.ascontiguousarray(fit["importance"].to_floats()[:, -1]),
        labels_oob=fit["predicted"].to_codes() if fit["predicted"] else None,
        err_rate=convert_error_rates(fit["err.rate"].to_floats()) if fit["err.rate"] else None,
    )
    row_names = next(iter(fit["votes"].get_attr("dimnames").items), NULL)
    r_fit = RFit(
        metadata,
        schema,
        settings,
        splits,
        y,
        make_row_index(row_names, n),
        importance=tables,
        omitted=fit["na.action"].to_integers(1) - 1 if fit["na.action"] else None,
        maybe_dates=tuple(name for name in schema.names if kinds.get(name) == "other"),
    )
    if removed := [name for name in ("y", "votes", "oob.times") if not fit[name]]:
        # The confusion matrix counts the rows that were out of bag at least once.
        confusion = fit["confusion"].to_floats() if fit["confusion"] else np.eye(n_classes)
        counts = confusion[:, :n_classes].sum(axis=1).astype(np.int64)
        reason = f"R's file lacks the fit's {', '.join(removed)}"
        return replace(r_fit, estimated_counts=counts).drop_oob_results(reason)
    oob_times = fit["oob.times"].to_integers(0, settings.ntree)
    return replace(r_fit, oob_times=oob_times, proba_oob=fit["votes"].to_floats())


def get_data_classes(terms: RObject) -> dict[Hashable, str | None]:
    """Return the R class of each variable of a formula, with the response first."""
    classes = terms.get_attr("dataClasses")
    return dict(zip(classes.get_attr("names").strings, classes.strings, strict=True))


def _parse_transforms(terms: RObject) -> dict[Hashable, Variable]:
    """Parse the formula variables that are calls, such as log(dose), keyed by their text."""
    transforms: dict[Hashable, Variable] = {}
    variables = terms.get_attr("variables").items[1:]
    for text, term in zip(get_data_classes(terms), variables, strict=False):
        # For any other call, such as scale(x), new data must have a column of that name.
        if term.kind == "call" and (expression := parse_term(str(text), term)):
            transforms[text] = Variable(text, expression)
    return transforms


def parse_term(text: str, term: RObject) -> Expression | None:
    """Parse the call `term`, which R prints as `text`. Return None if it is unsupported."""
    symbols, stack = set(), [term]
    while stack:
        if (part := stack.pop()).kind == "symbol":
            symbols.add(part.to_str())
        stack += part.items[1:]
    try:
        return parse_variable(text, InputTable(dict.fromkeys(symbols - {"pi"}, ()), exact=True))
    except ValueError:
        return None


def _read_outcome(
    fit: RObject, terms: RObject, response: Hashable, classes: tuple[Hashable, ...]
) -> Variable:
    name = next(iter(get_data_classes(terms)), response or get_column_name(fit["call"]["y"]))
    if not name or name in fit["forest"]["xlevels"].to_dict():
        name = "(response)"
    if transform := _parse_transforms(terms).get(name):
        operation, inner, *_ = transform.expression
        if operation != "factor" or inner[0] != "column":
            return replace(transform, kind="factor", levels=classes)
        name = inner[1]
    return make_variable(name, "factor", classes)


def _read_predictors(fit: RObject, terms: RObject) -> list[Variable]:
    sizes, xlevels = fit["forest"]["ncat"].to_integers(1), fit["forest"]["xlevels"].items
    names: list[Hashable] = [*fit["importance"].get_attr("dimnames").items[0].to_strings()]
    if not fit["forest"]["xlevels"].to_dict() and names == [str(j + 1) for j in range(len(names))]:
        names = list(range(len(names)))  # An unnamed matrix corresponds to a numpy array.
    kinds, transforms, variables = get_data_classes(terms), _parse_transforms(terms), []
    for name, size, r_levels in zip(names, sizes, xlevels, strict=True):
        levels, kind = r_levels.to_levels(), kinds.get(name)
        check_condition(size in (1, len(levels)), "ncat does not match xlevels")
        if levels:
            variable = make_variable(name, "factor" if size > 1 else "ordered", levels)
        elif kind == "logical":
            variable = make_variable(name, "boolean", (False, True))
        else:
            variable = make_variable(name)
        expression = transforms.get(name, variable).expression
        if not levels and kind in ("ordered", "character"):
            expression = (LEVEL_NUMBER if kind == "ordered" else TEXT_RANK, expression)
        variables.append(replace(variable, expression=expression))
    return variables


def _read_splits(forest: RObject, schema: Schema) -> Splits:
    n_features, n_classes = len(schema.names), len(schema.classes)
    status = forest["nodestatus"].to_integers(_TERMINAL).T
    is_node = status != 0  # Each tree is padded to the size of the largest.
    check_condition(len(status) == forest["ntree"].to_int(1), "some trees are missing")
    is_leaf = status[is_node] == _TERMINAL
    column = np.where(is_leaf, LEAF, forest["bestvar"].to_integers(0, n_features).T[is_node] - 1)
    left, right = (side.T[is_node] for side in forest["treemap"].to_integers().swapaxes(0, 1))
    leaf_class = forest["nodepred"].to_integers(0, n_classes).T[is_node]
    is_valid = np.where(is_leaf, leaf_class > 0, (right == left + 1) & (column != LEAF)).all()
    check_condition(is_valid, "a node is malformed")

    split_value = forest["xbestsplit"].to_floats().T[is_node]
    is_categorical = ~is_leaf & (schema.n_levels[column] > 0)
    # A factor's bit mask is stored in a double, which holds 53 bits.
    masks = split_value[is_categorical]
    is_valid = is_in_range(masks, 0, 2.0**53) and schema.n_levels.max() <= 53
    check_condition(is_valid, "a bit mask is out of range")
    words = masks.astype("<u8").view("<u4")
    split_value[is_categorical] = np.arange(0, len(words), 2)
    value = (leaf_class * is_leaf)[:, np.newaxis] == np.arange(1, n_classes + 1)
    left_child = np.where(is_leaf, 0, left - 1).astype(np.int32)
    starts, counts = np.append(0, np.cumsum(is_node.sum(axis=1))), np.zeros(value.shape)
    return Splits(column, split_value, left_child, counts, value.astype(float), starts, words)


def _read_importance(fit: RObject, n_classes: int) -> dict[str, np.ndarray]:
    if not fit["importanceSD"].array.size:
        return {}
    columns, local = [n_classes, *range(n_classes)], fit["localImportance"]
    components = {"importance": "importance", "standard_error": "importanceSD"}
    tables = {name: fit[key].to_floats()[:, columns] for name, key in components.items()}
    return (tables | {"local": local.to_floats()}) if local.array.size else tables


def _parse_call(
    call: RObject, response: Hashable, classes: list[str]
) -> tuple[OptionValues, list[str]]:
    """Return the settings that `call` specifies, and the names of those that are unknown."""
    names = call.get_attr("names").strings[1:]
    if call.kind != "call" or not all(names):
        return {"samptype": "swr"}, ["samptype", "sampsize", "nodesize", "maxnodes"]
    arguments = {
        name: value
        for prefix, value in call.to_dict().items()
        for name in _CALL_ARGUMENTS
        if value and name.startswith(prefix)
    }
    strata = get_column_name(arguments.get("strata", NULL))
    if strata and strata == (get_column_name(call["y"]) if call["y"] else response):
        del arguments["strata"]  # The classes are the default strata.
    params: OptionValues = {"samptype": "swr"}
    unknown = []
    for name, value in arguments.items():
        numbers = _parse_constants(value, classes)
        if numbers is None or name in ("weights", "strata"):
            unknown.append("samptype" if name == "replace" else name)
        elif name == "replace":
            params["samptype"] = "swr" if numbers[0] else "swor"
        elif name == "sampsize" and len(numbers) in (1, len(classes)) and "strata" not in arguments:
            params[name] = tuple(numbers)
        elif name != "sampsize" and numbers[0] >= 1:
            params[name] = numbers[0]
        else:
            unknown.append(name)
    return params, unknown


def get_column_name(argument: RObject) -> str:
    """Return the name in ``y``, ``data$y``, ``data[["y"]]`` or ``factor(data$y)``, or else ""."""
    if len(argument.items) == 2 and argument.items[0].to_str() in ("factor", "as.factor"):
        argument = argument.items[1]
    if argument.kind == "call" and (operator := argument.items[0].to_str()) in ("$", "[[", "["):
        last = argument.items[-1]
        return last.to_str() if operator == "$" or last.kind == "character" else ""
    # An argument that was passed on through "..." is a symbol such as ..2.
    return argument.to_str() if argument.kind == "symbol" and argument.to_str()[:2] != ".." else ""


def _parse_constants(value: RObject, classes: list[str]) -> list[int] | None:
    """Return the integers in a constant or ``c()`` of constants, in class order if named."""
    names, parts = value.get_attr("names").strings, [value]
    if value.kind == "call" and value.items[0].to_str() == "c":
        names, parts = names[1:], value.items[1:]
    numbers: list[float] = []
    for part in parts:
        if part.kind == "symbol" and part.to_str() in ("T", "F"):
            numbers.append(part.to_str() == "T")
        elif part.is_numeric:
            numbers += part.to_floats().ravel().tolist()
        else:
            return None
    if any(names) and len(numbers) > 1:
        if set(names) != set(classes) or len(names) != len(numbers):
            return None
        numbers = [numbers[names.index(label)] for label in classes]
    return list(map(int, numbers)) if numbers and np.isfinite(numbers).all() else None
