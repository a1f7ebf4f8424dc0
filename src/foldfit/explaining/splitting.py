"""A graph as sums of one effect for each column, and the rest, which gives the model from those.

A node that is not known here is simply among the rest.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from foldfit.bases.cosine import CosineTerms
from foldfit.bases.piecewise import PiecewiseTerms
from foldfit.bases.polynomial import PolynomialTerms
from foldfit.bases.spline import SplineTerms
from foldfit.blocks.rows import Floats, Indices
from foldfit.graph.building import picked
from foldfit.graph.nodes import (
    Affine,
    Basis,
    Clip,
    Function,
    Guard,
    Impute,
    Join,
    Lookup,
    Missing,
    Node,
    Sum,
    WordSum,
)
from foldfit.graph.terms import Columns

_SEVERAL = -1  # the owner of a sum over columns


@dataclass(frozen=True, eq=False)
class _Outside(Node):
    """How many of a row's numbers are outside a guard's ranges."""

    guard: Guard
    width = 1

    def apply(self, x: Floats) -> Floats:
        return np.asarray(self.guard.outside(x).sum(axis=1, keepdims=True), np.float64)


@dataclass(frozen=True, eq=False)
class _Plus(Node):
    def apply(self, first: Floats, *others: Floats) -> Floats:
        return sum(others, first)


_ADDING = Affine, Sum, WordSum, _Outside, _Plus


def _owners(node: Node, given: Indices) -> Indices | None:
    """The column that each output depends on, from its inputs'. None unless all are such sums."""
    match node:
        case Join():
            return given
        case Affine(weights=weights):
            first = given[(weights != 0).argmax(axis=0)]
            return np.where(
                ((weights != 0) & (given[:, None] != first)).any(axis=0), _SEVERAL, first
            )
        case _ if isinstance(node, _ADDING):
            return np.full(node.width, _SEVERAL)
        case _ if _SEVERAL in given:
            return None
        case Impute(slots=slots) | Missing(slots=slots) | Columns(slots=slots):
            return given[slots]
        case Lookup():
            return given[node.slots].repeat([table.shape[1] for table in node.tables])
        case Clip() | Function() | Basis(terms=PiecewiseTerms()):
            return given
        case Basis(terms=CosineTerms() as terms):
            return given[terms.owners]
        case Basis(terms=SplineTerms() | PolynomialTerms(interactions=False)):
            return np.full(node.width, _SEVERAL)
    return None


def _parts(node: Node) -> list[Node]:
    return [part for own in node.inputs for part in _parts(own)] if type(node) is Join else [node]


class _Rewriter:
    """Gives the same values by nodes of which as many as can be are sums."""

    def __init__(self, of_slots: Indices) -> None:
        self._of_slots = of_slots
        self.owners: dict[Node, Indices] = {}
        self.sums: set[Node] = set()  # those of `owners` that come after an addition

    def _noted(self, node: Node) -> Node:
        if not node.inputs:
            self.owners[node] = self._of_slots
        elif all(own in self.owners for own in node.inputs):
            found = _owners(node, np.concatenate([self.owners[own] for own in node.inputs]))
            if found is not None:
                self.owners[node] = found
                if isinstance(node, _ADDING) or not self.sums.isdisjoint(node.inputs):
                    self.sums.add(node)
        return node

    def _distributed(self, node: Affine | Basis) -> Node:
        """Over the parts of its input, so that one which is no sum does not spoil the others."""
        pieces, start = [], 0
        for part in (own for own in _parts(node.inputs[0]) if own.width):
            span, start = slice(start, start + part.width), start + part.width
            if isinstance(node, Affine):
                origin = None if node.origin is None else node.origin[span]
                pieces.append(self._noted(Affine([part], node.weights[span], origin)))
            elif isinstance(node.terms, PiecewiseTerms):
                terms = PiecewiseTerms(node.terms.knots[span], node.terms.values[span])
                pieces.append(self._noted(Basis([part], terms)))
        if not isinstance(node, Affine):
            return Join(pieces)
        sums = [own for own in pieces if own in self.sums]
        others = [own for own in pieces if own not in self.sums]
        return _Plus([self._noted(_Plus(sums)), *others] if sums else others)

    def copy(self, node: Node, inputs: list[Node]) -> Node:
        if isinstance(node, Guard):  # which then reads one sum, and not the whole row
            count, none = self._noted(_Outside([inputs[1]], node)), np.zeros(1)
            return Guard([inputs[0], count], node.low, node.high, np.array([0]), none, none)
        if isinstance(node, Join):  # whose width the input alone would understate
            every = self._noted(picked(range(len(self._of_slots))))
            inputs = [own if own.inputs else every for own in inputs]
        # An unchanged node keeps any index that it has built.
        node = self._noted(node if inputs == node.inputs else replace(node, inputs=inputs))
        match node:
            case Affine(inputs=[Join()]) | Basis(inputs=[Join()], terms=PiecewiseTerms()):
                return node if node in self.owners else self._noted(self._distributed(node))
        return node


class Split(NamedTuple):
    sums: list[Node]
    rest: list[Node]  # each after its inputs
    model: Node  # the last of either


def split(model: Node, owners: Indices) -> Split:
    """`owners` has the column of each of the matrix's slots."""
    rewriter, copies = _Rewriter(owners), dict[Node, Node]()
    for node in model.graph:
        copies[node] = rewriter.copy(node, [copies[own] for own in node.inputs])
    model, sums = copies[model], rewriter.sums
    needed = {model}
    for node in reversed(model.graph):
        if node in needed and node not in sums:
            needed.update(node.inputs)
    kept = [node for node in model.graph if node in needed]
    return Split([n for n in kept if n in sums], [n for n in kept if n not in sums], model)
