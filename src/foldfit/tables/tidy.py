"""From a whole table's ledger to the rows that are not data, and the lines that are at fault."""

import re
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.errors import InputError, listing
from foldfit.tables.header import is_figure, is_word
from foldfit.tables.ledger import LAST_ROWS, MOST_OF_A_LABEL, Ledger, Line, Place, Suspect
from foldfit.tables.table import UNCLOSED
from foldfit.tables.totals import BARE_LABEL, find_totals

_NOTE = re.compile(r"(?i)(sources?|notes?|quelle): ")


class _Break(NamedTuple):
    """Where another table begins."""

    top: Line  # of its title, or else its header
    blanks: int  # lines above that
    header: Line


def _closes(suspect: Suspect, ledger: Ledger, figures: list[bool]) -> bool:
    """Whether a last row is a note, or a total of more than the rows that are shown."""
    filled = [place for place, cell in enumerate(suspect.cells) if cell]
    first = suspect.cells[filled[0]] if filled else ""
    misplaced = is_word(first) and figures[filled[0]]
    if BARE_LABEL.fullmatch(suspect.label) and ledger.labels[suspect.label] == 1:
        sums, _, terms = suspect.above
        dwarfs = (np.abs(suspect.values) > 0.4 * np.abs(sums)) & (terms > 20)
        return misplaced or bool(2 * dwarfs.sum() > np.count_nonzero(np.nan_to_num(suspect.values)))
    data = (s.cells[filled[0]] for s in ledger.suspects if filled and sum(map(bool, s.cells)) > 1)
    prose = len(first.split()) > 3 or first.startswith(("#", "*")) or ": " in first
    prose = prose and not any(len(cell.split()) > 3 for cell in data)  # as in a column of comments
    return bool(_NOTE.match(first)) or (
        len(filled) == 1 and is_word(first) and (misplaced or prose)
    )


def _is_title(suspect: Suspect) -> bool:
    sparse = 2 * sum(map(bool, suspect.cells)) <= len(suspect.cells)
    return sparse and not any(map(is_figure, suspect.cells[1:]))


def _repeated_headers(ledger: Ledger, figures: list[bool]) -> list[Suspect]:
    """With their titles. A new title or a new header begins another table, which is refused."""
    heads = {s.row: (s, s.line) for s in ledger.suspects if s.line}
    found, breaks = [], []
    for head, line in heads.values():
        top, titles = head.row, list[Suspect]()
        while top - 1 in heads and (
            _is_title(above := heads[top - 1][0]) or above.text in ledger.titles
        ):
            top, titles = top - 1, [*titles, above]
        new_title = any(
            t.text not in ledger.titles and not re.match(r"(?i)\W*page", t.text) for t in titles
        )
        words = {c for c, figure in zip(head.cells, figures, strict=False) if figure and is_word(c)}
        wordy = 2 * len(words) > sum(figures) and not any(map(is_figure, head.cells))
        new_header = wordy and heads[top][0].blanks and (titles or len(words) > 1)
        if head.repeats_header and not new_title:
            found += [head, *titles]
        elif head.from_end and (head.repeats_header or new_header):
            breaks.append(_Break(heads[top][1], heads[top][0].blanks, line))
    if not breaks:
        return found
    source = breaks[0].header.source
    if source not in ledger.extents:
        raise InputError(f"{source} holds several tables, one under another. Give one at a time.")
    (first, last), breaks = (
        ledger.extents[source],
        [b for b in breaks if b.top.source == source][:9],
    )
    starts = [first, *(own.header.number() for own in breaks)]
    stops = [*(own.top.number() - own.blanks - 1 for own in breaks), last.number()]
    options = " or ".join(f"--lines {a}..{b}" for a, b in zip(starts, stops, strict=True))
    raise InputError(
        f"{source} holds several tables, one under another. Choose one with {options}."
    )


def check_lines(ledger: Ledger, width: int, skipped: Container[Place], *, padded: bool) -> None:
    """Lines that end early are `padded` in new rows, and where that is the file's habit."""
    padded |= ledger.short >= max(5, ledger.rows // 100)
    notes = {s.place for s in ledger.suspects if s.from_end < LAST_ROWS and not any(s.cells[1:])}
    for place, line, cells in sorted(ledger.bad_lines, key=lambda bad: bad[0]):
        if place not in skipped and not (0 <= cells < width and (padded or place in notes)):
            what = f"has {cells} cells, but the table has {width} columns"
            what = "opens a quote that is never closed" if cells == UNCLOSED else what
            raise InputError(f"Line {line.number():,} of {line.source} {what}. Mend or delete it.")


def judge(ledger: Ledger, figures: list[bool], ranges: Floats) -> tuple[set[Place], list[str]]:
    """The rows to skip, and the warnings. `figures` tells the columns of numbers or dates."""
    if len(figures) < 2 or not any(figures):
        return set(), []
    headers = _repeated_headers(ledger, figures)
    suspects = [s for s in ledger.suspects if ledger.labels[s.label] <= MOST_OF_A_LABEL]
    totals = find_totals(suspects, ledger, ranges) if suspects and len(ranges) else []
    skipped, closing = {*headers, *totals}, False
    for suspect in reversed(suspects):
        closing = (
            (closing or not suspect.from_end) and suspect.from_end < LAST_ROWS and suspect.row > 1
        )
        if closing and suspect not in skipped and (closing := _closes(suspect, ledger, figures)):
            skipped.add(suspect)
    once = (s for s in suspects if s not in skipped and ledger.labels[s.label] == 1)
    doubtful = [s for s in once if totals or BARE_LABEL.fullmatch(s.label)]
    others = sorted(skipped - {*headers}, key=lambda suspect: suspect.row)
    messages = {
        "Rows that repeat the header or its title are skipped: {}.": headers,
        "Rows of totals and notes are skipped: {}. If one is data, rename it.": others,
        "Rows that are labelled like totals, but do not add up, are kept: {}. Delete any that is "
        "not data.": doubtful,
    }
    warnings = [
        message.format(f"{len(rows):,}, such as {listing([rows[0].text])}")
        for message, rows in messages.items()
        if rows
    ]
    return {suspect.place for suspect in skipped}, warnings
