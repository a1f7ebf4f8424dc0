"""A weighted plane through the rows around each of many queries."""

from dataclasses import dataclass

import numpy as np

from foldfit.blocks.rows import Floats


@dataclass(frozen=True)
class Moments:
    """Weighted means and covariances, one set for each query. Positions are relative to it."""

    centre: Floats  # queries x columns
    mean: Floats  # queries x targets
    covariance: Floats  # queries x columns x columns
    cross: Floats  # queries x columns x targets

    @staticmethod
    def of(weights: Floats, positions: Floats, y: Floats) -> "Moments":
        """From queries x rows weights, with queries x rows x anything positions and targets."""
        share = (weights / weights.sum(axis=1, keepdims=True))[:, None, :]
        # Measured from the heaviest row, the faintest others still count.
        heaviest = positions[np.arange(len(weights)), weights.argmax(axis=1)]
        gaps = positions - heaviest[:, None]
        offset, mean = share @ gaps, share @ y
        gaps -= offset
        weighted = gaps.transpose(0, 2, 1) * share
        return Moments(heaviest + offset[:, 0], mean[:, 0], weighted @ gaps, weighted @ (y - mean))

    def at_query(self, slopes: Floats) -> Floats:
        return np.asarray(self.mean - (self.centre[:, None, :] @ slopes)[:, 0])


def least_squares_plane(moments: Moments, least_variance: Floats) -> Floats:
    """The plane's value at each query. It is level along directions that the rows do not span."""
    variance = np.diagonal(moments.covariance, axis1=1, axis2=2)
    varies = variance > least_variance
    inverse = np.divide(1, np.sqrt(np.abs(variance)), out=np.zeros_like(variance), where=varies)
    correlation = moments.covariance * inverse[:, :, None] * inverse[:, None, :]
    if variance.shape[1] == 1:
        values, vectors = correlation[:, 0], np.ones_like(correlation)
    else:
        values, vectors = np.linalg.eigh(correlation)
    spanned = values > 1e-10
    directions = vectors * inverse[:, :, None]
    along = directions.transpose(0, 2, 1) @ moments.cross
    slopes = directions @ (along / np.where(spanned, values, np.inf)[:, :, None])
    if (flat := spanned.sum(axis=1) < varies.sum(axis=1)).any():
        free = directions[flat] * ~spanned[flat, None, :]
        slopes[flat] -= free @ (np.linalg.pinv(free, rcond=1e-10) @ slopes[flat])
    return moments.at_query(slopes)


def ridge_plane(weights: Floats, positions: Floats, y: Floats, rows: Floats) -> Floats:
    """The value at each query of a plane whose slopes shrink as far as it fails to fit.

    `rows` is the effective number of rows. A first, nearly free plane leaves a share u of the
    targets' variance unexplained, adjusted for its degrees of freedom. The second is penalised by
    u trace(covariance) / rows: the posterior mean if slopes are a priori just large enough to
    explain that variance. So an exact plane is reproduced, and noise gives nearly the average.
    """
    moments = Moments.of(weights, positions, y)
    identity = np.eye(positions.shape[2])
    trace = np.trace(moments.covariance, axis1=1, axis2=2)
    trace = np.where(trace > 0, trace, 1.0)[:, None, None]

    def slopes(penalty: Floats, cross: Floats) -> Floats:
        return np.asarray(np.linalg.solve(moments.covariance + penalty * identity, cross))

    variance = np.einsum("qr,qrt->qt", weights, (y - moments.mean[:, None]) ** 2)
    variance /= weights.sum(axis=1)[:, None]
    explained = (slopes(1e-9 * trace, moments.cross) * moments.cross).sum(axis=1)
    unexplained = 1 - explained / np.where(variance > 0, variance, np.inf)
    freedom = (rows - len(identity) - 1)[:, None]
    # With under two degrees of freedom, a good fit is little evidence of a plane.
    doubt = np.clip(1 - freedom / 2, 0, 1) / 2
    share = np.clip(unexplained * rows[:, None] / np.maximum(freedom, 1) + doubt, 1e-7, 1)
    penalties = share[:, None, :] * trace / rows[:, None, None]
    targets = [slice(target, target + 1) for target in range(y.shape[2])]
    shrunk = [slopes(penalties[:, :, target], moments.cross[:, :, target]) for target in targets]
    return moments.at_query(np.concatenate(shrunk, axis=2))
