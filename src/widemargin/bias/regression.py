"""Least squares with many exact fits: gradient descent from zero finds the shortest."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from widemargin.bias import driver, kernels
from widemargin.bias.limits import FINITE
from widemargin.bias.optimizers import (
    GradientDescent,
    GradientFlow,
    MirrorDescent,
    NormalizedGradientDescent,
    Optimizer,
)
from widemargin.bias.task import check_points
from widemargin.bias.tracing import check_optimizer, check_start
from widemargin.kernels.gram import Matrix
from widemargin.svm.inputs import check_quantities

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The path of an optimiser on the loss mean((Xw - y)^2) / 2.

    Attributes
    ----------
    steps : array
    weights : array (steps, features)
    loss : array (steps,)
    min_norm : array (features,)
        The shortest of the best fits.
    optimizer : Optimizer
    start : array (features,)
        The first weights.

    Examples
    --------
    >>> from widemargin import bias
    >>> bias.least_squares([[1, 2]], [5], bias.GradientDescent(), 100).min_norm.round(6).tolist()
    [1.0, 2.0]
    """

    steps: np.ndarray
    weights: np.ndarray  # (steps, features)
    loss: np.ndarray
    min_norm: np.ndarray  # of all the weights with the least loss, those of least l2 norm
    optimizer: Optimizer
    start: np.ndarray
    _X: Matrix = field(repr=False)

    @cached_property
    def unseen(self) -> np.ndarray:
        """The length of the weights' part outside the span of the rows, which changes no fit."""
        return np.linalg.norm(self.weights - _shortest(self._X, self._X @ self.weights.T).T, axis=1)

    @property
    def length(self) -> np.ndarray:
        return np.linalg.norm(self.weights, axis=1)

    @property
    def distance(self) -> np.ndarray:
        """From the weights to `min_norm`."""
        return np.linalg.norm(self.weights - self.min_norm, axis=1)

    def describe(self) -> str:
        """What theory predicts for this run, and what it is measured against."""
        length = np.linalg.norm(self.min_norm)
        return (
            f"{_prediction(self.optimizer, self.start)} The shortest fit has length {length:.7g}."
        )

    def summary(self) -> "pd.DataFrame":
        """The measures at powers of ten, and at the last step."""
        import pandas as pd

        columns = {name: getattr(self, name) for name in ("loss", "length", "distance", "unseen")}
        frame = pd.DataFrame(columns, pd.Index(self.steps, name="step"))
        return frame.loc[driver.landmarks(self.steps)]


def _shortest(X: Matrix, y: np.ndarray) -> np.ndarray:
    """For each column of y, the least-squares weights of least norm."""
    if not sp.issparse(X):
        return np.linalg.lstsq(X, y)[0]
    settings = {"atol": 0, "btol": 0, "conlim": 0, "iter_lim": 20 * min(X.shape)}
    return np.column_stack([lsqr(X, column, **settings)[0] for column in y.T])


def _prediction(optimizer: Optimizer, start: np.ndarray) -> str:
    if optimizer.decay > 1:
        return FINITE.sentence()
    if isinstance(optimizer, GradientDescent):
        end = "the fit nearest to the start" if start.any() else "the minimum-norm solution"
        hover = " Unless some fit is exact, mini-batches hover around it." * bool(
            optimizer.batch_size
        )
        return f"Predicted limit: {end}, since each step is a sum of rows.{hover}"
    if isinstance(optimizer, MirrorDescent) and not (start.any() or optimizer.batch_size):
        return f"Predicted limit: the fit of least {optimizer.geometry.name} norm."
    return "No predicted limit; where there are many fits, its choice depends on its settings."


def least_squares(
    X: Any,
    y: Any,
    optimizer: Optimizer,
    steps: float,
    *,
    start: Any = None,
    watch: driver.Watch = lambda share: None,
) -> LeastSquares:
    """Fit X w = y with an optimiser, and compare its path with the minimum-norm solution.

    Gradient descent, with or without momentum and mini-batches, moves only within the span of
    the rows. So from zero it finds that solution, and from elsewhere it keeps the part of `start`
    that the rows cannot see. Adam and sign descent leave the span.

    Parameters
    ----------
    X : array or sparse matrix (examples, features)
    y : array (examples,)
        The quantities to fit.
    optimizer, steps, start, watch
        As in `trace`.

    Examples
    --------
    >>> from widemargin import bias
    >>> run = bias.least_squares([[1, 2]], [5], bias.GradientDescent(), steps=1000)
    >>> run.weights[-1].round(6).tolist()  # the shortest of the exact fits
    [1.0, 2.0]
    """
    X = check_points(X)
    y = check_quantities(None, y, X.shape[0])
    optimizer, start = check_optimizer(optimizer, len(y)), check_start(start, X.shape[1:])
    if isinstance(optimizer, GradientFlow | NormalizedGradientDescent):
        raise ValueError(f"{optimizer!r} is for classification losses. Use GradientDescent.")
    marks, objective = driver.recorded_steps(steps), driver.MeanLoss(X, y, 1, kernels.SQUARED)
    weights = driver.descend(objective, optimizer, start, marks, watch)
    with np.errstate(over="ignore"):
        loss = ((X @ weights.T - y[:, None]) ** 2).mean(axis=0) / 2
    return LeastSquares(marks, weights, loss, _shortest(X, y[:, None])[:, 0], optimizer, start, X)
