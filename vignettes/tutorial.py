"""
Breiman's random forest
=======================

Its diagnostics, from an SPSS file to class prototypes.
Run it as ``python vignettes/tutorial.py [output_directory]``.

It follows the random forest tutorial of the MMU course "Clustering and Classification". That
tutorial's files are not available, so the data here are SIMULATED from its tables of means and
standard errors, as independent normal variables. The results resemble its own, but are not
the same. This needs the extra for SPSS files: ``pip install ".[spss]"``.

It prints its results, and saves its figures in that directory (by default, a temporary one).
"""

# %%
# Set-up
# ------
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyreadstat

import imbalanced_rf as irf

# In a notebook, sys.argv holds the kernel's arguments.
arguments = [] if "ipykernel" in sys.modules else sys.argv[1:]
output_directory = Path(arguments[0] if arguments else tempfile.mkdtemp(prefix="tutorial-"))
output_directory.mkdir(parents=True, exist_ok=True)


def print_section(heading, result):
    print(f"\n== {heading}\n\n{result}")


def save_figure(name):
    plt.savefig(output_directory / f"{name}.png", dpi=120)


irf.set_seed(2001)
rng = np.random.default_rng(2001)

# %%
# Simulate two SPSS files
# -----------------------
# For each variable: the mean and its standard error in class A, then in class B.
TRAINING = {
    "V1": [(111.43, 1.50), (101.20, 1.44)],
    "V2": [(93.53, 1.55), (79.64, 1.69)],
    "V3": [(83.77, 1.14), (108.38, 1.19)],
    "V4": [(100.92, 1.61), (91.64, 1.52)],
    "V5": [(126.15, 2.28), (115.01, 2.14)],
    "V6": [(99.26, 2.33), (101.47, 2.31)],
}
TEST = {
    "V1": [(113.06, 2.23), (100.12, 2.01)],
    "V2": [(93.14, 2.22), (78.84, 1.99)],
    "V3": [(82.28, 1.65), (109.21, 1.54)],
    "V4": [(104.60, 2.43), (90.07, 2.23)],
    "V5": [(127.27, 3.31), (112.05, 3.17)],
    "V6": [(95.48, 3.19), (98.55, 3.37)],
}
for part, table, per_class in [("train", TRAINING, 100), ("test", TEST, 50)]:
    columns = {
        name: np.concatenate(
            [rng.normal(mean, se * per_class**0.5, per_class) for mean, se in moments]
        )
        for name, moments in table.items()
    }
    pyreadstat.write_sav(
        pd.DataFrame({"CLASS": np.repeat([1, 2], per_class), **columns}),
        str(output_directory / f"simulated_{part}.sav"),
        file_label="Simulated data",
        variable_value_labels={"CLASS": {1: "A", 2: "B"}},
    )

# %%
# Read them, and look at the data
# -------------------------------
# The value labels turn CLASS into a factor.
train = irf.read_spss(output_directory / "simulated_train.sav")
test = irf.read_spss(output_directory / "simulated_test.sav")
predictors = train.drop(columns="CLASS")
for part, data in [("training", train), ("test", test)]:
    values = data.melt("CLASS").groupby(["variable", "CLASS"], observed=True)["value"]
    print_section(
        f"The {part} data (simulated)", values.agg(["mean", "sem", "min", "max"]).round(2)
    )

    figure, panels = plt.subplots(1, 6, figsize=(9, 3.2), sharey=True, layout="constrained")
    figure.suptitle(f"Individual values of the {part} data (simulated)")
    jittered_x = data["CLASS"].cat.codes + rng.uniform(-0.2, 0.2, len(data))
    for name, panel in zip(predictors, panels, strict=True):
        panel.plot(jittered_x, data[name], ".", alpha=0.5)
        panel.set(title=name, xticks=[0, 1], xticklabels=["A", "B"], xlim=(-0.6, 1.6))
    save_figure(f"values_{part}")

# %%
# Grow the forest
# ---------------
# Each tree is tested on the third or so of the cases that its bootstrap sample left out.
forest = irf.random_forest("CLASS ~ .", train, ntree=5000, importance=True, proximity=True)
print_section("The forest", forest)
print_section("Mean leaves in a tree", f"{irf.treesize(forest).mean():.1f}")
print_section(
    "The top of its first tree", irf.get_tree(forest, 1, label_var=True).head().to_string()
)
irf.plot_tree(forest, 1, max_depth=3)
save_figure("tree")
forest.plot()
save_figure("error")

