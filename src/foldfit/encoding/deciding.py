"""From typed columns to a schema: which are labels, which count the rows, which to drop."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from foldfit.blocks.copies import count_distinct, label_equal
from foldfit.blocks.ranks import known
from foldfit.blocks.rows import Floats
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import content_hashes, has_target, replicates_by_chance
from foldfit.encoding.levels import BLANK_LEVEL, MOST_LEVELS, find_levels
from foldfit.encoding.plan import Plan
from foldfit.encoding.reader import THREADED_ROWS
from foldfit.encoding.roles import Roles
from foldfit.encoding.schema import PHASES, Column, Schema, as_numbers
from foldfit.encoding.timeline import month
from foldfit.encoding.words import Text, is_text
from foldfit.errors import InputError, listing
from foldfit.tables import numbers
from foldfit.tables.table import Header

_UNIQUE_SHARE = 0.7  # of rows with a level of their own, above which levels teach nothing
_REPLICATED_SHARE = 0.3  # of rows that must be in pairs
_MOST_RANKS = 100  # of an ordered category
_TIMES_FOR_A_PHASE = 7  # which leave a chance of 1 in 1,000 that it is missed
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|zip|zipcode|postcode|sku)$|^id[\W_])|[a-z](Id|ID)$"
)
_RUN_TOGETHER = re.compile(r"(?i)(user|movie|film|item|product|customer|store|order|patient|row)id")
_QUANTITY = re.compile(
    r"(?i)year|temp|volt|dist|length|angle|freq|depth|height|press|speed|mass|load|conc|[(\[].+[)\]]"
    r"|^([xt]|ph|time|second|minute|hour|day|week|month|period|age|dose|step|epoch|cycle|size)s?$"
)
_COUNTER = re.compile(
    r"(?i)(row[ _]?(n\w*)?|index|idx|level_0|obs\w*|case|record|serial|#|unnamed: \d+|\.\.\.1)"
    r"|((s[lr]?|row|case|record|serial)[ ._]*)?(n[or]?|num|number)\.?"
)


def is_named_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name) or _RUN_TOGETHER.fullmatch(name))


def is_named_quantity(name: str) -> bool:
    return bool(_QUANTITY.search(name))


@dataclass(frozen=True)
class Census:
    """What a whole table holds, when only a sample of its rows is at hand."""

    rows_read: int
    rows: int  # with a target, like the rest
    target_mean: float
    ranges: dict[str, tuple[float, float]]
    blanks: dict[str, int]
    levels: dict[str, pl.Series]


@dataclass
class Decision:
    schema: Schema
    described: dict[str, str]  # every column's role, as the summary gives it
    warnings: list[str] = field(default_factory=list)
    textbook: bool = False  # whether only methods that take the columns as they are were asked for


def _is_whole(values: Floats) -> bool:
    return bool(np.all(values[:100] % 1 == 0) and np.all(values % 1 == 0))


def _counts_rows(
    name: str, values: Floats, y: Floats, span: float, rows: int, *, unnamed: bool
) -> str:
    """Whether whole numbers number the rows "surely", or "perhaps": a quantity can run 1, 2, 3.

    It takes a name that says so, or a table that is sorted by its target.
    """
    low, steps = values.min(), np.diff(values)
    years = low >= 1000 and low + span <= 2200 and rows < 500
    if len(values) < 8 or years or is_named_quantity(name) or len(np.unique(values)) < len(values):
        return ""
    dense, rising = span < rows, bool(np.all(steps > 0))
    # What is left of a count after some rows were removed.
    thinned = (rising or unnamed) and low <= span / 2 and np.gcd.reduce(steps.astype(np.int64)) == 1
    if (unnamed or _COUNTER.fullmatch(name) or is_named_identifier(name)) and (
        dense or (thinned and name.lower() != "n")
    ):
        return "surely"
    if not dense or not (rising or low in (0, 1)):
        return ""
    moves = np.diff(y[np.argsort(values)])
    return (
        "surely" if len(moves) >= 30 and (np.all(moves >= 0) or np.all(moves <= 0)) else "perhaps"
    )


def category_column(name: str, cells: pl.Series, warnings: list[str]) -> Column:
    levels, merged, apart = find_levels(cells)
    alike = f"Column {name!r} has levels that differ only in case or padding, such as"
    if merged:
        warnings.append(f"{alike} {listing(sorted(merged[0]))}. They are read as one level.")
    if apart:
        warnings.append(
            f"{alike} {listing(sorted(apart[0]))}. They are kept apart: if they are one, "
            "spell them alike."
        )
    return Column(name, "category", cells.null_count() / len(cells), levels=levels)


def _in_order(column: Column, order: list[str]) -> Column:
    """With an ordered category's levels from its first seen to its last, unseen ones included."""
    seen = set(column.levels) - {BLANK_LEVEL}
    places = [place for place, level in enumerate(order) if level in seen]
    if len(places) != len(seen) or len(seen) < 2 or places[-1] - places[0] >= _MOST_RANKS:
        return column
    blank = [BLANK_LEVEL] * (BLANK_LEVEL in column.levels)
    return replace(column, levels=order[places[0] : places[-1] + 1] + blank, ordered=True)


