"""A Gaussian process as exact fits to overlapping patches of the rows.

The rows are halved along their first principal direction until each cell is small. A cell's patch
is its own rows and the nearest of the rest, so that neighbouring fits agree where they meet. The
coefficients are stored, and a prediction is one kernel sum over its cell's patch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Indices, Rows
from foldfit.blocks.threads import parallel_map, spans
from foldfit.blocks.vectors import aligned
from foldfit.linear.cholesky import solve_positive
from foldfit.local.points import Points
from foldfit.process.covariance import LANES, add_sums, upper_covariance

_FAINT_NOISE = 1e-3  # of the signal's variance. Below it, far points still add precision.
_MANY_POINTS = 50_000
_BATCH, _ROWS_FOR_A_CELL, _DESCENDING = 4096, 50, 64
_LANDMARKS = 32  # of a cell, by which other points' nearness to it is judged
_CANDIDATES = 32  # the nearest cells, whose points may join a patch


@kernel
def _descend(x: Floats, directions: Floats, cuts: Floats, cells: Indices) -> None:
    """`cells` start as zeros. A few rows go down level by level, so that their sums overlap."""
    for first in range(0, len(x), _DESCENDING):
        while cells[first] < len(cuts):
            for row in range(first, min(first + _DESCENDING, len(x))):
                node, height = cells[row], 0.0
                point, direction = x[row], directions[node]
                for column in range(len(point)):
                    height += point[column] * direction[column]
                cells[row] = 2 * node + 1 + (height > cuts[node])
    for row in range(len(x)):
        cells[row] -= len(cuts)


@dataclass(frozen=True)
class Patches:
    points: Floats
    exponent: float
    directions: Floats  # of a complete binary tree, whose node n leads to 2n + 1 and 2n + 2
    cuts: Floats
    members: Any  # cells x the points of their patches
    weights: Floats  # the same shape
    levels: Floats  # by cell

    def _predict_batch(self, x: Floats) -> Floats:
        x, cells = np.ascontiguousarray(x), np.zeros(len(x), np.intp)
        _descend(x, self.directions, self.cuts, cells)
        short = cells.astype(np.min_scalar_type(len(self.cuts)))  # which sort far faster
        out, order = self.levels[cells], np.argsort(short, kind="stable")
        packed = aligned((-(-self.members.shape[1] // LANES), x.shape[1] + 1, LANES))
        patches = self.points, self.members, self.weights
        add_sums(x, order, cells, patches, self.exponent, packed, out)
        return out

    def predict(self, x: Floats) -> Floats:
        """A batch has enough rows in each cell to be worth gathering its patch."""
        batches = spans(len(x), max(_BATCH, _ROWS_FOR_A_CELL * len(self.levels)))
        return np.concatenate(parallel_map(self._predict_batch, (x[own] for own in batches)))


def _halve(x: Floats, depth: int) -> tuple[Floats, Floats, list[Indices]]:
    directions, cuts = np.zeros((2**depth - 1, x.shape[1])), np.zeros(2**depth - 1)
    parts = [np.arange(len(x))]
    for node in range(len(cuts)):
        rows = parts[node]
        some = x[rows[:: 1 + len(rows) // 500]]
        some = some - some.mean(axis=0)
        direction = np.linalg.eigh(some.T @ some)[1][:, -1]
        directions[node] = direction * np.copysign(1, np.sum((some @ direction) ** 3))  # one sign
        heights, half = x[rows] @ directions[node], len(rows) // 2
        order = np.argpartition(heights, [half - 1, half])
        cuts[node] = heights[order[half - 1 : half + 1]].mean()
        parts += [np.sort(rows[order[:half]]), np.sort(rows[order[half:]])]
    return directions, cuts, parts[len(cuts) :]


def _patch_of(x: Floats, cells: list[Indices], middles: Floats, cell: int, size: int) -> Indices:
    if len(own := cells[cell]) == size:
        return own
    gaps = np.square(middles - middles[cell]).sum(axis=1)
    gaps[cell] = np.inf
    nearest = np.argsort(gaps, kind="stable")[: min(_CANDIDATES, len(cells) - 1)]
    others = np.concatenate([cells[number] for number in nearest])
    marks, near = x[own[:: -(-len(own) // _LANDMARKS)]] - middles[cell], x[others] - middles[cell]
    gaps = (np.square(marks).sum(axis=1)[:, None] - 2 * marks @ near.T).min(axis=0)
    gaps += np.einsum("ij,ij->i", near, near)
    return np.concatenate([own, others[np.argpartition(gaps, size - len(own))[: size - len(own)]]])


def _sizes(points: int, noise: float) -> tuple[int, float]:
    """A patch's points, and the least multiple of its cell's that they are."""
    if points > _MANY_POINTS:
        return 256, 1.6
    size, overlap = (768, 1.6) if noise < _FAINT_NOISE else (256, 3.0)
    return (points if points < 1.5 * size else size), overlap


def fit_patches(rows: Rows, exponent: float, noises: list[float]) -> list[Patches]:
    """For each variance of a row of weight 1, over that of the signal."""
    points = Points.of(rows, always_merge=True)
    x, y, masses = points.x, points.means[:, 0], points.all_masses
    size, overlap = _sizes(len(x), float(np.median(noises) / rows.all_weights.mean()))
    depth = int(np.ceil(np.log2(len(x) * overlap / size))) if size < len(x) else 0
    directions, cuts, cells = _halve(x, depth)
    middles, mean = np.array([x[own].mean(axis=0) for own in cells]), masses @ y / masses.sum()

    def fit(cell: int) -> tuple[Indices, Floats]:
        members = _patch_of(x, cells, middles, cell, size)
        covariance = upper_covariance(x[members], exponent)
        both, found = np.column_stack([y[members] - mean, np.ones(size)]), []
        for noise in noises:
            of_y, of_one = solve_positive(covariance, noise / masses[members], both).T
            level = of_y.sum() / (of_one.sum() + 1)  # whose prior is as wide as the signal
            found.append(np.append(of_y - level * of_one, mean + level))
        return members.astype(np.int32), np.array(found)

    members, solved = map(np.array, zip(*parallel_map(fit, range(len(cells))), strict=True))
    return [
        Patches(
            x.copy(), exponent, directions, cuts, members, own[:, :-1].copy(), own[:, -1].copy()
        )
        for own in solved.transpose(1, 0, 2)
    ]
