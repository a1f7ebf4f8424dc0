"""The best items that a viewer has not rated, from a table of ratings that is read in batches.

Each item becomes one row to predict. A predictor that is the same in all of an item's rows, or of
a viewer's, keeps that value, and any other is given a typical one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from foldfit.blocks.workers import Budget
from foldfit.encoding.dataset import content_hashes
from foldfit.encoding.deciding import is_named_identifier
from foldfit.encoding.plan import Plan
from foldfit.encoding.reader import read_whole
from foldfit.encoding.schema import Column, Schema
from foldfit.errors import InputError, check_count, listing, suggestion, warn
from foldfit.families.pairing import FEWEST_LEVELS
from foldfit.graph.fitted import Fitted
from foldfit.graph.nodes import Clip, Guard, Node, Product, Sum
from foldfit.graph.products import multiplied_slots
from foldfit.serving.applying import each_batch
from foldfit.tables import numbers
from foldfit.tables.options import Reading
from foldfit.tables.sources import Source
from foldfit.tables.table import Header

_STEADY = 0.95  # of the levels, within which a column that describes them is constant: typos happen
_MANY_LEVELS = 32  # above which a category is likelier to be the items than an occasion
_TYPICAL_ROWS = 10_000


def _level_count(column: Column) -> int:
    return len(column.levels) or len(column.recurring)


def _given(schema: Schema, who: Any) -> pl.DataFrame:
    """One row of typed cells, read as those of a table would be."""
    if not isinstance(who, Mapping) or not who:
        raise InputError(f"who must give a column and its value, as {{'userId': 7}}, not {who!r}.")
    columns = {column.name: column for column in schema.columns if column.name in schema.spellings}
    predictors, cells = Header([*columns], "The model"), {}
    for asked, value in who.items():
        if (name := predictors.match(str(asked))) is None:
            hint = suggestion(str(asked), columns)
            raise InputError(f"The model has no predictor {asked!r} for --for. {hint}")
        if name in cells or not (np.isscalar(value) or isinstance(value, date)):
            raise InputError(f"--for takes one value of {name!r}.")
        cells[name] = [value]
    spellings = {name: schema.spellings[name] for name in cells}
    part = replace(schema, columns=[columns[name] for name in cells], spellings=spellings)
    source = Source(cells, part.reading(Reading()))
    row = part.with_labels(read_whole(source, partial(part.plan, source.reading))[2])
    for name, (value,) in cells.items():
        if not row[name].count():
            holds = {"number": "numbers", "date": "dates"}.get(spellings[name].kind)
            why = f"but that column holds {holds}" if holds and value != "" else "which is blank"
            raise InputError(f"--for gives {name!r} the value {value!r}, {why}.")
    return row


def _roles(fitted: Fitted, given: list[str]) -> tuple[Column, list[Column]]:
    """The viewers' column, and those that may be the items', the most levels first."""
    schema = fitted.schema
    pair = [schema.owners[slot] for slot in multiplied_slots(fitted.prediction)]
    if sum(own.name in given for own in pair) == 1:
        viewer, item = pair if pair[0].name in given else pair[::-1]
        return viewer, [item]
    ranked = sorted(schema.columns, key=lambda own: -_level_count(own))
    items = [
        own
        for own in ranked
        if own.name not in (*given, schema.time)
        and _level_count(own) >= (2 if is_named_identifier(own.name) else FEWEST_LEVELS)
    ]
    if not items:
        raise InputError(
            f"Besides {listing(given)}, the model has no category of many levels to recommend "
            "from. If the items are numbered, fit it with their column in --categorical."
        )
    return next(own for own in ranked if own.name in given), items


def _keys(column: Column, typed: pl.DataFrame) -> pl.Series:
    """Equal for cells of one level, even one that training never saw. Null for a blank."""
    cells, keys = typed[column.name], content_hashes(typed, [column.name], 0)
    if column.levels:  # AA and Aa hash alike
        keys += (column.codes(cells) + 1).astype(np.uint64)
    return pl.select(key=pl.when(cells.is_not_null()).then(pl.Series(keys))).to_series()


@dataclass(frozen=True)
class _Profiles:
    """By level of one column: its ratings, whether one is the viewer's, its first kept cells, and
    the least, the greatest and the count of each predictor's values. They merge."""

    frame: pl.DataFrame

    @staticmethod
    def of(
        keys: pl.Series, typed: pl.DataFrame, kept: list[pl.Series], **tallies: pl.Series
    ) -> "_Profiles":
        columns = [keys, *(cells.alias(name) for name, cells in tallies.items())]
        columns += [cells.alias(f"first {cells.name}") for cells in kept]
        for cells in typed:
            facts = {"least": cells, "greatest": cells, "count": cells.is_not_null()}
            columns += [own.alias(f"{fact} {cells.name}") for fact, own in facts.items()]
        return _Profiles._grouped(pl.DataFrame(columns).drop_nulls("key"))

    @staticmethod
    def _grouped(rows: pl.DataFrame) -> "_Profiles":
        def merged(place: int, name: str) -> pl.Expr:
            cells = pl.nth(place)  # a name such as "^a$" would be read as a pattern
            ways = {
                "first": cells.drop_nulls().first(),
                "least": cells.min(),
                "greatest": cells.max(),
            }
            return ways.get(name.partition(" ")[0], cells.sum())

        facts = [merged(place, name) for place, name in enumerate(rows.columns) if name != "key"]
        return _Profiles(rows.group_by("key", maintain_order=True).agg(facts))

    def merge(self, later: "_Profiles") -> "_Profiles":
        return self._grouped(pl.concat([self.frame, later.frame], how="vertical_relaxed"))

    def steadiness(self, name: str) -> float:
        """Among the levels with several values of a predictor, the share where they all agree."""
        agree = self.frame[f"least {name}"] == self.frame[f"greatest {name}"]
        agree = agree.filter(self.frame[f"count {name}"] > 1)
        return agree.sum() / len(agree) if len(agree) else _STEADY  # type: ignore[return-value]


