"""An exported SVC in ONNX Runtime, beside skl2onnx's export of the same model."""

import warnings
from functools import partial

import numpy as np
import onnxruntime
import skl2onnx

import widemargin
from benchmarks.data import load, sample
from benchmarks.timing import figure, least_time, print_header, print_mean, print_row

CASES = {
    "cod-rna": {"C": 10},
    "magic04": {"C": 10},
    "letter": {"C": 10},
    "ijcnn1": {"C": 10},
    "a9a": {},
    "usps": {"C": 10},
}
TRAINED_ROWS, PREDICTED_ROWS = 10_000, 2000


def _times(graph, X):
    """Seconds for the batch, and for one row; and the predictions."""
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    batch, one = (partial(session.run, None, {"X": rows}) for rows in (X, X[:1]))
    return least_time(batch, 3), least_time(one, 50), batch()[0]


def exporters(model, rows):
    """Functions that export the model: ours, and skl2onnx's."""
    peer, example = widemargin.to_sklearn(model), rows[:1].astype(np.float32)
    return partial(widemargin.to_onnx, model), partial(skl2onnx.to_onnx, peer, example)


def timed(model, rows):
    """Pairs, ours first: of the seconds for a batch, of those for one row, and of predictions."""
    ours, peer = (export() for export in exporters(model, rows))
    return zip(_times(ours, rows), _times(peer, rows.astype(np.float32)), strict=True)


def serving(folder, wanted):
    warnings.simplefilter("ignore")
    ratios = []
    print_header(
        *("set", "features", "vectors", "ours, µs a row", "skl2onnx", "times as fast"),
        *("one row, µs", "skl2onnx", "classes changed", "skl2onnx"),
    )
    for name in filter(wanted, CASES):
        X, y = load(folder, name, "minmax")
        model = widemargin.SVC(**CASES[name]).fit(*sample(X, y, TRAINED_ROWS))
        rows = sample(X, y, TRAINED_ROWS + PREDICTED_ROWS)[0][-PREDICTED_ROWS:]
        batches, ones, answers = timed(model, rows)
        ratios.append(batches[1] / batches[0])
        print_row(
            *(name, X.shape[1], f"{len(model.support_):,}"),
            *(figure(1e6 * seconds / len(rows)) for seconds in batches),
            f"{ratios[-1]:.1f}",
            *(figure(1e6 * seconds) for seconds in ones),
            *(np.count_nonzero(each != model.predict(rows)) for each in answers),
        )
    print_mean("Batches", ratios)
