"""What the head of a text file shows: its separator, its header, and which columns are numbers."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from foldfit.errors import InputError
from foldfit.tables import numbers
from foldfit.tables.header import column_names, find_header
from foldfit.tables.options import Reading, check_width
from foldfit.tables.table import UNCLOSED, Header, fold_name
from foldfit.tables.text import ALIGNED, ONE_COLUMN, WIDELY_ALIGNED, Layout, parse_strict, restate
from foldfit.tables.unpacking import BLOCK, Content, bytes_of

_HEAD_LINES, _HEAD_BYTES, _FEWEST_LINES = 200, 2**14, 6


def _find_separator(head: bytes, reading: Reading) -> str:
    """The one that gives most lines the same number of cells. A comma may be a decimal, so it
    yields to the others, and spaces yield to all."""
    text, names = head.decode(), set(map(fold_name, reading.names))
    if declared := re.match(r'"?sep=(.)"?\s*[\r\n]', text):
        return declared[1]
    for line in text.splitlines()[:20] if reading.headings is not None else []:
        for separator in [*filter(line.__contains__, "\t;|,"), ONE_COLUMN]:
            if names <= {fold_name(cell.strip(' "')) for cell in line.split(separator)}:
                return separator  # it shows the columns that a model needs
    best, best_share = ONE_COLUMN, 0.5
    for separator in filter(text.__contains__, ("\t", ";", "|", ",", WIDELY_ALIGNED, ALIGNED)):
        spaces = separator in (ALIGNED, WIDELY_ALIGNED)
        if spaces and best_share > 0.8 and best not in ("\t", WIDELY_ALIGNED):
            break
        widths = [width for width in restate(head, separator).widths.tolist() if width > 0]
        width = Counter(widths[len(widths) // 3 :]).most_common(1)[0][0] if widths else 0
        if width < 2:
            continue
        first = widths.index(width)
        if first == 1 == widths[0] and (spaces or re.match(r".*\s+(-?\d+,\d+\s+){2}", text + "\n")):
            continue  # one column with a name, whose cells hold spaces or decimal commas
        padded = separator == "," and widths[0] == 1 and "  " in text.partition("\n")[0]
        if padded and not re.search(r"(?<!\d),|,(?!\d)", text):
            continue  # aligned, with commas only within numbers
        agreeing = [w == width or (not spaces and 1 < w < width) for w in widths[first:]]
        share = sum(agreeing) / (len(agreeing) + 0.5 * min(first, 2))
        if share > best_share * (1 if spaces or best == ONE_COLUMN else 1.1):
            best, best_share = separator, share
    return best


def _head_lines(content: Content, source: str) -> list[bytes]:
    """Whole lines: fewer if they are long, but some beyond any titles and comments."""
    start = bytes_of(content, BLOCK)
    if b"\0" in start[:4096]:
        raise InputError(f"{source} is not a table in any format that foldfit reads.")
    first = start[: 2 * _HEAD_BYTES].splitlines()
    longest = max(map(len, first), default=0) if len(first) > 2 else start.find(b"\n")
    size = max(4 * _HEAD_BYTES, _FEWEST_LINES * longest)
    lines = start[:size].splitlines(keepends=True)
    comments = sum(line.startswith(b"#") for line in lines)
    return lines[: min(len(lines) - (len(start) > size), _HEAD_LINES + comments) or None]


def _with_row_names(header: Header, rows: list[list[str]], named: int) -> Header:
    """R leaves them out of its header."""
    if len({row[0] for row in rows}) < len(rows):
        raise InputError(
            f"{header.source} has {named} names in its header but {named + 1} cells in its rows. "
            "Quote any numbers that hold the separator, or name every column."
        )
    names = column_names(["", *header.names], named + 1)
    return replace(header, names=names, unnamed=frozenset(names[:1]))


def find_layout(content: Content, reading: Reading, source: str, line: int = 0) -> Layout:
    """`line` is how many lines of the file came before this content."""
    lines = _head_lines(content, source)
    head = b"".join(lines).decode("utf-8-sig", "replace").encode()
    head = re.sub(rb"(?m)^# +", b"", head) if b"# " in head else head  # NumPy's header is a comment
    separator = _find_separator(head, reading)
    strict = restate(head, separator, cell_to_a_line=True)  # far quicker, if the columns are many
    widths = [row.count(strict.separator.encode()) + 1 for row in strict.unquoted.split(b"\n")[:-1]]
    check_width(width := max(widths, default=1), source)
    written, ends = parse_strict(strict, {"cell": pl.String})["cell"], np.cumsum([0, *widths])
    cells = written.str.strip_chars().fill_null("").to_list()
    rows = [cells[a:b] + [""] * (width - b + a) for a, b in pairwise(ends.tolist())]
    if not any(cells):
        return Layout(Header([], source), 0, 0, False, {}, frozenset(), ".", "")
    header, start = find_header(rows, reading, source)
    body = [n for n in range(start, len(rows)) if any(rows[n]) and strict.widths[n] != UNCLOSED]
    usual = Counter(widths[n] for n in body).most_common(1)[0][0] if body else 0
    named = widths[header.line - 1] * header.named
    names = header.names[: max(named, usual)]
    header = replace(header, names=names, separator=separator, line=header.line + line)
    if named and body and all(widths[n] == named + 1 and rows[n][named] for n in body):
        header = _with_row_names(header, [rows[n] for n in body], named)
    above = start + int(written[: ends[start]].str.count_matches("\n").sum())

    styles, grouped, marker = numbers.find_styles([rows[n][: len(names)] for n in body])
    found = {name: style for name, style in zip(header.names, styles, strict=False) if style}
    commas = sum(style.endswith(",") for style in styles)
    decimal = "," if commas > sum(style.endswith(".") for style in styles) else "."
    # Polars would take a thousands point for the decimal mark.
    grouped = [any(grouped)] * len(styles) if decimal == "," else grouped
    bare = (
        name
        for name, style, groups in zip(header.names, styles, grouped, strict=False)
        if style.endswith(("whole", decimal)) and not groups
    )
    padding = b'"' if separator.isspace() and separator != "\t" else f'{separator} "'.encode()
    regular = (
        separator.isascii() and padding not in head and head.count(b"\r") == head.count(b"\r\n")
    )
    offset = sum(map(len, lines[:above]))
    return Layout(header, above + line, offset, regular, found, frozenset(bare), decimal, marker)
