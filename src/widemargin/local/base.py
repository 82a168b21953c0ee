"""What the local estimators share: fitting cell by cell, and routing rows to predict."""

import math
import warnings
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin import cuda
from widemargin.fitting.data import TrainingSet
from widemargin.fitting.model import Model
from widemargin.fitting.session import Progress
from widemargin.fitting.time_limit import TimeLimit
from widemargin.kernels.catalogue import ON_FEATURES
from widemargin.kernels.gram import Matrix
from widemargin.kernels.partition import Cell, Tree, partition
from widemargin.local.blocks import is_collection
from widemargin.local.blockwise import score_blocks
from widemargin.local.cells import CellFit, CellModel, fit_cell, share_vectors
from widemargin.local.lots import CellTask, fit_in_lots
from widemargin.local.regions import fit_collection
from widemargin.local.sizing import choose_cell_size
from widemargin.runtime import cluster
from widemargin.runtime.threads import OutOfTimeError, ThreadPool
from widemargin.solvers.report import GAP, STATUS, STEPS, VIOLATION, Status
from widemargin.svm import parameters
from widemargin.svm.base import KernelSVM
from widemargin.svm.inputs import check_features
from widemargin.svm.parameters import Rule, check_values, either, number, one_of

Answer = Callable[[Model, Matrix, ThreadPool], np.ndarray]  # of one cell, for some of its rows

CELL_RULES: dict[str, Rule] = {
    "cell_size": either(
        one_of("auto"), number("a whole number above 1", lambda size: size > 1, parameters.INTEGER)
    ),
    "overlap": parameters.NOT_NEGATIVE,
}
_PIECE = 1 << 16  # rows that are copied for a cell at a time
_TIME_POWER = 1.05  # of the rows: the cells are linear, and the tree's depth adds a little


