"""Regression kriging: the additive model, and a Gaussian process on its residuals at the nearest
rows, with a Laplace kernel in a learned distance (Hengl, Heuvelink and Rossiter, 2007)."""

from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats, Rows
from foldfit.errors import InputError, check_count
from foldfit.families.blocks import Blocks
from foldfit.families.family import Settings
from foldfit.families.groundwork import Base, Flexible, Groundwork
from foldfit.graph.building import added
from foldfit.graph.neighbours import Rule
from foldfit.graph.nodes import Node
from foldfit.local.kriging import MOST_NEIGHBOURS, Kriging
from foldfit.local.points import Points


def _check_k(flag: str, k: Any) -> int:
    if check_count(flag, k) > MOST_NEIGHBOURS:
        raise InputError(f"{flag} is at most {MOST_NEIGHBOURS} for kriging, not {k}.")
    return int(k)


class RegressionKriging(Flexible):
    name = "kriging"
    sentence = (
        "a curve for each column, corrected by the errors at the {k} most similar training rows"
    )
    settings = Flexible.settings | {"k": _check_k}
    searched = "k", (4, 8, 15, 30, MOST_NEIGHBOURS)

    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        metric, ks = work.metrics_for(base).near, np.array([own["k"] for own in grid])
        place, rows = base.rounded_place(metric), base.rows
        points = Rows(place.transform(rows.x), rows.y - base.node.transform(rows.x), rows.weights)
        path = Kriging(Points.of(points, always_merge=True), metric.noise).predict(
            place.transform(x), ks[-1]
        )
        return base.node.predict(x) + path[:, ks - 1].T

    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        metric = work.metrics.near
        place = base.rounded_place(metric)
        rule = Rule("kriging", settings["k"], np.ones(place.width), metric.noise)
        return added(base.node, left.less(base.node).neighbours(place, rule))