@dataclass(frozen=True)
class _Seen:
    profiles: dict[str, _Profiles]  # of the viewers, and of whatever may be the items
    sample: pl.DataFrame  # of the predictors, which owes nothing to the order of the rows

    @staticmethod
    def sampled(typed: pl.DataFrame) -> pl.DataFrame:
        return typed.bottom_k(_TYPICAL_ROWS, by=pl.lit(typed.hash_rows()))

    def merge(self, later: "_Seen") -> "_Seen":
        profiles = {name: own.merge(later.profiles[name]) for name, own in self.profiles.items()}
        return _Seen(profiles, self.sampled(pl.concat([self.sample, later.sample])))

    def typical(self, name: str) -> pl.Series:
        """The commonest level, or the middle value."""
        cells = self.sample[name].drop_nulls().sort()
        if cells.dtype == pl.String:
            cells = cells.mode().sort().head(1)
        return cells.slice(len(cells) // 2, 1) if len(cells) else cells.clear(1)

    def describes(self, name: str, column: Column) -> bool:
        return self.profiles[column.name].steadiness(name) >= _STEADY


def _read(
    fitted: Fitted,
    source: Source,
    budget: Budget,
    keyed: list[Column],
    person: int,
    keep: Sequence[str],
) -> _Seen:
    """`keyed` starts with the viewers' column, in which `person` is one's key."""
    schema, target = fitted.schema, fitted.schema.target.name
    keep = [*(column.name for column in keyed[1:]), *keep]

    def ask(header: Header) -> Plan:
        labelled = bool(header.match(target))
        return schema.plan(source.reading, header, keep=keep, labelled=labelled)

    def look(typed: pl.DataFrame, kept: list[pl.Series], _: object) -> _Seen:
        keys = {column.name: _keys(column, typed) for column in keyed}
        viewers = keys[keyed[0].name]
        # A table with no targets at all lists who has seen what.
        rated = (typed[target] if target in typed.columns else viewers).is_not_null()
        typed = typed[[column.name for column in schema.columns]]
        profile = partial(_Profiles.of, ratings=rated, theirs=rated & (viewers == person))
        profiles = {name: profile(own, typed, kept) for name, own in keys.items()}
        return _Seen(profiles, _Seen.sampled(typed))

    return reduce(_Seen.merge, each_batch(look, ask, keep, fitted, source, budget))


def _item(seen: _Seen, viewer: Column, candidates: list[Column]) -> Column:
    """The one that says something of its own: a title or a genre only describes a film."""
    found: list[Column] = []
    for column in candidates:
        if not any(seen.describes(column.name, own) for own in [viewer, *found]):
            found.append(column)
    merits = [(_level_count(own) > _MANY_LEVELS, bool(own.levels)) for own in found]
    found = [own for own, merit in zip(found, merits, strict=True) if merit == max(merits)]
    if len(found) > 1:
        raise InputError(
            f"The items might be any of {listing(own.name for own in found)}. Give all but one of "
            "them a value in --for."
        )
    return (found or candidates)[0]


def _unclipped(node: Node) -> Node:
    """Without the bounds of the whole and of a blend's members, at which items would tie."""
    if isinstance(node, Clip | Guard):
        return _unclipped(node.inputs[0])
    if isinstance(node, Sum | Product):
        return replace(node, inputs=[_unclipped(own) for own in node.inputs])
    return node


def _warn_if_unknown(viewer: Column, given: pl.DataFrame, rows: int) -> None:
    cells = given[viewer.name]
    if viewer.levels:
        known = viewer.codes(cells)[0] >= 0
    else:
        known = cells[0] in viewer.recurring if len(viewer.recurring) else bool(rows)
    if not known:
        shown = numbers.spell(cells) if cells.dtype.is_float() else cells
        warn(
            f"The model has not seen {listing(shown)} in {viewer.name!r}, so these are the best "
            "overall, not for their taste. Check the spelling, or fit again with their ratings."
        )


def _kept(items: pl.DataFrame, names: list[str], source: str) -> list[pl.Series]:
    """Some columns of the items' profiles, as the table spells them."""
    firsts = [name.removeprefix("first ") for name in items.columns if name.startswith("first ")]
    header = Header(firsts, source)
    found = dict.fromkeys(header.find(name, "--keep") for name in names)
    return [items[f"first {own}"].alias(own + " (kept)" * (own == "prediction")) for own in found]


def recommend(
    fitted: Fitted, source: Source, budget: Budget, who: Any, top: int, keep: Sequence[str]
) -> pl.DataFrame:
    """Ties go to the item furthest beyond a bound, then to the most rated, then to the first."""
    schema, top = fitted.schema, check_count("--top", top)
    given = _given(schema, who)
    viewer, candidates = _roles(fitted, given.columns)
    person = _keys(viewer, given)[0]
    seen = _read(fitted, source, budget, [viewer, *candidates], person, keep)
    item = _item(seen, viewer, candidates)
    viewers, items = seen.profiles[viewer.name], seen.profiles[item.name]
    theirs = viewers.frame.filter(viewers.frame["key"] == person)
    unrated = items.frame.filter(pl.col("theirs") == 0)

    def cells_of(name: str) -> pl.Series:
        if name in given.columns:
            return given[name].new_from_index(0, len(unrated))
        by_item, by_viewer = items.steadiness(name), viewers.steadiness(name)
        if name == item.name or by_item >= max(by_viewer, _STEADY):
            return unrated[f"least {name}"].alias(name)
        own = theirs[f"least {name}"].drop_nulls().alias(name)
        one = own if by_viewer >= _STEADY and len(own) else seen.typical(name)
        return one.new_from_index(0, len(unrated))

    x = schema.matrix(pl.DataFrame([cells_of(column.name) for column in schema.columns]))
    _warn_if_unknown(viewer, given, len(theirs))
    predictions = fitted.prediction.predict(x)
    ranking = pl.DataFrame(
        {
            "prediction": predictions,
            "unclipped": _unclipped(fitted.prediction).predict(x),
            "ratings": unrated["ratings"],
            "item": unrated[f"least {item.name}"],
        }
    )
    order = pl.arg_sort_by(ranking.columns, descending=[True, True, True, False])
    best = ranking.select(order).to_series().head(top)
    if not len(best):
        warn(f"{source.name} has no {item.name!r} that this {viewer.name!r} has not rated.")
    kept = _kept(unrated, [item.name, *keep], source.name)
    return pl.DataFrame([*kept, pl.Series("prediction", predictions)])[best]
