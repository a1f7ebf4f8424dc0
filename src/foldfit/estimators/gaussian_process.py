"""GaussianProcessRegressor: a Gaussian process in a learned distance."""

from typing import Any

import numpy as np

from foldfit.blocks.copies import hash_rows
from foldfit.blocks.paths import Path
from foldfit.blocks.rows import Floats, Rows, totals
from foldfit.blocks.threads import one_blas_thread, parallel_map
from foldfit.errors import InputError, check_amount, check_count
from foldfit.estimators.base import Offer, Regressor, owned, weighted
from foldfit.process.embedding import Effort, Embedding, learn_embedding
from foldfit.process.patches import Patches, fit_patches

_MOST_COLUMNS = 1000
_FEW_ROWS = 1000


def _distinct(rows: Rows) -> Rows:
    """Copies count as weight, and the order, which is random, owes nothing to the table's."""
    cells = np.hstack([rows.x, rows.y])
    _, firsts, which = np.unique(hash_rows(cells), return_index=True, return_inverse=True)
    order = np.argsort(hash_rows(np.sort(cells[firsts], axis=1)), kind="stable")
    return Rows(rows.x[firsts], rows.y[firsts], totals(which, rows.all_weights)).take(order)


class GaussianProcessRegressor(Regressor):
    """A Gaussian process with the kernel exp(-distance^exponent), in a distance that it learns.

    It learns a scale for each column, stretches within each, a mix across them, the exponent and
    the noise, so the columns need no scaling. Time and memory grow in proportion to the rows.

    Parameters
    ----------
    smoothing : float, default=1.0
        Multiplies the noise that the marginal likelihood suggests.
    n_steps : int, optional
        Of learning. By default 50 under 1,000 rows, and 200 from there on.

    Attributes
    ----------
    exponent_ : float or ndarray of shape (n_targets,)
    noise_ : float or ndarray of shape (n_targets,)
        Its variance over the signal's.

    References
    ----------
    Rasmussen and Williams (2006), Gaussian Processes for Machine Learning.

    Examples
    --------
    >>> import numpy as np
    >>> from foldfit import GaussianProcessRegressor
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> GaussianProcessRegressor().fit(X, np.sin(X[:, 0])).predict([[1.0]]).round(2)
    array([0.84])
    """

    _path_settings = ()

    def __init__(self, smoothing: float = 1.0, n_steps: int | None = None):
        self.smoothing = smoothing
        self.n_steps = n_steps

    def _fit_rows(self, rows: Rows, searched: Path | None) -> None:
        smoothing = check_amount("smoothing", self.smoothing)
        if (columns := rows.x.shape[1]) > _MOST_COLUMNS:
            raise InputError(
                f"X has {columns:,} columns, and a distance is learned among at most "
                f"{_MOST_COLUMNS:,}. Select some first, or use LinearRegressor."
            )
        rows = _distinct(owned(weighted(rows)))
        few = len(rows) < _FEW_ROWS
        steps = (50 if few else 200) if self.n_steps is None else self.n_steps
        effort = Effort(check_count("n_steps", steps, least=0), 192, 0.8, 0.2, 0.5 if few else 1.0)

        def fit(y: Floats) -> tuple[Embedding, Patches]:
            found = learn_embedding(Rows(rows.x, y[:, None], rows.weights), [], effort)
            placed = Rows(found.place(rows.x), y[:, None], rows.weights)
            return found, fit_patches(placed, found.exponent, [found.noise * smoothing])[0]

        with one_blas_thread():
            self._fitted = parallel_map(fit, rows.y.T)
        kernels = np.array([[found.exponent, found.noise] for found, _ in self._fitted])
        self.exponent_, self.noise_ = self._shaped(kernels.T)

    def predict(self, X: Any) -> Floats:
        """A value for each row of X, or a row of values if y had several columns."""
        x = self._queries(X)
        found = [patches.predict(embedding.place(x)) for embedding, patches in self._fitted]
        return self._shaped(np.transpose(found))

    def embed(self, X: Any) -> Floats:
        """Each row's place, for the first target. Rows 1 apart have a correlation of 1 / e."""
        x = self._queries(X)
        return self._fitted[0][0].place(x)

    def _offers(self, rows: Rows, settings: list[dict[str, Any]], fewest: int) -> list[Offer]:
        return []
