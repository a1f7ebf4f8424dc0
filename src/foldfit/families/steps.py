"""Changes to a block's targets and weights. They travel to workers, so they hold no rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import TypeVar

import numpy as np

from foldfit.blocks.rows import Floats, Rows
from foldfit.graph.building import added, exponential
from foldfit.graph.nodes import Node, Product
from foldfit.losses import SQUARED, Loss, Pinball

Step = Callable[[Rows], Rows]
Fit = TypeVar("Fit")
_MOST_STEPS, _SETTLED = 10, 3e-3  # a further gain, as a share of the loss, that changes no choice
_CAUCHY_SPREADS = 2.5
_LEAST_CURVATURE = 1e-9  # of the expected one
_LONGEST_STRIDE = 2.0  # under a log link, where one far row's working target would overshoot


@dataclass(frozen=True)
class Rates:
    """The target over a positive node, with the weights that leave the loss as it was."""

    node: Node
    loss: Loss

    def __call__(self, rows: Rows) -> Rows:
        sizes = self.node.transform(rows.x)
        weights = rows.all_weights * sizes[:, 0] ** (self.loss.degree or 0)
        return replace(rows, y=rows.y / sizes, weights=weights)


@dataclass(frozen=True)
class Offset:
    """What is left to fit, when a node is part of the linear predictor."""

    node: Node
    loss: Loss = SQUARED

    def __call__(self, rows: Rows) -> Rows:
        if self.loss.log_link:
            return Rates(exponential(self.node), self.loss)(rows)
        return replace(rows, y=rows.y - self.node.transform(rows.x))

    def restoring(self, rest: Node) -> Node:
        """From a prediction of what is left to one of the whole target."""
        if self.loss.log_link:
            return Product([rest, exponential(self.node)])
        return added(self.node, rest)


@dataclass(frozen=True)
class Cauchy(Loss):
    """For finding the middle of the target: like squared error, but deaf to a few wild rows."""

    reach: float = np.inf  # the error at which a row's weight is halved
    tame: float = 0.75  # the share of the rows that must not count as wild
    degree = None

    def value(self, y: Floats, predictions: Floats) -> Floats:
        return np.asarray(self.reach**2 * np.log1p(((y - predictions) / self.reach) ** 2))

    def reweighted(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        return 1 / (1 + ((y - linear) / self.reach) ** 2), y

    def scaled_to(self, residuals: Floats, weights: Floats) -> "Cauchy":
        """2.5 standard deviations of normal errors, and above 0 where most are 0."""
        sizes, normal = np.abs(residuals), NormalDist().inv_cdf((1 + self.tame) / 2)
        reach = _CAUCHY_SPREADS * np.quantile(sizes, self.tame) / normal
        return replace(self, reach=max(reach, 1e-4 * sizes.mean(), 1e-100))


def smooth_stand_in(loss: Loss) -> Loss:
    """For fits that need a curvature, and whose level is put right afterwards."""
    if loss.is_quadratic or loss.log_link:
        return loss
    level = loss.level if isinstance(loss, Pinball) else 0.5
    return Cauchy("", tame=1 - min(level, 1 - level) / 2)


def _working(rows: Rows, loss: Loss, linear: Floats) -> Rows:
    weights, target = loss.reweighted(rows.y[:, 0], linear)
    return replace(rows, y=target[:, None], weights=rows.all_weights * weights)


@dataclass(frozen=True)
class Working:
    """The least squares that mimic a loss near a node's linear predictor."""

    node: Node
    loss: Loss

    def __call__(self, rows: Rows) -> Rows:
        return _working(rows, self.loss, self.node.predict(rows.x))


class Curved(Working):
    """The same with the loss's own curvature, which makes a step Newton's."""

    def __call__(self, rows: Rows) -> Rows:
        weights, target = self.loss.newton(
            rows.y[:, 0], self.node.predict(rows.x), _LEAST_CURVATURE
        )
        return replace(rows, y=target[:, None], weights=rows.all_weights * weights)


def reweighting(
    rows: Rows, loss: Loss, fit: Callable[[Rows], tuple[Node, Fit]]
) -> tuple[Working | None, Fit]:
    """Repeat any least-squares `fit`, which gives its linear predictor, until the loss settles.

    Returns the step that made the last working rows, and the fit to those.
    """
    if loss.is_quadratic:
        return None, fit(rows)[1]
    y, weights, least = rows.y[:, 0], rows.all_weights, np.inf
    constant = np.average(y, weights=weights) if loss.log_link else np.median(y)
    linear = loss.link((y + constant) / 2) if loss.log_link else np.full(len(y), constant)
    for step in range(_MOST_STEPS):
        node, _ = fit(_working(rows, loss.scaled_to(y - linear, weights), linear))
        stride = node.predict(rows.x) - linear
        linear += np.clip(stride, -_LONGEST_STRIDE, _LONGEST_STRIDE) if loss.log_link else stride
        loss = loss.scaled_to(y - linear, weights)
        now = float(weights @ loss.value(y, loss.inverse_link(linear)))
        if step and abs(least - now) <= _SETTLED * now:
            break
        least = now
    return (last := Working(node, loss)), fit(last(rows))[1]
