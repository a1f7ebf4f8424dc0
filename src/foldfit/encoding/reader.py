"""Trying plans on a table's pieces until one holds, and the typed columns that it gives."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import polars as pl

from foldfit.blocks.threads import parallel_map
from foldfit.blocks.workers import Piece, Workers
from foldfit.encoding.cells import Cells, Numbers, note_layouts, parse_column
from foldfit.encoding.plan import Findings, Plan, merged
from foldfit.errors import InputError, listing
from foldfit.tables.ledger import Ledger, Page, filled_rows
from foldfit.tables.sources import Source
from foldfit.tables.table import Header, Table, fold_name

Result = TypeVar("Result")
Ask = Callable[[Header], Plan]  # gives the first plan for a table with this header
_LABEL_COLUMNS = 3  # of text, where a total's label is looked for
THREADED_ROWS = 20_000


def _common_header(headers: Iterable[Header], source: str) -> Header:
    """That of the first file, but records of JSON have every name that any of them uses."""
    if not (filled := [header for header in headers if header.names]):
        raise InputError(f"{source} is empty.")
    first, names = filled[0], dict.fromkeys(name for header in filled for name in header.names)
    return replace(first, names=list(names)) if first.sparse else first


def _check_names(ours: Header, theirs: Header) -> None:
    if theirs.names != ours.names and theirs.names and not theirs.sparse:
        first, second = ({fold_name(name): name for name in own.names} for own in (ours, theirs))
        if differing := [(first | second)[key] for key in sorted(first.keys() ^ second.keys())]:
            raise InputError(
                f"{theirs.source} and {ours.source} have different columns: only one has "
                f"{listing(differing)}."
            )


class Parsed:
    """A piece under a plan. `data` has its rows that the plan keeps."""

    def __init__(self, plan: Plan, number: int, table: Table) -> None:
        _check_names(plan.header, table.header)
        if not plan.every_record:
            filled = filled_rows(table)
        else:  # an empty line is no record
            filled = None if table.widths is None else np.flatnonzero(table.widths)
        rows = filled
        if skipped := plan.skipped.get(number):
            rows = np.delete(np.arange(len(table)) if filled is None else filled, skipped)
        self.plan, self.data = (
            plan,
            table if rows is None else replace(table, cells=table.cells[rows]),
        )
        self._page = Page(number, table, filled, self.data.cells)

    def _each(self, work: Callable[[str], Result]) -> dict[str, Result]:
        names = self.plan.wanted
        results = parallel_map(work, names) if len(self.data) > THREADED_ROWS else map(work, names)
        return dict(zip(names, results, strict=True))

    @cached_property
    def _columns(self) -> dict[str, Numbers | Cells]:
        plan, table = self.plan, self.data
        found = table.columns(plan.wanted)

        def parse(name: str) -> Numbers | Cells:
            raw, style = found[name], table.parsed.get(found[name].name, "")
            try:
                return parse_column(raw, plan.reading.missing, style, plan.wanted[name])
            except InputError as error:
                where = f"Column {name!r} of {table.header.source}"
                raise InputError(f"{where} {error}. Leave it out with --drop.") from None

        return self._each(parse)

    def findings(self, *, with_ledger: bool = False) -> Findings:
        columns, listed = self._columns, self.plan.listed
        evidence = self._each(lambda name: columns[name].evidence(listed=name in listed))
        for name, kind in self.plan.wanted.items():
            if kind in ("time", "date"):
                note_layouts(evidence[name], columns[name])
        return Findings(len(self.data), evidence, self.ledger(self.plan) if with_ledger else None)

    def ledger(self, plan: Plan) -> Ledger | None:
        if plan.of_rows is not None:
            return None
        if plan.every_record:
            return self._page.line_ledger()
        words, cells = {}, self.data.cells[:, :200]
        for column in cells.select(pl.col(pl.String, pl.Categorical, pl.Enum))[:, :_LABEL_COLUMNS]:
            own = self._columns.get(column.name)
            words[column.name] = own.words() if isinstance(own, Cells) else column.cast(pl.String)
        return self._page.ledger(
            [self._columns[n].lenient(m) for n, m in plan.measured.items()], words
        )

    def typed(self, plan: Plan) -> pl.DataFrame:
        """Float64 for a number, Datetime for a date and String for a category, with nulls."""
        columns, spellings, typed = self._columns, plan.spellings, dict[str, pl.Series]()
        for name, parts in self._each(lambda name: columns[name].typed(spellings[name])).items():
            typed[name] = parts[0]
            if len(parts) > 1:
                typed.update(zip(spellings[name].names(name), parts, strict=True))
        if not typed:  # as for the formula y ~ 1
            return pl.DataFrame(height=len(self.data))
        return pl.DataFrame(
            [own if own.name == name else own.alias(name) for name, own in typed.items()]
        )


def _settle_in_memory(
    pieces: list[Piece], ask: Ask, source: str
) -> tuple[Plan, Findings, list[Parsed]]:
    """The parsed cells are at hand, so only what changes them takes another round."""
    tables = [piece.load() for piece in pieces]
    plan = ask(_common_header((table.header for table in tables), source))
    while True:
        tables = [
            piece.load()
            if any(table.header.match(n) in table.parsed for n in plan.as_text)
            else table
            for piece, table in zip(plan.reading_text(pieces), tables, strict=True)
        ]
        parts = [Parsed(plan, number, table) for number, table in enumerate(tables)]
        found = merged(part.findings() for part in parts)
        tried, plan = plan, plan.with_columns_judged(found)
        if plan.of_rows is None and plan.sees_like(tried):
            found.ledger = merged(Findings(0, {}, part.ledger(plan)) for part in parts).ledger
            plan = plan.with_rows_judged(found)
        if plan.sees_like(tried):
            return plan, found, parts


def _header(_: int, table: Table) -> Header:
    return table.header


def _findings(plan: Plan, number: int, table: Table) -> Findings:
    return Parsed(plan, number, table).findings(with_ledger=True)


def guess_plan(pieces: list[Piece], ask: Ask, source: str, workers: Workers) -> Plan:
    """From the first piece. Only the names of records that leave some out take a pass."""
    headers = [workers.one(_header, 0, pieces[0])]
    if headers[0].sparse or not headers[0].names:
        headers = list(workers.map("Looking", _header, pieces, lambda _: 0))
    plan = ask(_common_header(headers, source))
    first = workers.one(partial(_findings, plan), 0, plan.reading_text(pieces[:1])[0])
    return plan.with_columns_judged(first)


def settle_in_passes(pieces: list[Piece], plan: Plan, workers: Workers) -> tuple[Plan, Findings]:
    while True:
        work, own = partial(_findings, plan), plan.reading_text(pieces)
        found = merged(workers.map("Reading", work, own, lambda found: found.rows))
        tried, plan = plan, plan.after(found)
        if plan.of_rows is not None and plan.sees_like(tried):
            return plan, found


def read_pieces(
    pieces: list[Piece], ask: Ask, source: str, *, in_memory: bool
) -> tuple[Plan, Findings, Iterable[Parsed]]:
    """The final plan, what it found, and each piece in turn."""
    if in_memory:
        return _settle_in_memory(pieces, ask, source)
    plan, found = settle_in_passes(pieces, guess_plan(pieces, ask, source, Workers()), Workers())
    loaded = (piece.load() for piece in plan.reading_text(pieces))
    return plan, found, (Parsed(plan, number, table) for number, table in enumerate(loaded))


def read_whole(source: Source, ask: Ask) -> tuple[Plan, Findings, pl.DataFrame, list[Table]]:
    """Then the typed columns, and the rows of data as they came."""
    with source.pieces() as pieces:
        plan, found, parts = _settle_in_memory(pieces, ask, source.name)
    typed = pl.concat([part.typed(plan) for part in parts])
    return plan, found, typed, [part.data for part in parts]
