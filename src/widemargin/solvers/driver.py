"""The decomposition method: select a working set, solve it, update the gradient; then certify.

A working set is either a *block*, small enough for a stored tile, or an *active set* of all the
variables that are likely to move, which is solved by this same loop. That recursion is the
shrinking: a variable that moves many times inside costs each row outside a single kernel value.

Work starts in float32. Each certificate replaces the gradients that matter by float64 values, so
that going on from it refines the answer. Only if that fails does all the work move to float64.
"""

from collections.abc import Callable

import numpy as np

from widemargin.kernels.column_cache import store_size
from widemargin.kernels.gram import Gram
from widemargin.runtime import costs
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers import warm_start
from widemargin.solvers.block import first_block_size, solve_block
from widemargin.solvers.cells import start_from_cells
from widemargin.solvers.certificate import certify, may_bound, summary
from widemargin.solvers.conjugate import stepper_for
from widemargin.solvers.counting import CountingGram
from widemargin.solvers.growing import grow, large_block, solve_large_block
from widemargin.solvers.precision import Resolution, float32_serves, rounding
from widemargin.solvers.problem import TARGET, B, G, KnownProduct, Limits
from widemargin.solvers.report import STATUS, STEPS, VIOLATION, Status
from widemargin.solvers.run import Run
from widemargin.solvers.stopping import StallDetector, must_stop
from widemargin.solvers.working_set import Forecast, Violations, WorkingSet, select

_ATTEMPTS, _FLOAT32_ATTEMPTS = 8, 4  # descents, each followed by a certificate
# Work inside an active set may cost this many updates of the rows outside before one is made,
# since those rows may have changed what there is to do.
_UPDATES_DEFERRED = 2.0


def descend(
    run: Run,
    rows: np.ndarray,
    state: np.ndarray,
    forecast: Forecast | None,
    n_outside: int = 0,
    pending_seconds: float = 0.0,
) -> None:
    """Improve `state` until it meets the tolerance, or the rows outside it are due an update.

    There are `n_outside` of those, and none at the top level. `pending_seconds` is the cost of the
    updates that the levels above still owe.
    """
    gram, start, seconds_before = run.gram, state[[B, G]], run.gram.seconds
    if not n_outside:
        grow(run, rows, state)
    stall, violations, conjugate = StallDetector(start), None, None
    while True:
        violations = Violations(state, run.groups, violations)
        if not n_outside:
            run.watch(violations.largest)
            run.resolution = run.resolution_at(rows, state[B], start[B])
        if violations.largest <= run.resolution.tol:
            return
        moved = np.count_nonzero(state[B] != start[B]) if n_outside else 0
        update_seconds = gram.product_seconds(n_outside, moved)
        overdue = moved and gram.seconds - seconds_before > _UPDATES_DEFERRED * update_seconds
        if must_stop(run, pending_seconds + update_seconds) or overdue:
            return
        if stall.has_stalled(run, state, violations.largest):
            run.halted = Status.STALLED
            return
        run.rounds, gram.seconds = run.rounds + 1, gram.seconds + costs.ROUND
        conjugate = stepper_for(run, rows, state, violations, conjugate)

        large = large_block(run, rows, violations)
        chosen, forecast = large or select(run, rows, violations, forecast), None
        part = state.take(chosen.inside, axis=1)
        if large:
            solve_large_block(run, rows, part, chosen, violations.largest)
        elif chosen.is_block:
            solve_block(run, rows, part, chosen, violations.largest, stall.stuck)
        else:
            n_held, seconds = len(chosen.outside), pending_seconds + update_seconds
            descend(run, rows[chosen.inside], part, chosen.forecast, n_held, seconds)
        _update(gram, rows, state, chosen, part)
        if chosen.is_block and chosen.is_complete:  # a step beyond would only spoil its solution
            conjugate = None
        if conjugate is not None:
            conjugate.step()


def _update(
    gram: CountingGram, rows: np.ndarray, state: np.ndarray, chosen: WorkingSet, solved: np.ndarray
) -> None:
    """Put the solved variables back, and correct the others' gradients for those that moved."""
    inside, outside = chosen.inside, chosen.outside
    change = solved[B] - state[B].take(inside)
    moved = np.flatnonzero(change)
    state[B][inside], state[G][inside] = solved[B], solved[G]
    if len(outside) and len(moved):
        sums = gram.product(rows.take(outside), rows[inside[moved]], change[moved])
        np.subtract.at(state[G], outside, sums)


def _descend_and_certify(
    run: Run, rows: np.ndarray, state: np.ndarray, sums: np.ndarray | None
) -> np.ndarray:
    """Until a certificate holds, or nothing more can be done. Returns the report."""
    gram, tol, fresh = run.gram, run.limits.tol, run.resolution
    for attempt in range(_ATTEMPTS):
        run.halted, run.resolution = None, fresh  # the gradient has just been corrected
        if run.aim is not None:
            run.resolution = fresh._replace(tol=run.aim)
        # A start that is good enough, but for rounding, goes straight to its certificate.
        warm = not attempt and state[B].any()
        if not (warm and Violations(state, run.groups).largest <= 1.5 * tol):
            descend(run, rows, state, warm_start.forecast(run, rows, state, descend))
        failed = run.stopped in (Status.UNRESOLVED, Status.STALLED)
        if gram.precision is np.float32 and (failed or attempt >= _FLOAT32_ATTEMPTS):
            gram.precision = np.float64
            gram.recompute(rows, state)
            continue
        if sums is not None and warm_start.restore_sums(run, rows, state, sums):
            gram.recompute(rows, state)
        report = certify(run, rows, state)
        if report[VIOLATION] <= tol or run.stopped:
            break
    status = Status.CONVERGED if report[VIOLATION] <= tol else run.stopped or Status.STALLED
    report[STEPS], report[STATUS] = run.steps, status
    return report


def solve(
    gram: Gram,
    rows: np.ndarray,
    state: np.ndarray,
    groups: int,
    limits: Limits,
    pool: ThreadPool,
    watch: Callable[[float], None] = lambda violation: None,
    known: KnownProduct | None = None,
    sums: np.ndarray | None = None,
) -> tuple[np.ndarray, KnownProduct, int]:
    """Improve one problem's `state`. Returns its report, its Kb, and the kernel values computed.

    If the groups' `sums` are given, they are restored wherever rounding lets them drift.
    """
    targets, magnitudes = state[TARGET], gram.magnitudes[rows]
    if known is not None:
        state[G] = targets - known.values
        if known.optimal and (report := summary(state, groups))[VIOLATION] <= limits.tol:
            return report, known, 0
    precision = gram.start_precision if float32_serves(magnitudes, targets) else np.float64
    with pool.stores.lend(store_size(gram, len(rows), limits.memory)) as store:
        counted = CountingGram(gram, rows, precision, limits, pool, store)
        aim = 0.9 * limits.tol  # leaves the certificate room for rounding
        resolution = Resolution.at_start(aim, targets, gram.typical_value, may_bound(gram, limits))
        run = Run(
            counted, groups, limits, watch, resolution, first_block_size(counted, rows, limits)
        )
        if known is None or known.error > limits.tol / 4:
            known = None
            start_from_cells(run, rows, state, descend)
            counted.recompute(rows, state)
        report = _descend_and_certify(run, rows, state, sums)
    error = rounding(magnitudes, state[B], counted.precision) + (known.error if known else 0)
    return report, KnownProduct(targets - state[G], error), counted.kernel_values
