"""The accepted forms of labels and probabilities."""

import numpy as np
import pandas as pd
import pytest

from imbalanced_rf import get_imbalanced_performance as get_performance
from tests.metrics.small_example import P, Y, assert_same_scores, make_proba_frame


@pytest.mark.parametrize(
    "prob",
    [
        list(P),
        P[:, None],
        pd.Series(P, dtype="Float64"),
        pd.DataFrame({"p": P}),
        make_proba_frame(P),
        make_proba_frame(P)[["b", "a"]],
        make_proba_frame(P).to_numpy(),
        pd.DataFrame(make_proba_frame(P).to_numpy()),
    ],
)
def test_accepted_prob_types(prob):
    assert_same_scores(get_performance(Y, prob), get_performance(Y, P))


def test_unnamed_columns_follow_level_order():
    y = Y.cat.reorder_categories(["b", "a"])
    assert_same_scores(get_performance(y, np.column_stack([P, 1 - P])), get_performance(Y, P))


def test_numeric_column_names_are_labels_first():
    y = pd.Categorical(Y.cat.codes, categories=[1, 0])
    for names in [0, 1], ["0", "1"]:
        assert_same_scores(
            get_performance(y, make_proba_frame(P).set_axis(names, axis=1)), get_performance(Y, P)
        )


def test_a_single_column_named_for_the_majority_warns():
    with pytest.warns(UserWarning, match="read as those of 'b'"):
        get_performance(Y, make_proba_frame(P)["a"])


@pytest.mark.parametrize(
    ("prob", "message"),
    [
        (None, "prob is missing"),
        (0.5, "not a vector or a table"),
        (P[:9], "9 rows, but there are 10"),
        (pd.Series(P)[::-1], "another order"),
        (np.ones((10, 3)) / 3, "3 column"),
        (np.ones((10, 2, 1)), "3 dimensions"),
        (pd.DataFrame({"a": 1 - P, "c": P}), "named 'a', 'c'"),
        (np.column_stack([P, P]), "sum to one, but row 0"),
        (list("abcdefghij"), "numbers"),
    ],
)
def test_invalid_prob_raises(prob, message):
    with pytest.raises((ValueError, TypeError), match=message):
        get_performance(Y, prob)


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (pd.DataFrame({"predicted": P}), "vector of class labels"),
        ("status", "vector of class labels"),
    ],
)
def test_obj_must_be_a_result_or_a_vector(obj, message):
    with pytest.raises((ValueError, TypeError), match=message):
        get_performance(obj)


def test_single_precision_rows_sum_to_one():
    assert (
        get_performance(Y, make_proba_frame(P).astype("float32")).auc == get_performance(Y, P).auc
    )


def test_probabilities_are_clipped_in_a_copy():
    out_of_range = 3 * P - 1
    for prob in out_of_range, make_proba_frame(out_of_range):
        with pytest.warns(UserWarning, match="clipped"):
            actual = get_performance(Y, prob)
        assert_same_scores(actual, get_performance(Y, out_of_range.clip(0, 1)))
    assert out_of_range.min() == -1