# %%
# Choose mtry
# -----------
# The number of predictors tried at a split is the one setting to which a forest is sensitive.
search = irf.tune_rf(predictors, train["CLASS"], ntree_try=25, trace=False)
print_section("Out-of-bag error by mtry", search)
save_figure("mtry")

# %%
# Which variables matter
# ----------------------
# A z-score is the mean loss of accuracy from permuting a variable, over its standard error.
print_section("Z-scores and the decrease in Gini impurity", irf.importance(forest).round(1))
irf.var_imp_plot(forest)
save_figure("importance")
print_section("Nodes split by each variable", irf.var_used(forest).to_string())
print_section("Interactions among the top three", irf.find_interaction(forest, nvar=3).round(4))

# %%
# Proximities between cases
# -------------------------
# Cases that often end in the same leaf are drawn close together.
irf.mds_plot(forest, train["CLASS"])
save_figure("scaling")
print_section("The coordinates of that plot", irf.mds(forest))

# An outlier is near few cases of its own class. A negative margin marks a misclassified case.
cases = train.assign(outlier=irf.outlier(forest), margin=irf.margin(forest))
print_section("The cases least like their class", cases.nlargest(5, "outlier").round(2))
irf.plot_margin(forest)
save_figure("margins")

# With no response, the forest separates the cases from permuted ones, and its proximities can
# serve for clustering. CLASS only colours the points.
unsupervised = irf.random_forest("~ . - CLASS", train, ntree=2000)
irf.mds_plot(unsupervised, train["CLASS"]).set_title("Scaling without the classes", loc="left")
save_figure("unsupervised")

# %%
# Predict the test cases, from a saved forest
# -------------------------------------------
forest.save(output_directory / "forest.irf")
restored = irf.load(output_directory / "forest.irf")
labels = restored.predict(test, type="response")
print_section(
    "Misclassified test cases", test.assign(predicted=labels)[labels != test["CLASS"]].round(1)
)
print_section("Vote fractions", restored.predict(test.head(), type="vote"))
print_section("The test set", restored.predict(test))

# %%
# Fill in missing values
# ----------------------
# Remove a tenth of the values, and measure each method's imputation error. Within a class these
# variables are independent, so similar cases have little to add, and medians are hard to beat.
is_missing = rng.random(predictors.shape) < 0.1
incomplete = predictors.mask(is_missing).assign(CLASS=train["CLASS"])
imputed = {
    "na_roughfix": irf.na_roughfix(incomplete),
    "rf_impute": irf.rf_impute("CLASS ~ .", incomplete),
    "oob_prox=False": irf.rf_impute("CLASS ~ .", incomplete, oob_prox=False),
}
errors_by_method = {
    method: (data[predictors.columns] - predictors).abs().where(is_missing).mean()
    for method, data in imputed.items()
}
print_section("Mean absolute error of the filled values", pd.DataFrame(errors_by_method).round(1))

# A forest can also take the incomplete data as it is.
direct = irf.random_forest("CLASS ~ .", incomplete, na_action="na.impute")
print_section("Out-of-bag results under na.impute", direct.confusion.round(3))

# %%
# Balance the errors of unequal classes
# -------------------------------------
# With few cases of B, the forest favours A, unless each tree draws as many from both.
imbalanced_train = train.head(120)
errors = {
    method: irf.random_forest("CLASS ~ .", imbalanced_train, sampsize=sizes).err_rate.iloc[-1]
    for method, sizes in {"bootstrap": None, "20 of each": {"A": 20, "B": 20}}.items()
}
print_section("Out-of-bag error with 100 A and 20 B", pd.DataFrame(errors).T.round(3))

# %%
# Class prototypes
# ----------------
# A prototype is the median of a dense group of neighbours. Its quartiles show how stable it is.
print_section("Prototypes", irf.class_center(predictors, train["CLASS"], forest.proximity).round(1))
prototypes = irf.class_center(forest, n_nbr=30, n_prototypes=2, quartiles=True)
print_section("Two for each class, from 30 neighbours", prototypes.round(1))

irf.plot_prototypes(forest)
save_figure("prototypes")
best_two = irf.importance(forest, type=1).squeeze().nlargest(2).index
irf.plot_prototypes(forest, xvar_names=best_two)
save_figure("prototypes_pair")

print(f"\nThe figures and the simulated files are in {output_directory}")
