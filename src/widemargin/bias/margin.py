"""The widest margin in any norm, and its certificate.

For any weights w, and any q in the simplex, min z.w / |w| <= the widest margin <= |Z'q|_dual.
Free intercepts ask also that E'q = 0, where the rows of E are the constraints' codes. Both
sides are evaluated here, over all the data, whatever solver proposed w and q.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from widemargin.bias import programs
from widemargin.bias.norms import L2, Norm, NormLike, angle, as_norm, centred
from widemargin.bias.programs import PrimalDual
from widemargin.bias.separation import HardMarginSolver, check_for_proof
from widemargin.bias.task import Points, longest_row, with_constant
from widemargin.fitting.formulations.hard_margin import NotSeparableError
from widemargin.svm import parameters as rules

_TOLERANCE = 1e-5  # of the gap, as a share of the margin
MAX_WEIGHTS = 5000  # for a linear or conic programme
MAX_CONE_ENTRIES = 100_000
MAX_JOINT = 3000, 10_000  # rows and weights; with several classes, one of them must be within
_FIRST_CONSTRAINTS = 1500
_TILT = 1e-6


@dataclass(frozen=True, eq=False)
class MaxMargin:
    """The widest margin lies between `margin` and `upper_bound`.

    Attributes
    ----------
    norm : str
        The norm of the weights.
    weights : array (features,), or (classes, features) for three classes or more
        Scaled as an SVM's are, so that the closest example scores 1. With two classes, a
        positive score means `classes[1]`.
    intercept : float, or array (classes,)
        On the same scale; zero unless one was asked for.
    margin : float
        What `weights` achieve: 1 over their norm.
    upper_bound : float
        The dual norm of `dual_coef.T @ X`, which no margin can exceed.
    dual_coef : array (examples,), or (examples, classes)
        The sum of q x y, or of q x (e_own - e_rival), over each example's constraints.
    support : array
        The support vectors: the rows whose constraints are active.
    classes : array
        The labels, sorted.

    Examples
    --------
    >>> from widemargin import bias
    >>> best = bias.max_margin([[1], [2], [4], [7], [9]], list("AAABB"), intercept=True)
    >>> round(best.margin, 6), best.support.tolist(), best.certified
    (1.5, [2, 3], True)
    """

    norm: str
    weights: np.ndarray
    intercept: Any
    margin: float
    upper_bound: float
    support: np.ndarray
    dual_coef: np.ndarray = field(repr=False)
    classes: np.ndarray = field(repr=False)
    _find_alternative: Callable[[], np.ndarray | None] = field(repr=False)

    @property
    def certified(self) -> bool:
        """Whether the two bounds agree to five digits. If not, a warning was given."""
        return self.upper_bound <= self.margin * (1 + _TOLERANCE)

    @property
    def direction(self) -> np.ndarray:
        """The weights at norm 1."""
        return self.weights * self.margin

    @cached_property
    def alternative(self) -> np.ndarray | None:
        """Weights of another classifier with the same margin, or None. Solved for on first use."""
        return self._find_alternative()

    @property
    def unique(self) -> bool:
        """Whether no other direction has this margin. If one has, angles mean little."""
        return self.alternative is None


class _Iterate(NamedTuple):
    weights: np.ndarray  # (outputs, features)
    intercepts: np.ndarray
    constraints: np.ndarray  # those that the solver saw
    q: np.ndarray  # by one of those
    margins: np.ndarray  # by constraint, for all of them


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    places = values.argsort()[:count]
    return places[np.isfinite(values[places])]


def _generate(
    task: Points,
    solve: Callable[[np.ndarray], PrimalDual],
    constraints: np.ndarray,
    tol: float = 1e-10,
) -> _Iterate:
    """Constraint generation: solve on a subset, and add the most violated, until all hold."""
    while True:
        w, b, q = solve(constraints)
        w, b = w.reshape(task.outputs, -1), b if len(b) else np.zeros(task.outputs)
        margins = task.margins(w, b).ravel()
        least = margins[constraints].min()
        if not margins.min() < least - tol * abs(least):
            return _Iterate(w, b, constraints, np.maximum(q, 0), margins)
        others = margins.copy()
        others[constraints] = np.inf
        worst = _smallest(others, 50 + len(constraints) // 2)
        # With the violators come some that are close, which the next solution might violate.
        violated = np.count_nonzero(others[worst] < least)
        constraints = np.append(constraints, worst[: 50 + 3 * violated])


class MarginSolver:
    """The widest margins of one task, each solved once."""

    def __init__(self, task: Points, intercept: bool = False) -> None:
        self.task, self._free, self._origin = task, intercept, np.zeros(task.X.shape[1])
        if intercept and not sp.issparse(task.X):  # far from the origin, digits would be lost
            self._origin = task.X.mean(axis=0)
            self.task = replace(task, X=task.X - self._origin)
        self._known: dict[Norm, MaxMargin] = {}

    def __getitem__(self, norm: NormLike) -> MaxMargin:
        norm = as_norm(norm).for_outputs(self.task.outputs)
        if norm not in self._known:
            self._known[norm] = self._solve(norm)
        return self._known[norm]

    @cached_property
    def separable(self) -> bool:
        try:
            return self[L2].margin > 0
        except NotSeparableError:
            return False

    def _needs_programme(self, norm: Norm) -> bool:
        return norm != L2 or (self._free and self.task.outputs > 1)

    def _fits_programme(self, norm: Norm) -> bool:
        k, d = self.task.outputs, self.task.X.shape[1]
        cones = max(k, d) * math.comb(min(k, d) + 2, 2) if norm.singular else 0
        return k * d <= MAX_WEIGHTS and cones <= MAX_CONE_ENTRIES

    def _within_limits(self, norm: Norm) -> bool:
        return not self._needs_programme(norm) or self._fits_programme(norm)

    def usual_norms(self) -> list[str]:
        """The named norms that differ on this task, and that can be solved for here."""
        matrix = ["spectral", "nuclear"] if self.task.outputs > 1 and find_spec("clarabel") else []
        return [
            name for name in ["l1", "l2", "linf", *matrix] if self._within_limits(as_norm(name))
        ]

    def _solve(self, norm: Norm) -> MaxMargin:
        if not self._within_limits(norm):
            raise ValueError(
                f"{self.task.X.shape[1]:,} features and {len(self.task.classes):,} classes are too "
                f"many for the {norm.name} margin: the limits are {MAX_WEIGHTS:,} weights and, for "
                f"a matrix norm, {MAX_CONE_ENTRIES:,} entries in its cones. Use fewer features."
            )
        best = None if self._needs_programme(norm) else self._certify(norm, self._svm)
        # The SVM solver squares the features' condition number; a conic solver does not.
        spare = self._fits_programme(norm) and find_spec("clarabel") is not None
        if self._needs_programme(norm) or (spare and not (best and best.certified)):
            level = np.zeros(self._svm.weights.size)
            best = self._certify(norm, self._programme(norm, self._svm, level)) or best
        if best is None:
            raise ValueError(
                f"The {norm.name} margin is too narrow for float64. Scale the features."
            )
        if not best.certified:
            warnings.warn(
                f"The widest {norm.name} margin is only known to lie between {best.margin:.7g} "
                f"and {best.upper_bound:.7g}. Scale the features.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return best

    @cached_property
    def _svm(self) -> _Iterate:
        """The l2 solution, which also decides whether there is a margin at all.

        The SVM has one intercept, so several are carried by a constant feature. That is close
        enough to start from, and separates the same data.
        """
        task, unit = self.task, longest_row(self.task.X)
        sizes = len(task.labels), math.prod(task.shape)
        if task.outputs > 1 and np.greater(sizes, MAX_JOINT).all():
            raise ValueError(
                "{:,} rows and {:,} weights are too many for a margin among several classes: the "
                "limit is {:,} rows or {:,} weights.".format(*sizes, *MAX_JOINT)
            )
        padded = self._free and task.outputs > 1
        task = replace(task, X=with_constant(task.X / unit) if padded else task.X / unit)
        solver = HardMarginSolver(task, self._free and not padded)
        rows = np.flatnonzero(np.isfinite(task.margins(np.zeros(task.shape))))
        if task.outputs > 1 and len(rows) > _FIRST_CONSTRAINTS:  # Z is huge, and few rows matter
            rows = np.random.default_rng(0).permutation(rows)[:_FIRST_CONSTRAINTS]
            rows = _generate(task, partial(solver.solve, 1e-2), rows, 1e-2).constraints
        found = _generate(task, partial(solver.solve, 1e-9), rows, 1e-9)
        if padded:
            found = found._replace(weights=found.weights[:, :-1], intercepts=found.weights[:, -1])
        return found._replace(weights=found.weights / unit)

    def _programme(self, norm: Norm, near: _Iterate, tilt: np.ndarray) -> _Iterate:
        task, k = self.task, self.task.outputs
        scale = norm.of(near.weights) / (abs(near.margins.min()) or 1.0)

        def solve(rows: np.ndarray) -> PrimalDual:
            E = task.codes(rows)[:, : max(1, k - 1) * self._free]
            w, b, q = programs.solve(task.rows(rows) * scale, E, tilt, norm, k)
            return PrimalDual(w, np.append(b, np.zeros(k - len(b))) / scale, q)

        if tilt.any():
            return _generate(task, solve, near.constraints)
        # Every class must meet every rival, or the intercepts could grow without bound.
        firsts = np.unique(task.labels, return_index=True)[1]
        pairs = (firsts[:, None] * k + np.arange(k)).ravel()
        pairs = pairs[np.isfinite(near.margins[pairs]) & self._free]
        count = 100 + 2 * int(np.count_nonzero(near.q))
        return _generate(task, solve, np.union1d(_smallest(near.margins, count), pairs))

    def _certify(self, norm: Norm, found: _Iterate) -> MaxMargin | None:
        task, q, least = self.task, found.q, found.margins.min()
        if not (least > 0 and q.any()):
            check_for_proof(task, found.constraints, q)
            return None
        if self._free:  # take out what rounding has left of E'q
            E = task.codes(found.constraints)
            q = q * np.maximum(1 - E @ np.linalg.lstsq(E.T @ (E * q[:, None]), q @ E)[0], 0)
        q = q / q.sum()
        coefficients = task.coefficients(found.constraints, q)
        weights, intercepts = found.weights / least, found.intercepts / least
        margin = 1 / norm.of(weights)
        bound = max(norm.dual.of(coefficients.T @ task.X), margin)
        # An interior-point method leaves either the multiplier or the slack of each row tiny.
        active = q > np.maximum(found.margins[found.constraints] / least - 1, 1e-12)
        intercepts = intercepts - weights @ self._origin
        single = task.outputs == 1
        return MaxMargin(
            norm.name,
            weights.reshape(task.shape),
            float(intercepts[0]) if single else intercepts - intercepts.mean(),
            margin,
            bound,
            np.unique(found.constraints[active] // task.outputs),
            coefficients[:, 0] if single else coefficients,
            task.classes,
            partial(self._alternative, norm, found),
        )

    def _alternative(self, norm: Norm, found: _Iterate) -> np.ndarray | None:
        """Another optimum, if a small linear term in the objective moves this one at no loss."""
        if norm.strictly_convex:
            return None
        tilt = np.random.default_rng(0).normal(size=found.weights.shape)
        tilt = centred(tilt).ravel() * _TILT / L2.of(found.weights)
        margin = found.margins.min() / norm.of(found.weights)
        for sign in (1, -1):
            other = self._programme(norm, found, sign * tilt)
            least = other.margins.min()
            loss = 1 - least / norm.of(other.weights) / margin
            moved = math.radians(angle(found.weights, other.weights))
            if norm.singular:  # a curved optimum moves about as far as the tilt
                flat = moved > 3000 * _TILT and loss < _TOLERANCE
            else:  # a corner may give way to the next, at a loss of about tilt x distance
                flat = moved > 1e-7 and loss < 0.01 * _TILT * moved
            if flat:
                return (other.weights / least).reshape(self.task.shape)
        return None


def max_margin(X: Any, y: Any, norm: NormLike = "l2", intercept: bool = False) -> MaxMargin:
    """The linear classifier whose worst score is highest among weights of norm 1.

    Parameters
    ----------
    X : array or sparse matrix (examples, features)
    y : array (examples,)
        Classes. With three or more, a score is the lead of the right class over the best other.
    norm : {"l1", "l2", "linf", "spectral", "nuclear"} or float, default="l2"
        The norm of the weights; a number is the p of an lp norm.
    intercept : bool, default=False
        Whether to add intercepts that do not count in the norm, as an SVM does.

    Raises
    ------
    NotSeparableError
        If no weights put every example on its own side.

    Examples
    --------
    >>> from widemargin.bias import max_margin
    >>> best = max_margin([[2, 1], [-3, -3]], [1, -1], "linf")
    >>> best.direction.round(9).tolist(), round(best.margin, 9), best.unique
    ([1.0, 1.0], 3.0, True)
    """
    rules.check_values("max_margin", {"intercept": intercept}, {"intercept": rules.FLAG})
    return MarginSolver(Points.of(X, y), bool(intercept))[norm]
