"""Finding the series in a table that has a time. The target plays no part."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from foldfit.auto import policy
from foldfit.auto.clocks import check_whole_time, clocks, count_different, parts_of
from foldfit.blocks.rows import Floats, Indices
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.deciding import category_column, is_named_quantity
from foldfit.encoding.schema import Column, Schema, as_dates
from foldfit.encoding.timeline import YEAR, Timeline, label_rows
from foldfit.errors import InputError, listing
from foldfit.tables.numbers import spell

_EXAMINED_ROWS, _MOST_CANDIDATES, _MOST_KEYS = 20_000, 10, 3
_STRAY_SHARE = 0.02  # of the ties in time, which a series' keys may leave
_CHANCE_TIES, _FEW_VALUES = 8, 50  # which any label might part; and of a key with decimals
_SHORTEST_SERIES, _LEAST_PRESENCE = 4, 0.1  # on average: in times, and as a share of all times
_DENSE = 0.6  # the same share, for keys that leave several rows at one time
_LABEL = re.compile(
    r"(?i)store|shop|site|branch|region|state|dept|item|product|sku|series|firm|(id|code|no)$"
)
_STEPS = {"second": 1 / 86_400, "minute": 1 / 1440, "hour": 1 / 24, "day": 1, "week": 7}
_STEPS |= {"month": YEAR / 12, "quarter": YEAR / 4, "year": YEAR}


def _is_whole(values: Floats) -> bool:
    return not (values % 1).any()


def _candidates(schema: Schema, x: Floats, taken: list[int]) -> dict[int, Indices]:
    """By slot, as codes: labels, whole numbers, and a few fixed values such as depths."""
    found, ranks = {}, {}
    for column in schema.predictors:
        values = x[:, slot := schema.slot_of[column.name]]
        is_number = column.kind == "number" and not column.blank_share
        if (column.levels or is_number) and slot not in taken:
            distinct, codes = np.unique(values, return_inverse=True)
            ranks[slot] = is_number + (not (whole := _is_whole(distinct)))
            if (
                1
                < len(distinct)
                <= min(len(x) / _SHORTEST_SERIES, np.inf if whole else _FEW_VALUES)
            ):
                found[slot] = codes
    return {slot: found[slot] for slot in sorted(found, key=ranks.__getitem__)}


def _unlike_labels(schema: Schema, keys: tuple[int, ...]) -> tuple[int, float]:
    """A shop's one price tells the shops apart too, until it changes. Its number is named like a
    label, or has the shorter range."""
    numbers = [own for own in map(schema.owners.__getitem__, keys) if not own.levels]
    unnamed = [own for own in numbers if not _LABEL.search(own.name)]
    return len(unnamed), sum(own.high - own.low + abs(own.low) for own in numbers)


class _Parting(NamedTuple):
    """How some keys part the rows."""

    series: int
    cells: int  # different pairs of a series and a time
    presence: float  # their share of all such pairs
    is_exact: bool


def _keys(schema: Schema, x: Floats, times: Floats, taken: list[int]) -> list[int]:
    """The columns that leave one row at each time with the fewest series; failing that, the labels
    that are present at most times."""
    distinct, moments = np.unique(times, return_inverse=True)
    wanted = max(len(distinct) * _EXAMINED_ROWS // len(x), 2 * _SHORTEST_SERIES)
    some = np.isin(moments, np.linspace(0, len(distinct) - 1, wanted).astype(int))
    x, moments = x[some], moments[some]
    count = len(np.unique(moments))
    if (ties := len(x) - count) <= min(_STRAY_SHARE * len(x), _CHANCE_TIES):
        return []
    codes = _candidates(schema, x, taken)
    splitting = [slot for slot, own in codes.items() if count_different(moments, own) > count]
    del splitting[_MOST_CANDIDATES:]

    def parting(keys: Sequence[int]) -> _Parting:
        labels = label_rows(np.column_stack([codes[slot] for slot in keys]))[1]
        series, cells = labels.max() + 1, len(np.unique(labels * len(distinct) + moments))
        presence = cells / series / count
        # Many sparse series would nearly part the rows by chance.
        strays = _STRAY_SHARE * ties * (presence >= _DENSE / 2)
        is_exact = len(x) - cells <= strays and presence >= _LEAST_PRESENCE
        return _Parting(series, cells, presence, is_exact)

    exact, dense = dict[tuple[int, ...], int](), dict[tuple[int, ...], int]()
    labels = [slot for slot in splitting if schema.owners[slot].levels]
    for keys in (own for n in range(_MOST_KEYS) for own in combinations(splitting, n + 1)):
        if any({*known} < {*keys} for known in exact):
            continue
        if (found := parting(keys)).is_exact:
            exact[keys] = found.series
        elif found.presence >= _DENSE and len(keys) < _MOST_KEYS:
            dense[keys] = found.cells * ({*keys} <= {*labels})
    if not exact and len(labels) > _MOST_KEYS and parting(labels).is_exact:
        for slot in labels[::-1]:
            if parting(fewer := [own for own in labels if own != slot]).is_exact:
                labels = fewer
        return labels
    if exact:
        return list(min(exact, key=lambda keys: (exact[keys], _unlike_labels(schema, keys))))
    return list(max(dense, key=dense.__getitem__)) if any(dense.values()) else []


def _step(times: Floats, series: Indices) -> tuple[float, Floats]:
    """The usual step, and the gaps between the neighbours in each series."""
    order = np.lexsort([times, series])
    gaps = np.diff(times[order])[np.diff(series[order]) == 0]
    steps = gaps[gaps > 0] if gaps.any() else np.diff(np.unique(times))
    median = np.quantile(steps, 0.5, method="lower")
    return float(steps[np.abs(steps - median) <= median / 5].mean()), gaps


def step_in_words(timeline: Timeline, amount: float) -> str:
    """A stretch of time, in the longest unit that is no longer than the step."""
    if not timeline.year:
        return f"{amount:,.6g}"
    days = YEAR / timeline.year
    fitting = [name for name, size in _STEPS.items() if size <= 1.1 * timeline.step * days]
    name = (fitting or ["second"])[-1]
    name = "day" if _STEPS[name] < 1 and amount * days >= 3 else name
    count = amount * days / _STEPS[name]
    figure = f"{round(count):,}" if count > 0.85 else f"{count:.2g}"
    return f"{figure} {name}" + "s" * (figure != "1")


def _notes(timeline: Timeline, schema: Schema, gaps: Floats, *, whole: bool) -> Iterator[str]:
    def names(slots: list[int]) -> str:
        return " and ".join(repr(schema.owners[slot].name) for slot in slots)

    series = f"{len(timeline.series):,} series by {names(timeline.keys)}"
    yield (
        f"{series if timeline.keys else 'one series'}, in steps of "
        f"{step_in_words(timeline, timeline.step)} of {names(timeline.slots)}"
    )
    if repeated := np.count_nonzero(gaps == 0):
        yield (
            f"rows that repeat a time in their series: {repeated:,}. Each counts as another "
            "reading; to forecast their total, add them up first"
        )
    steps = gaps[gaps > 0] / timeline.step
    if np.count_nonzero(np.abs(steps - np.rint(steps)) > 0.2) > len(steps) / 10:
        yield "the steps are uneven, and each time is taken as it is"
    elif whole and (missing := int(np.maximum(np.rint(steps) - 1, 0).sum())):
        yield (
            f"times missing within a series: {missing:,}. They count as unknown; if they mean 0, "
            "add those rows"
        )


def _check_no_stray(column: Column) -> None:
    if column.core and column.high > column.core[1]:
        ends = np.array([column.high, column.core[1]])
        days = as_dates(ends).astype("datetime64[D]")
        stray, last = days if column.kind == "date" else (f"{end:g}" for end in ends)
        raise InputError(
            f"The time {stray} in column {column.name!r} lies far beyond the others, which end at "
            f"{last}, and forecasts would start from it. Correct or remove the rows after {last}."
        )


def _found(schema: Schema, data: Dataset) -> Timeline:
    """With its keys. A shop's best month is no part of a time that has one row for each shop."""
    x, (coarse, *finer) = data.rows.x, clocks(schema, data)
    taken = [*coarse.slots, *(part.slot for part in parts_of(schema, x) if finer)]
    keys = _keys(schema, x, times := coarse.times(x), taken)
    if not finer or (
        not _unlike_labels(schema, tuple(keys))[0]
        and count_different(times, x[:, keys]) >= (1 - _STRAY_SHARE) * len(x)
    ):
        return replace(coarse, keys=keys)
    return replace(finer[0], keys=_keys(schema, x, finer[0].times(x), finer[0].slots))


