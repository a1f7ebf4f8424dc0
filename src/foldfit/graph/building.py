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

_LARGEST_EXPONENT = 300.0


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
    cuts = np.cumsum([part.width for part in parts])
    for part, start, own in zip(
        parts, np.split(origin, cuts), np.split(weights, cuts), strict=False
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


def untransformed(node: Node, power: float, ceiling: float) -> Node:
    """From a prediction of y^power, for power 1 or 1/2, or of log y for power 0, to one of y."""
    if power == 1:
        return node
    capped = Clip([node], 0.0 if power else -np.inf, ceiling)
    return Function([capped], "square" if power else "exp")


def exponential(node: Node) -> Node:
    return Function([Clip([node], high=_LARGEST_EXPONENT)], "exp")


def guarded(node: Node, schema: Schema, low: float, high: float, *, always_free: bool) -> Node:
    """A row whose numbers are in their usual ranges is predicted from `low` to `high`."""
    slots, lows, highs = schema.usual_ranges
    return Guard([node, INPUT], low, high, slots, *((None, None) if always_free else (lows, highs)))


def picked(slots: Sequence[int], fills: Sequence[float] | None = None) -> Node:
    """Some columns of the input. Without `fills`, a missing cell stays so."""
    values = np.full(len(slots), np.nan) if fills is None else np.array(fills, np.float64)
    return Impute([INPUT], np.array(slots, np.intp), values)
