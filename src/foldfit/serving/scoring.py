"""A saved model's errors on a new table, beside those that it was tested with."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldfit.auto.summary import plain_json
from foldfit.blocks.copies import lowest
from foldfit.blocks.rows import Floats, totals
from foldfit.blocks.workers import Budget
from foldfit.encoding.dataset import Dataset, position_hashes, scored_rows
from foldfit.errors import InputError, join_alike, warn
from foldfit.graph.fitted import Fitted
from foldfit.graph.inference import ClassicalIntervals
from foldfit.selection.metrics import Errors, tested_loss
from foldfit.serving.applying import each_batch
from foldfit.serving.surprises import Surprises
from foldfit.staleness import verdict
from foldfit.staleness.clustering import effective_count
from foldfit.staleness.drift import NOTABLE, Change, Drift, blanks_in
from foldfit.staleness.reference import contents, reference_of
from foldfit.tables.sources import Source

LEVEL = 0.9  # of the interval whose coverage is counted
_BUCKETS = 2**16  # that groups or copies are counted in. Any more would change no verdict.
_SHOWN_ROWS = 2000


class Scored(NamedTuple):
    figures: dict[str, Any]  # as `score --json` prints them
    changes: list[Change]
    sample: Floats  # of random rows: their targets, predictions, weights and exposures
    warnings: list[str]  # about the rows


class _Scorer:
    def __init__(self, fitted: Fitted, source: str) -> None:
        self._fitted, self._source, self._reference = fitted, source, reference_of(fitted)
        self.errors = Errors(tested_loss(fitted.summary["test"]))
        self._drift = Drift(fitted.schema, self._reference.histograms, NOTABLE)
        self._comparison: verdict.Comparison | None = None
        self._surprises: Surprises | None = None
        self._units = np.zeros(_BUCKETS)
        self._sums = np.zeros(4)  # weighted: of rows, their errors, those covered, and their times
        self._shown, self._draws = np.empty((4, 0)), np.empty(0, np.uint64)

    def _covered(self, data: Dataset, predictions: Floats) -> float:
        """NaN if the model has too few rows for intervals, or these lack weights that it needs."""
        intervals, weights = self._fitted.intervals, data.rows.weights
        if isinstance(intervals, ClassicalIntervals) and intervals.weight_power and weights is None:
            return np.nan
        with suppress(InputError):
            lower, upper = intervals.around(data.rows.x, predictions, LEVEL, weights)
            return float(data.rows.all_weights @ ((lower <= data.y) & (data.y <= upper)))
        return np.nan

    def _compare(self, data: Dataset, predictions: Floats) -> None:
        schema, reference = self._fitted.schema, self._reference
        weighted = None if data.rows.weights is None else reference.weighted_errors
        self._comparison = self._comparison or verdict.Comparison(
            weighted or reference.errors,
            self.errors.loss,
            grouped=bool(schema.group),
            timed=bool(schema.time),
        )
        self._comparison.add(data.y, predictions, data.rows.weights if weighted else None)

    def add(self, typed: pl.DataFrame, _: object, surprises: Surprises) -> int:
        """Returns how many rows cannot be scored."""
        schema, self._surprises = self._fitted.schema, surprises
        if not len(data := scored_rows(typed, schema)):
            return len(typed)
        self.errors.loss.check(data.y, f"{schema.target.name!r} in {self._source}")
        predictions, weights = self._fitted.prediction.predict(data.rows.x), data.rows.all_weights
        if count := np.count_nonzero(np.isnan(predictions)):
            raise InputError(f"The formula is undefined in {count:,} rows of {self._source}.")
        surprises.add(scored := typed[data.places], data.rows.x, predictions)
        self._drift.add(blanks_in(scored), data.rows.x)
        self._compare(data, predictions)
        covered = self._covered(data, predictions)
        times = 0.0 if data.layout.times is None else weights @ data.rows.x[:, data.slots.trend]
        self._sums += np.array([weights.sum(), weights @ (predictions - data.y), covered, times])

        keys = data.layout.keys if schema.replicated or schema.group in typed.columns else None
        units = draws = position_hashes(self.errors.rows, len(data), 0)
        self.errors.add(data.y, predictions, weights, keys, data.layout.times, data.exposures)
        if keys is not None or self._reference.ties_copies:
            units = contents(data) if keys is None else keys
        self._units += totals((units % _BUCKETS).astype(np.intp), length=_BUCKETS)
        kept = lowest(draws := np.append(self._draws, draws), _SHOWN_ROWS)
        exposures = np.ones(len(data)) if data.exposures is None else data.exposures
        self._shown = np.hstack([self._shown, [data.y, predictions, weights, exposures]])[:, kept]
        self._draws = draws[kept]
        return len(typed) - len(data)

    def _leverage(self) -> float:
        """Of the rows' mean time, on a line through evenly spread training times. The error of a
        trend's slope is shared by all later rows, and grows beyond what the test could show. A
        model with less of a trend than chance would give has that much less to be wrong in."""
        schema, summary = self._fitted.schema, self._fitted.summary
        if schema.slots.trend < 0 or not summary["test"]["rmse"]:
            return 0.0
        time = schema.owners[schema.slots.trend]
        ahead = (self._sums[3] / self._sums[0] - time.low) / (time.high - time.low or 1) - 1 / 2
        trend = (summary["importance"].get(time.name) or 0) / summary["test"]["rmse"]
        return float(12 * ahead**2 * min(1 / summary["rows_used"], trend**2))

    def _faults(self, now: dict[str, Any], units: float) -> list[str]:
        assert self._comparison
        if verdict.is_exact(now, self._fitted.summary):
            return []
        further_off = abs(self._sums[1] / self._sums[0]) - abs(self._reference.bias)
        return self._comparison.faults(units, self._leverage(), further_off)

    def conclude(self) -> Scored:
        now, units = self.errors.describe("file"), effective_count(self._units)
        enough, changes = now["rows"] >= verdict.FEWEST_ROWS, self._drift.changes(units)
        faults = self._faults(now, units) if enough else []
        now |= {
            "bias": self._sums[1] / self._sums[0],
            "coverage": self._sums[2] / self._sums[0],
            "drift": [change.column for change in changes],
            "verdict": "worse" if faults else "holds" if enough else "too few rows",
            "faults": faults,
            "changes": {change.column: change.how for change in changes},
            "bias_at_fitting": self._reference.bias,
        }
        assert self._surprises
        warnings = join_alike(self._surprises.conclude(self._source))
        return Scored(plain_json(now), changes, self._shown, warnings)


def score_in_pieces(fitted: Fitted, source: Source, budget: Budget) -> Scored:
    schema, scorer = fitted.schema, _Scorer(fitted, source.name)
    ask = partial(schema.plan, source.reading, labelled=True)
    unusable = sum(each_batch(scorer.add, ask, (), fitted, source, budget))
    if not scorer.errors.rows:
        raise InputError(f"{source.name} has no row with a value of {schema.target.name!r}.")
    if unusable:
        lack = "a missing cell" if schema.complete_cases else "no target"
        warn(f"{unusable:,} rows have {lack}, or no weight, and are not scored.")
    return scorer.conclude()
