"""`widemargin train` with no options but the target, beside a scaled search of a full grid.

Both are scored on rows that neither saw: a set's test file if it has one, else a fifth of a large
set, else every row in five folds. The full grid gets its rows from pandas or SciPy and its
preparation from scikit-learn. It runs in SVCCV or SVRCV, which give GridSearchCV's scores.
"""

import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import arff
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xopen import xopen

import widemargin
from benchmarks.timing import figure, print_header, print_row
from widemargin.tables import read_table

# By set: the file, its target, and the columns that a careful person would leave out.
SETS = {
    "titanic": ("tables/titanic.csv", "Survived", ["PassengerId", "Name", "Ticket", "Cabin"]),
    "penguins": ("tables/penguins_raw.csv", "Species", ["Individual ID", "Date Egg", "Comments"]),
    "wine": ("tables/winequality-red.csv", "quality", []),
    "bank": ("tables/bank.csv", "y", []),
    "credit-g": ("tables/credit-g.arff", "class", []),
    "hypothyroid": ("tables/hypothyroid.arff", "Class", ["TBG"]),
    "adult": ("tables/adult.data.gz", "last", []),
    "svmguide1": ("svm/svmguide1.train.xz", None, []),
    "pendigits": ("svm/pendigits.train.xz", None, []),
    "cadata": ("svm/cadata.train.xz", None, []),
}
_LARGE = 10_000


def read(path, target):
    """A frame of features, and y."""
    if target is None:
        with xopen(path, "rb") as file:
            X, y = load_svmlight_file(file)
        return pd.DataFrame(X.toarray()), y
    if path.suffix == ".arff":
        frame = pd.DataFrame(arff.loadarff(path)[0])
        frame = frame.map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)
    elif target == "last":
        names = [*(f"x{j}" for j in range(14)), target]
        frame = pd.read_csv(path, names=names, skipinitialspace=True)
        frame[target] = frame[target].str.removesuffix(".")
    else:
        frame = pd.read_csv(path, sep=None, engine="python")
    return frame.drop(columns=target), frame[target].to_numpy()


def _write(path, X, y, target):
    if target is None:
        dump_svmlight_file(X.to_numpy(), y, str(path), zero_based=False)
    else:
        X.assign(**{target: y}).to_csv(path, index=False)


def _splits(path, target):
    X, y = read(path, target)
    test = path.with_name(path.name.replace(".train.", ".test.").replace(".data.", ".test."))
    if test != path and test.exists():
        yield (X, y), read(test, target)
        return
    for split in islice(KFold(shuffle=True, random_state=0).split(X), 1 if len(y) > _LARGE else 5):
        yield tuple((X.iloc[rows], y[rows]) for rows in split)


def _command(*words):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "widemargin", *words], check=True, capture_output=True)
    return time.perf_counter() - began


def _train(path, target, model):
    return _command("train", path, "-o", model, *(["--target", target] if target else []))


def _ours(place, train, test, target):
    for name, (X, y) in (("train", train), ("test", test)):
        _write(place / name, X, y, target)
    _train(place / "train", target, place / "model")
    _command("predict", place / "model", place / "test", "-o", place / "out")
    return pd.read_csv(place / "out")["prediction"].to_numpy()


def _full_grid(train, test, unused, regression):
    """The grid of Hsu, Chang and Lin's guide; for a large set, without its costliest corner."""
    (X, y), numbers = train, make_column_selector(dtype_include="number")
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
        sparse_threshold=0,
    )
    X, X_test = (part.drop(columns=unused).rename(columns=str) for part in (X, test[0]))
    Cs, gammas = 2.0 ** np.arange(-5, 16, 2), 2.0 ** np.arange(-15, 4, 2)
    grid = (Cs[1:7], gammas[3:9]) if len(y) > _LARGE else (Cs, gammas)
    folds = KFold(shuffle=True, random_state=1)
    if not regression:
        return make_pipeline(prepare, widemargin.SVCCV(*grid, cv=folds)).fit(X, y).predict(X_test)
    search = make_pipeline(prepare, widemargin.SVRCV(*grid, cv=folds, epsilon=0.1))
    return search.fit(X, (y - y.mean()) / y.std()).predict(X_test) * y.std() + y.mean()


def _compare(folder, name, place):
    """A scored row is a copy if its features are those of a training row."""
    file, target, unused = SETS[name]
    regression, parts = name == "cadata", []
    for train, test in _splits(folder / file, target):
        ours = _ours(place, train, test, target)
        known, scored = (
            pd.util.hash_pandas_object(X.drop(columns=unused).astype(str), index=False)
            for X, _ in (train, test)
        )
        parts.append(
            (test[1], ~scored.isin(known), ours, _full_grid(train, test, unused, regression))
        )
    y, new, *predictions = map(np.concatenate, zip(*parts, strict=True))
    score = r2_score if regression else accuracy_score
    ours, theirs = (score(y, each) for each in predictions)
    lead = np.subtract(*(score(y[new], each[new]) for each in predictions))
    figures = f"{ours:.4f}", f"{theirs:.4f}", f"{ours - theirs:+.4f}"
    print_row(name, f"{len(y):,}", *figures, f"{1 - new.mean():.0%}", f"{lead:+.4f}")


def _reading(path):
    """Generated rows of an id, a moment, a quoted city, two numbers and a class."""
    random, n = np.random.default_rng(0), 1_000_000
    columns = {
        "id": np.arange(n),
        "when": pd.to_datetime(random.integers(16 * 10**8, 17 * 10**8, n), unit="s"),
        "city": random.choice([f"city, {number}" for number in range(50)], n),
        "amount": random.lognormal(5, 1, n).round(2),
        "count": random.integers(100, size=n),
        "class": random.choice(["yes", "no"], n),
    }
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}
    print_header("a million rows", "`read_table`, s")
    for name, style in (("plain", {}), ("German", german)):
        pd.DataFrame(columns).to_csv(path, index=False, **style)
        began = time.perf_counter()
        read_table(path)
        print_row(name, figure(time.perf_counter() - began))


def tables(folder, wanted):
    """Each set has two cases: NAME for the scores, and NAME-time. There is also `reading`."""
    with tempfile.TemporaryDirectory() as name:
        place = Path(name)
        if wanted("reading"):
            _reading(place / "table")
        print_header("set", "whole `train` command, s")
        for name, (file, target, _) in SETS.items():
            if wanted(f"{name}-time"):
                print_row(name, figure(_train(folder / file, target, place / "model")))
        print_header(
            "set", "rows scored", "`train`", "full grid", "difference", "copies", "without copies"
        )
        for name in filter(wanted, SETS):
            _compare(folder, name, place)
