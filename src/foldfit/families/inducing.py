"""One smooth surface for very many rows: the subset of regressors (Rasmussen and Williams, 2006,
8.3). It averages away the noise of every row, which patches of a few hundred cannot."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldfit.bases import Terms
from foldfit.bases.radial import RadialTerms
from foldfit.blocks.rows import Floats
from foldfit.families.blocks import Blocks
from foldfit.families.smooth import smooth_fit
from foldfit.graph.building import formula_node
from foldfit.graph.nodes import Basis, Node
from foldfit.linear.summary import Sums

_CENTRES = 600
_MATERN_SCALE = 2.15  # at which it falls to 1 / e, as the learned kernel does at a distance of 1


@dataclass(frozen=True)
class _Bumps(Terms):
    """Matérn terms around some rows. The prior is that of the full model."""

    place: Node
    centres: Floats
    noise: float

    @cached_property
    def bumps(self) -> RadialTerms:
        return RadialTerms(self.centres, np.full(self.place.width, _MATERN_SCALE), "matern")

    @property
    def count(self) -> int:
        return len(self.centres)

    def expand(self, x: Floats) -> Floats:
        return self.bumps.expand(self.place.evaluate(x))

    def names(self, columns: Sequence[str]) -> list[str]:
        return self.bumps.names(columns)

    def prior(self) -> Floats:
        return self.noise * self.bumps.expand(self.centres)

    def penalty(self, spread: Floats) -> Floats:
        return np.full(self.count, 1e-3 * self.noise**0.5)  # only to keep near centres apart


def induced_surface(place: Node, noise: float, blocks: Blocks) -> Node:
    centres = np.unique(place.evaluate(blocks.sample.rows.x[:_CENTRES]), axis=0)
    terms = _Bumps(place, centres, noise)
    formula = smooth_fit(blocks.reduce(Sums(terms)), terms)
    return formula_node([Basis([place], terms.bumps)], formula)
