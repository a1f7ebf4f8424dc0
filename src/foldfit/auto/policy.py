"""Which candidates suit a table, and every threshold of the search, each with its reason.

docs/benchmarks.md shows what the special cases among them are worth.
"""

from collections.abc import Callable

from foldfit.encoding.dataset import Dataset
from foldfit.families import FAMILIES, Family
from foldfit.families.blocks import Blocks, InMemory
from foldfit.families.history import Forecaster
from foldfit.families.naive import season_of
from foldfit.families.pairing import Pairing, categories
from foldfit.losses import Loss

# The test
NESTED_BELOW = 2000  # rows, of which a fifth would be too noisy a test
THREADED_CELLS = 2000  # below which threads lose more in waiting for the interpreter than they gain
FEWEST_TEST_GROUPS = 20  # likewise
MOST_TEST_ROWS = 100_000  # more would not narrow the error's interval enough to matter
MOST_STORED_TEST_ROWS = 10_000  # each of these reads training rows from disk
OUTER_FOLDS, OUTER_FOLDS_OF_FEW = 5, 9  # a fold's loss of rows matters most when they are few
FEW_ROWS, FEW_GROUPS = 200, 30
FEWEST_TELLING_ROWS = 50  # in a test part, by their share of the loss: 7% of chance in an RMSE
SLIGHT_ERROR = 1e-3  # of the baseline's loss
WORSE_REFIT = 1.5  # times the tested model's loss, on rows that only the refit has seen

# Cross-validation
FOLDS, TEXTBOOK_FOLDS = 5, 10  # paths make the textbook methods' folds nearly free
VALIDATION_ROWS = 6000  # enough to rank candidates whose errors go together
TEXTBOOK_VALIDATION_ROWS = 18_000  # for neighbours and kernels; formulas test every row
MOST_LEFT_OUT = 2000  # rows or groups under --folds loo, each of which costs a fit
MOST_LEFT_OUT_OF_A_SEARCH = 300  # where each costs a fit of every family, in every outer fold
FEWEST_LATER_FOLDS = 3  # no one stretch of time is typical

MOST_VALIDATION_ROWS = 30_000  # where a few rows carry the loss, and so most tell little

# The choice
FEW_ROWS_SHARE, HEAVY_SHARE = 0.01, 1 / 3  # a tail is heavy if so few carry so much of the variance
TEMPERING = 0.1  # of the mean: among smaller targets, errors of one size all count alike
LEAST_MEAN = 0.01  # of the mean, for a prediction under a deviance, which is infinite at zero
USUAL_LOSS = 4  # times the median of the best constant's
RANKING_SPREADS = 2.5  # by which a rank correlation must exceed chance, to show skill
LEAST_GAIN, LEAST_SHARE_OF_SKILL = 0.005, 0.1  # the less of which is not worth a formula's loss
EXACT_TIE = 1e-9  # rounding
NOISE_FLOOR = 1e-20  # of the targets' variance: smaller errors are all rounding
OPAQUE_MARGIN = 0.25  # of the margin, for a model that is no easier to read than a blend
LEAST_SHARE = 0.05  # in a blend: less costs a whole member's prediction time for nothing
TREND_MARGIN = 0.05  # a trend that is carried into the future must clearly pay for its risk
CALENDAR_SHARE = 0.9  # of rows where a column equals a date's part: time zones shift a few
ONE_YEAR_SHARE = 0.99  # of rows in one year, above which its months never come round again

# Beyond the data
CLEAR_EFFECT = 3.0  # standard errors, below which a slope is not followed out of its column's range
EXACT_FIT = 1e-8  # of the baseline's loss: such a formula is the law itself, and holds anywhere
# The same by degree. With more error it may only mimic a curve, and swing as soon as the rows end.
LAWFUL = {2: 1.0, 3: 1e-3}

# Series
FEWEST_TIMES = 8  # below which a level's drift cannot be told from noise, and then tested
LARGE_SERIES = 50_000  # rows, above which each fit's cost counts
MOST_REPEATED_SHARE = 0.7  # of a large table's rows: with more ties in time it holds events
HORIZON_SHARE = 0.1  # of the times, that are forecast from each cut-off
# The furthest that people usually look ahead, in days, by the longest step that it is for.
HORIZONS = {0.9: 31, 4: 92, 27: 183, 200: 731}
CUT_OFFS, CUT_OFFS_OF_LARGE = 5, 3  # each costs a fit
SEARCHED_AFRESH = 500  # rows, below which a whole search at each cut-off is quick
STALE_GROWTH = 1.3  # times the rows, after which a search no longer speaks for a later cut-off
SEARCHED_ROWS, SEARCHED_SERIES = 120_000, 30  # of a larger panel, to choose its model on
BARE_SERIES_GAIN = 0.25  # of the loss. A blend gains less than this on a few cut-offs by chance.

