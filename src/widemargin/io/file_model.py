"""The model that `widemargin train` saves: an estimator, and how a file's features reach it."""

import copy
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if


def column_ranges(X: sp.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns that have entries, with their least and greatest values, zeros included."""
    if X.shape[1] <= X.nnz:
        columns, places = np.arange(X.shape[1]), X.indices
    else:
        columns, places = np.unique(X.indices, return_inverse=True)
    full = np.bincount(places, minlength=len(columns)) == X.shape[0]
    least, greatest = np.where(full, np.inf, 0), np.where(full, -np.inf, 0)
    np.minimum.at(least, places, X.data)
    np.maximum.at(greatest, places, X.data)
    return columns, least, greatest


def with_width(X: sp.csr_array, width: int) -> sp.csr_array:
    return sp.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))


def from_indices(X: sp.csr_array, first_index: int, width: int = 0) -> sp.csr_array:
    """Move `first_index` to column 0. An index below it goes to a new column, after `width`."""
    if not first_index:
        return X
    width, columns = max(width, X.shape[1] - 1, 1), X.indices - 1
    stray = columns < 0
    columns[stray] = width
    return sp.csr_array((X.data, columns, X.indptr), (X.shape[0], width + bool(stray.any())))


def widened(estimator: Any, width: int) -> Any:
    """A kernel estimator for rows with more features, which were zero throughout training."""
    if width == estimator.n_features_in_:
        return estimator
    wide = copy.copy(estimator)
    wide.support_vectors_ = with_width(sp.csr_array(estimator.support_vectors_), width)
    wide.n_features_in_ = width
    return wide


class FileModel(ClassifierMixin, BaseEstimator):
    """An estimator on sparse rows of any width, whose column 0 is the file's `first_index`.

    With `scale`, each feature is divided by its range in training. One whose range lacks zero
    is first moved to start or end there, so zeros stay zeros and sparse rows stay sparse.
    Features that were constant in training, or absent from it, are then ignored.
    """

    def __init__(self, estimator: Any, scale: bool = True, first_index: int = 1) -> None:
        self.estimator = estimator
        self.scale = scale
        self.first_index = first_index

    def fit(self, X: Any, y: Any) -> Self:
        X = sp.csr_array(X, dtype=np.float64)
        self.n_features_in_ = X.shape[1]
        if self.scale:
            columns, least, greatest = column_ranges(X)
            varies = greatest > least
            self.columns_, self.half_ranges_ = columns[varies], (greatest / 2 - least / 2)[varies]
            self.offsets_ = np.clip(0, least, greatest)[varies]
        self.estimator_ = clone(self.estimator).fit(self._scaled(X), y)
        self.classes_ = self.estimator_.classes_
        return self

    def _scaled(self, X: sp.csr_array) -> sp.csr_array:
        if not self.scale:
            return X
        n, moved = X.shape[0], np.flatnonzero(self.offsets_)
        places = self.columns_.searchsorted(X.indices)
        known = np.append(self.columns_, -1)[places] == X.indices
        starts = np.concatenate(([0], known.cumsum()))[X.indptr]
        X = sp.csr_array((X.data[known], places[known], starts), (n, len(self.columns_)))
        if len(moved):
            shifts = (
                np.tile(self.offsets_[moved], n),
                np.tile(moved, n),
                np.arange(n + 1) * len(moved),
            )
            X = X - sp.csr_array(shifts, X.shape)
        values = X.data / 2 / self.half_ranges_[X.indices]
        return sp.csr_array((values, self.columns_[X.indices], X.indptr), (n, self.n_features_in_))

    def _apply(self, method: str, X: Any) -> np.ndarray:
        X = self._scaled(sp.csr_array(check_array(X, accept_sparse="csr", dtype=np.float64)))
        width = max(X.shape[1], self.n_features_in_)
        return getattr(widened(self.estimator_, width), method)(with_width(X, width))

    def predict(self, X: Any) -> np.ndarray:
        return self._apply("predict", X)

    def decision_function(self, X: Any) -> np.ndarray:
        return self._apply("decision_function", X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._apply("predict_proba", X)
