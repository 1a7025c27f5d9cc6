"""The table of options, and the records of resolved parameters.

Validation, error messages, saving and the estimator all derive from the table. An option is
validated by the function in its annotation, or else by its type: a Literal lists the choices, and
a bool is a flag. Any other option has a value per row or stratum.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from numbers import Real
from typing import Annotated, Any, Literal, TypedDict, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import ArrayLike

from ..metrics._threshold_selection import RATE_NAMES, SELECTION_METRICS
from ..preprocessing import Schema, TableLike, match_labels
from ..tree import MAX_TREES, SplitRule
from ..utils._param_validation import (
    align_weights,
    check_bool,
    check_class_weights,
    check_fraction,
    check_integer,
    check_n_jobs,
    match_option,
)
from ..utils._r_aliases import check_keyword_names
from ..utils._random import resolve_seed

# Options by name. `validate_param` establishes the type of each value at run time.
OptionValues = dict[str, Any]
ByLabel = Sequence[float] | Mapping[Hashable, float]
Method = Literal["rfq", "brf", "standard"]
PerfType = Literal["none", "default", "standard", "misclass", "brier", "gmean", "g.mean"]
NaAction = Literal["na.omit", "na.impute"]
ImportanceKind = Literal["none", "permute", "anti", "random"]
ProximityKind = Literal["all", "oob", "inbag"]


@dataclass(frozen=True)
class _SchemaCheck:
    """A check that is deferred until the predictors and classes are known."""

    check: Callable[[object, str, Schema], object]


def round_size(value: object) -> object:
    """Round a computed size such as ``sqrt(p)``. A value below 1 is left to fail its check."""
    return round(float(value)) if isinstance(value, Real) and 1 < float(value) < 2**53 else value


def _normalize_keys(value: object, labels: tuple) -> object:
    """Replace a mapping's keys by the matching `labels`, ignoring case and padding."""
    if not isinstance(value, Mapping) or -1 in (codes := match_labels(list(value), labels)):
        return value
    normalized = {labels[code]: item for code, item in zip(codes, value.values(), strict=True)}
    return normalized if len(normalized) == len(value) else value


@_SchemaCheck
def _check_mtry(value: object, name: str, schema: Schema) -> int:
    return min(len(schema.names), check_integer(round_size(value), name, 1))


@_SchemaCheck
def _check_predictor_weights(value: object, name: str, schema: Schema) -> tuple[float, ...]:
    return tuple(
        align_weights(
            _normalize_keys(value, schema.names), name, schema.names, "predictors"
        ).tolist()
    )


@_SchemaCheck
def _check_predictor_subset(value: object, name: str, schema: Schema) -> tuple[bool, ...]:
    """Convert predictor names, or a boolean mask, to a mask over the predictors."""
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if len(items) == len(schema.names) and all(isinstance(item, bool | np.bool_) for item in items):
        return tuple(map(bool, items))
    selected = set(map(schema.get_position, items))
    return tuple(column in selected for column in range(len(schema.names)))


@_SchemaCheck
def _check_class_option(value: object, name: str, schema: Schema) -> tuple[float, ...]:
    return check_class_weights(_normalize_keys(value, schema.classes), name, schema.classes)


_check_nonnegative = partial(check_integer, min_value=0)
_check_positive = partial(check_integer, min_value=1)


class TreeOptions(TypedDict, total=False):
    """The options shared by every fitting function and the estimator."""

    mtry: Annotated[int | None, _check_mtry]
    nodesize: Annotated[int | None, _check_positive]
    nodedepth: Annotated[int | None, _check_nonnegative]
    nsplit: Annotated[int | None, _check_nonnegative]
    samptype: Literal["swor", "swr"] | None
    sampsize: int | ByLabel | Callable[[int], float] | None
    xvar_wt: Annotated[ByLabel | None, _check_predictor_weights]
    always_split: Annotated[Hashable | Sequence[Hashable], _check_predictor_subset]
    importance: bool | ImportanceKind | None
    na_action: NaAction
    n_jobs: Annotated[int | None, lambda value, _: check_n_jobs(value)]


