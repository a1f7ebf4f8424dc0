"""Common pieces of a graph, as the cheapest nodes that give them."""

from collections.abc import Sequence

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.bases.radial import RadialTerms
from foldfit.blocks.rows import Floats
from foldfit.encoding.schema import Schema
from foldfit.graph.nodes import (
    INPUT,
    Affine,
    Basis,
    Clip,
    Function,
    Guard,
    Impute,
    Join,
    KernelSum,
    Lookup,
    Node,
    Sum,
)
from foldfit.linear.formula import Formula


def added(*nodes: Node | None, constant: float = 0.0) -> Node:
    parts = [node for node in nodes if node]
    if len(parts) == 1 and not constant:
        return parts[0]
    return Sum(parts or [INPUT], [1.0] * len(parts), float(constant))


def joined(*nodes: Node) -> Node:
    """There is always a column, since a search needs one."""
    parts = [node for node in nodes if node.width] or [added()]
    return parts[0] if len(parts) == 1 else Join(parts)


def expanded(numbers: Node, terms: Terms) -> Node:
    return numbers if isinstance(terms, PlainTerms) else Basis([numbers], terms)


def level_sum(slots: list[int], effects: list[Floats]) -> Node:
    """The sum of an effect for the level in each of these columns."""
    return Affine(
        [Lookup([INPUT], slots, [own[:, None] for own in effects])], np.ones((len(slots), 1))
    )


def weighted_sum(parts: Sequence[Node], origin: Floats, weights: Floats, level: float) -> Node:
    """level + (the parts side by side - origin) @ weights. No level or bump becomes a column."""
    nodes: list[Node] = []
    cuts = np.cumsum([part.width for part in parts])[:-1]
    for part, start, own in zip(
        parts, np.split(origin, cuts), np.split(weights, cuts), strict=True
    ):
        if not part.width:
            continue
        if isinstance(part, Lookup):
            shares = np.split(own, np.cumsum([table.shape[1] for table in part.tables])[:-1])
            nodes.append(level_sum(part.slots, list(map(np.dot, part.tables, shares))))
        elif isinstance(part, Basis) and isinstance(part.terms, RadialTerms):
            nodes.append(KernelSum(part.inputs, part.terms, own.copy()))
        elif isinstance(part, Basis):  # whose terms are about 1 in size
            nodes.append(Affine([part], own[:, None].copy()))
        else:
            nodes.append(Affine([part], own[:, None].copy(), start.copy()))
            continue
        level -= float(start @ own)
    return added(*nodes, constant=level)


def formula_node(parts: Sequence[Node], formula: Formula) -> Node:
    """A formula's first target, where `parts` give its terms."""
    return weighted_sum(parts, formula.origin, formula.coefficients[:, 0], formula.level[0])


def untransformed(node: Node, power: float, factor: float, ceiling: float) -> Node:
    """From a prediction of y^power, for power 1 or 1/2, or of log y for power 0, to one of y."""
    if power == 1:
        return node
    capped = Clip([node], 0.0 if power else -np.inf, ceiling)
    return Sum([Function([capped], "square" if power else "exp")], [factor])


def guarded(node: Node, schema: Schema, low: float, high: float, *, always_free: bool) -> Node:
    """A row that is not flagged as extrapolated stays within half the targets' range of it."""
    slots, lows, highs = schema.usual_ranges
    ranges = (None, None) if always_free else (lows, highs)
    reach = (high - low) / 2
    return Guard([node, INPUT], low - reach, high + reach, slots, *ranges)


def clues(slots: list[int], fills: list[float]) -> Node:
    """What tells how noisy a row is: its prediction, in a last column, and a few of its numbers."""
    return Impute([INPUT], np.array([-1, *slots], np.intp), np.array([0.0, *fills]))


def error_size(clues: Node, root_size: Formula, low: Floats, high: Floats, floor: float) -> Node:
    """From a formula for the size's square root."""
    root = formula_node([Basis([Clip([clues], low, high)], root_size.terms)], root_size)
    return Function([Clip([root], floor)], "square")
