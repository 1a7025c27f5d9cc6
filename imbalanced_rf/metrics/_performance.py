"""The performance summary of a two-class classifier."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
import pandas as pd

from ..utils._messages import suggest_name
from ..utils._param_validation import check_integer
from ..utils._summary import ReportTable, Summary, SummaryFields, SummaryMixin
from ._bootstrap import Bootstrap, select_metrics
from ._evaluation import (
    Evaluation,
    Scorable,
    Threshold,
    format_folds_note,
    format_infinite_loss_note,
    read_binary_evaluation,
)
from ._ranking import Ranking, as_counts, compute_ratio, make_confusion_table
from ._registry import METRICS, MetricValues, compute_random_baseline, to_attribute_name
from ._report import REPORT_SEED, REPORTED_METRICS, describe_evaluation, make_metric_table
from ._scorer import DecisionThreshold
from ._ties import TIES_NOTE
from ._validation import Column, Columns, encode_binary_labels

LABELS = ["n.majority", "n.minority", "iratio", "threshold", *METRICS]
LABELS.insert(LABELS.index("pr.auc"), "pr.auc.rand")
LABEL_BY_ATTRIBUTE = {to_attribute_name(label): label for label in LABELS}
LABEL_BY_KEY = LABEL_BY_ATTRIBUTE | {label: label for label in LABELS}

# The metrics in each part of the printout.
_RATES = ["sens", "spec", "prec", "npv", "F1", "F1mod", "gmean", "F1gmean", "F1modgmean"]
_PROBA_LOSSES = ["brier", "brier.norm", "logloss"]
_OVERALL = ["gmean", "auc", "pr.auc", "misclass", *_PROBA_LOSSES]
_AT_MODEL_THRESHOLD = ["sens", "spec", "prec", "gmean"]


@dataclass(frozen=True, eq=False)
class RandomReference:
    """What a uniform random score achieves at the same threshold.

    Attributes
    ----------
    metrics : Series
        Its measures, under R's labels: ``sens.rand``, ``spec.rand`` and so on.
    confusion_expected : DataFrame
        Its expected confusion counts.
    """

    metrics: pd.Series
    confusion_expected: pd.DataFrame


# Not a dataclass, because pandas 2 would then tabulate its fields instead of its values.
class ImbalancedPerformance(SummaryMixin, Mapping[str, float]):
    """The result of `get_imbalanced_performance`: a read-only mapping from R's labels to values.

    ``perf["pr.auc"]`` and ``perf.pr_auc`` give one value, ``perf[["sens", "spec"]]`` a Series,
    and ``pd.Series(perf)`` all of them.

    Attributes
    ----------
    confusion : DataFrame or None
        If requested: observed classes in rows, predicted in columns; 1 is the minority.
    rand : RandomReference
        The baseline that the printout compares with.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> perf = irf.get_imbalanced_performance([0, 0, 0, 1], [0.1, 0.2, 0.6, 0.7])
    >>> perf.sens, perf["n.minority"]
    (1.0, 1.0)
    """

    confusion: pd.DataFrame | None
    rand: RandomReference
    robust: bool
    _values: dict[str, float]
    _threshold: DecisionThreshold
    _model_evaluation: Evaluation | None  # With the model's defaults, unless a threshold was given.
    _evaluation: Evaluation

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"The result is read-only, so {name!r} cannot be set.")

    @property
    def minority(self) -> Hashable:
        """The label of the positive class: ``positive``, or else the rarer class in these rows."""
        return self._evaluation.positive_label

    @overload
    def __getitem__(self, key: str) -> float: ...
    @overload
    def __getitem__(self, key: list[str] | pd.Index) -> pd.Series: ...
    def __getitem__(self, key: str | list[str] | pd.Index) -> float | pd.Series | pd.DataFrame:
        if pd.api.types.is_list_like(key):
            return pd.Series([self[label] for label in key], index=list(key))
        if key == "confusion" and self.confusion is not None:
            return self.confusion
        if key not in LABEL_BY_KEY:
            raise KeyError(f"There is no value {key!r}.{suggest_name(str(key), LABELS)}")
        return self._values[LABEL_BY_KEY[str(key)]]

    def __getattr__(self, name: str) -> float:
        if name not in LABEL_BY_KEY:
            hint = suggest_name(name, LABEL_BY_ATTRIBUTE)
            raise AttributeError(f"There is no value {name!r}.{hint}")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *LABEL_BY_ATTRIBUTE]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def confint(
        self,
        parm: str | Sequence[str] | None = None,
        level: float = 0.95,
        *,
        B: int = 2000,
        seed: int | None = None,
        stratified: bool | None = None,
    ) -> pd.DataFrame:
        """Intervals for this model's performance on new rows, at this threshold.

        Rows are resampled, each with its weight, or entire subjects if there are groups. Measures
        of the confusion table get smoothed percentile intervals, and the others BCa intervals.

        Out of bag, each row also trained the predictions of the others. The intervals are widened
        for that by refitting on halves of the rows. An out-of-bag row also has fewer trees than a
        new row, so further trees are grown to measure that bias. All this costs about three fits.

        Parameters
        ----------
        parm : str or list of str, optional
            The measures to report; all by default.
        level : float
            The confidence level.
        B : int
            The number of bootstrap samples.
        seed : int, optional
            Makes the intervals repeatable.
        stratified : bool, optional
            False gives intervals for the population that the rows were drawn from, whose
            prevalence is uncertain too. True is for a design with a fixed number of cases, and
            narrows the measures that depend on the prevalence, such as ``prec`` and ``brier``. The
            default is False, except on the training rows of a fit calibrated to a ``prevalence``.

        Returns
        -------
        DataFrame
            A row per measure, with columns ``estimate``, ``lower`` and ``upper``.

        Examples
        --------
        >>> perf = get_imbalanced_performance([0] * 60 + [1] * 20, np.arange(80) % 70 / 70)
        >>> list(perf.confint(["auc", "gmean"], seed=1))
        ['estimate', 'lower', 'upper']
        """
        labels = select_metrics(parm, METRICS)
        bootstrap = Bootstrap(self._evaluation, level, B, seed, stratified)
        return bootstrap.compute_intervals(self._threshold, self.robust).loc[labels]

    def print(self, digits: int = 4, show_confusion: bool = True) -> None:
        """Print with ``digits`` decimal places, and any confusion tables if ``show_confusion``."""
        print(self._make_summary(digits, show_confusion).to_text())

    def _make_summary(self, digits: int = 4, show_confusion: bool = True) -> Summary:
        digits, evaluation = check_integer(digits, "digits", min_value=0), self._evaluation
        threshold, by_fold = _format_threshold(self.threshold, digits), self._threshold.by_fold
        fields = evaluation.describe_rows()
        fields.insert(2, ("Imbalance ratio", f"{self.iratio:.{digits}f}"))
        is_cross_fitted = by_fold and evaluation.folds is None
        own = (
            f"{threshold}, selected again without each row"
            if is_cross_fitted
            else "each fold's own"
        )
        fields.append(("Threshold", own if by_fold else threshold))
        fields += self._describe_model_threshold(digits)
        tables = [
            ("Classification rates", self._compare_with_baseline(_RATES)),
            ("Overall performance", self._compare_with_baseline(_OVERALL)),
        ]
        if show_confusion and self.confusion is not None:
            expected = make_confusion_table(self.rand.confusion_expected.to_numpy(), (0, 1))
            key = f"(0 = {evaluation.negative_label}, 1 = {evaluation.positive_label})"
            applied = f"threshold {own if by_fold else threshold}"
            applied = "each fold's own threshold" if by_fold and not is_cross_fitted else applied
            tables.append((f"Confusion matrix at {applied} {key}", self.confusion))
            tables.append((f"Expected for the baseline at threshold {threshold} {key}", expected))
        notes = self._make_notes(digits)
        return Summary("Imbalanced classification performance", fields, tables, notes, digits)

    def _make_table(
        self, title: str = "Classification performance", seed: int = REPORT_SEED
    ) -> ReportTable:
        caption = f"{title}. {describe_evaluation(self._evaluation, self._threshold)}"
        caption += self.robust * " One was added to each diagonal count."
        return make_metric_table(caption, self[REPORTED_METRICS], lambda: self.confint(seed=seed))

    def _make_notes(self, digits: int) -> list[str]:
        evaluation, ranked = self._evaluation, self._evaluation.ranked
        prevalence = float(ranked.score_pooled(Ranking.compute_prevalence))
        weights = np.array([prevalence, 1 - prevalence])
        constant = Ranking.from_scores(np.array([True, False]), np.full(2, prevalence), weights)
        losses = {label: METRICS[label].compute(constant) for label in _PROBA_LOSSES}
        n_infinite = evaluation.count_infinite_losses()
        if n_infinite:  # The model's log loss omits its worst rows, so the two are not comparable.
            del losses["logloss"]
        notes = [
            "The baseline is a uniform random score. Positive Delta and Gain are improvements.",
            f"Always predicting the prevalence would score: {_format_values(losses, digits)}.",
        ]
        if n_infinite:
            notes.append(format_infinite_loss_note(n_infinite))
        if (model := evaluation.threshold) and model.label != evaluation.positive_label:
            notes.append(
                f"These scores are for class {evaluation.positive_label}, but the fit's event is "
                f"class {model.label}. Pass positive= to choose."
            )
        if n_folds := sum(repeat.n_folds for repeat in ranked.repeats):
            n_used = sum(len(repeat.parts) for repeat in ranked.repeats)
            notes.append(format_folds_note(n_folds - n_used, n_folds))
        if ranked.repeats[0].ties:
            untied = {m: METRICS[m].compute(ranked.repeats[0].pooled) for m in ("auc", "pr.auc")}
            notes.append(f"{TIES_NOTE} Without ties, as in R: {_format_values(untied, digits)}.")
        if self.robust:
            notes.append("The rates are robust: one was added to each diagonal count.")
        return notes

    def _describe_model_threshold(self, digits: int) -> SummaryFields:
        """Describe the model's own threshold and its scores, if the summary uses another."""
        evaluation = self._model_evaluation
        if evaluation is None or (own := evaluation.model_threshold) is None:
            return []
        counts = evaluation.ranked.count_confusion(own)
        if np.isclose(own.value, self.threshold, rtol=1e-9, atol=0) and np.array_equal(
            counts, self._evaluation.ranked.count_confusion(self._threshold)
        ):
            return []
        values = evaluation.ranked.compute_count_metrics(own, _AT_MODEL_THRESHOLD, self.robust)
        text = _format_threshold(own.value, digits)
        if evaluation.positive_class != self._evaluation.positive_class:
            text += f", for class {evaluation.positive_label}"
        if evaluation.sample_weight is not None and self._evaluation.sample_weight is None:
            text += ", weighted by case_wt, unlike the tables"
        scores = _format_values(values, digits)
        return [("Fit's own threshold", text), ("At that threshold", scores)]

    def _compare_with_baseline(self, labels: list[str]) -> pd.DataFrame:
        reference = {**self.rand.metrics, "pr.auc.rand": self.pr_auc_rand}
        model = np.array([self[label] for label in labels])
        baseline = np.array([reference.get(f"{label}.rand", np.nan) for label in labels])
        delta = np.where([METRICS[m].is_loss for m in labels], baseline - model, model - baseline)
        gain = 100 * compute_ratio(delta, np.where(baseline > 0, baseline, np.nan))
        columns = {"Model": model, "Baseline": baseline, "Delta": delta, "Gain (%)": gain}
        return pd.DataFrame(columns, index=labels)


