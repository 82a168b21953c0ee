"""Stored rows, such as support vectors, and sums over their features against new rows.

New rows are dense, as ONNX has no other kind. The stored ones are dense in the columns that many
of them fill. For each other column the graph keeps a list of the rows that have it, as a search
engine does, and visits only the lists of the columns that a new row has.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import keep_columns

Term = Callable[[Any, Any], Any]  # of a feature's two values: symmetric, and zero at (0, 0)

_RARE_SHARE = 0.05  # of the rows; an entry in a list costs hundreds of times one in a product
_CACHED_ENTRIES = 1 << 15
_FEW_RARE = 256  # columns, which cost less in the product than any lists would


class _Split(NamedTuple):
    """One matrix, by kind of column. Columns that are all zeros are in neither."""

    common: np.ndarray
    block: np.ndarray  # by common column and row
    is_flag: np.ndarray  # by common column, whether it holds at most two values
    rare: np.ndarray
    starts: np.ndarray  # of each rare column's list
    rows: np.ndarray
    values: np.ndarray


Choice = Callable[[_Split], Any]  # of some common columns


def _split(matrix: Matrix, share: float) -> _Split:
    matrix = sp.csr_array(matrix, dtype=np.float64, copy=True)
    matrix.eliminate_zeros()
    columns, counts = np.unique(matrix.indices.astype(np.int64), return_counts=True)
    is_rare = counts < share * matrix.shape[0]
    is_rare &= np.count_nonzero(is_rare) > _FEW_RARE
    common, rare = columns[~is_rare], columns[is_rare]
    if not len(common):  # runtimes differ on empty products
        common, rare = np.zeros(1, np.int64), rare[rare > 0]
    block, lists = keep_columns(matrix, common).toarray().T, keep_columns(matrix, rare).tocsc()
    starts, rows = lists.indptr.astype(np.int64), lists.indices.astype(np.int32)
    ends = block.min(axis=1, keepdims=True), block.max(axis=1, keepdims=True)
    is_flag = ((block == ends[0]) | (block == ends[1])).all(axis=1)
    return _Split(common, block, is_flag, rare, starts, rows, lists.data)


class Vectors:
    """The rows of `matrices[which]`. Results are by new row and stored row.

    With `dense`, `sums` takes every term by itself, so it subtracts nothing and loses no digits.
    """

    def __init__(
        self, g: Graph, matrices: Sequence[Matrix], which: Tensor | None, dense: bool = False
    ) -> None:
        self._g, self._which, self._width = g, which, matrices[0].shape[1]
        self._splits = [_split(matrix, 0 if dense else _RARE_SHARE) for matrix in matrices]
        self._dense = dense
        self._has_lists = any(len(split.rare) for split in self._splits)

    @property
    def entries(self) -> float:
        """About how many values a new row takes at once, if it is like the stored ones."""

        def of(split: _Split) -> float:
            height = split.block.shape[1]
            return max(height, (np.diff(split.starts) ** 2.0).sum() / height, self._width)

        return max(map(of, self._splits))

    def _pick(self, part: Callable[[_Split], Any]) -> Tensor:
        return self._g.pick([part(split) for split in self._splits], self._which)

    def _common(self, x: Tensor) -> Tensor:
        if all(len(split.common) == self._width for split in self._splits):
            return x
        return x[:, self._pick(lambda split: split.common)]

    def _add_listed(self, totals: Tensor, x: Tensor, term: Term) -> Tensor:
        """Add the term of each rare column to the pairs of rows that both have it."""
        g, starts = self._g, self._pick(lambda split: split.starts)
        x = x[:, self._pick(lambda split: split.rare)]
        places = g.NonZero(abs(x) > 0.0)
        rows, columns, values = places[0], places[1], g.GatherND(x, places.transpose(1, 0))
        lengths = starts[columns + 1] - starts[columns]
        ends, total = g.CumSum(lengths, 0), lengths.sum(0)
        # A visit is one entry of a list. Its owner is the entry of x whose list that is.
        ones = g.full(1, ends.length())
        steps = g.ScatterElements(g.full(0, total + 1), ends, ones, reduction="add")
        owners = g.CumSum(steps, 0)[:total]

        def at(table: Tensor, indices: Tensor) -> Tensor:
            return g.GatherElements(table, indices)  # far quicker than Gather, for single values

        entries = g.Range(0, total, 1) + at(starts[columns + 1] - ends, owners)
        stored = at(self._pick(lambda split: split.rows), entries).astype(np.int64)
        terms = term(at(values, owners), at(self._pick(lambda split: split.values), entries))
        pairs = at(rows * totals.length(1), owners) + stored
        flat = g.ScatterElements(g.Flatten(totals, axis=0)[0], pairs, terms, reduction="add")
        return g.Reshape(flat, g.Shape(totals), allowzero=1)

    def dots(self, x: Tensor) -> Tensor:
        """Inner products."""
        totals = self._common(x) @ self._pick(lambda split: split.block)
        return self._add_listed(totals, x, lambda a, b: a * b) if self._has_lists else totals

    def _graded_sums(self, x: Tensor, term: Term, chosen: Choice) -> Tensor:
        """Over some common columns, a term at a time, in pieces that stay in the cache."""
        x, block = (
            x[:, self._pick(lambda s: s.common[chosen(s)])],
            self._pick(lambda s: s.block[chosen(s)]),
        )
        entries = max(split.block[chosen(split)].size for split in self._splits)

        def piece(rows: Tensor) -> list[Tensor]:
            return [term(x[rows][:, :, None], block).sum(1)]

        return self._g.in_pieces(x.length(), max(1, entries), piece, _CACHED_ENTRIES, few=1)[0]

    def _flag_sums(self, x: Tensor, term: Term) -> Tensor:
        """Over the common columns that hold two values, as one-hot ones do. That is a product."""

        def flags(split: _Split) -> np.ndarray:
            return split.block[split.is_flag]

        x = x[:, self._pick(lambda split: split.common[split.is_flag])]
        low = term(x, self._pick(lambda split: flags(split).min(axis=1)))
        high = term(x, self._pick(lambda split: flags(split).max(axis=1)))
        is_high = self._pick(lambda split: flags(split) > flags(split).min(axis=1, keepdims=True))
        return (high - low) @ is_high.astype(float) + low.sum(1, keepdims=True)

    def sums(self, x: Tensor, term: Term) -> Tensor:
        """The sum of `term` over the features. It must work on arrays too."""
        if self._dense or not any(split.is_flag.any() for split in self._splits):
            totals = self._graded_sums(x, term, lambda split: slice(None))
        else:
            totals = self._graded_sums(x, term, lambda s: ~s.is_flag) + self._flag_sums(x, term)
        if all(len(split.common) == self._width for split in self._splits):
            return totals

        def others(split: _Split) -> np.ndarray:
            return np.setdiff1d(np.arange(self._width), split.common)

        def alone(split: _Split) -> np.ndarray:
            return np.bincount(split.rows, term(split.values, 0.0), split.block.shape[1]) * 1.0

        # As if no two rows shared any other column; then the lists correct those that do.
        totals = totals + term(x[:, self._pick(others)], 0.0).sum(1, keepdims=True)
        if not self._has_lists:
            return totals
        return self._add_listed(
            totals + self._pick(alone), x, lambda a, b: term(a, b) - term(a, 0.0) - term(b, 0.0)
        )