# The candidates
MOST_POLYNOMIAL_COLUMNS, ROWS_FOR_A_COLUMN = 60, 6  # beyond these, ridge has all that it can bear
FEWEST_LASSO_COLUMNS = 15  # among fewer, a choice of columns gains too little over ridge
MOST_FLEXIBLE_COLUMNS = 600  # whose additive fit takes the cube of its terms
FEWEST_FLEXIBLE_ROWS = 12  # below which a line is all that can be told
FEWEST_RATINGS = 1500  # below which a trial of factors would mostly find chance
LEAST_TASTES = 0.003  # of the squared error, which factors must save in that trial


def chance_margin(rows: int) -> float:
    """The share of the mean loss that a richer model gains by chance alone: a few rows' worth."""
    return min(9 / rows, 0.3)


def polynomial_limits(rows: int, *, alone: bool) -> tuple[float, int]:
    """The most terms and the highest degree. Flexible families follow a steep curve more safely."""
    return (min(rows / 2, 400), 10) if alone else (min(rows / 3, 130), 5)


def _is_wide(data: Dataset) -> bool:
    return len(data.slots.numbers) > MOST_FLEXIBLE_COLUMNS


def _has_many_columns(data: Dataset) -> bool:
    return len(data.slots.numbers) >= max(FEWEST_LASSO_COLUMNS, len(data) / ROWS_FOR_A_COLUMN)


def bears_curves(data: Dataset) -> bool:
    return not _is_wide(data) and len(data) >= FEWEST_FLEXIBLE_ROWS and data.y.var() > 0


def _has_distance(data: Dataset) -> bool:
    return bears_curves(data) and bool(data.slots.numbers or data.slots.coded("dense"))


def _bears_polynomials(data: Dataset) -> bool:
    return (
        0 < len(data.slots.numbers) <= min(len(data) / ROWS_FOR_A_COLUMN, MOST_POLYNOMIAL_COLUMNS)
    )


def _is_series(data: Dataset) -> bool:
    return data.slots.timeline is not None


def _has_season(data: Dataset) -> bool:
    timeline = data.slots.timeline
    return timeline is not None and bool(season_of(timeline, data.rows))


def _is_large_panel(data: Dataset) -> bool:
    """There, a family that knows nothing of series costs much and does not win."""
    timeline = data.slots.timeline
    if timeline is None or len(data) <= 2 * LARGE_SERIES:
        return False
    return bool(timeline.keys) and len(data) > FEWEST_TIMES * len(timeline.series)


def is_bare_series(data: Dataset) -> bool:
    """Whether it has no column but its time and keys, and so nothing to learn a distance in."""
    slots, timeline = data.slots, data.slots.timeline
    if timeline is None or slots.texts:
        return False
    names = [*slots.numbers, *slots.categories]
    own = {names[slot].removesuffix(" (days)") for slot in (*timeline.slots, *timeline.keys)}
    return all(name in own or name.rpartition(" (")[0] in own for name in names)


def shows_tastes(blocks: Blocks, loss: Loss) -> bool:
    """A short trial of factors costs a small part of their cross-validation."""
    data = blocks.sample
    if len(data) < FEWEST_RATINGS or len(categories(data)) < 2 or not bears_curves(data):
        return False
    return max(Pairing.of(blocks, loss).worths(), default=0) > LEAST_TASTES


# A family that is not listed suits every table.
_SUITS: dict[str, Callable[[Dataset], bool]] = {
    "polynomial": _bears_polynomials,
    "lasso": _has_many_columns,
    "knn": _is_wide,
    "additive": bears_curves,
    "gaussian-process": _has_distance,
    "kriging": _has_distance,
    "last value": _is_series,
    "last season": _has_season,
    "structural": _is_series,
    **dict.fromkeys(["spline", "radial", "kernel"], lambda _: False),  # the flexible do better
}


def rules(data: Dataset) -> list[Family]:
    """Those that a forecast is compared with, whatever models were asked for."""
    every = (own for own in FAMILIES.values() if isinstance(own, Forecaster) and own.is_rule)
    return [own for own in every if _SUITS.get(own.name, _is_series)(data)]


def candidates(data: Dataset, loss: Loss, *, is_sample: bool) -> list[Family]:
    """Of the automatic search. A sample would sell factors short, so they are tried after it."""
    suits = _SUITS | {"factors": lambda own: not is_sample and shows_tastes(InMemory(own), loss)}
    if _is_large_panel(data) or is_bare_series(data):
        suits |= dict.fromkeys(["gaussian-process", "kriging", "factors"], lambda _: False)
    return [own for name, own in FAMILIES.items() if name not in suits or suits[name](data)]
