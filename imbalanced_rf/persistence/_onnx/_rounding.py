"""Keeps splits exact although a runtime's log, exp and sin differ from numpy's in the last bits.

A split value is usually an observed value, so those bits would decide the side of equal values.
If a predictor is an increasing function of an exact operand, as log(x + 1) is, the graph splits
the operand instead. Otherwise the split values are raised by a bound on the difference.
"""

from collections.abc import Sequence

import numpy as np

from ...preprocessing import ELEMENTWISE_FUNCTIONS, Expression, Variable
from ...utils._bisection import invert_increasing

# The lowest operand of each increasing function.
_DOMAIN_STARTS = dict.fromkeys(("log", "log2", "log10"), 0.0)
_DOMAIN_STARTS |= {"log1p": -1.0, "exp": -np.inf, "expm1": -np.inf}
_INEXACT = {*_DOMAIN_STARTS, "logb", "sin", "cos", "tan", "^"}
_ROUNDING = ("floor", "ceiling", "trunc", "sign", "round", "round.digits", "quotient", "%/%")
_TOLERANCE = 2.0**-40  # About 4,000 times the machine epsilon, to allow for cancellation.


def strip_casts(expression: Expression) -> Expression:
    is_cast = expression[0] in ("I", "factor", "ordered")
    return strip_casts(expression[1]) if is_cast else expression


def list_operands(expression: Expression) -> Sequence[Expression]:
    return () if expression[0] in ("column", "value") else expression[1:]


def is_inexact(expression: Expression) -> bool:
    """Return whether the last bits of the value depend on the math library."""
    operation, operands = expression[0], list_operands(expression)
    return operation in _INEXACT or (operation not in _ROUNDING and any(map(is_inexact, operands)))


def is_invertible(variable: Variable) -> bool:
    """Return whether a predictor is an increasing function of one exact operand."""
    operation, *operands = strip_casts(variable.expression)
    is_increasing = variable.kind == "number" and operation in _DOMAIN_STARTS
    return is_increasing and len(operands) == 1 and not is_inexact(operands[0])


def get_split_expression(variable: Variable) -> Expression:
    """Return the expression that the graph splits. It is missing where the predictor is."""
    if not is_invertible(variable):
        return variable.expression
    operation, operand = strip_casts(variable.expression)
    is_defined = (">=", operand, ("value", _DOMAIN_STARTS[operation]))
    return ("ifelse", is_defined, operand, ("value", np.nan))


def convert_split_values(variable: Variable, values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the split values for `get_split_expression`. `known` has observed values, if any."""
    values, indices = np.unique(values, return_inverse=True)
    if is_invertible(variable):
        operation = strip_casts(variable.expression)[0]
        function = ELEMENTWISE_FUNCTIONS[operation]
        return invert_increasing(function, values, _DOMAIN_STARTS[operation])[indices]
    sizes = np.where(np.isfinite(values), abs(values), 0)
    raised = values + _TOLERANCE * np.maximum(sizes, np.median(sizes))
    known = np.union1d(values, known)
    if (np.searchsorted(known, values, "right") < np.searchsorted(known, raised, "right")).any():
        raise ValueError(
            f"{variable.name!r} has no ONNX form: the trees separate values that differ only by "
            "rounding errors, which depend on the runtime. "
            f"Write round({variable.name}, 10) in the formula, and fit again."
        )
    return raised[indices]
