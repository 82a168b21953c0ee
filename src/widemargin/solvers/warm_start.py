"""Starting points: feasible ones, those from a smaller C, and what a sample can foretell."""

import math
from collections.abc import Callable

import numpy as np

from widemargin.runtime import costs
from widemargin.runtime.jit import compiled
from widemargin.solvers.problem import (
    GROUP,
    HIGH,
    LOW,
    TARGET,
    B,
    G,
    KnownProduct,
    Problems,
    fractions,
    is_free,
)
from widemargin.solvers.report import NORM
from widemargin.solvers.run import Run
from widemargin.solvers.working_set import LARGEST_ACTIVE, Forecast, Violations

_STRIDE = 2654435761  # a prime, so that it visits every variable, in a scattered order
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, however the rows are sorted
_THINNING = 8  # variables for each one in a forecast's sample
_SAMPLE_TOL = 0.1  # of the sample's first violation
_ROOM = 1.6  # places in the active set for each variable that is foreseen to move


@compiled
def balance(problems: Problems, sums: np.ndarray) -> None:
    """Clip b to its bounds, then move as few variables as will give group g the sum sums[p, g].

    Free variables move first. The order is scattered, since real files are often sorted.
    """
    state = problems.state
    for p in range(len(sums)):
        first, n = problems.starts[p], problems.starts[p + 1] - problems.starts[p]
        for group in range(problems.groups):
            missing, size = sums[p, group], abs(sums[p, group])
            for k in range(first, first + n):
                if state[GROUP, k] == group:
                    for bound in (LOW, HIGH):
                        beyond = (state[B, k] - state[bound, k]) * (1 if bound == HIGH else -1)
                        if beyond > -1e-12 * abs(state[bound, k]):
                            state[B, k] = state[bound, k]
                    missing -= state[B, k]
                    size += abs(state[B, k])
            for turn in range(2 * n):
                k = first + turn * (_STRIDE % n) % n
                free = state[LOW, k] < state[B, k] < state[HIGH, k]
                # What rounding alone leaves missing must not take a variable off its bound.
                if state[GROUP, k] == group and (
                    free or (turn >= n and abs(missing) > 1e-14 * size)
                ):
                    bound = HIGH if missing > 0 else LOW
                    room = state[bound, k] - state[B, k]
                    if abs(room) <= abs(missing) * (1 + 1e-12):
                        state[B, k], missing = state[bound, k], missing - room
                    else:
                        state[B, k], missing = state[B, k] + missing, 0.0


def group_sums(state: np.ndarray, groups: int) -> np.ndarray:
    return np.array([state[B].sum(where=state[GROUP] == group) for group in range(groups)])


def restore_sums(run: Run, rows: np.ndarray, state: np.ndarray, sums: np.ndarray) -> bool:
    """Each step rounds b. If the drift of its `sums` rivals tol, undo it and return True."""
    drift = abs(group_sums(state, run.groups) - sums).max()
    if drift * run.gram.magnitudes[rows].max() < run.limits.tol / 10:
        return False
    balance(Problems.single(rows, state, run.groups), sums[None])
    return True


def start_on_ray(
    problems: Problems, b: np.ndarray, norms: np.ndarray, scaled: np.ndarray | bool = True
) -> np.ndarray:
    """Start problems whose sums are zero from the best multiple of b that their bounds allow.

    By problem, `norms` is b'Kb, and `scaled` whether to take a multiple. Returns the factors.
    """
    state, owners = problems.state, problems.owners()
    # The objective is largest at target'b / b'Kb times b.
    divisors = norms / np.maximum(np.bincount(owners, state[TARGET] * b, len(norms)), 1e-300)
    np.maximum.at(divisors, owners, abs(fractions(b, state)))
    divisors = np.where(scaled, np.maximum(divisors, 1e-300), 1.0)
    state[B] = b / divisors[owners]
    balance(problems, np.zeros((len(norms), 1)))
    return 1 / divisors


class RisingC:
    """The last solution of a batch whose bounds grow by a common factor, and whose sums are zero.

    A multiple of that solution is a good start, and its gradient needs no kernel values.
    """

    def __init__(self) -> None:
        self._b: np.ndarray | None = None
        self.tile: np.ndarray | None = None  # of all the rows, if the batch is solved on one

    def record(
        self, problems: Problems, b: np.ndarray, report: np.ndarray, known: KnownProduct | None
    ) -> None:
        self._b, self._norms, self._known = b, report[:, NORM].copy(), known
        at_bound = abs(fractions(b, problems.state)) >= 1
        self._bounded = np.bincount(problems.owners(), at_bound, len(report)) > 0  # or C is moot

    def start(self, problems: Problems) -> KnownProduct | None:
        """Set b in `problems`, and return its product with K if that is known."""
        if self._b is None or not len(self._b):
            return None
        factors = start_on_ray(problems, self._b, self._norms, self._bounded)
        if self._known is None:
            return None
        values, error = factors[problems.owners()] * self._known.values, self._known.error
        return KnownProduct(values, factors.max() * error, not self._bounded.any())


def forecast(
    run: Run, rows: np.ndarray, state: np.ndarray, descend: Callable[..., None]
) -> Forecast | None:
    """Which variables of a large problem will move from a start at zero, judged from a sample.

    At zero every variable violates, so nothing else tells which to make active. The sample's
    coefficients are too coarse to start from, but its model ranks the variables well.
    """
    gram, limits, n = run.gram, run.limits, len(rows)
    large = n > 4 * limits.max_block and gram.product_seconds(n, n) > costs.WORTH_FORECAST
    if not large or not limits.shrinking or gram.cache is not None or state[B].any():
        return None
    some = np.flatnonzero(np.arange(n) * _GOLDEN % 1 < 1 / _THINNING)
    sample = state.take(some, axis=1)
    # Bounded variables grow in number with the rows, and free ones more slowly.
    sample[LOW : HIGH + 1] *= math.sqrt(_THINNING)
    rough = run.resolution._replace(tol=_SAMPLE_TOL * Violations(sample, run.groups).largest)
    pilot = Run(gram, run.groups, limits, run.watch, rough, run.block_size)
    descend(pilot, rows[some], sample, forecast(pilot, rows[some], sample, descend), n - len(some))
    run.block_size = pilot.block_size

    used, free = sample[B] != 0, is_free(sample)
    expected = _THINNING * np.count_nonzero(used & ~free) + math.sqrt(_THINNING) * free.sum()
    if not free.any() or _ROOM * expected > LARGEST_ACTIVE * n:
        return None
    g = state[G] - gram.product(rows, rows[some[used]], sample[B][used]) - sample[G][free].mean()
    excesses = np.where(state[HIGH] > 0, g, -g)
    return Forecast(excesses, max(512, int(_ROOM * np.count_nonzero(excesses > 0))))
