"""From typed columns to a schema: which are labels, which count the rows, which to drop."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from foldfit.auto.dataset import content_hashes, has_target, replicates_by_chance
from foldfit.auto.options import Options
from foldfit.auto.roles import Roles
from foldfit.auto.schema import Column, Schema, as_numbers
from foldfit.blocks.copies import label_equal
from foldfit.blocks.rows import Floats
from foldfit.errors import InputError
from foldfit.tables.codes import Codes
from foldfit.tables.columns import kind_of
from foldfit.tables.levels import BLANK_LEVEL, level_keys, spell_numbers
from foldfit.tables.options import MOST_LEVELS

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|zip|zipcode|postcode|sku)$|^id[\W_])|[a-z](Id|ID)$"
)
_RUN_TOGETHER = re.compile(r"(?i)(user|movie|film|item|product|customer|store|order|patient|row)id")
_QUANTITY = re.compile(
    r"(?i)year|temp|volt|dist|length|angle|freq|depth|height|press|speed|mass|load|conc|[(\[].+[)\]]"
    r"|^([xt]|ph|time|second|minute|hour|day|week|month|period|age|dose|step|epoch|cycle|size)s?$"
)
_COUNTER = re.compile(r"(?i)(row\w*|index|idx|no|nr|obs|#|unnamed: \d+|)\.?")


def is_named_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name) or _RUN_TOGETHER.fullmatch(name))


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
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _is_whole(values: Floats) -> bool:
    return bool(np.all(values[:100] % 1 == 0) and np.all(values % 1 == 0))


def _is_counter(
    name: str, values: Floats, low: float, high: float, rows: int, *, sampled: bool
) -> bool:
    if rows < 8 or (low >= 1000 and high <= 2200 and rows < 500) or _QUANTITY.search(name):
        return False
    steps = np.diff(values)
    if high - low + 1 == rows and (sampled or low in (0, 1) or np.all(np.abs(steps) == 1)):
        return len(np.unique(values)) == len(values)
    return bool(_COUNTER.fullmatch(name)) and len(np.unique(values)) == len(values)


def _category(name: str, cells: pl.Series, notes: list[str]) -> Column:
    """Each level under its commonest spelling, in the order of their keys."""
    counts = cells.fill_null(BLANK_LEVEL).rename("level").value_counts()
    counts = counts.with_columns(key=level_keys(counts["level"]))
    counts = counts.sort("key", "count", "level", descending=[False, True, False])
    levels = counts.unique("key", keep="first", maintain_order=True)
    if merged := int(counts["count"].sum()) - int(levels["count"].sum()):
        notes.append(f"{name}: cells that differ from a level only in case or spacing: {merged:,}")
    return Column(name, "category", levels=levels["level"].to_list())


def _cycles(days: Floats) -> list[str]:
    """A cycle is used only where it has come round often enough to be told from the trend."""
    extent, dates = np.ptp(days), np.unique(np.floor(days))
    daily = len(dates) > 20 and np.median(np.diff(dates)) < 7
    wanted = {"year": extent > 500 and len(np.unique(dates % 365.25 // 31)) > 2, "week": daily}
    return [
        name
        for name, used in (wanted | {"day": extent > 2 and np.ptp(days % 1) > 0.1}).items()
        if used
    ]


def _describe(
    cells: pl.Series,
    codes: list[float],
    census: Census | None,
    notes: list[str],
    *,
    kept: bool,
    timed: bool = False,
) -> tuple[Column, str | None]:
    """A column, and the reason to drop it if there is one."""
    name, kind = cells.name, kind_of(cells)
    rows = census.rows if census else len(cells)
    if kind == "category":
        every = (
            pl.concat([cells, census.levels[name]]) if census and name in census.levels else cells
        )
        column = replace(_category(name, every, notes), blank_share=every.null_count() / len(every))
        filled = cells.count()
        if len(column.levels) < 2:
            return column, "constant" if filled else "empty"
        unique = len(column.levels) > 0.7 * (rows if census else filled) and filled > 10
        if not unique and len(column.levels) > MOST_LEVELS:
            raise InputError(
                f"Column {name!r} has over {MOST_LEVELS:,} levels. Leave it out with --drop."
            )
        return column, "identifier" if unique or len(column.levels) > MOST_LEVELS else None

    values = as_numbers(cells, codes)
    present = values[~np.isnan(values)]
    if not len(present):
        return Column(name, kind, 1.0), "empty"
    low, high = float(present.min()), float(present.max())
    if census:
        whole_low, whole_high = census.ranges[name]
        low, high = (
            (low if whole_low in codes else whole_low),
            (high if whole_high in codes else whole_high),
        )
    incomplete = max(1 - len(present) / len(values), census.blanks[name] / rows if census else 0.0)
    column = Column(name, kind, incomplete, low, high, missing_codes=codes)
    if low == high and not incomplete:
        return column, "constant"
    if kind == "date":
        return replace(column, cycles=_cycles(present)), None
    if not _is_whole(present):
        return column, None
    if not incomplete and _is_counter(name, present, low, high, rows, sampled=bool(census)):
        return column, "row counter"
    distinct = np.unique(present)
    if is_named_identifier(name) and not timed:
        found, reason = _describe(spell_numbers(cells), [], census, notes, kept=kept)
        return (column if reason and kept else found), reason
    recurs = 32 < len(distinct) <= len(present) / 4
    return replace(column, recurring=distinct) if recurs else column, None


def _are_replicates(typed: pl.DataFrame, target: str, columns: list[Column], rows: int) -> bool:
    """Whether most rows repeat the measured values of another, as readings of one sample do.

    New rows will be of new samples, so a test that split such rows up would be far too easy.
    `typed` may be a sample of the `rows`, which holds few of their pairs.
    """
    names = [column.name for column in columns]
    numbers = (as_numbers(typed[c.name].head(1000)) for c in columns if c.kind == "number")
    if sum(np.nansum(values % 1) > 0 for values in numbers) < 2:
        return False
    hashes = content_hashes(typed, names, 0)
    if len(label_equal(hashes)[1]) == len(hashes):
        return False
    _, firsts = label_equal(hashes + content_hashes(typed, [target], 0))  # without whole copies
    typed, hashes = typed[firsts], hashes[firsts]
    counts = np.bincount(label_equal(hashes)[0])
    pairs_seen = np.count_nonzero(counts > 1) >= max(0.3 * len(hashes) ** 2 / rows, 5)
    many = len(counts) >= 20 and (len(counts) <= 0.6 * len(hashes) or pairs_seen)
    return bool(many and not replicates_by_chance(typed, names, hashes))


def decide(
    typed: pl.DataFrame,
    roles: Roles,
    codes: Codes,
    units: dict[str, str],
    options: Options,
    census: Census | None = None,
) -> Decision:
    """The schema of the rows that have a target. Its values serve only to tell copied rows."""
    usable = typed.filter(has_target(typed, roles.target, codes))
    notes: list[str] = []
    found = {}
    for name in roles.predictors:
        cells, kept = typed[name], roles.named or name == roles.time or len(roles.predictors) == 1
        found[name] = _describe(
            usable[name],
            codes.get(name, []),
            census,
            notes,
            kept=kept,
            timed=name == roles.time,
        )
        # Rows without a target leave gaps in a counter.
        gappy = cells.dtype == pl.Float64 and not census and usable.height < typed.height
        if gappy and _describe(cells, [], None, [], kept=kept)[1] == "row counter":
            found[name] = found[name][0], "row counter"
    dropped = {
        n: why for n, (_, why) in found.items() if why and n != roles.time and not roles.named
    }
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
        roles.names, "dropped: not in --use" if roles.named else "dropped: --drop"
    )
    described |= {name: f"dropped: {why}" for name, why in dropped.items()}
    described |= {column.name: column.kind for column in columns}
    for special, role in (
        (roles.weights, "weights"),
        (roles.group, "group"),
        (roles.target, "target"),
    ):
        if special is not None:
            described[special] = role
    warnings = [
        f"Column {name!r} looks like {'an' if why == 'identifier' else 'a'} {why}, so it was left "
        "out. To keep it, name it in --use."
        for name, why in dropped.items()
        if why in ("row counter", "identifier")
    ]
    target = Column(roles.target, "number", missing_codes=codes.get(roles.target, []))
    rows = census.rows if census else usable.height
    free = not (roles.group or roles.time)
    replicated = free and _are_replicates(usable, roles.target, columns, rows)
    target, *columns = (replace(c, unit=units.get(c.name, "")) for c in (target, *columns))
    missing = list(options.reading.missing)
    schema = Schema(target, columns, roles.weights, roles.group, roles.time, missing, replicated)
    return Decision(schema, described, notes, warnings)
