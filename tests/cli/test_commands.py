import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldfit

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def test_fit_show_score_and_predict(run, houses):
    printed = run("fit", houses, "--target", "Price")
    assert not printed.stderr
    for words in ("Read 600 rows", "Leaderboard", "the baseline", "RMSE", "Saved houses.foldfit"):
        assert words in printed.stdout
    assert "Columns that matter" in run("show", "houses.foldfit").stdout
    summary = json.loads(run("show", "houses.foldfit", "--json").stdout)
    assert summary == json.loads(run("fit", houses, "--target", "Price", "--json").stdout)
    assert [line["cv_rmse"] for line in summary["leaderboard"]] == sorted(
        line["cv_rmse"] for line in summary["leaderboard"]
    )
    assert (
        json.loads(run("score", "houses.foldfit", houses, "--json").stdout).keys()
        > summary["test"].keys()
    )
    out = run(
        "predict",
        "houses.foldfit",
        "-",
        "--interval",
        0.9,
        "--keep",
        "price,age",
        stdin=houses.read_bytes(),
    )
    table = pl.read_csv(io.StringIO(out.stdout))
    assert table.columns == ["price", "age", "prediction", "lower", "upper", "extrapolated"]
    assert table["price", "age"].equals(pl.read_csv(houses)["price", "age"])


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("houses", "price"),
        ("mcycle.csv", "accel"),
        ("auto_mpg.csv", "mpg"),
        ("concrete.csv", "strength"),
        ("california_housing.csv", "median_house_value"),
    ],
)
def test_a_new_process_predicts_exactly_the_same_without_scikit_learn(
    request, tmp_path, name, target
):
    path = (
        request.getfixturevalue("houses")
        if name == "houses"
        else request.getfixturevalue("data") / "real" / name
    )
    expected = foldfit.fit(path, target, out=tmp_path / "model").predict(path)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "foldfit",
        "predict",
        tmp_path / "model",
        path,
    ]
    done = subprocess.run(command, capture_output=True, check=True)
    np.testing.assert_array_equal(pl.read_csv(done.stdout)["prediction"], expected)
    assert b"sklearn" not in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit house.csv --target price", "house.csv does not exist. Did you mean 'houses.csv'?"),
        (
            "fit houses.csv --target prise",
            "no column 'prise' for the target. Did you mean 'price'?",
        ),
        ("fit houses.csv --target district", "'district' holds text"),
        ("fit few.csv --target price", "too few rows"),
        ("fit houses.csv --target price --out houses.csv", "is an input"),
        ("fit few.csv --target price --test houses.csv --report ./houses.csv", "is an input"),
        ("fit few.csv --target price --out nowhere/model", "cannot be written"),
        ("fit few.csv --target price --out a --report a", "the same file"),
        ("predict few.csv houses.csv --out few.csv", "is an input"),
        ("show houses.csv", "is damaged, or is not a foldfit model"),
        ("show absent", "does not exist"),
        ("study houses.csv --target price --k 1..5 --split 60/20/30", "adds up to 110"),
        ("study houses.csv --target price --k 5..1", "empty"),
        ("study houses.csv --target price", "exactly one of"),
    ],
)
def test_faults_exit_with_2_and_change_nothing(run, houses, words, message):
    shutil.copy(houses, "houses.csv")
    pl.read_csv(houses).head(3).write_csv("few.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(*words.split(), code=2)
    assert message in result.stderr
    assert not result.stdout
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_users_text_stays_text(run, rng):
    levels = rng.choice(["=1+1", "[red]x[/red]", "\x1b[2Jx", "@cmd"], 60)
    pl.DataFrame(
        {"=a": levels, "code": "007", "y": (levels == "=1+1") - rng.uniform(2, 3, 60)}
    ).write_csv("t.csv")
    printed = run("fit", "t.csv", "--target", "y", "--models", "linear").stdout
    assert "[red]x[/red]" in printed
    assert "\x1b" not in printed
    kept = pl.read_csv(
        run("predict", "t.foldfit", "t.csv", "--keep", "=a,code,y").stdout_bytes, infer_schema=False
    )
    assert {"'=1+1", "'@cmd"} < set(kept["'=a"])
    assert kept["code", "y"].equals(pl.read_csv("t.csv", infer_schema=False)["code", "y"])


@pytest.mark.parametrize("procedure", [("--split", "60/20/20"), ("--folds", 5)])
def test_a_study_finds_the_degree_and_marks_both_sides(run, rng, procedure):
    x = rng.uniform(-1, 1, 60)
    pl.DataFrame({"x": x, "y": 4 * x**3 - 3 * x + rng.normal(0, 0.1, 60)}).write_csv("t.csv")
    words = ("study", "t.csv", "--target", "y", "--use", "x", "--degree", "1..25", *procedure)
    result = json.loads(run(*words, "--json", "--report", "s.html").stdout)
    curve = result["curve"]
    assert curve[2]["validation_rmse"] < curve[1]["validation_rmse"] / 3
    assert min(curve, key=lambda point: point["validation_rmse"])["value"] == result["chosen"]
    assert result["test"]["rmse"] == pytest.approx(curve[result["chosen"] - 1]["test_rmse"])
    assert np.all(np.diff([point["train_rmse"] for point in curve]) <= 1e-12)
    for text in (run(*words).stdout, Path("s.html").read_text(encoding="utf-8")):
        assert "underfits" in text
        assert "overfits" in text


@pytest.mark.parametrize(
    "setting", [("--k", "1..30"), ("--bandwidth", "1,5,20,500"), ("--alpha", "0,1e4,1e9")]
)
def test_studies_of_the_other_settings(run, houses, setting):
    result = json.loads(
        run("study", houses, "--target", "price", "--use", "area", *setting, "--json").stdout
    )
    assert result["curve"][0]["train_rmse"] < result["curve"][-1]["train_rmse"]
    assert result["test"]["r2"] > 0.3


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_a_terminal_sees_compilation_and_progress(houses, tmp_path):
    reader, terminal = os.openpty()
    command = [sys.executable, "-m", "foldfit", "fit", houses, "--target", "price", "--degree", "1"]
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "TERM": "xterm"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=settings, stderr=terminal, stdout=subprocess.DEVNULL
    ):
        os.close(terminal)
        seen = b""
        try:
            while chunk := os.read(reader, 4096):
                seen += chunk
        except OSError:  # how Linux says that the terminal has closed
            os.close(reader)
    assert b"Compiling" in seen
    assert b"Choosing and testing" in seen
