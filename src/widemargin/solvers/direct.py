"""A batch on few rows: one tile serves every problem, in one compiled call.

The tile is float64, unless values are costly. A float32 tile's error is added to the certificate.
"""

import numpy as np

from widemargin.kernels.gram import VALUE_FLOOR, Gram, tile_width
from widemargin.runtime import costs
from widemargin.runtime.jit import compiled, helper
from widemargin.runtime.threads import ThreadPool, take_ticket
from widemargin.solvers.certificate import may_bound, summarise, widen
from widemargin.solvers.counting import is_cheap
from widemargin.solvers.problem import FLOAT32_SIDE, TARGET, B, G, Limits, Problems
from widemargin.solvers.report import REPORT_COLUMNS, STEPS, VIOLATION
from widemargin.solvers.smo import WORK_ROWS, smo

MAX_ROWS = 400  # up to which a whole tile costs less than the driver's rounds
MAX_SHARED_ROWS = 1600  # for a batch whose problems overlap, as folds and small class pairs do
_STEPS_PER_VARIABLE = 50  # a problem that needs more is ill-conditioned, and SMO alone is slow
_LEAST_STEP = 400  # variables' worth of time that a step takes, however few it has
_MOST_WORK = 8_000_000  # steps x variables; beyond it, shrinking would pay
_COSTLY_WORK = 4  # times as much on a float32 tile, which the driver would have to compute again
_AIM = 0.7  # on a float32 tile: of tol, and if that leaves too little, of tol less the error
_MARGIN = 4  # times the error in Kb, were every value's error the largest that was measured


@helper
def _compute_gradient(tile: np.ndarray, state: np.ndarray, n: int) -> None:
    g = state[G]
    for j in range(n):
        g[j] = state[TARGET, j]
    for i in range(n):
        weight, row = state[B, i], tile[i]
        for j in range(n if weight else 0):
            g[j] -= weight * row[j]


@helper
def _largest_terms(tile: np.ndarray, state: np.ndarray, n: int, squares: np.ndarray) -> float:
    """Over the rows, the root of the summed squares of the terms in Kb, and of their total."""
    for j in range(n):
        squares[j] = (state[TARGET, j] - state[G, j]) ** 2
    for i in range(n):
        weight, row = np.float32(state[B, i]), tile[i]
        for j in range(n if weight else 0):
            term = weight * (row[j] + np.float32(VALUE_FLOOR))
            squares[j] += term * term
    largest = 0.0
    for j in range(n):
        largest = largest if largest > squares[j] else squares[j]
    return np.sqrt(largest)


@compiled
def _solve_each(
    gram: np.ndarray,
    problems: Problems,
    tol: float,
    max_steps: int,
    value_error: float,
    own_tile: np.ndarray,
    state: np.ndarray,
    work: np.ndarray,
    places: np.ndarray,
    carries: bool,
    b: np.ndarray,
    product: np.ndarray,
    report: np.ndarray,
    tickets: np.ndarray,
) -> None:
    most_work = _MOST_WORK * (_COSTLY_WORK if value_error else 1)
    while True:
        p = take_ticket(tickets)
        if p >= len(report):
            return
        first, count = problems.starts[p], problems.starts[p + 1] - problems.starts[p]
        members = problems.members[first : first + count]
        # A problem that has most of the rows, once each, is solved on the shared tile. The
        # other rows become variables with no room to move.
        in_place, n = 5 * count > 3 * len(problems.rows), len(problems.rows)
        for i in range(n if in_place else 0):
            places[i] = 0
            for field in range(len(state)):
                state[field, i] = 0.0
        for i in range(count if in_place else 0):
            in_place &= places[members[i]] == 0
            places[members[i]] = 1
        tile, n = (gram, n) if in_place else (own_tile, count)
        for i in range(count):
            places[i], row = members[i] if in_place else i, gram[members[i]]
            for j in range(0 if in_place else count):
                tile[i, j] = row[np.uintp(members[j])]
            for j in range(count, 0 if in_place else tile.shape[1]):
                tile[i, j] = 0.0
            for field in range(len(state)):
                state[field, places[i]] = problems.state[field, first + i]
        for j in range(n):
            state[G, j] = state[TARGET, j]

        steps = _STEPS_PER_VARIABLE * n if n <= MAX_ROWS else most_work // n
        if carries:
            for i in range(count):
                state[G, places[i]] -= product[first + i]
        else:
            _compute_gradient(tile, state, n)
        steps, taken, aim = (
            steps if steps < max_steps else max_steps,
            0,
            tol * (_AIM if value_error else 1),
        )
        for _ in range(2 if value_error else 1):
            more = smo(tile, state, n, problems.groups, work, aim, steps - taken)
            taken += more
            if more and not carries:  # afresh, for the certificate
                _compute_gradient(tile, state, n)
            summarise(state, n, problems.groups, report[p])
            if value_error:
                error = value_error * _largest_terms(tile, state, n, work)
                widen(state, n, error, report[p])
                aim = _AIM * (tol - 2 * error)
                if report[p, VIOLATION] <= tol or not aim > 0:
                    break
        report[p, STEPS] = taken
        for i in range(count):
            b[first + i] = state[B, places[i]]
            product[first + i] = state[TARGET, places[i]] - state[G, places[i]]


