"""Tastes: learned factors for two categories of many levels, which multiply.

They are fitted to what an additive fit of the other columns leaves, and that is then refitted.
Under any loss but the squared, the target is the working one of a reweighted step.
"""

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.errors import InputError
from foldfit.families.blocks import Blocks
from foldfit.families.effects import Effects, refined
from foldfit.families.family import Family, Member, Search, Settings
from foldfit.families.gibbs import sample_tastes
from foldfit.families.pairing import FEWEST_LEVELS, Pair, Pairing, tastes_node
from foldfit.families.smooth import smooth_fit
from foldfit.families.transforms import Aim, Transform
from foldfit.graph.building import added, formula_node
from foldfit.graph.nodes import Node, Sum
from foldfit.linear.summary import Sums

ROW_BYTES = 100  # at the peak, with the rows gathered for both the test's fit and the final one
# With many cells a draw lies near the mean, so fewer are averaged.
_FEWEST_ROUNDS, _MOST_ROUNDS, _CELL_ROUNDS = 60, 150, 1e8
_PILOT_STEPS = 2  # under a log link, where one step from the additive fit falls well short


def _best_pair(pairing: Pairing) -> Pair:
    if not pairing.pairs:
        raise InputError(
            f"The factors model needs two different categories of at least {FEWEST_LEVELS} levels, "
            "such as viewers and films. If they are stored as numbers, name them in --categorical."
        )
    return pairing.pairs[int(np.argmax(pairing.worths())) if len(pairing.pairs) > 1 else 0]


def _least_squares(pairing: Pairing, pair: Pair, most_rounds: int) -> tuple[Node, list[int]]:
    """The fit to the working target, and the slots whose levels have effects in it."""
    blocks, base, slots = pairing.working, pairing.base, [own.slot for own in pair]
    effects = base.effects
    if any(slot not in slots for slot, _ in blocks.sample.slots.coded("identifier")):
        effects = refined(effects, blocks, base.node)
    cells = pairing.cells(pair, effects, blocks.share_that_fits(ROW_BYTES))
    rounds = int(np.clip(_CELL_ROUNDS / len(cells), _FEWEST_ROUNDS, most_rounds))
    tastes = Sum([tastes_node(pair, sample_tastes(cells, rounds))], [pairing.units[0]])
    unpaired = {slot: own for slot, own in effects.by_slot.items() if slot not in slots}
    others = Effects(unpaired, effects.words)
    levels, curves = added(tastes, others.node), base.node
    if base.terms.count:
        formula = smooth_fit(blocks.less(levels).reduce(Sums(base.terms)), base.terms)
        curves = formula_node(base.terms.parts, formula)
    return added(levels, curves), [*slots, *others.slots]


class Factors(Family):
    name = "factors"
    sentence = "a smooth curve for any number, and two categories' learned tastes, multiplied"

    def fits_identifiers(self, search: Search) -> bool:
        return True

    def aimed(self, search: Search, predictions: Floats) -> Aim:
        return Transform().aimed(predictions, search.validation)

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        pairing = Pairing.of(blocks, search.loss)
        pair = _best_pair(pairing)
        for _ in range(_PILOT_STEPS if search.loss.log_link else 0):
            pairing = pairing.towards(_least_squares(pairing, pair, _FEWEST_ROUNDS)[0])
        linear, slots = _least_squares(pairing, pair, _MOST_ROUNDS)
        return Member(pairing.base.unlinked(linear), effects=slots)
