"""What a model keeps so that it can tell when it has gone stale."""

from typing import Any

import numpy as np

from foldfit.blocks.copies import Hashes, hash_rows, lowest
from foldfit.encoding.dataset import Dataset, Tested
from foldfit.encoding.schema import Schema
from foldfit.graph.fitted import Fitted
from foldfit.graph.reference import Histogram, Reference
from foldfit.selection.metrics import tested_loss
from foldfit.staleness.clustering import Clusters, assumed
from foldfit.staleness.drift import histograms, histograms_from_ranges
from foldfit.staleness.verdict import error_profile

_MOST_ERRORS, _MOST_COMPARED = 20_000, 2000


def contents(data: Dataset) -> Hashes:
    """Equal for equal rows."""
    return hash_rows(np.hstack([data.rows.x, data.rows.y]))


def _ties_copies(data: Dataset) -> bool:
    """Rows that are equal by chance were given different keys."""
    some = data.some(_MOST_COMPARED)
    return len(np.unique(contents(some))) >= len(np.unique(some.layout.keys))


def summarise(schema: Schema, data: Dataset, tested: Tested, summary: dict[str, Any]) -> Reference:
    """`data` has the training rows, or a sample of them."""
    rows, loss = summary["rows_used"], tested_loss(summary["test"])
    bias = np.average(tested.predictions - tested.data.y, weights=tested.data.rows.weights)
    kept = np.sort(lowest(tested.data.draws, _MOST_ERRORS))
    test, predictions = tested.data.take(kept), tested.predictions[kept]
    share = len(test) / len(tested.data) * (1 if tested.method == "file" else len(data) / rows)
    clusters, weights = Clusters.of(test.layout, share), test.rows.weights
    return Reference(
        histograms(schema, data, rows),
        error_profile(loss, test.y, predictions, np.ones(len(test)), clusters),
        None if weights is None else error_profile(loss, test.y, predictions, weights, clusters),
        float(bias),
        _ties_copies(data),
    )


def histograms_of(fitted: Fitted) -> list[Histogram]:
    if fitted.reference:
        return fitted.reference.histograms
    return histograms_from_ranges(fitted.schema, fitted.summary["rows_used"])


def reference_of(fitted: Fitted) -> Reference:
    """A model of the first format kept none, but has the tested pairs that its report draws."""
    if fitted.reference:
        return fitted.reference
    schema, loss = fitted.schema, tested_loss(fitted.summary["test"])
    y, predictions = fitted.pictures["actual"], fitted.pictures["predicted"]
    different = len(np.unique(y + 1j * predictions))
    clustering = assumed(different, grouped=bool(schema.group), timed=bool(schema.time))
    errors = error_profile(loss, y, predictions, np.ones(len(y)), clustering)
    return Reference(histograms_of(fitted), errors, None, float(np.mean(predictions - y)), False)
