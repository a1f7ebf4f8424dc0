"""Polynomials in the numbers. A lower degree's terms lead a higher one's, so one path has all."""

from typing import Any

import numpy as np

from foldfit.bases import Polynomial, Terms
from foldfit.bases.polynomial import term_count
from foldfit.blocks.rows import Floats
from foldfit.encoding.dataset import Dataset
from foldfit.errors import check_count, check_flag
from foldfit.families.family import Search, Settings
from foldfit.families.formula import Formula, Nest, check_penalty

_ROWS_FOR_A_TERM = 5  # of several columns, before a degree that is asked for goes unpenalised
_MOST_UNPENALISED_TERMS = 40
_HIGHEST_ADDITIVE_DEGREE = 3
_LAWFUL = 1e-3  # of the baseline's loss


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

    def unpenalised(self, search: Search) -> bool:
        """So is a degree that is asked for, where the rows allow it."""
        if search.fixed.keys() & {"degree", "alpha"} != {"degree"}:
            return super().unpenalised(search)
        data = search.data
        room = len(data) / (1 if len(data.slots.numbers) == 1 else _ROWS_FOR_A_TERM)
        return self.terms(data, self.shapes(search)[-1]).count < room

    def grid(self, search: Search) -> list[Settings]:
        shapes = self.shapes(search)
        faint = self.terms(search.data, shapes[-1]).count <= _MOST_UNPENALISED_TERMS
        alphas = self.penalties(search, shapes[-1], faint=faint)
        return [shape | {"alpha": alpha} for shape in shapes for alpha in alphas]

    def plausible(self, search: Search, grid: list[Settings], errors: Floats) -> Floats:
        """Where flexible families compete, a high degree must be the law, and not only mimic it."""
        errors = super().plausible(search, grid, errors)
        if search.textbook or "degree" in search.fixed:
            return errors
        high = np.array([own["degree"] > _HIGHEST_ADDITIVE_DEGREE for own in grid])
        return np.where(high & (errors > _LAWFUL * search.judge.baseline), np.inf, errors)

    def nested(self, data: Dataset, grid: list[Settings]) -> list[Nest]:
        degrees = list(dict.fromkeys(own["degree"] for own in grid))
        largest: Any = self.terms(data, grid[-1])
        lower = [largest.with_basis(largest.basis.up_to(degree)) for degree in degrees[:-1]]
        return [([*lower, largest], grid[: len(grid) // len(degrees)])]
