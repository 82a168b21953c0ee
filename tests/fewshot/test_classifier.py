import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.datasets import load_sample_images, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from widemargin import load, save
from widemargin.fewshot import Dataset, FewShotClassifier
from widemargin.fewshot.classifier import encoders
from widemargin.fewshot.classifier.copies import find_near_copies
from widemargin.fewshot.classifier.rules import Hints, Recipe, fit_rule


def clusters(classes, each, noise, seed=0):
    """The same class centres whatever the seed."""
    centres = np.random.default_rng(99).normal(size=(20, 40))[classes]
    X = centres.repeat(each, 0) + noise * np.random.default_rng(seed).normal(
        size=(len(classes) * each, 40)
    )
    return X, np.repeat(classes, each)


def assert_proportional(found, expected, tolerance=1e-6):
    """But for a scale, and a constant in each row."""
    found, expected = (each - each.mean(1, keepdims=True) for each in (found, expected))
    np.testing.assert_allclose(found / found.std(), expected / expected.std(), atol=tolerance)


def test_scikit_learns_checks():
    results = check_estimator(
        FewShotClassifier(normalisation="standard", head="ridge", regularisation=1), on_skip=None
    )
    assert len(results) > 40


@pytest.mark.parametrize("width", [3, 40])
def test_the_ridge_rule_is_ridge_regression_with_balanced_classes(width):
    X, y = clusters([0, 1, 2], 5, 1.0)
    X, y = X[2:, :width], y[2:]
    rule = fit_rule(X, y, Recipe("none", "ridge"))
    centred = X - rule.means.mean(0)
    oracle = Ridge(0.5 * (centred**2).sum(1).mean(), fit_intercept=False)
    oracle.fit(centred, np.eye(3)[y], sample_weight=13 / 3 / np.bincount(y)[y])
    assert_proportional(rule.scores(X), oracle.predict(centred))


def test_lda_without_shrinkage_is_scikit_learns():
    X, y = clusters([0, 1, 2], 20, 1.0)
    rule = fit_rule(X[:, :5], y, Recipe("none", "lda", 1e-9))
    oracle = LinearDiscriminantAnalysis().fit(X[:, :5], y)
    assert_proportional(rule.scores(X[:, :5]), oracle.decision_function(X[:, :5]))


def test_the_svm_is_crammer_and_singers():
    X, y = clusters([0, 1, 2, 3], 10, 3.0)
    X = (X - X.mean(0)) / X.std(0).dot(X.std(0)) ** 0.5
    oracle = LinearSVC(C=0.5, multi_class="crammer_singer", tol=1e-6, max_iter=10**5).fit(X, y)
    rule = fit_rule(X, y, Recipe("none", "svm", 2.0))
    assert_proportional(rule.scores(X), oracle.decision_function(X), 0.03)


def test_the_logistic_rule_is_scikit_learns():
    X, y = clusters([0, 1, 2, 3], 10, 3.0)
    X = (X - X.mean(0)) / np.linalg.norm(X.std(0))
    oracle = LogisticRegression(alpha=0.5, tol=1e-8).fit(X, y)
    rule = fit_rule(X, y, Recipe("none", "logistic", 15.0))
    assert_proportional(rule.scores(X), oracle.decision_function(X), 0.01)


def test_many_classes_keep_the_svm_and_hold_out_only_enough():
    random = np.random.default_rng(0)
    y = np.arange(150).repeat(10)
    X = random.normal(size=(150, 40))[y] + 0.7 * random.normal(size=(1500, 40))
    model = FewShotClassifier(normalisation="unit", head="svm", regularisation=1).fit(X, y)
    assert model.n_held_out_ == 1200
    assert model.accuracy_ > 0.95


def test_with_two_examples_a_class_the_estimate_allows_for_the_one_held_out():
    model, errors = FewShotClassifier(normalisation="unit", head="lda", regularisation=1), []
    for seed in range(1, 21):
        model.fit(*clusters(range(20), 2, 1.3, seed))
        truth = model.score(*clusters(range(20), 20, 1.3))
        errors.append([model.accuracy_ - truth, model.n_right_ / model.n_held_out_ - truth])
    estimate, held_out = np.mean(errors, 0)
    assert held_out < -0.1
    assert abs(estimate) < abs(held_out) / 2


