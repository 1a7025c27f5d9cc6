"""The data on which calls are timed, and the number of trees for each."""

import itertools
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from .. import common


@dataclass(frozen=True)
class Case:
    """A CSV file, or simulated data if `path` is None. `holes` keeps missing values unfilled."""

    name: str
    rows: int
    columns: int
    ntree: int  # 0 for a call that is given no number of trees
    prevalence: float = 0.05
    factors: int = 0
    path: str | None = None
    holes: bool = False

    @property
    def mtry(self) -> int:
        return math.ceil(math.sqrt(self.columns))

    @property
    def label(self) -> str:
        shape = f"{self.rows:,} x {self.columns:,}"
        if self.factors:
            shape += f" with {self.factors} factors"
        trees = f", {self.ntree} trees" if self.ntree else ""
        return f"{self.name + ' ' if self.path else ''}{shape}{trees}"

    def shrink(self) -> "Case":
        """Return a tiny version, for smoke tests."""
        if self.path:
            return replace(self, ntree=20)
        rows, columns = min(self.rows, 600 + self.rows // 1000), min(self.columns, 50)
        return replace(self, rows=rows, columns=columns, ntree=min(self.ntree, 20), prevalence=0.1)


BREAST = Case("breast", 194, 32, 3000, path=str(common.ROOT / "datasets" / "breast.csv"))
WIDE = Case("wide", 500, 5000, 500, prevalence=0.1)
MEDIUM = Case("10k", 10_000, 25, 300)
LARGE = Case("100k", 100_000, 50, 30, prevalence=0.02)
FACTORS = Case("factors", 20_000, 20, 100, factors=10)
MILLION = Case("1m", 1_000_000, 20, 4, prevalence=0.005)


def make_file_cases(directory: Path) -> list[Case]:
    """Make a case per CSV file. Larger files get fewer trees, to bound the time of slow peers."""
    return [
        Case(
            name,
            len(data),
            data.shape[1] - 1,
            ntree=int(np.clip(round(1_000_000 / len(data), -1), 50, 500)),
            path=str(directory.resolve() / f"{name}.csv"),
        )
        for name, data in common.read_sets(directory).items()
    ]


# Applied to the normal columns in rotation, because real columns usually have ties.
COLUMN_TRANSFORMS = (
    lambda normal: normal,
    lambda normal: np.exp(normal).round(2),  # skewed and rounded
    lambda normal: np.maximum(normal, 0).round(3),  # half zeros
    lambda normal: (1.5 * normal).round().clip(-3, 3),  # seven values
    lambda normal: (50 + 15 * normal).round(),  # integers
)


def simulate_data(case: Case) -> pd.DataFrame:
    """Simulate numeric columns and factors of 3 to 40 levels. Up to five of each have signal."""
    rng = np.random.default_rng(1)
    numbers = rng.normal(size=(case.rows, case.columns - case.factors))
    risk = numbers[:, :5].sum(axis=1) + rng.logistic(size=case.rows)
    for column, transform in zip(numbers.T, itertools.cycle(COLUMN_TRANSFORMS)):
        column[:] = transform(column)
    columns = {}
    for index, levels in enumerate(np.linspace(3, 40, case.factors).astype(int)):
        codes = rng.integers(levels, size=case.rows)
        if index % 2:
            risk += rng.normal(scale=0.5, size=levels)[codes]
        columns[f"f{index}"] = pd.Categorical.from_codes(codes, [f"L{n}" for n in range(levels)])
    positive = risk > np.quantile(risk, 1 - case.prevalence)
    columns["y"] = pd.Categorical.from_codes(positive.astype(int), ["neg", "pos"])
    return pd.DataFrame(numbers).add_prefix("x").assign(**columns)


def load_data(case: Case) -> pd.DataFrame:
    if case.path is None:
        return simulate_data(case)
    data = common.read_set(Path(case.path))
    if case.path == BREAST.path:
        data["status"] = data["status"].cat.rename_categories({"N": "neg", "R": "pos"})
        return data.rename(columns={"status": "y"}).dropna()
    return data if case.holes else common.fill_missing(data, data)
