"""A workbook's sheet to cells. Each cell keeps its own type, whatever else its column holds."""

import io
import re
import zipfile
from dataclasses import replace
from functools import cache, partial
from typing import Any

import fastexcel
import polars as pl

from foldfit.errors import InputError, listing
from foldfit.tables.dates import spell_durations
from foldfit.tables.header import find_header
from foldfit.tables.numbers import spell_exactly
from foldfit.tables.options import Reading
from foldfit.tables.table import Table, fold_name

_NEW_ERRORS = rb'(t="e"[^>]*>(?:<f[^>]*/>|<f[^<]*</f>)?<v>)#[^<]*'
_TIME = r"^(1899-12|1900-\d\d|1904-0[1-3])-\d\d "  # a time is stored as one after the first day


def _with_plain_errors(content: bytes) -> bytes:
    """fastexcel refuses a sheet for an error that it does not know, such as #SPILL!."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as book,
        zipfile.ZipFile(out := io.BytesIO(), "w") as copy,
    ):
        for name in book.namelist():
            copy.writestr(name, re.sub(_NEW_ERRORS, rb"\1#N/A", book.read(name)))
    return out.getvalue()


def _load(book: Any, name: str, kind: str) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)


def _choose_sheet(book: Any, wanted: str | int | None, source: str) -> Any:
    names = book.sheet_names
    if wanted is None:  # a cover sheet holds little
        sheets = (_load(book, name, "string") for name in names)
        tables = (s for s in sheets if s.visible == "visible" and s.width > 1 and s.height > 1)
        shown = (s for n in names if (s := _load(book, n, "string")).visible == "visible")
        return next(tables, None) or max(shown, key=lambda sheet: sheet.height)
    numbered = [name for place, name in enumerate(names, 1) if str(place) == str(wanted)]
    if not (found := [n for n in names if fold_name(n) == fold_name(str(wanted))] or numbered):
        raise InputError(f"{source} has no sheet {str(wanted)!r}. It has {listing(names)}.")
    return _load(book, found[0], "string")


def _column(text: pl.Series, view: Any) -> pl.Series:
    """As text, a number is rounded to nine decimals, and a time looks like a date."""
    stamps = text.str.contains(r"^\d{4}-\d\d-\d\d \d\d:")
    if stamps.any() and stamps.equals(text.str.contains(_TIME)):
        return spell_durations(view("duration")[text.name]).fill_null(text)
    if stamps.any() and stamps.all():
        return text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us")
    if not text.cast(pl.Float64, strict=False).count():
        return text
    typed = view("boolean")[text.name].is_not_null() & ~text.is_in(["true", "false"])
    numbers = view("float")[text.name].set(~typed.fill_null(False), None)
    return numbers if numbers.count() == text.count() else spell_exactly(numbers).fill_null(text)


def read_workbook(content: bytes, source: str, reading: Reading) -> Table:
    try:
        sheet = _choose_sheet(book := fastexcel.read_excel(content), reading.sheet, source)
    except fastexcel.CalamineError:
        book = fastexcel.read_excel(_with_plain_errors(content))
        sheet = _choose_sheet(book, reading.sheet, source)
    first, last = reading.lines or (1, None)
    text = sheet.to_polars()[first - 1 : last]
    rows = [[(cell or "").strip() for cell in row] for row in text.head(200).rows()]
    if not any(map(any, rows)):
        raise InputError(
            f"Sheet {sheet.name!r} of {source} has no rows. Name another with --sheet."
        )
    header, start = find_header(rows, reading, source)
    view = cache(lambda kind: _load(book, sheet.name, kind).to_polars()[first - 1 + start : last])
    columns = (_column(cells, view) for cells in text[start:])
    cells = pl.DataFrame(dict(zip(header.names, columns, strict=True)))
    count = len(book.sheet_names)
    facts = (f"sheet {sheet.name!r} of {count}",) * (count > 1)
    header = replace(header, line=header.line + first - 1, facts=facts)
    return Table(cells, header, lines_before=partial(int, first - 1 + start))
