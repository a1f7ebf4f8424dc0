"""Exact quantile regression on any number of rows, after Portnoy and Koenker (1997).

A sample gives a first plane. One pass keeps the rows near it, and replaces the others by their
mean on either side. A mean's loss is at most that of its rows, and equal to it if they lie on one
side, so the optimum of that small problem is a lower bound. A second pass shows whether its plane
attains the bound. If not, more rows are kept, and the means are split along that plane too.

Rows that lie on the plane itself may be most of them, as when most targets are 0. They are
averaged in many random groups, which the same splitting refines as far as is needed.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from foldfit.blocks.copies import Hashes, hash_rows
from foldfit.blocks.rows import Floats, Rows
from foldfit.linear.interior import best_plane
from foldfit.linear.newton import descend
from foldfit.linear.objective import Objective, Reduce, Sweep, Total, thinned
from foldfit.losses import Pinball

MOST_CELLS = 2**22  # of the rows that are kept
_TOLERANCE = 1e-9
_MOST_ROUNDS = 30
_STANDARD_ERRORS = 3.5  # of the first plane, within which rows are kept
_SINGLE = np.uint64(2**63)  # marks the key of a row that is kept as it is


class _Groups(NamedTuple):
    """For each key: the total price, then the terms and the target summed with those prices."""

    keys: Hashes
    sums: Floats
    rows: int
    overflowed: bool = False  # then the rows near the plane were too many, and are gone

    def combined(self) -> "_Groups":
        from scipy.sparse import csc_array

        keys, labels = np.unique(self.keys, return_inverse=True)
        adding = csc_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)))
        return self._replace(keys=keys, sums=adding @ self.sums)

    def merge(self, other: "_Groups") -> "_Groups":
        keys, sums = np.append(self.keys, other.keys), np.vstack([self.sums, other.sums])
        both = _Groups(keys, sums, self.rows + other.rows, self.overflowed or other.overflowed)
        if len(keys) > _capacity(sums.shape[1]):
            both = both.combined()
        if both.overflowed or len(both.keys) > _capacity(sums.shape[1]):
            return _Groups(keys[:0], sums[:0], both.rows, True)
        return both


def _capacity(width: int) -> int:
    return max(MOST_CELLS // width, 40 * width)


@dataclass(frozen=True)
class _Band:
    """Which rows are near a plane, given how uncertain a sample leaves it at each."""

    objective: Objective
    plane: Floats
    centre: Floats
    root: Floats  # of the inverse of the sample's covariance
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
        sizes = np.abs(sample.y[:, 0] - sample.x @ plane[1:] - plane[0])
        tie = 1e-8 * sizes.mean() + 1e-13 * np.abs(sample.y).mean()
        return _Band(objective, plane, centre, root, float(tie))

    def distances(self, rows: Rows) -> Floats:
        """Residuals' sizes over the plane's standard errors, up to a factor. A tie's is 0."""
        along = (rows.x - self.centre) @ self.root
        sizes = np.abs(rows.y[:, 0] - rows.x @ self.plane[1:] - self.plane[0])
        return np.asarray(
            sizes * (sizes > self.tie) / np.sqrt(1 + np.einsum("ij,ij->i", along, along))
        )

    def width(self, sample: Rows, share: float) -> float:
        apart = self.distances(sample)
        apart = apart[apart > 0]
        return float(np.quantile(apart, share)) if share < 1 and len(apart) else np.inf


def _priced(objective: Objective, block: Rows) -> Rows:
    """Terms less the origin, with prices for weights."""
    assert isinstance(objective.loss, Pinball)
    prices = block.all_weights * objective.loss.prices(block.y[:, 0])
    return Rows(block.x - objective.origin, block.y, prices)


@dataclass(frozen=True)
class _Grouping(Sweep):
    band: _Band
    width: float
    planes: Floats  # all so far
    tie_groups: int

    def of_block(self, block: Rows) -> _Groups:
        rows = _priced(self.band.objective, block)
        above = rows.y - rows.x @ self.planes[:, 1:].T - self.planes[:, 0] > self.band.tie
        sides = (above @ 2.0 ** np.arange(len(self.planes))).astype(np.uint64)
        distances = self.band.distances(rows)
        sums = np.column_stack([np.ones(len(rows)), rows.x, rows.y])
        near = np.flatnonzero(distances <= self.width)
        hashes = hash_rows(sums[near])  # so that equal rows take the room of one
        groups = (hashes % np.uint64(self.tie_groups) + np.uint64(1)) << np.uint64(32)
        sides[near] = np.where(distances[near] > 0, hashes | _SINGLE, sides[near] | groups)
        sums *= rows.all_weights[:, None]
        return _Groups(sides, sums, len(rows)).combined()


@dataclass(frozen=True)
class _Costing(Sweep):
    objective: Objective
    plane: Floats

    def of_block(self, block: Rows) -> Total:
        linear = self.objective.linear(block.x, self.plane)
        return Total(float(block.all_weights @ self.objective.loss.value(block.y[:, 0], linear)))


def fit_quantile(reduce: Reduce, sample: Rows, objective: Objective) -> tuple[Floats, int, bool]:
    """The plane, the rounds that it took, and whether it is known to be optimal."""
    loss, terms, count = objective.loss, objective.terms, objective.terms.count + 1
    assert isinstance(loss, Pinball)
    whole, capacity = len(sample), _capacity(count + 1)
    sample = thinned(sample, min(max(int((whole * count) ** (2 / 3)), 2000), capacity))
    sample = _priced(objective, Rows(terms.expand(sample.x), sample.y, sample.weights))
    plane, converged = best_plane(objective, sample, loss.level)
    band, planes, least = _Band.of(objective, plane, sample), [plane], np.inf
    share = 2 * _STANDARD_ERRORS * np.sqrt(loss.level * (1 - loss.level) * count / len(sample))
    tie_groups = 64 * count
    for rounds in range(1, _MOST_ROUNDS + 1):
        width = band.width(sample, share)
        groups = reduce(_Grouping(terms, band, width, np.array(planes), tie_groups))
        if groups.rows == len(sample):
            return plane, rounds, converged
        room = capacity / groups.rows / 3
        if groups.overflowed:
            # Only a better plane allows a narrower band: all the rows give one, if smoothed.
            residuals = sample.y[:, 0] - sample.x @ band.plane[1:] - band.plane[0]
            rounded = loss.rounded(residuals, sample.all_weights, min(share / 4, 0.05))
            smooth = replace(objective, loss=rounded)
            plane = descend(
                reduce, smooth, band.plane, factored=False, caution=0.01, most_steps=4
            ).plane
            band, planes = replace(band, plane=plane), [plane]
            share, tie_groups = min(share / 2, room), max(tie_groups // 4, 1)
            continue
        sums = groups.combined().sums
        means = Rows(sums[:, 1:-1] / sums[:, :1], sums[:, -1:] / sums[:, :1], sums[:, 0])
        plane, converged = best_plane(objective, means, loss.level)
        errors = means.y[:, 0] - means.x @ plane[1:] - plane[0]
        bound = means.all_weights @ (errors * (loss.level - (errors < 0)))
        cost, penalty = reduce(_Costing(terms, objective, plane)).value, objective.penalty(plane)
        if cost + penalty < least:
            best, least = plane, cost + penalty
        if least - bound - penalty <= _TOLERANCE * least + 1e-14 * np.abs(sums[:, -1]).sum():
            return best, rounds, converged
        planes.append(plane)
        if len(sums) < capacity / 4:
            share, tie_groups = 2 * share, 2 * tie_groups
    return best if least < np.inf else plane, _MOST_ROUNDS, False
