"""Tests of a forecast: where the cut-offs lie, and how errors grow with the distance from them."""

from dataclasses import replace
from typing import Any

import numpy as np

from foldfit.auto import policy
from foldfit.auto.series import step_in_words
from foldfit.blocks.rows import Floats, Split
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.encoding.schema import Schema, as_dates
from foldfit.encoding.timeline import YEAR, Timeline
from foldfit.families.history import by_group, clock
from foldfit.graph.building import added, picked
from foldfit.graph.nodes import Clip, Function, Node, Sum
from foldfit.graph.series import Match
from foldfit.losses import Loss

_GOLDEN = (5**0.5 - 1) / 2
_BANDS = 4  # of distance, in the summary
# Of the horizon: where an error's variance has doubled. With the last it has hardly grown.
_DOUBLINGS = np.geomspace(0.01, 5, 16)


def rolling_splits(data: Dataset, count: int) -> list[Split]:
    """The last stretches of time, each tested against all before it. The earlier half of the times
    is never tested, so there may be fewer than `count`."""
    times, timeline = data.layout.times, data.slots.timeline
    assert times is not None
    assert timeline
    distinct = np.unique(times)
    length = round(policy.HORIZON_SHARE * len(distinct))
    if timeline.year:
        days = YEAR / timeline.year
        reach = (own for step, own in policy.HORIZONS.items() if timeline.step * days < step)
        length = min(length, int(np.sum((distinct[-1] - distinct) * days < next(reach, np.inf))))
    length = max(min(length, len(distinct) // (2 * count)), 1)
    starts = len(distinct) - length * np.arange(min(count, len(distinct) // 2), 0, -1)
    series, splits = timeline.series_of(data.rows.x), []
    for first, last in zip(distinct[starts], distinct[starts + length - 1], strict=True):
        train, test = (
            np.flatnonzero(times < first),
            np.flatnonzero((times >= first) & (times <= last)),
        )
        # A series that has yet to start would swamp the error of those that can be forecast.
        begun = np.isin(series[test], series[train])
        splits.append(Split(train, test[begun] if begun.mean() > 1 / 2 else test))
    return splits


def some_series(data: Dataset) -> Dataset:
    """Of a large panel, evenly spaced whole series, which are enough to choose a model on."""
    assert data.slots.timeline
    timeline = data.slots.timeline
    share = max(policy.SEARCHED_ROWS / len(data), policy.SEARCHED_SERIES / len(timeline.series))
    if share >= 1:
        return data
    # Multiples of the golden ratio fall in step with no pattern among the keys.
    return data.take(np.flatnonzero(timeline.series_of(data.rows.x) * _GOLDEN % 1 < share))


def last_time(data: Dataset) -> float:
    assert data.slots.timeline
    return float(data.slots.timeline.times(data.rows.x).max())


def with_origins(tested: Tested, data: Dataset) -> Tested:
    """For a test of one stretch, which is a forecast only if it follows the training rows."""
    if tested.origins is not None or (timeline := data.slots.timeline) is None:
        return tested
    times, wanted = timeline.times(data.rows.x), timeline.times(tested.data.rows.x)
    earlier = times if tested.method == "file" else times[times < wanted.min()]
    if not earlier.max() < wanted.min():
        return tested
    return tested._replace(origins=np.full(len(wanted), earlier.max()))


def distances(tested: Tested) -> Floats:
    assert tested.data.slots.timeline
    assert tested.origins is not None
    return np.asarray(tested.data.slots.timeline.times(tested.data.rows.x) - tested.origins)


def _idle(data: Dataset, horizon: float) -> Floats:
    """By series: how long before the others it stopped, if that is more than the horizon."""
    assert data.slots.timeline
    timeline, x = data.slots.timeline, data.rows.x
    idle = np.full(len(timeline.series), np.inf)
    np.minimum.at(idle, timeline.series_of(x), last_time(data) - timeline.times(x))
    return np.where(np.isfinite(idle) & (idle > horizon), idle, 0.0)


def with_horizon(schema: Schema, data: Dataset, tested: Tested) -> Schema:
    """Months differ in length, so it has half a step to spare."""
    assert schema.timeline
    reach = float(distances(tested).max()) + schema.timeline.step / 2
    columns = [replace(c, horizon=reach) if c.name == schema.time else c for c in schema.columns]
    stopped = np.flatnonzero(_idle(data, reach)).tolist()
    return replace(schema, columns=columns, timeline=replace(schema.timeline, stopped=stopped))


def widening(data: Dataset, ahead: Floats, errors: Floats) -> tuple[Node, Floats]:
    """A factor for an error's size after the end of `data`, and its value for these errors.

    The variance grows in a line, as that of a random walk does, at the rate that is likeliest for
    Laplace errors. It goes on growing beyond what was tested.
    """
    assert data.slots.timeline
    doublings = _DOUBLINGS * ahead.max()
    factors = np.sqrt(1 + ahead / doublings[:, None])
    costs = np.log(factors).mean(axis=1) + np.log((np.abs(errors) / factors).mean(axis=1) + 1e-300)
    best, time = int(costs.argmin()), clock(data.slots.timeline, data.rows.x)
    if (idle := _idle(data, ahead.max())).any():
        series = Match([picked(data.slots.timeline.keys)], data.slots.timeline.series)
        time = added(time, by_group(series, idle, 0.0))
    since = Clip([added(time, constant=-last_time(data))], 0.0)
    return Function([Sum([since], [1 / doublings[best]], 1.0)], "sqrt"), factors[best]


def _time_in_words(timeline: Timeline, time: float) -> str:
    if not timeline.dated:
        return f"{time:.6g}" if timeline.year else f"{time:.12g}"
    text = str(as_dates(np.array(time + 1e-6)).astype("datetime64[m]")).replace("T", " ")
    return text.removesuffix(" 00:00")


def describe(tested: Tested, loss: Loss) -> dict[str, Any]:
    """The `forecast` object of a summary."""
    data, ahead, timeline = tested.data, distances(tested), tested.data.slots.timeline
    assert timeline
    assert tested.origins is not None
    weights = data.rows.all_weights
    loss = loss.scaled_to(data.y - tested.predictions, weights)

    def errors(predictions: Floats, rows: Any = slice(None)) -> dict[str, float]:
        y, found = data.y[rows], predictions[rows]
        squares, sizes, losses = (
            np.average(own, weights=weights[rows])
            for own in ((y - found) ** 2, np.abs(y - found), loss.value(y, found))
        )
        return {"rmse": np.sqrt(squares), "mae": sizes, "mean_loss": losses}

    steps = np.maximum(np.rint(ahead / timeline.step), 1)
    bands = np.ceil(steps * _BANDS / steps.max())
    return {
        "time": data.slots.column_of(timeline.slots[0]),
        "series": len(timeline.series),
        "step": step_in_words(timeline, timeline.step),
        "cut_offs": [_time_in_words(timeline, own) for own in np.unique(tested.origins)],
        "horizon": step_in_words(timeline, ahead.max()),
        "by_distance": [
            {
                "up_to": step_in_words(timeline, ahead[rows].max()),
                "steps": int(steps[rows].max()),
                "rows": int(rows.sum()),
                **errors(tested.predictions, rows),
            }
            for rows in (bands == band for band in np.unique(bands))
        ],
        "baselines": {name: errors(own) for name, own in (tested.rules or {}).items()},
    }
