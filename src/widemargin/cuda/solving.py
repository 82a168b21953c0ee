"""Solving blocks and whole batches on the GPU."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from widemargin.kernels.gram import Accelerator, Precision
from widemargin.solvers.certificate import summary
from widemargin.solvers.precision import float32_serves
from widemargin.solvers.problem import TARGET, B, G, Limits, Problems, Solutions
from widemargin.solvers.report import REPORT_COLUMNS, STEPS

_STEPS_PER_VARIABLE = 20


class ProductJob(NamedTuple):
    """The arguments of `Gram.product`."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


class SmoJob(NamedTuple):
    """A state to improve on the tile of its rows, in at most `limit` steps."""

    rows: np.ndarray
    state: np.ndarray
    tol: float
    limit: int


class CudaSolver(Accelerator):
    """See `Accelerator`. `products` and `steps` each launch many jobs, in a given precision."""

    max_variables = 4096  # that one program can hold in its registers
    batch_variables = 1 << 21
    at_once = 128  # a large GPU has about as many multiprocessors

    def __init__(
        self,
        magnitudes: np.ndarray,
        products: Callable[[Sequence[ProductJob], Precision], list[np.ndarray]],
        steps: Callable[[Sequence[SmoJob], int, Precision], list[int]],
    ) -> None:
        self._magnitudes, self._products, self._steps = magnitudes, products, steps

    def smo(
        self,
        rows: np.ndarray,
        state: np.ndarray,
        groups: int,
        precision: Precision,
        tol: float,
        max_steps: int,
    ) -> int:
        return self._steps([SmoJob(rows, state, tol, max_steps)], groups, precision)[0]

    def _recompute(self, jobs: Sequence[SmoJob]) -> int:
        """Set each g from its b, in float64. Returns the number of kernel values."""
        products = [ProductJob(rows, rows[s[B] != 0], s[B, s[B] != 0]) for rows, s, *_ in jobs]
        for job, sums in zip(jobs, self._products(products, np.float64), strict=True):
            job.state[G] = job.state[TARGET] - sums
        return sum(len(each.rows) * len(each.columns) for each in products)

    def solve_batch(self, problems: Problems, limits: Limits) -> Solutions:
        """The steps are in float32 if that serves, and the certificate in float64."""
        posed, jobs = np.flatnonzero(np.diff(problems.starts)), []
        for _, rows, state in map(problems.one, posed.tolist()):
            state[G], most = state[TARGET], min(limits.max_steps, _STEPS_PER_VARIABLE * len(rows))
            jobs.append(SmoJob(rows, state, 0.8 * limits.tol, most))
        values = self._recompute(jobs) if problems.state[B].any() else 0
        rough = float32_serves(self._magnitudes[problems.rows], problems.state[TARGET])
        steps = self._steps(jobs, problems.groups, np.float32 if rough else np.float64)
        values += self._recompute(jobs) + sum(len(job.rows) ** 2 for job in jobs)
        report = np.zeros((len(problems.starts) - 1, REPORT_COLUMNS))
        report[posed] = [summary(job.state, problems.groups) for job in jobs]
        report[posed, STEPS] = steps
        return Solutions(np.concatenate([job.state[B] for job in jobs]), report, values, {})
