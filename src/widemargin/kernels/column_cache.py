"""Keeping one problem's columns, when a kernel value costs far more to compute than to read."""

import numpy as np

from widemargin.kernels.gram import Gram, tile_width
from widemargin.kernels.supplied import stored_product
from widemargin.runtime import costs
from widemargin.runtime.scratch import aligned_zeros
from widemargin.runtime.threads import ThreadPool

_LEAST_SHARE = 0.2  # of the columns; a smaller cache fills before the solver revisits any
_AT_ONCE = 512  # columns


class ColumnCache:
    """Float32 columns over all of `rows`, kept from the first time that their variables move.

    A column is computed for the rows outside the active set too, which need it in the end.
    """

    @staticmethod
    def pays(gram: Gram, rows: int, memory: int) -> bool:
        return gram.storing_pays(costs.WORTH_CACHING) and memory >= _LEAST_SHARE * 4 * rows * rows

    def __init__(self, gram: Gram, rows: np.ndarray, memory: int, pool: ThreadPool) -> None:
        self._gram, self._pool, self._rows = gram, pool, np.unique(rows)
        width = tile_width(len(self._rows), np.float32)
        height = min(len(self._rows), memory // (4 * width))
        self._values = aligned_zeros(height * width, np.float32).reshape(height, width)
        self._slots, self.stored = np.full(len(self._rows), -1), 0

    def product(
        self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """K[rows, columns] @ weights over the columns that are kept, and a mask of the others."""
        places = self._rows.searchsorted(columns)
        new = places[self._slots[places] < 0][: len(self._values) - self.stored]
        for first in range(0, len(new) if len(new) >= 32 else 0, _AT_ONCE):
            part = new[first : first + _AT_ONCE]
            self._gram.rectangle(
                self._rows, self._rows[part], self._values[self.stored :], self._pool
            )
            self._slots[part] = self.stored + np.arange(len(part))
            self.stored += len(part)
        slots = self._slots[places]
        kept = slots >= 0
        sums = stored_product(
            self._values, self._rows.searchsorted(rows), slots[kept], weights[kept], self._pool
        )
        return sums, ~kept

    @property
    def values_computed(self) -> int:
        return self.stored * len(self._rows)
