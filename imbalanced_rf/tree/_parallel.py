"""Runs a task on threads or a Dask cluster, with a progress bar and prompt handling of Ctrl-C.

Kernels release the GIL, so Python threads use every core. Unlike numba's threading layers, they
are also safe after a fork and in concurrent fits.
"""

import functools
import math
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

import numba

from ..utils._resources import get_cpu_quota, get_ulimit_free_memory
from ._task_queue import POLL_INTERVAL, Progress, Result, TaskQueue, run_task, thread_state

if TYPE_CHECKING:
    from distributed import Client

# The approximate row visits per batch: a few milliseconds, far more than the overhead of a call.
_BATCH_COST = 400_000
# A thread reserves 72 MB for its stack and glibc's heap. Three times that is left for its arrays.
_BYTES_PER_THREAD = 4 * 72 * 2**20

_get_quota = functools.cache(get_cpu_quota)


@dataclass(frozen=True)
class Workers:
    """The thread count (-1 is all cores, -2 all but one) and whether to show a progress bar."""

    n_jobs: int = -1
    progress: bool | None = None

    @property
    def count(self) -> int:
        """The number of portable tasks that can run at once, on the Dask cluster or locally."""
        if getattr(thread_state, "queue", None):
            return 1
        if client := _get_dask_client():
            from ._dask import count_threads

            return count_threads(client)
        return self.n_threads

    @property
    def on_cluster(self) -> bool:
        return _get_dask_client() is not None

    @property
    def n_threads(self) -> int:
        cores = math.ceil(min(numba.config.NUMBA_NUM_THREADS, _get_quota()))
        return min(self.n_jobs, 4 * cores) if self.n_jobs > 0 else max(1, cores + 1 + self.n_jobs)


def split_batches(indices: range, item_cost: float, workers: Workers | None = None) -> list[range]:
    """Split `indices` into consecutive batches of a few milliseconds each.

    `item_cost` is the approximate row visits per index. With `workers`, the last batches are
    smaller, so that all workers finish together.
    """
    max_size = size = max(1, int(_BATCH_COST / max(item_cost, 1)))
    n_workers, batches = workers.count if workers else 1, []
    while indices:
        if n_workers > 1:
            size = min(max_size, max(1, max_size // 30, len(indices) // (2 * n_workers)))
        batches.append(indices[:size])
        indices = indices[size:]
    return batches


def run_parallel(
    task: Callable[..., Result],
    items: Sequence[object],
    shared: tuple[object, ...],
    workers: Workers,
    label: str,
    total: int,
    portable: bool = False,
) -> list[Result]:
    """Call ``task(queue, *shared)`` on each thread, and return the results.

    A task allocates its workspace, takes items until the queue is empty, and reports its part of
    `total` through ``queue.advance``. The assignment of items to tasks is nondeterministic, so the
    caller must merge the results in a way that does not depend on it. A `portable` task does not
    write to `shared`, so it runs on the Dask cluster if there is one, several times per thread.
    """
    parent = getattr(thread_state, "queue", None)
    # An enclosing job already has the cores and the bar. One small item is not worth a thread.
    if parent or (len(items) <= 1 and total <= 1 and not portable):
        return [task(TaskQueue(items, parent), *shared)]

    with Progress(label, total, workers.progress) as progress:
        if portable and (client := _get_dask_client()):
            from ._dask import run_on_cluster

            return run_on_cluster(client, task, items, shared, progress)
        max_threads = get_ulimit_free_memory() / _BYTES_PER_THREAD
        n_threads = int(max(1, min(workers.n_threads, len(items), max_threads)))
        return _run_on_threads(n_threads, task, TaskQueue(items), shared, progress)


def _run_on_threads(
    n_threads: int,
    task: Callable[..., Result],
    queue: TaskQueue[object],
    shared: tuple[object, ...],
    progress: Progress,
) -> list[Result]:
    """Run `task` on new threads. The caller only waits, as a kernel cannot handle Ctrl-C."""
    results: list[Result] = []
    exit_statuses: SimpleQueue[BaseException | None] = SimpleQueue()

    def run_thread() -> None:
        try:
            results.append(run_task(task, queue, shared))
            exit_statuses.put(None)
        except BaseException as error:
            exit_statuses.put(error)

    try:
        for _ in range(n_threads):
            threading.Thread(target=run_thread, name="imbalanced_rf").start()
        while len(results) < n_threads:
            try:
                if failure := exit_statuses.get(timeout=POLL_INTERVAL):
                    raise failure
            except Empty:
                progress.update(lambda: queue.completed)
        return results
    finally:
        queue.is_cancelled = True


def _get_dask_client() -> "Client | None":
    """Return the client of ``joblib.parallel_config(backend="dask")``, or None."""
    if "joblib" not in sys.modules or "distributed" not in sys.modules:
        return None  # That backend cannot be active, so neither module needs importing.
    from ._dask import get_active_client

    return get_active_client()
