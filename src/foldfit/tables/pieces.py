"""Cutting a large file into pieces, each of which any worker can read alone."""

import itertools
import os
from functools import partial
from pathlib import Path

import polars as pl

from foldfit.blocks.workers import Piece
from foldfit.tables import files, text
from foldfit.tables.frames import as_polars
from foldfit.tables.options import Reading
from foldfit.tables.table import Table
from foldfit.tables.unpacking import format_of

_TEXT_GROWTH = 3  # bytes of cells for each byte of text, generously


def measure(path: Path) -> tuple[int, int]:
    """The bytes that a file's cells take, and its rows if they are known."""
    kind, size = format_of(path), path.stat().st_size
    if kind == "parquet":
        scan = pl.scan_parquet(path, glob=False)
        rows = scan.select(pl.len()).collect().item()
        return rows * sum(8 if k.is_numeric() else 24 for k in scan.collect_schema().dtypes()), rows
    if kind == "gzip" and size > 4:  # it ends with the unpacked size, but only modulo 4 GiB
        with path.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            size = max(int.from_bytes(file.read(4), "little"), 3 * size)
    return size * _TEXT_GROWTH, 0


def _read_rows(path: Path, name: str, reading: Reading, start: int, count: int) -> Table:
    cells = pl.scan_parquet(path, glob=False).slice(start, count).collect().rechunk()
    return Table(as_polars(cells), name, reading)


def _aligned_rows(path: Path, most: int) -> int:
    """Rows for a piece that splits few row groups, which Polars' chunks usually follow."""
    first = pl.scan_parquet(path, glob=False).select(pl.first()).head(max(most, 2**21)).collect()
    group = first[:, 0].chunk_lengths()[0]
    if group > most:
        return -(-group // -(-group // most))
    return group * max(min(most, 2**17) // group, 1)


def _count_lines(path: Path, stop: int) -> int:
    with path.open("rb") as file:
        return sum(file.read(min(2**24, stop - at)).count(b"\n") for at in range(0, stop, 2**24))


def _read_bytes(
    path: Path, name: str, reading: Reading, layout: text.TextLayout | None, start: int, stop: int
) -> Table:
    with path.open("rb") as file:
        file.seek(start)
        data, ends_file = file.read(stop - start), not file.read(1)
    if layout is None:
        return files.read_file(data, name, reading)
    before = partial(_count_lines, path, start) if start else None
    return files.read_text(data, layout, name, reading, lines_before=before, ends_file=ends_file)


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
    # A totals row is known by the rows above it, so the last piece is never a scrap.
    return ends[:-2] + ends[-1:] if len(ends) > 2 and ends[-1] - ends[-2] < step // 4 else ends


def cut(path: Path, name: str, reading: Reading, size: int) -> list[Piece]:
    """An unpacked file, in pieces whose cells take about `size` bytes."""
    kind, (whole, rows) = format_of(path), measure(path)
    if kind in ("excel", "json array"):
        return [Piece(partial(files.read_file, path, name, reading), whole)]
    if kind == "parquet":
        step = _aligned_rows(path, max(rows * size // whole, 256))
        read = partial(_read_rows, path, name, reading)
        return [
            Piece(partial(read, start, step), whole * min(step, rows - start) // rows)
            for start in range(0, rows, step)
        ]
    layout = text.find_layout(path, reading, name) if kind == "text" else None
    ends = _record_ends(path, max(size // _TEXT_GROWTH, 2**14), quoted=layout is not None)
    read = partial(_read_bytes, path, name, reading, layout)
    return [
        Piece(partial(read, start, stop), (stop - start) * _TEXT_GROWTH)
        for start, stop in itertools.pairwise(ends)
    ]
