"""The speed of ``shap_values``, on one thread and in CPU time, against shap's TreeExplainer.

shap explains a scikit-learn forest with as many trees, grown to at most as many leaves as ours
have on average. Then a default fit to the first set explains 1, 1,000 and 100,000 rows.
The last of these takes most of the time, and ``--rows 1 1000`` leaves it out.
"""

import argparse
import time

import numpy as np
import shap
from sklearn.ensemble import RandomForestClassifier

import imbalanced_rf as irf

from .common import FORMULA, add_set_arguments, encode_predictors, format_table, read_sets

SETS = ["wine_white", "phoneme", "sick"]
TREES, ROWS = 100, 256


def measure_seconds(call, *arguments, repeats=3):
    """Return the minimum CPU time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def compare_with_shap(name, data):
    fit = irf.imbalanced(FORMULA, data, ntree=TREES, na_action="na.impute", seed=1, n_jobs=1)
    x, leaves = encode_predictors(data), fit.leaf_count.mean()
    # Random split points make our trees larger. A lower max_features does the same for the peer's.
    for max_features in range(fit.mtry, 0, -1):
        peer = RandomForestClassifier(
            TREES, max_features=max_features, max_leaf_nodes=round(leaves), random_state=1
        ).fit(x, data["y"])
        peer_leaves = np.mean([tree.get_n_leaves() for tree in peer])
        if peer_leaves > 0.97 * leaves:
            break
    rows = np.random.default_rng(1).choice(len(data), ROWS)
    peer_seconds = measure_seconds(shap.TreeExplainer(peer).shap_values, x.iloc[rows], repeats=2)
    seconds = measure_seconds(irf.shap_values, fit, data.iloc[rows], repeats=5)
    sizes = [f"{len(data):,} x {x.shape[1]}", f"{leaves:.0f}", f"{peer_leaves:.0f}"]
    return [name, *sizes, f"{seconds:.4f}", f"{peer_seconds:.2f}", f"{peer_seconds / seconds:.0f}x"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_set_arguments(parser)
    parser.add_argument("--rows", type=int, nargs="*", default=[1, 1000, 100_000])
    args = parser.parse_args()
    sets = read_sets(args.directory, args.sets or SETS)
    print(f"{TREES} trees, {ROWS} rows explained, shap {shap.__version__}\n")
    headers = ["Set", "Size", "Our leaves", "Its leaves", "Ours (s)", "shap (s)", "Speed-up"]
    print(format_table((compare_with_shap(*item) for item in sets.items()), headers), flush=True)

    name, data = next(iter(sets.items()))
    fit = irf.imbalanced(FORMULA, data, seed=1, n_jobs=1)
    print(f"\nA default fit to {name}: {fit.ntree:,} trees of {fit.leaf_count.mean():.0f} leaves\n")
    times = []
    for n in args.rows:
        rows = data.sample(n, replace=True, random_state=1)
        seconds = measure_seconds(irf.shap_values, fit, rows, repeats=3 if n <= 1000 else 1)
        times.append([f"{n:,}", f"{seconds:.3g}"])
    print(format_table(times, ["Rows", "Seconds"]))


if __name__ == "__main__":
    main()
