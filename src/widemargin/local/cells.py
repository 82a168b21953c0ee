"""One cell's SVM: fitting it, and the plain arrays in which a local model keeps it."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from widemargin.fitting.data import TrainingSet
from widemargin.fitting.formulations.hard_margin import NotSeparableError
from widemargin.fitting.kernel_session import KernelSession, Settings
from widemargin.fitting.model import Model
from widemargin.fitting.time_limit import TimeLimit
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Matrix
from widemargin.runtime.threads import ThreadPool
from widemargin.solvers.report import NORM, REPORT_COLUMNS


class CellModel(NamedTuple):
    """A `Model` without its vectors. Model files hold these fields, in this order.

    A cell that saw one class has a second, with no weight and no vectors.
    """

    support: np.ndarray  # places among the support vectors that all the cells share
    counts: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray
    classes: np.ndarray  # places among all the classes
    has_weight: np.ndarray
    probA: np.ndarray
    probB: np.ndarray
    coef: Matrix | None
    norms: np.ndarray  # |w|^2 by output, for a warm start

    def is_consistent(self, vectors: Matrix, classes: int) -> bool:
        """Compiled code checks no bounds, so arrays that were loaded or edited must agree."""
        own, count = max(1, len(self.classes)), len(self.support)
        outputs = max(1, own * (own - 1) // 2)
        return bool(
            self.counts.shape == (own,)
            and self.counts.min() >= 0
            and self.counts.sum() == count
            and 0 <= self.support.min(initial=0) <= self.support.max(initial=0)
            and self.support.max(initial=-1) < vectors.shape[0]
            and self.coefficients.shape == (max(1, own - 1), count)
            and self.intercepts.shape == (outputs,)
            and min(classes, 2) <= len(self.classes)
            and ((self.classes >= 0) & (self.classes < classes)).all()
            and (self.coef is None or self.coef.shape == (outputs, vectors.shape[1]))
        )

    def model(self, function: KernelFunction, vectors: Matrix, device: str = "cpu") -> Model:
        """Given the shared support vectors."""
        fields = {name: getattr(self, name) for name in self._fields[1:-1]}
        own = vectors[self.support]
        if callable(function.kind) and not len(self.support):  # it might refuse to take no rows
            function = KernelFunction("rbf")
        return Model(function, np.arange(len(self.support)), vectors=own, device=device, **fields)

    def start(self, function: KernelFunction, places: np.ndarray) -> Model:
        """For a warm start, given each vector's place in the new cell, or -1."""
        kept, report = places >= 0, np.zeros((len(self.norms), REPORT_COLUMNS))
        report[:, NORM] = self.norms
        labels = np.arange(len(self.counts)).repeat(self.counts)
        counts = np.bincount(labels[kept], minlength=len(self.counts))
        coefficients = self.coefficients[:, kept]
        return Model(function, places[kept], counts, coefficients, self.intercepts, report=report)


class CellFit(NamedTuple):
    """A cell's model, whose `support` is as yet rows of the training data, and how the fit went."""

    model: CellModel
    worst: np.ndarray  # the largest figures in its reports
    kernel_values: int
    advice: str | None


def with_own_classes(data: TrainingSet) -> TrainingSet:
    """With `classes` cut down to the places of those that are present, and at least two."""
    if not len(data.classes):
        return data
    present = np.unique(data.targets)
    if len(present) == 1:
        present = np.union1d(present, [int(present[0] == 0)])
    targets, class_weights = present.searchsorted(data.targets), data.class_weights[present]
    return data._replace(targets=targets, classes=present, class_weights=class_weights)


def _drop_constant_columns(estimator: Any, data: TrainingSet) -> TrainingSet:
    """They add nothing to a distance, and within one cell most flags are constant.

    The `estimator` must be the cell's own copy, since a gamma by feature is cut to match.
    """
    function, X = estimator._function(), data.X
    if not (function.record.of_distance and isinstance(X, np.ndarray)):
        return data
    varies = (X[0] != X).any(axis=0)
    if varies.all() or not varies.any():
        return data
    if function.by_feature:
        estimator.gamma_ = function.gamma[varies]
    return data._replace(X=X.compress(varies, axis=1))


def fit_cell(
    estimator: Any,
    data: TrainingSet,
    rows: np.ndarray,
    seed: int,
    limit: TimeLimit,
    pool: ThreadPool | None = None,
    start: Model | None = None,
) -> CellFit:
    """`data` is the cell's own, and `rows` are their numbers. The `estimator` has `gamma_`."""
    data, formulation, estimator = with_own_classes(data), estimator._formulation(), copy(estimator)
    data = _drop_constant_columns(estimator, data)
    estimator.random_state, settings = seed, Settings.of(estimator)
    with KernelSession(estimator._function(), data.X, settings, None, limit, pool) as session:
        try:
            model = estimator._train(session, formulation, data, start)
        except NotSeparableError as error:  # its proof numbers the rows within the cell
            order = rows[error.rows].argsort()
            raise NotSeparableError(rows[error.rows][order], error.weights[order]) from None
    shared = (getattr(model, name) for name in CellModel._fields[1:-1])
    kept = CellModel._make([rows[model.support], *shared, model.report[:, NORM].copy()])
    return CellFit(kept, model.report.max(axis=0), model.kernel_values, session.advice(formulation))


def share_vectors(fits: Sequence[CellFit], rows: int) -> tuple[np.ndarray, list[CellModel]]:
    """The training rows that support any cell, and the models with their places among those."""
    used = np.zeros(rows, bool)
    for fit in fits:
        used[fit.model.support] = True
    places = used.cumsum(dtype=np.int32 if rows < 2**31 else np.int64) - 1
    return used.nonzero()[0], [f.model._replace(support=places[f.model.support]) for f in fits]
