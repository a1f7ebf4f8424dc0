"""A learned place for each row, so that distance means what it should for the target.

A number is cut into pieces at its quantiles, and each piece has its own positive stretch, which can
make a step or a plateau. Each level has an offset from a fixed code. Each column has a scale, and a
few more coordinates are a linear mix of all columns. Priors pull stretches, offsets and the mix
towards nothing. Adam lowers the negative log marginal likelihood of one small block of rows at a
time, so the cost is the same at any size of table.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from foldfit.bases.piecewise import PiecewiseTerms
from foldfit.blocks.kernels import helper, kernel
from foldfit.blocks.rows import Floats, Indices, Rows
from foldfit.process.likelihood import Block, clear, combine, differentiate, dot, observe, padded

_PIECES, _TAIL, _ROWS_FOR_TAILS = 12, 0.01, 300  # with enough rows, each tail is a piece too
_CODE_WIDTH, _MIXED, _MOST_COORDINATES = 8, 4, 16
_FIRST_NOISE = 0.05
_LEAST_NOISE, _MOST_NOISE = 3e-7, 100.0  # past the latter there is no signal to learn from
_LEAST_EXPONENT, _MOST_EXPONENT = 0.7, 1.98  # at 2, the covariance is nearly singular
_SEARCHED_ROWS, _STEPS_BETWEEN_PLACINGS = 20_000, 25  # among which a block is sought
_MOMENTUM, _MEMORY, _SLIGHT_GRADIENT = 0.8, 0.95, 0.3  # Adam's two betas, and its epsilon
_FAINTEST = 1e-3  # of the distance at which rows differ by their noise: less is left out


class Effort(NamedTuple):
    steps: int
    block: int  # rows in each step
    near: float  # the share of those that are one row's neighbours. The rest are random.
    rate: float
    freedom: float  # the prior spread of the log of a stretch, to which the others' are tied
    distance: float = 0.6  # of a row from the mean, at first
    exponent: float = 1.6  # at first
    patience: int = 0  # steps, before which it does not give up for want of a signal


@dataclass(frozen=True)
class Embedding:
    """A row's place is [its curves' values, its levels' rows of `tables`] @ `mix`."""

    curves: PiecewiseTerms
    tables: list[Floats]  # by category: levels x coordinates
    mix: Floats
    exponent: float
    noise: float  # the variance of a row of weight 1, over that of the signal

    def place(self, x: Floats) -> Floats:
        """`x` holds the numbers, and then the codes."""
        numbers, codes = np.hsplit(x, [self.curves.count])
        levels = (t[own.astype(np.intp)] for t, own in zip(self.tables, codes.T, strict=True))
        return np.hstack([self.curves.expand(numbers), *levels]) @ self.mix


