"""Splitting rows into compact cells of bounded size, by a binary tree of hyperplanes.

Each split is the boundary of a 2-means clustering of a sample, moved if need be so that neither
side has under a quarter of the rows. The depth is therefore logarithmic, and the work on a level
is one inner product for each row.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.design import Design, row_add, row_dot
from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import frozen, keep_columns
from widemargin.kernels.panels import DenseRows, SparseRows
from widemargin.runtime.jit import compiled
from widemargin.runtime.threads import ThreadPool

_SAMPLE = 256  # rows that choose a hyperplane
_LLOYD_STEPS = 4
_LEAST_SHARE = 0.25  # of a node's rows, on either side
_SUBTREES = 8  # for each thread, so that they end at about the same time
_MOST_FEATURES = 1024  # in a normal, which bounds the tree's size on wide data
_ROUNDING = 1e-14  # of a sum over rows, as a share of its terms' sizes


@compiled
def _descend(
    source: DenseRows | SparseRows,
    normals: SparseRows,
    offsets: np.ndarray,
    children: np.ndarray,
    row: np.ndarray,
    cells: np.ndarray,
) -> None:
    for i in range(len(cells)):
        row_add((source, np.uintp(i), 1.0, row))
        node = 0
        while node >= 0:
            node = children[node, int(row_dot((normals, np.uintp(node), row)) > offsets[node])]
        cells[i] = ~node
        row_add((source, np.uintp(i), -1.0, row))


def _sparse_rows(X: sp.csr_array) -> SparseRows:
    features = frozen(X.indices, np.int32).view(np.uint32)
    return SparseRows(frozen(X.data, np.float64), features, frozen(X.indptr, np.int64))


class Tree(NamedTuple):
    """From node i, a row x goes to `children[i, int(normals[i] @ x > offsets[i])]`.

    Node 0 is the root, and a child has a larger number than its parent. A negative child c is the
    cell ~c; cells are numbered from left to right. A tree with no nodes has one cell.
    """

    normals: sp.csr_array
    offsets: np.ndarray
    children: np.ndarray

    def is_consistent(self, cells: int, width: int) -> bool:
        """Compiled code checks no bounds, so a tree that was loaded or edited must be whole."""
        count, children = len(self.offsets), self.children
        if self.normals.shape != (count, width) or children.shape != (count, 2):
            return False
        is_node = (children > np.arange(count)[:, None]) & (children < count)
        return cells == count + 1 and bool((is_node | ((children < 0) & (~children < cells))).all())

    def route(self, X: Matrix) -> np.ndarray:
        """The cell of each row."""
        cells, normals = np.zeros(X.shape[0], np.intp), self.normals
        if not len(self.offsets):
            return cells
        source: DenseRows | SparseRows
        if sp.issparse(X):
            used = np.unique(normals.indices)
            normals, source = keep_columns(normals, used), _sparse_rows(keep_columns(X, used))
        else:
            source = DenseRows(frozen(X), frozen(np.zeros(X.shape[1])))
        nodes = _sparse_rows(normals), frozen(self.offsets), frozen(self.children, np.int64)
        _descend(source, *nodes, np.zeros(normals.shape[1]), cells)
        return cells


class Cell(NamedTuple):
    """The rows inside a cell, and the nearest of those outside it."""

    rows: np.ndarray
    neighbours: np.ndarray
    distances: np.ndarray  # squared, by neighbour: summed over the hyperplanes that it lies beyond


class _Split(NamedTuple):
    normal: sp.csr_array
    offset: float
    sides: tuple[Cell, Cell]


def _cut(
    heights: np.ndarray, offset: float, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The rows below the offset, once it has moved enough to balance the sides, and its value."""
    n, below = len(heights), heights <= offset
    least, count = max(1, int(_LEAST_SHARE * n)), int(np.count_nonzero(below))
    if least <= count <= n - least:
        return below, offset
    count, order = min(max(count, least), n - least), random.permutation(n)
    order = order[heights[order].argpartition(count - 1)]
    below[order] = np.arange(n) < count
    return below, (heights[order[count - 1]] + heights[order[count:]].min()) / 2


