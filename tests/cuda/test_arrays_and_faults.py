"""Other libraries' arrays, and a GPU that is absent, broken or full."""

import multiprocessing
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

import widemargin
from widemargin import SVC, SVCCV, SVR, LocalSVC
from widemargin.cuda import descent, find_gpu, launches, rows
from widemargin.extras import MissingExtraError

GPU = find_gpu("cuda")
on_card = pytest.mark.skipif(GPU.type != "cuda", reason="needs a GPU")


@pytest.fixture(scope="module")
def apart():
    y = np.arange(12) % 3
    return np.random.default_rng(0).normal(size=(12, 4)) + 5 * y[:, None], y


@pytest.fixture(scope="module")
def fitted(apart):
    return SVC(C=0.1, device="cuda").fit(*apart)


def afresh(model, tmp_path):
    widemargin.save(model, tmp_path / "model.wm")
    return widemargin.load(tmp_path / "model.wm")


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_a_tensor_stays_where_it_is(apart, monkeypatch):
    X, y = apart
    tensors = [torch.tensor(each, device=GPU) for each in (X, y)]
    copied, real = [], rows.TensorRows.__array__
    monkeypatch.setattr(
        rows.TensorRows, "__array__", lambda self, *_, **__: copied.append(self.shape) or real(self)
    )
    model = SVC(C=3, device="cuda").fit(tensors[0].requires_grad_(), tensors[1])
    assert model.score(*tensors) == 1
    assert copied == [model.support_vectors_.shape]
    assert model.gamma_ == pytest.approx(1 / 4 / X.var())
    assert SVC(kernel="laplacian", device="cuda").fit(*tensors).score(X, y) == 1
    assert LocalSVC(C=0.1, device="cuda").fit(*tensors).score(*tensors) == 1


def test_bad_tensors_get_clear_errors(apart, fitted):
    X = torch.tensor(apart[0], device=GPU)
    for bad, message in [
        (X[:, :2], "has 2 features"),
        (X * np.nan, "NaN"),
        (X.to_sparse(), "dense"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.predict(bad)


def test_reversed_views_and_bfloat16(apart, fitted):
    X, y = apart
    for view in (X[::-1], X[:1][::-1]):
        expected = fitted.decision_function(view.copy())
        np.testing.assert_array_equal(fitted.decision_function(view), expected)
        np.testing.assert_array_equal(fitted.decision_function(Foreign(view)), expected)
    targets = torch.tensor(y, dtype=torch.bfloat16, device=GPU)
    ours, theirs = SVR(C=0.01, device="cuda").fit(X, targets), SVR(C=0.01).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=2e-3)


@on_card
def test_cupy(apart, fitted):
    X, y = map(pytest.importorskip("cupy").asarray, apart)
    decisions = SVC(C=0.1, device="cuda").fit(X, y).decision_function(X[::-1])
    np.testing.assert_allclose(decisions[::-1], fitted.decision_function(apart[0]), atol=1e-3)


def test_a_model_predicts_without_torch(apart, fitted, tmp_path):
    widemargin.save(fitted, tmp_path / "model.wm")
    script = (
        "import sys, widemargin; from widemargin import extras;"
        "extras.find_spec = lambda name: None;"
        f"predictions = widemargin.load(sys.argv[1]).predict({apart[0].tolist()});"
        "print(predictions.tolist(), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "model.wm"], text=True
    )
    assert printed == f"{apart[1].tolist()} False\n"


def test_a_model_predicts_under_an_old_driver(apart, fitted, tmp_path, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", raising(RuntimeError("too old")))
    assert afresh(fitted, tmp_path).score(*apart) == 1
    with pytest.raises(ValueError, match="cannot use the GPU: too old"):
        SVC(device="cuda").fit(*apart)


def test_a_model_predicts_where_triton_cannot_compile(apart, fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(launches.ValueSource, "_launch", raising(RuntimeError("no C compiler")))
    model = afresh(fitted, tmp_path)
    with pytest.warns(RuntimeWarning, match="on the CPU, since the GPU failed: no C compiler"):
        assert model.score(*apart) == 1
    assert model.score(*apart) == 1  # with no second warning


@on_card
def test_a_model_predicts_in_a_forked_worker(apart, fitted):
    def predict():
        warnings.simplefilter("ignore")
        sys.exit(fitted.score(*apart) != 1)

    fitted.predict(apart[0])  # so that the worker inherits vectors on the GPU
    worker = multiprocessing.get_context("fork").Process(target=predict)
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_no_card_and_no_extra_each_get_one_error(apart, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    for estimator in (SVC(device="cuda:99"), SVCCV(device="cuda:99")):
        with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
            estimator.fit(*apart)
    monkeypatch.setattr("widemargin.extras.find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"\[cuda\]"):
        SVC(device="cuda").fit(*apart)


def test_with_little_memory_the_pairs_take_turns(apart, fitted, monkeypatch):
    real = descent.Descent._take_rounds

    def one_at_most(self, problems):
        if len(problems) > 1:
            raise torch.OutOfMemoryError
        real(self, problems)

    monkeypatch.setattr(descent.Descent, "_take_rounds", one_at_most)
    model = SVC(C=0.1, device="cuda").fit(*apart)
    np.testing.assert_array_equal(model.dual_coef_, fitted.dual_coef_)


def test_with_too_little_there_is_one_error(apart, monkeypatch):
    monkeypatch.setattr(rows.Packer, "pack", raising(torch.OutOfMemoryError()))
    with pytest.raises(MemoryError, match="for 12 dense rows of 4 features"):
        SVC(device="cuda").fit(*apart)


@on_card
def test_memory_is_given_back():
    X = np.random.default_rng(0).normal(size=(40_000, 1000)).astype(np.float32)
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    SVC(device="cuda").fit(X, X[:, 0] > 0)
    assert torch.cuda.max_memory_allocated() > allocated + 2 * X.nbytes
    assert torch.cuda.memory_allocated() <= allocated
    assert torch.cuda.memory_reserved() < reserved + X.nbytes
