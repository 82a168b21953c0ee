"""The outer loop: one problem, solved a block at a time and then certified.

Every round picks some variables, improves them with the others held, and updates the others'
g with one product over the variables that moved. The pick is either a *block*, small enough
for a stored tile, or a *shortlist* of all that are likely to move, which is solved by this same
loop. Shortlists are the shrinking: a variable that moves many times inside one costs each row
outside a single kernel value. A large problem takes its first shortlists from a `forecast`.

Work starts in float32. Each certificate replaces the g that matter by float64 values, so that
going on from it refines the answer; only if that fails does all the work move to float64.
"""

import copy
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from widemargin.kernels.base import Gram
from widemargin.runtime.team import Team
from widemargin.solvers.block import Block
from widemargin.solvers.card import Card, CardBlock
from widemargin.solvers.certificate import summarise
from widemargin.solvers.forecast import Forecast, forecast
from widemargin.solvers.gradient import Meter, dot, float32_serves, rounding, worst_rounding
from widemargin.solvers.momentum import Momentum
from widemargin.solvers.problem import (
    FREE_WIDTH,
    GAP,
    REPORT_COLUMNS,
    STATUS,
    STEPS,
    VIOLATION,
    B,
    G,
    Known,
    Limits,
    Problems,
    Status,
)
from widemargin.solvers.selection import Survey
from widemargin.solvers.start import balance, group_sums

_FIRST_BLOCK = 256  # blocks double from here, so that easy problems never pay for a large tile
_CHEAP_TILE = 6e-4  # seconds; one round on a tile of everything then beats several on small ones
_CHEAP_TILE_COLUMNS = 600  # or values a row, which small tiles and their products come to anyway
_SHORTLIST = 0.75  # a longer one, as a share of the variables, is not worth its copy
_STEEPEST = 4  # a long list shrinks by no more at once, so that near misses are caught cheaply
_WORTH_FORECAST = 0.02  # seconds for all kernel values
_FORECAST_TOL = 0.1  # of the first violation
_MANY_FREE = 1.5  # blocks
_RENT = 3.0
_INNER_TOL = 0.1  # of the present violation
_SECONDS_PER_ROUND = 1e-4
_WIDEST_TARGETS = 1e15  # SMO squares their differences, in float32 too
_BRIEF = 0.01  # seconds for a certificate that is made however late it is
_SLOWEST_PACE = 3.0  # true seconds for each estimated one; more is a one-off, such as compiling
_ATTEMPTS, _SINGLE_ATTEMPTS = 8, 4


