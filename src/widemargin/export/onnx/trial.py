"""Checking an exported graph against its model, on rows that are made up to suit the model."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline

from widemargin.export.onnx.columns import input_name
from widemargin.export.parts import file_scales, steps
from widemargin.export.refusal import ExportError
from widemargin.kernels.catalogue import describe
from widemargin.tables.preparing.columns import Plan
from widemargin.tables.preparing.encoder import TableEncoder
from widemargin.tables.preparing.file_model import FileModel
from widemargin.tables.reading.values import DAY_SECONDS
from widemargin.tables.training.margins import inner_estimator

TOLERANCE = 1e-6  # of probabilities; and of quantities, over the largest if that is above 1
_ROWS, _MOST_ENTRIES = 200, 1 << 22
_TIED_SHARE = 0.02  # of made-up rows, which may lie on a boundary, where rounding picks the class
_MARGIN = 1e-9  # above zero, which a scaler's rounding would pass, and some kernels forbid
_GAP_SHARE, _WORDS, _SOME_DAYS = 0.1, 8, 100.0


def _matrix(model: Any, shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Rows between support vectors, if the model has any, in the units of its input."""
    if isinstance(model, FileModel):
        offsets, factors = file_scales(model)
        return _matrix(model.estimator_, shape, random) / np.where(factors, factors, 1) + offsets
    if isinstance(model, Pipeline):
        *scalers, last = steps(model)
        X = _matrix(last, shape, random)
        for step in reversed(scalers):
            X = step.inverse_transform(X) if hasattr(step, "inverse_transform") else X
        return X
    if hasattr(model, "best_estimator_"):
        return _matrix(model.best_estimator_, shape, random)
    vectors = vars(model).get("support_vectors_", np.zeros((0, 0)))
    if not vectors.shape[0]:
        return random.random(shape)
    ends = (vectors[random.integers(vectors.shape[0], size=shape[0])] for _ in range(2))
    first, second = (end.toarray() if sp.issparse(end) else end for end in ends)
    between = first + random.random((shape[0], 1)) ** 3 * (second - first)
    return between + _MARGIN


def _column(plan: Plan, rows: int, signed: bool, random: np.random.Generator) -> np.ndarray:
    is_gap = random.random(rows) < _GAP_SHARE
    if plan["kind"] == "text":
        texts = [*plan["categories"], f" {plan['categories'][0].upper()}"]
        return np.where(is_gap, "", random.choice(np.array(texts, object), rows))
    if plan["kind"] == "prose":
        terms = random.choice(np.array(plan["words"] or plan["pieces"], object), (rows, _WORDS))
        return np.array([" ".join(row).title() for row in terms], object)
    step = plan["knee"] or (plan["spread"] if np.isfinite(plan["spread"]) else _SOME_DAYS)
    values = plan["median"] + step * (random.normal(size=rows) if signed else random.random(rows))
    return np.where(is_gap, np.nan, values)


def _table(encoder: TableEncoder, rows: int, signed: bool) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The same rows for the model and for the graph."""
    random, columns, inputs = np.random.default_rng(0), {}, {}
    for plan in encoder.used_plans:
        column = inputs[input_name(plan)] = _column(plan, rows, signed, random)
        if plan["kind"] == "date":
            column = (column * DAY_SECONDS).round()
            inputs[input_name(plan)], column = column, column.astype("datetime64[s]")
        columns[plan["name"]] = column
    return pd.DataFrame(columns), inputs


def _difference(found: np.ndarray, expected: np.ndarray, are_classes: bool) -> str | None:
    if are_classes:
        count = np.count_nonzero(found != expected)
        return f"in {count} of {len(found)} rows" if count > _TIED_SHARE * len(found) else None
    error = abs(found - expected).max()
    return None if error <= TOLERANCE * abs(expected).max(initial=1) else f"by up to {error:.2g}"


def check(graph: Any, model: Any, encoder: TableEncoder | None, width: int) -> None:
    """Raise `ExportError` unless ONNX Runtime gives the model's answers."""
    import onnxruntime

    rows, inner = int(np.clip(_MOST_ENTRIES // width, 2, _ROWS)), inner_estimator(model)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        if encoder is None:
            X = _matrix(model, (rows, width), np.random.default_rng(0))
            inputs = {"X": X}
        else:
            signed = not describe(getattr(inner, "kernel", None)).non_negative
            X, inputs = _table(encoder, rows, signed)
        session = onnxruntime.InferenceSession(
            graph.SerializeToString(), providers=["CPUExecutionProvider"]
        )
        outputs = zip(session.get_outputs(), session.run(None, inputs), strict=True)
        for (output, found), method in zip(outputs, ("predict", "predict_proba"), strict=False):
            are_classes = method == "predict" and not is_regressor(model)
            if difference := _difference(found, getattr(model, method)(X), are_classes):
                raise ExportError(
                    f"This {type(inner).__name__} cannot be exported exactly: on trial rows, the "
                    f"graph's {output.name!r} differs from the model's {difference}."
                )
