"""Converts an ensemble to and from a document of JSON values and arrays."""

import math
from dataclasses import replace
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

from .. import __version__
from ..ensemble._attributes import compute_oob_error_curve
from ..ensemble._base import Ensemble, RModelMetadata, Vimp
from ..ensemble._calibration import compute_rfq_prevalence
from ..ensemble._oob_metrics import CachedMetrics, SummaryMetrics, make_error_columns
from ..ensemble._params import (
    PipelineSpec,
    Population,
    SearchSpec,
    SelectionSpec,
    Settings,
    ThresholdCriterion,
)
from ..ensemble._training_data import TrainingData
from ..preprocessing import Schema
from ..tree import ERROR_METRICS, PERTURBATIONS, Trees, VoteSums, deserialize_trees, serialize_trees
from ..utils._messages import format_list
from ..utils._param_validation import check_condition, check_stored_array
from ._archive import Document, T, check_preamble, get_value, read_archive, write_archive
from ._format_v1 import migrate_v1
from ._format_v2 import migrate_v2
from ._index import deserialize_index, serialize_index
from ._validation import check_bounded_array, check_forest

# What Python, numpy and pandas raise for a value that is missing or has the wrong type.
PARSE_ERRORS = (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError)

# The file format: the keys of each record, in order. A key is also the name of its field unless
# `_FIELD_NAMES` gives another. To rename a field, add it there and leave its key unchanged.
_FILE_KEYS: dict[type, str] = {
    Ensemble: """schema settings n_given sampling threshold calibration prevalence recipe
        class_counts trees training test votes vimp retained origin""",
    Settings: """function call ntree seed mtry nsplit perf_type block_size method splitrule nodesize
        nodedepth maxnodes xvar_wt always_split classwt cutoff bootstrap samptype sampsize ratio
        fast na_action group_column importance local_imp membership proximity var_used shrinkage
        named anchor duplicates""",
    PipelineSpec: "search population rule threshold_rows positive_class selection",
    SearchSpec: "function ntree splitrule nsplit mtry nodesize shrinkage step_factor improve",
    SelectionSpec: "n_variables columns schema x mtry xvar_wt always_split search held_out_proba",
    Population: "prevalence weights x y candidate_x",
    ThresholdCriterion: "kind value",
    TrainingData: "x y index groups strata case_wt samp kept duplicates",
    VoteSums: "in_bag out_of_bag n_out_of_bag",
    Vimp: "importance kind measure block_size standard_error local",
    RModelMetadata: """package unknown inbag counts_all_rows gini rule labels_oob err_rate
        no_rows_reason""",
}
_FIELD_NAMES: dict[tuple[type, str], str] = {
    (Ensemble, "n_given"): "n_input_rows",
    (Ensemble, "recipe"): "pipeline",
    (Ensemble, "retained"): "cached_metrics",
    (Ensemble, "origin"): "r_metadata",
    (Settings, "named"): "explicit_options",
    (Settings, "anchor"): "root_prior",
    (PipelineSpec, "rule"): "criterion",
    (RModelMetadata, "unknown"): "unknown_settings",
    (RModelMetadata, "rule"): "decision_key",
}


def write_ensemble(forest: Ensemble, path: str | PathLike[str], data: bool) -> None:
    path = as_path(path)
    document = _serialize_record(forest if data else _drop_data(forest))
    try:
        # Validate first, so that a valid file is never replaced by one that cannot be loaded.
        _deserialize_ensemble(document, forest.trees)
    except ValueError as error:
        raise ValueError(f"This fit cannot be saved: {str(error).rstrip('.')}.") from None
    write_archive(path, {"written_by": __version__, **document})


def read_ensemble(path: str | PathLike[str]) -> Ensemble:
    with open(as_path(path), "rb") as file:
        check_preamble(file)
        try:
            version, document = read_archive(file)
            document = migrate_v1(document) if version == 1 else document
            document = migrate_v2(document) if version <= 2 else document
            trees = deserialize_trees(get_value(document, "trees", dict))
            return _deserialize_ensemble(document, trees)
        except ValueError as error:
            reason = str(error).rstrip(".")
        except PARSE_ERRORS as error:
            reason = f"a value is missing or malformed ({error})"
    raise ValueError(f"{file.name!r} is damaged: {reason}. Copy or save it again.")


def as_path(path: object) -> Path:
    if not isinstance(path, str | PathLike):
        raise TypeError(f"path must be the name of a file, not a {type(path).__name__}.")
    return Path(path).expanduser()


def _drop_data(forest: Ensemble) -> Ensemble:
    """Remove every per-row array, and cache the metrics that are computed from them."""
    metadata, cached = forest.r_metadata, forest.cached_metrics
    if cached is None:
        prevalence = tuple(compute_rfq_prevalence(forest, k) for k in range(len(forest.classes)))
        cached = CachedMetrics(forest.oob_metrics, compute_oob_error_curve(forest), prevalence)
    return replace(
        forest,
        training=None,
        votes=None,
        test=None,
        pipeline=forest.pipeline.drop_data(),
        vimp=replace(forest.vimp, local=None) if forest.vimp else None,
        cached_metrics=cached,
        r_metadata=metadata and replace(metadata, inbag=None, labels_oob=None),
    )


def _map_keys_to_fields(record_type: type) -> dict[str, str]:
    return {
        key: _FIELD_NAMES.get((record_type, key), key) for key in _FILE_KEYS[record_type].split()
    }


def _serialize_record(record: object) -> Document:
    fields = _map_keys_to_fields(type(record))
    return {key: _serialize_value(getattr(record, field)) for key, field in fields.items()}


