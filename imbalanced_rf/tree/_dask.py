"""Runs a job on the Dask cluster that the user has selected through joblib.

joblib only supplies the client. Its own dispatch cannot cancel a running task, report a task's
progress, or scatter the data again after the last worker that held it has stopped.
"""

import pickle
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Generic

import cloudpickle
import distributed
import numpy as np
from joblib.parallel import get_active_backend

from ._task_queue import POLL_INTERVAL, Item, Progress, Result, TaskQueue, run_task

# More chunks would balance the load better, but each returns a result as large as the votes.
_CHUNKS_PER_THREAD = 4
_MAX_SCATTER_ATTEMPTS = 3
_REPORT_INTERVAL = 0.25  # Seconds.
_EVENT_TOPIC = "imbalanced_rf"


def get_active_client() -> distributed.Client | None:
    """Return the client of joblib's active backend, or None inside a task on the cluster."""
    client = getattr(get_active_backend()[0], "client", None)
    if not isinstance(client, distributed.Client):
        return None
    try:
        distributed.get_worker()
    except ValueError:
        return client
    return None  # Tasks that wait for other tasks could occupy every thread and deadlock.


def count_threads(client: distributed.Client) -> int:
    return max(1, sum(client.nthreads().values()))


def run_on_cluster(
    client: distributed.Client,
    task: Callable[..., Result],
    items: Sequence[object],
    shared: tuple[object, ...],
    progress: Progress,
) -> list[Result]:
    """Call `task` on each chunk of `items`. Dask reruns the chunks of a worker that stops."""
    chunks: dict[int, Sequence[object]] = {}
    results: list[Result] = []
    completed: dict[Hashable, int] = {}  # By the Dask key of a chunk's task.

    def count_completed() -> int:
        for _, (key, amount) in client.get_events(_EVENT_TOPIC):
            if key in completed:
                completed[key] = max(completed[key], amount)
        return sum(completed.values())

    for _ in range(_MAX_SCATTER_ATTEMPTS):
        scattered, pending = _broadcast_data(client, shared), {}
        try:
            if not chunks:
                n_chunks = max(1, min(len(items), _CHUNKS_PER_THREAD * count_threads(client)))
                chunks = {index: items[index::n_chunks] for index in range(n_chunks)}
            for index, chunk in chunks.items():
                future = client.submit(_run_chunk, Payload((task, chunk)), scattered, pure=False)
                pending[future], completed[future.key] = index, 0
            while pending:
                with suppress(TimeoutError, CancelledError):
                    distributed.wait(list(pending), POLL_INTERVAL, "FIRST_COMPLETED")
                for future in [future for future in pending if future.done()]:
                    index = pending.pop(future)
                    del completed[future.key]
                    with suppress(CancelledError):  # No remaining worker has the data.
                        result, completed[future.key] = future.result().contents
                        results.append(result)
                        del chunks[index]
                    future.release()
                progress.update(count_completed)
        finally:
            client.cancel([*pending, scattered])
        if not chunks:
            return results
    raise RuntimeError(
        f"The Dask cluster lost the data {_MAX_SCATTER_ATTEMPTS} times, as its workers stopped. "
        "See their logs, and check that the data fits in the memory of each."
    )


def _broadcast_data(client: distributed.Client, shared: tuple[object, ...]) -> distributed.Future:
    """Wait for a worker, and then scatter `shared` to all workers."""
    # An adaptive cluster starts a worker for a pending task, and keeps it while it holds the
    # task's result. A scatter has neither effect.
    dummy_task, n_failures = client.submit(int, 1, pure=False), 0
    try:
        while True:
            with suppress(TimeoutError):
                distributed.wait([dummy_task], POLL_INTERVAL)
            if dummy_task.done():
                try:
                    return client.scatter([Payload(shared)], broadcast=True, hash=False)[0]
                except OSError:  # A worker stopped during the transfer.
                    if (n_failures := n_failures + 1) == _MAX_SCATTER_ATTEMPTS:
                        raise
    finally:
        dummy_task.cancel()


class Payload(Generic[Item]):
    """A wrapper that Dask does not search for tasks. Its arrays unpickle aligned and writable."""

    def __init__(self, contents: Item) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[object, ...]:
        buffers: list[pickle.PickleBuffer] = []
        header = cloudpickle.dumps(self.contents, protocol=5, buffer_callback=buffers.append)
        return _load_payload, (header, [np.frombuffer(b.raw(), np.uint8) for b in buffers])


def _load_payload(header: bytes, buffers: list[np.ndarray]) -> Payload[object]:
    # Slices of a network message may be unaligned or read-only, so they are copied.
    return Payload(pickle.loads(header, buffers=[buffer.copy() for buffer in buffers]))


class _ChunkQueue(TaskQueue[object]):
    """The queue on a worker: it reports progress to the scheduler and polls for cancellation."""

    def __init__(self, items: Sequence[object]) -> None:
        super().__init__(items)
        self._worker, self._report_time = distributed.get_worker(), time.monotonic()
        self._key = self._worker.get_current_task()

    def advance(self, amount: int) -> None:
        super().advance(amount)
        if time.monotonic() - self._report_time > _REPORT_INTERVAL:
            self._worker.log_event(_EVENT_TOPIC, (self._key, self.completed))
            # Dask cannot interrupt a cancelled task, but stops listing it as processing.
            (active_keys,) = distributed.get_client().processing([self._worker.address]).values()
            self.is_cancelled, self._report_time = self._key not in active_keys, time.monotonic()


def _run_chunk(
    job: Payload[tuple[Callable[..., Result], Sequence[object]]],
    shared: Payload[tuple[object, ...]],
) -> Payload[tuple[Result, int]]:
    task, items = job.contents
    queue = _ChunkQueue(items)
    return Payload((run_task(task, queue, shared.contents), queue.completed))
