"""The table of metrics, under R's labels. Formulas broadcast over thresholds and samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ._ranking import ProbaTable, Ranking, compute_ratio

MetricValues = dict[str, np.ndarray]
Counts = tuple[np.ndarray, ...] | np.ndarray  # tn, fp, fn, tp

# The metrics in the printout of a fit or a prediction.
SUMMARY = ("brier", "brier.norm", "auc", "logloss", "pr.auc", "gmean", "misclass")


class ConfusionCounts(MetricValues):
    """The four cells of a confusion matrix. Indexing by a label computes and caches the metric."""

    def __init__(self, counts: Counts, robust: bool = False) -> None:
        tn, fp, fn, tp = counts
        self.fp, self.fn, self.total = fp, fn, tn + fp + fn + tp
        if robust:  # Rates must stay undefined where no row was scored.
            tn, tp = tn + (self.total > 0), tp + (self.total > 0)
        self.tn, self.tp = tn, tp

    @classmethod
    def from_matrix(cls, counts: np.ndarray, positive_class: int) -> ConfusionCounts:
        """Read an observed-by-predicted matrix. For over two classes, only `misclass` is valid."""
        if len(counts) == 2:
            return cls(counts.ravel()[:: 1 if positive_class else -1])
        return cls(np.array([0, 0, counts.sum() - counts.trace(), counts.trace()]))

    def __missing__(self, label: str) -> np.ndarray:
        formula = THRESHOLD_METRICS.get(label) or METRICS[label].from_counts
        assert formula
        return self.setdefault(label, formula(self))


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric, defined either on a confusion matrix or on the probabilities."""

    label: str
    from_counts: Callable[[ConfusionCounts], np.ndarray] | None = None
    from_proba: Callable[[Ranking | ProbaTable], np.ndarray] | None = None
    name: str = ""  # The display name, for the metrics in `SUMMARY`.
    is_loss: bool = False  # Smaller is better.
    limits: tuple[float, float] = (0, 1)
    is_rank_based: bool = False  # It depends only on the order of the scores.
    # Computed within each fold and averaged, as pooling the folds biases the AUC down. PR-AUC is
    # pooled, as it is biased up on the few events of one fold.
    is_within_folds: bool = False
    supports_multiclass: bool = False
    # The value for a uniform random score, given the threshold t and the prevalence q. By default,
    # `from_counts` is applied to that score's expected confusion matrix.
    random_baseline: Callable[[float, float], float] | None = None
    # The largest lower bound and the smallest upper bound of an interval, given the prevalence q,
    # if a fraction f of the population is absent from the sample and is predicted no better than
    # by the prevalence.
    unobserved_bounds: Callable[[float, float], tuple[float, float]] | None = None

    def compute(self, proba: Ranking | ProbaTable) -> np.ndarray:
        """Apply `from_proba`."""
        assert self.from_proba
        return self.from_proba(proba)


def compute_gmean(sens: np.ndarray, spec: np.ndarray) -> np.ndarray:
    return np.sqrt(sens * spec)


def compute_squared_error(observed: np.ndarray | bool, proba: np.ndarray) -> np.ndarray:
    return np.square(observed - proba)


def compute_log_loss(observed: np.ndarray | bool, proba: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):  # Supplied scores can be negative.
        return 0 - np.log(np.where(observed, proba, 1 - proba))  # Unary minus would give -0.0.


def compute_brier_scale(n_classes: int) -> float:
    """Compute the factor that gives equal probabilities a Brier score of 1."""
    return n_classes**2 / (n_classes - 1)


def _compute_harmonic_mean(counts: ConfusionCounts, *labels: str) -> np.ndarray:
    """Average the rates in `labels`. The result is 0 if one is 0, and NaN if one is undefined."""
    return compute_ratio(len(labels), sum(compute_ratio(1, counts[label]) for label in labels))


def _compute_entropy(prevalence: float) -> float:
    return -sum(p * np.log(p) for p in (prevalence, 1 - prevalence) if p > 0)


