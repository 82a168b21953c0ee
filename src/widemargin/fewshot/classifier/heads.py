"""The ways to draw linear boundaries between weighted examples. Each gives weights and biases."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

# At a regularisation of 1. All are relative to the features' mean square, so units do not matter.
_RIDGE = 0.5
_SVM_C = 1.0
_LOGISTIC_C = 30.0
_SHRINKAGE = 2.0  # times the total variance within a class
_SVM_GAP, _LOGISTIC_GRADIENT = 1e-3, 1e-4  # tighter solutions change no accuracy

Linear = tuple[np.ndarray, np.ndarray]  # (features, classes) and (classes,)


class Examples(NamedTuple):
    X: np.ndarray  # centred, with a mean square length of 1
    labels: np.ndarray
    weights: np.ndarray  # every class has the same total
    directions: bool  # whether the features had unit length, so that only angles tell


def class_means(X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    Y = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    return Y @ X / Y.sum(1, keepdims=True)


def _solve(R: np.ndarray, penalty: float, B: np.ndarray) -> np.ndarray:
    """(R'R + penalty I)^-1 B, by the smaller of its two systems."""
    gram = R @ R.T if len(R) < R.shape[1] else R.T @ R
    factor = linalg.cho_factor(gram + penalty * np.eye(len(gram)))
    if len(R) < R.shape[1]:
        return (B - R.T @ linalg.cho_solve(factor, R @ B)) / penalty
    return linalg.cho_solve(factor, B)


def _proto(examples: Examples, _: float) -> Linear:
    means = class_means(*examples[:3]).T
    return means, -(means**2).sum(0) / 2


def _ridge(examples: Examples, regularisation: float) -> Linear:
    X, labels, weights, _ = examples
    sums = class_means(X, labels, weights).T * np.bincount(labels, weights)
    W = _solve(np.sqrt(weights)[:, None] * X, _RIDGE * regularisation, sums)
    return W, np.zeros(W.shape[1])


def _lda(examples: Examples, regularisation: float) -> Linear:
    """The nearest mean, in the metric of the classes' shared covariance, shrunk towards a sphere.

    Between directions, nearness is the cosine: a short mean would otherwise be near to everything.
    """
    X, labels, weights, directions = examples
    means = class_means(X, labels, weights).T
    R = np.sqrt(weights)[:, None] * (X - means.T[labels])
    variance = (R**2).sum() / max(1, weights.sum() - means.shape[1])
    W = _solve(R, _SHRINKAGE * regularisation * max(variance, 1e-6), means)
    squares = (W * means).sum(0)
    if directions:
        return W / np.sqrt(np.where(squares > 0, squares, 1)), np.zeros(len(squares))
    return W, -squares / 2


def _svm(examples: Examples, regularisation: float) -> Linear:
    """Crammer and Singer's, which beats one class against the rest where classes are many."""
    from widemargin.svm.linear.classifier import LinearSVC  # Numba is slow to import

    X, labels, weights, directions = examples
    model = LinearSVC(
        C=_SVM_C / regularisation,
        multi_class="crammer_singer",
        fit_intercept=not directions,
        tol=_SVM_GAP,
    ).fit(X, labels, weights)
    W, bias = model.coef_.T, model.intercept_ + np.zeros(len(model.coef_))
    return (np.c_[-W, W], np.r_[-bias, bias]) if len(bias) == 1 else (W, bias)


def _logistic(examples: Examples, regularisation: float) -> Linear:
    """Multinomial. scikit-learn's warns at one example a class, taking it for a regression."""
    X, labels, weights, _ = examples
    Y, shares = labels[:, None] == np.arange(labels.max() + 1), weights[:, None] / weights.sum()
    penalty, shape = regularisation / _LOGISTIC_C / weights.sum(), (X.shape[1] + 1, Y.shape[1])

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        W, bias = np.split(flat.reshape(shape), [-1])
        logs = special.log_softmax(X @ W + bias, axis=1)
        errors = shares * (np.exp(logs) - Y)
        loss = penalty / 2 * (W**2).sum() - (shares * logs)[Y].sum()
        return loss, np.vstack([X.T @ errors + penalty * W, errors.sum(0)]).ravel()

    start, options = np.zeros(shape).ravel(), {"gtol": _LOGISTIC_GRADIENT}
    found = optimize.minimize(loss_and_gradient, start, (), "L-BFGS-B", True, options=options)
    solution = found.x.reshape(shape)
    return solution[:-1], solution[-1]


def as_distances(W: np.ndarray, bias: np.ndarray) -> Linear:
    """The same boundaries, with scores that sum to 0 and weights of length 1 on average."""
    W = W - W.mean(1, keepdims=True)
    length = np.sqrt((W**2).sum(0).mean()) or 1.0
    return W / length, (bias - bias.mean()) / length


def _blend(examples: Examples, regularisation: float) -> Linear:
    """These three weigh the examples near a boundary differently, so their errors differ."""
    parts = [as_distances(*head(examples, regularisation)) for head in (_svm, _logistic, _lda)]
    return np.sum([W for W, _ in parts], 0), np.sum([bias for _, bias in parts], 0)


HEADS: dict[str, Callable[[Examples, float], Linear]] = {
    "blend": _blend,
    "svm": _svm,
    "logistic": _logistic,
    "lda": _lda,
    "ridge": _ridge,
    "proto": _proto,
}
