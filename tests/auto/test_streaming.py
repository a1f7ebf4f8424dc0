"""Streamed and on a cluster, a fit equals the one in memory."""

import socket
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit import InputError

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
ROWS, SMALL = 70_000, "4MB"
FIXED = [{"degree": 1, "alpha": 0}, {"degree": 3, "alpha": 2}, {"k": 6}, {"bandwidth": 0.2}]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, kind = (
        rng.normal(size=ROWS),
        rng.uniform(size=ROWS).round(2),
        rng.choice(["p", "q"], ROWS),
    )
    y = np.sin(2 * a) + b + (kind == "p") + rng.normal(0, 0.3, ROWS)
    kind[-1] = "z"
    frame = pl.DataFrame({"a": a, "b": b, "kind": kind, "w": rng.integers(0, 4, ROWS), "y": y})
    return frame.with_columns(
        pl.when(pl.col("y") < 3).then("b"), pl.when(pl.col("a") < 3).then("y")
    )


@pytest.fixture(scope="module")
def files(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    table.write_csv(folder / "one.csv")
    table.write_parquet(folder / "one.parquet")
    (folder / "parts").mkdir()
    for number, part in enumerate(table.reverse().iter_slices(30_000)):
        part.select(table.columns[:: 1 if number else -1]).write_csv(
            folder / "parts" / f"{number}.csv"
        )
    return folder


@pytest.mark.parametrize("options", [*FIXED, {"models": ["spline"], "alpha": 1}], ids=str)
def test_streamed_equals_in_memory(table, files, tmp_path, options):
    options = options | {"weights": "w"}
    whole = foldfit.fit(table, "y", **options)
    foldfit.fit(files / "one.parquet", "y", memory=SMALL, out=tmp_path / "model", **options)
    streamed, new = foldfit.load(tmp_path / "model"), table.tail(500)
    assert "streamed" in streamed.summary["notes"][-1]
    if (
        streamed.summary["leaderboard"][0]["settings"]
        == whole.summary["leaderboard"][0]["settings"]
    ):
        assert streamed.predict(new) == pytest.approx(whole.predict(new), abs=1e-9)
    assert streamed.predict(new) == pytest.approx(whole.predict(new), abs=0.1)
    for key in ("rows_read", "rows_used", "target_mean", "columns", "missing_cells"):
        assert streamed.summary[key] == pytest.approx(whole.summary[key])


def test_folds_do_not_depend_on_how_the_table_is_cut(table, files):
    summaries = [
        foldfit.fit(source, "y", models=["polynomial"], drop=["w"], memory=memory).summary
        for source, memory in [
            (table, None),
            (files / "one.csv", SMALL),
            (files / "parts", "9MB"),
            (str(files / "parts" / "*.csv"), SMALL),
        ]
    ]
    errors = [summary["leaderboard"][0]["cv_rmse"] for summary in summaries]
    assert errors[1:] == pytest.approx([errors[1]] * 3, rel=1e-10)
    assert errors[0] == pytest.approx(errors[1], rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"group": "unit"},
        {"time": "unit"},
        {"models": ["knn"]},
        {"group": "unit", "models": ["spline"]},
        {"time": "unit", "models": ["spline"]},
    ],
    ids=str,
)
def test_searches_stream(table, tmp_path, options):
    table.drop("w").with_columns(
        unit=(pl.int_range(ROWS) // 700) * bool(options.keys() - {"models"})
    ).write_parquet(tmp_path / "t")
    summary = foldfit.fit(tmp_path / "t", "y", memory=SMALL, **options).summary
    assert summary["test"]["rmse"] == pytest.approx(0.305, abs=0.015)


def test_complete_numbers_take_one_pass_and_late_columns_are_typed(table, tmp_path, monkeypatch):
    numbers = table.select("a", "w", "y")
    late = numbers.with_columns(note=pl.when(pl.int_range(ROWS) > 50_000).then(table["kind"]))
    for data in (late, numbers):
        data.write_csv(tmp_path / "t.csv")
        streamed, whole = (
            foldfit.fit(d, "y", models=["linear"], memory=SMALL) for d in (tmp_path / "t.csv", data)
        )
        assert streamed.summary["coefficients"] == pytest.approx(whole.summary["coefficients"])
        assert streamed.summary["leaderboard"][0]["cv_rmse"] == pytest.approx(
            whole.summary["leaderboard"][0]["cv_rmse"], rel=1e-4
        )
        monkeypatch.delattr("foldfit.auto.streaming.passes.Stream._answer", raising=False)


def test_a_table_of_few_values_streams(rng, tmp_path):
    x = rng.integers(0, 3, (ROWS, 2))
    data = pl.DataFrame(
        {"a": x[:, 0], "b": x[:, 1], "y": x.prod(axis=1) + rng.integers(0, 2, ROWS)}
    )
    data.write_csv(tmp_path / "t.csv")
    streamed, whole = (foldfit.fit(d, "y", k=5, memory="1MB") for d in (tmp_path / "t.csv", data))
    assert streamed.predict(data[:50]) == pytest.approx(whole.predict(data[:50]), abs=1e-9)


def test_predict_and_score_stream_in_order(table, files, run):
    model = foldfit.fit(table, "y", degree=2, out="model")
    run("predict", "model", files / "one.csv", "--memory", "1MB", "--out", "p.csv")
    assert pl.read_csv("p.csv")["prediction"].to_numpy() == pytest.approx(model.predict(table))
    assert model.score(files / "one.csv", memory="1MB")["rmse"] == pytest.approx(
        model.score(table)["rmse"]
    )


def test_a_missing_or_changed_partition_is_an_error(table, files, tmp_path):
    path, folder = tmp_path / "model", tmp_path / "model.rows"
    for _ in range(2):
        foldfit.fit(files / "one.parquet", "y", k=3, memory=SMALL, out=path)
    assert sorted(p.name for p in tmp_path.iterdir() if p.name[0] != ".") == ["model", "model.rows"]
    part = max(folder.iterdir(), key=lambda p: p.stat().st_size)
    part.write_bytes(bytes(8) + part.read_bytes()[8:])
    with pytest.raises(InputError, match="has changed"):
        foldfit.load(path).predict(table[:3000])
    part.unlink()
    with pytest.raises(InputError, match="is missing"):
        foldfit.load(path)
    foldfit.fit(table, "y", degree=1, out=path)
    assert not folder.exists()


def test_faults_deep_in_the_data_are_placed(table, files, tmp_path):
    lines = (files / "one.csv").read_text().splitlines()
    lines[60_000] += ",extra"
    (tmp_path / "bad.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"Line 60,001 of .*bad\.csv has 6 cells"):
        foldfit.fit(tmp_path / "bad.csv", "y", degree=1, memory=SMALL)
    table.write_parquet(tmp_path / "1.parquet")
    table.rename({"b": "c"}).write_parquet(tmp_path / "2.parquet")
    for memory in (SMALL, None):
        with pytest.raises(InputError, match=r"2\.parquet and .*1\.parquet have different columns"):
            foldfit.fit(str(tmp_path / "*.parquet"), "y", degree=1, memory=memory)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def cluster():
    """A real scheduler and two workers on loopback: its address, and the workers' processes."""
    distributed = pytest.importorskip("distributed")
    port, local = (
        free_port(),
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    address = f"tcp://127.0.0.1:{port}"
    commands = [
        ["scheduler", "--port", str(port)],
        *[["worker", address, "--nthreads", "1", "--no-nanny"]] * 2,
    ]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *c, *local], stderr=subprocess.DEVNULL)
        for c in commands
    ]
    try:
        with distributed.Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_same_model_even_if_a_worker_dies(
    table, files, cluster, tmp_path, monkeypatch
):
    import dask.dataframe

    from foldfit.linear.summary import Summary

    (address, workers), new = cluster, table.tail(200)
    frame = dask.dataframe.from_pandas(table.to_pandas(), npartitions=4)
    for data, options in ((frame, FIXED[0]), (files / "one.csv", FIXED[2])):
        model = foldfit.fit(
            data, "y", scheduler=address, memory=SMALL, out=tmp_path / "m", **options
        )
        assert model.predict(new) == pytest.approx(
            foldfit.fit(table, "y", **options).predict(new), abs=1e-9
        )

    expected, merge = foldfit.fit(table, "y", **FIXED[1]).predict(new), Summary.merge

    def kill_once_results_arrive(self, other):
        if self.rows < 2000 and workers[0].poll() is None:
            workers[0].kill()
        return merge(self, other)

    monkeypatch.setattr(Summary, "merge", kill_once_results_arrive)
    model = foldfit.fit(files / "one.csv", "y", scheduler=address, memory=SMALL, **FIXED[1])
    assert workers[0].wait(5) != 0
    assert model.predict(new) == pytest.approx(expected, abs=1e-9)


