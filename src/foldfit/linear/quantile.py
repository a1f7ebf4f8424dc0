"""Exact quantile regression on any number of rows, after Portnoy and Koenker (1997).

A sample gives a first plane. One pass keeps the rows near it, and replaces the others by their
mean on either side. A mean's loss is at most that of its rows, and equal to it if they lie on one
side, so the optimum of that small problem is a lower bound. A second pass shows whether its plane
attains the bound. If not, more rows are kept, and the means are split along that plane too.

Rows that lie on the plane itself may be most of them, as when most targets are 0. They are
averaged in many random groups, which the same splitting refines as far as is needed.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from foldfit.blocks.copies import Hashes, hash_rows
from foldfit.blocks.rows import Floats, Rows
from foldfit.linear.interior import best_plane
from foldfit.linear.newton import Descended, descend
from foldfit.linear.objective import Objective, Reduce, Sweep, in_memory, thinned
from foldfit.losses import Pinball

MOST_CELLS = 2**22  # of the rows that are kept
_TOLERANCE = 1e-9
_MOST_ROUNDS = 30
_ROWS_PER_TERM = 20  # on the rarer side of the first plane, about
_STANDARD_ERRORS = 4  # of the first plane, within which rows are kept
_MOST_WIDENING = 4.0
_SINGLE = np.uint64(2**63)  # marks the key of a row that is kept as it is


def _adding(keys: Hashes, weights: Floats) -> tuple[Hashes, Any]:
    """The distinct keys, and a matrix that adds up the weighted rows under each."""
    from scipy.sparse import csc_array

    ordered = np.sort(keys)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return distinct, csc_array((weights, distinct.searchsorted(keys), np.arange(len(keys) + 1)))


class _Groups(NamedTuple):
    """For each key: the total price, then the terms and the target summed with those prices."""

    keys: Hashes
    sums: Floats
    rows: int
    overflowed: bool = False  # then the rows near the plane were too many, and are gone

    def combined(self) -> "_Groups":
        keys, adding = _adding(self.keys, np.ones(len(self.keys)))
        return self._replace(keys=keys, sums=adding @ self.sums)

    def merge(self, other: "_Groups") -> "_Groups":
        keys, sums = np.append(self.keys, other.keys), np.vstack([self.sums, other.sums])
        both = _Groups(keys, sums, self.rows + other.rows, self.overflowed or other.overflowed)
        if len(keys) > _capacity(sums.shape[1]):
            both = both.combined()
        if both.overflowed or len(both.keys) > _capacity(sums.shape[1]):
            return _Groups(keys[:0], sums[:0], both.rows, True)
        return both


def _errors(rows: Rows, plane: Floats) -> Floats:
    return np.asarray(rows.y[:, 0] - rows.x @ plane[1:] - plane[0])


def _capacity(width: int) -> int:
    return max(MOST_CELLS // width, 40 * width)


@dataclass(frozen=True)
class _Band:
    """Which rows are near a plane, given how uncertain a sample leaves it at each."""

    objective: Objective
    plane: Floats
    centre: Floats
    root: Floats  # of the inverse of the sample's covariance
    widening: Floats  # the slopes of the residuals' log size, along `root`
    tie: float  # the residual of a row that is on the plane

    @staticmethod
    def of(objective: Objective, plane: Floats, sample: Rows) -> "_Band":
        centre = sample.x.mean(axis=0)
        centred = sample.x - centre
        covariance = centred.T @ centred / len(sample)
        # A row outside the sample's span, as of a level that it lacks, is near to any plane.
        spread = np.sqrt(covariance.diagonal()) + 1e-12 * np.abs(centre + objective.origin) + 1e-50
        values, vectors = np.linalg.eigh(covariance / np.outer(spread, spread))
        root = vectors / np.sqrt(np.maximum(values, 1e-12)) / spread[:, None]
        sizes = np.abs(_errors(sample, plane))
        tie = 1e-8 * sizes.mean() + 1e-13 * np.abs(sample.y).mean()
        logs = np.log(np.maximum(sizes, 0.01 * np.median(sizes) + tie + 1e-300))
        logs = (logs - np.average(logs, weights=(sizes > tie) + 1e-9)) * (sizes > tie)
        widening = (logs @ centred / len(sample)) @ root
        return _Band(objective, plane, centre, root, widening, float(tie))

    def distances(self, rows: Rows) -> Floats:
        """Residuals' sizes over the plane's standard errors, up to a factor. A tie's is 0."""
        along = (rows.x - self.centre) @ self.root
        sizes = np.abs(_errors(rows, self.plane))
        spreads = np.exp(np.clip(along @ self.widening, -_MOST_WIDENING, _MOST_WIDENING))
        leverages = 1 + np.einsum("ij,ij->i", along, along)
        return np.asarray(sizes * (sizes > self.tie) / (spreads * np.sqrt(leverages)))

    def width(self, sample: Rows, share: float) -> float:
        apart = self.distances(sample)
        apart = apart[apart > 0]
        return float(np.quantile(apart, share)) if share < 1 and len(apart) else np.inf


def _priced(objective: Objective, block: Rows) -> Rows:
    """Terms less the origin, with prices for weights."""
    assert isinstance(objective.loss, Pinball)
    prices = block.all_weights * objective.loss.prices(block.y[:, 0])
    return Rows(objective.shifted(block.x), block.y, prices)


