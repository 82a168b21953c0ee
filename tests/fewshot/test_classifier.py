import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.datasets import load_sample_images, load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import check_estimator

from widemargin import load, save
from widemargin.fewshot import Dataset, FewShotClassifier
from widemargin.fewshot.classifier import encoders
from widemargin.fewshot.classifier.copies import find_near_copies
from widemargin.fewshot.classifier.rules import fit_rule


def clusters(classes, each, noise, seed=0):
    """The same class centres whatever the seed."""
    centres = np.random.default_rng(99).normal(size=(20, 40))[classes]
    X = centres.repeat(each, 0) + noise * np.random.default_rng(seed).normal(
        size=(len(classes) * each, 40)
    )
    return X, np.repeat(classes, each)


def test_scikit_learns_checks():
    results = check_estimator(
        FewShotClassifier(normalisation="standard", head="ridge"), on_skip=None
    )
    assert len(results) > 40


@pytest.mark.parametrize("width", [3, 40])
def test_the_ridge_rule_is_ridge_regression_with_balanced_classes(width):
    X, y = clusters([0, 1, 2], 5, 1.0)
    X, y = X[2:, :width], y[2:]
    rule = fit_rule(X, y, "none", "ridge")
    centred = X - rule.means.mean(0)
    oracle = Ridge(0.5 * (centred**2).sum(1).mean(), fit_intercept=False)
    oracle.fit(centred, np.eye(3)[y], sample_weight=13 / 3 / np.bincount(y)[y])
    np.testing.assert_allclose(rule.scores(X), oracle.predict(centred))


def test_it_keeps_up_with_logistic_regression_on_digits(digits):
    (X, _), gains = digits, []
    for support, query in zip(*Dataset.from_arrays(*digits).episodes(8, 5, 4, 60), strict=True):
        ours, theirs = (
            model.fit(X[support.ravel()], np.arange(20) // 4).score(
                X[query.ravel()], np.arange(300) // 60
            )
            for model in (FewShotClassifier(), LogisticRegression())
        )
        gains.append(ours - theirs)
    assert np.mean(gains) > -0.01


def test_it_standardises_measurements_in_mixed_units():
    X, y = load_wine(return_X_y=True)
    model = FewShotClassifier().fit(X[::6], y[::6])
    assert model.normalisation_ == "standard"
    assert model.score(X, y) > 0.9


def test_its_estimate_its_confidence_and_its_unknown_hold_on_new_data():
    model = FewShotClassifier(unknown=-1, reject=0.1).fit(*clusters([0, 1, 2, 3, 4], 20, 2.5))
    X, y = clusters([0, 1, 2, 3, 4], 300, 2.5, seed=1)
    chances = model.predict_proba(X)
    accuracy = (chances.argmax(1) == y).mean()
    assert 0.6 < accuracy < 0.95
    assert model.accuracy_ == pytest.approx(accuracy, abs=0.08)
    assert chances.max(1).mean() == pytest.approx(accuracy, abs=0.08)
    assert (model.predict(X) == -1).mean() == pytest.approx(0.1, abs=0.07)


@pytest.mark.parametrize(("each", "caught"), [(1, 0.15), (8, 0.9)])
def test_new_classes_are_unknown_and_numbers_stay_numbers(each, caught):
    model = FewShotClassifier(unknown="other").fit(*clusters([0, 1, 2, 3], each, 0.4))
    X, y = clusters([0, 1, 2, 3], 50, 0.4, seed=1)
    assert (model.predict(X) == y).mean() > 0.85
    assert (model.predict(clusters(range(4, 20), 5, 0.4)[0]) == "other").mean() > caught
    assert np.isnan(model.accuracy_) == (each == 1)


def test_adding_a_class_equals_fitting_afresh_and_a_refusal_changes_nothing():
    X, y = clusters([2, 0, 1], 4, 2.0)
    whole = FewShotClassifier().fit(X[::-1], y[::-1])
    model = FewShotClassifier(unknown=9).fit(X[:8], y[:8]).add_class(X[8:], 1)
    for label, message in ((9, "cannot also stand for unknown"), ("name", "string and number")):
        with pytest.raises(ValueError, match=message):
            model.add_class(X[:1], label)
    np.testing.assert_allclose(model.predict_proba(X), whole.predict_proba(X))


@pytest.mark.parametrize("shots", [1, 2, 5])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_copies_and_near_copies_change_neither_the_estimate_nor_the_unknown(digits, shots, noise):
    (X, y), random = digits, np.random.default_rng(0)
    rows = np.concatenate([np.flatnonzero(y == digit)[:shots] for digit in range(6)])
    repeated = rows.repeat([30, *random.integers(1, 5, len(rows) - 1)])
    copies = X[repeated] + noise * random.normal(size=(len(repeated), 64))
    once = FewShotClassifier(unknown=-1, head="ridge").fit(X[rows], y[rows])
    often = clone(once).fit(copies, y[repeated])
    assert often.n_copies_ - once.n_copies_ == len(repeated) - len(rows)
    assert often.accuracy_ == pytest.approx(once.accuracy_, abs=5 * noise, nan_ok=True)
    assert (often.predict(X) == once.predict(X)).mean() >= 0.995 - 5 * noise


