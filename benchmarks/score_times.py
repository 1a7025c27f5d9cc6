"""CPU seconds of the scores and plots on simulated risks, of which about 1% are events."""

import argparse
import time
import timeit

import matplotlib.pyplot as plt
import numpy as np
from scipy import special

import imbalanced_rf as irf

SAMPLES = 100
CALLS = {
    "get_imbalanced_performance": irf.get_imbalanced_performance,
    "get_imbalanced_performance().confint": lambda *rows, **weights: irf.get_imbalanced_performance(
        *rows, **weights
    ).confint(B=SAMPLES),
    "get_calibration": irf.get_calibration,
    "get_calibration().confint": lambda *rows, **weights: irf.get_calibration(
        *rows, **weights
    ).confint(B=SAMPLES),
    "decision_curve": irf.decision_curve,
    "plot_calibration": irf.plot_calibration,
    "plot_decision_curve": irf.plot_decision_curve,
}


def measure_seconds(call, n):
    rng = np.random.default_rng(0)
    risk = special.expit(rng.normal(-5, 1, n))
    y, weights = rng.random(n) < risk, rng.uniform(1, 3, n)
    times = timeit.repeat(
        lambda: call(y, risk, weights=weights),
        timer=time.process_time,
        number=1,
        repeat=3 if n < 500_000 else 1,
    )
    plt.close("all")
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    sizes = parser.parse_args().rows
    print(f"| Call | {' | '.join(f'{n:,} rows' for n in sizes)} |\n{'|---' * (len(sizes) + 1)}|")
    for name, call in CALLS.items():
        cells = " | ".join(f"{measure_seconds(call, n):.2g}" for n in sizes)
        print(f"| `{name}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
