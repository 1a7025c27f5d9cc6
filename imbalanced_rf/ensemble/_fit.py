"""Growing an ensemble from a `FitSpec`."""

from dataclasses import replace

import numpy as np

from ..tree import (
    SPLIT_RULES,
    Decision,
    ForestSpec,
    TreeParams,
    Trees,
    VoteSums,
    grow_forest,
    make_keys,
    pack_trees,
    shrink_leaves,
    sum_votes,
    take_trees,
    unpack_trees,
)
from ..utils._messages import emit_warning
from ._attributes import (
    VimpMethod,
    check_matrix_memory,
    check_tree_frame_memory,
    compute_importance,
)
from ._base import Ensemble, make_decision, make_missing_component_error
from ._fit_spec import FitSpec
from ._params import Settings
from ._sampling import (
    compute_inbag_prevalence,
    describe_sampler,
    get_fast_sample_size,
    make_sampler,
)
from ._training_data import TrainingData

_NO_LIMIT = 2**30
_PREVALENCE_OFFSET = 1e-7


def get_fit_spec(forest: Ensemble) -> FitSpec:
    """Return the specification that grows `forest` again."""
    settings = forest.settings
    if unknown := forest.r_metadata and forest.r_metadata.unknown_settings:
        needed = f"the fit's {' and '.join(unknown)}, to grow trees like its own"
        raise make_missing_component_error(needed, "Fit it again here, from its data.")
    if settings.seed is None:  # A combined forest has no seed, so derive one from the tree keys.
        settings = replace(settings, seed=int(np.bitwise_xor.reduce(forest.trees.keys)))
    return FitSpec(forest.schema, settings, forest.rows, forest.n_input_rows, forest.workers)


def grow_ensemble(
    spec: FitSpec, first_tree: int = 0, keys: np.ndarray | None = None, compute_votes: bool = True
) -> Ensemble:
    """Grow the trees of the seed from index `first_tree` on, or the trees of `keys`.

    Without `compute_votes` the ensemble can predict, but has no results for its training rows.
    """
    if keys is not None:
        spec = spec.replace_settings(ntree=len(keys))
    schema, settings, training = spec.schema, spec.settings, spec.training
    if training.y is None:
        counts = np.full(2, len(training.index))
    else:
        counts = np.bincount(training.y, minlength=len(schema.classes))
    decision = make_decision(counts, settings.cutoff)
    sampler = make_sampler(settings, training, decision.positive_class)
    assert settings.seed is not None
    needs_traversal = settings.has_shrinkage or schema.is_intercept_only
    forest_spec = ForestSpec(
        params=_make_tree_params(settings, counts),
        sampler=sampler,
        keys=make_keys(settings.seed, settings.ntree, first_tree) if keys is None else keys,
        reference_class=decision.reference_class,
        has_shrinkage=settings.has_shrinkage,
        fast_sample_size=get_fast_sample_size(settings, training),
        compute_oob_votes=compute_votes and not needs_traversal,
    )
    trees, votes = grow_forest(training.x, schema.n_levels, training.y, forest_spec, spec.workers)
    if schema.is_intercept_only:
        trees = _set_leaves_to_prevalence(trees, training, decision)
    elif settings.has_shrinkage:
        trees = shrink_leaves(trees, settings.shrinkage, spec.workers, settings.root_prior)
    sampling = describe_sampler(sampler)
    threshold = decision.threshold if len(counts) == 2 else None
    if settings.method == "rfq":
        threshold = float(counts[decision.positive_class] / counts.sum())
        if spec.weighted_threshold and training.case_wt is not None:
            threshold = compute_inbag_prevalence(sampler, training, decision.positive_class)
    forest = Ensemble(
        schema, settings, trees, counts, spec.n_input_rows, sampling, training, votes, threshold,
        workers=spec.workers,
    )  # fmt: skip
    if not compute_votes:
        return replace(forest, votes=None)
    return recompute_votes(forest) if needs_traversal else forest


def _set_leaves_to_prevalence(trees: Trees, training: TrainingData, decision: Decision) -> Trees:
    """Make trees without splits predict the prevalence, and not the fractions in their samples."""
    nodes = unpack_trees(trees)
    proba = np.array([training.compute_prevalence(k) for k in range(trees.n_classes)])
    # A probability equal to the RFQ threshold would label every row minority.
    proba *= 1 - _PREVALENCE_OFFSET
    proba[decision.reference_class] += _PREVALENCE_OFFSET
    return pack_trees(nodes._replace(value=np.tile(proba, (len(nodes.value), 1))))