class Options(TreeOptions, total=False):
    """The options of every fitting function. `imbalanced` describes them."""

    bootstrap: Literal["by.root", "none", "by.user"]
    samp: ArrayLike | None
    case_wt: ArrayLike | Hashable
    groups: ArrayLike | Hashable
    membership: bool
    proximity: bool | ProximityKind
    var_used: bool | Literal["all.trees", "by.tree"]
    seed: Annotated[int | None, lambda value, _: resolve_seed(value)]
    progress: bool | None


class ScoringOptions(TypedDict, total=False):
    splitrule: SplitRule
    perf_type: PerfType | None
    block_size: Annotated[int | None, _check_positive]


class MethodOptions(ScoringOptions, total=False):
    method: Method
    fast: bool
    ratio: Annotated[float | None, partial(check_fraction, inclusive=True)]


class RfsrcOptions(Options, ScoringOptions, total=False):
    pass


class BreimanOptions(RfsrcOptions, total=False):
    """The options of `random_forest`, which describes those that it adds."""

    replace: bool
    strata: ArrayLike | Hashable
    classwt: Annotated[ByLabel | None, _check_class_option]
    cutoff: Annotated[ByLabel | None, _check_class_option]
    maxnodes: Annotated[int | None, _check_positive]
    oob_prox: bool
    local_imp: bool
    var_imp_plot: bool
    xtest: TableLike | None
    ytest: ArrayLike | None


class _AllOptions(BreimanOptions, MethodOptions, total=False):
    ntree: Annotated[int, partial(check_integer, min_value=1, max_value=MAX_TREES)]


OPTION_TYPES = get_type_hints(_AllOptions, include_extras=True)
ACCEPTED_OPTIONS = {
    "imbalanced": ["ntree", *MethodOptions.__annotations__, *Options.__annotations__],
    "rfsrc": ["ntree", *RfsrcOptions.__annotations__],
    "rfsrc_fast": ["ntree", *RfsrcOptions.__annotations__, "fast"],
    "random_forest": ["ntree", *BreimanOptions.__annotations__],
}
DEFAULTS: dict[str, OptionValues] = {
    "imbalanced": {"ntree": 3000, "method": "rfq", "splitrule": "auc", "fast": False},
    "rfsrc": {"ntree": 500, "splitrule": "gini"},
    "rfsrc_fast": {"ntree": 500, "splitrule": "gini", "fast": True},
    "random_forest": {"ntree": 500, "replace": True},
}
# Values that R accepts, with their replacements.
_VALUE_HINTS = {
    ("na_action", "na.roughfix"): "Fit on na_roughfix(data).",
    ("na_action", "na.random"): 'Use "na.impute", which routes missing values at random.',
    ("na_action", "na.fail"): 'Check data.isna() first, or use "na.omit" or "na.impute".',
    ("na_action", "na.exclude"): 'Use "na.omit": results keep the index of their rows.',
    ("proximity", "hybrid"): 'Use "inbag", "oob" or "all".',
    ("bootstrap", "by.node"): 'Use "by.root", which draws one sample per tree.',
}
_SYNONYMS = {"default": "misclass", "standard": "misclass", "g.mean": "gmean"}


def validate_param(name: str, value: object, schema: Schema | None = None) -> Any:
    """Validate and normalise an option. Without `schema`, checks that need it are skipped."""
    if check := _get_check(name):
        if isinstance(check, _SchemaCheck):
            return value if schema is None else check.check(value, name, schema)
        return check(value, name)
    if isinstance(value, str) and (value_hint := _VALUE_HINTS.get((name, value))):
        raise ValueError(f'{name}="{value}" is not supported. {value_hint}')
    choices = _get_choices(name)
    if choices == [False, True]:
        return check_bool(value, name)
    if not choices:
        return value
    choice = match_option(value, name, choices)
    return _SYNONYMS.get(str(choice), choice) if name == "perf_type" else choice


@cache
def _get_check(name: str) -> Any:
    hint = OPTION_TYPES[name]
    return hint.__metadata__[0] if get_origin(hint) is Annotated else None


