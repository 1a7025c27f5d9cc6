"""Times read_r_forest and max_subtree beside R, on the trees that R grew on the breast data.

It times holdout_vimp on those data too.

    python -m benchmarks.r_forests --rscript Rscript

Times are CPU seconds: R's from one run, and ours the minimum of five after the kernels are loaded.
"""

import argparse
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import imbalanced_rf as irf

from .common import format_table, run_r

HOLDOUT_NTREE = 32_000  # R's default for the 32 predictors.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript", help="the Rscript program")
    parser.add_argument("--ntree", type=int, default=3000)
    args = parser.parse_args()
    data = irf.load_breast().dropna().rename(columns={"status": "y"})
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "breast.rds")
        settings = {"ntree": args.ntree, "holdout_ntree": HOLDOUT_NTREE, "path": str(path)}
        peer_result = run_r(args.rscript, "r_forests.R", data, settings)
        fit = irf.read_r_forest(path)
        jobs = {
            "read_r_forest (R: readRDS)": lambda: irf.read_r_forest(path),
            "max_subtree": lambda: irf.max_subtree(fit),
            "max_subtree(sub_order=True)": lambda: irf.max_subtree(fit, sub_order=True),
            f"holdout_vimp(ntree={HOLDOUT_NTREE})": lambda: irf.holdout_vimp(
                "y ~ .", data, HOLDOUT_NTREE, seed=1
            ),
        }
        rows = []
        for (name, job), r_seconds in zip(jobs.items(), peer_result["seconds"], strict=True):
            seconds = min(timeit.repeat(job, timer=time.process_time, repeat=6, number=1)[1:])
            rows.append([name, f"{r_seconds:.2f}", f"{seconds:.3f}", f"{r_seconds / seconds:.1f}x"])
    print(format_table(rows, [f"{args.ntree:,} trees", "R", "Here", "Speed-up"]))
    depths = irf.max_subtree(fit, sub_order=True)
    differences = [
        np.abs(getattr(depths, name).to_numpy() - peer_result[name])
        for name in ("order", "sub_order")
    ]
    print(f"\nLargest difference from R's depths: {max(map(np.max, differences)):.1e}")


if __name__ == "__main__":
    main()
