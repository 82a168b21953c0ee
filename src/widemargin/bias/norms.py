"""The norms in which a margin can be measured."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np


class Norm(NamedTuple):
    """The lp norm of the weights' entries or, with `singular`, of their singular values."""

    p: float
    singular: bool = False

    @property
    def name(self) -> str:
        if self.singular:
            return "nuclear" if self.p == 1 else "spectral"
        return f"l{self.p:.15g}"

    @property
    def dual(self) -> "Norm":
        return Norm(math.inf if self.p == 1 else 1 + 1 / (self.p - 1), self.singular)

    @property
    def strictly_convex(self) -> bool:
        """Whether the unit ball has no flat part, so that the widest margin is unique."""
        return 1 < self.p < math.inf

    def for_outputs(self, outputs: int) -> "Norm":
        """One row of weights has one singular value, which is its l2 norm."""
        return L2 if self.singular and outputs == 1 else self

    def of(self, weights: np.ndarray) -> float:
        entries = np.linalg.svdvals(np.atleast_2d(weights)) if self.singular else weights.ravel()
        top = np.abs(entries).max() or 1.0  # so that no power overflows
        return float(top * np.linalg.norm(entries / top, self.p))


L2 = Norm(2.0)
NormLike = Norm | str | float
_BY_NAME = {"spectral": Norm(math.inf, True), "nuclear": Norm(1.0, True)}


def as_norm(norm: NormLike) -> Norm:
    if isinstance(norm, Norm):
        return norm
    p = math.nan
    if isinstance(norm, str):
        if norm.lower() in _BY_NAME:
            return _BY_NAME[norm.lower()]
        try:
            p = float(norm.lower().removeprefix("l"))
        except ValueError:
            p = math.nan
    elif isinstance(norm, Real) and not isinstance(norm, bool):
        p = float(norm)
    if not p >= 1:
        raise ValueError(
            "norm must be 'l1', 'l2', 'linf', 'spectral', 'nuclear' or a number p of at least 1; "
            f"got {norm!r}."
        )
    return Norm(p)


def centred(weights: np.ndarray) -> np.ndarray:
    """The weights minus their mean over the classes, which changes no prediction."""
    return weights - weights.mean(axis=0) if weights.ndim == 2 and len(weights) > 1 else weights


def angle(first: np.ndarray, second: np.ndarray) -> float:
    """Degrees between two classifiers' weights; accurate near zero, and NaN if one is zero."""
    a, b = centred(first), centred(second)
    if not (a.any() and b.any()):
        return math.nan
    a, b = a / L2.of(a), b / L2.of(b)
    return math.degrees(2 * math.atan2(L2.of(a - b), L2.of(a + b)))
