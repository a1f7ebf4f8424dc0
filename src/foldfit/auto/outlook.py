"""What the report draws of a forecast: history, forecasts and a band, in total and by series."""

from typing import Any

import numpy as np

from foldfit.auto.horizons import distances
from foldfit.blocks.rows import Floats, Mask, totals
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.encoding.schema import Schema
from foldfit.graph.intervals import Intervals
from foldfit.graph.nodes import Node

_SHOWN_SERIES, _FEWEST_POINTS, _MOST_POINTS = 4, 60, 400
_HISTORY = 3  # times the horizon
_LEVEL = 0.9


def _future(schema: Schema, data: Dataset, horizon: float) -> Floats | None:
    """The rows of the next horizon, if nothing but their time and series has to be known."""
    timeline, x = schema.timeline, data.rows.x
    assert timeline
    needed = {schema.slot_of[column.name] for column in schema.columns}
    if len(timeline.slots) > 1 or needed - {*timeline.slots, *timeline.keys}:
        return None
    times, step = timeline.times(x), timeline.step
    last, count = times.max(), max(round(horizon / step), 1)
    recent = np.flatnonzero(times > last - horizon)
    examples = recent[np.unique(timeline.series_of(x[recent]), return_index=True)[1]]
    later = last + step * np.arange(1, count + 1)
    if timeline.dated and step > 27:  # months differ in length
        month = np.datetime64(int(last), "D").astype("datetime64[M]")
        months = month + round(step / 30.4) * np.arange(count + 2)[:, None] + [0, 1]
        starts, ends = months.astype("datetime64[D]").astype(np.int64).T
        later = np.minimum(starts + last - starts[0], ends - 1)[1 : count + 1]
    if len(later) * len(examples) > len(x):
        return None
    future = np.repeat(x[examples], len(later), axis=0)
    for slot in schema.slots_of[schema.time or ""]:
        future[:, slot] = schema.derived.get(slot, np.asarray)(np.tile(later, len(examples)))
    return future


def _name(schema: Schema, key: Floats) -> str:
    pairs = zip((schema.owners[slot] for slot in schema.series_keys), key, strict=True)
    return schema.series_name({c.name: c.levels[int(own)] if c.levels else own for c, own in pairs})


def outlook(
    schema: Schema, data: Dataset, tested: Tested, node: Node, intervals: Intervals, *, whole: bool
) -> list[dict[str, Any]]:
    """The forecast goes past the last row where it can, and is otherwise that of the last test.

    Series err together, so a total's band comes from the tested errors of that total. A sample of
    rows, unlike the `whole`, gives only a mean.
    """
    timeline, ahead = schema.timeline, distances(tested)
    assert timeline
    assert tested.origins is not None
    horizon, origin = float(ahead.max()), float(tested.origins.max())
    if (x := _future(schema, data, horizon)) is None:
        latest = tested.origins == origin
        x, forecast = tested.data.rows.x[latest], tested.predictions[latest]
    else:
        origin, forecast = float(timeline.times(data.rows.x).max()), node.predict(x)
    history = max(_HISTORY * horizon, _FEWEST_POINTS * timeline.step)
    known_x, known_y = data.rows.x, data.y
    if tested.method == "file":
        known_x, known_y = (
            np.vstack([known_x, tested.data.rows.x]),
            np.append(known_y, tested.data.y),
        )
    shown = timeline.times(known_x) > origin - history
    known_x, known_y = known_x[shown], known_y[shown]
    # Points that would crowd the plot are averaged, by day if they are hours.
    span = history + horizon
    width = 0.0 if span <= _MOST_POINTS * timeline.step else span / _MOST_POINTS
    width = float(np.ceil(width)) if timeline.dated and width > 0.1 else width

    def pooled(rows: Floats, values: Floats, kept: Mask, *, total: bool) -> tuple[Floats, Floats]:
        times = timeline.times(rows[kept])
        distinct, which = np.unique(times, return_inverse=True)
        sums = totals(which, values[kept]) / (1 if total else totals(which))
        bins = np.ceil((distinct - origin) / width - 1e-6) if width else distinct
        which = np.unique(bins, return_inverse=True)[1]
        return totals(which, distinct) / totals(which), totals(which, sums) / totals(which)

    # Intervals count their distance from the last row.
    moved = x.copy()
    moved[:, timeline.slots[0]] += (timeline.times(data.rows.x).max() - origin) / timeline.unit
    enough = len(intervals.ratios) >= 9
    ends = intervals.around(moved, forecast, _LEVEL) if enough else (forecast, forecast)

    def picture(name: str, series: int | None) -> dict[str, Any]:
        total = series is None and whole and bool(timeline.keys)
        old, new, checked = (
            np.ones(len(own), bool) if series is None else timeline.series_of(own) == series
            for own in (known_x, x, tested.data.rows.x)
        )
        times, values = pooled(x, forecast, new, total=total)
        band = [pooled(x, own, new, total=total)[1] for own in ends]
        if len(values) < new.sum():  # errors partly cancel in a sum or a mean
            errors = tested.data.y - tested.predictions
            together, apart = (
                np.mean(pooled(tested.data.rows.x, own, checked, total=total)[1] ** 2)
                for own in (errors, np.abs(errors))
            )
            share = min(np.sqrt(together / (apart or 1)), 1) if checked.any() else 1
            band = [values + share * (own - values) for own in band]
        return {
            "name": name,
            "history": pooled(known_x, known_y, old, total=total),
            "forecast": [times, values],
            "band": band if enough else None,
            "dated": timeline.dated,
            "averaged": bool(width),
        }

    if not timeline.keys:
        return [picture("", None)]
    series = timeline.series_of(x)
    sizes = totals(series + 1, np.abs(forecast) + 1e-300)[1:]
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    spaced = np.linspace(0, len(ranked) - 1, min(_SHOWN_SERIES, len(ranked)), endpoint=False)
    some = ranked if len(ranked) <= _SHOWN_SERIES else ranked[spaced.astype(int)]
    every = f"{'Total' if whole else 'Mean'} of all {len(timeline.series):,} series"
    return [picture(every, None), *(picture(_name(schema, timeline.series[n]), n) for n in some)]
