"""The first pass over a large table: a hashed sample, and a census of all rows."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from foldfit.auto import preparing
from foldfit.auto.dataset import has_target, identity_columns, labelled_rows, replicates_by_chance
from foldfit.auto.deciding import Census, decide
from foldfit.auto.options import Options
from foldfit.auto.roles import Roles
from foldfit.auto.schema import Schema, as_numbers
from foldfit.auto.streaming.passes import Answer, Pass, Reader, Sums, as_schema
from foldfit.bases import PlainTerms
from foldfit.blocks.copies import Hashes, lowest
from foldfit.blocks.rows import Indices
from foldfit.blocks.workers import Piece, Workers
from foldfit.errors import InputError
from foldfit.selection.splits import TEST_SHARES, even_cuts
from foldfit.tables.codes import Codes, count_codes, find_codes, looks_like_code
from foldfit.tables.columns import kind_of, typed_column
from foldfit.tables.options import MOST_LEVELS
from foldfit.tables.remarks import Remarks
from foldfit.tables.table import Table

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
    remarks: Remarks
    suspects: Counter[tuple[float, str]]  # extreme values that may be codes, by value and column
    sums: Answer | None

    def add(self, other: "_Tally", size: int) -> None:
        self.sample += [(rows, draws, places + self.read) for rows, draws, places in other.sample]
        self.remarks.add(other.remarks, self.read)
        self.read, self.used = self.read + other.read, self.used + other.used
        self.target_sum += other.target_sum
        self.suspects += other.suspects
        for name, (low, high) in other.ranges.items():
            own = self.ranges[name]
            self.ranges[name] = float(np.fmin(own[0], low)), float(np.fmax(own[1], high))
        for name, count in other.blanks.items():
            self.blanks[name] += count
        for name, levels in self.levels.items():
            self.levels[name] = (
                pl.concat([levels, other.levels[name]]).unique().head(MOST_LEVELS + 2)
            )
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
    table.remarks.codes = count_codes(typed, reader.codes)
    if not (usable := has_target(typed, target, reader.codes)).all():
        typed, draws = typed.filter(usable), draws[usable]
    ranges, blanks, levels = {}, {}, {}
    for cells in typed:
        if cells.dtype == pl.String:
            levels[cells.name], blanks[cells.name] = cells.unique(), cells.null_count()
            continue
        values = as_numbers(cells, reader.codes.get(cells.name))
        coded, ends = cells.name in reader.codes, table.extremes.get(cells.name)
        if not ends or coded or cells.count() < len(table):  # some cells no longer count
            ends = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
        ranges[cells.name] = float(ends[0]), float(ends[1])
        blanks[cells.name] = int(np.isnan(values).sum()) if coded else cells.null_count()
    odd = {name: [*filter(looks_like_code, set(pair))] for name, pair in ranges.items()}
    suspects = count_codes(typed, odd)
    sums = early.answer(typed, draws)[0] if early and not any(blanks.values()) else None
    total = float(typed[target].sum())
    return _Tally(
        len(table),
        typed.height,
        total,
        ranges,
        blanks,
        levels,
        sample,
        table.remarks,
        suspects,
        sums,
    )


@dataclass(frozen=True)
class _Look:
    reader: Reader
    schema: Schema
    by_position: bool  # whether equal rows are chance replicates
    blank: list[str]  # columns whose kind has not shown yet
    rows: int
    units: dict[str, str]


def _look(options: Options, _: int, table: Table) -> _Look | None:
    roles = Roles.of(table, options)
    typed = roles.read(table)
    codes = {} if options.reading.missing else find_codes(typed, table.extremes)
    glimpse = typed.filter(has_target(typed, roles.target, codes)).head(_GLIMPSE)
    if glimpse.height < preparing.FEWEST_ROWS:
        return None
    blank = [name for name in roles.predictors if not typed[name].count()]
    shown = replace(
        roles, predictors=[n for n in roles.predictors if n not in blank] or roles.predictors
    )
    schema = decide(glimpse, shown, codes, table.units, options).schema
    kinds: dict[str, str | None] = {cells.name: kind_of(cells) for cells in typed}
    kinds |= {column.name: column.kind for column in schema.columns}
    # A column that is blank or constant so far may still tell rows apart later on.
    identity = identity_columns(schema)
    identity += [n for n in roles.predictors if n not in identity and glimpse[n].n_unique() == 1]
    reader = Reader(
        replace(roles, kinds=kinds), table.source, table.settled, codes, identity, options.seed
    )
    by_position = replicates_by_chance(glimpse, identity, reader.draws(0, glimpse))
    return _Look(reader, schema, by_position, blank, len(table), table.units)


def _late_kinds(names: list[str], _: int, table: Table) -> dict[str, str]:
    columns = {name: typed_column(table, table.find(name, "fit")) for name in names}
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
    sampled: preparing.Prepared
    whole: bool  # whether the sample has every row
    early: tuple[Pass, Answer] | None  # plain columns' sums, by fold and then for the test rows


def _late_codes(tally: _Tally, known: Codes) -> Codes:
    """The missing-value codes, with any that the first piece did not show."""
    columns = {cells.name: cells for cells in tally.sample[0][0]}
    repeated = [pair for pair, count in tally.suspects.items() if count > 1]
    for value, name in repeated:  # the sample may have missed them
        columns[name] = columns[name].extend_constant(value, 2)
    found = find_codes(columns.values(), {}) if repeated else {}
    return {name: sorted({*known.get(name, []), *found.get(name, [])}) for name in known | found}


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
        codes = {} if options.reading.missing else _late_codes(tally, reader.codes)
        if codes != reader.codes:
            reader, early = replace(reader, codes=codes), None
        elif typed.height < size and share < 1:
            share = max(2 * share, 1.5 * size / tally.read)  # the first piece misjudged the table
        else:
            break

    usable = int(has_target(typed, roles.target, codes).sum())
    preparing.check_enough(usable, tally.read, source, roles.target)
    facts = tally.ranges, tally.blanks, tally.levels
    census = Census(tally.read, tally.used, tally.target_sum / tally.used, *facts)
    decision = decide(typed, roles, codes, look.units, options, census)
    typed = as_schema(typed, decision.schema)
    data = labelled_rows(typed, decision.schema, draws, options.seed)
    data = replace(data, places=places[data.places])
    sampled = preparing.prepare(typed, decision, data, tally.remarks, census)
    schemas = decision.schema, look.schema
    final, guessed = ([s.replicated, *((c.name, c.kind) for c in s.columns)] for s in schemas)
    sums = (early, tally.sums) if early and tally.sums and final == guessed else None
    return Survey(reader, sampled, typed.height == tally.read, sums)
