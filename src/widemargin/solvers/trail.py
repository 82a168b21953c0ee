"""Following a batch of problems while their boxes grow by a common factor, as they do with C.

A multiple of the last solution is then a good start, and its gradient needs no kernel values.
The sums must be zero.
"""

import numpy as np

from widemargin.solvers.problem import HIGH, LOW, NORM, B, G, Known, Problems
from widemargin.solvers.start import balance


class Trail:
    """The last solution."""

    def __init__(self) -> None:
        self._b: np.ndarray | None = None
        self.tile: np.ndarray | None = None  # of all the rows, if the batch is solved on one

    def record(
        self, problems: Problems, b: np.ndarray, report: np.ndarray, known: Known | None
    ) -> None:
        self._b, self._norms, self._known = b, report[:, NORM].copy(), known
        self._box = problems.state[HIGH] - problems.state[LOW]

    def start(self, problems: Problems) -> Known | None:
        """Set b in `problems`, and say what is known of its product with K."""
        b, state, count = self._b, problems.state, len(problems.starts) - 1
        if b is None or not len(b):
            return None
        owners = np.arange(count).repeat(np.diff(problems.starts))
        growth = (state[HIGH] - state[LOW]).max() / self._box.max()
        held_back = np.bincount(owners, abs(b) >= self._box, count) > 0
        # Along the ray, as far as the objective falls and the bounds allow.
        best = np.bincount(owners, state[G] * b, count) / np.maximum(self._norms, 1e-200)
        factors = np.where(held_back, np.clip(best, 1.0, growth), 1.0)
        state[B] = factors[owners] * b
        balance(problems, np.zeros((count, 1)))
        if self._known is None:
            return None
        image, error, _ = self._known
        return Known(factors[owners] * image, factors.max() * error, not held_back.any())
