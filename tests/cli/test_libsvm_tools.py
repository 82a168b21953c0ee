"""Against the real LIBSVM: its library from `libsvm-official`, and svm-scale if it is installed."""

import re
import shutil
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from libsvm import svmutil
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel

from widemargin import SVC, SVR, load, save, save_libsvm
from widemargin.libsvm.model_text import read_model

LINES = [
    "-s 0 -c 4 -w7 2 -w-1 0.5",
    "-s 0 -t 1 -d 2 -r 1 -h 0",
    "-s 1 -n 0.2 -t 0",
    "-s 2 -n 0.3",
    "-s 3 -p 0.3 -t 3 -g 0.001",
    "-s 4 -g 0.1 -m 1",
]


@pytest.fixture(params=[2, 4])
def files(request, run, digits):
    """Labels that first appear out of order, and test rows with a feature that training lacks."""
    labels = np.array([-1, 1] if request.param == 2 else [7, -1, 30, 2])
    X, y = digits[0][:500], labels[digits[1][:500] % request.param]
    dump_svmlight_file(X[:300], y[:300], "train", zero_based=False)
    test = np.c_[X[300:], np.full(200, 0.5)]
    dump_svmlight_file(test, y[300:], "test", zero_based=False)
    return test


def their_training(options, data="train"):
    svmutil.svm_save_model("theirs", svmutil.svm_train(*svmutil.svm_read_problem(data), options))


def their_prediction(path, options=""):
    """Labels, scores, and decision values or probabilities."""
    model, (y, rows) = svmutil.svm_load_model(path), svmutil.svm_read_problem("test")
    if model.param.svm_type == 1:  # for nu-SVC, the wrapper leaves room for one decision value
        model.param.svm_type = 0
    found = svmutil.svm_predict(y, rows, model, "-q " + options)
    return np.array(found[0]), found[1], np.array(found[2])


def header(path):
    return [line.split() for line in Path(path).read_text().split("SV\n")[0].splitlines()]


@pytest.mark.parametrize("options", LINES)
def test_models_agree_and_load_on_either_side(run, files, options):
    options += " -e 1e-7 -q"
    assert run(f"svm-train {options} train")[:2] == (0, "")
    their_training(options)
    for ours, theirs in zip(header("train.model"), header("theirs"), strict=True):
        assert ours[0] == theirs[0]
        assert ours[0] in ("rho", "total_sv", "nr_sv") or ours == theirs
    np.testing.assert_allclose(
        their_prediction("train.model")[2], their_prediction("theirs")[2], atol=1e-3
    )

    for model in ("train.model", "theirs"):
        expected, (accuracy, error, correlation), _ = their_prediction(model)
        _, out, _ = run(f"svm-predict test {model} out")
        np.testing.assert_allclose(np.loadtxt("out"), expected, atol=1e-9)
        np.testing.assert_allclose(load(model).predict(files), expected, atol=1e-9)
        if options[3] in "34":
            assert (
                out == f"Mean squared error = {error:g} (regression)\n"
                f"Squared correlation coefficient = {correlation:g} (regression)\n"
            )
        else:
            assert out == f"Accuracy = {accuracy:g}% ({round(2 * accuracy)}/200) (classification)\n"


