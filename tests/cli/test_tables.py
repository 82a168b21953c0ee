"""`train`, `predict`, `evaluate` and `info` on tables."""

import base64
import csv
import io
import os
import re
import sys
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from widemargin import SVC, SVCCV, load, save
from widemargin.tables.reading import source


def customers(n, seed):
    """Churn follows from the plan and from the spend, whose unit would swamp it unscaled."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"c{seed}-{i}" for i in range(n)],
            "plan": random.choice(["basic", "plus"], n),
            "spend": random.normal(5e4, 1e4, n).round(2),
            "age": random.uniform(20, 70, n).round(1),
        }
    )
    return frame.assign(churn=np.where((frame.spend > 5e4) == (frame.plan == "plus"), "yes", "no"))


@pytest.fixture
def data(run):
    customers(200, 0).to_csv("train.csv", index=False)
    (test := customers(100, 1)).to_csv("test.csv", index=False)
    return test


@pytest.fixture
def model(run, data):
    assert run("train train.csv -t churn -o model -C 30 --no-estimate")[0] == 0
    return load("model")


def frame(text):
    return pd.read_csv(io.StringIO(text))


def test_from_a_table_to_a_tuned_model(run, data):
    status, out, err = run("train train.csv --target Churn -o model")
    assert (status, err) == (0, "")
    assert re.search(r"id +set aside", out)
    low, high = re.search(r"Accuracy: .* interval (.*)% to (.*)%; baseline 5", out).groups()
    model = load("model")
    assert 90 < float(low) < float(high) <= 100
    assert model.score(data, data.churn) > 0.9

    found = frame(run("predict model test.csv --proba --keep id")[1])
    assert list(found) == ["id", "prediction", "P(no)", "P(yes)"]
    assert (found.id.tolist(), found.prediction.tolist()) == (
        data.id.tolist(),
        [*model.predict(data)],
    )
    np.testing.assert_allclose(found.iloc[:, 2:], model.predict_proba(data))

    assert f"Accuracy: {model.score(data, data.churn):.2%}" in run("evaluate model test.csv")[1]
    described = run("info model")[1]
    assert f"interval {low}% to {high}%" in described
    assert f"C = {model.estimator_.C:.4g}" in described


def test_regression_in_large_units(run, data):
    for name, seed in (("train.csv", 0), ("test.csv", 1)):
        data = customers(150, seed).eval("worth = spend * age")
        data.to_csv(name, index=False)
    status, out, _ = run("train train.csv -t -1 -o model -C 1 -C 100 -g 0.01 -g 0.1")
    assert (status, "regression" in out, "C = 100" in out) == (0, True, True)
    score = metrics.r2_score(data.worth, frame(run("predict model test.csv")[1]).prediction)
    assert score > 0.97
    assert f"R squared: {score:.4g}" in run("evaluate model test.csv")[1]
    assert "no probabilities" in run("predict model test.csv --proba")[2]


@pytest.mark.parametrize(
    "labels",
    [
        ("007", "010"),
        ("038", "38"),
        ("1.1", "1.10"),
        ("4G", "5G"),
        ("ㄱ", "\uff08b\uff09"),
        ("None", "-"),
        ("NA", "EMEA"),
        ("null", "alternative"),
    ],
)
def test_labels_come_back_as_they_were_written(run, labels):
    Path("data").write_text("x,y\n" + "0.5,{}\n2.5,{}\n".format(*labels) * 2, "utf-8")
    run("train data -o model")
    assert run("predict model data")[1].split() == ["prediction", *labels, *labels]


@pytest.mark.parametrize(
    ("rows", "option", "classes"),
    [
        ("1,yes 2,no 3,NA", "", ["no", "yes"]),
        ("1,yes 2,no 3,NA", "--missing x", ["NA", "no", "yes"]),
        ("1,1 2,0 3,NA 4,1.0", "", [0, 1]),
        ("1,1 2,2 3,3 4,4 5,1e20", "", [1, 2, 3, 4]),
        ("NA,oak 2,ash 3,NA 4,?", "", ["ash", "oak"]),
        ("NA,EU 2,AS 3,NA", "", ["AS", "EU", "NA"]),
        ("1,EU 2,AS 3,NA", "--missing NA", ["AS", "EU"]),
    ],
)
def test_na_is_a_class_unless_the_table_shows_it_to_be_a_gap(run, rows, option, classes):
    Path("data").write_text("\n".join(["x,y", *rows.split() * 2]))
    assert run(f"train data -o model --no-proba {option}")[0] == 0
    assert load("model").classes_.tolist() == classes


def test_the_weights_of_arff_count_as_repeats_of_rows(run):
    head = "@relation r\n@attribute x real\n@attribute class {null,b}\n@data\n"
    Path("data").write_text(head + "0,null,{6}\n0,b\n0,b\n1,b\n2,null,{0}\n")
    run("train data -o model --no-proba -C 10")
    assert run("predict model data")[1].split() == ["prediction", *["null"] * 3, "b", "b"]
    assert f"Accuracy: {7 / 9:.2%}" in run("evaluate model data")[1]


def test_a_fill_value_spoils_neither_the_model_nor_its_scores(run):
    data = customers(150, 0).eval("worth = spend * age")
    data.assign(worth=data.worth.mask(data.index < 3, -999_999_999)).to_csv("data", index=False)
    out = run("train data -t worth -o model -C 1 -C 100 -g 0.1")[1]
    assert "Left out 3 row(s) whose target is far from all the others: -1e+09" in out
    assert load("model").score(data, data.worth) > 0.97
    for said in (out, run("evaluate model data")[1]):
        assert float(re.search(r"R squared: (\S+)", said)[1]) > 0.95
    assert run("evaluate model data --all-rows")[1].startswith("150 rows\n")
    assert run("train data -t worth -o model -C 1 --all-rows")[1].startswith("150 rows,")


def test_what_training_took_for_data_is_scored(run):
    data = customers(200, 0).assign(plan=np.where(np.arange(200) % 25, "basic", "gold"))
    data.assign(y=data.age.mask(data.plan == "gold", 999)).to_csv("data", index=False)
    assert run("train data -o model -C 10")[1].startswith("200 rows,")
    assert run("evaluate model data")[1].startswith("200 rows\n")


@pytest.mark.parametrize(
    ("scorer", "labels", "positive"),
    [
        ("f1", ["yes", "no"], "'yes'"),
        ("average_precision", ["fraud", "fine"], "'fine'"),
        ("recall", [2, 4], "'4'"),
        ("f1", ["a", "b", "c"], None),
        ("roc_auc", ["a", "b", "c"], None),
    ],
)
def test_scorers_that_need_a_positive_class(run, scorer, labels, positive):
    x = np.linspace(0, 1, 60)
    y = np.array(labels)[np.digitize(x, [0.7, 0.85][: len(labels) - 1])]
    pd.DataFrame({"x": x, "y": y}).to_csv("data", index=False)
    line = f"train data -o model --scoring {scorer} -C 1e-4 -C 100 -g 1 --no-estimate"
    status, out, err = run(line)
    assert (status, err, f"positive class is {positive}" in out) == (0, "", bool(positive))
    assert scorer in ("average_precision", "roc_auc") or load("model").estimator_.C == 100


def test_a_date_adds_a_score_on_the_latest_rows(run):
    customers(200, 0).assign(day=pd.date_range("2024-01-01", periods=200)).to_csv("data")
    out = run("train data -t churn -o model -C 1 -C 9 -g 0.1 --time day --report page")[1]
    assert "in order of time" in out
    for said in (out, run("info model")[1], " ".join(Page("page").texts)):
        assert "the latest 40 rows, with 'day' from 2024-06-09" in said


def test_the_report_neither_praises_a_constant_model_nor_blames_its_rare_class(run):
    data = customers(200, 0).assign(churn=np.where(np.arange(200) % 17, "no", "yes"))
    data.to_csv("data", index=False)
    out = run("train data -t churn -o model -C 0.1 --report page")[1]
    page = " ".join(Page("page").texts)
    assert all("It predicts 'no' for every held-out row" in said for said in (out, page))
    assert ("certified" in page, "mislabelled" in page, "--balanced" in page) == (
        False,
        False,
        True,
    )


def test_the_model_is_saved_though_nobody_reads_the_output(run, data, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert run("train train.csv -t churn -o model -C 30 --no-estimate")[0] == 0
    assert load("model").score(data, data.churn) > 0.9


def test_a_model_that_learned_nothing_says_so(run, data):
    assert "not clearly better" in run("train train.csv -t age -o model -C 1")[1]
    assert "not clearly better" not in run("train train.csv -t churn -o model -C 1")[1]


def test_outliers(run, data):
    assert run("train train.csv --outliers --ignore churn -o model")[0] == 0
    data.loc[7, "spend"] = 5e5
    data.to_csv("test.csv", index=False)
    found = frame(run("predict model test.csv")[1])
    assert (found.score.idxmin(), found.prediction[7]) == (7, -1)
    assert (found.prediction == 1).mean() > 0.75


def test_a_later_date_does_not_make_an_outlier(run):
    days = pd.date_range("2024-01-01", periods=400)
    data = customers(400, 0).assign(day=days)
    data[:200].to_csv("old", index=False)
    data[200:].to_csv("new", index=False)
    run("train old --outliers --ignore churn -o model --no-estimate")
    assert (frame(run("predict model new")[1]).prediction == 1).mean() > 0.6


def test_prediction_does_not_depend_on_how_the_file_is_saved(run, data, model):
    other = data[["age", "spend", "plan"]].rename(columns=str.upper).assign(extra=1)
    other["PLAN"] = other["PLAN"].str.title()
    other.to_csv("other", sep=";", decimal=",", encoding="utf-16", index=False)
    other.to_excel("book.xlsx", startrow=2)
    other[:1].to_csv("one", index=False)
    expected = run("predict model test.csv --proba")[1]
    for name in ("other", "book.xlsx"):
        assert run(f"predict model {name} --proba") == (0, expected, "")
    np.testing.assert_allclose(
        frame(run("predict model one --proba")[1]).iloc[:, 1:], frame(expected).iloc[:1, 1:]
    )


def test_gaps_and_new_categories_keep_their_rows(run, model):
    Path("new").write_text("plan,spend,age\ngold,40000,30\nNA,?,\n\nplus,70000,\n")
    status, out, err = run("predict model new")
    assert (status, len(frame(out)), frame(out).prediction[2]) == (0, 3, "yes")
    assert "column 'plan' has 'gold' in 1 row" in err


def test_a_file_without_a_header_goes_by_position(run, data):
    order = ["churn", "plan", "spend", "age"]
    customers(200, 0)[order].to_csv("train.csv", index=False, header=False)
    run("train train.csv -t 1 -o model -C 30 --no-estimate")
    data["age"] = np.nan
    expected = load("model").predict(data[order].set_axis(range(4), axis=1)).tolist()
    for columns in (order[1:], order):
        for header in (True, False):
            data.assign(churn=data.churn + ".")[columns].to_csv("new", index=False, header=header)
            _, out, err = run("predict model new")
            assert frame(out).prediction.tolist() == expected
    assert f"Accuracy: {np.mean(data.churn == expected):.2%}" in err


def test_memory_does_not_grow_with_the_file(run, data, model, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 15_000)
    peaks = []
    for copies in (10, 10, 100):  # the first run imports and compiles
        pd.concat([data] * copies).to_csv("long", index=False)
        tracemalloc.start()
        run("predict model long -o out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]
    assert pd.read_csv("out").prediction.tolist() == model.predict(data).tolist() * 100


def test_a_late_fault_names_its_line_and_spares_the_old_output(run, data, model, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 50)
    Path("out").write_text("precious")
    Path("long").write_text(pd.concat([data] * 50).to_csv(index=False) + "c,plus,lots,3,no\n")
    assert "long, line 5002, column 'spend': 'lots'" in run("predict model long -o out")[2]
    Path("long").write_text("1 1:1\n2 1:2\n" * 50 + "1 1:x\n")
    save(SVC().fit([[1], [2]], [1, 2]), "model")
    assert "long, line 101" in run("predict model long -o out")[2]
    assert Path("out").read_text() == "precious"


def test_a_pipeline_from_python_takes_a_table_by_name(run, data):
    X = data[["age", "spend"]]
    save(pipeline := make_pipeline(StandardScaler(), SVC()).fit(X, data.churn), "model")
    assert f"{pipeline.score(X, data.churn):.2%}" in run("evaluate model test.csv -t churn")[1]
    assert "StandardScaler, then SVC" in run("info model")[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train train.csv -o new", "--target: 'id', 'plan'"),
        ("train train.csv -o new -t chrun", "no column 'chrun'; the columns are 'id'"),
        ("train train.csv -o new -t 9", "from 1 to 5"),
        ("train train.csv -o new -t id", "200 different values in 200 rows"),
        ("train train.csv -o new -t churn --task regression", "line 2, column 'churn'"),
        ("train train.csv -o new -t churn --scoring acuracy", "the nearest are 'accuracy'"),
        ("train train.csv -o new -t churn --nu 0.1", "--nu is for outliers"),
        ("train train.csv -o new -t churn -C -1", "above 0"),
        ("train train.csv -o new -t churn --report new", "both the model and the report"),
        ("train train.csv -o new -t churn --report train.csv", "also an input"),
        ("train train.csv -o new -t 5 --ignore 2 --ignore 3 --ignore 4", "no column is left"),
        ("predict model short -o new", "short: the model needs the column(s) 'spend'"),
        ("predict model nameless -o new", "no header names the model's columns"),
        ("predict model bare -o new", "bare: the table has no rows of data"),
        ("evaluate model unlabelled", "no column 'churn'"),
        ("evaluate model test.csv -t plan", "has the labels 'basic', 'plus'"),
    ],
)
def test_a_fault_gets_one_line(run, data, model, line, cause):
    data.drop(columns="spend").to_csv("short")
    data.drop(columns="churn").to_csv("unlabelled")
    data[:0].to_csv("bare", index=False)
    data.to_csv("nameless", header=False)
    status, _, err = run(line)
    assert (status, err.count("\n"), Path("new").exists()) == (1, 1, False)
    assert cause in err


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts += [text] * bool(text.strip())


def test_the_report_finds_a_wrong_label_and_users_text_stays_text(run):
    name, labels = "<script>x</script>", {"yes": "=1+1", "no": "<b>$\\no$ 이탈"}
    data = customers(200, 0).replace(labels).rename(columns={"plan": name})
    row = data.spend.where(data[name] == "plus").sub(6.2e4).abs().idxmin()
    data.loc[row, "churn"] = labels["no"]
    data.assign(secret="hunter2").to_csv("data", index=False)
    line = "train data -t churn -o model -C 1 -C 10 -g 0.1 --ignore secret --report page"
    assert run(line)[::2] == (0, "")

    page = Page("page")
    assert not page.tags & {"script", "b", "link"}
    assert {name, *labels.values()} <= set(page.texts)
    assert "hunter2" not in page.texts
    assert page.texts[page.texts.index("age") + 1] == str(row + 2)
    figures = [
        base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")) for link in page.links
    ]
    assert len(figures) == 7
    assert labels["no"] in ElementTree.fromstring(figures[5]).itertext()

    cells = list(csv.reader(io.StringIO(run("predict model data --keep churn")[1])))
    assert {cell for row in cells[1:] for cell in row} == {"'=1+1", labels["no"]}


@pytest.mark.parametrize(
    ("options", "heading"),
    [("-t spend -C 1", "Residuals"), ("--outliers", "The most unusual rows")],
)
def test_reports_of_other_tasks(run, data, options, heading):
    assert run(f"train train.csv {options} -o model --report page")[0] == 0
    assert {heading, "set aside: an identifier, with 200 different values"} <= set(
        Page("page").texts
    )


def test_ctrl_c_saves_the_best_so_far_beside_an_older_model(run, data, model, monkeypatch):
    from widemargin.tuning import SearchInterrupted

    fit = SVCCV.fit

    def interrupted(self, *arguments):
        results = fit(self, *arguments).cv_results_
        raise SearchInterrupted(SVC(**self.best_params_), results)

    before = Path("model").read_bytes()
    monkeypatch.setattr(SVCCV, "fit", interrupted)
    status, out, _ = run("train train.csv -t churn -o model -C 0.001 -C 50 -g 0.3")
    assert (status, "Estimated" in out, Path("model").read_bytes()) == (130, False, before)
    assert load("model.interrupted").estimator_.C == 50


def test_a_cluster_gives_the_same_model(run, data):
    distributed = pytest.importorskip("distributed")
    line = "train train.csv -t churn -C 1 -C 10 -g 0.1 -g 1 --no-estimate"
    run(f"{line} -o here")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        assert run(f"{line} -o there --scheduler {cluster.scheduler_address}")[0] == 0
        assert cluster.workers[0].state.executed_count > 0
    np.testing.assert_array_equal(*(load(name).predict_proba(data) for name in ("here", "there")))
