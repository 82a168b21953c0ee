"""Timing a fit in a fresh process, so that one solver's threads and memory touch no other's."""

import ctypes
import math
import multiprocessing
import os
import re
import signal
import time
import warnings
from contextlib import suppress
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
# Imported once, and before any of them has started a thread. One that is absent is passed over.
_PRELOADED = ["__main__", "benchmarks.timing", "widemargin.svm.svc", "sklearnex.svm"]
_WARM_ROWS = 2500  # enough to load the code that a large fit needs
PREDICTED_ROWS = 5000
_MANY_CLASSES = 50  # with more, intelex takes most of a minute to predict that many rows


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


def runs_for(rows):
    """How often every library does a piece of work."""
    return 5 if rows <= 5000 else 3 if rows <= 10_000 else 2 if rows < 50_000 else 1


def _serve(pipe, job, arguments):
    warnings.simplefilter("ignore")
    os.setpgrp()  # so that its workers end with it
    pipe.send(job(pipe.send, *arguments))


def in_process(job, *arguments, limit=None):
    """The result of `job(tell, *arguments)` in a fresh process.

    The job tells anything as its first timed run begins, and again as that ends. If more than
    `limit` seconds lie between, it is stopped, and the result is None.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, job, arguments))
    process.start()
    theirs.close()
    try:
        ours.recv()
        if not ours.poll(limit):
            return None
        ours.recv()
        return ours.recv()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def least_time(work, runs, tell=lambda message: None):
    """Of exactly so many runs. `tell` is that of `in_process`."""
    tell("begun")
    first = best_of(work, 1)
    tell("ended")
    return min(first, best_of(work, runs - 1, math.inf)) if runs > 1 else first


def limit_to_beat(seconds):
    """For the first run of a challenger, which is seldom its best."""
    return 1.2 * seconds + 0.1


def _fit(tell, library, estimator, settings, X, y, form, runs, is_heat):
    X = as_form(X, form)
    model = getattr(import_module(MODULES[library]), estimator)(**settings)
    prepare = getattr(model, "prepare", lambda *data: data)
    if not is_heat:
        model.fit(*prepare(*sample(X, y, _WARM_ROWS)))
    data, peak = prepare(X, y), watch_memory()
    seconds = least_time(lambda: model.fit(*data), runs, tell)
    memory = peak()
    names = ["coef_"] * estimator.startswith("Linear") + _ATTRIBUTES.split()
    learned = {name: getattr(model, name) for name in names if hasattr(model, name)}
    many = len(learned.get("classes_", ())) > _MANY_CLASSES
    rows = sample(X, y, PREDICTED_ROWS // 25 if many else PREDICTED_ROWS)[0]
    predicts = estimator == "SVC" and settings.get("kernel") != "linear" and not is_heat
    predict = least_time(lambda: model.predict(rows), min(runs, 3)) if predicts else None
    summary = SimpleNamespace(**model.get_params(), **learned)
    return SimpleNamespace(
        library=library, seconds=seconds, memory=memory, predict=predict, model=summary, form=form
    )


def measure(library, estimator, settings, X, y, form, limit=None, runs=None, is_heat=False):
    """The fit's seconds, peak megabytes beyond the data, and model; None after `limit` seconds.

    A heat only chooses how a peer is to be run, so it needs no warm-up and no predictions.
    """
    runs = runs or runs_for(len(y))
    return in_process(_fit, library, estimator, settings, X, y, form, runs, is_heat, limit=limit)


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
    print(f"\n{what}: geometric mean {mean:.1f}, least {min(ratios):.1f}.", flush=True)
