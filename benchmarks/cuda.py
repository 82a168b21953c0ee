"""device="cuda", warm and from host arrays, beside ThunderSVM if its package is installed."""

import json
from importlib.util import find_spec

import numpy as np
import torch

from benchmarks.data import load, sample
from benchmarks.evaluator import judge
from benchmarks.timing import best_of, figure, print_header, print_mean, print_row
from widemargin import SVC, SVCCV

DEVICE = "cuda"


def _warm(model, X, y):
    model.fit(X, y)
    return best_of(lambda: model.fit(X, y))


def cuda(folder, wanted):
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU")
    print_header("case", "widemargin, s", "KKT violation, 1e-3", "ThunderSVM, s", "ratio")
    ratios = []
    for case in json.loads((folder / "suite.json").read_text())["cases"]:
        if wanted(case["name"]):
            X, y = load(folder, case["data"], case["scale"])
            X, settings = X.astype(np.float32), {"C": case["C"], "gamma": case["gamma"]}
            model, peer = SVC(**settings, device=DEVICE), ["-", "-"]
            seconds = _warm(model, X, y)
            if find_spec("thundersvm"):
                import thundersvm

                theirs = _warm(thundersvm.SVC(**settings), X, y)
                ratios.append(theirs / seconds)
                peer = [figure(theirs), f"{ratios[-1]:.1f}"]
            print_row(
                case["name"], figure(seconds), f"{judge(model, X, y).violation * 1e3:.2f}", *peer
            )
    if wanted("grid"):
        search = SVCCV(2.0 ** np.arange(-5, 16, 2), 2.0 ** np.arange(-15, 4, 2), device=DEVICE)
        seconds = _warm(search, *sample(*load(folder, "ijcnn1"), 10_000))
        print_row("110 settings x 5 folds, 10,000 rows of ijcnn1", figure(seconds), "-", "-", "-")
    if wanted("million"):
        random = np.random.default_rng(0)
        X = random.normal(size=(10**6, 20)).astype(np.float32)
        y, model = X[:, 0] * X[:, 1] + random.normal(size=len(X)) / 10 > 0, SVC(device=DEVICE)
        seconds = best_of(lambda: model.fit(X, y), 1)
        print_row("1,000,000 x 20", figure(seconds), f"{model.kkt_violation_ * 1e3:.2f}", "-", "-")
    if ratios:
        print_mean("Against ThunderSVM", ratios)
