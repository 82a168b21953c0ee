"""A local model in a graph: route the rows, then loop over the cells that got any."""

from collections.abc import Callable, Sequence

import numpy as np

from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.export.onnx.vectors import Vectors
from widemargin.kernels.partition import Tree


def _depth(children: np.ndarray) -> int:
    depth, nodes = 0, np.zeros(1, np.intp)
    while len(nodes):
        depth, nodes = depth + 1, children[nodes][children[nodes] >= 0]
    return depth


def route(g: Graph, tree: Tree, x: Tensor) -> Tensor:
    """As `Tree.route`. One product tests every hyperplane, which costs less than a cell does."""
    if not len(tree.offsets):
        return g.full(0, x.length())
    normals, children = Vectors(g, [tree.normals], None), g.tensor(tree.children.ravel())

    def cells(rows: Tensor) -> list[Tensor]:
        is_above = normals.dots(x[rows]) > tree.offsets

        def descend(_: Tensor, nodes: Tensor) -> list[Tensor]:
            inner = g.Max(nodes, 0)
            sides = g.GatherElements(is_above, inner, axis=1).astype(np.int64)
            return [g.Where(nodes < 0, nodes, children[inner * 2 + sides])]

        return [-1 - g.loop(_depth(tree.children), descend, g.full(0, rows.length(), 1))[0][:, 0]]

    return g.in_pieces(x.length(), normals.entries, cells)[0]


def by_cell(
    g: Graph,
    cells: Tensor,
    x: Tensor,
    answer: Callable[[Tensor, Tensor], Sequence[Tensor]],
    dtypes: Sequence[type],
) -> list[Tensor]:
    """`answer(cell, its rows of x)` for each cell, put back in the order of the rows."""
    rows = x.length()
    order = g.TopK(cells, g.vector(rows), largest=False, outputs=2)[1]
    present, _, _, counts = g.Unique(cells, outputs=4)
    ends = g.CumSum(counts, 0)

    def serve(turn: Tensor, *lists: Tensor) -> list[Tensor]:
        answers = answer(present[turn], x[order[ends[turn] - counts[turn] : ends[turn]]])
        return [g.SequenceInsert(*pair) for pair in zip(lists, answers, strict=True)]

    lists = g.loop(present.length(), serve, *map(g.empty_list, dtypes))
    places = g.ScatterElements(order, order, g.Range(0, rows, 1))
    return [g.ConcatFromSequence(each, axis=0)[places] for each in lists]
