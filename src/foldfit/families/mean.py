"""The baseline: the best constant."""

from foldfit.bases import Polynomial
from foldfit.families.blocks import Blocks
from foldfit.families.family import Family, Member, Search, Settings
from foldfit.graph.building import added
from foldfit.linear.summary import Sums
from foldfit.losses import Deviance


class Mean(Family):
    name = "mean"
    sentence = "the same for every row, whatever the other columns say"
    textbook = readable = True

    def fits_identifiers(self, search: Search) -> bool:
        return True

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        sample, loss = blocks.sample.rows, search.loss
        if blocks.count == len(sample) or not (loss.is_quadratic or isinstance(loss, Deviance)):
            return Member(added(constant=loss.best_constant(sample.y[:, 0], sample.all_weights)))
        no_terms = Polynomial(0).learn(0 * sample.x[:1])
        return Member(added(constant=blocks.reduce(Sums(no_terms)).mean[-1]))
