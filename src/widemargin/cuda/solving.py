"""The `Accelerator`: batches go to the GPU, and come back with their certificates."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from widemargin.cuda import THREADS, card
from widemargin.cuda.batcher import Batcher
from widemargin.cuda.descent import STEPS as STEPS_TAKEN
from widemargin.cuda.descent import VALUES, VIOLATION, Batch, Descent, block_size
from widemargin.cuda.launches import ValueSource
from widemargin.cuda.rows import upload
from widemargin.kernels.gram import Accelerator, Precision
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.certificate import summary
from widemargin.solvers.precision import float32_serves
from widemargin.solvers.problem import TARGET, B, G, Limits, Problems, Solutions
from widemargin.solvers.report import REPORT_COLUMNS, STEPS

_BATCHER = Batcher()


class _Request(NamedTuple):
    solver: "CudaSolver"
    problems: Problems
    watch: Callable[[float], None]


def _joined(requests: list[_Request], gpu: torch.device) -> Batch:
    """The requests may be on different Gram matrices, as the cells of a local model are."""
    solvers = list(dict.fromkeys(request.solver for request in requests))
    lengths = np.array([len(solver.magnitudes) for solver in solvers])
    offsets = dict(zip(solvers, lengths.cumsum() - lengths, strict=True))
    rows = [(each.rows + offsets[solver])[each.members] for solver, each, _ in requests]
    return Batch(
        ValueSource.join([solver.sources[np.float64] for solver in solvers]),
        ValueSource.join([solver.sources[np.float32] for solver in solvers]),
        upload(np.concatenate(rows, dtype=np.int64), gpu),
        torch.hstack([upload(request.problems.state, gpu) for request in requests]),
        np.concatenate([np.diff(request.problems.starts) for request in requests], dtype=np.int64),
        requests[0].problems.groups,
    )


def _serve(
    gpu: torch.device, block: int, limits: Limits, pool: ThreadPool, requests: list[_Request]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each request, its b and g, and its rows of the table of progress."""
    problems = [request.problems for request in requests]
    cuts = np.cumsum([len(each.starts) - 1 for each in problems])[:-1]

    def look(progress: np.ndarray) -> None:
        pool.checkpoint()
        for request, own in zip(requests, np.split(progress, cuts), strict=True):
            request.watch(float(own[:, VIOLATION].max()))

    with card.own_stream(gpu):
        batch = _joined(requests, gpu)
        descent = Descent(batch, block, limits, look)
        descent.run(warm=any(each.state[B].any() for each in problems))
        solved = batch.state[B : G + 1].cpu().numpy()
    parts = np.split(solved, np.cumsum([each.starts[-1] for each in problems])[:-1], axis=1)
    return list(zip(parts, np.split(descent.progress, cuts), strict=True))


class CudaSolver(Accelerator):
    """See `Accelerator`. It holds the rows of a Gram matrix, from `hold` until `release`."""

    batch_variables = 1 << 21
    at_once = THREADS

    def __init__(self, gpu: torch.device) -> None:
        self._gpu, self.magnitudes = gpu, np.zeros(0)
        self.sources: dict[Precision, ValueSource] = {}
        card.borrow_memory(gpu)
        self._return_memory = weakref.finalize(self, card.return_memory, gpu)
        self._return_memory.atexit = False

    def hold(self, exact: ValueSource, quick: ValueSource, magnitudes: np.ndarray) -> None:
        self.sources, self.magnitudes = {np.float64: exact, np.float32: quick}, magnitudes

    def release(self) -> None:
        self.sources.clear()
        self._return_memory()

    def solve_batch(
        self, problems: Problems, limits: Limits, pool: ThreadPool, watch: Callable[[float], None]
    ) -> Solutions | None:
        sizes, magnitudes = np.diff(problems.starts), self.magnitudes[problems.rows]
        if not (sizes.any() and float32_serves(magnitudes, problems.state[TARGET])):
            return None
        # Whatever shapes a result is in the key, so a problem's companions cannot change it.
        limits = Limits(limits.tol, limits.max_steps, limits.deadline)
        settings = self._gpu, block_size(sizes), limits, pool
        key = settings, problems.groups, self.sources[np.float64].formula
        request = _Request(self, problems, watch)
        solved, progress = _BATCHER.run(partial(_serve, *settings), key, request)
        if not np.isfinite(solved).all():  # float32 has overflowed
            return None
        report = np.zeros((len(sizes), REPORT_COLUMNS))
        for p in np.flatnonzero(sizes).tolist():
            part, _, state = problems.one(p)
            state[B : G + 1] = solved[:, part]
            report[p] = summary(state, problems.groups)
        report[:, STEPS] = progress[:, STEPS_TAKEN]
        return Solutions(solved[B].copy(), report, int(progress[:, VALUES].sum()), {})
