import io

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit.cli.explanations import write_explanations


@pytest.fixture(scope="module")
def model(houses, tmp_path_factory):
    path = tmp_path_factory.mktemp("explain") / "model"
    foldfit.fit(houses, "price", k=5, out=path)
    return path


def test_csv_has_a_line_for_each_row(run, model, houses):
    words = "explain", model, houses, "--lines", "1..21", "--similar", 2, "--keep", "price"
    written = pl.read_csv(io.StringIO(run(*words).stdout))
    wanted = foldfit.load(model).explain(houses, lines="1..21")
    assert np.allclose(written[wanted.columns].to_numpy(), wanted.to_numpy())
    assert written["similar_1_training_row"].to_list() == list(range(20))
    assert (written["similar_1_target"] == written["price"]).all()
    assert written.columns[-1] == "similar_2_target"


@pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
def test_a_few_rows_on_a_terminal_get_bars(model, houses, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    rows = pl.read_csv(houses)[:2].with_columns(district=pl.lit("\x1b[31mNorth"))
    write_explanations(foldfit.load(model)._explanations(rows, similar=1), None, "price", 1)
    shown = capsys.readouterr().out
    assert shown.count("baseline  ") == shown.count("similar training row") == 2
    assert "█" in shown
    assert "\x1b[31m" not in shown


def test_a_model_without_rows_writes_nothing(run, houses, tmp_path):
    run("fit", houses, "--target", "price", "--alpha", 0)
    result = run("explain", "houses.foldfit", houses, "--similar", 3, "--out", "why.csv", code=2)
    assert "holds no training rows" in result.stderr
    assert not (tmp_path / "why.csv").exists()


def test_similar_rows_show_their_exposure(run, houses):
    run("fit", houses, "--target", "price", "--exposure", "area", "--k", 5)
    shown = run("explain", "houses.foldfit", houses, "--lines", "8..8", "--similar", 1).stdout
    (row,) = pl.read_csv(io.StringIO(shown)).to_dicts()
    assert row["similar_1_exposure"] == pl.read_csv(houses)["area"][row["similar_1_training_row"]]
