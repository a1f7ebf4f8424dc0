"""Scales on which the target's effects may add up better."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from foldfit.blocks.rows import Floats, Rows
from foldfit.errors import check_choice
from foldfit.graph.building import added, untransformed
from foldfit.graph.nodes import INPUT, Node, Sum
from foldfit.losses import Huber, Pinball, weighted_quantile
from foldfit.selection.validation import CrossValidation

# As powers. A log link leaves the target as it is, and models the logarithm of its mean.
LOG_LINK = "log-link"
TRANSFORMS = {"none": 1.0, "sqrt": 0.5, "log": 0.0, LOG_LINK: 1.0}
_STRAY_GAP = 100  # a target this many times below all the ordinary ones is a stray
_WILD_SHARE = 0.001
_MOST_STRAYS = 0.005  # as a share of the rows: any more are part of the pattern


def check_transform(flag: str, name: Any) -> Any:
    check_choice(flag, name, TRANSFORMS)
    return name


@dataclass(frozen=True)
class Transform:
    """Undoing one gives something near the median, which `aimed` then moves."""

    name: str = "none"
    ceiling: float = np.inf  # before undoing, which would magnify a stray prediction
    # The least ordinary target. Under log it stands in for any stray, even one that only the
    # refit meets, whose logarithm would outweigh all the other rows.
    floor: float = 0.0

    @staticmethod
    def suiting(y: Floats) -> list["Transform"]:
        """Those that can transform these targets, but for a few strays."""
        lowest = np.sort(y)[: 1 + int(_MOST_STRAYS * len(y))]
        above_gaps = lowest[1:][lowest[:-1] <= np.maximum(lowest[1:], 0) / _STRAY_GAP]
        floor = float(above_gaps.max(initial=lowest[0]))
        suits = {"none": True, "sqrt": floor >= 0, "log": floor > 0}
        suits[LOG_LINK] = lowest[0] >= 0 and y.max() > 0
        return [Transform(name, floor=floor).covering(y) for name in TRANSFORMS if suits[name]]

    def forward(self, y: Floats) -> Floats:
        if self.name == "log":
            return np.log(np.where(y > self.floor / _STRAY_GAP, y, self.floor))
        return np.sqrt(np.maximum(y, 0)) if self.name == "sqrt" else y

    def __call__(self, rows: Rows) -> Rows:
        return replace(rows, y=self.forward(rows.y))

    def undoing(self, node: Node) -> Node:
        return untransformed(node, TRANSFORMS[self.name], self.ceiling)

    def back(self, values: Floats) -> Floats:
        return self.undoing(INPUT).evaluate(values.reshape(-1, 1)).reshape(values.shape)

    def covering(self, y: Floats) -> "Transform":
        """Up to twice the largest target, not counting a few that may be wild."""
        top = np.quantile(y[y > 0] if y.max() > 0 else y, [1 - _WILD_SHARE], method="higher")
        return replace(self, ceiling=float(self.forward(2 * top)[0]))

    def aimed(self, undone: Floats, validation: CrossValidation) -> "Aim":
        """By the factor or the shift that suits the loss, given unseen rows' predictions."""
        y, weights, loss = validation.y, validation.weights, validation.loss
        factor, shift, multiply = 1.0, 0.0, TRANSFORMS[self.name] < 1 and undone.max() > 0
        if isinstance(loss, Pinball) and multiply:
            sizes = np.maximum(undone, 1e-300)
            factor = weighted_quantile(y / sizes, weights * loss.prices(y) * sizes, loss.level)
        elif isinstance(loss, Pinball):
            shift = weighted_quantile(y - undone, weights * loss.prices(y), loss.level)
        elif isinstance(loss, Huber):
            shift = loss.best_constant(y - undone, weights)
        elif multiply:  # the other losses aim at the mean
            factor = float(weights @ y / (weights @ undone))
        return Aim(undone * factor + shift, lambda node: Sum([node], [factor], shift))


class Aim(NamedTuple):
    """The validation rows' predictions once they aim where the loss does, and that last step."""

    predictions: Floats
    moving: Callable[[Node], Node] = added
