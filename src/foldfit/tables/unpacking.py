"""A file's bytes, with no compression and any text in UTF-8. Its first bytes tell its format."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import polars as pl

from foldfit.errors import InputError
from foldfit.tables.options import Reading

Content = Path | bytes

_SIGNATURES = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
    b"\x1f\x8b": "gzip",
}
_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
# In a table's few words, other code pages cannot be told from this one: "£" passes for Cyrillic.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_BLOCK = 2**18


@contextmanager
def naming_faults(source: str) -> Iterator[None]:
    """Whatever goes wrong in reading becomes an error that names the file."""
    faults = OSError, EOFError, zlib.error, pl.exceptions.PolarsError, pl.exceptions.PanicException
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{source} is not text in one known encoding. Name its --encoding, such as cp1251."
        ) from None
    except faults as error:
        raise unreadable(source, error) from None


def unreadable(source: str, error: BaseException) -> InputError:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return InputError(f"{source} cannot be read: {cause.strip().splitlines()[0][:200]}")


def _open(content: Content) -> BinaryIO:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def bytes_of(content: Content, most: int = -1) -> bytes:
    with _open(content) as file:
        return file.read(most)


def format_of(content: Content) -> str:
    head = bytes_of(content, 200)
    if json := _JSON.match(head):
        return "json array" if json[1] else "json lines"
    return next((name for mark, name in _SIGNATURES.items() if head.startswith(mark)), "text")


def _encoding_of(content: Content) -> str:
    """From the first block that is not plain ASCII, wherever in the file that is."""
    with _open(content) as file:
        while (block := file.read(_BLOCK)).isascii() and b"\0" not in block[:200]:
            if not block:
                return "utf-8"
        block += file.read(4096)
    import chardet

    return (
        chardet.detect(block, max_bytes=len(block), include_encodings=_ENCODINGS)["encoding"]
        or "utf-8"
    )


def unpacked(
    content: Content, reading: Reading, keep: Callable[[Iterator[bytes]], Content]
) -> tuple[Content, Reading]:
    """The plain content, and `reading` with the encoding that it had.

    `keep` takes any converted blocks, and joins them in memory or in a file.
    """
    if format_of(content) == "gzip":
        with _open(content) as file, gzip.open(file) as plain:
            content = keep(iter(lambda: plain.read(16 * _BLOCK), b""))
    if format_of(content) in ("parquet", "excel"):
        return content, reading
    encoding = codecs.lookup(reading.encoding or _encoding_of(content)).name
    if not encoding.startswith("utf-8"):
        with io.TextIOWrapper(_open(content), encoding, newline="") as text:
            content = keep(block.encode() for block in iter(lambda: text.read(16 * _BLOCK), ""))
    return content, replace(reading, encoding=encoding)
