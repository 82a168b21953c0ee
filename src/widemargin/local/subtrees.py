"""Joining trees of hyperplanes, cutting them apart, and finding the rows that lie near a leaf."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.design import Design
from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import keep_columns
from widemargin.kernels.partition import Cell, Tree
from widemargin.runtime.threads import ThreadPool

_ROUNDING = 1e-12  # in a height or a distance, relative to its size


def _root(tree: Tree) -> int:
    return 0 if len(tree.offsets) else ~0


def by_node(tree: Tree, values: np.ndarray, combine: Callable[[np.ndarray], float]) -> np.ndarray:
    """Given a value for each leaf, the combination of those under each node.

    The leaves' own come last, in reverse, so any entry of `children` is an index of the result.
    """
    result = np.concatenate([np.zeros(len(tree.offsets)), values[::-1]])
    for node in reversed(range(len(tree.offsets))):
        result[node] = combine(result[tree.children[node]])
    return result


def graft(top: Tree, branches: Sequence[Tree]) -> Tree:
    """The tree that has one of the `branches` in place of each leaf of `top`."""
    nodes, cells, roots, children = len(top.offsets), 0, [], []
    for branch in branches:
        own = np.append(branch.children, _root(branch))
        moved = np.where(own < 0, own - cells, own + nodes)
        roots.append(moved[-1])
        children.append(moved[:-1].reshape(-1, 2))
        nodes, cells = nodes + len(branch.offsets), cells + len(branch.offsets) + 1
    joints = top.children.copy()
    joints[joints < 0] = np.array(roots)[~joints[joints < 0]]
    return Tree(
        sp.vstack([each.normals for each in (top, *branches)], "csr"),
        np.concatenate([each.offsets for each in (top, *branches)]),
        np.concatenate([joints, *children]),
    )


def subtree(
    tree: Tree, root: int | None = None, ends: np.ndarray | None = None
) -> tuple[Tree, list[int]]:
    """The part under `root`, down to any nodes in the mask `ends`; and what its leaves were."""
    nodes: list[int] = []
    leaves: list[int] = []
    children: list[list[int]] = []

    def visit(node: int) -> int:
        if node < 0 or (ends is not None and ends[node]):
            leaves.append(node)
            return -len(leaves)
        place = len(nodes)
        nodes.append(node)
        children.append([])
        children[place] = [visit(child) for child in tree.children[node].tolist()]
        return place

    visit(_root(tree) if root is None else root)
    kept = np.array(nodes, np.intp)
    links = np.array(children, np.int64).reshape(-1, 2)
    return Tree(tree.normals[kept], tree.offsets[kept], links), leaves


def find_members(
    tree: Tree, reach: np.ndarray, X: Matrix, random: np.random.Generator
) -> Iterator[tuple[int, Cell]]:
    """Each leaf that has rows of X in it or near it, and those rows.

    A neighbour's distance, as `Cell` measures it, is less than the `reach` of its leaf; that is
    given `by_node`. Many copies of a row may lie on a hyperplane. They are dealt to both sides,
    as `partition` deals them, so that no leaf gets them all.
    """
    count, normals, pool = X.shape[0], tree.normals, ThreadPool()
    if not count:
        return
    if sp.issparse(X):  # with no empty columns, its design keeps them all
        used = np.union1d(X.indices, [0])
        X, normals = keep_columns(X, used), keep_columns(normals, used)
    design = Design(X, centre=False)
    stack = [(_root(tree), np.arange(count), np.ones(count, bool), np.zeros(count))]
    while stack:
        node, rows, inside, distances = stack.pop()
        if node < 0:
            yield ~node, Cell(rows[inside], rows[~inside], distances[~inside])
            continue
        offset, normal = tree.offsets[node], normals[[node]].toarray()[0]
        heights = design.times(rows, normal, pool) - offset
        above, tied = heights > 0, abs(heights) <= _ROUNDING * abs(offset)
        above[tied] = random.random(np.count_nonzero(tied)) < 0.5
        for child, beyond in zip(tree.children[node].tolist(), (above, ~above), strict=True):
            within, further = inside & ~beyond, distances + beyond * heights**2
            kept = np.flatnonzero(within | (further < (1 - _ROUNDING) * reach[child]))
            if len(kept):
                stack.append((child, rows[kept], within[kept], further[kept]))
