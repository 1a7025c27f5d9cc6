"""Validates a loaded ensemble.

Kernels do no bounds checks, so only these checks stop a damaged file from corrupting memory.
"""

import numpy as np
from numpy.typing import DTypeLike

from ..ensemble import _params
from ..ensemble._base import Ensemble, RModelMetadata
from ..ensemble._params import Population, SearchSpec, SelectionSpec, Settings
from ..ensemble._training_data import TrainingData
from ..preprocessing import CATEGORICAL_KINDS, Schema
from ..tree import MAX_ROWS, MAX_TREES, VOTE_SCALE, check_trees, compute_sample_sizes
from ..utils._param_validation import (
    check_condition,
    check_stored_array,
    is_in_range,
    is_integer_in_range,
)

_FLOAT_MAX = float(np.finfo(float).max)


def check_forest(forest: Ensemble) -> None:
    """Raise ValueError unless the components of `forest` are valid and mutually consistent."""
    schema, k = forest.schema, len(forest.classes)
    check_bounded_array(forest.class_counts, "class_counts", np.int64, (k,), MAX_ROWS, min_value=1)
    max_rows = min(forest.n_input_rows, MAX_ROWS)
    check_condition(forest.n <= max_rows, f"it has {forest.n} rows, expected at most {max_rows}")
    _check_settings(forest.settings, schema, k)
    check_trees(forest.trees, forest.ntree, schema.n_levels, k)
    threshold = forest.threshold
    is_valid = k != 2 if threshold is None else k == 2 and 0 <= threshold <= 1
    check_condition(is_valid, f"threshold={threshold} is invalid for {k} classes")
    if (calibration := forest.calibration) is not None:
        is_valid = k == 2 and len(calibration) == 3 and calibration[2] >= 0
        check_condition(is_valid, f"calibration={calibration} is invalid for {k} classes")
    if (test := forest.test) is not None:
        check_predictors(test.x, schema, len(test.index), unseen=True)
        if test.y is not None:
            max_class = len(schema.classes) - 1
            check_bounded_array(test.y, "y", np.int32, (len(test.index),), max_class, min_value=-1)
    if forest.r_metadata is not None:
        _check_r_metadata(forest, forest.r_metadata)
    if forest.training is not None:
        _check_training_data(forest, forest.training)
        _check_sampling(forest, forest.training)
        _check_votes(forest)
    _check_pipeline(forest)
    if forest.pipeline.selection is not None:
        _check_selection(forest, forest.pipeline.selection)
    for population in filter(None, [forest.pipeline.population, forest.pipeline.threshold_rows]):
        _check_population(forest, population)


def check_bounded_array(
    array: object,
    name: str,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    max_value: float,
    min_value: float = 0,
) -> np.ndarray:
    """Return `array` if it has this dtype and shape, and values in [min_value, max_value]."""
    array = check_stored_array(array, name, dtype, shape)
    message = f"the array {name!r} is outside [{min_value}, {max_value}]"
    check_condition(is_in_range(array, min_value, max_value), message)
    return array


def check_predictors(x: np.ndarray, schema: Schema, n: int, unseen: bool = False) -> None:
    """Check `n` encoded rows. With `unseen`, allow the code of levels not seen in training."""
    check_stored_array(x, "x", np.float64, (len(schema.names), n))
    for j, variable in schema.variables.items():
        if variable.kind in CATEGORICAL_KINDS:
            max_code = len(variable.levels) if unseen else len(variable.levels) - 1
            is_valid = is_integer_in_range(x[j][~np.isnan(x[j])], 0, max_code)
            check_condition(is_valid, f"a row has no known level of {variable.name!r}")


def _is_valid_option(name: str, value: object, schema: Schema) -> bool:
    """Return whether the validator of the option `name` returns `value` unchanged."""
    if (
        name not in _params.OPTION_TYPES
        or value is None
        or (name, value) == ("importance", "breiman")
    ):
        return True
    try:
        return bool(_params.validate_param(name, value, schema) == value)
    except (ValueError, TypeError):
        return False


def _check_settings(settings: Settings, schema: Schema, k: int) -> None:
    sizes = settings.sampsize
    valid = {name: _is_valid_option(name, value, schema) for name, value in vars(settings).items()}
    valid["function"] = settings.function in _params.ACCEPTED_OPTIONS
    valid["duplicates"] = settings.duplicates in ("checked", "ignored", "unchecked")
    valid["importance"] &= settings.importance != "none"
    valid["nsplit"] &= settings.splitrule != "random" or settings.nsplit == 1
    valid["sampsize"] = sizes is None or (1 <= sum(sizes) <= MAX_ROWS and min(sizes) >= 0)
    valid["shrinkage"] = settings.shrinkage == 0 or (settings.shrinkage > 0 and k == 2)
    valid["root_prior"] = settings.root_prior == 0 or (0 < settings.root_prior < 1 and k == 2)
    for name, is_valid in valid.items():
        check_condition(is_valid, f"the setting {name!r} is out of range")
    if settings.method != "standard" or settings.ratio is not None:
        check_condition(len(schema.classes) == 2, "'method' or 'ratio' needs 2 classes")