def get_imbalanced_performance(
    obj: Scorable,
    prob: Columns | None = None,
    threshold: Threshold = None,
    confusion: bool = False,
    robust: bool = False,
    *,
    groups: Column | None = None,
    weights: Column | None = None,
    positive: Hashable | None = None,
) -> ImbalancedPerformance | None:
    """Summarise how well probabilities separate a rare class from a common one.

    Parameters
    ----------
    obj : Forest, Prediction or array-like
        A fit (scored out of bag), a prediction with responses, or class labels.
    prob : array-like, optional
        The minority class's probabilities, or a column per class. Needed with labels.
    threshold : float, "auto" or "bayes", optional
        A row is labelled minority if its probability is at least this. The default is the
        minority's prevalence in the evaluated responses. ``"auto"`` is that prevalence for an RFQ
        fit and 0.5 otherwise; ``"bayes"`` is 0.5. For a tuned, calibrated, thresholded or
        cross-validated fit, the default and ``"auto"`` are its own threshold.
    confusion : bool
        Keep the confusion table.
    robust : bool
        Add one to each diagonal count before computing the rates.
    groups : array-like, optional
        Each row's subject, for ``confint``. By default, a fit's own groups.
    weights : array-like, optional
        Frequency weights, as for sampled controls. Integer weights give the same estimates as
        repeated rows. The training rows of a tuned, calibrated or thresholded fit are weighted to
        its population by default. Those of any other fit are unweighted, as in R.
    positive : label, optional
        The positive class, which then replaces the minority throughout.

    Returns
    -------
    ImbalancedPerformance or None
        None unless the response has two classes.

    Examples
    --------
    >>> labels = ["no", "no", "no", "no", "yes"]
    >>> perf = get_imbalanced_performance(labels, [0.0, 0.1, 0.1, 0.3, 0.4])
    >>> perf.threshold, perf.sens, perf["spec"]
    (0.2, 1.0, 0.75)
    """
    if (record := read_binary_evaluation(obj, prob)) is None:
        return None
    evaluation = record.apply_arguments(prob, groups, weights, positive, r_defaults=True)
    resolved = evaluation.resolve_threshold(threshold)
    if positive is None and not isinstance(threshold, str | None):
        evaluation.warn_if_minority_changed()
    values = compute_summary_values(evaluation, resolved, robust)
    counts = as_counts(evaluation.ranked.count_confusion(resolved).reshape(2, 2))
    class_sizes = values["n.majority"], values["n.minority"]
    baseline, expected = compute_random_baseline(class_sizes, resolved.value, robust)
    expected_table = make_confusion_table(expected, (0, 1)).iloc[:, :2]
    model_evaluation = None
    if (model := record.threshold) and (threshold is None or str(threshold) == "auto"):
        model_evaluation = evaluation
        # R's defaults can differ from the model's own event and weights.
        differs = model.label != evaluation.positive_label or record.training_weight is not None
        if differs and model.is_r_compatible and positive is None and prob is None:
            model_evaluation = record.apply_arguments(None, groups, weights)
    return ImbalancedPerformance(
        confusion=make_confusion_table(counts, (0, 1)) if confusion else None,
        rand=RandomReference(pd.Series(baseline).add_suffix(".rand"), expected_table),
        robust=bool(robust),
        _values=values,
        _threshold=resolved,
        _model_evaluation=model_evaluation,
        _evaluation=evaluation,
    )


