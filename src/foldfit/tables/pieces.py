"""Cutting a file into pieces, each of which any worker can read alone.

Each piece's `read` takes the names of the columns whose cells must stay as they were written.
"""

import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from foldfit.blocks.lazy import lazy
from foldfit.errors import InputError
from foldfit.tables import text
from foldfit.tables.frames import read_frame
from foldfit.tables.layout import find_layout
from foldfit.tables.options import LONGEST_CELL, Reading
from foldfit.tables.table import Table
from foldfit.tables.unpacking import (
    BLOCK,
    Content,
    Keep,
    as_utf8,
    bytes_of,
    decompressing,
    format_of,
    opened,
    unpacked,
)

Read = Callable[[Collection[str]], Table]
_TEXT_GROWTH = 3  # bytes of cells for each byte of text, generously


def _length(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


def measure(content: Content) -> tuple[int, int]:
    """About the bytes that a file's cells take, and its rows if they are known."""
    kind, size = format_of(content), _length(content)
    if kind == "parquet":
        scan = pl.scan_parquet(content, glob=False)
        rows, kinds = scan.select(pl.len()).collect().item(), scan.collect_schema().dtypes()
        varied = scan.select(pl.nth([n for n, k in enumerate(kinds) if not k.is_numeric()]))
        starts = range(0, rows, max(rows // 4, 2**14)) if varied.collect_schema() else []
        samples = [varied.slice(start, 256).collect() for start in starts]
        text_bytes = max((s.estimated_size() / len(s) + 16 * s.width for s in samples), default=0)
        return int(rows * (8 * len(kinds) + text_bytes)), rows
    if kind == "packed":  # few formats record the plain size, so its start is unpacked
        with opened(content) as file, decompressing(file) as plain:
            size = size * len(plain.read(8 * BLOCK)) // file.tell()
    return size * _TEXT_GROWTH, 0


def _aligned_rows(content: Content, most: int) -> int:
    """Rows for a piece that splits few row groups, which Polars' chunks usually follow."""
    scan = pl.scan_parquet(content, glob=False)
    numbers = [name for name, kind in scan.collect_schema().items() if kind.is_numeric()]
    first = scan.select(numbers[:1]).head(max(most, 2**21)).collect()
    group = next((column.chunk_lengths()[0] for column in first), most)
    if group > most:
        return -(-group // -(-group // most))
    return group * max(min(most, 2**17) // group, 1)


class _Scan:
    """Polars keeps a scan's metadata, which would take each piece longer the larger the file."""

    def __init__(self, content: Content) -> None:
        self.content = content

    @lazy
    def frame(self) -> pl.LazyFrame:
        (frame := pl.scan_parquet(self.content, glob=False)).collect_schema()
        return frame

    def __reduce__(self) -> tuple[Any, ...]:
        return _Scan, (self.content,)


def _read_rows(
    scan: _Scan, name: str, reading: Reading, start: int, count: int, rows: int, _: object
) -> Table:
    cells = scan.frame.slice(start, count).collect()
    table = read_frame(cells.rechunk() if count < rows else cells, name, reading.names)
    return replace(table, starts_file=not start, ends_file=start + count >= rows)


def _span(content: Content, start: int, stop: int) -> bytes:
    with opened(content) as file:
        file.seek(start)
        return file.read(stop - start)


def _lines_before(content: Content, layout: text.Layout, stop: int) -> int:
    blocks = (_span(content, at, min(at + BLOCK, stop)) for at in range(layout.offset, stop, BLOCK))
    return layout.lines + sum(block.count(b"\n") for block in blocks)


def _read_span(
    content: Content,
    name: str,
    reading: Reading,
    layout: text.Layout | None,
    span: tuple[int, int],
    as_text: Collection[str],
) -> Table:
    starts, ends = not span[0], span[1] == _length(content)
    data = content if starts and ends else _span(content, *span)
    if layout is None:
        read = pl.read_json if starts and format_of(data) == "json array" else pl.read_ndjson
        records = read(as_utf8(bytes_of(data), reading).strip(), infer_schema_length=None)
        table = read_frame(records, name, sparse=True)
    else:
        table = text.read_cells(data, layout, reading, as_text, has_head=starts)
        table = replace(table, lines_before=partial(_lines_before, content, layout, span[0]))
    return replace(table, starts_file=starts, ends_file=ends)


def _record_ends(content: Content, step: int, separator: str) -> Iterator[int]:
    """Offsets about `step` apart that follow a line of data, and are never in a quoted cell."""
    opener = re.compile(rb'[%b\n] *"[^"]*' % re.escape(separator.encode()))

    def is_safe(before: bytes) -> bool:
        line, before = before[before.rfind(b"\n", 0, -1) :], before.replace(b'""', b"")
        quote = before.rfind(b'"')
        start = len(before[: max(quote, 0)].rstrip(b" ")) - 1
        inside = quote > 0 and separator.strip(" ") and opener.fullmatch(before, max(start, 0))
        return not inside and bool(re.search(rb"\d", line))

    size = _length(content)
    with opened(content) as file:
        yield (end := 0)
        # A totals row is known by the rows above it, so the last piece is never a scrap.
        while end + 1.25 * step < size:
            file.seek(max(end + step - LONGEST_CELL, 0))
            before = file.read(end + step - file.tell()) + file.readline()
            while separator and not is_safe(before) and (line := file.readline()):
                before = (before + line)[-LONGEST_CELL - len(line) :]
            if (end := file.tell()) < size:
                yield end
    yield size


def _cut_text(
    content: Content, name: str, reading: Reading, size: int | None, keep: Keep
) -> list[tuple[Read, int]]:
    layout, whole = None, content
    if reading.lines:
        first, last = reading.lines
        with io.TextIOWrapper(opened(whole), "latin-1", newline="") as file:  # a letter for a byte
            content = keep(
                line.encode("latin-1") for line in itertools.islice(file, first - 1, last)
            )
        if not _length(content):
            raise InputError(f"{name} has fewer than {first:,} lines, where --lines begins.")
    if format_of(content) == "text":
        layout = find_layout(content, reading, name, reading.lines[0] - 1 if reading.lines else 0)
        header = layout.header
        if reading.lines and not header.named:  # the lines may leave out the file's own header
            above = find_layout(whole, reading, name).header
            header = (
                replace(above, titles=[], headings=[])
                if len(above.names) == len(header.names)
                else header
            )
            layout = replace(layout, styles={})
        doubt = "text was read as cp1252: if letters look wrong, name the --encoding"
        layout = replace(
            layout, header=replace(header, facts=(doubt,) * (reading.encoding == "cp1252"))
        )
    ends = [0, _length(content)]
    if size and format_of(content) != "json array":
        step = max(size // _TEXT_GROWTH, 2**14, 2 * layout.offset if layout else 0)
        ends = list(_record_ends(content, step, layout.header.separator if layout else ""))
    return [
        (
            partial(_read_span, content, name, reading, layout, span),
            (span[1] - span[0]) * _TEXT_GROWTH,
        )
        for span in itertools.pairwise(ends)
    ]


def _read_sheet(content: Content, name: str, reading: Reading, _: object) -> Table:
    from foldfit.tables.workbooks import read_workbook

    return read_workbook(bytes_of(content), name, reading)


def cut(
    content: Content, name: str, reading: Reading, size: int | None, keep: Keep
) -> list[tuple[Read, int]]:
    """Pieces whose cells take about `size` bytes, or else one piece, each with its size."""
    content, reading = unpacked(content, reading, keep)
    if (kind := format_of(content)) == "excel":
        return [(partial(_read_sheet, content, name, reading), _length(content))]
    if kind != "parquet":
        return _cut_text(content, name, reading, size, keep)
    if reading.lines:
        raise InputError(f"--lines is for text and workbooks, but {name} is Parquet.")
    scan, (whole, rows) = _Scan(content), measure(content) if size else (0, 1)
    step = _aligned_rows(content, max(rows * size // whole, 256)) if size and rows else 2**31
    return [
        (
            partial(_read_rows, scan, name, reading, start, step, rows),
            whole * min(step, rows - start) // max(rows, 1),
        )
        for start in range(0, rows or 1, step)
    ]
