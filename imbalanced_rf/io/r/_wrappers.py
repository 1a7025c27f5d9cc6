"""Readers for the objects in which caret, parsnip and workflows wrap a randomForest fit."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from ...preprocessing import TEXT_RANK, Variable, as_times, get_zone_name
from ...utils._messages import format_list
from ._base import SECONDS_PER_DAY, RFit, make_row_index, make_schema, make_variable
from ._model_matrix import ModelMatrix, Scaler
from ._random_forest import get_column_name, get_data_classes, read_random_forest
from ._rds import NULL, RFileError, RObject
from ._scaling import read_scaling

_CARET_METHODS = ("rf", "parRF")


def get_inner_fit(wrapper: RObject) -> RObject | None:
    """Return the model in a caret, parsnip or workflows object, or None for any other object."""
    if wrapper.inherits("workflow"):
        return wrapper["fit"]["fit"]["fit"]
    if wrapper.inherits("model_fit"):
        return wrapper["fit"]
    return wrapper["finalModel"] if wrapper.inherits("train") else None


def is_inner_fit(fit: RObject) -> bool:
    """Return whether `fit` was taken out of a wrapper, which may have transformed its inputs."""
    x = fit["call"]["x"]
    return bool(fit["xNames"]) or (x.kind == "call" and x.items[0].to_str() == "maybe_data_frame")


def read_wrapper(wrapper: RObject) -> RFit:
    if wrapper.inherits("train"):
        r_fit, package = _read_caret(wrapper), "caret"
    elif wrapper.inherits("workflow"):
        r_fit, package = _read_workflow(wrapper), "workflows"
    else:
        r_fit, package = _read_parsnip(wrapper), "parsnip"
    metadata = replace(r_fit.metadata, package=f"{r_fit.metadata.package}, through {package}")
    return replace(r_fit, metadata=metadata)


def _read_caret(train: RObject) -> RFit:
    if (method := train["method"].to_str()) not in _CARET_METHODS:
        hint = " Save its finalModel, and read that with data=, the rows that it was grown on."
        raise RFileError(
            f"holds a caret fit with method={method!r}, and only {format_list(_CARET_METHODS)} are "
            f"supported.{hint if train['finalModel'].inherits('randomForest') else ''}"
        )
    _check_recipe(train["recipe"])
    final, rows, terms = train["finalModel"], train["trainingData"], train["terms"]
    if len(set(names := final["xNames"].strings)) < len(names):
        duplicates = format_list(name for name, count in Counter(names).items() if count > 1)
        raise RFileError(f"has several columns named {duplicates}. Rename them in R, and refit.")
    response = next(iter(get_data_classes(terms)), None) or _get_outcome(train["recipe"])
    r_fit = read_random_forest(final, terms, response or get_column_name(train["call"]["y"]), False)
    scaling = read_scaling(train, r_fit.schema.names)
    prototypes = rows or train["ptype"]
    if terms:
        matrix = ModelMatrix(terms, train["xlevels"], prototypes, train["contrasts"])
        r_fit = _apply_model_matrix(r_fit, matrix, scaling.apply, set())
        if all(re.fullmatch(r"X\d{1,9}", str(label)) for label in r_fit.index):  # From make.names.
            row_names = RObject("character", strings=[label[1:] for label in r_fit.index])
            r_fit = replace(r_fit, index=make_row_index(row_names, len(r_fit.y)))
    r_fit = replace(r_fit, splits=scaling.invert_splits(r_fit.splits))
    if sampling := train["control"]["sampling"]:
        name = (sampling["name"] or sampling).to_str("custom")
        reason = f"caret grew it on resampled rows (sampling={name!r})"
        r_fit = r_fit.drop_oob_results(reason, keep_importance=False)
        r_fit = replace(r_fit, has_synthetic_rows=name not in ("up", "down"))
    columns = prototypes.to_dict()
    if train["terms"] or not train["recipe"]:
        columns[str(r_fit.schema.response)] = columns.pop(".outcome", NULL)
    return _attach_frame(r_fit, columns, prototypes.get_attr("row.names"))


def _read_parsnip(model: RObject) -> RFit:
    _check_engine(model)
    preproc = model["preproc"]
    terms, levels = preproc["terms"], preproc["xlevels"]
    is_frame = preproc["options"]["indicators"].to_str() == "none"
    r_fit = read_random_forest(model["fit"], terms, preproc["y_var"].to_str(), is_frame)
    if terms and not is_frame:
        return _apply_model_matrix(r_fit, ModelMatrix(terms, levels), _keep_scale, set())
    # randomForest ranks text in the order in which R lists its levels.
    variables = [
        make_variable(v.name, "ordered", levels[str(v.name)].to_levels())
        if v.expression == (TEXT_RANK, ("column", v.name)) and levels[str(v.name)]
        else v
        for v in r_fit.predictors
    ]
    return r_fit.replace_predictors(variables)


def _read_workflow(workflow: RObject) -> RFit:
    if not (model := workflow["fit"]["fit"]):
        raise RFileError("holds a workflow that has not been fitted. Save the result of fit().")
    _check_engine(model)
    if actions := workflow["post"]["actions"].to_dict():
        raise RFileError(
            f"holds a workflow with the postprocessor {format_list(actions)}, which is not "
            "supported. Save the workflow without it, and use calibrate or set_threshold here."
        )
    if workflow["fit"]["actions"]["model"]["formula"]:
        raise RFileError(
            "holds a workflow with a formula in add_model, which is not supported. "
            "Fit it again in R with add_formula."
        )
    mold = workflow["pre"]["mold"]
    blueprint, outcomes = mold["blueprint"], mold["outcomes"].to_dict()
    _check_recipe(blueprint["recipe"])
    prototypes, columns = blueprint["ptypes"]["predictors"], mold["predictors"].to_dict()
    response = next(iter(blueprint["ptypes"]["outcomes"].to_dict()), "")
    outcome_terms = blueprint["terms"]["outcomes"]
    r_fit = read_random_forest(model["fit"], outcome_terms, response, False)
    if terms := blueprint["terms"]["predictors"]:
        is_one_hot = blueprint["indicators"].to_str() == "one_hot"
        matrix = ModelMatrix(terms, blueprint["levels"], prototypes, is_one_hot=is_one_hot)
        names = r_fit.schema.names
        r_fit = _apply_model_matrix(r_fit, matrix, _keep_scale, set(prototypes.to_dict()))
        renamed = zip(r_fit.schema.names, names, strict=True)
        columns = {str(new): columns.get(str(old), NULL) for new, old in renamed}
    for name, prototype in prototypes.to_dict().items():
        if name in columns and (prototype.inherits("Date") or prototype.inherits("POSIXct")):
            columns[name] = replace(columns[name], attributes=prototype.attributes)
    columns[str(r_fit.schema.response)] = next(iter(outcomes.values()), NULL)
    return _attach_frame(r_fit, columns, NULL)


def _check_engine(model: RObject) -> None:
    if (engine := model["spec"]["engine"].to_str()) != "randomForest":
        raise RFileError(
            f"holds a tidymodels fit with the engine {engine!r}, and only 'randomForest' is "
            'supported. Fit it again in R with set_engine("randomForest").'
        )


def _check_recipe(recipe: RObject) -> None:
    if steps := [step.get_attr("class").to_str() for step in recipe["steps"].items]:
        raise RFileError(
            f"holds a recipe with {format_list(dict.fromkeys(steps), 20)}, and steps are not "
            "supported. Save the randomForest fit alone, and read it with data=, the baked "
            "training rows. New rows must then be baked too."
        )


def _get_outcome(recipe: RObject) -> str:
    info = recipe["var_info"]
    roles = dict(zip(info["role"].strings, info["variable"].strings, strict=True))
    return roles.get("outcome") or ""


def _keep_scale(_: int, x: np.ndarray) -> np.ndarray:
    return x


def _apply_model_matrix(r_fit: RFit, matrix: ModelMatrix, scale: Scaler, inputs: set[str]) -> RFit:
    """Compute the predictors from the user's columns. Those in `inputs` may bypass `matrix`."""
    names = r_fit.schema.names
    variables: dict[int, Variable] = matrix.make_variables(names, r_fit.splits, scale)
    if unknown := [name for j, name in enumerate(names) if not (j in variables or name in inputs)]:
        raise RFileError(
            f"has the predictors {format_list(unknown)}, which cannot be computed from its "
            "formula. Add them to the data in R, and fit again with x and y."
        )
    assert r_fit.schema.outcome
    predictors = [variables.get(j, variable) for j, variable in enumerate(r_fit.predictors)]
    classes = get_data_classes(matrix.terms)
    maybe_dates = tuple(v.name for v in predictors if classes.get(v.name) == "other")
    schema = make_schema(predictors, r_fit.schema.outcome)
    return replace(r_fit, schema=schema, maybe_dates=maybe_dates)


