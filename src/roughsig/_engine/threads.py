"""The thread pool: it survives a fork, serves concurrent callers and yields to Ctrl-C."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

Task = TypeVar("Task")
Progress = Callable[[int, int], None]

# Handing work to the pool costs about 50 microseconds, so shorter jobs than this run inline.
_INLINE_SECONDS = 3e-4
_WATCHED_SECONDS = 0.05

_limit: ContextVar[int | None] = ContextVar("limit", default=None)
_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1024, "roughsig")  # threads start only as they are needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().lib_controllers)


@contextlib.contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def threads(count: int | None) -> contextlib.AbstractContextManager[None]:
    """Use this many threads inside a `with` block. Results do not depend on it.

    The default is the least of the usable cores, `OMP_NUM_THREADS`, `NUMBA_NUM_THREADS`, and any
    limit set through threadpoolctl or `torch.set_num_threads`.
    """
    if count is not None and not (isinstance(count, int | np.integer) and count >= 1):
        raise ValueError(f"the number of threads must be a positive integer, not {count!r}")
    return _setting(_limit, count)


def progress(report: Progress | None) -> contextlib.AbstractContextManager[None]:
    """Inside a `with` block, long calls report (tasks done, tasks) for each of their stages."""
    return _setting(_progress, report)


def portion(start: int, size: int, total: int) -> contextlib.AbstractContextManager[None]:
    """Inside a `with` block, report progress as `size` out of `total`, from `start` on."""
    report = _progress.get()
    return progress(report and (lambda done, tasks: report(start + size * done // tasks, total)))


def count() -> int:
    """How many threads a job started here may use."""
    if (limit := _limit.get()) is not None:
        return int(limit)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limits = [cores, *(library.num_threads for library in _libraries())]
    settings = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    limits += [int(setting) for setting in settings if setting.isdecimal()]
    if "torch" in sys.modules:
        limits.append(sys.modules["torch"].get_num_threads())
    return min(limit for limit in limits if limit)


def run(
    work: Callable[[Task], object],
    tasks: Sequence[Task],
    seconds: float,
    stop: np.ndarray | None = None,
) -> None:
    """Call `work` on every task, starting them in order. `seconds` is a rough total cost.

    After an error or Ctrl-C no further task starts, and those running are waited for. So a task
    should last about 10 ms, or else watch `stop[0]`, which is then set to 1.
    """
    workers = 1 if seconds < _INLINE_SECONDS else min(count(), len(tasks))
    if workers <= 1 and seconds < _WATCHED_SECONDS:
        for task in tasks:
            work(task)
        return

    queue, lock, done = iter(range(len(tasks))), threading.Lock(), [0]
    flag = np.zeros(1, np.int64) if stop is None else stop

    def drain() -> None:
        try:
            with threads(1):
                for index in queue:
                    if flag[0]:
                        return
                    work(tasks[index])
                    with lock:
                        done[0] += 1
        except BaseException:
            flag[0] = 1
            raise

    # Python handles signals in the calling thread, so it only watches a long job.
    watching, report, futures = seconds >= _WATCHED_SECONDS, _progress.get(), []
    try:
        futures += [_pool().submit(drain) for _ in range(workers - (not watching))]
        if not watching:
            drain()
        while wait(futures, 0.1).not_done:
            if report:
                report(done[0], len(tasks))
    except BaseException:
        flag[0] = 1
        wait(futures)
        raise
    for future in futures:
        future.result()
    if report and watching:
        report(len(tasks), len(tasks))
