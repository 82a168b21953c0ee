"""Sharing costly kernel values between the pairs of a one-vs-one fit.

Three quarters of a pair's tile are the squares within its two classes and a mirror image. Each
class's square is computed once, for all the pairs and folds that it is in.
"""

import numpy as np

from widemargin.kernels.base import Gram, Precision
from widemargin.kernels.fused import FusedGram
from widemargin.kernels.supplied import gather
from widemargin.runtime.team import Team

_COSTLY = 1e-9  # seconds a value; a cheaper one is no quicker to copy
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
        if type(gram) is not FusedGram or gram.seconds_per_value <= _COSTLY:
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

    def square(self, gram: FusedGram, label: int, team: Team) -> tuple[np.ndarray, np.ndarray]:
        """A class's rows and their values. Threads that race compute the same."""
        if label not in self._squares:
            rows = np.flatnonzero(self.labels == label)
            values = gram.tile(rows, np.float64, team)[: len(rows), : len(rows)].copy()
            self._squares[label] = rows, values
        return self._squares[label]


class PairGram(Gram):
    """See `Gram`. Its tiles are `gram`'s, put together from `squares` where they can be."""

    def __init__(self, gram: FusedGram, squares: ClassSquares) -> None:
        self._gram, self._squares = gram, squares
        self.magnitudes, self.fastest = gram.magnitudes, gram.fastest
        self.seconds_per_value = gram.seconds_per_value

    def tile_values(self, rows: np.ndarray) -> int:
        corner = self._squares.corner(rows)
        return corner * (len(rows) - corner) or self._gram.tile_values(rows)

    def tile(self, rows: np.ndarray, precision: Precision, team: Team) -> np.ndarray:
        corner = self._squares.corner(rows)
        parts = [slice(0, corner), slice(corner, len(rows))] if corner else []
        labels = (int(self._squares.labels[rows[part.start]]) for part in parts)
        squares = [self._squares.square(self._gram, label, team) for label in labels]
        out = self._gram.tile(rows, precision, team, corner)
        for part, (members, values) in zip(parts, squares, strict=True):
            gather(values, members.searchsorted(rows[part]), out, part.start)
        return out

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        team: Team,
    ) -> np.ndarray:
        return self._gram.product(rows, columns, weights, precision, team)

    def representatives(self) -> np.ndarray:
        return self._gram.representatives()
