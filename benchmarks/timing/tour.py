"""A new user's first calls, in order, on small simulated tables. Prints each one's time as JSON.

In a new installation nearly all of that time is compilation. Only public names are used, so that an
older checkout can be timed too.
"""

import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import imbalanced_rf as irf


def simulate_table(n_rows: int, n_classes: int = 2) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(n_rows, 5))).add_prefix("x")
    risk = table["x0"] + rng.normal(size=n_rows)
    return table.assign(y=pd.cut(risk, [-np.inf, *range(1, n_classes), np.inf]).astype(str))


def make_calls(directory: Path) -> dict[str, Callable[[], object]]:
    breast, numbers = irf.load_breast().dropna(), simulate_table(400)
    factors = numbers.assign(site=list("abcde") * 80)
    incomplete, both = (data.assign(x1=data.x1.mask(data.x2 > 1)) for data in (numbers, factors))
    three_classes, long = simulate_table(400, 3), simulate_table(90_000)
    options = {"ntree": 50, "seed": 1}
    imbalanced = partial(irf.imbalanced, "y ~ .", **options)
    random_forest = partial(irf.random_forest, "y ~ .", **options)
    return {
        "`imbalanced` and its printout": lambda: str(irf.imbalanced("status ~ .", breast, seed=1)),
        "Importance": lambda: imbalanced(numbers, importance="permute").importance,
        "`na.impute`": lambda: str(imbalanced(incomplete, na_action="na.impute")),
        "Factors": lambda: str(imbalanced(factors)),
        "Factors and `na.impute`": lambda: str(imbalanced(both, na_action="na.impute")),
        "`random_forest` with importance and proximity": lambda: (
            random_forest(numbers, importance=True, proximity=True).proximity
        ),
        "`random_forest` with factors": lambda: str(random_forest(factors)),
        "Three classes: `rfsrc`": lambda: str(irf.rfsrc("y ~ .", three_classes, **options)),
        "Three classes: `random_forest`": lambda: str(random_forest(three_classes)),
        "`tune`": lambda: irf.tune("y ~ .", numbers, 50, ntree_try=50, seed=1),
        "`shap_values`": lambda: irf.shap_values(imbalanced(numbers), numbers[:20]),
        "`partial`": lambda: irf.partial(imbalanced(numbers), "x0"),
        "`max_subtree`": lambda: irf.max_subtree(imbalanced(numbers)),
        "`save`": lambda: imbalanced(numbers).save(directory / "fit.irf"),
        "A column with 90,000 values": lambda: str(imbalanced(long, ntree=4)),
    }


def main() -> None:
    seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, call in make_calls(Path(directory)).items():
            start = time.process_time()
            call()
            seconds[name] = time.process_time() - start
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
