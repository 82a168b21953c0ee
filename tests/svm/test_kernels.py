"""The kernels beyond LIBSVM's, and a gamma by feature, as an estimator's user meets them."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_positive_only_tag_during_fit

import widemargin as wm
from benchmarks.definitions import BEYOND_LIBSVM, DECAYING, NON_NEGATIVE, kernel_matrix
from benchmarks.stress_checks import kernel_fault


@pytest.fixture(scope="module")
def counts(digits):
    return digits[0][:240], digits[1][:240] % 3


@pytest.mark.parametrize("kind", BEYOND_LIBSVM)
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_fits_match_libsvm_on_the_same_matrix(kind, name, counts):
    X, y = counts
    ours = getattr(wm, name)(kernel=kind, tol=1e-7).fit(X[:200], y[:200])
    K = kernel_matrix(kind, X, X[:200], ours.gamma_)
    theirs = getattr(svm, name)(kernel="precomputed", tol=1e-7).fit(K[:200], y[:200])
    method = "predict" if "SVR" in name else "decision_function"
    expected = getattr(theirs, method)(K[200:])
    np.testing.assert_allclose(getattr(ours, method)(X[200:]), expected, atol=1e-3)


@pytest.mark.parametrize("kind", DECAYING)
def test_scale_follows_the_unit_of_the_data_in_any_container(kind, counts):
    X, y = counts
    model, other = wm.SVC(kernel=kind).fit(X, y), wm.SVC(kernel=kind).fit(sp.csr_array(1e4 * X), y)
    K = kernel_matrix(kind, X[:40], X[:40], model.gamma_)
    np.testing.assert_allclose(kernel_matrix(kind, 1e4 * X[:40], 1e4 * X[:40], other.gamma_), K)
    assert 0.1 < np.median(K) < 0.6


@pytest.mark.parametrize("kind", ["rbf", "laplacian"])
def test_a_gamma_by_feature_survives_cloning_and_a_model_file(kind, counts, tmp_path):
    (X, y), gamma = counts, np.arange(64) % 3 / 20
    model = clone(wm.SVR(kernel=kind, gamma=list(gamma), tol=1e-7)).fit(X, y)
    K = kernel_matrix(kind, X, X, gamma)
    expected = svm.SVR(kernel="precomputed", tol=1e-7).fit(K, y).predict(K)
    wm.save(model, tmp_path / "model.wm")
    for each in (model, model, wm.load(tmp_path / "model.wm")):
        np.testing.assert_array_equal(each.gamma_, gamma)
        np.testing.assert_allclose(each.predict(X), expected, atol=1e-4)


@pytest.mark.parametrize("gamma", [[1, 2], [], [-1.0] * 64, np.full(64, np.nan), np.ones((64, 1))])
def test_a_bad_gamma_by_feature_is_refused(gamma, counts):
    with pytest.raises(ValueError, match="gamma"):
        wm.SVC(gamma=gamma).fit(*counts)


@pytest.mark.parametrize("kind", NON_NEGATIVE)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_negative_values_are_refused_by_name(kind, container, counts):
    (X, y), bad = counts, counts[0].copy()
    bad[7, 5] = -0.25
    model = wm.SVC(kernel=kind).fit(X, y)
    for call in (
        model.predict,
        lambda X: model.fit(X, y),
        lambda X: wm.SVCCV(kernel=kind).fit(X, y),
    ):
        with pytest.raises(ValueError, match=f"{kind} kernel .* column 5 of X holds -0.25"):
            call(container(bad))
    check_positive_only_tag_during_fit("SVC", model)


@pytest.mark.parametrize(
    ("setting", "words"),
    [({"kernel": "laplacian"}, "no kernel 'laplacian'"), ({"gamma": np.ones(64)}, "one gamma")],
)
def test_libsvm_files_refuse_what_they_cannot_hold(setting, words, counts, tmp_path):
    with pytest.raises((TypeError, ValueError), match=words):
        wm.save_libsvm(wm.SVC(**setting).fit(*counts), tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("kind", "width"), [("matern12", 3), ("matern12", 60), ("laplacian", 60), ("chi2", 3)]
)
def test_the_certificate_is_true_among_near_copies_and_timestamps(kind, width):
    """With rows enough for float32 descent. The wide cases take the sparse layout."""
    random = np.random.default_rng(0)
    X = random.random((900, width)) * (random.random((900, width)) < 3 / width)
    X[:, 0] = 1.7e9 + random.integers(20, size=900)
    y = X[:, 1::2].sum(axis=1) + random.normal(size=900) / 5 > 0.6
    X[450:, 1:] = X[:450, 1:] * (1 + 10 ** random.uniform(-9, -2, (450, 1)))
    X[450:, 0] = X[:450, 0]
    model = wm.SVC(kernel=kind, gamma=0.5, C=30).fit(X, y)
    assert kernel_fault(model, X, y, np.ones(900)) is None


def test_many_small_pairs_give_one_model_on_any_number_of_threads(digits):
    X, y = digits[0][:600], np.arange(600) % 40
    one, two = (wm.SVC(kernel="intersection", n_jobs=n).fit(X, y) for n in (1, 2))
    np.testing.assert_array_equal(one.dual_coef_, two.dual_coef_)
    np.testing.assert_array_equal(one.intercept_, two.intercept_)
