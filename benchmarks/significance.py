"""The power, false positive rate and coverage of the default intervals of subsample().

    python -m benchmarks.significance

Each simulated study has 600 rows, 40 of them events, and ten independent normal predictors. With
signal, three are shifted by one standard deviation in the events. Every second study is fitted
with importance=True. A predictor is significant when its 95% interval lies above zero, so the
nominal rate for noise is 2.5%. An interval covers if it holds the mean importance of the
predictors of its kind, informative or noise, over all the studies.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import imbalanced_rf as irf

from . import common

ROWS, EVENTS, PREDICTORS, N_INFORMATIVE = 600, 40, 10, 3
TABLES = ("var_sel_z", "var_jk_sel_z", "var_sel")


def fit_tuned(formula: str, data: pd.DataFrame, **options: object) -> irf.Forest:
    return irf.tune(formula, data, ntree_try=30, **options).rf


FITS: dict[str, Callable[..., irf.Forest]] = {
    "`imbalanced`": irf.imbalanced,
    '`method="brf"`': partial(irf.imbalanced, method="brf"),
    '`method="standard"`': partial(irf.imbalanced, method="standard"),
    "`ratio=0.25`": partial(irf.imbalanced, ratio=0.25),
    "`tune`": fit_tuned,
    "`rfsrc`": irf.rfsrc,
    "`rfsrc_fast`": irf.rfsrc_fast,
    "`random_forest`": irf.random_forest,
}


def simulate_data(seed: int, n_informative: int) -> pd.DataFrame:
    event = np.arange(ROWS) < EVENTS
    x = np.random.default_rng(seed).normal(size=(ROWS, PREDICTORS))
    x[event, :n_informative] += 1
    return pd.DataFrame(x).add_prefix("x").assign(y=np.where(event, "pos", "neg"))


def run_subsample(name: str, n_informative: int, seed: int, args: argparse.Namespace) -> object:
    options = {"ntree": args.ntree, "importance": seed % 2 == 0, "seed": seed, "n_jobs": args.jobs}
    fit = FITS[name](common.FORMULA, simulate_data(seed, n_informative), **options)
    return irf.subsample(fit, B=args.B, verbose=False, bootstrap=args.bootstrap)


def compute_limits(name: str, n_informative: int, args: argparse.Namespace) -> np.ndarray:
    """Return the lower limits, estimates and upper limits: (3, n_tables, n_studies, predictors)."""
    seeds = range(1, args.studies + 1)
    studies = (
        irf.extract_subsample(run_subsample(name, n_informative, seed, args)) for seed in seeds
    )
    limits = [
        [
            (getattr(study, name)["lower"], study.vmp, getattr(study, name)["upper"])
            for name in TABLES
        ]
        for study in studies
    ]
    return np.transpose(limits, (2, 1, 0, 3))


def format_rate(flags: np.ndarray) -> str:
    """Format the percentage of true `flags`, with its standard error over studies."""
    percentages = 100 * flags.mean(axis=1)
    return f"{percentages.mean():.1f} ({percentages.std(ddof=1) / len(percentages) ** 0.5:.1f})"


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--studies", type=int, default=60, help="with signal, and again without")
    parser.add_argument("--ntree", type=int, default=300)
    parser.add_argument("--B", type=int, default=50, help="subsamples")
    parser.add_argument("--jobs", type=int, default=1, help="threads")
    parser.add_argument("--bootstrap", action="store_true", help="the double bootstrap")
    parser.add_argument("--fits", type=int, default=len(FITS), help="only the first few fits")
    args = parser.parse_args()
    rows = []
    for name in list(FITS)[: args.fits]:
        signal, noise = (
            compute_limits(name, N_INFORMATIVE, args),
            compute_limits(name, 0, args),
        )
        for index, table in enumerate(TABLES):
            parts = (*np.split(signal[:, index], [N_INFORMATIVE], axis=2), noise[:, index])
            significant = [lower > 0 for lower, _, _ in parts]
            covers = [(low <= v.mean()) & (v.mean() <= high) for low, v, high in parts[::2]]
            rates = map(format_rate, significant + covers)
            rows.append(["" if index else name, f"`{table}`", *rates])
    print(f"Percent significant or covered (standard error) in {args.studies} simulated studies.\n")
    headers = [
        "Real",
        "Noise beside them",
        "Noise alone",
        "Coverage, real",
        "Coverage, noise alone",
    ]
    print(common.format_table(rows, ["Fit", "Table", *headers]))


if __name__ == "__main__":
    main()
