"""Rows are skipped only on evidence that an ordinary table could not show."""

import io

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from reference.reading import in_pieces

import foldfit
from foldfit import FoldfitWarning, InputError, read_table

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")


def procedures(rng, rows=400):
    names = rng.choice(["Total knee replacement", "ACL repair", "Total hip", "Sum of parts"], rows)
    flags = {f"flag{n}": 1 * (rng.random(rows) < 0.05) for n in range(5)}
    numbers = {"age": rng.integers(20, 90, rows), "cost": rng.integers(5000, 9000, rows)}
    return pl.DataFrame({"procedure": names} | flags | numbers)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_a_procedure_named_total_is_data(save, seed):
    data = procedures(np.random.default_rng(seed), [12, 400][seed % 2])
    assert len(read_table(save(data.write_csv()))) == len(data)


def test_a_real_total_is_found_among_such_procedures(rng, save):
    data = procedures(rng)
    total = data.sum().with_columns(procedure=pl.lit("Total"))
    for form in (save(pl.concat([data, total]).write_csv()), pl.concat([total, data])):
        with pytest.warns(FoldfitWarning, match="totals and notes are skipped: 1, such as 'Total,"):
            assert read_table(form)["cost"].to_list() == data["cost"].to_list()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(5))
def test_many_titles_with_the_word_total_are_data(seed):
    rng = np.random.default_rng(seed)
    titles = [f"Total Recall {n}" if rng.random() < 0.4 else f"Film {n}" for n in range(300)]
    data = pl.DataFrame(
        {"title": titles, "stars": rng.integers(0, 4, 300), "y": rng.normal(size=300)}
    )
    assert len(read_table(data)) == 300


@pytest.mark.parametrize("on_top", [False, True])
def test_nested_subtotals_beside_a_rate(rng, save, on_top):
    def line(label, sales):
        return [f"{label},{sum(sales):.2f},{rng.uniform(0, 1):.2f}"]

    def group(total, rows):
        return total + rows if on_top else rows + total

    sales, lines = rng.uniform(10, 99, (3, 2, 4)).round(2), []
    for r, region in enumerate(sales):
        towns = [
            group(line(f"Town {r}{t} total", own), [line("shop", [v])[0] for v in own])
            for t, own in enumerate(region)
        ]
        lines += group(line(f"Region {r} total", region.ravel()), [*towns[0], *towns[1]])
    lines = group(line("Grand total", sales.ravel()), lines)
    assert read_table(save("\n".join(["name,sales,rate", *lines])))["sales"].to_list() == [
        *sales.flat
    ]


@pytest.mark.parametrize(
    ("last", "kept"),
    [("Total,9000", False), ("World,4650", False), ("Total,150", True), ("Total Wine,9000", True)],
)
def test_a_last_row(save, last, kept):
    text = "shop,y\n" + "".join(f"s{n},{10 * n}\n" for n in range(1, 31)) + last
    assert len(read_table(save(text))) == 30 + kept


def test_each_file_of_a_folder_may_have_its_total(rng, tmp_path):
    parts = [procedures(rng, 30) for _ in range(3)]
    for number, part in enumerate(parts):
        total = part.sum().with_columns(procedure=pl.lit("Total"))
        pl.concat([part, total]).write_csv(tmp_path / f"{number}.csv")
    assert len(read_table(tmp_path)) == len(in_pieces(tmp_path, 1000)[0]) == 90


@pytest.mark.filterwarnings("error")
def test_a_ticked_cell_may_repeat_its_name(rng, save):
    names = ["Wifi", "Pool", "Parking", "Gym"]
    ticks = pl.DataFrame({n: [n if t else None for t in rng.random(300) < 0.7] for n in names})
    ticks = pl.concat([pl.DataFrame({name: [name] for name in names}), ticks])
    priced = ticks.with_columns(price=pl.Series([f"${v:.2f}" for v in rng.uniform(50, 99, 301)]))
    assert len(read_table(save(priced.write_csv()))) == 301
    assert read_table(save(ticks.write_csv())).count().equals(ticks.count())


MONTHS = "period,rain\n" + "".join(f"{n},{n}.5\n" for n in range(1, 13))
YEARS = "period,rain\n" + "".join(f"{n},{n - 1900}.5\n" for n in range(2001, 2007))