def _check_pipeline(forest: Ensemble) -> None:
    schema, n_classes = forest.schema, len(forest.schema.classes)
    is_valid = forest.pipeline.positive_class in (None, *range(n_classes))
    check_condition(is_valid, "positive_class is not a class")
    if criterion := forest.pipeline.criterion:
        max_value = np.inf if criterion.kind == "cost" else 1
        is_valid = (
            criterion.kind in _params.THRESHOLD_CRITERIA and 0 <= criterion.value <= max_value
        )
        is_applicable = n_classes == 2 or (n_classes and criterion.kind == "prevalence")
        check_condition(is_valid and is_applicable, f"{criterion} is invalid")
    if search := forest.pipeline.search:
        check_condition(_is_valid_search(search, schema), "the search settings are out of range")


def _check_selection(forest: Ensemble, selection: SelectionSpec) -> None:
    schema, p = selection.schema, len(selection.schema.names)
    columns = check_bounded_array(selection.columns, "columns", np.int64, (None,), p - 1)
    is_valid = schema.take(columns) == forest.schema and selection.n_variables in (
        None,
        len(columns),
    )
    check_condition(is_valid and selection.n_variables != 0, "the selection has other predictors")
    for name in "mtry", "xvar_wt", "always_split":
        is_valid = _is_valid_option(name, getattr(selection, name), schema)
        check_condition(is_valid, f"the selection's {name!r} is out of range")
    is_valid = selection.search is None or _is_valid_search(selection.search, schema)
    check_condition(is_valid, "the selection's search settings are out of range")
    if forest.training is not None:
        check_predictors(check_stored_array(selection.x, "x", float, (p, None)), schema, forest.n)
    if selection.held_out_proba is not None:
        shape = forest.n, len(forest.classes)
        check_bounded_array(selection.held_out_proba, "held_out_proba", np.float64, shape, 1)
    for rows in filter(None, [forest.pipeline.population, forest.pipeline.threshold_rows]):
        if rows.candidate_x is not None:
            y = check_stored_array(rows.y, "y", np.int32, (None,))
            check_predictors(rows.candidate_x, schema, len(y), unseen=True)


def _is_valid_search(search: SearchSpec, schema: Schema) -> bool:
    grid = {name: values for name, values in vars(search).items() if isinstance(values, tuple)}
    required = {"tune": list(grid), "tune_rf": ["mtry"], "unknown": []}.get(search.function)
    return (
        required is not None
        and all(grid[name] for name in required)
        and all(_is_valid_option(name, value, schema) for name in grid for value in grid[name])
        and _is_valid_option("ntree", search.ntree, schema)
        and min(search.shrinkage, default=0) >= 0
        and search.step_factor > 1
        and (search.function != "tune" or len(schema.classes) == 2)
    )


def _check_population(forest: Ensemble, population: Population) -> None:
    for prevalence in forest.prevalence, population.prevalence:
        is_valid = prevalence is None or (bool(forest.calibration) and 0 < prevalence < 1)
        check_condition(is_valid, f"prevalence={prevalence} is invalid")
    y = forest.training.y if forest.training else None
    if population.x is not None or population.y is not None:
        y = check_bounded_array(
            population.y, "y", np.int32, (None,), len(forest.schema.classes) - 1
        )
        x = check_stored_array(population.x, "x", np.float64, (None, len(y)))
        check_predictors(x, forest.schema, len(y), unseen=True)
        check_condition(np.array_equal(np.unique(y), [0, 1]), "the calibration rows lack a class")
    if population.weights is not None:
        y = check_stored_array(y, "y", np.int32, (None,))
        weights = check_bounded_array(population.weights, "weights", float, y.shape, _FLOAT_MAX)
        check_condition(np.bincount(y, weights).all(), "a class has no calibration weight")


