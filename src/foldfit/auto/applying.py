"""Predicting and scoring new tables, a piece at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import polars as pl

from foldfit.auto.dataset import read_labelled
from foldfit.auto.fitted import Fitted, Surprises
from foldfit.auto.summary import plain_json
from foldfit.blocks import progress
from foldfit.blocks.workers import Budget
from foldfit.errors import InputError, warn
from foldfit.selection.metrics import Errors
from foldfit.tables.remarks import Remarks
from foldfit.tables.sources import Source
from foldfit.tables.table import Table

Result = TypeVar("Result")


def _each_table(
    work: Callable[[Table, Surprises], Result], fitted: Fitted, source: Source, budget: Budget
) -> Iterator[Result]:
    """Faults of the whole table are raised before its last result is yielded."""
    surprises = Surprises(fitted.schema)
    settled: dict[str, str] = {}
    remarks = Remarks()
    with source.pieces(budget.piece) as pieces:
        with progress.task("Predicting", sum(piece.size for piece in pieces)) as advance:
            rows = 0
            for piece in pieces:
                table = piece.load()
                table.settled = settled
                result = work(table, surprises)
                remarks.add(table.remarks, rows)
                rows += len(table)
                advance(piece.size, len(table))
                if piece is not pieces[-1]:
                    yield result
        remarks.respelled.clear()  # no value changes by that, so it is no cause for a warning
        notes = (f"{source.name}: {note}" for note in remarks.notes())
        for message in [*notes, *remarks.warnings(), *surprises.conclude(source.name)]:
            warn(message)
        yield result


def predict_in_pieces(
    fitted: Fitted, source: Source, budget: Budget, level: float | None, keep: Sequence[str]
) -> Iterator[pl.DataFrame]:
    def predict(table: Table, surprises: Surprises) -> pl.DataFrame:
        kept = [table.cells[name] for name in dict.fromkeys(table.find(n, "--keep") for n in keep)]
        typed = fitted.schema.typed(table)
        x = fitted.schema.matrix(typed)
        flagged = surprises.add(typed, x)
        columns: dict[str, Any] = {"prediction": fitted.predictor.predict(x)}
        if level is not None:
            columns["lower"], columns["upper"] = fitted.interval(x, columns["prediction"], level)
        columns["extrapolated"] = flagged
        kept = [cells.alias(cells.name + " (kept)" * (cells.name in columns)) for cells in kept]
        return pl.DataFrame([*kept, *(pl.Series(name, values) for name, values in columns.items())])

    return _each_table(predict, fitted, source, budget)


def score_in_pieces(fitted: Fitted, source: Source, budget: Budget) -> dict[str, Any]:
    errors = Errors()

    def add(table: Table, surprises: Surprises) -> int:
        data, typed = read_labelled(table, fitted.schema)
        if len(data):
            surprises.add(typed[data.places], data.rows.x)
            layout, predictions = data.layout, fitted.predictor.predict(data.rows.x)
            grouped = fitted.schema.replicated or table.match(fitted.schema.group or "")
            keys = layout.keys if grouped else None
            errors.add(data.y, predictions, data.rows.all_weights, keys, layout.times)
        return len(table) - len(data)

    unusable = sum(_each_table(add, fitted, source, budget))
    if not errors.rows:
        raise InputError(f"{source.name} has no row with a value of {fitted.schema.target.name!r}.")
    if unusable:
        warn(f"{unusable:,} rows have no target, or no weight, and are not scored.")
    return dict(plain_json(errors.describe("file")))
