"""Builds an ONNX graph by tracing numpy calls, so that a formula transform is defined only once.

A numpy function that is called on a `Tensor` appends nodes to the tensor's graph. Truth values are
the doubles 0 and 1. Only operators that onnxruntime implements for doubles are used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import GraphProto, TensorProto, helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")


class NoOnnxFormError(ValueError):
    """An operation cannot be expressed in ONNX."""


class Graph:
    """Appends nodes to `proto`. Their names cannot equal the `reserved` input and output names."""

    def __init__(self, proto: GraphProto, reserved: Iterable[str]) -> None:
        self.proto = proto
        self._prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in reserved))

    def add_node(self, operator: str, *inputs: Operand, **attributes: object) -> Tensor:
        """Append a node, and return its output. Inputs that are not tensors become constants."""
        names = [x.name if isinstance(x, Tensor) else self._add_constant(x) for x in inputs]
        node = self.proto.node.add(op_type=operator, input=names)
        node.domain = ML_DOMAIN if operator in _ML_OPERATORS else ""
        node.output.append(f"{self._prefix}{len(self.proto.node)}")
        for key, value in attributes.items():
            value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            node.attribute.append(helper.make_attribute(key, value))
        return Tensor(self, node.output[0])

    def _add_constant(self, value: float | np.ndarray) -> str:
        name = f"{self._prefix}c{len(self.proto.initializer)}"
        array = value if isinstance(value, np.ndarray) and value.ndim else np.array(value, float)
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add_input(self, name: str, is_text: bool) -> Tensor:
        dtype = TensorProto.STRING if is_text else TensorProto.DOUBLE
        self.proto.input.append(helper.make_tensor_value_info(name, dtype, ["n"]))
        return Tensor(self, name)

    def add_output(self, name: str, tensor: Tensor, dtype: int, shape: list[str | int]) -> None:
        self.proto.node.add(op_type="Identity", input=[tensor.name], output=[name])
        self.proto.output.append(helper.make_tensor_value_info(name, dtype, shape))

    def stack(self, columns: list[Tensor]) -> Tensor:
        """Join tensors of shape (n,) into one of shape (n, len(columns))."""
        rows = self.add_node("Concat", *columns, axis=0)
        rows = self.add_node("Reshape", rows, np.array([len(columns), -1], np.int64))
        return self.add_node("Transpose", rows)


class Tensor(NDArrayOperatorsMixin):
    """A value in a graph."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand) -> Tensor:
        return self.__array_function__(ufunc, (), operands, {})

    def __array_function__(
        self, function: Callable[..., object], types: object, args: tuple, kwargs: dict
    ) -> Tensor:
        if function.__name__ not in _FUNCTIONS:
            raise NoOnnxFormError(f"ONNX has no operator for {function.__name__}")
        return _FUNCTIONS[function.__name__](*args, **kwargs)

    def clip(self, low: float, high: float) -> Tensor:
        return where(self < low, low, where(self > high, high, self))

    def cast(self, dtype: int) -> Tensor:
        return _apply("Cast", self, to=dtype)

    def map_values(
        self, table: Mapping[str, float] | Mapping[float, float], default: float
    ) -> Tensor:
        """Look up text or numbers in `table`."""
        keys = np.array(list(table), object if isinstance(next(iter(table)), str) else float)
        values, fallback = np.array(list(table.values()), float), np.array([default], float)
        return _apply(
            "LabelEncoder", self, keys_tensor=keys, values_tensor=values, default_tensor=fallback
        )


Operand: TypeAlias = Tensor | float | np.ndarray


def _apply(operator: str, *operands: Operand, **attributes: object) -> Tensor:
    graph = next(x.graph for x in operands if isinstance(x, Tensor))
    return graph.add_node(operator, *operands, **attributes)


def _apply_predicate(operator: str, *operands: Operand) -> Tensor:
    return _apply(operator, *operands).cast(TensorProto.DOUBLE)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    if isinstance(condition, Tensor):
        return _apply("Where", condition.cast(TensorProto.BOOL), a, b)
    return _apply("Where", np.array([condition], bool), a, b)


