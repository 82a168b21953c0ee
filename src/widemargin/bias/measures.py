"""The path of an optimiser, and the measures of where it has got to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from widemargin.bias import driver, kernels
from widemargin.bias.limits import Limit
from widemargin.bias.losses import LOSSES, log_mean_loss
from widemargin.bias.margin import MarginSolver, MaxMargin
from widemargin.bias.minimum import LossSolver, Minimum
from widemargin.bias.norms import NormLike, angle, as_norm
from widemargin.bias.task import Points

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 1e-13  # of a loss


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The path of an optimiser. Each array has an entry for each of `steps`.

    The measures are computed on first use. Those that need the widest margin (`best`, `gap`,
    `angle`, `angle_to`, `attained`) raise `NotSeparableError` if there is none. Such data has a
    `minimum` and an `excess` instead.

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
    loss_name : str
    widest, minima
        The data's widest margins and least losses, which are solved on first use.
    test : Points or None
        The held-out data.

    Examples
    --------
    >>> from widemargin import bias
    >>> path = bias.trace([[2, 1], [-3, -3]], [1, -1], bias.GradientDescent(0.5), 1000)
    >>> bool(path.angle[-1] < path.angle[0]), round(path.best.margin, 3)
    (True, 2.236)
    """

    steps: np.ndarray
    weights: np.ndarray
    limit: Limit
    norm: str
    loss_name: str
    widest: MarginSolver
    minima: LossSolver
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

    @property
    def minimum(self) -> Minimum:
        """The least loss, on data that is not separable; or with weight decay, the limit."""
        if not self.limit.penalty and self.widest.separable:
            raise ValueError("The classes are separable, so the loss has no minimum; see `best`.")
        return self.minima.minimum(self.loss_name, self.limit.penalty)

    @cached_property
    def _log_odds(self) -> np.ndarray:
        return np.array([self.task.log_odds(w) for w in self.weights])

    @cached_property
    def _worst(self) -> np.ndarray:
        return np.array([self.task.margins(w).min() for w in self.weights])

    def length_in(self, norm: NormLike) -> np.ndarray:
        return np.array([as_norm(norm).of(w) for w in self.weights])

    def margin_in(self, norm: NormLike) -> np.ndarray:
        """The worst score over the weights' norm; 0 while the weights are zero."""
        lengths = self.length_in(norm)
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
        return log_mean_loss(self._log_odds, self.loss_name)

    @property
    def loss(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.log_loss)

    @property
    def excess(self) -> np.ndarray:
        """How far the loss is above the least that any weights have."""
        least = 0.0 if self.widest.separable else self.minima.minimum(self.loss_name).loss
        return np.where(self.loss > least * (1 + _ROUNDING), self.loss - least, 0)

    @cached_property
    def length(self) -> np.ndarray:
        return self.length_in(self.norm)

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
        if self.limit.penalty:
            return np.array([angle(w, self.minimum.weights) for w in self.weights])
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
            return np.exp(log_mean_loss(log_odds, self.loss_name))

    @property
    def landmarks(self) -> np.ndarray:
        """A few of the steps, to show: powers of ten, and the last."""
        return driver.landmarks(self.steps)

    def describe(self) -> str:
        """What theory predicts for this run, and what it is measured against."""
        if self.limit.penalty:
            least, length = self.minimum.loss, as_norm(self.norm).of(self.minimum.weights)
            there = f"There the loss is {least:.7g}, and the {self.norm} length {length:.7g}."
            return f"{self.limit.sentence()} {there}"
        if not self.widest.separable:
            return self.minima.describe(self.loss_name)
        best = self.best
        widest = f"The widest {best.norm} margin is {best.margin:.7g}."
        if self.task.constant:
            end = replace(self, weights=best.weights[None])
            line = "" if end.line is None else f"the line at {end.line[0]:.7g}, "
            widest = (
                f"With the intercept counted in the {best.norm} norm, the best boundary is "
                f"{line}at a distance of {end.distance[0]:.7g} from the nearest example."
            )
        text = f"{self.limit.sentence()} {widest}"
        if not best.unique:
            text += " It is not unique, so the angle means little."
        if self.margin[-1] <= 0:
            text += " This run has not yet separated the classes."
        return text

    def to_frame(self) -> "pd.DataFrame":
        """The measures that are one number a step, and that this data has, indexed by step."""
        import pandas as pd

        names = ["loss", "log_loss", "accuracy", "length"]
        if self.widest.separable:
            names += ["margin", "gap", "angle"]
        else:
            names += ["excess", "angle"] if self.limit.penalty else ["excess"]
        names += [] if self.test is None else ["test_loss", "test_accuracy"]
        columns = {name: getattr(self, name) for name in names}
        return pd.DataFrame(columns, pd.Index(self.steps, name="step"))

    def summary(self) -> "pd.DataFrame":
        """The frame at the landmarks, to show.

        A norm that counts an intercept measures no distance in the data. So then `margin` gives
        way to `distance`, and `gap` to the share `attained`. Where there is no margin, `length` is
        in l2, so that runs which end at the same weights show it.
        """
        frame = self.to_frame()
        if not (self.widest.separable or self.limit.penalty):
            frame = frame.assign(length=self.length_in("l2"))
        if self.task.constant and self.widest.separable:
            frame = frame.assign(margin=self.distance, gap=self.attained(self.norm))
            frame = frame.rename(columns={"margin": "distance", "gap": "attained"})
        return frame.assign(line=self.line).loc[self.landmarks].dropna(axis=1, how="all")
