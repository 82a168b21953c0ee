"""SVCCV and SVRCV on a given grid, beside GridSearchCV in worker processes."""

import time
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from sklearn.model_selection import GridSearchCV

import widemargin
from benchmarks.data import load, sample
from benchmarks.timing import MODULES, best_of, figure, print_header, print_mean, print_row

ROWS = 5000
CASES = [
    *(("SVC", name) for name in ("ijcnn1", "magic04", "phishing", "pendigits", "usps")),
    ("SVR", "cpusmall"),
]


def _timed(search, X, y):
    began = time.perf_counter()
    scores = search.fit(X, y).cv_results_["mean_test_score"]
    return time.perf_counter() - began, scores


def _grid_search(estimator, grid, X, y):
    GridSearchCV(estimator, {"C": [1, 100]}, n_jobs=-1).fit(X[:1500], y[:1500])  # start the workers
    return _timed(GridSearchCV(estimator, grid, n_jobs=-1, refit=False), X, y)


def _faster_peer(name, X, y):
    """By one fit in the middle of the grid, on one thread as in a worker."""
    peers = {
        "scikit-learn": getattr(import_module(MODULES["scikit-learn"]), name)(C=10, cache_size=1000)
    }
    if find_spec("sklearnex"):
        peers["intelex"] = getattr(import_module(MODULES["intelex"]), name)(C=10, n_jobs=1)
    return min(peers.items(), key=lambda peer: best_of(lambda: peer[1].fit(X, y), 2))


def search(folder, wanted):
    print_header(
        "case", "search, s", "over widemargin, s", "over the faster peer, s", "ratios",
        "largest difference in score",
    )  # fmt: skip
    ratios = []
    for name, data in CASES:
        if not wanted(data):
            continue
        X, y = sample(*load(folder, data, "minmax"), ROWS)
        y = (y - y.mean()) / y.std() if name == "SVR" else y
        Cs, gammas = [0.1, 1, 10, 100], list(np.array([0.03, 0.3, 3]) / X.shape[1] / X.var())
        ours = getattr(widemargin, f"{name}CV")(Cs, gammas, refit=False)
        seconds, scores = min((_timed(ours, X, y) for _ in range(2)), key=lambda run: run[0])
        label, peer = _faster_peer(name, X, y)
        runs = [
            _grid_search(estimator, {"C": Cs, "gamma": gammas}, X, y)
            for estimator in (getattr(widemargin, name)(), peer)
        ]
        ratios.append([run[0] / seconds for run in runs])
        print_row(
            f"{name}, {data}",
            figure(seconds),
            figure(runs[0][0]),
            f"{figure(runs[1][0])} ({label})",
            " / ".join(f"{ratio:.1f}" for ratio in ratios[-1]),
            " / ".join(f"{abs(run[1] - scores).max():.4f}" for run in runs),
        )
    for what, values in zip(
        ("widemargin", "the faster peer"), zip(*ratios, strict=True), strict=True
    ):
        print_mean(f"Against GridSearchCV over {what}", values)
