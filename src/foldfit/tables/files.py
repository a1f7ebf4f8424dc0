"""One file to a table. Its format is told by its first bytes, not by its name."""

import gzip
import re
import zlib
from collections.abc import Collection
from pathlib import Path

import polars as pl

from foldfit.errors import InputError, listing
from foldfit.tables import text
from foldfit.tables.frames import as_polars
from foldfit.tables.header import column_names, find_header
from foldfit.tables.reading import Reading
from foldfit.tables.table import Table, fold_name
from foldfit.tables.tidy import tidy

_SIGNATURES = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
    b"\x1f\x8b": "gzip",
}


def format_of(head: bytes) -> str:
    known = (name for signature, name in _SIGNATURES.items() if head.startswith(signature))
    opening = head[:200].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return next(known, "json" if re.match(rb'(\[\s*)?\{\s*"', opening) else "text")


def head_of(data: Path | bytes) -> bytes:
    if isinstance(data, bytes):
        return data[: text.HEAD_BYTES]
    with data.open("rb") as file:
        return file.read(text.HEAD_BYTES)


def unreadable(source: str, error: BaseException) -> InputError:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return InputError(f"{source} cannot be read: {cause.strip().splitlines()[0][:200]}")


READ_FAULTS = (
    OSError,
    EOFError,
    zlib.error,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


def read_file(
    data: Path | bytes, source: str, reading: Reading, as_text: Collection[str] = ()
) -> Table:
    """Columns named in `as_text` keep their cells as they were written."""
    try:
        head = head_of(data)
        kind = format_of(head)
        if kind == "text":
            layout = text.find_layout(head, reading, source, whole=len(head) < text.HEAD_BYTES)
            return read_text(data, layout, source, reading, as_text)
        if kind == "parquet":
            return Table(as_polars(pl.read_parquet(data, glob=False)), source, reading)
        content = data.read_bytes() if isinstance(data, Path) else data
        if kind == "gzip":
            return read_file(gzip.decompress(content), source, reading, as_text)
        if kind == "excel":
            return _read_workbook(content, source, reading)
        lines = text.decode(content, reading.encoding, source)[0].strip().encode()
        read = pl.read_json if lines.startswith(b"[") else pl.read_ndjson
        return Table(as_polars(read(lines, infer_schema_length=None)), source, reading)
    except READ_FAULTS as error:
        raise unreadable(source, error) from None


def read_text(
    data: Path | bytes,
    layout: text.TextLayout,
    source: str,
    reading: Reading,
    as_text: Collection[str],
    *,
    lines_before: text.LineCount | None = None,
    ends_file: bool = True,
) -> Table:
    kept = [name for name in layout.names if fold_name(name) in map(fold_name, as_text)]
    cells, notes = text.read_cells(
        data, layout, reading, source, as_text=kept, lines_before=lines_before
    )
    if layout.titles and not lines_before:
        notes.append(f"lines of titles or units skipped: {layout.titles}")
    cells, skipped = tidy(cells, ends_file=ends_file)
    return Table(cells, source, reading, layout.separator, layout.has_header, notes + skipped)


def _read_workbook(content: bytes, source: str, reading: Reading) -> Table:
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        names = book.sheet_names
        if reading.sheet is None:  # a cover sheet holds little
            sizes = [book.load_sheet(name, n_rows=0, header_row=None) for name in names]
            tables = (
                n for n, s in zip(names, sizes, strict=True) if s.width > 1 and s.total_height > 1
            )
            name = next(tables, names[0])
        else:
            wanted = str(reading.sheet)
            numbered = [n for place, n in enumerate(names, 1) if str(place) == wanted]
            if not (found := [n for n in names if fold_name(n) == fold_name(wanted)] or numbered):
                raise InputError(f"{source} has no sheet {wanted!r}. It has {listing(names)}.")
            name = found[0]
        head = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=200, dtypes="string")
        rows = [[(cell or "").strip() for cell in row] for row in head.to_polars().rows()]
        header, start = find_header(rows, no_header=reading.no_header)
        if start >= len(rows):
            raise InputError(f"Sheet {name!r} of {source} has no rows. Name another with --sheet.")
        sheet = book.load_sheet(name, header_row=None, skip_rows=start, schema_sample_rows=None)
        cells = sheet.to_polars()
    except fastexcel.FastExcelError as error:
        raise unreadable(source, error) from None
    cells.columns = column_names([] if header is None else rows[header], cells.width)
    cells, notes = tidy(cells)
    if titles := sum(map(any, rows[:start])) - (header is not None):
        notes.append(f"rows of titles or units skipped: {titles}")
    if len(names) > 1:
        notes.append(f"sheet {name!r} of {len(names)}")
    return Table(cells, source, reading, None, header is not None, notes)
