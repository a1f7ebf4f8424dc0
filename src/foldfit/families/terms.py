"""The terms of a structural model: every way in which two rows of a table in time may be close.

A term ties together the rows that agree in its keys, more tightly the nearer they are along one
coordinate. It offers a few shapes of covariance, and the likelihood gives each a size, often none.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Rows, totals
from foldfit.encoding.schema import Column, Slots
from foldfit.encoding.timeline import YEAR, Timeline, label_rows
from foldfit.families.history import clock, periods_of
from foldfit.graph.building import picked
from foldfit.graph.nodes import INPUT, Clip, Missing, Node, Sum
from foldfit.graph.series import Calendar, Phase
from foldfit.process.chains import Exponentials

_MOST_COLUMNS, _MOST_CROSSED = 16, 6  # that have effects; and that may differ by series or hour
_FEW_VALUES = 8  # of a number, up to which each has an effect of its own
_SCREENED_ROWS = 20_000
_EVENTS, _EVENT_DAYS = 2, (-16, 10)  # holidays in a year, and the days around each
_MOST_EXACT_ROWS = 50_000  # above which a season changes every few periods, to save time
_BRIEF_TREND = 6  # steps of a month or more: a damping of 0.85, as is usual for these
_FOREVER = 10  # times the span: a length at which a process is a random walk, and does not return
_SPANNED = 1.05  # periods, from which a season can be told from the level


def _rough(length: float) -> Exponentials:
    """An Ornstein-Uhlenbeck process."""
    return Exponentials(np.ones(1), np.array([length]))


def _smooth(length: float, memory: float) -> Exponentials:
    """One whose slope is such a process, and so is damped over `length`."""
    return Exponentials(np.array([memory, -length]) / (memory - length), np.array([memory, length]))


_CONSTANT = _rough(np.inf)


@dataclass(frozen=True)
class Term:
    keys: list[Node]
    along: Node | None
    shapes: list[Exponentials]


def _screened(slots: Slots, timeline: Timeline, rows: Rows) -> list[int]:
    """The other columns, those first that best explain the target's changes within a series."""
    calendar = f"{slots.column_of(timeline.slots[0])} ("
    names = [*slots.numbers, *slots.categories]
    coded = dict(slots.coded("dense", "identifier"))
    others = [
        slot
        for slot in (*range(len(slots.numbers)), *coded)
        if slot not in (*timeline.slots, *timeline.keys, *slots.ignored)
        and not (timeline.dated and names[slot].startswith(calendar))
    ]
    order = np.lexsort([timeline.times(rows.x), timeline.series_of(rows.x)])[-_SCREENED_ROWS:]
    y, scores = rows.y[order, 0], {}
    for slot in others:
        values = rows.x[order, slot]
        if len(np.unique(rows.x[:_SCREENED_ROWS, slot])) < 2:
            continue
        bins = values if slot in coded else np.sort(values).searchsorted(values) * 8 // len(y)
        labels = label_rows(bins[:, None])[1]
        counts = np.bincount(labels)
        explained = np.diff((np.bincount(labels, y) / counts)[labels])
        fit = (explained @ np.diff(y)) ** 2 / (explained @ explained + 1e-300)
        scores[slot] = fit * max(1 - 4 * len(counts) / len(y), 0.01)
    return sorted(scores, key=lambda slot: -scores[slot])[:_MOST_COLUMNS]


def _events(timeline: Timeline, rows: Rows) -> list[float]:
    """The latest times in those weeks of the year that stand out most from the weeks around."""
    from scipy.ndimage import median_filter, uniform_filter1d

    def means(labels: Indices, values: Floats) -> Floats:
        return totals(labels, values) / np.maximum(totals(labels), 1)

    distinct, moments = np.unique(timeline.times(rows.x), return_inverse=True)
    y, series = rows.y[:, 0], timeline.series_of(rows.x) + 1
    days, which = np.unique(np.floor(distinct), return_inverse=True)
    week = max(round(7 / max(timeline.step, 1)), 1)
    weekly = uniform_filter1d(means(which[moments], y - means(series, y)[series]), week)
    heights = weekly - median_filter(weekly, 9 * week, mode="nearest")
    weeks, events = (days % YEAR).astype(np.intp) // 7, []
    sizes = np.abs(means(weeks, heights))[weeks[which]]
    for _ in range(_EVENTS):
        events.append(event := len(sizes) - 1 - int(sizes[::-1].argmax()))
        sizes[np.abs(weeks[which] - weeks[which[event]]) <= 2] = 0
    return list(distinct[events])


