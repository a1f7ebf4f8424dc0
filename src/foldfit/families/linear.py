"""Ridge regression on the columns (Hoerl and Kennard, 1970)."""

from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.rows import Floats
from foldfit.families.family import Search, Settings
from foldfit.families.formula import Formula, check_penalty


class Linear(Formula):
    """`alpha` falls on the columns in their own units, and `penalty` on standardised ones.

    The search is over `penalty`, so that a change of units changes no prediction.
    """

    name = "linear"
    sentence = "a weighted sum of the columns"
    settings = {"alpha": check_penalty, "penalty": check_penalty}
    readable = True

    def shapes(self, search: Search) -> list[Settings]:
        return [{}]

    def basis(self, numbers: Floats, spreads: Floats, shape: Settings) -> Terms:
        return PlainTerms(len(spreads))

    def grid(self, search: Search) -> list[Settings]:
        if fixed := self.fixed_alternative(search, "alpha", "penalty"):
            return fixed
        penalties = self.penalties(search, {}, faint=True)
        return [{"penalty": own} if own else {"alpha": 0.0} for own in penalties]
