"""A file's bytes, with no compression and any text in UTF-8. Its first bytes tell its format."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import polars as pl

from foldfit.errors import InputError
from foldfit.tables.options import Reading

Content = Path | bytes
Keep = Callable[[Iterator[bytes]], Content]  # joins blocks, in memory or in a file

_FORMATS = {
    "parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",
    "excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "packed": rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "json array": rb'(\xef\xbb\xbf)?\s*\[\s*(\{\s*"|\]\s*$)',
    "json lines": rb'(\xef\xbb\xbf)?\s*\{\s*"',
}
# In a table's few words, other code pages cannot be told from this one: "£" passes for Cyrillic.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
BLOCK, _HEAD = 2**20, 2**17


@contextmanager
def naming_faults(source: str) -> Iterator[None]:
    """Whatever goes wrong in reading becomes an error that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeError:
        raise InputError(
            f"{source} is not text in one known encoding. Name its --encoding, such as cp1251."
        ) from None
    except (Exception, pl.exceptions.PanicException) as error:  # each decoder has its own kinds
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(f"{source} cannot be read: {cause[:200]}") from error


def opened(content: Content) -> BinaryIO:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def decompressing(file: BinaryIO) -> BinaryIO:
    from xopen import xopen

    return xopen(file, "rb", threads=0)


def bytes_of(content: Content, most: int = -1) -> bytes:
    with opened(content) as file:
        return file.read(most)


def format_of(content: Content) -> str:
    head = bytes_of(content, 200)
    return next((name for name, mark in _FORMATS.items() if re.match(mark, head)), "text")


def encoding_of(data: bytes, reading: Reading, most: int | None = None) -> str:
    import chardet

    name = (
        reading.encoding
        or chardet.detect(data, max_bytes=most or len(data) + 1, include_encodings=_ENCODINGS)[
            "encoding"
        ]
    )
    return codecs.lookup(name or "utf-8").name


def unpacked(content: Content, reading: Reading, keep: Keep) -> tuple[Content, Reading]:
    """The plain content, and `reading` with the encoding that its head shows, if it shows one."""
    if format_of(content) == "packed":
        with opened(content) as file, decompressing(file) as plain:
            content = keep(iter(lambda: plain.read(4 * BLOCK), b""))
    if format_of(content) in ("parquet", "excel"):
        return content, reading
    encoding = encoding_of(bytes_of(content, _HEAD + 1), reading, _HEAD)
    if not encoding.startswith(("utf-8", "ascii")):
        with io.TextIOWrapper(opened(content), encoding, newline="") as text:
            content = keep(block.encode() for block in iter(lambda: text.read(4 * BLOCK), ""))
    return content, reading if encoding == "ascii" else replace(reading, encoding=encoding)


def as_utf8(data: bytes, reading: Reading) -> bytes:
    """Of `unpacked` content. After a head of plain ASCII, these bytes show their own encoding."""
    encoding = "utf-8" if reading.encoding else encoding_of(data, reading)
    return data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
