"""Tables with a time: finding their series, forecasting them, and testing that honestly."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit.auto import training
from foldfit.auto.options import Options
from foldfit.auto.preparing import prepare_table
from foldfit.families.history import hidden_periods
from foldfit.tables.sources import Source

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
START, WEEK = np.datetime64("2021-01-04"), np.array([0, 0.1, 0.1, 0.2, 0.5, 0.7, -0.4])


def shops(days=100, count=3, seed=0):
    """`mean` is the truth: a level for each shop, times a weekly pattern and an offer's effect."""
    random = np.random.default_rng(seed)
    shop, day = np.divmod(np.arange(count * days), days)
    offer = random.uniform(size=len(day)) < 0.2
    mean = 50 * (1 + shop % 5) * np.exp(WEEK[day % 7] + 0.3 * offer + day / 1000)
    columns = {"shop": np.char.add("s", shop.astype(str)), "day": START + day, "offer": offer}
    sold = mean * np.exp(random.normal(0, 0.05, len(day)))
    return pl.DataFrame(columns | {"sold": sold, "mean": mean})


def cut(data, days):
    later = pl.col("day") > pl.col("day").max() - pl.duration(days=days)
    return data.filter(~later).drop("mean"), data.filter(later)


def fit(data, model="structural", **options):
    return foldfit.fit(data, "sold", **{"time": "day", "models": [model]} | options)


def off_by(model, later):
    return np.abs(model.predict(later.drop("sold")) / later["mean"].to_numpy() - 1).mean()


def prepared(columns, time="day"):
    data, options = pl.DataFrame(columns), Options.of("y", {"time": time})
    if "y" not in data.columns:
        data = data.with_columns(y=np.random.default_rng(0).normal(size=len(data)))
    return prepare_table(Source(data, options.reading), options)


def notes(columns, time="day"):
    return " | ".join(prepared(columns, time).summary["notes"])


@pytest.fixture(scope="module")
def model():
    return foldfit.fit(cut(shops(), 9)[0], "sold", time="day")


