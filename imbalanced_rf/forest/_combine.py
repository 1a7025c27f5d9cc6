"""Adding trees to a forest, and joining forests."""

from dataclasses import fields, replace

import numpy as np

from ..ensemble._base import Ensemble, RModelMetadata, compress_counts
from ..ensemble._calibration import apply_threshold_criterion, calibrate_ensemble
from ..ensemble._fit import check_output_memory, finalize_ensemble, get_fit_spec, grow_ensemble
from ..ensemble._params import OptionValues, Settings
from ..ensemble._sampling import describe_sampler, make_fixed_sampler
from ..ensemble._selection import add_held_out_proba
from ..tree import MAX_TREES, VoteSums, join_trees
from ..utils._param_validation import check_integer
from ._forest import Fit, Forest, get_ensemble, make_forest, unwrap_fit

_OPTIONAL_RESULTS = ("local_imp", "membership", "proximity", "var_used")
# The settings that change neither how a tree grows nor how the forest decides.
_IGNORED_SETTINGS = {
    "call",
    "ntree",
    "seed",
    "perf_type",
    "block_size",
    "importance",
    "explicit_options",
    "duplicates",
    *_OPTIONAL_RESULTS,
}
_MAX_CALL_LENGTH = 200


def grow(fit: Fit, how_many: int, *, n_jobs: int | None = None) -> Forest:
    """Add trees to a forest.

    Parameters
    ----------
    fit : Forest
    how_many : int
    n_jobs : int, optional

    Returns
    -------
    Forest
        A new fit: the one that the same seed gives with ``ntree + how_many`` trees. Its
        out-of-bag results, importance and proximities cover them all.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=50)
    >>> irf.grow(fit, 25).ntree
    75
    """
    forest = get_ensemble(fit, n_jobs)
    count = check_integer(how_many, "how_many", 1)
    if forest.rows.samp is not None:
        raise ValueError(
            'A fit with bootstrap="by.user" has no samples for further trees. '
            "Fit again with another samp and seed, and use combine."
        )
    settings = _extend_settings(
        forest, forest.ntree + count, f"grow({forest.settings.call}, {count})"
    )
    check_output_memory(settings, forest.n)
    spec = get_fit_spec(forest).replace_settings(ntree=count)
    return _merge_ensembles([forest, grow_ensemble(spec, first_tree=forest.ntree)], settings)


def combine(*fits: Fit) -> Forest:
    """Join forests that were grown on the same data with the same settings, but other seeds.

    Parameters
    ----------
    *fits : Forest

    Returns
    -------
    Forest
        Its out-of-bag results cover all the trees, as do its importance and proximities if any
        of the fits has them. Its ``seed`` is None, as no one seed grows these trees.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fits = [irf.random_forest("status ~ .", irf.load_breast(), 50, seed=s) for s in (1, 2)]
    >>> irf.combine(*fits).ntree
    100
    """
    if not fits:
        raise TypeError("combine needs the fits to join, as in combine(first, second).")
    first, *others = forests = list(map(get_ensemble, fits))
    if not others:
        return unwrap_fit(fits[0])
    for forest in forests:
        get_fit_spec(forest)  # Settings that R's file does not give cannot be compared.
    for number, other in enumerate(others, start=2):
        if difference := _find_difference(first, other):
            raise ValueError(
                f"Fits 1 and {number} differ in {difference}. Only forests grown on the same data "
                "with the same settings can be combined."
            )
    keys = np.concatenate([forest.trees.keys for forest in forests])
    if n_duplicates := len(keys) - len(np.unique(keys)):
        raise ValueError(
            f"{n_duplicates:,} trees occur in more than one of the fits, which were grown from one "
            "seed. Give each fit its own seed, or add trees with grow."
        )
    template = next((forest for forest in forests if forest.vimp), first)
    settings = _extend_settings(template, len(keys), f"combine({first.settings.call}, ...)")
    requested: OptionValues = {
        name: value
        for forest in reversed(forests)
        for name in _OPTIONAL_RESULTS
        if (value := getattr(forest.settings, name))
    }
    settings = replace(settings, seed=None, **requested)
    check_output_memory(settings, first.n)
    return _merge_ensembles(forests, settings)


