"""What surrounds every command: warnings, progress and faults, all on standard error."""

import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import typer

from foldfit.errors import FoldfitWarning, InputError, printable


def _say(label: str, colour: str, message: object) -> None:
    typer.echo(typer.style(f"{label}: ", fg=colour, bold=True) + printable(str(message)), err=True)


@contextmanager
def session(threads: int | None = None) -> Iterator[None]:
    if threads and threads > 0:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    fault: BaseException | None = None
    with warnings.catch_warnings(record=True) as caught, ExitStack() as stack:
        warnings.simplefilter("always", FoldfitWarning)
        if sys.stderr.isatty():
            from foldfit.cli.bars import showing_progress

            stack.enter_context(showing_progress())
        import foldfit.model  # noqa: F401 - loaded while the collector is still off

        gc.freeze()
        gc.enable()
        try:
            yield
        except BrokenPipeError:  # the reader has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (InputError, OSError) as error:
            fault = error
        except MemoryError:
            fault = InputError(
                "The memory ran out. Give a lower --memory, so that the table is streamed."
            )
    for warning in caught:
        if warning.category is FoldfitWarning:
            _say("Warning", "yellow", warning.message)
        else:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )
    if fault:
        _say("Error", "red", fault)
        raise typer.Exit(2)
