"""Rows of a file that are not data: blanks, repeated headers, totals and notes."""

import math
import re
from collections import Counter
from collections.abc import Container, Iterator

import numpy as np
import polars as pl

from foldfit.blocks.rows import Indices, Mask, totals
from foldfit.tables import numbers
from foldfit.tables.header import is_figure, is_word

_SUMMARY = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|average|mean)"
    r"( (all|overall|général|general)| ?\(.*\))?\W*",
    re.IGNORECASE,
)
_SUBTOTAL = r"(?i)\b((sub)?totals?|sum|summe|gesamt|ergebnis|totale|totaal)\b"
_NOTE = re.compile(r"(?i)(sources?|notes?|quelle): ")


def tidy(
    cells: pl.DataFrame, labels: Container[str], *, starts_file: bool = True, ends_file: bool = True
) -> tuple[pl.DataFrame, Counter[str]]:
    """The data rows, and counts of the others. `labels` are known to be data."""
    counts: Counter[str] = Counter()
    text = [kind == pl.String for kind in cells.dtypes]
    if cells.width and all(
        is_text or column.null_count() for is_text, column in zip(text, cells, strict=True)
    ):
        blanks = (
            pl.nth(n).str.strip_chars().fill_null("") == "" if is_text else pl.nth(n).is_null()
            for n, is_text in enumerate(text)
        )
        blank = cells.select(pl.all_horizontal(blanks))[:, 0]
        if count := blank.sum():
            cells = cells.filter(~blank)
            counts["blank rows skipped"] = int(count)
    if cells.width > 1 and all(text):
        same = (pl.nth(n).str.strip_chars() == name for n, name in enumerate(cells.columns))
        repeated = cells.select(pl.sum_horizontal(same) > cells.width / 2)[:, 0]
        if count := repeated.sum():
            cells = cells.filter(~repeated)
            counts["repeated headers skipped"] = int(count)
    if len(subtotals := _subtotals(cells, labels, whole=starts_file and ends_file)):
        cells = cells[np.setdiff1d(np.arange(cells.height), subtotals)]
        counts["totals and notes skipped"] = len(subtotals)
    fewest = max(2, cells.height - 6) if ends_file and cells.width > 1 else cells.height
    while cells.height > fewest and _closes(cells, labels, whole=starts_file):
        cells = cells.head(-1)
        counts["totals and notes skipped"] += 1
    return cells, counts


def _subtotals(cells: pl.DataFrame, labels: Container[str], *, whole: bool) -> Indices:
    """Rows labelled like "North total", if most sum up the stretch above, or below."""
    for name in cells.select(pl.col(pl.String)).columns[:3]:
        column = cells[name]
        ends = pl.concat([column.head(20_000), column.tail(10)]) if whole else column
        if not ends.str.contains(_SUBTOTAL).any():
            continue
        found = column.filter(column.str.contains(_SUBTOTAL)).unique()
        unknown = [cell for cell in found if cell.strip().lower() not in labels]
        rows = column.is_in(unknown).arg_true().to_numpy().astype(np.intp)
        if len(rows) and 2 * np.sum(_sum_up(cells, rows)) >= len(rows):
            return rows
    return np.empty(0, np.intp)


def _sum_up(cells: pl.DataFrame, rows: Indices) -> Mask:
    """Whether each row sums up those as far as the last of `rows` above it, or the next below.

    Most of its numbers must be their sum or their mean, or else dwarf every ordinary row's.
    """
    agreeing, filled, shown = np.zeros((2, len(rows))), np.zeros(len(rows)), False
    parts = np.searchsorted(rows, np.arange(cells.height))
    for column in _figures(cells, int(rows[-1])):
        values = column.to_numpy(writable=True)
        own, values[rows] = values[rows], np.nan
        known = ~np.isnan(values)
        if not known.any() or (np.ptp(values[known]) == 0 and (own == values[known][0]).all()):
            continue  # a constant is no evidence either way
        sums = totals(parts[known], values[known], len(rows) + 1)
        counts, spread = totals(parts[known], None, len(rows) + 1), values[known].std()
        dwarfs = (np.abs(own) > 10 * np.abs(values[known]).max()) & (known.sum() > 20)
        for side, stretch in zip(agreeing, (slice(-1), slice(1, None)), strict=True):
            total, count = sums[stretch], counts[stretch]
            rounding = np.minimum(1e-3 * np.abs(own), 0.05 * spread * count) + 1e-9 * np.abs(own)
            is_mean = np.abs(own * count - total) < 0.03 * spread * count
            agrees = ((np.abs(own - total) <= rounding) | is_mean) & (count > 0)
            side += agrees | dwarfs
            shown |= bool(((agrees & (count > 1)) | dwarfs).any())  # one row may be a mere twin
        filled += ~np.isnan(own)
    return np.asarray((2 * agreeing.max(axis=0) > filled) & shown)