def _knots(ordered: Floats) -> tuple[Indices, Floats, Floats]:
    """For a sorted line of each column's values: each knot's column and value, and the length of
    the piece that it ends, half by its rows and half by its range. A first knot's is 0."""
    count, fresh = ordered.shape[1], np.ones(ordered.shape, bool)
    fresh[:, 1:] = ordered[:, 1:] > ordered[:, :-1]
    starts, runs = np.flatnonzero(fresh), fresh.cumsum().reshape(fresh.shape) - 1
    shares = [*np.arange(_PIECES + 1) / _PIECES, *[_TAIL, 1 - _TAIL] * (count > _ROWS_FOR_TAILS)]
    kept = (fresh.sum(axis=1) <= _PIECES + 1)[starts // count]
    kept[runs[:, np.rint(np.multiply(shares, count - 1)).astype(np.intp)]] = True
    starts, ends = starts[kept], np.append(starts[1:], ordered.size)[kept]
    owners, knots, lengths = starts // count, ordered.ravel()[starts], np.zeros(len(starts))
    spreads = (ordered - ordered[:, :1]).std(axis=1)
    by_rows = np.diff(starts + ends) / (2 * count)
    by_range = np.diff(knots) / (12**0.5 * np.where(spreads > 0, spreads, 1))[owners[1:]]
    lengths[1:] = by_rows + np.minimum(by_range, 4 * by_rows + 0.1)  # a wild cell is not so far
    return owners, knots, np.where(starts % count, lengths, 0)


@cache
def _codes(levels: int) -> Floats:
    """Points about equally far apart."""
    if levels <= _CODE_WIDTH:
        return np.eye(levels) if levels != 2 else np.array([[0.0], [2**0.5]])
    codes = np.random.RandomState(levels).normal(size=(levels, _CODE_WIDTH))
    return np.asarray(codes / np.linalg.norm(codes, axis=1, keepdims=True))


class _Parameters(NamedTuple):
    """Views of one vector."""

    scales: Floats  # logarithms, by column
    stretches: Floats  # logarithms, by knot
    offsets: Floats  # by level and coordinate, flat
    mix: Floats  # plain coordinates x mixed ones
    noise: Floats  # its logarithm
    exponent: Floats


class _Grid(NamedTuple):
    """A row's plain coordinates are read from one table: the knots' places, then the codes."""

    positions: Floats  # in it, rows x plain coordinates. A number's falls between two cells.
    columns: Indices  # by plain coordinate
    lengths: Floats  # by knot
    codes: Floats
    table: Floats  # with one spare cell


@kernel
def _place(grid: _Grid, at: _Parameters, rows: Indices, plain: Floats, places: Floats) -> None:
    """Both results are coordinates x rows."""
    positions, columns, lengths, codes, table = grid
    reached, count = 0.0, len(rows)
    for knot in range(len(lengths)):
        reached = reached + lengths[knot] * math.exp(at.stretches[knot]) if lengths[knot] else 0.0
        table[knot] = reached
    for code in range(len(codes)):
        table[len(lengths) + code] = codes[code] + at.offsets[code]
    for row in range(count):
        own = positions[rows[row]]
        for line in range(len(columns)):
            cell = int(own[line])
            low, high = table[np.uint64(cell)], table[np.uint64(cell + 1)]
            plain[line, row] = low + (own[line] - cell) * (high - low)
    for line in range(len(columns) + at.mix.shape[1]):
        clear(places, line, count)
    for line in range(len(columns)):
        combine(places, line, 1.0, plain, line, math.exp(at.scales[columns[line]]), 0, count)
        for mixed in range(at.mix.shape[1]):
            combine(places, len(columns) + mixed, 1.0, plain, line, at.mix[line, mixed], 0, count)


@helper
def _pull_back(
    grid: _Grid, at: _Parameters, rows: Indices, plain: Floats, by_place: Floats, by: _Parameters
) -> None:
    """The chain rule through `_place`. It uses up `by_place` and the table."""
    positions, columns, lengths, codes, by_cell = grid
    count = len(rows)
    by.scales.fill(0)
    by_cell.fill(0)
    for line in range(len(columns)):
        scale = math.exp(at.scales[columns[line]])
        combine(by_place, line, scale, by_place, line, 0.0, 0, count)
        by.scales[columns[line]] += dot(plain, line, by_place, line, count)
        for mixed in range(at.mix.shape[1]):
            other = len(columns) + mixed
            by.mix[line, mixed] = dot(plain, line, by_place, other, count)
            combine(by_place, line, 1.0, by_place, other, at.mix[line, mixed], 0, count)
    for row in range(count):
        own = positions[rows[row]]
        for line in range(len(columns)):
            cell = int(own[line])
            above = (own[line] - cell) * by_place[line, row]
            by_cell[np.uint64(cell)] += by_place[line, row] - above
            by_cell[np.uint64(cell + 1)] += above
    later = 0.0
    for knot in range(len(lengths) - 1, -1, -1):
        later = later + by_cell[knot] if lengths[knot] else 0.0
        by.stretches[knot] = later * lengths[knot] * math.exp(at.stretches[knot])
    for code in range(len(codes)):
        by.offsets[code] = by_cell[len(lengths) + code]


class Shape:
    """How parameters place some rows."""

    def __init__(self, x: Floats, levels: list[int]) -> None:
        numbers, self.codes = x.shape[1] - len(levels), list(map(_codes, levels))
        owners, knots, lengths = _knots(np.sort(x[:, :numbers].T))
        self.spans = _spans(np.bincount(owners).tolist())
        self.knots, cells = [knots[own] for own in self.spans], np.arange(len(knots))
        self.coded = _spans([own.size for own in self.codes], len(knots))
        positions = [np.interp(x[:, n], knots[own], cells[own]) for n, own in enumerate(self.spans)]
        for own, codes, span in zip(x.T[numbers:], self.codes, self.coded, strict=True):
            width = codes.shape[1]
            positions += list(np.add.outer(span.start + np.arange(width), own * width))
        widths = [1] * numbers + [own.shape[1] for own in self.codes]
        flat = np.concatenate([np.empty(0), *map(np.ravel, self.codes)])
        columns, table = np.repeat(np.arange(x.shape[1]), widths), np.append(lengths, [*flat, 0])
        self.grid = _Grid(np.transpose(positions).copy(), columns, lengths, flat, table)
        self.mixed = min(_MIXED, len(columns)) * (x.shape[1] > 1)
        self.sizes = [x.shape[1], len(knots), len(flat), len(columns) * self.mixed, 1, 1]
        spreads = self.places(self.split(np.zeros(sum(self.sizes))))[:numbers].std(axis=1)
        lengths /= np.where(spreads > 0, spreads, 1)[owners]

    def split(self, vector: Floats) -> _Parameters:
        at = _Parameters(*(vector[own] for own in _spans(self.sizes)))
        return at._replace(mix=at.mix.reshape(len(self.grid.columns), self.mixed))

    def places(self, at: _Parameters) -> Floats:
        """Coordinates x rows, about their mean."""
        count, plain = self.grid.positions.shape
        places = padded(plain + self.mixed, count)
        _place(self.grid, at, np.arange(count), padded(plain, count), places)
        places = places[: plain + self.mixed, :count]
        return np.asarray(places - places.mean(axis=1, keepdims=True))

    def embedding(self, at: _Parameters) -> Embedding:
        """Turned to its principal directions, without those along which rows hardly differ."""
        places, table = self.places(at), self.grid.table.copy()
        exponent, noise = float(at.exponent[0]), math.exp(at.noise[0])
        variances, directions = np.linalg.eigh(places @ places.T / places.shape[1])
        faint = _FAINTEST * min(noise, 1) ** (2 / exponent) * min(variances[-1], 1)
        count = min(int(np.sum(np.cumsum(variances) > faint)) or 1, _MOST_COORDINATES)
        mix = np.hstack([np.diag(np.exp(at.scales)[self.grid.columns]), at.mix])
        curves = PiecewiseTerms(self.knots, [table[own] for own in self.spans])
        tables = [table[a].reshape(b.shape) for a, b in zip(self.coded, self.codes, strict=True)]
        return Embedding(curves, tables, mix @ directions[:, : -count - 1 : -1], exponent, noise)


def _spans(sizes: list[int], start: int = 0) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=start))]


