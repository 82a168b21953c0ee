"""A model's attributes, its files and its certificate all describe the model that predicts."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.datasets import load_wine
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

from benchmarks.stress_checks import _pair_coefficients, decisions, export_fault
from tests.reference import solve_linear_svc
from widemargin import SVC, SVR, BudgetSVC, NuSVC, NuSVR, load, save, save_libsvm
from widemargin.cli import main
from widemargin.fitting import calibration, probability
from widemargin.libsvm.model_text import read_model


def dated(rows, start, span, classes=2):
    random = np.random.default_rng(1)
    X = np.c_[random.normal(size=(rows, 3)), start + random.integers(span, size=rows)]
    score = X[:, 0] + 2 * (X[:, 3] - start) / span + random.normal(size=rows) / 3
    return X, score.argsort().argsort() * classes // rows


DAYS, SECONDS = (20250101, 30), (1_700_000_000, 30_000_000)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("model", "column", "classes"),
    [
        *((SVC(), column, classes) for column in (DAYS, SECONDS) for classes in (2, 4)),
        (SVR(), SECONDS, 9),
        (NuSVR(), DAYS, 9),
        (NuSVC(), DAYS, 2),
        (BudgetSVC(budget=250), DAYS, 2),
    ],
    ids=repr,
)
def test_every_view_of_a_linear_model_gives_its_answers(model, column, classes, container):
    X, y = dated(900, *column, classes)
    expected = decisions(model.set_params(kernel="linear").fit(container(X), y), X)
    assert model.score(X, y) > 0.7
    vectors = sp.csr_array(model.support_vectors_).toarray()
    plain = X @ (_pair_coefficients(model).T @ vectors).T + model.intercept_
    np.testing.assert_allclose(plain, expected, atol=1e-3)
    np.testing.assert_array_equal(vectors[:, :3], X[model.support_, :3])
    assert export_fault(model, X, certified=True) is None


def test_more_pairs_than_support_vectors_are_exported_as_their_weights(tmp_path):
    X, y = dated(24, *SECONDS, classes=12)
    model = SVC(kernel="linear").fit(X, y)
    assert export_fault(model, X, certified=True) is None


@pytest.mark.parametrize("classes", [2, 3])
def test_svm_train_does_as_well_on_timestamps(tmp_path, classes):
    from libsvm import svmutil
    from sklearn.datasets import dump_svmlight_file

    X, y = dated(900, *SECONDS, classes)
    dump_svmlight_file(X, y, data := str(tmp_path / "data"), zero_based=False)
    with pytest.raises(SystemExit, match="0"):
        main(["svm-train", "-q", "-t", "0", data, data + ".model"])
    theirs = svmutil.svm_load_model(data + ".model")
    found = svmutil.svm_predict(*svmutil.svm_read_problem(data), theirs, "-q")[0]
    assert (found == SVC(kernel="linear").fit(X, y).predict(X)).mean() > 0.995
    assert read_model(data + ".model").model.vectors.shape[0] == classes * (classes - 1) // 2


def test_what_libsvm_would_answer_otherwise_is_not_exported(iris, tmp_path):
    with pytest.raises(ValueError, match="break_ties"):
        save_libsvm(SVC(break_ties=True).fit(*iris), tmp_path / "model")
    with pytest.raises(ValueError, match="no weight"):
        save_libsvm(SVC(probability=True).fit(*iris, 1.0 * (iris[1] > 0)), tmp_path / "model")


@pytest.mark.parametrize("label", [0, 1, 2])
@pytest.mark.parametrize("C", [100, 1e4, 1e6])
def test_the_gap_covers_the_model_that_predicts(label, C):
    X, y = load_wine(return_X_y=True)
    X, signs = X * np.geomspace(1, 300, 13), np.where(y == label, 1, -1)
    model = SVC(kernel="linear", C=C).fit(X, signs)
    slack = np.maximum(0, 1 - signs * model.decision_function(X)).sum()
    excess = (model.coef_**2).sum() / 2 + C * slack - solve_linear_svc(X, signs, C)
    assert excess <= model.duality_gap_ + 1e-6


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_edits_take_effect(cancer, kernel, offset, tmp_path):
    X, y = cancer[0] + offset, cancer[1]
    model = SVC(kernel=kernel, gamma=0.03).fit(X, y)
    model.predict(X)
    coefficients = model.dual_coef_

    def check(model):
        vectors = model.support_vectors_
        K = X @ vectors.T if kernel == "linear" else rbf_kernel(X - offset, vectors - offset, 0.03)
        expected = K @ coefficients[0] + model.intercept_
        np.testing.assert_allclose(model.decision_function(X), expected, rtol=1e-6, atol=1e-6)

    coefficients[0, :2] *= -1
    check(model)
    model.support_vectors_[3] += 1
    check(model)
    model.dual_coef_ = coefficients = 3 * coefficients
    check(model)
    save(model, tmp_path / "model")
    check(load(tmp_path / "model"))
    check(pickle.loads(pickle.dumps(model)))


@pytest.mark.parametrize("cache_size", [200, 0.1])
def test_a_kernel_that_takes_its_width_from_the_training_rows(cancer, cache_size):
    def kernel(A, B):
        return np.exp(-euclidean_distances(A, B, squared=True) / B.var(axis=0).sum())

    (X, y), new = cancer, cancer[0][:20] + 0.1
    ours, theirs = SVC(kernel=kernel, cache_size=cache_size).fit(X, y), svm.SVC(kernel=kernel)
    expected = theirs.fit(X, y).decision_function(new)
    np.testing.assert_allclose(ours.decision_function(new), expected, atol=5e-3)


def test_a_noisy_kernel_is_symmetrised(cancer):
    X, y = cancer
    K = np.random.default_rng(0).binomial(200, rbf_kernel(X).clip(0, 1)) / 200
    expected = SVC(kernel="precomputed").fit((K + K.T) / 2, y).dual_coef_
    np.testing.assert_array_equal(SVC(kernel="precomputed").fit(K, y).dual_coef_, expected)
    np.testing.assert_array_equal(SVC(kernel=lambda *_: K).fit(X, y).dual_coef_, expected)


def peak_megabytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def test_sparse_rows_reach_a_dense_model_in_pieces():
    random = np.random.default_rng(0)
    model = SVC().fit(random.normal(size=(20, 3000)), np.arange(20) % 2)
    X = sp.random_array((12_000, 3000), density=1e-3, format="csr", random_state=random)
    expected = model.decision_function(X[-50:].toarray())
    assert peak_megabytes(lambda: model.decision_function(X)) < 80  # dense, they take 275
    np.testing.assert_allclose(model.decision_function(X)[-50:], expected)


def test_many_classes_are_calibrated_a_few_at_a_time(digits, monkeypatch):
    X, y = digits[0][:300], digits[1][:300]
    model = SVC(probability=True, random_state=0, tol=1e-8)
    expected = model.fit(X, y).predict_proba(X)
    monkeypatch.setattr(calibration, "_MOST_CLASSES", 6)
    monkeypatch.setattr(probability, "_COUPLED_ENTRIES", 5000)
    monkeypatch.setattr("widemargin.fitting.fold_examples._GATHERED", 100)
    monkeypatch.setattr("widemargin.fitting.slots._PIECE", 500)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-5)


def test_a_callable_pickled_by_the_first_release_predicts_as_it_did(iris):
    model = SVC(kernel=rbf_kernel).fit(*iris)
    state = model.__getstate__()
    state["_vectors"] = state.pop("_training_rows")[state["support_"]]
    (old := SVC()).__setstate__(state)
    np.testing.assert_allclose(old.decision_function(iris[0]), model.decision_function(iris[0]))
