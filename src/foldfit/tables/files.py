"""One unpacked file to a table."""

import codecs
from typing import Any

import polars as pl

from foldfit.errors import InputError, listing
from foldfit.tables import text
from foldfit.tables.frames import as_polars
from foldfit.tables.header import column_names, find_header
from foldfit.tables.levels import spell_numbers
from foldfit.tables.options import Reading
from foldfit.tables.remarks import Remarks
from foldfit.tables.table import Table, fold_name
from foldfit.tables.tidy import tidy
from foldfit.tables.unpacking import Content, bytes_of, format_of, unreadable

_NO_HEADER = "no header: the columns are x1, x2, ..."


def read_file(content: Content, source: str, reading: Reading) -> Table:
    kind = format_of(content)
    if kind == "excel":
        return _read_workbook(bytes_of(content), source, reading)
    if kind == "parquet":
        return Table(as_polars(pl.read_parquet(content, glob=False)), source, reading)
    if kind.startswith("json"):
        read = pl.read_json if kind == "json array" else pl.read_ndjson
        records = bytes_of(content).removeprefix(codecs.BOM_UTF8).strip()
        return Table(as_polars(read(records, infer_schema_length=None)), source, reading)
    return read_text(content, text.find_layout(content, reading, source), source, reading)


def read_text(
    content: Content,
    layout: text.TextLayout,
    source: str,
    reading: Reading,
    *,
    lines_before: text.LineCount | None = None,
    ends_file: bool = True,
) -> Table:
    kept = [name for name in layout.names if fold_name(name) in map(fold_name, reading.as_text)]
    cells, short = text.read_cells(content, layout, source, kept, lines_before)
    cells, counts = tidy(cells, reading.labels, starts_file=not lines_before, ends_file=ends_file)
    counts["lines of titles or units skipped"] = 0 if lines_before else layout.titles
    counts["lines that end early, whose last cells are missing"] = short
    facts = [_NO_HEADER] * (not layout.has_header)
    facts += ["text read as cp1252: if letters look wrong, name the --encoding"] * (
        reading.encoding == "cp1252"
    )
    return Table(
        cells, source, reading, layout.separator, layout.has_header, Remarks(counts, facts)
    )


def _sheet_cells(book: Any, name: str, start: int) -> pl.DataFrame:
    """Among text, fastexcel rounds numbers to nine decimals, so those are read again."""
    options = {"header_row": None, "skip_rows": start, "schema_sample_rows": None}
    cells: pl.DataFrame = book.load_sheet(name, **options).to_polars()
    rounded = [
        column
        for column in cells.select(pl.col(pl.String))
        if column.str.contains(r"^-?\d+(\.\d+)?$").any()
    ]
    if rounded:
        exact = book.load_sheet(name, dtypes="float", **options).to_polars()
    for column in rounded:
        changed = (column.cast(pl.Float64, strict=False) != exact[column.name]).fill_null(False)
        cells = cells.with_columns(spell_numbers(exact[column.name]).zip_with(changed, column))
    # A time alone is stored as one on the day before 1900.
    clocks = (
        c for c in cells.select(pl.col(pl.Datetime)) if (c.dt.year() < 1900).all() and c.count()
    )
    return cells.with_columns(column.dt.time() for column in clocks)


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
        cells = _sheet_cells(book, name, start)
    except fastexcel.FastExcelError as error:
        raise unreadable(source, error) from None
    cells.columns = column_names([] if header is None else rows[header], cells.width)
    cells, counts = tidy(cells, reading.labels)
    counts["rows of titles or units skipped"] = sum(map(any, rows[:start])) - (header is not None)
    facts = [f"sheet {name!r} of {len(names)}"] * (len(names) > 1)
    remarks = Remarks(counts, facts + [_NO_HEADER] * (header is None))
    return Table(cells, source, reading, None, header is not None, remarks)
