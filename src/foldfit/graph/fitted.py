"""Everything that a fit leaves behind."""

from dataclasses import dataclass
from typing import Any

from foldfit.blocks.rows import Floats
from foldfit.encoding.schema import Schema
from foldfit.graph.cases import Cases
from foldfit.graph.inference import ClassicalIntervals, Equation
from foldfit.graph.intervals import Intervals
from foldfit.graph.nodes import Node
from foldfit.graph.reference import Reference


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    prediction: Node  # of the schema's matrix
    intervals: Intervals | ClassicalIntervals
    summary: dict[str, Any]
    pictures: dict[str, Any]  # what the report draws
    equation: Equation | None = None  # of a written formula
    background: Floats | None = None  # made-up rows of the matrix, which format 1 lacks
    cases: Cases | None = None  # of a model that holds rows
    reference: Reference | None = None  # what new rows are compared with
