"""The first pass over a large table: a hashed sample, and a census of all rows."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from foldfit.auto import reading
from foldfit.auto.dataset import (
    Dataset,
    content_hashes,
    has_target,
    identity_columns,
    labelled_rows,
    position_hashes,
    replicates_by_chance,
)
from foldfit.auto.options import Options
from foldfit.auto.roles import Census, Roles, decide
from foldfit.auto.schema import Schema, as_numbers
from foldfit.blocks.copies import Hashes, lowest
from foldfit.blocks.workers import Piece, Workers
from foldfit.errors import InputError
from foldfit.tables.levels import spell_numbers
from foldfit.tables.reading import MOST_LEVELS
from foldfit.tables.sources import check_same_columns
from foldfit.tables.table import Table, kind_of


@dataclass(frozen=True)
class Reader:
    """Types and hashes every piece alike, as the table's first rows suggested."""

    roles: Roles
    first_source: str
    settled: dict[str, str]
    codes: dict[str, list[float]]
    identity: list[str]
    seed: int
    starts: list[int] | None  # each piece's first row, if rows are hashed by position

    def typed(self, table: Table) -> pl.DataFrame:
        check_same_columns(table, self.roles.names, self.first_source)
        table.settled |= self.settled
        return self.roles.read(table)

    def draws(self, number: int, typed: pl.DataFrame) -> Hashes:
        if self.starts is None:
            return content_hashes(typed, self.identity, self.seed)
        return position_hashes(self.starts[number], typed.height, self.seed)

    def rows(self, number: int, table: Table, schema: Schema) -> Dataset:
        typed = self.typed(table)
        return labelled_rows(
            as_schema(typed, schema), schema, self.draws(number, typed), self.seed, ordered=False
        )


def as_schema(typed: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """With text for any numbers that turned out to be labels."""
    labels = (
        typed[c.name] for c in schema.columns if c.levels and typed[c.name].dtype != pl.String
    )
    return typed.with_columns(map(spell_numbers, labels))


@dataclass
class Tally:
    """What some pieces hold. All but `read` concerns rows with a target."""

    read: int
    used: int
    target_sum: float
    lows: dict[str, float]
    highs: dict[str, float]
    blanks: dict[str, int]
    levels: dict[str, pl.Series]
    sample: list[tuple[pl.DataFrame, Hashes, np.ndarray]]  # rows, their draws and their places
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, other: "Tally", size: int) -> None:
        self.sample += [(rows, draws, places + self.read) for rows, draws, places in other.sample]
        self.read, self.used = self.read + other.read, self.used + other.used
        self.target_sum += other.target_sum
        for name in self.lows:
            self.lows[name] = np.fmin(self.lows[name], other.lows[name])
            self.highs[name] = np.fmax(self.highs[name], other.highs[name])
            self.blanks[name] += other.blanks[name]
        for name, levels in self.levels.items():
            self.levels[name] = (
                pl.concat([levels, other.levels[name]]).unique().head(MOST_LEVELS + 2)
            )
        self.notes = (self.notes + other.notes)[:20]
        self.warnings = (self.warnings + other.warnings)[:10]
        if sum(len(draws) for _, draws, _ in self.sample) > 1.5 * size:
            self.trim(size)

    def trim(self, size: int) -> None:
        frames, draws, places = zip(*self.sample, strict=True)
        every = np.concatenate(draws)
        kept = np.sort(lowest(every, size))
        self.sample = [(pl.concat(frames)[kept], every[kept], np.concatenate(places)[kept])]


def _tally(reader: Reader, share: float, number: int, table: Table) -> Tally:
    typed, target = reader.typed(table), reader.roles.target
    draws = reader.draws(number, typed)
    chosen = np.flatnonzero(draws <= np.uint64(min(int(share * 2**64), 2**64 - 1)))
    sample = [(typed[chosen], draws[chosen], chosen)]
    usable = has_target(typed, target, reader.codes.get(target, []))
    if not usable.all():
        typed = typed.filter(usable)
    lows, highs, blanks, levels = {}, {}, {}, {}
    for cells in typed:
        if cells.dtype == pl.String:
            levels[cells.name] = cells.unique()
            continue
        values = as_numbers(cells, reader.codes.get(cells.name))
        lows[cells.name], highs[cells.name] = (
            end.reduce(values, initial=np.nan) for end in (np.fmin, np.fmax)
        )
        blanks[cells.name] = (
            int(np.isnan(values).sum()) if cells.name in reader.codes else cells.null_count()
        )
    notes = [f"{table.source}: {note}" for note in table.notes]
    warnings = [f"{table.source}: {warning}" for warning in table.warnings]
    total = float(typed[target].sum())
    return Tally(
        len(table), typed.height, total, lows, highs, blanks, levels, sample, notes, warnings
    )