def test_an_unreachable_scheduler_or_a_missing_extra_is_named(houses, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("foldfit.blocks.workers._CONNECT_SECONDS", 1)
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(InputError, match="No Dask scheduler answers"):
        foldfit.fit(houses, "price", scheduler=address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"foldfit\[dask\]"):
        foldfit.fit(houses, "price", scheduler=address)


@pytest.mark.parametrize("column", ["a", "y"])
def test_a_missing_code_that_shows_late_is_found(table, tmp_path, column):
    late = pl.int_range(ROWS).is_in([60_000, 60_001, 69_000])
    data = table["a", "w", "y"].with_columns(
        pl.when(late).then(-999).otherwise(column).alias(column)
    )
    data.write_csv(tmp_path / "t.csv")
    streamed, whole = (
        foldfit.fit(d, "y", degree=1, memory=SMALL).summary for d in (tmp_path / "t.csv", data)
    )
    assert streamed["coefficients"] == pytest.approx(whole["coefficients"])
    assert "its 3 cells" in streamed["warnings"][0]


def test_pieces_skip_and_count_what_the_whole_does(table, tmp_path):
    data = table.select((pl.col("a", "w", "y").fill_null(0) + 9).round(3))
    lines = pl.concat([data, data.sum()]).write_csv().splitlines()
    for row in (50_000, 65_000):
        lines[row] = "oops," + lines[row].partition(",")[2]
    lines[-1] = "," + lines[-1].partition(",")[2]
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    streamed, whole = (foldfit.fit(path, "y", degree=1, memory=m).summary for m in (SMALL, None))
    assert streamed["rows_read"] == whole["rows_read"] == ROWS
    assert streamed["warnings"][:2] == whole["warnings"][:2]
    assert "2 cells" in whole["warnings"][1]


@pytest.mark.parametrize("options", [{}, {"models": ["linear"]}], ids=str)
def test_identifiers_learn_from_every_row(rng, tmp_path, options):
    codes, effects = rng.integers(0, 4000, (2, 130_000)), rng.normal(size=(2, 4000))
    x = rng.normal(size=130_000)
    y = effects[0, codes[0]] + effects[1, codes[1]] + x + rng.normal(size=130_000)
    data = pl.DataFrame({"user_id": codes[0], "film_id": codes[1], "x": x, "y": y})
    data[10_000:].write_parquet(tmp_path / "t")
    streamed = foldfit.fit(tmp_path / "t", "y", memory=SMALL, **options)
    best = foldfit.fit(data[10_000:], "y", models=["linear"]).score(data[:10_000])["rmse"]
    assert streamed.score(data[:10_000])["rmse"] == pytest.approx(best, rel=0.003)
    assert streamed.summary["test"]["rmse"] == pytest.approx(best, rel=0.03)


def test_a_forecasts_interval_is_the_same_in_pieces(table, tmp_path):
    data = table.with_columns(when=pl.int_range(ROWS) // 10)
    model = foldfit.fit(data.head(3000), "y", time="when", degree=1)
    data.write_csv(tmp_path / "t.csv")
    assert model.score(tmp_path / "t.csv", memory="1MB")["rmse_interval"] == pytest.approx(
        model.score(data)["rmse_interval"]
    )


def test_replicates_far_apart_in_the_file_share_a_fold(rng, tmp_path):
    samples = pl.DataFrame(rng.normal(size=(40_000, 3)), ["a", "b", "y"], orient="row")
    data = pl.concat([samples] * 3).with_columns(pl.col("y") + rng.normal(0, 0.1, 120_000))
    data.write_parquet(tmp_path / "t")
    assert foldfit.fit(tmp_path / "t", "y", k=1, memory="1MB").summary["test"]["r2"] < 0
