"""device="cuda" against the CPU path and scikit-learn. Small, since the interpreter is slow."""

import numpy as np
import pytest
import torch
from sklearn import svm
from sklearn.base import clone

from benchmarks.evaluator import judge
from widemargin import SVC, SVCCV, SVR, BudgetSVC, LocalSVC, NuSVC, NuSVR, OneClassSVM
from widemargin.cuda import descent, find_gpu
from widemargin.solvers import driver

ON_CARD = find_gpu("cuda").type == "cuda"


@pytest.fixture(scope="module")
def blobs():
    random = np.random.default_rng(0)
    y = np.arange(18) % 3
    return random.normal(size=(18, 4)) + y[:, None], y, random.random(18) + 0.5


@pytest.fixture
def batches(monkeypatch):
    """The number of problems in each batch. The host's driver may not finish any for the GPU."""
    seen, run, solve = [], descent.Descent.run, driver.solve

    def counted(self, warm):
        seen.append(len(self.progress))
        run(self, warm)

    def only_for_the_cpu(gram, *arguments):
        assert gram.accelerator is None
        return solve(gram, *arguments)

    monkeypatch.setattr(descent.Descent, "run", counted)
    monkeypatch.setattr(driver, "solve", only_for_the_cpu)
    return seen


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(C=0.03, kernel="poly", degree=2, decision_function_shape="ovo"),
        NuSVC(nu=0.8, decision_function_shape="ovo"),
        SVR(gamma=[0.3, 0, 0.1, 1]),
        NuSVR(C=0.1),
        OneClassSVM(),
    ],
    ids=repr,
)
def test_each_formulation_agrees_with_the_cpu(estimator, blobs, batches):
    X, y, weights = blobs
    ours = clone(estimator).set_params(device="cuda").fit(X, y, weights)
    assert batches[0] == len(ours.intercept_)  # all the pairs at once
    assert ours.kkt_violation_ <= ours.tol
    np.testing.assert_allclose(
        outputs(ours, X), outputs(estimator.fit(X, y, weights), X), atol=5e-3
    )


def test_the_budget_form(blobs):
    X, y = blobs[0][:12], blobs[1][:12] > 0
    ours, theirs = (BudgetSVC(budget=6, device=where).fit(X, y) for where in ("cuda", "cpu"))
    assert pytest.approx(theirs.C_, rel=0.01) == ours.C_
    assert judge(ours, X, y).violation <= ours.tol
    np.testing.assert_allclose(outputs(ours, X), outputs(theirs, X), atol=5e-3)


@pytest.mark.parametrize(("name", "settings"), [("SVC", {"C": 0.3}), ("NuSVC", {"nu": 0.2})])
def test_problems_beyond_one_block(name, settings, rings, cancer, batches, monkeypatch):
    X, y = rings if ON_CARD else (part[:48] for part in cancer)
    if not ON_CARD:
        monkeypatch.setattr(descent, "WARPS", {32: 1})
    elif name == "NuSVC":
        settings = {"nu": 0.7}  # the classes overlap
    ours = {"SVC": SVC, "NuSVC": NuSVC}[name](**settings, device="cuda").fit(X, y)
    assert batches
    assert ours.dual_coef_.sum() == pytest.approx(0, abs=1e-9)
    assert judge(ours, X, y).violation == pytest.approx(ours.kkt_violation_, abs=1e-9)
    theirs = getattr(svm, name)(**settings, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(outputs(ours, X), outputs(theirs, X), atol=5e-3)


def test_the_driver_finishes_what_the_rounds_leave(blobs, monkeypatch):
    monkeypatch.setattr(descent, "_LEAST_ROUNDS", 1)
    monkeypatch.setattr(descent, "_PASSES", 0)
    X, y = blobs[0], blobs[1] > 0
    ours = SVC(C=30, gamma=0.02, device="cuda").fit(X, y)
    assert judge(ours, X, y).violation <= ours.tol


def test_float64_takes_over_where_float32_cannot_serve(blobs, monkeypatch):
    monkeypatch.delattr(descent.Descent, "run")
    X, y = 3 * blobs[0][:8, :1] + 30, np.array([0, 1, 1, 0, 1, 0, 0, 1])
    settings = {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1}
    ours = SVC(**settings, device="cuda").fit(X, y)
    np.testing.assert_allclose(outputs(ours, X), outputs(SVC(**settings).fit(X, y), X), atol=5e-3)


def test_folds_pairs_and_values_of_c_share_batches(blobs, batches):
    X, y, _ = blobs
    grid = {"Cs": [0.05, 0.2], "gammas": [0.3], "cv": 2, "refit": False}
    ours = SVCCV(**grid, device="cuda").fit(torch.tensor(X, device=find_gpu("cuda")), y)
    assert sum(batches) == 12
    assert all(count % 6 == 0 for count in batches)
    expected = SVCCV(**grid).fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], expected)


def test_the_cells_of_a_local_model(rings, batches):
    X, y = (part[:: 1 if ON_CARD else 120] for part in rings)
    theirs = LocalSVC(C=0.3, cell_size=len(X) // 3).fit(X, y)
    ours = clone(theirs).set_params(device="cuda").fit(X, y)
    assert sum(batches) == ours.n_cells_ > 2
    np.testing.assert_allclose(outputs(ours, X), outputs(theirs, X), atol=5e-3)