@pytest.mark.parametrize(
    "second",
    [
        YEARS,
        YEARS.replace("period,rain", "year,total"),
        YEARS.replace("\n", ",7\n").replace("rain,7", "rain,sun"),
    ],
)
def test_stacked_tables_are_refused_with_their_lines(save, run, second):
    path = save("By month\n" + MONTHS + "\nBy year\n" + second)
    with pytest.raises(InputError, match=r"several tables.*--lines 2\.\.14 or --lines 17\.\.23"):
        read_table(path)
    assert read_table(path, lines="2..14")["period"].to_list() == [*range(1, 13)]
    assert read_table(path, lines=(17, 23))[:, 0].to_list() == [*range(2001, 2007)]
    assert read_table(path, lines=range(4, 8))["period"].to_list() == [2, 3, 4, 5]
    assert "Read 12 rows" in run("fit", path, "--target", "rain", "--lines", "2..14").stdout
    assert "--lines takes" in run("fit", path, "--target", "rain", "--lines", "9", code=2).stderr


def test_stacked_tables_are_refused_in_pieces_and_in_a_sheet(save):
    path = save(MONTHS + "1,2.5\n" * 20_000 + "\nBy year\n" + YEARS + "1,2.5\n" * 20_000)
    with pytest.raises(InputError, match=r"--lines 1\.\.20013 or --lines 20016\.\.40022"):
        in_pieces(path, 50_000)
    with xlsxwriter.Workbook(out := io.BytesIO(), {"strings_to_numbers": True}) as book:
        sheet = book.add_worksheet()
        for number, line in enumerate((MONTHS + "\nBy year\n" + YEARS).splitlines(), 2):
            sheet.write_row(number, 1, line.split(","))
    with pytest.raises(InputError, match=r"--lines 3\.\.15 or --lines 18\.\.24"):
        read_table(save(out.getvalue()))
    assert read_table(save(out.getvalue()), lines="18..").shape == (6, 2)


def test_pages_of_one_report_are_one_table(save):
    assert len(read_table(save("\n".join(["Rainfall\n" + MONTHS] * 3)))) == 36


LOGGER = (
    '"TOA5","Hill","CR1000","1234","CR1000.Std.32","CPU:met.CR1","5555","Hourly"\n'
    '"TIMESTAMP","RECORD","BattV","AirT"\n"TS","RN","Volts","Deg C"\n"","","Min","Avg"\n'
    + "".join(f'"2024-01-01 {n:02}:00:00",{n},12.{n % 7},{n}.5\n' for n in range(24))
)
SURVEY = (
    "Respondent ID,How old are you?,Do you cycle?,Which do you own?,,Score\n"
    ",Open-Ended Response,Response,Car,Boat,Response\n"
    + "".join(
        f"{n},{20 + n},{'Yes' if n % 3 else 'No'},Car,{'Boat' * (n % 2)},{n % 5}\n"
        for n in range(24)
    )
)
QUESTIONS = (
    "StartDate,Q1,Q2\nStart Date,Your age in years,Rate us\n"
    '"{""ImportId"":""a""}","{""ImportId"":""b""}",'
    '"{""ImportId"":""c""}"\n'
    + "".join(f"2024-01-{n + 1:02},{20 + n},{n % 5}\n" for n in range(24))
)
UNITS = "depth,flow,load\nfathom,gallons,stone\n" + "".join(
    f"{n}.5,{n % 7},{n % 5}\n" for n in range(24)
)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (LOGGER, "TIMESTAMP|RECORD|BattV|AirT"),
        (
            SURVEY,
            "Respondent ID|How old are you?|Do you cycle?|"
            "Which do you own? Car|Which do you own? Boat|Score",
        ),
        (QUESTIONS, "StartDate|Q1|Q2"),
        (UNITS, "depth|flow|load"),
    ],
    ids=["logger", "survey", "questions", "units"],
)
def test_several_header_lines(save, content, names):
    path, names = save(content), names.split("|")
    with pytest.warns(FoldfitWarning, match="Under the header"):
        table = read_table(path)
    assert (table.columns, len(table)) == (names, 24)
    model = foldfit.fit(path, names[-1], degree=1)
    assert model.predict(path) == pytest.approx(model.predict(table))


