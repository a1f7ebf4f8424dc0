"""The columns that a model reads, and how they become one matrix of numbers and codes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldfit.blocks.gathering import side_by_side
from foldfit.blocks.ranks import known, ranked
from foldfit.blocks.rows import Floats, Indices, Mask
from foldfit.encoding.levels import BLANK_LEVEL, are_one_level, as_written, by_level, level_keys
from foldfit.encoding.plan import Plan
from foldfit.encoding.spelling import Spelling
from foldfit.encoding.timeline import YEAR, Timeline, month, weekday
from foldfit.encoding.words import Text
from foldfit.errors import InputError, listing, suggestion
from foldfit.tables import numbers
from foldfit.tables.options import Reading
from foldfit.tables.table import Header, fold_name

DAY = 86_400e6  # microseconds
_MOST_DENSE_LEVELS, _MOST_DENSE_TERMS = 120, 1200
_LEAST_EXPOSURE = 0.01  # of the smallest in training
_WILD_SHARE, _FEWEST_ROWS_WITH_WILD = 0.005, 30  # among fewer, one far value is part of the design


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # "number", "date" or "category"
    blank_share: float = 0.0
    low: float = 0.0  # of a number, or of a date in days since 1970
    high: float = 0.0
    levels: list[str] = field(default_factory=list)
    cycles: list[str] = field(default_factory=list)  # of a date: "year", "week" and "day"
    # Whole numbers that recur, and so may be labels. The automatic search tries them as both.
    recurring: Floats = field(default_factory=lambda: np.empty(0))
    labelled: bool = False  # whether the model leans on them as labels
    ordered: bool = False  # whether the levels are, apart from a blank one
    core: list[float] = field(default_factory=list)  # the range without a few wild cells, if any
    # For a cycle, the months, weekdays or hours that training never had.
    unseen: dict[str, list[int]] = field(default_factory=dict)
    text: Text | None = None  # of a category, which has no levels if its cells seldom repeat
    horizon: float | None = None  # of the time: how far ahead forecasts were tested

    @cached_property
    def _lookup(self) -> pl.DataFrame:
        """Each level's place, and its rank among those that share its key."""
        levels = pl.Series(self.levels, dtype=pl.String)
        found = pl.DataFrame({"written": as_written(levels), "key": level_keys(levels)})
        places = pl.int_range(pl.len()).cast(pl.Float64)
        return found.with_columns(
            place=places, rank=places.over("key"), shared=pl.col("key").is_duplicated()
        )

    @property
    def ranks(self) -> Floats:
        return self._lookup["rank"].to_numpy()

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.levels)

    def _places(self, cells: pl.Series) -> pl.Series:
        every, alone = self._lookup, self._lookup.filter(~pl.col("shared"))
        places = as_written(cells).replace_strict(every["written"], every["place"], default=None)
        if places.has_nulls():
            loosely = level_keys(cells).replace_strict(alone["key"], alone["place"], default=-1.0)
            return places.fill_null(loosely)
        return places

    def codes(self, cells: pl.Series) -> Floats:
        """Each cell's place among the levels, or -1. It may match a level by its key alone."""
        if not self.levels:
            return np.full(len(cells), -1.0)
        exact = cells.fill_null(BLANK_LEVEL).cast(self._enum, strict=False).to_physical()
        return (
            by_level(cells, self._places) if exact.has_nulls() else exact.to_numpy().astype(float)
        )

    @property
    def usual_range(self) -> tuple[float, float]:
        """That of training without any wild cells, widened by a tenth or to the horizon."""
        low, high = self.core or (self.low, self.high)
        margin = (high - low) / 10
        return low - margin, high + margin if self.horizon is None else self.high + self.horizon

    def ranging_over(self, values: Floats) -> "Column":
        """With the range of these numbers. Its ends are wild if they are few, and lie further from
        the rest than those do from each other."""
        values = known(values)
        if not (count := len(values)):
            return self
        most = int(_WILD_SHARE * count) + (count >= _FEWEST_ROWS_WITH_WILD)
        lowest, highest = ranked(values, 0, most + 1), ranked(values, count - most - 1, count)
        rest, ends = highest[0] - lowest[-1], []
        for tail in (lowest[::-1], highest):  # each from the inside out
            gaps = np.abs(np.diff(tail)) > rest + np.abs(tail[:-1] - tail[0])
            ends.append(float(tail[gaps.argmax() if rest and gaps.any() else -1]))
        low, high = float(lowest[0]), float(highest[-1])
        return replace(self, low=low, high=high, core=ends * (ends != [low, high]))

    def is_out_of_season(self, days: Floats) -> Mask:
        phases = (np.isin(PHASES[cycle][1](days), own) for cycle, own in self.unseen.items())
        return np.asarray(np.any([np.zeros(len(days), bool), *phases], axis=0) & ~np.isnan(days))

    def is_odd_if_blank(self, rows: int) -> bool:
        """Whether training makes it unlikely that so many rows all lack it."""
        return self.blank_share**rows < 1e-3

    def recurring_codes(self, values: Floats) -> Floats:
        places = self.recurring[:-1].searchsorted(values)
        return np.where(self.recurring[places] == values, places, -1.0)

    def doubtful_matches(self, cells: pl.Series) -> list[tuple[str, str]]:
        """Cells with the levels that they were matched to, if those might have been others."""
        if (exact := cells.cast(self._enum, strict=False)).null_count() == cells.null_count():
            return []
        others = cells.filter(exact.is_null()).drop_nulls().unique(maintain_order=True).head(100)
        found = zip(as_written(others), self._places(others), strict=True)
        pairs = ((cell, self._lookup["written"][int(place)]) for cell, place in found if place >= 0)
        return [pair for pair in pairs if pair[0] != pair[1] and not are_one_level(pair)]


