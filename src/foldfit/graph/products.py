"""The dot product of two levels' factors."""

from dataclasses import dataclass

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.graph.nodes import Lookup, Node


@dataclass(frozen=True, eq=False)
class Dot(Node):
    """The sum of the products of its two inputs' columns."""

    width = 1

    def apply(self, first: Floats, second: Floats) -> Floats:
        # Factors are stored as float32, and their products are exact in float64.
        return np.asarray(np.einsum("rk,rk->r", first, second, dtype=np.float64)[:, None])


def multiplied_slots(model: Node) -> list[int]:
    """The two columns of codes whose factors a model multiplies, or none."""
    sides = (side for node in model.graph if isinstance(node, Dot) for side in node.inputs)
    return [side.slots[0] for side in sides if isinstance(side, Lookup)][:2]
