"""The baseline."""

from foldfit.bases import Polynomial
from foldfit.families.blocks import Blocks, Sums
from foldfit.families.family import Family, Member, Search, Settings
from foldfit.graph.building import added


class Mean(Family):
    name = "mean"
    sentence = "the mean of the target, whatever the other columns say"
    textbook = readable = fits_identifiers = True

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        sample = blocks.sample.rows
        if blocks.count == len(sample):
            best = search.validation.loss.best_constant(sample.y[:, 0], sample.all_weights)
            return Member(added(constant=best))
        no_terms = Polynomial(0).learn(0 * sample.x[:1])
        return Member(added(constant=blocks.reduce(Sums(no_terms)).mean[-1]))