def _serialize_value(value: object) -> object:
    match value:
        case Schema():
            return value.to_json()
        case Trees():
            return serialize_trees(value)
        case CachedMetrics():
            return _serialize_metrics(value)
        case pd.Index():
            return serialize_index(value)
        case pd.DataFrame():  # Its labels follow from the schema and the row index.
            return value.to_numpy()
    return _serialize_record(value) if type(value) in _FILE_KEYS else value


def _serialize_metrics(cached: CachedMetrics) -> Document:
    stored: Document = {"scores": None, "err_rate": None, "rfq_prevalence": cached.rfq_prevalence}
    if (scores := cached.scores) is not None:
        values, names = np.array(list(scores.values.values()), np.float64), list(scores.values)
        stored["scores"] = vars(scores) | {"values": values, "names": names}
    if (curve := cached.err_rate) is not None:
        stored["err_rate"] = {"ntree": curve.index.to_numpy(np.int64), "errors": curve.to_numpy()}
    return stored


def _deserialize_ensemble(document: Document, trees: Trees) -> Ensemble:
    # The importance and the metrics take their labels from the validated ensemble.
    stored = document | {"trees": trees, "vimp": None, "retained": None}
    forest = _deserialize_record(Ensemble, stored)
    check_forest(forest)
    if document["vimp"] is not None:
        forest = replace(forest, vimp=_deserialize_vimp(get_value(document, "vimp", dict), forest))
    if forest.training:
        return forest
    metrics = _deserialize_metrics(get_value(document, "retained", dict), forest)
    return replace(forest, votes=None, cached_metrics=metrics)


def _deserialize_record(record_type: type[T], stored: Document) -> T:
    """Build a record, and check each value against the annotation of its field.

    `Ensemble` and `PipelineSpec` need all their keys. In other records, a field with a default
    may be missing, as it is from files older than the field.
    """
    fields, hints = _map_keys_to_fields(record_type), get_type_hints(record_type)
    if record_type not in (Ensemble, PipelineSpec):
        unknown = format_list(key for key in stored if key not in fields)
        check_condition(
            not unknown, f"it has unknown keys, perhaps from a newer version: {unknown}"
        )
        fields = {key: fields[key] for key in stored}
    values = {
        name: _deserialize_value(stored[key], hints[name], key) for key, name in fields.items()
    }
    return record_type(**values)


def _deserialize_value(value: object, hint: type | UnionType, key: str) -> object:
    """Convert `value` to the annotated type `hint`, or raise ValueError."""
    for member in get_args(hint) if isinstance(hint, UnionType) else [hint]:
        if member in _FILE_KEYS and isinstance(value, dict):
            return _deserialize_record(member, value)
        if member in (Schema, pd.Index):
            return Schema.from_json(value) if member is Schema else deserialize_index(value)
        if get_origin(member) is tuple and isinstance(value, list | tuple):
            return tuple(_deserialize_value(item, get_args(member)[0], key) for item in value)
        if member is float:
            if isinstance(value, int | float) and math.isfinite(value):
                return float(value)
        elif type(value) is member or (member is np.ndarray and isinstance(value, np.ndarray)):
            return value
    raise ValueError(f"{key!r} has the wrong type, {type(value).__name__}")


def _make_frame(stored: Document, key: str, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    values = check_stored_array(stored[key], key, np.float64, (len(index), len(columns)))
    return pd.DataFrame(values, index, columns, copy=False)


def _deserialize_vimp(stored: Document, forest: Ensemble) -> Vimp:
    frames, class_columns = {}, make_error_columns(forest.classes)
    for key in "importance", "standard_error", "local":
        if stored[key] is not None:
            columns = forest.labeled_rows.index if key == "local" else class_columns
            frames[key] = _make_frame(stored, key, forest.names, columns)
    vimp = _deserialize_record(Vimp, stored | frames)
    is_known = vimp.kind in ("breiman", *PERTURBATIONS) and stored["measure"] in ERROR_METRICS
    check_condition(is_known and vimp.block_size >= 1, "the importance options are invalid")
    is_consistent = ("standard_error" in frames) == (vimp.kind == "breiman")
    check_condition(is_consistent, f"'standard_error' does not match the kind {vimp.kind!r}")
    return vimp


def _deserialize_metrics(stored: Document, forest: Ensemble) -> CachedMetrics:
    scores = curve = None
    if stored["scores"] is not None:
        part, k = get_value(stored, "scores", dict), len(forest.classes)
        names = get_value(part, "names", list)
        is_valid = "misclassification" in names and all(type(n) is str and n for n in names)
        check_condition(is_valid, "the names of the metrics are invalid")
        values = check_stored_array(part["values"], "values", np.float64, (len(names),))
        confusion = check_bounded_array(part["confusion"], "confusion", np.int64, (k, k), forest.n)
        unscored = check_bounded_array(part["unscored"], "unscored", np.int64, (k,), forest.n)
        by_name = dict(zip(names, values.tolist(), strict=True))
        n_infinite = get_value({"n_infinite_losses": 0} | part, "n_infinite_losses", int)
        if (weights := part.get("class_weights")) is not None:
            check_bounded_array(weights, "class_weights", np.float64, (k,), np.inf)
        scores = SummaryMetrics(by_name, confusion, unscored, n_infinite, weights)
    if stored["err_rate"] is not None:
        part = get_value(stored, "err_rate", dict)
        index = pd.Index(
            check_stored_array(part["ntree"], "ntree", np.int64, (None,)), name="ntree"
        )
        curve = _make_frame(part, "errors", index, make_error_columns(forest.classes))
    prevalence = None
    if stored["rfq_prevalence"] is not None:
        array, shape = np.array(stored["rfq_prevalence"], np.float64), (len(forest.classes),)
        prevalence = tuple(check_bounded_array(array, "rfq_prevalence", float, shape, 1).tolist())
    return CachedMetrics(scores, curve, prevalence)