@dataclass(frozen=True)
class _Grouping(Sweep):
    band: _Band
    width: float
    planes: Floats  # all so far, starting with the band's
    crossed: list[int]  # those so close to the first that the rows in between can be kept
    tie_groups: int

    def of_block(self, block: Rows) -> _Groups:
        rows = _priced(self.band.objective, block)
        above = rows.y - rows.x @ self.planes[:, 1:].T - self.planes[:, 0] > self.band.tie
        sides = (above @ 2.0 ** np.arange(len(self.planes))).astype(np.uint64)
        distances = self.band.distances(rows)
        between = (above[:, self.crossed] != above[:, :1]).any(axis=1)
        near = np.flatnonzero((distances <= self.width) | between)
        # By content, so that equal rows take the room of one.
        hashes = hash_rows(np.hstack([rows.x[near], rows.y[near]]))
        groups = (hashes % np.uint64(self.tie_groups) + np.uint64(1)) << np.uint64(32)
        sides[near] = np.where(distances[near] > 0, hashes | _SINGLE, sides[near] | groups)
        keys, adding = _adding(sides, rows.all_weights)
        sums = np.column_stack([adding @ np.ones(len(rows)), adding @ rows.x, adding @ rows.y])
        return _Groups(keys, sums, len(rows))


class _Trial(NamedTuple):
    cost: float
    crossings: int  # rows that the two planes have on different sides

    def merge(self, other: "_Trial") -> "_Trial":
        return _Trial(self.cost + other.cost, self.crossings + other.crossings)


@dataclass(frozen=True)
class _Trying(Sweep):
    band: _Band
    plane: Floats

    def of_block(self, block: Rows) -> _Trial:
        objective, y, tie = self.band.objective, block.y[:, 0], self.band.tie
        linear = objective.linear(block.x, self.plane)
        before = y - objective.linear(block.x, self.band.plane)
        crossings = ((y - linear > tie) != (before > tie)) & (np.abs(before) > tie)
        return _Trial(float(block.all_weights @ objective.loss.value(y, linear)), crossings.sum())


def _smoothed(reduce: Reduce, band: _Band, sample: Rows) -> Descended:
    """A plane about as good as these rows' own optimum, from a few steps on a rounded loss."""
    objective, loss = band.objective, band.objective.loss
    assert isinstance(loss, Pinball)
    share = min(loss.level, 1 - loss.level, 0.2) / 2
    rounded = loss.rounded(_errors(sample, band.plane), sample.all_weights, share)
    smooth, enough = replace(objective, loss=rounded), rounded.width / 10
    return descend(
        reduce, smooth, band.plane, factored=False, caution=0.003, most_steps=8, enough=enough
    )


def fit_quantile(reduce: Reduce, sample: Rows, objective: Objective) -> tuple[Floats, int, bool]:
    """The plane, the rounds that it took, and whether it is known to be optimal."""
    loss, terms, count = objective.loss, objective.terms, objective.terms.count + 1
    assert isinstance(loss, Pinball)
    capacity, variance = _capacity(count + 1), loss.level * (1 - loss.level)
    few = thinned(sample, min(max(int(_ROWS_PER_TERM * count / variance), 2000), capacity))
    few = _priced(objective, Rows(terms.expand(few.x), few.y, few.weights))
    plane, converged = best_plane(objective, few, loss.level)
    band, known = _Band.of(objective, plane, few), len(few)
    untied = np.mean(band.distances(few) == 0) < 0.01 + count / len(few)
    better = _smoothed(in_memory(sample), band, few) if untied and len(sample) > known else None
    if better and better.converged:
        band, known = replace(band, plane=better.plane), len(sample)
    share, tie_groups = 2 * _STANDARD_ERRORS * np.sqrt(variance * count / known), 64 * count
    best, least, planes = band.plane, np.inf, [band.plane]
    crossed: list[int] = []
    for rounds in range(1, _MOST_ROUNDS + 1):
        grouping = _Grouping(
            terms, band, band.width(few, share), np.array(planes), crossed, tie_groups
        )
        groups = reduce(grouping)
        if groups.rows == len(few):
            return plane, rounds, converged
        if groups.overflowed:  # only a better plane allows a narrower band
            band = replace(band, plane=_smoothed(reduce, band, few).plane)
            share, planes = min(share / 2, capacity / groups.rows / 3), [band.plane]
            tie_groups, crossed = max(tie_groups // 4, 1), []
            continue
        sums = groups.combined().sums
        means = Rows(sums[:, 1:-1] / sums[:, :1], sums[:, -1:] / sums[:, :1], sums[:, 0])
        plane, converged = best_plane(objective, means, loss.level)
        errors = _errors(means, plane)
        bound = means.all_weights @ (errors * (loss.level - (errors < 0)))
        (cost, crossings), penalty = reduce(_Trying(terms, band, plane)), objective.penalty(plane)
        if cost + penalty < least:
            best, least = plane, cost + penalty
        if least - bound - penalty <= _TOLERANCE * least + 1e-14 * np.abs(sums[:, -1]).sum():
            return best, rounds, converged
        if len(sums) + crossings < capacity / 2:
            crossed.append(len(planes))
        planes.append(plane)
        if len(sums) < capacity / 3:
            share, tie_groups = 2 * share, 2 * tie_groups
    return best, _MOST_ROUNDS, False
