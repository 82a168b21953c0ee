"""The optimisers of `widemargin.bias` beside NumPy, and the time to solve for a widest margin."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.timing import best_of, figure, print_header, print_row
from widemargin import bias as library
from widemargin.bias import (
    Adam,
    GradientDescent,
    MirrorDescent,
    Muon,
    NormalizedGradientDescent,
    SteepestDescent,
)
from widemargin.bias.network import NORMS

_VECTOR_OPTIMIZERS = [
    GradientDescent(),
    GradientDescent(momentum=0.9),
    SteepestDescent("l1"),
    SteepestDescent("linf"),
    SteepestDescent(3, normalized=True, decay=0.5),
    Adam(),
    MirrorDescent(3),
    NormalizedGradientDescent(),
    NormalizedGradientDescent(accelerated=True),
]
_DECAYING = {"normalized": True, "decay": 0.5}


def _timed(work, *arguments):
    began = time.perf_counter()
    return work(*arguments), time.perf_counter() - began


def _numpy_loop(Z, steps, sign):
    w = np.zeros(Z.shape[1])
    for _ in range(steps):
        g = (1 / (1 + np.exp(Z @ w))) @ Z / len(Z)
        w += 0.01 * np.abs(g).sum() * np.sign(g) if sign else 0.5 * g
    return w


def _six_points():
    X, y, *_ = library.example("six-points")
    print_header("a million steps on the six points", "widemargin, s", "NumPy loop, s", "ratio")
    for sign, optimizer in enumerate([GradientDescent(0.5), SteepestDescent("linf", 0.01)]):
        run = partial(library.trace, X, y, optimizer, 10**6)
        w, theirs = _timed(_numpy_loop, X * y[:, None], 10**6, sign)
        np.testing.assert_allclose(run().weights[-1], w, rtol=1e-6)
        ours = best_of(lambda run=run: run().to_frame())
        print_row(optimizer, figure(ours), figure(theirs), f"{theirs / ours:.0f}")


def _separable(rows, features):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, features))
    return X, X @ random.normal(size=features) > 0


def _large_steps(steps=300):
    X, y = _separable(10_000, 500)
    w, c = X[0].copy(), X[:, 0].copy()

    def products():
        for _ in range(steps):
            X @ w, c @ X

    print_header("10,000 x 500, set-up included", "a step, ms", "X @ w and c @ X, ms", "ratio")
    for optimizer in _VECTOR_OPTIMIZERS:
        library.trace(X, y, optimizer, 1)
        pair = partial(library.trace, X, y, optimizer, steps), products
        ours, floor = np.min([[best_of(work, 1) for work in pair] for _ in range(3)], axis=0)
        print_row(
            optimizer,
            figure(ours / steps * 1e3),
            figure(floor / steps * 1e3),
            f"{ours / floor:.2f}",
        )


def _norms():
    X, y, *_ = library.example("four-classes")
    norms = ["l1", "l2", "l3", "linf", "spectral", "nuclear"]
    optimizers = [
        GradientDescent(),
        NormalizedGradientDescent(accelerated=True),
        *(SteepestDescent(norm, **_DECAYING) for norm in norms),
        Adam(eps=0, decay=0.5),
        MirrorDescent(3),
        Muon(decay=0.5),
        Muon(decay=0.5, newton_schulz=5),
    ]
    experiment = library.Experiment(X, y)
    print_header("share of the widest margin after 1e6 steps", "limit", *norms)
    for optimizer in optimizers:
        path = experiment.trace(optimizer, 10**6)
        print_row(optimizer, path.limit.norm, *(f"{path.attained(n)[-1]:.4f}" for n in norms))


def _networks(seeds=5):
    X, y, *_ = library.example("moons")
    optimizers = GradientDescent(), Adam(beta2=0.99, eps=0, decay=0.5), Muon(decay=0.5)
    print_header(f"moons, 1e5 steps, range over {seeds} starts", *NORMS, "last layer")
    for optimizer in optimizers:
        runs = [library.trace_network(X, y, optimizer, 1e5, seed=seed) for seed in range(seeds)]
        columns = [[run.margin_in(norm)[-1] for run in runs] for norm in NORMS]
        columns.append([run.last_layer(run.limit.norm)[-1] for run in runs])
        print_row(optimizer, *(f"{min(each):.3g} to {max(each):.3g}" for each in columns))


def _margins():
    vector = ["l2", "l1", "linf", "l3"]
    sets = {
        "2,000 x 100": (_separable(2000, 100), vector),
        "10,000 x 500": (_separable(10_000, 500), vector),
        "digits, 10 classes": (load_digits(return_X_y=True), [*vector, "spectral", "nuclear"]),
    }
    print_header("max_margin", "norm", "seconds", "relative gap")
    for name, (data, norms) in sets.items():
        library.max_margin(*data)
        for norm in norms:
            best, seconds = _timed(library.max_margin, *data, norm)
            print_row(name, norm, figure(seconds), f"{best.upper_bound / best.margin - 1:.0e}")


def _command():
    print_header("widemargin bias six-points", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            "first run ever": [],
            "again": [],
            "with --report": ["--report", f"{folder}/r.html"],
        }
        for name, extra in runs.items():
            line = [sys.executable, "-m", "widemargin", "bias", "six-points", *extra]
            settings = {"env": os.environ | {"NUMBA_CACHE_DIR": folder}, "capture_output": True}
            print_row(
                name, figure(best_of(partial(subprocess.run, line, check=True, **settings), 1))
            )


def bias(folder, wanted):
    cases = {
        "six-points": _six_points,
        "steps": _large_steps,
        "norms": _norms,
        "networks": _networks,
        "margins": _margins,
        "command": _command,
    }
    for name, case in cases.items():
        if wanted(name):
            case()
