"""A kernel fit's settings, its shared Gram matrix, and the model that comes out."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from widemargin.cuda import card_gram
from widemargin.fitting.slots import output_weights
from widemargin.fitting.time_limit import TimeLimit
from widemargin.fitting.training import SCALE_ADVICE, Training
from widemargin.fitting.weights import replace_rows, scoring_errors
from widemargin.kernels import OverflowingKernelError, make_gram
from widemargin.kernels.base import KernelFunction, Matrix
from widemargin.kernels.linear import LinearGram, normals
from widemargin.kernels.supplied import count_rows
from widemargin.runtime import cluster
from widemargin.runtime.team import Team
from widemargin.solvers.card import IN_FLIGHT, MAX_VARIABLES, Card
from widemargin.solvers.certificate import allow_for_rounding
from widemargin.solvers.problem import LEAST_FEASIBLE, LEVEL, STATUS, VIOLATION, Limits, Status
from widemargin.solvers.solver import Solver, largest_block, share_memory

T = TypeVar("T")
R = TypeVar("R")

_LOTS_PER_WORKER = 3
_FEW_ROWS = 1000  # more digits then cost less than the call itself


def _advise_nu(works: float, largest: float) -> str:
    """Every nu from one that `works` to the `largest` feasible has a margin."""
    for digits in (2, 3, 4):
        if (rounded := np.ceil(works * 10**digits) / 10**digits) <= largest:
            return f"To have one certified, raise nu to {rounded:g}."
    return "No feasible nu leaves a clear margin, so use C instead, as SVC does."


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

    def advice(self, reports: np.ndarray, softer: str, largest_nu: float = 1.0) -> str | None:
        """What to tell the user, unless every problem converged."""
        status = int(reports[:, STATUS].max())
        if status == Status.CONVERGED:
            return None
        causes: dict[int, str] = {
            Status.OUT_OF_STEPS: f"Solver terminated early (max_iter={self.max_iter}).  "
            f"{SCALE_ADVICE}. Otherwise raise max_iter, or set it to -1.",
            Status.OUT_OF_TIME: f"The fit stopped at max_time={self.max_time} s. "
            "Raise it for a better model.",
            Status.UNRESOLVED: "float64 cannot resolve this problem: rounding in the kernel "
            f"values, times the coefficients, is larger than tol. {SCALE_ADVICE}; scaling the "
            f"features is the usual cure. Otherwise {softer} or raise tol.",
            Status.STALLED: f"The solver stopped making progress. {SCALE_ADVICE}. If you supply "
            "the kernel, check that it is symmetric.",
            Status.NO_MARGIN: "The margin vanishes: the classes overlap too much for this nu, or "
            "the kernel is not positive definite. In its place this is a model with a wider "
            f"margin. {_advise_nu(reports[:, LEAST_FEASIBLE].max(), largest_nu)}",
        }
        worst = reports[:, VIOLATION].max()
        if math.isnan(worst):
            return f"{causes[status]} It is not certified, so the KKT violation is given as NaN."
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
    coef: Matrix | None  # w by problem and feature, if a sum over the rows would lose digits


class Start(NamedTuple):
    """An earlier model to start from."""

    support: np.ndarray
    counts: np.ndarray
    coefficients: np.ndarray
    norms: np.ndarray  # by problem, |w|^2


class KernelTraining(Training):
    """Any number of fits to the rows of X."""

    def __init__(
        self,
        function: KernelFunction,
        X: Any,
        settings: Settings,
        label: str | None = None,
        limit: TimeLimit = TimeLimit(),  # noqa: B008
        primal: bool = False,
        team: Team | None = None,
    ) -> None:
        self.memory = min(float(settings.cache_size), 1e9) * 2**20
        limits = Limits(
            tol=float(settings.tol),
            max_steps=2**62 if settings.max_iter < 0 else min(int(settings.max_iter), 2**62),
            deadline=limit.deadline,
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
        self.stopped = False  # whether time has cut any short
        n_jobs = settings.n_jobs or (1 if callable(function.kind) else None)  # may be unsafe
        if isinstance(self.gram, Card):  # its threads mostly wait
            limits = limits._replace(block=MAX_VARIABLES // 2, max_block=MAX_VARIABLES)
            n_jobs = settings.n_jobs or IN_FLIGHT
        super().__init__(limits, team or n_jobs, label, "KKT violation", limit.cutoff)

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
        setup = (
            self.function,
            self.X,
            self.settings,
            self._limits.primal,
            ends,
            self.team.cutoff < math.inf,
        )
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
            self.stopped = True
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
        exact: Mapping[int, Matrix],
    ) -> Model:
        """`exact` has w for those problems of a linear kernel that must keep it."""
        intercepts, coef = report[:, LEVEL].copy(), None
        if isinstance(self.gram, LinearGram):  # it was trained on centred rows
            layout, vectors = self.gram.design.layout, self.X[support]
            weights = output_weights(coefficients, counts)
            if exact:
                coef = replace_rows(normals(vectors, weights), exact)
                intercepts -= layout.shift_dots(coef)
                allow_for_rounding(report, scoring_errors(vectors, coef), self.settings.tol)
            else:
                intercepts -= weights.sums(layout.shift_times(vectors))
        if not (np.isfinite(intercepts).all() and np.isfinite(coefficients).all()):
            raise OverflowingKernelError(f"The coefficients overflow. {SCALE_ADVICE}.")
        # Only the worst figures are kept, since the folds of many classes have millions of rows.
        self.stopped |= Status.OUT_OF_TIME in report[:, STATUS]
        self.reports.append(report.max(axis=0, keepdims=True))
        return Model(support, counts, coefficients, intercepts, report, bounds, kernel_values, coef)


def _elsewhere(
    function: KernelFunction,
    X: Any,
    settings: Settings,
    primal: bool,
    ends: float,
    abandons: bool,
    task: Callable[[Solver, T], R],
    shares: tuple[int, int],
    load: tuple[Sequence[T], Sequence[int]],
) -> list[R]:
    """Some parts of a fit, in another process. It `ends` at a time of day."""
    limit = TimeLimit.after(time.perf_counter(), ends - time.time())
    limit = limit if abandons else limit._replace(cutoff=math.inf)
    with KernelTraining(function, X, settings, None, limit, primal) as training:
        return training._solve_here(task, *load, shares)