def get_rfq_threshold(
    y: Column, *, weights: Column | None = None, positive: Hashable | None = None
) -> float | None:
    """The prevalence of the smaller class in `y`; None unless there are two classes.

    Parameters
    ----------
    y : array-like
        Class labels.
    weights, positive
        As in `get_imbalanced_performance`.

    Examples
    --------
    >>> get_rfq_threshold(["no", "no", "no", "yes", None])
    0.25
    """
    if (encoded := encode_binary_labels(y, "y")) is None:
        return None
    evaluation = Evaluation.from_codes(*encoded, y)
    return evaluation.apply_arguments(weights=weights, positive=positive).prevalence


def compute_summary_values(
    evaluation: Evaluation, threshold: DecisionThreshold, robust: bool
) -> dict[str, float]:
    """Compute the values of a performance summary, in R's order."""
    n_negative, n_positive = evaluation.class_totals[:: 1 if evaluation.positive_class else -1]
    values: dict[str, float | np.ndarray] = {
        **dict(zip(METRICS, evaluation.compute_metrics(threshold, robust), strict=True)),
        "n.majority": n_negative,
        "n.minority": n_positive,
        "iratio": compute_ratio(n_negative, n_positive),
        "threshold": threshold.value,
        "pr.auc.rand": evaluation.ranked.score_pooled(Ranking.compute_prevalence),
    }
    return {label: float(values[label]) for label in LABELS}


def _format_threshold(value: float, digits: int) -> str:
    # Significant digits, because the threshold of a very rare class would round to zero.
    return f"{value:.{max(digits, 2)}g}"


def _format_values(values: MetricValues, digits: int) -> str:
    texts = ("NA" if np.isnan(value) else f"{value:.{digits}f}" for value in values.values())
    return ", ".join(f"{label} {text}" for label, text in zip(values, texts, strict=True))
