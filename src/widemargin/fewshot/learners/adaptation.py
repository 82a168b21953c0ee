"""Learners that adapt every weight to a new task: MAML and Reptile, on any `nn.Module`.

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


class Adaptive(Learner):
    """`extractor`, if given, is the part of `model` whose output counts as its features."""

    inner_rate: float
    inner_steps: int
    test_steps: int
    first_order = True

    def __init__(self, model: nn.Module, extractor: nn.Module | None, *shape: Any) -> None:
        super().__init__(*shape)
        self.model = model
        self.extractor = model if extractor is None else extractor

    def adapt(self, support: Tensor, labels: Tensor) -> Weights:
        """The model's trainable weights after gradient descent on one task."""
        weights = self._start()
        for _ in range(self.inner_steps if self.training else self.test_steps):
            loss = functional.cross_entropy(self._run(weights, support), labels)
            weights = self._descend(weights, loss, self.training and not self.first_order)
        return weights

    def classify(
        self, support: Tensor, labels: Tensor, query: Tensor, transductive: bool = False
    ) -> Tensor:
        """Logits (m, ways) for one task. `transductive` normalises by the queries' statistics."""
        with torch.enable_grad():
            weights = self.adapt(support, labels)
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

    def _descend(self, weights: Weights, loss: Tensor, create_graph: bool = False) -> Weights:
        """One step of gradient descent. Weights that the loss does not use stay as they are."""
        gradients = torch.autograd.grad(
            loss, list(weights.values()), create_graph=create_graph, materialize_grads=True
        )
        return {
            name: each.sub(gradient, alpha=self.inner_rate)
            for (name, each), gradient in zip(weights.items(), gradients, strict=True)
        }

    def _start(self) -> Weights:
        return {name: each for name, each in self.model.named_parameters() if each.requires_grad}


class MAML(Adaptive):
    """Learn weights from which `inner_steps` of gradient descent solve a task (Finn et al. 2017).

    `first_order` leaves out the second derivatives. Evaluation takes `test_steps` steps.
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
        tasks: int = 2,
        ways: int = 5,
        shots: int = 2,
        queries: int = 4,
        rate: float = 0.01,
    ) -> None:
        super().__init__(model, extractor, tasks, ways, shots, queries, rate)
        self.first_order, self.inner_rate = first_order, inner_rate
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


def filter_distance(weights: Weights, centre: Weights) -> Tensor:
    """The sum over filters f of |weights_f - centre_f|^2 / max(|centre_f|^2, 0.1).

    A filter is the weights of one output of a convolution or linear layer. Biases and batch
    norm's weights have no filters, and are left out. The floor is for layers that start at zero.
    """
    total = next(iter(weights.values())).new_zeros(())
    for name, filters in weights.items():
        if filters.ndim > 1:
            size = centre[name].flatten(1).square().sum(1)
            moved = (filters - centre[name]).flatten(1).square().sum(1)
            total = total + (moved / size.clamp(min=0.1)).sum()
    return total


class Reptile(Adaptive):
    """Move the weights towards their mean after training on each task (Nichol et al. 2018).

    A task takes `shots` fresh examples of each class a step, and the way from the tasks' mean to
    the weights is the optimiser's gradient. The tasks advance in lockstep, and each adds to its
    loss `clustering` times its `filter_distance` from their mean (Goldblum et al. 2020).
    """

    def __init__(
        self,
        model: nn.Module,
        extractor: nn.Module | None = None,
        *,
        clustering: float = 0.0,
        inner_steps: int = 5,
        test_steps: int = 10,
        inner_rate: float = 0.1,
        tasks: int = 2,
        ways: int = 5,
        shots: int = 2,
        rate: float = 0.01,
    ) -> None:
        if inner_steps < 2 or (clustering and tasks < 2):
            raise ValueError("Reptile needs at least 2 inner steps, and 2 tasks to cluster.")
        super().__init__(model, extractor, tasks, ways, shots, shots * (inner_steps - 1), rate)
        self.clustering, self.inner_rate = clustering, inner_rate
        self.inner_steps, self.test_steps = inner_steps, test_steps

    def loss(self, batches: Batches) -> Tensor:
        """A surrogate with the gradient weights - mean(task weights), and the tasks' last loss."""
        examples = self.draw(batches).examples
        labels = way_labels(self.ways, self.shots, examples.device)
        tasks = [start := self._start()] * self.tasks
        for step in examples.split(self.shots, 2):
            centre, losses = _mean(tasks) if self.clustering else {}, []
            for i, batch in enumerate(step.flatten(1, 2)):
                loss = functional.cross_entropy(self._run(tasks[i], batch), labels)
                losses.append(loss.detach())
                if self.clustering:
                    loss = loss + self.clustering * filter_distance(tasks[i], centre)
                tasks[i] = self._descend(tasks[i], loss)
        squares = [(start[name] - end).square().sum() for name, end in _mean(tasks).items()]
        distance = torch.stack(squares).sum() / 2
        return torch.stack(losses).mean() + (distance - distance.detach())


@torch.no_grad()
def _mean(tasks: list[Weights]) -> Weights:
    return {name: torch.stack([each[name] for each in tasks]).mean(0) for name in tasks[0]}
