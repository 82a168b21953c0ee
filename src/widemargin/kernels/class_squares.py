"""Sharing costly kernel values between the pairs of a one-vs-one fit.

Three quarters of a pair's tile are the squares within its two classes and a mirror image. Each
class's square is computed once, for all the pairs and folds that it is in. Small classes are solved
a span at a time, and each span then counts as one class here.
"""

from itertools import pairwise, starmap
from typing import Any

import numpy as np

from widemargin.kernels.gram import Gram, Precision
from widemargin.kernels.supplied import gather
from widemargin.runtime import costs
from widemargin.runtime.threads import ThreadPool

_LEAST_USES = 2
_SMALL = 800  # rows


class ClassSquares:
    """K within each class whose pairs fit in a tile, from when it is first wanted."""

    def __init__(self, labels: np.ndarray, kept: np.ndarray) -> None:
        self.labels, self.kept = labels, kept
        self._squares: dict[tuple[int, Precision], tuple[np.ndarray, np.ndarray]] = {}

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
    def size(self) -> int:
        """The values in all the squares."""
        return int((np.bincount(self.labels)[self.kept] ** 2).sum())

    @property
    def nbytes(self) -> int:
        """Only the squares of small classes are usually wanted in float64."""
        sizes = np.bincount(self.labels)[self.kept]
        return int(np.where(sizes <= _SMALL, 8, 4) @ sizes**2)

    def parts(self, rows: np.ndarray) -> list[slice]:
        """The run of each class, if the rows are of one or two that are kept; otherwise none."""
        labels = self.labels[rows]
        cuts = [0, *(np.flatnonzero(labels[1:] != labels[:-1])[:2] + 1).tolist(), len(rows)]
        kept = len(cuts) <= 3 and self.kept[labels].all()
        return list(starmap(slice, pairwise(cuts))) if kept else []

    def square(
        self, gram: Gram, label: int, precision: Precision, pool: ThreadPool
    ) -> tuple[np.ndarray, np.ndarray]:
        """A class's rows and their values. Threads that race compute the same."""
        if (label, precision) not in self._squares:
            rows = np.flatnonzero(self.labels == label)
            values = gram.tile(rows, precision, pool)[: len(rows), : len(rows)].copy()
            self._squares[label, precision] = rows, values
        return self._squares[label, precision]


class PairGram:
    """`gram`, but with tiles that are put together from `squares` where they can be."""

    def __init__(self, gram: Gram, squares: ClassSquares) -> None:
        self._gram, self._squares = gram, squares

    def __getattr__(self, name: str) -> Any:
        return getattr(self._gram, name)

    def tile_values(self, rows: np.ndarray) -> int:
        parts = self._squares.parts(rows)
        return (
            parts[0].stop * (len(rows) - parts[0].stop) if parts else self._gram.tile_values(rows)
        )

    def tile(
        self, rows: np.ndarray, precision: Precision, pool: ThreadPool, corner: int = 0
    ) -> np.ndarray:
        parts = self._squares.parts(rows)
        labels = (int(self._squares.labels[rows[part.start]]) for part in parts)
        squares = [self._squares.square(self._gram, label, precision, pool) for label in labels]
        out = self._gram.tile(rows, precision, pool, parts[0].stop if parts else 0)
        for part, (members, values) in zip(parts, squares, strict=True):
            if np.array_equal(members, rows[part]):
                out[part, part] = values
            else:
                gather(values, members.searchsorted(rows[part]), out, pool, part.start)
        return out
