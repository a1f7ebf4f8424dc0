"""KernelRegressor: Nadaraya-Watson and local linear regression."""

from typing import Any

import numpy as np

from foldfit.bases.basis import per_column
from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Rows
from foldfit.estimators.base import Offer, Regressor, is_auto, owned, weighted
from foldfit.local.bandwidth import choose_bandwidths
from foldfit.local.smoother import Kernel, KernelPath, Smoother, check_kernel


class KernelRegressor(Regressor):
    """Weighs every training row by a kernel of its distance, measured in bandwidths.

    Parameters
    ----------
    bandwidth : float, array of shape (n_features,) or "auto", default="auto"
        In the columns' own units. "auto" chooses one for each column by leave-one-out error.
    kernel : {"gaussian", "epanechnikov", "tricube", "uniform"} or function, default="gaussian"
        A function takes an array of distances and gives their weights.
    degree : {0, 1}, default=0
        0 is the weighted average (Nadaraya-Watson), and 1 the weighted plane (local linear).

    Attributes
    ----------
    bandwidth_ : ndarray of shape (n_features,)
        The bandwidths that were used.

    References
    ----------
    Nadaraya (1964), On estimating regression.
    Fan and Gijbels (1996), Local Polynomial Modelling and Its Applications.

    Examples
    --------
    >>> from foldfit import KernelRegressor
    >>> model = KernelRegressor(bandwidth=1.0).fit([[0], [1], [2]], [0, 10, 20])
    >>> model.predict([[1], [2]]).round(1)
    array([10., 15.])
    """

    _path_settings = ("bandwidth",)

    def __init__(self, bandwidth: Any = "auto", kernel: Kernel = "gaussian", degree: int = 0):
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.degree = degree

    def _fit_rows(self, rows: Rows, searched: Path | None) -> None:
        check_kernel(self.kernel, self.degree)
        rows = owned(weighted(rows))
        if is_auto(self.bandwidth):
            self.bandwidth_ = choose_bandwidths(rows, self.kernel, self.degree)
        else:
            self.bandwidth_ = per_column("bandwidth", self.bandwidth, rows.x.shape[1])
        self._fitted = Smoother(rows, self.bandwidth_, self.kernel, self.degree)

    def predict(self, X: Any) -> Floats:
        """A value for each row of X, or a row of values if y had several columns."""
        x = self._queries(X)
        return self._shaped(self._fitted.predict(x)[0])

    def _offers(self, rows: Rows, settings: list[dict[str, Any]], fewest: int) -> list[Offer]:
        check_kernel(self.kernel, self.degree)
        by_shape: dict[tuple[float, ...], dict[int, float]] = {}
        for number, setting in enumerate(settings):
            if not is_auto(bandwidth := setting.get("bandwidth", self.bandwidth)):
                widths = per_column("bandwidth", bandwidth, rows.x.shape[1])
                by_shape.setdefault(tuple(widths / widths[0]), {})[number] = widths[0]
        offers = []
        for shape, members in by_shape.items():
            factors = sorted(set(members.values()))
            places = {number: factors.index(factor) for number, factor in members.items()}
            path = KernelPath(np.array(shape), factors, self.kernel, self.degree)
            offers.append(Offer(path, places))
        return offers
