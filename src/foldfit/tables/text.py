"""Delimited and space-aligned text to cells.

Polars reads what is regular. Python's `csv` module takes over where Polars refuses, since it
forgives more and can name the line that is at fault.
"""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from foldfit.errors import InputError
from foldfit.tables.header import column_names, find_header
from foldfit.tables.options import LONGEST_CELL, Reading, check_width
from foldfit.tables.unpacking import Content, bytes_of

LineCount = Callable[[], int]

_HEAD_BYTES = 2**21
_HEAD_ROWS = 200
_ALIGNED, _WIDELY_ALIGNED, _ONE_COLUMN = " ", "  ", "\x1f"
_GAPS = {_ALIGNED: r"[ \t]+", _WIDELY_ALIGNED: r"\s{2,}|\t"}
# Not "007", and not so long that a float would round it: those may be identifiers.
_PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,14})|\d*\.\d+|\d+\.)([eE][-+]?\d+)?")
_PLAIN_MARKERS = {"NA", "N/A", "#N/A", "?", "null", "NULL"}


@dataclass(frozen=True)
class TextLayout:
    separator: str
    names: list[str]
    titles: int  # lines above the data that are neither blank nor the header
    first_line: int  # how many lines come before the data
    has_header: bool
    numbers: list[str]  # columns that began as plain numbers
    markers: list[str]  # how those columns spelled a missing cell
    regular: bool  # whether Polars can read the bytes as they are


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's last line, counted from 1, and its stripped cells."""
    lines: Iterator[str] = io.StringIO(text, newline="")
    if separator == _ALIGNED:
        lines = (line.strip().replace("\t", " ") for line in lines)
    elif separator == _WIDELY_ALIGNED:
        lines, separator = (
            (re.sub(_GAPS[_WIDELY_ALIGNED], "\t", line.strip()) for line in lines),
            "\t",
        )
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error:
        raise _BadLine(
            reader.line_num,
            f"has a cell of over {LONGEST_CELL:,} characters, or follows an unclosed quote",
        ) from None


class _BadLine(Exception):
    """Its arguments are the line, and what is wrong with it."""


def _head(text: str, separator: str) -> list[tuple[int, list[str]]]:
    return [record for _, record in zip(range(_HEAD_ROWS), _records(text, separator), strict=False)]


def _commas_within_aligned_numbers(text: str) -> bool:
    lines = [line.strip() for line in text[:20_000].splitlines()[:50] if line.strip()]
    return all("  " in line and not re.search(r"(?<!\d),|,(?!\d)", line) for line in lines)


