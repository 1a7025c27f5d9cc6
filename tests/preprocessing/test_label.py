"""Encoding of class labels, and a class order that is independent of the container type."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import imbalanced_rf as irf
from imbalanced_rf.preprocessing import build_design, encode_labels

# The first class is neither the first label to appear nor the first in ASCII order.
LABELS = ["Yes", "no", "no", "no", "Yes", "no"]
PROBABILITIES = np.array([[0.1, 0.9] if label == "Yes" else [0.8, 0.2] for label in LABELS])
DICTIONARY = pa.array(LABELS).dictionary_encode()
CONTAINERS = {
    "list": LABELS,
    "polars text": pl.Series(LABELS),
    "polars Categorical": pl.Series(["other", *LABELS], dtype=pl.Categorical)[1:],
    "polars Enum": pl.Series(LABELS, dtype=pl.Enum(["no", "Yes"])),
    "Arrow dictionary": DICTIONARY,
    "Arrow chunks": pa.chunked_array([DICTIONARY[:2], DICTIONARY[2:]]),
    "pandas on Arrow": pd.Series(pd.arrays.ArrowExtensionArray(DICTIONARY)),
}


@pytest.mark.parametrize("labels", CONTAINERS.values(), ids=CONTAINERS)
def test_metrics_use_same_class_order(labels):
    assert encode_labels(labels, keep_unused_pair=True)[1] == ("no", "Yes")
    by_class = {"Yes": PROBABILITIES[:, 1], "no": PROBABILITIES[:, 0]}
    for proba in (PROBABILITIES, pl.DataFrame(by_class), pa.table(by_class)):
        assert irf.get_auc(labels, proba) == irf.get_pr_auc(labels, proba).model == 1
        assert irf.get_brier_error(labels, proba) == irf.get_brier_error(LABELS, PROBABILITIES)
        assert irf.get_logloss(labels, proba) == irf.get_logloss(LABELS, PROBABILITIES)
        assert irf.get_imbalanced_performance(labels, proba)["auc"] == 1
    for predicted in (labels, PROBABILITIES):
        assert irf.get_confusion(labels, predicted).equals(irf.get_confusion(LABELS, LABELS))


def test_table_types_give_same_level_order():
    tables = [pa.table({"y": DICTIONARY, "x": DICTIONARY})]
    for name, labels in CONTAINERS.items():
        make_table = pl.DataFrame if name.startswith("polars") else dict
        tables.append(make_table({"y": labels, "x": labels}))
    for table in tables:
        schema = build_design("y ~ x", table, omit="response").schema
        assert schema.classes == schema.get_levels(0) == ("no", "Yes")


def test_declared_category_order_is_preserved():
    ordered = pa.DictionaryArray.from_arrays(DICTIONARY.indices, ["Yes", "no"], ordered=True)
    for labels in (pl.Series(LABELS, dtype=pl.Enum(["Yes", "no"])), ordered):
        assert list(irf.get_confusion(labels, LABELS).index) == ["Yes", "no"]
        design = build_design("y ~ x", {"y": labels, "x": range(6)}, omit="response")
        assert design.schema.classes == ("Yes", "no")


@pytest.mark.parametrize(
    ("values", "codes", "classes"),
    [
        (["yes", "no", None], [1, 0, -1], ("no", "yes")),
        (np.array(["Yes", "no"]), [1, 0], ("no", "Yes")),
        ([True, False], [1, 0], (False, True)),
        (np.array([True, True]), [0, 0], (True,)),
        (pd.Series([2, 1, np.nan]), [1, 0, -1], (1, 2)),
        (pl.Series([1, 0, None]), [1, 0, -1], (0, 1)),
        (pd.Categorical(["a", "c"], ["c", "b", "a"]), [1, 0], ("c", "a")),
        (pd.Categorical([0.5, 1.5]), [0, 1], (0.5, 1.5)),
        ([], [], ()),
    ],
)
def test_encode_labels_returns_codes_and_classes(values, codes, classes):
    actual_codes, actual_classes = encode_labels(values)
    assert actual_codes.dtype == np.int32
    assert actual_codes.tolist() == codes
    assert repr(actual_classes) == repr(classes)


def test_keep_unused_pair_applies_only_to_two_levels():
    pair, triple = pd.Categorical(["b"], ["a", "b"]), pd.Categorical(["b"], ["a", "b", "c"])
    assert encode_labels(pair)[1] == ("b",)
    assert encode_labels(pair, keep_unused_pair=True)[1] == ("a", "b")
    assert encode_labels(triple, keep_unused_pair=True)[1] == ("b",)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0.5, 1], "regression is not supported"),
        ([0, np.inf], "regression is not supported"),
        (list(range(21)) * 9, "regression is not supported"),
        ([0] * 1000 + list(range(21)), "regression is not supported"),
        (
            pd.Series(pd.to_datetime(["1970-01-02", None, "1969-12-31"])),
            "regression is not supported",
        ),
        (pd.Categorical(range(1001)), "limit is 1,000"),
        ([1, pd.Timestamp(0)], "Timestamp and int"),
        (np.zeros((2, 2)), "one column"),
    ],
)
def test_invalid_labels_raise(values, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(values)
