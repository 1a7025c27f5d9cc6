"""Reader for fits from randomForestSRC, or for their ``forest`` component."""

import math
import re

import numpy as np

from ...ensemble._base import RModelMetadata, compress_counts
from ...ensemble._params import OptionValues, Settings, validate_param
from ...persistence._serialization import PARSE_ERRORS
from ...preprocessing import Schema, Variable
from ...tree import LEAF, PERTURBATIONS, SPLIT_RULES
from ...utils._messages import emit_warning
from ...utils._param_validation import check_condition
from ...utils._resources import check_memory
from ._base import (
    IMPUTATION,
    WORD_BITS,
    RFit,
    Splits,
    convert_error_rates,
    convert_preorder,
    make_row_index,
    make_schema,
    make_variable,
)
from ._rds import RFileError, RObject

_MIN_VERSION = (3, 0)  # An earlier fit is read if it has the same components.
_FAMILIES = {"regr": "a regression", "surv": "a survival", "unsupv": "an unsupervised"}


def read_rfsrc(fit: RObject) -> RFit:
    forest = fit if fit.inherits("forest") else fit["forest"]
    _check_classifier(fit, forest)
    version = forest["version"].to_str()[:20]
    try:
        return _read_fit(fit, forest, version)
    except (ValueError, *PARSE_ERRORS):
        if _parse_version(version) >= _MIN_VERSION:
            raise
    raise RFileError(
        f"is from randomForestSRC {version or 'of an early version'}, and that version stores "
        "forests in a format that is not supported. Fit it again with version 3.1 or later."
    )


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _read_fit(fit: RObject, forest: RObject, version: str) -> RFit:
    # R keeps a column for a class without rows.
    response, n_declared = forest["yvar"], len(forest["yvar"].get_attr("levels").strings)
    declared = response.to_codes()
    used = np.unique(declared[declared >= 0])
    recoded = np.full(n_declared + 1, -1, np.int32)
    recoded[used] = range(len(used))
    y, classes = recoded[declared], response.get_attr("levels").to_levels()
    classes = tuple(classes[k] for k in used)
    outcome = make_variable(forest["yvar.names"].to_str(), "factor", classes)

    x = _read_x(forest["xvar"], forest["xvar.names"].to_strings())
    schema = make_schema(_read_predictors(forest), outcome)
    splits, inbag = _read_splits(forest, schema, y, n_declared, used)
    params, unknown = _read_tree_params(fit, forest)
    sampling, case_wt = _read_sampling_params(forest, y, inbag)
    if inbag is None:
        unknown.append("sampsize")
    if y.min() < 0 or (fit["nimpute"] and fit["nimpute"].to_int() > 1):
        unknown.append(IMPUTATION)
    columns = np.append(0, used + 1)
    has_errors = fit["err.rate"] and params["perf_type"] != "none"
    metadata = RModelMetadata(
        f"randomForestSRC {version}".strip(),
        tuple(unknown),
        inbag,
        labels_oob=recoded[fit["class.oob"].to_codes()] if fit["class.oob"] else None,
        err_rate=convert_error_rates(fit["err.rate"].to_floats()[:, columns])
        if has_errors
        else None,
    )
    tables = {}
    # In a fit's `forest` component, `importance` is only the name of the kind.
    has_importance = fit["importance"].is_numeric
    if has_importance and (kind := _read_importance_kind(fit, version)) in PERTURBATIONS:
        params["importance"] = kind
        tables["importance"] = fit["importance"].to_floats()[:, columns]
        if _parse_version(version) < (3, 4, 3):  # These multiply the importance by class by e.
            tables["importance"][:, 1:] /= math.e
    params["membership"] = bool(fit["inbag"]) and inbag is not None
    settings = Settings(call="", seed=None, ntree=len(splits.starts) - 1, **params, **sampling)
    return RFit(
        metadata,
        schema,
        settings,
        splits,
        y,
        make_row_index(forest["xvar"].get_attr("row.names"), len(y)),
        x,
        case_wt,
        oob_times=None if inbag is None else (inbag == 0).sum(axis=0, dtype=np.int32),
        proba=fit["predicted"].to_floats()[:, used] if fit["predicted"] else None,
        proba_oob=fit["predicted.oob"].to_floats()[:, used] if fit["predicted.oob"] else None,
        importance=tables,
    )


