"""The rows that a formula can use, as blocks. As in R, one with a missing cell is left out.

A block's `x` is the schema's matrix followed by four columns of bookkeeping, so that a step which
drops or reweights rows carries them along. `Extras` says which. Its `clusters` have a column
for each way of clustering and, if there are two, a third for their intersection.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from foldfit.auto.options import LEAVE_ONE_OUT, Options
from foldfit.bases import Terms
from foldfit.blocks.copies import Hashes, hash_columns, label_equal, mix, salts
from foldfit.blocks.copies import copies_arise_by_chance as by_chance
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.threads import parallel_map, spans
from foldfit.blocks.workers import Budget, Piece, Workers, workers_at
from foldfit.encoding.dataset import Dataset, position_hashes
from foldfit.encoding.plan import Plan
from foldfit.encoding.reader import Parsed, guess_plan, read_whole, settle_in_passes
from foldfit.encoding.roles import conclude_reading
from foldfit.encoding.schema import Column, Schema, as_numbers
from foldfit.families.blocks import Blocks, Reduction
from foldfit.families.steps import Step
from foldfit.formulas.census import Census, Uses, describe, numbered
from foldfit.formulas.request import Request
from foldfit.graph.neighbours import Rule
from foldfit.graph.nodes import Node
from foldfit.linear.fit import LinearFit
from foldfit.linear.reweighted import fit_loss
from foldfit.losses import SQUARED
from foldfit.selection.splits import Layout
from foldfit.tables.sources import Source, is_dask_frame
from foldfit.tables.table import Table as Cells

_PART_ROWS = 2**18  # of a table in memory, for one thread at a time

Job = Callable[[Rows], Any]


class Extras(NamedTuple):
    target: int  # in the user's units
    place: int  # among the table's data rows
    weight: int  # the user's
    unit: int  # what a fold never divides: a time, or the hash of a group or of the row

    @staticmethod
    def after(schema: Schema) -> "Extras":
        return Extras(*range(len(schema.owners), len(schema.owners) + 4))


def layout_of(x: Floats, schema: Schema) -> Layout:
    extras = Extras.after(schema)
    if schema.time:
        keys = x[:, extras.place].astype(np.uint64)
        return Layout(keys, x[:, extras.unit], f"different times in {schema.time!r}")
    unit = f"groups in {schema.group!r}" if schema.group else "different rows"
    return Layout(x[:, extras.unit].astype(np.uint64), unit=unit)


def draws_of(x: Floats, schema: Schema) -> Hashes:
    return mix(x[:, Extras.after(schema).place].astype(np.uint64))


def as_dataset(rows: Rows, schema: Schema) -> Dataset:
    places = rows.x[:, Extras.after(schema).place].astype(np.intp)
    return Dataset(rows, schema.slots, layout_of(rows.x, schema), draws_of(rows.x, schema), places)


def _run(steps: tuple[Step, ...], job: Job, rows: Rows) -> Any:
    with np.errstate(over="ignore", invalid="ignore"):
        for step in steps:
            rows = step(rows) if len(rows) else rows
        return job(rows) if len(rows) else None


@dataclass(frozen=True)
class Parts(Blocks):
    """Slices of a table in memory, or the pieces of a large one."""

    each: Callable[[Job], Iterable[Any]]
    rows: int  # before any step
    whole: Rows | None  # if they are in memory
    steps: tuple[Step, ...] = ()

    @property
    def count(self) -> int:
        return self.rows

    def then(self, step: Step) -> Self:
        sample = self.sample.then(step) if len(self.sample) else self.sample
        return replace(self, sample=sample, steps=(*self.steps, step))

    def map(self, job: Job) -> Iterator[Any]:
        """The results of the parts that have rows."""
        return (own for own in self.each(partial(_run, self.steps, job)) if own is not None)

    def reduce(self, reduction: Reduction) -> Any:
        return reduce(lambda first, later: first.merge(later), self.map(reduction))

    def gathered(self) -> Rows:
        """All the rows that the steps leave."""
        if self.whole is not None:
            return _run(self.steps, _itself, self.whole) or self.whole.take(slice(0))
        return joined([self.sample.rows.take(slice(0)), *self.map(_itself)])

    def least_squares(self, terms: Terms, alpha: float) -> LinearFit:
        return fit_loss(self.reduce, self.sample.rows, terms, SQUARED, alpha)

    def neighbours(self, place: Node, rule: Rule) -> Node:
        raise TypeError("A formula keeps no rows.")


def _itself(rows: Rows) -> Rows:
    return rows


def joined(parts: list[Rows]) -> Rows:
    fields = zip(*((own.x, own.y, own.weights, own.clusters) for own in parts), strict=True)
    arrays: list[Any] = [None if own[0] is None else np.concatenate(own) for own in fields]
    return Rows(*arrays)


@dataclass(frozen=True)
class _Encoder:
    """Typed columns to rows. It travels to the workers."""

    uses: Uses
    schema: Schema
    labels: dict[str, Column]  # of groups and clusters
    seed: int
    by_place: bool  # whether equal rows may go to different folds

    def _values(self, typed: pl.DataFrame, column: Column) -> Floats:
        cells = typed[column.name]
        if column.kind != "category":
            return as_numbers(cells)
        different = cells.unique()
        numbers = different.to_physical().to_numpy()
        codes = np.empty(numbers.max(initial=0) + 1)
        places = different.cast(pl.String).cast(pl.Enum(column.levels), strict=False).to_physical()
        codes[numbers] = places.to_numpy()
        if places.has_nulls():  # another spelling of a level
            codes[numbers] = column.codes(different.cast(pl.String))
        return codes.take(cells.to_physical().to_numpy())

    def _keys(self, columns: Iterable[Floats], count: int) -> Any:
        listed = list(columns)
        return hash_columns(listed, salts(len(listed), self.seed), count)

    def rows(self, typed: pl.DataFrame, places: Any) -> Rows:
        """Of complete rows. The matrix is laid out by columns, which is how terms read it."""
        schema, uses, extras = self.schema, self.uses, Extras.after(self.schema)
        columns = {own.name: own for own in (schema.target, *schema.columns)} | self.labels
        found = parallel_map(partial(self._values, typed), columns.values())
        values, x = dict(zip(columns, found, strict=True)), np.empty((extras.unit + 1, len(typed)))

        times = as_numbers(typed[uses.time]) if uses.time else None
        weights = np.array(typed[uses.weights].to_numpy()) if uses.weights else None
        ways = [[name] for name in uses.clusters] + [uses.clusters] * (len(uses.clusters) > 1)
        clusters = np.empty((len(ways), len(typed)), np.uint64)

        def fill(span: slice) -> None:
            part, count = x[:, span], span.stop - span.start
            for slot, owner in enumerate([*schema.owners, schema.target]):
                own = values[owner.name][span]
                part[slot] = schema.derived[slot](own) if slot in schema.derived else own
            part[extras.place] = places[span]
            part[extras.weight] = 1.0 if weights is None else weights[span]
            told = part[extras.place, None] if self.by_place else part[: extras.place]
            keys = self._keys([values[uses.group][span]] if uses.group else told, count)
            # A float holds 52 bits of a key exactly.
            part[extras.unit] = keys >> np.uint64(12) if times is None else times[span]
            for way, names in zip(clusters, ways, strict=True):
                way[span] = self._keys([values[name][span] for name in names], count)

        parallel_map(fill, spans(len(typed), _PART_ROWS // 4))
        return Rows(x.T, x[extras.target, :, None], weights, clusters.T if ways else None)

    def of_piece(self, plan: Plan, starts: list[int], job: Job, number: int, cells: Cells) -> Any:
        typed, places = self.uses.usable(numbered(Parsed(plan, number, cells).typed(plan)))
        return len(cells), job(self.rows(typed, starts[number] + places))


@dataclass(frozen=True)
class Table:
    uses: Uses
    schema: Schema
    blocks: Parts
    means: Floats  # of the matrix's numbers, and NaN for its codes
    summary: dict[str, Any]  # its first entries, with `notes` and `warnings` so far


def _held(whole: Rows, job: Job) -> list[Any]:
    return parallel_map(job, [whole.take(span) for span in spans(len(whole), _PART_ROWS)])


def _streamed(work: Any, pieces: list[Piece], workers: Workers, job: Job) -> Iterator[Any]:
    results = workers.map("Fitting", partial(work, job), pieces, lambda result: result[0])
    return (result for _, result in results)


def _equal_by_chance(x: Floats, extras: Extras) -> bool:
    labels, firsts = label_equal(mix(x[:, extras.unit].astype(np.uint64)))
    return len(firsts) < len(x) and by_chance(x[firsts, : extras.place], np.bincount(labels))


def _prepare(
    uses: Uses, plan: Plan, remarks: Any, census: Census, source: Source, options: Options
) -> tuple[Table, _Encoder]:
    """A table of the sample alone."""
    schema, labels, summary = describe(uses, plan, remarks, census, source)
    encoder = _Encoder(uses, schema, labels, options.seed, options.folds == LEAVE_ONE_OUT)
    sample = encoder.rows(*census.sampled())
    if not (uses.time or uses.group) and _equal_by_chance(sample.x, Extras.after(schema)):
        encoder = replace(encoder, by_place=True)
        sample = encoder.rows(*census.sampled())
    means = np.array([census.sums.get(own.name, np.nan) / census.used for own in schema.owners])
    means[list(schema.derived)] = np.nan
    whole = sample.take(np.argsort(sample.x[:, Extras.after(schema).place]))
    blocks = Parts(as_dataset(sample, schema), partial(_held, whole), census.used, whole)
    return Table(uses, schema, blocks, means, summary), encoder


def _count(uses: Uses, plan: Plan, number: int, cells: Cells) -> Census:
    typed = numbered(Parsed(plan, number, cells).typed(plan))
    return Census.of(uses, typed, position_hashes(number << 40, len(typed), 0))


@contextmanager
def opened(source: Source, request: Request, scratch: Path | None) -> Iterator[Table]:
    """In memory if the table fits there, and otherwise read again for each pass."""
    options, found = request.options, list[Uses]()

    def ask(header: Any) -> Plan:
        found.append(Uses.of(header, request))
        return Plan(header, found[-1].wanted, options.reading)

    budget, spread = Budget.of(options.memory), is_dask_frame(source.data)
    if budget.holds(source.size(), automatic=False) and not (options.scheduler or spread):
        plan, findings, typed, _ = read_whole(source, ask)
        uses, remarks, typed = found[-1], conclude_reading(plan, findings), numbered(typed)
        census = Census.of(uses, typed, position_hashes(0, len(typed), 0))
        table, encoder = _prepare(uses, plan, remarks, census, source, options)
        if len(table.blocks.sample) < census.used:
            whole = encoder.rows(*uses.usable(typed))
            blocks = replace(table.blocks, each=partial(_held, whole), whole=whole)
            table = replace(table, blocks=blocks)
        del typed
        yield table
        return
    with (
        workers_at(options.scheduler, use_running_client=spread) as workers,
        source.pieces(budget.piece, scratch) as pieces,
    ):
        plan = guess_plan(pieces, ask, source.name, workers)
        plan, findings = settle_in_passes(pieces, plan, workers)
        uses, remarks = found[-1], conclude_reading(plan, findings)
        pieces = plan.reading_text(pieces)
        counts = workers.map("Counting", partial(_count, uses, plan), pieces, lambda own: own.read)
        census = reduce(Census.merge, counts)
        table, encoder = _prepare(uses, plan, remarks, census, source, options)
        if len(table.blocks.sample) < census.used:
            work = partial(encoder.of_piece, plan, census.starts)
            each = partial(_streamed, work, pieces, workers)
            table = replace(table, blocks=replace(table.blocks, each=each, whole=None))
            table.summary["notes"].append(f"streamed: the fit is of all {census.used:,} rows")
        yield table
