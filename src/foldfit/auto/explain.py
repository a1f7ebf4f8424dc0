"""Which columns a fitted model leans on, the shape of their effects, and how it works."""

from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Column, Schema
from foldfit.families import FAMILIES, Member
from foldfit.graph.nodes import Node
from foldfit.graph.products import multiplied_slots

_SHOWN_EFFECTS = 6


def _slots(schema: Schema) -> dict[str, list[int]]:
    slots: dict[str, list[int]] = {}
    for slot, owner in enumerate(schema.owners):
        slots.setdefault(owner.name, []).append(slot)
    return slots


def importance(model: Node, schema: Schema, data: Dataset) -> dict[str, float]:
    """How far predictions move, in the target's units, when a column is taken from another row."""
    x = data.without_copies.rows.x[: int(np.clip(6000 // len(schema.columns), 24, 400))]
    before, others = model.predict(x), np.roll(x, 1, axis=0)
    slots = list(_slots(schema).items())
    moves: dict[str, float] = {}
    step = max(2**22 // x.size, 1)
    for first in range(0, len(slots), step):
        batch = np.tile(x, (len(slots[first : first + step]), 1, 1))
        for copy, (_, own) in zip(batch, slots[first:], strict=False):
            copy[:, own] = others[:, own]
        after = model.predict(batch.reshape(-1, x.shape[1])).reshape(len(batch), -1)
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


def effects(model: Node, schema: Schema, data: Dataset, names: list[str]) -> list[dict[str, Any]]:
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
                model.predict(batch.reshape(-1, x.shape[1])).reshape(len(places), -1).mean(axis=1)
            )
            found.append(
                {"column": name, "kind": column.kind, "values": shown, "mean": means.tolist()}
            )
    return found


def formula(members: list[Member], schema: Schema) -> dict[str, dict[str, float]]:
    """The coefficients and any standard errors, if the model is one readable formula."""
    member, *others = members
    found = member.formula(schema) if member.formula and not others else {}
    return {
        kind: own for kind, own in found.items() if kind == "coefficients" or not member.effects
    }


def describe(
    shares: dict[str, float],
    members: dict[str, Member],
    leaderboard: list[dict[str, Any]],
    schema: Schema,
) -> list[str]:
    """A line for each member."""
    settings, lines = {line["model"]: line["settings"] for line in leaderboard}, []
    for name in sorted(shares, key=lambda name: -shares[name]):
        text = FAMILIES[name].sentence.format(**settings[name])
        if transform := {"sqrt": "square root", "log": "log"}.get(
            settings[name].get("target_transform")
        ):
            text += f", fitted to the target's {transform}"
        if pair := [schema.owners[slot].name for slot in multiplied_slots(members[name].node)]:
            text += f" ({' by '.join(pair)})"
        if effects := [schema.owners[slot].name for slot in members[name].effects]:
            text += f", plus an effect for each value of {', '.join(effects)}"
        lines.append(f"{shares[name]:.0%} " * (len(shares) > 1) + f"{name}: {text}")
    return lines
