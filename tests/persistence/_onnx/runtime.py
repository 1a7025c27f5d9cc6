"""Scores rows with onnxruntime, using only the model's metadata to prepare the inputs."""

import json
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd


def make_input(column, kind):
    if kind in ("factor", "ordered"):
        return np.array(["" if pd.isna(v) else str(v) for v in column.astype(object)], object)
    if kind == "date":
        column = column - pd.Timestamp(0, tz=column.dt.tz and "UTC")
    if kind in ("date", "duration"):
        column = column.dt.total_seconds()
    return column.astype("Float64").to_numpy(float, na_value=np.nan)


def read_metadata(path):
    return {item.key: item.value for item in onnx.load(path).metadata_props}


def run_model(path, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    inputs = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    rows = rows.rename(columns=str)
    feed = {item["name"]: make_input(rows[item["name"]], item["kind"]) for item in inputs}
    return session.run(["probabilities", "label"], feed)


def assert_export_equals_predict(fit, rows, directory):
    fit.to_onnx(path := directory / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # For unseen levels.
        expected = fit.predict(rows, na_action="na.impute")
    proba, labels = run_model(path, rows)
    np.testing.assert_allclose(proba, expected.predicted, rtol=0, atol=1e-9)
    assert labels.tolist() == list(map(str, expected.class_))
    return path
