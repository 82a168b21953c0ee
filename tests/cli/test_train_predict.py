import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from typer.main import get_command

from widemargin import SVC, load, save
from widemargin.cli import app


def predictions(path="out.csv"):
    header, *lines = Path(path).read_text().splitlines()
    assert header == "prediction"
    return lines


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("scale", [False, True])
def test_agrees_with_scikit_learn(run, raw_cancer, zero_based, scale):
    X, y = raw_cancer
    dump_svmlight_file(X[:400], y[:400], "train", zero_based=zero_based)
    dump_svmlight_file(X[400:], y[400:], "test", zero_based=zero_based)
    status, out, _ = run(
        "train train -o model -C 5 --kernel POLY --degree 2" + " --no-scale" * (not scale)
    )
    assert status == 0
    assert "certified" in out
    status, out, _ = run("predict model test -o out.csv")

    ready = MinMaxScaler().fit(X[:400]).transform(X) if scale else X
    peer = svm.SVC(C=5, kernel="poly", degree=2).fit(ready[:400], y[:400])
    assert predictions() == [str(label) for label in peer.predict(ready[400:])]
    assert f"Accuracy: {peer.score(ready[400:], y[400:]):.2%}" in out
    expected = peer.decision_function(ready)
    np.testing.assert_allclose(load("model").decision_function(X), expected, atol=0.05)


def test_regression_standardises_dense_features_and_the_target(run, raw_cancer):
    X, y = raw_cancer[0][:, 4:12], raw_cancer[0][:, 3]
    dump_svmlight_file(X, y, "train")
    assert "regression" in run("train train -o model -C 2 -g 0.1 --tol 1e-6")[1]
    run("predict model train -o out.csv")
    peer = svm.SVR(C=2, gamma=0.1, tol=1e-6).fit(
        StandardScaler().fit_transform(X), (y - y.mean()) / y.std()
    )
    expected = peer.predict(StandardScaler().fit_transform(X)) * y.std() + y.mean()
    np.testing.assert_allclose(np.array(predictions(), float), expected, atol=0.1)
    assert "R squared" in run("evaluate model train")[1]


def test_the_search_is_the_default(run, iris):
    dump_svmlight_file(*iris, "train")
    status, out, _ = run("train train -o model")
    assert (status, "Chose C = " in out, "baseline 33.33%" in out) == (0, True, True)
    assert load("model").predict_proba(iris[0][:1])[0, 0] > 0.8


def test_rows_may_lack_labels_and_differ_in_width(run):
    Path("train").write_text("1 1:1 2000000000:1\n1 1:2\n-1 2:1\n-1 2:2\n")
    Path("test").write_text("1:1.5\n3:1 2:1.5 2100000000:0.1\n")
    for option in ("", " --no-scale"):
        assert run("train train -o model -g 1" + option)[0] == 0
        status, out, err = run("predict model test")
        assert (status, out) == (0, "prediction\n1\n-1\n")
        assert "indices up to 2100000000" in err


@pytest.mark.parametrize("zero_based", [False, True])
def test_features_numbered_differently_are_refused(run, iris, zero_based):
    dump_svmlight_file(*iris, "train", zero_based=zero_based)
    dump_svmlight_file(*iris, "test", zero_based=not zero_based)
    run("train train -o model -C 1")
    status, out, err = run("predict model test")
    assert (status, out, "model's" in err) == (1, "", True)


def test_output_to_a_redirected_stdout_keeps_the_log(run):
    Path("data").write_text("1 1:1\n-1 1:2\n")
    Path("log").write_text("earlier\n")
    run("train data -o model")
    with open("log", "a") as log:
        line = "-m widemargin predict model data -o /dev/stdout"
        subprocess.run([sys.executable, *line.split()], stdout=log, check=True)
    assert Path("log").read_text() == "earlier\nprediction\n1\n-1\nAccuracy: 100.00% (2 of 2)\n"


def test_a_model_from_python_predicts_and_its_labels_stay_text(run):
    save(SVC().fit([[0, 1], [1, 0]], ["=1+1", "-1"]), "model")
    Path("test").write_text("2:1\n1:1\n")
    run("predict model test -o out.csv")
    assert predictions() == ["'=1+1", "-1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "data: the file has no rows"),
        ("1 1:1\n1 1:2\n", "data: there is only one class"),
        ("1 1:1\n-1 1:nan\n", "data, line 2: '1:nan' is missing, NaN"),
        ("1 1:1\n-1 1;2\n", "data, line 2: '1;2'"),
        ("1 1:1\n2,5 1:0.5 3:1\n", "data, line 2: '2,5' gives a row several labels"),
        ("2, 5 1:0.5\n", "data, line 1: '2,' gives a row several labels"),
        ("2,5 1:0,5\n", "use spaces between fields and a decimal point"),
        ("1:1\n2:1\n", "no labels"),
        (None, "data: No such file"),
    ],
)
def test_bad_data_gets_one_line_and_damages_nothing(run, text, cause):
    Path("model").write_text("precious")
    if text is not None:
        Path("data").write_text(text)
    status, out, err = run("train data -o model")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err
    assert Path("model").read_text() == "precious"


def test_an_input_is_never_overwritten(run):
    Path("data").write_text("1 1:1\n-1 1:2\n")
    run("train data -o model")
    for line in (
        "train data -o data",
        "predict model data -o model",
        "predict model data -o ./data",
    ):
        status, _, err = run(line)
        assert status == 1
        assert "also an input" in err


def test_demo(run):
    status, out, _ = run("demo --copies 2")
    assert status == 0
    assert "2,694 shifted images" in out
    assert [float(share) > 98 for share in re.findall(r" s +([\d.]+)%", out)] == [True, True]
    assert int(re.search(r"(\d+) of 450 predictions", out)[1]) >= 449


def test_help_cuts_no_sentence_and_keeps_each_list_short(run):
    waiting = [("", get_command(app))]
    for line, command in waiting:
        inner = getattr(command, "commands", {})
        waiting += [(f"{line} {name}", each) for name, each in inner.items()]
        status, out, _ = run(f"{line} --help")
        assert status == 0
        shown = "".join(out.split())
        sentences = [each.help.split("\n\n")[0] for each in inner.values()]
        for sentence in sentences + [each.help or "" for each in command.params]:
            assert "".join(sentence.split()) in shown, line
        if "fewshot" not in line and "svm-" not in line:
            assert max(len(re.findall(r"\n  -", part)) for part in out.split("\n\n")) <= 13, line


def test_help_needs_no_heavy_import():
    code = "import sys, widemargin.cli; print({'numpy', 'sklearn', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
