"""The operations of a model. Each maps matrices of rows to another, and holds all its constants.

A node knows nothing of fitting. Its fields are the file format, so what it does never changes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from foldfit.bases import Terms
from foldfit.bases.radial import RadialTerms
from foldfit.blocks.rows import Floats, Indices, Mask
from foldfit.blocks.threads import one_blas_thread, parallel_map, spans
from foldfit.linear.summary import block_rows
from foldfit.process.patches import Patches

_BATCH = 2**18  # rows that a search takes at once
_FEW_ROWS = 32  # below which a call to NumPy costs more than its work
_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "exp": np.exp,
    "square": np.square,
    "sqrt": np.sqrt,
    "float32": lambda values: values.astype(np.float32).astype(np.float64),
}


@dataclass(frozen=True, eq=False)
class Node:
    inputs: list["Node"]
    holds_rows: ClassVar[bool] = False  # whether training rows can be recovered from it
    searches: ClassVar[bool] = False  # whether it is quicker on large batches than in the cache

    def apply(self, *values: Any) -> Floats:
        raise TypeError(f"A {type(self).__name__} is given its values.")

    @property
    def width(self) -> int:
        """Its columns."""
        return self.inputs[0].width

    @cached_property
    def graph(self) -> list["Node"]:
        """Every node that this one needs, each once and after its inputs; then this one."""
        return list(dict.fromkeys([*(n for own in self.inputs for n in own.graph), self]))

    @cached_property
    def _stages(self) -> tuple[list["Node"], list["Node"], list["Node"]]:
        """The nodes that need no search, those of them that the rest take, and the rest."""
        late = [node for node in self.graph if any(own.searches for own in node.graph)]
        early = [node for node in self.graph if node not in late]
        taken = {own: None for node in late for own in node.inputs if own in early}
        return early, list(taken) or [self], late

    def reading(self, source: "Node") -> "Node":
        """The same graph, with `source` in place of its input."""
        copies: dict[Node, Node] = {}
        for node in self.graph:
            inputs = [copies[own] for own in node.inputs]
            copies[node] = replace(node, inputs=inputs) if inputs else source
        return copies[self]

    def evaluate(self, x: Floats) -> Floats:
        """Of one block of the schema's matrix."""
        return run(self.graph, x, {})[self]

    def _in_blocks(self, x: Floats) -> Iterator[Floats]:
        early, taken, late = self._stages
        size = block_rows(max(node.width for node in early)) // 2

        def begin(block: Floats) -> list[Floats]:
            values = run(early, block, {})
            return [values[node] for node in taken]

        for batch in (x[span] for span in spans(len(x), _BATCH)):
            blocks = parallel_map(begin, (batch[span] for span in spans(len(batch), size)))
            values = dict(zip(taken, map(np.concatenate, zip(*blocks, strict=True)), strict=True))
            yield run(late, batch, values)[self]

    def transform(self, x: Floats) -> Floats:
        """Of any number of rows, on all threads."""
        with np.errstate(over="ignore", invalid="ignore"):
            if len(x) < _FEW_ROWS:
                return self.evaluate(x) if len(x) else np.empty((0, self.width))
            with one_blas_thread():
                return np.concatenate(list(self._in_blocks(x)))

    def predict(self, x: Floats) -> Floats:
        return self.transform(x)[:, 0]


def run(nodes: list[Node], x: Floats, values: dict[Node, Floats]) -> dict[Node, Floats]:
    """Add the values of these nodes to those that are known."""
    for node in nodes:
        values[node] = node.apply(*[values[own] for own in node.inputs]) if node.inputs else x
    return values


@dataclass(frozen=True, eq=False)
class Input(Node):
    """The schema's matrix: numbers, with NaN where they are missing, then the codes of levels."""

    width = 1  # the nodes that read it pick their columns


INPUT = Input([])


@dataclass(frozen=True, eq=False)
class Impute(Node):
    """Some columns, with a fill for each NaN."""

    slots: Indices
    fills: Floats

    @property
    def width(self) -> int:
        return len(self.slots)

    def apply(self, x: Floats) -> Floats:
        values = x.take(self.slots, axis=1)
        np.copyto(values, self.fills, where=np.isnan(values))
        return values


