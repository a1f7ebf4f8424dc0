"""Which columns a fitted model leans on, the shape of their effects, and how it works."""

from typing import Any

import numpy as np

from foldfit.auto.dataset import Dataset
from foldfit.auto.families.catalogue import family
from foldfit.auto.families.filling import FormulaTerms
from foldfit.auto.families.identifiers import Effects
from foldfit.auto.families.members import Blend, LeastSquares, Member
from foldfit.auto.schema import Column, Schema
from foldfit.blocks.rows import Floats

_SHOWN_EFFECTS = 6


def _slots(schema: Schema) -> dict[str, list[int]]:
    slots: dict[str, list[int]] = {}
    for slot, owner in enumerate(schema.owners):
        slots.setdefault(owner.name, []).append(slot)
    return slots


def importance(blend: Blend, schema: Schema, data: Dataset) -> dict[str, float]:
    """How far predictions move, in the target's units, when a column is taken from another row."""
    x = data.without_copies.rows.x[: int(np.clip(6000 // len(schema.columns), 24, 400))]
    before, others = blend.predict(x), np.roll(x, 1, axis=0)
    slots = list(_slots(schema).items())
    moves: dict[str, float] = {}
    step = max(2**22 // x.size, 1)
    for first in range(0, len(slots), step):
        batch = np.tile(x, (len(slots[first : first + step]), 1, 1))
        for copy, (_, own) in zip(batch, slots[first:], strict=False):
            copy[:, own] = others[:, own]
        after = blend.predict(batch.reshape(-1, x.shape[1])).reshape(len(batch), -1)
        # Two independent values differ by root 2 times their spread.
        sizes = np.sqrt(np.mean((after - before) ** 2, axis=1) / 2)
        moves |= {name: float(size) for (name, _), size in zip(slots[first:], sizes, strict=False)}
    return dict(sorted(moves.items(), key=lambda pair: -pair[1]))


def _probes(column: Column, values: Floats, count: int) -> tuple[Floats, list[Any]]:
    if column.kind == "category":
        codes, counts = np.unique(values[values >= 0], return_counts=True)
        commonest = codes[np.argsort(-counts, kind="stable")[:10]]
        return commonest, [column.levels[int(code)] for code in commonest]
    known = values[~np.isnan(values)]
    places = np.unique(known)
    if len(places) > count:
        places = np.linspace(np.quantile(known, 0.01), np.quantile(known, 0.99), count)
    return places, places.tolist()


def effects(blend: Blend, schema: Schema, data: Dataset, names: list[str]) -> list[dict[str, Any]]:
    """The mean prediction over some rows as one column is varied (partial dependence)."""
    x, slots, found = data.without_copies.rows.x[:24], _slots(schema), []
    for name in names[:_SHOWN_EFFECTS]:
        column = schema.owners[slots[name][0]]
        places, shown = _probes(column, data.sample.x[:, slots[name][0]], 20)
        if len(places) > 1:
            batch = np.tile(x, (len(places), 1, 1))
            batch[:, :, slots[name][0]] = places[:, None]
            if len(column.recurring):
                batch[:, :, slots[name][-1]] = -1
            means = (
                blend.predict(batch.reshape(-1, x.shape[1])).reshape(len(places), -1).mean(axis=1)
            )
            found.append(
                {"column": name, "kind": column.kind, "values": shown, "mean": means.tolist()}
            )
    return found


def formula(blend: Blend, schema: Schema) -> dict[str, dict[str, float]]:
    """The coefficients and any standard errors, if the model is one readable formula."""
    member, *others = blend.members
    part = member.parts[-1]
    if others or not isinstance(part, LeastSquares) or not family(member.name).readable:
        return {}
    assert isinstance(part.formula.terms, FormulaTerms)
    assert part.estimates is not None
    assert part.standard_errors is not None
    places = part.formula.terms.labelled(schema)
    found = {"coefficients": {name: float(part.estimates[at]) for name, at in places.items()}}
    if len(member.parts) == 1 and not np.isnan(part.standard_errors).all():
        found["standard_errors"] = {n: float(part.standard_errors[at]) for n, at in places.items()}
    return found


def _describe_member(member: Member, settings: dict[str, Any], schema: Schema, named: bool) -> str:
    # With no numbers to expand, every formula is a weighted sum of levels.
    facts = family("linear" if settings.keys() == {"alpha"} else member.name)
    text = ((named and facts.plain_sentence) or facts.sentence).format(**settings)
    if member.link.power != 1:
        text += f", fitted to the target's {settings['target']}"
    if isinstance(first := member.parts[0], Effects):
        text += ", plus an effect for each value of " + ", ".join(
            schema.owners[s].name for s in first.slots
        )
    return text


def describe(
    blend: Blend, leaderboard: list[dict[str, Any]], schema: Schema, *, named: bool
) -> list[str]:
    """A line for each member."""
    settings = {line["model"]: line["settings"] for line in leaderboard}
    shares = sorted(zip(blend.weights, blend.members, strict=True), key=lambda pair: -pair[0])
    return [
        f"{weight:.0%} " * (len(shares) > 1)
        + f"{member.name}: {_describe_member(member, settings[member.name], schema, named)}"
        for weight, member in shares
    ]
