"""Completing a matrix through its factors, against the completion of least nuclear norm.

UV' is the corner of FF' for F = [U; V], so both forms are solved as the symmetric one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from scipy.integrate import solve_ivp

from widemargin.bias.programs import solve_cones, triangle
from widemargin.extras import require

if TYPE_CHECKING:
    import pandas as pd

MAX_SIDE = 80  # of FF'
_HORIZON = 1e4  # in units of 1 / the largest singular value of the observed entries
_FITTED = 1e-8
_RANK = 0.01  # a singular value counts towards the rank above this share of the largest
_SHARES = 1, 0.1, 1e-2, 1e-3, 1e-6, 1e-12  # the usual scales, over the root of the data's size


@dataclass(frozen=True, eq=False)
class Factorization:
    """The path of gradient flow on the factors of a partly observed matrix.

    Attributes
    ----------
    times : array
        Log-spaced. The last is when the observed entries were matched, or the horizon.
    matrices : array (times, rows, columns)
    residual : array (times,)
        The largest error on an observed entry.
    least : array (rows, columns)
        A completion of least nuclear norm; if symmetric, among the positive semidefinite.
    least_norm, lower_bound : float
        Its nuclear norm, and a dual bound that no completion can go below.
    scale : float
        The size of the factors' first entries.

    Examples
    --------
    >>> from widemargin import bias
    >>> run = bias.factorize([[1, 2], [2, float("nan")]])
    >>> run.matrices[-1].shape, bool(run.nuclear_norm[-1] >= run.lower_bound - 1e-3)
    ((2, 2), True)
    """

    times: np.ndarray
    matrices: np.ndarray
    residual: np.ndarray
    least: np.ndarray
    least_norm: float
    lower_bound: float
    scale: float

    @property
    def singular_values(self) -> np.ndarray:
        return np.linalg.svdvals(self.matrices)

    @property
    def nuclear_norm(self) -> np.ndarray:
        return self.singular_values.sum(axis=1)

    def describe(self) -> str:
        return (
            f"The least nuclear norm of any completion is {self.least_norm:.6g}. No limit is "
            "predicted: from a small start, the flow adds one rank at a time. That often ends at "
            "the least nuclear norm, but need not."
        )


def _symmetric_form(observed: np.ndarray, symmetric: bool) -> np.ndarray:
    if observed.ndim != 2 or np.isinf(observed).any() or not np.nan_to_num(observed).any():
        raise ValueError(
            "observed must be a matrix of finite numbers, not all zero, with NaN where unknown."
        )
    m, n = observed.shape
    if (m if symmetric else m + n) > MAX_SIDE:
        raise ValueError(
            f"A {m} x {n} matrix is too large: the limit is {MAX_SIDE} for the side of a "
            "symmetric one, and otherwise for rows plus columns."
        )
    if not symmetric:
        observed = np.pad(observed, ((0, n), (m, 0)), constant_values=np.nan)
    elif m != n or (np.abs(observed - observed.T) > 1e-12 * np.nanmax(np.abs(observed))).any():
        raise ValueError("With symmetric=True, observed must be square and symmetric.")
    return np.fmax(observed, observed.T)


def _least_trace(target: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, float]:
    """The positive semidefinite completion of least trace, and a lower bound on that trace."""
    require("bias")
    from clarabel import PSDTriangleConeT

    rows, columns, factors = triangle(len(target))
    free = np.flatnonzero(~known[rows, columns])
    G, h = sp.eye_array(len(rows), format="csc")[:, free], target[rows, columns] * factors
    found = solve_cones(1.0 * (rows == columns)[free], G, h, [PSDTriangleConeT(len(target))])
    least, slack = np.empty((2, *target.shape))
    least[rows, columns] = least[columns, rows] = (G @ np.array(found.x) + h) / factors
    slack[rows, columns] = slack[columns, rows] = np.array(found.z) / factors
    # For any Y on the known entries, <Y, target> = <Y, X> <= Y's top eigenvalue x trace(X).
    Y = known * (np.eye(len(target)) - slack)
    bound = np.vdot(Y, target) / max(np.linalg.eigvalsh(Y)[-1], 1.0)
    if not (np.linalg.eigvalsh(least)[0] > -1e-6 and abs(least.trace() - bound) <= 1e-4 * bound):
        raise ValueError("No matrix UU' has these entries. Try symmetric=False.")
    return least, float(bound)


def _flow(target: np.ndarray, known: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, ...]:
    """Times, and FF' at each."""

    def errors(F: np.ndarray) -> np.ndarray:
        return known * (F @ F.T - target)

    def velocity(_: float, F: np.ndarray) -> np.ndarray:
        return -(errors(F := F.reshape(start.shape)) @ F).ravel()

    def unfitted(_: float, F: np.ndarray) -> float:
        return np.abs(errors(F.reshape(start.shape))).max() - _FITTED

    unfitted.terminal = True  # type: ignore[attr-defined]
    # The small entries decide which solution is found, so their errors must be small beside them.
    precision = {"rtol": 1e-11, "atol": 1e-11 * np.abs(start).max()}
    marks = np.geomspace(0.1, _HORIZON, 101)
    path = solve_ivp(
        velocity, (0, _HORIZON), start.ravel(), "DOP853", marks, events=unfitted, **precision
    )
    F = np.append(np.transpose(path.y), path.y_events[0]).reshape(-1, *start.shape)
    return np.append(path.t, path.t_events[0]), F @ F.mT


