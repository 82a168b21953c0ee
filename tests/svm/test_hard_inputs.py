"""Inputs on which SVM libraries are known to hang or be silently wrong."""

import gc
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import comb
from sklearn.datasets import make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.evaluator import judge
from tests.reference import solve_linear_svc
from widemargin import (
    SVC,
    SVR,
    BudgetError,
    BudgetSVC,
    LinearSVC,
    LinearSVR,
    NuSVC,
    NuSVR,
    OneClassSVM,
    load,
    save,
)


def assert_optimal(model, X, y, optimum):
    verdict = judge(model.fit(X, y), X, y)
    assert verdict.dual == pytest.approx(optimum, rel=1e-6)
    assert verdict.primal == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize(("C", "optimum"), [(1000, 21734.767), (1, 48.875726)])
def test_unscaled_linear(raw_cancer, C, optimum):
    assert_optimal(SVC(kernel="linear", C=C), *raw_cancer, optimum)


def test_a_linear_model_far_from_the_origin(raw_cancer):
    X, y = raw_cancer
    model = SVC(kernel="linear", C=1000).fit(X + 1e7, y)
    assert model.score(X + 1e7, y) == pytest.approx(0.9859, abs=1e-4)
    np.testing.assert_allclose(model.coef_, SVC(kernel="linear", C=1000).fit(X, y).coef_, atol=0.01)


def test_many_unscaled_rows_with_the_linear_kernel():
    random = np.random.default_rng(0)
    X = random.lognormal(size=(5000, 8)) * 10.0 ** np.arange(-3, 5)
    signs = np.sign(X @ (1 / X.std(axis=0)) - 6 + 2 * random.normal(size=5000))
    assert_optimal(SVC(kernel="linear"), X, signs, solve_linear_svc(X, signs, 1))


@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize("size", [1e7, 1e10])
def test_a_feature_too_large_for_the_dual_coefficients(tmp_path, rows, size):
    random = np.random.default_rng(0)
    X = (random.normal(size=(rows, 3)) + 2) * [1, size, 1]
    signs = np.sign(X[:, 0] + X[:, 1] / size - 4 + random.normal(size=rows) / 2)
    save(SVC(kernel="linear", probability=True, random_state=0).fit(X, signs), tmp_path / "model")
    model = load(tmp_path / "model")
    hinge = np.maximum(0, 1 - signs * model.decision_function(X)).sum()
    objective = (model.coef_**2).sum() / 2 + hinge
    assert objective == pytest.approx(solve_linear_svc(X, signs, 1), rel=1e-5)
    assert (model.predict_proba(X).argmax(axis=1) == (signs > 0)).mean() > 0.8
    y = X[:, 0] + X[:, 1] / size
    assert SVR(kernel="linear").fit(X, y).score(X, y) > 0.99


def test_unscaled_polynomial(raw_cancer):
    model = SVC(kernel="poly", degree=2, gamma=1 / 30, coef0=1).fit(*raw_cancer)
    assert judge(model, *raw_cancer).violation <= 1e-3


def test_tiny_gamma_and_huge_c(cancer):
    assert_optimal(SVC(gamma=1e-7, C=1e9), *cancer, 1.1039429e10)


def test_rbf_far_from_the_origin(cancer):
    assert_optimal(SVC(gamma=0.03, C=10), cancer[0] + 1e7, cancer[1], 206.98872)


def test_two_rows_that_differ_in_the_last_digits_of_their_kernel():
    X = [[3, 88888], [4, 88888]]
    assert SVC(kernel="poly", degree=2, gamma=0.5).fit(X, [0, 1]).score(X, [0, 1]) == 1


def test_high_powers_of_one_feature():
    random = np.random.default_rng(0)
    x = random.uniform(0, 12, (200, 1))
    signs = np.sign(np.sin(x[:, 0] / 1.5) + random.normal(size=200) / 2)
    powers = x ** np.arange(1, 5) * np.sqrt(comb(4, np.arange(1, 5)))
    model = SVC(kernel="poly", degree=4, gamma=1, coef0=1, C=100)
    assert_optimal(model, x, signs, solve_linear_svc(powers, signs, 100))


def test_what_float64_cannot_resolve_ends_with_the_cause(raw_cancer):
    with pytest.warns(ConvergenceWarning, match="float64 cannot resolve.*scaling"):
        model = SVC(kernel="poly", degree=4, gamma=1, C=1000).fit(
            raw_cancer[0][:, :4], raw_cancer[1]
        )
    assert model.kkt_violation_ > model.tol
    assert np.isfinite(model.decision_function(raw_cancer[0][:, :4])).all()


def test_a_tol_beyond_float64_still_gets_all_the_digits(cancer):
    with pytest.warns(ConvergenceWarning, match="float64"):
        model = SVC(tol=1e-16).fit(*cancer)
    assert judge(model, *cancer).violation < 1e-12


def test_smo_that_zigzags_below_its_inner_tolerance_is_rescued():
    for seed in range(10):
        random = np.random.default_rng(seed)
        X = random.normal(size=(12, 2)) * [1, 500]
        assert NuSVR(kernel="linear").fit(X, random.normal(size=12)).n_iter_ < 100_000


def test_separable_data_with_a_huge_effective_c():
    random = np.random.default_rng(0)
    X = 1000 * random.normal(size=(600, 100))
    y = X @ random.normal(size=100) > 0
    assert LinearSVC(loss="hinge").fit(X, y).score(X, y) == 1


def test_what_rounding_hides_is_not_called_infeasible(raw_cancer):
    X = np.random.default_rng(0).normal(size=(300, 2)) * [1, 1e9]
    X[:, 0] += np.sign(X[:, 0])
    with pytest.warns(ConvergenceWarning, match="scaling"):
        SVC(C=np.inf, kernel="linear").fit(X, X[:, 0] > 0)
    with pytest.raises(BudgetError, match="Scaling the features may help"):
        BudgetSVC(budget=1, kernel="linear").fit(*raw_cancer)


