"""Running an optimiser: the loop of updates, and the integration of gradient flow."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.integrate import solve_ivp

from widemargin.bias import kernels
from widemargin.bias.kernels import FIRST, SECOND, G, W
from widemargin.bias.norms import L2, Norm
from widemargin.bias.optimizers import GradientFlow, Optimizer
from widemargin.bias.task import Points, longest_row
from widemargin.kernels.gram import Matrix
from widemargin.runtime.simd import LANES

MAX_STEPS = 10**10
MAX_TIME = 1e300
MAX_FLOW_WEIGHTS = 3000  # the flow is stiff, so its solver factorises a matrix of this side
POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(301)])
_COMPILED_BELOW = 100_000  # products a step; beyond it BLAS repays the return to Python
_WORK_PER_CALL = 2e7  # about 20 ms, so that Ctrl-C is prompt
_MULTIPLES = np.array([1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8])

Watch = Callable[[float], object]


def recorded_steps(steps: Any, continuous: bool = False) -> np.ndarray:
    """Log-spaced steps to record: ten a decade to 1e10, then every power of ten, and the last."""
    most = MAX_TIME if continuous else MAX_STEPS
    if isinstance(steps, bool) or not isinstance(steps, Real) or not 1 <= steps <= most:  # type: ignore[operator]
        advice = "" if continuous else " Gradient flow reaches longer horizons."
        raise ValueError(f"steps must be a number from 1 to {most:g}; got {steps!r}.{advice}")
    if not continuous and steps % 1:
        raise ValueError(f"steps must be a whole number; got {steps!r}.")
    early = np.outer(10 ** np.arange(10), _MULTIPLES).round()
    marks = np.union1d(early, POWERS_OF_TEN)
    marks = np.append(marks[marks < float(steps)], float(steps))
    return marks if continuous else marks.astype(np.int64)


def landmarks(steps: np.ndarray) -> np.ndarray:
    """A few of the recorded steps, to show: powers of ten, and the last."""
    exponents = range(11) if steps[-1] <= 1e10 else [0, 1, 2, 3, 5, 10, 20, 50, 100, 200]
    return np.union1d(steps[np.isin(steps, POWERS_OF_TEN[list(exponents)])], steps[-1:])


class MeanLoss:
    """A mean loss of the scores X W'. `y` holds signs, classes or targets."""

    linear = True
    caution = 1.0  # scales the default step size

    def __init__(self, X: Matrix, y: np.ndarray, outputs: int, loss: int) -> None:
        self.X, self.y, self.outputs, self.loss = X, np.array(y, np.float64), outputs, loss
        self.everything, self.shape = np.arange(len(y)), (outputs, X.shape[1])
        self.scores = np.zeros(len(y) * outputs + LANES[np.float64])

    @classmethod
    def of(cls, task: Points, loss: int) -> Self:
        return cls(task.X, task.signs, task.outputs, loss)

    def radius(self, norm: Norm) -> float:
        """A bound on the dual norm of every constraint row z: that of its code times that of x."""
        dual = L2 if norm.singular else norm.dual
        return longest_row(self.X, dual.p) * dual.of(np.ones(min(self.outputs, 2)))

    def coefficients(self, rows: np.ndarray) -> np.ndarray:
        return self.scores[: len(rows) * self.outputs].reshape(len(rows), -1)

    def descent(self, weights: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The negative gradient exp(scale) x g on these rows: g, scale, and their total weight."""
        X = self.X if rows is self.everything else self.X[rows]
        return self._through(X, weights, rows)

    def _through(
        self, X: Matrix, weights: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, float, float]:
        """The same for a linear layer whose inputs on these rows are X."""
        scores = self.coefficients(rows)
        scores[...] = X @ weights.reshape(self.outputs, -1).T
        self.scores[scores.size : scores.size + LANES[np.float64]] = 0.0
        scale, total = kernels.derivatives(self.scores, self.y, rows, self.loss, self.outputs)
        return (scores.T @ X).ravel(), scale - math.log(len(rows)), total


class _MiniBatches:
    """Batches cut from one shuffle of the rows after another."""

    def __init__(self, rows: int, size: int, seed: int) -> None:
        self._rows, self._size, self._random = np.arange(rows), size, np.random.default_rng(seed)
        self._waiting = self._rows[:0]

    def take(self, count: int) -> np.ndarray:
        wanted = count * self._size
        if (epochs := -((len(self._waiting) - wanted) // len(self._rows))) > 0:
            fresh = self._random.permuted(np.tile(self._rows, (epochs, 1)), axis=1)
            self._waiting = np.concatenate([self._waiting, fresh.ravel()])
        taken, self._waiting = np.split(self._waiting, [wanted])
        return taken.reshape(count, self._size)


def descend(
    objective: MeanLoss, optimizer: Optimizer, start: np.ndarray, marks: np.ndarray, watch: Watch
) -> np.ndarray:
    """The flattened weights after each of `marks` updates."""
    X, n, (k, d) = objective.X, len(objective.y), objective.shape
    rule = optimizer.rule(objective.radius, objective.loss, objective.caution)
    rule = rule._replace(by_class=objective.linear)
    state = np.zeros((4, k * d + 1))
    weights, R = state[W, :-1], np.empty(k * (k + 1))
    weights[:], state[[FIRST, SECOND], -1] = start.ravel(), -np.inf
    if rule.kind == kernels.MIRROR:
        state[SECOND, :-1] = np.sign(weights) * np.abs(weights) ** (rule.p - 1)
    size = min(optimizer.batch_size or n, n)
    shuffles = _MiniBatches(n, size, optimizer.seed) if size < n else None
    compiled = objective.linear and size * k * d < _COMPILED_BELOW and not sp.issparse(X)
    work = k * (size * (d + 10) + d * (30 * k if rule.kind == kernels.SINGULAR else 20))
    done, path = 0, np.empty((len(marks), k * d))
    for record, mark in enumerate(marks.tolist()):
        while done < mark:
            count = min(mark - done, max(1, int(_WORK_PER_CALL / work)))
            batches = shuffles.take(count) if shuffles else objective.everything[None]
            if compiled:
                data = X.reshape(-1), objective.y, objective.loss, batches, objective.scores
                kernels.advance(rule, state, R, k, *data, done, count)
            else:
                with np.errstate(all="ignore"):  # the check below reports it
                    for step in range(count):
                        rows = batches[step] if shuffles else objective.everything
                        state[G, :-1], scale, total = objective.descent(weights, rows)
                        kernels.update(rule, state, R, k, scale, total, done + step + 1.0)
            done += count
            if not np.abs(weights).max() < 1e200:
                raise ValueError(
                    f"{optimizer!r} diverged within {done:,} steps. Lower lr, which is {rule.lr:g}."
                )
            watch(done / marks[-1])
        path[record] = weights
    return path


def _hessian(task: Points, c: np.ndarray, saturation: float) -> np.ndarray:
    """The loss's Hessian, on the scale of the derivatives c, with a block for each pair of outputs.

    In an example's scores it is the Hessian of the exponential loss, minus saturation x cc'.
    """
    k, d = task.outputs, task.X.shape[1]
    hessian, negligible = np.zeros((k, d, k, d)), 1e-12 * np.abs(c).max()
    for a, b in zip(*np.triu_indices(k), strict=True):
        crossed = (task.labels == a) * c[:, b] + (task.labels == b) * c[:, a]
        curvature = (np.abs(c[:, a]) if a == b else crossed) - saturation * c[:, a] * c[:, b]
        live = np.flatnonzero(np.abs(curvature) > negligible)
        rows = task.X[live]
        block = rows.T @ (rows * curvature[live, None])
        hessian[a, :, b] = hessian[b, :, a] = block.toarray() if sp.issparse(block) else block
    return hessian.reshape(k * d, -1)


def flow(
    task: Points,
    loss: int,
    method: GradientFlow,
    start: np.ndarray,
    marks: np.ndarray,
    watch: Watch,
) -> np.ndarray:
    """The flattened weights at each of these times.

    In the time s = ln(1 + lr t R^2), where R is the longest z, the weights move at a steady rate.
    """
    if start.size > MAX_FLOW_WEIGHTS:
        raise ValueError(
            f"Gradient flow takes at most {MAX_FLOW_WEIGHTS:,} weights, and there are "
            f"{start.size:,}. Use NormalizedGradientDescent, which has the same limit."
        )
    objective, n = MeanLoss.of(task, loss), len(task.labels)
    radius = objective.radius(L2)
    log_unit = 2 * math.log(radius)
    times = np.logaddexp(0, np.log(marks) + math.log(method.lr) + log_unit)

    def speed(s: float, scale: float) -> float:
        return math.exp(min(s + scale, 200.0) - log_unit)  # a trial step may overshoot

    def velocity(s: float, weights: np.ndarray) -> np.ndarray:
        watch(min(s / times[-1], 1.0))
        g, scale, _ = objective.descent(weights, objective.everything)
        return speed(s, scale) * g

    def jacobian(s: float, weights: np.ndarray) -> np.ndarray:
        _, scale, _ = objective.descent(weights, objective.everything)
        c = objective.coefficients(objective.everything)
        saturation = n * math.exp(scale) if loss == kernels.LOGISTIC else 0.0
        return -speed(s, scale) * _hessian(task, c, saturation)

    ends, places = np.unique(times, return_inverse=True)
    settings = {"t_eval": ends, "jac": jacobian, "rtol": 1e-9, "atol": 1e-12 / radius}
    path = solve_ivp(velocity, (0, ends[-1]), start.ravel(), "LSODA", **settings)
    if not path.success:
        raise ValueError("Gradient flow is beyond float64 on this data. Scale the features.")
    return path.y.T[places]
