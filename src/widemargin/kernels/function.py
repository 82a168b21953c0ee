"""A kernel with values for its parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.kernels.catalogue import EXP2, POWER, Formula, Kernel, describe


@dataclass(frozen=True)
class KernelFunction:
    """The parameters have scikit-learn's names, with `gamma` resolved to a number."""

    kind: str | Callable[[Any, Any], Any]
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    sums_to_zero: bool = True  # whether the coefficients will, so that moving the data changes no w

    @cached_property
    def record(self) -> Kernel:
        return describe(self.kind)

    @property
    def centred(self) -> bool:
        """Whether to subtract the columns' medians, which keeps digits and changes no model."""
        return self.record.of_distance or (self.record.is_linear and self.sums_to_zero)

    @property
    def is_gaussian(self) -> bool:
        return self.record.of_distance and self.formula.function == EXP2

    @cached_property
    def formula(self) -> Formula:
        assert self.record.formula is not None
        return self.record.formula(float(self.gamma), int(self.degree), float(self.coef0))

    def biases(self, norms: Any) -> Any:
        """`Formula`'s bias(u) for rows of these squared lengths, as an array or a tensor."""
        formula = self.formula
        return formula.bias + formula.bias_per_norm * formula.scale**2 * norms

    def magnitudes(self, norms: np.ndarray) -> np.ndarray:
        """`Gram.magnitudes` for rows of these squared lengths.

        Every outer function but POWER is taken to have values and slopes no larger than about 1.
        """
        formula = self.formula
        with np.errstate(over="ignore", invalid="ignore"):
            sizes = norms * formula.scale**2 + 2 * abs(formula.bias)
            if formula.function == POWER:
                return max(1, formula.degree) * sizes**formula.degree
            return 1 + sizes
