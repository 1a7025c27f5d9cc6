"""Variable selection as a step of a pipeline: from all candidates to the selected, and back."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ..tree import make_keys
from ._base import Ensemble
from ._calibration import InsufficientOobError
from ._fit import get_fit_spec, grow_ensemble
from ._fit_spec import FitSpec
from ._groups import assign_folds, find_groups
from ._params import PipelineSpec, Population, SelectionSpec, Settings
from ._predict import predict_encoded
from ._resampling import Refitter, Resample, run_resamples
from ._shadow_test import ShadowTest, run_shadow_test

_N_INNER_FOLDS, _MAX_INNER_TREES = 5, 500


def take_predictors(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the encoded predictors `columns`, or the intercept if there are none."""
    return x[columns] if len(columns) else np.ones((1, x.shape[1]))


def take_spec_columns(spec: FitSpec, columns: np.ndarray) -> FitSpec:
    """Return the specification for the predictors at the indices `columns`, with the same mtry."""
    settings, indices = spec.settings, columns.tolist()
    weights = tuple(settings.xvar_wt[j] for j in indices) if settings.xvar_wt else ()
    always = tuple(settings.always_split[j] for j in indices) if settings.always_split else ()
    spec = spec.replace_settings(xvar_wt=weights or None, always_split=always or None)
    training = replace(spec.training, x=take_predictors(spec.training.x, columns))
    return replace(spec, schema=spec.schema.take(columns), training=training)


def _get_default_mtry(settings: Settings, p: int) -> int:
    return math.isqrt(p) if settings.breiman else math.ceil(math.sqrt(p))


def _scale_mtry(
    values: tuple[int, ...], settings: Settings, p: int, n_selected: int
) -> tuple[int, ...]:
    """Adapt an `mtry`, or a grid of them, to fewer predictors. A default remains the default."""

    def list_defaults(count: int) -> list[tuple[int, ...]]:
        mtry = _get_default_mtry(settings, count)
        grid = math.ceil(mtry / 2), mtry, 2 * mtry, 4 * mtry
        return [(mtry,), tuple(dict.fromkeys(min(value, count) for value in grid))]

    n_selected = max(n_selected, 1)
    for before, after in zip(list_defaults(p), list_defaults(n_selected), strict=True):
        if sorted(values) == sorted(before):
            return after
    return tuple(dict.fromkeys(min(value, n_selected) for value in values))


def apply_selection(
    spec: FitSpec, pipeline: PipelineSpec, n_variables: int | None
) -> tuple[FitSpec, PipelineSpec, ShadowTest]:
    """Select among the predictors of `spec`, and restrict it and `pipeline` to those selected."""
    test, settings = run_shadow_test(spec, n_variables), spec.settings
    columns, search = test.selected, pipeline.search
    scale = partial(
        _scale_mtry, settings=settings, p=len(spec.schema.names), n_selected=len(columns)
    )

    def restrict_rows(rows: Population) -> Population:
        if rows.x is None:
            return rows
        return replace(rows, x=take_predictors(rows.x, columns), candidate_x=rows.x)

    selection = SelectionSpec(
        n_variables, columns, spec.schema, spec.training.x, settings.mtry, settings.xvar_wt,
        settings.always_split, search,
    )  # fmt: skip
    pipeline = replace(
        pipeline,
        selection=selection,
        search=replace(search, mtry=scale(search.mtry)) if search and len(columns) else None,
        population=restrict_rows(pipeline.population),
        threshold_rows=pipeline.threshold_rows and restrict_rows(pipeline.threshold_rows),
    )
    (mtry,) = scale((settings.mtry,))
    return take_spec_columns(spec, columns).replace_settings(mtry=mtry), pipeline, test


def _restore_spec(spec: FitSpec, selection: SelectionSpec) -> FitSpec:
    assert selection.x is not None
    spec = spec.replace_settings(
        mtry=selection.mtry, xvar_wt=selection.xvar_wt, always_split=selection.always_split
    )
    return replace(spec, schema=selection.schema, training=replace(spec.training, x=selection.x))


