"""The linear estimators beside scikit-learn and multi-core LIBLINEAR, each at its defaults."""

from importlib.util import find_spec

import numpy as np
from sklearn.preprocessing import scale

from benchmarks.data import forms, load
from benchmarks.evaluator import judge, linear_objective
from benchmarks.timing import figure, limit_to_beat, measure, print_header, print_mean, print_row

_SOLVERS = {
    "squared_hinge": (2, 1),
    "hinge": (3,),
    "epsilon_insensitive": (13,),
    "squared_epsilon_insensitive": (11,),
}
_PATIENCE = 5  # seconds
_SLOW = ["covtype100k", "usps", "news20"]  # for the peers, so every library has one run
_TEXT = ["reuters-moneyfx", "news20"]
_CLASSES = ["ijcnn1", "cod-rna", "covtype100k", "pendigits", "usps", *_TEXT]
CASES = [
    *(("LinearSVC", name, list(_SOLVERS)[:2]) for name in _CLASSES),
    *(("LinearSVR", name, list(_SOLVERS)[2:]) for name in ("cadata", "cpusmall")),
]


def _fastest_peer(estimator, loss, X, y, form, runs):
    tried = [("LIBLINEAR", {"solver": solver}) for solver in _SOLVERS[loss]]
    best = None
    for library, settings in [*(tried if find_spec("liblinear") else []), ("scikit-learn", {})]:
        limit = best and limit_to_beat(best.seconds)
        run = measure(library, estimator, settings | {"loss": loss}, X, y, form, limit, runs)
        best = run if run and (not best or run.seconds < best.seconds) else best
    return best


def linear(folder, wanted):
    ratios = []
    print_header(
        "case", "ours, s", "faster peer, s", "that peer", "ratio", "its objective over ours, %"
    )
    for estimator, name, losses in CASES:
        if not wanted(name):
            continue
        X, y = load(folder, name, None if name in _TEXT else "minmax")
        y, form = scale(y) if estimator == "LinearSVR" else y, forms(X, ["float64"])[0]
        runs = 1 if name in _SLOW else 3
        for loss in losses:
            ours = measure("widemargin", estimator, {"loss": loss}, X, y, form, runs=runs)
            peer = _fastest_peer(estimator, loss, X, y, form, runs)
            objectives = [linear_objective(run.model, X, y) for run in (ours, peer)]
            ratios.append(peer.seconds / ours.seconds)
            print_row(
                f"{name}, {loss.replace('_', ' ')}",
                figure(ours.seconds),
                figure(peer.seconds),
                peer.library,
                f"{ratios[-1]:.1f}",
                f"{100 * (objectives[1] / objectives[0] - 1):+.3f}",
            )
    print_mean("Linear fits", ratios)


def _generated(rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 50))
    return X, np.sign(X @ random.normal(size=50) / 7 + random.normal(size=rows) / 2)


def linear_kernel(folder, wanted):
    print_header("data", "`SVC`, s", "peak MB", "KKT violation", "scikit-learn's `LinearSVC`, s")
    for name in ("magic04", "250000", "1000000"):
        if wanted(name):
            X, y = _generated(int(name)) if name.isdecimal() else load(folder, name)
            ours = measure("widemargin", "SVC", {"kernel": "linear"}, X, y, "dense float64")
            limit = max(_PATIENCE, 2 * ours.seconds)
            peer = measure(
                "scikit-learn", "LinearSVC", {"loss": "hinge"}, X, y, "dense float64", limit
            )
            verdict = judge(ours.model, X, y)
            print_row(
                f"{int(name):,} x 50" if name.isdecimal() else f"{name}, unscaled",
                figure(ours.seconds),
                f"{ours.memory:.0f}",
                f"{verdict.violation:.1e}",
                figure(peer.seconds) if peer else f"> {limit:.0f}",
            )
