"""Whole kernel matrices, for when many fits will read values that are costly to compute."""

from dataclasses import replace

import numpy as np

from widemargin.kernels.choice import needs_care
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.gram import Gram, Matrix, tile_width
from widemargin.kernels.supplied import count_rows
from widemargin.kernels.sweeps import finish_products
from widemargin.runtime import costs
from widemargin.runtime.scratch import aligned_zeros
from widemargin.runtime.threads import ThreadPool


def _fill(gram: Gram, out: np.ndarray, pool: ThreadPool) -> None:
    rows = np.arange(len(gram.magnitudes))
    step = max(64, int(costs.LONGEST_CALL / gram.product_seconds(len(rows), 2)))
    for first in range(0, len(rows), step):
        last = min(first + step, len(rows))
        gram.rectangle(rows[:last], rows[first:last], out[first:], pool)
        out[:first, first:last] = out[first:last, :first].T


class WholeMatrix:
    """K in float64, for one kernel after another.

    Where `memory` has room for a second matrix, the rows' inner products or separations are
    computed once, and every gamma and degree is a function of those.
    """

    def __init__(self, X: Matrix, memory: float) -> None:
        self._X, n = X, count_rows(X)
        self._shape = n, tile_width(n, np.float64)
        self._room = memory // (8 * self._shape[0] * self._shape[1])
        self._values: np.ndarray | None = None
        self._products: np.ndarray | None = None
        self._source: object = None  # what the products are of

    def pays(self, function: KernelFunction) -> bool:
        if self._room < 1 or "gamma" not in function.record.parameters:
            return False
        gram = FusedGram(function, self._X)
        return gram.storing_pays(costs.WORTH_COPYING) and not needs_care(function, gram.magnitudes)

    def _allocate(self) -> np.ndarray:
        return aligned_zeros(self._shape[0] * self._shape[1], np.float64).reshape(self._shape)

    def compute(self, function: KernelFunction, pool: ThreadPool) -> np.ndarray:
        """K in the first columns of an array, which holds until the next call."""
        n = self._X.shape[0]
        values = self._values = self._allocate() if self._values is None else self._values
        if self._room < 2 or function.by_feature:
            _fill(FusedGram(function, self._X), values, pool)
            return values[:n]
        products = self._products = self._allocate() if self._products is None else self._products
        formula, biases = function.formula, np.zeros(self._shape[1])
        base = KernelFunction("linear", sums_to_zero=function.centred)
        if not function.of_products:  # then its argument is gamma times that at a gamma of 1
            base = replace(function, gamma=1.0, bare=True)
            formula = formula._replace(scale=function.gamma**0.5)
        if self._source != (base.kind, base.centred):
            _fill(FusedGram(base, self._X), products, pool)
            self._source = base.kind, base.centred
        if function.of_products:
            biases[:n] = function.biases(products.diagonal()[:n])
        pool.share(
            lambda tickets: finish_products(formula, products[:n], biases, values, tickets),
            n * n * costs.FINISHED_VALUE,
        )
        return values[:n]
