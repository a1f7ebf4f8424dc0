"""Gaussian sums over one column in linear time, with a bound on their error.

Cut the line into cells one bandwidth wide. With a point at s and a query at t from a cell's
centre, in bandwidths, the weight is exp(-t^2/2) exp(-s^2/2) sum_k (t s)^k / k!. So a cell's points
act through one polynomial in t (Yang, Duraiswami and Davis's improved fast Gauss transform).
As |s| <= 1/2, stopping at 20 terms errs by at most exp(-t^2/2 + |t|/2) (|t|/2)^20 / 20! < 3e-15
for each unit of mass, and a cell whose centre is 9.5 away weighs under 3e-18. Queries whose
prediction these bounds cannot vouch for are left to the direct sum.
"""

import math

import numpy as np

from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Indices, Mask
from foldfit.blocks.vectors import (
    DOUBLES,
    first_lanes,
    load,
    maximum,
    minimum,
    multiply_add,
    power_of_two,
    store,
    total,
    where,
    zeros,
)

_TERMS, _REACH = 20, 9.5
_ERROR, _FAR_WEIGHT, _EXP_ERROR = 1e-14, 3e-18, 1.2e-10
_LANES = 4 * DOUBLES
_TO_BASE_TWO = -0.5 * math.log2(math.e)
_FACTORIALS = np.array([math.factorial(power) for power in range(_TERMS)], float)


@kernel
def _cell_moments(
    x: Floats,
    values: Floats,
    starts: Indices,
    centres: Floats,
    sharpness: float,
    lanes: Floats,
    out: Floats,
) -> None:
    """out[cell, value, k] is the sum of value exp(-s^2/2) s^k. Arrays are padded by a vector."""
    for cell in range(len(centres)):
        for value in range(len(values)):
            for power in range(len(lanes)):
                store(lanes, power * _LANES, zeros(lanes, _LANES))
            for at in range(starts[cell], starts[cell + 1], _LANES):
                inside = first_lanes(starts[cell + 1] - at)
                s = where(inside, (load(x, at, _LANES) - centres[cell]) * sharpness, 0.0)
                term = where(inside, load(values, value * len(x) + at, _LANES), 0.0)
                term = term * power_of_two(s * s * _TO_BASE_TWO)
                for power in range(len(lanes)):
                    store(lanes, power * _LANES, load(lanes, power * _LANES, _LANES) + term)
                    term = term * s
            for power in range(len(lanes)):
                out[cell, value, power] = total(load(lanes, power * _LANES, _LANES))


@kernel
def _evaluate(
    queries: Floats,
    centres: Floats,
    sharpness: float,
    polynomials: Floats,
    masses: Floats,
    out: Floats,
) -> None:
    """For rising queries, each polynomial's sum over the cells in reach, then those cells' mass."""
    first, count = 0, polynomials.shape[1]
    for at in range(0, len(queries), _LANES):
        while first < len(centres) and (queries[at] - centres[first]) * sharpness > _REACH:
            first += 1
        for cell in range(first, len(centres)):
            if (centres[cell] - queries[at + _LANES - 1]) * sharpness > _REACH:
                break
            t = (load(queries, at, _LANES) - centres[cell]) * sharpness
            t = minimum(maximum(t, -30.0), 30.0)  # no weight is left there, and t^22 stays small
            weight = power_of_two(t * t * _TO_BASE_TWO)
            for which in range(count):
                value = zeros(out, _LANES)
                for power in range(polynomials.shape[2] - 1, -1, -1):
                    value = multiply_add(value, t, polynomials[cell, which, power])
                slot = which * len(queries) + at
                store(out, slot, multiply_add(value, weight, load(out, slot, _LANES)))
            slot = count * len(queries) + at
            store(out, slot, load(out, slot, _LANES) + masses[cell])


def _polynomials(moments: Floats, degree: int) -> Floats:
    """Cells x sums x powers of t: for w v, and with `degree` 1 for w v z and w mass z^2."""

    def series(power_of_s: int, power_of_t: int) -> Floats:
        terms = moments[:, :, power_of_s : power_of_s + _TERMS] / _FACTORIALS
        return np.pad(terms, ((0, 0), (0, 0), (power_of_t, 2 * degree - power_of_t)))

    if degree == 0:
        return series(0, 0)
    squares = series(2, 0) - 2 * series(1, 1) + series(0, 2)  # z = s - t
    return np.concatenate([series(0, 0), series(1, 0) - series(0, 1), squares[:, :1]], axis=1)


class Line:
    """Sorted points, with their masses and then masses x targets, which span -1 to 1."""

    def __init__(self, x: Floats, values: Floats) -> None:
        self.x, self.extent = x, float(x[-1] - x[0])
        self._padded = np.pad(x, (0, _LANES), "edge"), np.pad(values, ((0, 0), (0, _LANES)))

    def pays(self, bandwidth: float, queries: int) -> bool:
        cells = self.extent / bandwidth
        resolved = bandwidth > 1e-13 * np.abs(self.x[[0, -1]]).max()
        return bool(cells < len(self.x) / 16 and queries >= 128 and resolved)

    def predict(
        self,
        queries: Floats,
        bandwidth: float,
        degree: int,
        removed: Floats | None,
        tolerance: float,
    ) -> tuple[Floats, Mask]:
        """Targets x rising queries, and which are within `tolerance`.

        `removed` holds values, at each query's own position, to leave out.
        """
        x, values = self._padded
        edges = self.x[0] + bandwidth * np.arange(int(self.extent / bandwidth) + 1)
        starts = np.unique(np.append(np.searchsorted(self.x, edges), len(self.x)))
        centres = (self.x[starts[:-1]] + self.x[starts[1:] - 1]) / 2
        powers = _TERMS + 2 * degree
        moments = np.empty((len(centres), len(values), powers))
        _cell_moments(
            x, values, starts, centres, 1 / bandwidth, np.empty((powers, _LANES)), moments
        )
        polynomials, masses = _polynomials(moments, degree), np.add.reduceat(values[0], starts[:-1])
        padded = np.pad(queries, (0, -len(queries) % _LANES), "edge")
        sums = np.zeros((polynomials.shape[1] + 1, len(padded)))
        _evaluate(padded, centres, 1 / bandwidth, polynomials, masses, sums)

        sums, count = sums[:, : len(queries)], len(values)
        error = _ERROR * sums[-1] + _FAR_WEIGHT * masses.sum()
        if removed is not None:
            sums[:count] -= removed
            error += _EXP_ERROR * removed[0]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            mean = sums[1:count] / sums[0]
            if degree == 0:
                return mean, 2 * error < tolerance * sums[0]
            centre = sums[count] / sums[0]
            variance = sums[2 * count] / sums[0] - centre**2
            slope = (sums[count + 1 : 2 * count] / sums[0] - centre * mean) / variance
            farthest = np.minimum(np.abs(queries - self.x[0]) + self.extent, _REACH * bandwidth)
            size = farthest / bandwidth + np.abs(centre)
            # The first-order effect of an error in each sum on mean - centre * slope.
            steepest = np.abs(slope).max(axis=0)
            growth = (2 + steepest * size) * (1 + np.abs(centre) * size / variance)
            trusted = (2 * error * growth < tolerance * sums[0]) & (
                variance * sums[0] > 1e4 * error
            )
            return mean - centre * slope, trusted & (sums[0] > 0)
