"""The printout and plot of a fit, and the parts that other printouts reuse."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..ensemble._attributes import compute_oob_error_curve
from ..ensemble._base import CLASS_COUNTS, Ensemble, RModelMetadata
from ..ensemble._oob_metrics import ERROR_NAMES, UNTIED_AUC, SummaryMetrics
from ..ensemble._params import SelectionSpec
from ..metrics._evaluation import format_infinite_loss_note
from ..metrics._ranking import ProbaTable, make_confusion_table
from ..metrics._registry import METRICS
from ..metrics._ties import TIES_NOTE
from ..preprocessing import LEVEL_NUMBER, TEXT_RANK
from ..tree import count_leaves
from ..utils._messages import format_list
from ..utils._plotting import (
    PALETTE,
    Panels,
    add_legend,
    escape_label,
    get_color,
    get_root_figure,
    prepare_panels,
)
from ..utils._summary import Summary, SummaryFields

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_METHOD_TITLES = {
    "rfq": "Random forest quantile classifier (RFQ)",
    "brf": "Balanced random forest (BRF)",
    "standard": "Random forest for classification",
}
_SETTING_LABELS = {
    "nodesize": "Terminal node size",
    "mtry": "Variables tried at each split",
    "nsplit": "Split rule",
    "splitrule": "Split rule",
}
_CLASS_COUNT_LABELS = {"Sample size", "Class frequencies", "Minority class", "Imbalance ratio"}
_MAX_PREDICTORS_SHOWN = 10
_MAX_NOTES_SHOWN = 4
# The number of standard errors by which the OOB AUC must exceed 0.5 to count as signal. It is
# above the one-sided 5% quantile, as the best of many settings is selected on the same rows.
_SIGNAL_Z_SCORE = 2.5


def make_forest_summary(forest: Ensemble, test_metrics: SummaryMetrics | None) -> Summary:
    settings = forest.settings
    fields = [("Call", settings.call), *make_data_fields(forest)]
    split_count = f"{settings.nsplit} random cut{'s' * (settings.nsplit > 1)}"
    rule = f"{settings.splitrule}, {split_count if settings.nsplit else 'all cuts'}"
    fields += make_size_fields(forest)
    fields[-1:-1] = [
        ("Terminal node size", f"{settings.nodesize:,}"),
        *([("Leaf shrinkage", f"{settings.shrinkage:g}")] if settings.shrinkage else []),
    ]
    fields += [
        ("Variables tried at each split", f"{settings.mtry:,} of {len(forest.schema.names):,}"),
        ("Split rule", "random" if settings.splitrule == "random" else rule),
        ("Sample for each tree", forest.sampling),
    ]
    if forest.pipeline.selection:
        fields.append(("Variables selected", describe_selection(forest.pipeline.selection)))
    if forest.prevalence is not None:
        fields.append(("Calibrated for prevalence", f"{forest.prevalence:.4g}"))
    if forest.pipeline.criterion:
        fields.append(("Decision rule", describe_decision_rule(forest)))
    summary = Summary(get_title(forest), fields, notes=make_conversion_notes(forest.schema.notes))
    if forest.r_metadata:
        summary = _add_r_metadata(summary, forest, forest.r_metadata)
    if forest.oob_metrics is not None:
        summary = add_metrics(summary, forest, forest.oob_metrics, get_held_out_prefix(forest))
    if test_metrics is not None:
        summary = add_metrics(summary, forest, test_metrics, "test set ")
    tables, notes = list(summary.tables), list(summary.notes)
    if forest.pipeline.selection:
        notes.append(describe_selection_scores(forest))
    elif forest.oob_metrics is None and forest.schema.outcome:
        notes.append("There are no out-of-bag results: score predictions on other data.")
    if note := describe_no_signal(forest):
        notes.append(note)
    if forest.vimp is not None:
        ranked = forest.vimp.sort_table()
        shown = ranked.head(_MAX_PREDICTORS_SHOWN)
        part = f": top {len(shown)} of {len(ranked):,}" if len(shown) < len(ranked) else ""
        tables.append((f"Importance ({forest.vimp.description}){part}", shown))
    if forest.r_metadata and forest.r_metadata.no_rows_reason:
        notes.append(f"It has no training rows, because {forest.r_metadata.no_rows_reason}.")
    elif forest.training is None:
        notes.append("This fit was saved without its training data.")
    return replace(summary, tables=tables, notes=notes)


def _add_r_metadata(summary: Summary, forest: Ensemble, metadata: RModelMetadata) -> Summary:
    """Name the R package, and omit the fields that R's file does not store."""
    hidden = {_SETTING_LABELS.get(name) for name in metadata.unknown_settings}
    hidden |= {"Incomplete rows dropped"} if forest.n_input_rows == forest.n else set()
    hidden |= _CLASS_COUNT_LABELS if CLASS_COUNTS in metadata.unknown_settings else set()
    call, *rest = (item for item in summary.fields if item[0] not in hidden)
    notes = []
    if forest.training and not forest.has_predictors:
        notes.append("R's file lacks the predictors of the training rows, which data= can give.")
    if numbered := [
        v.name for v in forest.schema.variables.values() if v.expression[0] == LEVEL_NUMBER
    ]:
        notes.append(
            f"R's file lacks the levels of {format_list(numbered)}. New data must have them as "
            "ordered categoricals, with all of R's levels in R's order."
        )
    if ranked := [v.name for v in forest.schema.variables.values() if v.expression[0] == TEXT_RANK]:
        notes.append(
            f"R's file lacks the order of the text in {format_list(ranked)}. To predict, read it "
            "with data= and all of its training rows."
        )
    return replace(summary, fields=[call, ("Grown in R by", metadata.package), *rest], notes=notes)


