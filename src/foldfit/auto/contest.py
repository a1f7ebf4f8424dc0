"""Tune every candidate on the same folds, and choose one or blend a few."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from foldfit.auto import policy
from foldfit.auto.options import BLEND, Options
from foldfit.auto.tuning import Entry, EveryRow, choose, cross_validation, tune
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Schema, as_dates
from foldfit.families import FAMILIES, Family, Member
from foldfit.families.blocks import Blocks
from foldfit.families.family import Search
from foldfit.families.filling import Filling
from foldfit.families.formula import Formula
from foldfit.graph.building import guarded
from foldfit.graph.nodes import Clip, Node, Sum
from foldfit.selection.stacking import stack

Job = Callable[[], Member]
Together = Callable[[list[Job]], list[Member]]  # may let them share passes over the rows


def in_turn(jobs: list[Job]) -> list[Member]:
    return [job() for job in jobs]


@dataclass(frozen=True)
class Built:
    """The winners, fitted to some rows."""

    members: dict[str, Member]
    node: Node


@dataclass(frozen=True)
class Contest:
    entries: list[Entry]  # simplest first
    shares: dict[str, float]  # of the winners
    blend: tuple[dict[str, float], float] | None  # its shares and error, whether or not it won
    textbook: bool  # whether the winner was asked for as such, and so is left as it is

    @property
    def chosen(self) -> str:
        return BLEND if len(self.shares) > 1 else next(iter(self.shares))

    @property
    def search(self) -> Search:
        return self.entries[0].search

    def build(
        self, schema: Schema, versions: list[Blocks], together: Together = in_turn
    ) -> list[Built]:
        """The winners on each version of the rows."""
        winners = [entry for entry in self.entries if entry.family.name in self.shares]
        held = [blocks.ignoring(self.search.data.slots.ignored) for blocks in versions]
        jobs: list[Job] = [partial(entry.fit, blocks) for blocks in held for entry in winners]
        fitted = iter(together(jobs))
        built = []
        for blocks in versions:
            members = {entry.family.name: next(fitted) for entry in winners}
            low, high = float(blocks.sample.y.min()), float(blocks.sample.y.max())
            tamed = {name for name in members if FAMILIES[name].diverges and len(members) > 1}
            nodes = [
                Clip([own.node], low, high) if name in tamed else own.node
                for name, own in members.items()
            ]
            total = Sum(nodes, [self.shares[name] for name in members])
            seen = schema if blocks is versions[-1] else schema.ranging_over(blocks.sample.rows.x)
            built.append(Built(members, guarded(total, seen, low, high, always_free=self.textbook)))
        return built

    def leaderboard(self, built: Built) -> list[dict[str, Any]]:
        adjusted = {name: member.adjusted for name, member in built.members.items()}
        slots = self.search.data.slots
        held = {"hold": [slots.column_of(own) for own in slots.ignored]} if slots.ignored else {}
        lines = []
        for entry in self.entries:
            settings = entry.settings | adjusted.get(entry.family.name, {})
            lines.append((entry.family.name, settings and settings | held, entry.error))
        if self.blend:
            lines.append((BLEND, *self.blend))
        in_units = self.search.validation.loss.in_units
        ranked = sorted(lines, key=lambda line: line[2])
        return [
            {"model": name, "settings": own, "cv_rmse": in_units(np.array(error))[()]}
            for name, own, error in ranked
        ]


def _calendar_numbers(data: Dataset) -> list[int]:
    """Those that are a date's own year, quarter or month, and that only step up with it.

    They say nothing more than it does, and offsetting curves on the two go wild beyond the data.
    """
    if (clock := data.slots.clock) < 0 or not data.slots.numbers[clock].endswith("(days)"):
        return []
    numbers = Filling.learn(data).numbers(data.sample.x)
    months = as_dates(numbers[:, clock]).astype("datetime64[M]").astype(np.int64)
    parts = [1970 + months // 12]
    if np.mean(parts[0] == np.median(parts[0])) > policy.ONE_YEAR_SHARE:
        parts += [months % 12 + 1, months % 12 // 3 + 1]
    same = np.max([np.mean(numbers == part[:, None], axis=0) for part in parts], axis=0)
    return np.flatnonzero((same > policy.CALENDAR_SHARE) & (np.ptp(numbers, axis=0) > 1)).tolist()


def search_for(
    data: Dataset, families: list[Family], options: Options, *, textbook: bool
) -> Search:
    folds, most = policy.FOLDS, policy.VALIDATION_ROWS
    if textbook:
        formulas = all(isinstance(own, Formula) for own in families[1:])
        folds, most = policy.TEXTBOOK_FOLDS, 0 if formulas else policy.TEXTBOOK_VALIDATION_ROWS
    validation = cross_validation(
        data, options.folds or folds, None if options.folds else most or None
    )
    return Search(
        data, validation, options.settings, *policy.polynomial_limits(len(data), alone=textbook)
    )


def _guarded_search(data: Dataset, families: list[Family], options: Options) -> Search:
    """It holds still the numbers that would mislead a forecast."""

    def without(numbers: list[int]) -> Search:
        return search_for(data.ignoring(numbers), families, options, textbook=False)

    ignored, trend = [] if options.use else _calendar_numbers(data), data.slots.trend
    if trend < 0 or len(data.slots.numbers) == len(ignored) + 1:
        return without(ignored)
    both = without([*ignored, trend]), without(ignored)
    errors = np.array(
        [tune(FAMILIES["linear"], own, _margin(own), blends=False).error for own in both]
    )
    return both[choose([{}, {}], errors, policy.TREND_MARGIN, both[0].validation.variance)]


def _margin(search: Search) -> float:
    distinct = len(search.data.without_copies) / len(search.data)
    return policy.tie_margin(max(round(len(search.validation.y) * distinct), 1))


def _stacked(entries: list[Entry]) -> tuple[dict[str, float], float]:
    validation = entries[0].search.validation
    predictions = np.array([entry.predictions for entry in entries])
    weights = stack(predictions, validation, policy.LEAST_SHARE)
    shares = {
        e.family.name: float(share) for e, share in zip(entries, weights, strict=True) if share
    }
    return shares, float(validation.error(weights @ predictions))


def run_contest(
    data: Dataset, options: Options, every_row: tuple[EveryRow, int] | None = None
) -> Contest:
    """`every_row` can cross-validate on more rows than `data`, which is then their sample."""
    named = [name for name in options.models if name != BLEND]
    families = policy.candidates(data)
    if named:
        families = [FAMILIES[name] for name in dict.fromkeys(["mean", *named])]
    blends = not named or BLEND in options.models
    textbook = not blends and all(own.textbook for own in families)
    if textbook or options.hold:
        held = data.ignoring(sorted(set(map(data.slots.number_of, options.hold))))
        search = search_for(held, families, options, textbook=textbook)
    else:
        search = _guarded_search(data, families, options)
    margin, errors_of = _margin(search), None
    if every_row and textbook and all(isinstance(own, Formula) for own in families[1:]):
        errors_of, margin = every_row[0], policy.tie_margin(every_row[1])
    entries = [tune(own, search, margin, blends=blends, every_row=errors_of) for own in families]
    rivals = [entry for entry in entries if not named or entry.family.name in named]
    errors, margins = np.array([entry.error for entry in rivals]), np.full(len(rivals), margin)
    outcomes, blend = [{entry.family.name: 1.0} for entry in rivals], None
    if blends and len((stacked := _stacked(rivals))[0]) > 1:
        blend = stacked
        # A formula is worth a near tie. Among the rest none is much easier to read than another.
        margins *= [1 if entry.family.readable else policy.OPAQUE_MARGIN for entry in rivals]
        outcomes.append(blend[0])
        errors, margins = np.append(errors, blend[1]), np.append(margins, 0)
    best = choose([{}] * len(outcomes), errors, margins, search.validation.variance)
    shares = blend[0] if blend and BLEND in options.models else outcomes[best]
    return Contest(entries, shares, blend, textbook)
