import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info

import widemargin
from benchmarks.evaluator import linear_objective
from tests.reference import solve_qp
from widemargin import LinearSVC, LinearSVR, l1_min_c

OPTIONS = [
    ("LinearSVC", {}),
    ("LinearSVC", {"loss": "hinge"}),
    ("LinearSVC", {"penalty": "l1"}),
    ("LinearSVC", {"multi_class": "crammer_singer"}),
    ("LinearSVR", {}),
    ("LinearSVR", {"epsilon": 0.2}),
    ("LinearSVR", {"loss": "squared_epsilon_insensitive", "epsilon": 0.2}),
]


def primal_optimum(model, X, y, weights):
    """Over the weights, a slack for each row and, for the l1 penalty, a size for each weight."""
    X = np.c_[X, np.full(len(y), model.intercept_scaling)] if model.fit_intercept else X
    size = abs(X).max(axis=0)
    X, (n, d), slack = X / size, X.shape, -np.eye(len(y))
    joint = getattr(model, "multi_class", "") == "crammer_singer"
    if joint:
        size, own = np.tile(size, 3), np.eye(3)[y]
        rows = [
            (np.einsum("ik,ij->ikj", np.eye(3)[m] - own, X).reshape(n, -1), own[:, m] - 1)
            for m in range(3)
        ]
    elif isinstance(model, LinearSVC):
        rows = [((1 - 2 * y)[:, None] * X, -np.ones(n)), (0 * X, np.zeros(n))]
    else:
        rows = [(X, y + model.epsilon), (-X, model.epsilon - y), (0 * X, np.zeros(n))]
    d, costs = len(size), model.C * weights
    A = np.vstack([np.c_[part, slack, np.zeros((n, d))] for part, _ in rows])
    A = np.r_[
        A, np.c_[np.r_[np.eye(d), -np.eye(d)], np.zeros((2 * d, n)), -np.tile(np.eye(d), (2, 1))]
    ]
    squared, l1 = (
        model.loss.startswith("squared") and not joint,
        getattr(model, "penalty", "") == "l1",
    )
    P = sp.diags(np.r_[size**-2.0 * (not l1), 2 * costs * squared, np.zeros(d)])
    q = np.r_[np.zeros(d), costs * (not squared), 1 / size if l1 else np.full(d, 1e-12)]
    bounds = np.concatenate([*(bound for _, bound in rows), np.zeros(2 * d)])
    return solve_qp(P, q, (np.zeros((0, len(q))), []), (A, bounds))[0]


@pytest.mark.parametrize(("name", "options"), OPTIONS)
@given(
    seed=st.integers(0, 9999),
    shape=st.sampled_from([(6, 1), (60, 5), (15, 25)]),
    spread=st.sampled_from([0, 3]),
    C=st.sampled_from([0.01, 1, 100]),
    scaling=st.sampled_from([0, 1, 10]),
)
def test_the_certified_gap_holds_against_a_qp_solver(
    name, options, seed, shape, spread, C, scaling
):
    random = np.random.default_rng(seed)
    X = random.normal(size=shape)
    y = X[:, 0] + random.normal(size=len(X))
    if name == "LinearSVC":
        y = y.argsort().argsort() * (3 if "multi_class" in options else 2) // len(y)
    X, weights = X * 10 ** random.uniform(-spread, spread, shape[1]), random.uniform(0.2, 2, len(y))
    model = getattr(widemargin, name)(
        C=C, fit_intercept=scaling > 0, intercept_scaling=scaling or 1, **options
    )
    objective = linear_objective(model.fit(X, y, weights), X, y, weights)
    optimum = primal_optimum(model, X, y, weights)
    assert model.relative_gap_ <= 1e-4
    assert (
        optimum * (1 - 1e-6) - 1e-8 <= objective <= optimum * (1 + 1e-6) + model.duality_gap_ + 1e-8
    )


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_agrees_with_scikit_learn(digits, name, options):
    X, y = digits[0][:400], digits[1][:400] % 3
    options = options | {"C": 0.05, "intercept_scaling": 2, "tol": 1e-8}
    options |= {"class_weight": "balanced"} if name == "LinearSVC" else {}
    ours = getattr(widemargin, name)(**options).fit(X, y)
    theirs = getattr(svm, name)(max_iter=10**6, random_state=0, **options).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=2e-3, strict=True)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-3, strict=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning:sklearn")
@pytest.mark.parametrize(("name", "options"), OPTIONS)
@pytest.mark.parametrize("largest", [1, 100])
def test_wide_sparse_data(tmp_path, name, options, largest):
    random = np.random.default_rng(0)
    X = sp.random(900, 4000, 0.004, "csr", random_state=random)
    y = np.digitize(X @ random.normal(size=4000), [-1, 1])
    dense = largest * random.random((900, 3))  # which stalls coordinate descent
    # LIBLINEAR's Crammer-Singer ignores max_iter, so its rival solution does without large columns.
    theirs = sp.hstack([X, dense * (largest == 1 or "multi_class" not in options)], "csr")
    X = sp.hstack([X, dense], "csr")
    pools, kind = threadpool_info(), getattr(widemargin, name)
    model, peer = (
        kind(n_jobs=3, **options).fit(X, y),
        getattr(svm, name)(random_state=0, **options).fit(theirs, y),
    )
    assert model.relative_gap_ <= 1e-4
    assert linear_objective(model, X, y) <= linear_objective(peer, X, y) * (1 + 1e-4)
    np.testing.assert_array_equal(kind(n_jobs=1, **options).fit(X, y).coef_, model.coef_)
    assert threadpool_info() == pools
    widemargin.save(model, tmp_path / "model")
    np.testing.assert_array_equal(widemargin.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("model", [LinearSVC(max_iter=2), LinearSVR(max_time=1e-9)])
def test_limits_warn_and_report_the_gap(raw_cancer, model):
    with pytest.warns(ConvergenceWarning, match="max_.*relative duality gap"):
        model.fit(raw_cancer[0][:400], raw_cancer[1][:400])
    assert model.relative_gap_ > 1e-4
    assert model.n_iter_ <= 2


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_scaling": 500}])
@pytest.mark.parametrize("data", ["iris", "cancer"])
def test_l1_min_c_is_where_the_model_leaves_zero(request, data, options):
    X, y = request.getfixturevalue(data)
    least = l1_min_c(X, y, **options)
    assert least == pytest.approx(svm.l1_min_c(X, y, **options))
    assert l1_min_c(sp.csr_array(X), y, loss="log") == pytest.approx(svm.l1_min_c(X, y, loss="log"))
    for factor in (0.99, 1.1):
        model = LinearSVC(penalty="l1", C=least * factor, **options).fit(X, y)
        assert (model.coef_.any() or np.any(model.intercept_)) == (factor > 1)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_weights_may_be_set_by_hand(form):
    X, model = form(np.array([[2.0, 0, 0], [0, 0, 0], [0, 0, 1]])), LinearSVC()
    model.coef_, model.intercept_, model.classes_ = np.eye(3), np.array([0, 0.5, 0]), list("abc")
    assert model.predict(X[:2]).tolist() == ["a", "b"]
    assert model.predict(X[1:2]).tolist() == ["b"]
    model.coef_, model.intercept_, model.classes_ = [[1, 0, -1]], 0.5, [3, 7]
    assert model.predict(X).tolist() == [7, 7, 3]
    assert not hasattr(model, "n_features_in_")
    with pytest.raises(ValueError, match="X has 2 features, but coef_ has 3"):
        model.predict(X[:, :2])
