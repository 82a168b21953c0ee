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
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import arff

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


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (tmp_path / "data").write_bytes(data.encode() if isinstance(data, str) else data)
        return values(read_table(tmp_path / "data", **options))

    return read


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
        ("utf-8", ["30 ℃ ✅", "№ 5 👩"]),
    ],
)
def test_encodings_even_after_many_plain_lines(read, encoding, words):
    text = "size,city\n" + "1,Rome\n" * 20_000 + "".join(f"2,{word}\n" for word in words * 9)
    found = read(text.encode(encoding))["city"][-2:]
    assert found == read(text.encode("utf-16"))["city"][-2:]
    assert found == read(text.encode(encoding), encoding=encoding)["city"][-2:]
    assert found[0][-1] == words[0][-1]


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


def test_parquet_whose_name_looks_like_a_pattern(tmp_path):
    frame = duckdb.from_df(pd.DataFrame(EXPECTED))
    frame.write_parquet(str(tmp_path / "all"))
    frame.limit(1).write_parquet(str(tmp_path / "part1"))
    assert values(read_table((tmp_path / "all").rename(tmp_path / "part[1]"))) == EXPECTED


ARFF = """\
% A remark
@RELATION r
@attribute 'body mass' REAL
@attribute grade {1,2,3}
@attribute job { 'a, b', none}
@DATA
1.5,2,'a, b'
?,1,none
"""


def test_arff_agrees_with_scipy_and_may_be_sparse(read):
    theirs = pd.DataFrame(arff.loadarff(io.StringIO(ARFF))[0])
    theirs = values(theirs.map(lambda x: x.decode() if isinstance(x, bytes) else x))
    assert read(ARFF) == theirs
    assert read(ARFF.split("1.5")[0] + "{0 1.5, 1 2} % a remark\n{0 ?, 2 'none'}\n") == theirs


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
    assert read(text.getvalue()) == {"x": xs, "word": [" ".join(w.split()) for w in words], "y": ys}


@settings(max_examples=150)
@given(
    start=st.sampled_from(["", HEADER, CLEAN, ARFF, "@relation r\n"]),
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
