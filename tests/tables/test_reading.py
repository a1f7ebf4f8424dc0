"""A table saved in many ways must read as the clean one does."""

import datetime
import gzip
import io
import json
import os
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal
from reference.reading import in_pieces

import foldfit
from foldfit import FoldfitWarning, InputError, read_table

pytestmark = pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")

CLEAN = pl.DataFrame(
    {
        "town": ["Zürich", "São Paulo", "None", "Zürich", "Malmö", "São Paulo"] * 2,
        "day": [datetime.datetime(2024, 1 + n, 2 + 2 * n) for n in range(12)],
        "cost": [1234.5, -20.25, None, 1_000_000.0, 7.0, 0.125] * 2,
        "share": [float(n) for n in range(3, 15)],
    }
)


def written(
    separator=",", number="{:.12g}".format, day="%Y-%m-%d", blank="", share="{:g}", end="\n"
):
    def cell(text):
        return f'"{text}"' if separator.strip(" ") and separator.strip(" ") in text else text

    rows = [CLEAN.columns] + [
        [town, when.strftime(day), blank if cost is None else number(cost), share.format(part)]
        for town, when, cost, part in CLEAN.rows()
    ]
    return "".join(separator.join(map(cell, row)) + end for row in rows)


def continental(value):
    return f"{value:,.3f}".translate(str.maketrans(",.", ".,"))


def workbook():
    with xlsxwriter.Workbook(out := io.BytesIO()) as book:
        book.add_worksheet("Cover").write(0, 0, "Yearly costs")
        sheet, dated = book.add_worksheet("Data"), book.add_format({"num_format": "d/m/yy"})
        sheet.write(1, 1, "Costs by town")
        sheet.write_row(3, 1, CLEAN.columns)
        for number, row in enumerate([*CLEAN.rows(), ("Total", None, 2002442.75, 102)], 4):
            sheet.write_row(number, 1, row)
            sheet.write(number, 2, row[1], dated)
    return out.getvalue()


def through(write):
    write(out := io.BytesIO())
    return out.getvalue()


