"""The kernels beyond LIBSVM's, beside scikit-learn given the same function as a callable.

Each callable is scikit-learn's own where it has one, and otherwise a few whole-array operations.
The molecules need RDKit.
"""

import time
from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn import svm
from sklearn.metrics import pairwise
from sklearn.preprocessing import scale

import widemargin
from benchmarks.data import load, sample
from benchmarks.timing import figure, least_time, print_header, print_mean, print_row

_ROWS = 4000  # scikit-learn stores the whole matrix, and its temporaries
_RUNS = 2
_TABLES = [("SVC", "magic04"), ("SVR", "cadata")]
_MOLECULES = [("SVC", "bbbp"), ("SVR", "esol")]
CASES = {
    "laplacian": [*_TABLES, ("SVC", "a9a")],
    "matern12": [*_TABLES, ("SVC", "a9a")],
    "matern32": _TABLES,
    "matern52": _TABLES,
    "chi2": [("SVC", "leaf_texture"), ("SVC", "usps")],
    "intersection": [("SVC", "leaf_texture"), ("SVC", "usps")],
    "tanimoto": _MOLECULES,
    "cosine": [*_MOLECULES, ("SVC", "leaf_texture"), ("SVC", "reuters-moneyfx")],
}


def _matern(order, A, B, gamma):
    r = pairwise.euclidean_distances(A, B)
    r *= np.sqrt((2 * order + 1) * gamma)
    return np.exp(-r) if order == 0 else (1 + r if order == 1 else 1 + r + r * r / 3) * np.exp(-r)


def _intersection(A, B, gamma):
    return (A.sum(axis=1)[:, None] + B.sum(axis=1) - pairwise.manhattan_distances(A, B)) / 2


def _tanimoto(A, B, gamma):
    products = A @ B.T
    return products / (np.vecdot(A, A)[:, None] + np.vecdot(B, B) - products)


CALLABLES = {
    "laplacian": pairwise.laplacian_kernel,
    **{f"matern{2 * order + 1}2": partial(_matern, order) for order in range(3)},
    "chi2": pairwise.chi2_kernel,
    "intersection": _intersection,
    "tanimoto": _tanimoto,
    "cosine": lambda A, B, gamma: pairwise.cosine_similarity(A, B),
}


def _fingerprints(path):
    """Morgan's, of radius 2 and 2,048 bits."""
    from rdkit import Chem, rdBase
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    table, generator = pd.read_csv(path), GetMorganGenerator(radius=2, fpSize=2048)
    with rdBase.BlockLogs():
        molecules = table["smiles"].map(Chem.MolFromSmiles).dropna()
    X = np.array([generator.GetFingerprintAsNumPy(each) for each in molecules], float)
    return X, table["label"][molecules.index].to_numpy()


@cache
def _data(folder, name):
    if name == "leaf_texture":
        arrays = np.load(folder / "kernels" / f"{name}.npz")
        return arrays["X"].astype(float), arrays["y"]
    if name in ("bbbp", "esol"):
        return _fingerprints(folder / "kernels" / f"{name}.csv.xz")
    X, y = sample(*load(folder, name), _ROWS)
    if name == "usps":  # as histograms of ink
        X = (X - X.min()) / (X - X.min()).sum(axis=1, keepdims=True)
    return (scale(X) if name in ("magic04", "cadata") else X), y


def timed(kernel, estimator, X, y):
    """Our model and scikit-learn's; the seconds of their fits; and those of 1,000 predictions."""
    ours = getattr(widemargin, estimator)(kernel=kernel, C=10)
    function = lambda A, B: CALLABLES[kernel](A, B, gamma=ours.gamma_)  # noqa: E731
    models, rows = (ours, getattr(svm, estimator)(kernel=function, C=10)), X[:1000].copy()
    fits, predictions = [], []
    for model in models:
        time.sleep(0.1)  # until the other's threads have stopped spinning
        fits.append(least_time(partial(model.fit, X, y), _RUNS))
        predictions.append(least_time(partial(model.predict, rows), _RUNS))
    return models, fits, predictions


def _compare(kernel, estimator, name, X, y):
    """Print a row, and return the ratio of the fits' times."""
    y, rows = scale(y) if estimator == "SVR" else y, X[:1000].copy()
    (ours, theirs), fits, predictions = timed(kernel, estimator, X, y)
    method = "predict" if estimator == "SVR" else "decision_function"
    for model in (ours, theirs) if estimator == "SVC" else ():
        model.decision_function_shape = "ovo"
    difference = abs(getattr(ours, method)(rows) - getattr(theirs, method)(rows)).max()
    print_row(
        kernel,
        f"{estimator}, {name}, {X.shape[0]:,} x {X.shape[1]:,}",
        *map(figure, fits),
        f"{fits[1] / fits[0]:.1f}",
        f"{predictions[1] / predictions[0]:.0f}",
        f"{difference:.0e}",
    )
    return fits[1] / fits[0]


def kernels(folder, wanted):
    print_header(
        "kernel", "case", "widemargin, s", "scikit-learn, s", "ratio", "ratio to predict",
        "largest difference",
    )  # fmt: skip
    ratios = [
        _compare(kernel, estimator, name, *_data(folder, name))
        for kernel, cases in CASES.items()
        for estimator, name in cases
        if wanted(kernel) or wanted(name)
    ]
    print_mean("Fit, against scikit-learn with a callable", ratios)
