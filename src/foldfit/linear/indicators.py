"""The products D'WD of several categories' indicators D, without forming D.

They are kept as the combinations of levels that occur, with their weights. The category of most
levels has a diagonal block, and so is eliminated exactly; what remains for the others is the Schur
complement S = D2'WD2 - C' M^-1 C, with M that diagonal and C = D1'WD2.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from foldfit.blocks.kernels import frozen, helper, kernel
from foldfit.blocks.rows import Floats, Indices, totals
from foldfit.blocks.threads import parallel_map, thread_count
from foldfit.blocks.vectors import load, store
from foldfit.linear.conjugate import conjugate_steps

_MOST_ITERATIONS, _SOLVED = 100_000, 1e-14  # of conjugate gradients; of a column's own size
_FEWEST_PACKED = 2**22  # combinations, below which their repeats do no harm
_MOST_DENSE_LEVELS, _MOST_DENSE_CELLS = 1000, 2**20  # of the others; and times the first's


@kernel
def _add_rows(to: Indices, taken: Indices, weights: Floats, values: Floats, sums: Floats) -> None:
    width = values.shape[1]
    for at in range(len(to)):
        target, source, weight = to[at] * width, taken[at] * width, weights[at]
        for column in range(0, width - 1, 2):
            more = load(values, source + column, 2) * weight
            store(sums, target + column, load(sums, target + column, 2) + more)
        if width % 2:
            sums[to[at], width - 1] += weight * values[taken[at], width - 1]


def add_rows(
    to: Indices, weights: Floats, values: Floats, sums: Floats, taken: Indices | None = None
) -> None:
    """sums[to[i]] += weights[i] * values[taken[i]], where `taken` is 0, 1, 2 ... by default."""
    given = to, np.arange(len(to)) if taken is None else taken, weights, values
    to, taken, weights, values = (frozen(np.ascontiguousarray(own)) for own in given)
    _add_rows(to, taken, weights, values, sums)


@helper
def _root(parents: Indices, level: Any) -> Any:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@kernel
def _join(first: Indices, second: Indices, shift: int, parents: Indices) -> int:
    joins = 0
    for at in range(len(first)):
        one, other = _root(parents, first[at]), _root(parents, second[at] + shift)
        parents[max(one, other)] = min(one, other)
        joins += one != other
    return joins


class Inverse(NamedTuple):
    """A row's d' (D'WD)^-1 d is the sum of its `shares`, plus the squared length of the sum of its
    `vectors`. Both have a table for each category."""

    shares: list[Floats]
    vectors: list[Floats]
    exact: bool


@dataclass(frozen=True)
class Indicators:
    counts: list[int]  # of levels, by category
    parts: list[tuple[Indices, Floats]]  # categories x combinations, and their weights
    packed: int = 0  # combinations, when repeats were last added up

    def merge(self, other: "Indicators") -> "Indicators":
        parts = self.parts + other.parts
        if sum(len(weights) for _, weights in parts) < max(2 * self.packed, _FEWEST_PACKED):
            return Indicators(self.counts, parts, self.packed)
        codes, weights = (np.concatenate(own, axis=-1) for own in zip(*parts, strict=True))
        which = codes[0]
        for own, count in zip(codes, self.counts, strict=True):
            _, firsts, which = np.unique(
                which * count + own, return_index=True, return_inverse=True
            )
        return Indicators(self.counts, [(codes[:, firsts], totals(which, weights))], len(firsts))

    @cached_property
    def masses(self) -> list[Floats]:
        return [
            np.sum([totals(codes[n], weights, count) for codes, weights in self.parts], axis=0)
            for n, count in enumerate(self.counts)
        ]

    @cached_property
    def _order(self) -> list[int]:
        return sorted(range(len(self.counts)), key=lambda n: -self.counts[n])

    @cached_property
    def _reciprocals(self) -> list[Floats]:
        return [np.divide(1, own, out=np.zeros(len(own)), where=own > 0) for own in self.masses]

    def _across(self, to: int, taken: int, values: Floats) -> Floats:
        """One off-diagonal block, times `values`."""

        def of_share(parts: list[tuple[Indices, Floats]]) -> Floats:
            sums = np.zeros((self.counts[to], values.shape[1]))
            for codes, weights in parts:
                add_rows(codes[to], weights, values, sums, codes[taken])
            return sums

        shares = min(thread_count(), len(self.parts))
        first, *others = parallel_map(of_share, [self.parts[n::shares] for n in range(shares)])
        return sum(others, first)

    def _others(self, stacked: Floats) -> dict[int, Floats]:
        cuts = np.cumsum([self.counts[n] for n in self._order[1:]])[:-1]
        return dict(zip(self._order[1:], np.split(stacked, cuts), strict=True))

    def _first_means(self, stacked: Floats) -> Floats:
        """M^-1 C, times effects of the other categories."""
        first = self._order[0]
        sums = sum(self._across(first, n, own) for n, own in self._others(stacked).items())
        return np.asarray(sums * self._reciprocals[first][:, None])

    def _complement(self, stacked: Floats) -> Floats:
        """S, times them."""
        first, effects, means = self._order[0], self._others(stacked), self._first_means(stacked)
        sums = {
            n: self.masses[n][:, None] * own - self._across(n, first, means)
            for n, own in effects.items()
        }
        for to, taken in permutations(effects, 2):
            sums[to] += self._across(to, taken, effects[taken])
        return np.vstack([*sums.values()])

    def solve(self, sums: list[Floats], squares: Floats) -> list[Floats]:
        """Each category's effects, from D'WZ and the weighted squares of the columns Z."""
        first, *others = self._order
        tables = {first: sums[first] * self._reciprocals[first][:, None]}
        if others:
            right = np.vstack([sums[n] - self._across(n, first, tables[first]) for n in others])
            masses = np.concatenate([self.masses[n] for n in others])
            masses = np.where(masses > 0, masses, 1.0)
            start, enough = np.sqrt((1 / masses) @ right**2), _SOLVED * np.sqrt(squares)
            # S is singular, so a column that goes on into its rounding would run away.
            found, going = np.zeros_like(right), start > enough
            steps = conjugate_steps(self._complement, right * going, masses)
            least = np.ones(len(start))
            for _ in range(_MOST_ITERATIONS):
                if not going.any():
                    break
                solution, sizes = next(steps)
                better = going & (sizes < least)
                found[:, better], least[better] = solution[:, better], sizes[better]
                stalled = (least * start < 1e3 * enough) & (sizes > 100 * least)
                going &= (sizes * start > enough) & ~stalled
            tables = {first: tables[first] - self._first_means(found)} | self._others(found)
        return [tables[n] for n in range(len(sums))]

    def _of(self, categories: Sequence[int]) -> "Indicators":
        parts = [(codes[list(categories)], weights) for codes, weights in self.parts]
        return Indicators([self.counts[n] for n in categories], parts)

    @cached_property
    def _dense_root(self) -> Floats | None:
        """R with R R' a generalised inverse of S, if S is small enough to be formed."""
        first, *others = self._order
        count = sum(self.counts[n] for n in others)
        if not 0 < count <= min(_MOST_DENSE_LEVELS, _MOST_DENSE_CELLS // self.counts[first]):
            return None
        scales = np.sqrt(np.concatenate([self._reciprocals[n] for n in others]))
        means = self._dense_means
        complement = np.block([[self._dense(a, b) for b in others] for a in others])
        complement -= means.T @ (means * self.masses[first][:, None])
        values, vectors = np.linalg.eigh(complement * np.outer(scales, scales))
        real = values > 1e-11
        return np.asarray(vectors[:, real] * scales[:, None] / np.sqrt(values[real]))

    def _dense(self, first: int, second: int) -> Floats:
        rows, columns = self.counts[first], self.counts[second]
        cells = (totals(c[first] * columns + c[second], w, rows * columns) for c, w in self.parts)
        return np.reshape(sum(cells), (rows, columns))

    @cached_property
    def _dense_means(self) -> Floats:
        first, *others = self._order
        return (
            np.hstack([self._dense(first, n) for n in others]) * self._reciprocals[first][:, None]
        )

    def _joined_rank(self, first: int, second: int) -> int:
        """Of two categories: their levels, less one for each set that is joined by rows."""
        shift = self.counts[first]
        parents = np.arange(shift + self.counts[second])
        pairs = (
            (np.ascontiguousarray(c[first]), np.ascontiguousarray(c[second])) for c, _ in self.parts
        )
        return sum(_join(one, other, shift, parents) for one, other in pairs)

    def rank(self, categories: Sequence[int] | None = None) -> int:
        """Of their indicators and a constant. Three or more categories of very many levels are
        compared only in pairs, which can overstate it a little."""
        order = [n for n in self._order if categories is None or n in categories]
        seen = [np.count_nonzero(own) for own in self.masses]
        if len(order) > 2:
            root = (self if categories is None else self._of(order))._dense_root
            if root is not None:
                return int(seen[order[0]] + root.shape[1])
        further = (
            min(self._joined_rank(earlier, own) - seen[earlier] for earlier in order[:place])
            for place, own in enumerate(order[1:], 1)
        )
        return int(seen[order[0]] + sum(further)) if order else 1

    def inverse(self) -> Inverse:
        """Beyond the size that can be formed, it is that of a balanced design."""
        first, *others = self._order
        if (root := self._dense_root) is None:
            excess = len(others) / len(self.counts) / self.masses[first].sum()
            return Inverse([own - excess for own in self._reciprocals], [], not others)
        vectors = {first: -self._dense_means @ root} | self._others(root)
        shares = [own * (n == first) for n, own in enumerate(self._reciprocals)]
        return Inverse(shares, [vectors[n] for n in range(len(shares))], True)
