"""How far a computed kernel value may be from the true one. Certificates rest on this."""

import math

import numpy as np

from widemargin.kernels.catalogue import DIFFERENCE, POWER, TANIMOTO
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.panels import NEAR

_FLOAT32_NORMS = 1e-20, 1e20  # squared lengths whose sums and ratios float32 holds with room
_ONLY_FLOAT64 = 1e5  # a magnitude at which no descent starts in float32


def magnitudes(
    function: KernelFunction, norms: np.ndarray, terms: float = 1.0, sparse: bool = False
) -> np.ndarray:
    """`Gram.magnitudes` for rows of these norms, whose values are sums of so many `terms`.

    A norm is the sum of |x - shift| ** power. Every outer function but POWER has values and
    slopes no larger than about 1, except for the square root of Matern 1/2 near zero.
    """
    formula = function.formula
    # Errors add at random along a sum. LIBSVM's kernels leave this to the solvers' margins.
    growth = 1.0 if function.record.libsvm else 1 + math.sqrt(terms) / 4
    if function.record.unit_rows:  # rows of bits give equal terms, which all round one way
        return np.full(len(norms), growth + terms / 8)
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = norms * formula.scale**function.record.power + 2 * abs(formula.bias)
        if formula.term == TANIMOTO:  # a ratio, so size matters only where it leaves the range
            low, high = _FLOAT32_NORMS
            awkward = (sizes > 0) & ((sizes < low) | (sizes > high))
            return growth * np.where(awkward, _ONLY_FLOAT64 + sizes / 1e150, 4.0)
        if formula.term == DIFFERENCE:
            # A distance from differences is off by the rounding of u alone. One from inner
            # products is at least sqrt(NEAR) of u's length, and off by the rounding of |u|^2 over
            # four times that.
            return growth + np.sqrt(sizes) * (growth / (4 * math.sqrt(NEAR)) if sparse else 1.0)
        if formula.function == POWER:
            return growth * max(1, formula.degree) * sizes**formula.degree
        return growth * (1 + sizes)