@pytest.mark.parametrize("captions", [False, True])
def test_telling_names_help_and_meaningless_ones_do_no_harm(captions):
    (X, y), (asked, truth) = clusters(range(20), 1, 1.5), clusters(range(20), 30, 1.5, seed=1)
    telling = clusters(range(20), 1, 0.8, seed=2)[0] + 5  # far from the examples, as captions are
    plain, helped, misled, blank = (
        fit_rule(X, y, Recipe("unit", "lda"), Hints(names, captions=captions))
        .scores(asked)
        .argmax(1)
        == truth
        for names in (None, telling, np.roll(telling, 1, 0), np.ones((20, 40)))
    )
    assert helped.mean() > plain.mean() + 0.15
    assert misled.mean() > plain.mean() - 0.02
    assert (blank == plain).all()


def test_unlabelled_rows_help_and_outlast_saving_and_a_new_class(tmp_path):
    model = FewShotClassifier(normalisation="unit", head="lda").fit(*clusters(range(8), 2, 1.8))
    before = model.score(*(asked := clusters(range(8), 100, 1.8, seed=1)))
    save(model.add_unlabelled(clusters(range(8), 40, 1.8, seed=2)[0]), tmp_path / "model.wm")
    model = load(tmp_path / "model.wm")
    assert model.score(*asked) > before + 0.05
    assert model.add_class(clusters([8], 2, 1.8)[0], 8).n_unlabelled_ == 320
    with pytest.raises(ValueError, match="expecting 40 features"):
        model.add_unlabelled(np.ones((3, 4)))


def test_augmentation_teaches_what_to_ignore_and_leaves_the_estimate_honest():
    def shifted(X):
        """In place, and along one direction that says nothing of the class."""
        X += random.normal(size=(*X.shape[:-1], 1)) * np.cos(np.arange(40)) * 12
        return X

    random = np.random.default_rng(0)
    (X, y), (asked, truth) = clusters(range(8), 3, 1.0), clusters(range(8), 50, 1.0, seed=1)
    model = FewShotClassifier(normalisation="none", head="lda", regularisation=0.05)
    asked = shifted(asked)
    before = model.fit(X, y).score(asked, truth)
    assert model.fit(X, y, augment=shifted).score(asked, truth) > before + 0.1
    np.testing.assert_array_equal(model.features_, clusters(range(8), 3, 1.0)[0])
    assert model.add_class(clusters([8], 2, 1.0)[0], 8).score(asked, truth) > before + 0.05
    noise = random.normal(size=(24, 40))  # views left behind would give each answer away
    assert model.fit(noise, y, augment=lambda row: row).accuracy_ < 0.4
    for augment, message in ((lambda _: None, "returned None"), ("flip", "must be a function")):
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, augment=augment)


def test_a_rejected_input_keeps_its_best_guess_and_its_distance():
    model = FewShotClassifier(unknown=-1, head="lda").fit(*clusters([0, 1, 2], 10, 0.5))
    X, y = clusters([0, 1, 2], 20, 1.0, seed=1)
    found = model.assess(np.r_[X, clusters([0, 1, 2], 1, 0.0)[0]])
    assert (found.labels == -1).tolist() == (found.distances > 1).tolist() == [1] * 60 + [0] * 3
    assert found.guesses.tolist() == [*y, 0, 1, 2]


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
    once = FewShotClassifier(unknown=-1, head="ridge", regularisation=1).fit(X[rows], y[rows])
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
    monkeypatch.setattr(encoders, "encode", lambda *a: sizes.append(a[1].count) or encode(*a))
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


def test_texts_are_classified_by_names_alone_and_by_names_with_examples(tmp_path):
    asked = ["The courier never came", "I cannot sign in", "I want my money back"]
    names = ["late_delivery", "PasswordReset", "refund"]
    save(FewShotClassifier("text").fit_names(names), tmp_path / "model.wm")
    model = load(tmp_path / "model.wm")
    assert model.predict(asked).tolist() == names
    with pytest.raises(ValueError, match="only names"):
        model.add_class(asked, "refund")
    described = FewShotClassifier("text", names=dict(enumerate(names))).fit_names([0, 1, 2])
    np.testing.assert_allclose(described.predict_proba(asked).argmax(1), [0, 1, 2])
    assert model.fit(asked, names).name_weight_ == 1
    assert model.fit(asked, names[1:] + names[:1]).name_weight_ == 0
    assert model.set_params(names=False).fit(asked, names).name_weight_ == 0


@pytest.mark.parametrize(
    ("settings", "classes", "message"),
    [
        ({}, ["cat", "dog"], "an encoder that reads texts"),
        ({"encoder": "text"}, [1, 2], "named in words"),
        ({"encoder": "text"}, ["cat", "cat"], "two classes"),
        ({"encoder": "text", "unknown": "?"}, ["cat", "dog"], "takes examples"),
    ],
)
def test_what_names_alone_cannot_do_is_refused(settings, classes, message):
    with pytest.raises(ValueError, match=message):
        FewShotClassifier(**settings).fit_names(classes)
