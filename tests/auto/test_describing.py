import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldfit
from foldfit.auto.describing import by_tenth
from foldfit.losses import SQUARED, parse_loss

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def effects_of(model):
    return {shape["column"]: shape for shape in model._fitted.pictures["effects"]}


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e6, 1), (0, 1e-15)])
def test_rounding_error_is_no_importance_but_a_slight_effect_is(rng, offset, unit):
    big, slight, idle = rng.normal(size=(3, 100))
    y = offset + unit * (big + 1e-5 * slight)
    data = pl.DataFrame({"big": big, "slight": slight, "idle": idle, "y": y})
    model = foldfit.fit(data, "y", degree=1, alpha=0)
    assert model.summary["importance"]["idle"] == 0
    assert model.summary["importance"]["slight"] / unit == pytest.approx(1e-5, rel=0.4)
    assert list(effects_of(model)) == ["big", "slight"]


def test_columns_that_seldom_vary_keep_their_importance(rng):
    flags = np.zeros((3000, 40))
    flags[np.arange(240), np.arange(240) % 40] = 1
    data = pl.DataFrame(flags).with_columns(y=100 * flags.sum(axis=1) + rng.normal(size=3000))
    sizes = list(foldfit.fit(data, "y", degree=1, alpha=0).summary["importance"].values())
    assert min(sizes) == pytest.approx(100 * flags[:, 0].std(), rel=0.05)


def test_a_date_shows_its_largest_cycle_and_a_label_its_own_effects(rng):
    days, shop = rng.integers(1000, size=1500), rng.integers(40, size=1500)
    of_shop = rng.normal(size=40)
    y = 5.0 * ((days + 3) % 7 == 5) + of_shop[shop] + rng.normal(0, 0.1, 1500)
    data = pl.DataFrame({"day": days.astype("datetime64[D]"), "shop": shop, "y": y})
    shapes = effects_of(foldfit.fit(data, "y", models=["additive"]))
    week, shops = shapes["day (weekday)"], shapes["shop"]
    assert week["values"][np.argmax(week["mean"])] == "Sat"
    assert np.std(shops["mean"] - of_shop[np.array(shops["values"], int)]) < 0.1


def test_an_effect_names_the_columns_that_move_with_its_own(rng):
    length, noise, age = rng.normal(size=(3, 200))
    width = length + 0.2 * noise
    data = pl.DataFrame({"length": length, "width": width, "age": age, "y": length + width + age})
    shapes = effects_of(foldfit.fit(data, "y", degree=1))
    assert "'width'" in shapes["length"]["note"]
    assert not shapes["age"]["note"]


def test_effects_with_an_exposure_are_rates(rng):
    kind, years = rng.integers(2, size=1000), rng.uniform(5, 20, 1000)
    counts = rng.poisson(years * (1 + kind))
    data = pl.DataFrame({"kind": np.array(["a", "b"])[kind], "years": years, "y": counts})
    shapes = effects_of(foldfit.fit(data, "y", loss="poisson", exposure="years", degree=1))
    assert list(shapes) == ["kind"]
    assert sorted(shapes["kind"]["mean"]) == pytest.approx([1, 2], rel=0.05)


def test_tenths_are_the_means_of_sorted_rows(rng):
    y, predictions = rng.normal(size=(2, 200))
    found, order = by_tenth(y, predictions, np.ones(200), None, SQUARED), np.argsort(predictions)
    assert found["actual"] == pytest.approx(y[order].reshape(10, -1).mean(axis=1))
    assert found["predicted"] == pytest.approx(predictions[order].reshape(10, -1).mean(axis=1))


@given(st.integers(0, 1000), st.sampled_from(["squared", "poisson", "quantile:0.8", "percent"]))
def test_in_a_tenth_a_weight_or_an_exposure_counts_as_repeated_rows(seed, name):
    rng, loss = np.random.default_rng(seed), parse_loss(name)
    (y, predictions), counts = rng.uniform(1, 9, (2, 80)), rng.integers(1, 5, 80)
    repeated = y.repeat(counts), predictions.repeat(counts), np.ones(counts.sum())
    expected = by_tenth(*repeated, None, loss)
    found = [by_tenth(y, predictions, 1.0 * counts, None, loss)]
    if name != "percent":
        found.append(by_tenth(y * counts, predictions * counts, np.ones(80), 1.0 * counts, loss))
    for own in found:
        assert own["actual"] == pytest.approx(expected["actual"])


def test_a_true_quantile_agrees_in_every_tenth_and_equal_rates_stay_together(rng):
    middles, ones = rng.normal(0, 10, 20_000), np.ones(20_000)
    y = middles + rng.normal(size=20_000)
    found = by_tenth(y, middles + 1.2816, ones, None, parse_loss("quantile:0.9"))
    assert found["actual"] == pytest.approx(found["predicted"], abs=0.15)
    years = rng.uniform(size=20_000)
    assert len(by_tenth(y, 0.3 * years, ones, years, SQUARED)["actual"]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_an_effect_is_at_the_level_of_the_whole_table(seed):
    random = np.random.default_rng(seed)
    table = pl.DataFrame({"a": random.normal(size=500), "kind": [*"pq"] * 250})
    table = table.with_columns(y=10 * pl.col("a") + (pl.col("kind") == "p"))
    shapes = foldfit.fit(table, "y", alpha=0)._fitted.pictures["effects"]
    assert np.mean(shapes[1]["mean"]) == pytest.approx(table["y"].mean(), abs=0.3)
