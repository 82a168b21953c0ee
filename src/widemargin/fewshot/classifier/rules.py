"""The linear rules that `FewShotClassifier` chooses among, in NumPy alone."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

NORMALISATIONS = ("unit", "centred", "standard", "none")
HEADS = ("svm", "ridge", "proto")
MOST_SVM_ENTRIES = 2**24  # classes x examples^2
EMBEDDING_WIDTH = 32  # fewer features are taken for measurements, whose length means something

# Both are relative to the features' mean square, so that their units do not matter.
_RIDGE = 0.5
_SVM_C = 10.0


class LinearRule(NamedTuple):
    """Scores are `normalise(X) @ weights + bias`."""

    offset: np.ndarray
    spread: np.ndarray
    unit: bool
    weights: np.ndarray
    bias: np.ndarray
    means: np.ndarray  # of each class's normalised examples
    sizes: np.ndarray

    def scores(self, X: np.ndarray) -> np.ndarray:
        return _normalise(X, self.offset, self.spread, self.unit) @ self.weights + self.bias

    def novelty(self, X: np.ndarray) -> np.ndarray:
        """min over classes of |x - mean|^2 / (1 + 1 / size), which allows for the mean's error."""
        centre = self.means.mean(0)
        X, means = _normalise(X, self.offset, self.spread, self.unit) - centre, self.means - centre
        squares = (X**2).sum(1, keepdims=True) - 2 * X @ means.T + (means**2).sum(1)
        return (squares / (1 + 1 / self.sizes)).min(1)


def _normalise(X: np.ndarray, offset: np.ndarray, spread: np.ndarray, unit: bool) -> np.ndarray:
    X = (X - offset) / spread
    if not unit:
        return X
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def _ridge(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Least squares in which every class weighs the same, by the smaller of its two systems."""
    root = np.sqrt(Y @ (Y.sum(0).mean() / Y.sum(0)))[:, None]
    X, Y = root * X, root * Y
    gram = X @ X.T if len(X) < X.shape[1] else X.T @ X
    factor = linalg.cho_factor(gram + _RIDGE * np.eye(len(gram)))
    if len(X) < X.shape[1]:
        return X.T @ linalg.cho_solve(factor, Y)
    return linalg.cho_solve(factor, X.T @ Y)


def _svm(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    from widemargin.fewshot.heads.svm import compiled, method  # Numba is slow to import

    gram = X @ X.T + _RIDGE * np.eye(len(X))
    problem = method.pose(gram[None], Y.T[None].copy(), _SVM_C, compiled.CompiledSystem)
    return (method.solve(problem, 1e-6).A[0] @ X).T


def fit_rule(X: np.ndarray, labels: np.ndarray, normalisation: str, head: str) -> LinearRule:
    """Labels count from 0, and every class has an example."""
    Y = (labels[:, None] == np.arange(labels.max() + 1)).astype(float)
    shares = Y / Y.sum(0)
    offset, spread = np.zeros(X.shape[1]), np.ones(X.shape[1])
    if normalisation in ("centred", "standard"):
        offset = shares.mean(1) @ X
    if normalisation == "standard":
        # A column that has not varied yet says nothing, whatever its units.
        spread = np.where(np.ptp(X, axis=0) > 0, X.std(0), np.inf)
    unit = normalisation in ("unit", "centred")
    X = _normalise(X, offset, spread, unit)
    means = shares.T @ X
    centre = means.mean(0)
    size = np.sqrt(((X - centre) ** 2).sum(1).mean()) or 1.0
    if head == "proto":
        weights = (means - centre).T / size
        bias = -(weights**2).sum(0) / 2
    else:
        weights = (_ridge if head == "ridge" else _svm)((X - centre) / size, Y)
        bias = np.zeros(len(means))
    return LinearRule(
        offset, spread, unit, weights / size, bias - centre @ weights / size, means, Y.sum(0)
    )
