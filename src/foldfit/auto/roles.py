"""What each column of a table is for, and what kind of thing it holds."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from foldfit.auto.options import Options
from foldfit.auto.schema import BLANK_LEVEL, Column, Schema, as_numbers
from foldfit.blocks.rows import Floats
from foldfit.blocks.threads import parallel_map
from foldfit.errors import InputError, listing
from foldfit.tables.levels import level_keys, spell_numbers
from foldfit.tables.numbers import missing_code
from foldfit.tables.reading import MOST_LEVELS
from foldfit.tables.table import Table, kind_of

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|zip|zipcode|postcode|sku)$|^id[\W_])|[a-z](Id|ID)$"
)
_RUN_TOGETHER = re.compile(r"(?i)(user|movie|film|item|product|customer|store|order|patient|row)id")
_QUANTITY = re.compile(r"(?i)year|^([xt]|time|hour|day|week|month|period|age|dose|step|epoch)s?$")
_COUNTER = re.compile(r"(?i)(row\w*|index|idx|no|nr|obs|#|unnamed: \d+|)\.?")


def is_named_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name) or _RUN_TOGETHER.fullmatch(name))


@dataclass(frozen=True)
class Roles:
    """The columns that the options name, as the table spells them."""

    names: list[str]
    target: str
    weights: str | None
    group: str | None
    time: str | None
    kinds: dict[str, str | None]  # of every column to read; None lets its cells decide
    predictors: list[str]
    kept: bool  # whether the predictors were asked for, and so are never dropped

    @staticmethod
    def of(table: Table, options: Options) -> "Roles":
        def one(option: str) -> str | None:
            name = getattr(options, option)
            return None if name is None else table.find(name, f"--{option}")

        def many(option: str) -> list[str]:
            return [table.find(name, f"--{option}") for name in getattr(options, option)]

        target = table.find(options.target, "the target")
        if f"{target} (2)" in table.names:
            raise InputError(f"{table.source} has several columns named {target!r}. Rename one.")
        weights, group, time = one("weights"), one("group"), one("time")
        use, drop, categorical = many("use"), many("drop"), many("categorical")
        special = [name for name in (target, weights, group) if name is not None]
        for name in special:
            if (special + use + [time]).count(name) > 1 or (
                name == target and name in drop + categorical
            ):
                raise InputError(f"Column {name!r} is given two roles. It can have only one.")
        predictors = [
            name
            for name in table.names
            if name not in special + drop and (not use or name in use or name == time)
        ]
        if not predictors:
            raise InputError(f"{table.source} has no column to predict {target!r} from.")
        kinds: dict[str, str | None] = {
            n: "category" if n in categorical else None for n in predictors
        }
        for column, kind in (
            (time, None),
            (group, "category"),
            (weights, "number"),
            (target, None),
        ):
            if column is not None:
                kinds[column] = kind
        return Roles(table.names, target, weights, group, time, kinds, predictors, bool(use))

    def read(self, table: Table) -> pl.DataFrame:
        """The typed columns."""
        typed = [
            table.column(table.find(name, "fit"), kind).alias(name)
            for name, kind in self.kinds.items()
        ]
        frame = pl.DataFrame(typed)
        if kind_of(frame[self.target]) != "number":
            examples = listing(frame[self.target].drop_nulls().unique(maintain_order=True).head(3))
            raise InputError(
                f"The target {self.target!r} holds text or dates, such as {examples}. foldfit "
                "predicts a number: choose a column of numbers, or name missing cells with "
                "--missing."
            )
        if self.time and kind_of(frame[self.time]) == "category":
            raise InputError(f"The --time column {self.time!r} must hold dates or numbers.")
        return frame


def find_missing_codes(typed: pl.DataFrame) -> tuple[dict[str, list[float]], list[str]]:
    """Each column's codes for a missing number, and warnings that say so.

    A code that is plain in one column is missing wherever it lies outside the other values.
    """
    numbers = [cells for cells in typed if cells.dtype == pl.Float64]
    found = {code for code in parallel_map(missing_code, numbers) if code is not None}
    codes: dict[str, list[float]] = {}
    warnings = []
    for code in sorted(found):
        counts = {}
        for cells in numbers:
            name, column = cells.name, cells.to_numpy()
            others = column[(column != code) & ~np.isnan(column)]
            margin = np.ptp(others) * (code > 0) if len(others) else 0.0
            if not len(others) or not others.min() <= code <= others.max() + margin:
                codes.setdefault(name, []).append(code)
                counts[name] = int(np.count_nonzero(column == code))
        warnings.append(
            f"{code:g} is far outside the other values of "
            f"{listing(n for n in counts if counts[n])}, so its {sum(counts.values()):,} cells "
            "are read as missing. If it is a real value, give any --missing, such as "
            "--missing=NA, to turn this guess off."
        )
    return codes, warnings


@dataclass(frozen=True)
class Census:
    """What a whole table holds, when only a sample of its rows is at hand."""

    rows: int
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


def decide(
    typed: pl.DataFrame,
    usable: pl.Series,
    roles: Roles,
    codes: dict[str, list[float]],
    options: Options,
    census: Census | None = None,
) -> Decision:
    """The schema of the rows with a `usable` target. No target value plays a part."""
    notes: list[str] = []
    found = {}
    for name in roles.predictors:
        cells, kept = typed[name], roles.kept or name == roles.time or len(roles.predictors) == 1
        found[name] = _describe(
            cells.filter(usable),
            codes.get(name, []),
            census,
            notes,
            kept=kept,
            timed=name == roles.time,
        )
        # Rows without a target leave gaps in a counter.
        gappy = cells.dtype == pl.Float64 and not census and not usable.all()
        if gappy and _describe(cells, [], None, [], kept=kept)[1] == "row counter":
            found[name] = found[name][0], "row counter"
    dropped = {
        n: why for n, (_, why) in found.items() if why and n != roles.time and not roles.kept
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
        roles.names, "dropped: not in --use" if roles.kept else "dropped: --drop"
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
    schema = Schema(
        target, columns, roles.weights, roles.group, roles.time, list(options.reading.missing)
    )
    return Decision(schema, described, notes, warnings)
