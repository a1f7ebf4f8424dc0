"""Which columns of new rows are distributed unlike those of training.

A column has drifted if its histogram differs by more than chance allows among so many columns (a
G test), and by enough to matter. The size of a change is 4 sum (sqrt p - sqrt q)^2, which is close
to the population stability index, but stays finite for an empty bin. Moving a normal column by d
standard deviations gives about d^2.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from foldfit.blocks.rows import Floats, Indices, totals
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.levels import BLANK_LEVEL
from foldfit.encoding.schema import Column, Schema
from foldfit.errors import listing, warn
from foldfit.graph.reference import Histogram
from foldfit.staleness.clustering import Clusters, assumed, chi_squared_limit

_PROFILED_CELLS, _PROFILED_ROWS = 400_000, (2000, 10_000)
_ROWS_IN_A_BIN, _RANGES, _LEVEL_BINS = 10, (3, 10), (8, 50)
_SPARSE_EXCESS = 1.15  # of G over its law, where a bin expects only a few rows
_GOLDEN = (5**0.5 - 1) / 2  # times the squares, its fractions follow no pattern
_MOST_TOLD = 3  # columns whose change a warning spells out
_SEEN_ONCE, _SPARE_NEW = 1.5, 1.5  # rows; times the expected share of new levels
_EDGES_FOR_A_MEDIAN, _KEPT_ROWS = 4, 200
_TAIL = 0.33  # of the rows, at each end of a coarse histogram


class Standard(NamedTuple):
    """What it takes for a change to count."""

    rows: int  # at least
    size: float
    chance: float  # of a false alarm in any column
    sampled: int  # rows of each batch, which are enough to see a change of that size


NOTABLE = Standard(30, 0.05, 0.01, 8000)
STRONG = Standard(100, 0.4, 1e-4, 500)


class Change(NamedTuple):
    column: str
    size: float
    how: str  # which follows the column's name in a sentence
    histogram: Histogram
    shares: Floats  # of the new rows


def _watched(schema: Schema) -> Iterator[tuple[int, Column]]:
    """A forecast's time moves on by design, and its series are chosen by whoever asks."""
    timeline = schema.timeline
    moving = {schema.owners[s].name for s in timeline.slots + timeline.keys} if timeline else set()
    for column in schema.columns:
        if column.name not in {schema.time, *moving}:
            yield schema.slot_of[column.name], column


