"""Crammer and Singer's joint multiclass loss: cost x the worst class's margin error.

A row's dual variables, one for each class, sum to zero. That of its own class is at most the
cost, and the others at most zero. The weights have a row for each class, ending in its intercept.
"""

from collections.abc import Callable

import numpy as np

from widemargin.kernels.design import Design, row_add, row_dot
from widemargin.kernels.panels import DenseRows, SparseRows
from widemargin.runtime.jit import compiled, helper
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.linear.descent import epochs_before_newton, shuffle
from widemargin.solvers.linear.lagrangian import (
    MAX_DIRECT,
    GapTracker,
    Point,
    conjugate_gradients,
    minimise,
    solve_symmetric,
)


@helper
def _project(point: np.ndarray, label: int, cost: float) -> None:
    """Move to the nearest feasible point: lower all by one level, and cap (Michelot, 1986)."""
    point[label] -= cost
    level, count = np.inf, 0
    while True:
        total, below = cost, 0
        for m in range(len(point)):
            if point[m] < level:
                total, below = total + point[m], below + 1
        if below == 0 or 0 < count <= below:
            break
        level, count = total / below, below
    others = 0.0
    for m in range(len(point)):
        point[m] = point[m] - level if point[m] < level else 0.0
        others += 0.0 if m == label else point[m]
    point[label] = cost if point[label] == 0.0 and others else -others


@compiled
def _respond(
    anchor: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    width: float,
    b: np.ndarray,
) -> None:
    for i in range(len(b)):
        for m in range(b.shape[1]):
            short = (m == labels[i]) - scores[i, m] - (1.0 - scores[i, labels[i]])
            b[i, m] = anchor[i, m] + costs[i] / width * short
        _project(b[i], labels[i], costs[i])


@compiled
def _epoch(
    source: DenseRows | SparseRows,
    rows: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    curvatures: np.ndarray,
    order: np.ndarray,
    live: np.ndarray,
    b: np.ndarray,
    weights: np.ndarray,
    reach: float,
    new: np.ndarray,
    seed: int,
) -> float:
    """Update the `live` variables of each row in `order` together; return the squared change."""
    shuffle(order, seed)
    last, change = weights.shape[1] - 1, 0.0
    for i in order:
        row = np.uintp(rows[i])
        for m in range(len(new)):
            new[m] = np.inf
            if live[i, m]:
                score = row_dot((source, row, weights[m])) + weights[m, last]
                new[m] = b[i, m] + ((m == labels[i]) - score) / curvatures[i]
        _project(new, labels[i], costs[i])
        for m in range(len(new)):
            if new[m] != b[i, m]:
                row_add((source, row, new[m] - b[i, m], weights[m]))
                weights[m, last] += reach * (new[m] - b[i, m])
                change += curvatures[i] * (new[m] - b[i, m]) ** 2
                b[i, m] = new[m]
    return change


