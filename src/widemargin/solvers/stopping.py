"""When descent must end without having converged: at a limit, or in a stall."""

import math
import time

import numpy as np

from widemargin.runtime import costs
from widemargin.solvers.problem import B, G, dot
from widemargin.solvers.report import Status
from widemargin.solvers.run import Run
from widemargin.solvers.working_set import Violations

_SLOWEST_PACE = 3.0  # true seconds for each estimated one; more is a one-off, such as compiling
_IDLE_ROUNDS, _IDLE_PASSES = 20, 8  # without any gain: rounds, plus passes over all the variables
_CRAWL = 6  # times as long is allowed while the objective still improves
_STUCK_ROUNDS = 4


def _is_late(run: Run, seconds: float) -> bool:
    """Whether work of this estimated cost would end after the deadline, at the pace so far."""
    now = time.perf_counter()
    pace = min((now - run.gram.opened_at) / (run.gram.seconds + 1e-9), _SLOWEST_PACE)
    return now + seconds * pace > run.limits.deadline


def must_stop(run: Run, pending: float) -> bool:
    """Halt the run if it has reached a limit, leaving time for `pending` seconds of work."""
    run.gram.pool.checkpoint()
    if run.steps >= run.limits.max_steps:
        run.halted = Status.OUT_OF_STEPS
    elif run.steps and _is_late(run, pending):
        run.halted = Status.OUT_OF_TIME
    return run.stopped is not None


def too_late_to_certify(run: Run, state: np.ndarray) -> bool:
    if run.limits.deadline == math.inf:
        return False
    rows = Violations(state, run.groups).unsettled
    seconds = run.gram.product_seconds(rows, np.count_nonzero(state[B]), np.float64)
    return seconds > costs.BRIEF_CERTIFICATE and _is_late(run, seconds)


class StallDetector:
    """Follows one descent from the b and g of its `start`. The counts are of rounds."""

    def __init__(self, start: np.ndarray) -> None:
        self._start, self._least_violation, self._most_gain = start, math.inf, 0.0
        self._since_halved = self._since_lower = self._since_gain = 0

    @property
    def stuck(self) -> bool:
        """Whether the violation has stopped falling quickly, as it does where SMO zig-zags."""
        return self._since_halved >= _STUCK_ROUNDS

    def has_stalled(self, run: Run, state: np.ndarray, violation: float) -> bool:
        """Record another round, and say whether descent has now stalled."""
        halved = violation < 0.5 * self._least_violation
        self._since_halved = 0 if halved else self._since_halved + 1
        if violation < 0.999 * self._least_violation:
            self._least_violation, self._since_lower, self._since_gain = violation, 0, 0
            return False
        self._since_lower, self._since_gain = self._since_lower + 1, self._since_gain + 1
        gain = dot(state[B] - self._start[B], state[G] + self._start[G])  # twice the objective's
        if gain > self._most_gain and violation > run.resolution.noise:
            self._most_gain, self._since_gain = gain, 0
        allowed = _IDLE_ROUNDS + _IDLE_PASSES * state.shape[1] // run.block_size
        return max(self._since_gain, self._since_lower // _CRAWL) > allowed