class _Adam(NamedTuple):
    """Each has a cell for each parameter."""

    vector: Floats
    gradient: Floats
    first: Floats  # the prior's middle
    pulls: Floats  # and its precision
    units: Floats
    mean: Floats
    square: Floats


@helper
def _step(adam: _Adam, columns: int, step: int, rate: float) -> None:
    vector, gradient, first, pulls, units, mean, square = adam
    drift = 0.0
    for column in range(columns):
        drift += (vector[column] - first[column]) / columns
    of_mean, of_square = 1 - _MOMENTUM ** (step + 1.0), 1 - _MEMORY ** (step + 1.0)
    for own in range(len(vector)):
        moved = vector[own] - first[own]
        if own < columns:  # only the scales' differences are doubted
            moved -= drift
        elif own == len(vector) - 2:  # and only a want of noise
            moved = min(moved, 0.0)
        slope = (gradient[own] + pulls[own] * moved) * units[own]
        mean[own] = _MOMENTUM * mean[own] + (1 - _MOMENTUM) * slope
        square[own] = _MEMORY * square[own] + (1 - _MEMORY) * slope * slope
        size = math.sqrt(square[own] / of_square) + _SLIGHT_GRADIENT
        vector[own] -= rate * units[own] * mean[own] / (of_mean * size)


