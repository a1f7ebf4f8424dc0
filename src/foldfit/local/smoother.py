"""Kernel regression, local constant or local linear, for many bandwidths at once."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Indices, Matrix, Rows
from foldfit.blocks.spread import column_spread
from foldfit.blocks.threads import parallel_map, spans
from foldfit.blocks.vectors import DOUBLES, WIDE, aligned
from foldfit.errors import InputError, check_choice, warn
from foldfit.local import sums
from foldfit.local.expansion import Line
from foldfit.local.knn import Neighbourhood, Voting
from foldfit.local.planes import Moments, least_squares_plane
from foldfit.local.points import NOTHING_LEFT_OUT, LeftOut, Points
from foldfit.local.tree import Tree, build_tree, new_trail, spatial_order

Kernel = str | Callable[[Floats], Any]
_TOLERANCE = 4e-9  # of the targets' standard deviation, for all that is pruned or expanded
_EPSILON = 2.0**-53
_FAINTEST = 1e-24  # a direction with less than this share of the usual variance is not spanned


def check_kernel(kernel: Kernel, degree: int) -> None:
    check_choice("degree", degree, (0, 1))
    if not callable(kernel):
        check_choice("kernel", kernel, sums.KERNELS)


class Smoother:
    """Training rows, laid out for bandwidths that are multiples of `widths`.

    It keeps `rows`, which must not change afterwards. Inside, targets span -1 to 1.
    """

    def __init__(
        self,
        rows: Rows,
        widths: Floats,
        kernel: Kernel = "gaussian",
        degree: int = 0,
        *,
        points: Points | None = None,
    ) -> None:
        self.rows, self.widths, self.kernel, self.degree = rows, widths, kernel, degree
        self.points = points = points or Points.of(rows)
        self._middle, spread = column_spread(points.x)
        self._unit = max(float((spread / widths).max()), 1e-150)
        self._stretch = 1 / (widths * self._unit)
        self._variance = (spread * self._stretch) ** 2
        self._frame = (points.x - self._middle) * self._stretch
        self._radius = float(np.einsum("pc,pc->p", self._frame, self._frame).max())
        self._layouts: dict[bool, tuple[Tree, Floats, Indices, Floats]] = {}
        low, high = rows.y.min(axis=0), rows.y.max(axis=0)
        self._level, self._size = (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)
        self._tolerance = _TOLERANCE * float(
            np.min(rows.y.std(axis=0) / self._size + (high == low))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # The layout depends on the processor, so it is rebuilt.
        return Smoother, (self.rows, self.widths, self.kernel, self.degree)

    def _values(self, masses: Floats, means: Floats) -> Floats:
        return np.vstack([masses, masses * ((means - self._level) / self._size).T])

    def _layout(self, framed: bool) -> tuple[Tree, Floats, Indices, Floats]:
        """The tree, the points' values laid out like its leaves, their places, and their norms.

        Differences of the raw columns are exact. Products need the centred and scaled frame.
        """
        if framed in self._layouts:
            return self._layouts[framed]
        x = self.points.x
        order = spatial_order(self._frame.astype(np.float32))
        tree = build_tree(self._frame if framed else x, order)
        values = self._values(self.points.all_masses[order], self.points.means[order])
        packed = aligned((len(tree.leaves), len(values), WIDE))
        values = np.pad(values, ((0, 0), (0, -len(x) % WIDE)))
        packed[:] = values.reshape(len(values), -1, WIDE).swapaxes(0, 1)
        places = np.empty(len(x), np.intp)
        places[order] = np.arange(len(x))
        norms = aligned((len(packed) * framed, WIDE))
        if framed:
            norms[:] = np.einsum("lcw,lcw->lw", tree.leaves, tree.leaves) / -2
        return self._layouts.setdefault(framed, (tree, packed, places, norms))

    @cached_property
    def _line(self) -> Line:
        order = np.argsort(self.points.x[:, 0])
        values = self._values(self.points.all_masses[order], self.points.means[order])
        return Line(self.points.x[order, 0], values)

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        frame = np.zeros_like(self._stretch), self._stretch
        return Neighbourhood(self.rows, Voting(), frame, always_merge=True)

    def _reach(self) -> float:
        """The r^2 past the nearest point's where all the mass could not move the answer."""
        if self.kernel != "gaussian":
            return 1 + 1e-9
        weights = self.rows.all_weights
        ratio = np.log(weights.sum()) - np.log(weights.min())
        return float(2 * (ratio - np.log(self._tolerance / 2 * _FAINTEST**self.degree)))

    def weighted_sums(
        self,
        queries: Floats,
        factors: Floats,
        mode: int,
        left: LeftOut,
        consume: Callable[[Indices, Floats, Floats, Floats], None],
    ) -> None:
        """Call `consume(queries, sums, origins, nearest)` for batches, from several threads."""
        assert isinstance(self.kernel, str)
        sharpness = np.clip(self._unit / factors, 1e-140, 1e140) ** 2
        # Up to this squared length, products get an exponent right to a tenth of the tolerance.
        safe = self._tolerance / (10 * _EPSILON * (queries.shape[1] + 4) * sharpness[0])
        framed = self.kernel == "gaussian" and mode == sums.AVERAGE and self._radius < safe
        tree, values, places, norms = self._layout(framed)
        stretch = np.ones_like(self._stretch) if framed else self._stretch
        job = sums.Job(
            stretch, sharpness, self._reach(), sums.KERNELS.index(self.kernel), mode, norms
        )
        shape = len(factors), sums.sum_count(mode, queries.shape[1], values.shape[1]), DOUBLES
        frame = (queries - self._middle) * self._stretch
        # Much farther out, rounding would make all points equally near.
        excess = np.abs(frame).max(axis=1, keepdims=True) / (1e7 * max(1, sharpness[-1] ** -0.5))
        if self.kernel == "gaussian" and (excess > 1).any():
            drawn_in = self._middle + (queries - self._middle) / np.maximum(excess, 1)
            queries = np.where(excess > 1, drawn_in, queries)
        if framed:
            queries = frame / np.maximum(excess, 1)
        order = spatial_order(np.clip(frame, -1e15, 1e15).astype(np.float32), 16).astype(np.intp)
        together = int(np.clip(2048 // math.prod(shape), 4, 32))

        def sum_batch(span: slice) -> None:
            chosen = order[span]
            batch, own = queries[chosen], left.take(chosen)
            nearest, anchors = np.full(len(batch), 1e300), np.zeros(len(batch), np.intp)
            skipped = places[own.point] if len(own.point) else anchors - 1
            if len(own.point):
                nearest[own.rows > 0], anchors[:] = 0.0, skipped
            if self.kernel == "gaussian" or mode == sums.PLANE:
                trail = new_trail(tree)
                sums.find_nearest(tree, batch, stretch, skipped, *trail, nearest, anchors)
            if self.kernel != "gaussian":
                nearest[:] = 0.0
            origins = self.points.x[tree.order[anchors]] if mode == sums.PLANE else batch
            lengths = np.einsum("qc,qc->q", batch, batch)
            shifts = np.where(framed & (lengths < safe), lengths - nearest, np.nan)
            lanes = aligned((len(batch), *shape))
            sums.add_sums(
                tree,
                values,
                job,
                batch,
                origins,
                nearest,
                shifts,
                skipped,
                aligned((together, WIDE)),
                aligned((batch.shape[1], WIDE)),
                lanes,
            )
            totals = lanes @ np.ones(DOUBLES)
            if len(own.point):
                totals[:, :, : values.shape[1]] += self._values(own.mass, own.mean).T[:, None]
            consume(chosen, totals, origins, nearest)

        size = min(
            2**19 // math.prod(shape), max(len(queries) // 8, 2**20 // tree.leaves.size), 4096
        )
        parallel_map(sum_batch, spans(len(queries), size + together))

    def _plane(self, moments: Moments, factor: float) -> Floats:
        usual = np.minimum(self._variance, min(factor / self._unit, 1e100) ** 2)
        return least_squares_plane(moments, _FAINTEST * usual)

    def _direct(self, queries: Floats, factors: Floats, left: LeftOut) -> Floats:
        """Factors x queries x targets, with NaN where no point is in reach."""
        count = 1 + len(self._level)
        out = np.empty((len(factors), len(queries), count - 1))

        def consume(chosen: Indices, totals: Floats, origins: Floats, _: Floats) -> None:
            for setting, total in enumerate(totals.swapaxes(0, 1)):
                reached = total[:, :1] > 0
                total = total / np.where(reached, total[:, :1], 1.0)
                value = total[:, 1:count]
                if self.degree:
                    moments = _unpack(total, count, (origins - queries[chosen]) * self._stretch)
                    value = self._plane(moments, factors[setting])
                out[setting, chosen] = np.where(reached, value, np.nan)

        self.weighted_sums(queries, factors, sums.PLANE * self.degree, left, consume)
        return out

    def _expanded(self, queries: Floats, factors: Floats, left: LeftOut) -> Floats:
        order = np.argsort(queries[:, 0])
        queries, left, removed = queries[order], left.take(order), None
        if len(left.point):
            whole = self._values(self.points.all_masses[left.point], self.points.means[left.point])
            removed = whole - self._values(left.mass, left.mean)
        line, out = self._line, np.empty((len(factors), len(queries), len(self._level)))

        def predict_one(setting: int) -> None:
            bandwidth = float(self.widths[0] * factors[setting])
            values, doubtful = np.empty((len(self._level), len(queries))), np.arange(len(queries))
            if line.pays(bandwidth, len(queries)):
                values, trusted = line.predict(
                    queries[:, 0], bandwidth, self.degree, removed, self._tolerance
                )
                doubtful = np.flatnonzero(~trusted)
            if len(doubtful):
                direct = self._direct(queries[doubtful], factors[[setting]], left.take(doubtful))
                values[:, doubtful] = direct[0].T
            out[setting, order] = values.T

        parallel_map(predict_one, range(len(factors)))
        return out

    def _by_function(self, queries: Floats, factors: Floats, left: LeftOut) -> Floats:
        points = self.points
        out = np.empty((len(factors), len(queries), len(self._level)))
        for span in spans(len(queries), 2**18 // points.x.size):
            positions = (points.x - queries[span, None]) * self._stretch
            distances = np.sqrt(np.einsum("qpc,qpc->qp", positions, positions)) * self._unit
            masses = np.tile(points.all_masses, (len(distances), 1))
            y = np.tile(points.means, (len(distances), 1, 1))
            if len((own := left.take(span)).point):
                masses[np.arange(len(y)), own.point] = own.mass
                y[np.arange(len(y)), own.point] = own.mean
            y = (y - self._level) / self._size
            for setting, factor in enumerate(factors):
                weights = _call_kernel(self.kernel, distances / factor) * masses
                reached = weights.sum(axis=1, keepdims=True) > 0
                weights = np.where(reached, weights, 1.0)
                moments = Moments.of(weights, positions if self.degree else positions[:, :, :0], y)
                value = self._plane(moments, factor) if self.degree else moments.mean
                out[setting, span] = np.where(reached, value, np.nan)
        return out

    def predict(
        self,
        x: Matrix,
        factors: Sequence[float] | Floats = (1.0,),
        left: LeftOut = NOTHING_LEFT_OUT,
        *,
        quiet: bool = False,
    ) -> Floats:
        """Factors x queries x targets, for bandwidths of `widths` times each rising factor."""
        queries, rising = np.ascontiguousarray(x, np.float64), np.array(factors, np.float64)
        one_column = self.kernel == "gaussian" and queries.shape[1] == 1
        if callable(self.kernel):
            out = self._by_function(queries, rising, left)
        elif one_column and len(queries) * len(self.points.x) > 2**24:
            out = self._expanded(queries, rising, left)
        else:
            out = self._direct(queries, rising, left)
        out *= self._size
        out += self._level
        unreached = np.isnan(out[:, :, 0])
        if len(stranded := np.flatnonzero(unreached.any(axis=0))):
            nearest = self._neighbourhood.predict(queries[stranded], [1], left.take(stranded))
            out[:, stranded] = np.where(unreached[:, stranded, None], nearest, out[:, stranded])
            if not quiet:
                warn(
                    f"{len(stranded):,} of {len(queries):,} rows have no training row within the "
                    "kernel's reach, and got the nearest rows' value. Use a wider bandwidth."
                )
        return out

    def log_mass_and_average(self, queries: Floats) -> tuple[Floats, Floats]:
        """The Gaussian summary that merges with those of other rows: log total weight, and mean."""
        log_mass, average = np.empty(len(queries)), np.empty((len(queries), len(self._level)))

        def consume(chosen: Indices, found: Floats, _: Floats, nearest: Floats) -> None:
            log_mass[chosen] = np.log(found[:, 0, 0]) - nearest * self._unit**2 / 2
            average[chosen] = found[:, 0, 1:] / found[:, 0, :1]

        self.weighted_sums(queries, np.ones(1), sums.AVERAGE, NOTHING_LEFT_OUT, consume)
        return log_mass, average * self._size + self._level

    def average_with_gradient(self, queries: Floats, left: LeftOut) -> tuple[Floats, Floats]:
        """Gaussian averages, and their derivatives by log bandwidth: queries x columns x targets.

        The derivative for column j is sum(w z_j^2 (y - average)) / sum(w), with z in bandwidths.
        """
        count = 1 + len(self._level)
        totals = np.empty((len(queries), 1 + queries.shape[1], count))

        def consume(chosen: Indices, found: Floats, *_: Floats) -> None:
            totals[chosen] = found.reshape(len(chosen), -1, count) / found[:, :, :1]

        self.weighted_sums(queries, np.ones(1), sums.GRADIENT, left, consume)
        average = totals[:, :1, 1:]
        slopes = (totals[:, 1:, 1:] - totals[:, 1:, :1] * average) * self._unit**2
        return average[:, 0] * self._size + self._level, slopes * self._size


def _unpack(means: Floats, count: int, origins: Floats) -> Moments:
    """Central moments from the weighted means of `sums.PLANE`, taken about `origins`."""
    columns = origins.shape[1]
    firsts = count + np.arange(columns) * count + np.arange(columns).cumsum()
    later, earlier = (
        np.maximum.outer(*[np.arange(columns)] * 2),
        np.minimum.outer(*[np.arange(columns)] * 2),
    )
    offset, mean = means[:, firsts], means[:, 1:count]
    covariance = means[:, firsts[later] + count + earlier] - offset[:, :, None] * offset[:, None]
    cross = means[:, firsts[:, None] + np.arange(1, count)] - offset[:, :, None] * mean[:, None]
    return Moments(origins + offset, mean, covariance, cross)


def _call_kernel(kernel: Any, distances: Floats) -> Floats:
    weights = np.asarray(kernel(distances), np.float64)
    if weights.shape != distances.shape or not np.all((weights >= 0) & np.isfinite(weights)):
        raise InputError(
            "A kernel function must turn an array of distances into an array of the same shape, "
            "with finite weights of at least 0."
        )
    return weights


class KernelPath(Path):
    """Settings run over bandwidths of `widths` times each of the rising `factors`."""

    def __init__(
        self, widths: Floats, factors: Sequence[float], kernel: Kernel = "gaussian", degree: int = 0
    ) -> None:
        self.widths, self.factors, self.kernel, self.degree = widths, factors, kernel, degree

    def predict(self, train: Rows, x: Matrix) -> Floats:
        smoother = Smoother(train, self.widths, self.kernel, self.degree)
        return smoother.predict(x, self.factors, quiet=True)

    def leave_one_out(self, rows: Rows) -> Floats:
        points = Points.of(rows, always_merge=True)
        smoother = Smoother(rows, self.widths, self.kernel, self.degree, points=points)
        left = points.without(rows, np.arange(len(rows)), None)
        return smoother.predict(rows.x, self.factors, left, quiet=True)