def _edges(values: Floats) -> list[float]:
    """Half way between values, so that none is kept. A much repeated one gets a bin of its own."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 2:
        return []
    bins, below = int(np.clip(counts.sum() // _ROWS_IN_A_BIN, *_RANGES)), np.cumsum(counts)
    after = np.searchsorted(below, below[-1] * np.arange(1, bins) / bins)
    after = np.union1d(after, after[counts[after] * bins > below[-1]] - 1)
    after = after[(after >= 0) & (after < len(distinct) - 1)]
    return [float(own) for own in distinct[after] / 2 + distinct[after + 1] / 2]


def _bins(column: Column, binning: str, edges: list[float], size: int, values: Floats) -> Indices:
    """The last of the `size` bins is for blanks, and the one before it for unseen levels."""
    if binning == "ranges":
        return np.where(np.isnan(values), size - 1, np.searchsorted(edges, values))
    codes = np.nan_to_num(values, nan=-1).astype(np.intp)
    bins = codes if binning == "levels" else codes**2 * _GOLDEN % 1 * (size - 2)
    bins = np.where(codes < 0, size - 2, bins.astype(np.intp))
    if column.blank_share and BLANK_LEVEL in column.levels:
        bins[codes == column.levels.index(BLANK_LEVEL)] = size - 1
    return bins


def _filled(column: Column) -> list[float]:
    return [1 - column.blank_share, column.blank_share]


def histograms(schema: Schema, data: Dataset, rows: int) -> list[Histogram]:
    """`data` may be a sample of the table's `rows`."""
    most = int(np.clip(_PROFILED_CELLS // (len(schema.columns) or 1), *_PROFILED_ROWS))
    data = data.some(most)
    clusters, ones, found = Clusters.of(data.layout, len(data) / rows), np.ones(len(data)), []
    level_bins = int(np.clip(len(data) // _ROWS_IN_A_BIN, *_LEVEL_BINS))
    for slot, column in _watched(schema):
        values, edges = data.rows.x[:, slot], list[float]()
        if column.kind != "category":
            binning, size = "ranges", len(edges := _edges(values)) + 2
        elif column.levels:
            # To pick out the commonest of many levels would favour those that were so by chance.
            binning = "levels" if len(column.levels) <= level_bins else "hashed"
            size = min(len(column.levels), level_bins) + 2
        else:  # its words were picked for being in these very rows, so new ones have fewer
            clustering = clusters.measure(np.isnan(values) | (values < 0), ones)
            found.append(Histogram(slot, "filled", [], _filled(column), clustering))
            continue
        bins = _bins(column, binning, edges, size, values)
        shares = (totals(bins, length=size) / len(bins)).tolist()
        found.append(
            Histogram(slot, binning, edges, shares, clusters.measure(bins.astype(np.float64), ones))
        )
    return found


def histograms_from_ranges(schema: Schema, rows: int) -> list[Histogram]:
    """For a model that kept none: how many cells are blank, and how many are out of range."""
    clustering, found = assumed(rows, grouped=bool(schema.group), timed=bool(schema.time)), []
    for slot, column in _watched(schema):
        filled, blank = _filled(column)
        if column.kind == "category":
            found.append(Histogram(slot, "filled", [], [filled, blank], clustering))
        else:
            beyond = filled / (rows * filled + 2)  # each end, as a new row would
            edges = [float(np.nextafter(column.low, -np.inf)), column.high]
            shares = [beyond, filled - 2 * beyond, beyond, blank]
            found.append(Histogram(slot, "ranges", edges, shares, clustering))
    return found


def _with_rare_levels(both: Floats, rows: float) -> Floats:
    """Fresh rows have new levels about as often as training had levels of one row (Good and
    Turing). So those stand for them, and only an excess counts as new."""
    rare = np.flatnonzero((both[0, :-2] > 0) & (both[0, :-2] * rows < _SEEN_ONCE))
    moved, both = min(both[1, -2], _SPARE_NEW * both[0, rare].sum()), both.copy()
    both[1, rare] += moved / (len(rare) or 1)
    both[1, -2] -= moved
    return both


def _thirds(both: Floats) -> Floats:
    """Two histograms, as their shares of the first one's low, middle and high values."""
    filled = both[0, :-1]
    middles = (np.cumsum(filled) - filled / 2) / (filled.sum() or 1)
    thirds = (middles > _TAIL).astype(np.intp) + (middles > 1 - _TAIL)
    return np.asarray(both[:, :-1] @ (thirds[:, None] == np.arange(3)))


def _blank_or_not(both: Floats) -> Floats:
    return np.column_stack([both[:, :-1].sum(axis=1), both[:, -1]])


def _size(both: Floats) -> float:
    return float(4 * np.square(np.diff(np.sqrt(both), axis=0)).sum())


def _proven_size(both: Floats, rows: Floats, chance: float) -> float:
    """The size of a change, less what chance adds to it; or 0 if chance could explain it."""
    both = both[:, both.any(axis=0)]
    if not (freedom := both.shape[1] - 1):
        return 0.0
    ratios = np.where(both > 0, both / (rows @ both / rows.sum()), 1.0)
    statistic = 2 * rows @ (both * np.log(ratios)).sum(axis=1)
    if statistic < _SPARSE_EXCESS * chi_squared_limit(freedom, chance):
        return 0.0
    return _size(both) - float(freedom * (1 / rows).sum())


def _percent(share: float) -> str:
    return f"{share:.{int(0 < share < 0.01)}%}"


def _in_words(column: Column, histogram: Histogram, both: Floats, values: Floats) -> str:
    def shares(place: int) -> str:
        return f"in {_percent(both[1, place])} of rows, against {_percent(both[0, place])} before"

    if 2 * _size(_blank_or_not(both)) > _size(both):
        return f"is blank {shares(-1)}"
    if histogram.binning == "hashed":
        return "has another mix of levels"
    if histogram.binning == "levels":
        place = int(np.argmax(np.diff(both, axis=0)[0, :-1]))  # the one that has gained most
        level = repr(column.levels[place][:60]) if place < len(column.levels) else "a new level"
        return f"is {level} {shares(place)}"
    thirds = _thirds(both)
    low, _, high = np.diff(thirds / np.maximum(thirds.sum(axis=1, keepdims=True), 1e-9), axis=0)[0]
    if 2 * min(abs(low), abs(high)) > max(abs(low), abs(high)) and low * high > 0:
        return "is more spread out" if high > 0 else "is less spread out"
    if max(abs(low), abs(high)) < np.abs(np.diff(both, axis=0)).max() / 2:
        return "has another mix of values"
    if column.kind == "date":
        return f"tends to be {'later' if high > low else 'earlier'}"
    how, before = f"tends to be {'higher' if high > low else 'lower'}", median_of(histogram)
    known = values[~np.isnan(values)]
    if len(known) and len(histogram.edges) >= _EDGES_FOR_A_MEDIAN:  # which shows a change of units
        pair = [
            np.format_float_positional(v, 3, False, False, "-") for v in (np.median(known), before)
        ]
        how += f" (typically {pair[0]}, against about {pair[1]})" * (pair[0] != pair[1])
    return how


def _warning(changes: list[Change]) -> str:
    told = "; ".join(f"{own.column!r} {own.how}" for own in changes[:_MOST_TOLD])
    others = listing(own.column for own in changes[_MOST_TOLD:])
    return (
        f"These rows have drifted far from those of training: {told}"
        + f"; and {others} changed too" * bool(others)
        + ". The tested error may not hold for them: once their targets are known, check with "
        "`foldfit score`."
    )


def median_of(histogram: Histogram) -> float:
    """Roughly, of a number that was measured; or NaN."""
    below = np.cumsum(histogram.shares[:-2])
    return (
        float(np.interp(sum(histogram.shares[:-1]) / 2, below, histogram.edges))
        if len(below)
        else np.nan
    )


def blanks_in(typed: pl.DataFrame) -> dict[str, int]:
    return {cells.name: cells.null_count() for cells in typed}


class Drift:
    """The histograms of new rows, added a batch at a time."""

    def __init__(self, schema: Schema, reference: list[Histogram], standard: Standard) -> None:
        self._schema, self._reference, self._standard = schema, reference, standard
        self._counts = [np.zeros(len(own.shares)) for own in reference]
        self._rows, self._squared_weights = 0, 0.0
        self._some = np.empty((0, len(schema.owners)))  # rows, of each batch by its size
        self._random = np.random.default_rng(0)  # even steps could fall in with a cycle

    def add(self, blank_cells: dict[str, int], x: Floats) -> None:
        if not (rows := len(x)):
            return
        if rows > self._standard.sampled:
            x = x[self._random.choice(rows, self._standard.sampled, replace=False)]
        self._rows, self._squared_weights = (
            self._rows + rows,
            self._squared_weights + rows**2 / len(x),
        )
        taken = min(round(_KEPT_ROWS * rows / self._rows), len(x))
        earlier = self._random.permutation(self._some)[: _KEPT_ROWS - taken]
        self._some = np.vstack([earlier, x[self._random.choice(len(x), taken, replace=False)]])
        for own, counts in zip(self._reference, self._counts, strict=True):
            column = self._schema.owners[own.slot]
            blanks, found = blank_cells[column.name], np.ones(1)
            if own.binning != "filled":
                bins = _bins(column, own.binning, own.edges, len(counts), x[:, own.slot])
                found = totals(bins, length=len(counts))[:-1]
            if own.binning in ("levels", "hashed") and not own.shares[-1]:  # a new blank is unseen
                found[-1] = max(found[-1] - blanks * len(x) / rows, 0)
            if own.binning == "hashed":  # fresh rows have unseen levels too, in no special bin
                found = np.append(found[:-1] + found[-1] / (len(found) - 1), 0.0)
            counts[:-1] += found * ((rows - blanks) / (found.sum() or 1))
            counts[-1] += blanks

    def warn(self) -> None:
        if changes := self.changes():
            warn(_warning(changes))

    def changes(self, units: float = np.inf) -> list[Change]:
        """The largest first. `units` is how many groups, or different rows, there are."""
        standard, schema, found = self._standard, self._schema, []
        if self._rows < standard.rows:
            return []
        counted = self._rows**2 / self._squared_weights
        for own, counts in zip(self._reference, self._counts, strict=True):
            both = np.array([own.shares, counts / (counts.sum() or 1)])
            if schema.complete_cases:  # whose blank rows were left out of training
                both[:, -1] = 0
                both /= np.maximum(both.sum(axis=1, keepdims=True), 1e-300)
            if own.binning == "levels" and both[1, -2]:
                both = _with_rare_levels(both, own.clustering.own_worth)
            if _size(both) < standard.size or not both[1].any():
                continue
            worth = own.clustering.worth(self._rows, self._rows / units if schema.group else 1)
            worth = min(worth, counted, np.inf if schema.group else units)
            rows = np.array([own.clustering.own_worth, worth])
            # Coarser histograms see a plain change in fewer rows.
            views = [both, _blank_or_not(both)]
            views += [np.column_stack([_thirds(both), both[:, -1]])] * (own.binning == "ranges")
            chance = standard.chance / (len(views) * len(self._reference))
            if (size := max(_proven_size(view, rows, chance) for view in views)) >= standard.size:
                column = schema.owners[own.slot]
                how = _in_words(column, own, both, self._some[:, own.slot])
                found.append(Change(column.name, size, how, own, counts / counts.sum()))
        return sorted(found, key=lambda change: -change.size)
