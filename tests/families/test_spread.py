import polars as pl
import pytest

import foldfit

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def test_a_far_cell_does_not_blow_up_the_size_of_the_errors(rng):
    """The noise grows with `volts`, which one row has in another sense altogether."""
    volts, age = rng.uniform(6, 12, 1500), rng.uniform(0, 10, 1500)
    y = 100 - 5 * age + (volts - 5) * rng.normal(size=1500)
    volts[0], y[0] = 700, 2000
    table = pl.DataFrame({"volts": volts, "age": age, "y": y})
    model = foldfit.fit(table, "y", models=["additive"], loss="quantile:0.8")
    lower, upper = model.predict_interval({"volts": [12.0, 600], "age": [5.0, 5]})
    assert (upper - lower)[1] / model.predict({"volts": 600.0, "age": 5.0})[0] < 3


def test_a_rare_flag_still_widens_its_intervals(rng):
    flag, a = (rng.random(3000) < 0.03).astype(float), rng.normal(size=3000)
    y = 50 + a + 5 * flag + (1 + 7 * flag) * rng.normal(size=3000)
    model = foldfit.fit({"flag": flag, "a": a, "y": y}, "y", alpha=0)
    lower, upper = model.predict_interval({"flag": [0.0, 1.0], "a": [0.0, 0.0]})
    assert (upper - lower)[1] > 2 * (upper - lower)[0]
