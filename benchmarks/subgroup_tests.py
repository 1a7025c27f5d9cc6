"""How often `get_subgroup_performance` calls equal subgroups different, on simulated cohorts."""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import special

import imbalanced_rf as irf

# The rows, the intercept of the log-odds, and the rows of each subject.
COHORTS = {"few events": (400, -3.0, 1), "many events": (800, -1.3, 1), "grouped": (800, -2.0, 4)}
SUBGROUP_FRACTIONS = [0.5, 0.3, 0.2]


def make_cohort(rng, n_rows, intercept, subject_size):
    """Simulate subjects whose rows share a subgroup, an unobserved risk and similar predictors."""
    subject = np.arange(n_rows) // subject_size
    x = rng.normal(size=(n_rows, 4))[subject] * 0.8 + rng.normal(size=(n_rows, 4)) * 0.6
    frailty = rng.normal(size=n_rows)[subject] * (1.5 if subject_size > 1 else 0)
    y = rng.random(n_rows) < special.expit(intercept + x[:, 0] + 0.5 * x[:, 1] + frailty)
    site = rng.choice(list("ABC"), n_rows, p=SUBGROUP_FRACTIONS)[subject]
    return pd.DataFrame(x, columns=list("abcd")).assign(y=y, subject=subject, site=site)


def run_study(seed, cohort, source, n_samples):
    """Return the differences of one study, and its number of events."""
    rng = np.random.default_rng(seed)
    data = make_cohort(rng, *cohort)
    groups = "subject" if cohort[2] > 1 else None
    result = irf.imbalanced("y ~ a + b + c + d", data, 50, groups=groups, seed=seed, n_jobs=1)
    if source == "test":
        data = make_cohort(rng, *cohort)
        result = result.predict(data)
    subgroups = irf.get_subgroup_performance(result, data["site"])
    # `differences`, from fewer bootstrap samples than its 2,000.
    return subgroups._subtract_reference(subgroups.confint(B=n_samples)), data["y"].sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", choices=["test", "oob"], default="test")
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--samples", type=int, default=200)
    args = parser.parse_args()
    for name, cohort in COHORTS.items():
        start = time.process_time()
        studies = [run_study(i, cohort, args.source, args.samples) for i in range(args.studies)]
        tables, n_events = zip(*studies, strict=True)
        pvalues = pd.concat(tables)["pvalue"].dropna()
        rates = (pvalues < 0.05).groupby(level="measure", sort=False).mean()
        any_rate = np.mean([(table["adjusted_pvalue"] < 0.05).any() for table in tables])
        print(
            f"{args.source}, {name} ({np.mean(n_events):.0f}): {rates.round(3).to_dict()} of "
            f"{len(pvalues) // len(rates)} pairs; any adjusted {any_rate:.3f} of {len(tables)} "
            f"studies; {time.process_time() - start:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