@kernel
def _learn(
    grid: _Grid,
    targets: tuple[Floats, Floats],
    drawn: Indices,
    adam: _Adam,
    views: tuple[_Parameters, _Parameters],
    work: tuple[Floats, Block],
    schedule: tuple[int, int, int, float],
) -> bool:
    """A step on each line of `drawn` rows. False if it has given up for want of a signal."""
    (y, weights), (at, by), (plain, block) = targets, views, work
    start, steps, patience, rate = schedule
    for step in range(start, start + len(drawn)):
        rows, noise = drawn[step - start], math.exp(at.noise[0])
        _place(grid, at, rows, plain, block.places)
        for row in range(len(rows)):
            observe(block, row, y[rows[row]], noise / weights[rows[row]])
        coordinates = len(grid.columns) + at.mix.shape[1]
        by.noise[0], by.exponent[0] = differentiate(block, len(rows), coordinates, at.exponent[0])
        if math.isnan(by.noise[0]):
            at.noise[0] += 1
            continue
        _pull_back(grid, at, rows, plain, block.by_place, by)
        _step(adam, len(at.scales), step, rate * min(1.0, 2 - 2 * step / steps))
        at.exponent[0] = min(max(at.exponent[0], _LEAST_EXPONENT), _MOST_EXPONENT)
        at.noise[0] = max(at.noise[0], math.log(_LEAST_NOISE))
        if at.noise[0] > math.log(_MOST_NOISE) and step >= patience:
            return False
    return True


def _draw(places: Floats, steps: int, effort: Effort, random: np.random.Generator) -> Indices:
    """Rows for each step: mostly the neighbours of one, since those are what predict it."""
    count, size, short = places.shape[1], effort.block, places.astype(np.float32)
    drawn = random.integers(count, size=(steps, 1 + round(size * (1 - effort.near))))
    gaps = np.einsum("cr,cr->r", short, short) - 2 * short[:, drawn[:, 0]].T @ short
    np.put_along_axis(gaps, drawn[:, 1:], -np.inf, axis=1)
    return np.sort(np.argpartition(gaps, size)[:, :size])


def _start(shape: Shape, effort: Effort, hints: Floats | None) -> _Adam:
    count, columns = len(shape.grid.positions), shape.sizes[0]
    scales = np.ones(columns) if hints is None else np.sqrt(hints / (hints.mean() or 1) + 0.1)
    first = np.repeat([0, 0, 0, 0, math.log(_FIRST_NOISE), effort.exponent], shape.sizes)
    first[:columns] = np.log(effort.distance * scales / np.linalg.norm(scales))
    # Each kind of parameter has a usual size, which sets its steps and its prior.
    units = np.repeat([1, 1, 0.15, effort.distance / columns**0.5 / 4, 3, 0.3], shape.sizes)
    # Parameters that outnumber the rows could fit their noise, so they share the rows' freedom.
    freedom = effort.freedom * min(count / len(first), 1) ** 0.5
    spreads = [2**0.5, freedom, 2 * freedom, 1.2 * freedom, 0.4, 0.8]
    pulls = min(effort.block / count, 1) / (np.repeat(spreads, shape.sizes) * units) ** 2
    at = shape.split(vector := first.copy())
    # At 0 the mix has no gradient. Some rows give it a random start, in any order of the columns.
    at.mix[:] = np.resize(shape.places(at)[: len(at.mix), :_MIXED].T, at.mix.T.shape).T / 10
    gradient, mean, square = np.zeros((3, len(vector)))
    return _Adam(vector, gradient, first, pulls, units, mean, square)


def learn_embedding(
    rows: Rows, levels: list[int], effort: Effort, hints: Floats | None = None
) -> Embedding:
    """The last columns are codes of so many `levels`. `hints` says how much each may matter.

    The rows come in a random order.
    """
    rows = rows.take(slice(_SEARCHED_ROWS))
    shape, gaps, weights = Shape(rows.x, levels), rows.y[:, 0] - rows.y.mean(), rows.all_weights
    targets = gaps / (np.abs(gaps).max() or 1), weights / weights.mean()
    adam, size = _start(shape, effort, hints), min(effort.block, len(rows))
    views = (at := shape.split(adam.vector)), shape.split(adam.gradient)
    work = padded(len(at.mix), size), Block.of(size, len(at.mix) + shape.mixed)
    random, whole = np.random.default_rng(0), size == len(rows)
    stride = max(effort.steps, 1) if whole else _STEPS_BETWEEN_PLACINGS
    for start in range(0, effort.steps, stride):
        if whole:
            drawn = np.tile(np.arange(size), (stride, 1))
        else:
            drawn = _draw(shape.places(at), min(stride, effort.steps - start), effort, random)
        schedule = start, effort.steps, effort.patience, effort.rate
        if not _learn(shape.grid, targets, drawn, adam, views, work, schedule):
            break
    found = shape.embedding(at)
    return replace(found, noise=found.noise * float(weights.mean()))
