"""Small calls and start-up, beside scikit-learn."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from sklearn import datasets, svm

import widemargin
from benchmarks.timing import figure, least_time, print_header, print_row

_CALLS, _PROCESSES = 300, 3
_SCRIPT = """
from sklearn.datasets import load_iris
from {} import SVC
X, y = load_iris(return_X_y=True)
SVC().fit(X, y).predict(X)
"""


def _compare(label, ours, theirs):
    print_row(label, figure(ours * 1e3), figure(theirs * 1e3), f"{theirs / ours:.2f}")


def _process(module, **environment):
    command = [sys.executable, "-c", _SCRIPT.format(module)]
    subprocess.run(command, env=os.environ | environment, check=True)


def small(folder, wanted):
    random = np.random.default_rng(0)
    sets = {
        "iris": datasets.load_iris(return_X_y=True),
        "100 digits": [part[:100] for part in datasets.load_digits(return_X_y=True)],
        "100 x 2000 generated": (random.normal(size=(100, 2000)), np.arange(100) % 2),
    }
    print_header("call", "widemargin, ms", "scikit-learn, ms", "ratio")
    for name, (X, y) in sets.items():
        models = widemargin.SVC(), svm.SVC()
        _compare(f"fit, {name}", *(least_time(partial(m.fit, X, y), _CALLS) for m in models))
        _compare(
            f"predict one row, {name}",
            *(least_time(partial(m.predict, X[:1]), _CALLS) for m in models),
        )

    with tempfile.TemporaryDirectory() as cache:
        # An installed package has its bytecode; an editable one may have none yet.
        ready = {"PYTHONDONTWRITEBYTECODE": ""}
        _process("widemargin", **ready)
        theirs = least_time(partial(_process, "sklearn.svm"), _PROCESSES)
        first = least_time(partial(_process, "widemargin", NUMBA_CACHE_DIR=cache), 1)
        _compare(
            "process: import, fit iris, predict",
            least_time(partial(_process, "widemargin"), _PROCESSES),
            theirs,
        )
        _compare("the same, first run ever", first, theirs)
