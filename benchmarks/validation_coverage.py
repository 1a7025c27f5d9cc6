"""Coverage of the 95% intervals for calibration metrics and weighted scores.

The data is simulated: true log-odds are normal, and one row in ten or in a hundred has the event.
Run it with one or more of these designs:

    true      the true risks, on test data
    extreme   risks whose log-odds are 1.5 times too extreme and 0.5 too high
    noise     risks that are independent of the events
    sampled   all events at a prevalence of 1%, and a tenth of the controls, with weight 10
    uneven    rows with weights drawn from a log-normal distribution, of sigma 0.8
    groups    five rows a subject, which share their outcome and half their noise
    forest    a forest's OOB predictions, against its calibration on a large test set
"""

import argparse

import numpy as np
import pandas as pd
from scipy import special

import imbalanced_rf as irf

CALIBRATION = ["intercept", "slope", "citl", "oe", "ici", "scaled_brier"]
SCORES = ["auc", "sens", "prec", "brier"]
# By design: the prevalence, and the mean true log-odds that gives it.
RARE, COMMON = (0.01, -5.08), (0.1, -2.56)


def simulate_risks(rng, design, events):
    """Return labels, risks, and the keyword arguments for any weights or groups."""
    prevalence, centre = RARE if design == "sampled" else COMMON
    n = round(events / prevalence)
    signal = rng.normal(size=n)
    y = rng.random(n) < special.expit(centre + signal)
    if design == "groups":
        subject = np.arange(n).repeat(5)
        observed = (signal[subject] + rng.normal(size=5 * n)) / 2
        return y[subject], special.expit(centre + observed), {"groups": subject}
    observed = {"extreme": 1.5 * signal + 0.5, "noise": rng.normal(size=n)}.get(design, signal)
    risk = special.expit(centre + observed)
    if design == "sampled":
        is_sampled = y | (rng.random(n) < 0.1)
        return y[is_sampled], risk[is_sampled], {"weights": np.where(y[is_sampled], 1, 10)}
    return y, risk, {"weights": rng.lognormal(0, 0.8, n)} if design == "uneven" else {}


def score_risks(design, y, risk, kwargs):
    threshold = (RARE if design == "sampled" else COMMON)[0]
    return (
        irf.get_calibration(y, risk, **kwargs),
        irf.get_imbalanced_performance(y, risk, threshold, **kwargs),
    )


def get_metrics(result, labels):
    return [getattr(result, label) for label in labels]


def iter_test_trials(rng, design, events, args):
    y, risk, kwargs = simulate_risks(np.random.default_rng(0), design, 50_000)
    calibration, scores = score_risks(design, y, risk, kwargs)
    truth = get_metrics(calibration, CALIBRATION) + get_metrics(scores, ["auc", "sens"])
    if design in ("true", "sampled", "uneven"):
        truth[:5] = 0, 1, 0, 1, 0
    losses = np.array([np.mean(risk[~y] ** 2), np.mean((1 - risk[y]) ** 2)])
    for _ in range(args.repeats):
        results = score_risks(design, *simulate_risks(rng, design, events))
        tables = [
            result.confint(labels, B=args.samples, seed=int(rng.integers(2**31)))
            for result, labels in zip(results, (CALIBRATION, SCORES), strict=True)
        ]
        # These intervals condition on the prevalence, so the true values use the sample's.
        q = results[1].pr_auc_rand
        prec = q * scores.sens / (q * scores.sens + (1 - q) * (1 - scores.spec))
        yield pd.concat(tables), [*truth, prec, losses @ [1 - q, q]]


def iter_forest_trials(rng, design, events, args):
    def simulate_frame(n):
        x = rng.normal(size=(n, 6))
        risk = special.expit(COMMON[1] + x[:, :3].sum(axis=1) / np.sqrt(3))
        return pd.DataFrame(x).add_prefix("x").assign(y=rng.random(n) < risk)

    test = simulate_frame(20_000)
    for _ in range(args.repeats):
        seed = int(rng.integers(2**31))
        fit = irf.imbalanced("y ~ .", simulate_frame(10 * events), args.ntree, seed=seed, n_jobs=1)
        truth = get_metrics(irf.get_calibration(fit.predict(test)), CALIBRATION)
        yield irf.get_calibration(fit).confint(B=args.samples, seed=seed), truth


def main():
    designs = ["true", "extreme", "noise", "sampled", "uneven", "groups", "forest"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", choices=designs, nargs="+")
    parser.add_argument("--events", type=int, nargs="+", default=[30, 150])
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--samples", type=int, default=400, help="bootstrap samples")
    parser.add_argument("--ntree", type=int, default=500)
    args = parser.parse_args()
    print(f"| Design | Events | Trials | {' | '.join(CALIBRATION + SCORES)} |")
    print("|---" * (3 + len(CALIBRATION + SCORES)) + "|")
    for design in args.designs:
        for events in args.events:
            trials = iter_forest_trials if design == "forest" else iter_test_trials
            rng = np.random.default_rng([events, designs.index(design)])
            is_covered = [
                (table["lower"] <= truth) & (table["upper"] >= truth)
                for table, truth in trials(rng, design, events, args)
            ]
            cells = " | ".join(f"{percent:.1f}" for percent in 100 * np.mean(is_covered, axis=0))
            print(f"| {design} | {events} | {args.repeats} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
