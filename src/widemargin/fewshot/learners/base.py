"""Learners that keep the extractor fixed on a new task, and what every learner has in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from widemargin.fewshot.data.batches import Batches, way_labels
from widemargin.fewshot.heads.modules import Head, ProtoHead
from widemargin.fewshot.learners.optimiser import MuonWithAdam
from widemargin.svm import parameters as rules


@dataclass
class History:
    """What `train` remembers of a learner from one call to the next."""

    steps: int = 0  # of finished runs; the next run draws the batches that come after them
    # After an interruption: the fingerprint of the weights then, and of those the run began with.
    began_as: dict[int, int] = field(default_factory=dict)


def _untrainable(module: nn.Module) -> set[nn.Module]:
    """The modules within those that have parameters, none of which requires a gradient."""
    if any(each.requires_grad for each in module.parameters()):
        return {each for child in module.children() for each in _untrainable(child)}
    return set(module.modules()) if list(module.parameters()) else set()


def extract(extractor: nn.Module, examples: Tensor) -> Tensor:
    """Features (count, width). Maps, or a vector for each token, are flattened."""
    features = extractor(examples)
    if not isinstance(features, Tensor) or features.shape[:1] != examples.shape[:1]:
        got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(
            f"The extractor must return a tensor with a row for each of {len(examples)} examples; "
            f"got {got}. Wrap it in a module that picks out the features."
        )
    return features.reshape(len(examples), -1)


class Learner(nn.Module):
    """What `train` and `evaluate` take. A step's batch is `tasks` episodes of the given shape.

    A subclass sets `extractor` and defines `loss`.

    Parameters
    ----------
    tasks, ways, shots, queries : int
        A step's episodes, the classes of each, and the support examples and queries of a class.
    rate : float
        The peak learning rate.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> class Clustering(fewshot.Learner):
    ...     def loss(self, batches):
    ...         features = self.extractor(self.draw(batches).examples.flatten(0, 2))
    ...         return fewshot.feature_clustering(features, [0, 0, 1, 1])
    >>> learner = Clustering(tasks=1, ways=2, shots=1, queries=1, rate=0.01)
    >>> learner.extractor = torch.nn.Linear(3, 2)
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> len(fewshot.train(learner, data, 2))
    2
    """

    extractor: nn.Module

    def __init__(self, tasks: int, ways: int, shots: int, queries: int, rate: float) -> None:
        super().__init__()
        rules.check_values(type(self).__name__, {"rate": rate}, {"rate": rules.POSITIVE})
        self.tasks, self.ways, self.shots, self.queries = tasks, ways, shots, queries
        self.rate = rate
        self._kept_in_eval: set[nn.Module] = set()
        self.history = History()

    def frozen(self) -> set[nn.Module]:
        """The modules that training leaves in evaluation mode, so that their statistics stay.

        They are those with no trainable parameter, with all that is in them, and any part of the
        extractor that the user put in evaluation mode while the rest was in training mode.
        """
        return self._kept_in_eval | _untrainable(self)

    def train(self, mode: bool = True) -> Self:
        if self.extractor.training:
            resting = {module for module in self.extractor.modules() if not module.training}
            self._kept_in_eval = resting - _untrainable(self)
        super().train(mode)
        for module in self.frozen():
            module.training = False
        return self

    def extra_repr(self) -> str:
        """The settings; a checkpoint is resumed only by a learner that shows the same."""
        return ", ".join(
            f"{name}={getattr(value, '__name__', value)}"
            for name, value in vars(self).items()
            if not name.startswith("_") and name not in ("training", "history")
        )

    def draw(self, batches: Batches) -> Any:
        return batches.draw(self.tasks, self.ways, self.shots, self.queries)

    def loss(self, batches: Batches) -> Tensor:
        """Draw one batch, and return what the optimiser should lower."""
        raise NotImplementedError

    def optimiser(self) -> torch.optim.Optimizer:
        return MuonWithAdam(self.parameters(), self.rate)


class Episodic(Learner):
    """Train an extractor through a head: ProtoNet, R2-D2 or MetaOptNet, as the head decides.

    The examples of an episode take turns as its support set. The extractor, which is nearly all
    of the cost, runs once for them all.

    Parameters
    ----------
    extractor : nn.Module
        Maps a batch of examples to their features.
    head : Head
        Classifies an episode's queries from its support set.
    tasks, ways, shots, queries : int
        A step's episodes, the classes of each, and the support examples and queries of a class.
    rate : float
        The peak learning rate.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> learner = fewshot.Episodic(torch.nn.Linear(3, 8), fewshot.RidgeHead(), ways=3)
    >>> losses = fewshot.train(learner, data, 5)
    >>> losses[-1] < losses[0]
    True
    """

    def __init__(
        self,
        extractor: nn.Module,
        head: Head,
        *,
        tasks: int = 1,
        ways: int = 40,
        shots: int = 1,
        queries: int = 2,
        rate: float = 0.01,
    ) -> None:
        super().__init__(tasks, ways, shots, queries, rate)
        self.extractor, self.head = extractor, head

    def loss(self, batches: Batches) -> Tensor:
        examples = self.draw(batches).examples
        features = extract(self.extractor, examples.flatten(0, 2)).unflatten(0, examples.shape[:3])
        starts = range(0, self.queries + 1, self.shots)
        turns = torch.cat([features.roll(-start, 2) for start in starts])
        support, query = (part.flatten(1, 2) for part in turns.split([self.shots, self.queries], 2))
        known, wanted = (
            way_labels(self.ways, each, turns.device).expand(len(turns), -1)
            for each in (self.shots, self.queries)
        )
        return functional.cross_entropy(self.head(support, known, query, self.ways).mT, wanted)


class Classical(Learner):
    """Cross-entropy over all training classes, plus `strength * regulariser(features, labels)`.

    Batches are drawn as episodes, so that a regulariser finds several examples of each class.
    New tasks are classified by the nearest class mean.

    Parameters
    ----------
    extractor : nn.Module
        Maps a batch of examples to their features.
    features : int
        The width of the extractor's output.
    classes : int
        The training classes once augmented: `Batches(data).classes`.
    regulariser : callable, optional
        Such as `feature_clustering` or `hyperplane_variation`.
    strength : float
        The regulariser's coefficient.
    tasks, ways, shots, queries : int
        A step's episodes, the classes of each, and the support examples and queries of a class.
    rate : float
        The peak learning rate.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> learner = fewshot.Classical(torch.nn.Linear(3, 8), 8, 3, fewshot.feature_clustering, ways=3)
    >>> losses = fewshot.train(learner, data, 5)
    >>> losses[-1] < losses[0]
    True
    """

    def __init__(
        self,
        extractor: nn.Module,
        features: int,
        classes: int,
        regulariser: Callable[[Tensor, Tensor], Tensor] | None = None,
        *,
        strength: float = 0.05,
        tasks: int = 1,
        ways: int = 40,
        shots: int = 1,
        queries: int = 2,
        rate: float = 0.01,
    ) -> None:
        super().__init__(tasks, ways, shots, queries, rate)
        self.extractor, self.classifier = extractor, nn.Linear(features, classes, bias=False)
        self.head = ProtoHead().requires_grad_(False)
        self.regulariser, self.strength = regulariser, strength

    def loss(self, batches: Batches) -> Tensor:
        if batches.classes > self.classifier.out_features:
            raise ValueError(
                f"The learner has {self.classifier.out_features} classes, but the data has "
                f"{batches.classes} once augmented."
            )
        examples, classes = self.draw(batches)
        features = extract(self.extractor, examples.flatten(0, 2))
        labels = classes.repeat_interleave(examples.shape[2])
        loss = functional.cross_entropy(self.classifier(features), labels)
        if self.regulariser is None:
            return loss
        return loss + self.strength * self.regulariser(features, labels)
