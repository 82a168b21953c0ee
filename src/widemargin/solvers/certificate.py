"""The KKT violation and the duality gap of a point, given its exact g."""

import numpy as np

from widemargin.runtime.jit import compiled
from widemargin.solvers.problem import (
    FREE_WIDTH,
    GAP,
    GROUP,
    HIGH,
    LEVEL,
    LOW,
    NORM,
    STATUS,
    VIOLATION,
    B,
    G,
    Status,
)


@compiled
def summarise(state: np.ndarray, target: np.ndarray, groups: int, report: np.ndarray) -> None:
    """Fill in a report's violation, gap, norm and levels, for the first len(target) variables.

    The gap is the primal objective of the model, with the levels as its intercepts, minus the
    dual objective. Rearranged, that is a sum of terms none of which is negative, one for each
    variable, so no digits cancel and a variable resting at the right bound adds exactly zero.
    """
    report[VIOLATION] = report[GAP] = report[NORM] = report[FREE_WIDTH] = 0.0
    for group in range(groups):
        top, bottom, total, free = -np.inf, np.inf, 0.0, 0
        for k in range(len(target)):
            if state[GROUP, k] == group:
                rises, falls = state[B, k] < state[HIGH, k], state[B, k] > state[LOW, k]
                top = state[G, k] if rises and state[G, k] > top else top
                bottom = state[G, k] if falls and state[G, k] < bottom else bottom
                if rises and falls:
                    total += state[G, k]
                    free += 1
                    report[FREE_WIDTH] += state[HIGH, k] - state[LOW, k]
        if free:
            level = total / free
        elif top == -np.inf:
            level = bottom if bottom < np.inf else 0.0
        else:
            level = (top + bottom) / 2 if bottom < np.inf else top
        report[LEVEL + group] = level
        if top - bottom > report[VIOLATION]:
            report[VIOLATION] = top - bottom
    for k in range(len(target)):
        excess = state[G, k] - report[LEVEL + 1 if state[GROUP, k] else LEVEL]
        if excess != 0.0:
            report[GAP] += excess * (state[HIGH if excess > 0.0 else LOW, k] - state[B, k])
        report[NORM] += state[B, k] * (target[k] - state[G, k])
    if (
        not abs(report[NORM]) < np.inf
    ):  # comparisons pass over NaN, but this sum meets every b and g
        report[VIOLATION] = report[GAP] = np.nan


def allow_for_rounding(report: np.ndarray, error: np.ndarray | float, tol: float) -> None:
    """Widen reports to cover decision values that are off by up to `error` in each problem."""
    report[:, GAP] = np.maximum(report[:, GAP], error * report[:, FREE_WIDTH])
    report[:, VIOLATION] = np.maximum(report[:, VIOLATION], error)
    missed = ~(report[:, VIOLATION] <= tol) & (report[:, STATUS] == Status.CONVERGED)
    report[missed, STATUS] = Status.UNRESOLVED