def _check_r_metadata(forest: Ensemble, metadata: RModelMetadata) -> None:
    n, k = forest.n, len(forest.classes)
    check_condition(forest.schema.outcome is not None, "a forest from R has no response")
    if (inbag := metadata.inbag) is not None:
        check_stored_array(inbag, "inbag", inbag.dtype, (forest.ntree, n))
        is_unsigned = inbag.dtype in (np.uint8, np.uint16, np.uint32)
        is_valid = is_unsigned and is_in_range(inbag.sum(axis=1), 0, MAX_ROWS)
        check_condition(is_valid, "the array 'inbag' is out of range")
    if metadata.gini is not None:
        check_stored_array(metadata.gini, "gini", np.float64, (len(forest.schema.names),))
    if metadata.labels_oob is not None:
        check_bounded_array(metadata.labels_oob, "labels_oob", np.int32, (n,), k - 1, min_value=-1)
    if metadata.err_rate is not None:
        ntrees = check_stored_array(metadata.err_rate, "err_rate", np.float64, (None, k + 2))[:, 0]
        check_condition(
            is_integer_in_range(ntrees, 1, MAX_TREES), "'err_rate' has an invalid ntree"
        )


def _check_training_data(forest: Ensemble, data: TrainingData) -> None:
    n, class_counts = forest.n, forest.class_counts
    if forest.r_metadata is None or forest.has_predictors:
        check_predictors(data.x, forest.schema, n)
    else:
        check_stored_array(data.x, "x", np.float64, (0, n))
    check_condition(len(data.index) == n, f"the row index has the wrong length, expected {n}")
    if data.kept is not None:
        check_bounded_array(data.kept, "kept", np.int64, (n,), forest.n_input_rows - 1)
    if forest.schema.outcome is None:
        supervised = data.y, data.groups, data.strata, data.case_wt, data.samp
        is_valid = all(array is None for array in supervised) and class_counts[1] == n
        check_condition(is_valid, "an unsupervised forest has the arrays of a supervised one")
    else:
        y = check_bounded_array(data.y, "y", np.int32, (n,), len(class_counts) - 1)
        is_valid = np.array_equal(np.bincount(y), class_counts)
        check_condition(is_valid, "the response does not match 'class_counts'")


def _check_sampling(forest: Ensemble, data: TrainingData) -> None:
    n, settings = forest.n, forest.settings
    for name, codes in (
        ("groups", data.groups),
        ("strata", data.strata),
        ("duplicates", data.duplicates),
    ):
        if codes is not None:
            check_bounded_array(codes, name, np.int64, (n,), n - 1)
            check_condition(np.bincount(codes).all(), f"the codes of {name!r} are not consecutive")
    has_pairs = data.duplicates is None or (data.y is not None and data.duplicates.max() + 1 < n)
    check_condition(has_pairs, "'duplicates' marks no duplicate")
    n_strata = len(forest.schema.classes) if data.strata is None else data.strata.max() + 1
    n_sizes = len(settings.sampsize) if settings.sampsize else 1
    check_condition(n_sizes in (1, n_strata), "sampsize does not match the strata")
    if data.case_wt is not None:
        check_bounded_array(data.case_wt, "case_wt", np.float64, (n,), _FLOAT_MAX)
        is_valid = data.case_wt.any() and data.strata is None and n_sizes == 1
        check_condition(is_valid, "'case_wt' is all zero, or is combined with strata")
    is_consistent = (data.samp is not None) == (settings.bootstrap == "by.user")
    check_condition(is_consistent, f"'samp' does not match bootstrap={settings.bootstrap!r}")
    if data.samp is not None:
        check_bounded_array(data.samp, "samp", np.int32, (forest.ntree, n), MAX_ROWS)
        sizes = data.samp.sum(axis=1, dtype=np.int64)
        check_condition(is_in_range(sizes, 1, MAX_ROWS), "a sample size in 'samp' is out of range")
    if not forest.r_metadata:  # The samples of a model from R are never regenerated.
        # Building the sampler checks each size against its stratum. The tolerance is for float32.
        max_draws = compute_sample_sizes(forest.trees).max() * (1 + 1e-6)
        n_draws = forest.sampler.sizes[forest.sampler.replace].sum()
        check_condition(n_draws <= max_draws, "sampsize exceeds the sample size of the trees")


def _check_votes(forest: Ensemble) -> None:
    if (votes := forest.votes) is None:
        raise ValueError("it has training data but no votes")
    n, ntree = forest.n, forest.ntree
    n_oob = check_bounded_array(votes.n_out_of_bag, "n_out_of_bag", np.int32, (n,), ntree)
    for vote_sums, n_trees in (votes.in_bag, ntree - n_oob), (votes.out_of_bag, n_oob):
        remaining = n_trees.astype(np.int64) * VOTE_SCALE
        for sums in check_stored_array(vote_sums, "votes", np.int64, (len(forest.classes), n)):
            is_valid = sums.min() >= 0 and (sums <= remaining).all()
            check_condition(is_valid, "a row's votes are out of range")
            remaining -= sums
