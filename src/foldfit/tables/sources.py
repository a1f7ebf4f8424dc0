"""What DATA names, to be read whole or a piece at a time."""

import glob
import gzip
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from foldfit.blocks.workers import Piece
from foldfit.errors import InputError, listing, suggestion
from foldfit.tables import files, text
from foldfit.tables.frames import as_polars
from foldfit.tables.reading import Reading
from foldfit.tables.table import Table, fold_name

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", ".jsonl", ".ndjson", ".xlsx"}
_TEXT_GROWTH = 3  # bytes of cells for each byte of text, generously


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
    notes = [f"{table.source}: {note}" for table in tables for note in table.notes]
    return replace(
        first, cells=pl.concat(frames, how="vertical_relaxed"), source=source, notes=notes
    )


def _read_frame(reading: Reading, data: Any) -> Table:
    headed = hasattr(data, "columns") or not hasattr(data, "ndim")
    return Table(as_polars(data), "The data", reading, has_header=headed)


def _read_rows(path: Path, name: str, reading: Reading, start: int, count: int) -> Table:
    try:
        cells = pl.scan_parquet(path, glob=False).slice(start, count).collect().rechunk()
    except files.READ_FAULTS as error:
        raise files.unreadable(name, error) from None
    return Table(as_polars(cells), name, reading)


