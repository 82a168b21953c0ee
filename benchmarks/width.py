"""Every estimator, kernel and kind of input at three sizes, beside the fastest peer for each."""

import tempfile
import time
import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widemargin
from benchmarks.data import generated
from benchmarks.interfaces import interfaces
from benchmarks.timing import MODULES, figure, least_time, print_header, print_mean, print_row
from widemargin.io.libsvm_data import read_libsvm
from widemargin.tables import TableModel

SIZES = 100, 1000, 10_000
_RUNS = dict(zip(SIZES, (30, 7, 2), strict=True))
_SETTLE = 0.02  # seconds, for the last library's threads to stop spinning
# Label: estimator, settings, and how the data differs from 20 dense features in two classes.
CASES = {
    "SVC": ("SVC", {}, {}),
    "poly": ("SVC", {"kernel": "poly", "coef0": 1}, {}),
    "sigmoid": ("SVC", {"kernel": "sigmoid", "gamma": 0.005}, {}),
    "linear": ("SVC", {"kernel": "linear"}, {}),
    "precomputed": ("SVC", {"kernel": "precomputed"}, {"form": rbf_kernel}),
    "callable": ("SVC", {"kernel": laplacian_kernel}, {}),
    "float32": ("SVC", {}, {"form": np.float32}),
    "data frame": ("SVC", {}, {"form": pd.DataFrame}),
    "sparse": ("SVC", {}, {"features": 2000, "density": 0.01}),
    "768 features": ("SVC", {}, {"features": 768}),
    "10 classes": ("SVC", {}, {"classes": 10}),
    "probabilities": ("SVC", {"probability": True, "random_state": 0}, {"classes": 3}),
    "NuSVC": ("NuSVC", {}, {}),
    "SVR": ("SVR", {}, {}),
    "NuSVR": ("NuSVR", {}, {}),
    "OneClassSVM": ("OneClassSVM", {}, {}),
    "LinearSVC": ("LinearSVC", {}, {}),
    "LinearSVR": ("LinearSVR", {}, {}),
}


def _time(work, rows=0):
    return least_time(work, _RUNS.get(rows, 50))


def _estimator_times(library, name, settings, X, y):
    model = getattr(import_module(MODULES[library]), name)(**settings)
    if library == "scikit-learn" and not name.startswith("Linear"):
        model.set_params(cache_size=2000)
    time.sleep(_SETTLE)
    fit = _time(partial(model.fit, X, y), len(y))
    method = model.predict_proba if settings.get("probability") else model.predict
    return fit, _time(partial(method, X[:2000]), len(y))


def _estimator_ratios(name, settings, shape):
    """By size, for fit and predict. A peer that was far behind sits out the largest size."""
    peers, ratios = ["scikit-learn"], []
    if find_spec("sklearnex") and hasattr(import_module(MODULES["intelex"]), name):
        peers.append("intelex")
    for rows in SIZES:
        X, y, quantity = generated(rows, **shape)
        y = quantity if name.endswith("SVR") else y
        ours, *theirs = (
            np.array(_estimator_times(library, name, settings, X, y))
            for library in ("widemargin", *peers)
        )
        best = np.min(theirs, axis=0)
        ratios.append(best / ours)
        if rows > SIZES[0]:
            peers = [
                peer for peer, own in zip(peers, theirs, strict=True) if (own < 2 * best).any()
            ]
    return np.transpose(ratios)


def _file_ratios(folder):
    """Reading LIBSVM text against scikit-learn; saving and loading against joblib."""
    ratios, path = [], Path(folder) / "file"
    for rows in SIZES:
        X, y, _ = generated(rows)
        model = widemargin.SVC().fit(X, y)
        dump_svmlight_file(X, y, str(path))
        works = [
            partial(read_libsvm, path),
            partial(load_svmlight_file, path),
            partial(widemargin.save, model, path),
            partial(widemargin.load, path),
            partial(joblib.dump, widemargin.to_sklearn(model), path),
            partial(joblib.load, path),
        ]
        read, its_read, save, load, its_save, its_load = (_time(w, SIZES[1]) for w in works)
        ratios.append([its_read / read, its_save / save, its_load / load])
    return zip(("read LIBSVM text", "save", "load"), np.transpose(ratios), strict=True)


def _one_row_times():
    """Seconds to predict one row, ours and scikit-learn's, for models of equal weights."""
    for features, classes in (100, 2), (50_000, 2), (50_000, 20):
        X = sp.random_array((1000, features), density=20 / features, format="csr", rng=0)
        for name, settings in ("LinearSVC", {}), ("LinearSVR", {}), ("SVC", {"kernel": "linear"}):
            peer = getattr(svm, name)(**settings).fit(X, np.arange(1000) % classes)
            models = widemargin.from_sklearn(peer), peer
            label = f"{name}, sparse, {features:,} features, {classes} classes"
            yield label, *(_time(partial(model.predict, X[:1])) for model in models)
    X, y, _ = generated(1000)
    table = pd.DataFrame(X).add_prefix("x")
    words = table.columns[:5]
    table[words] = np.array(list("abcdefgh"))[(abs(X[:, :5]) * 4).astype(int) % 8]
    encode = make_column_transformer((OneHotEncoder(), words), remainder=StandardScaler())
    ours, peer = TableModel(widemargin.SVC()), make_pipeline(encode, svm.SVC())
    ours.fit(table, y), peer.fit(table, y)
    theirs = _time(partial(peer.predict, table[:1]))
    for label, row in ("a dict", table.iloc[0].to_dict()), ("a frame", table[:1]):
        yield f"a table of 20 columns, {label}", _time(partial(ours.predict, row)), theirs


def _cell(ratios):
    return " / ".join(f"{ratio:.1f}" for ratio in ratios)


def width(folder, wanted):
    warnings.simplefilter("ignore")
    sizes, ratios = " / ".join(f"{rows:,}" for rows in SIZES), []
    if labels := [label for label in CASES if wanted(label) or wanted("estimators")]:
        print_header("case", f"fit, {sizes} rows", "predict up to 2,000 of them")
        for label in labels:
            ratios.append(_estimator_ratios(*CASES[label]))
            print_row(label, *map(_cell, ratios[-1]))
        for what, values in zip(("Fits", "Predictions"), np.swapaxes(ratios, 0, 1), strict=True):
            print_mean(what, values.ravel())
    if wanted("files"):
        print_header("file", f"{sizes} rows")
        with tempfile.TemporaryDirectory() as scratch:
            rows = dict(_file_ratios(scratch))
        for label, row in rows.items():
            print_row(label, _cell(row))
        print_mean("Files", np.ravel([*rows.values()]))
    if wanted("one row"):
        print_header("one row", "ours, µs", "scikit-learn", "times as fast")
        for label, ours, theirs in _one_row_times():
            print_row(label, figure(1e6 * ours), figure(1e6 * theirs), f"{theirs / ours:.1f}")
    interfaces(wanted)
