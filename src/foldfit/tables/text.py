"""Delimited and space-aligned text to cells.

Polars reads every cell. Regular text goes to it as it is, and any other is first restated as
strict CSV, which also gives the width of each line.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldfit.blocks.rows import Indices
from foldfit.blocks.threads import parallel_map, spans
from foldfit.tables import numbers
from foldfit.tables.options import Reading
from foldfit.tables.table import UNCLOSED, Header, Table
from foldfit.tables.unpacking import Content, as_utf8, bytes_of

ALIGNED, WIDELY_ALIGNED, ONE_COLUMN = " ", "  ", "\x1f"
_TAB, _NEWLINE, _SPACE = b"\t\n "
_CACHED = 2**18  # bytes that NumPy passes over several times


@dataclass(frozen=True)
class Layout:
    header: Header
    lines: int  # above the data
    offset: int  # the bytes of those
    regular: bool  # whether Polars can read its lines and quotes as they are
    styles: dict[str, str]  # of the columns that begin as numbers, as in `numbers.parse`
    bare: frozenset[str]  # those of them that Polars can parse
    decimal: str  # the mark of those
    marker: str  # how they spell a missing cell


class Strict(NamedTuple):
    data: bytes
    separator: str
    widths: Indices
    unquoted: bytes  # with a NUL for each quoted cell


def _letters(data: Content) -> Any:
    return np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.memmap(data, mode="r")


def _with_tabs(text: Content, separator: str) -> bytes:
    """Aligned text, with each gap between cells begun by a tab and otherwise spaces."""
    letters = np.asarray(_letters(text))

    def restate(span: slice) -> Any:
        block = letters[max(span.start - 1, 0) : span.stop + 1]
        ends = int(not span.start), int(span.stop >= len(letters))
        block = np.pad(block, ends, constant_values=_NEWLINE) if any(ends) else block
        before, own, after = block[:-2], block[1:-1], block[2:]
        tabs = own == _TAB
        gaps = tabs | ((own == _SPACE) & (after <= _SPACE if separator == WIDELY_ALIGNED else True))
        moves = (gaps & (before > _SPACE)).view(np.uint8) - tabs.view(np.uint8)
        return own - moves * np.uint8(_SPACE - _TAB)

    return b"".join(parallel_map(restate, spans(len(letters), _CACHED)))


def restate(text: bytes, separator: str, *, cell_to_a_line: bool = False) -> Strict:
    """A quote counts only where it encloses a whole cell. Elsewhere it is an inch mark."""
    text = re.sub(rb"\r+\n?", b"\n", text) if b"\r" in text else text
    text = text if text.endswith(b"\n") or not text else text + b"\n"
    aligned = separator in (ALIGNED, WIDELY_ALIGNED)
    mark = b"\t" if aligned else (separator if separator.isascii() else ONE_COLUMN).encode()
    text = text if aligned else text.replace(separator.encode(), mark)
    edge, pad = re.escape(mark + b"\n" + b" " * aligned), b" *+" * (not aligned)
    quoted = rb'(?<![^%b])%b("[^"]*+(?:""[^"]*+)*+")%b(?=[%b])' % (edge, pad, pad, edge)
    parts = re.split(quoted, text.replace(b"\0", b"")) if b'"' in text else [text]
    rest = b"\x7f".join(parts[::2]) if aligned else b"\0".join(parts[::2])
    if aligned:
        rest = _with_tabs(rest, separator).replace(b"\t\n", b"\n")
        rest = re.sub(rb"\t +\n", b"\n", rest) if b" \n" in rest else rest
        rest = re.sub(rb" *\x7f", b"\0", rest) if len(parts) > 1 else rest
    unquoted, letters = rest, _letters(rest)
    ends = np.flatnonzero(letters == _NEWLINE)
    widths = np.diff(np.searchsorted(np.flatnonzero(letters == mark[0]), ends), prepend=0) + 1
    widths[np.diff(ends, prepend=-1) == 1] = 0
    if b'"' in rest or (aligned and len(parts) > 1):
        edge = re.escape(mark + b"\n")
        opens = re.finditer(rb'(?<![^%b])"[^"\n]+\n' % edge, rest)
        widths[np.searchsorted(ends, [found.start() for found in opens])] = UNCLOSED
        loose = rb'(?<![^%b])[^%b"\0]*+"[^%b\0]*+' % (edge, edge, edge)
        rest = re.sub(loose, lambda cell: b'"' + cell[0].replace(b'"', b'""') + b'"', rest)
    rest = rest.replace(mark, b"\n") if cell_to_a_line else rest
    parts[::2] = rest.split(b"\0") if len(parts) > 1 else [rest]
    return Strict(b"".join(parts), mark.decode(), widths, unquoted)


def _parse(data: Content, separator: str, schema: dict[str, Any], **options: Any) -> pl.DataFrame:
    return pl.read_csv(
        data, has_header=False, separator=separator, schema=schema, glob=False, **options
    )


def parse_strict(strict: Strict, schema: dict[str, Any], **options: Any) -> pl.DataFrame:
    """Polars takes its width from the first line, so it is given one."""
    data = (strict.separator * (len(schema) - 1) + "\n").encode() + strict.data
    return _parse(data, strict.separator, schema, truncate_ragged_lines=True, **options)[1:]


def _outside_text(letter: str, letters: Any, cells: pl.DataFrame) -> int:
    """How often a letter comes among these, but for its uses in cells of text."""
    blocks = spans(len(letters), 4 * _CACHED)
    count = sum(parallel_map(lambda span: np.count_nonzero(letters[span] == ord(letter)), blocks))
    text = cells.select(pl.col(pl.String)).get_columns() if count else []
    return int(count) - sum(int(own.str.count_matches(letter, literal=True).sum()) for own in text)


def _read_typed(
    parse: Callable[..., pl.DataFrame], letters: Any, layout: Layout, styles: dict[str, str]
) -> tuple[pl.DataFrame, dict[str, str]]:
    """The cells, as numbers where a column keeps its style throughout; and those styles."""
    schema: dict[str, Any] = dict.fromkeys(layout.header.names, pl.String)
    bare = {
        n: pl.Int64 if s == "whole" else pl.Float64 for n, s in styles.items() if n in layout.bare
    }
    cells, comma = None, layout.decimal == "," and bool(bare)
    # Looking for a marker slows every cell, so one that the head lacks is tried second.
    for marker in dict.fromkeys([layout.marker, layout.marker or "NA"]):
        with suppress(pl.exceptions.ComputeError):
            markers = dict.fromkeys(bare, marker) if marker and bare else None
            cells = parse(schema | bare, null_values=markers, decimal_comma=comma)
            break
    if cells is None or (comma and _outside_text(".", letters, cells)):  # Polars takes either mark
        cells, bare = parse(schema), {}
    text = cells.select(name for name in styles if name not in bare)
    cast = parallel_map(lambda column: numbers.in_style(column, styles[column.name]), text)
    done = {column.name: column for column in cast if column is not None}
    cells = cells.with_columns(**done) if done else cells
    cells = cells.rechunk() if cells.width > len(cells) else cells
    return cells, {name: styles[name] for name in (*bare, *done)}


def read_cells(
    data: Content, layout: Layout, reading: Reading, as_text: Collection[str], *, has_head: bool
) -> Table:
    header, start, width = layout.header, layout.offset * has_head, len(layout.header.names)
    if not width:
        return Table(pl.DataFrame(), header)
    kept = set(map(header.match, as_text))
    styles = {name: style for name, style in layout.styles.items() if name not in kept}
    with suppress(pl.exceptions.PolarsError, OSError):  # it takes "x^2" for compressed data
        plain, separator, skip = data, header.separator, bytes_of(data, start).count(b"\n")
        if layout.regular and separator in (ALIGNED, WIDELY_ALIGNED):
            plain, separator = _with_tabs(data, separator), "\t"
        if layout.regular:
            letters, parse = (
                _letters(plain)[start:],
                partial(_parse, plain, separator, skip_lines=skip),
            )
            cells, parsed = _read_typed(parse, letters, layout, styles)
            # Polars pads a short line without a word, which leaves the last column blank.
            full = width == 1 or not cells[:, -1].has_nulls()
            if full or _outside_text(separator, letters, cells) == len(cells) * (width - 1):
                return Table(cells, header, parsed=parsed)
    strict = restate(as_utf8(bytes_of(data)[start:], reading), header.separator)
    cells, parsed = _read_typed(
        partial(parse_strict, strict), _letters(strict.data), layout, styles
    )
    widths, mark = strict.widths, strict.separator.encode()
    lines = strict.unquoted.split(b"\n") if widths.max(initial=0) > width else []
    for row in np.flatnonzero(widths > width):  # blank cells beyond the last column are harmless
        widths[row] = max(lines[row].rstrip(mark + b" ").count(mark) + 1, width)
    return Table(cells, header, widths=widths if width > 1 else None, parsed=parsed)
