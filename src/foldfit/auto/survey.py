"""The first pass over a large table: a hashed sample, and a census of all rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from foldfit.auto import reading
from foldfit.auto.dataset import has_target, identity_columns, labelled_rows, replicates_by_chance
from foldfit.auto.options import Options
from foldfit.auto.passes import Answer, Pass, Reader, Sums, as_schema
from foldfit.auto.roles import Census, Roles, decide
from foldfit.auto.schema import Schema, as_numbers
from foldfit.auto.training import TEST_SHARES
from foldfit.bases import PlainTerms
from foldfit.blocks.copies import Hashes, lowest
from foldfit.blocks.rows import Indices
from foldfit.blocks.workers import Piece, Workers
from foldfit.errors import InputError
from foldfit.selection.splits import even_cuts
from foldfit.tables.reading import MOST_LEVELS
from foldfit.tables.table import Table, kind_of

_GLIMPSE = 100_000  # rows of the first piece that suggest how to read the rest


@dataclass
class _Tally:
    """What some pieces hold. All but `read` and `sample` concerns rows with a target."""

    read: int
    used: int
    target_sum: float
    ranges: dict[str, tuple[float, float]]
    blanks: dict[str, int]
    levels: dict[str, pl.Series]
    sample: list[tuple[pl.DataFrame, Hashes, Indices]]  # rows, their draws and their places
    notes: list[str]
    warnings: list[str]
    sums: Answer | None

    def add(self, other: "_Tally", size: int) -> None:
        self.sample += [(rows, draws, places + self.read) for rows, draws, places in other.sample]
        self.read, self.used = self.read + other.read, self.used + other.used
        self.target_sum += other.target_sum
        for name, (low, high) in other.ranges.items():
            own = self.ranges[name]
            self.ranges[name] = float(np.fmin(own[0], low)), float(np.fmax(own[1], high))
            self.blanks[name] += other.blanks[name]
        for name, levels in self.levels.items():
            self.levels[name] = (
                pl.concat([levels, other.levels[name]]).unique().head(MOST_LEVELS + 2)
            )
        self.notes = (self.notes + other.notes)[:20]
        self.warnings = (self.warnings + other.warnings)[:10]
        self.sums = (
            None if self.sums is None or other.sums is None else Sums.merge(self.sums, other.sums)
        )
        if sum(len(draws) for _, draws, _ in self.sample) > 1.5 * size:
            self.trim(size)

    def trim(self, size: int) -> None:
        frames, draws, places = zip(*self.sample, strict=True)
        every = np.concatenate(draws)
        kept = np.sort(lowest(every, size))
        self.sample = [(pl.concat(frames)[kept], every[kept], np.concatenate(places)[kept])]


def _tally(reader: Reader, early: Pass | None, share: float, number: int, table: Table) -> _Tally:
    typed, target = reader.typed(table), reader.roles.target
    draws = reader.draws(number, typed)
    chosen = np.flatnonzero(draws <= np.uint64(min(int(share * 2**64), 2**64 - 1)))
    sample = [(typed[chosen], draws[chosen], chosen)]
    if not (usable := has_target(typed, target, reader.codes.get(target, []))).all():
        typed, draws = typed.filter(usable), draws[usable]
    ranges, blanks, levels = {}, {}, {}
    for cells in typed:
        if cells.dtype == pl.String:
            levels[cells.name] = cells.unique()
            continue
        values = as_numbers(cells, reader.codes.get(cells.name))
        ranges[cells.name] = (
            float(np.fmin.reduce(values, initial=np.nan)),
            float(np.fmax.reduce(values, initial=np.nan)),
        )
        coded = cells.name in reader.codes
        blanks[cells.name] = int(np.isnan(values).sum()) if coded else cells.null_count()
    return _Tally(
        len(table),
        typed.height,
        float(typed[target].sum()),
        ranges,
        blanks,
        levels,
        sample,
        [f"{table.source}: {note}" for note in table.counted()],
        [f"{table.source}: {warning}" for warning in table.warnings],
        early.answer(typed, draws)[0] if early and not any(blanks.values()) else None,
    )


@dataclass(frozen=True)
class _Look:
    reader: Reader
    schema: Schema
    by_position: bool  # whether equal rows are chance replicates
    blank: list[str]  # columns whose kind has not shown yet
    rows: int
    warnings: list[str]


def _look(options: Options, _: int, table: Table) -> _Look | None:
    roles = Roles.of(table, options)
    typed = roles.read(table)
    codes, warnings = reading.missing_codes(typed, options)
    glimpse = typed.filter(has_target(typed, roles.target, codes.get(roles.target, []))).head(
        _GLIMPSE
    )
    if glimpse.height < reading.FEWEST_ROWS:
        return None
    blank = [name for name in roles.predictors if not typed[name].count()]
    shown = replace(
        roles, predictors=[n for n in roles.predictors if n not in blank] or roles.predictors
    )
    schema = decide(
        glimpse, pl.repeat(True, glimpse.height, eager=True), shown, codes, options
    ).schema
    kinds: dict[str, str | None] = {cells.name: kind_of(cells) for cells in typed}
    kinds |= {column.name: column.kind for column in schema.columns}
    # A column that is blank or constant so far may still tell rows apart later on.
    identity = identity_columns(schema)
    identity += [n for n in roles.predictors if n not in identity and glimpse[n].n_unique() == 1]
    reader = Reader(
        replace(roles, kinds=kinds), table.source, table.settled, codes, identity, options.seed
    )
    by_position = replicates_by_chance(glimpse, identity, reader.draws(0, glimpse))
    return _Look(reader, schema, by_position, blank, len(table), warnings)


def _late_kinds(names: list[str], _: int, table: Table) -> dict[str, str]:
    columns = {name: table.column(table.find(name, "fit")) for name in names}
    return {name: kind_of(cells) for name, cells in columns.items() if cells.count()}


def _count_rows(_: int, table: Table) -> int:
    return len(table)


def _prepare(
    pieces: list[Piece], workers: Workers, options: Options, source: str
) -> tuple[_Look, float]:
    """How to read the pieces, and about how many rows they have."""
    for piece in pieces:
        if look := next(workers.map("Looking", partial(_look, options), [piece], lambda _: 0)):
            break
    else:
        raise InputError(f"{source} has too few rows with a value of {options.target!r}.")
    waiting = {name for name in look.blank if name not in options.categorical}
    for kinds in workers.map(
        "Looking", partial(_late_kinds, look.blank), pieces if waiting else [], lambda _: 0
    ):
        look.reader.roles.kinds.update({name: kinds[name] for name in waiting & kinds.keys()})
        if not (waiting := waiting - kinds.keys()):
            break
    if look.by_position:
        counts = list(workers.map("Counting rows", _count_rows, pieces, int))
        look = replace(look, reader=replace(look.reader, starts=np.cumsum([0, *counts]).tolist()))
    return look, look.rows * sum(each.size for each in pieces) / max(piece.size, 1)


def _early_pass(look: _Look, options: Options) -> Pass | None:
    """A straight line through complete numbers needs nothing from the survey, so can share it."""
    columns = [replace(column, recurring=np.empty(0)) for column in look.schema.columns]
    simple = all(column.kind == "number" and not column.blank_share for column in columns)
    if (
        options.models != ("linear",)
        or not simple
        or options.group
        or options.time
        or options.test is not None
    ):
        return None
    cuts = even_cuts(TEST_SHARES), even_cuts(np.ones(options.folds or 10))
    request = Sums(PlainTerms(len(columns)), None, "folds and test")
    return Pass(look.reader, replace(look.schema, columns=columns), *cuts, [request])


@dataclass(frozen=True)
class Survey:
    reader: Reader
    sampled: reading.Training
    whole: bool  # whether the sample has every row
    sums: Answer | None  # of the plain columns, by fold and then for the test rows


def survey(
    pieces: list[Piece], workers: Workers, options: Options, source: str, cells: int
) -> Survey:
    """The sample has about `cells` cells, within limits on its rows."""
    look, expected = _prepare(pieces, workers, options, source)
    reader, roles, early = look.reader, look.reader.roles, _early_pass(look, options)
    size = int(np.clip(cells // len(roles.kinds), 32_000, 100_000 if options.models else 500_000))
    share = 1.5 * size / expected
    while True:
        tallies = workers.map(
            "Reading", partial(_tally, reader, early, share), pieces, lambda t: t.read
        )
        tally = next(tallies)
        for other in tallies:
            tally.add(other, size)
        tally.trim(size)
        typed, draws, places = tally.sample[0]
        if typed.height == size or share >= 1:
            break
        share = max(2 * share, 1.5 * size / tally.read)  # the first piece misjudged the table

    usable = has_target(typed, roles.target, reader.codes.get(roles.target, []))
    reading.check_enough(int(usable.sum()), tally.read, source, roles.target)
    census = Census(tally.used, tally.ranges, tally.blanks, tally.levels)
    decision = decide(typed, pl.Series(usable), roles, reader.codes, options, census)
    decision.notes.clear()  # they would count the sample's cells, not the table's
    typed = as_schema(typed, decision.schema)
    data = labelled_rows(typed, decision.schema, draws, options.seed)
    counts = {
        "rows_read": tally.read,
        "rows_used": tally.used,
        "target_mean": tally.target_sum / tally.used,
        "missing_cells": {name: count for name, count in tally.blanks.items() if count},
    }
    data, warnings = replace(data, places=places[data.places]), tally.warnings + look.warnings
    sampled = reading.prepare(typed, decision, data, counts, tally.notes, warnings)
    same = [(c.name, c.kind) for c in decision.schema.columns] == [
        (c.name, c.kind) for c in look.schema.columns
    ]
    return Survey(reader, sampled, typed.height == tally.read, tally.sums if same else None)
