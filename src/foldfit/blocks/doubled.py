"""Double-double arithmetic: about 32 digits, held as the unevaluated sum of two floats.

The error-free steps are Knuth's sum and Dekker's product. They work on arrays and, compiled,
on scalars.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats


def exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b as its rounded value and the rounding error."""
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    """a * b as its rounded value and the rounding error."""
    rounded = a * b
    a_spread, b_spread = a * 134217729.0, b * 134217729.0  # 2**27 + 1 splits a float in halves
    a_top, b_top = a_spread - (a_spread - a), b_spread - (b_spread - b)
    a_rest, b_rest = a - a_top, b - b_top
    return rounded, (a_top * b_top - rounded) + a_top * b_rest + a_rest * b_top + a_rest * b_rest


@dataclass(frozen=True)
class Doubled:
    high: Floats
    low: Floats

    @staticmethod
    def of(value: Any) -> "Doubled":
        if isinstance(value, Doubled):
            return value
        high = np.asarray(value, np.float64)
        return Doubled(high, np.zeros(high.shape))

    @staticmethod
    def sum_of_rows(values: Floats) -> "Doubled":
        columns = values.T.tolist()
        high = [math.fsum(column) for column in columns]
        low = [math.fsum([*column, -top]) for column, top in zip(columns, high, strict=True)]
        return Doubled(np.array(high), np.array(low))

    def __getitem__(self, index: Any) -> "Doubled":
        return Doubled(self.high[index], self.low[index])

    def __add__(self, value: Any) -> "Doubled":
        other = Doubled.of(value)
        high, error = exact_sum(self.high, other.high)
        return Doubled(*exact_sum(high, error + (self.low + other.low)))

    def __sub__(self, value: Any) -> "Doubled":
        other = Doubled.of(value)
        return self + Doubled(-other.high, -other.low)

    def __mul__(self, value: Any) -> "Doubled":
        other = Doubled.of(value)
        high, error = exact_product(self.high, other.high)
        return Doubled(*exact_sum(high, error + (self.high * other.low + self.low * other.high)))
