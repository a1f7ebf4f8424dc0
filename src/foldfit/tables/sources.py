"""What DATA names, as pieces in the order of its rows."""

import glob
import os
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from foldfit.blocks.forks import check_not_forked
from foldfit.blocks.workers import Piece
from foldfit.errors import FRAME, STANDARD_INPUT, InputError, suggestion
from foldfit.tables.frames import read_frame
from foldfit.tables.options import Reading
from foldfit.tables.pieces import Read, cut, measure
from foldfit.tables.table import Table
from foldfit.tables.unpacking import Content, naming_faults

PACKED_SUFFIXES = {".gz", ".zst", ".bz2", ".xz"}
_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".xlsx"}


def is_dask_frame(data: Any) -> bool:
    return hasattr(data, "to_delayed")


def find_files(data: Any) -> list[Path]:
    """The files of a path, a folder or a glob; none for a frame or standard input."""
    if not isinstance(data, str | os.PathLike) or str(data) == "-":
        return []
    path = Path(data).expanduser()
    if path.is_dir():
        visible = (
            p for p in path.rglob("*") if not any(n[0] in "._~" for n in p.relative_to(path).parts)
        )
        found = [p for p in visible if p.suffix.lower() in _SUFFIXES | PACKED_SUFFIXES]
    elif path.exists():
        return [path]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))
    if not (found := list(filter(Path.is_file, found))):
        siblings = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggestion(path.name, siblings)
        hint = f" {hint}" if hint.startswith("Did") and not path.is_dir() else ""
        what = "holds no table files" if path.is_dir() else "does not exist"
        raise InputError(f"{data} {what}.{hint}")
    return sorted(found)


def _partition_keys(path: Path, root: Path) -> dict[str, str | None]:
    """The columns that Spark, Dask and pandas write as folders, such as city=Oslo/."""
    below = [part for n, part in enumerate(path.parent.parts) if (part,) != root.parts[n : n + 1]]
    pairs = (map(unquote, part.split("=", 1)) for part in below if "=" in part)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _load(
    read: Read, name: str, keys: dict[str, str | None], as_text: Collection[str] = ()
) -> Table:
    with naming_faults(name):
        table = read(as_text)
    added = {k: pl.lit(value, pl.String) for k, value in keys.items() if not table.header.match(k)}
    if not added or not table.header.names:
        return table
    cells = table.cells.with_columns(**added)
    return replace(table, cells=cells, header=replace(table.header, names=cells.columns))


def _read_whole(content: Content, name: str, reading: Reading, as_text: Collection[str]) -> Table:
    return cut(content, name, reading, None, b"".join)[0][0](as_text)


def _read_part(starts: bool, ends: bool, frame: Any, as_text: Collection[str] = ()) -> Table:
    table = frame if isinstance(frame, Table) else read_frame(frame, FRAME)
    return replace(table, starts_file=starts, ends_file=ends)


class Source:
    def __init__(self, data: Any, reading: Reading) -> None:
        check_not_forked()
        self.data, self.reading, self.files = data, reading, find_files(data)
        self.contents: dict[str, Content] = {  # a pipe can be read only once
            str(path): path.resolve() if path.is_file() else path.read_bytes()
            for path in self.files
        }
        if isinstance(data, str) and data == "-":
            self.contents[STANDARD_INPUT] = sys.stdin.buffer.read()
        self.name = str(data) if self.files else next(iter(self.contents), FRAME)
        if reading.lines and not self.contents:
            raise InputError("lines is for text files and workbooks. Slice a frame instead.")

    def _size_of(self, name: str) -> int:
        with naming_faults(name):
            return measure(content)[0] if isinstance(content := self.contents[name], Path) else 0

    def size(self) -> int:
        """About how many bytes the files' cells take in memory; 0 for anything else."""
        return sum(map(self._size_of, self.contents))

    def _frame_pieces(self, size: int | None) -> list[Piece]:
        if is_dask_frame(self.data):
            parts = self.data.to_delayed()
            ends = ((not number, number + 1 == len(parts)) for number in range(len(parts)))
            return [
                Piece(partial(_read_part, *at), 1, p) for at, p in zip(ends, parts, strict=True)
            ]
        table = read_frame(self.data, FRAME, self.reading.names)
        step = max(size // (8 * table.cells.width + 1), 1) if size else len(table) + 1
        slices = [
            replace(table, cells=table.cells[at : at + step])
            for at in range(0, len(table) or 1, step)
        ]
        return [
            Piece(partial(_read_part, s is slices[0], s is slices[-1], s), len(s)) for s in slices
        ]

    @contextmanager
    def pieces(self, size: int | None = None, scratch: Path | None = None) -> Iterator[list[Piece]]:
        """Pieces of about `size` bytes, or else one for each file.

        Compressed text and UTF-16 cannot be cut at any line, so they are unpacked in `scratch`.
        """
        with ExitStack() as stack:

            def keep(blocks: Iterator[bytes]) -> Path:
                folder = tempfile.TemporaryDirectory(prefix=".foldfit-", dir=scratch)
                with (copy := Path(stack.enter_context(folder), "table")).open("wb") as file:
                    file.writelines(blocks)
                return copy

            pieces = [] if self.contents else self._frame_pieces(size)
            for name, content in self.contents.items():
                whole = self._size_of(name) if size else 1
                reads: list[tuple[Read, int]] = [
                    (partial(_read_whole, content, name, self.reading), whole)
                ]
                if size and whole > size:
                    with naming_faults(name):
                        reads = cut(content, name, self.reading, size, keep)
                keys = _partition_keys(Path(name), Path(self.data).expanduser())
                pieces += [Piece(partial(_load, read, name, keys), own) for read, own in reads]
            yield pieces