def describe_no_signal(forest: Ensemble) -> str | None:
    """Return a note if `tune` made the forest, and its OOB AUC is within the reach of noise."""
    search = None if forest.pipeline.selection else forest.pipeline.search
    if not (search and search.function == "tune" and forest.calibration and forest.oob_metrics):
        return None
    if not forest.calibration[1]:
        return (
            "No signal was found: no split separates the classes, so every row gets the same "
            "risk. Check that the predictors vary, and that nodesize, nodedepth and shrinkage "
            "leave room for a split."
        )
    a, b = forest.oob_metrics.confusion.sum(axis=1).tolist()
    if forest.training and (groups := forest.training.clusters) is not None:
        y = np.where(forest.oob_times > 0, forest.class_codes, -1)
        a, b = (len(np.unique(groups[y == k])) for k in range(2))
    # The Mann-Whitney standard error, for a and b subjects of the two classes.
    null_auc = 0.5 + _SIGNAL_Z_SCORE * np.sqrt((a + b + 1) / max(12 * a * b, 1))
    if forest.oob_metrics.values["AUC"] > null_auc:
        return None
    return (
        "No signal was found: with classes this size, tuning on noise can reach an OOB AUC "
        f"of {min(null_auc, 1):.2f}. The optimal settings may be due to chance."
    )


def get_held_out_prefix(forest: Ensemble) -> str:
    """Return the prefix of the scores of a fit's own rows."""
    return "cross-validated " if forest.pipeline.selection else "OOB "


def describe_selection(selection: SelectionSpec) -> str:
    count, total = len(selection.columns), len(selection.schema.names)
    if not count:
        return f"none of {total:,}, so every row gets the prevalence"
    reason = "the most important" if selection.n_variables else "which beat shuffled copies"
    return f"{count:,} of {total:,}, {reason}"


def describe_selection_scores(forest: Ensemble) -> str:
    """Explain the scores of a selected fit, which has been through `add_cv_metrics`."""
    if forest.oob_metrics is None:
        return "No cross-validated scores are available: score predictions on other data."
    return (
        "The scores are from folds that each repeat the selection. Out-of-bag predictions and "
        "importance are optimistic, as their rows selected the predictors."
    )


def get_title(forest: Ensemble) -> str:
    if forest.schema.response is None:
        return "Unsupervised random forest"
    return _METHOD_TITLES[forest.settings.method] + ", calibrated" * (
        forest.calibration is not None
    )


