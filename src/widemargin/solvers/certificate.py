"""The KKT violation and the duality gap of a point."""

import math

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.runtime.jit import compiled
from widemargin.solvers.precision import UNIT, rounding, worst_rounding
from widemargin.solvers.problem import GROUP, HIGH, LOW, TARGET, B, G, Limits, dot, is_free
from widemargin.solvers.report import (
    FREE_WIDTH,
    GAP,
    INTERCEPT,
    MULTIPLIER,
    NORM,
    REPORT_COLUMNS,
    VIOLATION,
    Status,
    widen_gap,
)
from widemargin.solvers.run import Run
from widemargin.solvers.stopping import too_late_to_certify

_ESTIMATES, _MEASURES = 4, 8  # the band's width, in estimated errors and in the largest measured
_PROBES = 16  # rows on which the error is measured, where the rest are only bounded
_LEAST_LEFT = 0.05  # of tol; descent to less would cost more than a certificate in float64
_FEW_FREE = 16 * _PROBES  # are recomputed in about the time that measuring takes
_ROUGHEST = 0.01  # of tol: a larger error in each value leaves no room for that of their sums


def may_bound(gram: Gram, limits: Limits) -> bool:
    """Whether to try a certificate from float32 values, with their error added."""
    return not limits.polish and gram.float32_error() < _ROUGHEST * limits.tol


@compiled
def summarise(state: np.ndarray, n: int, groups: int, report: np.ndarray) -> None:
    """Fill in a report on the first n variables, taking their g as exact.

    The gap is the primal objective of the model, with the multipliers as its intercepts, minus the
    dual objective. Rearranged, that is a sum of terms none of which is negative, one for each
    variable, so no digits cancel and a variable resting at the right bound adds exactly zero.
    """
    report[VIOLATION] = report[GAP] = report[NORM] = report[FREE_WIDTH] = report[INTERCEPT] = 0.0
    for group in range(groups):
        top, bottom, total, free = -np.inf, np.inf, 0.0, 0
        for k in range(n):
            if state[GROUP, k] == group:
                rises, falls = state[B, k] < state[HIGH, k], state[B, k] > state[LOW, k]
                top = state[G, k] if rises and state[G, k] > top else top
                bottom = state[G, k] if falls and state[G, k] < bottom else bottom
                if rises and falls:
                    total += state[G, k]
                    free += 1
                    report[FREE_WIDTH] += state[HIGH, k] - state[LOW, k]
        if free:
            multiplier = total / free
        elif top == -np.inf:
            multiplier = bottom if bottom < np.inf else 0.0
        else:
            multiplier = (top + bottom) / 2 if bottom < np.inf else top
        report[MULTIPLIER + group] = multiplier
        report[INTERCEPT] += multiplier / groups
        if top - bottom > report[VIOLATION]:
            report[VIOLATION] = top - bottom
    for k in range(n):
        excess = state[G, k] - report[MULTIPLIER + 1 if state[GROUP, k] else MULTIPLIER]
        if excess != 0.0:
            report[GAP] += excess * (state[HIGH if excess > 0.0 else LOW, k] - state[B, k])
        report[NORM] += state[B, k] * (state[TARGET, k] - state[G, k])
    if not abs(report[NORM]) < np.inf:  # comparisons pass over NaN, but this sum meets every value
        report[VIOLATION] = report[GAP] = np.nan


@compiled
def widen(state: np.ndarray, n: int, error: float, report: np.ndarray) -> None:
    """Make a report from `summarise` hold for the worst g that is within `error` of the state's."""
    report[VIOLATION] += 2 * error
    report[GAP] = 0.0
    for k in range(n):
        excess = state[G, k] - report[MULTIPLIER + 1 if state[GROUP, k] else MULTIPLIER]
        up = (error + excess) * (state[HIGH, k] - state[B, k])
        down = (error - excess) * (state[B, k] - state[LOW, k])
        report[GAP] += up if up > down else down


def summary(state: np.ndarray, groups: int) -> np.ndarray:
    """A new report, by `summarise`."""
    report = np.zeros(REPORT_COLUMNS)
    summarise(state, state.shape[1], groups, report)
    return report


