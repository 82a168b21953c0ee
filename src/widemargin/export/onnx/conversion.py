"""A whole model as a graph: its inputs, one piece of the rows after another, and its outputs."""

import json
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.export.onnx.columns import OUTPUTS, table_inputs
from widemargin.export.onnx.estimators import answers, refusal
from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.export.onnx.trial import check
from widemargin.export.parts import steps
from widemargin.export.refusal import ExportError
from widemargin.svm.estimator import Estimator
from widemargin.tables.preparing.encoder import TableEncoder
from widemargin.tables.preparing.table_model import TableModel
from widemargin.tables.training.margins import inner_estimator

_FEATURE_ENTRIES = 1 << 18  # of a piece of the rows; the estimator cuts it further if it needs to
_LOCAL_ENTRIES = 1 << 21  # so that each of a thousand cells gets a few dozen rows at a time
_LABEL_TYPES = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64, "U": object}


def _split_encoder(model: Any) -> tuple[TableEncoder | None, Any]:
    """What reads a table, if the model takes one, and the rest of the model."""
    if isinstance(model, TableModel):
        return model.encoder_, model
    if isinstance(model, Pipeline) and isinstance(steps(model)[0], TableEncoder):
        return steps(model)[0], make_pipeline(*steps(model)[1:])
    return None, model


def _matrix_input(g: Graph, width: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    X = g.input("X", np.float64, width)
    return X.length(), lambda rows: g.finite(X[rows], "X holds NaN or infinity")


def _labels(model: Any) -> np.ndarray:
    given = np.asarray(model.classes_)
    labels = np.array(given.tolist()) if given.dtype == object else given
    if labels.dtype.kind not in _LABEL_TYPES:
        raise ExportError(f"Classes of type {given.dtype} cannot be exported; use numbers or text.")
    return labels.astype(_LABEL_TYPES[labels.dtype.kind])


def _width(estimator: Any) -> int:
    if callable(getattr(estimator, "kernel", None)):
        raise ExportError("A callable kernel is code, and cannot be exported.")
    return getattr(estimator, "n_features_in_", None) or np.shape(estimator.coef_)[-1]


def convert(model: Any) -> Any:
    """See `to_onnx`."""
    if hasattr(model, "predict") and hasattr(model, "fit"):
        check_is_fitted(model)
    if not isinstance(inner := inner_estimator(model), Estimator):
        raise refusal(inner)
    if not hasattr(inner, "predict"):
        raise ExportError(f"A {type(inner).__name__} with refit=False has no model to export.")
    g, width, (encoder, rest) = Graph(), _width(inner), _split_encoder(model)
    rows, features = _matrix_input(g, width) if encoder is None else table_inputs(g, encoder)
    room = _LOCAL_ENTRIES if hasattr(inner, "cells_") else _FEATURE_ENTRIES
    found = g.in_pieces(rows, width, lambda some: answers(rest, g, features(some)), room)

    dtype: Any = np.float64 if is_regressor(model) else np.int64
    notes, labels = {}, np.zeros(0)
    if is_classifier(model):
        labels = _labels(model)
        found[0], dtype, notes["classes"] = (
            g.tensor(labels)[found[0]],
            labels.dtype,
            labels.tolist(),
        )
    if encoder is None and hasattr(model, "feature_names_in_"):
        notes["features"] = model.feature_names_in_.tolist()
    outputs: dict[str, tuple[Tensor, Any, tuple[int, ...]]] = {OUTPUTS[0]: (found[0], dtype, ())}
    if len(found) > 1:
        outputs[OUTPUTS[1]] = found[1].reshape(rows, len(labels)), np.float64, (len(labels),)
    graph = g.model(outputs, {key: json.dumps(value) for key, value in notes.items()})
    if find_spec("onnxruntime"):
        check(graph, model, encoder, width)
    return graph
