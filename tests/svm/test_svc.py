import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.evaluator import judge
from widemargin import SVC


@pytest.mark.parametrize("data", ["iris", "cancer", "digits"])
@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "rbf", "C": 3},
        {"kernel": "linear", "C": 0.1, "class_weight": "balanced"},
        {"kernel": "poly", "coef0": 1, "gamma": "auto", "C": 0.01},
        {"kernel": "sigmoid", "gamma": 0.002, "coef0": -0.5, "class_weight": {0: 2}},
    ],
)
def test_agrees_with_scikit_learn(request, data, settings):
    X, y = request.getfixturevalue(data)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    ours, theirs = (
        kind(tol=1e-7, decision_function_shape="ovo", **settings).fit(X, y, weights)
        for kind in (SVC, svm.SVC)
    )
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-4)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    np.testing.assert_allclose(ours.class_weight_, theirs.class_weight_)
    for model in (ours, theirs):
        model.set_params(decision_function_shape="ovr", break_ties=True)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-4)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("data", ["cancer", "digits"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_attributes_have_scikit_learns_layout(request, data, container):
    X, y = request.getfixturevalue(data)
    X, y = container(X[:300]), y[:300]
    ours, theirs = (kind(kernel="linear", C=0.1, tol=1e-8).fit(X, y) for kind in (SVC, svm.SVC))
    for name in "support_ support_vectors_ n_support_ dual_coef_ intercept_ coef_".split():  # noqa: SIM905
        a, b = getattr(ours, name), getattr(theirs, name)
        assert (sp.issparse(a), a.dtype, a.shape) == (sp.issparse(b), b.dtype, b.shape), name
        np.testing.assert_allclose(
            *(x.toarray() if sp.issparse(x) else x for x in (a, b)), atol=1e-4
        )
    assert (ours.shape_fit_, ours.fit_status_) == (theirs.shape_fit_, 0)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    coef = ours.coef_.toarray() if sp.issparse(X) else ours.coef_
    np.testing.assert_allclose(ours.margin_, 1 / np.linalg.norm(coef, axis=1).squeeze())


@pytest.mark.parametrize("data", ["iris", "digits", "rings"])
@pytest.mark.parametrize("settings", [{"C": 1}, {"C": 100, "gamma": 2}, {"tol": 1e-8}])
def test_the_certificate_is_true_over_all_rows(request, data, settings):
    X, y = request.getfixturevalue(data)
    model = SVC(**settings).fit(X, y)
    verdict = judge(model, X, y)
    assert model.kkt_violation_ <= model.tol
    assert model.kkt_violation_ == pytest.approx(verdict.violation, abs=1e-10)
    assert model.duality_gap_ == pytest.approx(verdict.gap, abs=1e-11 * verdict.primal)


def assert_bounded(model, X, y):
    """With many features, the certificate includes the error of float32."""
    verdict = judge(model, X, y)
    assert verdict.violation - 1e-8 <= model.kkt_violation_ <= model.tol
    assert verdict.gap <= model.duality_gap_ + 1e-9 * verdict.primal
    assert model.duality_gap_ <= model.tol * model.C * len(model.support_)


@pytest.mark.parametrize(("cache_size", "most"), [(200, 1.1), (12, 8)])
def test_many_features_cost_few_kernel_values(cache_size, most):
    X = np.random.default_rng(0).normal(size=(2400, 400))
    y = X[:, :5].sum(axis=1) > 0
    model = SVC(C=10, cache_size=cache_size).fit(X, y)
    assert_bounded(model, X, y)
    assert model.n_kernel_values_ < most * len(X) ** 2 / 2
    alone = SVC(C=10, cache_size=cache_size, n_jobs=1).fit(X, y)
    np.testing.assert_array_equal(model.dual_coef_, alone.dual_coef_)


@pytest.mark.parametrize("classes", [2, 12])
@pytest.mark.parametrize("settings", [{"C": 10}, {"C": 1e3, "gamma": 1e-4}, {"tol": 1e-7}])
def test_the_certificate_covers_float32_on_near_copies_of_bits(classes, settings):
    random = np.random.default_rng(0)
    bits = (random.random((30, 300)) < 0.5)[random.integers(30, size=1200)]
    X, y = 1.0 * (bits ^ (random.random(bits.shape) < 0.01)), random.integers(classes, size=1200)
    assert_bounded(SVC(**settings).fit(X, y), X, y)


@pytest.mark.parametrize("classes", [2, 4])
def test_votes_on_many_features_are_those_of_the_float64_decisions(classes):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(600, 150)), np.arange(600) % classes
    model = SVC(decision_function_shape="ovo").fit(X, y)
    near, far = (
        X[y == 0][random.integers(150, size=1100)],
        X[y == 1][random.integers(150, size=1100)],
    )
    for _ in range(22):  # bisect, to within 1e-6 of the boundary between the first two classes
        middle = (near + far) / 2
        first = model.decision_function(middle).reshape(1100, -1)[:, :1] * (classes - 3) > 0
        near, far = np.where(first, middle, near), np.where(first, far, middle)
    few_at_a_time = np.concatenate([model.predict(rows) for rows in np.split(middle, 100)])
    np.testing.assert_array_equal(model.predict(middle), few_at_a_time)
    assert {0, 1} <= set(few_at_a_time)


def test_a_callables_columns_are_kept():
    X = np.random.default_rng(0).normal(size=(2400, 10))
    y, asked = X[:, 0] * X[:, 1] > 0, []

    def kernel(A, B):
        asked.append(len(A) * len(B))
        return rbf_kernel(A, B, gamma=0.1)

    model = SVC(kernel=kernel, C=10, cache_size=30).fit(X, y)
    assert sum(asked) < 1.5 * len(X) ** 2
    expected = svm.SVC(gamma=0.1, C=10).fit(X, y).decision_function(X[:200])
    np.testing.assert_allclose(model.decision_function(X[:200]), expected, atol=1e-2)


@pytest.mark.parametrize("classes", [3, 6, 30])
def test_class_pairs_share_costly_values(classes):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=2400)
    X = random.normal(size=(2400, 150)) + random.normal(size=(classes, 150))[y] / 4
    model = SVC(C=10).fit(X, y)
    assert_bounded(model, X, y)
    assert model.n_kernel_values_ < 1.05 * len(X) ** 2 / 2
    np.testing.assert_array_equal(model.dual_coef_, SVC(C=10, n_jobs=1).fit(X, y).dual_coef_)


