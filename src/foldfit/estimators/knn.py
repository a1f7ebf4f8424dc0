"""KNNRegressor: exact nearest-neighbour regression."""

from numbers import Integral
from typing import Any

import numpy as np

from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Indices, Rows
from foldfit.errors import check_count
from foldfit.estimators.base import Offer, Regressor, is_auto, owned, weighted
from foldfit.local.knn import Neighbourhood, Voting, check_k
from foldfit.local.knn_tuning import KNNPath, choose_k, learn_frame


class KNNRegressor(Regressor):
    """Predicts from the nearest training rows. Rows tied at the k-th distance share its place.

    n_neighbors: k, or "auto" to choose it (`n_neighbors_`) by leave-one-out error.
    weights: "uniform", "distance" or "gaussian".
    degree: 0 averages the neighbours; 1 fits a ridge-stabilised plane to them.
    metric: "euclidean", "manhattan" or "cosine".
    scale: "standard", "learned", None, or a factor to multiply each column by (`scale_`).
    """

    _path_settings = ("n_neighbors",)

    def __init__(
        self,
        n_neighbors: int | str = 5,
        weights: str = "uniform",
        degree: int = 0,
        metric: str = "euclidean",
        scale: Any = "standard",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.degree = degree
        self.metric = metric
        self.scale = scale

    def _voting(self) -> Voting:
        return Voting(self.weights, self.degree, self.metric, self.scale)

    def _fit_rows(self, rows: Rows, searched: Path | None) -> None:
        kept, voting = owned(weighted(rows)), self._voting()
        frame = learn_frame(kept, voting)
        if is_auto(self.n_neighbors):
            self.n_neighbors_ = choose_k(kept, voting, frame)
        else:
            self.n_neighbors_ = check_count("n_neighbors", self.n_neighbors)
            check_k(self.n_neighbors_, len(kept))
        self.scale_ = frame[1]
        self._row_numbers = None if rows.weights is None else np.flatnonzero(rows.weights)
        self._fitted = Neighbourhood(kept, voting, frame)

    def predict(self, X: Any) -> Floats:
        x = self._queries(X)
        return self._shaped(self._fitted.predict(x, [self.n_neighbors_])[0])

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, Indices] | Indices:
        """(distances, indices), nearest first, with ties going to the lowest index.

        Distances are between scaled rows. Without X: each training row's neighbours but itself.
        """
        self._check_fitted()
        k = self.n_neighbors_ if n_neighbors is None else check_count("n_neighbors", n_neighbors)
        rows = self._fitted.rows
        check_k(k, len(rows) - (X is None))
        if X is None:
            distances, indices = self._fitted.nearest(rows.x, k + 1)
            others = indices != np.arange(len(rows))[:, None]
            others[others.all(axis=1), -1] = False
            distances, indices = distances[others].reshape(-1, k), indices[others].reshape(-1, k)
        else:
            distances, indices = self._fitted.nearest(self._queries(X), k)
        if self._row_numbers is not None:
            indices = self._row_numbers[indices]
        return (distances, indices) if return_distance else indices

    def _offers(self, rows: Rows, settings: list[dict[str, Any]], fewest: int) -> list[Offer]:
        asked = (setting.get("n_neighbors", self.n_neighbors) for setting in settings)
        usable = {
            number: int(k)
            for number, k in enumerate(asked)
            if isinstance(k, Integral) and 1 <= int(k) <= fewest
        }
        if not usable:
            return []
        ks = sorted(set(usable.values()))
        places = {number: ks.index(k) for number, k in usable.items()}
        return [Offer(KNNPath(ks, self._voting()), places)]
