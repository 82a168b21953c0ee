"""The l2 margin by the project's own SVM solver, or the proof that there is no margin."""

import math
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from widemargin.bias.programs import PrimalDual
from widemargin.bias.task import Points
from widemargin.fitting.formulations.hard_margin import NotSeparableError
from widemargin.svm.svc import SVC


class NoMarginError(NotSeparableError):
    """`weights.T @ X[rows]` is zero; with several classes, `weights` has a column for each."""

    def __str__(self) -> str:
        shown = ", ".join(map(str, self.rows[:12])) + " and more" * (len(self.rows) > 12)
        return (
            "The classes are not separable by a linear model, to the precision of float64, so "
            f"there is no widest margin. These {len(self.rows):,} rows, counted from 0, prove it: "
            f"{shown}. Try fewer rows, more features, or an intercept if there is none."
        )


def _no_margin(task: Points, constraints: np.ndarray, q: np.ndarray) -> NoMarginError:
    proof = task.coefficients(constraints, 2 * q / q.sum())
    rows = np.flatnonzero(proof.any(axis=1))
    return NoMarginError(rows, proof[rows, 0] if task.outputs == 1 else proof[rows])


def check_for_proof(task: Points, constraints: np.ndarray, q: np.ndarray) -> None:
    """A solver that found no separating weights may still have found the proof that none exist."""
    sizes = abs(task.X).max(axis=0)
    g = task.coefficients(constraints, q).T @ task.X
    if q.any() and (abs(g) <= 1e-12 * q.sum() * _dense(sizes)).all():
        raise _no_margin(task, constraints, q)


def _dense(array: Any) -> np.ndarray:
    return array.toarray() if sp.issparse(array) else array


class HardMarginSolver:
    """The hard-margin SVM: between the two classes, or else between the z and the origin.

    Each solve starts from the last, so its constraints should begin with that one's.
    """

    def __init__(self, task: Points, intercept: bool) -> None:
        self._task, self._intercept = task, intercept
        self._svm = SVC(kernel="linear", C=math.inf, warm_start=True)

    def solve(self, tol: float, constraints: np.ndarray) -> PrimalDual:
        task, svm, count = self._task, self._svm.set_params(tol=tol), len(constraints)
        if self._intercept:
            points, sides = task.X, task.labels
        else:
            Z, sides = task.rows(constraints), np.append(0, np.ones(count, int))
            origin = np.zeros((1, Z.shape[1]))
            points = sp.vstack([origin, Z], "csr") if sp.issparse(Z) else np.vstack([origin, Z])
        q = np.zeros(len(sides))
        try:
            # The caller's own certificate says whether the answer is good enough.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                svm.fit(points, sides)
        except NotSeparableError as error:
            q[error.rows] = np.abs(error.weights)
            raise _no_margin(task, constraints, q[-count:]) from None
        q[svm.support_] = np.abs(_dense(svm.dual_coef_)[0])
        if svm.fit_status_:
            check_for_proof(task, constraints, q[-count:])
        return PrimalDual(_dense(svm.coef_)[0], svm.intercept_[: self._intercept], q[-count:])
