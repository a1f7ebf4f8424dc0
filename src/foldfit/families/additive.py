"""A generalised additive model: a smooth effect for each column, as smooth as the data say."""

from dataclasses import replace

from foldfit.blocks.rows import Floats
from foldfit.errors import check_amount
from foldfit.families.blocks import Blocks
from foldfit.families.family import Settings
from foldfit.families.groundwork import Base, Flexible, Groundwork
from foldfit.families.smooth import predict_each, smooth_fit
from foldfit.graph.building import formula_node
from foldfit.graph.nodes import Node
from foldfit.linear.formula import Formula
from foldfit.linear.summary import Summary, Sums


def _formula(base: Base, summary: Summary, settings: Settings) -> Formula:
    assert base.terms.strengths is not None
    return smooth_fit(
        summary, replace(base.terms, strengths=base.terms.strengths * settings["smoothing"])
    )


class Additive(Flexible):
    """`smoothing` multiplies the penalties that the marginal likelihood suggests."""

    name = "additive"
    sentence = "a smooth curve for each column, added up"
    settings = Flexible.settings | {"smoothing": check_amount}
    searched = "smoothing", (0.1, 1.0, 10.0)

    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        return predict_each([_formula(base, base.summary, own) for own in grid], x)

    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        whole = left.count == len(base.rows)
        summary = base.summary if whole else left.reduce(Sums(base.terms))
        return formula_node(base.terms.parts, _formula(base, summary, settings))