def suits(problems: Problems) -> bool:
    """Whether the batch has few rows, or several problems on a moderate number."""
    n = len(problems.rows)
    shared = n <= MAX_SHARED_ROWS and 1.5 * n < len(problems.members) <= n * (
        len(problems.starts) - 1
    )
    return 0 < n <= MAX_ROWS or shared


def suits_float32(gram: Gram, problems: Problems, limits: Limits) -> bool:
    """Whether its values are costly, and descent would compute most of the tile anyway."""
    rows, n = problems.rows, len(problems.rows)
    if not may_bound(gram, limits):
        return False
    if suits(problems):
        return True
    brief = gram.tile_values(rows) * gram.seconds_per_value < costs.GROWING_ROUNDS
    shared = gram.tile_values(rows) <= n * n / 3  # the squares within its classes are at hand
    fits = 0 < n == len(problems.members) <= FLOAT32_SIDE * limits.max_block
    return fits and (brief or shared or is_cheap(gram, rows))


def solve_directly(
    gram: Gram,
    shared: np.ndarray,
    problems: Problems,
    limits: Limits,
    product: np.ndarray | None,
    pool: ThreadPool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each problem a bounded number of steps. Returns b, Kb and the reports.

    `shared` is the tile of the batch's rows. If the start's `product` Kb is given, it is
    carried through the steps, and never computed afresh.
    """
    longest = max(1, int((problems.starts[1:] - problems.starts[:-1]).max()))
    size = max(len(problems.rows), longest)
    b = np.empty(len(problems.members))
    report = np.zeros((len(problems.starts) - 1, REPORT_COLUMNS))
    tol = limits.tol * (1e-6 if limits.polish and len(problems.rows) <= MAX_ROWS else 1)
    precision, error = shared.dtype.type, 0.0
    if precision is np.float32:
        error = _MARGIN * 2 * gram.magnitudes[problems.rows].max() * gram.float32_error()
    carries, product = product is not None, np.empty(len(b)) if product is None else product

    def work(tickets: np.ndarray) -> None:
        space = (
            np.empty((longest, tile_width(longest, precision)), precision),
            np.empty((len(problems.state), size)),
            np.empty(WORK_ROWS * tile_width(size, precision), precision),
            np.empty(size, np.intp),
        )
        outputs = b, product, report
        stops = tol, limits.max_steps, error
        _solve_each(shared, problems, *stops, *space, carries, *outputs, tickets)

    # About a step a variable. Each thread needs a tile of its own, so large problems get one.
    seconds = (len(b) - longest) * (longest + _LEAST_STEP) * costs.SMO_VARIABLE
    pool.share(work, seconds if longest <= MAX_ROWS else 0.0)
    return b, product, report
