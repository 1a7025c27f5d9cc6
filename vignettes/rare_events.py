"""
A complete clinical study
=========================

From the table to the paper's tables and a saved model. It needs the ``sklearn`` extra. Run it as
``python vignettes/rare_events.py [output_directory]``.

The data are simulated: hospital stays, several for each patient, of which a few in a hundred end
in an infection.
"""

# %%
# One seed makes every later step repeatable.
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import imbalanced_rf as irf
from imbalanced_rf.sklearn import make_logistic_baseline

# In a notebook, sys.argv holds the kernel's arguments.
arguments = sys.argv[1:] if "__file__" in globals() else []
output_directory = Path(arguments[0] if arguments else tempfile.mkdtemp(prefix="rare_events_"))
output_directory.mkdir(parents=True, exist_ok=True)
irf.set_seed(1)

# %%
# Simulate the stays. A patient keeps one age and weight, and a frailty that is not recorded.
rng = np.random.default_rng(1)
n_patients = 2000
patient = np.repeat(np.arange(n_patients), rng.integers(1, 6, n_patients))
n = len(patient)
stays = pd.DataFrame(
    {
        "patient": patient,
        "age": rng.uniform(20, 90, n_patients)[patient].round(1),
        "weight": rng.normal(78, 14, n_patients)[patient].round(1),
        "ward": rng.choice(["medical", "surgical", "intensive"], n, p=[0.55, 0.35, 0.1]),
        "crp": rng.lognormal(2.5, 0.7, n).round(1),
        "pulse": rng.normal(80, 12, n).round(),
    }
)
log_odds = (
    -9.8
    + 0.07 * (stays["age"] - 55).clip(lower=0)
    + 1.3 * np.log(stays["crp"])
    + 1.6 * (stays["ward"] == "intensive")
    + rng.normal(0, 2.2, n_patients)[patient]
)
stays["infection"] = np.where(rng.logistic(size=n) < log_odds, "yes", "no")
print("Simulated hospital stays", stays.head(), stays["infection"].value_counts(), sep="\n\n")

# %%
# Hold out entire patients, as the model is meant for new ones.
held_out = stays["patient"] % 3 == 0
train, test = stays[~held_out], stays[held_out]

# %%
# Search the settings, here over a short grid. With groups, a stay is scored only by trees that saw
# none of that patient's stays. The best setting is refitted and calibrated.
grid = {"splitrule": "entropy", "nsplit": 10, "mtry": [1, 3]}
tuned = irf.tune("infection ~ .", train, ntree=300, ntree_try=60, groups="patient", **grid)
print(tuned)

# %%
# Keep the predictors that beat shuffled copies. With so few events, it can err either way.
selection = irf.select_variables(tuned)
print(selection)

# %%
# See what each alert rate would achieve. The ward needs to detect nine infections in ten.
print(irf.get_threshold_table(selection, alert_rates=[0.05, 0.2, 0.5]).round(3))
model = irf.set_threshold(selection, sens=0.9)

# %%
# Cross-validate: each fold repeats the selection, the search, the calibration and the threshold.
validation = irf.cross_validate(model)
print(validation)
print(irf.get_calibration(validation))

# %%
# Check that it works equally well on each ward.
subgroups = irf.get_subgroup_performance(validation, train["ward"])
print(subgroups)
subgroups.plot().figure.savefig(output_directory / "subgroups.png")

# %%
# On the held-out patients, compare it with logistic regression and with CRP alone.
models = {"forest": model, "logistic": make_logistic_baseline(), "CRP": test["crp"]}
comparison = irf.compare(models, test, thresholds={"CRP": 10})
print(comparison)
comparison.plot().figure.savefig(output_directory / "differences.png")

# %%
# Plot their discrimination, and the calibration and net benefit of the two that give risks.
risks = {name: comparison.predictions[name] for name in ["forest", "logistic"]}
figure, (roc, calibration, benefit) = plt.subplots(1, 3, figsize=(14, 4.6), layout="constrained")
irf.plot_roc(comparison.predictions, ax=roc)
irf.plot_calibration(risks, bins=5, ax=calibration)
irf.plot_decision_curve(risks, ax=benefit)
figure.savefig(output_directory / "curves.png")

# %%
# Partial dependence shows each selected predictor's effect.
irf.plot_variable(model, partial=True).savefig(output_directory / "partial.png")

# %%
# Write the paper's tables, with their 95% intervals.
external = irf.get_imbalanced_performance(model.predict(test), groups=test["patient"])
tables = [result.to_markdown(digits=3) for result in (external, subgroups, comparison)]
(output_directory / "results.md").write_text("\n\n".join(tables), encoding="utf-8")
print(tables[0])

# %%
# Recalibrate for a hospital where infections are rarer, and save the model without its rows.
irf.calibrate(model, prevalence=0.01).save(output_directory / "model.irf", data=False)
print(f"\nThe figures, results.md and model.irf are in {output_directory}")
