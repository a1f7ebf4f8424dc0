"""One bandwidth for each column, by leave-one-out error.

That error has local minima, and a flat plain where every bandwidth is too wide. So whole ranges
are scanned first, for all columns together and for each alone, and descent starts from the best
of each kind.
"""

from typing import Any

import numpy as np

from foldfit.blocks.copies import copy_groups, sample_labelled
from foldfit.blocks.paths import squared_error
from foldfit.blocks.rows import Floats, Rows
from foldfit.blocks.spread import column_spread
from foldfit.local.points import Points
from foldfit.local.smoother import Kernel, Smoother

_WIDEST, _NARROWEST = 1e3, 1e-7  # in standard deviations
_PAIRS = 2e7  # of left-out rows and points, in one evaluation; fewer with many columns


class _Trial:
    """The leave-one-out error of bandwidths, as a share of the targets' variance."""

    def __init__(self, rows: Rows, spread: Floats, groups: Any, chosen: Any) -> None:
        self.rows, self.spread, self.groups, self.chosen = rows, spread, groups, chosen
        self.points = Points.of(rows, always_merge=True)
        self.left = self.points.without(rows, chosen, groups)
        self.tested = rows.take(chosen)
        variance = float((column_spread(rows.y, rows.weights)[1] ** 2).sum())
        self.shares = self.tested.all_weights / (self.tested.all_weights.sum() * variance)

    def alone(self, column: int) -> "_Trial":
        rows = Rows(self.rows.x[:, [column]], self.rows.y, self.rows.weights)
        return _Trial(rows, self.spread[[column]], self.groups, self.chosen)

    def errors(self, widths: Floats, factors: Floats, kernel: Kernel, degree: int) -> Floats:
        smoother = Smoother(self.rows, widths * self.spread, kernel, degree, points=self.points)
        predictions = smoother.predict(self.tested.x, factors, self.left, quiet=True)
        return np.asarray(squared_error(predictions, self.tested.y, self.shares).sum(axis=1))

    def scan(
        self,
        widths: Floats,
        low: float,
        high: float,
        ratio: float,
        kernel: Kernel = "gaussian",
        degree: int = 0,
    ) -> tuple[float, Floats]:
        """The least error among multiples of `widths`, and the widest bandwidths that reach it."""
        factors = np.geomspace(low, high, round(np.log(high / low) / np.log(ratio)) + 1)
        errors = self.errors(widths, factors, kernel, degree)
        best = np.flatnonzero(errors <= errors.min() * (1 + 1e-6) + 1e-20)[-1]
        return float(errors[best]), widths * factors[best]

    def whole_range(self, ratio: float, kernel: Kernel = "gaussian", degree: int = 0) -> Any:
        columns = len(self.spread)
        low = 0.3 * len(self.points.x) ** (-1 / columns)
        return self.scan(np.ones(columns), low, 10 * columns**0.5, ratio, kernel, degree)

    def descend(self, widths: Floats, sparsity: float) -> tuple[float, Floats]:
        """L-BFGS on the Gaussian average's log error, plus `sparsity` for each column in use."""
        from scipy.optimize import minimize

        queries = np.ascontiguousarray(self.tested.x, np.float64)

        # In inverse bandwidths, a useless column drops out in a few steps; in logs it would crawl.
        def objective(narrowing: Floats) -> tuple[float, Floats]:
            tried = widths / narrowing
            smoother = Smoother(self.rows, tried * self.spread, points=self.points)
            average, slopes = smoother.average_with_gradient(queries, self.left)
            pull = (average - self.tested.y) * self.shares[:, None]
            error = float((pull * (average - self.tested.y)).sum()) + 1e-20
            use = 1 / (1 + tried)
            by_log = 2 * np.einsum("qct,qt->c", slopes, pull) / error - sparsity * use * (1 - use)
            return np.log(error) + sparsity * use.sum(), -by_log / narrowing

        bounds = np.column_stack([widths / _WIDEST, widths / _NARROWEST])
        options = {"maxfun": 60, "ftol": 2e-7, "gtol": 3e-5}
        found = minimize(objective, np.ones(len(widths)), jac=True, bounds=bounds, options=options)
        return float(found.fun), widths / found.x

    def gaussian_widths(self, sparsity: float = 0.0) -> Floats:
        columns = len(self.spread)
        error, widths = self.whole_range(2.0)
        starts = [(error, np.minimum(widths, columns**0.5))]
        alone = [self.alone(column).whole_range(3.0) for column in range(columns)]
        useful = np.array([error < 0.95 for error, _ in alone])
        if useful.any():
            widths = np.concatenate([width for _, width in alone]) * useful.sum() ** 0.5
            widths = np.where(useful, np.minimum(widths, 3.0), 3.0)
            starts.append((self.errors(widths, np.ones(1), "gaussian", 0)[0], widths))
        (_, better), *others = sorted(starts, key=lambda start: start[0])
        found = [self.descend(better, sparsity)]
        # The other start lies in the same valley if it began on the way down to that bottom.
        for error, widths in others:
            midway = self.errors(
                np.sqrt(widths * np.minimum(found[0][1], 3.0)), np.ones(1), "gaussian", 0
            )
            if midway[0] > error or error > 0.5:
                found.append(self.descend(widths, sparsity))
        return min(found, key=lambda end: end[0])[1]

    def polish(self, error: float, widths: Floats, kernel: Kernel, degree: int) -> Floats:
        """A pattern search, one column at a time, which needs no derivative."""
        for step in (4.0, 2.0, 2.0, 2**0.5, 2**0.25):
            for column in range(len(widths)):
                for change in (step, 1 / step):
                    tried = widths.copy()
                    tried[column] *= change
                    found = float(self.errors(tried, np.ones(1), kernel, degree)[0])
                    if found < error * (1 - 1e-6):
                        error, widths = found, tried
                        break
        return widths


