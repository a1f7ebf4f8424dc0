"""What the families that forecast share: the rows in time, their seasons, and their aim."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Rows, totals
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.timeline import Timeline, label_rows
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks, Gathered
from foldfit.families.family import Family, Search
from foldfit.families.spread import Clues, following
from foldfit.families.transforms import Aim
from foldfit.graph.building import added, joined, picked
from foldfit.graph.nodes import Clip, Lookup, Node, Sum
from foldfit.graph.series import Calendar, Match
from foldfit.losses import Pinball, weighted_quantile

_ROW_BYTES = 600  # at the peak of a fit, beside the row's own cells
_LONGEST_PERIOD, _SEARCHED_CELLS = 400, 200_000  # steps; and of the series that are searched
_CLEAR_CORRELATION, _LEAST_CORRELATION = 3.5, 0.08  # in standard errors; and as it is


def clock(timeline: Timeline, x: Floats) -> Node:
    """A row's time. Where that is blank, the latest of these rows stands in."""
    latest, parts = x[np.nanargmax(timeline.times(x))], list[Node]()
    tables = timeline.tables or [np.empty(0)] * len(timeline.slots)
    for slot, unit, origin, table in zip(
        timeline.slots, timeline.units, timeline.origins, tables, strict=True
    ):
        part = picked([slot], [latest[slot]])
        if len(table):
            part = by_group(Clip([part], -1.0, len(table) - 2.0), table[1:], table[0])
        parts.append(part if (unit, origin) == (1, 0) else Sum([part], [unit], -unit * origin))
    months = Calendar([added(*parts[: timeline.months])], "days") if timeline.months else None
    return added(months, *parts[timeline.months :])


def grouped(keys: list[Node], x: Floats) -> tuple[Node, Indices]:
    """A node that gives a row's group, and the groups of these rows."""
    table, groups = label_rows((node := joined(*keys)).transform(x))
    return Match([node], table), groups


def by_group(group: Node, values: Floats, otherwise: float) -> Node:
    return Lookup([group], [0], [np.append(values, otherwise)[:, None]])


def hidden_periods(timeline: Timeline, rows: Rows) -> list[int]:
    """For times of an unknown unit: up to two seasons, in steps, at which the changes from one step
    to the next repeat. The second is looked for in what the first leaves."""
    times, series = timeline.times(rows.x), timeline.series_of(rows.x)
    ages = np.rint((times.max() - times) / timeline.step)
    length = int(min(ages.max() + 1, 10 * _LONGEST_PERIOD))
    kept = (ages < length) & (series >= 0) & (series < _SEARCHED_CELLS // length)
    if length < 12 or not kept.any():
        return []
    cells, size = series[kept] * length + ages[kept].astype(np.intp), series[kept].max() + 1
    counts = totals(cells, None, size * length)
    means = totals(cells, rows.y[kept, 0], size * length) / np.where(counts, counts, np.nan)
    changes, periods = np.diff(means.reshape(size, length)), list[int]()
    known, lags = ~np.isnan(changes), np.arange(min(length // 2, _LONGEST_PERIOD) + 1)
    changes = np.nan_to_num(changes)
    changes -= known * (changes.sum(1) / np.maximum(known.sum(1), 1))[:, None]
    changes /= np.maximum(changes.std(axis=1, keepdims=True), 1e-300)
    for _ in range(2):
        spectrum = np.abs(np.fft.rfft(changes, 2 * length)) ** 2
        products = np.fft.irfft(spectrum.sum(axis=0))[lags]
        if products[0] < 1e-9 * known.sum() or not products[0]:
            break
        correlations = products / products[0]
        peaks = 2 + np.flatnonzero(correlations[2:] > correlations[1:-1])
        peaks = peaks[correlations[peaks] >= np.append(correlations, -1)[peaks + 1]]
        clear = max(_CLEAR_CORRELATION / np.sqrt(known.sum()), _LEAST_CORRELATION)
        if not len(peaks) or (best := correlations[peaks].max()) < clear:
            break
        # A season's multiples repeat as well as it does.
        period = int(peaks[correlations[peaks].argmax()])
        period = int(next(p for p in peaks if period % p == 0 and correlations[p] > 0.8 * best))
        periods.append(period)
        for phase in range(period):
            own, seen = changes[:, phase::period], known[:, phase::period]
            own -= seen * (own.sum(1) / np.maximum(seen.sum(1), 1))[:, None]
    return list(dict.fromkeys(periods))


def periods_of(timeline: Timeline, rows: Rows) -> list[int]:
    """The seasons of times that are not dates, in steps."""
    if not timeline.year:
        return hidden_periods(timeline, rows)
    steps = round(timeline.year / timeline.step)
    return [steps] * (steps > 1)


@dataclass(frozen=True)
class _Since:
    """A reduction that keeps the later rows."""

    timeline: Timeline
    start: float

    def __call__(self, rows: Rows) -> Gathered:
        return Gathered([rows.take(self.timeline.times(rows.x) >= self.start)])


def share_kept(blocks: Blocks) -> float:
    """Of the rows: the latest, as many as memory holds."""
    return blocks.share_that_fits(_ROW_BYTES + 16 * blocks.sample.rows.x.shape[1])


class Forecaster(Family):
    """A family that follows each series through time."""

    is_rule: ClassVar[bool] = False  # whether it is one that every forecast should be compared with

    def fits_identifiers(self, search: Search) -> bool:
        return True

    def timeline(self, data: Dataset) -> Timeline:
        if data.slots.timeline is None:
            raise InputError(
                f"The {self.name} model needs a series: give --time, with a column of at least 8 "
                "different times. In a large table, each series must have few rows at one time."
            )
        return data.slots.timeline

    def history(self, blocks: Blocks) -> Rows:
        """Every row counts in a series, so a sample will not do."""
        sample, timeline = blocks.sample.rows, self.timeline(blocks.sample)
        if blocks.count == len(sample):
            return sample
        share = share_kept(blocks)
        start = np.quantile(timeline.times(sample.x), 1 - share) if share < 1 else -np.inf
        parts = blocks.reduce(_Since(timeline, float(start)))
        each = ([own.x, own.y, own.all_weights] for own in parts)
        return Rows(*map(np.concatenate, zip(*each, strict=True)))

    def aimed(self, search: Search, predictions: Floats) -> Aim:
        """Only an aim that lies off the middle is moved. The bias of a few cut-offs says little of
        the next."""
        loss, validation = search.loss, search.validation
        if isinstance(loss, Pinball) and loss.relative and (predictions * validation.y > 0).all():
            ratios, weights = validation.y / predictions, validation.weights
            aim, middle = (
                loss.best_constant(ratios, weights),
                weighted_quantile(ratios, weights, 0.5),
            )
            return Aim(predictions * aim / middle, lambda node: Sum([node], [aim / middle]))
        if not isinstance(loss, Pinball) or loss.level == 0.5:
            return Aim(predictions, added)
        clues = Clues.of(search.data.take(validation.tested), predictions, [])
        node, moved = clues.quantile(validation.y, validation.weights, loss)
        return Aim(moved, partial(following, node))
