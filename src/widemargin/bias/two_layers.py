"""A network with one hidden layer, under the optimisers of this package.

Its scores are V max(U'x, 0)^2. The square makes it smooth, as the theory of Adam and Muon asks,
and it is homogeneous of degree 3. U and V are the blocks of one block-diagonal matrix, whose
spectral norm is the larger of theirs, so each optimiser's update applies as it stands.
"""

import math
from typing import Any

import numpy as np

from widemargin.bias import driver
from widemargin.bias.losses import LOSSES, check_loss
from widemargin.bias.network import Fit, LastLayer, NetworkTrace, Snapshot, lengths, network_limit
from widemargin.bias.optimizers import GradientFlow, Optimizer
from widemargin.bias.task import MAX_ENTRIES, Points, check_points
from widemargin.bias.tracing import check_optimizer, check_test
from widemargin.kernels.gram import Matrix
from widemargin.svm import parameters as rules

HIDDEN = 32
_DEGREE = 3
_START = 0.2  # the size of the first weights: small, so that the direction soon forgets them
_MAX_WEIGHTS = 10**5
_RULES = {"hidden": rules.number("at least 2", lambda v: v > 1, rules.INTEGER), "seed": rules.COUNT}


class TwoLayerLoss(driver.MeanLoss):
    linear = False
    caution = 1 / 8  # the loss curves more than a linear model's, and more as the weights grow

    def __init__(self, task: Points, loss: int, hidden: int) -> None:
        super().__init__(task.X, task.signs, task.outputs, loss)
        self.shape = task.X.shape[1] + task.outputs, 2 * hidden

    def layers(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of U (features, hidden) and V (outputs, hidden)."""
        blocks, hidden = weights.reshape(self.shape), self.shape[1] // 2
        return blocks[: -self.outputs, :hidden], blocks[-self.outputs :, hidden:]

    def descent(self, weights: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float, float]:
        (U, V), g = self.layers(weights), np.zeros(len(weights))
        X = self.X if rows is self.everything else self.X[rows]
        active, (first, second) = np.maximum(X @ U, 0), self.layers(g)
        last, scale, total = self._through(active**2, V, rows)
        second[...] = last.reshape(V.shape)
        first[...] = X.T @ (self.coefficients(rows) @ V * 2 * active)
        return g, scale, total


def _features(X: Matrix, U: np.ndarray) -> np.ndarray:
    return np.maximum(X @ U, 0) ** 2


def trace_network(
    X: Any,
    y: Any,
    optimizer: Optimizer,
    steps: float,
    *,
    hidden: int = HIDDEN,
    seed: int = 0,
    loss: str | None = None,
    intercept: bool = True,
    test: tuple[Any, Any] | None = None,
    watch: driver.Watch = lambda share: None,
) -> NetworkTrace:
    """Train a network with one hidden layer of squared ReLUs, recording it at log-spaced steps.

    The other parameters are those of `trace`. For any other network, use `Monitor`.

    Parameters
    ----------
    hidden : int, default=32
        The number of hidden units.
    seed : int, default=0
        Draws the first weights.
    intercept : bool, default=True
        Whether the hidden units have biases. The outputs have none: it would end the homogeneity.

    Examples
    --------
    >>> from widemargin import bias
    >>> X, y, *_ = bias.example("moons")
    >>> path = bias.trace_network(X, y, bias.GradientDescent(), steps=1000)
    >>> bool(path.loss[-1] < path.loss[0])
    True
    """
    rules.check_values("trace_network", {"hidden": hidden, "seed": seed}, _RULES)
    task, test = Points.of(X, y, bool(intercept)), check_test(test)
    held_out: Any = test and task.held_out(*test)
    optimizer, marks = check_optimizer(optimizer, len(task.labels)), driver.recorded_steps(steps)
    if isinstance(optimizer, GradientFlow):
        raise ValueError("Gradient flow is for linear models. Use GradientDescent.")
    loss = check_loss(optimizer.default_loss if loss is None else loss)
    objective = TwoLayerLoss(task, LOSSES[loss], hidden)
    if hidden * objective.shape[0] > _MAX_WEIGHTS or hidden * len(task.labels) > MAX_ENTRIES:
        raise ValueError(
            f"{hidden:,} hidden units are too many for this data: the limits are {_MAX_WEIGHTS:,} "
            f"weights, and {MAX_ENTRIES:,} for rows times units."
        )
    start, random = np.zeros(math.prod(objective.shape)), np.random.default_rng(seed)
    typical = math.sqrt((task.X**2).sum() / len(task.labels)) or 1.0  # the length of a row
    for layer, size in zip(objective.layers(start), (typical, 2), strict=True):
        layer[...] = random.normal(size=layer.shape) * _START / size
    path = driver.descend(objective, optimizer, start, marks, watch)

    def snapshot(step: int, U: np.ndarray, V: np.ndarray) -> Snapshot:
        features = _features(task.X, U)
        tested = held_out and Fit.of(_features(held_out.X, U) @ V.T, held_out, loss)
        last = LastLayer(features, V) if step in driver.landmarks(marks) else None
        return Snapshot(Fit.of(features @ V.T, task, loss), tested, lengths([U, V]), last)

    def scores(X: Any) -> np.ndarray:
        U, V = objective.layers(path[-1])
        return _features(check_points(X, task.constant), U) @ V.T

    snapshots = [snapshot(t, *objective.layers(w)) for t, w in zip(marks, path, strict=True)]
    return NetworkTrace(marks, network_limit(optimizer), _DEGREE, scores, task, snapshots)
