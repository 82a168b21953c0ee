"""Looking inside a model, whatever prepares its input."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from widemargin.tables.preparing.model import PreparedModel

_PIECE_OUTPUTS = 1 << 22  # decision values at a time; there is one for each pair of classes


def inner_estimator(model: Any) -> Any:
    """The SVM in a saved model, a pipeline or a search."""
    if isinstance(model, PreparedModel):
        return inner_estimator(model.estimator_)
    if hasattr(model, "steps"):
        return inner_estimator(model[-1])
    return inner_estimator(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def _inner_features(model: Any, X: Any) -> Any:
    if isinstance(model, PreparedModel):
        return _inner_features(model.estimator_, model.features(X))
    if hasattr(model, "steps"):
        return _inner_features(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    return _inner_features(model.best_estimator_, X) if hasattr(model, "best_estimator_") else X


def signed_margins(model: Any, X: Any, y: Any) -> np.ndarray:
    """How far each row is on its own class's side, against the rival class that does best.

    It is 1 at the edge of the margin, 0 on the boundary, and negative on the wrong side. A row
    of a class that the model does not know gets NaN.
    """
    estimator, X = copy.copy(inner_estimator(model)), _inner_features(model, X)
    labels, count = pd.Index(estimator.classes_).get_indexer(np.asarray(y)), len(estimator.classes_)
    by_pair = hasattr(estimator, "decision_function_shape")
    if by_pair:
        estimator.decision_function_shape = "ovo"
    first, second = np.triu_indices(count, 1)
    margins = np.full(len(labels), np.nan)
    by_label = (np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0]))
    step = _PIECE_OUTPUTS // len(first) + 1
    for rows in (own[i : i + step] for own in by_label for i in range(0, len(own), step)):
        label, values = labels[rows[0]], estimator.decision_function(_safe_indexing(X, rows))
        if count == 2:
            margins[rows] = values if label else -values
        elif by_pair:
            margins[rows] = np.c_[values[:, first == label], -values[:, second == label]].min(1)
        else:
            margins[rows] = values[:, label] - np.delete(values, label, axis=1).max(axis=1)
    return margins
