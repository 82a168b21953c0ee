"""Two Dask workers of one thread against one, and a fit that neither of two could hold."""

import logging
import time
from contextlib import contextmanager

import joblib
import numpy as np

from benchmarks.large import COVERTYPE, arrays
from benchmarks.timing import figure, print_header, print_row
from widemargin import SVC, LocalSVC

FLIGHTS = {"C": 1, "gamma": 0.25}
# The estimator, its data and rows, and whether those are a Dask array.
CASES = {
    "exact": (SVC(**FLIGHTS), "flights", 400_000, False),
    "local": (LocalSVC(**FLIGHTS), "flights", 1_000_000, True),
    "local-in-memory": (LocalSVC(**FLIGHTS), "flights", 1_000_000, False),
    "exact-narrow": (SVC(**COVERTYPE), "covtype", 464_809, False),
}
WARM_ROWS, BLOCK_ROWS = 80_000, 100_000
WORKER_BYTES, BEYOND_SHAPE, BEYOND_BLOCK = 10**9, (1_500_000, 100), 12_500


@contextmanager
def workers(count, **options):
    from distributed import Client, LocalCluster

    options |= {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": logging.ERROR}
    with (
        LocalCluster(host="127.0.0.1", n_workers=count, **options) as local,
        Client(local, direct_to_workers=True) as client,
        joblib.parallel_config(backend="dask"),
    ):
        yield client


def seconds_on(client, model, X, y, is_array):
    """This process has one thread too. An array's blocks are on the workers beforehand."""
    import dask.array as da

    def spread(values):
        parts = np.array_split(values, len(values) // BLOCK_ROWS + 1)
        sent = zip(client.scatter(parts), parts, strict=True)
        return da.concatenate([da.from_delayed(f, part.shape, part.dtype) for f, part in sent])

    for rows in WARM_ROWS, len(y):
        data = [spread(each[:rows]) if is_array else each[:rows] for each in (X, y)]
        began = time.perf_counter()
        model.set_params(n_jobs=1).fit(*data)
    return time.perf_counter() - began, model.support_


def two_against_one(folder, names):
    data = {name: arrays(folder, name) for name in {CASES[case][1] for case in names}}
    runs = {case: [] for case in names}
    for count in 1, 2:
        with workers(count) as client:
            for case in names:
                model, name, rows, is_array = CASES[case]
                X, y = (each[:rows] for each in data[name])
                runs[case].append(seconds_on(client, model, X, y, is_array))
    print_header("case", "data", "rows", "one worker, s", "two, s", "ratio", "same vectors")
    for case, ((one, first), (two, second)) in runs.items():
        _, name, rows, _ = CASES[case]
        times = figure(one), figure(two), f"{one / two:.2f}"
        print_row(case, name, f"{rows:,}", *times, np.array_equal(first, second))


def beyond_memory():
    """Rows on a plane in many dimensions, which are generated on the workers."""
    import dask
    import dask.array as da

    def rows(count, seed):
        plane = da.random.default_rng(seed).random((count, 2), chunks=(BEYOND_BLOCK, 2))
        y = da.sin(30 * plane[:, 0]) * da.sin(30 * plane[:, 1]) > 0
        return plane @ np.random.default_rng(0).normal(size=(2, BEYOND_SHAPE[1])), y

    X, y = rows(BEYOND_SHAPE[0], 0)
    small_buffer = dask.config.set({"distributed.p2p.comm.buffer": "64 MiB"})
    with small_buffer, workers(2, memory_limit=WORKER_BYTES) as client:
        before, began = client.nthreads(), time.perf_counter()
        model = LocalSVC(C=10, gamma=10).fit(X, y)
        seconds, score = time.perf_counter() - began, model.score(*rows(4 * BEYOND_BLOCK, 1))
        lost = len(before.keys() - client.nthreads())
    print_header("X, GB", "limit of a worker, GB", "seconds", "accuracy", "workers lost")
    print_row(X.nbytes / 1e9, WORKER_BYTES / 1e9, figure(seconds), f"{100 * score:.2f}", lost)


def cluster(folder, wanted):
    if names := [case for case in CASES if wanted(case)]:
        two_against_one(folder, names)
    if wanted("beyond-memory"):
        beyond_memory()
