"""
Recurrence of breast cancer
===========================

The three methods, their thresholds and importance, when a quarter of patients have a recurrence.
Run it as ``python vignettes/breast.py [output_directory]``.

It prints its results, and saves its figures in that directory (by default, a temporary one).
"""

# %%
# Set-up
# ------
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import imbalanced_rf as irf

# In a notebook, sys.argv holds the kernel's arguments.
arguments = [] if "ipykernel" in sys.modules else sys.argv[1:]
output_directory = Path(arguments[0] if arguments else tempfile.mkdtemp(prefix="breast-"))
output_directory.mkdir(parents=True, exist_ok=True)


def print_section(heading, result):
    print(f"\n== {heading}\n\n{result}")


def save_figure(name):
    plt.savefig(output_directory / f"{name}.png", dpi=120)


irf.set_seed(2019)
patients = irf.load_breast().dropna()
FORMULA, N_TREES = "status ~ .", 500
print_section(
    "Patients with (R) and without (N) a recurrence", patients["status"].value_counts().to_string()
)

# %%
# The quantile classifier
# -----------------------
# RFQ, the default, predicts R when a patient's probability of R reaches the prevalence of R.
rfq = irf.imbalanced(FORMULA, patients, ntree=N_TREES)
print_section("The RFQ forest", rfq)
print_section(
    "Its threshold is the prevalence of recurrence", f"{irf.get_rfq_threshold(rfq.yvar):.4f}"
)
print_section("Out-of-bag performance", irf.get_imbalanced_performance(rfq, confusion=True))

# %%
# Three methods, and three rules for the threshold
# ------------------------------------------------
# The summary uses the prevalence as its default threshold, whatever the method.
# "auto" follows the method (the prevalence for RFQ, and 0.5 for the others); "bayes" is 0.5.
forests = {"rfq": rfq} | {
    method: irf.imbalanced(FORMULA, patients, ntree=N_TREES, method=method)
    for method in ("brf", "standard")
}
METRICS = ["threshold", "sens", "spec", "gmean", "misclass", "brier", "auc"]


def make_metric_table(summaries):
    return pd.DataFrame({name: summary[METRICS] for name, summary in summaries.items()}).T.round(3)


THRESHOLDS = {"default": None, "auto": "auto", "bayes": "bayes", "0.3": 0.3}
summaries = {
    (method, rule): irf.get_imbalanced_performance(forest, threshold=threshold)
    for method, forest in forests.items()
    for rule, threshold in THRESHOLDS.items()
}
print_section("Each method under each threshold", make_metric_table(summaries))

# %%
# Probabilities from anywhere
# ---------------------------
# The summary needs no forest. Two columns are matched to the classes by name.
probabilities = rfq.predicted_oob
formats = {
    "vector": probabilities[rfq.minority],
    "one column": probabilities[[rfq.minority]],
    "two columns, swapped": probabilities[["R", "N"]],
}
summaries = {
    name: irf.get_imbalanced_performance(rfq.yvar, proba) for name, proba in formats.items()
}
print_section("The same probabilities in three forms", make_metric_table(summaries))

# %%
# Choosing a threshold, and testing it on other patients
# ------------------------------------------------------
# The threshold is chosen on the training patients' out-of-bag probabilities, and then fixed.
train = patients.groupby("status", observed=True).sample(frac=2 / 3, random_state=1)
test = patients.drop(train.index)
sizes = {"train": train["status"].value_counts(), "test": test["status"].value_counts()}
print_section("The split", pd.DataFrame(sizes))

trained = irf.imbalanced(FORMULA, train, ntree=N_TREES)
best = irf.get_imbalanced_optimize(trained, measure="gmean", ngrid=501)
save_figure("thresholds")
threshold = best["threshold"].item()
print_section("The best threshold in training", best[METRICS].round(3))

prediction = trained.predict(test)
summaries = {
    "test prevalence": irf.get_imbalanced_performance(prediction),
    "chosen in training": irf.get_imbalanced_performance(prediction, threshold=threshold),
}
print_section("On the test patients", make_metric_table(summaries))

# New patients have no outcome yet, and need none.
risk = trained.predict(test.drop(columns="status")).predicted["R"]
decisions = pd.DataFrame({"risk": risk, "class": (risk >= threshold).map({True: "R", False: "N"})})
print_section("Predictions for new patients", decisions.head().round(3))

# %%
# Explaining one prediction, with its interval
# --------------------------------------------
# Her SHAP values lead from the base value to her risk. The interval is for what a forest from
# a study of this size would give her on average, which need not be her true risk.
patient = test.drop(columns="status").loc[[risk.idxmax()]]
irf.plot_shap(irf.shap_values(trained, patient), nvar=8)
save_figure("one-patient")
print_section(
    "The highest risk, with its interval", trained.predict(patient, se=True).confint().round(3)
)

# %%
# Which measurements matter
# -------------------------
# Importance is the increase in error when a column is permuted. The error can be that of single
# trees, or of blocks of trees, which behave more like the forest.
by_block = {
    size: irf.imbalanced(FORMULA, patients, ntree=N_TREES, importance="permute", block_size=size)
    for size in (1, 10)
}
importance = pd.DataFrame(
    {f"block size {size}": fit.importance["all"] for size, fit in by_block.items()}
)
print_section(
    "Permutation importance, in 1 - G-mean", importance.nlargest(8, "block size 10").round(4)
)
by_block[10].plot()
save_figure("error-and-importance")

# %%
# Confidence intervals for importance
# -----------------------------------
# Each subsample is a refit on about a third of the patients. Single trees give the least variable
# importance, so they are what subsample scores by default.
replicates = irf.subsample(rfq, B=100)
intervals = irf.extract_subsample(replicates).var_sel_z
print_section("95% intervals for the importance", intervals.nlargest(8, "mean").round(4))
irf.plot_subsample(replicates, alpha=0.05, cex_axis=0.9)
save_figure("intervals")

# %%
# Smaller samples for each tree
# -----------------------------
# ratio gives each tree that fraction of the majority, and fast gives it a small sample of all rows.
# Both save time on large data; 194 rows are too few for fast to shrink the sample.
# Trees grown on fewer N rows give higher probabilities of R, so under ratio the default threshold
# predicts R for nearly everyone. The AUC, which needs no threshold, is about the same.
variants = {
    "default": rfq,
    "ratio=0.25": irf.imbalanced(FORMULA, patients, ntree=N_TREES, ratio=0.25),
    "fast=True": irf.imbalanced(FORMULA, patients, ntree=N_TREES, fast=True),
}
print_section(
    "A tree's sample", "\n".join(f"{name}: {fit.sampling}" for name, fit in variants.items())
)
summaries = {name: irf.get_imbalanced_performance(fit) for name, fit in variants.items()}
print_section("Their performance", make_metric_table(summaries))

print(f"\nThe figures are in {output_directory}")
