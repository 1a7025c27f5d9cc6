"""A Dask cluster of two loopback processes gives results bit-identical to a local run."""

import logging
import os
import pickle
import time

import joblib
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import imbalanced_rf as irf
from imbalanced_rf.tree import _parallel as _parallel
from imbalanced_rf.tree._parallel import Workers, run_parallel
from tests.saved.fits import FORMULA, add_missing_values, simulate_mixed_data
from tests.tree.test_concurrency import assert_same_fit, interrupt_when

DATA = add_missing_values(simulate_mixed_data(3000))


def fit_forest(**options):
    options = {"ntree": 600, "importance": True, "block_size": 10, "nodesize": 10} | options
    return irf.imbalanced(FORMULA, DATA, na_action="na.impute", seed=1, **options)


@pytest.fixture(scope="module")
def local_fit():
    return fit_forest()


def start_loopback_cluster(n_workers):
    # The defaults would listen on every interface.
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def cluster(local_fit):  # The local fit leaves the kernels in the cache for the workers.
    with start_loopback_cluster(2) as local_cluster, Client(local_cluster) as client:
        yield client


class TaskRecorder(WorkerPlugin):
    """Records the keys that a worker stores, and can exit its process when a chunk starts."""

    def __init__(self, fatal_chunk=None):
        self.stored, self.n_started, self.fatal_chunk = [], 0, fatal_chunk

    def transition(self, key, start, finish, **_):
        if finish == "memory":
            self.stored.append(key.split("-")[0].strip("_"))
        if finish == "executing" and "run_chunk" in key:
            self.n_started += 1
            if self.n_started == self.fatal_chunk:
                os._exit(1)


def install_recorder(dask_worker, fatal_chunk=None):
    dask_worker.plugins["recorder"] = TaskRecorder(fatal_chunk)


def get_stored_keys(client):
    return list(client.run(lambda dask_worker: dask_worker.plugins["recorder"].stored).values())


@pytest.fixture
def client(cluster):
    cluster.run(install_recorder)
    with joblib.parallel_config(backend="dask"):
        yield cluster


@pytest.mark.parametrize("repeats", [1, 4])
def test_cross_validation_runs_on_workers(repeats, cluster, monkeypatch):
    model = irf.set_threshold(irf.calibrate(fit_forest(ntree=30, importance=False)), sens=0.8)
    expected = irf.cross_validate(model, repeats=repeats, seed=1)
    monkeypatch.setattr("imbalanced_rf.tree._forest_builder.grow_trees", None)
    with joblib.parallel_config(backend="dask"):
        actual = irf.cross_validate(model, repeats=repeats, seed=1)
    pd.testing.assert_frame_equal(actual.predicted, expected.predicted, check_exact=True)
    pd.testing.assert_frame_equal(actual.by_fold, expected.by_fold, check_exact=True)


def test_growing_and_importance_run_on_workers(local_fit, client, monkeypatch):
    # Any work done in this process would fail.
    monkeypatch.setattr("imbalanced_rf.tree._forest_builder.grow_trees", None)
    monkeypatch.setattr("imbalanced_rf.tree._permutation_importance.score_trees", None)
    actual = fit_forest()
    monkeypatch.undo()
    assert_same_fit(actual, local_fit)
    assert all("run_chunk" in stored for stored in get_stored_keys(client))


def test_data_is_scattered_once_and_released(client, monkeypatch):
    sizes, submit = [], client.submit

    def record_submit(function, job, *payload, **options):
        sizes.append(len(pickle.dumps(job)))
        return submit(function, job, *payload, **options)

    monkeypatch.setattr(client, "submit", record_submit)
    fit = fit_forest(importance=False)
    assert [stored.count("Payload") for stored in get_stored_keys(client)] == [1, 1]
    assert len(sizes) > 2 and sum(sizes) < fit.forest.rows.x.nbytes / 10
    deadline = time.monotonic() + 30
    while any(client.has_what().values()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "call",
    [
        lambda: irf.random_forest(
            "factor(stage) ~ dose + age", simulate_mixed_data(), 60, local_imp=True, seed=1
        ),
        lambda: irf.imbalanced(FORMULA, simulate_mixed_data(), 60, "brf", importance=True, seed=1),
        lambda: irf.random_forest("~ dose + site", simulate_mixed_data(), 60, seed=1),
    ],
    ids=["casewise importance", "one block", "unsupervised"],
)
def test_other_fit_types_match_local_results(call, client):
    with joblib.parallel_config(backend="sequential"):
        expected = call()
    assert get_stored_keys(client) == [[], []]
    assert_same_fit(call(), expected)
    assert any(get_stored_keys(client))


