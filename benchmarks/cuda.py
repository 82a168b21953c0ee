"""device="cuda", warm and from host arrays. A case that fails is reported, and the rest go on."""

import json
import time
import traceback
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import numpy as np
import torch
from sklearn.datasets import load_digits, make_moons

from benchmarks import evaluator
from benchmarks.data import load, sample
from benchmarks.timing import best_of, figure, print_header, print_row
from widemargin import SVC, SVCCV, SVR, LocalSVC, NuSVC, fewshot
from widemargin.cuda import find_gpu

DEVICE = "cuda"
_JUDGED_VALUES = 1 << 27  # at a time


def _rows(usual):
    """Triton's interpreter can only rehearse the suite."""
    return usual if find_gpu(DEVICE).type == "cuda" else 20


def _rbf_product(X, support, weights, kernel, gamma, **_):
    """`evaluator.kernel_product` by PyTorch's own operations, as NumPy would take minutes."""
    X, weights = (torch.tensor(evaluator.dense(A), device=find_gpu(DEVICE)) for A in (X, weights))
    vectors, pieces = X[support.tolist()], X.split(_JUDGED_VALUES // len(support) + 1)
    sums = [torch.exp(-gamma * torch.cdist(piece, vectors) ** 2) @ weights for piece in pieces]
    return torch.cat(sums).cpu().numpy()


def _violation(model, X, y):
    with mock.patch.object(evaluator, "kernel_product", _rbf_product):
        return f"{evaluator.judge(model, X, y).violation * 1e3:.3f}"


def _warm(work):
    work()
    return figure(best_of(work, _rows(100) // 20))


def _fitted(model, X, y, put=np.asarray):
    """The cells of a row of the table. `put` gives the kind of array."""
    given = put(X := X.astype(np.float32))
    fit, predict = _warm(lambda: model.fit(given, y)), _warm(lambda: model.predict(given))
    return fit, predict, _violation(model, X, y)


def _case(folder, case, put=np.asarray):
    X, y = load(folder, case["data"], case["scale"])
    X, y = (X, y) if _rows(len(y)) == len(y) else sample(X, y, _rows(len(y)))
    return _fitted(SVC(C=case["C"], gamma=case["gamma"], device=DEVICE), X, y, put)


def _saddle(rows):
    """Rows of 20 features, and a noisy product of two of them."""
    random = np.random.default_rng(0)
    X = random.normal(size=(_rows(rows), 20))
    return X, X[:, 0] * X[:, 1] + random.normal(size=len(X)) / 10


def _generated(kind, rows, put=np.asarray):
    X, y = _saddle(rows)
    return _fitted(kind(device=DEVICE), X, y if kind is SVR else y > 0, put)


def _grid():
    (X, y), step = _saddle(10_000), 2 if _rows(100) == 100 else 20
    Cs, gammas = 2.0 ** np.arange(-5, 16, step), 2.0 ** np.arange(-15, 4, step)
    search = SVCCV(Cs, gammas, device=DEVICE)
    seconds = best_of(lambda: search.fit(X, y > 0), 1)
    return figure(seconds), "", _violation(search.best_estimator_, X, y > 0)


def _local():
    X, y = make_moons(_rows(10**6), noise=0.3, random_state=0)
    model = LocalSVC(C=10, device=DEVICE)
    fit, predict = _warm(lambda: model.fit(X, y)), _warm(lambda: model.predict(X))
    return fit, predict, f"{model.kkt_violation_ * 1e3:.3f}, its own figure"


def _training():
    """Conv-4 with the SVM head on five of the digits; then one-shot episodes of the others."""
    X, y = load_digits(return_X_y=True)
    pixels = (15 * X).astype(np.uint8).reshape(-1, 8, 8, 1).repeat(3, 1).repeat(3, 2)
    seen, new = map(fewshot.Dataset.from_arrays(pixels, y).select, (list("01234"), list("56789")))
    episodes, began = new.episodes(_rows(500), ways=5, shots=1, queries=5), time.perf_counter()
    options = {"device": find_gpu(DEVICE), "progress": False}
    learner = fewshot.train_method("svm", seen, _rows(3000) // 10, **options).learner
    seconds = figure(time.perf_counter() - began)
    return seconds, "", f"accuracy {fewshot.evaluate(learner, new, episodes)}"


def _cases(folder):
    suite = folder / "suite.json"
    listed = json.loads(suite.read_text())["cases"] if suite.exists() else []
    cases = {case["name"]: partial(_case, folder, case) for case in listed}
    cases |= {kind.__name__: partial(_generated, kind, 100_000) for kind in (SVC, NuSVC, SVR)}
    on_gpu = partial(torch.tensor, device=find_gpu(DEVICE))
    cases["tensor"] = partial(_generated, SVC, 100_000, on_gpu)
    if find_spec("cupy"):
        cases["cupy"] = partial(_generated, SVC, 100_000, import_module("cupy").asarray)
    cases["training"] = _training
    return cases | {"local": _local, "million": partial(_generated, SVC, 10**6), "grid": _grid}


def cuda(folder, wanted):
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "Triton's interpreter")
    print_header("case", "fit, s", "predict, s", "KKT violation, 1e-3")
    failed = []
    for name, measure in _cases(folder).items():
        try:
            if wanted(name):
                print_row(name, *measure())
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")