def _select(conditions: list[Operand], choices: list[Tensor], default: Tensor) -> Tensor:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        default = where(condition, choice, default)
    return default


def _apply_arithmetic(operator: str, a: Operand, b: Operand) -> Tensor:
    """Apply a binary operator, with any scalar operand expanded to the shape of the other.

    For scalars, onnxruntime makes rewrites that change the result: it drops x * (1 - 1e-12),
    multiplies out x^3, and turns 1 / x * y into y / x.
    """
    if not isinstance(a, Tensor):
        a = _apply("Expand", a, _apply("Shape", b))
    elif isinstance(b, int | float):
        b = _apply("Expand", b, _apply("Shape", a))
    return _apply(operator, a, b)


def _compute_divmod(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the floored quotient and its remainder, by numpy's algorithm."""
    remainder = _apply("Mod", a, b, fmod=1)
    is_shifted = (remainder != 0) & ((remainder < 0) != (b < 0))
    quotient = (a - remainder) / b - is_shifted
    floor = np.floor(quotient)
    quotient = where(b == 0, a / b, floor + (quotient - floor > 0.5))
    return quotient, where(is_shifted, remainder + b, remainder)


def _compute_log(base: float, x: Tensor) -> Tensor:
    """Return a logarithm that is exact at the powers of `base`, as floor(log10(x)) requires."""
    ratio = np.log(x) / math.log(base)
    nearest = np.rint(ratio)
    return where(base**nearest == x, nearest, ratio)


def _compute_log1p(x: Tensor) -> Tensor:
    """Cancel the rounding error of 1 + x, by Kahan's method."""
    total = 1 + x
    return where((total == 1) | (x == np.inf), x, np.log(total) * (x / (total - 1)))


def _compute_expm1(x: Tensor) -> Tensor:
    """Cancel the rounding error of exp(x), by Kahan's method."""
    power = np.exp(x)
    near_zero = where(power == 1, x, (power - 1) * (x / np.log(power)))
    return where(abs(x) < 1, near_zero, power - 1)


_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
_ARITHMETIC |= {"power": "Pow", "float_power": "Pow"}
_OPERATORS = {"negative": "Neg", "positive": "Identity", "absolute": "Abs", "rint": "Round"}
_OPERATORS |= {"bitwise_and": "Min", "bitwise_or": "Max"}
_OPERATORS |= {name: name.title() for name in ("log", "exp", "sqrt", "floor", "ceil", "sin")}
_PREDICATES = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual", "isnan": "IsNaN"}
_PREDICATES |= {"greater": "Greater", "greater_equal": "GreaterOrEqual", "isinf": "IsInf"}
# By the name of a numpy function.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(_apply, operator) for name, operator in _OPERATORS.items()},
    **{name: partial(_apply_predicate, operator) for name, operator in _PREDICATES.items()},
    **{name: partial(_apply_arithmetic, operator) for name, operator in _ARITHMETIC.items()},
    "not_equal": lambda a, b: 1 - (a == b),
    "where": where,
    "select": _select,
    "floor_divide": lambda a, b: _compute_divmod(a, b)[0],
    "remainder": lambda a, b: _compute_divmod(a, b)[1],
    "log2": partial(_compute_log, 2),
    "log10": partial(_compute_log, 10),
    "log1p": _compute_log1p,
    "expm1": _compute_expm1,
    # onnxruntime 1.24 has no Cos for doubles.
    "cos": lambda x: 1 - 2 * np.sin(x / 2) ** 2,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "trunc": lambda x: where(x < 0, np.ceil(x), np.floor(x)),
    # ONNX does not specify the results of Sign, Min and Max for NaN.
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "minimum": lambda a, b: where((a < b) | np.isnan(a), a, b),
    "maximum": lambda a, b: where((a > b) | np.isnan(a), a, b),
}
