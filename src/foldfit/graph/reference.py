"""What new rows are compared with: small summaries of the training columns and tested errors."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Clustering:
    """How far rows resemble the others of their group, their copies or their stretch of time.

    The mean of n rows in clusters of m, within which they have the correlation r, varies
    1 + r (m - 1) times as much as that of independent rows (Kish's design effect).
    """

    rows: float  # that it was measured on
    # For each scale of cluster: its rows, their correlation, and how many clusters were seen.
    scales: list[list[float]] = field(default_factory=list)
    span: float = math.inf  # rows beyond which one stretch of time tells no more

    @property
    def own_worth(self) -> float:
        """As independent rows, of those that it was measured on."""
        shared = (r * (1 / count - 1 / self.rows) for _, r, count in self.scales)
        return 1 / (1 / self.rows + max([0.0, *shared]))

    def worth(self, rows: float, together: float = 1.0) -> float:
        """As independent rows, of so many new ones, which may be known to come `together`."""
        rows = min(rows, self.span)
        shared = (r * (min(max(size, together), rows) - 1) for size, r, _ in self.scales)
        return rows / (1 + max([0.0, *shared]))


@dataclass(frozen=True)
class Histogram:
    """Of one column of the schema's matrix."""

    slot: int
    binning: str  # "ranges" between `edges`, "levels", "hashed" levels, or only "filled"
    edges: list[float]
    shares: list[float]  # the last is of blank cells
    clustering: Clustering


@dataclass(frozen=True)
class ErrorProfile:
    """The two scores of `staleness.verdict`, on the tested rows."""

    centre: float  # of the residuals
    limits: list[float]  # at which each score is clipped
    heaviest: float  # at which weights are
    means: list[float]
    variances: list[float]
    clusterings: list[Clustering]
    refit: float  # the variance that fitting again on all the rows adds to the first mean
    largest: float  # of the second score, before it is clipped


@dataclass(frozen=True)
class Reference:
    histograms: list[Histogram]
    errors: ErrorProfile  # with every row counted once
    weighted_errors: ErrorProfile | None
    bias: float
    ties_copies: bool  # whether equal rows are copies, and not equal by chance
