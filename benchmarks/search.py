"""SVCCV on a given grid, beside GridSearchCV in worker processes, on untouched sets."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
from sklearn.model_selection import GridSearchCV

import widemargin
from benchmarks import untouched_sets
from benchmarks.timing import (
    MODULES,
    figure,
    in_process,
    least_time,
    limit_to_beat,
    print_header,
    print_mean,
    print_row,
)

ROWS = 3000
SETS = list(untouched_sets.SETS)[::2]  # the peers are slow
CS, GAMMAS = [0.1, 1, 10, 100], np.array([0.03, 0.3, 3])  # the gammas are times "scale"


def _searcher(library, Cs, gammas):
    """Without a library, the search is our own."""
    if library is None:
        return widemargin.SVCCV(Cs, gammas, refit=False)
    estimator = import_module(MODULES[library]).SVC(cache_size=1000)
    return GridSearchCV(estimator, {"C": Cs, "gamma": gammas}, n_jobs=-1, refit=False)


def _search(tell, library, X, y):
    """The seconds and mean scores of one run, after two settings have started the workers."""
    gammas = list(GAMMAS * untouched_sets.gamma(X))
    _searcher(library, CS[:2], gammas[1:2]).fit(X, y)
    search = _searcher(library, CS, gammas)
    seconds = least_time(lambda: search.fit(X, y), 1, tell)
    return seconds, search.cv_results_["mean_test_score"]


def compare(name, X, y):
    """Print a row, and return the ratios to searches over our `SVC` and over the faster peer."""
    (seconds, scores), over_ours = (
        in_process(_search, each, X, y) for each in (None, "widemargin")
    )
    peers = {"scikit-learn": in_process(_search, "scikit-learn", X, y)}
    if find_spec("sklearnex"):
        limit = limit_to_beat(peers["scikit-learn"][0])
        peers["intelex"] = in_process(_search, "intelex", X, y, limit=limit)
    label = min(filter(peers.get, peers), key=lambda label: peers[label][0])
    ratios = over_ours[0] / seconds, peers[label][0] / seconds
    print_row(
        name,
        figure(seconds),
        *(f"{ratio:.1f}" for ratio in ratios),
        label,
        f"{abs(peers[label][1] - scores).max():.4f}",
    )
    return ratios


def search(folder, wanted):
    print_header(
        "case", "ours, s", "ratio to a search over our `SVC`", "over the faster peer", "that peer",
        "largest difference in score",
    )  # fmt: skip
    ratios = [
        compare(name, *(part[:ROWS] for part in untouched_sets.load(name)))
        for name in filter(wanted, SETS)
    ]
    for what, values in zip(
        ("our `SVC`", "the faster peer"), zip(*ratios, strict=True), strict=False
    ):
        print_mean(f"Against `GridSearchCV` over {what}", values)
