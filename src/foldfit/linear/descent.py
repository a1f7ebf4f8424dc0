"""Gradient descent on the direct solver's objective, in full batches or in small ones.

Both work on terms scaled to unit variance and on the objective divided by twice the total
weight, so a step means the same whatever the units. The summary of the rows gives the full
gradient and the loss without another pass, and tells how far the least loss still is.

A fixed step is the textbook's: every coefficient starts at zero, and the intercept is one of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.kernels import frozen, kernel
from foldfit.blocks.rows import Floats, Indices, Matrix, Rows
from foldfit.blocks.vectors import prefetch
from foldfit.errors import InputError, warn
from foldfit.linear.conjugate import conjugate_steps
from foldfit.linear.direct import fit_direct
from foldfit.linear.fit import LinearFit
from foldfit.linear.formula import Formula
from foldfit.linear.summary import block_rows, summarise

_LARGEST_LOSS = 1e250  # at which a divergence that is being watched stops


@dataclass(frozen=True)
class Descent:
    stochastic: bool
    step: float | None  # None chooses it
    batch_size: int
    most_steps: int  # passes over the rows, if stochastic
    tolerance: float | None
    random: np.random.Generator


class _Bowl:
    """The objective in standardised coefficients: least + weight (c - best)' H (c - best).

    If it `learns_level`, the last is the intercept. The terms are centred, so it is independent of
    the others. Otherwise that is at its best throughout.
    """

    def __init__(self, exact: LinearFit, *, learns_level: bool) -> None:
        assert exact.equations is not None
        self.equations = equations = exact.equations
        summary, count = equations.summary, equations.summary.terms
        self.weight = summary.weight
        self.inverse_scale = np.divide(
            1, equations.scale, out=np.zeros(count), where=equations.varying
        )
        products = equations.products * (self.inverse_scale / self.weight)[:, None]
        self.gram, self.right = products[:, :count] * self.inverse_scale, products[:, count:]
        self.ridge = exact.alpha * (equations.penalty * self.inverse_scale) ** 2 / self.weight
        self.curvature = self.gram + np.diag(self.ridge)
        self.best = exact.formula.coefficients * equations.scale[:, None]
        self.least = exact.squared_residuals + self.weight * (self.ridge @ self.best**2)
        self.spread = np.maximum(summary.squares[count:], 1e-12 * self.excess(0 * self.best))
        self.learns_level = learns_level
        if learns_level:
            self.best, self.right = (
                np.vstack([own, summary.mean[count:]]) for own in (self.best, self.right)
            )
            self.curvature = np.pad(self.curvature, (0, 1))
            self.curvature[-1, -1] = 1.0
        values = np.linalg.eigvalsh(self.curvature) if len(self.best) else np.ones(1)
        self.steepest = max(float(values[-1]), 1e-300)
        self.flattest = float(values[values > 1e-14 * self.steepest].min(initial=self.steepest))

    def excess(self, coefficients: Floats) -> Floats:
        gap = coefficients - self.best
        return np.asarray(np.maximum(self.weight * (gap * (self.curvature @ gap)).sum(axis=0), 0))

    def gradient(self, coefficients: Floats) -> Floats:
        return np.asarray(self.curvature @ coefficients - self.right)


def _full_steps(bowl: _Bowl, step: float | None) -> Iterator[Floats]:
    if step is None:
        steps = conjugate_steps(bowl.curvature.__matmul__, bowl.right, 1 + bowl.ridge)
        yield from (solution for solution, _ in steps)
    coefficients = np.zeros_like(bowl.best)
    while step:
        coefficients = coefficients - step * bowl.gradient(coefficients)
        yield coefficients


@kernel
def _small_steps(
    terms: Matrix,
    order: Indices,
    targets: Floats,
    weights: Floats,
    batch: int,
    frame: Floats,
    coefficients: Floats,
    work: Floats,
) -> None:
    """A step for each batch of the rows in `order`.

    The rows of `frame` are each term's mean, 1 / scale, penalty, constant gradient and step.
    A coefficient beyond the terms is the intercept.
    """
    columns, count = terms.shape[1], len(coefficients)
    centred, gradient = work[0], work[1]
    for j in range(columns, count):
        centred[j] = 1.0
    for first in range(0, len(order), batch):
        last = min(first + batch, len(order))
        for j in range(count):
            gradient[j] = 0.0
        for at in range(first, last):
            coming = order[min(at + 8, len(order) - 1)]
            for j in range(0, columns + 7, 8):
                prefetch(terms, coming * columns + j)
            prefetch(targets, coming)
            prefetch(weights, coming)
            row = order[at]
            for j in range(columns):
                centred[j] = (terms[row, j] - frame[0, j]) * frame[1, j]
            error = -targets[row]
            for j in range(count):
                error += centred[j] * coefficients[j]
            error *= weights[row] / (last - first)
            for j in range(count):
                gradient[j] += error * centred[j]
        for j in range(count):
            slope = gradient[j] + frame[2, j] * coefficients[j] + frame[3, j]
            coefficients[j] -= frame[4, j] * slope


class _Passes:
    """Stochastic passes over the rows, in a new order each time."""

    def __init__(self, rows: Rows, bowl: _Bowl, settings: Descent) -> None:
        self.rows, self.bowl, self.settings = rows, bowl, settings
        self.mean = bowl.equations.summary.mean * bowl.equations.intercept
        self.weights = rows.all_weights * (len(rows) / bowl.weight)
        self.batch = min(settings.batch_size, len(rows))
        # A batch sees the full curvature plus a noise that grows with the number of terms.
        self.safe_step = 1 / (bowl.steepest + 2 * len(bowl.best) / self.batch)

    def _pass(self, start: Floats, targets: Floats, drift: Floats, steps: Floats) -> Floats:
        terms, bowl = self.bowl.equations.terms, self.bowl
        order = self.settings.random.permutation(len(self.rows))
        mean, moved = self.mean[: terms.count], np.array(start.T, order="C")
        of_terms = np.pad(
            [mean, bowl.inverse_scale, bowl.ridge], ((0, 0), (0, int(bowl.learns_level)))
        )
        in_place = isinstance(terms, PlainTerms) and isinstance(self.rows.x, np.ndarray)
        size = (
            len(order) if in_place else self.batch * max(block_rows(terms.count) // self.batch, 1)
        )
        for first in range(0, len(order), size):
            block = order[first : first + size]
            chosen = slice(None) if in_place else block
            values = frozen(np.ascontiguousarray(terms.expand(self.rows.x[chosen])))
            visit = block if in_place else np.arange(len(block))
            for target, coefficients in enumerate(moved):
                frame = np.array([*of_terms, drift[:, target], steps])
                _small_steps(
                    values,
                    visit,
                    targets[chosen, target].copy(),
                    self.weights[chosen],
                    self.batch,
                    frame,
                    coefficients,
                    np.empty((2, len(coefficients))),
                )
        return moved.T

    def plain(self, step: float) -> Iterator[Floats]:
        coefficients, targets = np.zeros_like(self.bowl.best), self.rows.y
        while True:
            steps = np.full(len(coefficients), step)
            coefficients = self._pass(coefficients, targets, np.zeros_like(coefficients), steps)
            yield coefficients

    def variance_reduced(self) -> Iterator[Floats]:
        """SVRG: a batch estimates only how the gradient has changed since the pass began."""
        bowl, coefficients = self.bowl, np.zeros_like(self.bowl.best)
        batches = len(self.rows) / self.batch
        stiffness = 1 + bowl.ridge
        safe = 1 / (np.linalg.norm(bowl.gram, 2) + 1 + 2 * len(bowl.gram) / self.batch)
        step = min(safe, 12 * stiffness.max(initial=1) / (batches * bowl.flattest))
        zeros, move = np.zeros_like(self.rows.y), np.zeros_like(coefficients)
        while True:
            fresh = self._pass(0 * move, zeros, bowl.gradient(coefficients), step / stiffness)
            if not (bowl.excess(coefficients + fresh) <= 4 * bowl.excess(coefficients)).all():
                step /= 2  # a few extreme rows made the pass unstable
            else:
                move = _best_combination(bowl, coefficients, fresh, move)
                coefficients = coefficients + move
            yield coefficients


def _best_combination(bowl: _Bowl, at: Floats, fresh: Floats, previous: Floats) -> Floats:
    """Momentum between passes: the mix of this pass's move and the last that lowers loss most."""
    moves = np.stack([fresh.T, previous.T], axis=2)  # targets x terms x 2
    across = moves.transpose(0, 2, 1)
    bend = np.linalg.pinv(across @ bowl.curvature @ moves, hermitian=True)
    return np.asarray(-(moves @ bend @ across @ bowl.gradient(at).T[:, :, None])[:, :, 0].T)


