"""Making a starting point feasible."""

import numpy as np

from widemargin.runtime.jit import compiled
from widemargin.solvers.problem import GROUP, HIGH, LOW, B, Problems

_STRIDE = 2654435761  # a prime, so that it visits every variable, in a scattered order


@compiled
def balance(problems: Problems, sums: np.ndarray) -> None:
    """Clip b to its bounds, then move as few variables as will give group g the sum sums[p, g].

    Free variables move first. The order is scattered, since real files are often sorted.
    """
    state = problems.state
    for p in range(len(sums)):
        first, n = problems.starts[p], problems.starts[p + 1] - problems.starts[p]
        for group in range(problems.groups):
            missing, size = sums[p, group], abs(sums[p, group])
            for k in range(first, first + n):
                if state[GROUP, k] == group:
                    for bound in (LOW, HIGH):
                        beyond = (state[B, k] - state[bound, k]) * (1 if bound == HIGH else -1)
                        if beyond > -1e-12 * abs(state[bound, k]):
                            state[B, k] = state[bound, k]
                    missing -= state[B, k]
                    size += abs(state[B, k])
            for turn in range(2 * n):
                k = first + turn * (_STRIDE % n) % n
                free = state[LOW, k] < state[B, k] < state[HIGH, k]
                # What rounding alone leaves missing must not take a variable off its bound.
                if state[GROUP, k] == group and (
                    free or (turn >= n and abs(missing) > 1e-14 * size)
                ):
                    bound = HIGH if missing > 0 else LOW
                    room = state[bound, k] - state[B, k]
                    if abs(room) <= abs(missing) * (1 + 1e-12):
                        state[B, k], missing = state[bound, k], missing - room
                    else:
                        state[B, k], missing = state[B, k] + missing, 0.0


def group_sums(state: np.ndarray, groups: int) -> np.ndarray:
    return np.array([state[B].sum(where=state[GROUP] == group) for group in range(groups)])
