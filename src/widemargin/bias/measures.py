"""The path of an optimiser, and the measures of where it has got to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp, softmax

from widemargin.bias import driver, kernels
from widemargin.bias.margin import MarginSolver, MaxMargin
from widemargin.bias.norms import NormLike, angle, as_norm
from widemargin.bias.optimizers import Limit
from widemargin.bias.task import Points

if TYPE_CHECKING:
    import pandas as pd

LOSSES = {
    "logistic": kernels.LOGISTIC,
    "cross_entropy": kernels.LOGISTIC,  # the logistic loss is its case of two classes
    "exponential": kernels.EXPONENTIAL,
}


def _log_mean_loss(log_odds: np.ndarray, loss: str) -> np.ndarray:
    if LOSSES[loss] == kernels.LOGISTIC:  # below -37, ln(1 + e^u) is e^u to the last digit
        exact = np.log(np.logaddexp(0, np.maximum(log_odds, -37)))
        log_odds = np.where(log_odds > -37, exact, log_odds)
    return logsumexp(log_odds, axis=-1) - np.log(log_odds.shape[-1])


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The path of an optimiser. Each array has an entry for each of `steps`.

    The measures are computed on first use. Those that need the widest margin (`best`, `gap`,
    `angle`, `angle_to`, `attained`) raise `NotSeparableError` if there is none.

    Attributes
    ----------
    steps : array
        The number of updates made; for gradient flow, the time.
    weights : array (steps, features), or (steps, classes, features)
        If an intercept was trained, it is the last feature's weight.
    limit : Limit
        What theory predicts.
    norm : str
        The norm of `length`, `margin` and `gap`: the limit's, or else the optimiser's own.
    """

    steps: np.ndarray
    weights: np.ndarray
    limit: Limit
    norm: str
    loss_name: str
    widest: MarginSolver
    test: Points | None = None

    def __repr__(self) -> str:
        return (
            f"Trace({self.steps[-1]:.15g} steps, limit={self.limit.norm!r}, "
            f"{self.norm} margin={self.margin[-1]:.6g})"
        )

    @property
    def task(self) -> Points:
        return self.widest.task

    @property
    def best(self) -> MaxMargin:
        """The widest margin in `norm`."""
        return self.widest[self.norm]

    @cached_property
    def _log_odds(self) -> np.ndarray:
        return np.array([self.task.log_odds(w) for w in self.weights])

    @cached_property
    def _worst(self) -> np.ndarray:
        return np.array([self.task.margins(w).min() for w in self.weights])

    def _lengths(self, norm: NormLike) -> np.ndarray:
        return np.array([as_norm(norm).of(w) for w in self.weights])

    def margin_in(self, norm: NormLike) -> np.ndarray:
        """The worst score over the weights' norm; 0 while the weights are zero."""
        lengths = self._lengths(norm)
        return self._worst / np.where(lengths > 0, lengths, 1)

    def attained(self, norm: NormLike) -> np.ndarray:
        """The margin in this norm as a share of the widest; a certified lower bound."""
        return self.margin_in(norm) / self.widest[norm].upper_bound

    def angle_to(self, norm: NormLike) -> np.ndarray:
        """Degrees to the widest margin in this norm. It means little unless that is `unique`."""
        return np.array([angle(w, self.widest[norm].weights) for w in self.weights])

    @cached_property
    def log_loss(self) -> np.ndarray:
        """The natural log of the mean loss, which stays finite when `loss` rounds to zero."""
        return _log_mean_loss(self._log_odds, self.loss_name)

    @property
    def loss(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.log_loss)

    @cached_property
    def length(self) -> np.ndarray:
        return self._lengths(self.norm)

    @cached_property
    def margin(self) -> np.ndarray:
        return self.margin_in(self.norm)

    @cached_property
    def distance(self) -> np.ndarray:
        """The margin with any intercept left out of the norm: how far the nearest example is."""
        return np.array([self._distance(w) for w in self.weights])

    def _distance(self, weights: np.ndarray) -> float:
        length = as_norm(self.norm).of(weights[..., :-1] if self.task.constant else weights)
        return self.task.margins(weights).min() / length if length else 0.0

    @property
    def line(self) -> np.ndarray | None:
        """With two classes, one feature and an intercept, the value at which the boundary lies."""
        if not (self.task.constant and self.task.shape == (2,)):
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            return -self.weights[:, 1] / self.weights[:, 0]

    @property
    def gap(self) -> np.ndarray:
        """No weights have a margin that is wider by more than this."""
        return np.maximum(self.best.upper_bound - self.margin, 0)

    @cached_property
    def angle(self) -> np.ndarray:
        """Degrees to the predicted limit; NaN if there is none."""
        if self.limit.norm is None:
            return np.full(len(self.steps), np.nan)
        return self.angle_to(self.limit.norm)

    @cached_property
    def shares(self) -> np.ndarray:
        """By step and example, its share of the weight in the gradient."""
        logistic = LOSSES[self.loss_name] == kernels.LOGISTIC
        return softmax(-np.logaddexp(0, -self._log_odds) if logistic else self._log_odds, axis=1)

    def _accuracy(self, task: Points) -> np.ndarray:
        return np.array([(task.margins(w).min(axis=1) > 0).mean() for w in self.weights])

    @cached_property
    def accuracy(self) -> np.ndarray:
        """A tie counts as an error."""
        return self._accuracy(self.task)

    @cached_property
    def test_accuracy(self) -> np.ndarray | None:
        return None if self.test is None else self._accuracy(self.test)

    @cached_property
    def test_loss(self) -> np.ndarray | None:
        if self.test is None:
            return None
        log_odds = np.array([self.test.log_odds(w) for w in self.weights])
        with np.errstate(over="ignore"):
            return np.exp(_log_mean_loss(log_odds, self.loss_name))

    @property
    def landmarks(self) -> np.ndarray:
        """A few of the steps, to show: powers of ten, and the last."""
        exponents = range(11) if self.steps[-1] <= 1e10 else [0, 1, 2, 3, 5, 10, 20, 50, 100, 200]
        powers = self.steps[np.isin(self.steps, driver.POWERS_OF_TEN[list(exponents)])]
        return np.union1d(powers, self.steps[-1:])

    def describe(self) -> str:
        """What theory predicts for this run, and what it is measured against."""
        best, (norm, reason) = self.best, self.limit
        claim = f"Predicted limit: the widest {norm} margin" if norm else "No predicted limit"
        widest = f"The widest {best.norm} margin is {best.margin:.7g}."
        if self.task.constant:
            end = replace(self, weights=best.weights[None])
            line = "" if end.line is None else f"the line at {end.line[0]:.7g}, "
            widest = (
                f"With the intercept counted in the {best.norm} norm, the best boundary is "
                f"{line}at a distance of {end.distance[0]:.7g} from the nearest example."
            )
        text = f"{claim}; {reason}. {widest}"
        if not best.unique:
            text += " It is not unique, so the angle means little."
        if self.margin[-1] <= 0:
            text += " This run has not yet separated the classes."
        return text

    def to_frame(self) -> "pd.DataFrame":
        """The measures that are one number a step, indexed by step."""
        import pandas as pd

        names = ["loss", "log_loss", "accuracy", "length", "margin", "gap", "angle"]
        names += [] if self.test is None else ["test_loss", "test_accuracy"]
        columns = {name: getattr(self, name) for name in names}
        return pd.DataFrame(columns, pd.Index(self.steps, name="step"))

    def summary(self) -> "pd.DataFrame":
        """The frame at the landmarks, to show.

        A norm that counts an intercept measures no distance in the data. So then `margin` gives
        way to `distance`, and `gap` to the share `attained`.
        """
        frame = self.to_frame()
        if self.task.constant:
            frame = frame.assign(margin=self.distance, gap=self.attained(self.norm), line=self.line)
            frame = frame.rename(columns={"margin": "distance", "gap": "attained"})
        return frame.loc[self.landmarks].dropna(axis=1, how="all")
