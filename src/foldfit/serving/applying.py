"""Predicting new tables, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import polars as pl

from foldfit.blocks import progress
from foldfit.blocks.rows import Floats
from foldfit.blocks.threads import spans
from foldfit.blocks.workers import Budget
from foldfit.encoding.plan import Plan
from foldfit.encoding.reader import read_pieces
from foldfit.encoding.records import Records
from foldfit.errors import join_alike, listing, warn
from foldfit.graph.fitted import Fitted
from foldfit.serving.outputs import Outputs
from foldfit.serving.surprises import Surprises
from foldfit.staleness.drift import STRONG, Drift, blanks_in
from foldfit.staleness.reference import histograms_of
from foldfit.tables.sources import Source, is_dask_frame
from foldfit.tables.table import Header

Result = TypeVar("Result")


def each_batch(
    work: Callable[[pl.DataFrame, list[pl.Series], Surprises], Result],
    ask: Callable[[Header], Plan],
    keep: Sequence[str],
    fitted: Fitted,
    source: Source,
    budget: Budget,
) -> Iterator[Result]:
    """`work` takes typed and kept columns. Faults are raised before the last result is yielded."""
    surprises, results = Surprises(fitted), list[Result]()
    whole = source.size() <= budget.piece and not is_dask_frame(source.data)
    with source.pieces(None if whole else budget.piece) as pieces:
        plan, found, parts = read_pieces(pieces, ask, source.name, in_memory=whole)
        notes, warnings = plan.conclude(found)
        kept = list(dict.fromkeys(plan.header.find(name, "--keep") for name in keep))
        words = sum(text.width for _, text in fitted.schema.texts)
        with progress.task("Predicting", found.rows) as advance:
            for part in parts:
                typed = fitted.schema.with_labels(part.typed(plan))
                cells = [own.alias(name) for name, own in part.data.columns(kept).items()]
                for span in spans(len(typed), budget.piece // (8 * (typed.width + words or 1))):
                    yield from results
                    rows = (
                        typed[span] if typed.width else pl.DataFrame(height=span.stop - span.start)
                    )
                    results = [work(rows, [column[span] for column in cells], surprises)]
                    advance(span.stop - span.start, span.stop - span.start)
        notes = [f"{source.name}: {note}" for note in notes]
        if absent := [name for name in plan.wanted if not plan.header.match(name)]:
            notes.append(f"{source.name} has {listing(absent)} in no record, so that is blank.")
        for message in join_alike([*notes, *warnings, *surprises.conclude(source.name)]):
            warn(message)
        yield from results


def warn_of_drift(fitted: Fitted, records: Records, x: Floats) -> None:
    """As `predict_in_pieces` would, for plain rows."""
    if len(x) >= STRONG.rows:
        drift = Drift(fitted.schema, histograms_of(fitted), STRONG)
        drift.add(records.blanks(x), x)
        drift.warn()


def predict_in_pieces(
    fitted: Fitted,
    source: Source,
    budget: Budget,
    level: float | None,
    keep: Sequence[str],
    chosen: Sequence[str] = (),
) -> Iterator[pl.DataFrame]:
    outputs = Outputs(keep, chosen, with_interval=level is not None)
    drift = Drift(fitted.schema, histograms_of(fitted), STRONG)

    def ask(header: Header) -> Plan:
        outputs.find_in(header)
        return fitted.schema.plan(source.reading, header, keep=outputs.kept, weighted=weighted)

    def predict(typed: pl.DataFrame, kept: list[pl.Series], surprises: Surprises) -> pl.DataFrame:
        x = fitted.schema.matrix(typed)
        columns: dict[str, Any] = {"prediction": fitted.prediction.predict(x)}
        flagged = surprises.add(typed, x, columns["prediction"])
        flagged |= surprises.add_undefined(columns["prediction"])
        drift.add(blanks_in(typed), x)
        if level is not None:
            weights = typed[weighing].to_numpy() if weighing in typed.columns else None
            ends = fitted.intervals.around(x, columns["prediction"], level, weights)
            columns["lower"], columns["upper"] = ends
        columns["extrapolated"] = flagged
        return outputs.frame(kept, columns)

    weighted = level is not None and bool(fitted.intervals.weight_power)
    weighing = (fitted.schema.weights or "") * weighted
    yield from each_batch(predict, ask, outputs.kept, fitted, source, budget)
    drift.warn()
