"""Explaining the rows of a new table, a batch at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats
from foldfit.blocks.workers import Budget
from foldfit.errors import InputError, check_count, warn
from foldfit.explaining.background import background_of
from foldfit.explaining.shapley import Shapley, table_columns
from foldfit.graph.cases import Cases
from foldfit.graph.fitted import Fitted
from foldfit.serving.applying import each_batch
from foldfit.serving.outputs import beside
from foldfit.serving.surprises import Surprises
from foldfit.tables.sources import Source

MOST_SIMILAR = 1000


class Explained(NamedTuple):
    cells: pl.DataFrame  # the predictors, as they were read
    kept: pl.DataFrame
    contributions: pl.DataFrame | None  # between `baseline` and `prediction`
    similar: pl.DataFrame | None  # with any `exposure`. `row` counts from the start of the batch

    def side_by_side(self) -> pl.DataFrame:
        assert self.contributions is not None
        return beside(self.kept, self.contributions)


def _cases(fitted: Fitted, k: int) -> Cases:
    if check_count("The number of similar rows", k) > MOST_SIMILAR:
        raise InputError(f"At most {MOST_SIMILAR:,} similar rows can be listed, not {k:,}.")
    summary = fitted.summary
    if fitted.cases is None:
        raise InputError(
            "This model was saved before foldfit kept the numbers of its rows. Fit it again."
            if summary["contains_training_rows"]
            else f"This model ({summary['chosen']}) holds no training rows, so it cannot point to "
            "similar ones. One fitted with --models gaussian-process or knn does."
        )
    held = len(fitted.cases.numbers)
    if held < fitted.cases.out_of:
        warn(
            f"Similar rows are sought among the {held:,} of {fitted.cases.out_of:,} training rows "
            "whose numbers the model keeps."
        )
    return fitted.cases


def _similar(cases: Cases, x: Floats, k: int) -> pl.DataFrame:
    rows, found, distances = cases.nearest(x, k)
    return pl.DataFrame(
        {
            "row": rows,
            "training_row": cases.numbers[found].astype(np.int64),
            "distance": distances,
            "target": cases.targets[found],
        }
        | ({} if cases.exposures is None else {"exposure": cases.exposures[found]})
    )


def explain_in_pieces(
    fitted: Fitted,
    source: Source,
    budget: Budget,
    keep: Sequence[str],
    similar: int | None,
    *,
    contributions: bool = True,
) -> Iterator[Explained]:
    columns, model = table_columns(fitted.schema), fitted.prediction
    names = [name + " (column)" * (name in ("baseline", "prediction")) for name in columns]
    cases = None if similar is None else _cases(fitted, similar)
    shapley = Shapley(model, [*columns.values()], background_of(fitted)) if contributions else None

    def explain(typed: pl.DataFrame, kept: list[pl.Series], surprises: Surprises) -> Explained:
        x, table = fitted.schema.matrix(typed), None
        predictions = model.predict(x)
        surprises.add(typed, x, predictions)
        if shapley:
            surprises.add_undefined(predictions)
            values = dict(zip(names, shapley.values(x, predictions).T, strict=True))
            baseline = np.full(len(x), shapley.baseline)
            table = pl.DataFrame({"baseline": baseline, **values, "prediction": predictions})
        nearest = _similar(cases, x, similar) if cases and similar else None
        return Explained(typed, pl.DataFrame(kept), table, nearest)

    ask = partial(fitted.schema.plan, source.reading, keep=keep)
    return each_batch(explain, ask, keep, fitted, source, budget)


def similar_rows(fitted: Fitted, source: Source, budget: Budget, k: int) -> pl.DataFrame:
    parts, start = [], 0
    for batch in explain_in_pieces(fitted, source, budget, (), k, contributions=False):
        assert batch.similar is not None
        parts.append(batch.similar.with_columns(pl.col("row") + start))
        start += batch.cells.height
    return pl.concat(parts).drop("exposure", strict=False)
