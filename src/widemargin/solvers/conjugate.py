"""Conjugate steps between rounds, for when the free variables fill many blocks.

g is linear in b, so the best point in the plane of the last two steps costs no kernel values,
except for the few variables that it would take past a bound.
"""

from collections.abc import Callable

import numpy as np

from widemargin.solvers.problem import GROUP, HIGH, LOW, B, G, dot
from widemargin.solvers.run import Run
from widemargin.solvers.working_set import Violations

_MANY_FREE = 1.5  # blocks
_MOST_CLIPPED = 200
_LONGEST_PAUSE = 32  # rounds
_PIVOTS = 4  # variables of a group that make up for what is clipped
_FARTHEST = 5.0  # in steps; beyond it, their rounding errors would count


class ConjugateSteps:
    """`product(columns, weights)` multiplies by the kernel columns of some variables."""

    def __init__(
        self, state: np.ndarray, product: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> None:
        self._state, self._product = state, product
        self._mark = state[: G + 1].copy()
        self._last: np.ndarray | None = None
        self._pause = self._wait = 0

    def step(self) -> None:
        """Go on from the round just made, if that helps. Each failure doubles the pause."""
        now = self._state[: G + 1]
        self._pause -= 1
        if self._last is not None and self._pause < 0:
            helped = self._extend(now - self._mark, self._last)
            self._pause = self._wait = 0 if helped else min(2 * self._wait + 1, _LONGEST_PAUSE)
        if self._pause < 2:
            self._last, self._mark = now - self._mark, now.copy()

    def _extend(self, step: np.ndarray, last: np.ndarray) -> bool:
        b, g, low, high, groups = (self._state[row] for row in (B, G, LOW, HIGH, GROUP))
        free, excess = (b > low) & (b < high), np.zeros(len(b))
        members = [each for each in (free & (groups == 0), free & (groups == 1)) if each.any()]
        for each in members:
            excess += (g - g[each].mean()) * each
        curvatures = -np.array(
            [[dot(one[B], other[G]) for other in (step, last)] for one in (step, last)]
        )
        if not (
            curvatures[0, 0] > 0
            and np.linalg.det(curvatures) > 1e-6 * curvatures[0, 0] * abs(curvatures[1, 1])
        ):
            return False
        lengths = np.linalg.solve(curvatures, [dot(step[B], excess), dot(last[B], excess)])
        move = lengths[0] * step + lengths[1] * last
        new = np.where(free, np.clip(b + move[B], low, high), b)
        if abs(lengths).max() > _FARTHEST or np.count_nonzero(new != b + move[B]) > _MOST_CLIPPED:
            return False
        room = np.minimum(new - low, high - new)
        for group in np.unique(groups[new != b + move[B]]):
            own = groups == group
            pivots = np.argpartition(-room * own, _PIVOTS)[:_PIVOTS]
            shift = (b - new)[own].sum() / _PIVOTS
            if not (abs(shift) < (room * own)[pivots]).all():
                return False
            new[pivots] += shift
        mended = np.flatnonzero(new != b + move[B])
        if len(mended):
            move[G] -= self._product(mended, (new - b - move[B])[mended])
        if not dot(new - b, 2 * g + move[G]) > 0:  # twice the objective's gain
            return False
        self._state[B], self._state[G] = new, g + move[G]
        return True


def stepper_for(
    run: Run, rows: np.ndarray, state: np.ndarray, now: Violations, last: ConjugateSteps | None
) -> ConjugateSteps | None:
    """For the coming round: the `last` round's stepper, a new one, or None if none will pay."""
    if now.free <= _MANY_FREE * run.limits.block or now.largest < 1.5 * run.resolution.tol:
        return None
    return last or ConjugateSteps(state, lambda some, b: run.gram.product(rows, rows[some], b))
