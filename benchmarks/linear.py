"""The linear estimators beside scikit-learn and multi-core LIBLINEAR, each at its defaults."""

from importlib.util import find_spec

import numpy as np

from benchmarks.data import forms, load
from benchmarks.evaluator import judge, linear_objective
from benchmarks.timing import figure, measure, print_header, print_mean, print_row

_SOLVERS = {
    "squared_hinge": (1, 2),
    "hinge": (3,),
    "epsilon_insensitive": (13,),
    "squared_epsilon_insensitive": (11,),
}
_CLASSES = ["ijcnn1", "cod-rna", "covtype100k", "pendigits", "usps", "reuters-moneyfx", "news20"]
CASES = [
    *(("LinearSVC", name, loss) for name in _CLASSES for loss in list(_SOLVERS)[:2]),
    *(("LinearSVR", name, loss) for name in ("cadata", "cpusmall") for loss in list(_SOLVERS)[2:]),
]


def linear(folder, wanted):
    ratios = []
    print_header(
        "case",
        "widemargin, s",
        "matched, s",
        "scikit-learn, s",
        "LIBLINEAR, s",
        "ratio",
        "objective over the best, %",
    )
    for estimator, name, loss in CASES:
        if not wanted(name):
            continue
        X, y = load(folder, name, None if name in _CLASSES[-2:] else "minmax")
        y = (y - y.mean()) / y.std() if estimator == "LinearSVR" else y

        def run(library, estimator=estimator, loss=loss, X=X, y=y, **settings):
            result = measure(
                library, estimator, settings | {"loss": loss}, X, y, forms(X, ["float64"])[0]
            )
            result.objective = linear_objective(result.model, X, y)
            return result

        runs = [run("widemargin"), run("scikit-learn")]
        if find_spec("liblinear"):
            tried = (run("LIBLINEAR", solver=solver) for solver in _SOLVERS[loss])
            runs.append(min(tried, key=lambda result: result.seconds))
        peer = min(runs[1:], key=lambda result: result.seconds)
        for tol in 10.0 ** -np.arange(1, 12):  # the loosest that is as good as the faster peer
            matched = runs[0] if tol == runs[0].model.tol else run("widemargin", tol=tol)
            if matched.objective <= peer.objective * (1 + 1e-12):
                break
        ratios.append(peer.seconds / matched.seconds)
        best = min(result.objective for result in [matched, *runs])
        print_row(
            f"{name}, {loss.replace('_', ' ')}",
            *(figure(result.seconds) for result in [runs[0], matched, *runs[1:]]),
            *["-"] * (3 - len(runs)),
            f"{ratios[-1]:.1f}",
            " / ".join(f"{100 * (result.objective / best - 1):.3f}" for result in runs),
        )
    print_mean("Linear fits, against the faster peer", ratios)


def _generated(rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 50))
    return X, np.sign(X @ random.normal(size=50) / 7 + random.normal(size=rows) / 2)


def linear_kernel(folder, wanted):
    print_header(
        "data",
        "SVC, s",
        "peak MB",
        "KKT violation",
        "objective",
        "scikit-learn's hinge LinearSVC, s",
    )
    for name in ("magic04", "250000", "500000", "1000000"):
        if wanted(name):
            X, y = _generated(int(name)) if name.isdecimal() else load(folder, name)
            ours = measure("widemargin", "SVC", {"kernel": "linear"}, X, y, "dense float64")
            limit = max(30, 2 * ours.seconds)
            peer = measure(
                "scikit-learn", "LinearSVC", {"loss": "hinge"}, X, y, "dense float64", limit
            )
            verdict = judge(ours.model, X, y)
            print_row(
                f"{int(name):,} x 50" if name.isdecimal() else f"{name}, unscaled",
                figure(ours.seconds),
                f"{ours.memory:.0f}",
                f"{verdict.violation:.1e}",
                f"{verdict.primal:.8g}",
                figure(peer.seconds) if peer else f"> {limit:.0f}",
            )