def _closes(cells: pl.DataFrame, labels: Container[str], *, whole: bool) -> bool:
    """Whether the last row is a total or a note."""
    row = ["" if cell is None else str(cell).strip() for cell in cells.row(-1)]
    words = [n for n, cell in enumerate(row) if is_word(cell) and cell.lower() not in labels]

    def above(column: int) -> list[str]:
        return [cell.strip() for cell in cells[:-1, column].tail(20).drop_nulls().cast(pl.String)]

    def among_figures(column: int) -> bool:
        return 2 * sum(map(is_figure, above(column))) > len(above(column))

    gaps = any(
        not cell and cells[:-1, n].count() > 0.9 * (cells.height - 1) for n, cell in enumerate(row)
    )
    for column in words:
        # A level that is really called "Total" or "Average" recurs, unless the rows are few.
        if _SUMMARY.fullmatch(row[column]) and (cells[:, column] == cells[-1, column]).sum() == 1:
            odd = cells.height > 20 or among_figures(column) or gaps
            if odd or _sum_up(cells, np.array([cells.height - 1]))[0]:
                return True
    if 0 in words and _NOTE.match(row[0]):
        return True
    if words and sum(map(bool, row)) == 1:
        note = row[words[0]]
        wordier = len(note.split()) > 1 + max((len(c.split()) for c in above(words[0])), default=0)
        return among_figures(words[0]) or wordier or note.startswith(("#", "*")) or ": " in note
    # With no label and no blank, a few rows could add up by chance.
    needed = 1 if gaps else 2 if cells.height > 8 else math.inf
    return _sums_in_last_row(cells, whole=whole) >= needed


def _as_floats(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.cast(pl.Float64).fill_nan(None)
    mark = min(numbers.decimal_marks(numbers.bare(column.tail(50).str.strip_chars())), default=".")
    floats = numbers.parse_plain(column, mark)
    rest = (floats.is_null() & column.is_not_null()).arg_true()
    spelled = numbers.parse(numbers.bare(column.gather(rest).str.strip_chars()), mark)
    return floats.scatter(rest, spelled).fill_nan(None)


def _figures(cells: pl.DataFrame, row: int = -1) -> Iterator[pl.Series]:
    """The columns that have a number in this row, as floats."""
    for column in cells:
        written = column.dtype == pl.String and is_figure((column[row] or "").strip())
        found = _as_floats(column) if written or column.dtype.is_numeric() else None
        if found is not None and found[row] is not None:
            yield found


def _sums_in_last_row(cells: pl.DataFrame, *, whole: bool) -> int:
    """How many numbers of the last row are their column's sum; 0 if any is not.

    Of a file's last piece, the sum is only known to be more than that of the piece.
    """
    for recent in _figures(cells.tail(50)[:, :20]):  # which spares parsing whole columns
        if (recent >= 0).all() and recent[-1] < recent.max():
            return 0
    sums = 0
    for column in _figures(cells):
        last, above = column[-1], column.head(-1)
        if not whole:
            sums += len(above) > 50 and abs(last) > above.abs().sum()
        elif not math.isclose(above.sum(), last, rel_tol=1e-5):
            return 0
        else:
            sums += last != 0 and (above != 0).sum() >= 4 and abs(last) > above.abs().max()
    return sums