class JointLoss:
    """See `Loss`. `reach` is the square of the constant feature, or 0 for no intercept."""

    kinked, scale = True, 1.0
    linear_terms: np.ndarray | float = 0.0

    def __init__(
        self,
        design: Design,
        rows: np.ndarray,
        labels: np.ndarray,
        costs: np.ndarray,
        classes: int,
        reach: float,
        pool: ThreadPool,
    ) -> None:
        self._design, self._rows, self._labels, self._costs = design, rows, labels, costs
        self._pool, self._reach, self._X = pool, reach, design.matrix(rows)
        self._own = labels[:, None] == np.arange(classes)
        self.penalties = np.append(np.ones(design.width), 1 / (reach or 1.0))

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self._X @ weights[:, :-1].T + weights[:, -1])

    def combine(self, b: np.ndarray) -> np.ndarray:
        return np.column_stack([b.T @ self._X, b.sum(axis=0) * (self._reach > 0)])

    def smooth(self, anchor: np.ndarray, width: float) -> None:
        self._anchor, self._width = anchor, width

    def respond(self, scores: np.ndarray) -> np.ndarray:
        b = np.empty_like(scores)
        _respond(self._anchor, scores, self._labels, self._costs, self._width, b)
        return b

    def distance(self, b: np.ndarray) -> float:
        return self._width * float(((b - self._anchor) ** 2).sum(axis=1) @ (1 / self._costs))

    def along(self, scores: np.ndarray, change: np.ndarray) -> Callable[[float], float]:
        # Rows whose b is zero at both ends of the step are zero all along it.
        some = self.respond(scores).any(axis=1) | self.respond(scores + change).any(axis=1)
        anchor, labels, costs = self._anchor[some], self._labels[some], self._costs[some]
        scores, change, b = scores[some], change[some], np.empty_like(anchor)

        def slope(t: float) -> float:
            _respond(anchor, scores + t * change, labels, costs, self._width, b)
            return float(np.vdot(b, change))

        return slope

    def _errors(self, scores: np.ndarray) -> np.ndarray:
        return scores + ~self._own - scores[self._own][:, None]

    def objectives(self, point: Point) -> tuple[float, float]:
        primal = self._costs @ self._errors(point.scores).max(axis=1)
        primal += np.vdot(point.weights, self.penalties * point.weights) / 2
        return primal, point.b[self._own].sum() - np.vdot(
            point.combined, point.combined / self.penalties
        ) / 2

    def newton(self, b: np.ndarray, descent: np.ndarray) -> np.ndarray:
        """A row's free variables move together, less their mean."""
        free = b < self._own * self._costs[:, None]
        some = np.flatnonzero(free.sum(axis=1) > 1)
        free, slope, (k, size) = free[some], self._costs[some] / self._width, descent.shape
        shares, constant = free / free.sum(axis=1, keepdims=True), float(self._reach > 0)
        if k * size <= MAX_DIRECT:
            hessian = np.zeros((k, size, k, size))
            for m, n in zip(*np.nonzero(np.triu(shares.T @ shares, 1)), strict=True):
                both = free[:, m] & free[:, n]
                rows, weights = self._rows[some[both]], (slope * shares[:, m])[both]
                block = np.empty((size, size))
                block[:-1, :-1] = self._design.moments(rows, weights, self._pool)
                block[-1, :-1] = block[:-1, -1] = constant * self._design.combine(
                    rows, weights, self._pool
                )
                block[-1, -1] = constant * weights.sum()
                hessian[m, :, m] += block
                hessian[n, :, n] += block
                hessian[m, :, n] = hessian[n, :, m] = -block
            system = hessian.reshape(k * size, -1)
            system.flat[:: k * size + 1] += np.tile(self.penalties, k)
            return solve_symmetric(system, descent.ravel()).reshape(k, size)
        X = self._X[some]

        def multiply(v: np.ndarray) -> np.ndarray:
            self._pool.checkpoint()
            z = X @ v[:, :-1].T + v[:, -1]
            moved = slope[:, None] * free * (z - (shares * z).sum(axis=1, keepdims=True))
            return self.penalties * v + np.column_stack([moved.T @ X, constant * moved.sum(axis=0)])

        squares = np.append(self._design.squares(self._rows[some], slope), constant * slope.sum())
        return conjugate_gradients(multiply, descent, self.penalties + 0.01 * squares / k)

    def solve(self, tracker: GapTracker) -> None:
        """Coordinate descent, a row at a time, for as long as it is the better bet; then Newton."""
        (n, k), design = self._own.shape, self._design
        weights, b, seed = np.zeros((k, design.width + 1)), np.zeros((n, k)), 0
        epochs = min(
            epochs_before_newton(design, n * k, k * design.width, True),
            tracker.limits.max_steps / 2,
        )
        curvatures = np.maximum(design.norms[self._rows] + self._reach, 1e-100)
        live = np.ones((n, k), bool)
        fixed = (design.source, self._rows, self._labels, self._costs, curvatures)
        while tracker.steps < epochs:
            order, began, first = np.flatnonzero(live.sum(axis=1) > 1), tracker.steps, 0.0
            share = max(np.count_nonzero(live[order]) / live.size, 0.02)
            while tracker.steps < began + 1 + began / 4 and not tracker.must_stop():
                seed, tracker.steps = seed + 1, tracker.steps + share
                change = _epoch(*fixed, order, live, b, weights, self._reach, np.empty(k), seed)
                first = first or change
                if change <= 1e-3 * first:
                    break
            scores = self.scores(weights)
            if tracker.record(
                weights, *self.objectives(Point(weights, scores, b, weights * self.penalties))
            ):
                return
            errors, slack = self._errors(scores), max(0.003, tracker.gap**0.5 / 3)
            live = (b != 0) | self._own | (errors > errors.max(axis=1, keepdims=True) - slack)
        if tracker.gap > 0.5:
            weights, b = 0 * weights, 0 * b
        minimise(self, weights, b, min(1.0, 2 * tracker.gap**0.5), tracker)
