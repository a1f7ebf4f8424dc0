"""What is chosen, and whether the reported error can be trusted."""

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit import InputError, KernelRegressor, KNNRegressor, LinearRegressor, Polynomial
from foldfit.auto import contest, training
from foldfit.blocks.rows import Folds
from foldfit.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def table(x, y, **more):
    return pl.DataFrame(np.reshape(x, (len(y), -1)), orient="row").with_columns(
        pl.Series(name, values) for name, values in {"y": y, **more}.items()
    )


@pytest.mark.parametrize("rows", [60, 3000])
@pytest.mark.parametrize(("truth", "chosen"), [([2, 3], "linear"), ([1, -2, 0.5], "polynomial")])
def test_a_line_or_a_low_curve_comes_back_as_a_formula(rng, rows, truth, chosen):
    x = rng.uniform(0, 10, rows)
    summary = foldfit.fit(
        table(x, np.polyval(truth[::-1], x) + rng.normal(0, 0.1, rows)), "y"
    ).summary
    assert summary["chosen"] == chosen
    assert list(summary["coefficients"].values()) == pytest.approx(truth, abs=0.1)
    assert summary["test"]["method"] == ("nested" if rows < 2000 else "holdout")


@pytest.mark.parametrize(
    ("options", "estimator"),
    [
        ({"degree": 3, "alpha": 0}, LinearRegressor(Polynomial(3))),
        ({"degree": 2, "alpha": 5}, LinearRegressor(Polynomial(2), alpha=5)),
        ({"models": ["linear"], "alpha": 40}, LinearRegressor(alpha=40)),
        ({"k": 7}, KNNRegressor(7)),
        ({"bandwidth": 0.8}, KernelRegressor(0.8)),
    ],
)
@pytest.mark.parametrize("rows", [150, 2500])
def test_a_named_model_is_the_plain_estimator_on_all_rows(rng, options, estimator, rows):
    x, weights = rng.normal(size=(rows, 2)) * [1, 3], rng.integers(0, 3, rows)
    y = np.sin(x[:, 0]) + rng.normal(size=rows)
    model = foldfit.fit(table(x, y, w=weights), "y", weights="w", **options)
    assert model.predict(table(x, y)) == pytest.approx(
        estimator.fit(x, y, weights).predict(x), abs=1e-9
    )


def test_the_default_beats_every_plain_method_on_interactions(rng):
    x = rng.uniform(size=(5000, 8))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + rng.normal(size=5000)
    summary = foldfit.fit(table(x, y), "y").summary
    assert summary["test"]["rmse"] < 1.08
    assert set(list(summary["importance"])[:3]) == {"column_0", "column_1", "column_2"}


@pytest.mark.parametrize("rows", [120, 2500])
@pytest.mark.parametrize("structure", ["copies", "group", "time"])
def test_tested_rows_are_never_seen_nor_their_kin(rng, monkeypatch, rows, structure):
    """Spies on what every search and every fold inside it is given."""
    unit = rng.integers(0, rows // 3, rows)
    x, y = rng.normal(size=(2, rows))
    data = table(x[unit], y[unit]) if structure == "copies" else table(x, y, unit=unit)
    searched, tested, inner = [], [], []
    hold, conclude, start = training.run_contest, training.conclude, contest.Search
    monkeypatch.setattr(
        training, "run_contest", lambda d, o, **k: searched.append(d.places) or hold(d, o, **k)
    )
    monkeypatch.setattr(
        training, "conclude", lambda *a: tested.append(a[1].data.places) or conclude(*a)
    )
    monkeypatch.setattr(contest, "Search", lambda *a: inner.append(a[:2]) or start(*a))
    foldfit.fit(
        data, "y", models=["linear"], **({} if structure == "copies" else {structure: "unit"})
    )

    def apart(train, test):
        later = unit[test].min() > unit[train].max()
        return later if structure == "time" else not set(unit[train]) & set(unit[test])

    assert all(any(apart(train, [row]) for train in searched) for row in tested[0])
    assert inner
    for searched_data, validation in inner:
        for number in range(len(validation.splits)):
            split = validation.splits[number]
            assert apart(searched_data.places[split.train], searched_data.places[split.test])


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"last season"}))
def test_no_family_learns_from_the_test_rows(rng, monkeypatch, name):
    """Under --time, nothing after the last cut-off but a row's own cells may matter."""
    x, found, conclude = rng.normal(size=(2200, 2)), [], training.conclude
    y = np.exp(np.sin(2 * x[:, 0]) + rng.normal(0, 0.2, 2200))
    monkeypatch.setattr(training, "conclude", lambda *a: found.append(a[1]) or conclude(*a))
    pair = {own: rng.integers(0, 40, 2200) for own in ("userId", "itemId") if name == "factors"}
    for _ in range(2):
        data = table(x, y, t=np.arange(2200), **pair)
        foldfit.fit(data, "y", time="t", use=["column_0", "column_1", *pair], models=[name])
        for codes in pair.values():  # not even who rated what
            codes[-100:] = 0
        y[-220:], x[-100:] = 9 * y[-220:][::-1], 5 * x[-100:] + 2
    first, second = (own.predictions[np.argsort(own.data.places)][:-100] for own in found)
    assert len(first) >= 200
    np.testing.assert_allclose(first, second, rtol=1e-9)


