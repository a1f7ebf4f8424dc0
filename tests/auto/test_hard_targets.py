"""Tables on which a plain search gives a wrong answer without a word."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import foldfit
from foldfit.auto import contest

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def warned(model, words):
    return any(words in warning for warning in model.summary["warnings"])


def covered(model, new):
    (lower, upper), y = model.predict_interval(new), new["y"].to_numpy()
    return (lower <= y) & (y <= upper)


def rmse(model, data):
    return model.score(data)["rmse"]


def listings(rng, rows):
    a, b = rng.normal(size=(2, rows))
    mean = np.exp(8 + 1.2 * a + 0.4 * np.abs(b))
    y = mean * rng.lognormal(-0.32, 0.8, rows)
    return pl.DataFrame({"a": a, "b": b, "y": y}), mean


def test_a_heavy_tail_is_tested_on_every_row_and_cheap_things_stay_cheap(rng):
    (data, _), (new, mean) = listings(rng, 2500), listings(rng, 2000)
    models = [foldfit.fit(data, "y", seed=seed) for seed in range(2)]
    tests = [model.summary["test"] for model in models]
    assert [(test["method"], test["rows"]) for test in tests] == [("nested", 2500)] * 2
    assert tests[0]["rmse"] == pytest.approx(tests[1]["rmse"], rel=0.15)
    assert not any(line.split(":")[0].endswith("mean") for line in models[0].summary["description"])
    cheap = mean < np.quantile(mean, 0.2)
    assert np.median(models[0].predict(new)[cheap] / mean[cheap]) == pytest.approx(1, abs=0.2)


def test_an_ordinary_target_is_judged_by_squared_error_on_one_part(rng):
    x = rng.normal(size=2500)
    summary = foldfit.fit({"x": x, "y": np.exp(x / 3) + rng.normal(size=2500) / 9}, "y").summary
    assert (summary["chosen_by"], summary["test"]["method"]) == ("squared", "holdout")


def test_rare_costs_are_told_apart(rng):
    x, kind = rng.normal(size=(2, 8000))
    risk = 0.06 * np.exp(0.5 * x)
    y = (rng.random(8000) < risk) * rng.lognormal(7, 1.3, 8000)
    model = foldfit.fit(data := pl.DataFrame({"x": x, "kind": kind > 0, "y": y}), "y")
    predictions = model.predict(data)
    assert not warned(model, "no skill")
    assert predictions.min() >= 0
    assert predictions[x > 1].mean() > 2.5 * predictions[x < -1].mean()
    assert predictions.mean() == pytest.approx(y.mean(), rel=0.15)


def test_a_refit_that_goes_wrong_is_not_saved(rng, monkeypatch):
    x, build = rng.normal(size=2500), contest.Contest.build

    def spoiled(self, schema, versions, *rest):
        wrong = versions[-1].less(build(self, schema, versions[:1])[0].node)
        return build(self, schema, [*versions[:-1], wrong], *rest)

    monkeypatch.setattr(contest.Contest, "build", spoiled)
    model = foldfit.fit(data := {"x": x, "y": 3 * x + rng.normal(size=2500)}, "y")
    assert warned(model, "The tested model is saved instead")
    assert rmse(model, data) == pytest.approx(model.summary["test"]["rmse"], rel=0.1)


@pytest.mark.parametrize(
    ("shape", "low", "high"),
    [
        (lambda z: np.maximum(z - 0.6, 0) ** 1.5, 0, np.inf),
        (lambda z: np.minimum(80 + 15 * z, 100), -np.inf, 100),
        (lambda z: np.clip(np.round(3.6 + z), 1, 5), 1, 5),
    ],
)
def test_bounds_are_respected(rng, shape, low, high):
    x = rng.normal(size=(6000, 3))
    y = shape(x.sum(axis=1) * 0.8 + rng.normal(0, 0.6, 6000))
    data = pl.DataFrame(x).with_columns(y=y)
    model = foldfit.fit(data[:600], "y")
    new = pl.concat([data[600:], data[:100].with_columns(pl.all() * 3)])
    (lower, upper), predictions = model.predict_interval(new), model.predict(new)
    assert np.all(
        (low <= lower) & (lower <= predictions) & (predictions <= upper) & (upper <= high)
    )
    assert covered(model, new)[:-100].mean() > 0.87
    textbook = foldfit.fit(data[:600], "y", models=["linear"]).predict(new)
    assert textbook.min() < low or textbook.max() > high


@pytest.mark.parametrize(
    ("x", "y", "asked", "expected"),
    [
        (np.linspace(0, 2000, 60), lambda x: 20 - x / 150, 4500, -10),  # positive by chance
        (np.repeat([1.0, 2, 3, 4], 10), lambda x: 10 * x, 6, 60),  # no scale, but a design
    ],
)
def test_what_is_no_bound_does_not_stop_a_line(rng, x, y, asked, expected):
    noise = rng.normal(0, 0.1, len(x)) * (expected < 0)
    model = foldfit.fit({"x": x, "y": y(x) + noise}, "y")
    assert model.predict({"x": asked}) == pytest.approx([expected], abs=0.5)


def test_intervals_are_lopsided_where_the_errors_are(rng):
    x = rng.uniform(size=3000)
    model = foldfit.fit({"x": x, "y": 3 * x + rng.exponential(size=3000) - 5}, "y")
    (lower,), (upper,) = model.predict_interval({"x": 0.5})
    assert [lower + 3.5, upper + 3.5] == pytest.approx([0.05, 3.0], abs=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_a_decay_does_not_swing_between_or_after_its_times(seed):
    rng, times = (
        np.random.default_rng(seed),
        np.tile([0.25, 0.5, 0.75, 1, 1.25, 2, 3, 4, 5, 6, 8], 6),
    )
    y = (2.8 * np.exp(-2.4 * times) + 0.5 * np.exp(-0.3 * times) + 0.03) * rng.lognormal(0, 0.2, 66)
    predictions = foldfit.fit({"time": times, "y": y}, "y").predict({"time": [7, 8.5]})
    assert predictions == pytest.approx([0.09, 0.07], abs=0.04)


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.4])
def test_a_plateau_holds_just_beyond_the_data(rng, noise):
    x = np.linspace(0, 10, 60)
    model = foldfit.fit({"x": x, "y": 5 / (1 + np.exp(5 - x)) + rng.normal(0, noise, 60)}, "y")
    assert model.predict({"x": 10.8}) == pytest.approx([5], abs=0.25 + noise)


@pytest.mark.parametrize("jitter", [np.arange(200) < 2, np.sin(np.arange(200))])
def test_a_nearly_constant_column_is_not_followed_far(rng, jitter):
    x = rng.uniform(0, 30, 200)
    data = {"x": x, "room": 20 + jitter / 1000, "y": 5 + 4 * x + rng.normal(size=200)}
    model, new = foldfit.fit(data, "y"), {"x": [15, 60], "room": [21, 20]}
    assert model.predict(new) == pytest.approx([65, 245], abs=3)
    assert model.extrapolated(new).all()


def test_a_price_that_steps_up_over_time_keeps_its_effect(rng):
    price = np.repeat([10, 12, 15], 240)
    days, y = np.datetime64("2023-01-01") + np.arange(720), 545 - 20 * price + rng.normal(0, 9, 720)
    model = foldfit.fit({"date": days, "price": price, "y": y}, "y")
    asked = {"date": days[[-1] * 3], "price": [10, 12, 15]}
    assert model.predict(asked) == pytest.approx([345, 305, 245], abs=12)


def test_one_wild_cell_does_not_blind_the_flag(rng):
    km, price = rng.uniform(0, 200_000, 400), rng.normal(size=400)
    model = foldfit.fit({"km": np.append(km[1:], 6_500_000), "y": price - km / 1e5}, "y")
    assert not model.extrapolated({"km": km}).any()
    assert model.extrapolated({"km": 10 * km}).mean() > 0.85


def test_a_long_tail_or_a_rare_flag_is_no_wild_cell(rng):
    data = {"size": rng.lognormal(0, 1, 2000), "rare": np.arange(2000) < 4, "y": rng.random(2000)}
    assert foldfit.fit(data, "y", models=["linear"]).extrapolated(data).sum() <= 1


def test_a_new_blank_or_level_is_doubted(rng):
    x, kind = rng.normal(size=(2, 1300))
    data = pl.DataFrame({"x": x, "kind": np.where(kind > 0, "p", "q"), "other": rng.random(1300)})
    data = data.with_columns(y=5 * x + 8 * (kind > 0) + rng.normal(size=1300) / 4)
    model, new = foldfit.fit(data[:300], "y"), data[300:]
    blank = new.with_columns(x=pl.when(pl.int_range(1000) < 1).then("x"))
    assert model.extrapolated(blank)[1:].all()
    for changed in (blank, new.with_columns(kind=pl.lit("r"))):
        assert covered(model, changed).mean() > 0.85


def test_a_weekend_after_weekdays_is_flagged(rng):
    days = np.datetime64("2024-01-01") + np.arange(200)
    kept = days[np.is_busday(days)]
    model = foldfit.fit({"day": kept, "y": rng.normal(size=len(kept))}, "y")
    assert model.extrapolated({"day": days}).tolist() == (~np.is_busday(days)).tolist()
    with pytest.warns(foldfit.FoldfitWarning, match="extrapolated"):
        model.predict({"day": "2024-01-06"})


def panel(rng, firms, years, rows):
    firm, year = rng.integers(0, firms, rows), rng.integers(0, years, rows)
    effect = rng.normal(size=firms)[firm] + rng.normal(size=years)[year] / 3
    x, z = effect + rng.normal(0, 0.4, rows), rng.normal(size=rows)
    frame = pd.DataFrame({"firm": firm, "year": year, "x": x, "z": z, "size": np.sin(firm)})
    return frame.assign(y=1.5 * effect - 0.6 * x + z / 5 + rng.normal(0, 0.5, rows), w=1 + z**2)


@pytest.mark.parametrize("years", [4, 125])
def test_no_penalty_means_no_shrinkage(rng, years):
    frame = panel(rng, 130, years, 2100)
    model = foldfit.fit(frame, "y", alpha=0, categorical=["firm", "year"], weights="w")
    peer = smf.wls("y ~ x + z + C(firm) + C(year)", frame, weights=frame["w"]).fit()
    for name in "xz":
        assert model.summary["coefficients"][name] == pytest.approx(peer.params[name], rel=1e-9)
        assert model.summary["standard_errors"][name] == pytest.approx(peer.bse[name], rel=1e-8)
    assert model.summary["standard_errors"]["size"] is None
    assert model.predict(frame) == pytest.approx(peer.fittedvalues.to_numpy(), abs=1e-8)


def test_nor_under_a_deviance(rng):
    frame = panel(rng, 125, 3, 2100).drop(columns=["size", "w", "year"])
    frame["y"] = rng.poisson(np.exp(2 + frame["y"] / 2))
    model = foldfit.fit(frame, "y", alpha=0, categorical=["firm"], loss="poisson", folds=2)
    peer = smf.poisson("y ~ x + z + C(firm)", frame).fit(disp=False)
    assert model.summary["coefficients"]["x"] == pytest.approx(peer.params["x"], rel=1e-6)
    assert model.summary["standard_errors"]["x"] == pytest.approx(peer.bse["x"], rel=1e-4)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_standard_errors_are_clustered_by_the_group(rng, loss):
    frame = panel(rng, 110, 3, 900)[["firm", "x", "z", "y"]]
    frame["y"] = rng.poisson(np.exp(frame["y"] / 2))
    errors = foldfit.fit(frame, "y", alpha=0, group="firm", loss=loss).summary["standard_errors"]
    peer = (smf.ols if loss == "squared" else smf.poisson)("y ~ x + z", frame)
    peer = peer.fit(cov_type="cluster", cov_kwds={"groups": frame["firm"]}, disp=False)
    assert list(errors.values()) == pytest.approx(peer.bse.tolist(), rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_slip_in_a_small_table_is_named(seed):
    x = np.repeat([0.0, 2, 4, 6, 8], 3) if seed % 2 else np.linspace(0, 8, 15)
    y = (0.002 + 0.065 * x + np.random.default_rng(seed).normal(0, 0.003, 15)).round(3)
    clean = foldfit.fit({"x": x, "y": y}, "y")
    y[4] *= 10
    model = foldfit.fit({"x": x, "y": y}, "y")
    assert warned(model, "Data row 5 ")
    assert not warned(model, "no skill")
    assert not warned(clean, "slip")


def test_the_end_of_a_steep_curve_is_no_slip(rng):
    x = np.linspace(0, 4, 20)
    assert not warned(foldfit.fit({"x": x, "y": np.exp(x) * rng.normal(1, 0.01, 20)}, "y"), "slip")


@pytest.mark.parametrize("columns", [1, 6])
def test_near_copies_share_a_fold(rng, columns):
    x = rng.normal(size=(3500, columns))
    data = pl.DataFrame(x).with_columns(y=np.sin(2 * x[:, 0]) + rng.normal(size=3500))
    model = foldfit.fit(pl.concat([data[:500], data[:500].with_columns(pl.all().round(4))]), "y")
    new = data[500:]
    assert model.summary["test"]["rmse"] == pytest.approx(rmse(model, new), rel=0.1)
    assert covered(model, new).mean() > 0.86
    assert warned(model, "rows are copies")


@pytest.mark.parametrize("x", [np.linspace(0, 1, 900) ** 3, np.repeat(np.arange(300) / 7, 3)])
def test_a_smooth_curve_or_replicates_are_no_copies(rng, x):
    data = {"x": x, "y": np.sin(x) + rng.normal(0, 1e-6, 900)}
    assert not warned(foldfit.fit(data, "y", models=["linear"]), "copies")


@pytest.mark.parametrize("power", [-0.5, 0.5])
def test_intervals_hold_where_weights_go_with_the_noise(rng, power):
    x, weights = rng.normal(size=9000), rng.choice([1.0, 30.0], 9000, p=[0.7, 0.3])
    data = pl.DataFrame({"x": x, "w": weights, "y": x + rng.normal(size=9000) * weights**power})
    model, new, heavy = foldfit.fit(data[:2500], "y", weights="w"), data[2500:], weights[2500:] > 1
    inside, blind = covered(model, new), covered(model, new.drop("w"))
    assert [inside[heavy].mean(), inside[~heavy].mean()] == pytest.approx([0.9, 0.9], abs=0.03)
    assert min(blind.mean(), np.average(blind, weights=new["w"])) > 0.87


@pytest.mark.parametrize("kind", [pl.Enum, pd.CategoricalDtype])
@pytest.mark.parametrize("options", [{}, {"alpha": 0}])
def test_an_unseen_grade_lies_between_its_neighbours(rng, kind, options):
    grades, rank = ["poor", "fair", "good", "fine", "best"], rng.choice([0, 0, 0, 1, 2, 4], 300)
    cells = np.array(grades)[rank]
    if kind is pl.Enum:
        data = pl.DataFrame({"grade": pl.Series(cells, dtype=kind(grades))})
        data = data.with_columns(y=10.0 * rank + rng.normal(size=300))
    else:
        data = pd.DataFrame({"grade": pd.Series(cells, dtype=kind(grades, ordered=True))})
        data["y"] = 10.0 * rank + rng.normal(size=300)
    model = foldfit.fit(data, "y", **options)
    assert model.predict({"grade": grades}) == pytest.approx([0, 10, 20, 30, 40], abs=1.5)
    assert "grade=fine" not in model.summary.get("coefficients", {})


def test_many_categories_get_effects_rather_than_thousands_of_terms(rng):
    codes, effects = rng.integers(0, 50, (3000, 60)), rng.normal(size=50)
    data = {f"c{n}": np.char.add("level", own.astype(str)) for n, own in enumerate(codes.T)}
    y = effects[codes[:, 0]] + effects[codes[:, 7]] + rng.normal(size=3000)
    summary = foldfit.fit(data | {"y": y}, "y").summary
    assert len(summary.get("coefficients", [])) < 10
    assert summary["test"]["rmse"] < 1.1
    assert set(list(summary["importance"])[:2]) == {"c0", "c7"}


@pytest.mark.parametrize("models", [[], ["linear"]])
@pytest.mark.parametrize("exposure", [None, "years"])
def test_intervals_of_counts_hold_their_zeros_at_every_risk(rng, models, exposure):
    x, years = rng.normal(size=6000), rng.uniform(0.2, 2, 6000)
    y = rng.poisson(np.exp(0.7 * x - 1.5) * (years if exposure else 1))
    data = pl.DataFrame({"x": x, "years": years, "y": y})
    model = foldfit.fit(data[:2500], "y", loss="poisson", exposure=exposure, models=models)
    (lower, upper), y, x = model.predict_interval(data[2500:]), y[2500:], x[2500:]
    inside = (lower <= y) & (y <= upper)
    assert lower.min() == 0
    assert min(inside.mean(), inside[x > 1.3].mean()) > 0.87
    if exposure:
        assert np.ravel(model.predict_interval({"x": 0, "years": 0})).tolist() == [0, 0]
        assert model.extrapolated({"x": [0, 0], "years": [-1, 1]}).tolist() == [True, False]


def test_a_new_label_is_named_and_doubted_but_a_new_quantity_is_not(rng):
    machine, hours = 2 * rng.integers(0, 60, (2, 2500))
    y = 4 * rng.normal(size=120)[machine] + np.sin(hours / 30) + rng.normal(0, 0.5, 2500)
    model = foldfit.fit({"machine": machine, "hours": hours, "y": y}, "y")
    with pytest.warns(foldfit.FoldfitWarning, match="'machine' has levels unseen.*'41'"):
        assert np.ptp(model.predict_interval({"machine": 41, "hours": 40})) > 8
    with warnings.catch_warnings(action="error"):
        assert np.ptp(model.predict_interval({"machine": 40, "hours": 41})) < 3


def test_shares_stay_under_one_but_a_line_that_ends_near_a_round_number_goes_on(rng):
    x = rng.uniform(0, 10, 600)
    shares = {"x": x, "y": 1 / (1 + np.exp(2 - x / 2 + rng.normal(0, 0.6, 600)))}
    assert foldfit.fit(shares, "y").predict_interval(shares)[1].max() <= 1
    assert foldfit.fit(shares, "y", loss="quantile:0.9").predict(shares).max() <= 1
    line = foldfit.fit({"x": x, "y": 9.9 * x + rng.uniform(0, 1, 600)}, "y")
    assert line.predict({"x": [10.8, 15]}) == pytest.approx([107.4, 149], abs=1)


def test_an_outlandish_figure_is_flagged_and_unknown_words_are_doubted(rng):
    brand, size = rng.integers(0, 8, 800), rng.integers(1, 60, 800)
    names = np.array(["acme", "bolt", "core", "dyna", "echo", "flux", "gala", "halo"])[brand]
    listing = [f"{name} olive oil {own}0ml" for name, own in zip(names, size, strict=True)]
    model = foldfit.fit({"listing": listing, "y": 5 * brand + size + rng.normal(size=800)}, "y")
    new = {"listing": ["acme olive oil 300ml", "acme olive oil 9000ml", "zzz qqq"]}
    lower, upper = model.predict_interval(new)
    assert model.extrapolated(new).tolist() == [False, True, False]
    assert upper[2] - lower[2] > 5 * (upper[0] - lower[0])