def as_numbers(cells: pl.Series) -> Floats:
    """A typed column of numbers or dates, with NaN where it is missing."""
    return (cells.dt.epoch("us") / DAY if cells.dtype == pl.Datetime else cells).to_numpy()


def as_dates(days: Floats) -> Any:
    """The dates that `as_numbers` turned into these days."""
    return (np.asarray(days) * DAY).astype("datetime64[us]")


def _season(wave: Callable[[Floats], Floats], days: Floats) -> Floats:
    return wave(days * (2 * np.pi / YEAR))


def _hour(days: Floats) -> Floats:
    return np.round(days % 1 * 24, 6)


# For each cycle: how many parts it has, and the part that a date falls in.
PHASES: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "year": (12, month),
    "week": (7, weekday),
    "day": (24, lambda days: np.floor(_hour(days))),
}
_DATE_PARTS: dict[str, Callable[[Floats], Floats]] = {
    "season sin": partial(_season, np.sin),
    "season cos": partial(_season, np.cos),
    "hour": _hour,
}


class WordSlots(NamedTuple):
    """The matrix's columns for the words of one text."""

    name: str
    start: int
    stop: int
    words: int  # different ones
    level: int  # the column for the whole cell's code, or -1


@dataclass(frozen=True)
class Slots:
    """The matrix's columns: numbers, then the codes of levels and of words, then any exposure.

    A few levels get a term each; many, an effect.
    """

    numbers: list[str]
    incomplete: list[bool]
    categories: list[str]
    levels: list[int]
    uses: list[str]  # "dense", "identifier", or "recurring" for a number's second part
    trend: int  # the number that says when a row happened, or -1
    clock: int  # the trend or else the first date, or -1
    ignored: list[int] = field(default_factory=list)  # numbers that are held at their mean
    ordered: dict[int, int] = field(default_factory=dict)  # by slot: its first so many levels are
    exposure: int = -1
    texts: list[WordSlots] = field(default_factory=list)
    timeline: Timeline | None = None

    def column_of(self, number: int) -> str:
        return self.numbers[number].removesuffix(" (days)")

    def number_of(self, column: str) -> int:
        """A column's own value, or a date's days."""
        names = [self.column_of(number) for number in range(len(self.numbers))]
        if (folded := fold_name(column)) not in (known := list(map(fold_name, names))):
            raise InputError(
                f"{column!r} is no predictor of numbers or dates. {suggestion(column, names)}"
            )
        return names.index(column) if column in names else known.index(folded)

    def coded(self, *uses: str) -> list[tuple[int, int]]:
        """(matrix column, levels) of the codes with these uses."""
        return [
            (len(self.numbers) + place, count)
            for place, (count, use) in enumerate(zip(self.levels, self.uses, strict=True))
            if use in uses
        ]


