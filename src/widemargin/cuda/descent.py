"""Descent on many problems at once, with their state on the GPU from start to end.

A round is four launches: select the blocks, compute their tiles, run SMO, and update g. Nothing
crosses to the host in between, and the host looks at the progress once in several rounds.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from widemargin.cuda import rounds
from widemargin.cuda.launches import MOST_JOBS, ValueSource
from widemargin.cuda.rows import upload
from widemargin.solvers.problem import TARGET, B, G, Limits

VIOLATION, STEPS, VALUES, ROUNDS_LEFT = (
    column.value for column in (rounds.VIOLATION, rounds.STEPS, rounds.VALUES, rounds.ROUNDS_LEFT)
)
WARPS = {64: 1, 512: 4, 1024: 4}  # by the size of a block
_REDUCTION = 0.3  # of a block's violation; a round costs far less than on the CPU, in SMO steps
_AIM, _ENOUGH = 0.9, 0.99  # of tol: while g has float32's errors, and when it is exact
_ROUNDS_PER_LOOK = 4
_LEAST_ROUNDS, _PASSES = 24, 200  # a problem that needs more wants the driver's Newton steps
_ATTEMPTS = 3  # descents, each followed by an exact g
_TILE_VALUES = 1 << 29  # of all the problems in progress: 2 GB


def block_size(sizes: np.ndarray) -> int:
    """For problems with so many variables."""
    return next((size for size in WARPS if size >= sizes.max()), max(WARPS))


class Batch(NamedTuple):
    """Problems end to end, as in `Problems`. All but `sizes` is on the GPU."""

    exact: ValueSource
    quick: ValueSource
    rows: torch.Tensor  # by variable
    state: torch.Tensor
    sizes: np.ndarray
    groups: int

    @property
    def firsts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    def recompute(self, wanted: np.ndarray) -> np.ndarray:
        """Set g from b in float64, in a mask of the problems. Returns each one's kernel values."""
        state, gpu, heights = self.state, self.state.device, self.sizes * wanted
        used = state[B].nonzero()[:, 0]
        firsts, own, counts = upload(np.array([self.firsts, heights, self.sizes]), gpu)
        begins, ends = torch.searchsorted(used, torch.stack([firsts, firsts + counts]))
        jobs = torch.column_stack([firsts, own, begins, ends - begins])
        afresh = (own > 0).repeat_interleave(counts, output_size=state.shape[1])
        g = torch.where(afresh, state[TARGET], state[G])
        arrays = self.rows, self.rows[used], state[B, used], g
        for some in jobs.split(MOST_JOBS) if len(used) else ():
            self.exact.subtract_products(some, int(heights.max()), *arrays)
        state[G] = g
        return heights * (ends - begins).cpu().numpy()


class Descent:
    """Of one batch. `look` is shown the table of `progress` now and then, and may raise."""

    def __init__(
        self, batch: Batch, block: int, limits: Limits, look: Callable[[np.ndarray], None]
    ) -> None:
        self._batch, self._block, self._limits, self._look = batch, block, limits, look
        self.progress = np.zeros((len(batch.sizes), rounds.PROGRESS_FIELDS.value))

    def run(self, warm: bool) -> None:
        """Improve b, and leave g exact. If the start is not `warm`, b is zero."""
        batch, progress, pending = self._batch, self.progress, self._batch.sizes > 0
        batch.state[G] = batch.state[TARGET]
        if warm:
            progress[:, VALUES] += batch.recompute(pending)
        for _ in range(_ATTEMPTS):
            steps = progress[:, STEPS].copy()
            self._descend(np.flatnonzero(pending))
            if not (moved := progress[:, STEPS] > steps).any():
                return
            progress[:, VALUES] += batch.recompute(moved)
            pending = moved & (progress[:, VIOLATION] <= self._limits.tol)

    def _descend(self, problems: np.ndarray) -> None:
        """As many at a time as there is memory for."""
        count = min(MOST_JOBS, _TILE_VALUES // self._block**2)
        while len(problems):
            try:
                self._take_rounds(some := problems[:count])
                problems = problems[count:]
            except torch.OutOfMemoryError:  # which comes before the first round, if at all
                if not (count := len(some) // 2):
                    raise

    def _take_rounds(self, problems: np.ndarray) -> None:
        batch, block, limits, gpu = self._batch, self._block, self._limits, self._batch.rows.device
        tiles = torch.empty((len(problems), block, block), dtype=torch.float32, device=gpu)
        sizes, places = batch.sizes[problems], block * np.arange(len(problems))
        whole = np.full_like(sizes, block)
        tables = [batch.firsts[problems], sizes, places, 0 * sizes], [places, whole] * 2
        updates, squares = (upload(np.column_stack(table), gpu) for table in tables)
        self.progress[problems, ROUNDS_LEFT] = _LEAST_ROUNDS + _PASSES * sizes // block
        progress, variables = upload(self.progress[problems], gpu), batch.state.shape[1]
        chosen, block_rows, moved_rows = batch.rows.new_empty((3, len(problems) * block))
        changes, scratch = (batch.state.new_empty(n * len(chosen)) for n in (1, 3))
        entered = batch.rows.new_zeros(variables, dtype=torch.int32)
        state, update = (batch.state, variables, batch.groups), (moved_rows, changes)
        tallest, g, number = int(sizes.max()), batch.state[G], 0
        while True:
            number += 1
            rounds.select[block // rounds.PICKS.value, len(problems)](
                updates, *state, batch.rows, entered, number, chosen, block_rows
            )
            batch.quick.store_tiles(squares, block_rows, block_rows, tiles)
            rounds.smo[len(problems),](
                updates, squares, progress, *state, chosen, block_rows, tiles, scratch, *update,
                limits.tol * (_ENOUGH if number == 1 else _AIM), _REDUCTION, limits.tol * _AIM,
                float(limits.max_steps), block, num_warps=WARPS[block], enable_fp_fusion=True,
            )  # fmt: skip
            batch.quick.subtract_products(updates, tallest, batch.rows, *update, g)
            if (number - 1) % _ROUNDS_PER_LOOK == 0:
                self.progress[problems] = seen = progress.cpu().numpy()
                self._look(self.progress)
                if (seen[:, ROUNDS_LEFT] < 0).all() or time.perf_counter() > limits.deadline:
                    return
