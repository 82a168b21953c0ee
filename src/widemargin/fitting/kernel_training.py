"""A kernel fit's settings, its shared Gram matrix, and the model that comes out."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from widemargin.cuda import card_gram
from widemargin.fitting.slots import output_weights
from widemargin.fitting.training import SCALE_ADVICE, Training
from widemargin.kernels import make_gram
from widemargin.kernels.base import KernelFunction
from widemargin.kernels.linear import LinearGram, normals
from widemargin.kernels.supplied import count_rows
from widemargin.runtime import cluster
from widemargin.runtime.team import Team
from widemargin.solvers.card import IN_FLIGHT, MAX_VARIABLES, Card
from widemargin.solvers.problem import LEVEL, STATUS, VIOLATION, Limits, Status
from widemargin.solvers.solver import Solver, largest_block, share_memory

T = TypeVar("T")
R = TypeVar("R")

_LOTS_PER_WORKER = 3
_FEW_ROWS = 1000  # more digits then cost less than the call itself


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

    def advice(self, reports: np.ndarray, softer: str) -> str | None:
        """What to tell the user, unless every problem converged."""
        status = int(reports[:, STATUS].max())
        if status == Status.CONVERGED:
            return None
        causes: dict[int, str] = {
            Status.OUT_OF_STEPS: f"Solver terminated early (max_iter={self.max_iter}).  "
            f"{SCALE_ADVICE}. Otherwise raise max_iter, or set it to -1.",
            Status.OUT_OF_TIME: f"The fit stopped at max_time={self.max_time} s. The model is "
            "usable; raise max_time for a better one.",
            Status.UNRESOLVED: "float64 cannot resolve this problem: rounding in the kernel "
            f"values, times the coefficients, is larger than tol. {SCALE_ADVICE}; scaling the "
            f"features is the usual cure. Otherwise {softer} or raise tol.",
            Status.STALLED: f"The solver stopped making progress. {SCALE_ADVICE}. If you supply "
            "the kernel, check that it is symmetric.",
            Status.NO_MARGIN: "The margin vanishes, to the precision of float64, so the model "
            "means little: the classes overlap too much, or the kernel is not positive definite. "
            f"Try to {softer}. {SCALE_ADVICE}.",
        }
        worst = reports[:, VIOLATION].max()
        return f"{causes[status]} The KKT violation is {worst:.2g}, and tol is {self.tol:g}."


class Model(NamedTuple):
    """A solution in LIBSVM's layout; see `pairs`. Regression and one-class have one "class"."""

    support: np.ndarray  # training rows, by class
    counts: np.ndarray  # of support vectors, by class
    coefficients: np.ndarray  # by slot and support vector
    intercepts: np.ndarray  # by problem, as are the next two
    report: np.ndarray
    bounds: np.ndarray  # the C of which this is the solution
    kernel_values: int
    normals: np.ndarray | None  # w by feature and problem, if the coefficients cannot express it


class Start(NamedTuple):
    """An earlier model to start from."""

    support: np.ndarray
    counts: np.ndarray
    coefficients: np.ndarray
    norms: np.ndarray  # by problem, |w|^2


