"""Compressed files, folders, workbooks and frames."""

import datetime
import io
import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal
from reference.reading import in_pieces
from xopen import xopen

import foldfit
from foldfit import InputError, read_table
from foldfit.tables.pieces import measure

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
TABLE = pl.DataFrame({"PAR1": np.arange(9000) / 4, "y": np.arange(9000.0) % 7})


@pytest.mark.parametrize("packing", ["gz", "zst", "bz2", "xz"])
def test_compressed_text(tmp_path, packing):
    with xopen(path := tmp_path / f"t.csv.{packing}", "w", threads=0) as file:
        file.write(TABLE.write_csv())
    assert measure(path)[0] == 3 * len(TABLE.write_csv())
    for table in (
        read_table(tmp_path),
        in_pieces(path, 60_000)[0],
        read_table(path.rename(tmp_path / "t")),
    ):
        assert_frame_equal(table, TABLE)
    path.write_bytes((tmp_path / "t").read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read"):
        read_table(path)


@pytest.mark.parametrize("empty", [0, 1, 3])
@pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
def test_a_folder_with_an_empty_part(tmp_path, suffix, empty):
    parts = list(TABLE.iter_slices(3000))
    parts.insert(empty, TABLE.clear())
    for number, part in enumerate(parts):
        getattr(part, f"write_{suffix.replace('json', 'ndjson')}")(tmp_path / f"{number}.{suffix}")
    (tmp_path / f"9.{suffix}").touch()
    assert_frame_equal(read_table(tmp_path), TABLE)
    assert_frame_equal(in_pieces(tmp_path, 60_000)[0], TABLE)


def test_files_whose_types_differ(tmp_path):
    noon = pl.Series([datetime.datetime(2024, 1, 1, 12)]).dt.replace_time_zone("Asia/Tokyo")
    parts = [
        {"t": noon, "kind": pl.Series(["a"], dtype=pl.Enum(["a"])), "n": [1]},
        {
            "t": noon.dt.convert_time_zone("UTC"),
            "kind": pl.Series(["b"], dtype=pl.Enum(["b"])),
            "n": [2.5],
        },
        {"t": pl.Series([None], dtype=pl.Float64), "kind": [None], "n": ["3"]},
    ]
    for number, part in enumerate(parts):
        pl.DataFrame(part).write_parquet(tmp_path / f"{number}.parquet")
    local = datetime.datetime(2024, 1, 1, 12)
    assert read_table(tmp_path).rows() == [(local, "a", 1), (local, "b", 2.5), (None, None, 3)]


def test_a_key_that_is_often_absent(rng, save):
    records = [
        {"x": x, "y": x} | ({"tip": 1} if n > 4990 else {})
        for n, x in enumerate(rng.normal(size=5000))
    ]
    path = save("\n".join(map(json.dumps, records)))
    assert_frame_equal(in_pieces(path, 50_000)[0], read_table(path))
    model = foldfit.fit(path, "y", degree=1, memory="1MB")
    assert model.predict(save('{"x": 2}')) == pytest.approx([2])


def test_long_strings_count_towards_a_parquet_files_size(tmp_path):
    pl.DataFrame({"note": [f"{n:03}" * 1000 for n in range(1000)]}).write_parquet(tmp_path / "t")
    assert measure(tmp_path / "t")[0] == pytest.approx(3e6, rel=0.1)


@pytest.mark.parametrize("form", ["parquet", "csv", "dask"])
def test_a_stored_index_is_no_predictor(rng, tmp_path, form):
    data = pd.DataFrame({"x": rng.normal(size=400), "y": np.sort(rng.normal(size=400))})
    data = data[rng.random(400) < 0.6]
    if form == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)
    (data.to_csv if form == "csv" else data.to_parquet)(tmp_path / "t")
    assert foldfit.fit(tmp_path / "t", "y", degree=1).summary["test"]["r2"] < 0.1


def test_columns_of_every_type_can_be_dropped_and_kept(rng, run):
    x, day = rng.normal(size=30), datetime.date(2024, 1, 1)
    data = pd.DataFrame({"x": x, "y": x, "tags": [[1, 2]] * 30, "took": pd.Timedelta("25:01:02")})
    data["day"] = pd.Series(
        [day + datetime.timedelta(n) for n in range(30)], dtype="date32[pyarrow]"
    )
    model = foldfit.fit(data, "y", drop=["tags"], degree=1, out="model")
    assert model.summary["columns"]["day"] == "date"
    with pytest.raises(InputError, match=r"'tags' .* --drop"):
        foldfit.fit(pl.from_pandas(data), "y")
    data.to_parquet("t")
    assert '25:01:02,"[1, 2]"' in run("predict", "model", "t", "--keep", "took,tags").stdout


def test_a_real_number_among_text_keeps_its_value(save):
    cells = [1.125, "82,5", "1,25", 7]
    with xlsxwriter.Workbook(out := io.BytesIO()) as book:
        book.add_worksheet().write_column(0, 0, ["a", *cells])
    for data in (save(out.getvalue()), pd.DataFrame({"a": cells})):
        assert read_table(data)["a"].to_list() == [1.125, 82.5, 1.25, 7]


@pytest.mark.parametrize("epoch_1904", [False, True])
@pytest.mark.parametrize("odd", ["-", "#SPILL!", "#CALC!"])
def test_times_on_the_first_visible_sheet(save, epoch_1904, odd):
    with xlsxwriter.Workbook(out := io.BytesIO(), {"date_1904": epoch_1904}) as book:
        hidden, sheet = book.add_worksheet(), book.add_worksheet()
        for row in range(5):
            hidden.write_row(row, 0, [1, 2])
        sheet.activate()
        hidden.hide()
        sheet.write_row(0, 0, ["start", "length", "region"])
        for place, style in enumerate(["h:mm", "[h]:mm"]):
            sheet.write_column(
                1, place, [0.25, 0.5 + place], book.add_format({"num_format": style})
            )
            sheet.write(3, place, "-") if odd == "-" else sheet.write_formula(
                3, place, "=1/0", None, "#REF!"
            )
        sheet.write_column(1, 2, ["EU", "NA", "AS"])
    with zipfile.ZipFile(out) as book, zipfile.ZipFile(path := save(b""), "w") as copy:
        for name in book.namelist():
            copy.writestr(name, book.read(name).replace(b"#REF!", odd.encode()))
    assert read_table(path).rows() == [(6, 6, "EU"), (12, 36, "NA"), (None, None, "AS")]


def test_the_model_is_saved_before_its_report_is_drawn(houses, tmp_path, monkeypatch):
    monkeypatch.setattr("foldfit.report.pages.model_page", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        foldfit.fit(houses, "price", degree=1, out=tmp_path / "m", report=tmp_path / "r.html")
    assert len(foldfit.load(tmp_path / "m").predict(houses)) == 600