@dataclass(frozen=True, eq=False)
class Missing(Node):
    """For some columns, 1 where a value is NaN."""

    slots: Indices

    @property
    def width(self) -> int:
        return len(self.slots)

    def apply(self, x: Floats) -> Floats:
        return np.isnan(x.take(self.slots, axis=1)).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Lookup(Node):
    """For some columns of codes, the rows of their tables. The last is for -1, an unseen level."""

    slots: list[int]
    tables: list[Floats]

    @cached_property
    def width(self) -> int:
        return sum(table.shape[1] for table in self.tables)

    @cached_property
    def _flat(self) -> tuple[Indices, Indices, Floats]:
        """Each output's slot, and where its values start. They begin with that of code -1."""
        rolled = (np.vstack([table[-1:], table[:-1]]).T.ravel() for table in self.tables)
        rows, widths = np.array([table.shape for table in self.tables], np.intp).reshape(-1, 2).T
        starts = np.append(1, rows.repeat(widths)).cumsum()[:-1]
        slots = np.array(self.slots, np.intp).repeat(widths)
        return slots, starts, np.concatenate([np.empty(0), *rolled])

    def apply(self, x: Floats) -> Floats:
        if len(x) < _FEW_ROWS or self.width <= len(self.slots):
            slots, starts, values = self._flat
            return values.take(x.take(slots, axis=1).astype(np.intp) + starts)
        pairs = zip(self.slots, self.tables, strict=True)
        return np.hstack([table[x[:, slot].astype(np.intp)] for slot, table in pairs])


@dataclass(frozen=True, eq=False)
class WordSum(Node):
    """The sum of an effect for each code in a range of columns. Code -1 has none."""

    start: int
    stop: int
    effects: Floats
    width = 1

    @cached_property
    def _padded(self) -> Floats:
        return np.append(self.effects, 0.0)

    def apply(self, x: Floats) -> Floats:
        codes = x[:, self.start : self.stop].astype(np.intp)
        return np.asarray(self._padded.take(codes).sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Basis(Node):
    """Legendre products, B-splines, cosine series or piecewise-linear functions of its input."""

    terms: Terms

    @property
    def width(self) -> int:
        return self.terms.count

    def apply(self, x: Floats) -> Floats:
        return self.terms.expand(x)


@dataclass(frozen=True, eq=False)
class Affine(Node):
    """(x - origin) @ weights. Subtracting first keeps large offsets harmless."""

    weights: Floats
    origin: Floats | None = None

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    def apply(self, x: Floats) -> Floats:
        return (x if self.origin is None else x - self.origin) @ self.weights


@dataclass(frozen=True, eq=False)
class KernelSum(Node):
    """A weighted sum of radial bumps around some points."""

    bumps: RadialTerms
    weights: Floats
    holds_rows = True
    width = 1

    def apply(self, x: Floats) -> Floats:
        return self.bumps.weighted_sum(x, self.weights)[:, None]


@dataclass(frozen=True, eq=False)
class PatchSum(Node):
    """The same over the patch of points that a query's cell has."""

    patches: Patches
    holds_rows = searches = True
    width = 1

    def apply(self, x: Floats) -> Floats:
        return self.patches.predict(x)[:, None]


@dataclass(frozen=True, eq=False)
class Sum(Node):
    """A constant, and its inputs times their weights. With no weights it is the constant."""

    weights: list[float]
    constant: float = 0.0
    width = 1

    def apply(self, *values: Floats) -> Floats:
        total = np.full((len(values[0]), 1), self.constant)
        for weight, own in zip(self.weights, values, strict=False):
            total += own if weight == 1 else weight * own
        return total


@dataclass(frozen=True, eq=False)
class Product(Node):
    """Of two inputs."""

    def apply(self, first: Floats, second: Floats) -> Floats:
        return first * second


@dataclass(frozen=True, eq=False)
class Join(Node):
    """Its inputs side by side."""

    @property
    def width(self) -> int:
        return sum(node.width for node in self.inputs)

    def apply(self, *values: Floats) -> Floats:
        return np.concatenate(values, axis=1)


@dataclass(frozen=True, eq=False)
class Clip(Node):
    low: Floats | float = -np.inf
    high: Floats | float = np.inf

    def apply(self, x: Floats) -> Floats:
        return np.asarray(np.minimum(np.maximum(x, self.low), self.high))


@dataclass(frozen=True, eq=False)
class Function(Node):
    """The inverse of the target's transform, a root, or rounding."""

    name: str

    def apply(self, x: Floats) -> Floats:
        return _FUNCTIONS[self.name](x)


@dataclass(frozen=True, eq=False)
class Guard(Node):
    """Clips a prediction, unless it is finite and its row is outside the ranges of some columns.

    With no ranges, every row counts as outside them.
    """

    low: float
    high: float
    slots: Indices
    lows: Floats | None
    highs: Floats | None

    def outside(self, x: Floats) -> Mask:
        """Rows x slots."""
        if self.lows is None or self.highs is None:
            return np.ones((len(x), 1), bool)
        numbers = x[:, self.slots]
        return (numbers < self.lows) | (numbers > self.highs)

    def apply(self, predictions: Floats, x: Floats) -> Floats:
        tame = (predictions >= self.low) & (predictions <= self.high)
        if tame.all():
            return predictions
        free = np.isfinite(predictions) & self.outside(x).any(axis=1, keepdims=True)
        return np.where(free, predictions, np.clip(np.nan_to_num(predictions), self.low, self.high))
