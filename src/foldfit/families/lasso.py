"""The lasso (Tibshirani, 1996) and the elastic net (Zou and Hastie, 2005) on the columns."""

from typing import Any

import numpy as np

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.rows import Floats
from foldfit.errors import InputError, check_amount
from foldfit.families.family import Search, Settings
from foldfit.families.formula import Formula, check_penalty
from foldfit.linear.lasso import largest_alpha

_PENALTIES, _FAINTEST, _FAINTEST_OF_WIDE = 25, 1e-4, 1e-2  # of the one that leaves no column in


def _check_share(flag: str, share: Any) -> float:
    if check_amount(flag, share) > 1:
        raise InputError(f"{flag} lies above 0 and is at most 1, not {share!r}.")
    return float(share)


class Lasso(Formula):
    """`alpha` and `penalty` are as for ridge, and `l1_ratio` is their share that is absolute."""

    name = "lasso"
    sentence = "a weighted sum of the columns, in which those that add little get no weight"
    settings = {"alpha": check_penalty, "penalty": check_penalty, "l1_ratio": _check_share}
    preferred = {}
    readable = True

    def shapes(self, search: Search) -> list[Settings]:
        return [{"l1_ratio": search.fixed.get("l1_ratio", 1.0)}]

    def basis(self, numbers: Floats, spreads: Floats, shape: Settings) -> Terms:
        return PlainTerms(len(spreads))

    def grid(self, search: Search) -> list[Settings]:
        (shape,), data = self.shapes(search), search.data
        if fixed := self.fixed_alternative(search, "alpha", "penalty"):
            return [fixed[0] | shape]
        terms = self.terms(data, {"penalty": 0})
        top = largest_alpha(self.near_constant(search), terms, shape["l1_ratio"]) or 1.0
        faintest = _FAINTEST_OF_WIDE if terms.count > len(data) / 2 else _FAINTEST
        ladder = np.geomspace(top * faintest, top, _PENALTIES)
        return [{"penalty": float(f"{own:.3g}")} | shape for own in ladder]
