"""The first pass over a large table: a hashed sample, and a census of all rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from foldfit.auto import policy, preparing
from foldfit.auto.options import Options
from foldfit.auto.streaming.passes import Answer, Pass, Reader, Request, merge
from foldfit.bases import PlainTerms
from foldfit.blocks.copies import Hashes, lowest
from foldfit.blocks.rows import Indices
from foldfit.blocks.workers import Piece, Workers
from foldfit.encoding.dataset import (
    has_target,
    identity_columns,
    labelled_rows,
    replicates_by_chance,
)
from foldfit.encoding.deciding import Census, decide, is_named_identifier
from foldfit.encoding.levels import MOST_LEVELS
from foldfit.encoding.plan import Findings, Plan, merged
from foldfit.encoding.reader import Parsed, guess_plan, settle_in_passes
from foldfit.encoding.roles import Roles, conclude_reading, first_plan, misfits
from foldfit.encoding.schema import Schema, as_numbers
from foldfit.errors import InputError
from foldfit.families import FAMILIES
from foldfit.linear.summary import Sums
from foldfit.selection.splits import TEST_SHARES, even_cuts
from foldfit.tables import numbers
from foldfit.tables.table import Table

_GLIMPSE = 100_000  # rows of the first piece that suggest how to read the rest


@dataclass
class _Tally:
    """What some pieces hold. All but `found` and `sample` concerns rows with a target."""

    found: Findings
    used: int
    target_sum: float
    zeros: bool  # whether a target is 0, which some losses refuse
    ranges: dict[str, tuple[float, float]]
    blanks: dict[str, int]
    levels: dict[str, pl.Series]
    sample: list[tuple[pl.DataFrame, Hashes, Indices]]  # rows, their draws and their places
    sums: Answer | None

    def add(self, other: "_Tally", size: int) -> None:
        read = self.found.rows
        self.sample += [(rows, draws, places + read) for rows, draws, places in other.sample]
        self.found = merged([self.found, other.found])
        self.used, self.target_sum = self.used + other.used, self.target_sum + other.target_sum
        self.zeros |= other.zeros
        for name, (low, high) in other.ranges.items():
            own = self.ranges[name]
            self.ranges[name] = float(np.fmin(own[0], low)), float(np.fmax(own[1], high))
        for name, count in other.blanks.items():
            self.blanks[name] += count
        for name, levels in self.levels.items():
            both = pl.concat([levels, other.levels[name]])
            self.levels[name] = both.unique().head(MOST_LEVELS + 2)
        known = self.sums is not None and other.sums is not None
        self.sums = merge(self.sums or [], other.sums or []) if known else None
        if sum(len(draws) for _, draws, _ in self.sample) > 1.5 * size:
            self.trim(size)

    def trim(self, size: int) -> None:
        frames, draws, places = zip(*self.sample, strict=True)
        every = np.concatenate(draws)
        kept = np.sort(lowest(every, size))
        self.sample = [(pl.concat(frames)[kept], every[kept], np.concatenate(places)[kept])]


def _range(cells: pl.Series, found: Findings, plan: Plan) -> tuple[float, float]:
    """The evidence has it already, if these are all the cells and were taken as they came."""
    seen, spelling = found.evidence.get(cells.name), plan.spellings.get(cells.name)
    bare = seen and seen.is_bare and spelling and spelling.is_plain
    if seen and bare and 0 < (own := seen.one("range")).cells == cells.count():
        return own.low, own.high
    low, high = as_numbers(pl.Series([cells.min(), cells.max()], dtype=cells.dtype))
    return float(low), float(high)


def _tally(reader: Reader, early: Pass | None, share: float, number: int, table: Table) -> _Tally:
    part, target = Parsed(reader.plan, number, table), reader.schema.target.name
    found, typed = part.findings(with_ledger=True), part.typed(reader.plan)
    draws = reader.draws(number, typed)
    chosen = np.flatnonzero(draws <= np.uint64(min(int(share * 2**64), 2**64 - 1)))
    sample = [(typed[chosen], draws[chosen], chosen)]
    if not (usable := has_target(typed, target)).all():
        typed, draws = typed.filter(usable), draws[usable]
    ranges, blanks, levels = {}, {cells.name: cells.null_count() for cells in typed}, {}
    for cells in typed:
        if cells.dtype == pl.String or (cells.dtype.is_float() and is_named_identifier(cells.name)):
            levels[cells.name] = numbers.spell(cells.unique())
        elif cells.name in reader.counted:
            levels[cells.name] = cells.drop_nulls().unique()
        if cells.dtype != pl.String:
            ranges[cells.name] = _range(cells, found, reader.plan)
    sums = early.answer(typed, draws)[0] if early and not any(blanks.values()) else None
    return _Tally(
        found,
        typed.height,
        float(typed[target].sum()),
        bool((typed[target] == 0).any()),
        ranges,
        blanks,
        levels,
        sample,
        sums,
    )


@dataclass(frozen=True)
class _Look:
    reader: Reader
    by_position: bool  # whether equal rows are chance replicates
    rows: int


def _counted(glimpse: pl.DataFrame, schema: Schema, options: Options) -> tuple[str, ...]:
    """The columns of whole numbers that repeat, unless no family would read them as labels."""
    named = [FAMILIES[name] for name in options.models if name in FAMILIES]
    if named and all(family.textbook for family in named):
        return ()
    amounts = (glimpse[own.name].drop_nulls() for own in schema.columns if own.kind == "number")
    return tuple(own.name for own in amounts if (own % 1 == 0).all() and own.n_unique() < len(own))


def _look(plan: Plan, options: Options, number: int, table: Table) -> _Look | None:
    roles, typed = Roles.of(plan.header, options), Parsed(plan, number, table).typed(plan)
    glimpse = typed.filter(has_target(typed, roles.target)).head(_GLIMPSE)
    if glimpse.height < preparing.FEWEST_ROWS:
        return None
    shown = [name for name in roles.predictors if glimpse[name].count()]
    schema = decide(glimpse, replace(roles, predictors=shown or [roles.target]), plan).schema
    # A column that is blank or constant so far may still tell rows apart later on.
    identity = identity_columns(schema)
    identity += [n for n in roles.predictors if n not in identity and glimpse[n].n_unique() == 1]
    reader = Reader(plan, schema, identity, options.seed, None, _counted(glimpse, schema, options))
    by_position = replicates_by_chance(glimpse, identity, reader.draws(0, glimpse))
    return _Look(reader, by_position, len(table))


def _count_rows(plan: Plan, number: int, table: Table) -> int:
    return len(Parsed(plan, number, table).data)


def _prepare(
    plan: Plan, pieces: list[Piece], workers: Workers, options: Options
) -> tuple[Reader, float]:
    """How to hash the pieces, and about how many rows they have."""
    for number, piece in enumerate(pieces):
        if look := workers.one(partial(_look, plan, options), number, piece):
            break
    else:
        source = plan.header.source
        raise InputError(f"{source} has too few rows with a value of {options.target!r}.")
    reader = look.reader
    if look.by_position:
        counts = list(workers.map("Counting rows", partial(_count_rows, plan), pieces, int))
        reader = replace(reader, starts=np.cumsum([0, *counts]).tolist())
    return reader, look.rows * sum(each.size for each in pieces) / max(piece.size, 1)


def _early_pass(reader: Reader, options: Options) -> Pass | None:
    """A straight line through complete numbers needs nothing from the survey, so can share it."""
    columns = [replace(column, recurring=np.empty(0)) for column in reader.schema.columns]
    simple = all(column.kind == "number" and not column.blank_share for column in columns)
    random_folds = not (options.group or options.time) and options.test is None
    plain = options.loss.is_quadratic and not (options.hold or options.exposure)
    if not (options.models == ("linear",) and simple and random_folds and plain):
        return None
    cuts = even_cuts(TEST_SHARES), even_cuts(np.ones(options.folds or policy.TEXTBOOK_FOLDS))
    request = Request(Sums(PlainTerms(len(columns))), (), "folds")
    return Pass(reader, replace(reader.schema, columns=columns), *cuts, [request])


@dataclass(frozen=True)
class Survey:
    reader: Reader
    sampled: preparing.Prepared
    whole: bool  # whether the sample has every row
    early: tuple[Pass, Answer] | None  # plain columns' sums, by fold and then for the test rows


def _tally_all(
    reader: Reader,
    early: Pass | None,
    pieces: list[Piece],
    workers: Workers,
    share: float,
    size: int,
) -> _Tally:
    work = partial(_tally, reader, early, share)
    tallies = workers.map("Reading", work, pieces, lambda tally: tally.found.rows)
    tally = next(tallies)
    for other in tallies:
        tally.add(other, size)
    tally.trim(size)
    return tally


def survey(
    pieces: list[Piece], workers: Workers, options: Options, source: str, cells: int
) -> Survey:
    """The sample has about `cells` cells, within limits on its rows. The pass starts again if the
    whole table overturns what its first piece suggested."""
    plan, share = guess_plan(pieces, partial(first_plan, options), source, workers), 0.0
    roles = Roles.of(plan.header, options)
    while True:
        if misfits(plan):
            plan, found = settle_in_passes(pieces, plan, workers)
            conclude_reading(plan, found)
        pieces = plan.reading_text(pieces)
        reader, expected = _prepare(plan, pieces, workers, options)
        width = len(plan.wanted) + sum(text.width for _, text in reader.schema.texts)
        size = int(np.clip(cells // width, 32_000, 100_000 if options.models else 500_000))
        early, share = _early_pass(reader, options), max(share, 1.5 * size / expected)
        tally = _tally_all(reader, early, pieces, workers, share, size)
        (typed, draws, places), read = tally.sample[0], tally.found.rows
        plan = plan.after(tally.found)
        if typed.height < size and share < 1:
            share = max(2 * share, 1.5 * size / read)
        elif plan == reader.plan:
            break

    remarks = conclude_reading(plan, tally.found)
    preparing.check_enough(int(has_target(typed, roles.target).sum()), read, source, roles.target)
    facts = tally.ranges, tally.blanks, tally.levels
    census = Census(read, tally.used, tally.target_sum / tally.used, *facts)
    options.loss.check(
        np.array(tally.ranges[roles.target] + (0.0,) * tally.zeros), repr(roles.target)
    )
    decision = decide(typed, roles, plan, census)
    typed = decision.schema.with_labels(typed)
    data = labelled_rows(typed, decision.schema, draws, options.seed)
    data = replace(data, places=places[data.places])
    sampled = preparing.prepare(typed, decision, data, remarks, census)
    schemas = decision.schema, reader.schema
    final, guessed = ([s.replicated, *((c.name, c.kind) for c in s.columns)] for s in schemas)
    sums = (early, tally.sums) if early and tally.sums and final == guessed else None
    return Survey(reader, sampled, typed.height == read, sums)
