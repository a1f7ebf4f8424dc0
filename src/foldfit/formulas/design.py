"""A formula's terms as the columns of a design matrix."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from foldfit.bases import Terms
from foldfit.blocks.doubled import Doubled
from foldfit.blocks.rows import Floats, Mask
from foldfit.errors import InputError
from foldfit.formulas.factors import Amounts, Builder, Labels
from foldfit.formulas.syntax import Factor, Specification
from foldfit.graph.nodes import Join, Node, Sum
from foldfit.graph.terms import Columns, Interaction, Operation

MOST_COLUMNS = 3000
_EXACT = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_HIGHEST_EXACT_POWER = 64


class Term(NamedTuple):
    text: str
    factors: frozenset[Factor]
    node: Node
    names: list[str]


def _side_by_side(parts: list[Floats], rows: int) -> Floats:
    return np.concatenate([np.empty((0, rows)), *(own.T for own in parts)]).T


def _exactly(node: Node, values: list[Doubled]) -> Doubled:
    """Sums, products and whole powers carry their rounding along. The rest are as rounded."""
    match node:
        case Operation(name=name) if name in _EXACT:
            return Doubled.of(_EXACT[name](*values))
        case Operation([_, Sum(weights=[], constant=power)], "^") if (
            power % 1 == 0 and 0 < power <= _HIGHEST_EXACT_POWER
        ):
            return reduce(operator.mul, [values[0]] * int(power))
        case Interaction():
            product = values[0][:, None, :] * values[1][:, :, None]
            return Doubled(*(own.reshape(len(own), -1) for own in (product.high, product.low)))
        case Join() | Columns():
            return Doubled(
                node.apply(*(v.high for v in values)), node.apply(*(v.low for v in values))
            )
    return Doubled.of(node.apply(*(own.high for own in values)))


@dataclass(frozen=True)
class Design(Terms):
    terms: list[Term]

    @property
    def parts(self) -> list[Node]:
        return [term.node for term in self.terms]

    @cached_property
    def count(self) -> int:
        return sum(len(term.names) for term in self.terms)

    def names(self, columns: Sequence[str] = ()) -> list[str]:
        return [name for term in self.terms for name in term.names]

    def penalty(self, spread: Floats) -> Floats:
        return np.ones(self.count)

    def _values(self, x: Any, apply: Any) -> list[Any]:
        values: dict[Node, Any] = {}
        for node in dict.fromkeys(own for part in self.parts for own in part.graph):
            values[node] = apply(node, [values[own] for own in node.inputs]) if node.inputs else x
        return [values[part] for part in self.parts]

    def expand(self, x: Floats) -> Floats:
        return _side_by_side(self._values(x, lambda node, values: node.apply(*values)), len(x))

    def expand_exactly(self, x: Floats) -> Doubled:
        parts = self._values(Doubled.of(x), _exactly)
        high, low = [own.high for own in parts], [own.low for own in parts]
        return Doubled(_side_by_side(high, len(x)), _side_by_side(low, len(x)))

    def by_term(self, flags: Mask) -> list[tuple[Term, Mask]]:
        cuts = np.cumsum([len(term.names) for term in self.terms])
        return list(zip(self.terms, np.split(flags, cuts), strict=False))

    def keeping(self, kept: Mask) -> "Design":
        terms = []
        for term, own in self.by_term(kept):
            node = term.node if own.all() else Columns([term.node], np.flatnonzero(own))
            terms += [term._replace(node=node, names=[*compress(term.names, own)])] * bool(
                own.any()
            )
        return Design(terms)


def _crossed(first: Amounts, second: Amounts) -> Amounts:
    names = [f"{inner}:{outer}" for outer in second.names for inner in first.names]
    return Amounts(Interaction([first.node, second.node]), names)


def build_design(formula: Specification, builder: Builder) -> tuple[Design, dict[str, str]]:
    """The design, and the reference level of each factor that has one.

    Within a term, a factor does without its reference level if the rest of the term is in the model
    already, as part of an earlier term, the intercept or the fixed effects.
    """
    factors = {factor: builder.factor(factor) for factor in formula.factors}
    earlier: list[tuple[set[Factor], set[str]]] = [(set(), set())] * formula.intercept
    earlier += [(set(), {name}) for name in formula.absorbed]
    terms, references, count = [], dict[str, str](), 0
    for term in formula.terms:
        text, built = ":".join(own.text for own in term), [factors[own] for own in term]
        amounts = {own for own in term if isinstance(factors[own], Amounts)}
        labels = {own.column for own in built if isinstance(own, Labels)}
        sizes = (
            len(own.levels) - 1 if isinstance(own, Labels) else own.node.width for own in built
        )
        if (count := count + math.prod(sizes)) > MOST_COLUMNS:
            raise InputError(
                f"With {text} the formula has {count:,} coefficients, and the limit is "
                f"{MOST_COLUMNS:,}. Put a column of many levels after |, or leave it out."
            )
        parts = []
        for own in built:
            if isinstance(own, Labels):
                rest = labels - {own.column}
                spanned = any(amounts == before and rest <= theirs for before, theirs in earlier)
                references |= {own.column: own.levels[own.reference]} if spanned else {}
            parts.append(own.coded(contrasts=spanned) if isinstance(own, Labels) else own)
        terms.append(Term(text, frozenset(term), *reduce(_crossed, parts)))
        earlier.append((amounts, labels))
    return Design(terms), references
