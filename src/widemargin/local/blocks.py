"""Reading a Dask array or frame block by block, and the survey of it that comes before a fit."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

from widemargin.fitting.data import MAX_CLASSES, TrainingSet
from widemargin.kernels.gram import Matrix
from widemargin.kernels.preparation import check_domain
from widemargin.svm import inputs

_SAMPLED_SHARE = 0.01  # of the rows, which gives each region some hundreds
_LEAST_SAMPLE = 20_000  # rows; gamma="scale" is then typically within one percent

Block = tuple[Any, ...]  # some rows of X, and the same of y and whatever else goes by row


def is_collection(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def stack(parts: Sequence[Matrix]) -> Matrix:
    return sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.concatenate(parts)


def join(parts: Sequence[TrainingSet]) -> TrainingSet:
    """The rows of them all."""
    fields = zip(*(part[:4] for part in parts), strict=True)
    joined = (None if field[0] is None else stack(field) for field in fields)
    return TrainingSet._make([*joined, *parts[0][4:]])


def _bundle(*parts: Any) -> Block:
    return parts


def _is_frame(X: Any) -> bool:
    return is_collection(X) and hasattr(X, "map_partitions")


def _like(X: Any, column: Any, name: str) -> Any:
    """A collection with the same blocks of rows as X."""
    import dask.array as da

    if not _is_frame(X) and not _is_frame(column) and np.isfinite(X.shape[0]):
        column = da.broadcast_to(column, X.shape[:1]) if np.isscalar(column) else da.asarray(column)
        if np.isfinite(column.shape[0]):
            if column.shape[:1] != X.shape[:1]:
                raise ValueError(f"X has {X.shape[0]} rows, but {name} has {column.shape[0]}.")
            return column.rechunk(X.chunks[:1] + (-1,) * (column.ndim - 1))
    if not is_collection(column) or column.npartitions != X.npartitions:
        raise ValueError(
            f"{name} must be a Dask collection with the same {X.npartitions} blocks of rows as X, "
            "such as a column of the same frame."
        )
    return column


def split_blocks(X: Any, **columns: Any) -> list[Any]:
    """A delayed `Block` for each block of rows. A column that is None stays so."""
    import dask

    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, but it has {X.ndim}.")
    X = X if _is_frame(X) else X.rechunk({1: -1})
    parts = [X, *(None if each is None else _like(X, each, n) for n, each in columns.items())]
    if all(each is None or _is_frame(each) for each in parts):
        # As one expression. Apart, each would repeat an earlier shuffle, in an order of its own.
        loose = {"enforce_metadata": False, "align_dataframes": False}
        return X.map_partitions(_bundle, *parts[1:], meta=(None, object), **loose).to_delayed()
    delayed = [[None] * X.npartitions if each is None else _delayed(each) for each in parts]
    return [dask.delayed(_bundle)(*each) for each in zip(*delayed, strict=True)]


def _delayed(collection: Any) -> list[Any]:
    blocks = collection.to_delayed()
    return blocks if _is_frame(collection) else blocks.ravel().tolist()


def check_block(estimator: Any, block: Block) -> TrainingSet | None:
    """With the targets and groups as they were given; None if there are no rows.

    The `estimator` notes the features' number and names.
    """
    X, y, weights, groups = block
    if not (count := X.shape[0]):
        return None
    X = estimator._check_input(X, reset=True)
    check_domain(estimator.kernel, X)
    check = inputs.check_targets if is_classifier(estimator) else inputs.check_quantities
    weightless = np.shape(weights) == (count,) and (np.asarray(weights) == 0).all()
    weights = np.zeros(count) if weightless else inputs.check_weights(weights, count)
    inputs.check_groups(groups, count)
    groups = None if groups is None else np.asarray(groups)
    return TrainingSet(X, check(estimator, y, count), weights, groups)


class _Notes(NamedTuple):
    """On one block."""

    rows: int
    features: dict[str, Any]  # scikit-learn's attributes about them
    sample: TrainingSet
    keys: np.ndarray  # by row of the sample: uniform, and below `share`
    share: float
    labels: np.ndarray
    tallies: np.ndarray  # by label, its rows and their weight


def _take_notes(estimator: Any, block: Block, number: int, blocks: int) -> _Notes | None:
    estimator = copy(estimator)
    if (data := check_block(estimator, block)) is None:
        return None
    rows = len(data.weights)
    share = min(1.0, max(_SAMPLED_SHARE, _LEAST_SAMPLE / blocks / rows))
    keys = np.random.default_rng(number).random(rows)
    chosen = np.flatnonzero(keys < share)
    labels, places = np.zeros(1), np.zeros(rows, np.intp)
    if is_classifier(estimator):
        labels, places = np.unique(data.targets, return_inverse=True)
        if len(labels) > MAX_CLASSES:  # it says so, before they are all sent
            inputs.encode_classes(labels)
    tallies = np.column_stack([np.bincount(places), np.bincount(places, data.weights)])
    features = {name: value for name, value in vars(estimator).items() if name.endswith("_in_")}
    return _Notes(rows, features, data.sample(chosen, False), keys[chosen], share, labels, tallies)


class Survey(NamedTuple):
    """What one pass over all the blocks finds."""

    firsts: np.ndarray  # by block, the number of its first row
    features: dict[str, Any]
    summary: TrainingSet  # the classes, and a row with the total weight of each; no X
    sample: TrainingSet
    share: float  # of the rows that are in the sample


def with_classes(data: TrainingSet, summary: TrainingSet) -> TrainingSet:
    """Number the targets of a checked block."""
    if not len(classes := summary.classes):
        return data
    targets = classes.searchsorted(data.targets)
    return data._replace(targets=targets, classes=classes, class_weights=summary.class_weights)


def _summarise(estimator: Any, notes: Sequence[_Notes]) -> TrainingSet:
    labels = np.concatenate([each.labels for each in notes])
    rows, weights = np.concatenate([each.tallies for each in notes]).T
    inputs.check_weights(weights, len(weights))
    summary = estimator._training_data(None, labels, weights)
    if not is_classifier(estimator):
        return summary
    factors = inputs.weigh_classes(estimator.class_weight, summary.classes, labels, rows)
    return summary._replace(class_weights=factors)


def survey(estimator: Any, blocks: Sequence[Any]) -> Survey:
    """Check every block, count the rows and classes, and draw a uniform sample."""
    import dask

    note = dask.delayed(_take_notes)
    found = dask.compute(*(note(estimator, b, n, len(blocks)) for n, b in enumerate(blocks)))
    if not (notes := [each for each in found if each is not None]):
        raise ValueError("X has no rows.")
    firsts = np.cumsum([0, *(0 if each is None else each.rows for each in found)])
    summary, share = _summarise(estimator, notes), min(each.share for each in notes)
    sample = join([each.sample.sample(np.flatnonzero(each.keys < share), False) for each in notes])
    return Survey(firsts, notes[0].features, summary, with_classes(sample, summary), share)
