"""A start from the solutions of compact cells, for a large problem with a narrow kernel.

A variable then depends mostly on its neighbours, so a cell alone finds nearly the right ones to
free, at a small part of the cost (as in Hsieh, Si and Dhillon, 2014). Each cell keeps its own sums,
so the solutions are feasible as they stand.
"""

from collections.abc import Callable

import numpy as np

from widemargin.solvers.counting import CountingGram
from widemargin.solvers.problem import B, is_free
from widemargin.solvers.run import Run
from widemargin.solvers.working_set import Violations

_CELL_SIZE = 5000  # variables; smaller cells have more border, and larger ones gained nothing
_FEWEST_CELLS = 4
_CELL_TOL = 0.025  # of a cell's first violation; its neighbours will spoil anything finer
_LIKELY_TO_MOVE = 4  # variables for each that the gradient must then be computed from


def start_from_cells(
    run: Run, rows: np.ndarray, state: np.ndarray, descend: Callable[..., None]
) -> None:
    """Replace a cold start's b, if the Gram matrix offers cells. g is left to be computed."""
    gram, n = run.gram, len(rows)
    # `balance` frees at most one variable in a group; any more come from an earlier solution.
    if n < _FEWEST_CELLS * _CELL_SIZE or is_free(state).sum() > 2 * run.groups:
        return
    cells = gram.source.cells(rows, _CELL_SIZE, gram.pool)
    # Every thread holds a tile, so they are no larger than a block.
    side, steps = min(run.limits.block, run.limits.max_block), run.limits.max_steps
    limits = run.limits._replace(max_block=side, alone=False, max_steps=steps // (len(cells) + 1))
    pending_seconds = gram.product_seconds(n, n // _LIKELY_TO_MOVE)

    def solve(cell: np.ndarray) -> Run:
        part = state.take(cell, axis=1)
        counted = CountingGram(gram.source, rows[cell], gram.precision, limits, gram.pool)
        counted.recompute(rows[cell], part)
        tol = max(run.resolution.tol, _CELL_TOL * Violations(part, run.groups).largest)
        rough = run.resolution._replace(tol=tol)
        own = Run(counted, run.groups, limits, lambda violation: None, rough, run.block_size)
        descend(own, rows[cell], part, None, 0, pending_seconds)
        if not own.resolution.lost:
            state[B, cell] = part[B]
        return own

    for own in gram.pool.map(solve, cells, len(cells)):
        run.steps += own.steps
        gram.kernel_values += own.gram.kernel_values
        gram.seconds += own.gram.seconds
