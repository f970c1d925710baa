"""The thread pool, its limit, and the progress callback."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
lazy from concurrent import futures

from restore_cli.engine.core.regions import split

MIN_PARALLEL_SAMPLES = 1 << 17  # below this, waking a thread costs more than it saves
CORE_COUNT = os.process_cpu_count() or 1

_thread_limit = ContextVar("thread_limit", default=CORE_COUNT)
# Solvers call this after each iteration, so that a caller can show progress or interrupt.
iteration_callback: ContextVar[Callable[[], object]] = ContextVar(
    "iteration_callback", default=lambda: None
)


def report_iteration() -> None:
    iteration_callback.get()()


@contextmanager
def limit_threads(max_threads: int | None) -> Iterator[None]:
    """Limit the calling thread's parallelism, so that concurrent jobs do not oversubscribe."""
    with _thread_limit.set(min(max_threads or CORE_COUNT, _thread_limit.get())):
        yield


@cache
def _get_pool() -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(CORE_COUNT)


os.register_at_fork(after_in_child=_get_pool.cache_clear)  # a child inherits no threads


def get_thread_count(sample_count: int) -> int:
    """Return how many threads may work on this many samples."""
    return _thread_limit.get() if sample_count >= MIN_PARALLEL_SAMPLES else 1


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], sample_count: int
) -> list[Result]:
    """Return `[function(item) for item in items]`, on threads if `sample_count` justifies it."""
    thread_count = min(get_thread_count(sample_count), len(items))
    if thread_count <= 1:
        return [function(item) for item in items]

    def run_part(part: slice) -> list[Result]:
        with limit_threads(1):
            return [function(item) for item in items[part]]

    first, *others = split(len(items), thread_count)
    pending = [_get_pool().submit(run_part, part) for part in others]
    return run_part(first) + [result for future in pending for result in future.result()]
