"""The operations that a written formula's terms are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats, Indices
from foldfit.graph.nodes import Node

UNARY: dict[str, Callable[[Floats], Any]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "expm1": np.expm1,
    "sqrt": np.sqrt,
    "square": np.square,
    "abs": np.abs,
    "floor": np.floor,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "sinh": np.sinh,
    "asinh": np.arcsinh,
    "logit": lambda share: np.log(share / (1 - share)),
    "plogis": lambda odds: 1 / (1 + np.exp(-odds)),
}
BINARY: dict[str, Callable[[Floats, Floats], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "pmin": np.minimum,
    "pmax": np.maximum,
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **UNARY,
    **BINARY,
    "defined": lambda values: np.where(np.isfinite(values), values, np.nan),
}


@dataclass(frozen=True, eq=False)
class Columns(Node):
    """Some columns of its input."""

    slots: Indices

    @property
    def width(self) -> int:
        return len(self.slots)

    def apply(self, x: Floats) -> Floats:
        return x[:, self.slots[0], None] if len(self.slots) == 1 else x[:, self.slots]


@dataclass(frozen=True, eq=False)
class Operation(Node):
    """A named function of one input or two, cell by cell. Where it is undefined it gives NaN or
    infinity, and "defined" makes both NaN."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in _OPERATIONS:
            raise ValueError(f"no operation {self.name!r}")

    def apply(self, *values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(_OPERATIONS[self.name](*values), np.float64)


@dataclass(frozen=True, eq=False)
class Interaction(Node):
    """Each column of its first input times each of its second. The first's vary fastest."""

    @property
    def width(self) -> int:
        return self.inputs[0].width * self.inputs[1].width

    def apply(self, first: Floats, second: Floats) -> Floats:
        return (first[:, None, :] * second[:, :, None]).reshape(len(first), self.width)
