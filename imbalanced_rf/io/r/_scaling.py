"""caret's centring and scaling, which are inverted so that predictors keep the user's units."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ...tree import LEAF
from ...utils._bisection import invert_increasing
from ...utils._param_validation import check_condition
from ._base import Splits
from ._rds import RFileError, RObject

_SUPPORTED_STEPS = ("center", "scale", "range", "ignore")


@dataclass(frozen=True, eq=False)
class Scaling:
    """The trees were grown on ``(x - offset) / divisor + lower_bound``, by predictor."""

    offset: np.ndarray
    divisor: np.ndarray
    lower_bound: np.ndarray

    def apply(self, column: int | np.ndarray, x: np.ndarray) -> np.ndarray:
        return (x - self.offset[column]) / self.divisor[column] + self.lower_bound[column]

    def invert_splits(self, splits: Splits) -> Splits:
        """Replace each split value by the largest x whose scaled value is at most that value.

        Solving the equation would be off by rounding, which moves an integer on a midpoint to the
        other child. Bisection over the floats is exact, as `apply` is monotonic.
        """
        is_scaled = (self.offset != 0) | (self.divisor != 1) | (self.lower_bound != 0)
        nodes = np.flatnonzero((splits.column != LEAF) & is_scaled[splits.column])
        # A complex number makes a sortable pair, so that each distinct split is solved once.
        pairs, inverse = np.unique(
            splits.column[nodes] + 1j * splits.split_value[nodes], return_inverse=True
        )
        column = pairs.real.astype(np.intp)
        inverted = invert_increasing(lambda x: self.apply(column, x), pairs.imag)
        split_value = splits.split_value.copy()
        split_value[nodes] = inverted[inverse]
        return splits._replace(split_value=split_value)


def read_scaling(train: RObject, names: Sequence[Hashable]) -> Scaling:
    """Read the `preProcess` component of `train`, or raise an error that names its other steps."""
    preprocess = train["preProcess"]
    method = preprocess["method"]
    if method.kind == "character":  # Steps without column lists apply to all columns.
        steps = {step: [*map(str, names)] for step in method.to_strings()}
    else:
        steps = {step: [*map(str, columns.strings)] for step, columns in method.to_dict().items()}
    if unsupported := [step for step in steps if step not in _SUPPORTED_STEPS]:
        text = ", ".join(unsupported).replace("remove", "zv, nzv, corr or conditionalX")
        raise RFileError(
            f"holds a caret fit whose preProcess has {text}, and only center, scale and range are "
            "supported. Apply that step to the data in R, and train without it."
        )
    offsets, divisors, lower_bounds = {}, {}, {}
    if "range" in steps:
        lower, upper = (
            preprocess["rangeBounds"].to_floats() if preprocess["rangeBounds"] else (0, 1)
        )
        ranges = preprocess["ranges"]
        columns = ranges.get_attr("dimnames").items[1].strings
        for name, (minimum, maximum) in zip(columns, ranges.to_floats().T, strict=True):
            divisors[name] = (maximum - minimum) / (upper - lower)
            offsets[name], lower_bounds[name] = minimum, lower
    for step, key, target in ("center", "mean", offsets), ("scale", "std", divisors):
        if steps.get(step):
            values = preprocess[key]
            by_name = dict(zip(values.get_attr("names").strings, values.to_floats(), strict=True))
            target.update((name, by_name[name]) for name in steps[step])
    check_condition(offsets.keys() | divisors.keys() <= set(names), "preProcess has other columns")
    offset, divisor, lower_bound = arrays = np.array(
        [
            (offsets.get(name, 0), divisors.get(name, 1), lower_bounds.get(name, 0))
            for name in map(str, names)
        ],
        float,
    ).T
    check_condition(np.isfinite(arrays).all() and divisor.min() > 0, "a scale is invalid")
    return Scaling(offset, divisor, lower_bound)
