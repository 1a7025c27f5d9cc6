"""The columns of R's ``model.matrix``, as transforms of the user's own columns."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from ...preprocessing import LOOKUP, Expression, Variable, get_lookup_table, make_lookup
from ...utils._messages import format_list
from ._base import Splits
from ._contrasts import ARITHMETICS, Arithmetic, make_contrasts, make_indicators
from ._random_forest import get_data_classes, parse_term
from ._rds import NULL, RFileError, RObject

_LOGICAL_LEVELS = ("FALSE", "TRUE")
_ALL_LEVELS = 2  # In the attribute `factors` of terms, where 1 means contrasts.
_TIE_TOLERANCE = 1e-9
# Maps the values of predictor `j` to those that the trees were grown on.
Scaler = Callable[[int, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ModelMatrix:
    """A formula's terms, with the levels and the contrasts of its factors.

    `prototypes` is a data frame with the input columns, and `is_one_hot` gives each level a column.
    """

    terms: RObject
    levels: RObject
    prototypes: RObject = field(default_factory=lambda: NULL)
    contrasts: RObject = field(default_factory=lambda: NULL)
    is_one_hot: bool = False

    def make_variables(
        self, names: Sequence[Hashable], splits: Splits, scale: Scaler
    ) -> dict[int, Variable]:
        """Return the predictors among `names` that are columns of the matrix, by index."""
        candidates = []
        for arithmetic in ARITHMETICS:
            columns = dict(self._iter_columns(arithmetic))
            variables = {
                j: Variable(expression[1] if expression[0] == "column" else name, expression)
                for j, name in enumerate(names)
                if (expression := columns.get(str(name)))
            }
            tied, n_inexact = _compare_split_values(variables, splits, scale)
            if not n_inexact:
                return variables
            candidates.append((tied, n_inexact, variables))
        tied, _, variables = min(candidates, key=lambda item: (len(item[0]), item[1]))
        if tied:
            raise RFileError(
                f"has splits on {format_list(tied)} that depend on how R rounded the contrasts of "
                "an ordered factor. Fit it again in R with x and y, or with an unordered factor."
            )
        return variables

    def _iter_columns(self, arithmetic: Arithmetic) -> Iterator[tuple[str, Expression]]:
        factors = self.terms.get_attr("factors")
        if not factors.array.size:
            return
        codes, labels = factors.to_integers().T.copy(), factors.get_attr("dimnames").items[0]
        classes = get_data_classes(self.terms)
        calls = (self.terms.get_attr("predvars") or self.terms.get_attr("variables")).items[1:]
        has_intercept = bool(self.terms.get_attr("intercept").to_int())
        for term in codes:
            parts = []
            for i in np.flatnonzero(term):
                label, call = labels.to_strings()[i], calls[i]
                name = call.to_str() if call.kind == "symbol" else label
                operand, kind = self._parse_variable(name, call), classes.get(name)
                if kind not in ("logical", "factor", "ordered", "character"):
                    parts.append([(label, operand)])
                    continue
                levels = _LOGICAL_LEVELS if kind == "logical" else self._get_levels(name)
                # Without an intercept, the first factor has a column for each level.
                if term[i] == _ALL_LEVELS or self.is_one_hot or not has_intercept:
                    contrasts, has_intercept = make_indicators(levels), True
                else:
                    default = "contr.poly" if kind == "ordered" else "contr.treatment"
                    coding = self.contrasts[name] or default
                    contrasts = make_contrasts(coding, levels, name, arithmetic)
                parts.append(
                    [(label + s, _encode_factor(operand, kind, levels, v)) for s, v in contrasts]
                )
            for columns in itertools.product(*reversed(parts)):
                texts, operands = zip(*reversed(columns), strict=True)
                yield ":".join(texts), reduce(lambda a, b: ("*", a, b), operands)

    def _get_levels(self, name: str) -> list[str]:
        levels = self.levels[name] or self.prototypes[name].get_attr("levels")
        if not levels.strings:
            raise RFileError(f"lacks the levels of {name!r}. Make it a factor in R, and refit.")
        return ["NA" if level is None else level for level in levels.strings]

    def _parse_variable(self, name: str, call: RObject) -> Expression:
        if call.kind == "symbol":
            return ("column", name)
        if call.items[0].to_str() == "scale" and call.items[1].kind == "symbol":
            # The attribute `predvars` holds the training mean and standard deviation.
            center, scale = call["center"], call["scale"]
            if center.kind == scale.kind == "double":
                centered = ("-", ("column", call.items[1].to_str()), ("value", center.array.item()))
                return ("/", centered, ("value", scale.array.item()))
        if (expression := parse_term(name, call)) is None:
            raise RFileError(
                f"has the formula term {name}, which cannot be reproduced. "
                "Compute it as a column in R, and fit again with that column."
            )
        return self._replace_factor_codes(expression)

    def _replace_factor_codes(self, expression: Expression) -> Expression:
        """Make as.numeric of a factor give its codes, as in R, and not its labels."""
        operation, *operands = expression
        if operation in ("column", "value"):
            return expression
        is_code = operation == "as.numeric" and operands[0][0] == "column"
        if is_code and self.prototypes[operands[0][1]].inherits("factor"):
            levels = self._get_levels(operands[0][1])
            return make_lookup(operands[0], {v: k + 1.0 for k, v in enumerate(levels)})
        return (operation, *map(self._replace_factor_codes, operands))


def _encode_factor(
    operand: Expression, kind: str | None, levels: Sequence[str], values: Sequence[float]
) -> Expression:
    """Return the expression of one contrast column, which has `values` for `levels`."""
    keys: list[Hashable] = list(levels)
    if is_converted := operand[0] in ("factor", "ordered"):
        operand = operand[1]
    if kind == "logical" or (is_converted and tuple(levels) == _LOGICAL_LEVELS):
        keys = [0.0, 1.0]
    elif is_converted and all(map(_is_formatted_number, levels)):
        keys = list(map(float, levels))
    numbers = dict(zip(keys, values, strict=True))
    if kind == "ordered":  # An unseen level counts as the first key.
        middle = keys[(len(keys) - 1) // 2]
        numbers = {middle: numbers[middle]} | numbers
    return make_lookup(operand, numbers)


def _is_formatted_number(text: str) -> bool:
    try:
        return f"{float(text):.15g}" == text and text not in ("nan", "inf", "-inf")
    except ValueError:
        return False


def _compare_split_values(
    variables: Mapping[int, Variable], splits: Splits, scale: Scaler
) -> tuple[list[Hashable], int]:
    """Compare the splits on contrasts with the exact midpoints, at which randomForest splits.

    Return the predictors on which an inexact split ties with a level, and the inexact split count.
    """
    tied, n_inexact = [], 0
    for j, variable in variables.items():
        if variable.expression[0] != LOOKUP:
            continue
        values = np.unique(list(get_lookup_table(variable.expression).values()))
        if (values % 1 == 0).all():
            continue
        values = scale(j, values)[:, np.newaxis]
        inexact = np.setdiff1d(splits.split_value[splits.column == j], (values + values.T) / 2)
        n_inexact += len(inexact)
        if (abs(inexact - values) < _TIE_TOLERANCE).any():
            tied.append(variable.name)
    return tied, n_inexact
