"""Every decision about a table, however it is cut into pieces.

A `Plan` is tried on every piece, which gives `Findings`. Those merge, and give the next plan. It
is final once it no longer changes, which for most tables is at once. Rows are judged first, from
all of them. Columns are then judged from the rows that are data.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from foldfit.blocks.workers import Piece
from foldfit.encoding import remarks
from foldfit.encoding.codes import suspects
from foldfit.encoding.evidence import Evidence
from foldfit.encoding.guesses import Judge
from foldfit.encoding.spelling import Spelling
from foldfit.errors import InputError, listing
from foldfit.tables import tidy
from foldfit.tables.ledger import JUDGED_COLUMNS, Ledger, Place
from foldfit.tables.options import Reading
from foldfit.tables.table import Header

_MEASURED_COLUMNS = 8  # whose sums tell a row of totals


@dataclass
class Findings:
    rows: int
    evidence: dict[str, Evidence]
    ledger: Ledger | None = None


def merged(findings: Iterable[Findings]) -> Findings:
    whole = next(rest := iter(findings))
    for later in rest:
        for name, seen in later.evidence.items():
            whole.evidence[name].add(seen, whole.rows)
        whole.rows += later.rows
        if whole.ledger and later.ledger:
            whole.ledger.add(later.ledger)
    return whole


def _needs_text(seen: Evidence, spelling: Spelling, *, unsettled: bool) -> bool:
    """Whether cells that became numbers on sight might have told more as they were written."""
    parsed = seen.of("parsed")
    if spelling.kind == "category" or (("style", ".") in seen and ("style", ",") in seen):
        return bool(parsed)
    return any(
        unsettled
        or spelling.decimal != style[-1]
        or (style[0] == "?" and own.low < 100 <= own.high and own.high % 1 == 0)
        for style, own in parsed.items()
        if style[0] == "?" or (style != "whole" and spelling.decimal != style)
    )


@dataclass(frozen=True)
class Plan:
    header: Header
    wanted: dict[str, str | None]  # the columns to read, and what the options make of each
    reading: Reading
    known: Mapping[str, tuple[Spelling, float]] = field(default_factory=dict)  # from training
    every_record: bool = False  # whether even a blank row or a total is kept
    as_text: frozenset[str] = frozenset()  # columns whose cells must be seen as they were written
    listed: frozenset[str] = frozenset()  # columns whose different values must be counted
    spellings: dict[str, Spelling] = field(default_factory=dict)
    measured: dict[str, str] = field(default_factory=dict)  # columns to add up, and their marks
    skipped: dict[int, list[int]] = field(default_factory=dict)  # rows, by piece
    # The notes and the warnings from judging the rows. Until then, the pieces keep a ledger.
    of_rows: tuple[list[str], list[str]] | None = field(default=None, compare=False)

    def reading_text(self, pieces: list[Piece]) -> list[Piece]:
        return [replace(piece, read=partial(piece.read, as_text=self.as_text)) for piece in pieces]

    def sees_like(self, other: "Plan") -> bool:
        """Whether the pieces give the same evidence under both."""
        return all(getattr(self, n) == getattr(other, n) for n in ("as_text", "listed", "skipped"))

    def with_columns_judged(self, found: Findings) -> "Plan":
        """From the findings of the whole table, or as a guess from those of one piece."""
        evidence = found.evidence
        spellings = Judge(
            evidence, self.wanted, self.reading, self.header.separator, self.known
        ).spellings()
        marks = {own.decimal for own in spellings.values()} - {""}
        unsettled = len(marks) > 1 or any(own.fault for own in spellings.values())
        text, listed = set(self.as_text), set(self.listed)
        for name, seen in evidence.items():
            own = spellings[name]
            if (
                seen.is_bare
                and own.is_plain
                and ("parsed", "?.") not in seen
                and not (unsettled or self.reading.decimal)
            ):
                continue
            if _needs_text(seen, own, unsettled=unsettled):
                text.add(name)
            if ("unlisted", "") in seen and (
                seen.one("number").cells < seen.filled or suspects(seen, own.decimal)
            ):
                listed.add(name)
        # The target comes first, since it is what a total would spoil.
        names = sorted(evidence, key=lambda name: self.wanted[name] != "number")
        numeric = (
            name for name in names if 2 * evidence[name].count("number") > evidence[name].filled
        )
        measured = {
            name: spellings[name].decimal or "." for name in islice(numeric, _MEASURED_COLUMNS)
        }
        measured = self.measured if self.of_rows or self.every_record else measured
        return replace(
            self,
            as_text=frozenset(text),
            listed=frozenset(listed),
            spellings=spellings,
            measured=measured,
        )

    def with_rows_judged(self, found: Findings) -> "Plan":
        assert found.ledger is not None
        ledger, header, skipped, warnings = found.ledger, self.header, set[Place](), list[str]()
        if not self.every_record:
            seen = (found.evidence.get(name, Evidence()) for name in header.names[:JUDGED_COLUMNS])
            figures = [2 * own.count("number", "date", "clock") > own.filled for own in seen]
            ranges = (found.evidence[name].range(mark) for name, mark in self.measured.items())
            skipped, warnings = tidy.judge(
                ledger, figures, np.array([r.high - r.low for r in ranges])
            )
        ledger = replace(
            ledger, short=ledger.short - sum(bad[0] in skipped for bad in ledger.bad_lines)
        )
        tidy.check_lines(ledger, len(header.names), skipped, padded=self.every_record)
        by_piece: dict[int, list[int]] = {}
        for piece, row in sorted(skipped):
            by_piece.setdefault(piece, []).append(row)
        counts = {
            "lines of titles or units skipped": len(header.titles) + len(header.headings),
            "blank rows skipped": ledger.blank * (not self.every_record),
            "totals, notes and repeated headers skipped": len(skipped),
            "lines that end early, whose last cells are missing": ledger.short,
        }
        if header.headings:
            lines = listing(",".join(filter(None, line)) for line in header.headings)
            warnings.insert(
                0, f"Under the header, {lines} is taken for units or questions, and skipped."
            )
        notes = [f"{what}: {count:,}" for what, count in counts.items() if count]
        return replace(self, skipped=by_piece, of_rows=(notes, warnings))

    def after(self, found: Findings) -> "Plan":
        """The next plan, from what this one found in every piece."""
        plan = self.with_columns_judged(found)
        ready = plan.of_rows is None and plan.sees_like(self) and plan.measured == self.measured
        return plan.with_rows_judged(found) if ready else plan

    def conclude(self, found: Findings) -> tuple[list[str], list[str]]:
        """The notes and the warnings of a final plan. A column that is in doubt is refused."""
        for name, own in self.spellings.items():
            if own.fault:
                raise InputError(f"Column {name!r} of {self.header.source} {own.fault}")
            if (
                not own.is_plain
                and name not in self.known
                and (taken := {*own.names(name)[1:]} & {*self.header.names})
            ):
                raise InputError(
                    f"A part of column {name!r} would be called {listing(taken)}. Rename the "
                    "column of that name."
                )
        notes, warnings = self.of_rows or ([], [])
        seen = found.evidence
        columns = {
            name: (seen[name], own)
            for name, own in self.spellings.items()
            if not (own.is_plain and seen[name].is_bare) or own.decimal == ","
        }
        fresh = {name: pair for name, pair in columns.items() if name not in self.known}
        guesses = remarks.of_guesses(fresh, self.wanted, self.reading)
        warnings = [*warnings, *remarks.of_cells(columns), *guesses]
        return [*notes, *remarks.respelled(fresh)], warnings
