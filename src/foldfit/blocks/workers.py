"""Who works on the pieces of a large table: this process's threads, or a Dask cluster."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from itertools import islice, starmap
from typing import Any, TypeVar

import proclimits

from foldfit.blocks import progress
from foldfit.blocks.threads import limit_threads, one_blas_thread, thread_count
from foldfit.errors import InputError

Result = TypeVar("Result")
_CONNECT_SECONDS = 8
_PATIENCE_SECONDS = 30  # with a cluster that has no workers: time enough to restart one
_POLL_SECONDS = 1.0
_USUAL_MEMORY = 2**33  # where the system does not say
_RESERVED = 400 * 10**6  # for Python, its libraries and the compiler


@dataclass(frozen=True)
class Piece:
    """Some rows that are not read yet. It can be pickled, so that any worker can read them."""

    read: Callable[..., Any]
    size: int  # in proportion to its rows
    argument: Any = None  # a Dask partition, which `read` takes once it is computed

    def load(self) -> Any:
        computed = [] if self.argument is None else [self.argument.compute(scheduler="sync")]
        return self.read(*computed)


def available_memory() -> int:
    """Half of what this machine, or its container, has."""
    limited = proclimits.get_memory_budget()
    total = limited.limit if limited else proclimits.get_machine_memory_bytes()
    return (total or _USUAL_MEMORY) // 2


@dataclass(frozen=True)
class Budget:
    spare: int  # bytes

    @staticmethod
    def of(memory: int | None) -> "Budget":
        total = memory or available_memory()
        return Budget(max(total - _RESERVED, total // 8))

    def holds(self, size: int, *, automatic: bool) -> bool:
        """Whether a table whose cells take `size` bytes can be fitted in memory."""
        return size < 2**18 or size * (12 if automatic else 6) <= self.spare

    @property
    def piece(self) -> int:
        return min(max(self.spare // (8 * thread_count()), 2**18), 2**26)

    @property
    def sample_cells(self) -> int:
        return self.spare // 200


def _alone(work: Callable[[int, Any], Result], number: int, read: Any, *argument: Any) -> Result:
    # There is a task for each thread already, so a task starts none of its own.
    with limit_threads(1), one_blas_thread():
        return work(number, read(*argument))


def _in_order(futures: Iterator[Any], ahead: int, result_of: Callable[[Any], Any]) -> Iterator[Any]:
    """The results of tasks that start as `futures` is read, with at most `ahead` under way."""
    waiting = deque(islice(futures, ahead))
    while waiting:
        result = result_of(waiting.popleft())
        waiting.extend(islice(futures, 1))
        yield result


def _cluster_threads(client: Any) -> int:
    return sum(client.nthreads(callback_timeout=_PATIENCE_SECONDS).values())


def _fetch(client: Any, task: Any) -> Any:
    """A task's result, however slow, while there are workers. Dask alone would wait for ever."""
    import asyncio

    # Even a finished task's result can be lost with its worker, so the transfer is watched too.
    gathering = client.gather(task, asynchronous=True)
    fetching = asyncio.run_coroutine_threadsafe(gathering, client.loop.asyncio_loop)
    last_staffed = time.monotonic()
    while not wait([fetching], _POLL_SECONDS).done:
        if _cluster_threads(client):
            last_staffed = time.monotonic()
        elif time.monotonic() - last_staffed > _PATIENCE_SECONDS:
            task.cancel()
            raise InputError(
                f"Every Dask worker was lost, and none has joined in {_PATIENCE_SECONDS} seconds. "
                "See their logs, start some with `dask worker`, and fit again."
            )
    return fetching.result()


@contextmanager
def _naming_losses(client: Any) -> Iterator[None]:
    """Faults of the cluster become InputErrors. Those of the tasks pass as they are."""
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker:
        raise InputError(
            "Dask workers keep dying on one piece of the table. If their logs say that the "
            "memory ran out, give a lower --memory, or smaller partitions."
        ) from None
    except Exception as error:
        cut_off = isinstance(error, CancelledError | CommClosedError | TimeoutError)
        if not cut_off and client.status == "running":
            raise
        raise InputError(
            "The Dask scheduler was lost, or has dropped the work. See its log, and fit again."
        ) from error


class Workers:
    """Calls `work(number, table)` for each piece, and yields the results in order.

    Only a few results exist at once, so a caller that merges as it goes needs little memory.
    """

    def __init__(self, client: Any = None) -> None:
        self.client = client

    def map(
        self,
        description: str,
        work: Callable[[int, Any], Result],
        pieces: Sequence[Piece],
        rows: Callable[[Result], int],
    ) -> Iterator[Result]:
        results = self._on_cluster(work, pieces) if self.client else self._on_threads(work, pieces)
        with progress.task(description, sum(piece.size for piece in pieces)) as advance:
            for piece, result in zip(pieces, results, strict=True):
                advance(piece.size, rows(result))
                yield result

    def one(self, work: Callable[[int, Any], Result], number: int, piece: Piece) -> Result:
        (result,) = self.map("Looking", lambda _, table: work(number, table), [piece], lambda _: 0)
        return result

    def _on_threads(
        self, work: Callable[[int, Any], Result], pieces: Sequence[Piece]
    ) -> Iterator[Result]:
        threads = thread_count()
        if threads == 1 or len(pieces) < threads:
            yield from (work(number, piece.load()) for number, piece in enumerate(pieces))
            return
        pool = ThreadPoolExecutor(threads, "foldfit-pieces")
        tasks = (
            pool.submit(copy_context().run, _alone, work, number, piece.load)
            for number, piece in enumerate(pieces)
        )
        try:
            yield from _in_order(tasks, 3 * threads, Future.result)
        finally:
            pool.shutdown(cancel_futures=True)

    def _on_cluster(
        self, work: Callable[[int, Any], Result], pieces: Sequence[Piece]
    ) -> Iterator[Result]:
        import dask

        shared = dask.delayed(work, traverse=False, name=f"foldfit-{os.urandom(8).hex()}")

        def start(number: int, piece: Piece) -> Any:
            read = dask.delayed(piece.read, traverse=False)
            arguments = [] if piece.argument is None else [piece.argument]
            return self.client.compute(
                dask.delayed(_alone)(shared, number, read, *arguments), retries=0
            )

        with _naming_losses(self.client):
            ahead = 3 * max(_cluster_threads(self.client), 1)
            tasks = starmap(start, enumerate(pieces))
            yield from _in_order(tasks, ahead, partial(_fetch, self.client))


@contextmanager
def workers_at(address: str | None, *, use_running_client: bool) -> Iterator[Workers]:
    """This process's threads, unless there is a scheduler to use."""
    if address is None and not use_running_client:
        yield Workers()
        return
    try:
        import distributed
    except ImportError:
        if address is not None:
            raise InputError('--scheduler needs Dask: pip install "foldfit[dask]"') from None
        yield Workers()
        return
    if address is None:
        try:
            running = distributed.default_client()
        except ValueError:
            running = None
        yield Workers(running)
        return
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=5)
        except TimeoutError:
            raise InputError(
                f"The scheduler at {address} has no workers. Start some with `dask worker`."
            ) from None
        try:
            yield Workers(client)
        finally:
            # Closed while it tries to reconnect, a client would log tracebacks.
            deadline = time.monotonic() + 2 * _CONNECT_SECONDS
            while client.status in ("connecting", "closing") and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
