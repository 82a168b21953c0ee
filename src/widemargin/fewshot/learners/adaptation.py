"""Learners that adapt every weight to a new task, on any `nn.Module`: their base, and MAML.

The model maps examples to `ways` logits. Batch norm, unless it is frozen, takes its statistics from
the support set alone, so no query can influence another. The model's buffers never change.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from widemargin.fewshot.data.batches import Batches, way_labels
from widemargin.fewshot.heads.modules import ABSENT
from widemargin.fewshot.learners import stateless
from widemargin.fewshot.learners.base import Learner
from widemargin.fewshot.learners.stateless import Normalise, Weights, by_batch


def squared_distance(weights: Weights, others: Weights) -> Tensor:
    return torch.stack(
        [(each - others[name]).square().sum() for name, each in weights.items()]
    ).sum()


class Adaptive(Learner):
    """`extractor`, if given, is the part of `model` whose output counts as its features.

    The rest is the head. With `reset_head` it is adapted to each task but never meta-learned, which
    suits one that starts at zero: a task's labels are arbitrary, so any other start is only noise.
    Evaluation takes `test_steps` steps at `test_rate`, which is by default the `inner_rate`.
    """

    inner_rate: float
    inner_steps: int
    test_rate: float | None
    test_steps: int
    first_order = True

    def __init__(
        self, model: nn.Module, extractor: nn.Module | None, reset_head: bool, *shape: Any
    ) -> None:
        if reset_head and extractor is None:
            raise ValueError("reset_head needs the extractor, to tell which part is the head.")
        super().__init__(*shape)
        self.model, self.reset_head = model, reset_head
        self.extractor = model if extractor is None else extractor

    @torch.enable_grad()
    def adapt(self, support: Tensor, labels: Tensor) -> Weights:
        """The model's trainable weights after gradient descent on one task."""
        weights = start = self._start()
        for _ in range(self.inner_steps if self.training else self.test_steps):
            loss = functional.cross_entropy(self._run(weights, support), labels)
            weights = self._descend(weights, loss, start)
        return weights

    @torch.no_grad()
    def moved(self, weights: Weights) -> Tensor:
        """How far adapted `weights` are from the shared ones, relative to the length of those.

        Only the extractor counts, since a head must move: no start can know a task's labels.
        """
        start = self._of_extractor()
        if not start:
            return torch.zeros(())
        length = torch.stack([each.norm() for each in start.values()]).norm()
        return squared_distance(start, weights).sqrt() / length

    def classify(
        self,
        support: Tensor,
        labels: Tensor,
        query: Tensor,
        transductive: bool = False,
        weights: Weights | None = None,
    ) -> Tensor:
        """Logits (m, ways) for one task, with the `weights` from `adapt` if they are at hand.

        `transductive` normalises by the queries' statistics.
        """
        weights = self.adapt(support, labels) if weights is None else weights
        normalise = by_batch if transductive else self._by_support(weights, support)
        logits = self._run(weights, query, normalise)
        present = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
        return torch.where(present.any(0), logits, max(ABSENT, torch.finfo(logits.dtype).min))

    def _by_support(self, weights: Weights, support: Tensor) -> Normalise:
        """Batch norm with the support set's statistics, for one pass through the model."""
        statistics: list[tuple[Tensor, Tensor]] = []

        def record(inputs: Tensor, weight: Any, bias: Any, eps: float) -> Tensor:
            rows = inputs.movedim(1, -1).flatten(0, -2)
            rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
            mean = rows.mean(0)
            scale = ((rows - mean).square().mean(0) + eps).rsqrt() * (
                1 if weight is None else weight
            )
            statistics.append((scale, (0 if bias is None else bias) - mean * scale))
            return by_batch(inputs, weight, bias, eps)

        def replay(inputs: Tensor, *_: Any) -> Tensor:
            scale, shift = statistics.pop(0)
            return shift.addcmul(inputs.movedim(1, -1), scale).movedim(-1, 1)

        self._run(weights, support, record)
        return replay

    def _run(self, weights: Weights, examples: Tensor, normalise: Normalise = by_batch) -> Tensor:
        return stateless.call(self.model, weights, examples, normalise, self.frozen())

    def _step_size(self) -> float:
        return self.inner_rate if self.training or self.test_rate is None else self.test_rate

    def _descend(self, weights: Weights, loss: Tensor, start: Weights) -> Weights:
        """One step of gradient descent. Weights that the loss does not use stay as they are."""
        gradients = torch.autograd.grad(
            loss,
            list(weights.values()),
            create_graph=self.training and not self.first_order,
            materialize_grads=True,
        )
        return {
            name: each.sub(gradient, alpha=self._step_size())
            for (name, each), gradient in zip(weights.items(), gradients, strict=True)
        }

    def _trainable(self) -> Weights:
        return {name: each for name, each in self.model.named_parameters() if each.requires_grad}

    def _of_extractor(self) -> Weights:
        own = set(self.extractor.parameters())
        return {name: each for name, each in self._trainable().items() if each in own}

    def _start(self) -> Weights:
        """The weights that a task starts from. No gradient reaches a head that is reset."""
        weights = self._trainable()
        if not self.reset_head:
            return weights
        copies = {name: each.detach().requires_grad_() for name, each in weights.items()}
        return copies | self._of_extractor()


class MAML(Adaptive):
    """Learn weights from which `inner_steps` of gradient descent solve a task (Finn et al. 2017).

    Parameters
    ----------
    model : nn.Module
        Maps a batch of examples to `ways` logits.
    extractor : nn.Module, optional
        The part of `model` whose output counts as its features. The rest is the head.
    first_order : bool
        Leave out the second derivatives.
    inner_steps, test_steps : int
        The steps of gradient descent on a task, in training and in evaluation.
    inner_rate, test_rate : float
        Their sizes. `test_rate` is by default the `inner_rate`.
    reset_head : bool
        Adapt the head to each task, but never meta-learn it. This suits a head of zeros.
    tasks, ways, shots, queries : int
        A step's episodes, the classes of each, and the support examples and queries of a class.
    rate : float
        The peak learning rate.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> learner = fewshot.MAML(torch.nn.Linear(3, 3), inner_rate=2.0, ways=3)
    >>> losses = fewshot.train(learner, data, 2)
    >>> fewshot.evaluate(learner, data, data.episodes(2, ways=3, shots=1, queries=1))
    100.00 +/- 0.00
    """

    def __init__(
        self,
        model: nn.Module,
        extractor: nn.Module | None = None,
        *,
        first_order: bool = False,
        inner_steps: int = 3,
        test_steps: int = 10,
        inner_rate: float = 0.1,
        test_rate: float | None = None,
        reset_head: bool = False,
        tasks: int = 2,
        ways: int = 5,
        shots: int = 2,
        queries: int = 4,
        rate: float = 0.01,
    ) -> None:
        super().__init__(model, extractor, reset_head, tasks, ways, shots, queries, rate)
        self.first_order, self.inner_rate, self.test_rate = first_order, inner_rate, test_rate
        self.inner_steps, self.test_steps = inner_steps, test_steps

    def loss(self, batches: Batches) -> Tensor:
        losses = []
        for task in self.draw(batches).examples:
            support, query = (
                part.flatten(0, 1) for part in task.split([self.shots, self.queries], 1)
            )
            logits = self.classify(support, way_labels(self.ways, self.shots, task.device), query)
            wanted = way_labels(self.ways, self.queries, task.device)
            losses.append(functional.cross_entropy(logits, wanted))
        return torch.stack(losses).mean()
