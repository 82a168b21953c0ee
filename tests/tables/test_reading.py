"""A table gives the same values however it was saved, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import os
import threading
import zipfile

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widemargin.tables import read_table

CLEAN = """\
city,joined,spend,plan
Paris,2024-01-31,1234.5,basic
Rome,2024-02-01,-0.25,plus
Paris,2024-03-15,,basic
Rome,2024-12-02,17,plus
"""
EXPECTED = {
    "city": ["Paris", "Rome", "Paris", "Rome"],
    "joined": list(pd.to_datetime(["2024-01-31", "2024-02-01", "2024-03-15", "2024-12-02"])),
    "spend": [1234.5, -0.25, None, 17],
    "plan": ["basic", "plus", "basic", "plus"],
}
HEADER, *LINES = CLEAN.splitlines(keepends=True)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def values(frame):
    return {name: [None if pd.isna(x) else x for x in column] for name, column in frame.items()}


def zipped(**files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def dated(spelling):
    text = CLEAN
    for date in EXPECTED["joined"]:
        text = text.replace(f"{date:%Y-%m-%d}", f'"{date:{spelling}}"')
    return text


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "spaced": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "grouped points": EUROPEAN.replace("1234", "1.234"),
    "grouped spaces": EUROPEAN.replace("1234", "1\u202f234"),
    "money": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)"),
    "question marks": CLEAN.replace(",,", ",?,"),
    "spreadsheet errors": CLEAN.replace(",,", ",#N/A,"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
    "zip": zipped(table=CLEAN),
    "title": "Customers, by city\n\n" + CLEAN,
    "padded title": "Customers,,,\nExported,2025-01-01,,\n,,,\n" + CLEAN,
    "excel's hint": "sep=;\n" + EUROPEAN,
    "group names": "Who,Who,Account,Account\n" + CLEAN,
    "units": HEADER + ",,EUR,\n" + "".join(LINES),
    "empty rows": CLEAN.replace("basic\n", "basic\n\n,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "total": CLEAN + "Total,,1251.25,\nMean,,417.08,\n\nSource: the ledger,,,\n",
    "joined files": HEADER + "".join(LINES[:2]) + HEADER + "".join(LINES[2:]),
    "day first": dated("%d.%m.%Y"),
    "month first": dated("%m/%d/%y"),
    "month names": dated("%B %d, %Y"),
    "times": dated("%d-%b-%Y 12:00 AM"),
}


@pytest.mark.parametrize("way", SAVED)
def test_any_way_of_saving_gives_the_same_values(read, way):
    assert read(SAVED[way]) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp949", ["서울특별시", "부산광역시"]),
        ("cp932", ["東京都", "大阪府"]),
        ("cp1252", ["Zürich", "Köln"]),
        ("cp1252", ["España", "São Paulo"]),
        ("cp1252", ["fee in £", "fee in ¥"]),
        ("cp1250", ["Łódź", "Gdańsk"]),
        ("cp1251", ["да", "нет"]),
        ("utf-8", ["30 ℃ ✅", "№ 5 👩"]),
    ],
)
def test_encodings_even_after_many_plain_lines(read, encoding, words):
    text = "size,city\n" + "1,Rome\n" * 10_000 + "".join(f"2,{word}\n" for word in words * 9)
    found = read(text.encode(encoding))["city"][-2:]
    assert found == read(text.encode("utf-16"))["city"][-2:]
    assert found == read(text.encode(encoding), encoding=encoding)["city"][-2:]
    assert found[0][-1] == words[0][-1]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
@pytest.mark.parametrize("pattern", ["£{}", "£ {}", "{} £", "{} €", "¥{}", "¥ {}", "{}°C", "{} µm"])
def test_one_symbol_is_enough_to_go_by(read, encoding, pattern):
    text = "n,v\n" + "".join(f"{n % 2},{pattern.format(n + 0.5)}\n" for n in range(5))
    assert read(text.encode(encoding))["v"] == [0.5, 1.5, 2.5, 3.5, 4.5]


def test_accounts_in_pounds_and_cp1252(read):
    text = "n,v\n1,£12.50\n2,£ (12.00)\n3, £ -   \n"
    assert read(text.encode("cp1252"))["v"] == [12.5, -12, 0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["950", "15K", "2K"], [950, 15e3, 2e3]),
        (["250K", "12M", "3B"], [25e4, 12e6, 3e9]),
        (["950", "1.2K", "15k", "1.1M", "2B"], [950, 1200, 15e3, 1.1e6, 2e9]),
        (["$1.5m", "$300k", "($2.5K)", "$12"], [1.5e6, 3e5, -2500, 12]),
        (["1,5 Mio. €", "300 Tsd. €", "950 €"], [1.5e6, 3e5, 950]),
        (["1.2 million", "15 thousand", "950", "2T"], [1.2e6, 15e3, 950, 2e12]),
        (["3.5万", "980", "1.2億"], [35e3, 980, 1.2e8]),
        (["1.8m", "1.75m", "2m"], [1.8, 1.75, 2]),
        (["300 K", "273.5 K"], [300, 273.5]),
        (["1 day", "3 days", "2 Days"], [1, 3, 2]),
        ([" $(1,200.50)", " $ 7.00 ", " $ -   ", "-$3", "$ (4)"], [-1200.5, 7, 0, -3, -4]),
        (["(7,50) €", "(1,5 €)", "2,5- €", "3 €"], [-7.5, -1.5, -2.5, 3]),
        (["(7%)", "(2.5)%", "0", "10 %"], [-0.07, -0.025, 0, 0.1]),
        (["▲1,200.5", "300"], [-1200.5, 300]),
        (["$5.25", "6.5", "7", "8"], [5.25, 6.5, 7, 8]),
    ],
)
def test_multipliers_units_and_accounts(read, cells, expected):
    assert read("k\tv\n" + "".join(f"a\t{cell}\n" for cell in cells))["v"] == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["950", "1.2 tys", "15 tys", "320", "4.5 tys", "88 tys"],
        ["1.2 K", "15 K", "950", "320"],
        ["10.50 CR", "3.25", "7.75 CR", "1.50", "8.25", "2.75"],
        ["1.5 kg", "300 g", "2.5 kg", "450 g"],
        ["10%", "20", "35%", "45%", "50%"],
    ],
)
def test_a_suffix_that_changes_the_meaning_of_some_cells_is_refused(read, cells):
    with pytest.raises(ValueError, match=r"column 'v'.* is not a number"):
        read("k,v\n" + "".join(f"a,{cell}\n" for cell in cells))


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y/%m/%d", "%y.%m.%d", "%d-%m-%y", "%d.%m.%y"])
def test_years_of_two_digits_are_told_from_days_by_their_spread(read, spelling):
    days = pd.date_range("2021-01-01", periods=50, freq="17D")
    assert read("k,v\n" + "".join(days.strftime(f"a,{spelling}\n")))["v"] == list(days)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("EU NA AS", ["EU", "NA", "AS"]), ("Paris NA Rome ?", ["Paris", None, "Rome", None])],
)
def test_a_word_for_a_gap_is_a_category_if_it_looks_like_the_others(read, cells, expected):
    assert read("k,v\n" + "".join(f"1,{cell}\n" for cell in cells.split()))["v"] == expected


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("".join(LINES), ["column 1", "column 2", "column 3", "column 4"], 4),
        ("7,,,\n1,2,3,4\n5,1,2,0\n", ["column 1", "column 2", "column 3", "column 4"], 3),
        ("1,2\n3,4\n", ["column 1", "column 2"], 2),
        ("1,5;2,5\n3,5;4,5\n", ["column 1", "column 2"], 2),
        ("a,x\nb,x\na,y\nb,y\n", ["column 1", "column 2"], 4),
        ("size,hue\na,x\nb,x\na,y\n", ["size", "hue"], 3),
        ("0,1,2\n5.5,1,0\n2.5,0,7\n", ["0", "1", "2"], 2),
        ("land,2019,2020\nA,5,1\nB,2,0\n", ["land", "2019", "2020"], 2),
        (",a,a\n0,5,1\n1,2,0\n", ["column 1", "a", "a (column 3)"], 2),
        ('"a" "b"\n"r1" 5 1\n"r2" 2 0\n"r3" 2 0\n', ["column 1", "a", "b"], 3),
        ("body mass\n1\n2\n", ["body mass"], 2),
        ("rating,x,y\nGood,1,2\nAverage,3,4\n", ["rating", "x", "y"], 2),
    ],
)
def test_the_header_is_told_from_the_data(read, text, names, rows):
    found = read(text)
    assert (list(found), len(found[names[0]])) == (names, rows)


@pytest.mark.parametrize(
    ("text", "cause", "options", "first"),
    [
        (
            "a;b\n1,234;x\n2,500;y\n",
            "line 2, column 'a': '1,234' can",
            {"decimal_comma": True},
            1.234,
        ),
        ("a\tb\n2.500\tx\n25\ty\n", "--decimal-point or", {"decimal_comma": True}, 2500),
        ("a,b\n23-02-14,x\n", "--year-first", {"year_first": True}, pd.Timestamp(2023, 2, 14)),
        ("a;b\n1.234;x\n25;y\n", "--decimal-point or", {"decimal_comma": True}, 1234),
        ("a,b\n01/02/2024,x\n", "--month-first or", {"day_first": True}, pd.Timestamp(2024, 2, 1)),
        (
            "a,b\n01/02/2024,x\n13/02/2024,x\n02/13/2024,x\n",
            "line 2, column 'a'",
            {"day_first": False},
            pd.Timestamp(2024, 1, 2),
        ),
    ],
)
def test_doubt_is_refused_until_an_option_settles_it(read, text, cause, options, first):
    with pytest.raises(ValueError, match=cause):
        read(text)
    assert read(text, **options)["a"][0] == first


def test_other_columns_can_settle_a_doubt(read):
    assert read("a;b\n1.234;0,5\n25;1\n")["a"] == [1234, 25]
    assert read("a;b\n1.234;0.5\n25;1\n")["a"] == [1.234, 25]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "no rows"),
        (HEADER, "no rows of data"),
        (CLEAN.replace("Rome,", "Rome,Italy,", 1), "line 3 has 5 field"),
        (CLEAN.replace("-0.25,", ""), "line 3 has 3 field"),
        (CLEAN.replace("Rome", '"Rome', 1), "line 3 opens a quote"),
        (CLEAN.replace("Rome", '"Rome'), "line 3 opens a quote"),
        ("size,hue\n1,5,red\n1,7,red\n", "line 2 has 3 field"),
        (CLEAN.replace("17", "inf"), "line 5, column 'spend': 'inf' is infinite"),
        (
            "a,b\n" + "".join(f"{n} kg,1\n" for n in range(30)) + "5 g,1\n",
            "'5 g' is not a number of kg",
        ),
        ("a,b\n1,1\n2,1\n3,1\n4O,1\n5,1\n", "line 5, column 'a': '4O' is not a number"),
        (gzip.compress(CLEAN.encode())[:-12], "compressed data is damaged"),
        (zipped(one=CLEAN, two=CLEAN), "holds 2 files"),
        (zipped(one=CLEAN)[:-30], "damaged"),
        (b"PAR1" + bytes(50), "Parquet file is damaged"),
        (b"\xd0\xcf\x11\xe0" + bytes(50), "workbook is damaged"),
        ("@relation r\n@attribute a real\n@data\n1\n1,2\n", "line 5 has 2 value"),
    ],
)
def test_a_fault_is_named(read, data, cause):
    with pytest.raises(ValueError, match=f"data.*{cause}"):
        read(data)


def test_a_workbook_with_a_margin_a_title_and_other_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Now")
    for row in [["Customers"], [], EXPECTED, *zip(*EXPECTED.values(), strict=True)]:
        sheet.append([None, *row])
    book.save(path := tmp_path / "book.xlsx")
    assert values(read_table(path)) == EXPECTED

    for row in (["rate", "count"], [1.234, 2], [25, 3]):
        (book["Old"] if "Old" in book else book.create_sheet("Old")).append(row)
    book.save(path)
    with pytest.raises(ValueError, match="'Now', 'Old' all hold tables; choose one with --sheet"):
        read_table(path)
    assert values(read_table(path, sheet="old")) == {"rate": [1.234, 25], "count": [2, 3]}


def test_a_cell_merged_down_holds_for_each_row(tmp_path):
    book = openpyxl.Workbook()
    for row in (["city", "n"], ["Rome", 1], [None, 2], [None, 3]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "book")
    assert values(read_table(tmp_path / "book"))["city"] == ["Rome", "Rome", None]


def test_a_cell_merged_down_in_ods(read):
    def cell(text, attributes=""):
        start = f'<table:table-cell office:value-type="string" {attributes}>'
        return f"{start}<text:p>{text}</text:p></table:table-cell>"

    rows = [
        cell("n") + cell("city"),
        cell(1) + cell("Rome", 'table:number-rows-spanned="2"'),
        cell(2) + "<table:covered-table-cell/>",
        cell(3),
    ]
    spaces = (
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f'<office:document-content {" ".join(spaces)}><table:table table:name="a">'
        + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        + "</table:table></office:document-content>"
    )
    parts = {"content.xml": content, "META-INF/manifest.xml": "<manifest/>"}
    book = zipped(mimetype="application/vnd.oasis.opendocument.spreadsheet", **parts)
    assert read(book)["city"] == ["Rome", "Rome", None]


def test_parquet_whose_name_looks_like_a_pattern(tmp_path):
    frame = duckdb.from_df(pd.DataFrame(EXPECTED))
    frame.write_parquet(str(tmp_path / "all"))
    frame.limit(1).write_parquet(str(tmp_path / "part1"))
    assert values(read_table((tmp_path / "all").rename(tmp_path / "part[1]"))) == EXPECTED


def test_hidden_sheets_are_read_only_by_name(tmp_path):
    book = openpyxl.Workbook()
    for number, state in enumerate(["veryHidden", "hidden", "visible"]):
        sheet = book.create_sheet(state, number)
        sheet.append(["a", "b"])
        sheet.append([number, 1])
        sheet.sheet_state = state
    book.save(path := tmp_path / "book.xlsx")
    firsts = [read_table(path, sheet=sheet)["a"][0] for sheet in (None, "1", "veryhidden")]
    assert firsts == [2, 2, 0]


def test_parquet_with_zones_infinities_and_other_types(tmp_path):
    duckdb.sql(
        """FROM (VALUES
        (TIMESTAMPTZ '2024-01-01 10:00:00+02', DATE '2024-01-02', TIMETZ '10:00:00+02', [1], 1.5),
        (TIMESTAMPTZ '-infinity', DATE 'infinity', NULL, NULL, NULL)
        ) AS rows (moment, day, clock, list, decimal)"""
    ).write_parquet(str(tmp_path / "data"))
    firsts, seconds = zip(*values(read_table(tmp_path / "data")).values(), strict=True)
    assert firsts[:2] == (pd.Timestamp(2024, 1, 1, 8), pd.Timestamp(2024, 1, 2))
    assert (firsts[3:], set(seconds)) == (("[1]", 1.5), {None})


def test_parquet_names_that_differ_only_in_case(tmp_path):
    pl.DataFrame({"s": [{"x": 1}], "x": [1], "X": [2]}).write_parquet(tmp_path / "data")
    assert list(read_table(tmp_path / "data")) == ["s", "x", "X_1"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(CLEAN,)).start()
    assert values(read_table(pipe)) == EXPECTED


WORDS = st.text("ab ,;|\t\"'\n", max_size=6).map(lambda text: f"w{text}w")
NUMBERS = st.floats(-1e9, 1e9).filter(lambda x: len(repr(x).partition(".")[2]) != 3)


@given(
    rows=st.lists(st.tuples(NUMBERS, WORDS, NUMBERS), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    decimal=st.sampled_from(".,"),
)
def test_what_the_csv_module_writes_comes_back(read, rows, separator, quoting, decimal):
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerow(["x", "word", "y"])
    for x, word, y in rows:
        writer.writerow([repr(x).replace(".", decimal), word, repr(y).replace(".", decimal)])
    xs, words, ys = map(list, zip(*rows, strict=True))
    found = read(text.getvalue(), all_rows=True)  # a row may be a sum
    assert found == {"x": xs, "word": [" ".join(w.split()) for w in words], "y": ys}


@settings(max_examples=150)
@given(
    start=st.sampled_from(
        [
            "",
            HEADER,
            CLEAN,
            "@relation r\n@attribute a real\n@attribute b {a}\n@data\n",
            "@relation r\n",
        ]
    ),
    rest=st.text("01.,;:-/e \"'\t\n\r\0{}%@#aé", max_size=40),
)
def test_any_text_gives_a_table_or_a_message(tmp_path, start, rest):
    (path := tmp_path / "data").write_bytes((start + rest).encode())
    try:
        outcome = read_table(path)
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert outcome.startswith(str(path))
    else:
        assert len(outcome)
        assert not np.isinf(outcome.select_dtypes("float")).any(axis=None)
