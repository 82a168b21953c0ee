"""Fill values, huge entries and tiny kernels: the model is right, or says that it is not."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

from benchmarks.evaluator import judge
from widemargin import SVC, SVR, SVRCV, LinearSVR, NotSeparableError, NuSVC, NuSVR
from widemargin.kernels import differences
from widemargin.solvers.certificate import summary
from widemargin.solvers.problem import HIGH, LOW, STATE_ROWS, B, G
from widemargin.solvers.report import GAP, VIOLATION


def quantities(rows):
    random = np.random.default_rng(3)
    X = random.normal(size=(rows, 4))
    return X, 2 * X[:, 0] - X[:, 1] + random.normal(size=rows) / 4


@pytest.mark.parametrize("rows", [150, 1500])
@pytest.mark.parametrize("fill", [-9999, 1e20, 9.96921e36, -1e99])
@pytest.mark.parametrize(
    "model", [SVR(), NuSVR(), SVR(kernel="linear"), LinearSVR(epsilon=0.1)], ids=repr
)
def test_a_fill_value_counts_as_any_target_outside_the_tube(model, fill, rows):
    X, y = quantities(rows)
    marked = np.arange(rows) % 50 == 7
    expected = model.fit(X, np.where(marked, 40 * np.sign(fill), y)).predict(X)
    np.testing.assert_allclose(
        model.fit(X, np.where(marked, fill, y)).predict(X), expected, atol=0.02
    )


def test_a_far_target_that_the_model_can_reach_is_not_clipped():
    X, y = quantities(200)
    X[0], y[0] = 9, 1e5
    ours, theirs = (kind(C=1e6, gamma=2).fit(X, y) for kind in (SVR, svm.SVR))
    assert ours.predict(X[:1]) == pytest.approx(theirs.predict(X[:1]), abs=0.01)
    assert judge(ours, X, y).violation <= 1e-3


def test_a_search_is_not_steered_by_fill_values():
    X, y = quantities(300)
    assert SVRCV().fit(X, np.where(np.arange(300) % 30, y, 1e20)).score(X, y) > 0.95


@pytest.mark.parametrize(("model", "share"), [(SVR(), 0.7), (NuSVR(nu=0.2), 0.3)])
def test_an_intercept_too_large_for_tol_is_not_certified(model, share):
    X, y = quantities(600)
    with pytest.warns(ConvergenceWarning, match="float64"):
        model.fit(X, np.where(np.arange(600) < 600 * share, 1e20, y))
    assert not model.kkt_violation_ <= model.tol


@given(st.integers(0, 5), st.sampled_from([B, G]), st.sampled_from([np.nan, np.inf, -np.inf]))
def test_what_is_not_finite_fails_the_certificate(place, field, value):
    state = np.zeros((STATE_ROWS, 6))
    state[LOW, :3], state[HIGH, 3:], state[field, place] = -1, 1, value
    assert np.isnan(summary(state, 1)[[VIOLATION, GAP]]).all()


def test_a_hard_margin_with_kernel_values_below_float32():
    X = np.random.default_rng(2).normal(size=(1200, 4))
    y, settings = X[:, 1] > 0, {"kernel": "poly", "gamma": 1, "C": np.inf}
    tiny, plain = SVC(**settings).fit(X * 1e-8, y), SVC(**settings).fit(X, y)
    assert tiny.margin_ == pytest.approx(plain.margin_ * 1e-24, rel=0.01)
    assert tiny.score(X * 1e-8, y) == 1


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("far", ["one value", "a fill value", "a column", "all"])
def test_rbf_with_far_out_values(container, far, monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 200)) * (random.random((300, 200)) < 0.1)
    y, widths, real = X[:, :50].sum(axis=1) > 0, [], differences._separations
    match far:
        case "one value":
            X[3, 5] = 1e7
        case "a fill value":
            X[::3, 5] = 1e20
        case "a column":
            X[:, 5] += 1e9 * random.integers(4, size=300)
        case "all":
            X += 1e8 * (np.arange(300) % 3)[:, None]
    spy = lambda *given: widths.append(given[1].shape[1]) or real(*given)  # noqa: E731
    monkeypatch.setattr(differences, "_separations", spy)
    K = np.exp(-0.03 * cdist(X, X, "sqeuclidean"))
    expected = svm.SVC(kernel="precomputed", tol=1e-6).fit(K, y).decision_function(K)
    found = SVC(gamma=0.03, tol=1e-6).fit(container(X), y).decision_function(container(X))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert max(widths) == (200 if far == "all" else 1)  # the others take the quick way


@pytest.fixture(scope="module")
def overlapping():
    random = np.random.default_rng(5)
    X = random.normal(size=(1000, 2))
    return X, X[:, 1] + 2 * random.normal(size=1000) > 0


def test_a_vanishing_margin_is_found_early_and_the_named_nu_works(overlapping):
    with pytest.warns(ConvergenceWarning, match=r"raise nu to 0\.\d+") as said:
        model = NuSVC().fit(*overlapping)
    assert model.n_iter_[0] < 1_500_000
    assert np.isnan(model.kkt_violation_)
    assert model.score(*overlapping) > svm.SVC().fit(*overlapping).score(*overlapping) - 0.02
    nu = float(str(said[0].message).split("raise nu to ")[1].split()[0].rstrip("."))
    assert judge(NuSVC(nu=nu).fit(*overlapping), *overlapping).violation <= 1e-3


def test_a_hard_margin_on_overlapping_classes_is_refused_with_proof(overlapping):
    with pytest.raises(NotSeparableError) as error:
        SVC(C=np.inf, gamma=0.5).fit(*overlapping)
    rows, b = overlapping[0][error.value.rows], error.value.weights
    assert b @ np.exp(-0.5 * cdist(rows, rows, "sqeuclidean")) @ b < 1e-6


@pytest.mark.parametrize("kind", ["mostly zero", "standby", "tiers"])
def test_a_search_keeps_far_targets_that_are_data(kind):
    X, y = quantities(300)
    on = X[:, 0] > 0.5
    y = {
        "mostly zero": on * 2e4 * (X[:, 0] - 0.5),
        "standby": np.where(on, 3000 + 50 * y, 0.4 + y / 100),
        "tiers": np.where(on, 9999, np.rint(y)),
    }[kind]
    assert SVRCV().fit(X, y).score(X, y) > 0.8


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("size", [1e6, 1e10])
def test_a_linear_nu_svc_does_as_well_with_a_huge_column_as_with_a_large_one(size):
    X, y = quantities(1000)
    mild, huge = X * [1e3, 1, 1, 1], X * [size, 1, 1, 1]
    least = NuSVC(kernel="linear").fit(mild, y > 0).score(mild, y > 0)
    assert NuSVC(kernel="linear").fit(huge, y > 0).score(huge, y > 0) >= least - 0.002
