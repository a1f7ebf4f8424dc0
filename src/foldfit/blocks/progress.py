"""Long work announces itself here; the command line decides how to show it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[..., None]  # takes an amount of work and, if it counts rows, how many
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("progress_display", default=None)


def task(description: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """A context that yields a function to call with each amount of work done."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda *_: None)


@contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