def _aligned_rows(path: Path, name: str, most: int) -> int:
    """Rows for a piece that splits few row groups. Polars reads each group as one chunk."""
    try:
        first = (
            pl.scan_parquet(path, glob=False).select(pl.first()).head(max(most, 2**21)).collect()
        )
    except files.READ_FAULTS as error:
        raise files.unreadable(name, error) from None
    group = first[:, 0].chunk_lengths()[0]
    if group > most:
        return -(-group // -(-group // most))
    return group * max(min(most, 2**17) // group, 1)


def _count_lines(path: Path, stop: int) -> int:
    with path.open("rb") as file:
        return sum(file.read(min(2**24, stop - at)).count(b"\n") for at in range(0, stop, 2**24))


def _read_bytes(
    path: Path,
    name: str,
    reading: Reading,
    as_text: Collection[str],
    layout: text.TextLayout | None,
    start: int,
    stop: int,
) -> Table:
    with path.open("rb") as file:
        file.seek(start)
        data, ends_file = file.read(stop - start), not file.read(1)
    if layout is None:
        return files.read_file(data, name, reading)
    before = partial(_count_lines, path, start) if start else None
    return files.read_text(
        data, layout, name, reading, as_text, lines_before=before, ends_file=ends_file
    )


def _record_ends(path: Path, step: int, *, quoted: bool) -> list[int]:
    """Offsets about `step` apart that fall between records, never inside a quoted cell."""
    ends = [0]
    with path.open("rb") as file:
        while block := file.read(step) + file.readline():
            inside = quoted and b'"' in block and block.count(b'"') % 2
            # An inch mark also makes the count odd, so the search for its partner is bounded.
            start = file.tell()
            while inside and file.tell() - start < 2**18 and (line := file.readline()):
                inside ^= line.count(b'"') % 2
            ends.append(file.seek(start) if inside else file.tell())
    return ends


class Source:
    def __init__(self, data: Any, reading: Reading, as_text: Collection[str] = ()) -> None:
        self.data, self.reading, self.as_text = data, reading, as_text
        self.files = find_files(data)
        self.name = str(data) if self.files else "The data"

    def read(self) -> Table:
        if isinstance(self.data, str) and self.data == "-":
            return files.read_file(
                sys.stdin.buffer.read(), "Standard input", self.reading, self.as_text
            )
        if not self.files:
            return _read_frame(
                self.reading, self.data.compute() if is_dask_frame(self.data) else self.data
            )
        tables = [self._read_file(path) for path in self.files]
        return tables[0] if len(tables) == 1 else _join(tables, self.name)

    def _read_file(self, path: Path) -> Table:
        data = path if path.is_file() else path.read_bytes()  # a pipe can be read only once
        return files.read_file(data, str(path), self.reading, self.as_text)

    def size(self) -> int:
        """About how many bytes the files' cells take in memory; 0 for anything else."""
        return sum(_describe(path)[1] for path in self.files if path.is_file())

    @contextmanager
    def pieces(self, size: int) -> Iterator[list[Piece]]:
        """Pieces of about `size` bytes, in the order of the rows."""
        if is_dask_frame(self.data):
            yield [
                Piece(partial(_read_frame, self.reading), 1, part)
                for part in self.data.to_delayed()
            ]
        elif not self.files:
            table = self.read()
            rows = max(size // (8 * max(len(table.names), 1)), 1)
            parts = [replace(table, cells=part) for part in table.cells.iter_slices(rows)] or [
                table
            ]
            yield [Piece(partial(replace, part), len(part)) for part in parts]
        else:
            with ExitStack() as stack:
                yield [piece for path in self.files for piece in self._cut(path, size, stack)]

    def _cut(self, path: Path, size: int, stack: ExitStack) -> list[Piece]:
        name, reading = str(path), self.reading
        kind, whole, rows = _describe(path)
        path = path.resolve()
        if whole <= size or kind == "excel":
            return [Piece(partial(files.read_file, path, name, reading, self.as_text), whole)]
        if kind == "parquet":
            step = _aligned_rows(path, name, max(rows * size // whole, 256))
            return [
                Piece(
                    partial(_read_rows, path, name, reading, start, step),
                    whole * min(step, rows - start) // rows,
                )
                for start in range(0, rows, step)
            ]
        try:
            if kind == "gzip":
                path = _unpacked(path, stack)
            if b"\0" in files.head_of(path)[:400]:
                path, reading = (
                    _in_utf8(path, name, reading, stack),
                    replace(reading, encoding=None),
                )
            head = files.head_of(path)
            layout = None
            if files.format_of(head) == "text":
                layout = text.find_layout(head, reading, name, whole=len(head) < text.HEAD_BYTES)
            ends = _record_ends(path, max(size // _TEXT_GROWTH, 2**14), quoted=layout is not None)
        except files.READ_FAULTS as error:
            raise files.unreadable(name, error) from None
        return [
            Piece(
                partial(_read_bytes, path, name, reading, self.as_text, layout, start, stop),
                (stop - start) * _TEXT_GROWTH,
            )
            for start, stop in itertools.pairwise(ends)
        ]


# Neither gzip nor UTF-16 can be cut at any line, so pieces come from a temporary copy.


def _unpacked(path: Path, stack: ExitStack) -> Path:
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
    with gzip.open(path) as packed, copy.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return copy


def _in_utf8(path: Path, name: str, reading: Reading, stack: ExitStack) -> Path:
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
    encoding = text.decode(files.head_of(path)[: 2**16], reading.encoding, name)[1]
    with path.open(encoding=encoding) as wide, copy.open("w", encoding="utf-8") as narrow:
        shutil.copyfileobj(wide, narrow)
    return copy


def _describe(path: Path) -> tuple[str, int, int]:
    """A file's format, the bytes that its cells take, and its rows if they are known."""
    try:
        with path.open("rb") as file:
            kind, size = files.format_of(file.read(200)), path.stat().st_size
            if kind == "gzip" and size > 4:  # it ends with the unpacked size, but only modulo 4 GiB
                file.seek(-4, os.SEEK_END)
                size = max(int.from_bytes(file.read(4), "little"), 3 * size)
        if kind != "parquet":
            return kind, size * _TEXT_GROWTH, 0
        scan = pl.scan_parquet(path, glob=False)
        rows = scan.select(pl.len()).collect().item()
        return (
            kind,
            rows * sum(8 if k.is_numeric() else 24 for k in scan.collect_schema().dtypes()),
            rows,
        )
    except files.READ_FAULTS as error:
        raise files.unreadable(str(path), error) from None
