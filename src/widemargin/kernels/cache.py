"""Keeping one problem's columns, when a kernel value costs far more to compute than to read."""

from typing import TypeGuard

import numpy as np

from widemargin.kernels.base import tile_width
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.supplied import FunctionGram, stored_product
from widemargin.runtime.scratch import aligned_zeros
from widemargin.runtime.team import Team

_COSTLY = 3e-9  # seconds a value
_LEAST_SHARE = 0.2  # of the columns; a smaller cache fills before the solver revisits any
_AT_ONCE = 512


class ColumnCache:
    """Float32 columns over all of `rows`, kept from the first time that their variables move.

    A column is computed for the rows outside the shortlist too, since they will need it in the end.
    """

    @staticmethod
    def pays(gram: object, rows: int, memory: int) -> TypeGuard[FusedGram | FunctionGram]:
        costly = (
            isinstance(gram, FusedGram | FunctionGram)
            and gram.fastest is np.float32
            and gram.seconds_per_value > _COSTLY
        )
        return costly and memory >= _LEAST_SHARE * 4 * rows * rows

    def __init__(
        self, gram: FusedGram | FunctionGram, rows: np.ndarray, memory: int, team: Team
    ) -> None:
        self._gram, self._team, self._rows = gram, team, np.unique(rows)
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
                self._rows, self._rows[part], self._values[self.stored :], self._team
            )
            self._slots[part] = self.stored + np.arange(len(part))
            self.stored += len(part)
        slots = self._slots[places]
        kept = slots >= 0
        sums = stored_product(
            self._values, self._rows.searchsorted(rows), slots[kept], weights[kept], self._team
        )
        return sums, ~kept

    @property
    def values_computed(self) -> int:
        return self.stored * len(self._rows)
