"""The way in: a batch of problems goes to the method that suits it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from widemargin.kernels.base import Gram
from widemargin.kernels.cache import ColumnCache
from widemargin.kernels.linear import LinearGram
from widemargin.runtime.team import Team
from widemargin.solvers import direct
from widemargin.solvers.card import IN_FLIGHT, Card
from widemargin.solvers.decomposition import Decomposition
from widemargin.solvers.gradient import rounding, worst_rounding
from widemargin.solvers.linear.primal import Primal
from widemargin.solvers.problem import (
    FREE_WIDTH,
    GAP,
    REPORT_COLUMNS,
    STATUS,
    STEPS,
    VIOLATION,
    B,
    Known,
    Limits,
    Problems,
    Solutions,
    Status,
)
from widemargin.solvers.start import group_sums
from widemargin.solvers.trail import Trail

R = TypeVar("R")

_NEGLIGIBLE = 1e-6  # of tol: rounding that no number of steps could make matter
_BYTES_PER_ENTRY = 10  # of a float64 tile, with the factor of a Newton step


def largest_block(memory: float) -> int:
    """The side of the largest tile that leaves room for a second problem in `memory` bytes."""
    return max(64, min(2048, math.isqrt(int(memory) // (2 * _BYTES_PER_ENTRY))))


def share_memory(gram: Gram, memory: float, sizes: Sequence[int]) -> tuple[int, int]:
    """How many batches of these sizes may run at once, and the bytes for each one's columns.

    The threads play no part, so that the model cannot depend on their number.
    """
    if isinstance(gram, Card):
        return IN_FLIGHT, 0
    side = max(64, min(largest_block(memory), max(sizes)))
    tiles, few = _BYTES_PER_ENTRY * side**2, min(2, len(sizes))
    columns = int(memory) // few - tiles // 2
    if max(sizes) > side and ColumnCache.pays(gram, max(sizes), columns):
        return few, columns
    return max(1, int(memory) // tiles), 0


@dataclass(frozen=True)
class Solver:
    gram: Gram
    limits: Limits
    team: Team
    watch: Callable[[float], None] = lambda violation: None
    trail: Trail | None = None  # if every batch is the last one with larger boxes

    def walk(self, steps: Sequence[Callable[["Solver"], R]]) -> list[R]:
        """Take steps that each solve the last one's batch with a larger C, while time lasts."""
        if isinstance(self.gram, Card):  # it has room for them all, and no step need wait
            return self.team.map(lambda step: step(self), steps, IN_FLIGHT)
        solver, results = replace(self, trail=Trail()) if len(steps) > 1 else self, []
        for step in steps:
            results.append(step(solver))
            if time.perf_counter() > self.limits.deadline:
                break
        return results

    def _solve_directly(
        self, problems: Problems, known: Known | None
    ) -> tuple[Solutions, Known | None] | None:
        """The whole batch at once, in a bounded number of steps, if it is small enough."""
        gram, trail, tol = self.gram, self.trail, self.limits.tol
        if isinstance(gram, Card):
            return (
                (gram.solve_directly(problems, self.limits), None) if gram.holds(problems) else None
            )
        if not direct.suits(problems):
            return None
        tile, values = None if trail is None else trail.tile, 0
        if tile is None:
            tile = gram.tile(problems.rows, np.float64, self.team)
            values = gram.tile_values(problems.rows)
        known = known if known is not None and known.error < _NEGLIGIBLE * tol else None
        b, image, report = direct.solve_directly(tile, problems, self.limits, known and known.image)
        if trail is None:
            return Solutions(b, report, values, {}), None
        trail.tile, error = tile, rounding(gram.magnitudes[problems.rows].max(), b, np.float64)
        return Solutions(b, report, values, {}), Known(image, error + (known.error if known else 0))

    def solve(self, problems: Problems) -> Solutions:
        count, limits = len(problems.starts) - 1, self.limits
        known = None if self.trail is None else self.trail.start(problems)
        if (attempt := self._solve_directly(problems, known)) is not None:
            (b, report, values, normals), learned = attempt
            error = worst_rounding(np.full(len(b), self.gram.magnitudes[problems.rows].max()), b)
            unfinished = np.flatnonzero(~(report[:, VIOLATION] + 3 * error <= limits.tol))
            report[:, GAP] = np.maximum(report[:, GAP], error * report[:, FREE_WIDTH])
            known = None
        else:
            b, report = problems.state[B].copy(), np.zeros((count, REPORT_COLUMNS))
            values, normals, unfinished, learned = 0, {}, np.arange(count), None

        def finish(p: int) -> tuple[int, Known | None]:
            part, steps = slice(problems.starts[p], problems.starts[p + 1]), int(report[p, STEPS])
            if part.start == part.stop:
                return 0, None
            rows, state = problems.rows[problems.members[part]], problems.state[:, part].copy()
            primal = self._primal(problems.groups)
            # Only a linear model's w depends on where the data was centred, and so on the sums.
            sums = None if primal is None else group_sums(state, problems.groups)
            state[B] = b[part]
            if primal is not None and primal.suits(len(rows)):
                steps += primal.approach(rows, state, limits.tol / 4)[0]
            left = limits._replace(max_steps=limits.max_steps - steps)
            loop = Decomposition(self.gram, problems.groups, left, self.team, self.watch)
            report[p], b[part] = loop.solve(rows, state, known, sums), state[B]
            report[p, STEPS] += steps
            return loop.meter.kernel_values, loop.known if primal is None else None

        finished = self.team.map(finish, unfinished.tolist(), self._at_once)
        if isinstance(self.gram, LinearGram):
            normals = self._keep_weights(self.gram, problems, b, report)
        if self.trail is not None:
            if finished:  # their tiles have overwritten the shared one
                self.trail.tile, learned = None, finished[0][1] if count == 1 else None
            self.trail.record(problems, b, report, learned)
        return Solutions(b, report, values + sum(each[0] for each in finished), normals)

    def _keep_weights(
        self, gram: LinearGram, problems: Problems, b: np.ndarray, report: np.ndarray
    ) -> dict[int, Any]:
        """Certify an explicit w wherever another way of summing b @ X would give other scores."""
        design, normals, primal = gram.design, {}, self._primal(problems.groups)
        owners = np.arange(len(report)).repeat(np.diff(problems.starts))
        size = (
            math.sqrt(gram.magnitudes[problems.rows].max(initial=0)) + design.layout.shift_length
        ) ** 2
        drift = abs(np.bincount(owners, b, len(report))) * gram.centred
        squares = np.bincount(owners, np.minimum(abs(b), 1e150) ** 2, len(report))
        errors = size * (drift + 1e-15 * np.sqrt(squares))
        fragile = ~(errors <= _NEGLIGIBLE * self.limits.tol) | (
            report[:, STATUS] >= Status.UNRESOLVED
        )
        report[:, GAP] = np.maximum(report[:, GAP], errors * report[:, FREE_WIDTH])
        assert primal is not None
        for p in np.flatnonzero(fragile).tolist():
            part = slice(problems.starts[p], problems.starts[p + 1])
            rows, state = problems.rows[problems.members[part]], problems.state[:, part].copy()
            state[B] = b[part]
            w = design.combine(rows, b[part], self.team)
            own = primal.certify(rows, state, w)
            own[STEPS] = report[p, STEPS]
            if own[STATUS] and report[p, STATUS]:
                own[STATUS] = report[p, STATUS]
            if self.limits.primal and own[STATUS] >= Status.UNRESOLVED:
                state = problems.state[:, part].copy()
                second, other = primal.solve(rows, state)
                if second[VIOLATION] < own[VIOLATION]:
                    own, b[part], w = second, state[B], other
            report[p], normals[p] = own, design.layout.sparse_row(w)
        return normals

    @property
    def _at_once(self) -> int:
        return IN_FLIGHT if isinstance(self.gram, Card) else 1

    def _primal(self, groups: int) -> Primal | None:
        if not isinstance(self.gram, LinearGram):
            return None
        return Primal(self.gram.design, groups, self.limits, self.team, self.watch)
