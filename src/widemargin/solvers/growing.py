"""Blocks as large as the column cache, for kernels whose values cost far more than SMO's steps.

The block is the variables whose columns are kept, so its tile needs no copying. At first it only
grows, by the worst violators outside it, and no value is computed twice. If the free variables
prove too many for that, each round fills the cache's memory with one large block's tile.
"""

import numpy as np

from widemargin.kernels.column_cache import ColumnCache, largest_square
from widemargin.runtime import costs
from widemargin.solvers.block import Block
from widemargin.solvers.problem import B, G
from widemargin.solvers.run import Run
from widemargin.solvers.stopping import must_stop
from widemargin.solvers.working_set import LARGEST_ACTIVE, Violations, WorkingSet, similarity_in

_FIRST = 256  # variables
_LEAST_ADDED = 128
_GROWTH = 0.5  # the most by which the block grows in a round; an early model misjudges many rows
_ADDED = 0.4  # of the violators outside: once those have moved, many of the rest violate no more
_INNER_TOL = 0.2  # of the violation over all variables
_PATIENCE = 12  # steps for each variable of the block; beyond them, shrinking would pay
_OVERFULL = 1.2  # free variables for each column that can be kept, from which large blocks win
_LARGE_TOL = 0.03  # as `_INNER_TOL`, for a block whose tile will not be kept
_CALLS = 4  # of SMO on such a block


def _newcomers(run: Run, rows: np.ndarray, now: Violations, cache: ColumnCache) -> np.ndarray:
    """The variables whose columns to add."""
    lacking, kept = np.flatnonzero(cache.lacks(rows)), cache.kept
    if not kept and not now.free:  # the very worst may all lie on one side
        return np.flatnonzero(now.block(_FIRST, 0, similarity_in(run, rows)))
    excesses = now.excesses[lacking]
    violators = np.count_nonzero(excesses >= 0)
    count = max(min(_ADDED * violators, _GROWTH * kept), now.free - kept, _LEAST_ADDED)
    return lacking[np.argsort(-excesses, kind="stable")[: int(count) if violators else 0]]


def _solve_kept(
    run: Run, cache: ColumnCache, rows: np.ndarray, state: np.ndarray, tol: float
) -> int:
    """Improve the variables whose columns are kept, and update the rest. Returns the steps."""
    order = rows.argsort()
    inside, outside = np.split(order[rows.searchsorted(cache.rows, sorter=order)], [cache.kept])
    part = state.take(inside, axis=1)
    block = Block.on_tile(cache.values, part, run.groups, run.limits.max_steps - run.steps)
    block.solve(tol, lambda: True, costs.LONGEST_CALL, _PATIENCE)
    change = part[B] - state[B, inside]
    state[B, inside], state[G, inside] = part[B], part[G]
    moved = np.flatnonzero(change)
    state[G, outside] -= run.gram.product(rows[outside], rows[inside[moved]], change[moved])
    run.steps, run.gram.seconds = run.steps + block.steps, run.gram.seconds + block.seconds
    return block.steps


def grow(run: Run, rows: np.ndarray, state: np.ndarray) -> None:
    """Improve `state` until it meets the tolerance, the cache is full, or SMO proves slow."""
    gram, cache, start, steps = run.gram, run.gram.cache, state[B].copy(), 0
    if cache is None or not gram.one_each or gram.precision is not np.float32:
        return
    if len(cache.rows) < len(rows):  # a large block has taken its place
        return
    while steps <= _PATIENCE * cache.kept and not must_stop(run, 0.0):
        now, resolution = Violations(state, run.groups), run.resolution_at(rows, state[B], start)
        added = _newcomers(run, rows, now, cache)
        if now.largest <= resolution.tol or resolution.lost or (len(added) and not cache.room):
            return
        run.watch(now.largest)
        run.rounds, gram.seconds = run.rounds + 1, gram.seconds + costs.ROUND
        with gram.reading(cache):
            cache.keep(rows[added[: cache.room]])
        enough = _INNER_TOL * now.largest if len(added) else 0.0
        taken = _solve_kept(run, cache, rows, state, max(resolution.tol, enough))
        if not taken and not len(added):
            return
        steps += taken


def large_block(run: Run, rows: np.ndarray, now: Violations) -> WorkingSet | None:
    """A block whose tile fills the store, if there are far too many free variables to keep."""
    gram, limits, size = run.gram, run.limits, largest_square(len(run.gram.store))
    possible = gram.one_each and gram.precision is np.float32 and size > limits.max_block
    if not possible or now.free <= max(_OVERFULL * gram.capacity, limits.max_block):
        return None
    wanted = now.active_size()
    if wanted <= size:
        chosen = now.active_set(wanted)
    elif wanted < LARGEST_ACTIVE * len(rows) and limits.shrinking:
        return None
    else:
        chosen = now.block(size, run.rounds, similarity_in(run, rows))
    return WorkingSet(np.flatnonzero(chosen), np.flatnonzero(~chosen), True, wanted <= size, None)


def solve_large_block(
    run: Run, rows: np.ndarray, state: np.ndarray, chosen: WorkingSet, violation: float
) -> None:
    """As `solve_block`, on a tile that takes the place of the kept columns."""
    rows, enough = rows[chosen.inside], 0.0 if chosen.is_complete else _LARGE_TOL * violation
    cache, tol = run.gram.cache_for(rows), max(run.resolution.tol / 2, enough)
    with run.gram.reading(cache):
        cache.keep(rows)
    for _ in range(_CALLS):
        if not _solve_kept(run, cache, rows, state, tol) or must_stop(run, 0.0):
            return
