"""From a contest's fitted winners to one graph, which stays calm where the rows end."""

import numpy as np

from foldfit.auto import describing, policy
from foldfit.auto.tuning import Entry
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Schema
from foldfit.families import Member
from foldfit.families.bounds import Bounds
from foldfit.families.formula import Formula
from foldfit.graph.building import guarded
from foldfit.graph.nodes import INPUT, Clip, Node, Sum

_PROBED_ROWS = 100


def _within_evidence(entry: Entry, node: Node, schema: Schema, data: Dataset, alone: bool) -> Node:
    """A formula, held level outside the range of each column where it has shown no law.

    A column's effect over the noise, times the root of the rows, is about its t statistic.
    """
    validation, (slots, lows, highs) = entry.search.validation, schema.usual_ranges
    held, margins = slots != data.slots.trend, np.zeros(len(slots))
    share, degree = entry.error / entry.search.judge.baseline, entry.settings.get("degree", 1)
    if degree > 1 and share > (policy.LAWFUL.get(degree, policy.EXACT_FIT) if alone else 0):
        margins = (highs - lows) / 12  # back to the range itself
    elif len(slots) <= policy.MOST_FLEXIBLE_COLUMNS:
        noise = max(np.std(entry.predictions - validation.y), 1e-9 * validation.y.std())
        groups = [[slot] for slot in slots]
        effects = describing.moves(node, data.rows.x[:_PROBED_ROWS], groups)
        held &= effects * np.sqrt(len(data)) < policy.CLEAR_EFFECT * noise
    if not held.any():
        return node
    ends = np.full((2, data.rows.x.shape[1]), [[-np.inf], [np.inf]])
    ends[:, slots[held]] = (lows + margins)[held], (highs - margins)[held]
    return node.reading(Clip([INPUT], *ends))


def assemble(
    winners: list[tuple[Entry, Member, float]], schema: Schema, data: Dataset, bounds: Bounds
) -> Node:
    """Each winner comes with its share. A row in the columns' usual ranges is predicted within half
    the targets' range of that range."""
    low, high, nodes = float(data.y.min()), float(data.y.max()), []
    textbook, alone = winners[0][0].search.textbook, len(winners) == 1
    for entry, member, _ in winners:
        node = member.node
        if isinstance(entry.family, Formula) and not textbook:
            node = _within_evidence(entry, node, schema, data, alone)
        if not alone:
            node = Clip([node], low, high) if entry.family.diverges else bounds.clipping(node)
        nodes.append(node)
    total, reach = Sum(nodes, [share for _, _, share in winners]), (high - low) / 2
    ends = bounds.clip(np.array([low - reach, high + reach])).tolist()
    return bounds.clipping(guarded(total, schema, *ends, always_free=textbook))
