"""Newton's method for a smooth loss: each step is least squares on one pass's summary.

A step that raises the objective is shortened. Huber's threshold follows the residuals' median
size from pass to pass, until it and the plane agree.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from foldfit.bases import PlainTerms
from foldfit.blocks.rows import Floats, Rows, totals
from foldfit.errors import InputError
from foldfit.linear.formula import Formula
from foldfit.linear.lasso import Lasso
from foldfit.linear.objective import Objective, Reduce, Sweep
from foldfit.linear.spectrum import EPSILON, Equations, Spectrum
from foldfit.linear.summary import Summary, summarise_block
from foldfit.losses import Huber, Loss

MOST_STEPS = 300
_LEAST_CAUTION = 1e-3
# Of the last step's root mean square. What it leaves is its square, or a thousandth of it.
_LOG_TOLERANCE = 1e-6
_TOLERANCE = 1e-8  # the same under an identity link, as a share of the loss's quadratic width
_LASSO_ERROR = 1e-13
_NOT_FINITE = "The terms are too large to square. Rescale the columns or the weights."
_BINS, _BIN_SHIFT = 2048, 47  # of a float's bits, which leaves 32 bins to each of 64 octaves


class Sizes(NamedTuple):
    """Residuals' sizes, in bins that narrow geometrically on either side of a guess at their
    median. Each bin stands for its size nearest to the guess, so a good guess makes it exact."""

    weights: Floats
    gaps: Floats

    @staticmethod
    def of(sizes: Floats, weights: Floats | None, guess: float) -> "Sizes":
        gaps = np.abs(sizes - guess)
        first = np.float64(guess * 2.0**-44).view(np.int64) >> _BIN_SHIFT
        bins = np.clip((gaps.view(np.int64) >> _BIN_SHIFT) - first, 0, _BINS - 1)
        bins += _BINS * (sizes > guess)
        np.minimum.at(nearest := np.full(2 * _BINS, np.inf), bins, gaps)
        return Sizes(totals(bins, weights, 2 * _BINS), nearest)

    def merge(self, other: "Sizes") -> "Sizes":
        return Sizes(self.weights + other.weights, np.minimum(self.gaps, other.gaps))

    def shortfall(self, loss: Huber) -> float:
        """Of the loss's threshold, which gave the guess, from the one that these sizes set."""
        used = np.flatnonzero(self.weights)
        sizes = loss.median_size + np.where(used < _BINS, -1, 1) * self.gaps[used]
        return loss.scaled_to(sizes, self.weights[used]).threshold - loss.threshold


class Survey(NamedTuple):
    """What one pass learns of a plane."""

    summary: Summary  # of the working target, under the working weights
    costs: Floats  # under the loss, and under the loss as the last step knew it
    sizes: Sizes | None

    def merge(self, other: "Survey") -> "Survey":
        sizes = self.sizes and other.sizes and self.sizes.merge(other.sizes)
        return Survey(self.summary.merge(other.summary), self.costs + other.costs, sizes)


@dataclass(frozen=True)
class Reweighting(Sweep):
    objective: Objective
    plane: Floats
    caution: float | None  # None asks for `Loss.reweighted`
    factored: bool
    earlier: Loss | None = None

    def of_block(self, block: Rows) -> Survey:
        loss, y = self.objective.loss, block.y[:, 0]
        linear = self.objective.linear(block.x, self.plane)
        if self.caution is None:
            weights, working = loss.reweighted(y, linear)
        else:
            weights, working = loss.newton(y, linear, self.caution)
        if block.weights is not None:
            weights = weights * block.weights
        rows = Rows(block.x, working[:, None], weights)
        cost = block.all_weights @ loss.cost(y, linear)
        earlier, sizes = cost, None
        if self.earlier not in (None, loss):
            earlier = block.all_weights @ self.earlier.cost(y, linear)
        if isinstance(loss, Huber):
            sizes = Sizes.of(np.abs(y - linear), block.weights, loss.median_size)
        try:
            summary = summarise_block(rows, PlainTerms(self.terms.count), factored=self.factored)
        except np.linalg.LinAlgError:
            raise InputError(_NOT_FINITE) from None
        return Survey(summary, np.array([cost, earlier]), sizes)


class Descended(NamedTuple):
    plane: Floats
    loss: Loss
    steps: int
    converged: bool
    summary: Summary  # of the last pass


def solve_step(objective: Objective, equations: Equations) -> tuple[Floats, Spectrum | None] | None:
    """The best plane for a reweighted summary, or None if that takes a factored one."""
    alphas = np.array([objective.alpha])
    if objective.alpha and objective.l1_ratio:
        return objective.plane(Lasso.of(equations).solve(alphas, objective.l1_ratio)), None
    if (spectrum := equations.spectrum(alphas)) is None:
        return None
    formula = Formula.through_mean(equations, spectrum.coefficients(alphas)[0])
    return objective.plane(formula), spectrum