@pytest.mark.parametrize(
    "records",
    [
        ["Luigi,40,0", "Taco Hut,40,0", "Dim Sum House,80,0", "Zed,25,1"],
        ["Good,1,2", "Poor,3,4", "Total,4,6", "Source: us,,"],
        ["(blank),(blank),(blank)", "Good,1,2", "Good,3,4"],
        ["Bob,absent,ill", "Good,1,2", "Good,3,4"],
        [",,", "Good,1,2", ",,", "name,a,b", ",,"],
        ["Good", "Good,1", "Poor,3,4"],
    ],
)
def test_predict_writes_a_row_for_every_record(rng, save, records):
    a, b = rng.uniform(0, 80, (2, 60))
    data = {"name": rng.choice(["Good", "Poor"], 60), "a": a, "b": b, "y": a + b}
    model = foldfit.fit(data, "y", degree=1)
    alone = [model.predict(save(f"name,a,b\n{record}\n"))[0] for record in records]
    assert model.predict(save("\n\n".join(["name,a,b", *records]))) == pytest.approx(alone)


@pytest.mark.parametrize("blank", ["", '""'])
def test_a_blank_line_of_one_column_is_a_record(rng, save, blank):
    x = rng.uniform(0, 9, 50)
    model = foldfit.fit({"age": x, "y": 2 * x}, "y", degree=1)
    found = model.predict(save("".join(f"{cell}\n" for cell in ["age", blank, 1, blank, 3, blank])))
    assert found == pytest.approx([2 * x.mean(), 2, 2 * x.mean(), 6, 2 * x.mean()])


def test_inch_marks_among_cells_of_several_lines(save):
    rows = ['5" pipe,1', '"two\nlines, 3",2', '"a ""b""\n4,4\n",3', "plain,4"] * 5000
    path = save("\n".join(["item,y", *rows]))
    for table in (read_table(path), in_pieces(path, 50_000)[0]):
        assert table["y"].to_list() == [1, 2, 3, 4] * 5000
        assert table["item"][:3].to_list() == ['5" pipe', "two\nlines, 3", 'a "b"\n4,4']


@pytest.mark.parametrize("label", ["average", "Total", "North total", "All"])
@pytest.mark.parametrize("share", [0.05, 0.4, 0.8])
@pytest.mark.parametrize("columns", [1, 2, 6])
def test_a_level_among_small_counts_is_data(rng, label, share, columns):
    for rate in (0.1, 1, 3):
        counts = rng.poisson(rate, (columns, 200)) * rng.integers(1, 3, (columns, 200))
        data = pl.DataFrame(counts.T, orient="row")
        data = data.with_columns(level=pl.Series(np.where(rng.random(200) < share, label, "other")))
        assert len(read_table(data)) == 200


@pytest.mark.parametrize(
    ("lines", "shape"),
    [
        ("reg,a,b|N,19.63,32.47|S,55.52,77.51|E,92.06,13.04|All,167.21,123.02", (3, 3)),
        ("reg,a,b|N,19.5,32.5|S,55.5,77.5|E,93,13|All,56,41", (3, 3)),
        ("g,y|a,1.5|b,2.25|Zwischensumme,3.75|c,4|d,1.5|Zwischensumme,5.5", (4, 2)),
        ("sample,pb,cd|S0,not tested,not tested|S1,1.7,1|S2,2,3|S3,2,5|S4,1,1|S5,3,2", (6, 3)),
        (
            "comment,age|It was all quite fine,3|Not what I had hoped,4|ok,5|I will not come back,",
            (4, 2),
        ),
        ("item,2024-01-01,2024-02-01|tea,1.5,2|jam,3,4|oil,5,6", (3, 3)),
        (",amt,amt,n,n|prod,a,b,a,b|reg,,,,|N,1,2,3,4|S,2,4,1,1|E,5,1,2,2", (3, 5)),
    ],
)
def test_exports_and_their_ordinary_twins(save, lines, shape):
    assert read_table(save(lines.replace("|", "\n"))).shape == shape
