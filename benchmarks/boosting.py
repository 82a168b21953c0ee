"""`widemargin train`, with no options but the task, beside tuned gradient boosting.

Each is timed as a whole command, from starting Python to its end, on all cores. The cases are the
tables' names, `untouched` for that third of them, and the large sets `flights` and `household`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import widemargin
from benchmarks import large
from benchmarks.boosting_peers import PEERS
from benchmarks.boosting_tables import TABLES, UNTOUCHED, halves
from benchmarks.timing import figure, print_header, print_row

_LARGE_ROWS, _LARGE_TEST_ROWS, _LARGE_SECONDS = 1_000_000, 100_000, 120


def _timed(*arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return output, time.perf_counter() - began


def _train(path, test, *options):
    """The score in percent, the seconds, and whether the estimate's interval holds that score."""
    options = "--target", "target", "-o", path.with_name("model"), *options
    _, seconds = _timed("widemargin", "train", path, *options)
    model = widemargin.load(path.with_name("model"))
    score, (_, _, low, high, *_) = model.score(test, test["target"]), model.summary_["scores"][0]
    return 100 * score, seconds, low <= score <= high


def _compare(folder, name, place):
    """For each split: ours as `_train` gives it, and then each peer's score and seconds."""
    files, task = (place / "train.csv", place / "test.csv"), TABLES[name].task
    for frames in halves(folder, name):
        for frame, path in zip(frames, files, strict=True):
            frame.to_csv(path, index=False)
        row = [*_train(files[0], frames[1], "--task", task)]
        for peer in PEERS:
            output, seconds = _timed("benchmarks.boosting_peers", peer, task, *files)
            row += [100 * float(output), seconds]
        yield row


def _tables(folder, names, place):
    print_header("table", "`train`", *PEERS, "seconds", *(f"{peer}, s" for peer in PEERS))
    means, covered = [], []
    for name in names:
        splits = np.array([*_compare(folder, name, place)])
        covered += splits[:, 2].tolist()
        means.append(mean := np.delete(splits.mean(axis=0), 2))
        scores = (f"{score:.2f}" for score in mean[::2])
        print_row(name + "*" * (name in UNTOUCHED), *scores, *map(figure, mean[1::2]))
    scores, seconds = np.array(means)[:, ::2].T, np.array(means)[:, 1::2].T
    for peer, leads, shares in zip(
        PEERS, scores[0] - scores[1:], seconds[0] / seconds[1:], strict=True
    ):
        print(
            f"\nAgainst {peer}: {leads.mean():+.2f} on average, ahead on {(leads > 0).sum()} of "
            f"{len(leads)}, {leads.min():+.2f} at worst; {np.exp(np.log(shares).mean()):.2f} of "
            f"its time by the geometric mean, and {shares.max():.2f} at worst"
        )
    print(f"\nThe interval held the score in {sum(covered):.0f} of {len(covered)} runs")


def _large(folder, name, place):
    rows, peer = large.table(folder, name), HistGradientBoostingRegressor
    if name == "flights":
        rows, peer = rows.assign(target=(rows["target"] > 0) * 1), HistGradientBoostingClassifier
    train, test = rows[:_LARGE_ROWS], rows[-_LARGE_TEST_ROWS:]
    duckdb.from_df(train).write_parquet(str(place / "train.parquet"))
    score, seconds, _ = _train(place / "train.parquet", test, "--max-time", _LARGE_SECONDS)
    (X, y), scored = ((part.drop(columns="target"), part["target"]) for part in (train, test))
    began = time.perf_counter()
    fitted = peer(max_iter=500, random_state=0).fit(X, y)
    times = figure(seconds), figure(time.perf_counter() - began)
    print_row(name, f"{score:.2f}", f"{100 * fitted.score(*scored):.2f}", *times)


def boosting(folder, wanted):
    with tempfile.TemporaryDirectory() as place:
        if names := [n for n in TABLES if wanted(n) or (n in UNTOUCHED and wanted("untouched"))]:
            _tables(folder, names, Path(place))
        if names := [*filter(wanted, ("flights", "household"))]:
            print_header("a million rows", "`train`", "`max_iter=500`", "seconds", "its seconds")
        for name in names:
            _large(folder, name, Path(place))
