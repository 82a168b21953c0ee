"""The augmented Lagrangian method, with Newton's method inside.

Each loss is written as a maximum over a dual variable b. A proximal term, b's squared distance from
an *anchor*, rounds off the loss's kinks over some *width* of scores. That leaves a smooth,
piecewise quadratic function of the weights for Newton's method. The anchor then moves to the new b
and the width narrows. Unlike plain smoothing this reaches the exact optimum at a width above
zero, and the number of steps hardly depends on how the features are scaled.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.problem import Limits
from widemargin.solvers.report import Status

MAX_DIRECT = 2000  # the largest system to factorise
_NARROWEST = 1e-7
_MAX_STEPS = 40  # for one width


class Point(NamedTuple):
    weights: np.ndarray  # intercepts included
    scores: np.ndarray
    b: np.ndarray
    combined: np.ndarray  # b @ X, laid out as the weights are


class Loss(Protocol):
    """A primal objective: a penalty on the weights, plus losses on the scores."""

    penalties: np.ndarray  # by weight: the objective has penalty x weight^2 / 2
    linear_terms: np.ndarray | float  # and linear term x weight
    scale: float  # of the scores
    kinked: bool  # as a hinge is, and a squared hinge is not

    def scores(self, weights: np.ndarray) -> np.ndarray: ...

    def combine(self, b: np.ndarray) -> np.ndarray:
        """b @ X, laid out as the weights are."""

    def smooth(self, anchor: np.ndarray, width: float) -> None:
        """Set the proximal term."""

    def respond(self, scores: np.ndarray) -> np.ndarray:
        """The best b for these scores."""

    def distance(self, b: np.ndarray) -> float:
        """Twice the proximal term at b."""

    def newton(self, b: np.ndarray, descent: np.ndarray) -> np.ndarray:
        """The Newton step at response b, given minus the gradient."""

    def along(self, scores: np.ndarray, change: np.ndarray) -> Callable[[float], float]:
        """t -> respond(scores + t change) . change, for t in [0, 1]."""

    def objectives(self, point: Point) -> tuple[float, float]:
        """The true primal at the point's weights, and the true dual at its b."""


class LinearSolution(NamedTuple):
    """The best weights found, their objective, and how far that may be from the optimum."""

    weights: np.ndarray
    primal: float
    gap: float  # as a share of the primal
    steps: int
    status: Status


class GapTracker:
    """Keeps the best weights and the best dual bound so far, and says when to stop."""

    def __init__(self, limits: Limits, pool: ThreadPool, watch: Callable[[float], None]) -> None:
        self._pool, self._watch = pool, watch
        self.restart(limits)

    def restart(self, limits: Limits) -> None:
        """Forget all, for another problem."""
        self.limits = limits
        self._weights, self.primal, self.dual = np.zeros(0), math.inf, 0.0
        self.steps, self._best_at = 0.0, 0.0
        self.status: Status | None = None

    @property
    def gap(self) -> float:
        if not (0 <= self.primal < math.inf and self.dual < math.inf):
            return 1.0  # NaN and overflow prove nothing
        return max(0.0, 1 - self.dual / self.primal) if self.primal else 0.0

    def record(self, weights: np.ndarray, primal: float, dual: float) -> bool:
        """Take note of two objectives. True if it is time to stop."""
        before, fell = self.gap, primal < 0.9999 * self.primal
        if primal < self.primal or not len(self._weights) or math.isnan(self.primal):
            self._weights, self.primal = weights.copy(), primal
        self.dual = max(self.dual, dual)
        self._best_at = self.steps if fell or self.gap < 0.9999 * before else self._best_at
        self._watch(self.gap)
        if self.gap <= self.limits.tol:
            self.status = Status.CONVERGED
        elif self.steps > self._best_at + 200:
            self.status = Status.UNRESOLVED
        return self.must_stop()

    def correct(self, primal: float, dual: float) -> None:
        """Replace the best values by exact ones."""
        self.primal, self.dual = primal, dual
        self.status = Status.CONVERGED if self.gap <= self.limits.tol else None

    def must_stop(self) -> bool:
        self._pool.checkpoint()
        if self.status is None and self.steps >= self.limits.max_steps:
            self.status = Status.OUT_OF_STEPS
        if self.status is None and self.steps and time.perf_counter() > self.limits.deadline:
            self.status = Status.OUT_OF_TIME
        return self.status is not None

    def solution(self) -> LinearSolution:
        status = Status.UNRESOLVED if self.status is None else self.status
        steps = min(math.ceil(self.steps), self.limits.max_steps)
        return LinearSolution(self._weights, self.primal, self.gap, steps, status)


