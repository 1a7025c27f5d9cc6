"""Fits in threads and child processes, interrupts, and the progress bar."""

import _thread
import contextlib
import io
import multiprocessing
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.tree import _task_queue
from imbalanced_rf.tree._parallel import Workers, run_parallel
from tests.saved.fits import FORMULA, simulate_mixed_data

DATA = simulate_mixed_data(1000)
OPTIONS = {"ntree": 400, "importance": True, "block_size": 10, "n_jobs": 2}


def fit_forest(seed=1, **options):
    return irf.imbalanced(FORMULA, DATA, seed=seed, **OPTIONS | options)


def assert_same_fit(actual, expected):
    for pair in zip(
        (*actual.forest.trees, *actual.forest.votes),
        (*expected.forest.trees, *expected.forest.votes),
        strict=True,
    ):
        np.testing.assert_array_equal(*pair, strict=True)
    for name in ("predicted_oob", "importance", "local_importance"):
        if (table := getattr(expected, name)) is not None:
            pd.testing.assert_frame_equal(getattr(actual, name), table, check_exact=True)


def test_concurrent_threads_fit_and_predict():
    serial_fits, shared, barrier = (
        [fit_forest(seed) for seed in range(4)],
        fit_forest(),
        threading.Barrier(4),
    )

    def predict_and_fit(seed):
        barrier.wait()
        return shared.predict(DATA).predicted, fit_forest(seed)

    with ThreadPoolExecutor(4) as pool:
        for (predicted, actual), expected in zip(
            pool.map(predict_and_fit, range(4)), serial_fits, strict=True
        ):
            assert_same_fit(actual, expected)
            assert predicted.equals(serial_fits[1].predict(DATA).predicted)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "start_method", sorted({*multiprocessing.get_all_start_methods()} - {"forkserver"})
)
def test_child_process_fits_without_importing_optional_packages(start_method):
    expected = fit_forest()
    extras = "{'joblib', 'dask', 'distributed', 'sklearn'} & set(__import__('sys').modules)"
    with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
        before = pool.submit(eval, extras).result()
        actual = pool.submit(irf.imbalanced, FORMULA, DATA, seed=1, **OPTIONS).result()
        assert pool.submit(eval, extras).result() == (before if start_method == "fork" else set())
    assert_same_fit(actual, expected)


@contextlib.contextmanager
def interrupt_when(condition):
    """Interrupt the main thread once `condition()` is true. Yield a list that receives the time."""
    interrupt_times, finished = [], threading.Event()

    def poll_condition():
        while not finished.wait(0.2):
            if condition():
                interrupt_times.append(time.monotonic())
                return _thread.interrupt_main()

    handler = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # Background jobs ignore SIGINT.
    thread = threading.Thread(target=poll_condition)
    thread.start()
    try:
        yield interrupt_times
    finally:
        finished.set()
        thread.join()
        signal.signal(signal.SIGINT, handler)


def list_busy_threads():
    return [thread for thread in threading.enumerate() if thread.name == "imbalanced_rf"]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_interrupt_stops_fit_within_a_second_and_next_fit_works(n_jobs):
    expected = fit_forest()
    with pytest.raises(KeyboardInterrupt), interrupt_when(list_busy_threads) as interrupt_times:
        fit_forest(ntree=1_000_000, n_jobs=n_jobs)
    for thread in list_busy_threads():
        thread.join(1)
    assert time.monotonic() - interrupt_times[0] < 1
    assert_same_fit(fit_forest(), expected)


def test_failure_cancels_other_threads_and_nested_jobs():
    def loop_forever(queue):
        while True:
            queue.advance(0)
            time.sleep(0.001)

    def run_outer_task(queue):
        if next(queue):
            raise ValueError("no such item")
        run_parallel(loop_forever, [0, 1], (), Workers(2), "Inner", 2)

    with pytest.raises(ValueError, match="no such item"):
        run_parallel(run_outer_task, [0, 1], (), Workers(2), "Outer", 2)
    for thread in list_busy_threads():
        thread.join(30)
    assert not list_busy_threads()


def test_single_row_prediction_starts_no_thread(monkeypatch):
    fit = fit_forest()
    expected = fit.predict(DATA).predicted[:1]
    monkeypatch.setattr(threading.Thread, "start", None)
    assert fit.predict(DATA[:1]).predicted.equals(expected)


class FakeStream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal


def sleep_per_item(queue):
    for _ in queue:
        queue.advance(1)
        time.sleep(0.12)


@pytest.mark.parametrize(
    ("progress", "output", "is_long", "is_shown"),
    [
        (None, "terminal", True, True),
        (None, "notebook", True, True),
        (None, "terminal", False, False),
        (None, "file", True, False),
        (False, "terminal", True, False),
        (True, "file", False, True),
    ],
)
def test_progress_bar_visibility(progress, output, is_long, is_shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", FakeStream(output == "terminal"))
    monkeypatch.setattr(_task_queue, "_PROGRESS_DELAY", 0 if is_long else 1000)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if output == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    run_parallel(sleep_per_item, range(3), (), Workers(1, progress), "Sleeping", 3)
    text = sys.stderr.getvalue()
    assert any(f"| {done}/3 " in text for done in (1, 2, 3)) if is_shown else not text


def test_progress_bar_labels_each_stage(capsys):
    fit_forest(progress=True)
    captured = capsys.readouterr()
    assert "Growing trees" in captured.err and "Importance" in captured.err and not captured.out