@pytest.mark.parametrize("rare", [0.5, 0.05, 0.0002])
def test_a_large_fit_that_starts_from_a_samples_forecast_is_certified(rare):
    random = np.random.default_rng(0)
    X = random.normal(size=(14_000, 4))
    scores = X[:, 0] * X[:, 1] + random.normal(size=len(X)) / 10
    y = scores > np.quantile(scores, 1 - rare)
    model = SVC().fit(X, y)
    assert model.kkt_violation_ <= model.tol
    assert model.kkt_violation_ == pytest.approx(judge(model, X, y).violation, abs=1e-10)
    assert model.n_kernel_values_ < 1.2 * SVC(shrinking=False).fit(X, y).n_kernel_values_
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert SVC(max_iter=2).fit(X, y).n_iter_ == 2


def test_predict_follows_the_float64_decision_even_on_the_boundary(rings):
    X, y = rings
    model = SVC(C=100).fit(X, y)
    scores = model.decision_function(X)
    below, above = X[scores < 0][:2000], X[scores > 0][:2000]
    for _ in range(30):
        middle = (below + above) / 2
        positive = model.decision_function(middle) >= 0
        np.testing.assert_array_equal(model.predict(middle), positive)
        below, above = np.where(positive[:, None], (below, middle), (middle, above))


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_one_wide_row_gets_the_scores_of_a_batch(kernel):
    X = np.random.default_rng(0).normal(size=(60, 300)) + 1
    model = SVC(kernel=kernel, coef0=0.3).fit(X, np.arange(60) % 3)
    np.testing.assert_allclose(model.decision_function(X[:1]), model.decision_function(X)[:1])


def test_merged_duplicates_are_certified_as_separate_rows(rings):
    rows = np.random.default_rng(0).integers(0, 6000, 700).repeat(np.arange(700) % 4 + 1)
    X, y = rings[0][rows], np.where(np.arange(len(rows)) % 11, rings[1][rows], 0)
    weights = np.random.default_rng(1).uniform(0.1, 2, len(y))
    model = SVC(C=10).fit(X, y, weights)
    assert model.kkt_violation_ == pytest.approx(judge(model, X, y, weights).violation, abs=1e-10)
    assert (abs(model.dual_coef_[0]) <= 10 * weights[model.support_] * (1 + 1e-15)).all()
    assert model.dual_coef_.sum() == pytest.approx(0, abs=1e-9)


