"""Rows of a file that are not data: blanks, repeated headers, totals and notes."""

import math
import re

import polars as pl

from foldfit.tables import numbers
from foldfit.tables.header import is_figure, is_word

_SUMMARY = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|average|mean)"
    r"( (all|overall|général|general)| ?\(.*\))?\W*",
    re.IGNORECASE,
)


def tidy(cells: pl.DataFrame, *, ends_file: bool = True) -> tuple[pl.DataFrame, list[str]]:
    """The data rows, and notes that count the others."""
    notes = []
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
            notes.append(f"blank rows skipped: {count:,}")
    if cells.width > 1 and all(text):
        same = (pl.nth(n).str.strip_chars() == name for n, name in enumerate(cells.columns))
        repeated = cells.select(pl.sum_horizontal(same) > cells.width / 2)[:, 0]
        if count := repeated.sum():
            cells = cells.filter(~repeated)
            notes.append(f"repeated headers skipped: {count:,}")
    before = cells.height
    while ends_file and cells.width > 1 and cells.height > max(2, before - 6) and _closes(cells):
        cells = cells.head(-1)
    if cells.height < before:
        notes.append(f"totals and notes under the table skipped: {before - cells.height}")
    return cells, notes


def _closes(cells: pl.DataFrame) -> bool:
    """Whether the last row is a total or a note."""
    row = ["" if cell is None else str(cell).strip() for cell in cells.row(-1)]
    filled = [column for column, cell in enumerate(row) if cell]
    for column in filled:
        # A level that is really called "Total" would occur again.
        if _SUMMARY.fullmatch(row[column]) and (cells[:, column] == cells[-1, column]).sum() == 1:
            return True
    if len(filled) == 1 and is_word(row[filled[0]]):
        note, above = row[filled[0]], cells[:-1, filled[0]].tail(20).drop_nulls().cast(pl.String)
        among_figures = 2 * sum(is_figure(cell.strip()) for cell in above) > len(above)
        wordier = len(note.split()) > 1 + max((len(cell.split()) for cell in above), default=0)
        return among_figures or wordier or note.startswith(("#", "*")) or ": " in note
    # With no label and no blank, a few rows could add up by chance.
    return _sums_in_last_row(cells) >= (1 if not all(row) else 2 if cells.height > 8 else math.inf)


def _sums_in_last_row(cells: pl.DataFrame) -> int:
    """How many numbers of the last row are their column's sum; 0 if any is not."""
    sums = 0
    for column in cells:
        if column.dtype == pl.String and is_figure((column[-1] or "").strip()):
            recent = numbers.bare(column.tail(50).str.strip_chars())
            mark = min(numbers.decimal_marks(recent), default=".")
            last = numbers.parse(recent, mark)
            if last[-1] is None or ((last >= 0).all() and last[-1] < last.max()):
                return 0  # spares parsing the whole column
            column = numbers.parse(numbers.bare(column.str.strip_chars()), mark)
        if column.dtype.is_numeric() and column[-1] is not None:
            above = column.head(-1).cast(pl.Float64).fill_nan(None)
            if not math.isclose(above.sum(), column[-1], rel_tol=1e-5):
                return 0
            sums += (
                column[-1] != 0 and (above != 0).sum() >= 4 and abs(column[-1]) > above.abs().max()
            )
    return sums
