"""The queue and the progress bar of a job, which threads and Dask workers both use."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Generic, TypeVar

Item = TypeVar("Item", covariant=True)
Result = TypeVar("Result")

POLL_INTERVAL = 0.1  # Seconds.
_PROGRESS_DELAY = 2.0  # Seconds before an automatic progress bar appears.

thread_state = threading.local()


class TaskQueue(Generic[Item]):
    """A thread-safe iterator over the items of a job, which also counts the completed work."""

    def __init__(self, items: Sequence[Item], parent: "TaskQueue[object] | None" = None) -> None:
        self._items, self._lock = iter(items), threading.Lock()
        self._parent = parent  # The queue of the enclosing job, if this job is nested.
        self.is_cancelled, self.completed = False, 0

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        self.advance(0)
        with self._lock:
            return next(self._items)

    def advance(self, amount: int) -> None:
        """Add to the completed work. Raise CancelledError if the job has been cancelled."""
        if self._parent:
            self._parent.advance(0)
        if self.is_cancelled:
            raise CancelledError
        with self._lock:
            self.completed += amount


class Progress:
    """The progress bar of a job. If `enabled` is None, only a long interactive job shows it."""

    def __init__(self, label: str, total: int, enabled: bool | None) -> None:
        self._label, self._total, self._enabled = label, total, enabled
        self._start_time, self._bar = time.monotonic(), None

    def __enter__(self) -> "Progress":
        self._is_nested = getattr(thread_state, "has_progress", False)
        if self._is_nested:  # Only the outermost job shows a bar.
            self._enabled = False
        thread_state.has_progress = True
        self.update(lambda: 0)
        return self

    def __exit__(self, *_: object) -> None:
        thread_state.has_progress = self._is_nested
        if self._bar is not None:
            self._bar.close()

    def update(self, count_completed: Callable[[], int]) -> None:
        """Update the bar. `count_completed` is called only if a bar is shown."""
        if self._bar is not None:
            self._bar.update(count_completed() - self._bar.n)
        elif self._should_show() and ((completed := count_completed()) or self._enabled):
            from tqdm import tqdm

            self._bar = tqdm(desc=self._label, total=self._total, initial=completed, leave=False)

    def _should_show(self) -> bool:
        if self._enabled is not None:
            return self._enabled
        is_long = time.monotonic() - self._start_time > _PROGRESS_DELAY
        return is_long and ("ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty()))


def run_task(
    task: Callable[..., Result], queue: TaskQueue[object], shared: tuple[object, ...]
) -> Result:
    """Run `task` on the current thread. Any job that it starts also stays on this thread."""
    thread_state.queue = queue
    try:
        return task(queue, *shared)
    finally:
        thread_state.queue = None
