import io
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from widemargin import load


@pytest.fixture
def data(run):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(500, 2)), columns=["a", "b"])
    frame["y"] = np.where(frame["a"] + random.normal(size=500) > 1.8, "Fraud", "ok")
    frame.to_csv("data", index=False)
    return frame


def predictions(run, options=""):
    return pd.read_csv(io.StringIO(run(f"predict model data --proba {options}")[1]))


@pytest.mark.parametrize("weights", ["", "--balanced"])
def test_a_threshold_is_saved_and_can_be_changed(run, data, weights):
    status, out, _ = run(f"train data -o model -C 1 --threshold recall=0.8 --report page {weights}")
    assert (status, "Recall of 'Fraud'" in out, "AUC: 0." in out) == (0, True, True)
    assert "<h2>Calibration" in Path("page").read_text()
    model, actual = load("model"), data["y"] == "Fraud"
    for options, threshold in ("", model.threshold_), ("--threshold 0.3", 0.3):
        found = predictions(run, options)
        assert ((found["P(Fraud)"] >= threshold) == (found["prediction"] == "Fraud")).all()
    found = predictions(run, "--positive OK --threshold 0.9")
    assert ((found["P(ok)"] >= 0.9) == (found["prediction"] == "ok")).all()
    shares = np.where(actual, 1 / actual.mean(), 1 / (1 - actual.mean())) if weights else None
    said, seen = (np.average(x, weights=shares) for x in (found["P(Fraud)"], actual))
    assert said == pytest.approx(seen, rel=0.25)

    out = run("evaluate model data")[1]
    precision = metrics.average_precision_score(actual, found["P(Fraud)"])
    assert f"Average precision of 'Fraud': {precision:.4g}" in out
    assert f"AUC: {metrics.roc_auc_score(actual, found['P(Fraud)']):.4g}" in out
    out = run("info model")[1]
    assert f"from a probability of {model.threshold_:.3g}" in out
    assert out.split("shuffled:\n")[1].split()[0] == "a"


def test_a_scorer_brings_its_threshold_for_the_class_that_is_named(run, data):
    assert run("train data -o model -C 1 -C 9 -g 0.1 --scoring f1 --positive ok")[0] == 0
    assert (load("model").positive_, load("model").threshold_ is None) == ("ok", False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--positive maybe", "not one of the classes, 'Fraud', 'ok'"),
        ("--threshold 30", "not a probability"),
        ("--threshold f1 --no-estimate", "contradict"),
        ("--threshold 0.2 --no-proba", "contradict"),
        ("-t a --threshold 0.2", "need two classes"),
    ],
)
def test_options_that_cannot_work_are_refused(run, data, options, message):
    status, _, errors = run(f"train data -o model {options}")
    assert (status, message in errors) == (1, True)


def test_a_folder_partitioned_by_the_target_is_a_table(run, data):
    duckdb.from_df(data).write_parquet("folder", partition_by=["y"])
    assert run("train folder -o model -C 1")[0] == 0
    assert run("evaluate model folder") == run("evaluate model data")
    part = next(Path("folder").rglob("*.parquet"))
    assert "also an input" in run(f"predict model folder -o {part}")[2]
