"""A radial fit to each query's own neighbours, for every k from one factorisation.

With K the kernel exp(-r^exponent) among the neighbours plus noise on its diagonal, t its values at
the query and K = U'U, the prediction is t' K^-1 y = (U^-T t) . (U^-T y).
U's leading block is the
factor for fewer neighbours, so the partial sums of that product are the predictions for each k.
Unlike an average, it discounts neighbours that crowd together, and tends to 0 far from all.
"""

import numpy as np

from foldfit.bases.radial import decay
from foldfit.blocks.kernels import frozen, kernel
from foldfit.blocks.rows import Floats
from foldfit.blocks.vectors import aligned, load, log_two, maximum, multiply_add, store, zeros
from foldfit.local.neighbours import Index, Neighbours
from foldfit.local.points import Points

_LANES = 64
_QUERY, _TARGET = _LANES - 2, _LANES - 1  # which carry t and y through the factorisation


@kernel
def _krige(
    lists: Neighbours,
    x: Floats,
    means: Floats,
    noises: Floats,
    exponent: float,
    queries: Floats,
    near: Floats,
    upper: Floats,
    out: Floats,
) -> None:
    points, distances = lists.points, lists.distances
    for number in range(len(lists.queries)):
        query, start, end = lists.queries[number], lists.bounds[number, 0], lists.bounds[number, 1]
        for at in range(start + 1, end):  # ties go by point, whichever search found them
            while at > start and distances[at - 1] == distances[at] and points[at - 1] > points[at]:
                points[at - 1], points[at] = points[at], points[at - 1]
                at -= 1
        count = min(end - start, out.shape[1])
        for column in range(x.shape[1]):
            for i in range(count):
                near[column, i] = x[points[start + i], column]
            near[column, _QUERY] = queries[query, column]
        prediction = 0.0
        for i in range(out.shape[1]):
            if i < count:
                squared = zeros(near, _LANES)
                for column in range(x.shape[1]):
                    gap = load(near, column * _LANES, _LANES) - near[column, i]
                    squared = multiply_add(gap, gap, squared)
                store(upper, i * _LANES, decay(log_two(maximum(squared, 1e-40)), exponent)[1])
                upper[i, i] += noises[points[start + i]]
                upper[i, _TARGET] = means[points[start + i], 0]
                row = load(upper, i * _LANES, _LANES)
                for j in range(i):
                    row = multiply_add(load(upper, j * _LANES, _LANES), -upper[j, i], row)
                store(upper, i * _LANES, row)
                store(upper, i * _LANES, row * (1 / np.sqrt(max(upper[i, i], 1e-9))))
                prediction += upper[i, _QUERY] * upper[i, _TARGET]
            out[query, i] = prediction


class Kriging:
    """`noise` is the variance of a row of weight 1, as a share of the signal's."""

    def __init__(self, points: Points, noise: float, exponent: float) -> None:
        self._exponent = exponent
        self._points, self._noises = points, noise / points.all_masses + 1e-8
        self._index = Index(points.x, np.ones(points.x.shape[1]))

    def predict(self, queries: Floats, k: int) -> Floats:
        """Queries x 1..k neighbours (at most 60), for the first target."""
        queries, out = np.ascontiguousarray(queries, np.float64), np.empty((len(queries), k))
        x, means = frozen(self._points.x), frozen(self._points.means)

        def consume(lists: Neighbours) -> None:
            work = aligned((x.shape[1], _LANES)), aligned((k, _LANES))
            _krige(lists, x, means, self._noises, self._exponent, frozen(queries), *work, out)

        self._index.search(queries, k, consume)
        return out
