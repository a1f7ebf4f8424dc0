"""The mergeable summary of a block of rows, from which least squares is solved."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.rows import Floats, Indices, Rows, check_finite, is_sparse
from foldfit.blocks.threads import parallel_map, spans, thread_count
from foldfit.errors import InputError
from foldfit.linear.products import CrossProducts


@dataclass(frozen=True)
class Summary:
    """Weighted moments of the terms followed by the targets.

    The mean is `origin + offset`, kept in two parts so that a timestamp loses no digits.
    `matrix` holds the centred products of each term with the terms and the targets. If `factored`,
    it holds any F whose columns have those products, which costs more to make and keeps twice the
    digits of an ill-conditioned problem. `leftover` is what it lacks of each target's own square.
    Targets are never multiplied with each other, so thousands of them cost no more than needed.
    """

    rows: int
    weight: float
    terms: int
    origin: Floats
    offset: Floats
    matrix: Floats
    leftover: Floats
    factored: bool

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def products(self) -> Floats:
        """Terms x (terms + targets)."""
        return self.matrix[:, : self.terms].T @ self.matrix if self.factored else self.matrix

    @cached_property
    def squares(self) -> Floats:
        """Of the terms and the targets, about their means."""
        if not self.factored:
            return np.concatenate([self.matrix.diagonal(), self.leftover]).clip(0.0)
        squares: Floats = np.einsum("ij,ij->j", self.matrix, self.matrix)
        squares[self.terms :] += self.leftover
        return squares

    def leading(self, terms: int) -> "Summary":
        """The summary of the first few terms, with all the targets."""
        if terms == self.terms:
            return self
        return self._select(terms, np.arange(len(self.leftover)))

    def of_target(self, target: int) -> "Summary":
        return self._select(self.terms, np.array([target]))

    def _select(self, terms: int, targets: Indices) -> "Summary":
        kept = np.concatenate([np.arange(terms), self.terms + targets])
        matrix = self.matrix[: None if self.factored else terms, kept]
        means = self.origin[kept], self.offset[kept]
        return Summary(
            self.rows, self.weight, terms, *means, matrix, self.leftover[targets], self.factored
        )

    def as_factor(self) -> "Summary":
        """In factored form, with no more digits than the cross-products had."""
        if self.factored:
            return self
        count, scale = self.terms, np.sqrt(self.squares[: self.terms])
        unit = np.where(scale > 0, scale, 1.0)[:, None]
        values, vectors = np.linalg.eigh(self.matrix[:, :count] / unit / unit.T)
        roots = np.sqrt(np.maximum(values, 0.0))[:, None]
        along = vectors.T @ (self.matrix[:, count:] / unit) / np.where(roots > 1e-7, roots, np.inf)
        leftover = np.maximum(self.leftover - np.square(along).sum(axis=0), 0.0)
        factor = np.hstack([roots * vectors.T * scale, along])
        return replace(self, matrix=factor, leftover=leftover, factored=True)

    def merge(self, other: "Summary") -> "Summary":
        """Chan, Golub and LeVeque's pairwise update. Both must be factored, or neither."""
        weight = self.weight + other.weight
        step = (other.origin - self.origin) + (other.offset - self.offset)
        between = step * np.sqrt(self.weight / weight * other.weight)
        if self.factored:
            matrix, leftover = _compact(np.vstack([self.matrix, other.matrix, between]), self.terms)
        else:
            matrix, leftover = np.outer(between[: self.terms], between), between[self.terms :] ** 2
            matrix += self.matrix
            matrix += other.matrix
        heavier, move = (
            (self, other.weight) if self.weight >= other.weight else (other, -self.weight)
        )
        offset = heavier.offset + step * (move / weight)
        rows, leftover = self.rows + other.rows, leftover + self.leftover + other.leftover
        return Summary(
            rows, weight, self.terms, heavier.origin, offset, matrix, leftover, self.factored
        )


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


def _compact(factor: Floats, terms: int) -> tuple[Floats, Floats]:
    """A factor with at most a row for each term, and the targets' squares that it leaves over."""
    if len(factor) <= terms:
        return factor, np.zeros(factor.shape[1] - terms)
    if factor.shape[1] <= 2 * terms + 8:  # a few targets can ride along, which spares forming Q
        upper = np.asarray(np.linalg.qr(factor, mode="r"))
        return upper[:terms], np.square(upper[terms:, terms:]).sum(axis=0)
    basis, upper = np.linalg.qr(factor[:, :terms])
    along = basis.T @ factor[:, terms:]
    return np.hstack([upper, along]), np.square(factor[:, terms:] - basis @ along).sum(axis=0)