def recompute_votes(forest: Ensemble) -> Ensemble:
    """Sum the votes by traversal, for leaves that changed after growing."""
    args = (forest.table, forest.trees, forest.decision.reference_class, forest.workers)
    oob_sums, n_trees = sum_votes(*args, forest.sampler)
    return replace(forest, votes=VoteSums(sum_votes(*args)[0] - oob_sums, oob_sums, n_trees))


def select_trees(forest: Ensemble, indices: np.ndarray) -> Ensemble:
    """Keep the trees at `indices`, with the same threshold and calibration."""
    training = forest.training
    if training and training.samp is not None:
        training = replace(training, samp=training.samp[indices])
    return replace(
        forest,
        settings=replace(forest.settings, ntree=len(indices)),
        trees=take_trees(forest.trees, indices),
        training=training,
        votes=None,
        vimp=None,
        r_metadata=forest.r_metadata and forest.r_metadata.take_trees(indices),
    )


def drop_trees_and_rows(forest: Ensemble) -> Ensemble:
    """Keep only the schema, settings and decision rule, for the pickle of a result."""
    arrays = {name: array[:0] for name, array in forest.trees._asdict().items() if np.ndim(array)}
    forest = replace(forest, trees=forest.trees._replace(**arrays), training=None, votes=None)
    forest = replace(forest, test=None, vimp=None, r_metadata=None, cached_metrics=None)
    return replace(forest, pipeline=forest.pipeline.drop_data())


def finalize_ensemble(forest: Ensemble) -> Ensemble:
    """Compute any importance that the settings request, and warn of rows never out of bag."""
    unscored = forest.oob_times == 0
    if unscored.any() and forest.settings.bootstrap != "none" and forest.schema.outcome:
        counts = np.bincount(forest.class_codes[unscored], minlength=len(forest.classes))
        cause, hint = "were", "Grow more trees, draw smaller samples, or score on other data."
        if forest.rows.duplicates is not None:
            cause = "were, or had a duplicate,"
            hint = "Score them with cross_validate, or fit the rows as they were before copying."
        emit_warning(
            f"{unscored.sum():,} rows ({forest.format_class_counts(counts)}) {cause} in the bag "
            f"of every tree, so they have no out-of-bag prediction. {hint}"
        )
    settings, kind = forest.settings, forest.settings.importance
    if kind is None:
        return forest
    block_size = settings.block_size
    if "importance" not in settings.explicit_options and not forest.r_metadata:
        block_size = block_size if "block_size" in settings.explicit_options else 1
    method = VimpMethod(kind, settings.perf_type, block_size, settings.local_imp)
    return replace(forest, vimp=compute_importance(forest, method))


def check_output_memory(settings: Settings, n: int) -> None:
    if settings.membership:
        check_tree_frame_memory(n, settings.ntree, "membership")
    if settings.proximity:
        check_matrix_memory(n, n)


def _make_tree_params(settings: Settings, class_counts: np.ndarray) -> TreeParams:
    column_weights = np.empty(0)
    if settings.xvar_wt and np.ptp(settings.xvar_wt):
        column_weights = np.divide(settings.xvar_wt, max(settings.xvar_wt))
    nodesize = min(settings.nodesize, _NO_LIMIT)
    return TreeParams(
        split_rule=SPLIT_RULES[settings.splitrule],
        mtry=settings.mtry,
        nsplit=min(settings.nsplit, _NO_LIMIT),
        min_node_size=2 if settings.breiman else 2 * nodesize,
        min_distinct_rows=nodesize + 1 if settings.breiman else 2,
        max_depth=_NO_LIMIT if settings.nodedepth is None else min(settings.nodedepth, _NO_LIMIT),
        max_leaves=min(settings.maxnodes or 0, _NO_LIMIT),
        breiman=settings.breiman,
        class_weights=settings.compute_class_weights(class_counts),
        column_weights=column_weights,
        always_split=np.flatnonzero(settings.always_split or ()),
    )
