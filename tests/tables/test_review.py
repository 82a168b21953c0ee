"""Ranking scores, thresholds, importance and leaks."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.datasets import make_blobs
from sklearn.inspection import partial_dependence

from widemargin import SVC, SVR, load, save
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.training.data import ColumnRoles, load_data
from widemargin.tables.training.review import review
from widemargin.tables.training.scores import measure_calls, measure_ranking
from widemargin.tables.training.thresholds import Counts, choose_threshold
from widemargin.tables.training.trainer import TableTrainer

ROWS = st.lists(st.tuples(st.booleans(), st.integers(1, 6), st.integers(1, 3)), max_size=25)
PEERS = {
    "f1": metrics.f1_score,
    "f2": lambda *pair, **more: metrics.fbeta_score(*pair, beta=2, **more),
    "jaccard": metrics.jaccard_score,
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "matthews_corrcoef": metrics.matthews_corrcoef,
}


def columns(rows):
    y, scores, weights = map(np.array, zip(*rows, (True, 3, 1), (False, 3, 1), strict=True))
    return y, scores / 7, weights.astype(float)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(ROWS)
def test_scores_are_those_of_scikit_learn(rows):
    y, scores, weights = columns(rows)
    found = measure_ranking(y, scores, True, weights=weights)
    found += measure_calls(y, scores > 0.4, True, weights=weights)
    ranking = metrics.roc_auc_score, metrics.average_precision_score
    expected = [peer(y, scores, sample_weight=weights) for peer in ranking]
    calls = metrics.precision_score, metrics.recall_score, metrics.f1_score
    expected += [peer(y, scores > 0.4, sample_weight=weights) for peer in calls]
    np.testing.assert_allclose([score.value for score in found], expected)
    assert all(score.low - 1e-9 <= score.value <= score.high + 1e-9 for score in found)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(ROWS, st.sampled_from([*PEERS]))
def test_no_threshold_beats_the_chosen_one(rows, rule):
    y, scores, weights = columns(rows)
    chosen = choose_threshold(rule, Counts.of(y, scores, weights))
    first, *others = (
        PEERS[rule](y, scores >= threshold, sample_weight=weights)
        for threshold in (chosen, *set(scores))
    )
    assert first == pytest.approx(max(others))


def test_a_floor_is_met_at_the_least_cost():
    counts = Counts.of(np.array([1, 1, 0, 1, 0, 0, 1]) > 0, np.arange(7, 0, -1) / 10, None)
    rules = "recall=0.75", "recall=1", "precision=0.9", "precision=0.6"
    assert [choose_threshold(r, counts) for r in rules] == pytest.approx([0.35, 0.05, 0.55, 0.35])


@pytest.mark.parametrize("copies", [1, 4])
def test_intervals_of_ranking_scores_cover_the_truth(copies):
    random = np.random.default_rng(0)

    def sample(rows, copies):
        y = random.random(rows) < 0.06
        parts = y, random.normal(size=rows) + 1.8 * y, np.arange(rows)
        y, scores, groups = (part.repeat(copies) for part in parts)
        return measure_ranking(y, scores, True, groups)

    truth = np.array([score.value for score in sample(300_000, 1)])
    limits = np.array([[score[2:4] for score in sample(600, copies)] for _ in range(300)])
    covered = ((limits[..., 0] < truth) & (truth < limits[..., 1])).mean(axis=0)
    assert ((covered > 0.91) & (covered < 0.995)).all()


@pytest.fixture
def train(tmp_path):
    def train(frame, estimator, threshold=None):
        frame.to_csv(tmp_path / "data", index=False)
        data = load_data(tmp_path / "data", ColumnRoles(), None, True, ReadOptions())
        result = (trainer := TableTrainer(data, estimator)).run(every_row=True)
        return data, result, review(trainer, result, threshold)

    return train


def table(rows=400):
    random = np.random.default_rng(1)
    X = pd.DataFrame(random.normal(size=(rows, 3)), columns=["noise", "strong", "weak"])
    X["kind"] = random.choice([*"abc"], rows)
    return X, 2 * X["strong"] + 0.7 * X["weak"] + 2.5 * (X["kind"] == "b") + random.normal(
        size=rows
    )


def test_the_estimate_is_not_flattered_by_the_choice_of_threshold(train):
    X, value = table()
    data, result, scores = train(
        X.assign(y=np.where(value > 4, "a", "b")), SVC(probability=True, random_state=0), "f1"
    )
    model, actual = result.model, data.y[result.rows] == "a"
    flattered = metrics.f1_score(actual, scores >= model.threshold_)
    assert flattered == pytest.approx(
        max(metrics.f1_score(actual, scores >= t) for t in scores[actual])
    )
    [estimated] = [s.value for s in result.estimates[0].scores if s.name == "F1 of 'a'"]
    assert estimated == pytest.approx(metrics.f1_score(actual, result.predicted == "a"))
    assert 0.5 < estimated < flattered
    called = model.predict_proba(X)[:, 0] >= model.threshold_
    np.testing.assert_array_equal(model.predict(X) == "a", called)


def test_columns_are_ranked_and_their_effects_are_partial_dependence(train):
    X, value = table(150)
    model = train(X.assign(y=1000 * value), SVR(C=3, gamma=0.05))[1].model
    falls, (strong, kind, *_) = model.summary_["importance"]["falls"], model.summary_["effects"]
    assert [*falls] == ["strong", "kind", "weak", "noise"]
    assert abs(falls["noise"]) < 0.03
    peer = partial_dependence(model, X, ["strong"], custom_values={"strong": strong["values"]})
    np.testing.assert_allclose(strong["curves"][""], peer["average"][0], atol=1e-3)
    assert kind["values"][np.argmax(kind["curves"][""])] == "b"
    assert not model.summary_["leak"]


@pytest.mark.parametrize("way", ["quantity", "gap", "category"])
def test_a_leak_is_pointed_out(train, way):
    X, value = table()
    y, late, estimator = {
        "quantity": (value, np.exp(value), SVR()),
        "gap": (value > 4.5, X["noise"].where(value > 4.5) + X["weak"], SVC()),
        "category": (value.round().clip(0, 2), value.round().clip(0, 2).map("s{}".format), SVC()),
    }[way]
    assert not train(X.assign(y=y), estimator)[1].model.summary_["leak"]
    assert train(X.assign(late=late, y=y), estimator)[1].model.summary_["leak"].startswith("'late'")


def test_the_words_that_decide_are_named(train):
    random, words = np.random.default_rng(0), [a + b for a in "bdklm" for b in "aeiouy"]
    texts = pd.Series([*map(" ".join, random.choice(words, (200, 5)))])
    frame = pd.DataFrame(
        {"text": texts, "y": texts.str.contains("ku").map({True: "a", False: "b"})}
    )
    model = train(frame, SVC(kernel="linear", probability=True, random_state=0))[1].model
    assert model.summary_["words"]["text"]["a"][0] == "ku"


def test_a_word_against_one_class_is_not_named_for_all_the_others(train):
    random, words = np.random.default_rng(0), [a + b for a in "bdklmnprst" for b in "aeiouy"]
    texts = pd.Series([*map(" ".join, random.choice(words, (300, 4)))])
    y = random.choice(["usual", "red", "green", "blue"], 300, p=[0.7, 0.1, 0.1, 0.1])
    y[:2] = "rare"
    frame = pd.DataFrame({"text": texts + np.where(y == "usual", "", " odd " + y), "y": y})
    model = train(frame, SVC(C=10, probability=True, random_state=0))[1].model
    named = model.summary_["words"]["text"]
    assert set(named) == {"usual", "red", "green", "blue"}
    assert all(named[colour][0] == colour for colour in ("red", "green", "blue"))


def test_probabilities_of_many_classes_match_how_often_they_are_right(train, tmp_path):
    X, y = make_blobs(2400, 5, centers=20, cluster_std=2, random_state=0)
    X, y = pd.DataFrame(X).add_prefix("x"), np.char.add("class ", y.astype(str))
    estimator = SVC(probability=True, random_state=0)
    save(train(X[:400].assign(y=y[:400]), estimator)[1].model, tmp_path / "model")
    model, X, y = load(tmp_path / "model"), X[400:], y[400:]
    ours, coupled = model.predict_proba(X), model.estimator_.predict_proba(model.features(X))
    assert ours.max(axis=1).mean() == pytest.approx(model.score(X, y), abs=0.04)
    assert metrics.log_loss(y, ours) < 0.7 * metrics.log_loss(y, coupled)