def fit_descent(
    rows: Rows, terms: Terms, alpha: float, settings: Descent, *, intercept: bool
) -> LinearFit:
    exact = fit_direct(rows, terms, alpha, intercept=intercept, summary=summarise(rows, terms))
    bowl = _Bowl(exact, learns_level=intercept and settings.step is not None)
    if settings.stochastic:
        passes = _Passes(rows, bowl, settings)
        steps = passes.plain(settings.step) if settings.step else passes.variance_reduced()
        safe_step = passes.safe_step
        tolerance = 1e-3 if settings.tolerance is None else settings.tolerance
        enough = (tolerance or 1e-3) / 2 * np.maximum(bowl.least, 1e-20 * bowl.spread)
    else:
        steps, safe_step = _full_steps(bowl, settings.step), 1 / bowl.steepest
        tolerance = 1e-6 if settings.tolerance is None else settings.tolerance
        # No one row's squared gap can exceed the sum over all rows.
        enough = (tolerance or 1e-6) ** 2 * bowl.spread / len(rows)

    coefficients = np.zeros_like(bowl.best)
    excess = bowl.excess(coefficients)
    start, history, diverges = float((bowl.least + excess).sum()), [], False
    too_long = not settings.stochastic and (settings.step or 0) * bowl.steepest > 2
    with np.errstate(over="ignore", invalid="ignore"):
        for reached in islice(steps, settings.most_steps):
            loss = float((bowl.least + bowl.excess(reached)).sum())
            diverges = too_long or not loss <= 100 * start
            if (diverges and tolerance) or not loss < _LARGEST_LOSS:
                break
            coefficients, excess = reached, bowl.excess(reached)
            history.append(loss)
            if tolerance and (excess <= enough).all():
                break
    if diverges:
        message = (
            f"Gradient descent diverges with learning_rate={settings.step:g}. "
            f"Use learning_rate={0.9 * safe_step:.2g}, or 'auto'."
        )
        if tolerance or not history:
            raise InputError(message + " To watch it diverge, give tol=0." * bool(tolerance))
        warn(message)
    elif tolerance and not (excess <= enough).all():
        warn(
            f"Gradient descent did not converge in max_iter={settings.most_steps}: the loss is "
            f"{history[-1]:.6g} and the least is {bowl.least.sum():.6g}. Raise max_iter, or use "
            "learning_rate='auto' or solver='direct'."
        )
    slopes = coefficients[: terms.count]
    formula = Formula.through_mean(bowl.equations, slopes * bowl.inverse_scale[:, None])
    if bowl.learns_level:
        formula = replace(formula, level=formula.level + (coefficients[-1] - bowl.best[-1]))
    return replace(
        exact,
        formula=formula,
        squared_residuals=np.maximum(
            bowl.least + excess - bowl.weight * (bowl.ridge @ slopes**2), 0
        ),
        low_parts=None,
        loss_history=history,
        steps=max(len(history), 1),
        converged=bool((excess <= enough).all()),
    )
