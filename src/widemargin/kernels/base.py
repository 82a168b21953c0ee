"""What the solver and the estimators ask of a kernel, on any device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.panels import EXP2, POWER, TANH, Formula
from widemargin.runtime.simd import LANES
from widemargin.runtime.team import Team

Matrix = Any  # a C-ordered float32 or float64 array, or a CSR matrix without duplicate entries
Precision = type[np.float32] | type[np.float64]

WITH_GAMMA = "poly", "rbf", "sigmoid"
_LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class KernelFunction:
    """A kernel with scikit-learn's names and parameters, and `gamma` resolved to a number."""

    kind: str | Callable[[Matrix, Matrix], Matrix]
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    sums_to_zero: bool = True  # whether coefficients will, so that moving the data changes no w

    @property
    def centred(self) -> bool:
        return self.kind == "rbf" or (self.kind == "linear" and self.sums_to_zero)

    def formula(self) -> Formula:
        gamma, coef0 = float(self.gamma), float(self.coef0)
        match self.kind:
            case "linear":
                return Formula(POWER, 1, 1.0, 0.0, 0.0)
            case "poly":
                return Formula(POWER, int(self.degree), math.sqrt(gamma), coef0 / 2, 0.0)
            case "rbf":
                return Formula(EXP2, 0, math.sqrt(2 * _LOG2_E * gamma), 0.0, -0.5)
            case "sigmoid":
                return Formula(TANH, 0, math.sqrt(2 * _LOG2_E * gamma), _LOG2_E * coef0, 0.0)
        raise ValueError(f"The kernel {self.kind!r} has no formula.")

    def biases(self, norms: Any) -> Any:
        """bias(u) of rows with these squared lengths, after any shift; arrays or tensors."""
        formula = self.formula()
        return formula.bias + formula.bias_per_norm * formula.scale**2 * norms

    def magnitudes(self, norms: np.ndarray) -> np.ndarray:
        """`Gram.magnitudes` of rows with these squared lengths, after any shift."""
        formula = self.formula()
        with np.errstate(over="ignore", invalid="ignore"):
            sizes = norms * formula.scale**2 + 2 * abs(formula.bias)
            if formula.function == POWER:
                return max(1, formula.degree) * sizes**formula.degree
            return 1 + sizes


class Terms(NamedTuple):
    """A sparse matrix of weights: for each support vector, the outputs that it adds to."""

    values: np.ndarray
    outputs: np.ndarray
    starts: np.ndarray
    width: int  # the number of outputs

    def sums(self, values: np.ndarray) -> np.ndarray:
        """values @ the matrix"""
        terms = values.repeat(self.starts[1:] - self.starts[:-1]) * self.values
        return np.bincount(self.outputs, terms, self.width)

    def matrix(self) -> sp.csr_array:
        return sp.csr_array(self[:3], (len(self.starts) - 1, self.width))


def tile_width(count: int, precision: Precision) -> int:
    """Room for `count` values and more, so that the rows of a tile fall in different cache sets."""
    return (-(-count // LANES[precision]) | 1) * LANES[precision]


class Gram(Protocol):
    """The kernel matrix K of the training rows, which is never stored whole."""

    magnitudes: np.ndarray
    """By row: K[i, j] is off by about (magnitudes[i] + magnitudes[j]) x the rounding unit."""

    fastest: Precision
    """The precision to start in."""

    seconds_per_value: float
    """A rough cost on one thread. It shapes the work, so it depends on the data alone."""

    def product_seconds(self, rows: int, columns: int) -> float:
        """The same for a product of this shape."""
        return rows * columns * self.seconds_per_value

    def tile_values(self, rows: np.ndarray) -> int:
        """How many values `tile` computes."""
        return len(rows) ** 2

    def tile(self, rows: np.ndarray, precision: Precision, team: Team) -> np.ndarray:
        """K[rows, rows] in the top left of an array whose width is `tile_width`.

        It holds until this thread asks for another.
        """

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        team: Team,
    ) -> np.ndarray:
        """K[rows, columns] @ weights, summed in float64."""

    def representatives(self) -> np.ndarray:
        """For each row, the first that is known to equal it."""


class Expansion(Protocol):
    """Weighted sums of kernel values against fixed support vectors."""

    def __call__(self, X: Matrix, team: Team, threshold: float | None = None) -> np.ndarray:
        """K(X, support vectors) @ weights in float64, a row for each of X.

        Given a `threshold`, sums that are clearly on one side of it may have fewer digits.
        """