def solve_symmetric(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For a matrix that is positive definite but for rounding, however its rows are scaled."""
    scales = np.maximum(matrix.diagonal(), 1e-300) ** -0.5
    for ridge in (1e-14, 1e-11, 1e-8, 1e-4):
        scaled = matrix * scales * scales[:, None]
        scaled.flat[:: len(scaled) + 1] += ridge
        _, solution, failed = lapack.dposv(scaled.T, right * scales, lower=1, overwrite_a=1)
        if not failed:
            return solution * scales
    return right * scales**2


def conjugate_gradients(
    multiply: Callable[[np.ndarray], np.ndarray], right: np.ndarray, diagonal: np.ndarray
) -> np.ndarray:
    """A rough solution, which is always a direction of descent."""
    from scipy.sparse.linalg import LinearOperator, cg

    # Scaling the system, unlike SciPy's preconditioner, also scales the residual that ends it.
    scales = np.broadcast_to(diagonal**-0.5, right.shape)
    system = LinearOperator(
        (right.size, right.size),
        lambda v: (scales * multiply(scales * v.reshape(right.shape))).ravel(),
        dtype=float,
    )
    return scales * cg(system, (scales * right).ravel(), rtol=0.03, maxiter=300)[0].reshape(
        right.shape
    )


def line_minimum(slope: Callable[[float], float], at_zero: float) -> float:
    """Where on [0, 1] a rising, piecewise linear `slope` is about zero, by the Illinois method."""
    low, high, at_low, at_high, side = 0.0, 1.0, at_zero, slope(1.0), 0
    if at_high <= -1e-6 * at_zero:
        return 1.0
    for turn in range(60):
        t = low + (high - low) * at_low / (at_low - at_high)
        if turn % 4 == 3:  # the minimum may be many orders of magnitude from either end
            t = math.sqrt(max(low, 1e-6 * high) * high)
        value = slope(t)
        if abs(value) <= -0.01 * at_zero:
            return t
        if value > 0:
            high, at_high, at_low, side = t, value, at_low / (2 if side > 0 else 1), 1
        else:
            low, at_low, at_high, side = t, value, at_high / (2 if side < 0 else 1), -1
    return low


def iterate(
    loss: Loss, weights: np.ndarray, b: np.ndarray, width: float
) -> Iterator[tuple[Point, bool]]:
    """Every Newton step's point, without end, and whether it has solved its smoothed problem."""
    scores, combined = loss.scores(weights), loss.combine(b)
    while True:
        loss.smooth(b, width * loss.scale)
        settled, steps, anchor = False, 0, b
        while not settled:
            response = loss.respond(scores)
            combined, b = combined + loss.combine(response - b), response
            linear = loss.penalties * weights + loss.linear_terms
            step = loss.newton(b, combined - linear)
            decrement = float(np.vdot(step, combined - linear))
            settled = (
                not decrement > 0
                or steps >= _MAX_STEPS
                or (steps > 0 and decrement < 0.02 * loss.distance(b))
            )
            yield Point(weights, scores, b, combined), settled
            if settled:
                break
            change, steps = loss.scores(step), steps + 1
            length = _step_length(
                loss,
                scores,
                change,
                float(np.vdot(linear, step)),
                float(np.vdot(step, loss.penalties * step)),
                decrement,
            )
            weights, scores = weights + length * step, scores + length * change
        if steps >= _MAX_STEPS and loss.kinked:  # too sharp for Newton: go back, and approach it
            width, b, combined = width * 1000, anchor, loss.combine(anchor)
        else:
            width = max(_NARROWEST, width * (0.1 if steps <= 2 else 0.25 if steps <= 6 else 0.5))


def _step_length(
    loss: Loss,
    scores: np.ndarray,
    change: np.ndarray,
    linear: float,
    square: float,
    decrement: float,
) -> float:
    loss_slope = loss.along(scores, change)
    return line_minimum(lambda t: linear + t * square - loss_slope(t), -decrement)


def minimise(
    loss: Loss, weights: np.ndarray, b: np.ndarray, width: float, tracker: GapTracker
) -> None:
    """Go on until the tracker accepts objectives that are computed afresh.

    The running scores and b @ X drift, and the best of many drifting values flatters.
    """

    def afresh(weights: np.ndarray, b: np.ndarray) -> Point:
        return Point(weights, loss.scores(weights), b, loss.combine(b))

    tol, earlier, best = tracker.limits.tol, tracker.dual, b
    for point, _ in iterate(loss, weights, b, width):
        primal, dual = loss.objectives(point)
        if primal - dual <= max(tol, 1e-6) * primal:
            fresh = afresh(point.weights, point.b)
            primal, dual = loss.objectives(fresh)
            point.scores[...], point.combined[...] = fresh.scores, fresh.combined
        best = point.b if dual > tracker.dual else best
        tracker.record(point.weights, primal, dual)
        if (
            tracker.status is Status.CONVERGED
            and not tracker.primal == primal <= dual + tol * primal
        ):
            primal, dual = loss.objectives(afresh(tracker.solution().weights, best))
            tracker.correct(primal, max(dual, earlier))
        if tracker.must_stop():
            return
        tracker.steps += 1
