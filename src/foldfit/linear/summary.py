"""The mergeable summary of a block of rows, from which least squares is solved."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.rows import Floats, Indices, Rows, check_finite
from foldfit.blocks.threads import parallel_map, spans, thread_count
from foldfit.errors import InputError
from foldfit.linear.products import CrossProducts


@dataclass(frozen=True)
class Summary:
    """Weighted moments of the terms followed by the targets.

    The mean is `origin + offset`, kept in two parts so that a timestamp loses no digits.
    `matrix` holds the centred cross-products C or, if `factored`, any F with F'F = C. A factor
    costs more to make, and keeps twice the digits of an ill-conditioned problem.
    """

    rows: int
    weight: float
    terms: int
    origin: Floats
    offset: Floats
    matrix: Floats
    factored: bool

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def products(self) -> Floats:
        return self.matrix.T @ self.matrix if self.factored else self.matrix

    @cached_property
    def squares(self) -> Floats:
        """The diagonal of `products`."""
        if self.factored:
            return np.asarray(np.einsum("ij,ij->j", self.matrix, self.matrix))
        return np.maximum(self.matrix.diagonal(), 0.0)

    def leading(self, terms: int) -> "Summary":
        """The summary of the first few terms, with all the targets."""
        if terms == self.terms:
            return self
        return self._select(terms, np.r_[:terms, self.terms : len(self.origin)])

    def of_target(self, target: int) -> "Summary":
        return self._select(self.terms, np.r_[: self.terms, self.terms + target])

    def _select(self, terms: int, kept: Indices) -> "Summary":
        matrix = self.matrix[:, kept] if self.factored else self.matrix[np.ix_(kept, kept)]
        origin, offset = self.origin[kept], self.offset[kept]
        return replace(self, terms=terms, origin=origin, offset=offset, matrix=matrix)

    def as_factor(self) -> "Summary":
        """In factored form, with no more digits than the cross-products had."""
        if self.factored:
            return self
        scale = np.sqrt(self.squares)
        unit = np.where(scale > 0, scale, 1.0)
        values, vectors = np.linalg.eigh(self.matrix / np.outer(unit, unit))
        factor = (vectors * np.sqrt(np.maximum(values, 0.0))).T * scale
        return replace(self, matrix=factor, factored=True)

    def merge(self, other: "Summary") -> "Summary":
        """Chan, Golub and LeVeque's pairwise update. Both must be factored, or neither."""
        weight = self.weight + other.weight
        step = (other.origin - self.origin) + (other.offset - self.offset)
        between = step * np.sqrt(self.weight / weight * other.weight)
        if self.factored:
            matrix = _compact(np.vstack([self.matrix, other.matrix, between]))
        else:
            matrix = np.outer(between, between)
            matrix += self.matrix
            matrix += other.matrix
        heavier, move = (
            (self, other.weight) if self.weight >= other.weight else (other, -self.weight)
        )
        offset = heavier.offset + step * (move / weight)
        rows = self.rows + other.rows
        return Summary(rows, weight, self.terms, heavier.origin, offset, matrix, self.factored)


def merge_all(summaries: Iterable[Summary]) -> Summary:
    return reduce(Summary.merge, summaries)


def all_but_each(summaries: list[Summary]) -> Iterator[Summary]:
    """For each summary, the merge of the others.

    Subtracting from the total would fail where one holds an outlier or a whole category.
    """
    later = [summaries[-1]]
    for summary in summaries[-2:0:-1]:
        later.append(summary.merge(later[-1]))
    yield later.pop()
    earlier = summaries[0]
    for summary in summaries[1:-1]:
        yield earlier.merge(later.pop())
        earlier = earlier.merge(summary)
    yield earlier


def _compact(factor: Floats) -> Floats:
    return np.asarray(np.linalg.qr(factor, mode="r")) if len(factor) > factor.shape[1] else factor