@cache
def _get_choices(name: str) -> list[object]:
    hint = OPTION_TYPES[name]
    parts = [hint] if hint is bool or get_origin(hint) is Literal else get_args(hint)
    literals = [
        choice for part in parts if get_origin(part) is Literal for choice in get_args(part)
    ]
    return [*[False, True] * (parts[0] is bool), *literals]


def check_option_names(function: str, names: Collection[str], accepted: Collection[str]) -> None:
    """Raise TypeError for a name not in `accepted`, naming the function that has it, if any."""
    for name in names:
        owners = [owner for owner, options in ACCEPTED_OPTIONS.items() if name in options]
        if owners and name not in accepted:
            raise TypeError(f"{function}() has no option {name!r}. It belongs to {owners[0]}.")
    check_keyword_names(function, names, accepted)


def check_perf_type(perf_type: str, schema: Schema) -> None:
    if perf_type == "gmean" and len(schema.classes) != 2:
        raise ValueError('perf_type="gmean" needs two classes. Use "misclass" or "brier".')


def resolve_importance_kind(importance: object, metric: str, breiman: bool) -> str | None:
    """Return the kind of importance that the option `importance` requests, or None."""
    kind = importance is not None and validate_param("importance", importance)
    if not kind or kind == "none":
        return None
    if metric == "none":
        raise ValueError('Importance needs an error measure: give a perf_type other than "none".')
    if kind is True:
        return "breiman" if breiman else "permute"
    return str(kind)


@dataclass(frozen=True)
class Settings:
    """The resolved options of a fit, as JSON types and tuples. Fields are named as the options."""

    function: str  # "imbalanced", "rfsrc", "rfsrc_fast" or "random_forest"
    call: str
    ntree: int
    seed: int | None  # None after `combine`, as no one seed then grows the trees.
    mtry: int
    nsplit: int
    perf_type: str  # "gmean", "misclass", "brier" or "none"
    block_size: int  # May exceed `ntree`, so that it stays valid when trees are added.
    method: str = "standard"
    splitrule: str = "gini"
    nodesize: int = 1
    nodedepth: int | None = None
    maxnodes: int | None = None
    xvar_wt: tuple[float, ...] | None = None
    always_split: tuple[bool, ...] | None = None
    classwt: tuple[float, ...] | None = None
    cutoff: tuple[float, ...] | None = None
    bootstrap: str = "by.root"
    samptype: str = "swor"
    sampsize: tuple[int, ...] | None = None  # One size, or one for each stratum.
    ratio: float | None = None
    fast: bool = False
    na_action: str = "na.omit"
    group_column: str | None = None
    # "checked", "ignored" (groups=False), or "unchecked" for a fit from R or from an older file.
    duplicates: str = "unchecked"
    importance: str | None = None  # "permute", "anti", "random" or "breiman"
    local_imp: bool = False
    membership: bool = False
    proximity: str | None = None
    var_used: str | None = None
    shrinkage: float = 0  # Hierarchical shrinkage of leaves toward ancestors, set by `tune`.
    # Which of "importance" (as a kind) and "block_size" the user passed.
    explicit_options: tuple[str, ...] = ()
    root_prior: float = 0  # The class 1 fraction to which `tune` rescales each root, or 0.

    @property
    def has_shrinkage(self) -> bool:
        """Whether leaves vote with other probabilities than their in-bag class fractions."""
        return bool(self.shrinkage or self.root_prior)

    @property
    def breiman(self) -> bool:
        """Whether the trees are randomForest's."""
        return self.function == "random_forest"

    @property
    def rebalanced(self) -> bool:
        """Whether the method sets its own sampling, and needs complete rows."""
        return self.method == "brf" or self.ratio is not None

    def compute_class_weights(self, class_counts: np.ndarray) -> np.ndarray:
        """Return the weight of one row of each class, scaled to a maximum of 1, from `classwt`."""
        if not self.classwt:
            return np.ones(len(class_counts))
        weights = np.divide(self.classwt, np.maximum(class_counts, 1))
        return weights / weights.max()


