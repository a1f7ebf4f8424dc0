"""The methods. Each is a `Family` in a file of its own, and is registered here, simplest first.

family, blocks   what a family provides, and the rows that it is fitted from
filling          missing numbers and levels as columns, for every family
effects          shrunken effects for categories of many levels, and for `words`
transforms       of the target
formula          what the families of plain least squares share
groundwork       what the flexible ones share: an additive fit, and `closeness`
inducing         the Gaussian process's one surface for very many rows
pairing          which two categories get factors; `gibbs` samples them from their `cells`
history          what those that forecast share; `terms` lists the structural model's parts
"""

from foldfit.errors import InputError, suggestion
from foldfit.families.additive import Additive
from foldfit.families.factors import Factors
from foldfit.families.family import Family, Member
from foldfit.families.gaussian_process import GaussianProcess, RegressionKriging
from foldfit.families.kernel import Kernel
from foldfit.families.knn import NearestNeighbours
from foldfit.families.lasso import Lasso
from foldfit.families.linear import Linear
from foldfit.families.mean import Mean
from foldfit.families.naive import LastSeason, LastValue
from foldfit.families.polynomial import Polynomials
from foldfit.families.radial import RadialBases
from foldfit.families.spline import Splines
from foldfit.families.structural import Structural

__all__ = ["FAMILIES", "Family", "Member", "family", "register"]

FAMILIES: dict[str, Family] = {}


def register(*families: Family) -> None:
    """Enters them in the automatic search, wherever they suit a table, and under `--models`."""
    FAMILIES.update({own.name: own for own in families})


def family(name: str) -> Family:
    """In any case."""
    name = next((own for own in FAMILIES if own.lower() == name.lower()), name)
    if name not in FAMILIES:
        raise InputError(f"There is no model {name!r}. {suggestion(name, FAMILIES)}")
    return FAMILIES[name]


register(Mean(), Linear(), Lasso(), Polynomials(), Splines(), RadialBases())
register(NearestNeighbours(), Kernel())
register(Additive(), GaussianProcess(), RegressionKriging())
register(Factors())
register(LastValue(), LastSeason(), Structural())
