"""An exported SVC in ONNX Runtime, beside skl2onnx's export of the same model."""

import warnings
from functools import partial

import numpy as np
import onnxruntime
import skl2onnx

import widemargin
from benchmarks.data import load, sample
from benchmarks.timing import best_of, figure, print_header, print_mean, print_row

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
    return best_of(batch, 5, 1.0), best_of(one, 50, 0.2), batch()[0]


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
        single = rows.astype(np.float32)
        peer = skl2onnx.to_onnx(widemargin.to_sklearn(model), single[:1])
        both = _times(widemargin.to_onnx(model), rows), _times(peer, single)
        batches, ones, answers = zip(*both, strict=True)
        ratios.append(batches[1] / batches[0])
        print_row(
            *(name, X.shape[1], f"{len(model.support_):,}"),
            *(figure(1e6 * seconds / len(rows)) for seconds in batches),
            f"{ratios[-1]:.1f}",
            *(figure(1e6 * seconds) for seconds in ones),
            *(np.count_nonzero(each != model.predict(rows)) for each in answers),
        )
    print_mean("Batches", ratios)
