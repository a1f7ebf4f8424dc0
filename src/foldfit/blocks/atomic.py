"""Writing a file so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from foldfit.errors import InputError


def _cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written: {error.strerror or error}.")


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def _temporary(path: Path) -> Path:
    return path.resolve().with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")


def check_writable(path: Path) -> None:
    if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(
            f"{path} cannot be written: it is {'a folder' if path.is_dir() else 'read-only'}."
        )
    try:
        if not _is_device(path):
            (probe := _temporary(path)).touch(exist_ok=False)
            probe.unlink()
    except OSError as error:
        raise _cannot_write(path, error) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is complete and on disk."""
    check_writable(path)
    temporary = _temporary(path)
    try:
        if _is_device(path):
            with path.open("wb") as file:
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
        if not _is_device(path):
            temporary.unlink(missing_ok=True)
