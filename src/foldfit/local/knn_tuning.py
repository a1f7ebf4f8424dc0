"""What k-NN learns from the rows: the columns' scales, and k."""

from collections.abc import Sequence

import numpy as np

from foldfit.blocks.copies import copy_groups, sample_labelled
from foldfit.blocks.paths import Path, squared_error
from foldfit.blocks.rows import Floats, Matrix, Rows
from foldfit.blocks.spread import column_spread
from foldfit.errors import InputError, check_choice
from foldfit.local.bandwidth import learn_scales
from foldfit.local.knn import Neighbourhood, Voting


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


class KNNPath(Path):
    """Settings run over the rising `ks`."""

    def __init__(self, ks: Sequence[int], voting: Voting) -> None:
        self.ks, self.voting = ks, voting

    def predict(self, train: Rows, x: Matrix) -> Floats:
        return Neighbourhood(train, self.voting, learn_frame(train, self.voting)).predict(
            x, self.ks
        )

    def leave_one_out(self, rows: Rows) -> Floats:
        frame = learn_frame(rows, self.voting)
        neighbourhood = Neighbourhood(rows, self.voting, frame, always_merge=True)
        return neighbourhood.leave_out(np.arange(len(rows)), None, self.ks)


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
