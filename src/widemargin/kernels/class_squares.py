"""Sharing costly kernel values between the pairs of a one-vs-one fit.

Three quarters of a pair's tile are the squares within its two classes and a mirror image. Each
class's square is computed once, for all the pairs and folds that it is in.
"""

from typing import Any

import numpy as np

from widemargin.kernels.gram import Gram, Precision
from widemargin.kernels.supplied import gather
from widemargin.runtime import costs
from widemargin.runtime.threads import ThreadPool

_LEAST_USES = 3


class ClassSquares:
    """K within each class whose pairs fit in a tile, in float64, from when it is first wanted."""

    def __init__(self, labels: np.ndarray, kept: np.ndarray) -> None:
        self.labels, self.kept = labels, kept
        self._squares: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @classmethod
    def if_they_pay(
        cls, gram: Gram, labels: np.ndarray, weightings: int, side: int, memory: float
    ) -> "ClassSquares | None":
        if not (gram.skips_squares and gram.storing_pays(costs.WORTH_COPYING)):
            return None
        sizes = np.bincount(labels)
        partners = np.sort(sizes).searchsorted(side - sizes, "right") - (2 * sizes <= side)
        squares = cls(labels, partners * weightings >= _LEAST_USES)
        return squares if 0 < squares.nbytes <= memory else None

    @property
    def nbytes(self) -> int:
        return 8 * int((np.bincount(self.labels)[self.kept] ** 2).sum())

    def corner(self, rows: np.ndarray) -> int:
        """Where the second class begins, if the rows are of two that are kept; otherwise 0."""
        labels = self.labels[rows]
        changes = np.flatnonzero(labels[1:] != labels[:-1])
        return int(changes[0]) + 1 if len(changes) == 1 and self.kept[labels].all() else 0

    def square(self, gram: Gram, label: int, pool: ThreadPool) -> tuple[np.ndarray, np.ndarray]:
        """A class's rows and their values. Threads that race compute the same."""
        if label not in self._squares:
            rows = np.flatnonzero(self.labels == label)
            values = gram.tile(rows, np.float64, pool)[: len(rows), : len(rows)].copy()
            self._squares[label] = rows, values
        return self._squares[label]


class PairGram:
    """`gram`, but with tiles that are put together from `squares` where they can be."""

    def __init__(self, gram: Gram, squares: ClassSquares) -> None:
        self._gram, self._squares = gram, squares

    def __getattr__(self, name: str) -> Any:
        return getattr(self._gram, name)

    def tile_values(self, rows: np.ndarray) -> int:
        corner = self._squares.corner(rows)
        return corner * (len(rows) - corner) or self._gram.tile_values(rows)

    def tile(
        self, rows: np.ndarray, precision: Precision, pool: ThreadPool, corner: int = 0
    ) -> np.ndarray:
        corner = self._squares.corner(rows)
        parts = [slice(0, corner), slice(corner, len(rows))] if corner else []
        labels = (int(self._squares.labels[rows[part.start]]) for part in parts)
        squares = [self._squares.square(self._gram, label, pool) for label in labels]
        out = self._gram.tile(rows, precision, pool, corner)
        for part, (members, values) in zip(parts, squares, strict=True):
            gather(values, members.searchsorted(rows[part]), out, part.start)
        return out
