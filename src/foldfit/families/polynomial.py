"""Polynomials in the numbers. A lower degree's terms lead a higher one's, so one path has all."""

from typing import Any

from foldfit.bases import Polynomial, Terms
from foldfit.bases.polynomial import term_count
from foldfit.blocks.rows import Floats
from foldfit.encoding.dataset import Dataset
from foldfit.errors import check_count, check_flag
from foldfit.families.family import Search, Settings
from foldfit.families.formula import Formula, check_penalty
from foldfit.linear.paths import LinearPath

_ROWS_FOR_A_TERM = 5  # of several columns, before a degree that is asked for goes unpenalised
_MOST_UNPENALISED_TERMS = 40
_HIGHEST_ADDITIVE_DEGREE = 3


class Polynomials(Formula):
    name = "polynomial"
    sentence = "a polynomial of degree {degree} in the columns"
    settings = {"degree": check_count, "interactions": check_flag, "alpha": check_penalty}
    shape = "degree"
    readable = diverges = True

    def shapes(self, search: Search) -> list[Settings]:
        fixed, columns = search.fixed, len(search.data.slots.numbers)
        fits = "degree" in fixed or term_count(columns, 2, True) <= search.most_terms
        interactions = fixed.get("interactions", fits)
        highest = search.highest_degree if interactions else _HIGHEST_ADDITIVE_DEGREE
        degrees = [
            d
            for d in range(2, highest + 1)
            if 0 < term_count(columns, d, interactions) <= search.most_terms
        ]
        degrees = [fixed["degree"]] if "degree" in fixed else [1, *degrees]
        return [{"degree": degree, "interactions": interactions} for degree in degrees]

    def basis(self, numbers: Floats, spreads: Floats, shape: Settings) -> Terms:
        return Polynomial(shape["degree"], shape["interactions"]).learn(numbers)

    def grid(self, search: Search) -> list[Settings]:
        shapes, data = self.shapes(search), search.data
        count = self.terms(data, shapes[-1]).count
        room = len(data) / (1 if len(data.slots.numbers) == 1 else _ROWS_FOR_A_TERM)
        ordinary = search.fixed.keys() & {"degree", "alpha"} == {"degree"} and count < room
        faint = count <= _MOST_UNPENALISED_TERMS
        alphas = [0.0] if ordinary else self.penalties(search, shapes[-1], faint=faint)
        return [shape | {"alpha": alpha} for shape in shapes for alpha in alphas]

    def linear_paths(self, data: Dataset, grid: list[Settings]) -> list[LinearPath]:
        degrees, alphas = (
            list(dict.fromkeys(own[name] for own in grid)) for name in ("degree", "alpha")
        )
        largest: Any = self.terms(data, grid[-1])
        nested = [largest.with_basis(largest.basis.up_to(degree)) for degree in degrees[:-1]]
        return [LinearPath([*nested, largest], alphas)]
