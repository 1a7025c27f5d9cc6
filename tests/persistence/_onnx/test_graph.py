"""Each operation of a formula must have the same value in onnxruntime as in numpy."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

from imbalanced_rf.persistence._onnx._export import _OPSET
from imbalanced_rf.persistence._onnx._graph import Graph, NoOnnxFormError
from imbalanced_rf.persistence._onnx._rounding import _INEXACT, _TOLERANCE
from imbalanced_rf.preprocessing import ELEMENTWISE_FUNCTIONS
from imbalanced_rf.preprocessing._expression import _ARITIES

VALUES = [np.nan, np.inf, -np.inf, 0, 1, -1, 2, 3, -7, 10, 1000, 0.5, -2.5, 0.15, 0.1, 1e-17, -800]


@pytest.mark.parametrize(
    ("name", "arity"), [(name, n) for name in ELEMENTWISE_FUNCTIONS for n in _ARITIES[name]]
)
def test_operation_equals_numpy(name, arity):
    random_values = np.random.default_rng(0).normal(size=(arity, 500)) * 5
    operands = np.hstack([np.array(list(itertools.product(VALUES, repeat=arity))).T, random_values])
    if name.startswith("round") and arity == 2:  # The number of digits.
        operands[1] = np.arange(operands.shape[1]) % 5 - 1
    feed = dict(zip("abc", operands, strict=False))
    model = onnx.ModelProto(ir_version=10, opset_import=[onnx.helper.make_opsetid("", _OPSET)])
    graph, function = Graph(model.graph, feed), ELEMENTWISE_FUNCTIONS[name]
    result = function(*(graph.add_input(key, is_text=False) for key in feed))
    graph.add_output("result", result, onnx.TensorProto.DOUBLE, ["n"])
    (actual,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    with np.errstate(all="ignore"):
        expected = function(*operands)
    # Split values allow for `_TOLERANCE`. The error of sin and cos is absolute, not relative.
    tolerance = _TOLERANCE * (name in _INEXACT)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * (name in ("sin", "cos")))


def test_function_without_an_operator_raises():
    tensor = Graph(onnx.GraphProto(), ["a"]).add_input("a", is_text=False)
    with pytest.raises(NoOnnxFormError, match="arctan"):
        np.arctan(tensor)
