"""`read_r_forest`: conversion of a fit that R saved to a `Forest`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike

import numpy as np
import pandas as pd

from ...ensemble._base import CLASS_COUNTS, Ensemble, Vimp, make_decision
from ...ensemble._duplicates import find_duplicates
from ...ensemble._oob_metrics import CachedMetrics, make_error_columns
from ...ensemble._sampling import describe_sampler, make_sampler
from ...ensemble._training_data import TrainingData
from ...forest._forest import Forest
from ...persistence._serialization import PARSE_ERRORS, as_path
from ...persistence._validation import check_forest, check_predictors
from ...preprocessing import TableLike, as_frame
from ...tree import MAX_TREES, Trees, VoteSums
from ...utils._messages import emit_warning, format_list, suggest_name
from ...utils._param_validation import check_condition
from ._base import IMPUTATION, DataMismatchError, RFit, make_trees
from ._random_forest import read_random_forest
from ._rds import RFileError, RObject, read_objects
from ._rfsrc import read_rfsrc
from ._text_order import find_text_order
from ._training_data import (
    compute_leaf_counts,
    count_votes,
    make_mismatch_error,
    match_rows,
    restore_headers,
    restore_kinds,
)
from ._wrappers import get_inner_fit, is_inner_fit, read_wrapper

_SAMPLING_SETTINGS = {"weights", "samptype", "strata", "sampsize", IMPUTATION}
# A class with over this fraction of duplicated rows was oversampled.
_MAX_DUPLICATE_FRACTION = 0.5
_INNER_FIT_ERROR = (
    "holds the model inside a caret or tidymodels fit, whose columns may be scaled or dummy-coded. "
    "Save the whole train object or workflow in R. Or give data=, the rows and columns that this "
    "model was grown on."
)


def read_r_forest(
    path: str | PathLike[str], data: TableLike | None = None, *, name: str | None = None
) -> Forest:
    """Read a classification forest that R's ``rfsrc``, ``imbalanced`` or ``randomForest`` grew.

    A randomForest fit may be inside caret's ``train``, a parsnip fit or a workflow. It then takes
    the user's own columns. Reading needs no R, and runs no code from the file.

    Parameters
    ----------
    path : str or path
        A file from ``saveRDS`` or ``save``.
    data : DataFrame, optional
        The training rows, which randomForest and ``rfsrc.anonymous`` do not keep. They are
        checked against the trees, and their index labels the results. A frame without rows
        gives only the headers, kinds and levels of the columns.
    name : str, optional
        Which forest to read from an .RData file that has several.

    Returns
    -------
    Forest
        It predicts as R does, and has R's threshold, out-of-bag results and importance. A function
        that needs more than the file holds raises an error that names what is missing.

    Raises
    ------
    ValueError
        If the file is damaged, holds no such forest or has a step that cannot be reproduced, or
        `data` holds other rows.

    Examples
    --------
    After ``saveRDS(imbalanced(status ~ ., na.omit(breast), ntree = 10), "breast.rds")`` in R:

    >>> import imbalanced_rf as irf
    >>> fit = irf.read_r_forest("breast.rds")
    >>> fit.method, fit.ntree, round(fit.threshold, 3)
    ('rfq', 10, 0.237)
    >>> fit.predict(irf.load_breast().head(2)).predicted.shape
    (2, 2)
    """
    path, frame = as_path(path), None if data is None else as_frame(data)
    with open(path, "rb") as file, _wrap_parse_errors(str(path)):
        fit = _select_fit(read_objects(file), name)
        needs_rows = is_inner_fit(fit)
        if needs_rows and (frame is None or not len(frame)):
            raise RFileError(_INNER_FIT_ERROR)
        if get_inner_fit(fit) is not None:
            r_fit = _attach_stored_rows(read_wrapper(fit), frame)
        else:
            r_fit = read_rfsrc(fit) if fit.inherits("rfsrc") else read_random_forest(fit)
        del fit
    settings = replace(r_fit.settings, call=f"read_r_forest({path.name!r})")
    if settings.method == "rfq" and len(r_fit.schema.classes) > 2:
        emit_warning("RFQ needs two classes, so new rows will get the most probable class.")
        settings = replace(settings, method="standard")
    try:
        return Forest(_build_with_data(replace(r_fit, settings=settings), frame, str(path)))
    except ValueError as error:
        if needs_rows:
            reason = f"This data does not match its trees: {str(error).rstrip('.')}."
            raise ValueError(f"{str(path)!r} {_INNER_FIT_ERROR} {reason}") from None
        if isinstance(error, DataMismatchError):
            raise make_mismatch_error(str(error)) from None
        raise


def _build_with_data(r_fit: RFit, frame: pd.DataFrame | None, path: str) -> Ensemble:
    """Complete `r_fit` from the user's `frame`, and build its ensemble."""
    rows_from_user = r_fit.x is None

    def build_ensemble(candidate: RFit) -> Ensemble:
        with _wrap_parse_errors(path, rows_from_user):
            return _build_ensemble(candidate)

    if frame is not None:
        r_fit = restore_headers(r_fit, frame)
        r_fit = restore_kinds(r_fit, frame) if r_fit.settings.breiman else r_fit
    if r_fit.maybe_dates:
        raise ValueError(
            f"R's file does not say whether {format_list(r_fit.maybe_dates)} held dates. "
            "Give data=: the training rows, or just their columns, as in data.iloc[:0]."
        )
    if frame is not None and len(frame):
        r_fit = find_text_order(match_rows(r_fit, frame), build_ensemble)
    return build_ensemble(r_fit)