TEXT = written()
FORMS = {
    "tabs": written("\t"),
    "pipes": written("|"),
    "padded": written(" , "),
    "aligned": written("    ", blank="?"),
    "decimal commas": written(";", continental),
    "quoted decimal commas": written(",", continental),
    "thousands": written(number="{:,}".format),
    "spaced thousands": written(number=lambda v: f"{v:,}".replace(",", "\u202f")),
    "accounts": written(number=lambda v: f"(${-v:,})" if v < 0 else f"${v:,}"),
    "euros": written(";", lambda v: continental(v) + " €").encode("cp1252"),
    "percent": written(share="{:g}%"),
    "day first": written(day="%d/%m/%Y"),
    "month first": written(day="%m/%d/%y"),
    "month names": written(day="%a, %B %d, %Y"),
    "short months": written(day="%d-%b-%y"),
    "midnight": written(day="%d.%m.%Y 12:00 AM"),
    "zoned": written(day="%Y-%m-%dT00:00:00+02:00"),
    **{f"marker {m}": written(blank=m) for m in ("NA", "?", "#N/A", "***", "-", "#DIV/0!", "NaN")},
    "windows": written(end="\r\n"),
    "old mac": written(end="\r"),
    "marked": TEXT.encode("utf-8-sig"),
    "utf-16": written("\t").encode("utf-16"),
    "code page": TEXT.encode("cp1252"),
    "titles": "Costs, by town\nExported:,2024-05-01,,\n\n" + TEXT,
    "units": TEXT.replace("\n", "\n,,EUR,percent\n", 1),
    "dashes for units": TEXT.replace("\n", "\n,,-,-\n", 1),
    "wide digits": written(share="{:g}").replace(",3\n", ",３\n"),
    "declared": "sep=;\n" + written(";"),
    "blanks": written(end=",,\n").replace("\n", "\n,,,,,\n\n", 3),
    "totals": TEXT + "Total,,2002442.75,102\n\nSource: our own accounts\n",
    "unlabelled totals": TEXT + ",,2002442.75,102\n",
    "subtotals": TEXT.replace("Malmö", "Spring total,,1001214.25,18\nMalmö", 1)
    + "Later total,,1001228.5,84\n",
    "total on top": TEXT.replace("\n", "\nTotal,,2002442.75,102\n", 1),
    "questions": TEXT.replace(
        "\n", "\nWhere do you live?,When was it?,What did it cost?,Your share?\n", 1
    ),
    "euros first": written(number="€{}".format),
    "utf-16 unmarked": TEXT.encode("utf-16-le"),
    "section sign": "sep=§\n" + written("§"),
    "json array": json.dumps(CLEAN.to_dicts(), default=str, indent=1),
    "repeated header": TEXT.replace("Malmö", "town,day,cost,share\nMalmö", 1),
    "gzip": gzip.compress(TEXT.encode()),
    "parquet": through(CLEAN.write_parquet),
    "json lines": through(CLEAN.write_ndjson),
    "excel": workbook(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_one_and_only_lost_rows_are_warned_of(save, form):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_frame_equal(read_table(save(FORMS[form])), CLEAN)
    assert len(caught) == bool(re.search("total|units|questions|repeated|excel", form))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["£", "€773", "m²", "Île", "à", "Genève"])
@pytest.mark.parametrize("plain_rows", [3, 120_000])
def test_one_accent_anywhere_is_read_whole_and_in_pieces(save, encoding, word, plain_rows):
    path = save(("a,b\n" + "plain,1.5\n" * plain_rows + f"{word},2\n").encode(encoding))
    assert read_table(path)["a"][-1] == in_pieces(path, 600_000)[0]["a"][-1] == word


def test_another_code_page_is_asked_for(save):
    path = save("город,цена\nОмск,1\nКазань,2\n".encode("cp1251"))
    with pytest.raises(InputError, match="--encoding"):
        read_table(path, "цена")
    assert read_table(path, "цена", encoding="cp1251").row(0) == ("Омск", 1)


def test_a_level_called_average_is_data(save):
    assert read_table(save("area,quality\n50,Good\n61,Poor\n75,Good\n80,Average\n")).height == 4
    with pytest.warns(FoldfitWarning, match="labelled like totals, but do not add up"):
        assert len(read_table(save("area,quality\n50,Good\n61,Poor\n75,Good\n62,Average\n"))) == 4
    assert len(read_table(save("g,a,b\np,50,1\nq,61,9\nr,75,2\nAverage,62,4\n"))) == 3


@pytest.mark.parametrize(
    ("cells", "last"),
    [
        (["$ 5.00", " $ -   "], 0),
        (["7.-", "12.-"], 12),
        (["2024.01.13.", "2024.12.31."], datetime.datetime(2024, 12, 31)),
        (["5:30", "29:45"], 29.75),
        (["Dec-19", "Jan-20"], datetime.datetime(2020, 1, 1)),
        (["15/03/71", "15/03/55"], datetime.datetime(1955, 3, 15)),
    ],
)
def test_a_spreadsheets_own_spellings(save, cells, last):
    assert read_table(save("a,b\n" + "".join(f"{cell},1\n" for cell in cells)))["a"][-1] == last


def test_years_that_straddle_the_century_are_refused(save):
    with pytest.raises(InputError, match="century"):
        read_table(save("born,b\n15/03/48,1\n15/03/52,2\n"))


def test_a_workbook_keeps_small_numbers_and_reads_times_as_hours(save):
    with xlsxwriter.Workbook(out := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["dose", "start", "length"])
        for row in range(1, 9):
            sheet.write(row, 0, 1.234e-10 * row if row != 3 else "n.d.")
            for column, style in ((1, "h:mm"), (2, "[h]:mm")):
                sheet.write(
                    row, column, row * column**2 / 24, book.add_format({"num_format": style})
                )
        sheet.write_formula(2, 0, "=1/0", None, "#DIV/0!")
    table = read_table(save(out.getvalue()))
    assert table.row(-1) == pytest.approx((9.872e-10, 8, 32), rel=1e-12, abs=0)
    assert table["dose"].null_count() == 2


def test_names_that_polars_would_misread(save):
    assert read_table(save("x^2,^a$\n1,2\n3,4\n")).row(1) == (3, 4)


def test_folders_named_by_a_value_are_a_column(tmp_path):
    CLEAN.write_parquet(tmp_path / "all", partition_by="town")
    table = read_table(tmp_path / "all").select(CLEAN.columns)
    assert_frame_equal(table.sort("day"), CLEAN)


def test_a_pipe_and_a_json_array_come_in_one_piece(save):
    reader, writer = os.pipe()
    os.write(writer, TEXT.encode())
    os.close(writer)
    for data in (f"/dev/fd/{reader}", save(FORMS["json array"])):
        assert_frame_equal(in_pieces(data, 100)[0], CLEAN)
    os.close(reader)


def test_frames_of_every_library():
    frame = CLEAN.to_pandas()
    mixed = frame.astype({"cost": object, "town": "category", "share": "Int64"})
    mixed.loc[0, "cost"] = "1,234.5"
    for data in (frame, mixed, pa.table(CLEAN), CLEAN.lazy(), CLEAN.to_dict(as_series=False)):
        assert_frame_equal(read_table(data), CLEAN)
    assert read_table(pd.DataFrame(np.eye(2))).columns == ["0", "1"]


def test_what_is_skipped_is_counted(save):
    summary = foldfit.fit(save("Title\n" + FORMS["totals"]), "share", degree=1).summary
    assert sorted(note.split(": ")[1] for note in summary["notes"]) == ["1", "1", "2"]


@pytest.mark.parametrize("options", [{}, {"no_header": True}])
def test_no_header(save, options):
    table = read_table(save(TEXT.split("\n", 1)[1]), **options)
    assert_frame_equal(
        table, CLEAN.rename(dict(zip(CLEAN.columns, ["x1", "x2", "x3", "x4"], strict=True)))
    )


@pytest.mark.parametrize(
    ("content", "option", "settle", "first"),
    [
        ('a,b\n"1,234",1\n"2,500",2\n', "--decimal", {"decimal": ","}, 1.234),
        ("a;b\n1.234;1\n2.500;2\n", "--decimal", {"decimal": ","}, 1234),
        (
            "a,b\n01/02/2024,1\n03/02/2024,2\n",
            "--dates",
            {"dates": "mdy"},
            datetime.datetime(2024, 1, 2),
        ),
    ],
)
def test_an_ambiguity_names_the_column_and_the_option(save, content, option, settle, first):
    with pytest.raises(InputError, match=f"Column 'a'.*{option}"):
        read_table(save(content))
    assert read_table(save(content), **settle)["a"][0] == first


def test_another_column_can_settle_the_decimal_mark(save):
    assert read_table(save("a;b\n1,234;0,5\n2,500;2\n"))["a"].to_list() == [1.234, 2.5]


@pytest.mark.parametrize(
    ("head", "names"),
    [
        ("Lab run, March\nx,y\n", ["x", "y"]),
        ("Report,draft\n\nx,y\n", ["x", "y"]),
        ("x,y\n(m),kg\n", ["x", "y"]),
        ("2019,2020\n", ["2019", "2020"]),
        (",y\n", ["x1", "y"]),
        ("x,x\n", ["x", "x (2)"]),
        ("# made by hand\n# t y\n", ["t", "y"]),
    ],
)
def test_headers(save, head, names):
    body = "1,2.5\n3,4\n5,7\n8,1\n"
    table = read_table(save(head + (body if "," in head else body.replace(",", " "))))
    assert (table.columns, table.height) == (names, 4)


def test_one_column(save):
    assert read_table(save("dose\n1,5\n2,25\n3\n"))["dose"].to_list() == [1.5, 2.25, 3]
    assert read_table(save("town\nNew York\nSan Juan\n"))["town"].to_list() == [
        "New York",
        "San Juan",
    ]


def test_a_type_that_shows_late(save):
    table = read_table(save("a,b,c\n" + "1,,3\n2,,4\n" * 3000 + "2.5,x,A7\n"))
    assert table.row(-1) == (2.5, "x", "A7")


def test_a_stray_word_among_numbers_is_counted(save):
    with pytest.warns(FoldfitWarning, match="'a' has 1 cells that are not numbers.*'oops'.*row 51"):
        table = read_table(
            save("a,b\n" + "".join(f"{n}.5,1\n" for n in range(50)) + "oops,1\n1,1\n")
        )
    assert table["a"].null_count() == 1


def test_missing_codes_are_guessed_unless_any_is_given(save):
    path = save("a\n" + "".join(f"{value}\n" for value in [*range(20), -999, -999.0]))
    with pytest.warns(FoldfitWarning, match="-999 is far outside"):
        assert read_table(path)["a"].null_count() == 2
    assert read_table(path, missing=["NA"])["a"].null_count() == 0
    assert read_table(path, missing=["-999,0", 3])["a"].null_count() == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (bytes(range(256)) * 9, "not a table|not text"),
        (gzip.compress(TEXT.encode())[:-20], "cannot be read"),
        (FORMS["parquet"][:-20], "cannot be read"),
        (FORMS["excel"][:-200], "cannot be read"),
        (TEXT * 1 + "a,b,c,d,e\n" + TEXT, "Line 14 .* has 5 cells"),
        (TEXT + "Bern,2024-01-01\n" + TEXT, "Line 14 .* has 2 cells"),
        (TEXT + '"Bern,2024-01-01,1,2\n' + TEXT, "Line 14 .* quote"),
        (",".join(["1"] * 10_001), "limit is 10,000"),
        (TEXT + "x" * 200_000 + ",,1,2\n", "100,000 characters"),
    ],
    ids=lambda value: value if len(value) < 30 else "content",
)
def test_faults_are_named(save, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content))


