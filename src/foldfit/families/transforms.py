"""Transforms of the target, under which its effects may add up better."""

from dataclasses import dataclass, replace

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.graph.building import untransformed
from foldfit.graph.nodes import INPUT, Node

TRANSFORMS = {"none": 1.0, "sqrt": 0.5, "log": 0.0}  # as powers
_STRAY_GAP = 100  # a target this many times below all the ordinary ones is a stray
_MOST_STRAYS = 0.005  # as a share of the rows: any more are part of the pattern


@dataclass(frozen=True)
class Transform:
    """Undoing a transform gives something nearer the median, and `factor` lifts it to the mean."""

    name: str = "none"
    factor: float = 1.0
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
        transforms = [Transform(), Transform("sqrt"), Transform("log", floor=floor)][
            : 1 + (floor >= 0) + (floor > 0)
        ]
        return [transform.covering(y) for transform in transforms]

    def forward(self, y: Floats) -> Floats:
        if self.name == "log":
            return np.log(np.where(y > self.floor / _STRAY_GAP, y, self.floor))
        return np.sqrt(np.maximum(y, 0)) if self.name == "sqrt" else y

    def undoing(self, node: Node) -> Node:
        return untransformed(node, TRANSFORMS[self.name], self.factor, self.ceiling)

    def back(self, values: Floats) -> Floats:
        return self.undoing(INPUT).evaluate(values[:, None])[:, 0]

    def covering(self, y: Floats) -> "Transform":
        return replace(self, ceiling=float(self.forward(2 * y.max(keepdims=True))[0]))

    def aimed(self, values: Floats, y: Floats, weights: Floats) -> "Transform":
        """With the factor that gives these predictions the targets' mean."""
        mean = 0.0 if self.name == "none" else float(weights @ self.back(values))
        return replace(self, factor=float(weights @ y) / mean) if mean > 0 else self