def make_data_fields(forest: Ensemble) -> SummaryFields:
    """Return the fields on the training rows and the dropped rows."""
    fields = [
        ("Sample size", f"{forest.n:,}"),
        ("Incomplete rows dropped", describe_dropped_rows(forest)),
    ]
    if forest.training and (codes := forest.training.duplicates) is not None:
        count = len(codes) - codes.max() - 1
        fields.append(("Duplicate rows", f"{count:,}, never scored by a tree that drew a copy"))
    if forest.settings.na_action == "na.impute":
        where = "in new data" if forest.settings.rebalanced else "at each split"
        fields.append(("Missing values", f"imputed {where}"))
    return fields + (
        make_class_fields(forest, forest.class_counts) if forest.schema.outcome else []
    )


def describe_dropped_rows(forest: Ensemble) -> str:
    """Format the number of dropped training rows, by class."""
    n_dropped, log = forest.n_input_rows - forest.n, forest.schema.conversion_log
    if not n_dropped or log is None or not any(log.dropped):
        return f"{n_dropped:,}"
    return f"{n_dropped:,} ({forest.format_class_counts(np.array(log.dropped))})"


def make_conversion_notes(notes: tuple[str, ...]) -> list[str]:
    """Return a note that lists the converted columns, if there are any."""
    n_hidden = len(notes) - _MAX_NOTES_SHOWN
    shown = list(notes[:_MAX_NOTES_SHOWN])
    if n_hidden > 0:
        shown.append(f"and {n_hidden:,} more")
    return [f"Converted columns: {'; '.join(shown)}."] if notes else []


def make_class_fields(forest: Ensemble, counts: np.ndarray) -> SummaryFields:
    fields = [("Class frequencies", forest.format_class_counts(counts))]
    if len(counts) == 2:
        n_minority, n_majority = counts[forest.minority_class], counts[1 - forest.minority_class]
        fields.append(("Minority class", str(forest.minority)))
        if forest.pipeline.positive_class is not None:
            fields.append(("Event", str(forest.positive_label)))
        fields.append(("Imbalance ratio", f"{n_majority / n_minority:.4f}" if n_minority else "NA"))
    return fields


def make_size_fields(forest: Ensemble) -> SummaryFields:
    return [
        ("Number of trees", f"{forest.ntree:,}"),
        ("Mean terminal nodes", f"{count_leaves(forest.trees).mean():,.2f}"),
    ]


def describe_decision_rule(forest: Ensemble) -> str:
    criterion = forest.pipeline.criterion
    if forest.threshold is not None:
        reason = f", {criterion}" if criterion else ""
        return f"{forest.positive_label} if its probability >= {forest.threshold:.4g}{reason}"
    if criterion:
        return "the largest probability / prevalence wins"
    cutoff = forest.settings.cutoff
    if cutoff is None:
        return "the largest probability wins"
    return f"the largest votes / cutoff wins, with cutoffs {', '.join(f'{c:.3g}' for c in cutoff)}"


