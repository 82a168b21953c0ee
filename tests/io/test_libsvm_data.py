import bz2
import gzip
import io
import lzma

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from widemargin.io.libsvm_data import parse, read_libsvm

CLEAN = "+1 1:0.5 3:-2e-1\n-1\n2 2:7\n"
numbers = st.tuples(
    st.floats(-1e300, 1e300) | st.floats(-10, 10), st.sampled_from(["r", "g", ".3f", "+.17E"])
).map(lambda pair: repr(pair[0]) if pair[1] == "r" else format(*pair))


@settings(max_examples=200)
@given(st.lists(st.tuples(numbers, st.dictionaries(st.integers(0, 40), numbers)), min_size=1))
def test_reads_exactly_what_scikit_learn_reads(rows):
    lines = (" ".join([y, *(f"{k}:{v}" for k, v in sorted(pairs.items()))]) for y, pairs in rows)
    text = "\n".join(lines).encode()
    X, y = load_svmlight_file(io.BytesIO(text), zero_based=True)
    leading, ours = parse("data", text)
    np.testing.assert_array_equal(ours.toarray(), X.toarray())
    np.testing.assert_array_equal(leading[:, 0], y)


@settings(max_examples=500)
@given(st.text("0123456789 :.-+eE\n\r\t#qid,x\0", max_size=30))
def test_any_text_is_read_or_refused_by_line(text):
    try:
        leading, X = parse("data", text.encode())
    except ValueError as error:
        assert str(error).startswith("data, line ")  # noqa: PT017
    else:
        X.check_format(full_check=True)
        assert len(leading) == X.shape[0]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        ("# café\n\n" + CLEAN.replace(" ", "\t ").replace("\n", " # note\n \n")).encode("latin-1"),
        b"1.0 qid:4 3:-.2 1:5E-1\n-1 qid:4\n2 2:7.",
        gzip.compress(CLEAN.encode()),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
    ],
    ids=range(8),
)
def test_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "data").write_bytes(saved)
    X, y = read_libsvm(tmp_path / "data")
    assert X.toarray().tolist() == [[0, 0.5, 0, -0.2], [0, 0, 0, 0], [0, 0, 7, 0]]
    assert y.tolist() == [1, -1, 2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 1:NaN", "NaN"),
        ("1 1:", "missing"),
        ("1 1:1e999", "too large"),
        ("1 1:0,5", "decimal point"),
        ("cat 1:1", "'cat' is not a number"),
        ("1 -3:1", "not a whole number"),
        ("1 2:1 5", "no index"),
        ("1 2 3", "no index"),
        ("1 2:1 1:1 2:1", "index 2 appears twice"),
        ("1 99999999999999999999:1", "above the limit"),
        ("1:1 2:1", "only some lines have a label"),
    ],
)
def test_faults_are_named_with_their_line(line, cause):
    with pytest.raises(ValueError, match=f"data, line 3: .*{cause}"):
        parse("data", f"1 1:1\n\n{line}\n".encode())


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_damaged_archives_are_refused(tmp_path, compress):
    whole = compress("".join(f"1 {k}:1\n" for k in range(999)).encode())
    for damaged in (whole[:-40], whole[:30] + bytes(40) + whole[70:]):
        (tmp_path / "data").write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            read_libsvm(tmp_path / "data")