def _first_look(
    options: Options, _: int, table: Table
) -> tuple[Reader, bool, int, list[str]] | None:
    """The reader, whether equal rows are chance replicates, the piece's rows, and warnings."""
    roles = Roles.of(table, options)
    typed = roles.read(table)
    codes, warnings = reading.missing_codes(typed, options)
    usable = has_target(typed, roles.target, codes.get(roles.target, []))
    if usable.sum() < reading.FEWEST_ROWS:
        return None
    schema = decide(
        typed.head(100_000),
        pl.Series(usable[:100_000] | ~usable[:100_000].any()),
        roles,
        codes,
        options,
    ).schema
    kinds: dict[str, str | None] = {cells.name: kind_of(cells) for cells in typed}
    kinds |= {column.name: column.kind for column in schema.columns}
    # A column that is blank or constant so far may still tell rows apart later on.
    identity = identity_columns(schema)
    identity += [
        n for n in roles.predictors if n not in identity and typed[n].head(100_000).n_unique() == 1
    ]
    reader = Reader(
        replace(roles, kinds=kinds),
        table.source,
        table.settled,
        codes,
        identity,
        options.seed,
        None,
    )
    typed = reader.typed(table).filter(usable).head(100_000)
    return (
        reader,
        replicates_by_chance(typed, identity, reader.draws(0, typed)),
        len(table),
        warnings,
    )


def _count_rows(_: int, table: Table) -> int:
    return len(table)


def survey(
    pieces: list[Piece], workers: Workers, options: Options, source: str, cells: int
) -> tuple[Reader, reading.Training]:
    """The sample has about `cells` cells, within limits on its rows."""
    for piece in pieces:
        if look := next(
            workers.map("Looking", partial(_first_look, options), [piece], lambda _: 0)
        ):
            break
    else:
        raise InputError(f"{source} has too few rows with a value of {options.target!r}.")
    reader, by_position, first_rows, warnings = look
    if by_position:
        counts = list(workers.map("Counting rows", _count_rows, pieces, int))
        reader = replace(reader, starts=np.cumsum([0, *counts]).tolist())

    size = int(np.clip(cells // len(reader.roles.kinds), 32_000, 500_000))
    expected = first_rows * sum(each.size for each in pieces) / max(piece.size, 1)
    share = 1.5 * size / expected
    while True:
        tallies = workers.map("Reading", partial(_tally, reader, share), pieces, lambda t: t.read)
        tally = next(tallies)
        for other in tallies:
            tally.add(other, size)
        tally.trim(size)
        typed, draws, places = tally.sample[0]
        if typed.height == size or share >= 1:
            break
        share = max(2 * share, 1.5 * size / tally.read)  # the first piece misjudged the table

    roles = reader.roles
    usable = has_target(typed, roles.target, reader.codes.get(roles.target, []))
    reading.check_enough(int(usable.sum()), tally.read, source, roles.target)
    ranges = {name: (float(tally.lows[name]), float(tally.highs[name])) for name in tally.lows}
    census = Census(tally.used, ranges, tally.blanks, tally.levels)
    decision = decide(typed, pl.Series(usable), roles, reader.codes, options, census)
    decision.notes.clear()  # they would count the sample's cells, not the table's
    typed = as_schema(typed, decision.schema)
    data = labelled_rows(typed, decision.schema, draws, options.seed)
    counts_read = {
        "rows_read": tally.read,
        "rows_used": tally.used,
        "target_mean": tally.target_sum / tally.used,
        "missing_cells": {name: count for name, count in tally.blanks.items() if count},
    }
    data = replace(data, places=places[data.places])
    found = reading.prepare(
        typed, decision, data, counts_read, tally.notes, tally.warnings + warnings
    )
    return reader, replace(found, whole=typed.height == tally.read)
