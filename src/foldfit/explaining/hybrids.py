"""Predictions for hybrids, which have some columns from a row and the rest from a background row.

They come along walks, each step of which moves one column from either row to the other. That
changes one term of each of the graph's sums, so only the rest of it is evaluated for each hybrid.
"""

from typing import NamedTuple

import numpy as np

from foldfit.blocks.kernels import kernel
from foldfit.blocks.rows import Floats, Indices, Mask
from foldfit.blocks.threads import parallel_map, spans
from foldfit.explaining.splitting import split
from foldfit.graph.building import joined
from foldfit.graph.nodes import Node, run

_CELLS = 2**18  # of a block of hybrids, which stays in the cache
_FEWEST_FOR_A_SEARCH = 2**13  # hybrids


class Ends(NamedTuple):
    """Rows that walks go from or to."""

    x: Floats
    effects: Floats  # rows x columns x sums: what each column adds, against one background row

    def take(self, index: Indices) -> "Ends":
        return Ends(self.x[index], self.effects[index])


class _State(NamedTuple):
    """Of some hybrids. `x` has no columns if only sums are read."""

    x: Floats
    sums: Floats


@kernel
def _walk(
    rows: Ends,
    homes: Ends,
    starts: Floats,
    slots: tuple[Indices, Indices],
    steps: Indices,
    first: int,
    wanted: Mask,
    out: _State,
) -> None:
    """Walk n goes from home n % homes to row n // homes. A step j >= 0 takes column j from the row,
    and ~j gives it back. `out` has a line for each wanted step, and a last one to work in."""
    (cuts, listed), x, sums, line = slots, out.x[-1], out.sums[-1], 0
    for walk in range(len(wanted)):
        row, home = divmod(first + walk, len(starts))
        for at in range(len(x)):
            x[at] = homes.x[home, at]
        for at in range(len(sums)):
            sums[at] = starts[home, at]
        for step in range(wanted.shape[1]):
            taking = steps[home, step] >= 0
            column, sign = (steps[home, step], 1.0) if taking else (~steps[home, step], -1.0)
            own, other = rows.effects[row, column], homes.effects[home, column]
            for at in range(len(sums)):
                sums[at] += sign * (own[at] - other[at])
            for at in range(cuts[column], cuts[column + 1] * (len(x) > 0)):
                x[listed[at]] = rows.x[row, listed[at]] if taking else homes.x[home, listed[at]]
            if wanted[walk, step]:
                for at in range(len(x)):
                    out.x[line, at] = x[at]
                for at in range(len(sums)):
                    out.sums[line, at] = sums[at]
                line += 1


class Hybrids:
    """`columns` are groups of the matrix's slots, which move together."""

    def __init__(self, model: Node, columns: list[list[int]], background: Floats) -> None:
        cuts = np.cumsum([0, *map(len, columns)])
        listed = np.array([slot for own in columns for slot in own], np.intp)
        self._slots, self._first = (cuts, listed), background[0]
        self._owners = np.repeat(np.arange(len(columns)), np.diff(cuts))[np.argsort(listed)]
        self._graph = split(model, self._owners)
        self._sums = joined(*self._graph.sums)
        self._read_slots = len(listed) * any(not node.inputs for node in self._graph.rest)
        self._homes = self.ends(background)
        self._starts = np.ascontiguousarray(self._sums.transform(background))

    @property
    def sums(self) -> int:
        return self._sums.width

    @property
    def widest(self) -> int:
        """Of what is worked out for each hybrid."""
        return max(self._read_slots, self.sums, *(node.width for node in self._graph.rest))

    def ends(self, x: Floats) -> Ends:
        columns = len(self._slots[0]) - 1
        effects = np.empty((len(x), columns, self.sums))
        for span in spans(len(x), 16 * _CELLS // (columns * x.shape[1])):
            probes = np.tile(self._first, (len(x[span]), columns, 1))
            probes[:, self._owners, np.arange(x.shape[1])] = x[span]
            found = self._sums.transform(probes.reshape(-1, x.shape[1]))
            effects[span] = found.reshape(-1, columns, self.sums)
        return Ends(np.array(x, order="C"), effects)

    def along(self, rows: Ends, steps: Indices, wanted: Mask) -> Floats:
        """Rows x background rows x steps, with NaN where none is wanted. Each background row has a
        walk of its own."""
        (sums, rest, model), length = self._graph, steps.shape[1]
        searches = any(node.searches for node in rest)
        slots, size = self._read_slots, max(_CELLS // self.widest, _FEWEST_FOR_A_SEARCH * searches)
        cuts, out = np.cumsum([node.width for node in sums]), np.full(wanted.shape, np.nan)
        walks, lines = np.ascontiguousarray(wanted).reshape(-1, length), out.reshape(-1, length)

        def predict(span: slice) -> None:
            if count := np.count_nonzero(own := walks[span]):
                found = _State(np.empty((count + 1, slots)), np.empty((count + 1, self.sums)))
                _walk(rows, self._homes, self._starts, self._slots, steps, span.start, own, found)
                known = dict(zip(sums, np.hsplit(found.sums[:-1], cuts), strict=False))
                lines[span][own] = run(rest, found.x[:-1], known)[model][:, 0]

        parallel_map(predict, spans(len(walks), int(size / (length * walks.mean()))))
        return out
