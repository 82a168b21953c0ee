"""A kernel with values for its parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.kernels.catalogue import EXP2, POWER, PRODUCT, Formula, Kernel, describe

_VANISHED = 1e6  # a separation at which every Matern value is zero, and its polynomial finite


@dataclass(frozen=True, eq=False)
class KernelFunction:
    """The parameters have scikit-learn's names. `gamma` is a number, or an array by feature."""

    kind: str | Callable[[Any, Any], Any]
    gamma: Any = 1.0
    degree: int = 3
    coef0: float = 0.0
    sums_to_zero: bool = True  # whether the coefficients will, so that moving the data changes no w
    bare: bool = False  # whether to leave out the outer function, and give its arguments

    @cached_property
    def record(self) -> Kernel:
        return describe(self.kind)

    @property
    def centred(self) -> bool:
        """Whether to subtract the columns' medians, which keeps digits and changes no model."""
        return self.record.of_distance or (self.record.is_linear and self.sums_to_zero)

    @property
    def by_feature(self) -> bool:
        """Whether each feature has its own gamma."""
        return isinstance(self.gamma, np.ndarray) and "gamma" in self.record.parameters

    @property
    def of_products(self) -> bool:
        """Whether `formula` alone gives the values, from the centred rows' inner products."""
        return self.formula.term == PRODUCT and not (self.by_feature or self.record.unit_rows)

    def column_scales(self) -> Any:
        """The factors s for which K(x, z) is the same kernel's value at (s x, s z), with gamma 1.

        They are an array if gamma is one, and otherwise one number for all the columns.
        """
        return self.gamma ** (1 / self.record.power) if "gamma" in self.record.parameters else 1.0

    @cached_property
    def formula(self) -> Formula:
        """With a gamma by feature, it is for rows that `column_scales` have multiplied."""
        assert self.record.formula is not None
        gamma = 1.0 if isinstance(self.gamma, np.ndarray) else float(self.gamma)
        formula = self.record.formula(gamma, int(self.degree), float(self.coef0))
        return formula._replace(function=POWER, degree=1) if self.bare else formula

    @property
    def slope(self) -> float:
        """Of a kernel that decays: the outer function's argument, over the rows' separation."""
        assert self.record.formula is not None
        unit = self.record.formula(1.0, 0, 0.0)
        return unit.bias_per_norm * unit.scale**self.record.power

    def profile(self, separations: np.ndarray) -> np.ndarray:
        """The values of a kernel that decays. See `Kernel` for what a separation is."""
        if self.formula.function == EXP2:
            return np.exp(-separations)
        r = np.sqrt((2 * self.formula.degree + 1) * np.clip(separations, 0, _VANISHED))
        return np.polyval([1 / 3, 1, 1][2 - self.formula.degree :], r) * np.exp(-r)

    def biases(self, norms: Any) -> Any:
        """`Formula`'s bias(u) for rows of these norms, as an array or a tensor."""
        formula = self.formula
        return formula.bias + formula.bias_per_norm * formula.scale**self.record.power * norms
