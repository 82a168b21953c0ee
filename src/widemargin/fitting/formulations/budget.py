"""The error-budget form: the widest margin whose slacks sum to at most a budget.

It is the C-SVC at the C where the slacks, which only fall as C rises, meet the budget.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from widemargin.fitting.formulations.base import (
    Fitted,
    Formulation,
    Subproblems,
    kernel_size,
    patience,
)
from widemargin.fitting.formulations.margins import SoftMargin
from widemargin.solvers.report import (
    GAP,
    INTERCEPT,
    LEAST_FEASIBLE,
    NORM,
    REPORT_COLUMNS,
    STATUS,
    STEPS,
    VIOLATION,
    Status,
)
from widemargin.solvers.solver import Solver

_MAX_TRIALS = 100
_LEVEL = 1 - 1e-4  # of the last trial's slack; above it, raising C has gained nothing


class BudgetError(ValueError):
    """No boundary was found whose slacks meet the budget of a `BudgetSVC`.

    Attributes
    ----------
    budget : float
        What was asked for.
    smallest : float
        The least budget that a boundary was found to meet.
    proven : bool
        If false, the slacks were still falling when the problem became too ill-conditioned.

    Examples
    --------
    >>> from widemargin import BudgetError, BudgetSVC
    >>> try:
    ...     BudgetSVC(budget=1, kernel="linear").fit([[0], [1], [2]], [0, 1, 0])
    ... except BudgetError as error:
    ...     print(round(error.smallest, 1))
    2.0
    """

    def __init__(self, budget: float, smallest: float, proven: bool) -> None:
        super().__init__(budget, smallest, proven)
        self.budget, self.smallest, self.proven = budget, smallest, proven

    def __str__(self) -> str:
        if self.proven:
            return (
                f"No boundary keeps the slacks within budget={self.budget:g}. With this kernel, "
                f"the smallest feasible budget is {self.smallest:g}."
            )
        return (
            f"A boundary within budget={self.budget:g} is too fine to resolve; the smallest "
            f"feasible budget that was found is {self.smallest:g}. Scaling the features may help."
        )


class _Trial(NamedTuple):
    C: float
    slack: float
    fitted: Fitted


def _rounded_up(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 4)
    return float(f"{(math.floor(value / unit) + 2) * unit:.5g}")


def _next_cost(over: _Trial, within: _Trial, goal: float, bisect: bool) -> float:
    """Slack is piecewise linear in C, so interpolation ends it; bisection gets there."""
    if bisect or within.C > 4 * over.C:
        return math.sqrt(over.C * within.C)
    return over.C + (within.C - over.C) * min(
        0.999, (over.slack - goal) / (over.slack - within.slack)
    )


def _no_boundary(pair: Subproblems) -> Fitted:
    """w = 0, with the intercept that favours the heavier class."""
    report = np.zeros((1, REPORT_COLUMNS))
    report[0, INTERCEPT] = 1 if pair.totals(pair.targets * pair.weights)[0] >= 0 else -1
    return Fitted(np.zeros(len(pair.targets)), 0.0, report, 0)


def _out_of_reach(pair: Subproblems, slack: float, proven: bool) -> Fitted:
    """No boundary, and a report of the least slack that was found."""
    fitted = _no_boundary(pair)
    fitted.report[0, LEAST_FEASIBLE] = _rounded_up(min(slack, 2 * float(pair.lighter_side()[0])))
    fitted.report[0, STATUS] = Status.CONVERGED if proven else Status.UNRESOLVED
    return fitted


def _try(
    solver: Solver, pair: Subproblems, C: float, last: _Trial | None, max_steps: int
) -> _Trial:
    """The C-SVC, started from the `last` one. Slack needs more digits than the model does."""
    tol = solver.limits.tol
    if last is not None:
        start = last.fitted.fractions * last.C * pair.weights
        pair = pair._replace(start=start, start_norms=last.fitted.report[:, NORM])
    fitted = SoftMargin(C)(solver.with_limits(tol=tol / 100, max_steps=max_steps), pair)
    report, alphas = fitted.report[0], float(np.abs(fitted.fractions * C * pair.weights).sum())
    if report[VIOLATION] <= tol:
        late = time.perf_counter() > solver.limits.deadline
        report[STATUS] = Status.OUT_OF_TIME if late else Status.CONVERGED
    # With no alpha at its bound this is the hard margin, and what slack is left is within tol.
    hard = np.abs(fitted.fractions).max() < 1
    return _Trial(C, 0.0 if hard else (report[GAP] + alphas - report[NORM]) / C, fitted)


def _search(solver: Solver, pair: Subproblems, budget: float) -> Fitted:
    """Bracket C between a trial `over` the budget and one `within` it, and close in."""
    over = within = trial = None
    size, tol = kernel_size(solver, pair), solver.limits.tol
    C, steps, kernel_values, flat = 1 / max(size, 1e-100), 0, 0, False
    for turn in range(_MAX_TRIALS):
        left = solver.limits.max_steps - steps
        seeking = over is not None and within is None  # and the budget may be out of reach
        allowed = min(left, patience(pair.starts)) if seeking else left
        trial = _try(solver, pair, C, trial, allowed)
        status, steps = trial.fitted.report[0, STATUS], steps + int(trial.fitted.report[0, STEPS])
        kernel_values += trial.fitted.kernel_values
        if status:
            gave_up = status == Status.OUT_OF_STEPS and allowed < left
            if over and seeking and (gave_up or status >= Status.UNRESOLVED):
                level = flat or trial.slack > over.slack * _LEVEL > trial.slack * 0.99
                return _out_of_reach(pair, over.slack, level)
            break
        flat = over is not None and trial.slack > over.slack * _LEVEL
        over, within = (over, trial) if trial.slack <= budget else (trial, within)
        if within is None:
            if C * size > 1e30:  # the kernel is zero, so rounding will never intervene
                return _out_of_reach(pair, trial.slack, True)
            C *= 100 if flat else 10
            continue
        # By duality, |w|^2 / 2 is above the optimum by no more than the gap and the unspent budget.
        enough = min(tol * within.fitted.report[0, NORM] / 2 / within.C, tol * budget)
        if budget - within.slack <= enough or (over and within.C < over.C * (1 + 1e-7)):
            break
        C = C / 10 if over is None else _next_cost(over, within, budget - enough / 2, turn % 3 == 0)
    else:
        status = Status.STALLED

    assert trial is not None
    C, slack, (fractions, _, report, _, w, _) = within or trial
    report[0, STEPS], report[0, STATUS], fullest = steps, status, float(abs(fractions).max()) or 1.0
    if fullest < 1 and not status:  # the least C that gives this hard margin
        return Fitted(fractions / fullest, C * fullest, report, kernel_values, w)
    report[0, GAP] += C * max(0.0, budget - slack)
    return Fitted(fractions, C, report, kernel_values, w)


@dataclass(frozen=True)
class BudgetMargin(Formulation):
    """Minimise |w|, while the weighted slacks of each class pair sum to at most `budget`."""

    budget: float
    softer = "raise budget"

    def for_sample(self, share: float) -> Self:
        return replace(self, budget=self.budget * share)

    def __call__(self, solver: Solver, data: Subproblems) -> Fitted:
        solver, parts = solver.with_limits(primal=False), []
        for pair in map(data.only, range(len(data.starts) - 1)):
            ample = self.budget >= 2 * pair.lighter_side()[0]  # even w = 0 is within it
            parts.append(_no_boundary(pair) if ample else _search(solver, pair, self.budget))
        fractions, Cs, reports, counts, ws, _ = zip(*parts, strict=True)
        w = {p: each[0] for p, each in enumerate(ws) if each}
        return Fitted(
            np.concatenate(fractions), np.array(Cs), np.concatenate(reports), sum(counts), w
        )

    def verify(self, report: np.ndarray) -> None:
        worst = report[report[:, LEAST_FEASIBLE].argmax()]
        if worst[LEAST_FEASIBLE]:
            raise BudgetError(self.budget, float(worst[LEAST_FEASIBLE]), proven=not worst[STATUS])