def _with_labels(schema: Schema, x: Floats, keys: list[int]) -> tuple[Schema, Floats]:
    """Shop 9 is no more like shop 8 than like shop 1, so numbers that are keys become levels."""
    labels, codes = {}, {}
    for slot in keys:
        own = schema.owners[slot]
        if not own.levels and _is_whole(x[:, slot]) and not is_named_quantity(own.name):
            values, places = np.unique(np.append(x[:, slot], own.recurring), return_inverse=True)
            cells = spell(pl.Series(values))
            labels[own.name] = category_column(own.name, cells, [])
            codes[own.name] = labels[own.name].codes(cells)[places[: len(x)], None]
    if not labels:
        return schema, x
    changed = replace(schema, columns=[labels.get(own.name, own) for own in schema.columns])
    moved = np.empty((len(x), len(changed.owners)))
    for name, slots in changed.slots_of.items():
        moved[:, slots] = codes[name] if name in codes else x[:, schema.slots_of[name]]
    return changed, moved


def with_timeline(
    schema: Schema, data: Dataset, *, whole: bool, textbook: bool
) -> tuple[Schema, Dataset, list[str]]:
    """And notes on it. Unless they are `whole`, the rows are a sample. `textbook` methods take
    the columns as they are."""
    if data.layout.times is None or schema.slots.trend < 0:
        return schema, data, []
    _check_no_stray(column := schema.owners[schema.slots.trend])
    check_whole_time(schema, x := data.rows.x)
    timeline = _found(schema, data)
    if (count := len(np.unique(times := timeline.times(x)))) < policy.FEWEST_TIMES:
        few = (
            f"{listing([column.name])} has only {count} different times: too little history for a "
            f"drifting level or a season, which need {policy.FEWEST_TIMES}"
        )
        return schema, data, [few]
    step, gaps = _step(times, label_rows(x[:, timeline.keys])[1])
    if len(x) > policy.LARGE_SERIES and np.mean(gaps == 0) > policy.MOST_REPEATED_SHARE:
        return schema, data, []
    changed, x = (schema, x) if textbook else _with_labels(schema, x, timeline.keys)
    slots, keys = (
        [changed.slot_of[schema.owners[slot].name] for slot in own]
        for own in (timeline.slots, timeline.keys)
    )
    series = label_rows(x[:, keys])[0]
    timeline = replace(timeline, slots=slots, step=step, keys=keys, series=series)
    schema = replace(changed, timeline=timeline)
    rows, layout = replace(data.rows, x=x), replace(data.layout, times=times)
    notes = list(_notes(timeline, schema, gaps, whole=whole))
    return schema, replace(data, rows=rows, slots=schema.slots, layout=layout), notes