def _extend_settings(forest: Ensemble, ntree: int, call: str) -> Settings:
    settings = forest.settings
    check_integer(ntree, "The total number of trees", 1, MAX_TREES)
    if len(call) > _MAX_CALL_LENGTH:
        call = f"{settings.function}(...), with trees added"
    return replace(settings, call=call, ntree=ntree)


def _find_difference(first: Ensemble, other: Ensemble) -> str | None:
    """Describe the first difference that prevents combining two forests, or return None."""
    if replace(first.schema, formula="") != replace(other.schema, formula=""):
        return "their variables or levels"
    for name in (field.name for field in fields(Settings) if field.name not in _IGNORED_SETTINGS):
        value, other_value = getattr(first.settings, name), getattr(other.settings, name)
        if value != other_value:
            return (
                name
                if tuple in (type(value), type(other_value))
                else f"{name} ({value} and {other_value})"
            )
    if not _has_same_selection(first, other):
        return "their variable selection (use select_variables after combine)"
    if first.positive_class != other.positive_class:
        return "their event (give positive= after combine)"
    if first.pipeline.criterion != other.pipeline.criterion:
        return "their threshold criterion (use set_threshold after combine)"
    value, other_value = (vars(forest.pipeline.population).values() for forest in (first, other))
    if not all(map(_is_equal, value, other_value)):
        return "the population that they are calibrated for (use calibrate after combine)"
    a, b = first.rows, other.rows
    same_values = np.array_equal(a.x, b.x, equal_nan=True)
    if not (same_values and np.array_equal(first.class_codes, other.class_codes)):
        return "their training rows"
    if not a.index.equals(b.index):
        return "the index of their training rows"
    row_options = ("groups", "strata", "case_wt", "duplicates")
    return next((n for n in row_options if not np.array_equal(getattr(a, n), getattr(b, n))), None)


def _has_same_selection(first: Ensemble, other: Ensemble) -> bool:
    a, b = first.pipeline.selection, other.pipeline.selection
    if a is None or b is None:
        return a is b
    return (a.n_variables, a.schema.names) == (b.n_variables, b.schema.names) and _is_equal(
        a.x, b.x
    )


def _is_equal(a: np.ndarray | float | None, b: np.ndarray | float | None) -> bool:
    return a is b if a is None or b is None else np.array_equal(a, b, equal_nan=True)


def _merge_ensembles(fits: list[Ensemble], settings: Settings) -> Forest:
    first = fits[0]
    votes = [forest.votes for forest in fits if forest.votes]
    merged = replace(
        first,
        settings=settings,
        trees=join_trees([forest.trees for forest in fits]),
        votes=VoteSums(*(sum(rest, start) for start, *rest in zip(*votes, strict=True))),
        vimp=None,
        pipeline=next((each.pipeline for each in fits if each.pipeline.search), first.pipeline),
    )
    if samples := [forest.rows.samp for forest in fits if forest.rows.samp is not None]:
        merged = replace(merged, training=replace(first.rows, samp=np.concatenate(samples)))
        merged = replace(
            merged, sampling=describe_sampler(make_fixed_sampler(np.concatenate(samples)))
        )
    if metadata := next((forest.r_metadata for forest in fits if forest.r_metadata), None):
        inbag = None
        if all(forest.has_inbag for forest in fits):
            inbag_counts = [each.sampler.draw(each.trees.keys, range(each.ntree)) for each in fits]
            inbag = compress_counts(np.concatenate(inbag_counts).clip(0))
        settings = replace(merged.settings, membership=settings.membership and inbag is not None)
        all_rows = any(forest.r_metadata.counts_all_rows for forest in fits if forest.r_metadata)
        metadata = RModelMetadata(metadata.package, (), inbag, all_rows)
        merged = replace(merged, settings=settings, r_metadata=metadata)
    is_calibrated = any(forest.calibration for forest in fits)
    merged = add_held_out_proba(merged, is_calibrated)
    return make_forest(
        finalize_ensemble(
            apply_threshold_criterion(calibrate_ensemble(merged) if is_calibrated else merged)
        )
    )
