"""The interface of a timed call, and the timer."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

THREADS = 2
RATIO = 0.25
BATCH_ROWS = 50_000
# A call is repeated, and its best time kept, until it has used this many seconds or runs.
REPEAT_SECONDS, MAX_REPEATS = 0.5, 100


@dataclass(frozen=True)
class Task(Generic[T]):
    """`call` is timed. The others take its result, and only `predictors` are timed too."""

    call: Callable[[], T]
    get_metrics: Callable[[T], dict[str, float]] = lambda _: {}
    predictors: dict[str, Callable[[T], object]] = field(default_factory=dict)


def measure_min_time(call: Callable[..., T], *arguments: object) -> tuple[float, T]:
    """Return the minimum time of `call` in seconds, and its result."""
    times: list[float] = []
    while sum(times) < REPEAT_SECONDS and len(times) < MAX_REPEATS:
        result = None  # Free the previous result, so that it does not count towards peak memory.
        start = time.perf_counter()
        result = call(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result
