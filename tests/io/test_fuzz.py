"""Damaged and hostile files. `make test` runs these again with every compiled index checked."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from widemargin import SVC, load, save, save_libsvm
from widemargin.io import model_file
from widemargin.libsvm import scaling

WORDS = [
    "",
    " ",
    "\n",
    "-1",
    "0",
    "7",
    "1e400",
    "nan",
    "99999999999",
    ":",
    "x",
    "y",
    "SV",
    "\0",
    "é",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(WORDS)), min_size=1, max_size=3
)


def edited(data, edits, within=None):
    for place, length, word in edits:
        at = int(place * (within or len(data)))
        data = data[:at] + word.encode() + data[at + length :]
    return data


@pytest.fixture(scope="module")
def folder(tmp_path_factory, iris):
    folder = tmp_path_factory.mktemp("whole")
    X, y = sp.csr_array(iris[0][::10]), iris[1][::10]
    model = SVC(probability=True, random_state=0).fit(X, y)
    save(model, folder / "model.wm")
    save_libsvm(model, folder / "model.txt")
    scaling.write_ranges(scaling.measure(X, y, (-1, 1), (0, 1)), folder / "ranges")
    return folder


@settings(max_examples=200)
@given(edits=EDITS, name=st.sampled_from(["model.wm", "model.txt"]))
def test_a_damaged_model_is_refused_or_gives_finite_answers(folder, iris, edits, name):
    (folder / "damaged").write_bytes(edited((folder / name).read_bytes(), edits))
    try:
        outputs = load(folder / "damaged").decision_function(iris[0][:3])
    except ValueError:
        return
    assert np.isfinite(outputs).all()
    if name == "model.wm":  # its checksum lets only edits that change nothing through
        assert (outputs == load(folder / name).decision_function(iris[0][:3])).all()


@settings(max_examples=150)
@given(edits=EDITS)
def test_a_damaged_range_file_is_refused_or_scales(folder, iris, edits):
    (folder / "damaged").write_bytes(edited((folder / "ranges").read_bytes(), edits))
    try:
        ranges = scaling.read_ranges(folder / "damaged")
        text = "".join(scaling.scaled_text(sp.csr_array(iris[0][:3]), np.ones(3), ranges))
    except ValueError:
        return
    assert text.count("\n") == 3
    assert "nan" not in text
    assert "inf" not in text


def leaves(node):
    for place, child in enumerate(node):
        yield from leaves(child) if isinstance(child, list) else [(node, place)]


@settings(max_examples=300)
@given(
    place=st.integers(0, 999),
    value=st.sampled_from(
        [None, -1, 0, 2, 10**6, 0.5, "0", "3", "linear", "precomputed", ["list"]]
    ),
    array=st.integers(0, 99),
    change=st.sampled_from([None, np.negative, np.flip, lambda a: a[:-1], lambda a: a * 1000]),
)
def test_a_forged_header_never_reaches_outside_an_array(folder, iris, place, value, array, change):
    with safetensors.safe_open(folder / "model.wm", "numpy") as stored:
        metadata, keys = stored.metadata(), stored.keys()
        arrays = {key: stored.get_tensor(key) for key in keys}
    description = json.loads(metadata["model"])
    if change is None:
        spots = list(leaves(description))
        node, at = spots[place % len(spots)]
        node[at] = value
    elif arrays[key := keys[array % len(keys)]].dtype != bool:
        arrays[key] = np.ascontiguousarray(change(arrays[key]))
    metadata["model"] = json.dumps(description)
    metadata["crc32"] = model_file._checksum(metadata["model"], arrays)
    safetensors.numpy.save_file(arrays, folder / "forged", metadata)
    try:
        predictions = load(folder / "forged").predict(iris[0][:3])
    except ValueError:
        return
    assert len(predictions) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with setrlimit")
def test_sizes_past_the_limits_are_refused_within_a_cap_on_memory(folder, tmp_path):
    model = (folder / "model.txt").read_text()
    files = {
        "classes": "".join(f"{label} 1:{label}\n" for label in range(50_000)),
        "index": "1 2147483647:1\n2 1:1\n",
        "wide": "1 2147483646:1\n2 1:1\n",
        "many": model.replace("nr_class 3", "nr_class 2000000"),
        "long": re.sub(r"total_sv \d+", "total_sv 2000000000", model),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    script = Path(__file__).with_name("capped.py")
    lines = [
        "svm-train -q classes out",
        "svm-train -q index out",
        "svm-predict -q wide many out",
        "svm-predict -q wide long out",
        "svm-train -q wide out",
    ]
    run = subprocess.run(
        [sys.executable, script, *lines], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout.split() == ["1", "1", "1", "1", "0"]
    causes = "limit is 2,000 classes", "above the limit", "from 1 to 2,000", "truncated"
    for cause, line in zip(causes, run.stderr.splitlines(), strict=True):
        assert cause in line