def block_rows(terms: int) -> int:
    """How many rows to expand at a time, so that their terms stay in cache."""
    return min(max(2**18 // (terms + 1), 256), 16384)


def blocks(part: slice | Indices, size: int) -> Sequence[slice | Indices]:
    """Cut a range of rows, or a list of them, into pieces of at most `size`."""
    if isinstance(part, slice):
        pieces = spans(part.stop - part.start, size)
        return [slice(part.start + piece.start, part.start + piece.stop) for piece in pieces]
    return [part[piece] for piece in spans(len(part), size)]


def _centred(rows: Rows, terms: Terms) -> tuple[Floats, Floats, Floats]:
    """A few rows' terms and targets about their mean: origin, offset and the centred values."""
    values = np.concatenate([terms.expand(rows.x), rows.y], axis=1)
    weights = rows.all_weights
    origin = values[weights.argmax()].copy()
    values -= origin
    offset = weights @ values / weights.sum()
    values -= offset
    return origin, offset, values


def _factor_of(rows: Rows, terms: Terms, part: slice | Indices) -> Summary:
    def one(piece: slice | Indices) -> Summary:
        block = rows.take(piece)
        origin, offset, values = _centred(block, terms)
        weights = block.all_weights
        factor = _compact(values if block.weights is None else values * np.sqrt(weights)[:, None])
        return Summary(len(block), weights.sum(), terms.count, origin, offset, factor, True)

    return merge_all(map(one, blocks(part, max(2**16 // (terms.count + 1), 8 * terms.count))))


def _products_about(origin: Floats, rows: Rows, terms: Terms, part: slice | Indices) -> Summary:
    products = CrossProducts(origin)
    if isinstance(terms, PlainTerms) and isinstance(rows.x, np.ndarray):
        products.add(rows.x, rows.y, rows.weights, part)
    else:
        for block in map(rows.take, blocks(part, block_rows(terms.count))):
            products.add(terms.expand(block.x), block.y, block.weights, slice(None))
    sums = products.result()
    weight, totals = sums[-1, -1], sums[-1, :-1]
    offset = totals / weight
    centred = sums[:-1, :-1] - offset[:, None] * totals
    count = part.stop - part.start if isinstance(part, slice) else len(part)
    return Summary(count, weight, terms.count, origin, offset, centred, False)


def _products_of(rows: Rows, terms: Terms, part: slice | Indices) -> Summary:
    if isinstance(part, slice):
        sample: slice | Indices = slice(part.start, part.stop, (part.stop - part.start) // 32 + 1)
    else:
        sample = part[:: len(part) // 32 + 1]
    origin, offset, _ = _centred(rows.take(sample), terms)
    summary = _products_about(origin + offset, rows, terms, part)
    if (summary.weight * summary.offset**2 > 100 * summary.squares).any():
        # The sample was far from the mean, so centring cancelled digits.
        return _products_about(summary.mean, rows, terms, part)
    return summary


def summarise(
    rows: Rows, terms: Terms, index: Indices | None = None, *, factored: bool = False
) -> Summary:
    """Summarise all the rows, or those of `index`, on all threads."""
    count = len(rows) if index is None else len(index)
    shares = 1 + min(count * (terms.count + 8) ** 2 // 2**24, count // 512)
    if count <= terms.count and factored:
        shares = 1  # the rows are their own factor
    shares = min(shares, thread_count() * (4 if terms.count < 200 and index is None else 1))
    summary_of = _factor_of if factored else _products_of
    parts = blocks(slice(0, count) if index is None else index, -(-count // shares))
    with np.errstate(invalid="ignore", over="ignore"):
        summary = merge_all(parallel_map(lambda part: summary_of(rows, terms, part), parts))
        # A NaN anywhere reaches these sums, which saves a pass over the input.
        finite = np.isfinite(summary.squares.sum())
    if not finite:
        check_finite(rows.x, "X")
        raise InputError("The terms are too large to square. Rescale the columns or the weights.")
    return summary
