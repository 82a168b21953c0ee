"""Rounding: how large it is, and how it limits what descent can aim for."""

import math
from typing import NamedTuple

import numpy as np

from widemargin.kernels.gram import Precision
from widemargin.solvers.problem import dot

UNIT = {np.float32: 2.0**-24, np.float64: 2.0**-53}
NEGLIGIBLE = 1e-6  # of tol: an error that no number of steps could make matter
_UNLUCKY = 3  # times the typical error, which the worst row may well have
_ROUGHEST = 1e-3  # the error in a float32 kernel value, above which descent starts in float64
_TINIEST = 1e-10  # smaller kernel values call for coefficients whose squares overflow float32
_WIDEST_TARGETS = 1e15  # SMO squares their differences
_USELESS = 0.05  # an error in g, as a share of the targets' range, that leaves nothing to descend
_ROOM = 10  # typical errors, which a certificate from float32 values adds to the violation
_LEAST_LEFT = 0.1  # of tol; descent to less would cost more than a certificate in float64


def rounding(magnitudes: np.ndarray, b: np.ndarray, precision: Precision) -> float:
    """The typical error in Kb, when the errors of K's entries add at random."""
    weighted = magnitudes * b
    return 2 * UNIT[precision] * math.sqrt(dot(weighted, weighted))


def worst_rounding(magnitudes: np.ndarray | float, b: np.ndarray) -> float:
    """The error in float64 that the unluckiest row may have, in whatever order Kb is summed."""
    sizes = abs(magnitudes * b)
    return UNIT[np.float64] * (2 * _UNLUCKY * math.sqrt(dot(sizes, sizes)) + float(sizes.sum()))


def float32_serves(magnitudes: np.ndarray, targets: np.ndarray) -> bool:
    """Whether descent can start in float32."""
    in_range = _TINIEST <= magnitudes.max() <= _ROUGHEST / UNIT[np.float32]
    return bool(in_range and np.ptp(targets) <= _WIDEST_TARGETS)


class Resolution(NamedTuple):
    """What one descent can achieve, given the error in its gradient."""

    tol: float  # the violation to aim for
    useless_error: float
    noise: float = 0.0  # a violation below which rounding alone can seem to improve the objective
    lost: bool = False  # whether the error has passed `useless_error`
    bounded: bool = False  # whether the certificate may add that error, and needs room for it

    @classmethod
    def at_start(
        cls, tol: float, targets: np.ndarray, typical_value: float, bounded: bool
    ) -> "Resolution":
        """`rounding` takes every value to be large, so a small `typical_value` allows more."""
        useless = max(_USELESS * float(np.ptp(targets)), 100 * tol) / typical_value
        return cls(tol, useless, bounded=bounded)

    def at(
        self,
        magnitudes: np.ndarray,
        b: np.ndarray,
        b0: np.ndarray,
        precision: Precision,
        user_tol: float,
    ) -> "Resolution":
        """Once descent has come to b, from b0 where g was exact.

        In float64, an error beyond the user's tol will fail the certificate anyway, so descent
        stops well above it.
        """
        error, noise = rounding(magnitudes, b, precision), self.noise
        if precision is np.float64:
            floor, noise = 4 * error if error > user_tol else error, 100 * error
        else:  # its errors are mostly the same from round to round, so descent can go below them
            floor = rounding(magnitudes, b - b0, precision) / 10 if error > 10 * self.tol else 0
        lost = self.lost or not error <= self.useless_error
        tol, left = max(self.tol, floor), user_tol - _ROOM * error
        if self.bounded and left > -user_tol / 2:  # the errors are seldom quite as large
            tol = min(tol, max(left, _LEAST_LEFT * user_tol))
        return Resolution(tol, self.useless_error, noise, lost, self.bounded)