def test_sheets_by_name(save):
    assert read_table(save(FORMS["excel"]), sheet="data").height == 12
    with pytest.raises(InputError, match=r"no sheet 'Other'\. It has 'Cover', 'Data'"):
        read_table(save(FORMS["excel"]), sheet="Other")


@pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
def test_real_untidy_files(data):
    for name, expected in json.loads((data / "untidy" / "expected.json").read_text()).items():
        path, target = data / "untidy" / name, expected["target"]
        summary = foldfit.fit(path, target, models=["linear"]).summary
        assert (summary["rows_read"], summary["rows_used"]) == (
            expected["rows"],
            expected["usable_rows"],
        )
        assert summary["target_mean"] == pytest.approx(expected["target_mean"], rel=1e-12)
        assert read_table(path, target).width == expected["columns"]


@pytest.mark.parametrize(
    ("lines", "rows"),
    [
        ("brand;y|Shell;3,5|Total;4,5|BP;5", 3),
        ("customer,a,b|Acme,20,0|Bolt,30,1|Total Wine,14,1|Dyn,5,0", 4),
        ("title,stars,y|Total Recall,5,9.9|Alien,2,5.5|Heat,3,3.2", 3),
        ("state,beds,y|Good,1,100|Poor,3,50|Good,2,150|Fair,2,90|Average,2,300", 5),
        ("g,a,y|Shell,20,|BP,30,|BP,10,|BP,10,|BP,70,", 5),
        ("g,a|BP,tbd|BP,20|BP,30|BP,40|BP,50|BP,60", 6),
        ("g,a,y|North,ND,BDL|North,1,2|North,3,4|North,5,6", 4),
        ("g;y|A;1,5|B;2,5|C;3|Summe;7|Quelle: Amt;", 3),
        ("g,y|A,1|A total,1|B,2|B,5|B total,7|C,4|C total,4|Grand total,12", 4),
        ("t,f,u|sec,kN,mV|1,2,3|4,5,6|7,8,1", 3),
        ("g,y|A,1|B,5|C,3|Source: ONS, 2024", 3),
    ],
)
def test_which_rows_are_data(save, lines, rows):
    table = read_table(save(lines.replace("|", "\n")))
    assert (len(table), table.columns) == (rows, re.split("[,;]", lines.partition("|")[0]))


