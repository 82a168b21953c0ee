"""Models as ONNX graphs of matrix products in float64.

`graph` writes the nodes, `conversion` puts a model together, and `trial` checks the result. Each
other module mirrors one part of prediction. This one can be imported without the `onnx` extra.
"""

from typing import Any

from widemargin.extras import require
from widemargin.io.files import StrPath, write_atomically


def to_onnx(model: Any, path: StrPath | None = None) -> Any:
    """The model as an `onnx.ModelProto`, which is also written to `path` if that is given.

    A table model has an input for each column that it uses, of shape [rows]: doubles, with NaN for
    a gap and dates in seconds since 1970, or strings. Any other has `X`, doubles of shape [rows,
    features]. The outputs are `prediction` and, if the model has them, `probabilities`.

    If ONNX Runtime is installed, the graph is checked against the model. Raises `ExportError` for
    a model that cannot be exported exactly.

    Parameters
    ----------
    model : fitted estimator
        Any that `save` takes, but for a few-shot classifier.
    path : str, path or None, default=None

    Examples
    --------
    >>> import numpy as np, onnxruntime
    >>> from widemargin import SVC, to_onnx
    >>> graph = to_onnx(SVC().fit([[0], [1]], ["no", "yes"]), "model.onnx")
    >>> session = onnxruntime.InferenceSession("model.onnx")
    >>> session.run(["prediction"], {"X": np.array([[0.9]])})[0].tolist()
    ['yes']
    """
    require("onnx")
    from widemargin.export.onnx.conversion import convert

    graph = convert(model)
    if path is not None:
        write_atomically(path, graph.SerializeToString())
    return graph