def _trial(rows: Rows, spread: Floats) -> tuple[_Trial | None, Any]:
    """A trial on the varying columns, put in an order that depends only on their content."""
    groups, firsts = copy_groups(rows.x, rows.y)
    varying = np.flatnonzero(rows.x.max(axis=0) > rows.x.min(axis=0))
    if len(firsts) < 3 or not len(varying):
        return None, varying
    keys = np.abs(np.subtract(rows.x[:, varying], rows.x[:, varying].mean(axis=0, dtype=float)))
    varying = varying[np.argsort(rows.y[:, 0] @ keys / spread[varying], kind="stable")]
    pairs = _PAIRS * min(16 / len(varying), 1)
    size = 20_000 if len(varying) == 1 else max(int(pairs / len(rows)), 1000)
    chosen = sample_labelled(rows, size)
    kept = Rows(np.ascontiguousarray(rows.x[:, varying], np.float64), rows.y, rows.weights)
    return _Trial(kept, spread[varying], groups, chosen), varying


def choose_bandwidths(rows: Rows, kernel: Kernel, degree: int) -> Floats:
    """In the columns' own units."""
    spread = column_spread(rows.x, rows.weights)[1]
    trial, columns = _trial(rows, spread)
    if trial is None:
        return spread
    if len(columns) == 1:
        widths = trial.whole_range(1.3, kernel, degree)[1]
        widths = trial.scan(widths, 1 / 1.3, 1.3, 1.03, kernel, degree)[1]
        widths = trial.scan(widths, 1 / 1.03, 1.03, 1.005, kernel, degree)[1]
    else:
        widths = trial.gaussian_widths()
        if kernel != "gaussian" or degree:
            found = trial.scan(widths, 0.5, 16, 1.3, kernel, degree)
            error, widths = min(found, trial.whole_range(1.5, kernel, degree), key=lambda f: f[0])
            widths = trial.polish(error, widths, kernel, degree)
    spread[columns] *= widths
    return spread


def learn_scales(rows: Rows, spread: Floats) -> Floats:
    """Factors for the columns under which near rows have near targets: inverse bandwidths."""
    rows = rows.take(sample_labelled(rows, 20_000))
    trial, columns = _trial(rows, spread)
    if trial is None or len(columns) == 1:
        return 1 / spread
    # A column must lower the error by more than chance would to be kept.
    widths = trial.gaussian_widths(sparsity=20 / len(trial.chosen))
    scales = np.zeros_like(spread)
    scales[columns] = widths.min() / (widths * spread[columns])
    return scales
