from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*outside")


@pytest.fixture
def table(rng):
    a, b = rng.normal(size=(2, 300))
    y = np.where(np.arange(300) % 10 == 3, np.nan, 20 + np.sin(2 * a) * b + 3 * b)
    return pl.DataFrame({"a": a, "b": 100 * b, "y": y})


def test_neighbours_are_those_of_brute_force_and_give_the_prediction(rng, table):
    model, new = foldfit.fit(table, "y", k=4), pl.DataFrame({"a": [0.1, 1.0], "b": [5.0, -70.0]})
    found, x = model.similar(new, k=4), table.drop("y").to_numpy()
    used = table["y"].is_not_nan().to_numpy()
    gaps = np.linalg.norm((new.to_numpy()[:, None] - x) / x[used].std(axis=0), axis=2)
    gaps[:, ~used] = np.inf
    assert found.columns == ["row", "training_row", "distance", "target"]
    assert found["row"].to_list() == [0] * 4 + [1] * 4
    assert found["training_row"].to_list() == gaps.argsort()[:, :4].ravel().tolist()
    assert np.allclose(found["distance"], np.sort(gaps)[:, :4].ravel())
    assert np.allclose(found["target"].to_numpy().reshape(2, 4).mean(axis=1), model.predict(new))


@pytest.mark.parametrize("name", ["gaussian-process", "kriging", "radial", "kernel"])
def test_a_training_row_is_nearest_to_itself(table, tmp_path, name):
    foldfit.fit(table, "y", models=[name], out=tmp_path / "model")
    found = foldfit.load(tmp_path / "model").similar(table, k=3)
    assert found["target"].equals(table["y"].gather(found["training_row"]))
    first = found.gather_every(3).filter(table["y"].is_not_nan())
    assert first["training_row"].equals(first["row"])
    assert first["distance"].max() < 1e-5
    others = found.drop_nans().filter(pl.col("row") != pl.col("training_row"))
    gaps = (others["target"] - table["y"].gather(others["row"])).drop_nans()
    assert gaps.std() < table["y"].drop_nans().std() / 2


def test_ties_go_to_the_earliest_rows_and_k_stops_at_the_table(rng):
    table = pl.DataFrame({"kind": [*"pq"] * 20, "y": rng.normal(size=40)})
    model = foldfit.fit(table, "y", k=3)
    assert model.similar({"kind": "q"}, k=3)["training_row"].to_list() == [1, 3, 5]
    assert len(model.similar({"kind": "q"}, k=100)) == 40


def test_a_forecast_points_to_the_latest_rows_of_the_same_series(rng):
    table = pl.DataFrame({"week": np.repeat(np.arange(60), 2), "shop": [*"pq"] * 60})
    table = table.with_columns(y=rng.normal(size=120).cumsum())
    model = foldfit.fit(table, "y", time="week", models=["last value"])
    with pytest.warns(foldfit.FoldfitWarning):
        found = model.similar(pl.DataFrame({"week": [61, 61], "shop": ["new", "p"]}), k=2)
    assert found.drop("target").rows() == [(1, 118, 2), (1, 116, 3)]


def test_a_model_without_rows_or_their_numbers_says_so(table):
    with pytest.raises(InputError, match="holds no training rows"):
        foldfit.fit(table, "y", alpha=0).similar(table)
    saved = Path(__file__).parents[1] / "saved_models" / "format1"
    with pytest.raises(InputError, match="Fit it again"):
        foldfit.load(saved / "knn.model").similar(saved / "new.csv")
    with pytest.raises(InputError, match="whole number"):
        foldfit.fit(table, "y", k=3).similar(table, k=0)


@pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
def test_a_time_in_two_columns_is_measured_in_its_own_steps(rng):
    names = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
    table = pl.DataFrame({"year": np.repeat(np.arange(2019, 2024), 12), "month": names * 5})
    table = table.with_columns(y=rng.normal(size=60).cumsum())
    model = foldfit.fit(table, "y", time="year", models=["last value"])
    found = model.similar({"year": 2024, "month": "Jan"}, k=3)
    assert found["training_row"].to_list() == [59, 58, 57]
    assert found["distance"].to_list() == pytest.approx([1, 2, 3], abs=0.1)