def block_rows(terms: int) -> int:
    """How many rows to expand at a time, so that their terms stay in cache."""
    return min(max(2**18 // (terms + 1), 256), 16384)


def blocks(part: slice | Indices, size: int) -> Sequence[slice | Indices]:
    """Cut a range of rows, or a list of them, into pieces of at most `size`."""
    if isinstance(part, slice):
        pieces = spans(part.stop - part.start, size)
        return [slice(part.start + piece.start, part.start + piece.stop) for piece in pieces]
    return [part[piece] for piece in spans(len(part), size)]


def _length(part: slice | Indices) -> int:
    return int(part.stop - part.start) if isinstance(part, slice) else len(part)


def _centred(rows: Rows, terms: Terms) -> tuple[Floats, Floats, Floats]:
    """A few rows' terms and targets about their mean: origin, offset and the centred values."""
    values = np.concatenate([terms.expand(rows.x), rows.y], axis=1)
    weights = rows.all_weights
    origin = values[weights.argmax()].copy()
    values -= origin
    offset = weights @ values / weights.sum()
    values -= offset
    return origin, offset, values


def _as_own_factor(rows: Rows, terms: Terms) -> Summary:
    origin, offset, values = _centred(rows, terms)
    if rows.weights is not None:
        values *= np.sqrt(rows.weights)[:, None]
    weight, leftover = rows.all_weights.sum(), np.zeros(rows.y.shape[1])
    return Summary(len(rows), weight, terms.count, origin, offset, values, leftover, True)


def _factor_of(rows: Rows, terms: Terms, part: slice | Indices) -> Summary:
    def one(piece: slice | Indices) -> Summary:
        whole = _as_own_factor(rows.take(piece), terms)
        matrix, leftover = _compact(whole.matrix, terms.count)
        return replace(whole, matrix=matrix, leftover=leftover)

    return merge_all(map(one, blocks(part, max(2**16 // (terms.count + 1), 8 * terms.count))))


def _products_at_once(rows: Rows, terms: Terms, part: slice | Indices) -> Summary:
    """For few rows of very many terms, where each thread's own sums would outweigh its rows."""
    whole = _as_own_factor(rows.take(part), terms)
    values, count = whole.matrix, terms.count
    matrix = (values.T @ values)[:count] if rows.y.shape[1] < count else whole.products
    return replace(whole, matrix=matrix, leftover=whole.squares[count:], factored=False)


def _mostly_zero(rows: Rows, terms: Terms) -> bool:
    plain = isinstance(terms, PlainTerms) and is_sparse(rows.x)
    return plain and 5 * rows.x.nnz < len(rows) * terms.count


def _products_about(origin: Floats, rows: Rows, terms: Terms, part: slice | Indices) -> Summary:
    products = CrossProducts(origin, terms.count)
    if terms.are_columns and isinstance(rows.x, np.ndarray):
        products.add(rows.x, rows.y, rows.weights, part)
    elif _mostly_zero(rows, terms) and not origin[: terms.count].any():
        products.add_sparse(
            rows if _length(part) == len(rows) and isinstance(part, slice) else rows.take(part)
        )
    else:
        for block in map(rows.take, blocks(part, block_rows(terms.count))):
            products.add(terms.expand(block.x), block.y, block.weights, slice(None))
    weight, totals, by_terms, squares = products.result()
    offset, last = totals / weight, terms.count
    centred = by_terms - offset[:last, None] * totals, squares - offset[last:] * totals[last:]
    return Summary(_length(part), weight, terms.count, origin, offset, *centred, False)


def _products_of(rows: Rows, terms: Terms, part: slice | Indices) -> Summary:
    if isinstance(part, slice):
        sample: slice | Indices = slice(part.start, part.stop, (part.stop - part.start) // 32 + 1)
    else:
        sample = part[:: len(part) // 32 + 1]
    origin, offset, _ = _centred(rows.take(sample), terms)
    origin += offset
    origin[: terms.count] *= not _mostly_zero(rows, terms)
    summary = _products_about(origin, rows, terms, part)
    if (summary.weight * summary.offset**2 > 100 * summary.squares).any():
        # The origin was far from the mean, so centring cancelled digits.
        return _products_about(summary.mean, rows, terms, part)
    return summary


def summarise_block(rows: Rows, terms: Terms, *, factored: bool) -> Summary:
    """On this thread alone, and with no check of the result."""
    if factored and len(rows) <= terms.count:
        return _as_own_factor(rows, terms)
    return (_factor_of if factored else _products_of)(rows, terms, slice(0, len(rows)))


def summarise(
    rows: Rows, terms: Terms, index: Indices | None = None, *, factored: bool = False
) -> Summary:
    """Summarise all the rows, or those of `index`, on all threads."""
    count = len(rows) if index is None else len(index)
    cells = terms.count  # of a row, that are multiplied
    if not factored and _mostly_zero(rows, terms):
        cells = rows.x.nnz // len(rows)
    shares = 1 + min(count * (cells + 8) * (cells + 7 + rows.y.shape[1]) // 2**24, count // 512)
    if count <= terms.count and factored:
        shares = 1  # the rows are their own factor
    shares = min(shares, thread_count() * (4 if terms.count < 200 and index is None else 1))
    summary_of = _factor_of if factored else _products_of
    if not factored and max(count / 3, 800) < terms.count:
        summary_of, shares = _products_at_once, 1
    parts = blocks(slice(0, count) if index is None else index, -(-count // shares))
    with np.errstate(invalid="ignore", over="ignore"):
        summary = merge_all(parallel_map(lambda part: summary_of(rows, terms, part), parts))
        # A NaN anywhere reaches these sums, which saves a pass over the input.
        finite = np.isfinite(summary.squares.sum())
    if not finite:
        check_finite(rows.x, "X")
        raise InputError("The terms are too large to square. Rescale the columns or the weights.")
    return summary


@dataclass(frozen=True)
class Sums:
    """The reduction of least squares."""

    terms: Terms
    factored: bool = False

    def __call__(self, rows: Rows) -> Summary:
        return summarise(rows, self.terms, factored=self.factored)
