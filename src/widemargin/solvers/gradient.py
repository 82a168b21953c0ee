"""Computing g = target - Kb: its cost, its error, and making it exact where that counts."""

import math
from typing import Any

import numpy as np

from widemargin.kernels.base import Gram, Precision
from widemargin.kernels.cache import ColumnCache
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.symmetric import SIDE, symmetric_product
from widemargin.runtime.team import Team
from widemargin.solvers.certificate import summarise
from widemargin.solvers.problem import GROUP, HIGH, LEVEL, LOW, VIOLATION, B, G, Limits

UNIT = {np.float32: 2.0**-24, np.float64: 2.0**-53}
_UNLUCKY = 3  # times the typical rounding error
_TINIEST = 1e-10  # smaller kernel values call for coefficients whose squares overflow float32
_SECONDS_PER_ENTRY = 5e-11  # to store one in a tile


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Without BLAS, whose threads would compete with ours and whose sums depend on their number."""
    return float(np.einsum("i,i", a, b))


def rounding(magnitudes: np.ndarray, b: np.ndarray, precision: Precision) -> float:
    """The typical error in Kb, when the errors of K's entries add at random."""
    weighted = magnitudes * b
    return 2 * UNIT[precision] * math.sqrt(dot(weighted, weighted))


def worst_rounding(magnitudes: np.ndarray, b: np.ndarray) -> float:
    """The error in float64 that the unluckiest row may have, in whatever order Kb is summed."""
    return _UNLUCKY * rounding(magnitudes, b, np.float64) + UNIT[np.float64] * dot(
        magnitudes, abs(b)
    )


def float32_serves(magnitudes: np.ndarray) -> bool:
    """Whether kernel values keep enough digits in float32 for descent to start there."""
    return bool(_TINIEST <= magnitudes.max() <= 1e-3 / UNIT[np.float32])


def _firsts(rows: np.ndarray) -> np.ndarray | None:
    """A mask of the first in each run of equal rows, or None if no row repeats."""
    differs = rows[1:] != rows[:-1]
    return None if differs.all() else np.concatenate(([True], differs))


class Meter:
    """One problem's use of the Gram matrix, with an account of the work."""

    def __init__(self, gram: Gram, limits: Limits, team: Team) -> None:
        self.gram, self._limits, self._team = gram, limits, team
        self.precision = gram.fastest
        self.kernel_values = 0
        self._cache: ColumnCache | None = None
        # Choices follow this estimate of the seconds spent, never the clock, so they repeat.
        self.cost = 0.0

    def keep_columns(self, rows: np.ndarray) -> None:
        """From now on, if that pays. Every later product must be among `rows`."""
        gram, limits = self.gram, self._limits
        if len(rows) > limits.max_block and ColumnCache.pays(gram, len(rows), limits.memory):
            self._cache = ColumnCache(gram, rows, limits.memory, self._team)

    @property
    def keeps_columns(self) -> bool:
        return self._cache is not None

    def price(
        self, rows: int, columns: int | np.integer, precision: Precision | None = None
    ) -> float:
        double = (precision or self.precision) is np.float64
        return self.gram.product_seconds(rows, int(columns)) * (2 if double else 1)

    def tile_price(self, rows: np.ndarray) -> float:
        computed = self.gram.tile_values(rows) * self.gram.seconds_per_value
        return computed + len(rows) ** 2 * _SECONDS_PER_ENTRY

    def tile(self, rows: np.ndarray, precision: Precision | None = None) -> np.ndarray:
        self.kernel_values += self.gram.tile_values(rows)
        self.cost += self.tile_price(rows)
        return self.gram.tile(rows, precision or self.precision, self._team)

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision | None = None,
    ) -> np.ndarray:
        # Variables that share a row are next to each other, and share its kernel values.
        new_row, new_column = _firsts(rows), _firsts(columns)
        if new_column is not None:
            weights = np.add.reduceat(weights, np.flatnonzero(new_column))
            columns, weights = columns[new_column][weights != 0], weights[weights != 0]
        distinct = rows if new_row is None else rows[new_row]
        precision = precision or self.precision
        sums: Any = 0.0
        if self._cache is not None and precision is np.float32:
            before = self._cache.values_computed
            sums, left = self._cache.product(distinct, columns, weights)
            fresh = self._cache.values_computed - before
            self.kernel_values += fresh
            self.cost += fresh * self.gram.seconds_per_value
            columns, weights = columns[left], weights[left]
        self.kernel_values += len(distinct) * len(columns)
        self.cost += self.price(len(distinct), len(columns), precision)
        sums = sums + self.gram.product(distinct, columns, weights, precision, self._team)
        return sums if new_row is None else sums[np.cumsum(new_row) - 1]

    def recompute(
        self,
        rows: np.ndarray,
        state: np.ndarray,
        target: np.ndarray,
        which: np.ndarray,
        precision: Precision | None = None,
    ) -> None:
        """Replace the running g of some variables by one computed from nothing."""
        b, g, n = state[B], target[which], len(which)
        elsewhere = b != 0
        direct = self.price(n, np.count_nonzero(b[which]), np.float32)
        if n <= self._limits.max_block and direct > self.tile_price(rows[which]):
            g -= np.einsum("ij,j", self.tile(rows[which], precision)[:n, :n], b[which])
            elsewhere[which] = False
        elif isinstance(self.gram, FusedGram) and direct > (n * (n + SIDE) / 2) * (
            self.gram.seconds_per_value + 2 * _SECONDS_PER_ENTRY
        ):
            precision = precision or self.precision
            g -= symmetric_product(self.gram, rows[which], b[which], precision, self._team)
            self.kernel_values += n * (n + SIDE) // 2
            self.cost += self.price(n, (n + SIDE) // 2, precision)
            elsewhere[which] = False
        if elsewhere.any():
            g -= self.product(rows[which], rows[elsewhere], b[elsewhere], precision)
        state[G, which] = g

    def certify(
        self,
        rows: np.ndarray,
        state: np.ndarray,
        target: np.ndarray,
        groups: int,
        report: np.ndarray,
    ) -> None:
        """Report on all variables in float64.

        A variable that rests at its bound by far more than g's rounding error adds exactly
        nothing to the violation or the gap, so only the others are recomputed. The error is
        estimated beforehand and measured on those; the band widens until it covers both.
        """
        b, g, magnitudes = state[B], state[G], self.gram.magnitudes[rows]
        estimate = rounding(magnitudes, b, self.precision)
        estimates = estimate + UNIT[self.precision] * math.sqrt(dot(b, b)) * magnitudes
        pending, measured = np.ones(len(rows), bool), 0.0
        while True:
            summarise(state, target, groups, report)
            excess = g - np.where(state[GROUP], report[LEVEL + 1], report[LEVEL])
            band = 4 * estimates + (8 * measured + min(2 * report[VIOLATION], self._limits.tol))
            near = ((excess > -band) & (b < state[HIGH])) | ((excess < band) & (b > state[LOW]))
            which = np.flatnonzero(near & pending)
            if not len(which):
                return
            before = g[which]
            self.recompute(rows, state, target, which, np.float64)
            measured = max(measured, float(np.abs(g[which] - before).max()))
            pending[which] = False