class KernelTraining(Training):
    """Any number of fits to the rows of X. `began` is when their time limit started."""

    def __init__(
        self,
        function: KernelFunction,
        X: Any,
        settings: Settings,
        label: str | None = None,
        began: float | None = None,
        primal: bool = False,
        team: Team | None = None,
    ) -> None:
        self.memory = min(float(settings.cache_size), 1e9) * 2**20
        limits = Limits(
            tol=float(settings.tol),
            max_steps=2**62 if settings.max_iter < 0 else min(int(settings.max_iter), 2**62),
            deadline=(began or time.perf_counter()) + (settings.max_time or math.inf),
            max_block=largest_block(self.memory),
            primal=primal,
            shrinking=bool(settings.shrinking),
            polish=count_rows(X) <= _FEW_ROWS,
        )
        self.function, self.X = function, X
        if settings.device == "cpu":
            self.gram = make_gram(function, X, self.memory)
        else:
            self.gram = card_gram(function, X, self.memory, settings.device)
        self.settings = settings
        self.reports: list[np.ndarray] = []  # of every fit, inner folds too
        n_jobs = settings.n_jobs or (1 if callable(function.kind) else None)  # may be unsafe
        if isinstance(self.gram, Card):  # its threads mostly wait
            limits = limits._replace(block=MAX_VARIABLES // 2, max_block=MAX_VARIABLES)
            n_jobs = settings.n_jobs or IN_FLIGHT
        super().__init__(limits, team or n_jobs, label, "KKT violation")

    def solve(
        self,
        task: Callable[[Solver, T], R],
        parts: Sequence[T],
        sizes: Sequence[int],
        share: float,
        held: int = 0,
    ) -> list[R]:
        """`task` on each part. It must change nothing outside, since it may run elsewhere.

        The task keeps `held` bytes of the memory for itself.
        """
        shares = share_memory(self.gram, self.memory - held, sizes)
        workers = cluster.workers() if len(parts) > 1 and not self._borrowed else 0
        if not workers:
            return self._solve_here(task, parts, sizes, shares, share)

        order, count = np.argsort(sizes)[::-1], min(len(parts), _LOTS_PER_WORKER * workers)
        lots = [order[lot::count].tolist() for lot in range(count)]
        ends = time.time() + self._limits.deadline - time.perf_counter()
        setup = self.function, self.X, self.settings, self._limits.primal, ends
        loads = [([parts[i] for i in lot], [sizes[i] for i in lot]) for lot in lots]
        results: dict[int, R] = {}
        for lot, solved in cluster.distribute(partial(_elsewhere, *setup, task, shares), loads):
            results.update(zip(lots[lot], solved, strict=True))
            self._progress.advance(share / count)
        return [results[index] for index in range(len(parts))]

    def _solve_here(
        self,
        task: Callable[[Solver, T], R],
        parts: Sequence[T],
        sizes: Sequence[int],
        shares: tuple[int, int],
        share: float = 1.0,
    ) -> list[R]:
        at_once, memory = shares

        def start(part: T, limits: Limits, watch: Callable[[float], None]) -> R:
            return task(Solver(self.gram, limits._replace(memory=memory), self.team, watch), part)

        return self.run(start, parts, sizes, at_once, share)

    def out_of_time(self) -> bool:
        """Whether to leave out the work that remains; if so, the reports will say it."""
        late = time.perf_counter() > self._limits.deadline
        if late:
            self.reports[-1][0, STATUS] = max(self.reports[-1][0, STATUS], Status.OUT_OF_TIME)
        return late

    def model(
        self,
        support: np.ndarray,
        counts: np.ndarray,
        coefficients: np.ndarray,
        report: np.ndarray,
        bounds: np.ndarray,
        kernel_values: int,
        primal: Mapping[int, np.ndarray],
    ) -> Model:
        intercepts, kept = report[:, LEVEL].copy(), None
        if isinstance(self.gram, LinearGram):  # it was trained on centred rows
            layout, vectors = self.gram.design.layout, self.X[support]
            weights = output_weights(coefficients, counts)
            shifts = weights.sums(layout.shift_times(vectors))
            if primal:
                kept = normals(self.function, vectors, weights)
                kept = kept.toarray() if sp.issparse(kept) else kept
                for problem, w in primal.items():
                    kept[:, problem] = layout.expand(w[None], len(kept))[0]
                    shifts[problem] = layout.shift_dot(kept[:, problem])
            intercepts -= shifts
        self.reports.append(report)
        return Model(support, counts, coefficients, intercepts, report, bounds, kernel_values, kept)


def _elsewhere(
    function: KernelFunction,
    X: Any,
    settings: Settings,
    primal: bool,
    ends: float,
    task: Callable[[Solver, T], R],
    shares: tuple[int, int],
    load: tuple[Sequence[T], Sequence[int]],
) -> list[R]:
    """Some parts of a fit, in another process. It `ends` at a time of day."""
    settings = settings._replace(max_time=max(1e-9, ends - time.time()))
    with KernelTraining(function, X, settings, primal=primal) as training:
        return training._solve_here(task, *load, shares)
