"""The augmented Lagrangian method, with Newton's method inside.

Each loss is written as a maximum over a dual variable b. Charging b for its distance from an
*anchor* rounds off the loss's kinks over some *width* of scores, which leaves a smooth, piecewise
quadratic function of the weights for Newton's method. The anchor then moves to the new b and the
width narrows. Unlike plain smoothing this reaches the exact optimum at a width above zero, and
the number of steps hardly depends on how the features are scaled.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.team import Team
from widemargin.solvers.problem import Limits, Status

MAX_DIRECT = 2000  # the largest system to factorise
_NARROWEST = 1e-7
_MAX_STEPS = 40  # for one width


class Point(NamedTuple):
    weights: np.ndarray  # intercepts included
    scores: np.ndarray
    b: np.ndarray
    pulled: np.ndarray  # b @ X, laid out as the weights are


class Loss(Protocol):
    penalties: np.ndarray  # by weight: the objective has penalty x weight^2 / 2
    pressures: np.ndarray | float  # and pressure x weight
    scale: float  # of the scores
    kinked: bool

    def scores(self, weights: np.ndarray) -> np.ndarray: ...

    def pull(self, b: np.ndarray) -> np.ndarray: ...

    def smooth(self, anchor: np.ndarray, width: float) -> None: ...

    def respond(self, scores: np.ndarray) -> np.ndarray:
        """The best b for these scores."""

    def distance(self, b: np.ndarray) -> float:
        """Twice what this b is charged."""

    def newton(self, b: np.ndarray, descent: np.ndarray) -> np.ndarray: ...

    def along(self, scores: np.ndarray, change: np.ndarray) -> Callable[[float], float]:
        """t -> respond(scores + t change) . change, for t in [0, 1]."""

    def objectives(self, point: Point) -> tuple[float, float]:
        """The true primal at the point's weights, and the true dual at its b."""


class Outcome(NamedTuple):
    weights: np.ndarray
    primal: float
    gap: float  # as a share of the primal
    steps: int
    status: Status


class Referee:
    """Keeps the best weights and the best dual bound so far, and says when to stop."""

    def __init__(self, limits: Limits, team: Team, watch: Callable[[float], None]) -> None:
        self._team, self._watch = team, watch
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

    def judge(self, weights: np.ndarray, primal: float, dual: float) -> bool:
        """True if it is time to stop."""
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
        self._team.checkpoint()
        if self.status is None and self.steps >= self.limits.max_steps:
            self.status = Status.OUT_OF_STEPS
        if self.status is None and self.steps and time.perf_counter() > self.limits.deadline:
            self.status = Status.OUT_OF_TIME
        return self.status is not None

    def outcome(self) -> Outcome:
        status = Status.UNRESOLVED if self.status is None else self.status
        steps = min(math.ceil(self.steps), self.limits.max_steps)
        return Outcome(self._weights, self.primal, self.gap, steps, status)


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
    solution, residual = np.zeros_like(right), right.copy()
    direction = residual / diagonal
    first = size = np.vdot(residual, direction)
    for _ in range(300):
        if not size > 1e-3 * first:
            break
        image = multiply(direction)
        length = size / np.vdot(direction, image)
        solution += length * direction
        residual -= length * image
        eased = residual / diagonal
        size, previous = np.vdot(residual, eased), size
        direction = eased + size / previous * direction
    return solution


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
    scores, pulled = loss.scores(weights), loss.pull(b)
    while True:
        loss.smooth(b, width * loss.scale)
        settled, steps, anchor = False, 0, b
        while not settled:
            response = loss.respond(scores)
            pulled, b = pulled + loss.pull(response - b), response
            linear = loss.penalties * weights + loss.pressures
            step = loss.newton(b, pulled - linear)
            decrement = float(np.vdot(step, pulled - linear))
            settled = (
                not decrement > 0
                or steps >= _MAX_STEPS
                or (steps > 0 and decrement < 0.02 * loss.distance(b))
            )
            yield Point(weights, scores, b, pulled), settled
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
            width, b, pulled = width * 1000, anchor, loss.pull(anchor)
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
    pull = loss.along(scores, change)
    return line_minimum(lambda t: linear + t * square - pull(t), -decrement)


def minimise(
    loss: Loss, weights: np.ndarray, b: np.ndarray, width: float, referee: Referee
) -> None:
    """Go on until the referee is satisfied by objectives that are computed afresh.

    The running scores and b @ X drift, and the best of many drifting values flatters.
    """

    def afresh(weights: np.ndarray, b: np.ndarray) -> Point:
        return Point(weights, loss.scores(weights), b, loss.pull(b))

    tol, earlier, best = referee.limits.tol, referee.dual, b
    for point, _ in iterate(loss, weights, b, width):
        primal, dual = loss.objectives(point)
        if primal - dual <= max(tol, 1e-6) * primal:
            fresh = afresh(point.weights, point.b)
            primal, dual = loss.objectives(fresh)
            point.scores[...], point.pulled[...] = fresh.scores, fresh.pulled
        best = point.b if dual > referee.dual else best
        referee.judge(point.weights, primal, dual)
        if (
            referee.status is Status.CONVERGED
            and not referee.primal == primal <= dual + tol * primal
        ):
            primal, dual = loss.objectives(afresh(referee.outcome().weights, best))
            referee.correct(primal, max(dual, earlier))
        if referee.must_stop():
            return
        referee.steps += 1
