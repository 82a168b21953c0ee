"""The one dual problem that every formulation becomes, and the record of its solution.

    minimise  b'Kb / 2 - target'b    subject to    low <= b <= high,

with the sum of b over each of one or two groups held at its value in the starting point.

Write g = target - Kb. A point is optimal when, within each group, no variable that can rise has
a larger g than one that can fall. The *violation* is the largest such excess; it is the measure
to which LIBSVM applies `tol`. The value of g between the two kinds is the group's *level*: with
one group, the model's intercept.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

# The rows of a *state*, the float64 array in which solvers keep a column for each variable.
B, G, LOW, HIGH, GROUP = range(5)


class Problems(NamedTuple):
    """A batch of problems on the same Gram matrix, with their variables end to end."""

    rows: np.ndarray  # the rows of the Gram matrix that the batch uses
    starts: np.ndarray  # problem p has the variables starts[p] : starts[p + 1]
    members: np.ndarray  # by variable, its place in `rows`; variables may share a row
    state: np.ndarray  # by variable: a feasible b, the target in place of g, bounds and group
    groups: int = 1


class Known(NamedTuple):
    """What earlier work tells of a start b."""

    image: np.ndarray  # Kb
    error: float  # in the image
    settled: bool = False  # whether b is a solution whose certificate still holds


class Limits(NamedTuple):
    tol: float
    max_steps: int = 2**62  # pair updates, for each problem
    deadline: float = math.inf  # on the clock of `time.perf_counter`
    block: int = 1024  # the usual number of variables to solve at a time
    max_block: int = 2048  # the side of the largest tile
    memory: int = 0  # bytes for a problem's columns, beside its tiles
    primal: bool = False  # whether the answer may include w, where b cannot express it
    shrinking: bool = True
    polish: bool = False  # whether to go well beyond tol where that takes few steps


class Status(IntEnum):
    CONVERGED = 0
    OUT_OF_STEPS = 1
    OUT_OF_TIME = 2
    UNRESOLVED = 3  # rounding in float64 is larger than tol
    STALLED = 4
    NO_MARGIN = 5  # never from the solver: a formulation found that w is zero


# The columns of a *report*, which has a row for each problem.
VIOLATION, GAP, NORM, STEPS, STATUS, LEVEL = range(6)  # NORM is b'Kb; a LEVEL for each group
REPORT_COLUMNS = LEVEL + 2


class Solutions(NamedTuple):
    b: np.ndarray
    report: np.ndarray
    kernel_values: int  # how many were computed
    normals: dict[int, np.ndarray]  # w, by problem, for those that need it; see `Limits.primal`