def test_every_form_of_the_same_data_gives_the_same_model():
    random = np.random.default_rng(0)
    X = (random.random((900, 120)) < 0.06) * random.integers(1, 5, (900, 120)) * 1.0
    y = (X[:, :40].sum(axis=1) > 6) * 1 + (X[:, 40:].sum(axis=1) > 14)
    wide, messy = sp.csr_array(X), sp.csr_array(X)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    order = np.concatenate(
        [
            np.tile(np.arange(a, b)[::-1], 2)
            for a, b in zip(messy.indptr, messy.indptr[1:], strict=False)
        ]
    )
    messy = sp.csr_array((messy.data[order] / 2, messy.indices[order], 2 * messy.indptr), X.shape)
    before = messy.indices.copy()
    model = SVC(gamma=0.02).fit(X, y)
    expected = model.decision_function(X)
    for form in (
        X.astype(np.float32),
        np.asfortranarray(X),
        X.tolist(),
        wide,
        messy,
        sp.coo_matrix(X),
    ):
        np.testing.assert_allclose(
            SVC(gamma=0.02).fit(form, y).decision_function(X), expected, atol=1e-9
        )
        np.testing.assert_allclose(model.decision_function(form), expected, atol=1e-9)
    np.testing.assert_array_equal(messy.indices, before)
    assert SVC().fit(messy, y).gamma_ == pytest.approx(1 / (120 * X.var()))


def test_indices_out_of_range_are_refused():
    X = sp.csr_array(np.eye(4))
    X.indices[0] = 99
    with pytest.raises(ValueError, match="indices"):
        SVC().fit(X, [0, 0, 1, 1])


def test_data_frames_are_checked_by_name(iris):
    frame, labels = (
        pd.DataFrame(iris[0], columns=list("abcd")),
        pd.Series(iris[1]).map("xyz".__getitem__),
    )
    model = SVC().fit(frame, labels)
    assert model.score(frame, labels) > 0.95
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("dcba")])


@pytest.mark.parametrize("cache_size", [200, 1])
def test_precomputed_and_callable_kernels(rings, cache_size):
    X, y = rings[0][::4], rings[1][::4]
    expected, shapes = SVC(gamma=0.5, tol=1e-6).fit(X, y).decision_function(X[:50]), []

    def kernel(A, B):
        shapes.append((len(A), len(B)))
        return rbf_kernel(A, B, gamma=0.5)

    K = rbf_kernel(X, gamma=0.5)
    stored = SVC(kernel="precomputed", tol=1e-6, cache_size=cache_size).fit(K, y)
    np.testing.assert_allclose(stored.decision_function(K[:50]), expected, atol=1e-4)
    called = SVC(kernel=kernel, tol=1e-6, cache_size=cache_size).fit(X, y)
    assert ((len(X), len(X)) in shapes) == (cache_size == 200)
    shapes.clear()
    np.testing.assert_allclose(called.decision_function(X[:50]), expected, atol=1e-4)
    assert shapes == [(50, len(X))]


def test_a_callable_kernel_takes_strings():
    def shared_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    model = SVC(kernel=shared_letters).fit(["abc", "abd", "xyz", "xyw"], [0, 0, 1, 1])
    assert model.predict(["ab", "xy"]).tolist() == [0, 1]


def test_many_small_classes():
    random = np.random.default_rng(0)
    y = random.permutation(np.r_[np.arange(60).repeat(9), np.zeros(450, int)])
    X = random.normal(size=(60, 6))[y] + 0.4 * random.normal(size=(len(y), 6))
    ours, theirs = (
        kind(tol=1e-7, decision_function_shape="ovo").fit(X, y) for kind in (SVC, svm.SVC)
    )
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("data", ["cancer", "digits"])
def test_probabilities_are_as_good_as_scikit_learns(request, data):
    X, y = request.getfixturevalue(data)
    ours, theirs = (
        kind(probability=True, random_state=0).fit(X[::2], y[::2]).predict_proba(X[1::2])
        for kind in (SVC, svm.SVC)
    )
    np.testing.assert_allclose(ours.sum(axis=1), 1)
    assert abs(ours - theirs).mean() < 0.01
    assert log_loss(y[1::2], ours) < 1.1 * log_loss(y[1::2], theirs)


def test_pickles_and_works_in_a_search(raw_cancer):
    X, y = raw_cancer
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind()), {"svc__C": [0.1, 10]}, n_jobs=2).fit(
            X, y
        )
        for kind in (SVC, svm.SVC)
    )
    scores = ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"]
    np.testing.assert_allclose(*scores, atol=0.002)
    expected = ours.decision_function(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).decision_function(X), expected)


@pytest.mark.parametrize(
    "setting", [{"C": 0}, {"gamma": -1}, {"kernel": "RBF"}, {"tol": np.nan}, {"n_jobs": 0}]
)
def test_a_bad_parameter_is_named(iris, setting):
    with pytest.raises(ValueError, match=f"The '{next(iter(setting))}' parameter of SVC must be"):
        SVC(**setting).fit(*iris)