def add_metrics(
    summary: Summary, forest: Ensemble, metrics: SummaryMetrics, prefix: str
) -> Summary:
    """Add the metrics and the confusion matrix to a summary."""
    fields, notes = [], []
    if metrics.unscored.any():
        fields.append(
            (f"Rows without {prefix}predictions", forest.format_class_counts(metrics.unscored))
        )
    counts = metrics.confusion.sum(axis=1)
    if metrics.class_weights is not None and metrics.class_weights.any():
        counts = metrics.class_weights
        prevalence = counts[forest.positive_class] / counts.sum()
        fields.append((f"{prefix}scores weighted to prevalence", f"{prevalence:.4g}"))
        notes.append("The confusion matrix counts rows, without weights.")
    if prefix == "OOB " and forest.has_selected_threshold and not forest.pipeline.threshold_rows:
        notes.append("Each row is scored at a threshold selected without it, except in the matrix.")
    if forest.settings.breiman:
        rate = metrics.get_metric("misclass")
        fields.append(
            (f"{prefix}estimate of error rate", "NA" if np.isnan(rate) else f"{rate:.2%}")
        )
    if not forest.settings.breiman or forest.settings.perf_type != "misclass":
        for name, value in metrics.values.items():
            fields.append((prefix + name, "NA" if np.isnan(value) else f"{value:.4f}"))
        k = len(forest.classes)
        n_infinite = metrics.n_infinite_losses
        if counts.any():
            notes.append(make_baseline_note(counts, prefix, has_log_loss=not n_infinite))
        log_loss = "" if n_infinite else f", log loss {np.log(k):.4f}"
        notes.append(
            f"Equal probabilities would score: Brier {(k - 1) / k**2:.4f}, normalized Brier 1"
            f"{log_loss}."
        )
        if n_infinite:
            notes.append(format_infinite_loss_note(n_infinite))
        if UNTIED_AUC in metrics.values:
            notes.append(TIES_NOTE)
    caption = _capitalize_first(f"{prefix}confusion matrix ({describe_decision_rule(forest)})")
    return Summary(
        summary.title,
        [*summary.fields, *((_capitalize_first(name), value) for name, value in fields)],
        [*summary.tables, (caption, make_confusion_table(metrics.confusion, forest.classes))],
        list(dict.fromkeys([*summary.notes, *notes])),
    )


def make_baseline_note(counts: np.ndarray, prefix: str = "", has_log_loss: bool = True) -> str:
    """Describe the losses of predicting the prevalence, for rows with these class counts."""
    present, prefix = np.flatnonzero(counts), prefix.removeprefix("cross-validated ")
    proba = np.tile(counts / counts.sum(), (len(present), 1))
    table = ProbaTable(present, proba, weights=counts[present])
    brier, logloss = (METRICS[label].compute(table) for label in ("brier", "logloss"))
    suffix = f", log loss {logloss:z.4f}" if has_log_loss else ""
    return f"Always predicting the {prefix}prevalence would score: Brier {brier:.4f}{suffix}."


def _capitalize_first(text: str) -> str:
    return text[0].upper() + text[1:]


_N_CURVE_POINTS = 200
_MAX_PREDICTORS_PLOTTED = 20


def plot_forest(forest: Ensemble, ax: Panels | None = None) -> Figure:
    """Draw the out-of-bag error against the number of trees, and any importance beside it."""
    curve = compute_oob_error_curve(
        forest, min(forest.block_size, max(1, forest.ntree // _N_CURVE_POINTS))
    )
    if curve is None and forest.vimp is None:
        raise ValueError(
            "This fit has no out-of-bag error to plot. That needs a response, rows left out of "
            'the trees, and a perf_type other than "none".'
        )
    count = (curve is not None) + (forest.vimp is not None)
    if ax is not None and np.asarray(ax, object).size == 1:
        count = 1
    panels = prepare_panels(count, ax, size=(6.0 if count == 1 else 5.6, 4.4))
    if curve is not None:
        _draw_curve(panels[0], curve, forest.settings.perf_type, get_held_out_prefix(forest))
    if forest.vimp is not None and (count == 2 or curve is None):
        forest.vimp.plot(panels[-1], _MAX_PREDICTORS_PLOTTED)
    return get_root_figure(panels[0])


def _draw_curve(ax: Axes, curve: pd.DataFrame, metric: str, prefix: str) -> None:
    marker = "o" if len(curve) == 1 else ""
    values = curve.to_numpy()
    ax.plot(curve.index, values[:, 0], color="black", marker=marker, label="All", zorder=3)
    classes = curve.columns[1:]
    show_labels = len(classes) <= len(PALETTE)
    for k, name in enumerate(classes):
        label = f"Class {escape_label(name)}" if show_labels else None
        ax.plot(
            curve.index,
            values[:, k + 1],
            color=get_color(k),
            linewidth=1,
            marker=marker,
            label=label,
        )
    ax.set(
        xlabel="Number of trees", ylabel=_capitalize_first(f"{prefix}error ({ERROR_NAMES[metric]})")
    )
    ax.locator_params(axis="x", integer=True)
    add_legend(ax, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, ncols=4)
