"""What the solver asks of an accelerator beyond a `Gram`: SMO where the kernel values lie."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from widemargin.kernels.base import Gram, Precision
from widemargin.runtime.team import Team
from widemargin.solvers.block import Block
from widemargin.solvers.certificate import summarise
from widemargin.solvers.gradient import float32_serves
from widemargin.solvers.problem import REPORT_COLUMNS, STEPS, B, G, Limits, Problems, Solutions

MAX_VARIABLES = 4096  # that one program can hold in its registers
IN_FLIGHT = 128  # problems; a large card has about as many multiprocessors
_STEPS_PER_VARIABLE = 20


class Product(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


class Steps(NamedTuple):
    rows: np.ndarray
    state: np.ndarray
    tol: float
    limit: int


class Card(Gram):
    """Calls that threads make at the same time may be served together."""

    @abstractmethod
    def products(self, jobs: Sequence[Product], precision: Precision) -> list[np.ndarray]:
        """As `product`, for each."""

    @abstractmethod
    def step(self, jobs: Sequence[Steps], groups: int, precision: Precision) -> list[int]:
        """As `smo`, for each."""

    def holds(self, problems: Problems) -> bool:
        return 0 < np.diff(problems.starts).max() <= MAX_VARIABLES

    def solve_directly(self, problems: Problems, limits: Limits) -> Solutions:
        """As `direct.solve_directly`, with steps in float32 and the certificate in float64."""
        parts = [slice(*ends) for ends in pairwise(problems.starts.tolist())]
        posed = [p for p, part in enumerate(parts) if part.start < part.stop]
        rows = [problems.rows[problems.members[parts[p]]] for p in posed]
        targets = [problems.state[G, parts[p]] for p in posed]
        states = [problems.state[:, parts[p]].copy() for p in posed]

        def recompute() -> int:
            used = [state[B].nonzero()[0] for state in states]
            each = zip(rows, states, used, strict=True)
            jobs = [Product(own, own[kept], state[B, kept]) for own, state, kept in each]
            for state, target, sums in zip(
                states, targets, self.products(jobs, np.float64), strict=True
            ):
                state[G] = target - sums
            return sum(len(job.rows) * len(job.columns) for job in jobs)

        values = recompute() if problems.state[B].any() else 0
        rough = float32_serves(self.magnitudes[problems.rows])
        jobs = [
            Steps(
                own, state, 0.8 * limits.tol, min(limits.max_steps, _STEPS_PER_VARIABLE * len(own))
            )
            for own, state in zip(rows, states, strict=True)
        ]
        b, report = np.empty(len(problems.members)), np.zeros((len(parts), REPORT_COLUMNS))
        report[posed, STEPS] = self.step(jobs, problems.groups, np.float32 if rough else np.float64)
        values += recompute() + sum(len(own) ** 2 for own in rows)
        for p, state, target in zip(posed, states, targets, strict=True):
            summarise(state, target, problems.groups, report[p])
            b[parts[p]] = state[B]
        return Solutions(b, report, values, {})


class CardBlock(Block):
    """A block whose tile comes to the host only if Newton's method needs it."""

    def __init__(
        self,
        card: Card,
        rows: np.ndarray,
        precision: Precision,
        state: np.ndarray,
        groups: int,
        max_steps: int,
    ) -> None:
        super().__init__(np.empty((0, 0), precision), state, groups, max_steps)
        self._card, self._rows, self._precision = card, rows, precision

    def _smo(self, tol: float, limit: int) -> int:
        job = Steps(self._rows, self._state, tol, limit)
        return self._card.step([job], self._groups, self._precision)[0]

    def _newton(self) -> None:
        if not len(self._tile):
            self._tile = self._card.tile(self._rows, self._precision, Team())
        super()._newton()
