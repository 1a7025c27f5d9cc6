"""The time of cross-validation against one fit and against imbalanced-learn, and of each call.

    python -m benchmarks.validation_times [folds] [calls] [--threads 2]

On one thread the times are CPU seconds, and otherwise wall-clock seconds. The data are simulated,
with about 4% events. imbalanced-learn's balanced forest has as many trees as ours.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

import imbalanced_rf as irf

from . import common

SHAPES = [(1000, 20, 300), (10_000, 20, 100)]  # Rows, predictors and trees.
SIZES = [1000, 1_000_000]
Timer = Callable[..., float]


def simulate_data(n: int, p: int, seed: int = 1) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    event = rng.logistic(size=n) < x[:, 0] + x[:, 1] - 4
    return pd.DataFrame(x).add_prefix("x").assign(y=event)


def benchmark_folds(measure_seconds: Timer, threads: int) -> str:
    from imblearn.ensemble import BalancedRandomForestClassifier
    from sklearn.model_selection import cross_val_predict

    rows = []
    for n, p, ntree in SHAPES:
        data = simulate_data(n, p)
        peer = BalancedRandomForestClassifier(ntree, n_jobs=threads)
        x, y = data.drop(columns="y").to_numpy(), data["y"].to_numpy()
        peer_time = measure_seconds(
            partial(cross_val_predict, peer, x, y, method="predict_proba"), repeat=1
        )
        for method in "rfq", "brf":
            fit_forest = partial(
                irf.imbalanced, common.FORMULA, data, ntree, method, n_jobs=threads
            )
            fit_time, cv_time = (
                measure_seconds(fit_forest),
                measure_seconds(partial(irf.cross_validate, fit_forest())),
            )
            times = (
                f"{cv_time:.3f}",
                f"{cv_time / fit_time:.1f}",
                f"{peer_time:.1f}",
                f"{peer_time / cv_time:.0f}x",
            )
            rows.append([f"{n:,} x {p}", str(ntree), method, *times])
    headers = ["Data", "Trees", "Method", "Seconds", "In fits", "imbalanced-learn", "Speed-up"]
    return common.format_table(rows, headers)


def measure_calls(n: int, measure_seconds: Timer, threads: int) -> dict[str, float]:
    """Time each call with ten small trees on two predictors, so that overhead dominates."""
    data, new = simulate_data(n, 2), simulate_data(n, 2, seed=2)
    fit_forest = partial(irf.imbalanced, common.FORMULA, data, 10, nodesize=10, n_jobs=threads)
    fit = fit_forest(fast=True)
    fits, validation = (
        {"rfq": fit, "brf": fit_forest(method="brf")},
        partial(irf.cross_validate, fit),
    )
    calls = {
        "imbalanced": partial(fit_forest, fast=True),
        "set_threshold(sens=)": partial(irf.set_threshold, fit, sens=0.5),
        "set_threshold(measure=)": partial(irf.set_threshold, fit, measure="F1"),
        "calibrate(newdata=)": partial(irf.calibrate, fit, new, prevalence=0.01),
        "cross_validate": validation,
        "cross_validate().confint(B=20)": lambda: validation().confint(B=20),
        "cross_validate(TimeSeriesSplit())": partial(validation, TimeSeriesSplit()),
        "get_calibration(calibrate())": lambda: irf.get_calibration(irf.calibrate(fit)),
        "compare(newdata=)": partial(irf.compare, fits, new),
        "compare": partial(irf.compare, fits),
    }
    return {
        f"`{name}`": measure_seconds(call, 3 if n < 10_000 else 1) for name, call in calls.items()
    }


def benchmark_calls(measure_seconds: Timer, threads: int) -> str:
    table = pd.DataFrame({n: measure_calls(n, measure_seconds, threads) for n in SIZES})
    rows = ([name, *(f"{value:.3g}" for value in row)] for name, row in table.iterrows())
    return common.format_table(rows, ["Call", *(f"{n:,} rows" for n in SIZES)])


def main() -> None:
    parts = {"folds": benchmark_folds, "calls": benchmark_calls}
    parser = common.make_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    clock = time.process_time if args.threads == 1 else time.perf_counter

    def measure_seconds(call: Callable[[], object], repeat: int = 5) -> float:
        return min(timeit.repeat(call, timer=clock, number=1, repeat=repeat))

    for name in args.parts:
        print(parts[name](measure_seconds, args.threads), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
