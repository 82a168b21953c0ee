"""The rest of the suite `width`: the other kernels, local models, export and the commands.

Each part yields, for a number of rows: a label, our seconds, and the peer's.
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.datasets import dump_svmlight_file
from sklearn.ensemble import HistGradientBoostingClassifier

import widemargin
from benchmarks import kernels, script_peer, tools
from benchmarks.data import generated
from benchmarks.timing import figure, least_time, print_header, print_row

_SCRIPT = [sys.executable, script_peer.__file__]


def _kernels(rows):
    X, y, _ = generated(rows)
    for kernel in kernels.CALLABLES:
        _, fits, predictions = kernels.timed(kernel, "SVC", abs(X), y)  # some take no negatives
        yield f"{kernel}: fit", *fits
        yield f"{kernel}: predict", *predictions


def _local(rows):
    X, y, _ = generated(rows)
    models = widemargin.LocalSVC(), HistGradientBoostingClassifier()
    yield "`LocalSVC`: fit", *(least_time(partial(model.fit, X, y), 2) for model in models)
    yield "`LocalSVC`: predict", *(least_time(partial(model.predict, X), 2) for model in models)


def _export(rows):
    from benchmarks import serving

    X, y, _ = generated(rows)
    model, batch = widemargin.SVC().fit(X, y), X[: serving.PREDICTED_ROWS]
    yield "`to_onnx`", *(least_time(export, 3) for export in serving.exporters(model, batch))
    batches, ones, _ = serving.timed(model, batch)
    yield "ONNX Runtime: a batch", *batches
    yield "ONNX Runtime: one row", *ones


def _commands(rows):
    X, y, _ = generated(rows)
    with tempfile.TemporaryDirectory() as place:
        pd.DataFrame(X).add_prefix("x").assign(target=y).to_csv(f"{place}/data.csv", index=False)
        given = "-C 1 --gamma scale --no-estimate --no-proba"
        for label, ours, theirs in [
            ("`train`, C and gamma given", f"train data.csv -t target -o ours {given}", "train"),
            ("`predict`", "predict ours data.csv -o out.csv", "predict"),
            ("`evaluate`", "evaluate ours data.csv", "evaluate"),
        ]:
            lines = (tools.OURS, ours), (_SCRIPT, f"{theirs} theirs data.csv")
            yield label, *(tools.timed(place, *line)[0] for line in lines)


def _libsvm_tools(rows):
    X, y, _ = generated(rows)
    with tempfile.TemporaryDirectory() as place:
        dump_svmlight_file(X, y, str(Path(place, "data")), zero_based=False)
        for line in "svm-scale data", "svm-train -m 2000 data model", "svm-predict data model out":
            seconds = (tools.timed(place, prefix, line)[0] for prefix in (tools.OURS, []))
            yield f"`{line.split()[0]}`", *seconds


# By case: the part, and its small and large numbers of rows.
PARTS = {
    "kernels": (_kernels, 200, 3000),
    "local": (_local, 2000, 100_000),
    "export": (_export, 200, 10_000),
    "commands": (_commands, 200, 10_000),
    "tools": (_libsvm_tools, 200, 10_000),
}


def interfaces(wanted):
    names = [name for name in PARTS if wanted(name) or wanted("interfaces")]
    if "tools" in names and not shutil.which("svm-train"):
        print("\nThe case tools is left out: it needs LIBSVM's own programs.")
        names.remove("tools")
    if names:
        print_header("interface", "rows", "ours, s", "peer, s", "ratio")
    for part, *sizes in map(PARTS.get, names):
        for small, large in zip(*(list(part(rows)) for rows in sizes), strict=True):
            label, ours, theirs = zip(small, large, strict=True)
            print_row(
                label[0],
                " / ".join(f"{rows:,}" for rows in sizes),
                *(" / ".join(map(figure, seconds)) for seconds in (ours, theirs)),
                " / ".join(f"{b / a:.2f}" for a, b in zip(ours, theirs, strict=True)),
            )
