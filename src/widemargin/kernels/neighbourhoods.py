"""Which rows lie so far apart that a narrow kernel between them is negligible.

A k-d tree that splits the widest side at its middle sorts the rows into *leaves*. Such splits fall
in the gaps of the data, as between the values of a category, and leave small bounding boxes. The
distance between two boxes bounds every kernel value between their rows.
"""

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.catalogue import CUT32, CUT64
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Matrix, Precision
from widemargin.kernels.preparation import Preparation
from widemargin.kernels.sweeps import STRIP
from widemargin.runtime.jit import compiled, reduction

CUTS: dict[Precision, float] = {np.float32: CUT32, np.float64: CUT64}
_SMALLEST_LEAF = 96  # rows; a panel of 64 would span several smaller ones
_LEAVES, _MOST_LEAVES = 1500, 4096  # if all were full, and at most; the table has their square
_GRID = 1 / 32  # of the kernel's width; rounding to it bounds the depth of the tree
_MARGIN = 1.0  # in the exponent: far more than its rounding, so a skipped value is one that is cut


@reduction
def _bound_exponents(low: np.ndarray, high: np.ndarray, power: int, out: np.ndarray) -> None:
    """out[i, j] is minus half the least sum of |u - v| ** power between boxes i and j."""
    for i in range(len(low)):
        for j in range(i + 1):
            total = 0.0
            for k in range(low.shape[1]):
                above, below = low[i, k] - high[j, k], low[j, k] - high[i, k]
                gap = above if above > below else below
                gap = gap if gap > 0.0 else 0.0
                total += gap * (gap if power == 2 else 1.0)
            out[i, j] = out[j, i] = -total / 2


@compiled
def _mark_blocks(
    by_strip: np.ndarray, leaves: np.ndarray, panel: int, near: np.ndarray, out: np.ndarray
) -> None:
    """Set out[p, j] if strip j has the bit of any of panel p's `leaves`. `near` is scratch."""
    last = -1
    for p in range(len(out)):
        marks, is_first = out[p], True
        for leaf in leaves[p * panel : (p + 1) * panel]:
            for j in range(len(near) if leaf != last else 0):
                near[j] = by_strip[j, leaf >> 3] & (128 >> (leaf & 7)) != 0
            for j in range(len(near) if leaf != last or is_first else 0):
                marks[j] |= near[j]
            last, is_first = leaf, False


def _leaves(points: np.ndarray) -> list[np.ndarray]:
    from scipy.spatial import cKDTree  # slow to import, and few fits need it

    tree = cKDTree(points, max(_SMALLEST_LEAF, len(points) // _LEAVES), balanced_tree=False)
    starts, nodes = [], [tree.tree]
    while nodes:
        node = nodes.pop()
        if node.lesser is None:
            starts.append(node.start_idx)
        else:
            nodes += [node.greater, node.lesser]
    joined = -(-len(starts) // _MOST_LEAVES)  # each outlier may have a leaf to itself
    return np.split(tree.indices, starts[joined::joined])


class Neighbourhoods:
    """The leaves of X, for a kernel of distance whose outer function is EXP2.

    `leaves` has each row's leaf. Leaves with close numbers are mostly close in space.
    """

    def __init__(self, function: KernelFunction, X: Matrix) -> None:
        X = Preparation(function, X)(X)
        points = X.astype(np.float64).toarray() if sp.issparse(X) else X.astype(np.float64)
        points -= points[0].copy()
        points *= function.formula.scale / _GRID
        members = _leaves(np.rint(points, out=points))
        self.leaves = np.empty(len(points), np.uint16)  # which NumPy sorts by radix
        low, high = np.empty((2, len(members), points.shape[1]))
        for leaf, rows in enumerate(members):
            inside = points[rows]
            self.leaves[rows], low[leaf], high[leaf] = leaf, inside.min(axis=0), inside.max(axis=0)
        exponents = np.full((len(low), len(low) + -len(low) % 64), -np.inf, np.float32)
        _bound_exponents(
            (low - 0.5) * _GRID, (high + 0.5) * _GRID, function.record.power, exponents
        )
        self._near = {  # by precision and leaf, a bit for each leaf
            precision: np.packbits(exponents > cut - _MARGIN, axis=1).view(np.uint64)
            for precision, cut in CUTS.items()
        }

    def near(
        self, rows: np.ndarray, columns: np.ndarray, panel: int, precision: Precision
    ) -> tuple[np.ndarray, np.ndarray]:
        """The places of the rows that are near to any column, by leaf; and which blocks are near.

        A block is a `panel` of those rows by a strip of the columns. Few are near if the columns
        are in the order of their leaves.
        """
        by_column = self._near[precision][self.leaves[columns]]
        by_strip = np.bitwise_or.reduceat(by_column, np.arange(0, len(columns), STRIP))
        reached = np.unpackbits(np.bitwise_or.reduce(by_strip).view(np.uint8)).view(bool)
        leaves = self.leaves.take(rows)
        places = np.flatnonzero(reached.take(leaves))
        places = places[leaves[places].argsort(kind="stable")]
        wanted = np.zeros((-(-len(places) // panel), len(by_strip)), bool)
        scratch = np.empty(len(by_strip), bool)
        _mark_blocks(by_strip.view(np.uint8), leaves[places], panel, scratch, wanted)
        return places, wanted