def restore_candidates(forest: Ensemble) -> Ensemble:
    """Return `forest` with the rows, settings and pipeline that it had before any selection.

    The result is for refitting only: its trees still refer to the selected predictors.
    """
    pipeline = forest.pipeline
    if (selection := pipeline.selection) is None or forest.training is None:
        return forest

    def restore_rows(rows: Population) -> Population:
        if rows.x is not None and rows.candidate_x is None:
            raise ValueError(
                "Repeating the selection needs every candidate predictor in the newdata of "
                "calibrate and set_threshold. Give them newdata with all those columns."
            )
        return replace(rows, x=rows.candidate_x, candidate_x=None)

    pipeline = replace(
        pipeline,
        selection=None,
        search=selection.search,
        population=restore_rows(pipeline.population),
        threshold_rows=pipeline.threshold_rows and restore_rows(pipeline.threshold_rows),
    )
    spec = _restore_spec(get_fit_spec(forest), selection)
    return replace(
        forest,
        schema=spec.schema,
        settings=spec.settings,
        training=spec.training,
        pipeline=pipeline,
    )


def encode_candidates(forest: Ensemble, frame: pd.DataFrame, rows: np.ndarray) -> np.ndarray | None:
    """Encode all candidates in `rows` of `frame`. None without a selection or their columns."""
    if (selection := forest.pipeline.selection) is None:
        return None
    try:
        return selection.schema.encode(frame).x.take(rows, axis=1)
    except ValueError:  # Only cross-validation needs them, and it reports their absence.
        return None


def add_held_out_proba(forest: Ensemble, is_calibrating: bool = False) -> Ensemble:
    """Cross-validate a selected forest, if its calibration or threshold needs held-out rows.

    OOB predictions would not do: their rows selected the predictors, so they separate the classes
    too well. The folds repeat the selection, and keep any tuned settings.
    """
    pipeline, selection = forest.pipeline, forest.pipeline.selection
    is_needed = is_calibrating and pipeline.population.x is None
    is_needed |= forest.has_selected_threshold and not pipeline.threshold_rows
    if not (is_needed and selection and len(selection.columns) and forest.training):
        return forest
    if selection.held_out_proba is not None:
        return forest
    groups, spec = find_groups(forest.rows), _restore_spec(get_fit_spec(forest), selection)
    assert spec.settings.seed is not None
    fold_seed, *seeds = make_keys(spec.settings.seed, 1 + _N_INNER_FOLDS, 2**32).tolist()
    folds, refitter = (
        assign_folds(groups, _N_INNER_FOLDS, fold_seed),
        Refitter(spec, False, pipeline),
    )
    resamples = [
        Resample(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold), seeds[fold])
        for fold in np.unique(folds)
    ]
    if not all(refitter.can_refit(resample.train) for resample in resamples):
        raise InsufficientOobError(
            "After select_variables, calibration and threshold selection use cross-validation, "
            f"but a class has too few {groups.name} for that. Give them newdata."
        )
    tuned_mtry = forest.settings.mtry if pipeline.search else None
    fit = partial(_fit_inner_fold, refitter, selection.n_variables, tuned_mtry)
    parts = run_resamples(
        resamples, fit, partial(_predict_inner_fold, spec.training.x), spec.workers, "Inner folds"
    )
    proba = np.empty((forest.n, len(forest.classes)))
    proba[np.concatenate([resample.test for resample in resamples])] = np.concatenate(parts)
    selection = replace(selection, held_out_proba=proba.clip(0, 1))
    return replace(forest, pipeline=replace(pipeline, selection=selection))


def _fit_inner_fold(
    refitter: Refitter, n_variables: int | None, mtry: int | None, resample: Resample
) -> Ensemble:
    spec = refitter.make_spec(resample.train, resample.seed, _MAX_INNER_TREES)
    spec = replace(spec, workers=replace(spec.workers, progress=False))
    spec, pipeline, _ = apply_selection(spec, PipelineSpec(), n_variables)
    if mtry:
        spec = spec.replace_settings(mtry=min(mtry, len(spec.schema.names)))
    return replace(grow_ensemble(spec, compute_votes=False), pipeline=pipeline)


def _predict_inner_fold(x: np.ndarray, forest: Ensemble, resample: Resample) -> np.ndarray:
    return predict_encoded(forest, take_fold_rows(forest, x, resample.test)).probabilities


def take_fold_rows(forest: Ensemble, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `rows` of the candidates `x`, with only the predictors that `forest` uses."""
    x, selection = x.take(rows, axis=1), forest.pipeline.selection
    return take_predictors(x, selection.columns) if selection else x
