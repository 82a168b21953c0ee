"""Following an optimiser, and measuring where it has got to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp, softmax

from widemargin.bias import driver, kernels
from widemargin.bias.margin import MarginSolver, MaxMargin
from widemargin.bias.norms import NormLike, angle, as_norm
from widemargin.bias.optimizers import GradientFlow, Limit, Optimizer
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
        text = f"{claim}; {reason}. The widest {best.norm} margin is {best.margin:.7g}."
        if not best.unique:
            text += " It is not unique, so judge by the gap, not the angle."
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


def check_optimizer(optimizer: Any, rows: int) -> Optimizer:
    """The optimiser, with a batch that holds every row stated as the full batch that it is."""
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer must be one of widemargin.bias, such as GradientDescent(); got "
            f"{optimizer!r}. For a PyTorch optimiser, use Monitor."
        )
    whole = optimizer.batch_size is not None and optimizer.batch_size >= rows
    return replace(optimizer, batch_size=None) if whole else optimizer


def check_start(start: Any, shape: tuple[int, ...]) -> np.ndarray:
    start = np.zeros(shape) if start is None else np.array(start, np.float64)
    if start.shape != shape or not np.isfinite(start).all():
        raise ValueError(f"start must be finite, and of shape {shape}; its shape is {start.shape}.")
    return start


def check_loss(loss: str) -> str:
    if (name := str(loss).replace("-", "_")) not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(map(repr, LOSSES))}; got {loss!r}.")
    return name


class Experiment:
    """One data set for several optimisers to run on, so that each widest margin is solved once.

    The parameters are those of `trace`. `widest[norm]` is the data's `MaxMargin` in a norm.
    """

    def __init__(
        self, X: Any, y: Any, *, intercept: bool = False, test: tuple[Any, Any] | None = None
    ) -> None:
        if test is not None and not (isinstance(test, tuple | list) and len(test) == 2):
            raise ValueError("test must be a pair (X, y).")
        self.task = Points.of(X, y, bool(intercept))
        self.test = None if test is None else self.task.held_out(*test)
        self.widest = MarginSolver(self.task)

    def norm_for(self, optimizer: Optimizer) -> str:
        """The norm in which this optimiser's trace is measured."""
        optimizer = check_optimizer(optimizer, len(self.task.labels))
        norm = as_norm(optimizer.limit.norm or optimizer.geometry)
        return norm.for_outputs(self.task.outputs).name

    def trace(
        self,
        optimizer: Optimizer,
        steps: float,
        *,
        loss: str | None = None,
        start: Any = None,
        watch: driver.Watch = lambda share: None,
    ) -> Trace:
        """See `trace`."""
        task, optimizer = self.task, check_optimizer(optimizer, len(self.task.labels))
        loss = check_loss(optimizer.default_loss if loss is None else loss)
        start = check_start(start, task.shape)
        marks = driver.recorded_steps(steps, isinstance(optimizer, GradientFlow))
        if isinstance(optimizer, GradientFlow):
            path = driver.flow(task, LOSSES[loss], optimizer, start, marks, watch)
        else:
            objective = driver.MeanLoss.of(task, LOSSES[loss])
            path = driver.descend(objective, optimizer, start, marks, watch)
        limit, norm = optimizer.limit, self.norm_for(optimizer)
        limit = limit._replace(norm=limit.norm and norm)
        return Trace(
            marks, path.reshape(-1, *task.shape), limit, norm, loss, self.widest, self.test
        )


def trace(
    X: Any,
    y: Any,
    optimizer: Optimizer,
    steps: float,
    *,
    loss: str | None = None,
    intercept: bool = False,
    test: tuple[Any, Any] | None = None,
    start: Any = None,
    watch: driver.Watch = lambda share: None,
) -> Trace:
    """Train a linear classifier, recording it at log-spaced steps.

    Parameters
    ----------
    X : array or sparse matrix (examples, features)
    y : array (examples,)
        Classes. With two, the weights are one vector, which scores the greater label positive.
    optimizer : Optimizer
    steps : int or float
        The number of updates, or for `GradientFlow` the time. Every power of ten is recorded.
    loss : {"logistic", "cross_entropy", "exponential"} or None, default=None
        The first two are one loss, for any number of classes. It is the default, except for
        `NormalizedGradientDescent`.
    intercept : bool, default=False
        Whether to train an intercept. An optimiser treats it as the weight of a constant feature,
        so it counts in the norm, and the limit is not that of an SVM with a free intercept.
    test : (X, y) or None, default=None
        Held-out data, for `test_loss` and `test_accuracy`.
    start : array or None, default=None
        The first weights; by default zero.
    watch : callable
        Called now and then with the share of the run that is done.

    Examples
    --------
    >>> from widemargin.bias import GradientDescent
    >>> path = trace([[2, 1], [-3, -3]], [1, -1], GradientDescent(0.5), 1e6)
    >>> path.limit.norm, path.angle[-1].round(6).item()
    ('l2', 2.074123)
    """
    experiment = Experiment(X, y, intercept=intercept, test=test)
    return experiment.trace(optimizer, steps, loss=loss, start=start, watch=watch)


def scoreboard(traces: Mapping[str, Trace], norms: Iterable[NormLike]) -> "pd.DataFrame":
    """Optimisers against norms: the share of each norm's widest margin that each run ended with."""
    import pandas as pd

    columns = {
        as_norm(norm).name: [path.attained(norm)[-1] for path in traces.values()] for norm in norms
    }
    return pd.DataFrame(columns, pd.Index(list(traces), name="optimiser"))
