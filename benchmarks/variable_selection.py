"""Simulates `select_variables` on noise and against R's Boruta, and times it.

python -m benchmarks.variable_selection noise|auc|boruta|time [--studies N] [--rscript PATH]
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import imbalanced_rf as irf

Study = tuple[pd.DataFrame, dict[str, object]]  # The data, and the options of the fit.
BORUTA = """suppressMessages(library(Boruta)); set.seed(1)
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors=TRUE)
time <- system.time(b <- Boruta(d[names(d) != "y"], factor(d$y), num.threads=1))
cat(time[[1]] + time[[2]], getSelectedAttributes(b))"""
NOISE_DESIGNS = [
    "wide",
    "rare",
    "correlated",
    "factors",
    "missing",
    "groups",
    "weights",
    "classes",
    "narrow",
]
SIGNAL_DESIGNS = ["linear", "interactions", "rare", "genes"]


def make_frame(x: np.ndarray, y: np.ndarray, real_count: int = 0) -> pd.DataFrame:
    names = [f"{'real' if j < real_count else 'noise'}{j}" for j in range(x.shape[1])]
    return pd.DataFrame(x, columns=names).assign(y=pd.Categorical(y.astype(int)))


def simulate_noise(design: str, seed: int) -> Study:
    """Simulate 80 rows whose classes are independent of the predictors."""
    rng = np.random.default_rng(seed)
    n, p = 80, {"wide": 4000, "narrow": 2}.get(design, 200)
    x, y = rng.normal(size=(n, p)), np.arange(n) < (6 if design == "rare" else 24)
    options: dict[str, object] = {}
    if design == "correlated":
        x += 2 * rng.normal(size=(n, 10)).repeat(p // 10, axis=1)
    elif design == "missing":
        x[rng.random((n, p)) < rng.uniform(0, 0.5, p)] = np.nan
        options["na_action"] = "na.impute"
    elif design == "groups":  # Subjects of unequal size, which determine the class.
        subject = np.sort(np.r_[np.arange(24), rng.integers(24, size=n - 24)])
        x, y = 0.3 * x + rng.normal(size=(24, p))[subject], subject < 8
        options["groups"] = subject
    elif design == "weights":  # They depend on the class and on a predictor.
        options |= {"case_wt": np.exp(x[:, 0]) * np.where(y, 1, 3), "samptype": "swr"}
    data = make_frame(x, np.arange(n) % 3 if design == "classes" else y)
    for name in data.columns[:100] if design == "factors" else ():
        data[name] = pd.Categorical(rng.integers(rng.choice([2, 5, 20]), size=n))
    return data, options


def simulate_signal(design: str, seed: int) -> pd.DataFrame:
    """Simulate a study in which the predictors named ``real...`` are related to the class."""
    rng = np.random.default_rng(seed)
    if design == "genes":
        x, y = rng.normal(size=(80, 4000)), np.arange(80) < 30
        x[y, :20] += np.linspace(0.8, 1.6, 20)
        return make_frame(x, y, 20)
    n, p = {"linear": (200, 50), "interactions": (300, 20), "rare": (500, 30)}[design]
    x = rng.normal(size=(n, p))
    if design == "interactions":
        x[:, 3] = x[:, 3] > 0
        log_odds = 2 * x[:, 0] * x[:, 1] + x[:, 2] ** 2 + 1.5 * x[:, 3] + 0.8 * x[:, 4] - 2.5
    else:
        log_odds = x[:, :5] @ np.linspace(1.5, 0.7, 5) - (4.5 if design == "rare" else 1.5)
    data = make_frame(x, rng.logistic(size=n) < log_odds, 5)
    for name in data.columns[5:10] if design == "interactions" else ():
        data[name] = pd.Categorical(rng.choice(list("abcdefgh"), n))
    return data


def fit_study(data: pd.DataFrame, seed: int, ntree: int = 100, **options: object) -> irf.Forest:
    function = irf.imbalanced if data["y"].nunique() == 2 else irf.rfsrc
    return function("y ~ .", data, ntree=ntree, seed=seed, n_jobs=1, progress=False, **options)


def run_boruta(data: pd.DataFrame, rscript: str) -> tuple[float, list[str]]:
    """Return the CPU seconds of Boruta with its defaults, and the predictors that it confirms."""
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(path := Path(directory) / "study.csv", index=False)
        seconds, *names = subprocess.check_output([rscript, "-e", BORUTA, path], text=True).split()
    return float(seconds), names


def run_selection(fit: irf.Forest, seed: int) -> tuple[float, list[str]]:
    start = time.process_time()
    names = irf.select_variables(fit, seed=seed).selected
    return time.process_time() - start, names


def format_mean(values: list[float]) -> str:
    return f"{np.mean(values):.3f} (SE {pd.Series(values, dtype=float).sem():.3f})"


def report_noise(study_count: int) -> None:
    for design in NOISE_DESIGNS:
        is_empty = []
        for seed in range(study_count):
            data, options = simulate_noise(design, seed)
            is_empty.append(not run_selection(fit_study(data, seed, **options), seed)[1])
        print(f"{design}: nothing selected in {format_mean(is_empty)}", flush=True)


def report_auc(study_count: int) -> None:
    validated, naive = [], []
    for seed in range(study_count):
        data, _ = simulate_noise("wide", seed)
        result = irf.select_variables(fit_study(data, seed), 20, seed)
        validated.append(irf.get_imbalanced_performance(result).auc)
        refit = fit_study(data[[*result.selected, "y"]], seed)
        naive.append(irf.get_imbalanced_performance(refit).auc)
    print(f"Cross-validated AUC {format_mean(validated)}; OOB AUC {format_mean(naive)}")


def report_boruta(study_count: int, rscript: str) -> None:
    records = []
    for design in SIGNAL_DESIGNS:
        for seed in range(study_count):
            data = simulate_signal(design, seed)
            results = run_selection(fit_study(data, seed), seed), run_boruta(data, rscript)
            for method, (seconds, names) in zip(("here", "Boruta"), results, strict=True):
                real_count = sum(name.startswith("real") for name in names)
                records.append((design, method, real_count, len(names) - real_count, seconds))
    table = pd.DataFrame(records, columns=["design", "method", "real", "false", "seconds"])
    print(table.groupby(["design", "method"]).agg(["mean", "sem"]).round(2))


def report_time() -> None:
    for n in 1000, 1_000_000:
        rng = np.random.default_rng(0)
        x = rng.normal(size=(n, 20))
        data = make_frame(x, rng.logistic(size=n) < x[:, :5].sum(axis=1) - 4, 5)
        start = time.process_time()
        fit = fit_study(data, 0, ntree=20)
        fit_seconds = time.process_time() - start
        seconds, names = run_selection(fit, 0)
        print(f"{n:,} rows: fit {fit_seconds:.2f} s, selection {seconds:.2f} s, {names}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", choices=["noise", "auc", "boruta", "time"])
    parser.add_argument("--studies", type=int, default=40)
    parser.add_argument("--rscript", default="Rscript")
    args = parser.parse_args()
    run_selection(fit_study(simulate_signal("linear", 0), 0), 0)  # Loads the kernels.
    {
        "noise": lambda: report_noise(args.studies),
        "auc": lambda: report_auc(args.studies),
        "boruta": lambda: report_boruta(args.studies, args.rscript),
        "time": report_time,
    }[args.report]()
