"""Coverage and width of the default 95% intervals, and the bias of the default estimates.

Each simulated cohort has a random number of events. The truth is the same model's value on new
rows, at the threshold that was scored. The designs, of 600 rows with 8% events unless stated:

    oob       OOB scores of an RFQ forest on five normal predictors
    test      that forest's scores on a second cohort
    cv        its five-fold cross-validation
    brf       OOB scores of a balanced forest
    subjects  OOB scores with 300 subjects, each with three similar rows
    binary    OOB scores with one binary predictor
    discrete  OOB scores with three binary predictors
    rare      OOB scores of 40,000 rows with 0.2% events, from 500 trees
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd

import imbalanced_rf as irf

SHIFTS = {"none": 0.0, "weak": 0.5, "strong": 1.3}  # Of two predictors, in standard deviations.
BIAS_METRICS = ["auc", "pr.auc", "sens", "spec", "F1"]
MIN_COVERAGE, MAX_WIDTH, MAX_BIAS = 0.93, 1.3, 0.02
TEST_EVENT_COUNT, MIN_TEST_CONTROL_COUNT = 2000, 8000


class Design(NamedTuple):
    subject_count: int = 600
    prevalence: float = 0.08
    column_count: int = 5
    is_binary: bool = False
    rows_per_subject: int = 1
    method: str = "rfq"
    ntree: int = 200


DESIGNS = {
    **dict.fromkeys(["oob", "test", "cv"], Design()),
    "brf": Design(method="brf"),
    "subjects": Design(300, rows_per_subject=3),
    "binary": Design(column_count=1, is_binary=True),
    "discrete": Design(column_count=3, is_binary=True),
    "rare": Design(40_000, 0.002, ntree=500),
}


def draw_rows(rng, design, shift, y, rows_per_subject=1):
    """Draw predictors for subjects with labels `y`. A subject's rows have correlation 0.5."""
    subject = np.repeat(np.arange(len(y)), rows_per_subject)
    x = rng.normal(size=(len(y), design.column_count))[subject]
    x = (x + rng.normal(size=x.shape)) / np.sqrt(2)
    x[:, :2] += shift * y[subject, None]
    return pd.DataFrame(x > 0.5 if design.is_binary else x).add_prefix("x").assign(y=y[subject])


def draw_cohort(rng, design, shift):
    y = rng.random(design.subject_count) < design.prevalence
    return draw_rows(rng, design, shift, y, design.rows_per_subject)


def run_trial(rng, name, shift, n_samples):
    """Return each metric's estimate and bounds, minus its true value."""
    design, seed = DESIGNS[name], int(rng.integers(2**31))
    data = draw_cohort(rng, design, shift)
    groups = np.arange(len(data)) // design.rows_per_subject if name == "subjects" else None
    scored = fit = irf.imbalanced(
        "y ~ .", data, design.ntree, design.method, groups=groups, seed=seed, n_jobs=1
    )
    if name == "test":
        scored = fit.predict(draw_cohort(rng, design, shift))
    elif name == "cv":
        scored = irf.cross_validate(fit, seed=seed)
    performance = irf.get_imbalanced_performance(scored)
    table = performance.confint(B=n_samples, seed=seed)

    # Events are oversampled, for precision, and weighted back to the prevalence.
    counts = np.array([max(MIN_TEST_CONTROL_COUNT, 2 * len(data)), TEST_EVENT_COUNT])
    y = np.repeat([False, True], counts)
    weights = np.repeat(np.array([1 - design.prevalence, design.prevalence]) / counts, counts)
    proba = fit.predict(draw_rows(rng, design, shift, y)).predicted
    truth = irf.get_imbalanced_performance(y, proba, performance.threshold, weights=weights)
    return table.sub(truth[table.index], axis=0)


def summarize_trials(errors):
    """Compute each metric's coverage, bias, and mean width over 2 x 1.96 x the RMSE."""
    errors = pd.concat(errors).dropna()
    columns = {
        "coverage": (errors.lower <= 1e-12) & (errors.upper >= -1e-12),
        "width": errors.upper - errors.lower,
        "bias": errors.estimate,
        "mse": errors.estimate**2,
    }
    means = pd.DataFrame(columns).groupby(level=0, sort=False).mean()
    return means.assign(width=means.width / (2 * 1.96 * np.sqrt(means.mse)))


def format_cells(summary, trial_count):
    """Format the ranges over metrics. A coverage misses if it is two standard errors too low."""
    coverage, width, bias = summary.coverage, summary.width, summary.bias[BIAS_METRICS]
    limit = MIN_COVERAGE - 2 * np.sqrt(MIN_COVERAGE * (1 - MIN_COVERAGE) / trial_count)
    misses = [f"{label} covers {value:.0%}" for label, value in coverage[coverage < limit].items()]
    misses += [f"{label} width {value:.2f}" for label, value in width[width > MAX_WIDTH].items()]
    misses += [f"{label} bias {value:.3f}" for label, value in bias[bias > MAX_BIAS].items()]
    return [
        f"{100 * coverage.mean():.0f} ({100 * coverage.min():.0f})",
        f"{width.mean():.2f} ({width.max():.2f})",
        f"{bias.min():+.3f} to {bias.max():+.3f}",
        ", ".join(misses),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", choices=DESIGNS, nargs="+")
    parser.add_argument("--signals", choices=SHIFTS, nargs="+", default=list(SHIFTS))
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--samples", type=int, default=500, help="bootstrap samples")
    parser.add_argument("--details", action="store_true", help="also print every metric")
    args = parser.parse_args()
    print("| Design | Signal | Trials | Coverage (lowest) | Width (highest) | Bias | Misses |")
    print("|---" * 7 + "|")
    for name in args.designs:
        for signal in args.signals:
            rng = np.random.default_rng([list(DESIGNS).index(name), list(SHIFTS).index(signal)])
            errors = [
                run_trial(rng, name, SHIFTS[signal], args.samples) for _ in range(args.trials)
            ]
            summary = summarize_trials(errors)
            cells = [name, signal, str(args.trials), *format_cells(summary, args.trials)]
            print(f"| {' | '.join(cells)} |", flush=True)
            if args.details:
                print(summary.drop(columns="mse").T.round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
