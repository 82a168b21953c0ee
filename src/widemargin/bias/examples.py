"""Small data sets to teach with."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.datasets import make_moons
from sklearn.preprocessing import scale


class Example(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    intercept: bool = False  # whether it needs one
    test: tuple[np.ndarray, np.ndarray] | None = None


def _six_points() -> Example:
    X = np.array([[1.0, -1], [3, 3], [4, 0], [-4, 0], [-3, -3], [-3, -4]])
    return Example(X, np.repeat([1, -1], 3))


def _two_points() -> Example:
    return Example(np.array([[2.0, 1], [-3, -3]]), np.array([1, -1]))


def _playground() -> Example:
    return Example(np.array([[1.0], [2], [4], [7], [9]]), np.array(list("AAABB")), intercept=True)


def _held_out() -> Example:
    """A rule that unequal features make slow to learn. One held-out label in 20 is wrong."""
    X = np.random.default_rng(0).normal(size=(2040, 5)) * [4, 2, 1, 0.5, 0.25]
    y = np.where(X @ [0.25, 0.5, 1, 2, 4] > 0, 1, -1)
    y[40::20] *= -1
    return Example(X[:40], y[:40], test=(X[40:], y[40:]))


def _four_classes() -> Example:
    y = np.arange(40) % 4
    random = np.random.default_rng(0)
    return Example(random.normal(size=(4, 12))[y] + random.normal(size=(40, 12)), y)


def _overlap() -> Example:
    """The six points, and a negative one among the positive."""
    X, y, *_ = _six_points()
    return Example(np.vstack([X, [3, 1]]), np.append(y, -1))


def _moons() -> Example:
    X, y = make_moons(16, noise=0.1, random_state=0)
    return Example(scale(X), y, intercept=True)


def _few_rows() -> Example:
    X = np.random.default_rng(0).normal(size=(5, 20))
    return Example(X, np.ones(5))


def _low_rank() -> Example:
    """X holds most of a matrix of rank two, and NaN elsewhere; y is all of it."""
    random = np.random.default_rng(0)
    U, V = random.uniform(1, 2, (2, 12, 2)) * random.choice([-1, 1], (2, 12, 2))  # evenly spread
    whole = U * [2, 1] @ V.T
    return Example(np.where(random.random((12, 12)) < 0.8, whole, np.nan), whole)


def _counterexample() -> Example:
    """Li, Luo and Lyu's. y is its one completion of rank one."""
    whole, known = np.outer([1.0, 3, 1, 3], [1, 3, 1, 3]), np.zeros((4, 4), bool)
    known[[0, 0, 1], [2, 3, 2]] = True
    return Example(np.where(known | known.T, whole, np.nan), whole)


EXAMPLES: dict[str, Callable[[], Example]] = {
    "six-points": _six_points,
    "two-points": _two_points,
    "playground": _playground,
    "held-out": _held_out,
    "four-classes": _four_classes,
    "overlap": _overlap,
    "moons": _moons,
    "few-rows": _few_rows,
    "low-rank": _low_rank,
    "counterexample": _counterexample,
}


def example(name: str) -> Example:
    """A small data set to teach with, as the named tuple `(X, y, intercept, test)`.

    Parameters
    ----------
    name : str
        "six-points", "two-points", "playground", "held-out", "four-classes", "overlap", "moons",
        "few-rows", "low-rank" or "counterexample".

    Examples
    --------
    >>> from widemargin import bias
    >>> bias.example("two-points").X.tolist()
    [[2.0, 1.0], [-3.0, -3.0]]
    """
    if name not in EXAMPLES:
        raise ValueError(f"There is no example {name!r}; choose from {', '.join(EXAMPLES)}.")
    return EXAMPLES[name]()
