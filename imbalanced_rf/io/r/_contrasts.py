"""R's contrast matrices, which turn a factor into numeric columns."""

import itertools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ._rds import RFileError, RObject

# Each column's name suffix, and its value for each level.
Contrasts = list[tuple[str, Sequence[float]]]


class Arithmetic(NamedTuple):
    """How a platform rounds, which determines the last bits of polynomial contrasts.

    Those bits matter: randomForest splits between values that differ only by rounding.
    """

    has_fma: bool  # Whether BLAS fuses multiplication and addition.
    norm: str  # How BLAS sums the squares of a norm: "extended", "double" or "scaled".
    has_long_double: bool  # Whether R's `sum` has extended precision.


ARITHMETICS = tuple(
    itertools.starmap(
        Arithmetic,
        itertools.product((False, True), ("extended", "double", "scaled"), (True, False)),
    )
)


def make_indicators(levels: Sequence[str]) -> Contrasts:
    return list(zip(levels, np.eye(len(levels)).tolist(), strict=True))


def make_contrasts(
    coding: RObject | str, levels: Sequence[str], label: str, arithmetic: Arithmetic
) -> Contrasts:
    """Return the columns of the factor `label`. `coding` is a matrix or a function's name."""
    n, numbers = len(levels), list(map(str, range(1, len(levels) + 1)))
    if isinstance(coding, RObject) and coding.is_numeric:
        names = [*coding.get_attr("dimnames").items[1:], RObject("NULL")][0].strings
        return list(zip(map(str, names or numbers), coding.to_floats().T.tolist(), strict=False))
    match coding if isinstance(coding, str) else coding.to_str("a function"):
        case "contr.treatment":
            return make_indicators(levels)[1:]
        case "contr.SAS":
            return make_indicators(levels)[:-1]
        case "contr.sum":
            columns = np.column_stack([np.eye(n - 1), np.full(n - 1, -1.0)]).tolist()
        case "contr.helmert":
            columns = [[-1.0] * k + [float(k)] + [0.0] * (n - 1 - k) for k in range(1, n)]
        case "contr.poly":
            numbers = [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, n))]
            columns = compute_polynomial_contrasts(n, arithmetic)
        case name:
            raise RFileError(
                f"codes {label!r} with {name}, which is not supported. "
                "Fit it again in R with the default contrasts."
            )
    return list(zip(numbers, columns, strict=False))


@lru_cache(maxsize=128)
def compute_polynomial_contrasts(n: int, arithmetic: Arithmetic) -> list[list[float]]:
    """Orthonormalise the powers of `n` centred scores, by Householder QR as in LINPACK."""

    def multiply_add(a: float, b: float, c: float) -> float:
        return float(Fraction(a) * Fraction(b) + Fraction(c)) if arithmetic.has_fma else a * b + c

    def compute_dot(left: Iterable[float], right: Iterable[float]) -> float:
        total = 0.0
        for a, b in zip(left, right, strict=True):
            total = multiply_add(a, b, total)
        return total

    def compute_norm(values: list[float]) -> float:
        if arithmetic.norm == "extended":
            return math.hypot(*values)
        if arithmetic.norm == "double":
            return math.sqrt(compute_dot(values, values))
        scale, total = 0.0, 1.0
        for value in filter(None, map(abs, values)):
            ratio = min(scale, value) / max(scale, value)
            total = 1 + total * ratio**2 if scale < value else total + ratio**2
            scale = max(scale, value)
        return scale * math.sqrt(total)

    def apply_reflector(reflector: list[float], column: list[float]) -> None:
        tail = column[-len(reflector) :]
        factor = -compute_dot(reflector, tail) / reflector[0]
        column[-len(tail) :] = map(multiply_add, itertools.repeat(factor), reflector, tail)

    powers = [[(i - (n - 1) / 2) ** degree for i in range(n)] for degree in range(n)]
    reflectors, contrasts = [], []
    for k, column in enumerate(powers):
        if k < n - 1:
            norm = math.copysign(compute_norm(column[k:]), column[k] or 1)
            reflectors.append([value * (1 / norm) + (i == 0) for i, value in enumerate(column[k:])])
            for other in powers[k + 1 :]:
                apply_reflector(reflectors[-1], other)
            column[k] = -norm
        raw = [column[k] if i == k else 0.0 for i in range(n)]
        for reflector in reversed(reflectors):
            apply_reflector(reflector, raw)
        squares = np.square(raw)
        total = math.fsum(squares) if arithmetic.has_long_double else squares.cumsum()[-1]
        contrasts.append([value / math.sqrt(total) for value in raw])
    return contrasts[1:]