def _attach_frame(r_fit: RFit, columns: dict[str, RObject], row_names: RObject) -> RFit:
    """Attach the wrapper's copy of the training data, which may have no rows."""
    arrays = {name: _convert_column(column) for name, column in columns.items()}
    if not (series := {name: array for name, array in arrays.items() if array is not None}):
        return r_fit
    frame = pd.DataFrame(series)
    variables = [
        replace(v, expression=(TEXT_RANK, v.expression))
        if v == make_variable(v.name) and columns.get(str(v.name), NULL).kind == "character"
        else v
        for v in r_fit.predictors
    ]
    frame = frame.set_axis(make_row_index(row_names, len(frame)))
    return replace(r_fit.replace_predictors(variables), stored_frame=frame)


def _convert_column(column: RObject) -> pd.Series | None:
    """Convert a column of a data frame. Return None for a matrix, a list or NULL."""
    if column.kind == "character":
        return pd.Series(column.strings, dtype=object)
    if not column.is_numeric or len(column.get_attr("dim").array) > 1:
        return None
    if column.inherits("factor"):
        levels, is_ordered = column.get_attr("levels").to_levels(), column.inherits("ordered")
        return pd.Series(pd.Categorical.from_codes(column.to_codes(), list(levels), is_ordered))
    values = column.to_floats()
    if column.inherits("Date"):
        return pd.Series(as_times(values * SECONDS_PER_DAY, "date", None))
    if column.inherits("POSIXct"):
        return pd.Series(
            as_times(values, "date", get_zone_name(column.get_attr("tzone").to_str("UTC")))
        )
    return pd.Series(values, dtype="boolean" if column.kind == "logical" else float)