ROW = np.arange(1200)
NOISE = np.random.default_rng(1).integers(0, 40, 1200)
LAYOUTS = {
    "12 series by 'shop', in steps of 1 week": {"day": START + ROW // 12 * 7, "shop": ROW % 12},
    "12 series by 'a' and 'b'": {"day": START + ROW // 12, "a": ROW % 3, "b": ROW % 4},
    # Neither a region that groups the shops, nor a number that happens to differ, is a key.
    "12 series by 'shop', in": {
        "day": START + ROW // 12,
        "region": np.char.add("r", (ROW % 3).astype(str)),
        "staff": NOISE,
        "shop": ROW % 12,
    },
    "one series, in steps of 1 hour of 'day' and 'hr'": {"day": START + ROW // 24, "hr": ROW % 24},
    "4 series by 'shop', in steps of 1 day of 'day'": {
        "day": START + ROW // 4,
        "shop": ROW % 4,
        "hour of peak": NOISE % 24,
    },
    "one series, in steps of 1 month of 'day' and 'month'": {
        "day": 1900 + ROW // 12,
        "month": 1 + ROW % 12,
    },
    "2 series by 'shop', in steps of 1 day of 'day' | rows that repeat a time in their series": {
        "day": START + ROW // 6,
        "shop": np.array(["a", "b"])[ROW % 2],
    },
    "16 series by 'a' and 'b' and 'c' and 'd',": {"day": START + ROW // 16}
    | {name: np.char.add(name, (ROW >> n & 1).astype(str)) for n, name in enumerate("abcd")},
    "4 series by 'tenor'": {"day": START + ROW // 4, "tenor": ROW % 4 / 4},
    "2 series by 'shop'": {
        "day": START + np.append(ROW, ROW[-10:]),
        "shop": [*"a" * 1200, *"b" * 10],
    },
    "30 minutes of 'day' and 'time'": {
        "day": START + ROW // 48,
        "time": ROW % 48 * 50 - ROW % 2 * 20,
    },
    "1 hour of 'day' and 'start'": {
        "day": START + ROW // 24,
        "start": [f"{n % 24}:00" for n in ROW],
    },
    "one series, in steps of 1 month of 'day'": {"day": (1900 + ROW // 12) * 100 + ROW % 12 + 1},
    "times missing within a series: 10.": {"day": START + ROW + 10 * (ROW > 600)},
    "steps of 5 seconds": {"day": START.astype("datetime64[ms]") + 5000 * ROW},
    "uneven": {"day": np.cumsum(NOISE + 0.37)},
    "only 6 different times: too little history": {"day": START + ROW // 200, "x": NOISE},
}


@pytest.mark.parametrize("expected", LAYOUTS)
def test_the_series_and_their_step_are_found(expected):
    assert expected in notes(LAYOUTS[expected])


def test_many_events_at_each_time_are_no_series(rng):
    day, route = rng.integers(0, [[3000], [150]], (2, 60_000))
    assert prepared({"day": START + day, "route": route}).schema.timeline is None


def test_seasons_of_an_unknown_unit_are_found_but_not_imagined(rng):
    def periods(y):
        read = prepared({"day": np.arange(len(y)), "y": y})
        return hidden_periods(read.schema.timeline, read.data.rows)

    noise = rng.normal(size=600)
    assert periods(np.resize(WEEK, 600) + noise / 10) == [7]
    assert periods(5 * np.sin(np.arange(600) * np.pi / 6) + noise)[0] == 12
    assert periods(noise) == periods(noise.cumsum()) == periods(np.arange(600.0)) == []


def test_it_beats_both_rules_and_says_how_it_was_tested(model):
    summary = model.summary
    forecast, rules = summary["forecast"], ["last value", "last season"]
    assert {*rules} < {line["model"] for line in summary["leaderboard"]}
    assert all(summary["test"]["rmse"] < 0.6 * forecast["baselines"][n]["rmse"] for n in rules)
    assert (forecast["horizon"], forecast["cut_offs"][-1]) == ("9 days", "2021-03-26")
    assert len(forecast["cut_offs"]) == 5
    assert sum(line["rows"] for line in forecast["by_distance"]) == summary["test"]["rows"]
    assert off_by(model, cut(shops(), 9)[1]) < 0.03


def test_a_date_is_extrapolated_only_beyond_the_tested_horizon(model):
    rows = pl.DataFrame({"day": START + 90 + np.array([1, 9, 10, 300])})
    rows = rows.with_columns(shop=pl.lit("s1"), offer=False)
    with pytest.warns(foldfit.FoldfitWarning, match="further ahead than the forecasts were tested"):
        assert model.extrapolated(rows).tolist() == [False, False, True, True]


def test_a_new_series_gets_the_shared_pattern_and_a_warning(model):
    rows = [{"shop": "new", "day": date(2021, 4, day), "offer": False} for day in range(5, 12)]
    with pytest.warns(foldfit.FoldfitWarning, match="series that training did not have.*shop new"):
        found = model.predict(rows)
    np.testing.assert_allclose(np.log(found / found[0]), WEEK, atol=0.08)
    assert 50 < found[0] < 170


def test_it_is_saved_shown_and_drawn(model, run):
    later = cut(shops(), 9)[1]
    model.save("m")
    np.testing.assert_array_equal(foldfit.load("m").predict(later), model.predict(later))
    assert model.predict(later.row(0, named=True)) == pytest.approx(model.predict(later)[0])
    shown = " ".join(run("show", "m").stdout.split())
    assert "less error than the same time one season earlier" in shown
    assert "Tested up to 9 days ahead" in shown


def test_the_report_draws_the_total_and_some_series_and_keeps_names_as_text():
    data = shops(60).drop("mean", "offer").with_columns(pl.col("shop") + "<b>$x^$")
    model = fit(data, "last season")
    page, total = model._page(), model._fitted.pictures["forecasts"][0]
    assert "Total of all 3 series" in page
    assert "shop s1&lt;b&gt;" in page
    assert "<b>" not in page
    assert total["forecast"][0][0] == total["history"][0][-1] + 1
    assert total["forecast"][1] == pytest.approx(total["history"][1][-7:-1])


def test_the_rules_are_what_their_names_say():
    past, later = cut(shops(60), 14)
    for name, back in ("last value", 1), ("last season", 7):
        copied = np.tile(past["sold"].to_numpy().reshape(3, -1)[:, -back:], 14 // back)
        np.testing.assert_allclose(fit(past, name).predict(later), copied.ravel())


@pytest.mark.parametrize(("count", "models"), [(3, None), (6, ["structural"])])
def test_nothing_after_a_cut_off_reaches_its_fit(count, models, monkeypatch):
    """Whatever happens after the third cut-off, the first three forecasts stay the same."""
    found, data = [], shops(100 if models else 50, count).drop("mean")
    conclude = training.conclude
    monkeypatch.setattr(training, "conclude", lambda *a: found.append(a[1]) or conclude(*a))

    def forecasts(table):
        foldfit.fit(table, "sold", time="day", models=models)
        tested = found[-1]
        early = np.flatnonzero(tested.origins <= (third := np.unique(tested.origins)[2]))
        early = early[np.argsort(tested.data.places[early])]
        return third, [own[early] for own in (tested.predictions, *tested.rules.values())]

    third, before = forecasts(data)
    later = pl.col("day").cast(pl.Int64) > third
    changed = pl.when(later).then(9 * pl.col("sold").reverse()).otherwise("sold")
    np.testing.assert_allclose(forecasts(data.with_columns(sold=changed))[1], before, rtol=1e-9)


def test_gaps_late_starts_and_a_change_of_level(rng):
    step = 1 + ((pl.col("shop") == "s0") & (pl.col("day") > date(2021, 3, 20))).cast(pl.Int8)
    data = shops(120).with_columns(pl.col("sold", "mean") * step)
    past, later = cut(data, 7)
    late = (pl.col("shop") != "s2") | (pl.col("day") > date(2021, 4, 10))
    assert off_by(fit(past.filter(late, rng.uniform(size=len(past)) < 0.7)), later) < 0.07


def test_one_holiday_week_comes_round_again(rng):
    day = np.tile(START + 7 * np.arange(156), 2)
    week = pl.Series(day).dt.ordinal_day().is_between(352, 358).to_numpy()
    mean = np.repeat([100, 300], 156) * (1 + week)
    data = {"shop": np.repeat(["a", "b"], 156), "day": day, "mean": mean}
    past, later = cut(pl.DataFrame(data | {"sold": mean * rng.normal(1, 0.02, 312)}), 60)
    found = fit(past).predict(later).reshape(2, -1)
    assert (found.argmax(axis=1) == later["mean"].arg_max() % 9).all()
    assert found[1].max() > 480


def test_a_random_walk_gets_no_curve_but_a_parabola_does():
    def chosen(y):
        data = pl.DataFrame({"day": START + np.arange(150), "sold": y})
        return foldfit.fit(data, "sold", time="day").summary["chosen"]

    steps = np.random.default_rng(4).normal(size=150)
    assert chosen(steps.cumsum()) in ("structural", "last value", "last season")
    assert chosen(np.arange(150) ** 2 / 50 + steps) == "polynomial"


def test_intervals_widen_with_distance_and_hold_on_growing_series():
    inside = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        y = 100 * np.exp(random.normal(0.01, 0.02, 132).cumsum() + random.normal(0, 0.03, 132))
        data = pl.DataFrame({"day": np.arange(132), "sold": y})
        lower, upper = fit(data[:120]).predict_interval(data[120:])
        assert (np.diff(upper - lower) > 0).all()
        inside.append((lower <= y[120:]) & (y[120:] <= upper))
    assert np.mean(inside) >= 0.88


@pytest.mark.parametrize(
    "loss", ["absolute", "huber", "percent", "poisson", "gamma", "quantile:0.9"]
)
def test_every_loss(loss):
    past, later = cut(shops(70), 7)
    model = fit(past, loss=loss)
    assert off_by(model, later) < (0.15 if "0.9" in loss else 0.05)
    assert (model.predict(later) > later["mean"].to_numpy()).mean() > 0.9 or "0.9" not in loss


def test_weights_exposure_text_and_a_test_file(rng):
    hours, wrong = rng.uniform(2, 12, 210), rng.uniform(size=210) < 0.1
    data = shops(70).with_columns(
        pl.col("sold") * hours * (1 + wrong),
        pl.col("mean") * hours,
        hours=hours,
        weight=np.where(wrong, 1e-4, 1),
        remark=np.char.add("a fine day number ", np.arange(210).astype(str)),
    )
    past, later = cut(data, 7)
    model = fit(past, exposure="hours", weights="weight", text=["remark"], test=later)
    assert off_by(model, later) < 0.05
    assert model.summary["forecast"]["cut_offs"] == ["2021-03-07"]
    assert model.summary["test"]["rmse"] == pytest.approx(model.score(later)["rmse"])


def test_rare_counts_are_forecast_at_their_mean(rng):
    data = shops(150, 6).with_columns(pl.col("mean") / 400)
    past = data.with_columns(sold=rng.poisson(data["mean"])).drop("mean")
    found = fit(past, target_transform="sqrt").predict(past)
    assert found.min() >= 0
    assert found.mean() == pytest.approx(past["sold"].mean(), rel=0.1)


def test_a_streamed_table_is_forecast_from_every_row(tmp_path):
    past, later = cut(shops(100, 500), 7)
    past.write_csv(tmp_path / "t.csv")
    model = fit(tmp_path / "t.csv", "last season", memory="1MB")
    assert any("streamed" in note for note in model.summary["notes"])
    copied = past["sold"].to_numpy().reshape(500, -1)[:, -7:]
    np.testing.assert_allclose(model.predict(later), copied.ravel())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"day": pl.col("shop")}, {}, "--time"),
        ({"day": pl.when("offer").then("day")}, {}, "is blank in"),
        ({"day": pl.col("day").dt.month()}, {}, "only 2 different times"),
        ({}, {"time": None}, "needs a series: give --time"),
        (
            {"day": pl.col("day").rank("dense") + 1900},
            {"models": ["last season"]},
            "needs a season",
        ),
    ],
)
def test_what_cannot_be_forecast_is_refused(change, options, message):
    with pytest.raises(foldfit.InputError, match=message):
        fit(shops(40).drop("mean").with_columns(**change), **options)


def stores(rng, months=60):
    month, store = np.divmod(np.arange(4 * months), 4)
    y = 100.0 * (1 + store) + rng.normal(size=(months, 4)).cumsum(axis=0).ravel()
    return pl.DataFrame({"price": 10 + 3 * store, "store": store + 1, "t": month, "y": y})


def test_a_price_that_never_changed_is_not_taken_for_the_series(rng):
    summary = foldfit.fit(stores(rng), "y", time="t", models=["last value"]).summary
    assert "4 series by 'store'" in str(summary["notes"])
    assert "'store' alone gives" not in str(summary["warnings"])


def test_a_stopped_series_is_flagged_and_a_late_one_spoils_no_test(rng):
    t, store = pl.col("t"), pl.col("store")
    data = stores(rng).drop("price").filter((store != 1) | (t < 15), (store != 4) | (t > 44))
    model, new = (
        foldfit.fit(data, "y", time="t", models=["last value"]),
        {"store": [1, 2], "t": [60, 60]},
    )
    stopped, live = np.ptp(model.predict_interval(new), axis=0)
    assert model.extrapolated(new).tolist() == [True, False]
    assert stopped > 2 * live
    assert model.summary["test"]["rmse"] < 4


def test_a_mistyped_time_is_named_but_a_long_pause_is_not(rng):
    data, t = stores(rng).filter(store=1).select("t", "y"), pl.col("t")
    with pytest.raises(foldfit.InputError, match=r"time 3000 .* end at 59"):
        foldfit.fit(data.with_columns(t.replace(30, 3000)), "y", time="t")
    paused = data.with_columns(t + 500 * (t > 49))
    assert foldfit.fit(paused, "y", time="t", models=["last value"]).summary["forecast"]


def test_a_placeholder_date_long_ago_spoils_nothing():
    past, later = cut(shops(70), 7)
    stray = past.head(1).with_columns(day=date(1900, 1, 1))
    assert off_by(fit(pl.concat([stray, past])), later) < 0.04


def test_five_times_are_enough(rng):
    assert foldfit.fit(stores(rng, 5), "y", time="t").summary["test"]["rmse"] < 20


@pytest.mark.parametrize("method", ["structural", "additive"])
def test_a_new_numbered_series_of_rare_counts_gets_their_mean(method, rng):
    shop, day = np.divmod(np.arange(12 * 60), 60)
    mean = np.where(shop < 3, 1.0, 0.03)
    past = pl.DataFrame({"shop": shop, "day": START + day, "sold": rng.poisson(mean)})
    model = fit(past, method, loss="poisson")
    found = model.predict({"shop": [99] * 7, "day": START + 60 + np.arange(7)})
    assert found.mean() == pytest.approx(mean.mean(), rel=0.3)
    assert model.summary["columns"]["shop"] == "category"


def test_a_quantity_that_tells_the_series_apart_stays_a_number(rng):
    data = stores(rng).select("t", "y", dose="store")
    assert (
        foldfit.fit(data, "y", time="t", models="additive").summary["columns"]["dose"] == "number"
    )


@pytest.mark.parametrize("power", [0, 1])
def test_the_error_of_a_growing_series_is_that_of_its_next_stretch(power, rng):
    shop, day = np.divmod(np.arange(40 * 110), 110)
    level = np.exp(day / 60) if power else 1 + day / 20
    sold = 100 * level + rng.normal(0, 10, len(day)) * level**power
    data = pl.DataFrame({"shop": shop, "day": START + day, "sold": sold, "mean": level})
    past, later = cut(data, 10)
    model = fit(past, "last value")
    assert model.summary["test"]["rmse"] == pytest.approx(model.score(later)["rmse"], rel=0.15)
    assert ("at its latest level" in str(model.summary["notes"])) == bool(power)


def test_the_last_value_does_not_flatten_a_holiday(data):
    sales = foldfit.read_table(data / "real" / "store_sales.csv")
    past = sales.filter(pl.col("Date") < date(2011, 11, 15))
    later = sales.filter(pl.col("Date").is_between(date(2011, 11, 15), date(2011, 12, 31)))
    test = foldfit.fit(past, "Weekly_Sales", time="Date", test=later).summary["test"]
    assert test["rmse"] < 85_000
