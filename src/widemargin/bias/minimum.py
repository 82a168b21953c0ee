"""Where there is no widest margin to reach: the least loss, and the rows that overlap."""

import math
import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import Bounds, minimize
from sklearn.exceptions import ConvergenceWarning

from widemargin.bias import programs
from widemargin.bias.driver import MeanLoss
from widemargin.bias.limits import Penalty
from widemargin.bias.losses import LOSSES, log_mean_loss
from widemargin.bias.task import Points

_INSIDE = 1 - 1e-7  # of the radius, at which a barrier is infinite
_FLAT = 1e-4  # the most slope of the log objective, per unit of score, that passes for a minimum
_SEARCH = {"maxcor": 50, "maxiter": 5000, "ftol": 1e-15, "gtol": 1e-9}
_STARTS = 5  # in a wide box the log loss has near corners, at which L-BFGS-B stalls
_MAX_ENTRIES = 5 * 10**6  # of the linear programme that finds the overlap


class Minimum(NamedTuple):
    """If the loss has a floor that no weights reach, these weights are just above it."""

    weights: np.ndarray
    loss: float  # without the penalty


class LossSolver:
    """The minima of one task, each solved once."""

    def __init__(self, task: Points) -> None:
        self.task = task
        self._known: dict[tuple[str, Penalty], Minimum] = {}

    def minimum(self, loss: str, penalty: Penalty | None = None) -> Minimum:
        key = loss, penalty or Penalty()
        if key not in self._known:
            self._known[key] = self._solve(*key)
        return self._known[key]

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Each feature's root mean square. The solvers work in these units."""
        sizes = np.sqrt((self.task.X**2).mean(axis=0))
        return np.tile(np.where(sizes > 0, sizes, 1), self.task.outputs)

    def _solve(self, loss: str, penalty: Penalty) -> Minimum:
        """L-BFGS-B on the log of the objective, which can itself be too small for float64."""
        task, sizes, mean = self.task, self._sizes, MeanLoss.of(self.task, LOSSES[loss])

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            weights = scaled / sizes
            value = float(log_mean_loss(task.log_odds(weights), loss))
            g, scale, _ = mean.descent(weights, mean.everything)
            extra, slope = penalty.of(weights)
            if extra > 0:
                value = np.logaddexp(value, math.log(extra))
                slope = slope * math.exp(-value)
            return value, (slope - g * math.exp(scale - value)) / sizes

        edge = (_INSIDE if penalty.strength else 1) * penalty.radius * sizes
        settings = {"jac": True, "bounds": Bounds(-edge, edge), "options": _SEARCH}
        x = np.zeros(len(sizes))
        for _ in range(_STARTS):
            found = minimize(objective, x, method="L-BFGS-B", **settings)
            x = found.x
            if np.abs(x - np.clip(x - found.jac, -edge, edge)).max() <= _FLAT:
                break
        else:
            message = "The least loss was not reached. Scale the features, or decay weights more."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        weights = (x / sizes).reshape(task.shape)
        return Minimum(weights, math.exp(log_mean_loss(task.log_odds(weights), loss)))

    @cached_property
    def separable(self) -> np.ndarray | None:
        """By example and rival, whether some weights raise that margin and lower none.

        The rest are the *overlap*. None if the task is too large to tell.
        """
        task = self.task
        constraints = np.flatnonzero(np.isfinite(task.margins(np.zeros(task.shape))))
        if task.X.size * max(2 * (task.outputs - 1), 1) > _MAX_ENTRIES:
            return None
        Z = sp.csr_array(task.rows(constraints)) @ sp.diags_array(1 / self._sizes)
        return programs.separable_rows(Z).reshape(len(task.labels), -1)

    def describe(self, loss: str) -> str:
        """What becomes of the theory, on data that is not separable."""
        least, free = self.minimum(loss).loss, self.separable
        text = "No linear model separates these classes, so there is no widest margin. "
        same = "Without weight decay, every optimiser that converges ends with the same predictions"
        if free is None:
            return f"{text}The loss cannot fall below {least:.7g}. {same} where classes overlap."
        if not free.any():
            return (
                f"{text}Instead the loss has a minimum, {least:.7g}, and the weights stop growing. "
                f"{same} for these rows: only the speed differs."
            )
        rows = np.count_nonzero(free.all(axis=1))
        part = f"{rows:,} of the {len(free):,} rows" if rows else "some pairs of classes"
        return (
            f"{text}But {part} can be separated. So the loss only nears its floor, {least:.7g}, "
            f"and the weights still grow without end. {same} where the classes overlap, and has a "
            "bias of its own only on the rest."
        )