def test_a_tube_that_cannot_hold_the_data_is_an_error(cancer):
    with pytest.raises(ValueError, match="Use a finite C"):
        SVR(C=np.inf, kernel="linear").fit(*cancer)


def test_overflow_is_an_error(raw_cancer, iris):
    with pytest.raises(ValueError, match="overflows"):
        SVC(kernel="poly", degree=50, gamma=1).fit(*raw_cancer)
    with pytest.raises(ValueError, match="overflows"):
        SVC(kernel="poly").fit(*iris).predict(iris[0] * 1e150)


def test_rows_without_weight_are_absent(iris):
    X, y = iris
    weights = (np.arange(150) % 3 > 0) * 1.0
    kept = np.flatnonzero(weights)
    expected = SVC(gamma=0.5, tol=1e-9).fit(X[kept], y[kept])
    for kernel, data in [
        ("rbf", X),
        ("rbf", sp.csr_array(X)),
        ("precomputed", rbf_kernel(X, gamma=0.5)),
    ]:
        model = SVC(kernel=kernel, gamma=0.5, tol=1e-9).fit(data, y, weights)
        np.testing.assert_array_equal(model.support_, kept[expected.support_])
        np.testing.assert_allclose(
            model.decision_function(data), expected.decision_function(X), atol=1e-7
        )


@pytest.mark.parametrize("absent", [0, 1, 2])
@pytest.mark.parametrize("model", [SVC(probability=True), SVC(C=np.inf), NuSVC(), LinearSVC()])
def test_a_class_without_weight_keeps_its_columns(iris, model, absent):
    X, y = iris
    model.fit(X, y, 1.0 * (y != absent))
    assert model.decision_function(X).shape == (150, 3)
    assert set(model.predict(X)) == {0, 1, 2} - {absent}
    if hasattr(model, "predict_proba"):
        assert not model.predict_proba(X)[:, absent].any()


@pytest.mark.parametrize("model", [SVC(), SVR(), OneClassSVM(), LinearSVC()])
def test_negative_weights_are_refused(iris, model):
    with pytest.raises(ValueError, match="negative, but row 0"):
        model.fit(*iris, sample_weight=np.arange(150) - 1)


def test_nu_svc_heeds_class_weights(cancer):
    X, y = cancer
    by_class = NuSVC(nu=0.3, class_weight={0: 3}).fit(X, y).decision_function(X)
    np.testing.assert_allclose(by_class, NuSVC(nu=0.3).fit(X, y, 3 - 2 * y).decision_function(X))
    assert (by_class < 0).sum() > (NuSVC(nu=0.3).fit(X, y).decision_function(X) < 0).sum()


def test_an_infeasible_nu_names_the_largest(cancer):
    with pytest.raises(ValueError, match=r"largest feasible nu, 0\.7451"):
        NuSVC(nu=0.9).fit(*cancer)
    assert NuSVC(nu=0.7451).fit(*cancer).fit_status_ == 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("apart", [0, 1e-9, 1e-4])
def test_a_handful_of_near_duplicates_with_probabilities(apart):
    X = np.array([[0, 0], [apart, 0], [1, 1], [2, 0.5]])
    probabilities = (
        NuSVC(nu=0.4, probability=True, random_state=0).fit(X, [0, 1, 1, 1]).predict_proba(X)
    )
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_indefinite_kernels_end_at_a_stationary_point(rings):
    X, y = rings[0][::4], rings[1][::4]
    assert judge(SVC(kernel="sigmoid", gamma=2, coef0=-1, C=50).fit(X, y), X, y).violation <= 1e-3
    K = np.random.default_rng(0).normal(size=(len(y), len(y)))
    assert judge(SVC(kernel="precomputed").fit(K + K.T, y), K + K.T, y).violation <= 1e-3


def test_a_matrix_that_is_not_symmetric_is_refused():
    K = np.random.default_rng(0).normal(size=(600, 600))
    with pytest.raises(ValueError, match="symmetric"):
        SVC(kernel="precomputed").fit(K, np.arange(600) % 2)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_tube_wider_than_the_data(cancer, kernel, container):
    X = container(cancer[0])
    model = SVR(kernel=kernel, epsilon=5).fit(X, cancer[1])
    assert len(model.support_) == 0
    np.testing.assert_allclose(model.predict(X), 0.5)


def test_unscaled_linear_regression():
    X, y = make_regression(1300, 200, noise=10, random_state=0)
    X *= 10 ** np.random.default_rng(0).uniform(-1, 3, 200)
    model = SVR(kernel="linear").fit(X, y)
    assert judge(model, X, y).violation <= 1e-3
    assert model.n_iter_ < 10_000
    assert LinearSVR().fit(X, y).n_iter_ < 200


def test_one_class_with_less_than_one_row_of_slack(cancer):
    model = OneClassSVM(nu=1e-6).fit(cancer[0])
    assert model.kkt_violation_ <= 1e-3 * 1e-6 * 569
    assert (model.predict(cancer[0]) == 1).mean() > 0.8


@pytest.mark.parametrize("model", [SVC(), LinearSVC()])
def test_a_quantity_mistaken_for_classes(model):
    with pytest.raises(ValueError, match=r"300,000 different labels.*regression"):
        model.fit(np.zeros((300_000, 1)), np.arange(300_000))


def test_a_huge_cache_and_many_fits_keep_memory_flat(cancer):
    model = SVC(cache_size=50_000).fit(*cancer)
    tracemalloc.start()
    for _ in range(300):
        model.fit(*cancer).predict(cancer[0][:1])
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2**20
