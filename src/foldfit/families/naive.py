"""The rules that a forecast has to beat: the last value, and the same time one season earlier."""

import numpy as np

from foldfit.blocks.rows import Floats, Rows, totals
from foldfit.encoding.timeline import YEAR, Timeline
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks
from foldfit.families.family import Member, Search, Settings
from foldfit.families.history import Forecaster, by_group, clock, grouped, periods_of
from foldfit.graph.building import added, picked
from foldfit.graph.nodes import Node, Product
from foldfit.graph.series import Calendar, Phase


def _latest(keys: list[Node], rows: Rows, times: Floats, otherwise: Node | None = None) -> Node:
    """The mean at each group's last time. A new group gets `otherwise`, or the mean of those."""
    group, groups = grouped(keys, rows.x)
    lasts = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(lasts, groups, times)
    weights = rows.all_weights * (times == lasts[groups])
    values = totals(groups, weights * rows.y[:, 0]) / totals(groups, weights)
    if otherwise is None:
        return by_group(group, values, values.mean())
    return added(by_group(group, values, 0), Product([by_group(group, 0 * values, 1), otherwise]))


def season_of(timeline: Timeline, rows: Rows) -> list[Node]:
    """A time's place in the main season: a week for days, a day or week for less, else a year."""
    time, times, step = clock(timeline, rows.x), timeline.times(rows.x), timeline.step
    last = float(times.max())
    if not timeline.dated:
        return [Phase([time], last, step, steps) for steps in periods_of(timeline, rows)[:1]]
    if step < 1:
        step = max(step, 1 / 1440)
        return [Phase([time], last, step, round((7 if np.ptp(times) >= 14 else 1) / step))]
    if step < 4:
        return [Calendar([time], "weekday")]
    if step < 27:
        return [Phase([time], last, step, round(YEAR / step))]
    return [Calendar([time], "month")] * (step < YEAR / 1.5)


class LastValue(Forecaster):
    name = "last value"
    sentence = "the latest value of each series"
    is_rule = True

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        timeline, rows = self.timeline(search.data), self.history(blocks)
        return Member(_latest([picked(timeline.keys)], rows, timeline.times(rows.x)))


class LastSeason(Forecaster):
    """Where a series has no value a season earlier, its last one stands in."""

    name = "last season"
    sentence = "the value of each series at the same time one season earlier"
    is_rule = True

    def grid(self, search: Search) -> list[Settings]:
        if not season_of(self.timeline(search.data), search.data.rows):
            raise InputError(
                "The last season model needs a season, and these times show none: they are years, "
                "or nothing repeats in them. Ask for 'last value' instead."
            )
        return [{}]

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        timeline, rows = self.timeline(search.data), self.history(blocks)
        series, times = picked(timeline.keys), timeline.times(rows.x)
        keys = [series, *season_of(timeline, rows)]
        return Member(_latest(keys, rows, times, _latest([series], rows, times)))
