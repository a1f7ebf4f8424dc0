"""How errors vary from row to row, learned from those of unseen rows.

Both their size and any drift in a quantile of them are additive in the prediction and the columns
that matter most. Each fit is judged, and used, only on the folds that it has not seen.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldfit.blocks.rows import Floats, Folds, Rows
from foldfit.blocks.threads import parallel_map
from foldfit.encoding.dataset import Dataset
from foldfit.encoding.schema import Slots
from foldfit.families.smooth import AdditiveTerms, predict_each, smooth_fit
from foldfit.graph.building import added, formula_node, picked
from foldfit.graph.nodes import INPUT, Clip, Function, Join, Node, Product, Sum
from foldfit.graph.terms import Operation
from foldfit.linear.summary import all_but_each, summarise
from foldfit.losses import Pinball, weighted_quantile
from foldfit.selection.splits import CLUE_SHUFFLE

_ROWS_FOR_A_CLUE, _MOST_CLUES, _FOLDS = 40, 12, 5
_SMOOTHINGS = (1, 10, 100, 1e8)  # multiples of the marginal likelihood's penalty
_LEAST_ROOT = 0.2  # of the mean root of the errors' sizes
_MOST_SIZE, _NEARLY_ALL, _MOST_ROWS = 1.5, 0.995, 0.9  # a multiple of these quantiles
_DENSITY_SPAN = 0.1  # of the rows, over which the density at a quantile is measured


@dataclass(frozen=True)
class Clues:
    """A node fitted to them reads the schema's matrix with the prediction as a last column."""

    source: Node
    terms: AdditiveTerms
    x: Floats
    folds: Folds | None
    predictions: Floats

    @staticmethod
    def of(data: Dataset, predictions: Floats, ranked: Sequence[int]) -> "Clues":
        """`ranked` lists the matrix's columns, those that matter most first."""
        slots, dense = data.slots, dict(data.slots.coded("dense"))
        usable = dense.keys() | set(range(len(slots.numbers))) - {slots.trend, *slots.ignored}
        chosen = [slot for slot in ranked if slot in usable or slot == slots.exposure]
        chosen = chosen[: min(1 + len(data) // _ROWS_FOR_A_CLUE, _MOST_CLUES)]
        codes = [slot for slot in chosen if slot in dense]
        numbers = [-1, *(slot for slot in chosen if slot not in dense)]
        source = picked(numbers + codes)
        x = source.evaluate(np.column_stack([data.rows.x, predictions]))
        blanks = [bool(np.isnan(own).any()) for own in x.T[: len(numbers)]]
        levels, count = [dense[slot] for slot in codes], len(codes)
        own = Slots([""] * len(numbers), blanks, [""] * count, levels, ["dense"] * count, -1, -1)
        terms = AdditiveTerms.learn(replace(data, rows=Rows(x, data.rows.y), slots=own))
        count = min(_FOLDS, data.layout.units)
        parts = data.layout.parts(np.ones(count), CLUE_SHUFFLE) if count > 2 else None
        return Clues(source, terms, x, None if parts is None else Folds(parts, count), predictions)

    def fit(
        self, y: Floats, weights: Floats | None, cost: Callable[[Floats], Floats]
    ) -> tuple[Node, Floats]:
        """A node, and each row's value from the other folds. `cost` scores sets of such values."""
        if self.folds is None or not y.var():
            return added(constant=y.mean()), np.full(len(y), y.mean())
        rows, tests = Rows(self.x, y[:, None], weights), self.folds.tests
        parts = parallel_map(partial(summarise, rows, self.terms), tests)
        trains = list(all_but_each(parts))
        variances = self.terms.tuned(whole := trains[0].merge(parts[0]))
        each = [self.terms.penalised(variances / smoothing) for smoothing in _SMOOTHINGS]
        unseen = np.empty((len(each), len(y)))
        for train, test in zip(trains, tests, strict=True):
            unseen[:, test] = predict_each([smooth_fit(train, own) for own in each], self.x[test])
        best = int(cost(unseen).argmin())
        node = formula_node(self.terms.parts, smooth_fit(whole, each[best]))
        return node.reading(self.source), unseen[best]

    def error_size(self, errors: Floats) -> tuple[Node, Floats]:
        """By its square root, which is far less skewed."""
        errors = np.abs(errors)
        floor = max(_LEAST_ROOT * float(np.sqrt(errors).mean()), 1e-75)

        def cost(roots: Floats) -> Floats:
            # A size that is too small costs more than one too large, as under a Laplace likelihood.
            sizes = np.maximum(roots, floor) ** 2
            return np.asarray(np.log(sizes).mean(1) + np.log((errors / sizes).mean(1) + 1e-300))

        root, unseen = self.fit(np.sqrt(errors), None, cost)
        size: Node = Function([Clip([root], floor)], "square")
        sizes = np.maximum(unseen, floor) ** 2
        if (top := float(self.predictions.max())) > 0 <= self.predictions.min():
            # Past the largest that was tested, an amount's errors grow with it.
            size = Product([size, Clip([Sum([picked([-1])], [1 / top])], 1.0)])
        if self.predictions.min() > 0:
            # A clue that few rows have may owe its slope to one of them. No row's usual error is a
            # larger share of its prediction than nearly any that was seen.
            share = _MOST_SIZE * float(np.quantile(errors / self.predictions, _NEARLY_ALL))
            least = _MOST_SIZE * float(np.quantile(sizes, _MOST_ROWS))
            size = Operation([size, Clip([Sum([picked([-1])], [share])], least)], "pmin")
            sizes = np.minimum(sizes, np.maximum(share * self.predictions, least))
        return size, sizes

    def quantile(self, y: Floats, weights: Floats, loss: Pinball) -> tuple[Node, Floats]:
        """The prediction, moved by a multiple of its error's size that varies as the rows demand.

        That multiple is a constant, and then one Newton step of an additive quantile regression.
        """
        errors, weights = y - self.predictions, weights * loss.prices(y)
        size, sizes = self.error_size(errors - np.median(errors))
        ratios, weights, level = errors / sizes, weights * sizes, loss.level
        span = min(_DENSITY_SPAN, 0.8 * level, 0.8 * (1 - level))
        low, start, high = (weighted_quantile(ratios, weights, level + s) for s in (-span, 0, span))

        def cost(found: Floats) -> Floats:
            return np.asarray(Pinball("", level).value(ratios, found) @ weights)

        working = start + (level - (ratios < start)) * (high - low) / (2 * span)
        multiple, multiples = self.fit(working, weights, cost)
        shift = weighted_quantile(ratios - multiples, weights, level)
        node = added(picked([-1]), Product([size, added(multiple, constant=shift)]))
        return node, self.predictions + sizes * (multiples + shift)


def following(node: Node, prediction: Node) -> Node:
    """A node of `Clues`, as one of the schema's matrix alone."""
    return node.reading(Join([INPUT, prediction]))
