"""Progress bars on a terminal, for long work and for the first run's compilation."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from foldfit.blocks import progress


class _Bars(event.Listener):  # type: ignore[misc]
    """The bars show only while some task runs, so that they never mix with results."""

    def __init__(self) -> None:
        self._bars = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[rows]}"),
            TimeRemainingColumn(compact=True),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._lock = threading.Lock()
        self._compiling: list[Any] = []

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[progress.Advance]:
        rows_done = 0

        def advance(amount: int, rows: int = 0) -> None:
            nonlocal rows_done
            rows_done += rows
            self._bars.update(task, advance=amount, rows=f"{rows_done:,} rows" if rows_done else "")

        with self._lock:
            task = self._bars.add_task(description, total=total, rows="")
            self._bars.start()
        try:
            yield advance
        finally:
            with self._lock:
                self._bars.remove_task(task)
                if not self._bars.tasks:
                    self._bars.stop()

    # Numba compiles one function at a time, and those that it calls within that.

    def on_start(self, _: Any) -> None:
        self._compiling.append(
            None if self._compiling else self.task("Compiling (first run only)", None)
        )
        if self._compiling[-1]:
            self._compiling[-1].__enter__()

    def on_end(self, _: Any) -> None:
        if task := self._compiling.pop():
            task.__exit__(None, None, None)


@contextmanager
def showing_progress() -> Iterator[None]:
    bars = _Bars()
    with progress.shown_by(bars.task), event.install_listener("numba:compile", bars):
        yield
