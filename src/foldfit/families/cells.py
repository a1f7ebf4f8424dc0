"""A sparse table of one category's levels by another's, such as viewers by films."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldfit.blocks.rows import Mask

Singles = NDArray[np.float32]
Codes = NDArray[np.int32]


@dataclass(frozen=True)
class Cells:
    """Those that are filled, row after row: an order that owes nothing to how they came."""

    starts: Codes  # of each row, and the end of the last
    columns: Codes
    weights: Singles
    values: Singles
    width: int

    @staticmethod
    def of(codes: list[Codes], shape: list[int], values: Singles, weights: Singles) -> "Cells":
        """A cell that comes several times gets their weighted mean, and all their weight."""
        from scipy.sparse import csr_array

        def summed(entries: Singles) -> Any:
            """In float64, whose rounding by the order of the rows is then rounded away."""
            table = csr_array((entries.astype(float), codes), tuple(shape))
            table.data = table.data.astype(np.float32)
            return table

        sums, masses = summed(weights * values).data, summed(weights)
        return Cells(masses.indptr, masses.indices, masses.data, sums / masses.data, shape[1])

    def __len__(self) -> int:
        return len(self.values)

    @property
    def counts(self) -> Codes:
        """By row."""
        return np.diff(self.starts)

    @property
    def rows(self) -> Codes:
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)

    def matrix(self, entries: Singles) -> Any:
        from scipy.sparse import csr_array

        return csr_array((entries, self.columns, self.starts), (len(self.counts), self.width))

    def take(self, kept: Mask) -> "Cells":
        starts = np.searchsorted(np.flatnonzero(kept), self.starts).astype(self.starts.dtype)
        return Cells(starts, self.columns[kept], self.weights[kept], self.values[kept], self.width)

    def transposed(self) -> "Cells":
        weights, values = self.matrix(self.weights).tocsc().data, self.matrix(self.values).tocsc()
        return Cells(values.indptr, values.indices, weights, values.data, len(self.counts))
