"""Hundreds of thousands of rows and more, from `large/NAME.parquet` with a column `target`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import minmax_scale, scale

import widemargin
from benchmarks.data import load, sample
from benchmarks.timing import best_of, figure, print_header, print_row, watch_memory
from widemargin import SVC, SVR, LinearSVC, LocalSVC, LocalSVR

COVERTYPE = {"C": 32, "gamma": 32}
# Data, its scaling, C and gamma. The first six set the rule for the size of a cell.
AGAINST_EXACT = [
    ("a9a", None, 1, 0.05),
    ("cod-rna", "minmax", 8, 1),
    ("connect-4", None, 8, 0.06),
    ("ijcnn1", None, 32, 2),
    ("mnist", "255", 10, 0.02),
    ("flights", None, 1, 0.25),
    ("w8a", None, 8, 0.05),
    ("magic04", "minmax", 32, 1),
    ("letter", "minmax", 16, 4),
    ("fashion", "255", 10, 0.02),
    ("creditcard", None, 10, 0.01),
    ("household", None, 8, 1),
    ("cadata", "minmax", 1, 4),
]
QUANTITIES = {"household", "cadata"}


def table(folder, name):
    return duckdb.read_parquet(str(folder / "large" / f"{name}.parquet")).df()


def arrays(folder, name):
    """Covertype is scaled to [0, 1], and the rest are standardised."""
    rows = table(folder, name)
    y = rows.pop("target").to_numpy()
    X = (minmax_scale if name == "covtype" else scale)(rows.to_numpy(float))
    return np.ascontiguousarray(X), {"covtype": y == 2, "flights": y > 0}.get(name, y)


def split(X, y):
    """80% for training. The large tables are shuffled already."""
    n = int(0.8 * len(y))
    return (X[:n], y[:n]), (X[n:], y[n:])


def run(model, train, test, rows=None):
    """The seconds of the fit, and the score in percent."""
    X, y = (each[:rows] for each in train)
    model.fit(X[:5000], y[:5000])
    return best_of(lambda: model.fit(X, y), 3, 10), 100 * model.score(*test)


def covertype(folder):
    train, test = split(*arrays(folder, "covtype"))
    nystroem = Nystroem(gamma=COVERTYPE["gamma"], n_components=1000, random_state=0)
    single = [(X.astype(np.float32), y) for X, y in (train, test)]
    print_header("Covertype", "seconds", "accuracy")
    for name, *arguments in [
        ("`LocalSVC`", LocalSVC(**COVERTYPE), train, test),
        ("`HistGradientBoosting`", HistGradientBoostingClassifier(max_iter=500), train, test),
        ("`SVC` on 30,000 rows", SVC(**COVERTYPE), train, test, 30_000),
        ("Nystroem and `LinearSVC`", make_pipeline(nystroem, LinearSVC(C=32)), *single),
    ]:
        seconds, score = run(*arguments)
        print_row(name, figure(seconds), f"{score:.2f}")


def exact(folder):
    model = SVC(**COVERTYPE)
    seconds, score = run(model, *split(*arrays(folder, "covtype")))
    print_header("Covertype", "seconds", "accuracy", "KKT violation")
    print_row("`SVC`", figure(seconds), f"{score:.2f}", f"{model.kkt_violation_:.1e}")


def growth(folder):
    print_header("data", "rows", "seconds", "score", "peak memory over the size of X")
    for name, model, most in [
        ("household", LocalSVR(C=8, gamma=1), 2_000_000),
        ("flights", LocalSVC(C=1, gamma=0.25), 2_900_000),
    ]:
        X, y = arrays(folder, name)
        for rows in most // 10, most:
            peak = watch_memory()
            seconds = best_of(lambda: model.fit(X[:rows], y[:rows]), 2, 8)  # noqa: B023
            memory, score = peak() * 2**20 / X[:rows].nbytes, model.score(X[most:], y[most:])
            print_row(name, f"{rows:,}", figure(seconds), f"{100 * score:.1f}", f"{memory:.1f}")


def against_exact(folder):
    print_header("data", "rows", "cell size", "exact", "local", "difference", "times as fast")
    for name, scaling, C, gamma in AGAINST_EXACT:
        is_large = (folder / "large" / f"{name}.parquet").exists()
        X, y = sample(*arrays(folder, name) if is_large else load(folder, name, scaling), 100_000)
        train, test = split(X, scale(y) if name in QUANTITIES else y)
        kinds = (SVR, LocalSVR) if name in QUANTITIES else (SVC, LocalSVC)
        models = [kind(C=C, gamma=gamma) for kind in kinds]
        (slow, theirs), (fast, ours) = (run(model, train, test) for model in models)
        scores = f"{theirs:.2f}", f"{ours:.2f}", f"{ours - theirs:+.2f}"
        print_row(
            name, f"{len(train[1]):,}", f"{models[1].cell_size_:,}", *scores, f"{slow / fast:.1f}"
        )


def command(folder):
    """`train` on 80% of Covertype, with its seven classes and no option but the target."""
    rows = table(folder, "covtype")
    (train, _), (test, answers) = split(rows, rows.target)
    with tempfile.TemporaryDirectory() as work:
        data, model = Path(work, "covtype.parquet"), Path(work, "covtype.wm")
        duckdb.from_df(train).write_parquet(str(data))
        began = time.perf_counter()
        arguments = "-m", "widemargin", "train", data, "--target", "target", "-o", model
        subprocess.run([sys.executable, *arguments], check=True)
        seconds, predicted = time.perf_counter() - began, widemargin.load(model).predict(test)
    print_header("Covertype, seven classes", "seconds", "accuracy")
    print_row("`train`", figure(seconds), f"{100 * np.mean(predicted == answers):.2f}")


def large(folder, wanted):
    for case in covertype, growth, against_exact, command, exact:
        if wanted(case.__name__):
            case(folder)