def _find_separator(text: str) -> str:
    """The one that gives most lines the same number of cells. A comma may be a decimal, so it
    yields to the others, and spaces yield to all."""
    if declared := re.match(r'"?sep=(.)"?\s*[\r\n]', text):
        return declared[1]
    best, best_share = _ONE_COLUMN, 0.5
    for separator in ("\t", ";", "|", ",", _WIDELY_ALIGNED, _ALIGNED):
        widths = [len(row) for _, row in _head(text, separator) if any(row)]
        width = Counter(widths[len(widths) // 3 :]).most_common(1)[0][0] if widths else 0
        if width < 2:
            continue
        spaces = separator in (_ALIGNED, _WIDELY_ALIGNED)
        if (
            spaces
            and best != _ONE_COLUMN
            and best_share > 0.8
            and best not in ("\t", _WIDELY_ALIGNED)
        ):
            break
        first = widths.index(width)
        if first == 1 == widths[0] and (spaces or re.match(r".*\s+(-?\d+,\d+\s+){2}", text + "\n")):
            continue  # one column with a name, whose cells hold spaces or decimal commas
        if separator == "," and widths[0] == 1 and _commas_within_aligned_numbers(text):
            continue
        agreeing = [w == width or (not spaces and 1 < w < width) for w in widths[first:]]
        share = sum(agreeing) / (len(agreeing) + 0.5 * min(first, 2))
        if share > best_share * (1 if spaces else 1.1) or (best == _ONE_COLUMN and share > 0.5):
            best, best_share = separator, share
    return best


def find_layout(content: Content, reading: Reading, source: str) -> TextLayout:
    head = bytes_of(content, _HEAD_BYTES)
    text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)  # it may end within a letter
    if len(head) == _HEAD_BYTES:
        text = text[: text.rfind("\n", 0, max(2**17, 24 * text.find("\n"))) + 1 or None]
    if "\0" in text[:4096]:
        raise InputError(f"{source} is not a table in any format that foldfit reads.")
    try:
        separator = _find_separator(text)
        records = _head(text, separator)
    except _BadLine as fault:
        raise InputError(f"Line {fault.args[0]:,} of {source} {fault.args[1]}.") from None
    rows = [row or [""] for _, row in records]
    for row in rows:  # NumPy and gnuplot write their header as a comment
        if row[0] == "#" and separator.startswith(" ") and len(row) > 1:
            del row[0]
        row[0] = row[0].removeprefix("# ")
    check_width(max(map(len, rows), default=0), source)
    header, start = find_header(rows, no_header=reading.no_header)
    body = [row for row in rows[start:] if any(row)]
    if not body and header is None:
        raise InputError(f"{source} is empty.")
    cells = [] if header is None else rows[header]
    usual = Counter(map(len, body)).most_common(1)[0][0] if body else 0
    if cells and usual == len(cells) + 1 and all(len(row) == usual and row[-1] for row in body):
        if len({row[0] for row in body}) < len(body):
            raise InputError(
                f"{source} has {len(cells)} names in its header but {usual} cells in its rows. "
                "Quote any numbers that hold the separator, or name every column."
            )
        cells = ["", *cells]  # R leaves its row names unnamed
    names = column_names(cells, max(len(cells), usual))

    numbers, markers = [], set()
    commas = separator == ";" or re.search(r"\d,\d", " ".join(map(" ".join, body)))
    for column, name in enumerate(names if separator == "," or not commas else []):
        seen = {row[column] for row in body if column < len(row)} - {""}
        if all(map(_PLAIN_NUMBER.fullmatch, seen - _PLAIN_MARKERS)) and reading.decimal != ",":
            numbers.append(name)
            markers |= seen & _PLAIN_MARKERS
    quote = '"' if separator in _GAPS else f'{re.escape(separator)} +"'
    irregular = re.search(rf"\r(?!\n)|{quote}", text)
    return TextLayout(
        separator,
        names,
        titles=sum(map(any, rows[:start])) - (header is not None),
        first_line=records[start - 1][0] if start else 0,
        has_header=header is not None,
        numbers=numbers,
        markers=sorted(markers),
        regular=separator.isascii() and not irregular,
    )


def _by_polars(
    data: Content, layout: TextLayout, skip: int, as_text: Collection[str]
) -> pl.DataFrame | None:
    typed = {name for name in layout.numbers if name not in as_text}
    for numbers in (typed, set()) if typed else (typed,):
        try:
            return pl.read_csv(
                data,
                has_header=False,
                separator=layout.separator,
                skip_lines=skip,
                glob=False,
                schema={
                    name: pl.Float64 if name in numbers else pl.String for name in layout.names
                },
                null_values=layout.markers if numbers and layout.markers and not as_text else None,
            )
        except pl.exceptions.PolarsError:
            continue  # text turned up late in a column, or the lines are irregular
    return None


def _by_lines(text: str, layout: TextLayout, skip: int) -> tuple[pl.DataFrame, int]:
    rows: list[list[str | None]] = []
    width, short, unclosed = len(layout.names), [], text.count('"') % 2
    for line, row in _records(text, layout.separator):
        if line <= skip:
            continue
        if any(row[width:]):
            raise _BadLine(line, f"has {len(row)} cells, but the table has {width} columns")
        if len(row) < width and any(row):
            short.append((line, len(rows), len(row)))
        rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
        if unclosed and 0 < len(row) < width and "\n" in row[-1]:
            raise _BadLine(line - row[-1].count("\n"), "opens a quote that is never closed")
    # Notes under a table are short too, and some programs leave out every trailing blank.
    short = [entry for entry in short if entry[2] > 1 or entry[1] < len(rows) - 6]
    habit = len(short) >= max(5, len(rows) // 100) and not layout.separator.startswith(" ")
    for line, _, count in [] if habit else short:
        if count < width - 1 or layout.separator.startswith(" "):
            raise _BadLine(line, f"has {count} cells, but the table has {width} columns")
    return pl.DataFrame(rows, dict.fromkeys(layout.names, pl.String), orient="row"), len(short)


def _lines(data: Content, skip: int) -> pl.LazyFrame:
    return pl.scan_csv(
        data,
        has_header=False,
        separator=_ONE_COLUMN,
        quote_char=None,
        skip_lines=skip,
        schema={"line": pl.String},
        glob=False,
        truncate_ragged_lines=True,
    )


def _with_tabs(data: Content, layout: TextLayout, skip: int) -> bytes:
    """Aligned text, with a tab for each gap."""
    tabbed = pl.col("line").str.strip_chars().str.replace_all(_GAPS[layout.separator], "\t")
    lines = _lines(data, skip).select(tabbed).collect()
    lines.write_csv(written := io.BytesIO(), include_header=False, quote_style="never")
    return written.getvalue()


def _has_short_lines(frame: pl.DataFrame, data: Content, layout: TextLayout, skip: int) -> bool:
    """Polars pads a short line without a word. That would leave the last column blank."""
    if frame.width < 2 or not frame[:, -1].null_count():
        return False
    line, quotes = pl.col("line"), pl.col("line").str.count_matches('"', literal=True).fill_null(0)
    lines = _lines(data, skip).with_columns(
        count=line.str.count_matches(layout.separator, literal=True), odd=quotes % 2
    )
    found = lines.with_row_index().filter(
        (pl.col("count") < frame.width - 1) | (pl.col("odd") == 1)
    )
    rows, counts, odd = found.drop("line").collect(engine="streaming").to_numpy().T
    # A quoted cell may span lines, and notes under the table are short too.
    partial = (odd == 1) | (np.cumsum(odd) % 2 == 1)
    notes = (counts == 0) & (rows >= frame.height - 6) & (not odd.any())
    return bool(odd.sum() % 2 or (~partial & ~notes).any())


def read_cells(
    data: Content,
    layout: TextLayout,
    source: str,
    as_text: Collection[str],
    lines_before: LineCount | None,
) -> tuple[pl.DataFrame, int]:
    """The rows under the header, and how many end early. `lines_before` marks a later piece."""
    skip = 0 if lines_before else layout.first_line
    with suppress(pl.exceptions.PolarsError, OSError):  # it takes "x^2" for compressed data
        plain = data, layout, skip
        if layout.regular and layout.separator in _GAPS:
            plain = _with_tabs(*plain), replace(layout, separator="\t"), 0
        frame = _by_polars(*plain, as_text) if layout.regular else None
        if frame is not None and not _has_short_lines(frame, *plain):
            return frame, 0
    try:
        return _by_lines(bytes_of(data).decode("utf-8-sig"), layout, skip)
    except _BadLine as fault:
        line = fault.args[0] + (lines_before() if lines_before else 0)
        raise InputError(f"Line {line:,} of {source} {fault.args[1]}. Mend or delete it.") from None