# In the order of R's summary.
_TABLE = (
    Metric("sens", lambda c: compute_ratio(c.tp, c.tp + c.fn), random_baseline=lambda t, q: 1 - t),
    Metric("spec", lambda c: compute_ratio(c.tn, c.tn + c.fp), random_baseline=lambda t, q: t),
    Metric("prec", lambda c: compute_ratio(c.tp, c.tp + c.fp), random_baseline=lambda t, q: q),
    Metric("npv", lambda c: compute_ratio(c.tn, c.tn + c.fn), random_baseline=lambda t, q: 1 - q),
    Metric(
        "misclass",
        lambda c: compute_ratio(c.fp + c.fn, c.total),
        name="misclassification",
        is_loss=True,
        supports_multiclass=True,
    ),
    Metric(
        "brier",
        from_proba=lambda p: p.compute_mean_loss(compute_squared_error, every_class=True),
        name="Brier score",
        is_loss=True,
        supports_multiclass=True,
        random_baseline=lambda t, q: 1 / 3,
        unobserved_bounds=lambda f, q: (np.inf, f * q * (1 - q)),
    ),
    Metric(
        "brier.norm",
        from_proba=lambda p: compute_brier_scale(p.n_classes) * METRICS["brier"].compute(p),
        name="normalized Brier score",
        is_loss=True,
        limits=(0, 4),
        supports_multiclass=True,
        random_baseline=lambda t, q: 4 / 3,
        unobserved_bounds=lambda f, q: (np.inf, 4 * f * q * (1 - q)),
    ),
    Metric(
        "auc",
        from_proba=lambda p: p.compute_auc(),
        name="AUC",
        is_rank_based=True,
        is_within_folds=True,
        supports_multiclass=True,
        random_baseline=lambda t, q: 0.5,
        unobserved_bounds=lambda f, q: (1 - f / 2, f / 2),
    ),
    Metric(
        "logloss",
        from_proba=lambda p: p.compute_mean_loss(compute_log_loss),
        name="log loss",
        is_loss=True,
        limits=(0, np.inf),
        supports_multiclass=True,
        random_baseline=lambda t, q: 1.0,
        unobserved_bounds=lambda f, q: (np.inf, f * _compute_entropy(q)),
    ),
    Metric("F1", lambda c: _compute_harmonic_mean(c, "prec", "sens")),
    Metric("F1mod", lambda c: _compute_harmonic_mean(c, "sens", "spec", "prec", "npv")),
    Metric(
        "pr.auc",
        from_proba=lambda p: p.compute_pr_auc(),
        name="PR-AUC",
        is_rank_based=True,
        unobserved_bounds=lambda f, q: (1 - f * (1 - q), 0),
    ),
    Metric("F1gmean", lambda c: (c["F1"] + c["gmean"]) / 2),
    Metric("F1modgmean", lambda c: (c["F1mod"] + c["gmean"]) / 2),
    Metric("gmean", lambda c: compute_gmean(c["sens"], c["spec"]), name="G-mean"),
)
METRICS: dict[str, Metric] = {metric.label: metric for metric in _TABLE}

# Further metrics of a threshold, which R's summary does not have.
THRESHOLD_METRICS: dict[str, Callable[[ConfusionCounts], np.ndarray]] = {
    "alert_rate": lambda c: compute_ratio(c.tp + c.fp, c.total),
    "lift": lambda c: compute_ratio(c["sens"], c["alert_rate"]),
    "lr_pos": lambda c: compute_ratio(c["sens"], compute_ratio(c.fp, c.tn + c.fp)),
    "lr_neg": lambda c: compute_ratio(compute_ratio(c.fn, c.tp + c.fn), c["spec"]),
    "youden": lambda c: c["sens"] + c["spec"] - 1,
    # The geometric mean of Youden's index and the markedness, which have the same sign.
    "mcc": lambda c: np.copysign(abs(c["youden"] * (c["prec"] + c["npv"] - 1)) ** 0.5, c["youden"]),
}


def to_attribute_name(label: str) -> str:
    return label.replace(".", "_").lower()


def get_table_metrics(labels: Iterable[str]) -> list[Metric]:
    return [METRICS[label] for label in labels]


def compute_confusion_metrics(counts: Counts, robust: bool = False) -> MetricValues:
    """Compute every metric that is defined on a confusion matrix."""
    values = ConfusionCounts(counts, robust)
    return {metric.label: values[metric.label] for metric in _TABLE if metric.from_counts}


def compute_random_baseline(
    class_sizes: tuple[float, float], threshold: float, robust: bool
) -> tuple[dict[str, float], np.ndarray]:
    """Compute the metrics and the expected confusion matrix of a uniform random score."""
    expected = np.outer(class_sizes, [threshold, 1 - threshold])
    values = ConfusionCounts(expected.ravel(), robust)
    prevalence = float(compute_ratio(class_sizes[1], sum(class_sizes)))
    for metric in _TABLE:  # The closed forms also hold if a column of `expected` is zero.
        if metric.random_baseline and not (robust and metric.from_counts):
            values[metric.label] = np.array(metric.random_baseline(threshold, prevalence))
    defined = [m for m in _TABLE if m.from_counts or m.random_baseline]
    defined.sort(key=lambda m: (not m.from_counts, not m.is_rank_based))  # R's order.
    return {metric.label: float(values[metric.label]) for metric in defined}, expected
