"""Losses whose dual variables each lie in an interval: hinges and tubes, plain or squared.

Variable i adds  max over low <= b <= high of  b (target - score) - curvature b^2 / 2  to the
primal, where its score is x.w plus its group's intercept.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.kernels.design import Design, row_add
from widemargin.kernels.panels import DenseRows, SparseRows
from widemargin.runtime import costs
from widemargin.runtime.jit import compiled, reduction
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.block import UNBOUNDED
from widemargin.solvers.linear.lagrangian import (
    MAX_DIRECT,
    Point,
    conjugate_gradients,
    solve_symmetric,
)


class Variables(NamedTuple):
    """By variable. Either every curvature is zero and the bounds are finite, or none is."""

    rows: np.ndarray
    target: np.ndarray
    low: np.ndarray
    high: np.ndarray
    curvature: np.ndarray


class _Smoothed(NamedTuple):
    """The best response to a score: b = clip((centre - score) x slope, low, high)"""

    centre: np.ndarray
    slope: np.ndarray
    low: np.ndarray
    high: np.ndarray


@compiled
def _respond(form: _Smoothed, scores: np.ndarray, b: np.ndarray) -> None:
    for i in range(len(b)):
        value = (form.centre[i] - scores[i]) * form.slope[i]
        value = value if value > form.low[i] else form.low[i]
        b[i] = value if value < form.high[i] else form.high[i]


@reduction
def _split(
    form: _Smoothed, scores: np.ndarray, change: np.ndarray, crosses: np.ndarray
) -> tuple[float, float]:
    """Mark the variables that meet a bound along the step. The rest sum to a line in t."""
    at_zero = rise = 0.0
    for i in range(len(scores)):
        first = (form.centre[i] - scores[i]) * form.slope[i]
        last, low, high = first - change[i] * form.slope[i], form.low[i], form.high[i]
        crossing = ((first <= low) != (last <= low)) | ((first >= high) != (last >= high))
        b = low if first <= low else high if first >= high else first
        at_zero += 0.0 if crossing else b * change[i]
        rise += 0.0 if crossing | (b != first) else (last - first) * change[i]
        crosses[i] = crossing
    return at_zero, rise


@reduction
def _slope_along(form: _Smoothed, scores: np.ndarray, change: np.ndarray, t: float) -> float:
    total = 0.0
    for i in range(len(scores)):
        b = (form.centre[i] - scores[i] - t * change[i]) * form.slope[i]
        b = b if b > form.low[i] else form.low[i]
        total += (b if b < form.high[i] else form.high[i]) * change[i]
    return total


@reduction
def _losses(
    variables: Variables, scores: np.ndarray, b: np.ndarray, kinked: bool
) -> tuple[float, float]:
    primal = dual = 0.0
    for i in range(len(b)):
        short, curvature = variables.target[i] - scores[i], variables.curvature[i]
        best = short * UNBOUNDED if kinked else short / curvature
        best = best if best > variables.low[i] else variables.low[i]
        best = best if best < variables.high[i] else variables.high[i]
        primal += best * (short - curvature * best / 2)
        dual += b[i] * (variables.target[i] - curvature * b[i] / 2)
    return primal, dual


@compiled
def _add_outer_products(
    source: DenseRows | SparseRows,
    rows: np.ndarray,
    groups: np.ndarray,
    slope: np.ndarray,
    which: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    """out += slope x x' for some variables, where x is the row and then its groups."""
    width = len(x) - len(groups)
    for i in which:
        for k in range(width):
            x[k] = 0.0
        row_add((source, np.uintp(rows[i]), 1.0, x))
        for k in range(len(groups)):
            x[width + k] = groups[k, i]
        for j in range(len(x)):
            line, factor = out[j], slope[i] * x[j]
            for k in range(len(x)):
                line[k] += factor * x[k]


