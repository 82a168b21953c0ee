"""Learners that adapt every weight to a new task: MAML and Reptile, on any `nn.Module`.

The model maps examples to `ways` logits. Batch norm takes its statistics from the support set
alone, so no query can influence another, and the model's buffers never change.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from widemargin.fewshot.batches import Batches, way_labels
from widemargin.fewshot.learners import Learner

Weights = dict[str, Tensor]


class _BatchNormAs(TorchFunctionMode):
    """Send every batch norm to `normalise(inputs, weight, bias, eps)`, whatever module calls it."""

    def __init__(self, normalise: Callable[..., Tensor]) -> None:
        self.normalise = normalise

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm:
            return self.normalise(args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        return func(*args, **kwargs or {})


def _by_batch(inputs: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return functional.batch_norm(inputs, None, None, weight, bias, training=True, eps=eps)


def _gradients(loss: Tensor, weights: Weights, create_graph: bool = False) -> Weights:
    """Zero for the weights that the loss does not use."""
    found = torch.autograd.grad(
        loss, list(weights.values()), create_graph=create_graph, materialize_grads=True
    )
    return dict(zip(weights, found, strict=True))


class Adaptive(Learner):
    """`extractor`, if given, is the part of `model` whose output counts as its features."""

    def __init__(self, model: nn.Module, extractor: nn.Module | None, *shape: Any) -> None:
        super().__init__(*shape)
        self.model = model
        self.extractor = model if extractor is None else extractor

    def adapt(self, support: Tensor, labels: Tensor) -> Weights:
        """The model's trainable weights after learning one task."""
        raise NotImplementedError

    def classify(
        self, support: Tensor, labels: Tensor, query: Tensor, transductive: bool = False
    ) -> Tensor:
        """Logits (m, ways) for one task. `transductive` normalises by the queries' statistics."""
        with torch.enable_grad():
            weights = self.adapt(support, labels)
        if transductive:
            return self._run(weights, query)
        statistics: list[tuple[Tensor, Tensor]] = []

        def record(inputs: Tensor, weight: Any, bias: Any, eps: float) -> Tensor:
            rows = inputs.movedim(1, -1).flatten(0, -2)
            rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
            mean = rows.mean(0)
            scale = ((rows - mean).square().mean(0) + eps).rsqrt() * (
                1 if weight is None else weight
            )
            statistics.append((scale, (0 if bias is None else bias) - mean * scale))
            return _by_batch(inputs, weight, bias, eps)

        def replay(inputs: Tensor, *_: Any) -> Tensor:
            scale, shift = statistics.pop(0)
            return shift.addcmul(inputs.movedim(1, -1), scale).movedim(-1, 1)

        self._run(weights, support, record)
        return self._run(weights, query, replay)

    def _run(self, weights: Weights, examples: Tensor, normalise: Any = _by_batch) -> Tensor:
        buffers = {name: buffer.clone() for name, buffer in self.model.named_buffers()}
        with _BatchNormAs(normalise):
            return functional_call(self.model, (weights, buffers), examples)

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

    def adapt(self, support: Tensor, labels: Tensor) -> Weights:
        weights = self._start()
        for _ in range(self.inner_steps if self.training else self.test_steps):
            loss = functional.cross_entropy(self._run(weights, support), labels)
            slopes = _gradients(loss, weights, self.training and not self.first_order)
            weights = {name: weights[name] - self.inner_rate * slopes[name] for name in weights}
        return weights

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
    """The sum over filters f of |weights_f - centre_f|^2 / |centre_f|^2.

    A filter is the weights of one output of a convolution or linear layer. Biases and batch
    norm's weights have no filters, and are left out.
    """
    total = next(iter(weights.values())).new_zeros(())
    for name, filters in weights.items():
        if filters.ndim > 1:
            size = centre[name].flatten(1).square().sum(1)
            moved = (filters - centre[name]).flatten(1).square().sum(1)
            total = total + (moved / size.clamp(min=1e-4)).sum()
    return total


class Reptile(Adaptive):
    """Move the weights towards their mean after training on each task (Nichol et al. 2018).

    A task trains by Adam without momentum, on `shots` fresh examples of each class a step.
    With `clustering` above 0 the tasks advance in lockstep, and each adds that multiple of its
    `filter_distance` from their mean to its loss (Goldblum et al. 2020).
    """

    def __init__(
        self,
        model: nn.Module,
        extractor: nn.Module | None = None,
        *,
        clustering: float = 0.0,
        inner_steps: int = 5,
        test_steps: int = 10,
        inner_rate: float = 0.007,
        tasks: int = 2,
        ways: int = 5,
        shots: int = 2,
        rate: float = 1.0,
    ) -> None:
        if inner_steps < 2 or (clustering and tasks < 2):
            raise ValueError("Reptile needs at least 2 inner steps, and 2 tasks to cluster.")
        super().__init__(model, extractor, tasks, ways, shots, shots * (inner_steps - 1), rate)
        self.clustering, self.inner_rate = clustering, inner_rate
        self.inner_steps, self.test_steps = inner_steps, test_steps

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.rate)

    def adapt(self, support: Tensor, labels: Tensor) -> Weights:
        return self._consensus([support[None]] * self.test_steps, labels)[0]

    def loss(self, batches: Batches) -> Tensor:
        """Its gradient is Reptile's step; its value is the tasks' loss at their last step."""
        examples = self.draw(batches).examples
        steps = [part.flatten(1, 2) for part in examples.split(self.shots, 2)]
        mean, last = self._consensus(steps, way_labels(self.ways, self.shots, examples.device))
        pull = sum((each - mean[name]).square().sum() for name, each in self._start().items()) / 2
        return last + pull - torch.as_tensor(pull).detach()

    def _consensus(self, steps: list[Tensor], labels: Tensor) -> tuple[Weights, Tensor]:
        """The tasks' mean weights and last loss. Each step has shape (tasks, examples, ...)."""
        centre = {name: each.detach() for name, each in self._start().items()}
        tasks = [
            {name: each.clone().requires_grad_() for name, each in centre.items()} for _ in steps[0]
        ]
        optimiser = torch.optim.Adam(
            [each for weights in tasks for each in weights.values()],
            self.inner_rate,
            betas=(0.0, 0.999),
            fused=True,
        )
        losses = [torch.zeros(())]
        for examples in steps:
            losses = []
            for weights, batch in zip(tasks, examples, strict=True):
                loss = functional.cross_entropy(self._run(weights, batch), labels)
                losses.append(loss.detach())
                if self.clustering and len(tasks) > 1:
                    loss = loss + self.clustering * filter_distance(weights, centre)
                for name, slope in _gradients(loss, weights).items():
                    weights[name].grad = torch.empty_like(weights[name]).copy_(slope)
            optimiser.step()
            centre = {
                name: torch.stack([weights[name].detach() for weights in tasks]).mean(0)
                for name in centre
            }
        return centre, torch.stack(losses).mean()
