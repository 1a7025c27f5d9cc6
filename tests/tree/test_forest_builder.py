"""Collecting batches of trees, their memory use, and the errors for forests that do not fit."""

import re
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.tree import ForestSpec, _forest_builder, join_trees, take_trees
from imbalanced_rf.tree._forest_builder import TreeCollector
from imbalanced_rf.utils import _resources
from tests.oracles import simulate_data, simulate_null_data


def count_bytes(trees):
    return sum(part.nbytes for part in trees if isinstance(part, np.ndarray))


@pytest.mark.parametrize("order", ["ascending", "descending"])
def test_collector_accepts_batches_of_any_size_and_order(order):
    data = simulate_data(600).assign(many=pd.Categorical(np.arange(600) % 90))
    small, large = (
        irf.rfsrc("y ~ .", data, 40, nodedepth=d, seed=1).forest.trees for d in (1, None)
    )
    forest = join_trees([small, large] if order == "ascending" else [large, small])
    collector = TreeCollector(ForestSpec(None, None, forest.keys, 0))
    for start in np.arange(0, 80, 2).reshape(-1, 4)[:, [2, 0, 3, 1]].flat:
        collector.add(start, take_trees(forest, [start, start + 1]))
    for actual, expected in zip(collector.finalize(), forest, strict=True):
        np.testing.assert_array_equal(actual, expected)


def fit_tuned(*args, **options):
    fixed = {"splitrule": "gini", "mtry": 2, "nsplit": 10, "nodesize": 1, "ntree_try": 20}
    return irf.tune(*args, shrinkage=10, **fixed, **options).rf


@pytest.mark.parametrize("function", [irf.imbalanced, irf.random_forest, fit_tuned])
def test_leaf_takes_at_most_28_bytes_on_disk_and_38_at_peak(function, tmp_path):
    def fit_save_and_load(ntree):
        fit = function("y ~ .", data, ntree, seed=1, n_jobs=1)
        fit.save(path)
        del fit
        return irf.load(path).leaf_count.sum()

    data, path = simulate_null_data(4000, 1), tmp_path / "fit.irf"
    fit_save_and_load(60)  # Compiling takes memory too.
    measurements = []
    for ntree in 200, 600:  # The difference excludes the training rows and the workspace.
        tracemalloc.start()
        try:
            n_leaves = fit_save_and_load(ntree)
            measurements.append([n_leaves, path.stat().st_size, tracemalloc.get_traced_memory()[1]])
        finally:
            tracemalloc.stop()
    n_leaves, file_size, peak = np.diff(measurements, axis=0)[0]
    assert file_size <= 28 * n_leaves and peak <= 38 * n_leaves


@pytest.mark.parametrize("function", [irf.imbalanced, irf.random_forest])
def test_oversized_forest_raises_early_and_suggests_settings_that_fit(function, monkeypatch):
    data, free = simulate_null_data(5000, 1), 4_000_000
    monkeypatch.setattr(_forest_builder, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(_forest_builder, "get_free_memory", lambda: free)
    monkeypatch.setattr(
        _forest_builder, "pack_buffer", pack_buffer := Mock(wraps=_forest_builder.pack_buffer)
    )
    with pytest.raises(ValueError, match=r"400 such trees needs \d+ MB.*4 MB is free") as error:
        function("y ~ .", data, 400, seed=1, n_jobs=1)
    pack_buffer.assert_called_once()
    suggestions = dict(re.findall(r"(\w+)=(\w+)", str(error.value)))
    assert list(suggestions) == ["ntree", "nodesize"] + (
        ["fast"] if function is irf.imbalanced else []
    )
    for name, value in suggestions.items():
        options = {"ntree": 400, name: value == "True" or int(value)}
        fit = function("y ~ .", data, **options, seed=1, n_jobs=1)
        assert free / 3 < count_bytes(fit.forest.trees) < free


def test_failed_allocation_suggests_settings(monkeypatch):
    monkeypatch.setattr(_forest_builder._ByteBuffer, "reserve", Mock(side_effect=MemoryError))
    monkeypatch.setattr(_forest_builder, "get_free_memory", lambda: 100_000)
    with pytest.raises(ValueError, match=r"400 such trees needs .* fit with ntree=\d+"):
        irf.imbalanced("y ~ .", simulate_null_data(500, 1), 400)


def test_oversized_table_raises_before_rank_encoding(monkeypatch):
    data = pd.DataFrame(np.eye(5000, 200)).add_prefix("x").join(simulate_null_data(5000, 1))
    monkeypatch.setattr(_resources, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(_resources, "get_free_memory", lambda: 1_500_000)
    monkeypatch.setattr(_forest_builder, "encode_ranks", None)
    with pytest.raises(ValueError, match=r"on 5,000 rows needs .* or lower n_jobs"):
        irf.imbalanced("y ~ .", data, n_jobs=2)
