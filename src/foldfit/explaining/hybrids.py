"""Predictions for hybrids, which have some columns from a row and the rest from a background row.

They come along walks, each step of which moves one column from either row to the other. Much of a
graph is a sum of one effect for each column. A step changes one term of it, so only the rest of the
graph is evaluated for each hybrid.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from foldfit.bases.cosine import CosineTerms
from foldfit.bases.piecewise import PiecewiseTerms
from foldfit.bases.polynomial import PolynomialTerms
from foldfit.bases.spline import SplineTerms
from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Indices
from foldfit.blocks.threads import parallel_map, spans
from foldfit.graph import nodes, terms
from foldfit.graph.building import joined
from foldfit.graph.nodes import Node

_CELLS = 2**18  # of a block of hybrids, which stays in the cache
_FEWEST_FOR_A_SEARCH = 2**13  # hybrids
_CELL_BY_CELL = nodes.Input, nodes.Impute, nodes.Missing, nodes.Lookup, nodes.Clip, nodes.Function
_ADDING = nodes.Affine, nodes.Sum, nodes.WordSum
_ARRANGING = nodes.Join, terms.Columns


@dataclass(frozen=True, eq=False)
class _Outside(Node):
    """How many of a row's numbers are outside a guard's ranges."""

    guard: nodes.Guard
    width = 1

    def apply(self, x: Floats) -> Floats:
        return np.asarray(self.guard.outside(x).sum(axis=1, keepdims=True), np.float64)


def _with_counting_guards(model: Node) -> Node:
    """The same predictions, from guards that read one sum and not the whole row."""
    copies: dict[Node, Node] = {}
    for node in model.graph:
        inputs = [copies[own] for own in node.inputs]
        if isinstance(node, nodes.Guard):
            count, none = _Outside([inputs[1]], node), np.zeros(1)
            ends = node.low, node.high
            copies[node] = nodes.Guard([inputs[0], count], *ends, np.array([0]), none, none)
        else:  # an unchanged node keeps the index that it has built
            copies[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
    return copies[model]


def _keeps_columns_apart(node: Node) -> bool:
    if not isinstance(node, nodes.Basis):
        return isinstance(node, _CELL_BY_CELL + _ARRANGING)
    if isinstance(basis := node.terms, PolynomialTerms):
        return basis.degree == 1 or not basis.interactions
    return isinstance(basis, CosineTerms | PiecewiseTerms | SplineTerms)


def _split(model: Node) -> tuple[list[Node], list[Node]]:
    """The last nodes that are sums of effects, and the nodes that give the model from those.

    A node that is not known here is simply among the latter.
    """
    apart, summed = set[Node](), set[Node]()  # each output is of one column; or a sum of such
    for node in model.graph:
        if _keeps_columns_apart(node) and apart.issuperset(node.inputs):
            apart.add(node)
        elif isinstance(node, (*_ADDING, *_ARRANGING, _Outside)) and all(
            own in apart or own in summed for own in node.inputs
        ):
            summed.add(node)
    needed = {model}
    for node in reversed(model.graph):
        if node in needed and node not in summed:
            needed.update(node.inputs)
    kept = [node for node in model.graph if node in needed]
    return [n for n in kept if n in summed], [n for n in kept if n not in summed]


class Rows(NamedTuple):
    x: Floats
    effects: Floats  # rows x columns x sums: what each column adds, against one background row

    def take(self, index: Indices) -> "Rows":
        return Rows(self.x[index], self.effects[index])


@kernel
def _walk(
    rows: Rows,
    background: Rows,
    starts: Floats,
    steps: Indices,
    slots: tuple[Indices, Indices],
    first: int,
    x: Floats,
    sums: Floats,
) -> None:
    """Fill walks x steps x anything. Walk n goes from background row n % rows to row n // rows.

    A step j >= 0 takes column j from the row, and ~j gives it back.
    """
    cuts, listed = slots
    for walk in range(len(x)):
        row, home = divmod(first + walk, len(starts))
        for step in range(x.shape[1]):
            taking = steps[home, step] >= 0
            column, sign = (steps[home, step], 1.0) if taking else (~steps[home, step], -1.0)
            before, after = (sums[walk, step - 1] if step else starts[home]), sums[walk, step]
            own, other = rows.effects[row, column], background.effects[home, column]
            for at in range(len(after)):
                after[at] = before[at] + sign * (own[at] - other[at])
            if x.shape[2]:
                before, after = (x[walk, step - 1] if step else background.x[home]), x[walk, step]
                for at in range(len(after)):
                    after[at] = before[at]
                source = rows.x[row] if taking else background.x[home]
                for at in range(cuts[column], cuts[column + 1]):
                    after[listed[at]] = source[listed[at]]


class Hybrids:
    """`columns` are groups of the matrix's slots, which move together."""

    def __init__(self, model: Node, columns: list[list[int]], background: Floats) -> None:
        self._model, self._first = _with_counting_guards(model), background[0]
        self._sums, self._rest = _split(self._model)
        self._joined = joined(*self._sums)
        cuts = np.cumsum([0, *map(len, columns)])
        self._slots = cuts, np.array([slot for own in columns for slot in own], np.intp)
        self._owners = np.repeat(np.arange(len(columns)), np.diff(cuts))
        self._background = self.prepare(background)
        self._starts = np.ascontiguousarray(self._joined.transform(background))
        reads_x = any(not node.inputs for node in self._rest)
        self._width = background.shape[1] * reads_x

    @property
    def sums(self) -> int:
        return self._joined.width

    def prepare(self, x: Floats) -> Rows:
        columns, slots = len(self._slots[0]) - 1, self._slots[1]
        effects = np.empty((len(x), columns, self.sums))
        for span in spans(len(x), 16 * _CELLS // (columns * x.shape[1])):
            probes = np.tile(self._first, (len(x[span]), columns, 1))
            probes[:, self._owners, slots] = x[span, slots]
            found = self._joined.transform(probes.reshape(-1, x.shape[1]))
            effects[span] = found.reshape(-1, columns, self.sums)
        return Rows(np.array(x, order="C"), effects)

    def along(self, rows: Rows, steps: Indices) -> Floats:
        """Rows x background rows x steps. Each background row has a walk of its own."""
        homes, length = steps.shape
        widest = max(self._width, self.sums, *(node.width for node in self._rest))
        searches = any(node.searches for node in self._rest)
        size = max(_CELLS // widest, _FEWEST_FOR_A_SEARCH * searches) // length
        cuts = np.cumsum([node.width for node in self._sums])

        def predict(span: slice) -> Floats:
            shape = span.stop - span.start, length
            x, sums = np.empty((*shape, self._width)), np.empty((*shape, self.sums))
            _walk(rows, self._background, self._starts, steps, self._slots, span.start, x, sums)
            x, sums = (own.reshape(shape[0] * length, -1) for own in (x, sums))
            known = dict(zip(self._sums, np.hsplit(sums, cuts), strict=False))
            return nodes.run(self._rest, x, known)[self._model]

        found = parallel_map(predict, spans(len(rows.x) * homes, size))
        return np.concatenate(found).reshape(len(rows.x), homes, length)
