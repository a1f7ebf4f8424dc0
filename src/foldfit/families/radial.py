"""Gaussian radial basis functions around some of the rows. Widths are in standard deviations."""

import numpy as np

from foldfit.bases import RadialBasis, Terms
from foldfit.blocks.paths import SplitPath
from foldfit.blocks.rows import Floats
from foldfit.encoding.dataset import Dataset
from foldfit.errors import check_amount
from foldfit.families.family import PerSplit, Search, Settings
from foldfit.families.formula import Formula, check_penalty

_CENTRES = 300
_ROWS_FOR_A_CENTRE = 10  # with fewer, a bump around a tested row would rest on no training row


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

    def paths(self, search: Search, grid: list[Settings]) -> list[SplitPath]:
        if len(search.data) >= _ROWS_FOR_A_CENTRE * _CENTRES or self.fits_identifiers(search):
            return super().paths(search, grid)

        def predict(train: Dataset, x: Floats) -> Floats:
            found = [path.predict(train.rows, x) for path in self.linear_paths(search, train, grid)]
            return np.concatenate(found)[:, :, 0]

        return [PerSplit(search.data, predict)]
