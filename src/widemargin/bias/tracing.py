"""Running optimisers on a data set, and comparing their traces."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from widemargin.bias import driver
from widemargin.bias.limits import Limit
from widemargin.bias.losses import LOSSES, check_loss
from widemargin.bias.margin import MarginSolver
from widemargin.bias.measures import Trace
from widemargin.bias.minimum import LossSolver
from widemargin.bias.norms import NormLike, as_norm
from widemargin.bias.optimizers import GradientFlow, Optimizer
from widemargin.bias.task import Points

if TYPE_CHECKING:
    import pandas as pd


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


def check_test(test: Any) -> Any:
    if test is not None and not (isinstance(test, tuple | list) and len(test) == 2):
        raise ValueError("test must be a pair (X, y).")
    return test


class Experiment:
    """One data set for several optimisers to run on, so that each widest margin is solved once.

    The parameters are those of `trace`. `widest[norm]` is the data's `MaxMargin` in a norm.

    Examples
    --------
    >>> from widemargin import bias
    >>> experiment = bias.Experiment([[2, 1], [-3, -3]], [1, -1])
    >>> path = experiment.trace(bias.GradientDescent(), 100)
    >>> path.best is experiment.widest["l2"]
    True
    """

    def __init__(
        self, X: Any, y: Any, *, intercept: bool = False, test: tuple[Any, Any] | None = None
    ) -> None:
        test = check_test(test)
        self.task = Points.of(X, y, bool(intercept))
        self.test = None if test is None else self.task.held_out(*test)
        self.widest, self.minima = MarginSolver(self.task), LossSolver(self.task)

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
        return self.measure(marks, path, optimizer.limit, self.norm_for(optimizer), loss)

    def measure(
        self, steps: np.ndarray, weights: np.ndarray, limit: Limit, norm: NormLike, loss: str
    ) -> Trace:
        """The trace of these weights, wherever they were trained."""
        if limit.norm:
            limit = limit._replace(norm=as_norm(limit.norm).for_outputs(self.task.outputs).name)
        weights, name = weights.reshape(-1, *self.task.shape), as_norm(norm).name
        return Trace(steps, weights, limit, name, loss, self.widest, self.minima, self.test)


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
    >>> from widemargin.bias import GradientDescent, trace
    >>> path = trace([[2, 1], [-3, -3]], [1, -1], GradientDescent(0.5), 1e6)
    >>> path.limit.norm, path.angle[-1].round(6).item()
    ('l2', 2.074123)
    """
    experiment = Experiment(X, y, intercept=intercept, test=test)
    return experiment.trace(optimizer, steps, loss=loss, start=start, watch=watch)


def scoreboard(traces: Mapping[str, Trace], norms: Iterable[NormLike]) -> "pd.DataFrame":
    """Optimisers against norms: the share of each norm's widest margin that each run ended with.

    Parameters
    ----------
    traces : dict of Trace
        The runs, by name.
    norms : list of str or float
        As in `max_margin`.

    Examples
    --------
    >>> from widemargin import bias
    >>> path = bias.trace([[2, 1], [-3, -3]], [1, -1], bias.SteepestDescent("linf"), 100)
    >>> bias.scoreboard({"sign": path}, ["l2", "linf"]).loc["sign"].round(3).to_dict()
    {'l2': 0.949, 'linf': 1.0}
    """
    import pandas as pd

    columns = {
        as_norm(norm).name: [path.attained(norm)[-1] for path in traces.values()] for norm in norms
    }
    return pd.DataFrame(columns, pd.Index(list(traces), name="optimiser"))
