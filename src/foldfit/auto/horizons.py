"""Tests of a forecast: where the cut-offs lie, and how errors grow with the distance from them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from foldfit.auto import policy
from foldfit.auto.series import step_in_words
from foldfit.blocks.rows import Floats, Indices, Split, totals
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.encoding.schema import Schema, as_dates
from foldfit.encoding.timeline import YEAR, Timeline
from foldfit.families.bounds import Bounds
from foldfit.families.history import by_group, clock
from foldfit.graph.building import added, picked
from foldfit.graph.nodes import Clip, Function, Node, Product, Sum
from foldfit.graph.series import Match
from foldfit.losses import Loss

_GOLDEN = (5**0.5 - 1) / 2
_BANDS = 4  # of distance, in the summary
# Of the horizon: where an error's variance has doubled. With the last it has hardly grown.
_DOUBLINGS = np.geomspace(0.01, 5, 16)
_ERAS, _LEAST_BENDS = 12, 8  # in which a series' roughness is measured; and the rows of each
_CLEAR_GROWTH = 1.1  # of the RMSE, below which the tests' own chance is far larger
_PROBED_ROWS, _SLIGHT_BIAS = 2000, 0.05


def _timeline(data: Dataset) -> Timeline:
    assert data.slots.timeline
    return data.slots.timeline


def _times(data: Dataset) -> Floats:
    return _timeline(data).times(data.rows.x)


def _series(data: Dataset) -> Indices:
    return _timeline(data).series_of(data.rows.x)


def rolling_splits(data: Dataset, count: int) -> list[Split]:
    """The last stretches of time, each tested against all before it. The earlier half of the times
    is never tested, so there may be fewer than `count`."""
    times, timeline = _times(data), _timeline(data)
    distinct = np.unique(times)
    length = round(policy.HORIZON_SHARE * len(distinct))
    if timeline.year:
        days = YEAR / timeline.year
        reach = (own for step, own in policy.HORIZONS.items() if timeline.step * days < step)
        length = min(length, int(np.sum((distinct[-1] - distinct) * days < next(reach, np.inf))))
    length = max(min(length, len(distinct) // (2 * count)), 1)
    starts = len(distinct) - length * np.arange(min(count, len(distinct) // 2), 0, -1)
    series, splits = _series(data), []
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
    count = len(_timeline(data).series)
    share = max(policy.SEARCHED_ROWS / len(data), policy.SEARCHED_SERIES / count)
    if share >= 1:
        return data
    # Multiples of the golden ratio fall in step with no pattern among the keys.
    return data.take(np.flatnonzero(_series(data) * _GOLDEN % 1 < share))


def last_time(data: Dataset) -> float:
    return float(_times(data).max())


def with_origins(tested: Tested, data: Dataset) -> Tested:
    """For a test of one stretch, which is a forecast only if it follows the training rows."""
    if tested.origins is not None or data.slots.timeline is None:
        return tested
    times, wanted = _times(data), _times(tested.data)
    earlier = times if tested.method == "file" else times[times < wanted.min()]
    if not earlier.max() < wanted.min():
        return tested
    return tested._replace(origins=np.full(len(wanted), earlier.max()))


def distances(tested: Tested) -> Floats:
    assert tested.origins is not None
    return np.asarray(_times(tested.data) - tested.origins)


def _idle(data: Dataset, horizon: float) -> Floats:
    """By series: how long before the others it stopped, if that is more than the horizon."""
    idle = np.full(len(_timeline(data).series), np.inf)
    np.minimum.at(idle, _series(data), last_time(data) - _times(data))
    return np.where(np.isfinite(idle) & (idle > horizon), idle, 0.0)


def with_horizon(schema: Schema, data: Dataset, tested: Tested) -> Schema:
    """Months differ in length, so it has half a step to spare."""
    assert schema.timeline
    reach = float(distances(tested).max()) + schema.timeline.step / 2
    timeline, limit = schema.timeline, last_time(data) + reach
    stopped = np.flatnonzero(_idle(data, reach)).tolist()
    # A year's own column can only say which years may hold such times.
    own = reach if len(timeline.slots) == 1 else float(np.ceil(reach / timeline.unit))
    columns = [replace(c, horizon=own) if c.name == schema.time else c for c in schema.columns]
    timeline = replace(timeline, stopped=stopped, limit=limit)
    return replace(schema, columns=columns, timeline=timeline)


def _growth_power(data: Dataset) -> float:
    """The power of its level that the target's roughness has gone with, over its whole history.

    Second differences within a series are free of its trend.
    """
    times, series = _times(data), _series(data)
    order = np.lexsort([times, series])
    inside = series[order][2:] == series[order][:-2]
    y, times, bends = data.y[order][2:][inside], times[order][2:][inside], np.diff(data.y[order], 2)
    ranks = np.unique(times, return_inverse=True)[1]
    if len(y) < 2 * _LEAST_BENDS or not ranks.any():
        return 0.0
    count = min(_ERAS, len(y) // _LEAST_BENDS, ranks.max() + 1)
    eras = ranks * count // (ranks.max() + 1)
    sizes = np.array([totals(eras, np.abs(own)) for own in (y, bends[inside])]) / totals(eras)
    levels, roughness = np.log(sizes[:, sizes.all(axis=0)])
    if len(levels) < 3 or not np.ptp(levels):
        return 0.0
    return float(np.clip(np.polyfit(levels, roughness, 1)[0], 0, 1))


def at_latest_level(tested: Tested, data: Dataset) -> Tested:
    """Where the target has grown since the cut-offs, and its errors grow with it: the tested rows
    as if each stretch had started from the latest level, as the next one will."""
    if tested.origins is None or tested.method == "file" or data.y.min() < 0:
        return tested
    timeline, times = _timeline(data), _times(data)
    origins, which = np.unique(tested.origins, return_inverse=True)
    # A season is not growth, so a level is that of a whole year where there has been one.
    window = float(distances(tested).max())
    window = max(window, timeline.year) if origins[0] - times.min() >= timeline.year else window
    ends = np.append(origins, times.max()) + timeline.step / 2
    levels = np.array([np.mean(data.y[(times > end - window) & (times < end)]) for end in ends])
    if not levels.all():
        return tested
    growths = (levels[-1] / levels[:-1])[which]
    factors, y, found = growths ** _growth_power(data), tested.data.y, tested.predictions
    if np.sum((factors * (y - found)) ** 2) <= _CLEAR_GROWTH**2 * np.sum((y - found) ** 2):
        return tested
    shifts = np.maximum(found, 0) * np.maximum(growths - factors, 0)
    return tested._replace(
        data=tested.data.with_targets(y * factors + shifts),
        predictions=found * factors + shifts,
        rules={name: own * factors + shifts for name, own in (tested.rules or {}).items()},
    )


def growth_note(tested: Tested, latest: Tested) -> Iterator[str]:
    if latest is not tested:
        squares = (tested.data.y - tested.predictions) ** 2
        rmse = np.sqrt(np.average(squares, weights=tested.data.rows.weights))
        yield (
            "the target has grown since the tests, and its errors grow with it, so they are given "
            f"at its latest level; as tested, the RMSE was {rmse:.4g}"
        )


def for_new_series(node: Node, quick: Node, data: Dataset, bounds: Bounds, loss: Loss) -> Node:
    """Where effects multiply, a key with no effect gives the series' geometric mean, which a few
    small ones drag down. A loss that aims at the mean wants the plain mean of their forecasts."""
    timeline, x = data.slots.timeline, data.rows.x
    if timeline is None or data.y.min() < 0 or not (loss.is_quadratic or loss.log_link):
        return node
    times = _times(data)
    x = x[np.flatnonzero(times >= np.quantile(times, 1 - policy.HORIZON_SHARE))[:_PROBED_ROWS]]
    first, levels = node, dict(data.slots.coded("dense", "identifier"))
    for slot in (own for own in timeline.keys if own in levels):
        unseen = x.copy()
        unseen[:, slot] = -1
        known, new = quick.predict(x).sum(), quick.predict(unseen).sum()
        if min(known, new) > 0 and abs(known / new - 1) > _SLIGHT_BIAS:
            node = Product([node, by_group(picked([slot]), np.ones(levels[slot]), known / new)])
    return node if node is first else bounds.clipping(node)


def widening(data: Dataset, ahead: Floats, errors: Floats) -> tuple[Node, Floats]:
    """A factor for an error's size after the end of `data`, and its value for these errors.

    The variance grows in a line, as that of a random walk does, at the rate that is likeliest for
    Laplace errors. It goes on growing beyond what was tested.
    """
    doublings = _DOUBLINGS * ahead.max()
    factors = np.sqrt(1 + ahead / doublings[:, None])
    costs = np.log(factors).mean(axis=1) + np.log((np.abs(errors) / factors).mean(axis=1) + 1e-300)
    best, time = int(costs.argmin()), clock(timeline := _timeline(data), data.rows.x)
    if (idle := _idle(data, ahead.max())).any():
        series = Match([picked(timeline.keys)], timeline.series)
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
    data, ahead, timeline = tested.data, distances(tested), _timeline(tested.data)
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
