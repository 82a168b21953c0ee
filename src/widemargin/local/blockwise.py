"""A local model's answers for a Dask array or frame, as a Dask array that is yet to be computed.

A large model is cut into *shards*, each a subtree with its cells, so no worker needs all of it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.gram import Matrix
from widemargin.kernels.partition import Tree
from widemargin.local.blocks import Block, is_collection, split_blocks
from widemargin.local.cells import CellModel
from widemargin.local.subtrees import by_node, subtree
from widemargin.runtime.cluster import Shared

_SHARD_ENTRIES = 2**23  # in its support vectors and coefficients: 64 MB


def _shard(estimator: Any, root: int) -> Any:
    """The estimator that answers for the rows under a node."""
    shard, (tree, leaves) = estimator._for_tasks(), subtree(Tree(*estimator.tree_), root)
    cells = [CellModel(*estimator.cells_[~leaf]) for leaf in leaves]
    used = np.unique(np.concatenate([cell.support for cell in cells]))
    cells = [cell._replace(support=used.searchsorted(cell.support)) for cell in cells]
    vars(shard).update(tree_=tree, cells_=cells, support_vectors_=estimator.support_vectors_[used])
    vars(shard).pop("feature_names_in_", None)  # its rows have been checked
    return shard


def _cut_into_shards(estimator: Any) -> tuple[Tree, list[Any]]:
    """The tree that leads to the shards, and those."""
    tree, vectors = estimator._checked_tree(estimator.n_features_in_), estimator.support_vectors_
    width = vectors.size / max(1, vectors.shape[0])
    cells = (estimator._checked_cell(number) for number in range(len(estimator.cells_)))
    entries = np.array([len(cell.support) * width + cell.coefficients.size for cell in cells])
    top, roots = subtree(tree, ends=by_node(tree, entries, np.sum) <= _SHARD_ENTRIES)
    return top, [_shard(estimator, root) for root in roots]


def _deal(router: Shared[tuple[Any, Tree]], block: Block) -> list[Any]:
    """A block's rows by shard, and last their places in the block."""
    (estimator, top), X = router.value, block[0]
    X = estimator._check_input(X, reset=False) if X.shape[0] else np.zeros(X.shape)
    shards = top.route(X)
    order = shards.argsort(kind="stable")
    ends = np.bincount(shards, minlength=len(top.offsets) + 1).cumsum()
    return [*(X[rows] for rows in np.split(order, ends[:-1])), order]


def _answer(shard: Shared[Any], name: str, X: Matrix, none: np.ndarray) -> np.ndarray:
    return getattr(shard.value, name)(X) if X.shape[0] else none


def _in_order(order: np.ndarray, *parts: np.ndarray) -> np.ndarray:
    answers = np.concatenate(parts)
    answers[order] = answers.copy()
    return answers


def _send(value: Any) -> Any:
    """To the cluster at once, if there is one, so that it is no part of any graph."""
    import dask
    from distributed import default_client

    with suppress(ValueError):
        return Shared(value).on(default_client())
    return dask.delayed(Shared(value))


def _answers(estimator: Any, name: str, blocks: Sequence[Any], sizes: Sequence[float]) -> Any:
    """The named method's results for some delayed blocks, which have so many rows."""
    import dask
    import dask.array as da

    check_is_fitted(estimator)
    top, shards = _cut_into_shards(estimator)
    none = getattr(shards[0], name)(np.ones((1, estimator.n_features_in_)))[:0]
    router, sent = _send((estimator._for_tasks(), top)), [_send(shard) for shard in shards]
    results, answer = [], dask.delayed(_answer)
    for block, size in zip(blocks, sizes, strict=True):
        *parts, order = dask.delayed(_deal, nout=len(shards) + 1)(router, block)
        answers = (answer(shard, name, X, none) for shard, X in zip(sent, parts, strict=True))
        whole = dask.delayed(_in_order)(order, *answers)
        results.append(da.from_delayed(whole, (size, *none.shape[1:]), meta=none))
    return da.concatenate(results)


def blockwise[Method: Callable[..., Any]](method: Method) -> Method:
    """Let a method that answers for the rows of X take a Dask collection too."""

    @wraps(method)
    def wrapper(self: Any, X: Any) -> Any:
        if not is_collection(X):
            return method(self, X)
        blocks = split_blocks(X)
        sizes = [np.nan] * len(blocks) if hasattr(X, "map_partitions") else X.chunks[0]
        return _answers(self, method.__name__, blocks, sizes)

    return cast(Method, wrapper)


def score_blocks(
    estimator: Any, metric: Callable[..., float], X: Any, y: Any, weights: Any
) -> float:
    """The predictions, targets and weights are brought here for the `metric`, but X is not."""
    import dask

    blocks = split_blocks(X, y=y, sample_weight=weights)
    predicted = _answers(estimator, "predict", blocks, [np.nan] * len(blocks))
    predicted, rest = dask.compute(predicted, [block[1:] for block in blocks])
    y, weights = (
        None if each[0] is None else np.concatenate(each) for each in zip(*rest, strict=True)
    )
    return metric(y, predicted, sample_weight=weights)
