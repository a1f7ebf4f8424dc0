"""Tastes: learned factors for two categories of many levels, which multiply.

They are fitted to what an additive fit of the other columns leaves, and that is then refitted.
"""

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks, Sums
from foldfit.families.effects import Effects, refined
from foldfit.families.family import Family, Member, Search, Settings
from foldfit.families.gibbs import sample_tastes
from foldfit.families.pairing import FEWEST_LEVELS, Pair, Pairing, tastes_node
from foldfit.families.smooth import smooth_fit
from foldfit.families.transforms import Aim, Transform
from foldfit.graph.building import added, formula_node
from foldfit.graph.nodes import Sum

ROW_BYTES = 100  # at the peak, with the rows gathered for both the test's fit and the final one
# With many cells a draw lies near the mean, so fewer are averaged.
_FEWEST_ROUNDS, _MOST_ROUNDS, _CELL_ROUNDS = 60, 150, 1e8


def _best_pair(pairing: Pairing) -> Pair:
    if not pairing.pairs:
        raise InputError(
            f"The factors model needs two different categories of at least {FEWEST_LEVELS} levels, "
            "such as viewers and films. If they are stored as numbers, name them in --categorical."
        )
    return pairing.pairs[int(np.argmax(pairing.worths())) if len(pairing.pairs) > 1 else 0]


class Factors(Family):
    name = "factors"
    sentence = "a smooth curve for any number, and two categories' learned tastes, multiplied"

    def fits_identifiers(self, search: Search) -> bool:
        return True

    def aimed(self, search: Search, predictions: Floats) -> Aim:
        return Transform().aimed(predictions, search.validation)

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        pairing = Pairing.of(blocks, search.loss)
        pair, blocks, base = _best_pair(pairing), pairing.blocks, pairing.base
        slots, effects = [own.slot for own in pair], base.effects
        if any(slot not in slots for slot, _ in blocks.sample.slots.coded("identifier")):
            effects = refined(effects, blocks, base.node)
        cells = pairing.cells(pair, effects, blocks.share_that_fits(ROW_BYTES))
        rounds = int(np.clip(_CELL_ROUNDS / len(cells), _FEWEST_ROUNDS, _MOST_ROUNDS))
        tastes = Sum([tastes_node(pair, sample_tastes(cells, rounds))], [pairing.units[0]])
        others = Effects({slot: own for slot, own in effects.by_slot.items() if slot not in slots})
        levels, curves = added(tastes, others.node), base.node
        if base.terms.count:
            formula = smooth_fit(blocks.less(levels).reduce(Sums(base.terms)), base.terms)
            curves = formula_node(base.terms.parts, formula)
        return Member(base.unlinked(added(levels, curves)), effects=[*slots, *others.slots])
