"""A fork copies Polars's pools without their threads, and then waits on them for ever.

The fork may come before foldfit is imported, where no hook of ours sees it, and Polars does not
say whether its pools have started. So a process that may be a fork tries them on a spare thread.
"""

import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import polars as pl

from foldfit.errors import InputError

_PATIENCE_SECONDS = 5  # for a trial that takes milliseconds
_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags: see proc_pid_stat(5) and ps(1)


def _may_be_a_fork() -> bool:
    """Other processes are spared the trial, which a busy or slow Polars could fail."""
    with suppress(OSError):
        after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2]
        if flags := int(after_name.split()[6]):  # some sandboxes leave them all 0
            return bool(flags & _FORKED_WITHOUT_EXEC)
    return hasattr(os, "fork")


def _use_every_pool() -> None:
    rows = pl.read_csv(b"a\n2\n1\n").sort("a")
    rows.lazy().group_by("a").len().collect(engine="streaming")


@cache
def _trial(process_id: int) -> threading.Thread | None:
    if not _may_be_a_fork():
        return None
    trial = threading.Thread(target=_use_every_pool, name="foldfit-fork-trial", daemon=True)
    trial.start()
    return trial


def check_not_forked() -> None:
    """Raise an InputError where Polars would hang. Only a process's first call costs anything."""
    if trial := _trial(os.getpid()):
        trial.join(_PATIENCE_SECONDS)
        if trial.is_alive():
            raise InputError(
                "Polars, which reads the tables, would hang in a process that was forked after its "
                "first use. Start processes with multiprocessing.get_context('spawn')."
            )
