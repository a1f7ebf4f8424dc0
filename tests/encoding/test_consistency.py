"""A table reads alike however it comes and wherever its odd cells lie; and a row as its batch."""

import re
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from reference.reading import in_pieces

import foldfit
from foldfit import InputError

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def drawn(*cells):
    return lambda rng, rows: rng.choice(cells, rows).tolist()


def numbers(spelling, low, high, mark="."):
    return lambda rng, rows: [
        spelling.format(v).replace(".", mark) for v in rng.uniform(low, high, rows)
    ]


def days(spelling, last):
    def make(rng, rows):
        return [spelling.format(d=d, m=m) for d, m in rng.integers(1, [last + 1, 13], (rows, 2))]

    return make


# Each kind of column: its ordinary cells, and odd ones that may change what it is.
COLUMNS = {
    "decimals": (
        numbers("{:.2f}", 0, 50),
        ["-999", "oops", "<0.5", "3,5", "inf", "NA", "12 kg", None],
    ),
    "three decimals": (numbers("{:.3f}", 1, 9), ["2.5", "2,5", "594", "-9.99"]),
    "commas": (numbers("{:.1f}", 0, 50, ","), ["1.250", "-200", "-", "7"]),
    "thousands": (numbers("{:,.0f}", 1000, 9000), ["594", "1,234.5", "1,5"]),
    "whole": (numbers("{:.0f}", 100, 900), ["1.250", "2.5", "9" * 19, "007", "9999"]),
    "children": (drawn(*"01234"), ["99", "5+", "none", "many", "true", "-1"]),
    "money": (
        numbers("${:.2f}", 1, 99),
        ["¥300", "12.5", "$1.2k", "(blank)", "70c", "$5.00 CR", "-1"],
    ),
    "units": (numbers("{:.1f} nM", 1, 99), ["2.5 uM", "3", "3 furlongs"]),
    "brand": (drawn("Shell", "BP"), ["Total", "SHELL", "NA", "12", None]),
    "region": (drawn("EU", "NA"), [None, "Asia", "eu"]),
    "version": (drawn("3.1", "3.10", "3.2"), ["beta", "4"]),
    "day": (days("{d:02}/{m:02}/2024", 12), ["13/01/2024", "01/13/2024", "31/12/9999", "soon"]),
    "compact": (days("2024{m:02}{d:02}", 28), ["20240199", "99991231", "2024-01-05"]),
    "zoned": (days("2024-{m:02}-{d:02}T09:00+09:00", 28), ["2024-01-01T00:00Z", "2024-01-01"]),
    "time": (days("4{m}:{d:02}", 9), ["1:05:04", "DNF"]),
    "blank": (drawn(None), ["late", "1.5", "2024-01-01"]),
}


@st.composite
def tables(draw, rows):
    """Text cells, with the odd ones early, late or in the middle third, and perhaps a total."""
    rng, columns = np.random.default_rng(draw(st.integers(0, 999))), {}
    for name in draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=3, unique=True)):
        make, odd = COLUMNS[name]
        columns[name] = cells = make(rng, rows)
        for cell in draw(st.lists(st.sampled_from(odd), max_size=2)):
            count = draw(st.sampled_from([1, 3, rows // 4]))
            start = draw(st.sampled_from([1, rows // 3, rows - count]))
            cells[start : start + count] = [cell] * count
    y = rng.uniform(1, 9, rows).round(2)
    table = pl.DataFrame(
        columns | {"y": y.astype(str).tolist()}, dict.fromkeys([*columns, "y"], pl.String)
    )
    if draw(st.booleans()):
        total = pl.DataFrame({table.columns[0]: ["Total"], "y": [f"{y.sum():.2f}"]})
        table = pl.concat([table, total], how="diagonal")
    return table


def unquoted(remarks):
    """A row that is quoted has lost the last zeros of any number that was parsed on sight."""
    return re.sub(r"\.?0+\b", "", str(remarks))


def outcome(work):
    """The result and its warnings, or else the refusal without the name of its source."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return work(), [str(warning.message) for warning in caught]
        except InputError as error:
            return None, [str(error).split()[:2], str(error).split()[-4:]]


def saved(table, folder):
    table.write_csv(folder / "one.csv")
    for kind in ("csv", "parquet", "ndjson"):
        (folder / kind).mkdir()
        for number, part in enumerate(table.iter_slices(len(table) // 3 + 1)):
            getattr(part, f"write_{kind}")(folder / kind / f"{number}.{kind}")
    return [folder / name for name in ("one.csv", "csv", "parquet", "ndjson")]


@given(tables(3000), st.sets(st.integers(1, 5), min_size=1, max_size=2))
def test_every_way_of_giving_a_table_reads_alike(tmp_path_factory, table, others):
    dask = pytest.importorskip("dask.dataframe")
    paths = saved(table, tmp_path_factory.mktemp("forms"))
    expected, remarks = outcome(lambda: foldfit.read_table(table))
    partitions = dask.from_pandas(table.to_pandas(), npartitions=4)
    forms = [*paths, table.to_pandas(), partitions]
    for data in (forms[number] for number in [0, *others]):
        whole, streamed = (
            outcome(lambda d=data: foldfit.read_table(d)),
            outcome(lambda d=data: in_pieces(d, 50_000)),
        )
        for found, own in whole, streamed[0] or streamed:
            assert unquoted(own) == unquoted(remarks)
            assert expected is None or assert_frame_equal(found, expected) is None


@given(tables(900))
def test_a_streamed_fit_decides_as_one_in_memory(tmp_path_factory, table):
    dask = pytest.importorskip("dask.dataframe")
    partitions = dask.from_pandas(table.to_pandas(), npartitions=5)
    path = saved(table, tmp_path_factory.mktemp("forms"))[0]
    (whole, remarks), (streamed, own) = (
        outcome(lambda d=d: foldfit.fit(d, "y", degree=1)) for d in (path, partitions)
    )
    if whole is None:
        assert own == remarks
        return
    assert streamed._fitted.schema.spellings == whole._fitted.schema.spellings
    for key in ("rows_read", "rows_used", "columns", "missing_cells"):
        assert streamed.summary[key] == whole.summary[key]


@given(tables(60), st.data())
def test_a_record_alone_gets_what_it_gets_in_a_batch(tmp_path_factory, table, data):
    if (model := outcome(lambda: foldfit.fit(table, "y", degree=1))[0]) is None:
        return
    path, new = tmp_path_factory.mktemp("new") / "new.csv", table.drop("y")
    new.write_csv(path)
    batch = model.predict(path)
    assert batch == pytest.approx(model.predict(new))
    assert len(batch) == len(table)
    for row in {1, 20, len(new) - 1, data.draw(st.integers(0, len(new) - 1))}:
        new[row].write_csv(path)
        assert model.predict(path) == pytest.approx(batch[row : row + 1])
        assert model.predict(new[row]) == pytest.approx(batch[row : row + 1])