@dataclass(frozen=True)
class Schema:
    target: Column
    columns: list[Column]
    weights: str | None = None
    group: str | None = None
    time: str | None = None
    missing: list[str] = field(default_factory=list)
    replicated: bool = False  # whether rows with equal predictors are tested together
    # By column of the table. One with marks or several units gives several of `columns`.
    spellings: dict[str, Spelling] = field(default_factory=dict)
    headings: list[str] = field(default_factory=list)  # the cells of any lines under the header
    exposure: str | None = None  # the one of `columns` that multiplies a predicted rate
    complete_cases: bool = False  # whether a row with a missing cell is neither fitted nor scored
    timeline: Timeline | None = None

    @cached_property
    def predictors(self) -> list[Column]:
        return [column for column in self.columns if column.name != self.exposure]

    def _number_slots(self) -> Iterator[tuple[Column, str]]:
        for column in self.predictors:
            if column.kind != "category":
                yield column, "days" if column.kind == "date" else ""
            if "year" in column.cycles:
                yield from ((column, "season sin"), (column, "season cos"))
            if "day" in column.cycles:
                yield column, "hour"
            if column.text:
                yield from ((column, figure.name) for figure in column.text.figures)

    def _code_slots(self) -> Iterator[tuple[Column, int]]:
        for column in self.columns:
            if (
                count := len(column.levels)
                or len(column.recurring)
                or 7 * ("week" in column.cycles)
            ):
                yield column, count

    @cached_property
    def texts(self) -> list[tuple[Column, Text]]:
        return [(column, column.text) for column in self.columns if column.text]

    @cached_property
    def owners(self) -> list[Column]:
        """The column that each column of the matrix comes from."""
        owners = [column for column, _ in (*self._number_slots(), *self._code_slots())]
        owners += [column for column, text in self.texts for _ in range(text.width)]
        return owners + [column for column in self.columns if column.name == self.exposure]

    @cached_property
    def slot_of(self) -> dict[str, int]:
        """The first matrix column of each column: its value, or its code."""
        return {name: slots[0] for name, slots in self.slots_of.items()}

    @cached_property
    def slots_of(self) -> dict[str, list[int]]:
        """All the matrix columns of each column. Of a text: any code, its words, its figures."""
        found: dict[str, list[int]] = {}
        for slot, owner in enumerate(self.owners):
            found.setdefault(owner.name, []).append(slot)
        for column, text in self.texts:
            own, figures = found[column.name], len(text.figures)
            found[column.name] = own[figures:] + own[:figures]
        return found

    def text_slots(self, column: Column) -> list[int]:
        """Those that `Text.encode` fills."""
        return sorted(self.slots_of[column.name][bool(column.levels) :])

    def is_unseen(self, column: Column, x: Floats) -> Mask:
        """Which rows have neither a known level or label, nor a known word or figure."""
        own = x[:, self.slots_of[column.name]]
        if column.kind != "category":
            return np.asarray((own[:, -1] < 0) & ~np.isnan(own[:, 0]) & column.labelled)
        return np.asarray(~(own >= 0).any(axis=1))

    def _word_slots(self) -> Iterator[WordSlots]:
        for column, text in self.texts:
            stop = self.text_slots(column)[-1] + 1
            level = self.slot_of[column.name] if column.levels else -1
            yield WordSlots(column.name, stop - text.width, stop, len(text.words), level)

    @cached_property
    def slots(self) -> Slots:
        numbers, codes = list(self._number_slots()), list(self._code_slots())
        sizes = np.sort([count for column, count in codes if column.kind != "number"] or [0])
        # Categories of one size are treated alike, so that their order decides nothing.
        crowding = sizes[sizes.cumsum() > _MOST_DENSE_TERMS].min(initial=_MOST_DENSE_LEVELS + 1)
        most = max(crowding - 1, 7)
        uses = [
            "recurring" if column.kind == "number" else "dense" if count <= most else "identifier"
            for column, count in codes
        ]
        names = [column.name for column, _ in numbers]
        trend = names.index(self.time) if self.time in names else -1
        dates = (slot for slot, (_, part) in enumerate(numbers) if part == "days")
        gaps = {(c.name, f.name) for c, text in self.texts for f in text.figures if f.incomplete}
        gaps |= {(c.name, part) for c in self.columns if c.blank_share for part in ("", "days")}
        return Slots(
            numbers=[f"{c.name} ({part})" if part else c.name for c, part in numbers],
            incomplete=[(c.name, part) in gaps for c, part in numbers],
            categories=[
                column.name + " (weekday)" * (column.kind == "date") for column, _ in codes
            ],
            levels=[count for _, count in codes],
            uses=uses,
            trend=trend,
            clock=trend if trend >= 0 else next(dates, -1),
            ordered={
                slot: count - (BLANK_LEVEL in column.levels)
                for slot, (column, count) in enumerate(codes, len(numbers))
                if column.ordered
            },
            exposure=-1 if self.exposure is None else self.slot_of[self.exposure],
            texts=list(self._word_slots()),
            timeline=self.timeline,
        )

    def ranging_over(self, x: Floats) -> "Schema":
        """With the ranges of these rows alone, so that test rows cannot widen them."""
        columns = [
            c if c.kind == "category" else c.ranging_over(x[:, self.slot_of[c.name]])
            for c in self.columns
        ]
        return replace(self, columns=columns)

    @property
    def series_keys(self) -> list[int]:
        return self.timeline.keys if self.timeline else []

    def series_name(self, cells: dict[str, Any]) -> str:
        """From a row's cells, by column."""
        named = (
            (own.name, cells[own.name]) for own in map(self.owners.__getitem__, self.series_keys)
        )
        return ", ".join(
            f"{name} {cell:.15g}" if isinstance(cell, float) else f"{name} {cell or BLANK_LEVEL}"
            for name, cell in named
        )

    def level_names(self, slot: int) -> list[str]:
        owner = self.owners[slot]
        return owner.levels or ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]

    def matrix(self, typed: pl.DataFrame) -> Floats:
        """From a frame of typed columns under their training names."""
        values = {
            column.name: (column.codes if column.kind == "category" else as_numbers)(
                typed[column.name]
            )
            for column in self.columns
        }
        slots = [values[owner.name] for owner in self.owners]
        for slot, derive in self.derived.items():
            slots[slot] = derive(slots[slot])
        for column, text in self.texts:
            parts = text.encode(typed[column.name]).T
            for slot, part in zip(self.text_slots(column), parts, strict=True):
                slots[slot] = part
        return side_by_side(slots, typed.height)

    @cached_property
    def derived(self) -> dict[int, Callable[[Floats], Floats]]:
        """The matrix columns that are not simply their owner's value or code, and how they come."""
        steps = [_DATE_PARTS.get(part) for _, part in self._number_slots()]
        for column, _ in self._code_slots():
            by_kind: dict[str, Any] = {"date": weekday, "number": column.recurring_codes}
            steps.append(by_kind.get(column.kind))
        return {slot: step for slot, step in enumerate(steps) if step}

    def reading(self, given: Reading) -> Reading:
        """How to read new rows: with the same missing cells, and under a header of these names."""
        names = frozenset(self.spellings.keys() - {self.target.name})
        missing = (*self.missing, *given.missing)
        return replace(given, missing=missing, names=names, headings=frozenset(self.headings))

    def plan(
        self,
        reading: Reading,
        header: Header,
        *,
        keep: Sequence[str] = (),
        labelled: bool = False,
        weighted: bool = False,
    ) -> Plan:
        """For a new table, whose columns are matched by name. Unless it is `labelled`, and so is
        there to be scored, its every record counts as a row, and its weights are read only if
        it is `weighted`."""
        columns = {column.name: column for column in (self.target, *self.columns)}
        target = self.target.name
        spellings = {
            name: own for name, own in self.spellings.items() if labelled or name != target
        }
        if labelled:
            header.find(target, "the target")
        # JSON leaves out a cell that is blank.
        optional = {
            name for name, column in columns.items() if header.sparse and column.blank_share
        }
        if absent := [
            name for name in spellings if not header.match(name) and name not in optional
        ]:
            raise InputError(
                f"{header.source} lacks {listing(absent)}, which the model needs. "
                f"It has {listing(header.names)}.{header.about_names()}"
            )
        # `read_table` gives the parts of a column as columns.
        parts = (c for c in self.columns if c.name not in spellings and header.match(c.name))
        spellings |= {part.name: Spelling(part.kind) for part in parts}
        sizes = {name: max(-column.low, column.high) for name, column in columns.items()}
        known = {name: (own, sizes.get(name, 0.0)) for name, own in spellings.items()}
        wanted: dict[str, str | None] = {name: own.kind for name, own in spellings.items()}
        extras = [(self.weights, "number")] * (labelled or weighted)
        for name, kind in extras + [(self.group, "category")] * labelled:
            if name is not None and header.match(name):
                wanted[name] = kind
        as_text = frozenset(header.find(name, "--keep") for name in keep)
        return Plan(header, wanted, reading, known, not labelled, as_text)

    def with_labels(self, typed: pl.DataFrame) -> pl.DataFrame:
        """With text for any numbers that turned out to be labels."""
        labels = [typed[column.name] for column in self.columns if column.levels]
        spelled = [numbers.spell(cells) for cells in labels if cells.dtype != pl.String]
        return typed.with_columns(spelled) if spelled else typed

    @cached_property
    def usual_ranges(self) -> tuple[Indices, Floats, Floats]:
        """The slots of numbers and dates, and the ends of their usual ranges."""
        columns = [column for column in self.predictors if column.kind != "category"]
        lows, highs = np.array([column.usual_range for column in columns]).reshape(-1, 2).T
        slots = np.array([self.slot_of[column.name] for column in columns], np.intp)
        return slots, lows, highs

    def extrapolated(self, x: Floats) -> Mask:
        """Rows x columns: whether a cell is unlike training's. It may be outside its usual range,
        or in a part of a cycle that training never had."""
        flags = np.zeros((len(self.columns), len(x)), bool)
        for flag, column in zip(flags, self.columns, strict=True):
            if column.kind != "category" and column.name != self.exposure:
                values, (low, high) = x[:, self.slot_of[column.name]].copy(), column.usual_range
                flag[:] = (values < low) | (values > high)
                flag |= column.is_out_of_season(values) if column.unseen else False
            elif column.name == self.exposure:
                # A small one only scales a rate down, but one far below any may be in other units.
                exposures, least = x[:, self.slots.exposure], column.low * _LEAST_EXPOSURE
                flag[:] = (exposures != 0) & (exposures < least)
                flag |= exposures > column.usual_range[1]
        names = [column.name for column in self.columns]
        if self.timeline and self.time:
            flags[names.index(self.time)] |= self.timeline.is_too_far(x)
        for column, text in self.texts:
            for slot, figure in zip(self.text_slots(column), text.figures, strict=False):
                flags[names.index(column.name)] |= np.isin(x[:, slot], figure.limits)
        return flags.T
