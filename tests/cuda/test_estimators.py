"""device="cuda" against the CPU path and scikit-learn. Small, since the interpreter is slow."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn import svm
from sklearn.base import clone

import widemargin
from benchmarks.evaluator import judge
from widemargin import SVC, SVCCV, SVR, BudgetSVC, NuSVC, NuSVR, OneClassSVM
from widemargin.cuda import find_gpu, gram, launches, rows, solving
from widemargin.extras import MissingExtraError
from widemargin.solvers import block


@pytest.fixture(scope="module")
def blobs():
    random = np.random.default_rng(0)
    y = np.arange(36) % 3
    return random.normal(size=(36, 4)) + y[:, None], y, random.random(36) + 0.5


@pytest.fixture
def launched(monkeypatch):
    """The number of problems, and the precision, of each launch of SMO."""
    seen, real = [], launches.smo

    def smo(source, groups, rows, *rest):
        seen.append((len(rows), source.left.values.dtype))
        return real(source, groups, rows, *rest)

    monkeypatch.setattr(launches, "smo", smo)
    return seen


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(C=0.03, kernel="poly", degree=2, decision_function_shape="ovo"),
        NuSVC(decision_function_shape="ovo"),
        SVR(gamma=[0.3, 0, 0.1, 1]),
        NuSVR(C=0.1),
        OneClassSVM(),
    ],
    ids=repr,
)
def test_each_formulation_agrees_with_the_cpu(estimator, blobs, launched):
    X, y, weights = blobs
    ours = clone(estimator).set_params(device="cuda").fit(X, y, weights)
    assert launched[0] == (len(ours.intercept_), torch.float32)  # all the pairs at once
    assert ours.kkt_violation_ <= ours.tol
    np.testing.assert_allclose(
        outputs(ours, X), outputs(estimator.fit(X, y, weights), X), atol=5e-3
    )


def test_the_budget_form(blobs):
    X, y = blobs[0][:12], blobs[1][:12] > 0
    ours, theirs = (
        BudgetSVC(budget=6, tol=0.1, device=where).fit(X, y) for where in ("cuda", "cpu")
    )
    assert pytest.approx(theirs.C_, rel=0.2) == ours.C_


@pytest.mark.parametrize("stored", [True, False])
def test_problems_beyond_one_block_go_through_the_outer_loop(cancer, stored, monkeypatch, launched):
    monkeypatch.setattr(solving.CudaSolver, "max_variables", 32)
    if not stored:
        monkeypatch.setattr(gram, "free_bytes", lambda card: 0)
    X, y = (part[:90] for part in cancer)
    ours = SVC(C=0.3, device="cuda").fit(X, y)
    assert len(launched) > 2
    assert judge(ours, X, y).violation == pytest.approx(ours.kkt_violation_, abs=1e-12)
    np.testing.assert_allclose(outputs(ours, X), outputs(svm.SVC(C=0.3).fit(X, y), X), atol=5e-3)


def test_float64_and_newton_take_over_where_float32_cannot_serve(blobs, launched, monkeypatch):
    monkeypatch.setattr(solving, "_STEPS_PER_VARIABLE", 2)
    monkeypatch.setattr(block.Block.solve, "__defaults__", (np.inf, 2))  # little patience
    X, y = 3 * blobs[0][:8, :1] + 30, np.array([0, 1, 1, 0, 1, 0, 0, 1])
    settings = {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1}
    ours = SVC(**settings, device="cuda").fit(X, y)
    assert launched[-1][1] == torch.float64
    np.testing.assert_allclose(outputs(ours, X), outputs(SVC(**settings).fit(X, y), X), atol=5e-3)


def test_folds_pairs_and_values_of_c_share_launches(blobs, launched):
    X, y, _ = blobs
    grid = {"Cs": [0.05, 0.1, 0.2, 0.4], "gammas": [0.3], "cv": 2, "refit": False}
    ours = SVCCV(**grid, device="cuda").fit(torch.tensor(X, device=find_gpu("cuda")), y)
    assert sum(count for count, _ in launched) == 24
    assert all(count % 6 == 0 for count, _ in launched)
    expected = SVCCV(**grid).fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], expected)


def test_a_tensor_stays_where_it_is(blobs, monkeypatch):
    X, y = blobs[0] + 4 * blobs[1][:, None], blobs[1]
    tensors = [torch.tensor(each, device=find_gpu("cuda")) for each in (X, y)]
    copied, real = [], rows.TensorRows.__array__
    monkeypatch.setattr(
        rows.TensorRows, "__array__", lambda self, *_, **__: copied.append(self.shape) or real(self)
    )
    model = SVC(device="cuda").fit(tensors[0].requires_grad_(), tensors[1])
    assert model.score(*tensors) == 1
    assert copied == [model.support_vectors_.shape]
    assert model.gamma_ == pytest.approx(1 / 4 / X.var())
    assert len(model.support_) < len(X) / 2
    assert SVC(kernel="linear", device="cuda").fit(*tensors).score(X, y) == 1
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(tensors[0][:, :2])
    with pytest.raises(ValueError, match="NaN"):
        model.predict(tensors[0] * np.nan)


def test_a_model_predicts_without_torch(blobs, tmp_path):
    X, y = blobs[0][:12], blobs[1][:12]
    model = SVC(device="cuda").fit(X, y)
    widemargin.save(model, tmp_path / "model.wm")
    script = (
        "import sys, widemargin; from widemargin import extras;"
        "extras.find_spec = lambda name: None;"
        f"predictions = widemargin.load(sys.argv[1]).predict({X.tolist()});"
        "print(predictions.tolist(), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "model.wm"], text=True
    )
    assert printed == f"{model.predict(X).tolist()} False\n"


def test_no_card_and_no_extra_each_get_one_error(blobs, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    for estimator in (SVC(device="cuda:99"), SVCCV(device="cuda:99")):
        with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
            estimator.fit(*blobs)
    monkeypatch.setattr("widemargin.extras.find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"\[cuda\]"):
        SVC(device="cuda").fit(*blobs)