def _read_importance_kind(fit: RObject, version: str) -> str:
    """Return the kind of importance, which early versions store only in the call."""
    if stored := fit["forest"]["importance"]:
        return stored.to_str()
    argument = fit["call"]["importance"]
    if argument.kind == "character":
        return argument.to_str().removesuffix(".ensemble")
    is_anti = _parse_version(version) >= (2, 14) and fit["forest"]["perf.type"].to_str() != "gmean"
    default = "anti" if is_anti else "permute"
    if argument.kind != "logical" and argument.to_str() != "T":
        emit_warning(f"R's file lacks the kind of importance, which is assumed to be {default!r}.")
    return default


def _check_classifier(fit: RObject, forest: RObject) -> None:
    if (family := fit["family"].to_str()) != "class":
        kind = _FAMILIES.get(family.split("-")[0], "a multivariate")
        raise RFileError(f"holds {kind} forest, and only classification is supported.")
    if not (fit.inherits("grow") or fit.inherits("forest")):
        raise RFileError("holds a result derived from a forest. Save the fit itself.")
    if not forest["nativeArray"]:
        raise RFileError(
            "holds a fit without its trees, as fast=TRUE and forest=FALSE give. "
            "Fit it in R with forest=TRUE."
        )


def _read_x(frame: RObject, names: list[str]) -> np.ndarray | None:
    if not frame:
        return None
    columns = list(map(frame.to_dict().__getitem__, names))
    if any(item.kind == "character" for item in columns):
        raise RFileError(
            "holds a fit whose predictors R turned into text, as it does when one is a date. "
            "Fit it again in R, with numbers and factors only."
        )
    return np.array([item.to_floats().ravel() - item.inherits("factor") for item in columns], float)


def _read_predictors(forest: RObject) -> list[Variable]:
    factors, by_name = forest["xvar.factor"], {}
    for kind, names, levels in ("factor", "factor", "levels"), ("ordered", "order", "order.levels"):
        for name, r_levels in zip(factors[names].strings, factors[levels].items, strict=False):
            by_name[name] = make_variable(name, kind, r_levels.to_levels())
    for name, column in forest["xvar"].to_dict().items():
        if column.inherits("factor"):
            kind = "ordered" if column.inherits("ordered") else "factor"
            by_name[name] = make_variable(name, kind, column.get_attr("levels").to_levels())
    return [by_name.get(name) or make_variable(name) for name in forest["xvar.names"].to_strings()]


