"""The *report* on a batch: a float64 array with a row for each problem, and these columns."""

from enum import IntEnum

import numpy as np

VIOLATION = 0  # NaN if the solution is not certified
GAP = 1  # the primal objective minus the dual
STEPS = 2
STATUS = 3
NORM = 4  # b'Kb, which is |w|^2
FREE_WIDTH = 5  # high - low, summed over the free variables: what an error in g adds to the gap
LEAST_FEASIBLE = 6  # set by a formulation whose nu or budget is too small: a value that works
INTERCEPT = 7  # the mean of the multipliers
MULTIPLIER = 8  # and the next column, for a second group
REPORT_COLUMNS = 10


class Status(IntEnum):
    """How a solve ended. Of several, the largest is the one that the user hears of."""

    CONVERGED = 0
    OUT_OF_STEPS = 1
    OUT_OF_TIME = 2
    UNRESOLVED = 3  # rounding in float64 is larger than tol
    STALLED = 4
    NO_MARGIN = 5  # never from the solver: a formulation found that w is zero


def widen_gap(report: np.ndarray, error: np.ndarray | float) -> None:
    """Let the gap of one report, or of several, cover decision values that are off by `error`."""
    report[..., GAP] = np.maximum(report[..., GAP], error * report[..., FREE_WIDTH])


def allow_for_rounding(report: np.ndarray, error: np.ndarray | float, tol: float) -> None:
    """As `widen_gap` on several reports, and withdraw the certificates that the error spoils."""
    widen_gap(report, error)
    report[:, VIOLATION] = np.maximum(report[:, VIOLATION], error)
    missed = ~(report[:, VIOLATION] <= tol) & (report[:, STATUS] == Status.CONVERGED)
    report[missed, STATUS] = Status.UNRESOLVED