def _unseen_phases(days: Floats, cycles: list[str]) -> dict[str, list[int]]:
    """Where there are too many different times for a part of a cycle to be absent by chance."""
    times, found = np.unique(days), {}
    for cycle in cycles:
        count, phase = PHASES[cycle]
        seen = np.unique(phase(times))
        if count > len(seen) and len(times) >= _TIMES_FOR_A_PHASE * count:
            found[cycle] = np.setdiff1d(np.arange(count), seen).tolist()
    return found


def _cycles(days: Floats) -> list[str]:
    """A cycle is used only where it has come round often enough to be told from the trend."""
    extent, dates = np.ptp(days), np.unique(np.floor(days))
    daily = len(dates) > 20 and np.median(np.diff(dates)) < 7
    wanted = {"year": extent > 500 and len(np.unique(month(dates))) > 2, "week": daily}
    return [
        name
        for name, used in (wanted | {"day": extent > 2 and np.ptp(days % 1) > 0.1}).items()
        if used
    ]


@dataclass(frozen=True)
class _Describer:
    """Of the rows that have a target."""

    y: Floats
    rows_read: int
    roles: Roles
    header: Header
    census: Census | None

    def describe(self, cells: pl.Series, warnings: list[str]) -> tuple[Column, str | None]:
        """A column, and the reason to drop it if there is one."""
        if cells.dtype != pl.String:
            return self._quantity(cells, warnings)
        return (self._text if self._is_text(cells) else self._labels)(cells, warnings)

    def _is_text(self, cells: pl.Series) -> bool:
        if (name := cells.name) in self.roles.text:
            return self.roles.text[name] and cells.n_unique() > 1
        labels = is_named_identifier(name) or name in self.header.orders
        return not labels and is_text(name, cells)

    def _text(self, cells: pl.Series, warnings: list[str]) -> tuple[Column, str | None]:
        """Cells that repeat are also levels."""
        name, census, text = cells.name, self.census, Text.learn(cells)
        rows = census.rows - census.blanks[name] if census else cells.count()
        different = len(census.levels[name]) if census else cells.n_unique()
        if different > min(_UNIQUE_SHARE * rows, MOST_LEVELS):
            return Column(name, "category", cells.null_count() / len(cells), text=text), None
        return replace(self._labels(cells, warnings)[0], text=text), None

    def _labels(self, cells: pl.Series, warnings: list[str]) -> tuple[Column, str | None]:
        name, census = cells.name, self.census
        rows, every = len(cells), cells
        if census:
            rows, every = census.rows, pl.concat([cells, census.levels[name]])
        column = category_column(name, every, warnings)
        filled = cells.count()
        if len(column.levels) < 2:
            return column, "constant" if filled else "empty"
        unique = len(column.levels) > _UNIQUE_SHARE * (rows if census else filled) and filled > 10
        if not unique and len(column.levels) > MOST_LEVELS:
            raise InputError(
                f"Column {name!r} has over {MOST_LEVELS:,} levels. Leave it out with --drop."
            )
        column = _in_order(column, self.header.orders.get(name, []))
        return column, "identifier" if unique or len(column.levels) > MOST_LEVELS else None

    def _quantity(self, cells: pl.Series, warnings: list[str]) -> tuple[Column, str | None]:
        name, census, roles = cells.name, self.census, self.roles
        kind, values = "date" if cells.dtype == pl.Datetime else "number", as_numbers(cells)
        present = known(values)
        if not len(present):
            return Column(name, kind, 1.0), "empty"
        incomplete = census.blanks[name] / census.rows if census else 1 - len(present) / len(values)
        ranged = (
            np.append(present, np.setdiff1d(census.ranges[name], present)) if census else present
        )
        column = Column(name, kind, incomplete).ranging_over(ranged)
        low, high = column.low, column.high
        if low == high and not incomplete:
            return column, "constant"
        if kind == "date":
            cycles = _cycles(present)
            return replace(column, cycles=cycles, unseen=_unseen_phases(present, cycles)), None
        if not _is_whole(present):
            return column, None
        kept = roles.named or name == roles.time or len(roles.predictors) == 1
        counts = (
            ""
            if incomplete
            else _counts_rows(
                name,
                present,
                self.y,
                high - low,
                self.rows_read,
                unnamed=name in self.header.unnamed,
            )
        )
        if counts == "surely":
            return column, "row counter"
        if counts and not kept:
            warnings.append(
                f"Column {name!r} looks like a row counter, but may be a quantity, so it is kept. "
                "If it only numbers the rows, leave it out with --drop."
            )
        if is_named_identifier(name) and name != roles.time:
            found, reason = self._labels(numbers.spell(cells), warnings)
            return (column if reason and kept else found), reason
        distinct, filled = np.unique(present), len(present)
        if census and name in census.levels:  # a sample holds too few rows of each to tell
            distinct, filled = np.sort(census.levels[name]), census.rows - census.blanks[name]
        recurs = 32 < len(distinct) <= min(filled / 4, MOST_LEVELS)
        return replace(column, recurring=distinct) if recurs else column, None


