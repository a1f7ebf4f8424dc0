"""What DATA names, to be read whole or a piece at a time."""

import glob
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from foldfit.blocks.workers import Piece
from foldfit.errors import InputError, listing, suggestion
from foldfit.tables.files import read_file
from foldfit.tables.frames import as_polars
from foldfit.tables.options import Reading
from foldfit.tables.pieces import cut, measure
from foldfit.tables.remarks import Remarks
from foldfit.tables.table import Table, fold_name
from foldfit.tables.unpacking import Content, naming_faults, unpacked

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", ".jsonl", ".ndjson", ".xlsx"}
_first_process = cache(os.getpid)


def is_dask_frame(data: Any) -> bool:
    return hasattr(data, "to_delayed")


def find_files(data: Any) -> list[Path]:
    """The files of a path, a folder or a glob; none for a frame or standard input."""
    if not isinstance(data, str | os.PathLike) or str(data) == "-":
        return []
    path = Path(data).expanduser()
    if path.is_dir():
        visible = (
            p for p in path.rglob("*") if not any(n[0] in "._" for n in p.relative_to(path).parts)
        )
        found = [p for p in visible if p.suffix.lower() in _TABLE_SUFFIXES and p.is_file()]
    elif path.exists():
        return [path]
    else:
        found = [
            Path(name) for name in glob.glob(str(path), recursive=True) if os.path.isfile(name)
        ]
    if not found:
        siblings = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggestion(path.name, siblings)
        hint = f" {hint}" if hint.startswith("Did") and not path.is_dir() else ""
        what = "holds no table files" if path.is_dir() else "does not exist"
        raise InputError(f"{data} {what}.{hint}")
    return sorted(found)


def check_same_columns(table: Table, names: list[str], first: str) -> None:
    theirs, ours = ({fold_name(name): name for name in side} for side in (table.names, names))
    if differing := [(theirs | ours)[name] for name in sorted(theirs.keys() ^ ours.keys())]:
        raise InputError(
            f"{table.source} and {first} have different columns: only one has {listing(differing)}."
        )


def _join(tables: list[Table], source: str) -> Table:
    first = tables[0]
    frames = []
    for table in tables:
        check_same_columns(table, first.names, first.source)
        frames.append(pl.DataFrame([table.cells[table.find(n, "")].alias(n) for n in first.names]))
    for table in tables[1:]:
        first.remarks.add(table.remarks)
    return replace(first, cells=pl.concat(frames, how="vertical_relaxed"), source=source)


def _read_frame(reading: Reading, data: Any) -> Table:
    headed = hasattr(data, "columns") or not hasattr(data, "ndim")
    return Table(as_polars(data), "The data", reading, has_header=headed)


def _read_whole(content: Content, name: str, reading: Reading) -> Table:
    content, reading = unpacked(content, reading, b"".join)
    return read_file(content, name, reading)


def _partition_keys(path: Path, root: Path) -> dict[str, str | None]:
    """The columns that Spark, Dask and pandas write as folders, such as city=Oslo/."""
    below = [part for n, part in enumerate(path.parent.parts) if (part,) != root.parts[n : n + 1]]
    pairs = (map(unquote, part.split("=", 1)) for part in below if "=" in part)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _load(read: Callable[[], Table], name: str, keys: dict[str, str | None]) -> Table:
    with naming_faults(name):
        table = read()
    added = {key: pl.lit(value, pl.String) for key, value in keys.items() if not table.match(key)}
    return replace(table, cells=table.cells.with_columns(**added)) if added else table


class Source:
    def __init__(self, data: Any, reading: Reading) -> None:
        if _first_process() != os.getpid():
            raise InputError(
                "Polars, which reads the tables, would hang in a process that was forked after its "
                "first use. Start processes with multiprocessing.get_context('spawn')."
            )
        self.data, self.reading, self.files = data, reading, find_files(data)
        self.name = str(data) if self.files else "The data"

    def _loader(self, path: Path, read: Callable[[], Table]) -> Callable[[], Table]:
        return partial(_load, read, str(path), _partition_keys(path, Path(self.data).expanduser()))

    def _whole(self, path: Path) -> Callable[[], Table]:
        content = path.resolve() if path.is_file() else path.read_bytes()  # a pipe reads only once
        return self._loader(path, partial(_read_whole, content, str(path), self.reading))

    def read(self) -> Table:
        if isinstance(self.data, str) and self.data == "-":
            with naming_faults("Standard input"):
                return _read_whole(sys.stdin.buffer.read(), "Standard input", self.reading)
        if not self.files:
            frame = self.data.compute() if is_dask_frame(self.data) else self.data
            return _read_frame(self.reading, frame)
        tables = [self._whole(path)() for path in self.files]
        return tables[0] if len(tables) == 1 else _join(tables, self.name)

    def _size_of(self, path: Path) -> int:
        with naming_faults(str(path)):
            return measure(path)[0] if path.is_file() else 0

    def size(self) -> int:
        """About how many bytes the files' cells take in memory; 0 for anything else."""
        return sum(map(self._size_of, self.files))

    @contextmanager
    def pieces(self, size: int, scratch: Path | None = None) -> Iterator[list[Piece]]:
        """Pieces of about `size` bytes, in the order of the rows.

        Neither gzip nor UTF-16 can be cut at any line, so large files are unpacked in `scratch`.
        """
        if is_dask_frame(self.data):
            read = partial(_read_frame, self.reading)
            yield [Piece(read, 1, part) for part in self.data.to_delayed()]
        elif not self.files:
            table = self.read()
            rows = max(size // (8 * max(len(table.names), 1)), 1)
            first, *rest = list(table.cells.iter_slices(rows)) or [table.cells]
            parts = [
                replace(table, cells=first),
                *(replace(table, cells=cells, remarks=Remarks()) for cells in rest),
            ]
            yield [Piece(partial(deepcopy, part), len(part)) for part in parts]
        else:
            with ExitStack() as stack:

                def keep(blocks: Iterator[bytes]) -> Path:
                    folder = tempfile.TemporaryDirectory(prefix=".foldfit-", dir=scratch)
                    with (copy := Path(stack.enter_context(folder), "table")).open("wb") as file:
                        file.writelines(blocks)
                    return copy

                yield [piece for path in self.files for piece in self._cut(path, size, keep)]

    def _cut(self, path: Path, size: int, keep: Callable[[Iterator[bytes]], Path]) -> list[Piece]:
        if (whole := self._size_of(path)) <= size:
            return [Piece(self._whole(path), whole)]
        with naming_faults(str(path)):
            plain, reading = unpacked(path.resolve(), self.reading, keep)
            assert isinstance(plain, Path)
            pieces = cut(plain, str(path), reading, size)
        return [replace(piece, read=self._loader(path, piece.read)) for piece in pieces]
