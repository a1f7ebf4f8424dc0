"""Everything that a fit leaves behind."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.encoding.schema import Schema
from foldfit.graph.nodes import Node
from foldfit.selection.conformal import ratio_at


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    prediction: Node  # of the schema's matrix
    error_size: Node  # of that matrix with the prediction as a last column
    ratios: Floats  # of unseen rows' errors to their sizes, rising
    summary: dict[str, Any]
    pictures: dict[str, Any]  # what the report draws

    def interval(self, x: Floats, predictions: Floats, level: float) -> tuple[Floats, Floats]:
        ratio = ratio_at(self.ratios, level)
        half = ratio * self.error_size.predict(np.column_stack([x, predictions]))
        return predictions - half, predictions + half