@pytest.mark.parametrize(("count", "fits"), [(3, 3), (5, 10), (7, 21), (9, 12)])
def test_inner_folds_share_their_training_rows(rng, count, fits):
    outer = Folds(rng.permutation(100) % count, count)
    inner = [(outer[n].train, training.inner_folds(outer, n)) for n in range(count)]
    assert (
        len({rows[own[n].train].tobytes() for rows, own in inner for n in range(len(own))}) == fits
    )


@pytest.mark.parametrize(("rows", "loss"), [(90, "squared"), (210, "absolute")])
def test_searches_that_share_fits_learn_nothing_of_their_own_test_rows(
    rng, monkeypatch, rows, loss
):
    """Groups hold the folds still while one's targets change. Sharing itself changes nothing."""
    x, found, conclude = rng.normal(size=(rows, 2)), [], training.conclude
    y, group = (
        np.exp(np.sin(2 * x[:, 0] * x[:, 1]) + rng.normal(0, 0.1, rows)),
        np.arange(rows) // 2,
    )
    monkeypatch.setattr(training, "conclude", lambda *a: found.append(a[1]) or conclude(*a))

    def tested(y):
        foldfit.fit(table(x, y, g=group), "y", group="g", loss=loss)
        return found[-1].predictions[np.argsort(found[-1].data.places)]

    first, changed = tested(y), tested(np.where(group == 0, 2 * y, y))
    assert changed[:2] == pytest.approx(first[:2], rel=1e-9)
    assert np.mean(changed != first) > 0.7
    hold = training.run_contest
    monkeypatch.setattr(
        training, "run_contest", lambda *a, nesting: hold(*a, nesting=nesting._replace(fits={}))
    )
    assert tested(y) == pytest.approx(first, rel=1e-9)


def test_a_test_file_is_never_trained_on(rng):
    x = rng.normal(size=300)
    train, test = table(x[:200], np.sin(x[:200])), table(x[200:], np.sin(x[200:]) + 5)
    model = foldfit.fit(train, "y", test=test)
    assert model.summary["test"]["rmse"] == pytest.approx(model.score(test)["rmse"])
    assert model.summary["test"]["rmse"] == pytest.approx(5, abs=0.05)


def test_the_order_of_rows_changes_nothing_but_the_seed_does(houses):
    frame = pl.read_csv(houses).head(200)
    first, shuffled, other = (
        foldfit.fit(data, "price", seed=seed).summary["test"]
        for data, seed in ((frame, 0), (frame.reverse(), 0), (frame, 1))
    )
    assert first == shuffled != other


@pytest.mark.parametrize("shape", ["wide", "copied"])
def test_pure_noise_claims_no_skill(rng, shape):
    data = table(rng.normal(size=(100, 200 if shape == "wide" else 2)), rng.normal(size=100))
    summary = foldfit.fit(data if shape == "wide" else pl.concat([data, data]), "y").summary
    assert summary["test"]["r2"] < 0.05
    assert any("no skill" in warning for warning in summary["warnings"])


def test_chance_copies_are_replicates(rng):
    x = rng.integers(0, 3, (300, 2))
    summary = foldfit.fit(table(x, (x[:, 0] == x[:, 1]) * 5 + rng.integers(0, 2, 300)), "y").summary
    assert summary["test"]["r2"] > 0.9
    assert not summary["warnings"]


