"""Format 1 held the objects of fitting. Each becomes the nodes that do what it did.

The numbers here were constants of that release, and must never change.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from foldfit.bases import PlainTerms
from foldfit.bases.cosine import CosineTerms
from foldfit.bases.polynomial import PolynomialTerms
from foldfit.bases.radial import RadialTerms
from foldfit.bases.spline import SplineTerms
from foldfit.encoding.schema import Column, Schema
from foldfit.encoding.spelling import Spelling
from foldfit.graph import building
from foldfit.graph.fitted import Fitted
from foldfit.graph.intervals import Intervals
from foldfit.graph.neighbours import Neighbours, Rule, StoredNeighbours
from foldfit.graph.nodes import (
    INPUT,
    Affine,
    Basis,
    Clip,
    Function,
    Impute,
    Lookup,
    Missing,
    Node,
    Sum,
)
from foldfit.graph.stored_rows import StoredRows
from foldfit.linear.formula import Formula

Facts = dict[str, Any]


def _schema(target: Facts, columns: list[Facts], missing: list[str], **rest: Any) -> Schema:
    """Dates were in UTC, and some words meant missing in any case."""
    spellings = {}
    for column in (target, *columns):
        utc: Facts = {"zone": "UTC", "offsets": [0.0]} if column["kind"] == "date" else {}
        codes, units = column.pop("missing_codes"), [[column.pop("unit")]]
        spellings[column["name"]] = Spelling(
            column["kind"], hour=0, units=units, codes=codes, **utc
        )
    missing = [*missing, "na", "nan", "nat", "null"]
    return Schema(
        Column(**target),
        [Column(**own) for own in columns],
        missing=missing,
        spellings=spellings,
        **rest,
    )


def _filling(slots: Facts, means: Any, spreads: Any, shares: list[Any]) -> Facts:
    numbers: Node = Impute([INPUT], np.arange(len(means)), means)
    if slots["ignored"]:
        held = np.isin(np.arange(len(means)), slots["ignored"])
        numbers = Clip([numbers], np.where(held, means, -np.inf), np.where(held, means, np.inf))
    dense = [len(means) + place for place, use in enumerate(slots["uses"]) if use == "dense"]
    one_hot = Lookup([INPUT], dense, [np.vstack([np.eye(len(own)), own]) for own in shares])
    flags = Missing([INPUT], np.flatnonzero(slots["incomplete"]))
    place = building.joined(numbers, one_hot)
    return {
        "means": means,
        "spreads": spreads,
        "shares": shares,
        "numbers": numbers,
        "flags": flags,
        "one_hot": one_hot,
        "place": place,
    }


def _table_terms(filling: Facts, basis: Any, **_: Any) -> list[Node]:
    levels, shares = filling["one_hot"], filling["shares"]
    contrasts = [
        np.delete(t, own.argmax(), axis=1) for t, own in zip(levels.tables, shares, strict=True)
    ]
    lookup = Lookup([INPUT], levels.slots, contrasts)
    return [filling["flags"], lookup, building.expanded(filling["numbers"], basis)]


def _additive_terms(filling: Facts, **facts: Any) -> list[Node]:
    facts |= {
        "reach": 4.0,
        "slopes_below": None,
        "means": filling["means"],
        "deviations": filling["spreads"],
    }
    terms = CosineTerms(**{field.name: facts[field.name] for field in fields(CosineTerms)})
    return [Basis([filling["numbers"]], terms), filling["flags"], filling["one_hot"]]


def _features(terms: list[Any], effects: Any, tables: list[Any], scales: Any) -> Facts:
    """Warped numbers, their effects, flags, and each category's table; scaled, if they are used."""
    curves, flags, levels = terms
    columns, every = len(curves.terms.origins), np.arange(curves.width)
    own, flagged, *by_level = np.split(
        scales, np.cumsum([2 * columns, flags.width, *(t.shape[1] for t in tables)])
    )
    weights = np.zeros((curves.width, 2 * columns))
    weights[every[:columns], every[:columns]] = 1
    weights[every, columns + curves.terms.owners] = effects
    limits = (np.repeat([np.inf, 50], columns)[own > 0]) * own[own > 0]
    exact = building.joined(
        Clip([Affine([curves], (weights * own)[:, own > 0])], -limits, limits),
        Affine([flags], np.diag(flagged)[:, flagged > 0]),
        Lookup(
            [INPUT],
            levels.slots,
            [(t * s)[:, s > 0] for t, s in zip(tables, by_level, strict=False)],
        ),
    )
    return {"exact": exact, "place": Function([exact], "float32")}


def _radial_features(features: Facts, centres: Any, **_: Any) -> list[Node]:
    return [Basis([features["exact"]], RadialTerms(centres, np.ones(centres.shape[1]), "matern"))]


def _member(name: str, parts: list[Node], link: Facts) -> tuple[str, Node]:
    ceiling = np.inf if link["ceiling"] is None else link["ceiling"]
    undone = building.untransformed(building.added(*parts), link["power"], ceiling)
    return name, undone if link["power"] == 1 else Sum([undone], [link["factor"]])


def _intervals(
    clues: Facts, root_size: Formula, low: Any, high: Any, floor: float, ratios: Any
) -> Intervals:
    seen = Clip([building.picked([-1, *clues["slots"]], [0.0, *clues["fills"]])], low, high)
    root = building.formula_node([Basis([seen], root_size.terms)], root_size)
    return Intervals(Function([Clip([root], floor)], "square"), ratios)


def _model(
    predictor: Facts, clues: Facts, intervals: Facts, summary: Facts, pictures: Facts
) -> Fitted:
    schema, blend = predictor["schema"], predictor["blend"]
    low, high, blended = blend["low"], blend["high"], len(blend["members"]) > 1
    members = [
        Clip([node], low, high) if blended and name == "polynomial" else node
        for name, node in blend["members"]
    ]
    total = Sum(members, blend["weights"])
    ends = low - (high - low) / 2, high + (high - low) / 2
    prediction = building.guarded(total, schema, *ends, always_free=not predictor["guarded"])
    return Fitted(schema, prediction, _intervals(clues, **intervals), summary, pictures)


KINDS: dict[str, Any] = {
    **dict.fromkeys(["predictor", "column", "slots", "clues", "intervals", "blend", "link"], dict),
    "model": _model,
    "schema": _schema,
    "member": _member,
    "constant": lambda value: building.added(constant=value),
    "formula": Formula,
    "least squares": lambda formula, **_: building.formula_node(formula.terms, formula),
    "level effects": building.level_sum,
    "local": lambda space, **facts: Neighbours([space["place"]], **facts),
    "stored local": lambda space, **facts: StoredNeighbours([space["place"]], **facts),
    "rule": Rule,
    "stored rows": StoredRows,
    "filling": _filling,
    "table terms": _table_terms,
    "additive terms": _additive_terms,
    "features": _features,
    "radial features": _radial_features,
    "plain terms": PlainTerms,
    "polynomial terms": PolynomialTerms,
    "spline terms": SplineTerms,
    "radial terms": RadialTerms,
}
