"""Who works on the pieces of a large table: this process's threads, or a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from itertools import islice, starmap
from pathlib import Path
from typing import Any, TypeVar

from foldfit.blocks import progress
from foldfit.blocks.threads import limit_threads, one_blas_thread, thread_count
from foldfit.errors import InputError

Result = TypeVar("Result")
_CONNECT_SECONDS = 8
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
    total = (
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if hasattr(os, "sysconf")
        else 2**33
    )
    for limit in map(
        Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
    ):
        if limit.is_file() and (text := limit.read_text().strip()).isdigit():
            total = min(total, int(text))
    return total // 2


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


def _in_order(futures: Iterator[Any], ahead: int) -> Iterator[Any]:
    """The results of tasks that start as `futures` is read, with at most `ahead` under way."""
    waiting = deque(islice(futures, ahead))
    while waiting:
        result = waiting.popleft().result()
        waiting.extend(islice(futures, 1))
        yield result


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
            yield from _in_order(tasks, 3 * threads)
        finally:
            pool.shutdown(cancel_futures=True)

    def _on_cluster(
        self, work: Callable[[int, Any], Result], pieces: Sequence[Piece]
    ) -> Iterator[Result]:
        import dask

        ahead = 3 * max(sum(self.client.nthreads().values()), 1)
        shared = dask.delayed(work, traverse=False, name=f"foldfit-{os.urandom(8).hex()}")

        def start(number: int, piece: Piece) -> Any:
            read = dask.delayed(piece.read, traverse=False)
            arguments = [] if piece.argument is None else [piece.argument]
            return self.client.compute(
                dask.delayed(_alone)(shared, number, read, *arguments), retries=0
            )

        yield from _in_order(starmap(start, enumerate(pieces)), ahead)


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
        yield Workers(client)
