"""Whole kernel matrices, for when many fits will read values that are costly to compute."""

import numpy as np

from widemargin.kernels import OverflowingKernelError, make_gram
from widemargin.kernels.base import WITH_GAMMA, KernelFunction, Matrix, tile_width
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.linear import LinearGram
from widemargin.kernels.supplied import count_rows
from widemargin.kernels.sweeps import finish_products
from widemargin.runtime.scratch import aligned_zeros
from widemargin.runtime.team import Team

_COSTLY = 1e-9  # seconds a value
_SECONDS_PER_CALL = 0.05


def _fill(gram: FusedGram, out: np.ndarray, team: Team) -> None:
    rows = np.arange(len(gram.magnitudes))
    step = max(64, int(_SECONDS_PER_CALL / gram.product_seconds(len(rows), 2)))
    for first in range(0, len(rows), step):
        last = min(first + step, len(rows))
        gram.rectangle(rows[:last], rows[first:last], out[first:], team)
        out[:first, first:last] = out[first:last, :first].T


class KeptMatrix:
    """K in float64, for one kernel after another.

    Where `memory` has room for a second matrix, the inner products of the rows are computed
    once, and every gamma and degree is a function of those.
    """

    def __init__(self, X: Matrix, memory: float) -> None:
        self._X, n = X, count_rows(X)
        self._shape = n, tile_width(n, np.float64)
        self._room = memory // (8 * self._shape[0] * self._shape[1])
        self._values: np.ndarray | None = None
        self._products: np.ndarray | None = None
        self._centred: bool | None = None

    def pays(self, function: KernelFunction) -> bool:
        if self._room < 1 or function.kind not in WITH_GAMMA:
            return False
        try:
            gram = make_gram(function, self._X, 0)
        except OverflowingKernelError:
            return False
        return isinstance(gram, FusedGram) and gram.seconds_per_value > _COSTLY

    def _allocate(self) -> np.ndarray:
        return aligned_zeros(self._shape[0] * self._shape[1], np.float64).reshape(self._shape)

    def compute(self, function: KernelFunction, team: Team) -> np.ndarray:
        """K in the first columns of an array, which holds until the next call."""
        n = self._X.shape[0]
        values = self._values = self._allocate() if self._values is None else self._values
        if self._room < 2:
            _fill(FusedGram(function, self._X), values, team)
            return values[:n]
        products = self._products = self._allocate() if self._products is None else self._products
        if self._centred != function.centred:
            linear = KernelFunction("linear", sums_to_zero=function.centred)
            _fill(LinearGram(linear, self._X), products, team)
            self._centred = function.centred
        formula, biases = function.formula(), np.zeros(self._shape[1])
        biases[:n] = function.biases(products.diagonal()[:n])
        team.share(
            lambda tickets: finish_products(formula, products[:n], biases, values, tickets),
            n * n * 1e-9,
        )
        return values[:n]