class LocalSVM(KernelSVM):
    """The base of the local estimators. Input checks and the formulation are the exact ones'."""

    cell_size: int | str
    overlap: float
    _rules: ClassVar[dict[str, Rule]] = (
        parameters.RULES
        | CELL_RULES
        | {
            "C": parameters.POSITIVE_OR_INFINITE,
            "kernel": either(one_of(*ON_FEATURES), ("a function", callable)),
        }
    )

    def _check_input(self, X: Any, reset: bool) -> Matrix:
        if is_collection(X):
            raise TypeError(
                "This would bring a whole Dask collection into memory. LocalSVC and LocalSVR can "
                "fit, predict and score one; for anything else, pass a part of it, computed."
            )
        return check_features(self, self._on_host(X), reset)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Self:
        if not is_collection(X):
            return super()._fit(X, y, sample_weight, groups)
        with self._fitting():
            self._forget()
            fit_collection(self, X, y, sample_weight, groups)
        advice = self.__dict__.pop("_advice")
        self.fit_status_ = int(advice is not None)
        if advice is not None:
            warnings.warn(advice, ConvergenceWarning, stacklevel=3)
        return self

    def _for_tasks(self) -> Self:
        """A copy for one thread of a worker: quiet, and without the cells."""
        light = copy(self)
        light.n_jobs, light.verbose = 1, False
        for name in ("tree_", "cells_", "support_", "support_vectors_"):
            light.__dict__.pop(name, None)
        return light

    def _pool(self, cutoff: float = math.inf) -> ThreadPool:
        """A user's kernel may not be safe in threads."""
        return ThreadPool(self.n_jobs or (1 if callable(self.kernel) else None), cutoff)

    def _factors(self) -> np.ndarray | None:
        """By which the columns are multiplied in the kernel's own distance, if they differ."""
        function = self._function()
        return function.column_scales() if function.by_feature else None

    def _size_cells(self, X: Matrix, rows: np.ndarray, total: int) -> None:
        """Set `cell_size_` for `total` rows, of which these are all or a sample."""
        if isinstance(self.cell_size, str):
            self.cell_size_ = choose_cell_size(X, rows, self._factors(), self.overlap, total)
        else:
            self.cell_size_ = int(self.cell_size)

    def _partition(self, data: TrainingSet, pool: ThreadPool) -> tuple[Tree, list[Cell]]:
        """Of the rows that have weight, by the kernel's own distance. Sets `cell_size_`."""
        rows = np.flatnonzero(data.costs)
        self._size_cells(data.X, rows, len(rows))
        return partition(data.X, rows, self.cell_size_, pool, self.overlap, self._factors())

    def _start(self) -> Any:
        return self.support_, [CellModel(*cell) for cell in self.cells_]

    def _cell_start(self, start: Any, number: int, rows: np.ndarray) -> Model | None:
        """The last fit's cell of the same number, as far as its vectors are among these rows."""
        if start is None or number >= len(start[1]):
            return None
        earlier, order = start[1][number], rows.argsort()
        wanted = start[0][earlier.support]
        places = order[np.minimum(rows.searchsorted(wanted, sorter=order), len(rows) - 1)]
        return earlier.start(self._function(), np.where(rows[places] == wanted, places, -1))

    def _fit_cells(
        self, data: TrainingSet, cells: list[Cell], start: Any, limit: TimeLimit, pool: ThreadPool
    ) -> list[CellFit]:
        """On the `pool`, or on the workers of a joblib backend if one is in use."""
        random = check_random_state(vars(self).get("random_state", 0))
        seeds, progress = random.randint(2**31 - 1, size=len(cells)), Progress(self._label())

        def task_for(number: int) -> CellTask:
            rows = np.concatenate(cells[number][:2])
            return CellTask(rows, int(seeds[number]), self._cell_start(start, number, rows))

        def fit(number: int) -> CellFit:
            rows, seed, earlier = task_for(number)
            fitted = fit_cell(self, data.sample(rows, False), rows, seed, limit, pool, earlier)
            progress.advance(1 / len(cells))
            return fitted

        try:
            if len(cells) > 1 and cluster.workers():
                light = self._for_tasks()
                return fit_in_lots(light, data, task_for, len(cells), limit, progress.advance)
            return pool.map(fit, range(len(cells)), pool.size)
        finally:
            progress.close()

    def _record_cells(self, tree: Tree, fits: Sequence[CellFit], data: TrainingSet) -> None:
        self.support_, self.cells_ = share_vectors(fits, data.X.shape[0])
        self.support_vectors_, self.tree_, self.n_cells_ = data.X[self.support_], tree, len(fits)
        worst = np.max([fit.worst for fit in fits], axis=0)
        self.kkt_violation_, self.duality_gap_ = float(worst[VIOLATION]), float(worst[GAP])
        self.n_kernel_values_ = sum(fit.kernel_values for fit in fits)
        self.n_iter_ = int(worst[STEPS])
        if len(data.classes):
            self.classes_, self.class_weight_ = data.classes, data.class_weights
            self.has_weight_ = data.class_totals() > 0
        failed, self._advice = [fit for fit in fits if fit.advice], None
        if failed:
            advice = max(failed, key=lambda fit: fit.worst[[STATUS, VIOLATION]].tolist()).advice
            self._advice = f"In {len(failed):,} of {len(fits):,} cells: {advice}"

    def _fit_rows(
        self, data: TrainingSet, start: Any, rows: np.ndarray | None, limit: TimeLimit
    ) -> bool:
        part, start = (data, start) if rows is None else (data.sample(rows, False), None)
        if limit.cutoff < math.inf:  # a model that lacks a cell is no model, so use all the time
            limit = TimeLimit(limit.cutoff, limit.cutoff)
        with self._pool(limit.cutoff) as pool:
            tree, cells = self._partition(part, pool)
        on_gpu = cuda.serves(self.device, self._function(), part.X)  # the cells then share batches
        with ThreadPool(cuda.THREADS, limit.cutoff) if on_gpu else self._pool(limit.cutoff) as pool:
            fits = self._fit_cells(part, cells, start, limit, pool)
        stopped = any(fit.worst[STATUS] == Status.OUT_OF_TIME for fit in fits)
        if stopped and limit.cutoff < math.inf:
            raise OutOfTimeError
        self._record_cells(tree, fits, part)
        self.support_ = self.support_ if rows is None else rows[self.support_]
        return not stopped

    def _fit_limited(self, data: TrainingSet, start: Any, limit: TimeLimit) -> None:
        def fit(estimator: Self, rows: np.ndarray | None, limit: TimeLimit) -> bool:
            return estimator._fit_rows(data, start, rows, limit)

        if advice := self._fit_in_time(fit, data, limit, _TIME_POWER):
            self._advice, self.kkt_violation_, self.duality_gap_ = advice, math.nan, math.nan

    def _altered(self) -> ValueError:
        return ValueError(f"The internal representation of {type(self).__name__} was altered")

    def _checked_cell(self, number: int) -> CellModel:
        cell, vectors = CellModel(*self.cells_[number]), self.__dict__["support_vectors_"]
        if not cell.is_consistent(vectors, len(getattr(self, "classes_", ()))):
            raise self._altered()
        return cell

    def _cell_model(self, number: int) -> Model:
        vectors = self.__dict__["support_vectors_"]
        return self._checked_cell(number).model(self._function(), vectors, self.device)

    def _checked_tree(self, width: int) -> Tree:
        """For rows with so many features."""
        tree, vectors = Tree(*self.tree_), self.__dict__["support_vectors_"]
        fits = width == vectors.shape[1] and np.shape(self.gamma_) in ((), (width,))
        if not (fits and tree.is_consistent(len(self.cells_), width)):
            raise self._altered()
        return tree

    def _route(self, X: Any) -> tuple[Matrix, np.ndarray]:
        check_is_fitted(self)
        check_values(type(self).__name__, self.__dict__, self._rules)
        X = self._check_input(X, reset=False)
        return X, self._checked_tree(X.shape[1]).route(X)

    def apply(self, X: Any) -> np.ndarray:
        """The number of the cell that answers for each row."""
        return self._route(X)[1]

    def _by_cell(self, X: Any, answer: Answer) -> np.ndarray:
        """Each row's answer from its own cell."""
        X, cells = self._route(X)
        order = cells.argsort(kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)

        def serve(rows: np.ndarray) -> np.ndarray:
            model, firsts = self._cell_model(cells[rows[0]]), range(0, len(rows), _PIECE)
            return np.concatenate([answer(model, X[rows[i : i + _PIECE]], pool) for i in firsts])

        with self._pool() as pool:
            answers = np.concatenate(pool.map(serve, groups, len(groups)))
        answers[order] = answers.copy()
        return answers

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that `predict` gets right, or for a regressor its R squared."""
        metric = accuracy_score if is_classifier(self) else r2_score
        if is_collection(X):
            return score_blocks(self, metric, X, y, sample_weight)
        weights = self._on_host(sample_weight)
        return metric(self._on_host(y), self.predict(X), sample_weight=weights)

    def __sklearn_is_fitted__(self) -> bool:
        return "cells_" in vars(self)
