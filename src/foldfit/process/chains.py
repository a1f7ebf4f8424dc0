"""Gaussian processes along one coordinate, in time proportional to their points.

Points are sorted by group and then by position, and groups are independent. The covariance at a
distance h is sum_j c_j exp(-h / l_j). Such a matrix is semiseparable: its factors L D L' are held
in a few numbers for each point (Foreman-Mackey, Agol, Ambikasaran and Angus, 2017). This is the
arithmetic of a Kalman filter, and gaps, ties and uneven steps need no special case.
"""

from dataclasses import dataclass

import numpy as np

from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Indices


@dataclass(frozen=True)
class Exponentials:
    """A covariance. An infinite length gives a constant."""

    sizes: Floats
    lengths: Floats

    def at(self, distances: Floats) -> Floats:
        parts = zip(self.sizes, self.lengths, strict=True)
        return np.asarray(sum(size * np.exp(distances / -length) for size, length in parts))

    def decays(self, groups: Indices, positions: Floats) -> Floats:
        """Points x exponentials: what is left of each since the point before."""
        gaps = np.maximum(np.diff(positions, prepend=positions[0]), 0)
        decays = np.outer(gaps, -1 / self.lengths)
        np.exp(decays, out=decays)
        decays[np.diff(groups, prepend=-1) != 0] = 0
        return decays


@kernel
def _factorise(sizes: Floats, decays: Floats, pivots: Floats, gains: Floats, known: Floats) -> None:
    """`pivots` come in as the noise. `known` is the covariance that earlier points explain."""
    count = len(sizes)
    for n in range(len(pivots)):
        before = max(n - 1, 0)
        pivot = pivots[n]
        for j in range(count):
            left = 1.0
            for k in range(count):
                grown = known[j, k] + pivots[before] * gains[before, j] * gains[before, k]
                known[j, k] = grown * decays[n, j] * decays[n, k]
                left -= known[j, k] * sizes[k]
            gains[n, j] = left
            pivot += sizes[j] * left
        pivots[n] = max(pivot, pivots[n])  # which only rounding could break
        for j in range(count):
            gains[n, j] /= pivots[n]


@kernel
def _forward(sizes: Floats, decays: Floats, gains: Floats, values: Floats, state: Floats) -> None:
    for n in range(len(values)):
        value = values[n]
        for j in range(len(sizes)):
            state[j] *= decays[n, j]
            value -= sizes[j] * state[j]
        values[n] = value
        for j in range(len(sizes)):
            state[j] += gains[n, j] * value


@kernel
def _backward(sizes: Floats, decays: Floats, gains: Floats, values: Floats, state: Floats) -> None:
    for n in range(len(values) - 1, -1, -1):
        value = values[n]
        for j in range(len(sizes)):
            value -= gains[n, j] * state[j]
        values[n] = value
        for j in range(len(sizes)):
            state[j] = (state[j] + sizes[j] * value) * decays[n, j]


@kernel
def _accumulate(decays: Floats, weights: Floats, earlier: Floats, later: Floats) -> None:
    last = len(weights) - 1
    for n in range(last + 1):
        for j in range(decays.shape[1]):
            earlier[n, j] = weights[n] + (decays[n, j] * earlier[n - 1, j] if n else 0.0)
            m = last - n
            later[m, j] = weights[m] + (decays[m + 1, j] * later[m + 1, j] if n else 0.0)


def running_sums(decays: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """At each point, the decayed weights of its group up to it, and from it on."""
    earlier, later = np.empty_like(decays), np.empty_like(decays)
    _accumulate(decays, np.array(weights), earlier, later)
    return earlier, later


class Chain:
    """The covariance of some points, with their noise, factorised."""

    def __init__(
        self, covariance: Exponentials, groups: Indices, positions: Floats, noise: Floats
    ) -> None:
        self._sizes, self._decays = covariance.sizes, covariance.decays(groups, positions)
        self._gains, count = np.zeros_like(self._decays), len(self._sizes)
        self.variances = noise.copy()  # of each point, given the earlier ones
        _factorise(self._sizes, self._decays, self.variances, self._gains, np.zeros((count, count)))

    def innovations(self, values: Floats) -> Floats:
        """Each value less its forecast from the earlier ones."""
        found = values.copy()
        _forward(self._sizes, self._decays, self._gains, found, np.zeros(len(self._sizes)))
        return found

    def solve(self, values: Floats) -> Floats:
        found = self.innovations(values) / self.variances
        _backward(self._sizes, self._decays, self._gains, found, np.zeros(len(self._sizes)))
        return found
