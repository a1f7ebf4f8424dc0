"""Writing a file so that a failure leaves the earlier one whole."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from foldfit.errors import InputError

_MOST_LINKS = 40  # as on Linux


def _cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written: {error.strerror or error}.")


def _descriptor(path: Path) -> int | None:
    """The number of the open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    folders = rf"/dev/fd|/proc/{os.getpid()}(/task/\d+)?/fd"
    for _ in range(_MOST_LINKS):  # one by one, since the last would lead on to the file itself
        if path.name.isdecimal() and re.fullmatch(folders, os.path.realpath(path.parent)):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _is_stream(path: Path) -> bool:
    """Whether it can only be written to, and not replaced."""
    device = path.exists() and not path.is_file() and not path.is_dir()
    return device or _descriptor(path) is not None


def _temporary(path: Path) -> Path:
    return path.resolve().with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")


def check_writable(path: Path) -> None:
    if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(
            f"{path} cannot be written: it is {'a folder' if path.is_dir() else 'read-only'}."
        )
    try:
        if (descriptor := _descriptor(path)) is not None:
            os.write(descriptor, b"")
        elif not _is_stream(path):
            (probe := _temporary(path)).touch(exist_ok=False)
            probe.unlink()
    except OSError as error:
        raise _cannot_write(path, error) from None


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Threads and processes take turns, for a result that is more than the one file."""
    from filelock import FileLock

    if _is_stream(path):
        yield
        return
    target = path.resolve()
    lock = target.with_name(f".{target.name[:100]}.lock")
    with FileLock(lock):
        try:
            yield
        finally:
            # A waiter sees that its file is gone, and makes another.
            with suppress(OSError):  # on Windows it cannot go until FileLock removes it
                lock.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is complete and on disk."""
    check_writable(path)
    temporary, stream = _temporary(path), _is_stream(path)
    try:
        if stream:
            # Opening a descriptor's file anew would lose its position, and the shell's `>>`.
            descriptor = _descriptor(path)
            with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
                yield file
            return
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path.resolve())
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        if not stream:
            temporary.unlink(missing_ok=True)
