"""The error-budget form: the widest margin whose slacks sum to at most a budget.

It is the C-SVC at the C where the slacks, which only fall as C rises, meet the budget.
"""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.fitting.classification import Answers, Batch, patience, soft_margin
from widemargin.solvers.problem import (
    GAP,
    LEAST_FEASIBLE,
    LEVEL,
    NORM,
    REPORT_COLUMNS,
    STATUS,
    STEPS,
    VIOLATION,
    Status,
)
from widemargin.solvers.solver import Solver

_MAX_TRIALS = 100


class BudgetError(ValueError):
    """No boundary was found that meets the budget. `smallest` is the least budget that one meets.

    Unless `proven`, the slacks were still falling when the problem became too ill-conditioned.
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
    answers: Answers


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


def _search(solver: Solver, batch: Batch, budget: float) -> Answers:
    """Raises BudgetError if raising C as far as float64 can follow leaves too much slack."""
    tol, most = solver.limits.tol, 2 * float(batch.lighter_side()[0])
    if budget >= most:  # even w = 0 is within it, and its margin is endless
        report = np.zeros((1, REPORT_COLUMNS))
        report[0, LEVEL] = 1 if batch.totals(batch.signs * batch.weights)[0] >= 0 else -1
        return Answers(np.zeros(len(batch.signs)), 0.0, report, 0)

    over: _Trial | None = None
    within: _Trial | None = None
    size = float(solver.gram.magnitudes[batch.rows].mean() * batch.weights.mean())
    C, steps, kernel_values, flat = 1 / max(size, 1e-100), 0, 0, False
    for turn in range(_MAX_TRIALS):
        limits = solver.limits._replace(tol=tol / 100, max_steps=solver.limits.max_steps - steps)
        if (
            blind := within is None
            and over is not None
            and limits.max_steps > patience(batch.starts)
        ):
            limits = limits._replace(max_steps=patience(batch.starts))  # the budget may be far off
        answers = soft_margin(replace(solver, limits=limits), batch, C)
        report, b = answers.report[0], answers.fills * C * batch.weights
        steps, kernel_values = steps + int(report[STEPS]), kernel_values + answers.kernel_values
        batch = batch._replace(start=b, start_norms=answers.report[:, NORM])
        if report[VIOLATION] <= tol:
            late = time.perf_counter() > limits.deadline
            report[STATUS] = Status.OUT_OF_TIME if late else Status.CONVERGED
        # With no alpha at its bound this is the hard margin, and what slack is left is within tol.
        alphas, hard = float(np.abs(b).sum()), np.abs(answers.fills).max() < 1
        trial = _Trial(C, 0.0 if hard else (report[GAP] + alphas - report[NORM]) / C, answers)
        if report[STATUS] != Status.CONVERGED:
            gave_up = blind and report[STATUS] == Status.OUT_OF_STEPS
            if (gave_up or report[STATUS] >= Status.UNRESOLVED) and within is None and over:
                level = flat or trial.slack > over.slack * (1 - 1e-4) > trial.slack * 0.99
                raise BudgetError(budget, _rounded_up(min(over.slack, most)), level)
            chosen = within or trial
            chosen.answers.report[0, STATUS] = report[STATUS]
            break
        flat = over is not None and trial.slack > over.slack * (1 - 1e-4)
        over, within = (over, trial) if trial.slack <= budget else (trial, within)
        if within is None:
            if C * size > 1e30:  # the kernel is zero, so rounding will never intervene
                raise BudgetError(budget, _rounded_up(min(trial.slack, most)), True)
            C *= 100 if flat else 10
            continue
        # By duality, |w|^2 / 2 is above the optimum by no more than the gap and the unspent budget.
        chosen, enough = within, tol * within.answers.report[0, NORM] / 2 / within.C
        enough = min(enough, tol * budget)
        if budget - within.slack <= enough or (over is not None and within.C < over.C * (1 + 1e-7)):
            break
        C = C / 10 if over is None else _next_cost(over, within, budget - enough / 2, turn % 3 == 0)
    else:
        chosen = within or trial
        chosen.answers.report[0, STATUS] = Status.STALLED

    fills, _, report, _, normals = chosen.answers
    report[0, STEPS], fullest = steps, float(np.abs(fills).max()) or 1.0
    if fullest < 1 and not report[0, STATUS]:  # the least C that gives this hard margin
        return Answers(fills / fullest, chosen.C * fullest, report, kernel_values, normals)
    report[0, GAP] += chosen.C * max(0.0, budget - chosen.slack)
    return Answers(fills, chosen.C, report, kernel_values, normals)


def budget_margin(solver: Solver, batch: Batch, budget: float) -> Answers:
    """A problem that cannot meet the budget gets w = 0, and a report of the least that it can."""
    solver, parts = replace(solver, limits=solver.limits._replace(primal=False)), []
    for problem in range(len(batch.starts) - 1):
        one = batch.only(problem)
        try:
            parts.append(_search(solver, one, budget))
        except BudgetError as error:
            report = np.zeros((1, REPORT_COLUMNS))
            report[0, STATUS] = Status.CONVERGED if error.proven else Status.UNRESOLVED
            report[0, LEAST_FEASIBLE] = error.smallest
            parts.append(Answers(0 * one.signs, 0.0, report, 0))
    fills, bounds, reports, counts, found = zip(*parts, strict=True)
    normals = {problem: each[0] for problem, each in enumerate(found) if each}
    return Answers(
        np.concatenate(fills), np.array(bounds), np.concatenate(reports), sum(counts), normals
    )
