import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import foldfit
from foldfit.selection.metrics import Errors
from foldfit.selection.splits import Layout

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def test_errors_added_in_batches_equal_scikit_learns(rng):
    y, predicted, weights = rng.normal(1e6, 1, 90), rng.normal(1e6, 1, 90), rng.uniform(1, 2, 90)
    errors = Errors()
    for part in (slice(40), slice(40, None)):
        errors.add(y[part], predicted[part], weights[part])
    peers = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    for name, peer in peers.items():
        assert errors.describe("file")[name] == pytest.approx(
            peer(y, predicted, sample_weight=weights)
        )


def test_rows_that_err_together_widen_the_interval(rng):
    groups, widths = np.arange(2000) % 20, []
    for clusters in (None, groups):
        (errors := Errors()).add(np.zeros(2000), np.sin(groups), np.ones(2000), clusters)
        widths.append(np.ptp(errors.describe("file")["rmse_interval"]))
    assert widths[1] > 4 * widths[0]


@given(st.lists(st.integers(0, 30), min_size=2, max_size=200), st.integers(2, 10), st.booleans())
def test_parts_are_never_empty_and_never_divide_a_unit(units, count, in_time):
    units = np.array(units)
    layout = Layout(units.astype(np.uint64), units * 1.0 if in_time else None)
    if count > layout.units:
        with pytest.raises(foldfit.InputError, match="folds need"):
            layout.parts(np.ones(count), 0)
        return
    parts = layout.parts(np.ones(count), 0)
    assert set(parts) == set(range(count))
    assert len(set(zip(units, parts, strict=True))) == layout.units
    assert not in_time or np.all(np.diff(parts[np.argsort(units)]) >= 0)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_where_the_noise_is_low_and_high(rng, level):
    x = rng.uniform(size=26_000)
    y = np.sin(6 * x) + rng.normal(size=len(x)) * (0.1 + (x - 0.3) ** 2)
    data = pl.DataFrame({"x": x, "y": y})
    lower, upper = foldfit.fit(data[:6000], "y").predict_interval(data, level)
    inside = (lower <= y) & (y <= upper)
    assert [inside[x < 0.5].mean(), inside[x > 0.8].mean()] == pytest.approx([level] * 2, abs=0.06)


def test_too_few_rows_for_a_level(rng):
    data = pl.DataFrame({"x": rng.normal(size=20), "y": rng.normal(size=20)})
    with pytest.raises(foldfit.InputError, match="too few rows for a 99% interval: it needs 99"):
        foldfit.fit(data, "y").predict_interval(data, 0.99)


def test_mcycle_is_wider_after_the_impact(data):
    model = foldfit.fit(data / "real" / "mcycle.csv", "accel")
    lower, upper = model.predict_interval({"times": [5, 30]})
    assert (upper - lower)[1] >= 3 * (upper - lower)[0]
