"""Accuracy of ``predict(se=True)`` for the standard deviation of a prediction across studies.

The data is simulated. Each study draws its rows, and so its number of events, anew, and predicts
the same 200 new rows. A cell gives the median, over rows and studies, of the standard error over
the row's true standard deviation, and the 95% intervals' coverage of the row's mean prediction.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.special import expit

import imbalanced_rf as irf

NEW_ROWS, COLUMNS, ROWS_PER_SUBJECT = 200, 8, 5
# The log odds, from standard normal columns. About a tenth of the rows are events.
SIGNALS = {
    "none": lambda x: np.full(len(x), -2.2),
    "moderate": lambda x: -2.7 + x[:, 0] + 0.7 * x[:, 1] + 0.4 * x[:, 2],
    "strong": lambda x: -4.6 + 2 * x[:, 0] + 1.5 * x[:, 1] * (x[:, 2] > 0) + abs(x[:, 3]),
}
# Variations on "moderate".
VARIANTS = ["rare", "discrete", "subjects"]


def simulate_study(rng, n, design):
    """Return the rows of a study, and their subjects or None."""
    x, uniform, subjects = rng.normal(size=(n, COLUMNS)), rng.random(n), None
    if design == "subjects":  # A subject's rows are correlated in predictors and outcome.
        subjects = np.arange(n) // ROWS_PER_SUBJECT
        x, uniform = 0.9 * rng.normal(size=x.shape)[subjects] + 0.436 * x, uniform[subjects]
    if design == "discrete":
        x = np.sign(x[:, :4])
    log_odds = SIGNALS.get(design, SIGNALS["moderate"])(x) - 1.6 * (design == "rare")
    return pd.DataFrame(x).add_prefix("x").assign(
        y=(uniform < expit(log_odds)).astype(int)
    ), subjects


def run_study(rng, method, design, n, new, ntree):
    """Return the standard errors, estimates and limits, and the times of the fit and two calls."""
    while True:
        data, subjects = simulate_study(rng, n, design)
        events = data["y"] if subjects is None else data["y"].groupby(subjects).max()
        if events.sum() >= 4:
            break
    options = {"ntree": ntree, "groups": subjects, "seed": int(rng.integers(2**31)), "n_jobs": 1}
    timestamps = [time.process_time()]
    if method == "tuned":
        fit = irf.tune("y ~ .", data, **options).rf
    else:
        fit = irf.imbalanced("y ~ .", data, method=method, **options)
    for _ in range(2):
        timestamps.append(time.process_time())
        prediction = fit.predict(new, se=True)
    seconds = np.diff([*timestamps, time.process_time()])
    return [prediction.se[1], *prediction.confint(target=1).to_numpy().T], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    methods = ["rfq", "brf", "tuned"]
    parser.add_argument("--methods", choices=methods, nargs="+", default=methods)
    parser.add_argument(
        "--designs", choices=[*SIGNALS, *VARIANTS], nargs="+", default=list(SIGNALS)
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 1000, 5000])
    parser.add_argument("--studies", type=int, default=30)
    parser.add_argument("--ntree", type=int, default=3000)
    args = parser.parse_args()
    print("| Method | Rows | Design | Error / spread | Coverage (%) | First call (fits) | Second |")
    print("|---" * 7 + "|")
    for n in args.rows:
        for method in args.methods:
            for design in args.designs:
                rng = np.random.default_rng([n, *design.encode()])
                new = simulate_study(rng, NEW_ROWS, design)[0].drop(columns="y")
                studies = [
                    run_study(rng, method, design, n, new, args.ntree) for _ in range(args.studies)
                ]
                results, seconds = map(np.array, zip(*studies, strict=True))
                error, estimate, lower, upper = results.swapaxes(0, 1)
                std, expected = estimate.std(axis=0, ddof=1), estimate.mean(axis=0)
                ratio = np.median(error[:, std > 0] / std[std > 0])
                covered = 100 * np.mean((lower <= expected) & (expected <= upper))
                first, second = np.median(seconds[:, 1:] / seconds[:, :1], axis=0)
                cells = f"{ratio:.2f} | {covered:.1f} | {first:.1f} | {second:.2f}"
                print(f"| {method} | {n} | {design} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