def get_default_block_size(function: str, importance: str | None) -> int:
    """Return R's number of trees in each block of `err_rate` and of a named kind of importance."""
    if function != "imbalanced" and importance not in (None, "breiman"):
        return 10
    return 1 if function == "random_forest" else MAX_TREES


THRESHOLD_CRITERIA = ("number", "prevalence", "cost", *RATE_NAMES, *SELECTION_METRICS)


@dataclass(frozen=True)
class SearchSpec:
    """The hyperparameter search that chose some of the settings."""

    function: str  # "tune", "tune_rf", or "unknown" for a search that was not recorded.
    ntree: int = 1  # Trees per trial.
    splitrule: tuple[str, ...] = ()
    nsplit: tuple[int, ...] = ()
    mtry: tuple[int, ...] = ()  # For tune_rf, only the starting value.
    nodesize: tuple[int, ...] = ()
    shrinkage: tuple[float, ...] = ()
    step_factor: float = 2.0
    improve: float = 0.0


@dataclass(frozen=True, eq=False)
class Population:
    """The target population of a calibration. By default, that of the training rows."""

    prevalence: float | None = None  # Of the positive class, if it overrides the weighted rows'.
    weights: np.ndarray | None = None  # For the rows of `x`, or else for the training rows.
    x: np.ndarray | None = None  # Encoded calibration rows, disjoint from the training rows.
    y: np.ndarray | None = None  # Their class codes.
    candidate_x: np.ndarray | None = None  # After a selection, `x` for all candidates, if known.

    @property
    def training_weights(self) -> np.ndarray | None:
        return self.weights if self.x is None else None


@dataclass(frozen=True)
class ThresholdCriterion:
    """How the decision threshold is selected."""

    kind: str  # One of THRESHOLD_CRITERIA.
    value: float = 0.0  # The threshold, the target rate, or the cost of a false negative.

    @property
    def uses_scores(self) -> bool:
        return self.kind not in ("number", "prevalence")

    def __str__(self) -> str:
        if self.kind in RATE_NAMES:
            return f"for {RATE_NAMES[self.kind]} {self.value:g}"
        return {
            "number": "as given",
            "prevalence": "the prevalence",
            "cost": f"for a miss that costs {self.value:g} false alarms",
        }.get(self.kind, f"for the best {self.kind}")


@dataclass(frozen=True, eq=False)
class SelectionSpec:
    """The variable selection that chose a fit's predictors, and the candidates that it had."""

    n_variables: int | None  # None for the test against shadows.
    columns: np.ndarray  # int64: the indices of the selected candidates, in ascending order.
    schema: Schema
    x: np.ndarray | None  # The candidates' training rows, unless the data was dropped.
    # The settings that depend on the predictors, as they were for the candidates.
    mtry: int
    xvar_wt: tuple[float, ...] | None
    always_split: tuple[bool, ...] | None
    search: SearchSpec | None
    # float64 (n, classes): uncalibrated probabilities from folds that repeat the selection.
    held_out_proba: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class PipelineSpec:
    """The steps that a refit repeats: selection, search, calibration, then threshold."""

    search: SearchSpec | None = None
    population: Population = field(default_factory=Population)
    criterion: ThresholdCriterion | None = None
    threshold_rows: Population | None = None  # New rows on which `criterion` is applied.
    # The event, if the user named it. A refit always names it, as with classes of about equal size
    # a subset of the rows can have the other class as its minority.
    positive_class: int | None = None
    selection: SelectionSpec | None = None

    def take_rows(self, rows: np.ndarray) -> "PipelineSpec":
        """Return the pipeline for a subset of the training rows."""
        if (weights := self.population.training_weights) is None:
            return self
        return replace(self, population=replace(self.population, weights=weights[rows]))

    def drop_data(self) -> "PipelineSpec":
        rows = self.threshold_rows and Population()  # Still marks where the threshold came from.
        selection = self.selection and replace(self.selection, x=None, held_out_proba=None)
        population = Population(self.population.prevalence)
        return replace(self, population=population, threshold_rows=rows, selection=selection)
