"""Assembles and writes the model: encoding, vote sums, probabilities, labels and metadata."""

import json
from bisect import bisect_left
from os import PathLike

import numpy as np
from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto, helper

from ... import __version__
from ...ensemble._base import Ensemble
from ...tree import TIE_FACTOR, VOTE_SCALE
from ...utils._messages import emit_warning
from .._archive import replace_file
from .._serialization import as_path
from ._graph import ML_DOMAIN, Graph, Tensor, where
from ._inputs import Encoder, format_labels, list_inputs
from ._trees import MAX_MODEL_BYTES, add_vote_sums, check_model_size, make_size_error

# onnxruntime before 1.24 evaluates splits on factors wrongly. This opset makes it reject the file.
_OPSET, _ML_OPSET, _IR_VERSION = 24, 5, 10
_OUTPUTS = ("probabilities", "label")


def write_onnx(forest: Ensemble, path: str | PathLike[str]) -> None:
    path = as_path(path)
    model = _make_model(forest)
    try:
        content = model.SerializeToString()
    except EncodeError:  # Some versions of protobuf enforce the size limit themselves.
        raise make_size_error(MAX_MODEL_BYTES) from None
    check_model_size(len(content))
    replace_file(path, [content])


def _make_model(forest: Ensemble) -> ModelProto:
    schema = forest.schema
    if not schema.outcome:
        raise ValueError(
            "An unsupervised forest has no classes to predict, so it has no ONNX form."
        )
    if schema.is_intercept_only and (selection := forest.pipeline.selection):
        schema = selection.schema.take(np.arange(1))  # The graph needs an input to count the rows.
    inputs, classes = list_inputs(schema), format_labels(schema.classes, "classes")
    names = [column.name for column in inputs.values()]
    if invalid := {"", *_OUTPUTS}.intersection(names):
        raise ValueError(
            f"An ONNX input cannot be named {min(invalid)!r}: it must have a name, other than the "
            "outputs 'probabilities' and 'label'. Rename the column, and fit again."
        )
    model = ModelProto(
        ir_version=_IR_VERSION, producer_name="imbalanced_rf", producer_version=__version__
    )
    model.opset_import.extend(map(helper.make_opsetid, ("", ML_DOMAIN), (_OPSET, _ML_OPSET)))
    model.graph.name = "forest"
    graph = Graph(model.graph, [*names, *_OUTPUTS])
    encoder = Encoder(graph, inputs)
    columns = [encoder.encode(schema.get_variable(j)) for j in range(len(schema.names))]
    x = graph.stack(columns)
    sums = _mask_unroutable_rows(forest, x, add_vote_sums(x, forest))
    proba, codes = _add_decision(forest, sums)
    codes = where(np.isnan(_sum_columns(sums, False)), len(classes), codes)
    labels = graph.add_node(
        "Gather", np.array([*classes, ""], object), codes.cast(TensorProto.INT64)
    )
    graph.add_output(_OUTPUTS[0], proba, TensorProto.DOUBLE, ["n", len(classes)])
    graph.add_output(_OUTPUTS[1], labels, TensorProto.STRING, ["n"])

    is_binary = len(classes) == 2
    metadata = {
        "classes": classes,
        "threshold": float(forest.decision.threshold) if is_binary else None,
        "cutoffs": None if is_binary else forest.decision.cutoffs.tolist(),
        "inputs": [column.to_json() for column in inputs.values()],
    }
    properties = {"formula": schema.formula}
    properties |= {"positive": classes[forest.positive_class]} if is_binary else {}
    helper.set_model_props(model, properties | {k: json.dumps(v) for k, v in metadata.items()})
    return model


def _sum_columns(x: Tensor, keepdims: bool) -> Tensor:
    return x.graph.add_node("ReduceSum", x, np.array([1], np.int64), keepdims=int(keepdims))


def _mask_unroutable_rows(forest: Ensemble, x: Tensor, sums: Tensor) -> Tensor:
    """Give NaN to the rows for which `predict` needs node counts that R's file lacks."""
    try:
        forest.check_node_counts("to route missing values and unseen levels")
    except ValueError as error:
        emit_warning(
            f"The ONNX model gives NaN for a row with a missing value or an unseen level. {error}"
        )
        unseen_codes = np.where(forest.schema.n_levels > 0, forest.schema.n_levels, np.nan)
        return where(_sum_columns(np.isnan(x) | (x == unseen_codes), True), np.nan, sums)
    return sums


def _add_decision(forest: Ensemble, sums: Tensor) -> tuple[Tensor, Tensor]:
    """Return the probabilities and the class codes, as `apply_decision` computes them."""
    decision, total, graph = forest.decision, float(forest.ntree * VOTE_SCALE), sums.graph
    is_reference = (np.arange(len(forest.classes)) == decision.reference_class).astype(float)
    other_sum = _sum_columns(sums, True)
    proba = (sums + (total - other_sum).clip(0, total) * is_reference) / total
    if len(forest.classes) > 2:
        ratios = graph.add_node("Gather", proba / decision.cutoffs, decision.tie_order, axis=1)
        largest = graph.add_node("ReduceMax", ratios, np.array([1], np.int64))
        first = graph.add_node("ArgMax", ratios >= TIE_FACTOR * largest, axis=1, keepdims=0)
        return proba, graph.add_node("Gather", decision.tie_order.astype(float), first)
    if forest.calibration:
        intercept, slope, margin = forest.calibration
        fraction = graph.add_node(
            "Gather", proba, np.array([decision.positive_class], np.int64), axis=1
        )
        log_odds = intercept + slope * np.log((fraction + margin) / (1 - fraction + margin))
        risk = 1 / (1 + np.exp(-log_odds))
        proba = graph.add_node(
            "Concat", *[1 - risk, risk][:: 1 if decision.positive_class else -1], axis=1
        )
    first_label, boundary = _find_label_boundary(forest)
    return proba, where(_sum_columns(sums, False) < boundary, first_label, 1 - first_label)


def _find_label_boundary(forest: Ensemble) -> tuple[int, float]:
    """Return the label of a two-class vote sum of 0, and the lowest sum with the other label.

    Comparing vote sums keeps ties with the threshold, which a runtime's log and exp would break.
    """
    n_trees = np.array([forest.ntree], np.int32)

    def predict_label(vote_sum: int) -> int:
        return int(
            forest.predict_from_votes(np.full((2, 1), vote_sum, np.int64), n_trees).labels[0]
        )

    first_label, sums = predict_label(0), range(forest.ntree * VOTE_SCALE + 1)
    boundary = bisect_left(sums, True, key=lambda s: predict_label(s) != first_label)
    return first_label, float(boundary) if boundary in sums else np.inf