@pytest.mark.parametrize("every", [700, 15_000, 30_000])
def test_subtotals_are_skipped_whole_and_in_pieces(save, every):
    values = np.arange(60_000) % 97
    groups = values[: len(values) // every * every].reshape(-1, every)
    text = "".join("".join(f"r,{v}\n" for v in own) + f"r total,{own.sum()}\n" for own in groups)
    path = save("region,y\n" + text)
    assert len(in_pieces(path, 100_000)[0]) == len(read_table(path)) == groups.size


@pytest.mark.parametrize(
    "cells", ["25.11.23 47.11.10 62.01.11", "09:00-10:00 14:00-15:30", "Dec-30 Dec-31 Jan-01"]
)
def test_codes_and_slots_stay_text(save, cells):
    table = read_table(save("a,b\n" + "".join(f"{cell},1\n" for cell in cells.split())))
    assert table["a"].to_list() == cells.split()


def test_mixed_currencies_are_refused(save):
    with pytest.raises(InputError, match=r"'price' .* mixes"):
        read_table(save("price,b\n$12,1\n€12,2\n"))


@pytest.mark.parametrize("rows", [8, 30, 300])
def test_a_brand_called_total_is_data_however_alike_the_numbers(rng, save, rows):
    for _ in range(10):
        brands = ["Total", "BP", "Total", *rng.choice(["Total", "Shell", "BP"], rows - 3)]
        place = rng.normal([48.85, 2.35, 1.8], [0.02, 0.002, 0.004], (rows, 3)).round(4)
        data = pl.DataFrame(place).with_columns(year=2024, brand=pl.Series(brands))
        assert read_table(save(data.write_csv())).height == rows


def test_aligned_text_with_a_thousands_comma_in_every_row(save):
    table = read_table(
        save("name   pop     y\nA      1,500   2.5\nB      12,250  3.5\nC      2,000   1\n")
    )
    assert table["pop"].to_list() == [1500, 12250, 2000]