def test_subsample_matches_local_result(client):
    with joblib.parallel_config(backend="sequential"):
        fit = fit_forest(ntree=20)
        expected = irf.extract_subsample(irf.subsample(fit, B=8, seed=1, verbose=False))
    actual = irf.extract_subsample(irf.subsample(fit, B=8, seed=1, verbose=False))
    pd.testing.assert_frame_equal(actual.var_jk_sel_z, expected.var_jk_sel_z, check_exact=True)
    assert sum(stored.count("run_chunk") for stored in get_stored_keys(client)) > 1


def test_fit_inside_a_task_stays_on_its_worker(local_fit, client):
    # Both threads of the cluster are busy, so waiting for further tasks would deadlock.
    for actual in joblib.Parallel(batch_size=1, timeout=120)(
        joblib.delayed(fit_forest)() for _ in "ab"
    ):
        assert_same_fit(actual, local_fit)


def sleep_per_item(queue, seconds):
    for item in queue:
        if item is None:
            raise ValueError("no such item")
        time.sleep(seconds)
        queue.advance(1)


def test_worker_error_propagates(client):
    with pytest.raises(ValueError, match="no such item"):
        run_parallel(sleep_per_item, [1, None], (0,), Workers(), "Failing", 2, portable=True)


def test_progress_is_reported_and_interrupt_frees_workers(local_fit, client, monkeypatch):
    reports = []
    monkeypatch.setattr(_parallel.Progress, "update", lambda _, count: reports.append(count()))
    # Each chunk would take twenty minutes, so both reports come from inside one.
    with pytest.raises(KeyboardInterrupt), interrupt_when(lambda: any(reports)):
        run_parallel(
            sleep_per_item, range(10**6), (0.01,), Workers(), "Waiting", 10**6, portable=True
        )
    assert all(
        client.submit(abs, -1, workers=[w], pure=False).result(30) for w in client.nthreads()
    )


@pytest.mark.parametrize("n_stopped", [1, 2], ids=["one worker", "all that hold the data"])
def test_stopped_workers_do_not_change_results(n_stopped, local_fit):
    # A separate cluster, as Dask does not always restart every stopped worker.
    with (
        start_loopback_cluster(2) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        stopped_workers = list(client.nthreads())[:n_stopped]
        client.run(install_recorder, fatal_chunk=2, workers=stopped_workers)
        assert_same_fit(fit_forest(), local_fit)
        assert not set(stopped_workers) & set(client.nthreads())


def test_failed_scatter_is_retried_up_to_a_limit(client, monkeypatch):
    scatter, failures = client.scatter, [OSError("a worker left")] * 5

    def scatter_with_failures(*data, **options):
        if failures:
            raise failures.pop()
        return scatter(*data, **options)

    monkeypatch.setattr(client, "scatter", scatter_with_failures)
    with pytest.raises(OSError, match="a worker left"):
        run_parallel(sleep_per_item, [1], (0,), Workers(), "Sending", 1, portable=True)
    assert run_parallel(sleep_per_item, [1], (0,), Workers(), "Sending", 1, portable=True) == [None]


def test_adaptive_cluster_starts_first_worker(local_fit):
    with (
        start_loopback_cluster(0) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        with pytest.raises(KeyboardInterrupt), interrupt_when(lambda: cluster.scheduler.tasks):
            fit_forest()  # Without a worker it blocks, and can be interrupted.
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        assert not client.nthreads()
        assert_same_fit(fit_forest(), local_fit)
