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

    Parameters
    ----------
    n_neighbors : int or "auto", default=5
        k. "auto" chooses it by leave-one-out error.
    weights : {"uniform", "distance", "gaussian"}, default="uniform"
        A neighbour at distance d counts 1, 1 / d, or exp(-(d / the k-th distance)^2 / 2).
    degree : {0, 1}, default=0
        0 averages the neighbours, and 1 fits a ridge-stabilised plane to them.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
    scale : "standard", "learned", None or array of shape (n_features,), default="standard"
        What each column is multiplied by: the inverse of its spread, a factor that is learned from
        the target, 1, or the factor given.

    Attributes
    ----------
    n_neighbors_ : int
        The k that was used.
    scale_ : ndarray of shape (n_features,)
        The factors that were used.

    References
    ----------
    Stone (1977), Consistent nonparametric regression.

    Examples
    --------
    >>> from foldfit import KNNRegressor
    >>> KNNRegressor(2).fit([[0], [1], [2], [9]], [0, 10, 20, 90]).predict([[1.4]])
    array([15.])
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
        """A value for each row of X, or a row of values if y had several columns."""
        x = self._queries(X)
        return self._shaped(self._fitted.predict(x, [self.n_neighbors_])[0])

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, Indices] | Indices:
        """Find the nearest training rows, nearest first, with ties going to the lowest index.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            Without it, each training row gets its neighbours other than itself.
        n_neighbors : int, default=`n_neighbors_`
        return_distance : bool, default=True

        Returns
        -------
        distances, indices : ndarray of shape (n_queries, n_neighbors)
            Distances are between scaled rows. Without `return_distance`, the indices alone.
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
