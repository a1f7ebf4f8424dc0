"""Telling rows apart by their content: hashes, copies, and samples that ignore row order."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldfit.blocks.kernels import frozen, helper, kernel
from foldfit.blocks.rows import Floats, Indices, Matrix, Rows
from foldfit.blocks.threads import parallel_map, spans
from foldfit.blocks.vectors import prefetch

Hashes = NDArray[np.uint64]

_BLOCK = 2**16  # hashes, which stay in the second-level cache
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper
def _mix(bits: Any) -> Any:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _mix_each(hashes: Hashes) -> None:
    for row in range(len(hashes)):
        hashes[row] = _mix(hashes[row])


def mix(hashes: Hashes) -> Hashes:
    """Scramble unsigned 64-bit integers in place and one to one, with SplitMix64's constants."""
    _mix_each(hashes)
    return hashes


def salts(count: int, seed: int = 0) -> Hashes:
    start = mix(np.array([seed % 2**64], np.uint64))
    return mix(start + np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN)


@helper
def _hash_value(value: float, salt: np.uint64) -> Any:
    value += 0.0  # -0.0 becomes 0.0
    return _mix(np.float64(value if value == value else np.inf).view(np.uint64) ^ salt)


@kernel
def _hash_rows(x: Floats, salt: Hashes, hashes: Hashes) -> None:
    for row in range(x.shape[0]):
        combined = np.uint64(0)
        for column in range(x.shape[1]):
            combined += _hash_value(x[row, column], salt[column])
        hashes[row] = _mix(combined)


@kernel
def _hash_column(values: Floats, salt: np.uint64, hashes: Hashes) -> None:
    for row in range(len(values)):
        hashes[row] += _hash_value(values[row], salt)


def hash_columns(columns: list[Floats], column_salts: Iterable[np.uint64], rows: int) -> Hashes:
    """As `hash_rows` would hash them side by side."""
    hashes, contiguous = np.zeros(rows, np.uint64), map(np.ascontiguousarray, columns)
    salted = list(zip(map(frozen, contiguous), column_salts, strict=True))

    def hash_block(span: slice) -> None:
        for column, salt in salted:
            _hash_column(column[span], salt, hashes[span])
        mix(hashes[span])

    parallel_map(hash_block, spans(rows, _BLOCK))
    return hashes


def hash_rows(x: Matrix, salt: Hashes | None = None) -> Hashes:
    """A hash of each row. `salt` holds one number per column."""
    column_salts = salts(x.shape[1]) if salt is None else salt
    hashes = np.empty(len(x), np.uint64)

    def hash_block(span: slice) -> None:
        _hash_rows(frozen(np.ascontiguousarray(x[span], np.float64)), column_salts, hashes[span])

    parallel_map(hash_block, spans(len(x), 2**19 // max(x.shape[1], 1)))
    return hashes


@kernel
def _label(hashes: Hashes, slots: Indices, labels: Indices, firsts: Indices) -> int:
    count, wrap = 0, len(slots) - 1
    for row in range(len(hashes)):
        prefetch(slots, np.int64(hashes[min(row + 16, len(hashes) - 1)]) & wrap)
        slot = np.int64(hashes[row]) & wrap
        while slots[slot] and hashes[firsts[slots[slot] - 1]] != hashes[row]:
            slot = (slot + 1) & wrap
        if not slots[slot]:
            firsts[count] = row
            count += 1
            slots[slot] = count
        labels[row] = slots[slot] - 1
    return count


def label_equal(hashes: Hashes) -> tuple[Indices, Indices]:
    """Number the distinct hashes as they first appear: each row's label, each label's first row."""
    labels, firsts = np.empty(len(hashes), np.intp), np.empty(len(hashes), np.intp)
    slots = np.zeros(2 << len(hashes).bit_length(), np.intp)
    count = _label(hashes, slots, labels, firsts)
    return labels, firsts[:count]


def count_distinct(values: NDArray[Any]) -> int:
    ordered = values if (values[1:] >= values[:-1]).all() else np.sort(values)
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + bool(len(ordered))


def rising_order(hashes: Hashes) -> Indices:
    """A stable argsort. Sorting values is ten times as fast, so each place rides in the lowest
    bits of its hash. The few hashes that differ only there are then put right."""
    low_bits = np.uint64(2 ** len(hashes).bit_length() - 1)
    packed = hashes & ~low_bits
    packed |= np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    order = (packed & low_bits).view(np.intp)
    packed |= low_bits
    tied = np.flatnonzero(packed[1:] == packed[:-1])
    if (hashes[order[tied]] > hashes[order[tied + 1]]).any():
        runs = np.zeros(len(hashes), bool)
        runs[tied] = runs[tied + 1] = True
        own = order[runs]
        order[runs] = own[np.argsort(hashes[own], kind="stable")]
    return order


def _share_of_equal_pairs(values: NDArray[Any]) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1)) / (len(values) * (len(values) - 1))


def copies_arise_by_chance(distinct: Floats, counts: Indices) -> bool:
    """Whether equal rows are replicates of a few discrete values, which new data will repeat.

    `distinct` holds each different row, target included, and `counts` how often it occurs. They
    are if columns drawn independently would give even a tenth of the equal pairs that there are.
    """
    rows = int(counts.sum())
    if len(distinct) == 1 or (distinct.size <= 40 and rows >= 3 * len(distinct)):
        return True
    expected = rows * (rows - 1.0)
    observed = float(counts @ (counts - 1))
    for column in distinct.T:
        expected *= _share_of_equal_pairs(column)
        if 10 * expected < observed:
            return False
    return True


def copy_groups(x: Matrix, y: Floats) -> tuple[Indices, Indices]:
    """Rows that must be left out together, as `label_equal` numbers them."""
    labels, firsts = label_equal(hash_rows(x) + hash_rows(y, salts(y.shape[1], 1)))
    if len(firsts) < len(x):
        distinct = np.column_stack([x[firsts], y[firsts]])
        if copies_arise_by_chance(distinct, np.bincount(labels)):
            return np.arange(len(x)), np.arange(len(x))
    return labels, firsts


def lowest(hashes: Hashes, size: int) -> Indices:
    """The rows of the `size` lowest hashes, lowest first: a sample in a reproducible order."""
    return rising_order(hashes)[:size]


def sample_rows(x: Matrix, size: int) -> Indices:
    """Up to `size` different rows, the same ones in any order of the rows or of the columns."""
    # A column is salted by its set of values, not by its place.
    salt = hash_rows(x.T, np.repeat(salts(1), len(x)))
    hashes = hash_rows(x, salt)
    _, firsts = label_equal(hash_rows(x))
    return firsts[lowest(hashes[firsts], size)]


def sample_labelled(rows: Rows, size: int) -> Indices:
    """All the rows, or a sample by their content and targets if there are over `size`."""
    everyone = len(rows) <= size
    return (
        np.arange(len(rows)) if everyone else sample_rows(np.column_stack([rows.x, rows.y]), size)
    )
