"""What `train` chooses by itself."""

import _thread
import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import rankdata
from sklearn.base import clone

from widemargin import SVC, LinearSVC, LocalSVC, load
from widemargin.tables import TableModel
from widemargin.tables.preparing.ranks import apply_ranks, fit_ranks
from widemargin.tables.training import candidates, time_budget, trainer
from widemargin.tables.training.candidates import in_own_span
from widemargin.tuning import entrant

QUICK = "-o model --no-estimate --no-proba"


def table(rows, seed=0):
    """The class depends on a long-tailed amount and on a category; six columns are noise."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 6)), columns=[*"abcdef"])
    frame["amount"], frame["kind"] = random.lognormal(0, 2, rows), random.choice([*"xyz"], rows)
    return frame.assign(target=((frame["amount"] > 1) ^ (frame["kind"] == "x")) * 1)


def test_the_race_beats_a_search_of_the_gaussian_kernel(run):
    table(300).to_csv("train.csv", index=False)
    test = table(1000, seed=1)
    assert "Tried, best first" not in run(f"train train.csv {QUICK} --kernel rbf")[1]
    plain = load("model")
    assert (plain.estimator_.kernel, np.ndim(plain.estimator_.gamma), plain.ranks) == (
        "rbf",
        0,
        False,
    )
    assert "Tried, best first" in run(f"train train.csv {QUICK}")[1]
    model = load("model")
    assert model.score(test, test["target"]) > max(0.95, plain.score(test, test["target"]) + 0.03)
    gammas = model.estimator.gamma
    assert set(sorted(gammas, key=gammas.get)[-2:]) == {"amount", "kind"}


def test_a_gamma_by_name_outlasts_new_categories_and_gaps():
    frame = table(40)[["a", "amount", "kind", "target"]]
    frame.loc[0, ["amount", "kind"]] = np.nan, "new"
    model = TableModel(SVC(gamma={"kind": 3.0, "a": 1.0, "amount": 2.5}))
    fitted = clone(model).fit(frame.drop(columns="target"), frame["target"])
    assert fitted.estimator_.gamma_.tolist() == [1, 2.5, 2.5, 3, 3, 3, 3]


def test_ranks_are_halfway_to_the_standardised_values_and_keep_zeros():
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=500), random.exponential(size=500), random.random(500) < 0.5]
    X[::2, 1] = 0
    ranks = fit_ranks(X, np.arange(3))
    ranked, expected = (
        apply_ranks(ranks, X),
        (rankdata(X[:, 0]) / 500 * 12**0.5 + X[:, 0] / X[:, 0].std()) / 2,
    )
    assert np.ptp(ranked[:, 0] - expected) < 0.05
    np.testing.assert_array_equal(ranked[:, 2], X[:, 2])
    np.testing.assert_allclose(apply_ranks(ranks, sp.csr_array(X)).toarray(), ranked, atol=1e-15)


def test_predictions_of_a_skewed_quantity_have_its_mean(run):
    frame = table(400)[["a", "b"]]
    frame["target"] = frame["a"] + np.random.default_rng(0).exponential(3, 400)
    frame.to_csv("train.csv", index=False)
    assert run(f"train train.csv {QUICK}")[0] == 0
    assert load("model").predict(frame).mean() == pytest.approx(frame["target"].mean())


def test_text_gets_a_linear_model_with_probabilities(run):
    random, topics = np.random.default_rng(0), ["rain sun wind", "goal ball team", "bank loan rate"]
    labels, filler = random.integers(3, size=90), ["the", "of", "we", "it", "so", "far", "on"]
    texts = [
        " ".join([*random.choice(filler, 5), random.choice(topics[k].split())]) for k in labels
    ]
    (frame := pd.DataFrame({"text": texts, "label": labels})).to_csv("train.csv", index=False)
    assert "A linear model" in run("train train.csv -o model --no-estimate --text text")[1]
    assert isinstance((model := load("model")).estimator_, LinearSVC)
    assert model.predict_proba(frame)[np.arange(90), labels].min() > 0.8


@pytest.mark.parametrize("classes", [2, 3])
def test_linear_probabilities_are_those_that_made_the_labels(classes):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, classes))
    y, true = (X + random.gumbel(size=X.shape)).argmax(axis=1), np.exp(X)
    fitted = LinearSVC(probability=True).fit(X, y).predict_proba(X)
    assert abs(fitted - true / true.sum(axis=1, keepdims=True)).mean() < 0.02
    assert not hasattr(LinearSVC(), "predict_proba")


def test_a_table_that_would_take_too_long_gets_a_local_model(run, monkeypatch):
    table(300).to_csv("train.csv", index=False)
    for name, value in {"LEAST_LOCAL_ROWS": 0, "LONGEST_EXACT": 0, "_LEAST_CELLS": 0}.items():
        monkeypatch.setattr(candidates, name, value)
    assert "so the model is local" in run(f"train train.csv {QUICK}")[1]
    model, test = load("model"), table(500, seed=1)
    assert isinstance(model.estimator_, LocalSVC)
    assert model.score(test, test["target"]) > 0.85
    assert run(f"train train.csv {QUICK} -C 1 --exact")[0] == 0
    assert type(load("model").estimator_) is SVC


def test_a_model_is_saved_even_if_no_time_is_left(run, monkeypatch):
    table(400).to_csv("train.csv", index=False)
    monkeypatch.setattr(time_budget, "_TRIAL_ROWS", 100)
    status, out, _ = run("train train.csv -o model --max-time 1e-6")
    assert status == 0
    assert "Left out 300 row(s)" in out
    assert "No time is left to train on the held-out rows" in out
    assert load("model").summary_["rows"] == 80
    assert load("model").predict_proba(table(5)).shape == (5, 2)


def test_ample_time_trains_on_every_row(run):
    table(200).to_csv("train.csv", index=False)
    assert run("train train.csv -o model --max-time 1e6")[0] == 0
    model = load("model")
    assert (model.summary_["rows"], model.estimator_.max_time) == (200, None)
    assert model.estimator_.kkt_violation_ <= 1e-3


def test_ctrl_c_in_the_race_saves_its_leader(run, monkeypatch):
    table(200).to_csv("train.csv", index=False)
    calls, learn = itertools.count(), entrant.learn_scales

    def interrupted(*arguments):
        if not next(calls):
            _thread.interrupt_main()
        return learn(*arguments)

    monkeypatch.setattr(entrant, "learn_scales", interrupted)
    status, out, _ = run("train train.csv -o model -j 1")
    assert (status, "Interrupted. Training with the best setting" in out) == (130, True)
    assert load("model").estimator_.kernel in ("laplacian", "matern12", "rbf")


def test_the_estimate_of_a_race_on_noise_is_chance(run, monkeypatch):
    monkeypatch.setattr(trainer, "_INNER_ROWS", 1)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 30))).add_prefix("x")
    frame.assign(target=np.arange(150) % 2).to_csv("train.csv", index=False)
    assert run("train train.csv -o model")[0] == 0
    _, _, low, high, *_ = load("model").summary_["scores"][0]
    assert low < 0.5 < high


def test_rows_in_their_own_span_keep_their_distances():
    X = np.random.default_rng(0).normal(size=(20, 500))
    X[1] = X[0]
    turned = in_own_span(X)
    assert turned.shape == (20, 20)
    np.testing.assert_allclose(turned @ turned.T, X @ X.T, atol=1e-6)
