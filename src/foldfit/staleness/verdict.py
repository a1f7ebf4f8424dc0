"""Whether a model's errors on new rows are worse than those that it was tested with.

Both are samples, and a mean loss hangs on its few largest rows. So each row gets two clipped
scores, whose means are nearly normal whatever the tails: its lean, which is the residual, and its
size, which is the loss in the residual's own proportion. The lean shows a shifted target far
sooner than any loss does. It is compared with that of the test and not with 0, since a quantile or
a log scale leans by design. A difference must be beyond chance, and large enough to matter.
What clipping hides is counted apart: errors far beyond any in the test.
"""

import math
from typing import Any

import numpy as np

from foldfit.blocks.rows import Floats
from foldfit.graph.reference import Clustering, ErrorProfile
from foldfit.losses import Loss, Pinball
from foldfit.staleness.clustering import Clusters, effective_count

FEWEST_ROWS = 30
_LEAN_CHANCE, _SIZE_CHANCE, _WILD_CHANCE = 0.015, 0.005, 0.01  # of a false alarm
_LEAST_LEAN, _LEAST_GROWTH = 0.15, 0.1  # of the lean's spread; of the mean size
_CLEARLY_SMALLER = 2.0  # standard errors
_CLIP, _CLIPPED_FROM = 3.0, 0.9  # so many times this quantile
_WILD = 2.0  # times the size of the largest tested error
_REFIT_SHARE = 0.25  # adding a fifth of the rows moves a mean by this much of its variance
_LEAST_FREEDOM_IN_TIME = 8  # or, with five stretches, no clipped score could ever be far enough
_ROUNDING = 1e-9  # of the target's size


def _raw_scores(loss: Loss, centre: float, y: Floats, predictions: Floats) -> Floats:
    sizes = np.maximum(loss.value(y, predictions), 0.0) ** (
        1.0 if isinstance(loss, Pinball) else 0.5
    )
    return np.array([y - predictions - centre, sizes])


def _limit(values: Floats) -> float:
    sizes = np.abs(values)
    return _CLIP * float(max(np.quantile(sizes, _CLIPPED_FROM), sizes.mean())) or 1e-300


def _clipped(scores: Floats, limits: list[float]) -> Floats:
    """From -1 to 1."""
    ends = np.array(limits)[:, None]
    return np.asarray(np.clip(scores, -ends, ends) / ends)


class _Moments:
    def __init__(self) -> None:
        self._weights, self._sums = np.zeros(2), np.zeros((3, 2))

    def add(self, scores: Floats, weights: Floats) -> None:
        self._weights += weights.sum(), weights @ weights
        self._sums += [scores @ weights, scores @ weights**2, scores**2 @ weights**2]

    @property
    def rows(self) -> float:
        return float(self._weights[0] ** 2 / self._weights[1])

    @property
    def means(self) -> Floats:
        return np.asarray(self._sums[0] / self._weights[0])

    @property
    def variances(self) -> Floats:
        """Over `rows`, those of the means."""
        first, second = self._sums[1:] / self._weights[1]
        return np.asarray(np.maximum(second - 2 * self.means * first + self.means**2, 0.0))


def error_profile(
    loss: Loss, y: Floats, predictions: Floats, weights: Floats, clusters: Clusters | Clustering
) -> ErrorProfile:
    centre, heaviest = float(np.median(y - predictions)), _limit(weights)
    raw, weights = _raw_scores(loss, centre, y, predictions), np.minimum(weights / heaviest, 1.0)
    limits, moments = list(map(_limit, raw)), _Moments()
    moments.add(scores := _clipped(raw, limits), weights)
    clusterings = [
        clusters.measure(own, weights) if isinstance(clusters, Clusters) else clusters
        for own in scores
    ]
    spread = np.average((raw[0] / limits[0]) ** 2, weights=weights)
    refit = _REFIT_SHARE * float(spread) / effective_count(weights)
    figures = moments.means.tolist(), moments.variances.tolist()
    return ErrorProfile(centre, limits, heaviest, *figures, clusterings, refit, float(raw[1].max()))


