"""What any number of kernel fits to the same rows share: the Gram matrix, threads and limits."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widemargin import cuda
from widemargin.fitting.fold_examples import FoldExamples, PairSolutions
from widemargin.fitting.formulations.base import Formulation
from widemargin.fitting.linear_views import undo_centring
from widemargin.fitting.model import Model
from widemargin.fitting.session import SCALE_ADVICE, Session
from widemargin.fitting.shared_gram import SharedGram
from widemargin.fitting.time_limit import NO_LIMIT, TimeLimit
from widemargin.kernels.choice import OverflowingKernelError
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Gram
from widemargin.kernels.supplied import count_rows
from widemargin.runtime import cluster
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.problem import Limits
from widemargin.solvers.report import REPORT_COLUMNS, STATUS, VIOLATION, Status
from widemargin.solvers.solver import Solver, largest_block, share_memory

_LOTS_PER_WORKER = 3
_TOWERING = 2  # times the work of the next part: on one worker, it would keep the others waiting
_FEW_ROWS = 1000  # more digits then cost less than the call itself
_CAUSES = {
    Status.OUT_OF_STEPS: "Solver terminated early (max_iter={max_iter}).  "
    f"{SCALE_ADVICE}. Otherwise raise max_iter, or set it to -1.",
    Status.OUT_OF_TIME: "The fit stopped at max_time={max_time} s. Raise it for a better model.",
    Status.UNRESOLVED: "float64 cannot resolve this problem: rounding in the kernel values, times "
    f"the coefficients, is larger than tol. {SCALE_ADVICE}; scaling the features is the usual "
    "cure. Otherwise {softer} or raise tol.",
    Status.STALLED: f"The solver stopped making progress. {SCALE_ADVICE}. If you supply the "
    "kernel, check that it is symmetric.",
}


class Settings(NamedTuple):
    """The estimators' parameters of the same names."""

    tol: float = 1e-3
    cache_size: float = 200
    shrinking: bool = True
    max_iter: int = -1
    max_time: float | None = None
    n_jobs: int | None = None
    device: str = "cpu"

    @classmethod
    def of(cls, estimator: Any) -> "Settings":
        return cls(*(getattr(estimator, name) for name in cls._fields))


