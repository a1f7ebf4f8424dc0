"""The loss decides the fit, the choice, the baseline and the reported error."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn import metrics
from sklearn.linear_model import Lasso

import foldfit
from foldfit import InputError, LinearRegressor

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")

PEERS = {
    "absolute": metrics.mean_absolute_error,
    "quantile:0.9": lambda *a, **k: metrics.mean_pinball_loss(*a, alpha=0.9, **k),
    "percent": lambda *a, **k: 100 * metrics.mean_absolute_percentage_error(*a, **k),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie:1.5": lambda *a, **k: metrics.mean_tweedie_deviance(*a, power=1.5, **k),
}
# For log-normal noise of spread 0.5: the best prediction over the median.
AIMS = {"absolute": 1, "quantile:0.9": 1.898, "percent": 0.779, "huber": 1.04}


def amounts(rng, rows):
    a, b = rng.uniform(-2, 2, (2, rows))
    median = np.exp(1 + np.sin(2 * a) / 2 + a * b / 4)
    data = {"a": a, "b": b, "w": rng.uniform(1, 2, rows), "y": median * rng.lognormal(0, 0.5, rows)}
    return pl.DataFrame(data), median


@pytest.mark.parametrize("loss", [*PEERS, "huber"])
def test_the_automatic_model_aims_where_the_loss_does(rng, loss, tmp_path):
    (data, _), (new, median) = amounts(rng, 2500), amounts(rng, 2000)
    foldfit.fit(data, "y", loss=loss, weights="w", out=tmp_path / "model")
    model = foldfit.load(tmp_path / "model")
    ratios, test, found = model.predict(new) / median, model.summary["test"], model.score(new)
    assert np.median(ratios) == pytest.approx(AIMS.get(loss, 1.133), rel=0.07)
    assert np.std(np.log(ratios)) < 0.16
    assert test["loss"] == found["loss"] == model.summary["chosen_by"] == loss
    assert test["mean_loss"] == pytest.approx(found["mean_loss"], rel=0.25)
    if loss in PEERS:
        score = lambda predictions: PEERS[loss](new["y"], predictions, sample_weight=new["w"])  # noqa: E731
        assert found["mean_loss"] == pytest.approx(score(model.predict(new)))
        constants = np.quantile(new["y"], np.linspace(0.05, 0.95, 60))
        least = min(score(np.full(2000, constant)) for constant in constants)
        assert least * 0.995 < found["baseline_loss"] <= least


@pytest.mark.parametrize("loss", ["absolute", "huber"])
@pytest.mark.parametrize("wild", [0.06, 0.15])
def test_wild_targets_do_not_move_a_robust_curve(rng, loss, wild):
    x = rng.uniform(-3, 3, 500)
    y = np.sin(2 * x) + rng.normal(0, 0.1, 500) + 500 * (rng.random(500) < wild)
    model = foldfit.fit({"x": x, "y": y}, "y", loss=loss)
    assert np.abs(model.predict({"x": x}) - np.sin(2 * x)).mean() < 0.06


@pytest.mark.parametrize("loss", ["quantile:0.2", "huber", "gamma"])
@pytest.mark.parametrize("memory", [None, "1MB"])
def test_a_line_is_the_plain_estimator(rng, loss, memory, tmp_path):
    data, _ = amounts(rng, 36_000 if memory else 2100)
    data.write_parquet(path := tmp_path / "table", row_group_size=9000)
    model = foldfit.fit(path, "y", loss=loss, weights="w", alpha=0, memory=memory, folds=2)
    peer = LinearRegressor(loss=loss).fit(data["a", "b"].to_numpy(), data["y"], data["w"])
    expected = [peer.intercept_, *peer.coef_]
    assert list(model.summary["coefficients"].values()) == pytest.approx(expected, abs=1e-5)


def policies(rng, rows):
    x, years = rng.normal(size=rows), rng.uniform(0.05, 3, rows)
    return pl.DataFrame({"x": x, "years": years, "y": rng.poisson(years * np.exp(x / 2 - 1))})


def test_an_exposure_is_an_offset(rng):
    data = policies(rng, 2100)
    model = foldfit.fit(data, "y", loss="poisson", exposure="years", alpha=0)
    x, family = sm.add_constant(data["x"].to_numpy()), sm.families.Poisson()
    peer = sm.GLM(data["y"].to_numpy(), x, family, exposure=data["years"].to_numpy()).fit()
    assert list(model.summary["coefficients"].values()) == pytest.approx(peer.params)
    assert list(model.summary["standard_errors"].values()) == pytest.approx(peer.bse, rel=1e-5)
    assert model.predict(data) == pytest.approx(peer.fittedvalues)
    found = model.score(data)
    assert found["mean_loss"] * 2100 == pytest.approx(peer.deviance)
    assert found["baseline_loss"] * 2100 == pytest.approx(peer.null_deviance)


@pytest.mark.parametrize("loss", ["squared", "poisson", "quantile:0.9"])
def test_a_prediction_is_a_rate_times_the_exposure(rng, loss):
    data = pl.concat(
        [policies(rng, 2500), policies(rng, 3).with_columns(years=0.0, y=pl.lit(0, int))]
    )
    model = foldfit.fit(data, "y", loss=loss, exposure="years")
    one, twenty, none = model.predict({"x": [1, 1, 1], "years": [1, 20, 0]})
    assert (twenty, none) == pytest.approx((20 * one, 0))
    assert one == pytest.approx(np.exp(-0.5) if loss != "quantile:0.9" else 1.4, rel=0.25)
    lines = {line["model"]: line for line in model.summary["leaderboard"]}
    assert lines["mean"]["cv_loss"] == pytest.approx(
        model.summary["test"]["baseline_loss"], rel=0.3
    )


@pytest.mark.parametrize("options", [{"k": 7}, {"bandwidth": 0.3}])
@pytest.mark.parametrize("loss", ["quantile:0.8", "percent"])
def test_neighbours_and_kernels_give_a_weighted_quantile(rng, options, loss):
    x, y, weights = rng.integers(0, 40, 150) / 8, rng.lognormal(size=150), rng.uniform(1, 3, 150)
    model = foldfit.fit({"x": x, "w": weights, "y": y}, "y", weights="w", loss=loss, **options)
    for query in (0.51, 2.0, 3.33):
        gaps = np.abs(x - query)
        votes = np.exp(-0.5 * (gaps / 0.3) ** 2)
        if "k" in options:
            nearer, tied = gaps < np.sort(gaps)[6], gaps == np.sort(gaps)[6]
            votes = nearer + tied * (7 - nearer.sum()) / tied.sum()
        errors = y - y[:, None]
        costs = np.abs(errors) / y if loss == "percent" else np.maximum(0.8 * errors, -0.2 * errors)
        assert model.predict({"x": query}) == pytest.approx(
            [y[(costs @ (votes * weights)).argmin()]]
        )


def sparse_truth(rng, rows=80, columns=120):
    x = rng.normal(size=(rows, columns))
    return x, 3 * x[:, 0] - 2 * x[:, 1] + rng.normal(0, 0.3, rows)


def test_the_lasso_can_be_asked_for(rng):
    x, y = sparse_truth(rng, columns=30)
    model = foldfit.fit(pl.DataFrame(x).with_columns(y=y), "y", models=["lasso"], alpha=16)
    peer = Lasso(0.1, tol=1e-12).fit(x, y)
    assert list(model.summary["coefficients"].values())[1:] == pytest.approx(peer.coef_, abs=1e-8)


def test_it_joins_the_search_on_a_wide_table_alone(rng):
    x, y = sparse_truth(rng)
    summary = foldfit.fit(pl.DataFrame(x).with_columns(y=y), "y").summary
    assert summary["test"]["rmse"] < 0.5
    errors = {line["model"]: line["cv_rmse"] for line in summary["leaderboard"]}
    assert errors["lasso"] < errors["linear"] / 3
    narrow = foldfit.fit(pl.DataFrame(x[:, :3]).with_columns(y=y), "y").summary
    assert "lasso" not in [line["model"] for line in narrow["leaderboard"]]


def test_a_study_takes_a_loss_an_exposure_and_the_lasso(rng, run):
    policies(rng, 600).write_csv("t.csv")
    words = "study t.csv --target y --loss poisson --exposure years --alpha 0.1,10,1e4 --l1-ratio 1"
    result = json.loads(run(*words.split(), "--json", "--report", "r.html").stdout)
    best = min(result["curve"], key=lambda point: point["validation_loss"])
    assert (result["model"], best["fit"], result["curve"][-1]["fit"]) == (
        "lasso",
        "chosen",
        "underfits",
    )
    assert result["test"]["mean_loss"] == pytest.approx(best["test_loss"])
    assert run(*words.split()).stdout.startswith("Poisson deviance of y by alpha")


def test_the_output_leads_with_the_loss(rng, run):
    amounts(rng, 100)[0].write_csv("t.csv")
    words = "fit t.csv --target y --loss quantile:0.9 --models linear --report r.html"
    printed = run(*words.split()).stdout
    assert "90% of the rows like it stay below" in printed.splitlines()[1]
    assert "by cross-validated pinball loss" in printed
    assert run("score", "t.foldfit", "t.csv").stdout.splitlines()[1].split()[:2] == [
        "pinball",
        "loss",
    ]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": pl.col("y") - 1}, {"loss": "poisson"}, "never negative, but 'y' has the value -1"),
        ({}, {"loss": "gamma"}, "above zero"),
        ({}, {"loss": "percent"}, "never zero"),
        ({}, {"loss": "quantile:90"}, "between 0 and 1"),
        ({}, {"loss": "poison"}, "Did you mean 'poisson'"),
        ({}, {"loss": "huber", "exposure": "years"}, "threshold"),
        ({"years": -pl.col("years")}, {"exposure": "years"}, "negative"),
        ({"years": 0.0}, {"exposure": "years"}, "no rate could give"),
        ({"x": pl.col("y") == 0}, {"loss": "poisson", "alpha": 0}, "finite"),
        ({}, {"l1_ratio": 2}, "at most 1"),
    ],
)
def test_what_a_loss_cannot_take_is_named(rng, change, options, message):
    with pytest.raises(InputError, match=message):
        foldfit.fit(policies(rng, 60).with_columns(**change), "y", **options)