def test_a_patients_rows_do_not_vouch_for_each_other():
    """The labels are arbitrary, so only knowing the patient could predict them."""
    random, patients = np.random.default_rng(0), np.arange(30).repeat(4)
    X = random.normal(size=(30, 200))[patients] + random.normal(size=(120, 200))
    y, model = patients % 2, FewShotClassifier(head="ridge")
    assert model.fit(X, y).accuracy_ > 0.9
    assert model.fit(X, y, groups=patients.astype(str)).accuracy_ < 0.65
    assert model.add_class(X[:1] + 9, 2).accuracy_ < 0.65
    assert model.n_held_out_ == 120
    assert np.isnan(model.fit(X, patients, groups=patients).accuracy_)


def test_copies_are_found_among_few_measurements(iris):
    X, y = iris[0][::25], iris[1][::25]
    assert FewShotClassifier().fit(X.repeat(8, 0), y.repeat(8)).n_held_out_ == 6


@pytest.mark.parametrize("case", ["tight", "outliers", "dense", "coarse", "one loud column"])
def test_separate_observations_are_not_taken_for_copies(case):
    random = np.random.default_rng(0)
    X, y = clusters([0, 1, 2], 300 if case == "dense" else 10, 0.2 if case == "tight" else 1.0)
    X = {
        "outliers": X * np.where(np.arange(len(X)) % 10, 1, 8)[:, None],
        "dense": X[:, :2],
        "coarse": 1.0 * (X[:, :3] > 0),
        "one loud column": np.c_[X, 1e6 * random.integers(2, size=len(X))],
    }.get(case, X)
    assert len(np.unique(find_near_copies(X, y))) > 0.9 * len(X)


def test_with_one_example_a_class_the_unknown_share_follows_reject(digits):
    (X, y), shares = digits, []
    for rows in Dataset.from_arrays(X, y).episodes(20, 10, 1, 1).support[..., 0]:
        models = (FewShotClassifier(unknown=-1, head="proto", reject=r) for r in (0.01, 0.05, 0.2))
        shares.append([(model.fit(X[rows], y[rows]).predict(X) == -1).mean() for model in models])
    few, usual, many = np.mean(shares, 0)
    assert few < 0.75 * usual < usual < 0.13 < many < 0.25


def test_identical_examples_give_even_odds():
    for count in (2, 6):
        model = FewShotClassifier().fit(np.ones((count, 3)), np.arange(count) % 2)
        np.testing.assert_allclose(model.predict_proba([[1, 2, 3]]), 0.5)


def test_too_many_examples_are_refused_before_any_is_encoded():
    with pytest.raises(ValueError, match="up to 10,000 examples"):
        FewShotClassifier("image").fit(["absent.png"] * 10_002, [0, 1] * 5001)


def test_feature_vectors_need_no_torch():
    script = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
from widemargin import fewshot
X, y = [[0, 1], [0, 2], [3, 0], [4, 0]], list("aabb")
model = fewshot.FewShotClassifier(head="svm").fit(X, y)
print(model.predict([[5, 1]]), fewshot.feature_clustering(X, y) < 1)
fewshot.SVMHead
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "['b'] True\n"
    assert "[fewshot]" in done.stderr


def test_real_photos_through_dinov2(tmp_path, monkeypatch):
    temple, flower = load_sample_images().images
    Image.fromarray(temple[:, :400]).save(tmp_path / "temple.jpg")
    model = FewShotClassifier("image").fit([tmp_path / "temple.jpg", flower], ["temple", "flower"])
    sizes, encode = [], encoders.encode
    monkeypatch.setattr(encoders, "encode", lambda *a: sizes.append(len(a[1])) or encode(*a))
    model.add_class([np.zeros((50, 50), np.uint8)], "night")
    assert sizes == [1]
    save(model, tmp_path / "model.wm")
    asked = [Image.fromarray(flower[50:, 100:]).convert("L"), temple[100:, 50:350]]
    assert load(tmp_path / "model.wm").predict(asked).tolist() == ["flower", "temple"]


def test_real_texts_and_an_encoder_that_has_changed():
    texts = ["My parcel has not arrived", "I forgot my password"]
    model = FewShotClassifier("text").fit(texts, ["delivery", "account"])
    assert model.predict(["can't log in", "where is the package?"]).tolist() == [
        "account",
        "delivery",
    ]
    for given, message in (("one text", "Pass a list"), (["a", None], "input 1 is None")):
        with pytest.raises(ValueError, match=message):
            model.predict(given)
    with pytest.raises(ValueError, match="Fit again on all"):
        model.add_class(["환불을 받고 싶어요"], "refund")
    model.encoder_["probe"] = -model.encoder_["probe"]
    with pytest.raises(ValueError, match="no longer gives the features"):
        model.predict(texts)


def test_two_examples_a_class_reject_about_the_share_asked_for():
    X, _ = clusters([0, 1, 2, 3, 4], 100, 0.4, seed=1)
    models = (
        FewShotClassifier(unknown=-1, normalisation="none", head="proto").fit(
            *clusters([0, 1, 2, 3, 4], 2, 0.4, seed=seed)
        )
        for seed in range(2, 62)
    )
    assert 0.02 < np.mean([(model.predict(X) == -1).mean() for model in models]) < 0.08
