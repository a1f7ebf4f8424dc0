"""Kernel regression in a learned distance (Weinberger and Tesauro, 2007)."""

import numpy as np

from foldfit.blocks.rows import Floats, Rows
from foldfit.errors import check_amount
from foldfit.families.blocks import Blocks
from foldfit.families.closeness import Close
from foldfit.families.family import Settings
from foldfit.families.groundwork import Base, Flexible, Groundwork
from foldfit.graph.neighbours import Rule
from foldfit.graph.nodes import Function, Node
from foldfit.local.smoother import Smoother


class LearnedKernel(Close):
    name = "learned-kernel"
    sentence = "an average of similar training rows, in a distance learned from the data"
    settings = Flexible.settings | {"width": check_amount}
    searched = "width", (0.03, 0.055, 0.1, 0.17, 0.3, 0.55, 1.0)

    def predict(self, work: Groundwork, base: Base, grid: list[Settings], x: Floats) -> Floats:
        place, rows = Function([self.distance(work, base).place(base)], "float32"), base.rows
        smoother = Smoother(
            Rows(place.transform(rows.x), rows.y, rows.weights), np.ones(place.width)
        )
        return smoother.predict(place.transform(x), [own["width"] for own in grid])[:, :, 0]

    def finish(self, work: Groundwork, base: Base, settings: Settings, left: Blocks) -> Node:
        place = Function([self.distance(work).place(base)], "float32")
        return left.neighbours(place, Rule("kernel", settings["width"], np.ones(place.width)))