def _expected_band(run: Run, rows: np.ndarray, b: np.ndarray) -> np.ndarray:
    """By row, room for the error of Kb in descent: its rounding, and the values taken as zero."""
    magnitudes, precision = run.gram.magnitudes[rows], run.gram.precision
    own = UNIT[precision] * math.sqrt(dot(b, b)) * magnitudes
    estimates = rounding(magnitudes, b, precision) + own
    return _ESTIMATES * estimates + run.gram.dropped(b, precision)


def _exact_summary(run: Run, rows: np.ndarray, state: np.ndarray) -> np.ndarray:
    """A report for which g is recomputed in float64 wherever its rounding could matter.

    A variable that rests at its bound by far more than g's error adds exactly nothing to the
    violation or the gap, so only those in a band around the multiplier are recomputed. The error
    is estimated beforehand and measured on those; the band widens until it covers both.
    """
    b, g = state[B], state[G]
    expected = _expected_band(run, rows, b)
    if run.certified is not None:  # an exact g has since gathered the errors of the changes alone
        b0, exact = run.certified
        expected = np.where(exact, _expected_band(run, rows, b - b0), expected)
    inexact, measured = np.ones(len(rows), bool), 0.0
    while True:
        report = summary(state, run.groups)
        excess = g - np.where(state[GROUP], report[MULTIPLIER + 1], report[MULTIPLIER])
        slack = min(2 * report[VIOLATION], run.limits.tol)  # by which the multiplier may yet move
        band = expected + (_MEASURES * measured + slack)
        near = ((excess > -band) & (b < state[HIGH])) | ((excess < band) & (b > state[LOW]))
        which = np.flatnonzero(near & inexact)
        if not len(which):
            run.certified = b.copy(), ~inexact
            return report
        before = g[which]
        run.gram.recompute(rows, state, which, np.float64)
        measured = max(measured, float(np.abs(g[which] - before).max()))
        inexact[which] = False


def _bounded_summary(run: Run, rows: np.ndarray, state: np.ndarray) -> np.ndarray | None:
    """A report on the worst g within the error of descent's, unless that error is too large.

    It spares a product among all the free rows, which with many features costs more than descent.
    The error is estimated, and measured in float64 on the free rows of largest coefficient.
    A report that misses the tolerance asks, once, for more descent.
    """
    gram, b, free = run.gram, state[B], np.flatnonzero(is_free(state))
    if not run.resolution.bounded or len(free) <= _FEW_FREE or gram.precision is np.float64:
        return None
    report, error = summary(state, run.groups), _expected_band(run, rows, b).max() / _ESTIMATES
    if not 2 * error <= run.limits.tol:
        return None
    probes, used = np.sort(free[abs(b[free]).argsort(kind="stable")[-_PROBES:]]), np.flatnonzero(b)
    exact = state[TARGET, probes] - gram.product(rows[probes], rows[used], b[used], np.float64)
    error += _MEASURES * float(abs(exact - state[G, probes]).max())
    widen(state, len(rows), error, report)
    if report[VIOLATION] <= run.limits.tol:
        return report
    left = run.limits.tol - 2 * error
    if run.aim is not None or run.stopped or not left > _LEAST_LEFT * run.limits.tol:
        return None
    run.aim = left / 2  # the bound will change a little with the further steps
    return report


def certify(run: Run, rows: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The report on a point. Halts the run if time or float64 rules out a better one."""
    if too_late_to_certify(run, state):
        report, run.halted = summary(state, run.groups), Status.OUT_OF_TIME
        report[VIOLATION] = report[GAP] = np.nan
        return report
    if (bounded := _bounded_summary(run, rows, state)) is not None:
        return bounded
    report = _exact_summary(run, rows, state)
    error = worst_rounding(run.gram.magnitudes[rows], state[B])
    if dropped := run.gram.dropped(state[B], np.float64):
        report[VIOLATION] += 2 * dropped  # it is a difference of two entries of g
        report[GAP] += dropped * float((state[HIGH] - state[LOW]).sum())
    widen_gap(report, error)
    if error > run.limits.tol:
        if report[VIOLATION] <= 4 * error or run.gram.precision is np.float64:
            run.halted = Status.UNRESOLVED
        report[VIOLATION] = max(report[VIOLATION], error)
    return report
