"""Prediction intervals, from the errors of rows that the model had not seen."""

import math

import numpy as np

from foldfit.auto.horizons import distances, widening
from foldfit.blocks.rows import Floats, totals
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.encoding.schema import Schema
from foldfit.families.bounds import Bounds
from foldfit.families.spread import Clues
from foldfit.graph.building import added, level_sum, picked
from foldfit.graph.intervals import Intervals
from foldfit.graph.nodes import INPUT, Affine, Clip, Missing, Node, Product, Sum
from foldfit.losses import Loss, Pinball

_MOST_ROWS = 20_000
_FEWEST_LOPSIDED = 60  # rows, below which each side's quantile would rest on one or two
_MOST_FORECAST_UNITS = 40  # however many rows a few stretches of time hold
_STRETCHES = 12  # of time, whose rows are taken to err together
_WEIGHT_POWERS = np.linspace(-1, 1, 21)
_LEAST_PILE, _ROWS_IN_A_RUN, _MOST_RUNS = 0.02, 50, 40
_CLEAR_GAIN = 4.0  # in log likelihood


def _independent_rows(data: Dataset, ratios: Floats) -> float:
    """Their worth, by how much more the share of large errors varies between groups or stretches
    of time than it would by chance (Kish's design effect)."""
    layout = data.layout
    if layout.times is None:
        clusters = np.unique(layout.keys, return_inverse=True)[1]
    else:
        clusters = np.searchsorted(np.sort(layout.times), layout.times) * _STRETCHES // len(ratios)
    large = np.abs(ratios) > np.median(np.abs(ratios))
    between = np.square(totals(clusters, large - large.mean())).sum()
    return len(ratios) / max(between / (len(ratios) * large.var() or 1), 1)


def _weight_power(ratios: Floats, weights: Floats) -> float:
    """The power of its weight that a row's error goes with, under a Laplace likelihood."""
    logs = np.log(weights) - np.log(weights).mean()
    costs = np.log(np.exp(-np.outer(_WEIGHT_POWERS, logs)) @ np.abs(ratios) + 1e-300) * len(logs)
    clear = costs.min() < costs[len(costs) // 2] - _CLEAR_GAIN
    return float(_WEIGHT_POWERS[costs.argmin()]) if clear else 0.0


def _wider_of_both(ratios: Floats, weights: Floats) -> Floats:
    """Rising ratios that cover as promised whether rows are counted or weighed."""
    order = np.argsort(ratios)
    shares = np.cumsum(weights[order]) / weights.sum()
    counted = ratios[order]
    weighed = counted[np.searchsorted(shares[:-1], (np.arange(len(order)) + 0.5) / len(order))]
    return np.sort(np.where(np.abs(weighed) > np.abs(counted), weighed, counted))


def _either_way(ratios: Floats, origins: Floats, loss: Loss) -> Floats:
    """A forecast that was too high from one cut-off may as well be too low from the next. So every
    other row has its cut-off's bias reversed, which keeps the errors' skew."""
    found = ratios.copy()
    for origin in np.unique(origins):
        own = ratios[rows := np.flatnonzero(origins == origin)]
        bias = np.quantile(own, loss.level) if isinstance(loss, Pinball) else own.mean()
        found[rows[::2]] -= 2 * bias
    return found


def _doubt(schema: Schema, importance: dict[str, float]) -> Node | None:
    """A typical value stands in for a new blank or an unseen level, and misses its whole effect."""
    sizes, numbers, levels = dict(schema.slots.coded("dense", "identifier")), {}, {}
    texts = {column.name: text for column, text in schema.texts}
    for column in schema.predictors:
        slots, variance = schema.slots_of[column.name], importance[column.name] ** 2
        if column.kind != "category" and not column.blank_share:
            numbers[slots[0]] = variance
        if column.labelled:
            levels[slots[-1]] = np.append(np.zeros(len(column.recurring)), variance)
        elif text := texts.get(column.name):  # whose first code says if any word is known
            if text.width and not column.blank_share:
                first = schema.text_slots(column)[len(text.figures)]
                levels[first] = np.append(np.zeros(len(text.words)), variance)
        elif column.kind == "category" and slots[0] in sizes:
            levels[slots[0]] = np.append(np.zeros(sizes[slots[0]]), variance)
    blanks = Missing([INPUT], np.array(list(numbers), np.intp))
    parts = [Affine([blanks], np.array([[*numbers.values()]]).T)] if numbers else []
    return added(*parts, level_sum(list(levels), [*levels.values()]) if levels else None)


def _piles(y: Floats, predictions: Floats, ends: tuple[float, float]) -> Floats | None:
    """For runs of rising predictions: their middles, and their shares of rows at each bound."""
    at_ends = y[:, None] == ends
    if at_ends.mean(axis=0).max() < _LEAST_PILE or len(y) < 2 * _ROWS_IN_A_RUN:
        return None
    runs = np.array_split(np.argsort(predictions), min(len(y) // _ROWS_IN_A_RUN, _MOST_RUNS))
    return np.transpose([[np.median(predictions[own]), *at_ends[own].mean(axis=0)] for own in runs])


def calibrate(
    tested: Tested,
    schema: Schema,
    importance: dict[str, float],
    bounds: Bounds,
    every: Dataset,
    loss: Loss,
) -> Intervals:
    """`every` has the rows of the final model."""
    order = np.argsort(tested.data.draws, kind="stable")[:_MOST_ROWS]
    data, predictions = tested.data.take(order), tested.predictions[order]
    ranked = [slot for name in importance for slot in schema.slots_of[name]]
    size, sizes = Clues.of(data, predictions, ranked).error_size(data.y - predictions)
    if tested.origins is not None:
        ahead = distances(tested)[order]
        growth, factors = widening(every, ahead, (data.y - predictions) / sizes)
        size, sizes = Product([size, growth]), sizes * factors
    ratios, weights = (data.y - predictions) / sizes, data.rows.weights
    power = 0.0 if weights is None else _weight_power(ratios, weights)
    if data.exposures is not None:  # with none, nothing can happen
        exposure = picked([data.slots.exposure], [1.0])
        size = Product([size, Clip([Sum([exposure], [1 / data.exposures.min()])], 0.0, 1.0)])
    ends = min(bounds.usual[0], data.y.min()), bounds.usual[1]  # a mean may have a higher floor
    together = data.layout.units < len(data) or schema.time
    units = _independent_rows(data, ratios) if together else math.inf
    if tested.origins is not None:
        ratios = _either_way(ratios, tested.origins[order], loss)
        units = min(units, _MOST_FORECAST_UNITS)
    return Intervals(
        size,
        _wider_of_both(ratios, weights) if weights is not None and power else np.sort(ratios),
        len(ratios) >= _FEWEST_LOPSIDED,
        units,
        *ends,
        _doubt(schema, importance),
        power,
        np.sort(ratios / weights**power) if weights is not None and power else None,
        _piles(data.y, predictions, ends),
    )
