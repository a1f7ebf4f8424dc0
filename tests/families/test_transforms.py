"""One target far below the rest must not ruin a model of their logarithm."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit.families.transforms import Transform

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def log_normal(rows, seed=0):
    a, b, noise = np.random.default_rng(seed).normal(size=(3, rows))
    return pl.DataFrame({"a": a, "b": b, "y": np.exp(a + 0.5 * np.sin(2 * b) + 0.3 * noise)})


@cache
def new_error(rows, stray=None, place=0):
    """Under --time the last rows are the test rows, so `place` decides who meets the stray."""
    table = log_normal(rows).with_row_index("t")
    if stray is not None:
        table[place, "y"] = stray
    model = foldfit.fit(table, "y", time="t", use=["a", "b"])
    return model.score(log_normal(5000, seed=1).with_row_index("t"))["mae"]


@pytest.mark.parametrize("stray", [0.0, -3.0, 1e-100])
@pytest.mark.parametrize(("rows", "place"), [(3000, 2990), (3000, 5), (500, 5)])
def test_a_stray_costs_next_to_nothing(rows, place, stray):
    assert new_error(rows, stray, place) < 1.07 * new_error(rows)


def test_strays_outside_a_streamed_sample_cost_next_to_nothing(tmp_path):
    table, errors = log_normal(60_000), []
    for strays in ([], [0.0, -3.0, 1e-100]):
        y = table["y"].to_numpy(writable=True)
        y[30_000 : 30_000 + len(strays)] = strays
        table.with_columns(y=y).write_parquet(path := tmp_path / f"{len(strays)}.parquet")
        model = foldfit.fit(path, "y", memory="4MB")
        assert "streamed" in str(model.summary["notes"])
        errors.append(model.score(log_normal(5000, seed=1))["mae"])
    assert errors[1] < 1.03 * errors[0]


def test_ordinary_targets_keep_their_logarithms(rng):
    y = rng.lognormal(size=1000)
    later = np.append(y, y.min() / 20)
    (log,) = (own for own in Transform.suiting(y) if own.name == "log")
    np.testing.assert_array_equal(log.forward(later), np.log(later))


@pytest.mark.parametrize(("low", "names"), [(0, ["none", "sqrt", "log-link"]), (-1, ["none"])])
def test_many_low_targets_are_no_strays(rng, low, names):
    y = np.append(rng.lognormal(size=1000), np.full(20, low))
    assert [own.name for own in Transform.suiting(y)] == names