class BoxLoss:
    """See `Loss`. The weights are w, then an intercept for each row of `groups`.

    `groups` is 0 or 1 by variable. An intercept with no penalty holds its group's b at its sum.
    """

    linear_terms: np.ndarray | float

    def __init__(
        self,
        design: Design,
        variables: Variables,
        groups: np.ndarray,
        intercept_penalty: float,
        sums: np.ndarray | float,
        pool: ThreadPool,
    ) -> None:
        self.design, self.variables, self._groups, self.pool = design, variables, groups, pool
        self.penalties = np.append(np.ones(design.width), np.full(len(groups), intercept_penalty))
        self.linear_terms = np.append(np.zeros(design.width), np.full(len(groups), sums))
        self.kinked = not variables.curvature[0]
        self.scale = float(np.abs(variables.target).mean()) or 1.0
        self._known: tuple[np.ndarray, np.ndarray] | None = None  # free variables, their moments

    def scores(self, weights: np.ndarray) -> np.ndarray:
        scores = self.design.times(self.variables.rows, weights[: self.design.width], self.pool)
        for intercept, members in zip(weights[self.design.width :], self._groups, strict=True):
            scores += intercept if len(self._groups) == 1 else intercept * members
        return scores

    def combine(self, b: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [self.design.combine(self.variables.rows, b, self.pool), self._groups @ b]
        )

    def sample(self, stride: int) -> "BoxLoss":
        """A squared loss on some of the variables, weighted to stand for all."""
        part = Variables(*(np.ascontiguousarray(field[::stride]) for field in self.variables))
        part = part._replace(curvature=part.curvature / stride)
        groups = self._groups[:, ::stride].copy()
        return BoxLoss(self.design, part, groups, float(self.penalties[-1]), 0.0, self.pool)

    def smooth(self, anchor: np.ndarray, width: float) -> None:
        _, target, low, high, curvature = self.variables
        self._anchor, self._proximal = anchor, width / (high - low) if self.kinked else 0.0
        self._form = _Smoothed(
            target + self._proximal * anchor, 1 / (curvature + self._proximal), low, high
        )
        self._known = None if self.kinked else self._known

    def respond(self, scores: np.ndarray) -> np.ndarray:
        b = np.empty(len(scores))
        _respond(self._form, scores, b)
        return b

    def distance(self, b: np.ndarray) -> float:
        if not self.kinked:
            return 0.0
        moved = b - self._anchor
        return float(moved @ (moved * self._proximal))

    def violation(self, b: np.ndarray) -> float:
        """A bound on the KKT violation of a response, if its weights are b @ X."""
        return 2 * float(np.abs((b - self._anchor) * self._proximal).max())

    def consistent(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """b and the weights after a last Newton step in b itself, so that one gives the other."""
        b, weights = point.b, point.weights
        slope = np.where((b > self.variables.low) & (b < self.variables.high), self._form.slope, 0)
        for _ in range(3):  # the later ones correct the rounding of the first
            step = self.newton(
                point.b, self.combine(b) - self.penalties * weights - self.linear_terms
            )
            b, weights = b - slope * self.scores(step), weights + step
        return b, weights

    def along(self, scores: np.ndarray, change: np.ndarray) -> Callable[[float], float]:
        crosses = np.empty(len(scores), bool)
        at_zero, rise = _split(self._form, scores, change, crosses)
        few = np.flatnonzero(crosses)
        form = _Smoothed(*(part[few] for part in self._form))
        scores = scores[few]
        change = change[few]
        return lambda t: at_zero + t * rise + _slope_along(form, scores, change, t)

    def objectives(self, point: Point) -> tuple[float, float]:
        primal, dual = _losses(self.variables, point.scores, point.b, self.kinked)
        primal += point.weights @ (self.penalties * point.weights) / 2
        return primal, dual - point.combined @ (point.combined / self.penalties) / 2

    def _moments(self, which: np.ndarray) -> np.ndarray:
        size, rows, slope = len(self.penalties), self.variables.rows, self._form.slope
        moments = np.zeros((size, size))
        if len(which) * costs.outer_product(size) < costs.MOMENTS_CALL:
            source, x = self.design.source, np.empty(size)
            _add_outer_products(source, rows, self._groups, slope, which, x, moments)
            return moments
        d, rows, slope = self.design.width, rows[which], slope[which]
        moments[:d, :d] = self.design.moments(rows, slope, self.pool)
        for k, members in enumerate(self._groups[:, which] * slope, d):
            moments[k, :d] = moments[:d, k] = self.design.combine(rows, members, self.pool)
            moments[k, k] = members.sum()
        return moments

    def _hessian(self, free: np.ndarray) -> np.ndarray:
        """Updated by the variables that entered or left, when those are few."""
        rows = np.count_nonzero(free) - costs.MOMENTS_CALL / self.design.seconds_per_moment
        if self._known is not None and 2 * np.count_nonzero(free != self._known[0]) < rows:
            before, moments = self._known
            moments += self._moments(np.flatnonzero(free & ~before))
            moments -= self._moments(np.flatnonzero(before & ~free))
        else:
            moments = self._moments(np.flatnonzero(free))
        self._known = free, moments
        hessian = moments.copy()
        hessian.flat[:: len(hessian) + 1] = np.abs(moments.diagonal()) + self._firm_penalties()
        return hessian

    def _firm_penalties(self) -> np.ndarray:
        """With no free variable, nothing else would limit a free intercept's step."""
        return np.where(self.penalties > 0, self.penalties, 1e-6 * self._form.slope[0])

    def newton(self, b: np.ndarray, descent: np.ndarray) -> np.ndarray:
        design, d = self.design, self.design.width
        free = (b > self.variables.low) & (b < self.variables.high)
        count = np.count_nonzero(free)
        by_rows = count <= min(MAX_DIRECT, d // 2) and d > 100 and self.penalties[-1] > 0
        if d <= MAX_DIRECT and not by_rows:
            return solve_symmetric(self._hessian(free), descent)
        rows = self.variables.rows[free]
        slope = self._form.slope[free]
        groups = self._groups[:, free]
        penalties = self._firm_penalties()

        def scores(weights: np.ndarray) -> np.ndarray:
            return design.times(rows, weights[:d], self.pool) + weights[d:] @ groups

        def combine(b: np.ndarray) -> np.ndarray:
            return np.concatenate([design.combine(rows, b, self.pool), groups @ b])

        if by_rows and count:  # Woodbury's identity: a system the size of the free set
            system = design.inner_products(rows) + groups.T @ (groups / penalties[d:, None])
            system.flat[:: count + 1] += 1 / slope
            return (
                descent - combine(solve_symmetric(system, scores(descent / penalties)))
            ) / penalties
        diagonal = penalties + 0.01 * np.concatenate([design.squares(rows, slope), groups @ slope])
        return conjugate_gradients(
            lambda v: penalties * v + combine(slope * scores(v)), descent, diagonal
        )