@pytest.mark.parametrize("options", [{}, {"models": ["polynomial"]}])
def test_a_curve_behaves_between_replicates(rng, options):
    dose = np.repeat([0.1, 0.3, 1, 3, 10, 30, 60, 100], 6)
    model = foldfit.fit(
        table(dose, 2 * dose / (dose + 3) + rng.normal(0, 0.05, 48)), "y", **options
    )
    between = model.predict({"column_0": np.linspace(0.1, 100, 200)})
    assert -0.3 < between.min() < between.max() < 2.5


def test_identifiers_stored_as_numbers_are_shrunken_effects(rng):
    user, film = rng.integers(0, 300, 9000), rng.integers(0, 700, 9000)
    y = rng.normal(size=300)[user] + rng.normal(size=700)[film] + rng.normal(size=9000)
    model = foldfit.fit({"userId": user, "movieId": film, "y": y}, "y")
    assert model.summary["columns"]["userId"] == "category"
    assert model.summary["test"]["rmse"] < 1.12
    assert model.predict({"userId": [999], "movieId": [999]}) == pytest.approx([y.mean()], abs=0.15)


def test_dates_give_trend_and_cycles(rng):
    days = np.arange(1500)
    y = days / 300 + np.sin(days * 2 * np.pi / 365.25) + (days % 7 == 3) + rng.normal(0, 0.1, 1500)
    data = pl.DataFrame({"when": np.datetime64("2020-01-01") + days, "y": y})
    assert foldfit.fit(data[:1300], "y", time="when").score(data[1300:])["rmse"] < 0.15


def test_a_date_beside_its_month_and_day_extrapolates_calmly(rng):
    days = rng.integers(0, 365, 30_000)
    y = rng.normal(size=365)[days] + rng.normal(size=30_000)
    when = pl.Series(np.datetime64("2023-01-01") + days)
    data = pl.DataFrame({"when": when, "month": when.dt.month(), "day": when.dt.day(), "y": y})
    assert foldfit.fit(data.filter(days < 304), "y").score(data.filter(days >= 304))["rmse"] < 2


def test_a_transformed_target_still_aims_at_the_mean(rng):
    x = rng.normal(size=(6000, 3))
    y = np.exp(x.sum(axis=1) / 2 + rng.normal(0, 0.6, 6000))
    assert foldfit.fit(table(x, y), "y").predict(table(x, y)).mean() == pytest.approx(
        y.mean(), rel=0.04
    )


def test_a_wild_cell_is_flagged_or_harmless(houses):
    frame = pl.read_csv(houses)
    frame[0, "area"] = 5000
    model, wild = (
        foldfit.fit(frame, "price"),
        frame.head(4).with_columns(area=pl.Series([900.0, 4000, 9e9, -1e99])),
    )
    predictions = model.predict(wild)
    assert model.extrapolated(wild).tolist() == [True] * 4
    assert np.isfinite(predictions).all()
    assert predictions[:2].max() < 1.5 * frame["price"].max()


def test_the_reported_error_holds_in_simulation():
    """A quick version of the simulation in benchmarks/."""
    ratios, covered = [], []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, (4080, 2))
        noise = rng.normal(size=4080) * (0.5 if seed % 2 else 0.2 + 0.3 * np.abs(x[:, 0]))
        data = table(x, (x[:, 0] if seed % 3 else np.sin(2 * x[:, 0])) + x[:, 1] + noise)
        model = foldfit.fit(data[:80], "y")
        test, true = model.summary["test"], model.score(data[80:])["rmse"]
        ratios.append(test["rmse"] / true)
        covered.append(test["rmse_interval"][0] <= true <= test["rmse_interval"][1])
    assert 0.97 <= np.mean(ratios) <= 1.15
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": 1.0}, {}, "constant"),
        ({}, {"folds": 50}, "50 folds need at least as many rows"),
        ({}, {"folds": 6, "group": "g"}, "6 folds need at least as many groups in 'g'"),
        ({"g": 1}, {"group": "g"}, "only 1 groups"),
        ({"g": -1}, {"weights": "g"}, "negative"),
        ({}, {"k": 100}, "100 neighbours"),
        ({}, {"models": ["knm"]}, "Did you mean 'knn'"),
        ({}, {"fold": 3}, "Did you mean 'folds'"),
        ({}, {"use": ["y"]}, "two roles"),
    ],
)
def test_impossible_requests_are_named(rng, change, options, message):
    data = table(rng.normal(size=30), rng.normal(size=30), g=np.arange(30) % 5).with_columns(
        **change
    )
    with pytest.raises(InputError, match=message):
        foldfit.fit(data, "y", **options)
