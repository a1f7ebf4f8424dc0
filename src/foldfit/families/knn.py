"""The average of the nearest rows, among standardised columns."""

from foldfit.blocks.paths import SplitPath
from foldfit.errors import check_count
from foldfit.families.blocks import Blocks
from foldfit.families.family import Family, Member, Search, Settings
from foldfit.families.filling import Filling, Placed
from foldfit.graph.neighbours import Rule
from foldfit.local.knn import Voting, check_k
from foldfit.local.knn_tuning import KNNPath, k_range
from foldfit.local.quantiles import LocalQuantiles
from foldfit.losses import Pinball

_MOST_NEIGHBOURS = 1000


class NearestNeighbours(Family):
    name = "knn"
    sentence = "the {summary} of the {k} nearest training rows"
    settings = {"k": check_count}
    shape = "k"
    textbook = True

    def grid(self, search: Search) -> list[Settings]:
        fewest = search.validation.fewest_training_rows
        return [
            {"k": k} for k in ([search.fixed["k"]] if "k" in search.fixed else k_range(fewest + 1))
        ]

    def paths(self, search: Search, grid: list[Settings]) -> list[SplitPath]:
        check_k(grid[-1]["k"], search.validation.fewest_training_rows)
        filling = Filling.learn(search.data)
        ks, scales = [own["k"] for own in grid], filling.scales(1 / filling.spreads)
        if isinstance(search.loss, Pinball):
            return [Placed(filling.place, LocalQuantiles(False, ks, scales, search.loss))]
        return [Placed(filling.place, KNNPath(ks, Voting(scale=scales)))]

    def fit(self, search: Search, settings: Settings, blocks: Blocks) -> Member:
        filling, k = Filling.learn(blocks.sample), settings["k"]
        if "k" not in search.fixed:  # it follows the volume of the best bandwidth
            k = min(round(k * blocks.narrowing(filling.place.width) ** 4), max(k, _MOST_NEIGHBOURS))
        rule = Rule("average", k, filling.scales(1 / filling.spreads)).under(search.loss)
        return Member(blocks.neighbours(filling.place, rule), {"k": k})
