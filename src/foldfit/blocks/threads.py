"""One pool of threads for kernels that release the GIL.

Numba's own `parallel=True` is unsafe under user threads and forks, so it is never used.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

import proclimits

Item = TypeVar("Item")
Result = TypeVar("Result")

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_holds_blas: ContextVar[bool] = ContextVar("holds_blas", default=False)


@cache
def _cpu_quota() -> float:
    """The cores' worth of time that a container or a service may use."""
    return proclimits.get_cpu_limit() or math.inf


def thread_count() -> int:
    if limit := _limit.get():
        return limit
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    return math.ceil(min(cores or 1, _cpu_quota()))


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    token = _limit.set(count or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401 - SciPy's BLAS must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Shared:
    """What the threads of one process share. A forked child starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pools: dict[int, ThreadPoolExecutor] = {}
        self.blas_lock = threading.Lock()


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS's threads from competing with ours.

    Its limit is usually the whole process's, and only the thread that set it may lift it. So of
    several users' threads, one holds it and the others do nothing.
    """
    lock = _shared.blas_lock
    if not lock.acquire(blocking=False):
        yield
        return
    token = _holds_blas.set(True)
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _holds_blas.reset(token)
        lock.release()


def _help(wanted: list[Callable[[], None]]) -> None:
    # Some builds of BLAS keep a limit for each thread.
    with _blas().limit(limits=1) if _holds_blas.get() else nullcontext():
        for function in wanted:
            function()


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[work(item) for item in items]` on all threads.

    The caller works too, and idle threads join it, so calls can nest without deadlock.
    """
    jobs = list(items)
    threads = thread_count() if len(jobs) > 1 else 1
    if threads == 1:
        return [work(job) for job in jobs]

    results: list[Any] = [None] * len(jobs)
    waiting = iter(range(len(jobs)))

    def drain() -> None:
        try:
            for index in waiting:
                results[index] = work(jobs[index])
        finally:
            for _ in waiting:  # after a failure, nobody starts another job
                pass

    with _shared.lock:
        if threads not in _shared.pools:
            _shared.pools[threads] = ThreadPoolExecutor(threads - 1, "foldfit")
        pool = _shared.pools[threads]
    # A cancelled request stays queued until a thread is free, and must hold no data meanwhile.
    wanted = [drain]
    with one_blas_thread():
        helpers = [
            pool.submit(copy_context().run, _help, wanted)
            for _ in range(min(threads, len(jobs)) - 1)
        ]
        try:
            drain()
        finally:
            wanted.clear()
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()
    return results


def spans(count: int, size: int) -> list[slice]:
    """Nearly equal slices of `range(count)`, none longer than `size`."""
    pieces = max(1, -(-count // max(size, 1)))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]
