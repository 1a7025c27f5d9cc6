"""Proximities compared with brute force, and the analyses based on them compared with R."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.ensemble._attributes import make_training_leaf_index
from tests.reference.stored import read_cases

R = read_cases("proximity")
R_MATRIX, R_X, R_LABEL = np.array(R["proximity"]), pd.DataFrame(R["x"]), R["label"]
R_TOLERANCE = {"atol": 1e-8, "rtol": 0}  # R's values are stored to 15 digits.
KINDS = ["all", "oob", "inbag"]


def simulate_data(n=120, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.25
    columns = {"a": rng.normal(2 * y), "b": rng.normal(size=n), "f": rng.choice(list("uvw"), n)}
    return pd.DataFrame({"y": np.where(y, "yes", "no"), **columns}, index=np.arange(n)[::-1] * 3)


DATA = simulate_data()
INCOMPLETE = DATA.assign(a=DATA["a"].mask(DATA["b"] > 1), f=DATA["f"].mask(DATA["b"] < -1))
SAMP = np.random.default_rng(1).integers(0, 3, (120, 70))
FITS = {
    "rfq": (irf.imbalanced, "y ~ .", DATA, {}),
    "brf": (irf.imbalanced, "y ~ .", DATA, {"method": "brf"}),
    "ratio": (irf.imbalanced, "y ~ .", DATA, {"ratio": 0.5}),
    "fast": (irf.rfsrc_fast, "y ~ .", DATA, {}),
    "breiman": (irf.random_forest, "y ~ .", DATA, {"nodesize": 9}),
    "three classes": (irf.random_forest, "f ~ .", DATA, {}),
    "unsupervised": (irf.random_forest, "~ .", DATA, {}),
    "missing": (irf.rfsrc, "y ~ .", INCOMPLETE, {"na_action": "na.impute"}),
    "groups": (irf.rfsrc, "y ~ .", DATA, {"groups": np.arange(120) // 3}),
    "by.user": (irf.rfsrc, "y ~ .", DATA, {"samp": SAMP}),
    "stumps": (irf.rfsrc, "y ~ .", DATA, {"nodedepth": 0}),
}


def fit_forest(name, **overrides):
    fit_function, formula, data, options = FITS[name]
    return fit_function(formula, data, ntree=70, seed=1, membership=True, **options, **overrides)


def compute_reference(fit, kind):
    leaves, in_bag = fit.membership.to_numpy(), fit.inbag.to_numpy() > 0
    counts = {"all": np.ones_like(in_bag), "oob": ~in_bag, "inbag": in_bag}[kind]
    both = counts[:, None] & counts
    matrix = ((leaves[:, None] == leaves) & both).sum(2) / np.maximum(both.sum(2), 1)
    np.fill_diagonal(matrix, 1)
    return matrix


def make_block_matrix(*sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return (groups[:, None] == groups).astype(float), groups


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", FITS)
def test_matrix_equals_brute_force_and_fit_is_equivalent_input(name, kind):
    fit = fit_forest(name)
    matrix = irf.proximity(fit, kind=kind)
    np.testing.assert_array_equal(matrix, compute_reference(fit, kind))
    assert matrix.index.equals(DATA.index) and matrix.columns.equals(DATA.index)
    pd.testing.assert_series_equal(irf.outlier(fit, kind=kind), irf.outlier(matrix, fit.yvar))
    options = {"n_nbr": 15, "n_prototypes": 2, "quartiles": True}
    pd.testing.assert_frame_equal(
        irf.class_center(fit, DATA["y"], kind=kind, **options),
        irf.class_center(fit.xvar, DATA["y"], matrix, **options),
    )


@pytest.mark.parametrize(
    ("name", "options", "kind"),
    [("breiman", {}, "oob"), ("breiman", {"oob_prox": False}, "all"), ("rfq", {}, "inbag")],
)
def test_default_kind_matches_r(name, options, kind):
    fit = fit_forest(name, proximity=True, **options)
    np.testing.assert_array_equal(fit.proximity, compute_reference(fit, kind))
    assert irf.outlier(fit).equals(irf.outlier(fit.proximity, fit.yvar))
    assert irf.mds(fit).points.equals(irf.mds(fit.proximity).points)


def test_matrix_is_independent_of_thread_count():
    data = simulate_data(1500)
    one, two = (
        irf.random_forest("y ~ .", data, ntree=100, seed=1, proximity=True, n_jobs=n_jobs)
        for n_jobs in (1, 2)
    )
    assert one.proximity.equals(two.proximity)


def test_newdata_proximity_within_and_to_training():
    fit, new = fit_forest("breiman"), simulate_data(30, seed=5)
    new_leaves, training_leaves = (
        fit.predict(rows, nodes=True).nodes.to_numpy() for rows in (new, DATA)
    )
    within = irf.proximity(fit, new)
    np.testing.assert_array_equal(within, (new_leaves[:, None] == new_leaves).mean(2))
    assert within.equals(fit.predict(new, proximity=True).proximity)
    to_training = irf.proximity(fit, new, to_training=True)
    np.testing.assert_array_equal(to_training, (new_leaves[:, None] == training_leaves).mean(2))
    assert to_training.index.equals(new.index) and to_training.columns.equals(DATA.index)
    assert irf.proximity(fit, new[:0]).shape == (0, 0)
    assert irf.proximity(fit, new[:0], to_training=True).shape == (0, 120)


@pytest.mark.parametrize("kind", KINDS)
def test_large_and_small_leaves_match_brute_force(kind):
    # Rows lie in varying numbers of leaves large enough to be summed as masks.
    options = {"ntree": 90, "nodedepth": 2, "seed": 1, "membership": True}
    fit = irf.rfsrc("y ~ .", simulate_data(1501), **options)
    assert len(make_training_leaf_index(fit.forest, kind).masks) > 10
    np.testing.assert_array_equal(irf.proximity(fit, kind=kind), compute_reference(fit, kind))


def test_row_count_above_uint16_range():
    data = simulate_data(66_000)
    fit = irf.rfsrc("y ~ .", data, ntree=3, nodedepth=4, bootstrap="none", membership=True)
    leaves = fit.membership.to_numpy()
    actual = irf.proximity(fit, data[-2:], to_training=True)
    np.testing.assert_array_equal(actual, (leaves[-2:, None] == leaves).mean(2))


def test_incomplete_new_rows_are_missing_unless_the_fit_imputes():
    is_incomplete = INCOMPLETE.isna().any(axis=1).to_numpy()
    with pytest.warns(UserWarning, match="get no proximities"):
        matrix = irf.proximity(fit_forest("rfq"), INCOMPLETE)
    np.testing.assert_array_equal(matrix.isna(), is_incomplete[:, None] | is_incomplete)
    fit = fit_forest("missing")
    assert irf.proximity(fit, INCOMPLETE).equals(irf.proximity(fit))


def test_matrix_exceeding_memory_raises_with_size():
    data = pd.DataFrame({"y": np.arange(1_000_000) % 2, "a": 0.0})
    with pytest.raises(ValueError, match=r"1,000,000 by 1,000,000 rows needs 8,000\.0 GB"):
        irf.random_forest("y ~ a", data, proximity=True)


def test_outlier_prototypes_and_impute_do_not_allocate_matrix():
    data = simulate_data(4000)
    fit = irf.random_forest("y ~ .", data, ntree=40, seed=1, n_jobs=2)
    incomplete = data.assign(a=data["a"].mask(data["b"] > 1))

    def run_analyses():
        irf.outlier(fit)
        irf.class_center(fit)
        irf.rf_impute("y ~ .", incomplete, iter=1, ntree=40, n_jobs=2)

    run_analyses()  # Excludes compilation from the measured peak.
    tracemalloc.start()
    run_analyses()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 2


def test_scaling_equals_r():
    actual, expected = irf.mds(R_MATRIX, k=3), np.array(R["mds"]["points"])
    signs = np.sign((actual.points.to_numpy() * expected).sum(axis=0))
    np.testing.assert_allclose(actual.points * signs, expected, **R_TOLERANCE)
    np.testing.assert_allclose(actual.eig, R["mds"]["eig"], **R_TOLERANCE)
    assert "Dim 3" in repr(actual)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (30, 30), (30, 30, 30), (40,)])
def test_scaling_recovers_the_distances_of_perfectly_separated_classes(sizes):
    matrix, _ = make_block_matrix(*sizes)
    points = irf.mds(matrix).points.to_numpy()
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    np.testing.assert_allclose(distances, 1 - matrix, atol=1e-8)


def test_outlier_scores_equal_r():
    np.testing.assert_allclose(irf.outlier(R_MATRIX, R_LABEL), R["outlier"], **R_TOLERANCE)
    np.testing.assert_allclose(irf.outlier(R_MATRIX), R["outlier_without_classes"], **R_TOLERANCE)


def test_outlier_handles_zero_mad_and_single_row_class():
    matrix, _ = make_block_matrix(9, 1, 1)
    scores = irf.outlier(matrix, ["a"] * 10 + ["b"])
    np.testing.assert_allclose(scores, [0] * 9 + [10 / np.sqrt(np.pi / 2), 0])


def test_zero_oob_error_gives_defined_results():
    data = pd.DataFrame({"y": ["a", "b"] * 20, "x": [0.0, 1.0] * 20})
    fit = irf.random_forest("y ~ x", data, seed=1, proximity=True)
    assert fit.err_rate["all"].iloc[-1] == 0
    assert (irf.outlier(fit) == 0).all()
    assert irf.class_center(fit)["x"].to_dict() == {"a": 0, "b": 1}
    np.testing.assert_allclose(irf.mds(fit).points.abs(), [[0.5, 0]] * 40, atol=1e-8)


def test_prototypes_equal_r():
    default, other = R["prototypes"]
    actual = irf.class_center(R_X, R_LABEL, R_MATRIX)
    np.testing.assert_allclose(actual, default["center"], **R_TOLERANCE)
    assert actual.index.tolist() == ["a", "b", "c"] and actual.columns.equals(R_X.columns)
    actual = irf.class_center(R_X, R_LABEL, R_MATRIX, other["n_nbr"])
    np.testing.assert_allclose(actual, other["center"], **R_TOLERANCE)


def test_multiple_prototypes_quartiles_and_modes_equal_brute_force():
    points = np.random.default_rng(2).normal(size=(120, 2))
    matrix = np.exp(-np.linalg.norm(points[:, None] - points, axis=2))
    x, y = INCOMPLETE[["a", "b", "f"]], DATA["y"].to_numpy()
    actual = irf.class_center(x, y, matrix, 12, n_prototypes=3, quartiles=True)
    unused = np.arange(120)
    for number in (1, 2, 3):
        neighbors = unused[np.argsort(-matrix[np.ix_(unused, unused)], axis=1)[:, :12]]
        weights = matrix[unused[:, None], neighbors] + (neighbors == unused[:, None])
        used = []
        for label in ("no", "yes"):
            in_class = y[neighbors] == label
            best = np.argmax(100 * in_class.sum(1) + (weights * in_class).sum(1))
            used += list(rows := neighbors[best][in_class[best]])
            expected = x.iloc[rows][["a", "b"]].quantile([0.25, 0.5, 0.75])
            prototype = actual.loc[label, number, :]
            np.testing.assert_allclose(prototype[["a", "b"]], expected)
            assert (prototype["f"] == x["f"].iloc[rows].mode()[0]).all()
        unused = np.setdiff1d(unused, used)


def test_zero_proximity_rows_are_not_neighbors_and_classes_can_be_exhausted():
    matrix, groups = make_block_matrix(3, 5, 4, 1)
    label = np.array(["a", "a", "b", "c"])[groups]
    actual = irf.class_center({"g": groups}, label, matrix, 8, n_prototypes=5)
    assert actual["g"].to_dict() == {("a", 1): 1, ("a", 2): 0, ("b", 1): 2, ("c", 1): 3}
    assert irf.class_center({"g": groups}, label, matrix)["g"]["c"] == 3


def test_dropped_rows_are_excluded_from_data_and_labels():
    with pytest.warns(UserWarning, match="drops 38 of 120 rows"):
        fit = irf.random_forest("y ~ .", INCOMPLETE, ntree=50, seed=1, proximity=True)
    assert irf.outlier(fit.proximity, INCOMPLETE["y"]).equals(irf.outlier(fit))
    actual = irf.class_center(INCOMPLETE.drop(columns="y"), INCOMPLETE["y"], fit.proximity)
    pd.testing.assert_frame_equal(actual, irf.class_center(fit))


def test_input_matrix_is_not_modified():
    matrix = R_MATRIX.copy()
    irf.outlier(matrix, R_LABEL)
    irf.class_center(R_X, R_LABEL, matrix, n_prototypes=2)
    irf.mds(matrix)
    assert matrix.flags.writeable and (matrix == R_MATRIX).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: irf.proximity(fit, kind="OOB"), "Did you mean 'oob'"),
        (lambda fit: irf.proximity(fit, "oob"), "kind='oob'"),
        (lambda fit: irf.proximity(fit, DATA, "oob"), "New rows"),
        (lambda fit: irf.outlier(fit_forest("rfq", bootstrap="none"), kind="oob"), "leaves none"),
        (lambda fit: irf.outlier(fit.proximity), "proximity=True"),
        (lambda fit: irf.outlier(DATA), "matrix of numbers"),
        (lambda fit: irf.outlier(R_MATRIX[1:]), r"shape \(59, 60\)"),
        (lambda fit: irf.outlier(R_MATRIX * 1000), "between 0 and 1"),
        (lambda fit: irf.outlier(R_MATRIX * np.nan), "none missing"),
        (lambda fit: irf.outlier(R_MATRIX, kind="oob"), "applies to a fit"),
        (lambda fit: irf.outlier(R_MATRIX, R_LABEL[1:]), "cls has 59 rows"),
        (lambda fit: irf.outlier(fit, INCOMPLETE["f"]), "cls is missing"),
        (lambda fit: irf.outlier(fit, DATA["a"]), "cls must hold a class"),
        (lambda fit: irf.outlier(fit, DATA["y"].sort_index()), "another order"),
        (lambda fit: irf.class_center(R_X, None, R_MATRIX), "label must give"),
        (lambda fit: irf.class_center(R_X[1:], R_LABEL, R_MATRIX), "x has 59 rows"),
        (lambda fit: irf.class_center(fit, prox=R_MATRIX), "prox has 60 rows"),
        (lambda fit: irf.class_center(fit, n_nbr=121), "n_nbr"),
        (lambda fit: irf.mds(fit, k=120), "k must be"),
        (lambda fit: irf.mds(np.triu(R_MATRIX)), "not symmetric"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fit_forest("rfq"))
