"""Timing a fit in a fresh process, so that one solver's threads and memory touch no other's."""

import ctypes
import multiprocessing
import re
import time
import warnings
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.data import as_form, sample

MODULES = {
    "widemargin": "widemargin",
    "scikit-learn": "sklearn.svm",
    "intelex": "sklearnex.svm",
    "LIBLINEAR": "benchmarks.liblinear_peer",
}
_ATTRIBUTES = "classes_ support_ dual_coef_ intercept_ gamma_ n_kernel_values_"
PREDICTED_ROWS = 5000


def best_of(work, most=7, seconds=2.0):
    """The least time of `most` runs, or of as many as begin within `seconds`."""
    times = []
    while len(times) < most and sum(times) < seconds:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def watch_memory():
    """A function that gives the peak megabytes since now, beyond those in use now."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    return lambda: _megabytes("VmHWM") - before


def _measure(pipe, library, estimator, settings, form):
    warnings.simplefilter("ignore")
    X, y = pipe.recv()
    X = as_form(X, form)
    model = getattr(import_module(MODULES[library]), estimator)(**settings)
    data = getattr(model, "prepare", lambda *data: data)(X, y)
    # Loading and compiling are timed on their own, by the `small` suite.
    if library == "widemargin" and X.shape[0] < 10**5:
        model.fit(*data)
    elif library != "LIBLINEAR":
        model.fit(*sample(X, y, 3000 if library == "widemargin" else 500))
    peak = watch_memory()
    pipe.send("started")
    seconds = best_of(lambda: model.fit(*data))
    memory = peak()
    pipe.send("fitted")
    names = ["coef_"] * estimator.startswith("Linear") + _ATTRIBUTES.split()
    learned = {name: getattr(model, name) for name in names if hasattr(model, name)}
    rows = sample(X, y, PREDICTED_ROWS)[0]
    predicts = estimator == "SVC" and settings.get("kernel") != "linear"
    predict = best_of(lambda: model.predict(rows)) if predicts else None
    summary = SimpleNamespace(**model.get_params(), **learned)
    pipe.send(
        SimpleNamespace(seconds=seconds, memory=memory, predict=predict, model=summary, form=form)
    )


def measure(library, estimator, settings, X, y, form, limit=None):
    """The fit's seconds, peak megabytes beyond the data, and model; None after `limit` seconds."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_measure, args=(theirs, library, estimator, settings, form))
    process.start()
    theirs.close()
    try:
        ours.send((X, y))
        ours.recv()
        if not ours.poll(limit and max(limit, 5.0)):
            return None
        ours.recv()
        return ours.recv()
    finally:
        process.kill()
        process.join()


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def figure(value):
    """Three significant digits, without an exponent."""
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def print_mean(what, ratios):
    mean = np.exp(np.log(ratios).mean())
    print(f"\n{what}: geometric mean {mean:.1f}, least {min(ratios):.1f}", flush=True)
