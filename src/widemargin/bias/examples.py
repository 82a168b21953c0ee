"""Small data sets to teach with."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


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


EXAMPLES: dict[str, Callable[[], Example]] = {
    "six-points": _six_points,
    "two-points": _two_points,
    "playground": _playground,
    "held-out": _held_out,
    "four-classes": _four_classes,
}


def example(name: str) -> Example:
    """One of "six-points", "two-points", "playground", "held-out" and "four-classes"."""
    if name not in EXAMPLES:
        raise ValueError(f"There is no example {name!r}; choose from {', '.join(EXAMPLES)}.")
    return EXAMPLES[name]()
