"""Test whether our forests agree with those of R's imbalanced() on a directory of data sets.

    python -m benchmarks.agreement DIRECTORY --cache DIRECTORY

Leaves per tree must be within 2% of R's, and OOB AUC and Brier score within the seed-to-seed
variation (tests/reference/spread.py). Sets with factors use the gini rule, as R's auc rule
miscounts on them. Incomplete sets are compared twice: filled with medians and modes, and under
na.impute, where our AUC must be no worse than R's.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import imbalanced_rf as irf
from tests.reference.spread import compare_means

from . import common

N_SEEDS = 10
LEAF_TOLERANCE = 0.02


def summarize_fit(data: pd.DataFrame, seed: int, options: dict[str, object]) -> dict[str, float]:
    fit = irf.imbalanced(common.FORMULA, data, seed=seed, **options)
    performance = irf.get_imbalanced_performance(fit)
    assert performance is not None  # the response has two classes
    return {"leaves": np.mean(fit.leaf_count), "auc": performance.auc, "brier": performance.brier}


def compare_with_r(
    args: argparse.Namespace, name: str, data: pd.DataFrame, na_action: str, n_comparisons: int
) -> list[str]:
    """Return the table row of one data set."""
    imputing = na_action == "na.impute"
    options = {
        # Large sets get few trees to keep R's side to minutes; their means vary the least.
        "ntree": int(np.clip(1_000_000 // len(data), 20, 200)),
        "splitrule": "gini" if imputing or common.get_factor_names(data) else "auc",
        "na_action": na_action,
    }
    peer_result = common.run_r_cached(args, "agreement.R", name, data, options | {"seeds": N_SEEDS})
    summaries = [summarize_fit(data, seed, options) for seed in range(1, N_SEEDS + 1)]
    table = compare_means(pd.DataFrame(summaries), pd.DataFrame(peer_result), n_comparisons)
    leaves, auc, brier = (table.loc[statistic] for statistic in ("leaves", "auc", "brier"))
    leaf_difference = leaves["ours"] / leaves["R"] - 1
    checks = (
        {"AUC": auc["ours"] >= auc["R"] - auc["allowed"]}
        if imputing
        else {
            "leaves": abs(leaf_difference) <= LEAF_TOLERANCE,
            "AUC": auc.agrees,
            "Brier": brier.agrees,
        }
    )
    failed = [check for check, passed in checks.items() if not passed]
    return [
        name,
        f"{options['splitrule']}, {options['ntree']}",
        f"{leaves['ours']:.1f} / {leaves['R']:.1f} ({leaf_difference:+.1%})",
        f"{auc['ours']:.4f} / {auc['R']:.4f} (±{auc['allowed']:.4f})",
        f"{brier['ours']:.5f} / {brier['R']:.5f} (±{brier['allowed']:.5f})",
        f"no: {', '.join(failed)}" if failed else "yes",
    ]


def main() -> None:
    parser = common.make_peer_parser(__doc__)
    common.add_set_arguments(parser)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*in the bag of every tree")  # expected with few trees
    sets = common.read_sets(args.directory, args.sets)
    incomplete = {name: data for name, data in sets.items() if data.isna().any(axis=None)}
    filled = {name: common.fill_missing(data, data) for name, data in sets.items()}
    n_comparisons = 2 * len(filled) + len(incomplete)
    headers = ["Data", "Rule, trees", "Leaves per tree", "OOB AUC", "OOB Brier"]
    print(
        f"Ours / R's, means of {N_SEEDS} seeds; ± is the largest difference that chance explains."
    )
    for na_action, selected, result_header in (
        ("na.omit", filled, "Agrees"),
        ("na.impute", incomplete, "No worse under na.impute"),
    ):
        rows = [
            compare_with_r(args, name, data, na_action, n_comparisons)
            for name, data in selected.items()
        ]
        print(f"\n{common.format_table(rows, [*headers, result_header])}")


if __name__ == "__main__":
    main()
