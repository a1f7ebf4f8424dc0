"""How new rows differ from the training rows."""

import math
from functools import cached_property

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats, Mask
from foldfit.errors import InputError, listing
from foldfit.graph.fitted import Fitted
from foldfit.graph.nodes import Guard
from foldfit.staleness.drift import median_of

_FEWEST_REFUSED_ROWS = 10
_FLAGGED_BY_CHANCE = 0.05  # of ordinary rows, at most
_MOST_SKEW = 5.0
_USUAL_MARGIN = 0.1  # of a column's range, which `Column.usual_range` adds


def _margin(rows: int, columns: int) -> float:
    """How far beyond a column's range, as a share of it, an ordinary row may go in some column.

    It passes an end of each with a chance of 2 / rows, and an exponential tail falls by a factor
    of e in every 1 / log(rows) of the range. One column alone keeps the usual margin.
    """
    excess = min(2 * columns / rows / _FLAGGED_BY_CHANCE, columns)
    return math.log(max(excess, 1)) / math.log(rows + 1)


class Surprises:
    """Counts, over any number of batches, how new rows differ from the training rows."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, schema = fitted, fitted.schema
        self.schema, self.rows, self.flagged, self.undefined = schema, 0, 0, 0
        self.blank, self.outside, self.unseen = np.zeros((3, len(schema.columns)), np.intp)
        self.examples: dict[str, list[str]] = {}
        self.matches: dict[str, tuple[str, str]] = {}
        self.stopped = 0
        self.too_far, self.in_new_series, self.new_series = 0, 0, ""

    @cached_property
    def _guards(self) -> list[Guard]:
        return [node for node in self.fitted.prediction.graph if isinstance(node, Guard)]

    def _skews(self, slot: int, low: float, high: float) -> Floats:
        """The longer side of a skewed column has the heavier tail."""
        histograms = self.fitted.reference.histograms if self.fitted.reference else []
        median = next((median_of(own) for own in histograms if own.slot == slot), np.nan)
        if not low < median < high:
            return np.ones(2)
        return np.clip(
            [(median - low) / (high - median), (high - median) / (median - low)], 1, _MOST_SKEW
        )

    def _outside(self, x: Floats, predictions: Floats | None) -> Mask:
        """Rows x columns. Among many columns of few rows, a cell a little out of range is ordinary,
        unless the prediction leaves the bounds that hold for the rows within range."""
        schema, flags = self.schema, self.schema.extrapolated(x)
        margin = _margin(self.fitted.summary["rows_used"], len(schema.usual_ranges[0]))
        if margin <= _USUAL_MARGIN or not flags.any():
            return flags
        wild = np.zeros(len(x), bool)
        for guard in self._guards if predictions is not None else []:
            wild |= np.clip(np.asarray(predictions), guard.low, guard.high) != predictions
        for place in np.flatnonzero(flags.any(axis=0)):
            column = schema.columns[place]
            if column.kind == "number" and column.name not in (schema.time, schema.exposure):
                low, high = column.core or (column.low, column.high)
                values = x[:, slot := schema.slot_of[column.name]]
                below, above = margin * (high - low) * self._skews(slot, low, high)
                flags[:, place] &= wild | (values < low - below) | (values > high + above)
        return flags

    def add(self, typed: pl.DataFrame, x: Floats, predictions: Floats | None = None) -> Mask:
        """Returns which rows are extrapolated."""
        schema, flags = self.schema, self._outside(x, predictions)
        self.rows += len(x)
        self.flagged += int(np.count_nonzero(flags.any(axis=1)))
        if schema.timeline and (is_new := schema.timeline.is_new(x)).any():
            self.in_new_series += int(is_new.sum())
            first = typed.row(int(is_new.argmax()), named=True)
            self.new_series = self.new_series or schema.series_name(first)
        for place, column in enumerate(schema.columns):
            cells = typed[column.name]
            self.outside[place] += np.count_nonzero(flags[:, place])
            if column.horizon is not None:
                late = x[:, schema.slots.trend] >= column.high
                self.too_far += int(np.sum(flags[:, place] & late))
            if blanks := cells.null_count():
                self.blank[place] += blanks
                flags[:, place] |= cells.is_null().to_numpy() & (not column.blank_share)
            if column.levels and (matches := column.doubtful_matches(cells)):
                self.matches.setdefault(column.name, matches[0])
            has_levels = column.kind == "category" or column.labelled
            if has_levels and (is_new := schema.is_unseen(column, x)).any():
                unseen = (
                    cells.filter(is_new)
                    .drop_nulls()
                    .cast(pl.String)
                    .str.strip_suffix(".0" * column.labelled)
                )
                self.unseen[place] += len(unseen)
                self.examples[column.name] = (
                    self.examples.get(column.name)
                    or unseen.unique(maintain_order=True).head(3).to_list()
                )
        if schema.timeline and (stopped := schema.timeline.has_stopped(x)).any():
            self.stopped += int(stopped.sum())
            flags[:, 0] |= stopped
        return np.asarray(flags.any(axis=1))

    def add_undefined(self, predictions: Floats) -> Mask:
        self.undefined += int(np.count_nonzero(undefined := np.isnan(predictions)))
        return np.asarray(undefined)

    def conclude(self, source: str) -> list[str]:
        """The warnings. Many rows without a column that training always had are refused."""
        warnings = [
            f"Column {name!r} has {listing([cell])}, taken for the level {listing([level])}."
            for name, (cell, level) in self.matches.items()
        ]
        if self.stopped:
            warnings.append(
                f"{self.stopped:,} of {self.rows:,} rows are of series that stopped further back "
                "than the forecasts were tested ahead. They count as extrapolated."
            )
        if self.in_new_series:
            warnings.append(
                f"{self.in_new_series:,} of {self.rows:,} rows are of a series that training did "
                f"not have, such as {listing([self.new_series])}. They get the pattern that the "
                "series share, and may be far off: check the spelling."
            )
        keys = [self.schema.owners[slot] for slot in self.schema.series_keys]
        for place, column in enumerate(self.schema.columns):
            blank, unseen = self.blank[place], self.unseen[place]
            if blank == self.rows >= _FEWEST_REFUSED_ROWS and not column.blank_share:
                raise InputError(
                    f"Column {column.name!r} of {source} is blank in every row, or holds no "
                    f"{column.kind}, and the model needs it. Fill it in, or fit again without it."
                )
            if blank and not column.blank_share:
                warnings.append(
                    f"Column {column.name!r} is blank in {blank:,} of {self.rows:,} rows, but "
                    "never was in training. A typical value stands in, and the rows count as "
                    "extrapolated."
                )
            elif blank == self.rows and column.is_odd_if_blank(self.rows):
                warnings.append(
                    f"Column {column.name!r} is blank in every row, as few were in training."
                )
            if unseen and column.text:
                warnings.append(
                    f"Column {column.name!r} has only words unseen in training in {unseen:,} of "
                    f"{self.rows:,} rows, such as {listing(self.examples[column.name])}. They "
                    "say nothing to the model: check the spelling."
                )
            elif unseen and not any(column is key for key in keys):
                warnings.append(
                    f"Column {column.name!r} has levels unseen in training in {unseen:,} of "
                    f"{self.rows:,} rows, such as {listing(self.examples[column.name])}. They "
                    "count as an average level: check the spelling."
                )
        ranked = np.argsort(-self.outside, kind="stable")[: np.count_nonzero(self.outside)]
        names = [self.schema.columns[place].name for place in ranked]
        if self.flagged and self.flagged == self.too_far and names == [self.schema.time]:
            warnings.append(
                f"{self.flagged:,} of {self.rows:,} rows are extrapolated: their {listing(names)} "
                "is further ahead than the forecasts were tested. Trust them less, or fit again "
                "with later rows."
            )
        elif self.flagged:
            most = f" ({self.outside.max():,} of them in the first)" * (len(names) > 1)
            warnings.append(
                f"{self.flagged:,} of {self.rows:,} rows are extrapolated: they lie well outside "
                f"the usual training values of {listing(names)}{most}. Check the units, and trust "
                "them less."
            )
        if self.undefined:
            warnings.append(
                f"The formula is undefined in {self.undefined:,} of {self.rows:,} rows, as a "
                "logarithm is for a value that is not positive. Their predictions are NaN."
            )
        return warnings
