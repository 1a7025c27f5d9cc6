"""How often `compare` calls a forest and an equally good estimator different, and its time.

    python -m benchmarks.compare_estimators [folds] [newdata] [times] [--studies 300]

The studies are those of `validation_studies`. The forest splits only on block a and the estimator
reads only block b, so their errors are independent and cannot cancel. Rates print cumulatively.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, ndtr, ndtri
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

import imbalanced_rf as irf
from imbalanced_rf.sklearn import ImbalancedForestClassifier, make_logistic_baseline

from . import common, validation_times
from .validation_studies import CONTROLS, EVENTS, FORMULAS, Table, format_mean, simulate_data

BLOCK_B, SHIFT = ["b0", "b1", "b2"], 0.6
METRICS = ["auc", "pr.auc", "brier", "gmean", "sens", "spec"]
fit_forest = partial(
    irf.imbalanced, "y ~ .", ntree=40, mtry=2, xvar_wt=[1, 1, 1, 0, 0, 0], n_jobs=1
)


class BlockDiscriminant(ClassifierMixin, BaseEstimator):
    """Linear discriminant analysis of block b with unit covariance, which is quick to refit."""

    def fit(self, X, y):
        x, self.classes_ = X.to_numpy()[:, 3:], np.unique(y)
        controls, events = (x[y == label].mean(axis=0) for label in self.classes_)
        self.coef_, prevalence = events - controls, np.mean(y == self.classes_[1])
        self.intercept_ = (
            np.log(prevalence / (1 - prevalence)) - self.coef_ @ (events + controls) / 2
        )
        return self

    def predict_proba(self, X):
        proba = expit(X.to_numpy()[:, 3:] @ self.coef_ + self.intercept_)
        return np.column_stack([1 - proba, proba])


def compute_linear_auc(coefs: np.ndarray, shift: float) -> np.ndarray:
    """Compute the exact AUC of a linear score of three normal predictors with that shift."""
    return ndtr(shift * coefs.sum(axis=-1) / np.sqrt(2 * np.square(coefs).sum(axis=-1)))


def compute_forest_auc(fit: irf.Forest, rng: np.random.Generator, n: int) -> float:
    test = simulate_data(rng, n, n, SHIFT)
    return irf.get_auc(test.y, fit.predict(test).predicted)


def find_equal_shift() -> float:
    """Find the shift of block b that gives both models one mean AUC, when trained on 4 folds."""
    rng, controls, events = np.random.default_rng(2**32), CONTROLS * 4 // 5, EVENTS * 4 // 5
    fits = (fit_forest(simulate_data(rng, controls, events, SHIFT), seed=k) for k in range(400))
    target = np.mean([compute_forest_auc(fit, rng, 500) for fit in fits])
    errors = rng.normal(0, np.sqrt(1 / controls + 1 / events), (100_000, 3))
    return brentq(lambda shift: compute_linear_auc(shift + errors, shift).mean() - target, 0, 1)


def format_results(differences: list[pd.DataFrame], metrics: list[str]) -> list[str]:
    """Format the study count, the mean gap in AUC, and the rejection rates of `metrics`."""
    gaps = pd.Series([table["estimate"]["auc"] for table in differences])
    rates = np.mean([table["pvalue"] < 0.05 for table in differences], axis=0)
    cells = [f"{rate:.1%}" if m in metrics else "" for m, rate in zip(METRICS, rates, strict=True)]
    return [str(len(gaps)), format_mean(gaps), *cells]


def evaluate_folds(studies: int) -> Table:
    yield ["Shifts", "Studies", "Gap in AUC", *METRICS]
    shift, differences = find_equal_shift(), []
    for seed in range(studies):
        data = simulate_data(np.random.default_rng(seed), CONTROLS, EVENTS, SHIFT, shift)
        models = {"forest": fit_forest(data, seed=seed), "other": BlockDiscriminant()}
        differences.append(irf.compare(models, seed=seed).differences.loc["other"])
        if (seed + 1) % 25 == 0 or seed + 1 == studies:
            yield [f"{SHIFT}, {shift:.3f}", *format_results(differences, ["auc"])]


def evaluate_newdata(studies: int) -> Table:
    """Make the fitted models equal, as the test on new data is conditional on them."""
    yield ["Estimator", "Studies", "Gap in AUC", *METRICS]
    select_block = make_column_transformer(("passthrough", BLOCK_B))
    logistic = make_pipeline(select_block, make_logistic_baseline())
    same_forest = make_pipeline(
        select_block, ImbalancedForestClassifier(40, random_state=1, n_jobs=1)
    )
    results = {"logistic": [], "forest": []}
    for seed in range(10):
        rng = np.random.default_rng(seed)
        train = simulate_data(rng, CONTROLS, EVENTS, SHIFT)
        # With equal blocks in training, both forests are one function, of different columns.
        train[BLOCK_B] = train[["a0", "a1", "a2"]].to_numpy()
        fit = irf.imbalanced(FORMULAS["a"], train, 40, seed=1, n_jobs=1)
        encoder, regression = logistic.fit(train.drop(columns="y"), train.y)[-1]
        unit_auc = compute_linear_auc(regression.coef_[0] / encoder.scale_, 1)
        equal_shift = ndtri(compute_forest_auc(fit, rng, 50_000)) / ndtri(unit_auc)
        cases = {"logistic": (logistic, equal_shift), "forest": (same_forest, SHIFT)}
        for name, (estimator, shift) in cases.items():
            # The first forest only gives the estimator its columns.
            models = {"other": estimator, "columns": fit_forest(train, seed=1), "forest": fit}
            for _ in range(studies // 5):
                new = simulate_data(rng, CONTROLS, EVENTS, SHIFT, shift)
                results[name].append(irf.compare(models, new, seed=1).differences.loc["forest"])
        yield ["logistic", *format_results(results["logistic"], ["auc"])]
        yield ["forest", *format_results(results["forest"], METRICS)]


def measure_times(_: int) -> Table:
    """Time each call in CPU seconds, with ten small trees on two predictors."""
    yield ["Call", "Rows", "Seconds"]
    baseline = make_logistic_baseline()
    for n in 500, *validation_times.SIZES:  # The first pass also loads modules and kernels.
        data, new = (validation_times.simulate_data(n, 2, seed) for seed in (1, 2))
        fit = irf.imbalanced("y ~ .", data, 10, nodesize=10, fast=True, n_jobs=1)
        models, screening = {"forest": fit, "other": baseline}, irf.set_threshold(fit, sens=0.5)
        calls = {
            "One fit of the baseline": partial(baseline.fit, data[["x0", "x1"]], data.y),
            "A score, on new data": partial(irf.compare, models | {"other": new.x0}, new),
            "The baseline, on new data": partial(irf.compare, models, new),
            "The same, for `sens=`": partial(irf.compare, models | {"forest": screening}, new),
            "The baseline, cross-validated": partial(irf.compare, models),
        }
        for name, call in calls.items():
            start = time.process_time()
            call()
            yield [name, f"{n:,}", f"{time.process_time() - start:.3g}"]


def main() -> None:
    parts = {"folds": evaluate_folds, "newdata": evaluate_newdata, "times": measure_times}
    parser = common.make_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--studies", type=int, default=300)
    args = parser.parse_args()
    for name in args.parts:
        for row in parts[name](args.studies):
            print(*row, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
