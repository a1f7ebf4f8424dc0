"""A time that is spread over several columns."""

import calendar

import numpy as np
import polars as pl
import pytest

import foldfit
from foldfit.auto.options import Options
from foldfit.auto.preparing import prepare_table
from foldfit.families.history import clock
from foldfit.tables.sources import Source

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
NAMES, N = np.array(calendar.month_name[1:]), np.arange(96)
GERMAN = np.array(["Jan", "Feb", "Mär", "Apr", "Mai", *NAMES[5:9], "Okt", "Nov", "Dez"])
YEARS, MONTHS, QUARTERS = 2015 + N // 12, N % 12, {"year": 2000 + N // 4}
DAYS = pl.Series(np.datetime64("2019-11-01") + np.arange(500))
HOURS = DAYS.head(70).gather(np.arange(70 * 24) // 24)
PANEL = {"year": 2000 + np.arange(600) // 30, "shop": np.arange(600) % 30}
NOISE = np.random.default_rng(0).integers(0, 12, 600)


def parts(days):
    return {"year": days.dt.year(), "month": days.dt.month(), "day": days.dt.day()}


def prepared(columns, time="year"):
    data, options = pl.DataFrame(columns), Options.of("y", {"time": time})
    data = data.with_columns(y=np.random.default_rng(0).normal(size=len(data)))
    return prepare_table(Source(data, options.reading), options)


@pytest.mark.parametrize(
    ("step", "columns"),
    [
        ("month", {"year": YEARS, "month": NAMES[MONTHS]}),
        ("month", {"year": YEARS, "when": GERMAN[MONTHS]}),
        ("month", {"year": YEARS, "MonthOfYear": MONTHS + 1, "quarter": MONTHS // 3 + 1}),
        ("month", {"year": YEARS, "period": [f"M{n + 1:02}" for n in MONTHS]}),
        ("month", {"year": YEARS - 2014, "month_no": MONTHS, "label": NAMES[MONTHS]}),
        ("month", {"year": YEARS, "month": NAMES[(MONTHS + 6) % 12]}),  # from July to June
        ("month", {"year": YEARS, "month": (MONTHS + 3) % 12 + 1}),
        ("quarter", QUARTERS | {"part": [f"Q{n % 4 + 1}" for n in N]}),
        ("quarter", QUARTERS | {"fiscal_qtr": N % 4 + 1}),
        ("week", {"year": 2018 + np.arange(156) // 52, "week": np.arange(156) % 52 + 1}),
        ("week", parts(DAYS.gather_every(7))),
        ("day", parts(DAYS) | {"day_of_week": DAYS.dt.weekday(), "week": DAYS.dt.week()}),
        ("day", {"year": DAYS.dt.year(), "doy": DAYS.dt.ordinal_day()}),
        ("hour", parts(HOURS) | {"hour": np.arange(len(HOURS)) % 24}),
    ],
)
def test_the_parts_make_one_series_in_order(step, columns):
    read = prepared(columns)
    assert read.summary["notes"][0].startswith(f"one series, in steps of 1 {step} of 'year' and")
    assert len(read.summary["notes"]) == 1
    timeline, x = read.schema.timeline, read.data.rows.x[np.argsort(read.data.places)]
    assert (np.diff(timeline.times(x)) > 0).all()
    np.testing.assert_allclose(clock(timeline, x).predict(x), timeline.times(x), rtol=1e-12)


@pytest.mark.parametrize(
    ("series", "columns"),
    [
        ("30 series by 'shop'", PANEL | {"best month": NAMES[NOISE]}),
        ("30 series by 'shop'", PANEL | {"peak_month": NOISE + 1}),
        ("12 series by 'store'", {"year": YEARS, "store": MONTHS + 1}),
        ("12 series by 'age_months'", {"year": YEARS, "age_months": MONTHS + 1}),
        ("12 series by 'unit'", {"year": YEARS, "unit": [f"M{n + 1}" for n in MONTHS]}),
        ("4 series by 'who'", QUARTERS | {"who": ["Janet", "Mary", "Julia", "Augusta"] * 24}),
    ],
)
def test_what_only_looks_like_a_part_is_none(series, columns):
    assert f"{series}, in steps of 1 year of 'year'" in prepared(columns).summary["notes"]


def test_a_part_alone_is_refused_as_the_time():
    with pytest.raises(foldfit.InputError, match="starts again in each 'year'"):
        prepared({"year": YEARS, "month": MONTHS + 1}, "month")
    with pytest.raises(foldfit.InputError, match="lacks its year"):
        prepared({"month": DAYS.dt.month(), "day": DAYS.dt.day()}, "month")
    assert prepared({"year": YEARS, "month": N + 1}, "month").schema.timeline
    assert prepared({"year built": YEARS, "month": MONTHS + 1}, "month").schema.timeline


def test_four_years_of_named_months_are_forecast_into_the_fifth(rng, tmp_path):
    mean = (100 + N) * (1 + 0.3 * (MONTHS == 11) - 0.2 * (MONTHS == 1))
    data = pl.DataFrame({"year": YEARS, "month": NAMES[MONTHS], "y": rng.normal(mean)})
    foldfit.fit(data[:48], "y", time="year", out=tmp_path / "m", report=tmp_path / "m.html")
    model, later = foldfit.load(tmp_path / "m"), data[48:60]
    assert model.summary["forecast"]["cut_offs"][-1] == "2018-08-01"
    np.testing.assert_allclose(model.predict(later), mean[48:60], rtol=0.04)
    assert model.extrapolated(later).tolist() == [False] * 4 + [True] * 8
    assert model.score(later)["rmse"] < 4
    with pytest.warns(foldfit.FoldfitWarning, match="further ahead than"):
        model.predict({"year": 2019, "month": "November"})
