"""The way in: a batch of problems goes to the method that suits it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.runtime import costs
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers import direct, driver
from widemargin.solvers.linear.primal import Primal
from widemargin.solvers.precision import NEGLIGIBLE, rounding, worst_rounding
from widemargin.solvers.problem import HIGH, LOW, B, KnownProduct, Limits, Problems, Solutions
from widemargin.solvers.report import REPORT_COLUMNS, STEPS, VIOLATION, widen_gap
from widemargin.solvers.warm_start import RisingC, group_sums

_BYTES_PER_ENTRY = 10  # of a float64 tile, with the factor of a Newton step


def largest_block(memory: float) -> int:
    """The side of the largest tile that leaves room for a second problem in `memory` bytes."""
    return max(64, min(2048, math.isqrt(int(memory) // (2 * _BYTES_PER_ENTRY))))


def share_memory(gram: Gram, memory: float, sizes: Sequence[int]) -> tuple[int, int]:
    """How many batches of these sizes may run at once, and the bytes for each one's columns.

    The threads play no part, so that the model cannot depend on their number.
    """
    if gram.accelerator:
        return gram.accelerator.at_once, 0
    side = max(64, min(largest_block(memory), max(sizes)))
    tiles = _BYTES_PER_ENTRY * side**2
    if gram.storing_pays(costs.WORTH_CACHING):  # threads share the values of one as well as of two
        at_once = max(1, int(memory) // (tiles // 2 + 4 * max(sizes) ** 2))
        return at_once, int(memory) // min(at_once, len(sizes)) - tiles // 2
    return max(1, int(memory) // tiles), 0


@dataclass(frozen=True)
class Solver:
    """Solves batches on one Gram matrix. `watch` is told the violation as it falls."""

    gram: Gram
    limits: Limits
    pool: ThreadPool
    watch: Callable[[float], None] = lambda violation: None
    path: RisingC | None = None  # if every batch is the last one with a larger C

    def with_limits(self, **changes: Any) -> "Solver":
        return replace(self, limits=self.limits._replace(**changes))

    def follow_path[R](self, steps: Sequence[Callable[["Solver"], R]]) -> list[R]:
        """Take steps that each solve the last one's batch with a larger C, while time lasts."""
        if device := self.gram.accelerator:  # it has room for them all, and no step need wait
            return self.pool.map(lambda step: step(self), steps, device.at_once)
        solver, results = replace(self, path=RisingC()) if len(steps) > 1 else self, []
        for step in steps:
            results.append(step(solver))
            if time.perf_counter() > self.limits.deadline:
                break
        return results

    def solve(self, problems: Problems) -> Solutions:
        """Small batches are tried all at once. The driver then finishes what is left."""
        known = self.path.start(problems) if self.path else None
        b, low, high = problems.state[B].copy(), problems.state[LOW], problems.state[HIGH]
        assert not ((b < low) | (b > high)).any(), (
            "a start must be within its bounds: see `balance`"
        )
        count, device = len(problems.starts) - 1, self.gram.accelerator
        solved, product = self._solve_together(problems, known)
        if solved is None:
            report = np.zeros((count, REPORT_COLUMNS))
            values, unfinished = 0, np.arange(count)
        else:
            (b, report, values, _), known = solved, None
            error = worst_rounding(self.gram.magnitudes[problems.rows].max(), b)
            unfinished = np.flatnonzero(~(report[:, VIOLATION] + 3 * error <= self.limits.tol))
            widen_gap(report, error)
        finished = self.pool.map(
            lambda p: self._finish(problems, p, b, report, known),
            unfinished.tolist(),
            device.at_once if device else 1,
        )
        w = self._primal(problems).certify_weights(problems, b, report) if self.gram.design else {}
        if self.path:
            if finished:  # their tiles have overwritten the shared one
                self.path.tile, product = None, finished[0][0] if count == 1 else None
            self.path.record(problems, b, report, product)
        return Solutions(b, report, values + sum(each[1] for each in finished), w)

    def _solve_together(
        self, problems: Problems, known: KnownProduct | None
    ) -> tuple[Solutions | None, KnownProduct | None]:
        """A bounded number of steps on every problem, if the batch is small enough; and Kb."""
        gram, path, limits = self.gram, self.path, self.limits
        if device := gram.accelerator:
            return device.solve_batch(problems, limits, self.pool, self.watch), None
        tile, values, steps = path.tile if path else None, 0, np.zeros(1)
        if not path and direct.suits_float32(gram, problems, limits):
            rough = gram.tile(problems.rows, np.float32, self.pool)
            values = gram.tile_values(problems.rows)
            b, _, report = direct.solve_directly(gram, rough, problems, limits, None, self.pool)
            if (report[:, VIOLATION] <= limits.tol).all() or not direct.suits(problems):
                return Solutions(b, report, values, {}), None
            problems, steps = problems._replace(state=problems.state.copy()), report[:, STEPS]
            problems.state[B] = b
            limits = limits._replace(max_steps=limits.max_steps - int(steps.max()))
        if not direct.suits(problems):
            return None, None
        if tile is None:
            tile = gram.tile(problems.rows, np.float64, self.pool)
            values += gram.tile_values(problems.rows)
        known = known if known and known.error < NEGLIGIBLE * limits.tol else None
        b, product, report = direct.solve_directly(
            gram, tile, problems, limits, known and known.values, self.pool
        )
        report[:, STEPS] += steps
        if not path:
            return Solutions(b, report, values, {}), None
        path.tile, error = tile, rounding(gram.magnitudes[problems.rows].max(), b, np.float64)
        error += known.error if known else 0
        return Solutions(b, report, values, {}), KnownProduct(product, error)

    def _finish(
        self,
        problems: Problems,
        p: int,
        b: np.ndarray,
        report: np.ndarray,
        known: KnownProduct | None,
    ) -> tuple[KnownProduct | None, int]:
        """Take problem p on from its part of b and `report`, and update those."""
        (part, rows, state), steps, sums = problems.one(p), int(report[p, STEPS]), None
        if not len(rows):
            return None, 0
        if self.gram.design:  # w depends on where the data was centred, unless the sums hold
            sums = group_sums(state, problems.groups)
        state[B] = b[part]
        if self.gram.design and (primal := self._primal(problems)).suits(len(rows)):
            steps += primal.approach(rows, state, self.limits.tol / 4)[0]
        limits = self.limits._replace(max_steps=self.limits.max_steps - steps)
        report[p], product, values = driver.solve(
            self.gram, rows, state, problems.groups, limits, self.pool, self.watch, known, sums
        )
        b[part] = state[B]
        report[p, STEPS] += steps
        return None if self.gram.design else product, values

    def _primal(self, problems: Problems) -> Primal:
        return Primal(self.gram.design, problems.groups, self.limits, self.pool, self.watch)