def _read_splits(
    forest: RObject, schema: Schema, y: np.ndarray, n_declared: int, used: np.ndarray
) -> tuple[Splits, np.ndarray | None]:
    """Return the splits, and the in-bag counts if the file has them."""
    table = forest["nativeArray"]
    column = table["parmID"].to_integers(0, len(schema.names)) - 1
    is_leaf = column == LEAF
    indices, left_child, starts = convert_preorder(~is_leaf)
    check_condition(len(starts) - 1 == forest["ntree"].to_int(1), "some trees are missing")

    n_words = table["mwcpSZ"].to_integers()
    is_valid = np.array_equal(n_words, np.append(-(-schema.n_levels // WORD_BITS), 0)[column])
    check_condition(is_valid, "mwcpSZ does not match the number of levels")
    split_value = np.where(n_words, np.cumsum(n_words) - n_words, table["contPT"].to_floats())
    words = forest["nativeFactorArray"]
    words = words["mwcpPT"] if words.kind == "list" else words

    counts = np.zeros((len(column), len(schema.classes)))
    node_ids, n_leaves = table["nodeID"].to_integers()[is_leaf], (np.diff(starts) + 1) // 2
    counts[is_leaf], inbag = _read_leaf_counts(forest, node_ids, n_leaves, y, n_declared, used)
    check_condition(counts[is_leaf].any(axis=1).all(), "a leaf is empty")

    order = np.empty_like(indices)
    order[indices] = np.arange(len(indices))
    counts = counts[order]
    value = counts / counts.sum(axis=1, keepdims=True).clip(1)
    arrays = column[order], split_value[order], left_child[order], counts, value
    return Splits(*arrays, starts, words.array.astype(np.int32).view(np.uint32)), inbag


def _read_leaf_counts(
    forest: RObject, ids: np.ndarray, n_leaves: np.ndarray, y: np.ndarray, k: int, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each leaf's class counts, and each tree's in-bag counts if leaves list their rows.

    `ids` has the nodeID of each leaf in preorder, and `n_leaves` each tree's leaf count. R declares
    `k` classes, of which those in `used` have rows.
    """
    leaf_tables, n, ntree, inbag = forest["nativeArrayTNDS"], len(y), len(n_leaves), None
    tree = np.repeat(np.arange(ntree), n_leaves)
    index = (np.cumsum(n_leaves) - n_leaves)[tree] + ids - 1  # Into `leaf_tables`.
    check_condition(np.array_equal(np.sort(index), np.arange(len(index))), "nodeID is invalid")
    if leaf_tables["tnRMBR"]:
        sizes = leaf_tables["tnRCNT"].to_integers()[index]
        rows = leaf_tables["tnRMBR"].to_integers(0, n) - 1
        rows = rows[rows >= 0]  # Samples of unequal sizes are padded.
        check_condition(sizes.sum() == len(rows), "the leaves' rows do not match their sizes")
        check_memory(4 * ntree * n, "Its table of in-bag counts", "")
        by_tree = np.split(rows, np.cumsum(np.bincount(tree, sizes)).astype(int)[:-1])
        inbag = np.array([compress_counts(np.bincount(part, minlength=n)) for part in by_tree])
    if leaf_tables["tnCLAS"]:
        return leaf_tables["tnCLAS"].to_integers().reshape(-1, k)[index][:, used], inbag
    if inbag is None or y.min() < 0:
        raise RFileError("holds a fit without leaf class counts. Refit with save.memory=FALSE.")
    flat_index = np.repeat(np.arange(len(sizes)) * len(used), sizes) + y[rows]
    return np.bincount(flat_index, minlength=len(sizes) * len(used)).reshape(len(sizes), -1), inbag


def _read_tree_params(fit: RObject, forest: RObject) -> tuple[OptionValues, list[str]]:
    """Return the settings other than sampling, and the names of those that are unknown."""
    depth, rule = forest["nodedepth"].to_int(-(2**31)), forest["splitrule"].to_str()
    metric, n_features = forest["perf.type"].to_str("default"), len(forest["xvar.names"].strings)
    params: OptionValues = {
        "function": "rfsrc",
        "mtry": min(n_features, fit["mtry"].to_int(1)) if fit["mtry"] else 1,
        "nsplit": 1 if rule == "random" or not fit["nsplit"] else fit["nsplit"].to_int(),
        "nodesize": forest["nodesize"].to_int(1),
        "nodedepth": None if depth < 0 else depth,
        "splitrule": rule if rule in SPLIT_RULES else "gini",
        "perf_type": validate_param("perf_type", metric),
        "block_size": (fit["block.size"] or forest["block.size"] or forest["ntree"]).to_int(1),
        "na_action": "na.impute" if forest["na.action"].to_str() == "na.impute" else "na.omit",
    }
    unknown = [name for name in ("mtry", "nsplit") if not fit[name]]
    if rule not in SPLIT_RULES:
        unknown.append("splitrule")
    if fit["xvar.wt"] and np.ptp(weights := fit["xvar.wt"].to_floats()):
        params["xvar_wt"] = tuple(weights.tolist())
    if fit["split.wt"] and np.ptp(fit["split.wt"].to_floats()):
        unknown.append("split.wt")
    return params, unknown


def _read_sampling_params(
    forest: RObject, y: np.ndarray, inbag: np.ndarray | None
) -> tuple[OptionValues, np.ndarray | None]:
    """Return the sampling settings and case weights, inferring BRF and `ratio`, which R omits."""
    counts = np.bincount(y[y >= 0])
    is_minority, is_rfq = y == counts.argmin(), bool(forest["rfq"].array.any())
    params: OptionValues = {"method": "rfq" if is_rfq else "standard"}
    bootstrap = forest["bootstrap"].to_str()
    if bootstrap == "none" or inbag is None:
        return params | {"bootstrap": "none" if bootstrap == "none" else "by.root"}, None
    if bootstrap == "by.user":
        minority, majority = inbag[:, is_minority], inbag[:, ~is_minority]
        n_drawn = majority.sum(axis=1, dtype=np.int64)
        is_bootstrap = (minority.sum(axis=1) == counts.min()).all() and minority.max() > 1
        if len(counts) == 2 and is_bootstrap and majority.max() == 1 and not np.ptp(n_drawn):
            return params | {"ratio": float(n_drawn[0] / majority.shape[1])}, None
        return params | {"bootstrap": "by.user"}, None

    size, samptype = int(inbag[0].sum()), validate_param("samptype", forest["samptype"].to_str())
    weights = forest["case.wt"].to_floats() if forest["case.wt"] else np.ones(len(y))
    is_balanced = np.allclose(weights * counts[y], weights[0] * counts[y[0]], 1e-9, 0)
    has_brf_sample = len(counts) == 2 and samptype == "swr" and size == 2 * counts.min()
    if has_brf_sample and is_balanced and not is_rfq:
        return {"method": "brf", "samptype": "swr"}, None
    params |= {"samptype": samptype, "sampsize": (size,)}
    return params, weights if np.ptp(weights) else None
