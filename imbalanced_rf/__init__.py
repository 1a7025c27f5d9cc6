"""Random forests for imbalanced classes, with the API and results of R's packages.

========================  ======================================================================
Task                      Functions
========================  ======================================================================
Read data                 load_breast, read_spss, na_roughfix, rf_impute
Fit and predict           imbalanced, rfsrc, rfsrc_fast, rfsrc_cart, random_forest, predict,
                          grow, combine, set_seed
Evaluate                  get_imbalanced_performance, get_calibration, decision_curve,
                          get_subgroup_performance, plot_roc, plot_pr, plot_calibration,
                          plot_decision_curve
Compute one metric        get_auc, get_pr_auc, get_pr_curve, get_brier_error, get_logloss,
                          get_confusion, get_misclass_error, get_bayes_rule
Tune and calibrate        tune, tune_rf, calibrate
Choose a threshold        set_threshold, get_threshold_table, get_imbalanced_optimize,
                          get_rfq_threshold
Validate                  cross_validate, compare, rfcv
Rank predictors           vimp, subsample, extract_subsample, plot_subsample, importance,
                          var_imp_plot, holdout_vimp, max_subtree, find_interaction, var_used,
                          select_variables
Explain predictions       partial, plot_variable, partial_plot, shap_values, plot_shap
Inspect rows              proximity, mds, mds_plot, outlier, class_center, plot_prototypes,
                          margin, plot_margin
Inspect trees             get_tree, plot_tree, treesize
Save, import and deploy   Forest.save, load, read_r_forest, Forest.to_onnx, precompile
========================  ======================================================================

The scikit-learn estimator is in ``imbalanced_rf.sklearn``.
"""

import lazy_loader as _lazy_loader

from .utils import _gc, _r_aliases

# The public names are listed in __init__.pyi; each module is imported on first use.
_load_attribute, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.3.0"


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise _r_aliases.make_attribute_error(name, __all__)
    with _gc.pause_collection():
        attribute = _load_attribute(name)
    if not isinstance(attribute, type):
        attribute = _r_aliases.wrap_with_r_aliases(attribute)
        attribute.__module__ = __name__  # pickle looks a function up by its module and name.
    globals()[name] = attribute
    return attribute
