"""A time that is spread over several columns: a year, a month and a day, or a date and an hour."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foldfit.blocks.rows import Floats, Indices
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Column, Schema
from foldfit.encoding.timeline import YEAR, Timeline, label_rows
from foldfit.errors import InputError

_WORDS = {
    "year": "year|yr|yyyy|fy|jahr|année|año|ano|anno",
    "quarter": "quarter|qtr|quartal|trimestre|^q$",
    "month": "month|mon|mo|mnth|mth|monat|mois|mes|mese|^mm?$",
    "week": "week|wk|woche|semaine|semana",
    "day": "day|doy|yday|tag|jour|dia|día|^dd?$",
    "hour": "hour|hr|hh|hod|time|clock|heure|hora|stunde",
    "minute": "minute|^min$",
    "period": "period|season",
}
_UNIT = re.compile("|".join(rf"(?P<{unit}>\b(?:{own})(?:of|\b))" for unit, own in _WORDS.items()))
# How each month's name begins, in English, German, French, Spanish, Portuguese, Italian and Dutch.
_MONTHS = "jan|ene|gen fe|fé mar|mär|maa|mrt apr|avr|abr ma[yig]|mei jun|juin|giu jul|juil|lug "
_MONTHS += "aug|ao|ago se[pt] o[cktu]t nov de[czs]|déc|dic"
_NUMBERED = re.compile(r"(q|qtr|quarter|m|month|w|wk|week|)\W*(\d\d?)(?:[snrt][tdh])?\W*(q\w*)?")
_FEWEST_UNNAMED_MONTHS = 6  # Janet, Mary and Julia begin like months
_LEAST_SPLIT, _LEAST_RECURRENCE = 1.5, 0.3  # the times that a part makes of one; of its values
_CALENDAR_YEARS = 1500, 2200
# By the unit in a name, and the range of the highest value: the unit, its size, and its origin.
_MINUTES = "minutes", 1 / 1440, 0
_READINGS: dict[str, list[tuple[int, int, str, float, int]]] = {
    "quarter": [(1, 4, "quarter", 3, 1)],
    "month": [(1, 12, "month", 1, 1)],
    "week": [(6, 53, "week", 7, 1)],
    "day": [(28, 31, "day", 1, 1), (32, 366, "day of year", 1, 1)],
    "hour": [
        (1, 24, "hour", 1 / 24, 0),
        (25, 1440, *_MINUTES),
        (1, 86_400, "seconds", 1 / 86_400, 0),
    ],
    "minute": [(1, 59, "minute", 1 / 1440, 0), (60, 1440, *_MINUTES)],
}
# The chains of units that divide a year and a day, the finest first.
_OF_YEAR = [["month", "day"], ["day of year"], ["week"], ["month"], ["quarter"]]
_OF_DAY = [["seconds"], ["minutes"], ["hour", "minute"], ["hour"]]


class Part(NamedTuple):
    """A column that may divide a longer time."""

    unit: str
    slot: int
    size: float  # in months for a month or a quarter, and otherwise in days
    origin: float
    table: Floats  # for labels: the number of each level, after that of an unseen one


def unit_of(name: str) -> str:
    """The first that a column's name has: `day_of_month` counts days."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).strip().lower()
    return (found.lastgroup or "") if (found := _UNIT.search(words)) else ""


def _numbered(column: Column) -> tuple[str, list[int]]:
    """The unit and the numbers of levels such as Jan, Q1, M01 or 07; else no numbers."""
    unit, levels = unit_of(column.name), [level.strip().lower() for level in column.levels]
    starts = list(enumerate(_MONTHS.split(), 1))
    months = [n for level in levels for n, start in starts if re.match(start, level)]
    if len(months) == len(levels) and (unit or len({*months}) >= _FEWEST_UNNAMED_MONTHS):
        return "month", months
    found = [own for own in map(_NUMBERED.fullmatch, levels) if own]
    if len(found) < len(levels):
        return "", []
    letter = (found[0][1] or found[0][3] or "")[:1]
    if letter == "q" or unit == "period":  # M1 and W1 may as well be machines and warehouses
        unit = {"q": "quarter", "m": "month", "w": "week"}.get(letter, unit)
    return unit, [int(own[2]) for own in found]


def _part(schema: Schema, column: Column, x: Floats) -> Part | None:
    """From its name, its spelling or its levels, if its range suits."""
    slot, spelling = schema.slot_of[column.name], schema.spellings.get(column.name)
    unit, table, low, high = unit_of(column.name), np.empty(0), column.low, column.high
    if column.levels:
        unit, numbers = _numbered(column)
        if not numbers:
            return None
        table, low, high = np.array([np.median(numbers), *numbers]), min(numbers), max(numbers)
    elif column.kind != "number" or column.blank_share or low < 0:
        return None
    elif spelling and spelling.forms == ["clock"]:
        unit = "hour"
    elif unit == "hour" and 100 <= high <= 2400 and not (x[:, slot] % 100 >= 60).any():
        hours, minutes = np.divmod(np.arange(-1.0, 2401), 100)  # 1830 is half past six
        return Part("minutes", slot, 1 / 1440, 0, 60 * hours + minutes)
    if unit == "period":
        unit = {4: "quarter", 12: "month"}.get(round(high - low + 1), "")
    for least, most, name, size, origin in _READINGS.get(unit, []):
        if least <= high <= most:
            return Part(
                name,
                slot,
                size,
                min(origin, low) if unit in ("month", "quarter") else origin,
                table,
            )
    return None


