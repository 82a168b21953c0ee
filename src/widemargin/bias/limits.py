"""What theory predicts for a run."""

import math
from typing import NamedTuple

import numpy as np


class Penalty(NamedTuple):
    """What weight decay adds to the loss: a term of slope `strength w / (1 - |w| / radius)`.

    Plain weight decay has no radius, and is the l2 penalty. AdamW is at rest where
    g / (|g| + eps) = -weight_decay w, so its radius is 1 / weight_decay and its strength is
    eps x weight_decay. With eps = 0, only the box is left.
    """

    strength: float = 0.0
    radius: float = math.inf

    def of(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient, within the radius."""
        if self.radius == math.inf or not self.strength:
            return self.strength * np.vdot(weights, weights) / 2, self.strength * weights
        u = np.abs(weights) / self.radius
        value = -self.strength * self.radius**2 * (u + np.log1p(-u)).sum()
        return value, self.strength * weights / (1 - u)

    def __str__(self) -> str:
        if self.radius == math.inf:
            return f"the loss plus {self.strength / 2:g} |w|^2"
        barrier = ", plus a barrier in proportion to eps" * bool(self.strength)
        return f"the loss with no weight beyond {self.radius:g}{barrier}"


class Limit(NamedTuple):
    """Where theory says that a run ends, and why; or why it does not say.

    Attributes
    ----------
    norm : str or None
        The norm whose widest margin the direction tends to.
    reason : str
    penalty : Penalty or None
        With weight decay the weights stay finite, and minimise the loss plus this. Then `norm`
        is None.

    Examples
    --------
    >>> from widemargin import bias
    >>> limit = bias.SteepestDescent("l1").limit
    >>> limit.norm, limit.penalty
    ('l1', None)
    """

    norm: str | None
    reason: str
    penalty: Penalty | None = None

    def sentence(self, convex: bool = True) -> str:
        """In a network, all that theory promises is a point that meets the KKT conditions."""
        if self.penalty:
            end = "the minimum" if convex else "a stationary point"
            return f"Predicted limit: {end} of {self.penalty}; {self.reason}."
        if self.norm:
            end = "the widest" if convex else "a stationary (KKT) point of the"
            return f"Predicted limit: {end} {self.norm} margin; {self.reason}."
        return f"No predicted limit; {self.reason}."


BATCHES = Limit(None, "with mini-batches, the direction depends on the batches")
STEADY = Limit(None, "normalised steps that do not decay may leave a gap in proportion to lr")
FINITE = Limit(None, "step sizes that fall faster than 1 / t have a finite sum")
IF_SETTLED = "it can settle nowhere else, though steps that do not decay may hover around it"