class _Splitter(NamedTuple):
    design: Design
    metric: np.ndarray | float  # by arranged feature, its weight in a squared distance
    overlap: float
    pool: ThreadPool

    def _between(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The direction of the rows' sum, under weights that add up to zero.

        A column that is constant but large, such as a timestamp, leaves only its rounding there.
        That could outweigh all the other columns, and so is dropped.
        """
        between = self.design.combine(rows, weights, self.pool)
        noise = self.design.combine(rows[:1], _ROUNDING * abs(weights).sum()[None], self.pool)
        between[abs(between) <= abs(noise)] = 0
        return between / (abs(between).max() or 1)

    def _normal(self, between: np.ndarray) -> np.ndarray:
        """For the hyperplanes across this vector, so scaled that heights are distances."""
        length = np.sqrt(np.einsum("i,i", between * self.metric, between))
        return between * self.metric / length if 0 < length < np.inf else np.zeros(len(between))

    def _bisector(self, sample: np.ndarray) -> tuple[np.ndarray, float]:
        """The normal and offset of a 2-means boundary. The first row starts one cluster."""
        n = len(sample)
        weights = (np.arange(n) == 0) - 1 / n  # of the rows, in the difference of the two means
        for step in range(_LLOYD_STEPS + 1):
            between = self._between(sample, weights)
            if len(used := between.nonzero()[0]) > _MOST_FEATURES:
                sizes = (between**2 * self.metric)[used]
                between[used[sizes.argpartition(-_MOST_FEATURES)[:-_MOST_FEATURES]]] = 0
            normal = self._normal(between)
            heights = self.design.times(sample, normal, self.pool)
            offset = np.einsum("i,i", abs(weights), heights) / 2 if step else heights.mean()
            above = heights > offset
            if (count := np.count_nonzero(above)) in (0, n):
                break
            weights = np.where(above, 1 / count, -1 / (n - count))
        return normal, float(offset)

    def _side(self, cell: Cell, inside: np.ndarray, heights: np.ndarray) -> Cell:
        """`heights` are how far the rows, and then the neighbours, lie beyond the hyperplane."""
        rows, n = cell.rows[inside], len(cell.rows)
        wanted = int(self.overlap * len(rows))
        if not wanted:
            return Cell(rows, rows[:0], heights[:0])
        outside = np.concatenate([cell.rows[~inside], cell.neighbours])
        with np.errstate(over="ignore"):
            beyond = cell.distances + np.maximum(heights[n:], 0) ** 2
            distances = np.concatenate([heights[:n][~inside] ** 2, beyond])
        if wanted >= len(outside):
            return Cell(rows, outside, distances)
        nearest = np.sort(distances.argpartition(wanted)[:wanted])
        return Cell(rows, outside[nearest], distances[nearest])

    def split(self, cell: Cell) -> _Split:
        n, everyone = len(cell.rows), np.concatenate(cell[:2])
        random = np.random.default_rng([n, cell.rows[0]])
        normal, offset = self._bisector(random.choice(cell.rows, min(n, _SAMPLE), replace=False))
        heights = self.design.times(everyone, normal, self.pool)
        below, offset = _cut(heights[:n], offset, random)
        if (heights[:n][~below] <= offset).any():
            # Rows that tie lie on both sides. Along a random mix of all the rows only copies tie,
            # and it does no harm if some of those are in a cell to which they are not routed.
            mix = random.normal(size=n)
            normal = self._normal(self._between(cell.rows, mix - mix.mean()))
            heights = self.design.times(everyone, normal, self.pool)
            below, offset = _cut(heights[:n], heights[:n].mean(), random)
        heights -= offset
        sides = self._side(cell, below, heights), self._side(cell, ~below, -heights)
        return _Split(self.design.layout.sparse_row(normal), offset, sides)


def partition(
    X: Matrix,
    rows: np.ndarray | Cell,
    size: int,
    pool: ThreadPool,
    overlap: float = 0.0,
    factors: np.ndarray | None = None,
) -> tuple[Tree, list[Cell]]:
    """Split these rows of X into cells of at most `size`. The result does not depend on `pool`.

    A cell has `overlap` times as many neighbours as rows. Distances are Euclidean, once each
    column is multiplied by its entry in `factors`. The `rows` may be a cell of a larger partition.
    """
    design = Design(X, centre=False)
    columns = design.layout.sparse_row(np.arange(design.width) < design.width - 1).indices
    metric = 1.0 if factors is None else np.append(factors[columns], factors[-1]) ** 2
    split = _Splitter(design, metric, overlap, pool).split
    # A place is the path from the root, so sorting places puts parents first and cells in order.
    planes: dict[str, tuple[sp.csr_array, float]] = {}
    leaves: dict[str, Cell] = {}

    def grow(place: str, cell: Cell) -> list[tuple[str, Cell]]:
        """Split a cell if it is too large, and return its parts."""
        if len(cell.rows) <= size:
            leaves[place] = cell
            return []
        normal, offset, sides = split(cell)
        planes[place] = normal, offset
        return [(place + "0", sides[0]), (place + "1", sides[1])]

    def finish(stack: list[tuple[str, Cell]]) -> None:
        """Depth first, so that the rows stay in the processor's cache."""
        while stack:
            pool.checkpoint()
            stack += grow(*stack.pop())

    level = [("", rows if isinstance(rows, Cell) else Cell(rows, rows[:0], np.zeros(0)))]
    while 0 < len(level) < _SUBTREES * pool.size:
        level = [*chain(*pool.map(lambda node: grow(*node), level, pool.size))]
    pool.map(finish, [[level.pop()] for _ in range(len(level))], pool.size)
    planes = dict(sorted(planes.items()))
    numbers = {place: number for number, place in enumerate(planes)}
    numbers |= {place: ~number for number, place in enumerate(sorted(leaves))}
    children = [[numbers[place + "0"], numbers[place + "1"]] for place in planes]
    normals = [sp.csr_array((0, X.shape[1])), *(normal for normal, _ in planes.values())]
    tree = Tree(
        sp.vstack(normals, "csr"),
        np.array([offset for _, offset in planes.values()], np.float64),
        np.array(children, np.int64).reshape(-1, 2),
    )
    return tree, [leaves[place] for place in sorted(leaves)]
