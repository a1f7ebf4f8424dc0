"""What k-NN learns from the rows: the columns' scales, and k."""

from collections.abc import Callable, Sequence

import numpy as np

from foldfit.blocks.copies import copy_groups, sample_labelled
from foldfit.blocks.kernels import frozen, kernel
from foldfit.blocks.paths import Path, squared_error
from foldfit.blocks.rows import Floats, Matrix, Rows
from foldfit.blocks.spread import column_spread
from foldfit.errors import InputError, check_choice
from foldfit.local.bandwidth import learn_scales
from foldfit.local.knn import Neighbourhood, Voting
from foldfit.local.neighbours import TIE, Neighbours

_SPARE = 6  # neighbours
_LEAST_LEFT = 1e-3  # of a variance or the weight, below which subtracting a row cancels digits


def learn_frame(rows: Rows, voting: Voting) -> tuple[Floats, Floats]:
    """The columns' origin and their scales."""
    columns, scale = rows.x.shape[1], voting.scale
    if isinstance(scale, str):
        check_choice("scale", scale, ("standard", "learned", None))
        mean, spread = column_spread(rows.x, rows.weights)
        return mean, 1 / spread if scale == "standard" else learn_scales(rows, spread)
    scales = np.ones(columns) if scale is None else np.asarray(scale)
    usable = scales.dtype.kind in "fiu" and np.isfinite(scales).all() and (scales >= 0).all()
    if scales.shape != (columns,) or not usable:
        raise InputError(
            f"scale must be 'standard', 'learned', None or {columns} factors of at least 0, "
            f"one per column, not {scale!r}."
        )
    return np.zeros(columns), scales.astype(np.float64)


@kernel
def _remeasure(
    lists: Neighbours, points: Floats, queries: Floats, scales: Floats, manhattan: bool
) -> None:
    """Measure each list by its own query's scales, and put it back in order."""
    for number, query in enumerate(lists.queries):
        start = lists.bounds[number, 0]
        for at in range(start, lists.bounds[number, 1]):
            point, distance = lists.points[at], 0.0
            for column in range(points.shape[1]):
                gap = (points[point, column] - queries[query, column]) * scales[query, column]
                distance += abs(gap) if manhattan else gap * gap
            distance, place = distance if manhattan else np.sqrt(distance), at
            while place > start and lists.distances[place - 1] > distance:
                lists.points[place] = lists.points[place - 1]
                lists.distances[place] = lists.distances[place - 1]
                place -= 1
            lists.points[place], lists.distances[place] = point, distance


class _Restandardised(Neighbourhood):
    """Leaves out every row, with the columns standardised by the other rows alone.

    Without a row of weight share s and standard score z, a column's variance is multiplied by
    (1 - s z^2 / (1 - s)) / (1 - s). That moves distances so little that a few spare neighbours
    under the common scales hold the true ones. Rows for which that is not proven are `doubtful`.
    """

    def __init__(self, rows: Rows, voting: Voting) -> None:
        super().__init__(rows, voting, learn_frame(rows, voting), always_merge=True)
        share = (rows.all_weights / rows.all_weights.sum())[:, None]
        rest = np.maximum(1 - share, _LEAST_LEFT)
        left = 1 - share * np.square((rows.x - self.origin) * self.scales) / rest
        self.doubtful = np.minimum(left, rest).min(axis=1) <= _LEAST_LEFT
        stretches = np.sqrt(rest / np.maximum(left, _LEAST_LEFT))
        self._least_stretch = stretches.min(axis=1)
        self._own_scales = np.ascontiguousarray(stretches * self.scales)

    def _search(self, queries: Floats, k: int, consume: Callable[[Neighbours], None]) -> None:
        points, manhattan = frozen(self._points.x), self.voting.metric == "manhattan"

        def remeasured(lists: Neighbours) -> None:
            starts, ends = lists.bounds.T
            unlisted = lists.distances[ends - 1] * self._least_stretch[lists.queries]
            _remeasure(lists, points, frozen(queries), self._own_scales, manhattan)
            reach = lists.distances[np.minimum(starts + k, ends) - 1] * (1 + 2 * TIE)
            self.doubtful[lists.queries] |= (reach >= unlisted) & (ends - starts < len(points))
            consume(lists)

        super()._search(queries, k + _SPARE + k // 8, remeasured)


class KNNPath(Path):
    """Settings run over the rising `ks`."""

    def __init__(self, ks: Sequence[int], voting: Voting) -> None:
        self.ks, self.voting = ks, voting

    def predict(self, train: Rows, x: Matrix) -> Floats:
        return Neighbourhood(train, self.voting, learn_frame(train, self.voting)).predict(
            x, self.ks
        )

    def leave_one_out(self, rows: Rows) -> Floats:
        voting, everyone = self.voting, np.arange(len(rows))
        if not isinstance(voting.scale, str):
            fixed = Neighbourhood(rows, voting, learn_frame(rows, voting), always_merge=True)
            return fixed.leave_out(everyone, None, self.ks)
        if voting.scale != "standard" or voting.degree or voting.metric == "cosine":
            return super().leave_one_out(rows)
        restandardised = _Restandardised(rows, voting)
        predictions = restandardised.leave_out(everyone, None, self.ks)
        self.refit_without_each(rows, np.flatnonzero(restandardised.doubtful), predictions)
        return predictions


def k_range(rows: int, most: int = 200) -> list[int]:
    """Every k up to 30, then steps of about a seventh, below `rows`."""
    ks = [*range(1, 30), *np.geomspace(30, most, 1 + round(7 * np.log(most / 30))).round()]
    return [int(k) for k in ks if k < max(rows, 2)]


def choose_k(rows: Rows, voting: Voting, frame: tuple[Floats, Floats]) -> int:
    """The k of least leave-one-out error, judged on at most 20,000 rows."""
    groups, firsts = copy_groups(rows.x, rows.y)
    if len(firsts) < 2:
        return 1
    neighbourhood = Neighbourhood(rows, voting, frame, always_merge=True)
    chosen = sample_labelled(rows, 4000 if voting.degree else 20_000)
    ks = k_range(len(rows), most=int(np.clip(3 * np.sqrt(len(rows)), 100, 1000)))
    predictions = neighbourhood.leave_out(chosen, groups, ks)
    errors = squared_error(predictions, rows.y[chosen], rows.all_weights[chosen]).sum(axis=1)
    return ks[int(np.argmax(errors <= errors.min() * (1 + 1e-9)))]
