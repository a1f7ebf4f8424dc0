"""A Gaussian process as exact fits to overlapping patches of the rows.

The rows are halved along their first principal direction until each cell is small. A cell's patch
is its own rows and the nearest of the rest, so that neighbouring fits agree where they meet. The
coefficients are stored, and a prediction is one kernel sum over its cell's patch.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Indices, Rows
from foldfit.blocks.threads import parallel_map
from foldfit.linear.cholesky import solve_positive
from foldfit.local.points import Points
from foldfit.process.covariance import LANES, add_sums, in_vectors, upper_covariance

_MOST_EXACT = 1280  # points, which then make one patch
# Up to so many points, a patch has so many. The denser they are, the less the far ones add.
_PATCH_SIZES = {30_000: 768, 200_000: 384, np.inf: 192}
_LEAST_OVERLAP = 1.6  # a patch's points over its cell's
_LANDMARKS = 32  # of a cell, by which other points' nearness to it is judged
_CANDIDATES = 32  # the nearest cells, whose points may join a patch


@kernel
def _descend(x: Floats, directions: Floats, cuts: Floats, cells: Indices) -> None:
    for row in range(len(x)):
        node = 0
        while node < len(cuts):
            height = 0.0
            for column in range(x.shape[1]):
                height += x[row, column] * directions[node, column]
            node = 2 * node + 1 + (height > cuts[node])
        cells[row] = node - len(cuts)


@dataclass(frozen=True)
class Patches:
    points: Floats
    exponent: float
    directions: Floats  # of a complete binary tree, whose node n leads to 2n + 1 and 2n + 2
    cuts: Floats
    members: Indices  # cells x the points of their patches
    weights: Floats  # the same shape
    levels: Floats  # by cell

    @cached_property
    def _packed(self) -> dict[int, tuple[Floats, Floats]]:
        return {}

    def _patch(self, cell: int) -> tuple[Floats, Floats]:
        if cell not in self._packed:
            weights = np.pad(self.weights[cell], (0, -self.weights.shape[1] % LANES))
            self._packed[cell] = in_vectors(self.points[self.members[cell]]), weights
        return self._packed[cell]

    def predict(self, x: Floats) -> Floats:
        x, cells = np.ascontiguousarray(x), np.zeros(len(x), np.intp)
        _descend(x, self.directions, self.cuts, cells)
        out, order = self.levels[cells], np.argsort(cells, kind="stable")
        runs = np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)
        for rows in runs if len(x) else []:
            add_sums(x, rows, *self._patch(cells[rows[0]]), self.exponent, out)
        return out


def _halve(x: Floats, depth: int) -> tuple[Floats, Floats, list[Indices]]:
    directions, cuts = np.zeros((2**depth - 1, x.shape[1])), np.zeros(2**depth - 1)
    parts = [np.arange(len(x))]
    for node in range(len(cuts)):
        rows = parts[node]
        some = x[rows[:: 1 + len(rows) // 500]]
        some = some - some.mean(axis=0)
        directions[node] = np.linalg.eigh(some.T @ some)[1][:, -1]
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


def fit_patches(rows: Rows, exponent: float, noises: list[float]) -> list[Patches]:
    """For each variance of a row of weight 1, over that of the signal."""
    points = Points.of(rows, always_merge=True)
    x, y, masses = points.x, points.means[:, 0], points.all_masses
    size = next(size for most, size in _PATCH_SIZES.items() if len(x) <= most)
    size = len(x) if len(x) <= _MOST_EXACT else size
    depth = int(np.ceil(np.log2(len(x) * _LEAST_OVERLAP / size))) if size < len(x) else 0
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
        return members, np.array(found)

    members, solved = map(np.array, zip(*parallel_map(fit, range(len(cells))), strict=True))
    return [
        Patches(x, exponent, directions, cuts, members, own[:, :-1].copy(), own[:, -1].copy())
        for own in solved.transpose(1, 0, 2)
    ]