def _are_replicates(typed: pl.DataFrame, target: str, columns: list[Column], rows: int) -> bool:
    """Whether most rows repeat the measured values of another, as readings of one sample do.

    New rows will be of new samples, so a test that split such rows up would be far too easy.
    `typed` may be a sample of the `rows`, which holds few of their pairs.
    """
    names = [column.name for column in columns]
    heads = (as_numbers(typed[c.name].head(1000)) for c in columns if c.kind == "number")
    if sum(np.nansum(values % 1) > 0 for values in heads) < 2:
        return False
    hashes = content_hashes(typed, names, 0)
    fewest = count_distinct(hashes.astype(np.uint32))  # which sort twice as fast
    if len(hashes) - fewest < _REPLICATED_SHARE * fewest**2 / rows:
        return False
    _, firsts = label_equal(hashes + content_hashes(typed, [target], 0))  # without whole copies
    typed, hashes = typed[firsts], hashes[firsts]
    counts = np.bincount(label_equal(hashes)[0])
    pairs_seen = np.count_nonzero(counts > 1) >= max(_REPLICATED_SHARE * len(hashes) ** 2 / rows, 5)
    many = len(counts) >= 20 and (len(counts) <= 0.6 * len(hashes) or pairs_seen)
    return bool(many and not replicates_by_chance(typed, names, hashes))


def decide(typed: pl.DataFrame, roles: Roles, plan: Plan, census: Census | None = None) -> Decision:
    """The schema of the rows that have a target. Its values serve only to tell copied rows, and a
    table that is sorted by them."""
    usable, header = typed.filter(has_target(typed, roles.target)), plan.header
    rows_read = census.rows_read if census else len(typed)
    describer = _Describer(as_numbers(usable[roles.target]), rows_read, roles, header, census)
    sources = {part: name for name in roles.predictors for part in plan.spellings[name].names(name)}
    doubts: dict[str, list[str]] = {name: [] for name in sources}
    mapped = parallel_map if len(usable) > THREADED_ROWS else map
    each = mapped(lambda name: describer.describe(usable[name], doubts[name]), sources)
    found = dict(zip(sources, each, strict=True))
    asked = [*roles.predictors] * roles.named + [roles.time]
    dropped = {name: why for name, (_, why) in found.items() if why and name not in asked}
    if len(dropped) == len(found):  # the only predictor is never dropped
        spared = [name for name, why in dropped.items() if why in ("row counter", "identifier")]
        dropped = {
            name: why
            for name, why in dropped.items()
            if name not in (spared[:1] or list(found)[:1])
        }
    columns = [column for name, (column, _) in found.items() if name not in dropped]
    for column in columns:
        if found[column.name][1] == "empty":
            raise InputError(f"Column {column.name!r} is blank in every row that has a target.")

    described = dict.fromkeys(
        header.names, "dropped: not in --use" if roles.named else "dropped: --drop"
    )
    described |= {name: f"dropped: {why}" for name, why in dropped.items()}
    described |= {column.name: "text" if column.text else column.kind for column in columns}
    for special, role in (
        (roles.weights, "weights"),
        (roles.group, "group"),
        (roles.exposure, "exposure"),
        (roles.target, "target"),
    ):
        if special is not None:
            described[special] = role
    warnings = [
        f"Column {name!r} looks like {'an' if why == 'identifier' else 'a'} {why}, so it was left "
        "out. To keep it, name it in --use"
        + (", or in --text for its words." if why == "identifier" else ".")
        for name, why in dropped.items()
        if why in ("row counter", "identifier")
    ]
    warnings += [doubt for column in columns for doubt in doubts[column.name]]
    rows = census.rows if census else usable.height
    free = not (roles.group or roles.time)
    read = [roles.target, *(sources[column.name] for column in columns)]
    if roles.exposure:
        read.append(roles.exposure)
        columns.append(Column(roles.exposure, "number").ranging_over(as_numbers(usable[read[-1]])))
    schema = Schema(
        Column(roles.target, "number"),
        columns,
        roles.weights,
        roles.group,
        roles.time,
        list(plan.reading.missing),
        free and _are_replicates(usable, roles.target, columns, rows),
        {name: plan.spellings[name] for name in read},
        sorted({cell for line in header.headings for cell in line}),
        roles.exposure,
    )
    return Decision(schema, described, warnings, roles.textbook)