@pytest.mark.parametrize("kind", range(5))
def test_the_printed_results_are_libsvms(run, files, kind):
    options = f"-s {kind} -n 0.3 -e 1e-8"
    code = f"from libsvm.svmutil import *; svm_train(*svm_read_problem('train'), '{options}')"
    outputs = (
        run(f"svm-train {options} train")[1],
        subprocess.check_output([sys.executable, "-c", code], text=True),
    )
    ours, theirs = (re.findall(r"(?<![#\w])(\w+) = ([-\d.]+)", text) for text in outputs)
    assert [name for name, _ in ours] == [name for name, _ in theirs]
    np.testing.assert_allclose(
        *([float(x) for _, x in found] for found in (ours, theirs)), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("kind", [0, 1, 2])
def test_probabilities_on_either_side(run, files, kind):
    run(f"svm-train -s {kind} -n 0.3 -b 1 train ours")
    their_training(f"-s {kind} -n 0.3 -b 1 -q")
    assert (
        abs(their_prediction("ours", "-b 1")[2] - their_prediction("theirs", "-b 1")[2]).mean()
        < 0.03
    )
    for model in ("ours", "theirs"):
        run(f"svm-predict -b 1 test {model} out")
        labels, _, expected = their_prediction(model, "-b 1")
        table = np.loadtxt("out", skiprows=1)
        np.testing.assert_allclose(
            table[:, 1:], expected, atol=5e-3
        )  # LIBSVM's coupling stops early
        assert (table[:, 0] == labels).mean() > 0.99
        if kind < 2:
            order = np.array(Path("out").read_text().split("\n")[0].split()[1:], int).argsort()
            np.testing.assert_allclose(
                load(model).predict_proba(files), table[:, 1:][:, order], atol=1e-5
            )


def test_regression_noise_and_cross_validation(run, files):
    run("svm-train -s 3 -b 1 train ours")
    their_training("-s 3 -b 1 -q")
    assert read_model("ours").noise == pytest.approx(read_model("theirs").noise, rel=0.1)
    problem = svmutil.svm_read_problem("train")
    for options, pattern in [
        ("-s 0", r"Accuracy = ([\d.]+)%"),
        ("-s 3", r"Mean squared error = ([\d.]+)"),
    ]:
        found = re.search(
            f"Cross Validation {pattern}\n", run(f"svm-train {options} -v 5 train")[1]
        )
        assert float(found[1]) == pytest.approx(
            svmutil.svm_train(*problem, f"{options} -v 5 -q"), rel=0.1
        )
    assert not Path("train.model").exists()


def test_precomputed_rows_in_any_order(run, iris):
    K, y, order = rbf_kernel(iris[0]), iris[1], np.random.default_rng(0).permutation(150)[:100]
    dump_svmlight_file(np.c_[order + 1, K[order]], y[order], "train")
    dump_svmlight_file(np.c_[np.ones(150), K], y, "test")
    run("svm-train -t 4 train ours")
    run("svm-predict test ours out")
    expected = SVC().set_params(gamma=0.25).fit(iris[0][order], y[order]).predict(iris[0])
    np.testing.assert_array_equal(np.loadtxt("out"), expected)
    np.testing.assert_array_equal(load("ours").predict(K), expected)
    rows = [dict(enumerate([1, *row])) for row in K]
    assert (
        svmutil.svm_predict(y, rows, svmutil.svm_load_model("ours"), "-q")[0] == expected.tolist()
    )


@pytest.mark.parametrize("model", [SVC(probability=True), SVR(kernel="poly")])
def test_libsvm_loads_what_python_saves(run, files, model):
    save_libsvm(model.fit(files[:100], np.loadtxt("test", usecols=0)[:100]), "ours")
    np.testing.assert_allclose(their_prediction("ours")[0], model.predict(files), atol=1e-9)


@pytest.mark.parametrize("kind", [0, 2, 3])
@pytest.mark.parametrize("zero_based", [False, True])
def test_a_model_survives_a_trip_through_python(run, iris, kind, zero_based):
    dump_svmlight_file(iris[0], np.array([5, 9, 2])[iris[1]], "train", zero_based=zero_based)
    their_training(f"-s {kind} -b 1 -q")
    save(load("theirs"), "stored")
    save_libsvm(load("stored"), "ours")
    before, after = read_model("theirs"), read_model("ours")
    np.testing.assert_equal(after._replace(model=0), before._replace(model=0))
    before, after = before.model, after.model
    assert astuple(after.function) == astuple(before.function)
    apart = {"vectors": 0, "function": 0}
    np.testing.assert_equal(vars(after) | apart, vars(before) | apart)
    np.testing.assert_array_equal(after.vectors.toarray(), before.vectors.toarray())


def test_nu_svc_ignores_class_weights_as_libsvm_does(run, files):
    run("svm-train -s 1 -n 0.3 train plain")
    assert "ignored" in run("svm-train -s 1 -n 0.3 -w-1 9 train weighted")[2]
    assert Path("plain").read_text() == Path("weighted").read_text()


def test_a_short_row_of_kernel_values_is_refused(run):
    Path("train").write_text("1 0:1 1:4 2:1\n-1 0:2 1:1 2:3\n")
    Path("test").write_text("1 0:1 1:4 2:1\n-1 0:2 1:1\n")
    run("svm-train -t 4 train model")
    assert "data row 2 has kernel values up to index 1" in run("svm-predict test model out")[2]


DATA = "1 1:2 2:5 4:-1\n3 1:4 2:5 3:1\n2 1:3 2:5 4:3\n"


def test_scaling_by_hand(run):
    Path("data").write_text(DATA)
    assert (
        run("svm-scale -s ranges data")[1] == "1 1:-1 3:-1 4:-1 \n3 1:1 3:1 4:-0.5 \n2 3:-1 4:1 \n"
    )
    assert Path("ranges").read_text() == "x\n-1 1\n1 2 4\n3 0 1\n4 -1 3\n"
    Path("new").write_text("5 1:6 9:1\n5 4:1\n")
    _, out, err = run("svm-scale -r ranges new")
    assert (out, "index 9" in err) == ("5 1:3 3:-1 4:-0.5 \n5 1:-3 3:-1 \n", True)


@pytest.mark.skipif(not shutil.which("svm-scale"), reason="LIBSVM's tools are not installed")
@pytest.mark.parametrize("options", ["", "-l 0", "-l -3 -u 7 -y 0 1"])
def test_scaling_matches_libsvm_to_the_byte(run, files, options):
    for ours, theirs in [("-s ours train", "-s theirs train"), ("-r theirs test", "-r ours test")]:
        expected = subprocess.run(
            f"svm-scale {options} {theirs}".split(), capture_output=True, text=True
        )
        assert run(f"svm-scale {options} {ours}")[1] == expected.stdout
    assert Path("ours").read_text() == Path("theirs").read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("svm-train -z 1 data", "unknown option -z"),
        ("svm-train -c 0 data", "-c takes a number above 0"),
        ("svm-train -v 1 data", "-v takes"),
        ("svm-train -t 4 data", "0:sample_serial_number"),
        ("svm-train data data", "also an input"),
        ("svm-predict data data out", "not a whole LIBSVM model"),
        ("svm-scale -l 1 -u 0 data", "lower/upper"),
        ("svm-scale -r data data", "not a range file"),
    ],
)
def test_faults_exit_with_1(run, line, cause):
    Path("data").write_text(DATA)
    status, _, err = run(line)
    assert (status, err.count("\n"), cause in err) == (1, 1, True)


@settings(max_examples=150)
@given(
    cut=st.integers(0, 330),
    skip=st.integers(0, 30),
    text=st.sampled_from(["", "9", "-1", " ", "\n", "x"]),
)
def test_a_damaged_model_is_refused_or_still_predicts(run, cut, skip, text):
    Path("data").write_text(DATA)
    run("svm-train -t 1 data whole")
    whole = Path("whole").read_text()
    Path("model").write_text(whole[:cut] + text + whole[cut + skip :])
    status, _, err = run("svm-predict data model out")
    assert status == 0 or err.count("\n") == 1


def test_the_tools_do_not_wait_for_scikit_learn():
    code = "import sys, widemargin.libsvm.training; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