def _attach_stored_rows(r_fit: RFit, user_frame: pd.DataFrame | None) -> RFit:
    """Attach the training rows that a wrapper stores, which verifies the conversion."""
    if (frame := r_fit.stored_frame) is None:
        return r_fit
    r_fit = restore_kinds(replace(r_fit, stored_frame=None), frame.iloc[:0])
    if not len(frame):
        return r_fit
    try:
        matched = match_rows(restore_kinds(r_fit, frame), frame)
    except DataMismatchError:  # R changed the rows before it grew the trees, as na.roughfix does.
        return r_fit
    except ValueError as error:
        raise RFileError(f"has a formula that cannot be reproduced. {error}") from None
    try:
        matched = find_text_order(matched, _build_ensemble)
        _build_ensemble(matched)
    except ValueError as error:
        if matched.unverified_orders:  # The user's data can declare the order.
            if user_frame is not None and len(user_frame):
                return r_fit
            raise RFileError(f"needs data=, its training rows: {error}") from None
        if isinstance(error, DataMismatchError):
            reason = f"cannot be reproduced: on its own training rows, {error}."
            raise RFileError(f"holds a fit whose preprocessing {reason}") from None
        raise
    if matched.metadata.no_rows_reason or not _is_oversampled(matched):
        return matched
    dropped = matched.drop_oob_results("its training rows are oversampled", keep_importance=False)
    return replace(dropped, x=matched.x, y=matched.y, index=matched.index)


def _is_oversampled(r_fit: RFit) -> bool:
    assert r_fit.x is not None
    if (codes := find_duplicates(r_fit.x, r_fit.y)) is None:
        return False
    n_duplicates = np.bincount(r_fit.y, np.bincount(codes)[codes] > 1)
    return bool((n_duplicates > _MAX_DUPLICATE_FRACTION * np.bincount(r_fit.y)).any())


@contextmanager
def _wrap_parse_errors(path: str, rows_from_user: bool = False) -> Iterator[None]:
    """Convert any error caused by the contents of the file to a ValueError that names `path`."""
    try:
        with np.errstate(all="ignore"):
            yield
        return
    except RFileError as error:
        raise ValueError(f"{path!r} {error}") from None
    except ValueError as error:
        if rows_from_user and isinstance(error, DataMismatchError):
            raise
        reason = str(error).rstrip(". ")
    except PARSE_ERRORS as error:
        reason = f"a component is missing or malformed ({error})"
    raise ValueError(
        f"{path!r} is damaged, or from a version of R's package that stores forests in another "
        f"format: {reason}."
    )


def _select_fit(objects: dict[str, RObject], name: str | None) -> RObject:
    if name is not None and "" in objects:
        raise RFileError("is an .rds file, whose one object has no name. Omit name=.")
    if name is not None and name not in objects:
        hint = f"{suggest_name(name, objects)} It has {format_list(objects, 8)}."
        raise RFileError(f"has no object {name!r}.{hint}")
    objects = objects if name is None else {name: objects[name]}
    ranks = {key: _rank_object(x) for key, x in objects.items()}
    best_rank = max(ranks.values(), default=0)
    fits = [key for key, rank in ranks.items() if rank == best_rank > 0]

    if len(fits) > 1:
        raise RFileError(f"holds several forests: {format_list(fits, 8)}. Choose one with name=.")
    if not fits:
        classes = dict.fromkeys(x.get_attr("class").to_str(x.kind) for x in objects.values())
        contents = f"objects of class {format_list(classes)}" if classes else "nothing"
        raise RFileError(
            f"holds {contents}, where a fit from rfsrc, imbalanced, randomForest, caret's train or "
            "tidymodels is needed. "
            "If the fit is a part of such an object, save that part alone."
        )
    return objects[fits[0]]


def _rank_object(x: RObject) -> int:
    """Return 0 for an object that is no model, 1 for an unsupported one, and more for a forest."""
    if (inner := get_inner_fit(x)) is not None:
        return 3 if inner.inherits("randomForest") else 1
    if not (x.inherits("rfsrc") or x.inherits("randomForest")):
        return 0
    return 1 if x.inherits("predict") else 2 if is_inner_fit(x) else 3