def _mean_square(objective: Objective, summary: Summary, step: Floats) -> float:
    """Of the change in the linear predictor, under the working weights."""
    count, slopes = summary.terms, step[1:]
    along = summary.matrix[:, :count] @ slopes
    place = (summary.origin[:count] - objective.origin) + summary.offset[:count]
    within = float((along if summary.factored else slopes) @ along)
    return float(max(within, 0.0) / summary.weight + (step[0] + place @ slopes) ** 2)


def _tolerance(loss: Loss, summary: Summary, plane: Floats, error: float) -> float:
    """The size of a last step. Among many rows it is less, as a few may make all of it."""
    spreads = np.sqrt(summary.squares[: summary.terms] / summary.weight)
    rounding = error * spreads @ np.abs(plane[1:]) + EPSILON * abs(plane[0])
    width = loss.threshold if isinstance(loss, Huber) else 0.0
    wanted = _LOG_TOLERANCE if loss.log_link else _TOLERANCE * width
    return float(wanted * min(1.0, 2e3 / np.sqrt(summary.rows)) + 8 * rounding)


class _Thresholds:
    """Hastens Huber's threshold and its plane to where they agree.

    Near there they move geometrically, and slowly if about half of the rows can be fitted
    exactly, so the rest of the way is extrapolated (Aitken). Each answers the other a pass late,
    so only every second state is compared.
    """

    def __init__(self) -> None:
        self.states: list[Floats] = []
        self.change, self.pace = 0.0, 1.0

    def follow(self, threshold: float, change: float, plane: Floats) -> tuple[float, Floats]:
        swings = change * self.change < 0 and abs(change) > abs(self.change) / 2
        self.pace = max(self.pace / 2, 0.05) if swings else min(1.2 * self.pace, 1.0)
        self.change, state = change, np.append(threshold + self.pace * change, plane)
        self.states = [*self.states[-6:], state]
        moves = np.diff(self.states[::2], axis=0)
        if len(moves) == 3 and moves[:, 0].all():
            earlier, rate = moves[1:, 0] / moves[:-1, 0]
            if rate > 0 and abs(rate - earlier) < (1 - rate) / 10:
                ahead = min(rate / (1 - rate), 0.99 * state[0] / abs(moves[-1, 0]))
                state, self.states = state + ahead * moves[-1], []
        return float(state[0]), state[1:]


def descend(
    reduce: Reduce,
    objective: Objective,
    plane: Floats,
    *,
    factored: bool,
    caution: float = 1.0,
    most_steps: int = MOST_STEPS,
    enough: float = 0.0,
) -> Descended:
    """From `plane`, with a pass for each step. Huber's loss must have a threshold already.

    It stops at every digit that matters, or at a step whose root mean square is `enough`.
    """
    base, value, earlier = plane, np.inf, None
    thresholds, length, last_size = _Thresholds(), 1.0, np.inf
    for steps in range(1, most_steps + 1):
        loss = objective.loss
        survey = reduce(Reweighting(objective.terms, objective, plane, caution, factored, earlier))
        summary, (cost, judged) = survey.summary, survey.costs + objective.penalty(plane)
        finite = np.isfinite(summary.squares.sum() + cost)
        if not finite and earlier is None:
            raise InputError(_NOT_FINITE)
        noise = 1e-11 * (abs(value) + summary.weight * loss.log_link)
        if not (finite and judged <= value + noise):
            cut = 3 if judged - value < 10 * abs(value) else 8
            plane, length, caution = base + (plane - base) / cut, length / cut, min(30 * caution, 1)
            continue
        solved = solve_step(objective, objective.equations(summary))
        if solved is None:
            factored = True
            continue
        base, value, earlier = plane, cost, loss
        best, spectrum = solved
        change = survey.sizes.shortfall(loss) if isinstance(loss, Huber) else 0.0
        size = max(np.sqrt(_mean_square(objective, summary, best - base)), abs(change))
        tolerance = _tolerance(loss, summary, best, spectrum.error if spectrum else _LASSO_ERROR)
        # Steps that have stopped shrinking, and promise nothing measurable, are rounding.
        stalled = size >= last_size and size**2 * summary.weight <= 1e-3 * noise < np.inf
        if stalled or size <= max(enough, tolerance):
            return Descended(best, loss, steps, True, summary)
        length, caution, last_size = min(4 * length, 1.0), max(caution / 8, _LEAST_CAUTION), size
        plane = best if length == 1 else base + length * (best - base)
        if isinstance(loss, Huber):
            threshold, plane = thresholds.follow(loss.threshold, change, plane)
            objective = replace(objective, loss=replace(loss, threshold=threshold))
            if not thresholds.states:  # a leap, which the last threshold cannot judge
                value = np.inf
    return Descended(base, objective.loss, most_steps, False, summary)
