"""A few made-up rows that stand for the training table.

They are a Latin hypercube: each column is cut into equal strata, and gives each row a value from
one of them. The strata are paired by a Gaussian copula of the columns' rank correlations (Iman and
Conover, 1982). So the rows follow the table's distribution, and none is built on one of its rows.
"""

import numpy as np
from numpy.random import Generator

from foldfit.blocks.rows import Floats, Indices, totals
from foldfit.encoding.schema import Column, Schema
from foldfit.graph.fitted import Fitted
from foldfit.graph.nodes import Impute, Node

_ROWS, _FEWEST_IN_A_STRATUM = 16, 3
_SAMPLE, _CANDIDATES = 2000, 16
_CONCENTRATION = 6  # of a beta distribution whose spread is a fifth of its range, as is usual


def _order(column: Column, values: Floats, predictions: Floats, random: Generator) -> Indices:
    """Of the rows: by value, or by their level's mean prediction. Ties fall at random."""
    keys = [random.random(len(values)), values]
    if column.text and not column.levels:
        keys = [predictions]
    elif column.kind == "category" or column.labelled:
        levels = np.unique(values, return_inverse=True)[1]
        keys.append((totals(levels, predictions) / totals(levels))[levels])
    return np.lexsort(keys)


def _stratum_means(ordered: Floats, edges: Floats) -> Floats:
    """NaN where most are missing. A value on an edge is shared between its two strata."""
    known, places = ~np.isnan(ordered), np.arange(len(ordered) + 1)
    sums, sizes = (
        np.diff(np.interp(edges, places, np.append(0, np.cumsum(own))))
        for own in (np.where(known, ordered - ordered[0], 0), known)
    )
    means = ordered[0] + sums / np.where(sizes > edges[1] / 2, sizes, np.nan)
    # Equal values give exactly that value, which a formula may compare with.
    firsts, lasts = edges[:-1].astype(np.intp), np.ceil(edges[1:]).astype(np.intp) - 1
    return np.where(ordered[firsts] == ordered[lasts], ordered[firsts], means)


def _strata(column: Column, ordered: Floats, count: int, random: Generator) -> Floats:
    """Candidates x strata x the column's slots. An amount is its stratum's mean. Anything else is
    drawn from the stratum, and each word of a text from a row of its own."""
    edges = np.linspace(0, len(ordered), count + 1)
    if column.kind == "number" and not len(column.recurring):
        return np.tile(_stratum_means(ordered[:, 0], edges)[:, None], (_CANDIDATES, 1, 1))
    shape = _CANDIDATES, count, ordered.shape[1] if column.text else 1
    drawn = random.uniform(edges[:-1, None], edges[1:, None], shape).astype(np.intp)
    return np.asarray(ordered[drawn, np.arange(ordered.shape[1])])


def make_background(schema: Schema, model: Node, x: Floats, mean: float | None = None) -> Floats:
    """Of several candidates, the one whose predictions are most like those of `x` in mean and
    spread. A `mean` stands in for theirs."""
    random = np.random.default_rng(0)
    x = x[random.choice(len(x), min(len(x), _SAMPLE), replace=False)]
    predictions = model.predict(x)
    count = int(np.clip(len(x) // _FEWEST_IN_A_STRATUM, 1, _ROWS))
    # Random sums of the rows' ranks are normal, and correlated as the ranks are.
    mixtures = random.normal(size=(_CANDIDATES, count, len(x)))
    centred, rows = np.arange(len(x)) - (len(x) - 1) / 2, np.empty((_CANDIDATES, count, x.shape[1]))
    for slots in schema.slots_of.values():
        column = schema.owners[slots[0]]
        order = _order(column, x[:, slots[0]], predictions, random)
        ranks = (mixtures @ centred[np.argsort(order)]).argsort().argsort()
        strata = _strata(column, x[:, slots][order], count, random)
        rows[:, :, slots] = np.take_along_axis(strata, ranks[:, :, None], axis=1)
    found = model.predict(rows.reshape(_CANDIDATES * count, -1)).reshape(_CANDIDATES, count)
    defined = np.isfinite(found)  # a formula may not be, for columns that were never together
    if not defined.all(axis=1).any():
        return np.asarray(rows[defined][:count])
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = 3 * np.abs(found.mean(axis=1) - (predictions.mean() if mean is None else mean))
        gaps += np.abs(found.std(axis=1) - predictions.std())
    return np.array(rows[np.argmin(np.where(np.isnan(gaps), np.inf, gaps))])


def _imagined(schema: Schema, model: Node) -> Floats:
    """Rows with the ranges and means that a model of format 1 knows. Every level is an unseen
    one, which counts as the average of all."""
    random, means = np.random.default_rng(0), dict[int, float]()
    for node in model.graph:
        if isinstance(node, Impute):
            means |= zip(node.slots.tolist(), node.fills.tolist(), strict=True)
    x = np.full((_SAMPLE, len(schema.owners)), -1.0)
    for column in (own for own in schema.columns if own.kind != "category"):
        slots, span = schema.slots_of[column.name], column.high - column.low
        mean = means.get(slots[0], column.low + span / 2)
        share = np.clip((mean - column.low) / (span or 1), 1e-6, 1 - 1e-6)
        drawn = random.beta(share * _CONCENTRATION, (1 - share) * _CONCENTRATION, _SAMPLE)
        values = column.low + span * drawn
        values = values.round() if column.kind == "date" and "day" not in column.cycles else values
        for slot in slots:
            x[:, slot] = schema.derived.get(slot, np.asarray)(values)
    return x


def background_of(fitted: Fitted) -> Floats:
    if fitted.background is not None:
        return fitted.background
    schema, model = fitted.schema, fitted.prediction
    return make_background(schema, model, _imagined(schema, model), fitted.summary["target_mean"])