def _build_ensemble(r_fit: RFit) -> Ensemble:
    schema, settings, metadata = r_fit.schema, r_fit.settings, r_fit.metadata
    n_features, n, n_classes = len(schema.names), len(r_fit.y), len(schema.classes)
    check_condition(settings.ntree <= MAX_TREES, f"it has over {MAX_TREES:,} trees")
    expected_shapes = [
        (r_fit.x, (n_features, n)),
        (metadata.inbag, (settings.ntree, n)),
        *((array, (n,)) for array in (r_fit.case_wt, r_fit.oob_times)),
        *((array, (n, n_classes)) for array in (r_fit.proba, r_fit.proba_oob)),
    ]
    shapes_match = all(array is None or array.shape == shape for array, shape in expected_shapes)
    check_condition(
        shapes_match and r_fit.y.max(initial=0) < n_classes, "its shapes are inconsistent"
    )
    if r_fit.x is not None:  # The kernels do not bounds-check factor codes.
        check_predictors(r_fit.x, schema, n)
    trees = make_trees(r_fit.splits, schema)
    if settings.breiman and r_fit.x is not None:
        trees = make_trees(r_fit.splits._replace(counts=compute_leaf_counts(r_fit, trees)), schema)

    if metadata.no_rows_reason:
        return _build_without_rows(r_fit, trees)

    rows = np.flatnonzero(r_fit.y >= 0)
    counts = np.bincount(r_fit.y[rows], minlength=n_classes)
    decision = make_decision(counts, settings.cutoff)
    votes = count_votes(r_fit, trees, decision.reference_class)
    samp = metadata.inbag if settings.bootstrap == "by.user" else None
    samp = None if samp is None else samp.astype(np.int32)
    x = np.empty((0, n)) if r_fit.x is None else r_fit.x
    training = TrainingData(x, r_fit.y, r_fit.index, case_wt=r_fit.case_wt, samp=samp).take(rows)
    inbag, labels = (
        a if a is None else a.take(rows, -1) for a in (metadata.inbag, metadata.labels_oob)
    )
    metadata = replace(metadata, inbag=inbag, labels_oob=labels)

    if not _SAMPLING_SETTINGS & set(metadata.unknown_settings):
        sampling = describe_sampler(make_sampler(settings, training, decision.positive_class))
    elif metadata.inbag is not None:
        sampling = f"{metadata.inbag.sum(axis=1).mean():,.0f} rows on average"
    else:
        sampling = "not in R's file"
    threshold = counts.min() / len(rows) if settings.method == "rfq" else decision.threshold
    vimp = _make_vimp(r_fit, training.index)
    n_input_rows = n + (0 if r_fit.omitted is None else len(r_fit.omitted))
    votes = VoteSums(*(array.take(rows, -1) for array in votes))
    threshold = float(threshold) if n_classes == 2 else None
    forest = Ensemble(
        schema, settings, trees, counts, n_input_rows, sampling, training, votes, threshold, vimp
    )
    forest = replace(forest, r_metadata=replace(metadata, decision_key=forest.decision_key))
    check_forest(forest)
    if r_fit.x is None and r_fit.proba is None and not settings.breiman:
        raise RFileError("holds trees without their rows or results. Give data=, or save the fit.")
    return forest


def _build_without_rows(r_fit: RFit, trees: Trees) -> Ensemble:
    """Build an ensemble like one saved with ``data=False``, but without out-of-bag results."""
    metadata, counts = r_fit.metadata, r_fit.estimated_counts
    if len(r_fit.y):
        unknown = tuple(name for name in metadata.unknown_settings if name != CLASS_COUNTS)
        metadata, counts = replace(metadata, unknown_settings=unknown), np.bincount(r_fit.y)
    assert counts is not None
    counts = counts.clip(1)
    decision = make_decision(counts, r_fit.settings.cutoff)
    forest = Ensemble(
        r_fit.schema,
        r_fit.settings,
        trees,
        counts,
        n_input_rows=int(counts.sum()),
        sampling="not in R's file",
        training=None,
        votes=None,
        threshold=float(decision.threshold) if len(counts) == 2 else None,
        vimp=_make_vimp(r_fit, r_fit.index),
        cached_metrics=CachedMetrics(None, None, None),
        r_metadata=metadata,
    )
    check_forest(forest)
    return forest


def _make_vimp(r_fit: RFit, index: pd.Index) -> Vimp | None:
    settings = r_fit.settings
    if not settings.importance:
        return None
    names = pd.Index(r_fit.schema.names, tupleize_cols=False)
    columns = make_error_columns(r_fit.schema.classes)
    tables = {
        name: pd.DataFrame(values, names, index if name == "local" else columns)
        for name, values in r_fit.importance.items()
    }
    method = settings.importance, settings.perf_type, min(settings.block_size, settings.ntree)
    return Vimp(tables.pop("importance"), *method, **tables)