class Decomposition:
    """One problem on its way to a certificate. `watch` is told the violation as it falls."""

    def __init__(
        self, gram: Gram, groups: int, limits: Limits, team: Team, watch: Callable[[float], None]
    ) -> None:
        self.meter = Meter(gram, limits, team)
        self._groups, self._limits, self._team, self._watch = groups, limits, team, watch
        self._largest = min(limits.block, limits.max_block)
        self._block = self._largest if isinstance(gram, Card) else min(_FIRST_BLOCK, self._largest)
        self._rounds = self._steps = 0
        self._began = time.perf_counter()
        self._halted: Status | None = None
        self._tol = limits.tol  # of this descent; never below the error in g
        self._useless_error = math.inf  # in g
        self._noise = 0.0  # a violation below which rounding alone can seem to lower the objective
        self.known: Known | None = None  # of the solution

    def solve(
        self,
        rows: np.ndarray,
        state: np.ndarray,
        known: Known | None = None,
        sums: np.ndarray | None = None,
    ) -> np.ndarray:
        """Improve `state`, which comes with the target in place of g, and return its report."""
        meter, tol, everything = self.meter, self._limits.tol, np.arange(len(rows))
        target, report = state[G].copy(), np.zeros(REPORT_COLUMNS)
        magnitudes = meter.gram.magnitudes[rows]
        self._useless_error = max(0.05 * float(np.ptp(target)), 100 * tol)
        if not float32_serves(magnitudes) or np.ptp(target) > _WIDEST_TARGETS:
            meter.precision = np.float64
        columns = meter.gram.tile_values(rows) / len(rows)
        if meter.tile_price(rows) < _CHEAP_TILE or columns <= _CHEAP_TILE_COLUMNS:
            self._block = self._largest
        meter.keep_columns(rows)
        if known is not None and known.settled:
            state[G] = target - known.image
            summarise(state, target, self._groups, report)
            if report[VIOLATION] <= tol:
                self.known = known
                return report
        if known is None or known.error > tol / 4:
            known = None
            meter.recompute(rows, state, target, everything)
        else:
            state[G] = target - known.image
        for attempt in range(_ATTEMPTS):
            self._halted, self._tol = None, 0.9 * tol
            # A start that is good enough, but for rounding, goes straight to its certificate.
            if attempt or not state[B].any() or Survey(state, self._groups).violation > 1.5 * tol:
                self._descend(rows, state, 0, 0.0, self._forecast(rows, state))
            failed = self._halted in (Status.UNRESOLVED, Status.STALLED)
            if meter.precision is np.float32 and (failed or attempt >= _SINGLE_ATTEMPTS):
                meter.precision = np.float64
                meter.recompute(rows, state, target, everything)
                continue
            if sums is not None and self._restore_sums(state, sums, magnitudes):
                meter.recompute(rows, state, target, everything)
            if self._too_late_to_certify(state):
                summarise(state, target, self._groups, report)
                report[VIOLATION] = report[GAP] = np.nan
                self._halted = Status.OUT_OF_TIME
                break
            meter.certify(rows, state, target, self._groups, report)
            error = worst_rounding(magnitudes, state[B])
            report[GAP] = np.maximum(report[GAP], error * report[FREE_WIDTH])
            if error > tol and (report[VIOLATION] <= 4 * error or meter.precision is np.float64):
                self._halted = Status.UNRESOLVED
            report[VIOLATION] = max(report[VIOLATION], error) if error > tol else report[VIOLATION]
            if report[VIOLATION] <= tol or self._halted is not None:
                break
        status = Status.CONVERGED if report[VIOLATION] <= tol else self._halted or Status.STALLED
        report[STEPS], report[STATUS] = self._steps, status
        error = rounding(magnitudes, state[B], meter.precision) + (known.error if known else 0)
        self.known = Known(target - state[G], error)
        return report

    def _too_late_to_certify(self, state: np.ndarray) -> bool:
        if self._limits.deadline == math.inf:
            return False
        unsettled = Survey(state, self._groups).unsettled
        cost = self.meter.price(unsettled, np.count_nonzero(state[B]), np.float64)
        return cost > _BRIEF and self._is_late(cost)

    def _is_late(self, cost: float) -> bool:
        """Whether work of this estimated cost would end after the deadline, at the pace so far."""
        now = time.perf_counter()
        pace = min((now - self._began) / (self.meter.cost + 1e-9), _SLOWEST_PACE)
        return now + cost * pace > self._limits.deadline

    def _restore_sums(self, state: np.ndarray, sums: np.ndarray, magnitudes: np.ndarray) -> bool:
        """Each step rounds b. With large kernel values, the drift of its `sums` can rival tol."""
        drift = abs(group_sums(state, self._groups) - sums).max()
        if drift * magnitudes.max() < self._limits.tol / 10:
            return False
        n = state.shape[1]
        balance(
            Problems(np.arange(n), np.array([0, n]), np.arange(n), state, self._groups), sums[None]
        )
        return True

    def _forecast(self, rows: np.ndarray, state: np.ndarray) -> Forecast | None:
        meter, limits, n = self.meter, self._limits, len(rows)
        large = n > 4 * limits.max_block and meter.price(n, n) > _WORTH_FORECAST
        if not large or not limits.shrinking or meter.keeps_columns or state[B].any():
            return None

        def solve(rows: np.ndarray, sample: np.ndarray) -> None:
            pilot = copy.copy(self)  # its steps and its troubles are its own
            pilot._tol = _FORECAST_TOL * Survey(sample, self._groups).violation
            pilot._descend(rows, sample, n - len(rows), 0.0, pilot._forecast(rows, sample))
            self._block = pilot._block

        return forecast(meter, rows, state, solve, _SHORTLIST * n)

    def _descend(
        self, rows: np.ndarray, state: np.ndarray, outside: int, owed: float, ahead: Forecast | None
    ) -> None:
        """Improve `state` until it meets the tolerance or it is time to update the rows outside.

        `outside` counts those rows; `owed` is the cost of finishing the fit once they are done.
        """
        meter, start, began = self.meter, state[:2].copy(), self.meter.cost
        least_violation, most_gain, idle, crawling, unimproved = math.inf, 0.0, 0, 0, 0
        survey = momentum = None
        while True:
            survey = Survey(state, self._groups, survey)
            if not outside:
                self._watch(survey.violation)
                self._check_rounding(rows, state[B], start[B])
            if survey.violation <= self._tol:
                return
            # Like renting skis: once the work here has cost a few updates of the rows outside,
            # make one, since they may have changed what there is to do.
            moved = np.count_nonzero(state[B] != start[B]) if outside else 0
            update = meter.price(outside, moved) if moved else 0.0
            if self._must_stop(owed + update) or (moved and meter.cost - began > _RENT * update):
                return
            unimproved = 0 if survey.violation < 0.5 * least_violation else unimproved + 1
            if survey.violation < 0.999 * least_violation:
                least_violation, idle, crawling = survey.violation, 0, 0
            else:
                gain = dot(state[B] - start[B], state[G] + start[G])  # twice the objective's fall
                real = gain > most_gain and survey.violation > self._noise
                most_gain, idle = (gain, 0) if real else (most_gain, idle + 1)
                crawling += 1  # the objective may fall too slowly ever to arrive
                if max(idle, crawling // 6) > 20 + 8 * len(rows) // self._block:
                    self._halted = Status.STALLED
                    return
            many_free = survey.free > _MANY_FREE * self._limits.block
            if not many_free or survey.violation < 1.5 * self._tol:
                momentum = None
            elif momentum is None:
                momentum = Momentum(state, lambda some, b: meter.product(rows, rows[some], b))
            self._round(rows, state, survey, owed + update, ahead, stuck=unimproved >= 4)
            ahead = None
            if momentum is not None:
                momentum.carry()

    def _round(
        self,
        rows: np.ndarray,
        state: np.ndarray,
        survey: Survey,
        owed: float,
        ahead: Forecast | None,
        stuck: bool,
    ) -> None:
        meter, n = self.meter, len(rows)
        self._rounds += 1
        meter.cost += _SECONDS_PER_ROUND
        one_tile = min(self._limits.max_block, 2 * self._block)
        size = max(survey.shortlist_size(), min(self._limits.block // 4, one_tile))
        if n // _STEEPEST > max(2 * size, self._limits.max_block):
            size = n // _STEEPEST
        complete = True  # whether the pick holds every variable that is likely to move
        if ahead is not None and ahead.size >= _SHORTLIST * n:
            ahead = None
        if ahead is not None:
            chosen, ahead = ahead.shortlist()
        elif size < _SHORTLIST * n and self._limits.shrinking:
            chosen = survey.shortlist(size)
        elif n <= one_tile:
            chosen = np.ones(n, bool)
        else:
            chosen = survey.block(self._block, self._rounds, partial(self._similarity, rows))
            complete = False
        inside, rest = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        part = state.take(inside, axis=1)
        if len(inside) > one_tile:
            self._descend(rows[inside], part, len(rest), owed, ahead)
        else:
            # Where SMO zig-zags, the violation dips and rises again, and says little.
            goal = 0.0 if stuck and complete else _INNER_TOL * survey.violation
            self._solve_block(rows[inside], part, goal, len(rest) if complete else None)

        change = part[B] - state[B].take(inside)
        moved = np.flatnonzero(change)
        state[B][inside], state[G][inside] = part[B], part[G]
        if len(rest) and len(moved):
            sums = meter.product(rows.take(rest), rows[inside[moved]], change[moved])
            np.subtract.at(state[G], rest, sums)

    def _similarity(self, rows: np.ndarray, among: np.ndarray, centre: int) -> np.ndarray:
        return self.meter.product(rows[among], rows[centre : centre + 1], np.ones(1))

    def _solve_block(
        self, rows: np.ndarray, state: np.ndarray, goal: float, others: int | None
    ) -> None:
        """`others` is the number of rows outside, if they are likely to stay where they are."""
        meter, n, began = self.meter, len(rows), self.meter.cost

        def must_stop() -> bool:
            self._check_rounding(rows, state[B], state[B])
            return self._must_stop(0.0) or self._tol > 4 * max(tol, goal)

        variables = state, self._groups, self._limits.max_steps - self._steps
        if isinstance(meter.gram, Card):
            block: Block = CardBlock(meter.gram, rows, meter.precision, *variables)
            meter.kernel_values += n * n
        else:
            block = Block(meter.tile(rows), *variables)
        tol = self._tol / 2 if others is None else self._tol
        block.solve(max(tol, goal), must_stop)
        if others is not None and not self._halted:
            # Finishing now may save another round, so spend what that would cost.
            spare = meter.cost - began + meter.price(others, n // 2) + _SECONDS_PER_ROUND
            finer = tol / 200 if self._limits.polish else tol
            spare += 3 * _SECONDS_PER_ROUND * self._limits.polish
            block.solve(finer, must_stop, min(spare, 0.05))
        self._steps += block.steps
        meter.cost += block.cost
        self._block = min(2 * self._block, self._largest)

    def _check_rounding(self, rows: np.ndarray, b: np.ndarray, exact_at: np.ndarray) -> None:
        """Aim no finer than g is known, and halt if it is hardly known at all."""
        magnitudes, precision = self.meter.gram.magnitudes.take(rows), self.meter.precision
        error = rounding(magnitudes, b, precision)
        if not error <= self._useless_error:
            self._halted = self._halted or Status.UNRESOLVED
        if precision is np.float64:
            self._noise = 100 * error
            floor = 4 * error if error > self._limits.tol else error
        else:  # its errors are mostly the same from round to round, so descent can go below them
            floor = (
                rounding(magnitudes, b - exact_at, precision) / 10 if error > 10 * self._tol else 0
            )
        self._tol = max(self._tol, floor)

    def _must_stop(self, owed: float) -> bool:
        """Whether a limit is reached, leaving time for the work that is still owed."""
        self._team.checkpoint()
        if self._steps >= self._limits.max_steps:
            self._halted = Status.OUT_OF_STEPS
        elif self._steps and self._is_late(owed):
            self._halted = Status.OUT_OF_TIME
        return self._halted is not None
