"""Gaussian radial basis functions around some of the rows. Widths are in standard deviations."""

import numpy as np

from foldfit.bases import RadialBasis, Terms
from foldfit.blocks.rows import Floats
from foldfit.errors import check_amount
from foldfit.families.family import Search, Settings
from foldfit.families.formula import Formula, check_penalty

_CENTRES = 300


class RadialBases(Formula):
    name = "radial"
    sentence = f"a weighted sum of bumps around up to {_CENTRES} training rows"
    settings = {"width": check_amount, "alpha": check_penalty}
    shape = "width"

    def shapes(self, search: Search) -> list[Settings]:
        if "width" in search.fixed:
            return [{"width": search.fixed["width"]}]
        columns = max(len(search.data.slots.numbers), 1)
        widths = np.geomspace(3, 0.03, 7) if columns < 3 else np.geomspace(3, 0.2, 5)
        return [{"width": float(f"{width * columns**0.5:.3g}")} for width in widths]

    def basis(self, numbers: Floats, spreads: Floats, shape: Settings) -> Terms:
        return RadialBasis(_CENTRES, "gaussian", spreads * shape["width"]).learn(numbers)