class Comparison:
    """Of new errors, added a batch at a time, with a profile."""

    def __init__(self, profile: ErrorProfile, loss: Loss, *, grouped: bool, timed: bool) -> None:
        self._profile, self._loss, self._moments = profile, loss, _Moments()
        self._grouped, self._timed, self._rows, self._wild = grouped, timed, 0, 0

    def add(self, y: Floats, predictions: Floats, weights: Floats | None) -> None:
        own = self._profile
        raw = _raw_scores(self._loss, own.centre, y, predictions)
        self._rows += len(y)
        self._wild += int(np.count_nonzero(raw[1] > _WILD * own.largest))
        shares = np.ones(len(y)) if weights is None else np.minimum(weights / own.heaviest, 1.0)
        self._moments.add(_clipped(raw, own.limits), shares)

    def _worth(self, clustering: Clustering, units: float) -> float:
        rows = self._moments.rows
        if self._grouped:
            return clustering.worth(rows, rows / units)
        return min(clustering.worth(rows), units)

    def _has_too_many_wild(self, units: float) -> bool:
        """Whatever the tails, each of the largest errors of both samples is among the new rows with
        a chance that is their share of all the rows."""
        clustering = self._profile.clusterings[1]
        worth = self._worth(clustering, units)
        share = worth / (worth + clustering.own_worth)
        # Errors that are so rare show no likeness in the test, but may well come together.
        together = max([1.0, *(size for size, *_ in clustering.scales[:1])])
        count = min(self._wild * worth / self._rows, math.ceil(self._wild / together))
        return bool(share**count < _WILD_CHANCE)

    def _doubt(self, score: int, units: float, leverage: float = 0.0) -> tuple[float, float]:
        """The standard error of the difference in a score's mean, and its degrees of freedom."""
        profile = self._profile
        worth = self._worth(clustering := profile.clusterings[score], units)
        # A sample that misses the large errors has too small a variance as well.
        variance = max(profile.variances[score], self._moments.variances[score])
        variance *= (1 + leverage * clustering.rows) / clustering.own_worth + 1 / worth
        freedom = min([clustering.rows, *(count for *_, count in clustering.scales)]) - 1
        least = _LEAST_FREEDOM_IN_TIME if self._timed else 1
        return math.sqrt(variance + profile.refit * (score == 0)), max(freedom, least)

    def faults(self, units: float, leverage: float, further_off: float) -> list[str]:
        """Which of "too low", "too high" and "larger" the predictions or their errors now are.

        `units` is how many groups, or different rows, there are. `leverage` is that of their time
        on a fitted trend, and `further_off` how much further from 0 the bias is than it was.
        """
        from scipy.special import stdtrit

        profile, found = self._profile, []
        lean, growth = self._moments.means - profile.means
        lean_error, lean_freedom = self._doubt(0, units, leverage)
        error, freedom = self._doubt(1, units)
        spread = math.sqrt(profile.variances[0])
        by_chance = stdtrit(lean_freedom, 1 - _LEAN_CHANCE / 2) * lean_error
        # To lose a bias, and so to err less, is no fault.
        less_biased = further_off < _LEAST_LEAN * spread * profile.limits[0]
        improved = less_biased and growth < -_CLEARLY_SMALLER * error
        if abs(lean) > max(by_chance, _LEAST_LEAN * spread) and not improved:
            found.append("too low" if lean > 0 else "too high")
        # Rows that lean together by chance have larger errors too.
        least = max(_LEAST_GROWTH, math.hypot(1, by_chance / spread) - 1 if spread else 0.0)
        grown = growth > max(stdtrit(freedom, 1 - _SIZE_CHANCE) * error, least * profile.means[1])
        if grown or self._has_too_many_wild(units):
            found.append("larger")
        return found


def is_exact(now: dict[str, Any], summary: dict[str, Any]) -> bool:
    """Whether the errors are only rounding."""
    size = summary["baseline_rmse"] + _ROUNDING**0.5 * abs(summary["target_mean"])
    return bool(now["rmse"] is not None and now["rmse"] <= _ROUNDING * size)
