import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import arff

HEAD = """\
% A remark
@RELATION r
@attribute 'body mass' REAL
@attribute grade {1,2,3}
@attribute job { 'a, b', null}
@DATA
"""
EXPECTED = {"body mass": [1.5, None], "grade": ["2", "1"], "job": ["a, b", "null"]}


def test_it_agrees_with_scipy(read):
    text = HEAD + "1.5,2,'a, b'\n?,1,null\n"
    theirs = pd.DataFrame(arff.loadarff(io.StringIO(text))[0])
    assert [job.decode() for job in theirs["job"]] == EXPECTED["job"]
    assert read(text) == EXPECTED


@pytest.mark.parametrize(
    "rows",
    [
        "1.5,2,'a, b',\n?,1,null,\n",
        "1.5 2  'a, b'\n?\t1\tnull\n",
        ', 1.5 ,, 2 , "a, b"\n,1,null\n',
        "1.5,2,'a, b',{0.5}\n?,1,null {2} % a remark\n",
        "{0 1.5, 1 2} % a remark\n{0 ?, 2 'null'}\n",
        "{0\t1.5 1 2,}, {3}\n{ 0 ?,2 null } {1e-1}\n",
    ],
)
def test_rows_as_weka_splits_them(read, rows):
    assert read(HEAD + rows) == EXPECTED


@given(st.text("ab \n\t\r\\'\"%,{}?é", max_size=8))
def test_escapes(read, text):
    escapes = {"\n": r"\n", "\t": r"\t", "\r": r"\015", "é": r"\u00e9"}
    quoted = "".join(escapes.get(c, f"\\{c}" if c in "\\'\"%" else c) for c in text)
    found = read(f"@relation r\n@attribute s string\n@data\n'{quoted}'\n")
    assert found == {"s": [" ".join(text.split()) or None]}


def test_a_date_is_read_as_declared(read):
    head = "@relation r\n@attribute a date 'yy/MM/dd'\n@attribute b date \"yyyyMMdd'T'HH\"\n@data\n"
    assert read(head + "01/02/03,20240131T10\n") == {
        "a": [pd.Timestamp(2001, 2, 3)],
        "b": [pd.Timestamp(2024, 1, 31, 10)],
    }
