from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit.auto.options import Options
from foldfit.auto.preparing import prepare_table
from foldfit.encoding.schema import as_dates
from foldfit.tables.sources import Source

DAYS = [date(2022, 11, 20) + timedelta(n) for n in range(60)]
WEEKS = [date(2020, 6, 1) + timedelta(7 * n) for n in range(60)]
MONTHS = [date(2018 + n // 12, n % 12 + 1, 1) for n in range(40)]


def read(save, cells, **options):
    path = save("t,y\n" + "".join(f"{cell},{n}.5\n" for n, cell in enumerate(cells)), "t.csv")
    options = Options.of("y", {"time": "t", **options})
    return prepare_table(Source(path, options.reading), options)


@pytest.mark.parametrize(
    ("days", "spelling", "options"),
    [
        (DAYS, "{0:%d%m%Y}", {}),
        (DAYS, "{0:%m%d%Y}", {}),
        (DAYS, "{0:%y%m%d}", {"dates": "ymd"}),
        (DAYS, "{0:%m%d%y}", {}),
        (MONTHS, "{0:%d%m%Y}", {"dates": "dmy"}),
        (WEEKS, "{0:%G%V}", {}),
        (MONTHS, "{0:%Y%m}", {}),
        (MONTHS, "{0:%m%Y}", {}),
        (MONTHS, "{0.month}.{0.year}", {}),
        (MONTHS, "{0:%Y.%m}", {}),
        (MONTHS[::3], "{0.year}{1}", {}),
        (MONTHS[::3], "{0.year}.{1}", {}),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_each_layout_gives_its_dates(save, days, spelling, options):
    data = read(save, [spelling.format(d, (d.month + 2) // 3) for d in days], **options).data
    found = as_dates(data.rows.x[np.argsort(data.places), 0]).astype("datetime64[D]")
    assert found.tolist() == days


@pytest.mark.parametrize(
    "cells",
    [
        range(1990, 2020),
        range(1, 500),
        range(1012023, 1012060),
        range(200_101, 200_140),
        [100 * year + term for year in range(1, 8) for term in (1, 2)],
        np.arange(2010, 2016, 0.25),
        np.arange(20_101, 20_160) / 10,
        range(1_700_000_000, 1_700_900_000, 3600),
    ],
    ids=str,
)
def test_a_count_stays_a_number(save, cells):
    assert read(save, cells).schema.columns[0].kind == "number"


def test_an_order_in_doubt_is_a_question(save):
    with pytest.raises(foldfit.InputError, match="--dates dmy or --dates mdy"):
        read(save, [f"{day:%d%m%Y}" for day in MONTHS])


@pytest.mark.filterwarnings("ignore:.*is blank", "error:.*outside")
def test_new_rows_are_read_in_the_layout_of_training():
    table = pl.DataFrame({"t": [int(f"{day:%d%m%Y}") for day in DAYS], "y": np.arange(60.0)})
    model = foldfit.fit(table, "y", time="t", alpha=0)
    assert model.predict({"t": [19012023, 20012023]}) == pytest.approx([60, 61])
    with pytest.warns(foldfit.FoldfitWarning, match="not dates"):
        model.predict({"t": [45012023]})
