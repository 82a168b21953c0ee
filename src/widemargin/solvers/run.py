"""The state that the driver carries from round to round."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from widemargin.solvers.counting import CountingGram
from widemargin.solvers.precision import Resolution
from widemargin.solvers.problem import Limits
from widemargin.solvers.report import Status


@dataclass
class Run:
    """One problem's solve. The variables themselves are in its `state`."""

    gram: CountingGram
    groups: int
    limits: Limits
    watch: Callable[[float], None]  # is told the violation as it falls
    resolution: Resolution
    block_size: int
    rounds: int = 0
    steps: int = 0
    halted: Status | None = None  # by a limit, a stall or the certificate
    certified: tuple[np.ndarray, np.ndarray] | None = None  # b then, and a mask of the exact g
    aim: float | None = None  # a lower violation to reach, if a bounded certificate lacked room

    @property
    def stopped(self) -> Status | None:
        """Why descent cannot go on, if it cannot: it was `halted`, or g is lost in rounding."""
        return self.halted or (Status.UNRESOLVED if self.resolution.lost else None)

    def resolution_at(self, rows: np.ndarray, b: np.ndarray, b0: np.ndarray) -> Resolution:
        magnitudes = self.gram.magnitudes.take(rows)
        return self.resolution.at(magnitudes, b, b0, self.gram.precision, self.limits.tol)
