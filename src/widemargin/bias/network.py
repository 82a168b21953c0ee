"""The path of a network, wherever it was trained.

A network is *homogeneous* of degree L if multiplying its weights by c multiplies its scores by c^L.
Its *normalised margin* is the worst score over the weights' norm to the power L. The widest such
margin is not a convex problem, so nothing certifies it. But at any of its KKT points the last layer
has the widest margin on the features below it, and that can be solved for.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widemargin.bias.driver import landmarks
from widemargin.bias.limits import Limit
from widemargin.bias.losses import log_mean_loss
from widemargin.bias.margin import MarginSolver
from widemargin.bias.norms import Norm, NormLike, as_norm
from widemargin.bias.optimizers import Adam, GradientDescent, Muon, Optimizer, SteepestDescent
from widemargin.bias.task import Points

if TYPE_CHECKING:
    import pandas as pd

NORMS = ("l2", "linf", "spectral")


def network_limit(optimizer: Optimizer, homogeneous: bool = True) -> Limit:
    """What is left of `optimizer.limit` in a network, where much less is proved.

    Gradient descent is due to Lyu and Li; steps that are normalised, to Gronich and Vardi.
    """
    limit = optimizer.limit
    if limit.norm is None:
        return limit
    if not homogeneous:
        return Limit(None, "the theory of margins needs a homogeneous network")
    if isinstance(optimizer, GradientDescent) and not (optimizer.momentum or optimizer.batch_size):
        return Limit("l2", "gradient descent nears it very slowly")
    if isinstance(optimizer, Adam) and optimizer.eps:
        return Limit(None, "it heads for linf, but only until the gradient is below eps")
    if isinstance(optimizer, Adam | Muon) or (
        isinstance(optimizer, SteepestDescent) and optimizer.normalized
    ):
        return Limit(limit.norm, "that is proved for smooth networks whose direction converges")
    return Limit(None, f"in a linear model it would be the widest {limit.norm} margin")


class Fit(NamedTuple):
    """How well some scores fit their classes."""

    log_loss: float
    accuracy: float
    worst: float

    @classmethod
    def of(cls, scores: np.ndarray, task: Points, loss: str) -> "Fit":
        scored, identity = replace(task, X=scores), np.eye(task.outputs)
        margins = scored.margins(identity).min(axis=1)
        log_loss = log_mean_loss(scored.log_odds(identity), loss)
        return cls(float(log_loss), (margins > 0).mean(), margins.min())


class LastLayer(NamedTuple):
    features: np.ndarray  # with a last, constant one if the layer has a bias
    weights: np.ndarray


class Snapshot(NamedTuple):
    train: Fit
    test: Fit | None
    lengths: tuple[float, ...]  # in each of NORMS; left out where there is no margin to normalise
    last: LastLayer | None  # kept at a few steps only, since features are large


def _length(layers: Sequence[np.ndarray], norm: Norm) -> float:
    parts = [norm.of(layer.reshape(len(layer) if layer.ndim else 1, -1)) for layer in layers]
    return Norm(norm.p).of(np.array(parts))


def lengths(layers: Sequence[np.ndarray]) -> tuple[float, ...]:
    """The norms of all the weights together. The spectral norm is the largest of any layer."""
    return tuple(_length(layers, as_norm(name)) for name in NORMS)


def _named(norm: NormLike) -> int:
    if (name := as_norm(norm).name) not in NORMS:
        raise ValueError(f"A network is measured in {', '.join(NORMS)}; got {norm!r}.")
    return NORMS.index(name)


@dataclass(frozen=True, eq=False, repr=False)
class NetworkTrace:
    """The path of a network. Each array has an entry for each of `steps`.

    Attributes
    ----------
    steps : array
    limit : Limit
        What theory predicts.
    degree : int or None
        Of homogeneity; None if the network is not homogeneous.
    scores : callable
        The network's scores for new inputs: a column for each class, or one for two.
    task : Points
        The training data.
    snapshots : list
        What was recorded at each step; the measures are computed from these.

    Examples
    --------
    >>> from widemargin import bias
    >>> X, y, *_ = bias.example("moons")
    >>> path = bias.trace_network(X, y, bias.GradientDescent(), steps=100)
    >>> path.degree, len(path.margin_in("l2")) == len(path.steps)
    (3, True)
    """

    steps: np.ndarray
    limit: Limit
    degree: int | None
    scores: Callable[[Any], np.ndarray]
    task: Points
    snapshots: list[Snapshot]
    _solvers: dict[int, MarginSolver] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"NetworkTrace({self.steps[-1]} steps, limit={self.limit.norm!r})"

    @cached_property
    def _train(self) -> Any:
        return Fit(*np.transpose([each.train for each in self.snapshots]))

    @cached_property
    def _test(self) -> Any:
        fits: Any = [each.test for each in self.snapshots]
        return fits[0] and Fit(*np.transpose(fits))

    @property
    def log_loss(self) -> np.ndarray:
        return self._train.log_loss

    @property
    def loss(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.log_loss)

    @property
    def accuracy(self) -> np.ndarray:
        return self._train.accuracy

    @property
    def test_loss(self) -> np.ndarray | None:
        with np.errstate(over="ignore"):
            return self._test and np.exp(self._test.log_loss)

    @property
    def test_accuracy(self) -> np.ndarray | None:
        return self._test and self._test.accuracy

    def length_in(self, norm: NormLike) -> np.ndarray:
        if self.degree is None:
            raise ValueError("The network is not homogeneous, so it has no normalised margin.")
        return np.array([each.lengths[_named(norm)] for each in self.snapshots])

    def margin_in(self, norm: NormLike) -> np.ndarray:
        """The normalised margin in "l2", "linf" or "spectral"."""
        length = self.length_in(norm)
        return self._train.worst / np.where(length > 0, length, 1) ** (self.degree or 1)

    def last_layer(self, norm: NormLike) -> np.ndarray:
        """The last layer's margin, as a share of the widest on the features of that step.

        It is NaN except at the landmarks, and until the network has separated the classes.
        """
        return np.array([self._share(place, as_norm(norm)) for place in range(len(self.steps))])

    def _solver(self, place: int, last: LastLayer) -> MarginSolver:
        if place not in self._solvers:
            task = Points.of(last.features, self.task.labels)
            self._solvers[place] = MarginSolver(task)
        return self._solvers[place]

    def _share(self, place: int, norm: Norm) -> float:
        train, _, _, last = self.snapshots[place]
        if last is None or not train.worst > 0:
            return math.nan
        widest = self._solver(place, last)
        margin = widest.task.margins(last.weights).min() / norm.of(last.weights)
        return margin / widest[norm].upper_bound

    @property
    def landmarks(self) -> np.ndarray:
        return landmarks(self.steps)

    def usual_norms(self) -> list[str]:
        """Those of NORMS that differ for the last layer, and that can be solved for."""
        if (last := self.snapshots[-1].last) is None:
            return []
        usual = self._solver(len(self.steps) - 1, last).usual_norms()
        return [name for name in NORMS if name in usual]

    def describe(self) -> str:
        """What theory predicts for this run, and whether it has come far enough to apply."""
        kind = f"homogeneous of degree {self.degree}"
        kind = kind if self.degree else "not homogeneous, so it has no normalised margin"
        text = f"The network is {kind}. {self.limit.sentence(convex=False)}"
        if self.limit.norm and self.snapshots[-1].last:
            own = as_norm(self.limit.norm).for_outputs(self.task.outputs).name
            text += f" There its last layer has the widest {own} margin on its features."
        if self.accuracy[-1] < 1:
            needed = ", as that theory needs" * bool(self.limit.norm)
            text += f" This run has not yet separated the classes{needed}."
        return text

    def summary(self, norms: Iterable[NormLike] | None = None) -> "pd.DataFrame":
        """The measures at the landmarks, with the last layer in each of `norms`."""
        import pandas as pd

        names = ["loss", "log_loss", "accuracy"] + ["test_loss", "test_accuracy"] * bool(self._test)
        columns = {name: getattr(self, name) for name in names}
        columns |= {f"margin_{name}": self.margin_in(name) for name in NORMS if self.degree}
        for norm in self.usual_norms() if norms is None else norms:
            columns[f"last_{as_norm(norm).name}"] = self.last_layer(norm)
        return pd.DataFrame(columns, pd.Index(self.steps, name="step")).loc[self.landmarks]


def network_scoreboard(traces: Mapping[str, NetworkTrace]) -> "pd.DataFrame":
    """Optimisers against norms: the normalised margin that each run ended with."""
    import pandas as pd

    columns = {norm: [path.margin_in(norm)[-1] for path in traces.values()] for norm in NORMS}
    return pd.DataFrame(columns, pd.Index(list(traces), name="optimiser"))
