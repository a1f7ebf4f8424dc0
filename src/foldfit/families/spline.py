"""Additive B-splines on quantile knots."""

from functools import partial

from foldfit.bases import Spline, Terms
from foldfit.blocks.rows import Floats
from foldfit.errors import check_count
from foldfit.families.family import Search, Settings
from foldfit.families.formula import Formula, check_penalty

_KNOTS, _MOST_TERMS = (2, 3, 4, 6, 9, 14, 20, 30), 1000


class Splines(Formula):
    name = "spline"
    sentence = "a spline of degree {degree} with {knots} knots for each column, added up"
    settings = {
        "knots": partial(check_count, least=2),
        "degree": check_count,
        "alpha": check_penalty,
    }
    shape = "knots"

    def shapes(self, search: Search) -> list[Settings]:
        columns, most = len(search.data.slots.numbers), min(len(search.data), _MOST_TERMS)
        knots = [count for count in _KNOTS if 0 < (count + 2) * columns <= most] or [2]
        knots = [search.fixed["knots"]] if "knots" in search.fixed else knots
        return [{"knots": count, "degree": search.fixed.get("degree", 3)} for count in knots]

    def basis(self, numbers: Floats, spreads: Floats, shape: Settings) -> Terms:
        return Spline(shape["knots"], shape["degree"]).learn(numbers)
