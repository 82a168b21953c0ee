"""Least squares with many exact fits: gradient descent from zero finds the shortest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from widemargin.bias import driver, kernels
from widemargin.bias.optimizers import GradientFlow, NormalizedGradientDescent, Optimizer
from widemargin.bias.task import check_points
from widemargin.bias.tracing import check_optimizer, check_start
from widemargin.svm.inputs import check_quantities


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The path of an optimiser on the loss mean((Xw - y)^2) / 2."""

    steps: np.ndarray
    weights: np.ndarray  # (steps, features)
    loss: np.ndarray
    min_norm: np.ndarray  # of all the weights with the least loss, those of least l2 norm

    @property
    def length(self) -> np.ndarray:
        return np.linalg.norm(self.weights, axis=1)

    @property
    def distance(self) -> np.ndarray:
        """From the weights to `min_norm`."""
        return np.linalg.norm(self.weights - self.min_norm, axis=1)


def least_squares(
    X: Any, y: Any, optimizer: Optimizer, steps: float, *, start: Any = None
) -> LeastSquares:
    """Fit X w = y with an optimiser, and compare its path with the minimum-norm solution.

    Gradient descent, with or without momentum and mini-batches, moves only within the span of
    the rows. So from zero it finds that solution, and from elsewhere it keeps the part of `start`
    that the rows cannot see. Adam and sign descent leave the span.
    """
    X = check_points(X)
    y = check_quantities(None, y, X.shape[0])
    optimizer, start = check_optimizer(optimizer, len(y)), check_start(start, X.shape[1:])
    if isinstance(optimizer, GradientFlow | NormalizedGradientDescent):
        raise ValueError(f"{optimizer!r} is for classification losses. Use GradientDescent.")
    marks, objective = driver.recorded_steps(steps), driver.MeanLoss(X, y, 1, kernels.SQUARED)
    weights = driver.descend(objective, optimizer, start, marks, lambda share: None)
    if sp.issparse(X):
        shortest = lsqr(X, y, atol=0, btol=0, conlim=0, iter_lim=20 * min(X.shape))[0]
    else:
        shortest = np.linalg.lstsq(X, y)[0]
    with np.errstate(over="ignore"):
        loss = ((X @ weights.T - y[:, None]) ** 2).mean(axis=0) / 2
    return LeastSquares(marks, weights, loss, shortest)