class Terms:
    """Those that suit some rows. The first is the drift of each series."""

    def __init__(self, slots: Slots, timeline: Timeline, rows: Rows) -> None:
        self.slots, self.timeline, self.rows = slots, timeline, rows
        self.time, self.step = clock(timeline, rows.x), timeline.step
        # Without a stray early time, such as a placeholder of 1900.
        times = Column("", "number").ranging_over(timeline.times(rows.x))
        self.span = max(times.high - (times.core or [times.low])[0], self.step)
        self.series = [picked([slot]) for slot in timeline.keys]
        self.periods: list[float] = []
        self.hour: list[Node] = []
        self.events: list[float] = []
        seasons = list(self._calendar() if timeline.dated else self._cycles())
        # What all series share, what those with one key in common share, and what is their own.
        halves = [[key] for key in self.series] * (len(self.series) > 1)
        scopes = [self.series, *halves, *[[]] * bool(self.series)]
        self.all = [self._drift(scope) for scope in scopes]
        self.all += [
            Term(scope + own.keys, own.along, own.shapes) for own in seasons for scope in scopes
        ]
        self.all += self._effects()

    def _drift(self, keys: list[Node]) -> Term:
        step, forever = self.step, _FOREVER * self.span
        passing = [step * n for n in (2, 12, 80, 600) if n == 2 or step * n < self.span / 6]
        passing += [step / 100] * (len(keys) < len(self.series))  # a shock to many series at once
        brief = self.span / 12
        if 0 < self.timeline.year < 13 * step:
            brief = min(brief, _BRIEF_TREND * step)
        trends = [_smooth(length, forever) for length in (2 * self.span, brief)]
        swells = [_smooth(2 * step, 8 * step)] * (step < 1 and self.timeline.dated)
        shapes = [_CONSTANT, _rough(forever), *trends, *swells, *map(_rough, passing)]
        return Term(keys, self.time, shapes)

    def _season(self, keys: list[Node], period: float) -> Term:
        """An effect for each phase, which may change slowly, or from one season to the next."""
        self.periods.append(period)
        quick = [_rough(4 * period)] * (self.span > 12 * period)
        time = self.time
        if len(self.rows) > _MOST_EXACT_ROWS and quick:
            time = Sum([Phase([time], 0.0, 4 * period, 0)], [4 * period])
        return Term(keys, time, [_CONSTANT, _rough(2 * self.span), *quick])

    def _cycles(self) -> Iterator[Term]:
        last = float(self.timeline.times(self.rows.x).max())
        for steps in periods_of(self.timeline, self.rows):
            if self.span >= _SPANNED * steps * self.step:
                phase = Phase([self.time], last, self.step, steps)
                yield self._season([phase], steps * self.step)
                if steps > 12:
                    yield Term([], phase, [_smooth(steps / 12, steps / 3)])

    def _calendar(self) -> Iterator[Term]:
        def part(name: str) -> Node:
            return Calendar([self.time], name)

        step, span, date = self.step, self.span, part("day of year")
        if step < 1 and span >= 2:
            minutes = part("minute")
            on_grid = len(np.unique(minutes.predict(self.rows.x[:_SCREENED_ROWS]))) <= 96
            self.hour = [minutes if on_grid else Phase([self.time], 0.0, 1 / 24, 24)]
            yield self._season(self.hour, 1)
            for days in [[], [part("weekend")], [part("weekday")]][: 3 if span >= 8 else 1]:
                yield Term(days, minutes, [_smooth(60, 240)])
            if span >= 8:
                yield self._season([*self.hour, part("weekend")], 7)
                yield Term([*self.hour, part("weekday")], None, [_CONSTANT])
        if step < 4 and span >= 8:
            yield self._season([part("weekday")], 7)
            yield self._season([part("weekend")], 7)
        if step < 10 and span >= 100:
            yield Term([], part("day of month"), [_rough(2)])
        if span < _SPANNED * YEAR or step > YEAR / 1.5:
            return
        if step >= 27:
            yield self._season([part("month")], YEAR)
            return
        self.periods.append(YEAR)
        sharp = [_rough(0.1), _rough(3)] if step < 4 else [_rough(step), _smooth(step / 3, step)]
        yield Term([], date, [*sharp, _smooth(20, 90)])
        # One holiday would be smoothed away, if it had to share a variance with the quiet weeks.
        self.events = [] if self.hour else _events(self.timeline, self.rows)
        for day in Calendar([INPUT], "day of year").predict(np.array(self.events)[:, None]):
            yield Term([], Clip([date], *(day + _EVENT_DAYS)), [_rough(5)])
        if step < 4:
            yield Term([part("weekday of year")], None, [_CONSTANT])
            yield Term([*self.hour, part("weekend")], date, [_smooth(20, 90)])
            yield Term([part("weekend")], date, sharp)

    def _effects(self) -> Iterator[Term]:
        count, crossings = len(self.slots.numbers), [own for own in (self.series, self.hour) if own]
        for rank, slot in enumerate(_screened(self.slots, self.timeline, self.rows)):
            values: Floats = self.rows.x[:, slot]
            if (blank := np.isnan(values)).any():
                yield Term([Missing([INPUT], np.array([slot]))], None, [_CONSTANT])
            known, crossed = values[~blank], crossings * (rank < _MOST_CROSSED)
            column = picked([slot], [float(np.median(known)) if slot < count else -1.0])
            distinct = len(np.unique(known[:_SCREENED_ROWS]))
            if slot >= count or distinct <= _FEW_VALUES:
                drifts = slot >= count and rank < _MOST_CROSSED
                walk = [_rough(_FOREVER * self.span)] * drifts
                yield Term([column], self.time if drifts else None, [_CONSTANT, *walk])
                yield from (Term([*own, column], None, [_CONSTANT]) for own in crossings)
            if slot < count and distinct > 2:
                width = float(np.ptp(np.quantile(known, [0.01, 0.99])) or np.ptp(known))
                line, curve = _smooth(3 * width, 10 * width), _smooth(width / 5, width)
                yield Term([], column, [line, curve])
                yield from (
                    Term(own, column, [line, *[curve] * (own is self.hour)]) for own in crossed
                )