def factorize(
    observed: Any, scale: float | None = None, *, symmetric: bool = False, seed: int | None = None
) -> Factorization:
    """Complete a matrix by gradient flow on X = UV', or on X = UU', from small factors.

    The loss is half the squared error on the observed entries (a quarter for UU'). The factors
    are wide enough for any rank, so only the small start keeps the rank low.

    Parameters
    ----------
    observed : array (rows, columns)
        NaN where unknown. If `symmetric`, one triangle is enough.
    scale : float or None, default=None
        The size of the factors' first entries; by default 0.001 of the root of the data's size.
    symmetric : bool, default=False
    seed : int or None, default=None
        Draws normal entries for the start. With None, it is `scale` times the identity.

    Examples
    --------
    >>> from widemargin import bias
    >>> run = bias.factorize([[1, 2], [2, float("nan")]], symmetric=True)
    >>> run.matrices[-1].round(1).tolist()  # of rank one
    [[1.0, 2.0], [2.0, 4.0]]
    """
    return factorize_from(observed, [scale], symmetric=symmetric, seed=seed)[0]


def factorize_from(
    observed: Any,
    scales: Sequence[float | None] | None = None,
    *,
    symmetric: bool = False,
    seed: int | None = None,
) -> list[Factorization]:
    """`factorize` from each of several starts. Other parameters are as there.

    Parameters
    ----------
    scales : list of float or None, default=None
        The sizes of the starts. By default, from large to tiny.

    Examples
    --------
    >>> from widemargin import bias
    >>> runs = bias.factorize_from([[1, 2], [2, float("nan")]], [1, 0.001], symmetric=True)
    >>> bool(runs[0].nuclear_norm[-1] > runs[1].nuclear_norm[-1])
    True
    """
    observed = np.array(observed, np.float64)
    target = _symmetric_form(observed, symmetric)
    known, target = ~np.isnan(target), np.nan_to_num(target)
    size = float(np.linalg.norm(target, 2))
    root, (m, n), side = math.sqrt(size), observed.shape, len(target)
    scales = scales or [10.0 ** math.floor(math.log10(root * share)) for share in _SHARES]
    sizes = [1e-3 * root if scale is None else scale for scale in scales]
    if wrong := [scale for scale in sizes if not 1e-14 <= scale / root <= 10]:
        raise ValueError(
            f"scale must be between {1e-14 * root:.2g} and {10 * root:.2g} for this matrix; "
            f"got {wrong[0]!r}."
        )
    least, bound = _least_trace(target / size, known)
    least, bound = size * least[:m, -n:], size * bound / (1 if symmetric else 2)
    norm = float(np.linalg.svdvals(least).sum())
    start = np.eye(side) if seed is None else np.random.default_rng(seed).normal(size=(side, side))

    def run(scale: float) -> Factorization:
        times, path = _flow(target / size, known, scale / root * start)
        residual = np.abs(known * (size * path - target)).max(axis=(1, 2))
        matrices = size * path[:, :m, -n:]
        return Factorization(times / size, matrices, residual, least, norm, min(bound, norm), scale)

    return [run(scale) for scale in sizes]


def compare_starts(runs: Sequence[Factorization]) -> "pd.DataFrame":
    """Where each run ended. `distance` is from `least`, as a share of that matrix's size."""
    import pandas as pd

    rows = [
        {
            "nuclear_norm": run.nuclear_norm[-1],
            "rank": np.linalg.matrix_rank(run.matrices[-1], rtol=_RANK),
            "distance": np.linalg.norm(run.matrices[-1] - run.least) / np.linalg.norm(run.least),
            "residual": run.residual[-1],
        }
        for run in runs
    ]
    return pd.DataFrame(rows, pd.Index([run.scale for run in runs], name="start"))
