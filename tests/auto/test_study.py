"""A study uses every option that it accepts."""

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit import InputError

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


@pytest.fixture
def table(rng):
    x = rng.uniform(-2, 2, 250)
    return pl.DataFrame({"x": x, "y": x**2 + rng.normal(0, 0.2, 250)})


@pytest.mark.parametrize(
    ("procedure", "rows", "folds"),
    [({}, (200, 200), 10), ({"folds": 4}, (200, 200), 4), ({"split": "75/25"}, (150, 50), None)],
)
def test_a_test_table_is_scored_by_a_refit_on_every_row(table, tmp_path, procedure, rows, folds):
    data, test = table[:200], table[200:].with_columns(pl.col("y") + 3)
    page = tmp_path / "study.html"
    result = foldfit.study(data, "y", degree="1..4", test=test, report=page, **procedure)
    assert result["rows"] == {"train": rows[0], "validation": rows[1], "test": 50}
    assert result["folds"] == folds
    curve = np.polyfit(data["x"], data["y"], result["chosen"])
    errors = np.polyval(curve, test["x"].to_numpy()) - test["y"].to_numpy()
    assert result["test"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert "50 rows of a separate table" in page.read_text(encoding="utf-8")


def test_three_shares_are_refused_beside_a_test_table(table):
    with pytest.raises(InputError, match="training and validation shares alone"):
        foldfit.study(table[:200], "y", k="1..4", test=table[200:], split="60/20/20")


@pytest.mark.parametrize(
    ("name", "value"), [("models", ["spline"]), ("memory", "1GB"), ("scheduler", "unused")]
)
def test_options_that_only_a_fit_heeds_are_refused(table, name, value):
    with pytest.raises(InputError, match=f"takes no --{name}"):
        foldfit.study(table, "y", alpha=[0, 1], **{name: value})


def test_a_penalty_at_a_fixed_degree_is_a_polynomials(table):
    assert foldfit.study(table, "y", alpha=[0, 1], degree=2)["model"] == "polynomial"
