"""The thread count respects the CPU and memory limits."""

import math

import numba
import pytest

from imbalanced_rf.tree import _parallel as _parallel
from imbalanced_rf.tree._parallel import Workers, run_parallel


def count_threads_used(n_jobs):
    return len(run_parallel(list, range(100), (), Workers(n_jobs), "Counting", 100))


@pytest.mark.parametrize(
    ("cores", "quota", "n_jobs", "expected"),
    [
        (16, math.inf, -1, 16),
        (16, 2.5, -1, 3),
        (16, 2.5, -2, 2),
        (16, 0.1, -1, 1),
        (16, 2, 50, 8),
        (2, 8, -1, 2),
    ],
)
def test_cpu_quota_and_numba_setting_limit_thread_count(
    cores, quota, n_jobs, expected, monkeypatch
):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", cores)
    monkeypatch.setattr(_parallel, "_get_quota", lambda: quota)
    assert count_threads_used(n_jobs) == expected


@pytest.mark.parametrize(("free_bytes", "expected"), [(1e9, 3), (1e6, 1), (-1, 1)])
def test_ulimit_limits_thread_count(free_bytes, expected, monkeypatch):
    monkeypatch.setattr(_parallel, "get_ulimit_free_memory", lambda: free_bytes)
    assert count_threads_used(4) == expected
