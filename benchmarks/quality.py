"""Cross-validated G-mean and AUC on a directory of data sets, beside R and imbalanced-learn.

    python -m benchmarks.quality DIRECTORY --cache DIRECTORY

Each set is shuffled, limited to 6,000 rows and split into five stratified folds, the same for
every contender. Missing values are filled with the training fold's medians and modes, and
tuning uses only the training fold. Every forest has 500 trees and uses its own threshold.
imbalanced-learn, which does not support factors, gets their level codes.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

import imbalanced_rf as irf

from . import common

N_FOLDS = 5
MAX_ROWS = 6000
SETTINGS: dict[str, object] = {"ntree": 500, "seed": 1}

Fold = tuple[pd.DataFrame, pd.DataFrame]
# For each held-out row, the minority class's "score" and whether it was predicted ("called").
Predictions = dict[str, Sequence[float] | pd.Series]


def make_folds(data: pd.DataFrame) -> list[Fold]:
    order = np.random.default_rng(SETTINGS["seed"]).permutation(len(data))
    data = data.iloc[order[:MAX_ROWS]]
    fold = data.groupby("y", observed=True).cumcount() % N_FOLDS
    splits = [(data[fold != index], data[fold == index]) for index in range(N_FOLDS)]
    return [
        (common.fill_missing(train, train), common.fill_missing(test, train))
        for train, test in splits
    ]


def stack_folds(folds: list[Fold]) -> pd.DataFrame:
    """Concatenate the folds into one table, for R and for the cache key."""
    return pd.concat(
        part.assign(fold=index, held_out=held_out)
        for index, fold in enumerate(folds)
        for held_out, part in enumerate(fold)
    )


def predict_ours(
    fit: Callable[[pd.DataFrame], irf.Forest],
    args: argparse.Namespace,
    name: str,
    folds: list[Fold],
) -> list[Predictions]:
    predictions = [fit(train).predict(test) for train, test in folds]
    return [
        {"score": result.predicted["pos"], "called": result.class_ == "pos"}
        for result in predictions
    ]


def predict_r(
    method: str, args: argparse.Namespace, name: str, folds: list[Fold]
) -> list[Predictions]:
    return common.run_r_cached(
        args, "quality.R", name, stack_folds(folds), SETTINGS | {"method": method}
    )


def predict_imblearn(args: argparse.Namespace, name: str, folds: list[Fold]) -> list[Predictions]:
    def predict_fold(train: pd.DataFrame, test: pd.DataFrame) -> Predictions:
        from imblearn.ensemble import BalancedRandomForestClassifier

        forest = BalancedRandomForestClassifier(SETTINGS["ntree"], random_state=SETTINGS["seed"])
        forest.fit(common.encode_predictors(train), train["y"] == "pos")
        rows = common.encode_predictors(test)
        return {
            "score": forest.predict_proba(rows)[:, 1].tolist(),
            "called": forest.predict(rows).tolist(),
        }

    return common.load_or_compute(
        args.cache,
        f"quality-imblearn-{name}",
        stack_folds(folds),
        SETTINGS,
        lambda: [predict_fold(*fold) for fold in folds],
    )


CONTENDERS: dict[str, Callable[[argparse.Namespace, str, list[Fold]], list[Predictions]]] = {
    "tuned": partial(predict_ours, lambda train: irf.tune(common.FORMULA, train, **SETTINGS).rf),
    "rfq": partial(predict_ours, lambda train: irf.imbalanced(common.FORMULA, train, **SETTINGS)),
    "R-rfq": partial(predict_r, "rfq"),
    "R-brf": partial(predict_r, "brf"),
    "imbalanced-learn": predict_imblearn,
}


def score_fold(test: pd.DataFrame, predictions: Predictions) -> tuple[float, float]:
    """Return the G-mean and AUC on one held-out fold."""
    positive = (test["y"] == "pos").to_numpy()
    predicted = np.asarray(predictions["called"], dtype=bool)
    gmean = np.sqrt(predicted[positive].mean() * (~predicted[~positive]).mean())
    return gmean, common.compute_auc(positive, predictions["score"])


def main() -> None:
    parser = common.make_peer_parser(__doc__)
    common.add_set_arguments(parser)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seed", type=int, default=1, help="for the folds and the forests")
    args = parser.parse_args()
    SETTINGS["seed"] = args.seed
    scores = {}
    for name, data in common.read_sets(args.directory, args.sets).items():
        folds = make_folds(data)
        tests = [test for _, test in folds]
        scores[name] = [
            np.mean(list(map(score_fold, tests, CONTENDERS[contender](args, name, folds))), axis=0)
            for contender in args.contenders
        ]
    scores["**Mean**"] = list(np.mean(list(scores.values()), axis=0))
    rows = [
        [name, *(f"{gmean:.4f} / {auc:.4f}" for gmean, auc in pairs)]
        for name, pairs in scores.items()
    ]
    print(f"G-mean / AUC, means of {N_FOLDS} folds.\n")
    print(common.format_table(rows, ["Data", *args.contenders]))


if __name__ == "__main__":
    main()