class KernelSession(Session):
    """Any number of fits to the rows of X. `label` asks for a progress bar."""

    def __init__(
        self,
        function: KernelFunction,
        X: Any,
        settings: Settings,
        label: str | None = None,
        limit: TimeLimit = NO_LIMIT,
        pool: ThreadPool | None = None,
    ) -> None:
        self.function, self.X, self.settings = function, X, settings
        self.memory = min(float(settings.cache_size), 1e9) * 2**20
        self.gram = cuda.gram_on(settings.device, function, X, self.memory)
        self.worst = np.zeros(REPORT_COLUMNS)  # the largest figures of every fit, inner folds too
        self.stopped = False  # whether time has cut any short
        limits = Limits(
            tol=float(settings.tol),
            max_steps=2**62 if settings.max_iter < 0 else min(int(settings.max_iter), 2**62),
            deadline=limit.deadline,
            max_block=largest_block(self.memory),
            shrinking=bool(settings.shrinking),
            polish=count_rows(X) <= _FEW_ROWS,
        )
        n_jobs = settings.n_jobs or (1 if callable(function.kind) else None)  # may be unsafe
        if device := self.gram.accelerator:  # its threads mostly wait
            n_jobs = settings.n_jobs or device.at_once
        super().__init__(limits, pool or n_jobs, label, "KKT violation", limit.cutoff)
        self._shared_X = cluster.Shared(X)
        self._on_cluster: SharedGram | None = None

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        if self._on_cluster is not None:
            self._on_cluster.release()
        self._shared_X.release()
        if device := self.gram.accelerator:
            device.release()

    def solve[T, R](
        self,
        task: Callable[[Solver, T], R],
        parts: Sequence[T],
        sizes: Sequence[int],
        share: float,
        held: int = 0,
    ) -> list[R]:
        """`task` on each part. It may run in another process, so only its result counts.

        The task keeps `held` bytes of the memory for itself.
        """
        shares = share_memory(self.gram, self.memory - held, sizes)
        shares = (1, shares[1]) if len(parts) == 1 else shares
        may_leave = len(parts) > 1 or max(sizes) > self._limits.max_block
        workers = cluster.workers() if may_leave and not self._borrowed else 0
        if not workers:
            return self._solve_here(self.gram, task, parts, sizes, shares, share)

        order, work = np.argsort(sizes)[::-1].tolist(), sum(size * size + 1 for size in sizes)
        first, results = order[0], {}
        towers = len(parts) == 1 or sizes[first] ** 2 > _TOWERING * sizes[order[1]] ** 2
        gram = self._shared_gram(sizes[first], workers) if towers else None
        if gram is not None or len(parts) == 1:
            own = share * (sizes[first] ** 2 + 1) / work
            [results[order.pop(0)]] = self._solve_here(
                gram or self.gram, task, [parts[first]], [sizes[first]], shares, own
            )
            share -= own
        if order:
            rest = [parts[i] for i in order], [sizes[i] for i in order]
            solved = self._send_out(task, *rest, shares, share, workers)
            results.update(zip(order, solved, strict=True))
        return [results[index] for index in range(len(parts))]

    def _shared_gram(self, rows: int, workers: int) -> Any:
        """The Gram with its products on a Dask cluster, if that pays for so many rows."""
        pays = SharedGram.pays(self.gram, rows, self.pool.size, workers)
        if pays and self._on_cluster is None and (client := cluster.dask_client()):
            make = partial(cuda.gram_on, "cpu", self.function, memory=self.memory)
            serial = callable(self.function.kind)
            self._on_cluster = SharedGram(self.gram, make, self._shared_X, client, serial)
        return self._on_cluster if pays else None

    def _send_out[T, R](
        self,
        task: Callable[[Solver, T], R],
        parts: Sequence[T],
        sizes: Sequence[int],
        shares: tuple[int, int],
        share: float,
        workers: int,
    ) -> list[R]:
        """The parts, which come largest first, are dealt into a few lots for each worker."""
        count = min(len(parts), _LOTS_PER_WORKER * workers)
        cutoff = self.pool.cutoff
        limit = TimeLimit(self._limits.deadline, cutoff).shifted(time.time() - time.perf_counter())
        remote = partial(_solve_elsewhere, self.function, self.settings, limit, task, shares)
        lots = [(parts[lot::count], sizes[lot::count]) for lot in range(count)]
        results: list[Any] = [None] * len(parts)
        for lot, solved in cluster.distribute(remote, lots, self._shared_X, cutoff=cutoff):
            results[lot::count] = solved
            self._progress.advance(share / count)
        return results

    def _solve_here[T, R](
        self,
        gram: Gram,
        task: Callable[[Solver, T], R],
        parts: Sequence[T],
        sizes: Sequence[int],
        shares: tuple[int, int],
        share: float = 1.0,
    ) -> list[R]:
        at_once, memory = shares

        def start(part: T, limits: Limits, watch: Callable[[float], None]) -> R:
            limits = limits._replace(memory=memory, alone=at_once == 1)
            return task(Solver(gram, limits, self.pool, watch), part)

        return self.run(start, parts, sizes, at_once, share)

    def finish(self, fold: FoldExamples, parts: Sequence[PairSolutions]) -> Model:
        """Gather a model for the rows as they were given, and take note of how its fit ended."""
        model = fold.gather(self.function, parts)
        if self.gram.design:
            exact = {pair: w for part in parts for pair, w in part.w.items()}
            vectors, layout = self.X[model.support], self.gram.design.layout
            shifts, coef = undo_centring(
                layout, vectors, model.weights(), exact, model.report, self.settings.tol
            )
            model = replace(model, intercepts=model.intercepts - shifts, coef=coef)
        if not (np.isfinite(model.intercepts).all() and np.isfinite(model.coefficients).all()):
            raise OverflowingKernelError(
                f"The kernel values or the coefficients are not finite. {SCALE_ADVICE}."
            )
        self.worst = np.maximum(self.worst, model.report.max(axis=0))
        self.stopped |= bool(self.worst[STATUS]) and Status.OUT_OF_TIME in model.report[:, STATUS]
        return model

    def out_of_time(self) -> bool:
        """Whether to leave out the work that remains; if so, `advice` will say it."""
        if late := time.perf_counter() > self._limits.deadline:
            self.stopped, self.worst[STATUS] = True, max(self.worst[STATUS], Status.OUT_OF_TIME)
        return late

    def advice(self, formulation: Formulation) -> str | None:
        """What to tell the user, unless every problem converged."""
        if not self.worst[STATUS]:
            return None
        cause = formulation.explain(self.worst) or _CAUSES[Status(self.worst[STATUS])].format(
            softer=formulation.softer, **self.settings._asdict()
        )
        if math.isnan(violation := self.worst[VIOLATION]):
            return f"{cause} It is not certified, so the KKT violation is given as NaN."
        return f"{cause} The KKT violation is {violation:.2g}, and tol is {self.settings.tol:g}."


def _solve_elsewhere[T, R](
    function: KernelFunction,
    settings: Settings,
    limit: TimeLimit,
    task: Callable[[Solver, T], R],
    shares: tuple[int, int],
    X: Any,
    load: tuple[Sequence[T], Sequence[int]],
) -> list[R]:
    """Some parts of a fit, in another process. The `limit` is in times of day."""
    limit = limit.shifted(time.perf_counter() - time.time())
    with KernelSession(function, X, settings, None, limit) as session:
        return session._solve_here(session.gram, task, *load, shares)
