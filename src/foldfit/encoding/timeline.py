"""How a table's rows lie in time: which series they belong to, and the step between them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from foldfit.blocks.rows import Floats, Indices, Mask

YEAR = 365.2425  # days


def label_rows(values: Floats) -> tuple[Floats, Indices]:
    """The different rows of a matrix, in order, and each row's place among them."""
    labels = np.zeros(len(values), np.intp)
    for place, column in enumerate(values.T):
        distinct, ranks = np.unique(column, return_inverse=True)
        labels = labels * len(distinct) + ranks
        if place:
            labels = np.unique(labels, return_inverse=True)[1]
    examples = np.zeros(labels.max() + 1, np.intp)
    examples[labels] = np.arange(len(labels))
    return values[examples], labels


def weekday(days: Floats) -> Floats:
    """From 0 for Monday, or -1 for a blank. 1970 began on a Thursday."""
    return np.asarray(np.fmax((np.floor(days) + 3) % 7, -1))


def months_from_days(days: Floats) -> Floats:
    """Whole ones, both since 1970."""
    dates = np.floor(np.nan_to_num(days)).astype(np.int64).astype("datetime64[D]")
    return np.asarray(dates.astype("datetime64[M]").astype(np.int64), np.float64)


def month(days: Floats) -> Floats:
    return months_from_days(days) % 12


def days_from_months(months: Floats) -> Floats:
    """Both since 1970."""
    whole = np.floor(np.clip(np.nan_to_num(months), -1e6, 1e6))
    firsts = whole.astype(np.int64).astype("datetime64[M]").astype("datetime64[D]")
    return np.asarray(firsts.astype(np.int64) + (months - whole) * YEAR / 12)


class RowFinder:
    """Finds rows among those that `label_rows` gave."""

    def __init__(self, table: Floats) -> None:
        self._values = [np.unique(column) for column in table.T]
        self._codes = self._encode(table)

    def _encode(self, rows: Floats) -> Indices:
        codes, known = np.zeros(len(rows), np.intp), np.ones(len(rows), bool)
        for values, column in zip(self._values, rows.T, strict=True):
            ranks = values[:-1].searchsorted(column)
            codes, known = codes * len(values) + ranks, known & (values[ranks] == column)
        return np.where(known, codes, -1)

    def __call__(self, rows: Floats) -> Indices:
        """-1 for a row that is not there."""
        places = self._codes[:-1].searchsorted(codes := self._encode(rows))
        return np.where(self._codes[places] == codes, places, -1)


@dataclass(frozen=True)
class Timeline:
    """Slots are columns of the schema's matrix. Times are in days if they are `dated`."""

    slots: list[int]  # the time, and any finer part of it, such as an hour in a column of its own
    units: list[float]  # what one of each is worth
    origins: list[float]  # the value of each that adds nothing
    dated: bool
    step: float  # the usual one within a series
    year: float  # its length, or 0 if the times' unit is unknown
    keys: list[int]  # the slots that tell the series apart
    series: Floats  # their values, a row for each
    stopped: list[int] = field(default_factory=list)  # the series that ended long before the rest
    months: int = 0  # how many of the slots, from a year on, count months and not days
    # By slot, or empty where a value is its own number: the number of each code from -1 on.
    tables: list[Floats] = field(default_factory=list)
    limit: float = np.inf  # the latest time that is no further ahead than was tested

    @property
    def unit(self) -> float:
        """The length of one in the --time column itself."""
        return YEAR if self.months else 1.0

    def times(self, x: Floats) -> Floats:
        parts = x[:, self.slots]
        for part, table in zip(parts.T, self.tables, strict=False):
            if len(table):
                part[:] = np.interp(part + 1, np.arange(len(table)), table)
        parts = (parts - self.origins) * self.units
        days = parts[:, self.months :].sum(axis=1)
        if self.months:
            days += days_from_months(parts[:, : self.months].sum(axis=1))
        return np.asarray(days)

    @cached_property
    def _finder(self) -> RowFinder:
        return RowFinder(self.series)

    def series_of(self, x: Floats) -> Indices:
        return self._finder(x[:, self.keys])

    def has_stopped(self, x: Floats) -> Mask:
        return np.isin(self.series_of(x), self.stopped) if self.stopped else np.zeros(len(x), bool)

    def is_new(self, x: Floats) -> Mask:
        return self.series_of(x) < 0

    def is_too_far(self, x: Floats) -> Mask:
        return self.times(x) > self.limit
