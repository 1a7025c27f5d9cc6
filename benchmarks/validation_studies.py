"""Test the nominal rates of thresholds, cross-validated intervals and model comparisons.

    python -m benchmarks.validation_studies [cutoffs] [compare] [tuned] [time] [slope] [newdata]

The studies are simulated. There are two blocks of three normal predictors, a0 to a2 and b0 to b2,
each shifted in the events by some standard deviations. Two forests, one on each block, are
equally good when the shifts are equal.
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import TimeSeriesSplit

import imbalanced_rf as irf

from . import common

FORMULAS = {block: f"y ~ {block}0 + {block}1 + {block}2" for block in "ab"}
CONTROLS, EVENTS = 260, 40
SMALL_FOREST = {"ntree": 40, "n_jobs": 1}
GRID = {"splitrule": "entropy", "nsplit": 10, "mtry": [1, 3]}  # And every nodesize and shrinkage.
COVERAGE_METRICS = ["auc", "sens", "spec", "brier"]
Study = Callable[[np.random.Generator, int], dict[str, float]]
Table = Iterator[list[str]]


def simulate_data(
    rng: np.random.Generator, controls: int, events: int, a: float, b: float = 0
) -> pd.DataFrame:
    event = rng.permutation(controls + events) < events
    x = rng.normal(size=(len(event), 6)) + np.outer(event, np.repeat([a, b], 3))
    names = [f"{block}{j}" for block in "ab" for j in range(3)]
    return pd.DataFrame(x, columns=names).assign(y=np.where(event, "pos", "neg"))


def run_studies(run_study: Study, count: int) -> pd.DataFrame:
    return pd.DataFrame(run_study(np.random.default_rng(seed), seed) for seed in range(count))


def format_mean(values: pd.Series) -> str:
    return f"{values.mean():.3f} ± {values.sem():.3f}"


def compute_intervals(validation: irf.CrossValidation) -> dict[str, float]:
    table = validation.confint(COVERAGE_METRICS, B=400).stack()
    return {f"{metric} {column}": value for (metric, column), value in table.items()}


def format_coverage(results: pd.DataFrame, shift: float) -> list[str]:
    """Format the coverage of each metric's mean over studies, or of 0.5 for a null AUC."""
    coverages = []
    for name in COVERAGE_METRICS:
        truth = 0.5 if (name, shift) == ("auc", 0) else results[f"{name} estimate"].mean()
        coverages.append(
            ((results[f"{name} lower"] <= truth) & (truth <= results[f"{name} upper"])).mean()
        )
    return [format_mean(results["auc estimate"]), *(f"{coverage:.1%}" for coverage in coverages)]


def evaluate_thresholds(studies: int) -> Table:
    yield ["Fit", "Events", "Shift", "Sensitivity", "Specificity"]
    cases = [("rfq", 15, 1), ("rfq", 40, 1), ("rfq", 40, 0), ("brf", 40, 1), ("tuned", 40, 1)]
    for kind, events, shift in [*cases, ("case_wt", 40, 1)]:

        def run_study(rng, seed, kind=kind, events=events, shift=shift):
            train, options = (
                simulate_data(rng, CONTROLS, events, shift),
                {"seed": seed, "n_jobs": 1},
            )
            if kind == "case_wt":  # Rows with a low a0 are sampled at a third of the rate.
                train = simulate_data(rng, 400, 50, shift)
                train = train[(train.a0 > 0.3) | (rng.random(len(train)) < 1 / 3)]
                options |= {"case_wt": np.where(train.a0 > 0.3, 1, 3), "samptype": "swr"}
            if kind == "tuned":
                fit = irf.tune(FORMULAS["a"], train, 500, ntree_try=40, **GRID, **options).rf
            else:
                fit = irf.imbalanced(
                    FORMULAS["a"], train, 500, kind.replace("case_wt", "rfq"), **options
                )
            test = simulate_data(rng, 200, 200, shift)
            return {
                name: irf.set_threshold(fit, **{name: 0.9}).predict(rows, "class").eq(label).mean()
                for name, label in (("sens", "pos"), ("spec", "neg"))
                for rows in [test[test.y == label]]
            }

        results = run_studies(run_study, studies)
        yield [kind, str(events), str(shift), *map(format_mean, (results.sens, results.spec))]


def evaluate_comparisons(studies: int) -> Table:
    metrics = ["auc", "pr.auc", "brier", "gmean", "sens"]
    yield [
        "Shifts",
        "Studies",
        "AUC gap",
        *(f"p < 0.05: {m}" for m in metrics),
        "AUC",
        *COVERAGE_METRICS,
    ]
    for a, b, fraction in [(0.6, 0.6, 1), (0, 0, 0.75), (0.6, 0.3, 0.25), (0.9, 0.3, 0.25)]:

        def run_study(rng, seed, a=a, b=b):
            data = simulate_data(rng, CONTROLS, EVENTS, a, b)
            fits = {
                block: irf.imbalanced(FORMULAS[block], data, seed=seed, **SMALL_FOREST)
                for block in FORMULAS
            }
            result = irf.compare(fits, seed=seed)
            differences = result.differences.loc["b"]
            results = (differences["pvalue"] < 0.05).to_dict() | {
                "gap": -differences["estimate"]["auc"]
            }
            return results | compute_intervals(result.predictions["a"])

        results = run_studies(run_study, round(fraction * studies))
        rejected = (f"{results[name].mean():.1%}" for name in metrics)
        difference = f"{results.gap.mean():.3f}"
        yield [f"{a}, {b}", str(len(results)), difference, *rejected, *format_coverage(results, a)]


