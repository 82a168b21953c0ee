"""Fitting a local model to a Dask array or frame that no one machine need hold.

A sample gives the top of the tree, whose leaves are *regions* that a worker can hold. Each block of
rows is cut into a parcel for every region, and Dask's shuffle brings a region's parcels together.
There the tree is grown on down to cells, as it is on one machine, and the cells are fitted.
"""

import pickle
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin import extras
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.time_limit import NO_LIMIT
from widemargin.kernels.catalogue import describe
from widemargin.kernels.gram import Matrix
from widemargin.kernels.partition import Cell, Tree, partition
from widemargin.local.blocks import (
    Block,
    Survey,
    check_block,
    join,
    split_blocks,
    stack,
    survey,
    with_classes,
)
from widemargin.local.cells import CellFit
from widemargin.local.subtrees import by_node, find_members, graft
from widemargin.runtime.cluster import sending_data
from widemargin.runtime.threads import ThreadPool
from widemargin.svm.inputs import check_groups, resolve_gamma

# The regions follow from the data alone, so the model does not depend on the cluster.
_REGION_BYTES = 2**25  # of X; a worker needs some ten times this for each thread
_REGION_CELLS, _REGION_ROWS = 16, 16_000  # below either, a task's overhead would show
_MANY_REGIONS = 1000  # enough to keep hundreds of threads busy; more only make smaller parcels
_LEAST_SAMPLED = 32  # rows of the sample in a region, however wide they are
_INSIDE = -1.0  # in place of the distance of a row that is not a neighbour
_COLUMNS = {"region": "int64", "parcel": "large_binary[pyarrow]"}


class _Plan(NamedTuple):
    """What every task needs."""

    estimator: Any  # with `gamma_` and `cell_size_`
    summary: TrainingSet
    top: Tree
    reach: np.ndarray


class _Parcel(NamedTuple):
    """The rows of one block that are in one region, or near it."""

    rows: np.ndarray  # their numbers in all the data
    distances: np.ndarray
    data: TrainingSet


class _RegionFit(NamedTuple):
    tree: Tree
    fits: list[CellFit]  # whose `support` is rows of all the data
    support: np.ndarray
    vectors: Matrix


def _region_size(sample: Matrix, rows: float, cell_size: int) -> float:
    entries = sample.data.nbytes + sample.indices.nbytes if sp.issparse(sample) else sample.nbytes
    wanted = max(_REGION_CELLS * cell_size, _REGION_ROWS, rows / _MANY_REGIONS)
    return max(cell_size, min(wanted, _REGION_BYTES * sample.shape[0] / (entries + 1)))


def _plan(estimator: Any, found: Survey) -> _Plan:
    """Sets the estimator's `gamma_` and `cell_size_`."""
    X, rows = found.sample.X, np.flatnonzero(found.sample.costs)
    if not len(rows):
        raise ValueError("Almost no rows have any weight. Leave out those that have none.")
    has_gamma = "gamma" in describe(estimator.kernel).parameters
    estimator.gamma_ = resolve_gamma(estimator.gamma, X, estimator.kernel) if has_gamma else 0.0
    total = round(len(rows) / found.share)
    estimator._size_cells(X, rows, total)
    size = max(_LEAST_SAMPLED, round(found.share * _region_size(X, total, estimator.cell_size_)))
    with estimator._pool() as pool:
        top, regions = partition(X, rows, size, pool, estimator.overlap, estimator._factors())
    reach = np.array([region.distances.max(initial=0) for region in regions])
    return _Plan(estimator._for_tasks(), found.summary, top, by_node(top, reach, np.max))


def _make_parcels(plan: _Plan, block: Block, first: int) -> Any:
    """A frame with a row for each parcel. They are pickled, so that X may be of any kind."""
    import pandas as pd

    parcels = []
    if (data := check_block(copy(plan.estimator), block)) is not None:
        data = with_classes(data, plan.summary)
        kept = np.flatnonzero(data.costs)
        X = data.X if len(kept) == len(data.weights) else data.X[kept]
        for region, cell in find_members(plan.top, plan.reach, X, np.random.default_rng(first)):
            rows = kept[np.concatenate(cell[:2])]
            distances = np.append(np.full(len(cell.rows), _INSIDE), cell.distances)
            parcel = _Parcel(first + rows, distances, data.sample(rows, False))
            parcels.append((region, pickle.dumps(parcel)))
    return pd.DataFrame(parcels, columns=list(_COLUMNS)).astype(_COLUMNS)


def _unpack(frame: Any) -> _Parcel:
    """All of a region's parcels as one, in an order that does not depend on the shuffle's."""
    parcels = sorted(map(pickle.loads, frame["parcel"]), key=lambda parcel: parcel.rows[0])
    rows, distances, parts = zip(*parcels, strict=True)
    data = join(parts)
    data = data._replace(groups=check_groups(data.groups, len(data.weights)))
    return _Parcel(np.concatenate(rows), np.concatenate(distances), data)


def _renumbered(fit: CellFit, support: np.ndarray) -> CellFit:
    return fit._replace(model=fit.model._replace(support=support))


def _fit_region(plan: _Plan, frame: Any) -> _RegionFit:
    rows, distances, data = _unpack(frame)
    estimator, outside, pool = plan.estimator, distances != _INSIDE, ThreadPool()
    region = Cell(np.flatnonzero(~outside), np.flatnonzero(outside), distances[outside])
    size, overlap = estimator.cell_size_, estimator.overlap
    tree, cells = partition(data.X, region, size, pool, overlap, estimator._factors())
    fits = estimator._fit_cells(data, cells, None, NO_LIMIT, pool)
    used = np.unique(np.concatenate([fit.model.support for fit in fits]))
    fits = [_renumbered(fit, rows[fit.model.support]) for fit in fits]
    return _RegionFit(tree, fits, rows[used], data.X[used])


def _fit_regions(plan: _Plan, blocks: Sequence[Any], firsts: np.ndarray) -> Sequence[_RegionFit]:
    import dask
    import dask.dataframe as dd

    shared, count = dask.delayed(plan, traverse=False), len(plan.top.offsets) + 1
    make, fit = dask.delayed(_make_parcels), dask.delayed(_fit_region)
    parcels = [make(shared, *each) for each in zip(blocks, firsts.tolist(), strict=False)]
    frame = dd.from_delayed(parcels, _COLUMNS, verify_meta=False)
    by_region = frame.set_index("region", divisions=list(range(count + 1)))
    with sending_data():
        return dask.compute(*(fit(shared, part) for part in by_region.to_delayed()))


def fit_collection(estimator: Any, X: Any, y: Any, weights: Any, groups: Any) -> None:
    """Give an unfitted estimator its learned attributes. The data is read twice."""
    extras.require("cluster", "pyarrow")
    if estimator.max_time is not None:
        raise ValueError("max_time cannot be used with a Dask collection. Fit a sample of it.")
    blocks = split_blocks(X, y=y, sample_weight=weights, groups=groups)
    found = survey(estimator._for_tasks(), blocks)
    plan = _plan(estimator, found)
    trees, fits, supports, vectors = zip(*_fit_regions(plan, blocks, found.firsts), strict=True)
    support, places = np.unique(np.concatenate(supports), return_index=True)
    cells = [_renumbered(f, support.searchsorted(f.model.support)) for some in fits for f in some]
    data = found.summary._replace(X=stack(vectors)[places])
    estimator._record_cells(graft(plan.top, trees), cells, data)
    vars(estimator).update(found.features, support_=support)