def parts_of(schema: Schema, x: Floats) -> list[Part]:
    others = (own for own in schema.predictors if own.name != schema.time and not own.text)
    return [part for own in others if (part := _part(schema, own, x))]


def count_different(*columns: Floats | Indices) -> int:
    return len(label_rows(np.column_stack(columns))[0])


def _dividing(chains: list[list[str]], parts: list[Part], x: Floats, by: list[int]) -> list[Part]:
    """The first chain whose parts divide the times so far. A day needs its month in any case."""

    def divides(part: Part, coarser: list[int]) -> bool:
        if part.unit == "month" != chain[-1]:
            return True
        values, least = x[:, part.slot], _LEAST_SPLIT
        if part.size < 1:  # hours of sunshine are no clock: a clock's values recur at most dates
            least = max(least, _LEAST_RECURRENCE * count_different(values))
        return count_different(x[:, coarser], values) > least * count_different(x[:, coarser])

    for chain in chains:
        found: list[Part] = []
        for unit in chain:
            coarser = by + [own.slot for own in found]
            found += [own for own in parts if own.unit == unit and divides(own, coarser)][:1]
        if len(found) == len(chain):
            return found
    return []


def _in_fiscal_years(part: Part, years: Floats, data: Dataset) -> Part:
    """Where the rows show the year's number changing after June, say, and not after December.

    Such a year is taken to be named for the calendar year that has most of it.
    """
    table = part.table if len(part.table) else np.arange(-1.0, 13)
    order = np.argsort(data.places)
    years, values = years[order], table[data.rows.x[order, part.slot].astype(np.intp) + 1]
    turns = (np.abs(np.diff(years)) == 1) & (np.diff(values) != 0)
    firsts = np.maximum(values[1:], values[:-1])[turns]
    if len(firsts) < 2 or np.ptp(firsts) or (np.diff(values) != np.diff(years))[turns].any():
        return part
    late = (firsts[0] - part.origin) * part.size >= 6
    return part._replace(table=table + 12 / part.size * (1.0 * (table < firsts[0]) - late))


def check_whole_time(schema: Schema, x: Floats) -> None:
    """A month that comes round again in each year is only a part of the time."""
    column = schema.owners[slot := schema.slots.trend]
    if (part := _part(schema, column, x)) is None:
        return
    for own in schema.predictors:
        # A firm's year of founding has every month too, so the name must be the bare word.
        unit = "date|day" if part.size < 1 else _WORDS["year"]
        if own is column or own.levels or not re.fullmatch(unit, own.name.lower()):
            continue
        pairs = count_different(x[:, [schema.slot_of[own.name], slot]])
        if own.kind == ("date" if part.size < 1 else "number") and (
            pairs > _LEAST_SPLIT * count_different(x[:, slot])
        ):
            raise InputError(
                f"The --time column {column.name!r} starts again in each {own.name!r}. Give "
                f"--time {own.name}, and its finer parts are found. If each {own.name!r} is a "
                "series of its own, name it in --categorical."
            )
    for other in (own for own in parts_of(schema, x) if {part.unit, own.unit} == {"month", "day"}):
        if _dividing([[other.unit]], [other], x, [slot]):
            raise InputError(
                f"The columns {column.name!r} and {schema.owners[other.slot].name!r} are parts of "
                "a date that lacks its year. Add a column of years, and give that as --time."
            )


def clocks(schema: Schema, data: Dataset) -> Iterator[Timeline]:
    """The --time column alone, and then with its finer parts if it has any. They have no series."""
    slot, x = schema.slots.trend, data.rows.x
    column, (first, last) = schema.owners[slot], _CALENDAR_YEARS
    dated = column.kind == "date"
    yearly = not dated and first <= column.low and column.high <= last
    year = YEAR if dated else float(yearly)
    yield (alone := Timeline([slot], [1.0], [0.0], dated, 0.0, year, [], np.empty((1, 0))))
    if (x[:, slot] % 1).any() or not (year or unit_of(column.name) == "year"):
        return
    parts = parts_of(schema, x)
    found = [] if dated else _dividing(_OF_YEAR, parts, x, [slot])
    if dated or (found and "day" in found[-1].unit):
        found += _dividing(_OF_DAY, parts, x, [slot, *(own.slot for own in found)])
    if not found:
        return
    if monthly := found[0].unit in ("month", "quarter"):
        found[0] = _in_fiscal_years(found[0], x[:, slot], data)
    found.insert(0, Part("", slot, *((1, 0) if dated else (12, 1970)), np.empty(0)))
    yield replace(
        alone,
        slots=[own.slot for own in found],
        units=[float(own.size) for own in found],
        origins=[float(own.origin) for own in found],
        tables=[own.table for own in found],
        months=0 if dated else 1 + monthly,
        dated=True,
        year=YEAR,
    )