def evaluate_tuned(studies: int) -> Table:
    yield ["Shift", "Studies", "OOB AUC", "AUC", *COVERAGE_METRICS]
    for shift, fraction in [(0, 1), (0.6, 0.375)]:

        def run_study(rng, seed, shift=shift):
            data = simulate_data(rng, CONTROLS, EVENTS, shift)
            model = irf.tune(FORMULAS["a"], data, seed=seed, **GRID, **SMALL_FOREST)
            oob = irf.get_imbalanced_performance(model.rf).auc
            return {"oob": oob} | compute_intervals(irf.cross_validate(model, seed=seed))

        results = run_studies(run_study, round(fraction * studies))
        yield [
            str(shift),
            str(len(results)),
            format_mean(results.oob),
            *format_coverage(results, shift),
        ]


def evaluate_time_order(studies: int) -> Table:
    """Validate on 600 rows in time order, with a random number of events."""
    yield ["Design", "Studies", "AUC", *COVERAGE_METRICS, "Width / needed"]
    time = np.linspace(0, 1, 600)
    for design, shift in [("no signal", 0), ("drift", 1.2 - time), ("recurring subjects", 0.6)]:

        def run_study(rng, seed, design=design, shift=shift):
            event, x, groups = rng.random(600) < 0.08 + 0.08 * time, rng.normal(size=(3, 600)), None
            if design == "recurring subjects":  # They share half the variance of the predictors.
                groups = rng.integers(200, size=600)
                event = rng.random(600) < rng.beta(1, 7, 200)[groups]
                x = (x + rng.normal(size=(3, 200))[:, groups]) / np.sqrt(2)
            data = pd.DataFrame((x + shift * event).T).add_prefix("a").assign(y=event)
            fit = irf.imbalanced(FORMULAS["a"], data, groups=groups, seed=seed, **SMALL_FOREST)
            return compute_intervals(irf.cross_validate(fit, TimeSeriesSplit(3), seed=seed))

        results = run_studies(run_study, studies)
        width = (results["auc upper"] - results["auc lower"]).mean()
        ratio = width / (2 * 1.96 * results["auc estimate"].std())
        yield [design, str(studies), *format_coverage(results, np.max(shift)), f"{ratio:.2f}"]


def evaluate_slopes(studies: int) -> Table:
    """Count the calibration slopes of a calibrated forest that are from 0.8 to 1.25."""

    def run_study(rng, seed):
        data, test = (simulate_data(rng, size * CONTROLS, size * EVENTS, 0.4) for size in (1, 10))
        fit = irf.calibrate(irf.imbalanced(FORMULAS["a"], data, 100, seed=seed, n_jobs=1))
        return {
            "Out of bag": irf.get_calibration(fit.yvar, fit.predicted_oob).slope,
            "Cross-validated": irf.get_calibration(fit).slope,
            "New rows": irf.get_calibration(fit.predict(test)).slope,
        }

    yield ["Rows", "Median slope", "From 0.8 to 1.25"]
    for name, slopes in run_studies(run_study, studies).items():
        yield [name, f"{slopes.median():.2f}", f"{slopes.between(0.8, 1.25).mean():.0%}"]


def evaluate_newdata(studies: int) -> Table:
    """Compare two equally good risk formulas. The forest is included only to name the response."""
    metrics = ["auc", "pr.auc", "brier", "gmean", "sens", "spec"]
    yield ["Events", "Rows of a subject", *(f"p < 0.05: {name}" for name in metrics)]
    forest = irf.imbalanced(
        FORMULAS["a"], simulate_data(np.random.default_rng(0), 200, 40, 1), **SMALL_FOREST
    )
    for events, copies in [(15, 1), (40, 1), (40, 3)]:

        def run_study(rng, seed, events=events, copies=copies):
            data = simulate_data(rng, CONTROLS, events, 0.6, 0.6)
            data = data.loc[data.index.repeat(copies)]
            risks = {
                block: expit(0.6 * data.filter(like=block).sum(axis=1).to_numpy() - 2.5 + noise)
                for block, noise in zip(FORMULAS, rng.normal(0, 0.3, (2, len(data))), strict=True)
            }
            thresholds = dict.fromkeys(risks, events / (CONTROLS + events))
            models, groups = risks | {"forest": forest}, data.index.to_numpy()
            result = irf.compare(models, data, groups=groups, thresholds=thresholds)
            return (result.differences.loc["b", "pvalue"] < 0.05).to_dict()

        results = run_studies(run_study, 2 * studies)
        yield [str(events), str(copies), *(f"{results[name].mean():.1%}" for name in metrics)]


def main() -> None:
    parts = {
        "cutoffs": evaluate_thresholds,
        "compare": evaluate_comparisons,
        "tuned": evaluate_tuned,
        "time": evaluate_time_order,
        "slope": evaluate_slopes,
        "newdata": evaluate_newdata,
    }
    parser = common.make_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--studies", type=int, default=400)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "To reach sensitivity")
    for name in args.parts:
        table = []
        for row in parts[name](args.studies):
            print(*row, sep=" | ", flush=True)
            table.append(row)
        headers, *rows = table
        print(f"\n{name}\n\n{common.format_table(rows, headers)}\n", flush=True)


if __name__ == "__main__":
    main()
