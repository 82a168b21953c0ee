"""Learners that move the shared weights towards the tasks' own: Reptile, and consensus."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from widemargin.fewshot.data.batches import Batches, way_labels
from widemargin.fewshot.learners.adaptation import Adaptive, squared_distance
from widemargin.fewshot.learners.stateless import Weights
from widemargin.svm import parameters as rules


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


@torch.no_grad()
def _mean(tasks: list[Weights]) -> Weights:
    return {name: torch.stack([each[name] for each in tasks]).mean(0) for name in tasks[0]}


class Reptile(Adaptive):
    """Move the weights towards their mean after training on each task (Nichol et al. 2018).

    The way from the tasks' mean to the weights is the optimiser's gradient.

    Parameters
    ----------
    model : nn.Module
        Maps a batch of examples to `ways` logits.
    extractor : nn.Module, optional
        The part of `model` whose output counts as its features. The rest is the head.
    plain : bool
        Take the paper's step, which goes `rate` of the way to the tasks' mean, instead of Muon's.
    clustering : float
        The tasks advance in lockstep, and each adds to its loss this times its `filter_distance`
        from their mean (Goldblum et al. 2020).
    inner_steps, test_steps : int
        The steps of gradient descent on a task, in training and in evaluation.
    inner_rate, test_rate : float
        Their sizes. `test_rate` is by default the `inner_rate`.
    reset_head : bool
        Adapt the head to each task, but never meta-learn it. This suits a head of zeros.
    tasks, ways, shots : int
        A step's tasks, the classes of each, and the fresh examples of a class in each inner step.
    rate : float, optional
        The peak learning rate: by default 0.01, or 1 if `plain`.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> model = torch.nn.Linear(3, 3)
    >>> learner = fewshot.Reptile(model, plain=True, inner_rate=2.0, ways=3, shots=1)
    >>> losses = fewshot.train(learner, data, 2)
    >>> fewshot.evaluate(learner, data, data.episodes(2, ways=3, shots=1, queries=1))
    100.00 +/- 0.00
    """

    def __init__(
        self,
        model: nn.Module,
        extractor: nn.Module | None = None,
        *,
        plain: bool = False,
        clustering: float = 0.0,
        inner_steps: int = 5,
        test_steps: int = 10,
        inner_rate: float = 0.1,
        test_rate: float | None = None,
        reset_head: bool = False,
        tasks: int = 2,
        ways: int = 5,
        shots: int = 2,
        rate: float | None = None,
    ) -> None:
        if inner_steps < 2 or (clustering and tasks < 2):
            raise ValueError("Reptile needs at least 2 inner steps, and 2 tasks to cluster.")
        rate = (1.0 if plain else 0.01) if rate is None else rate
        shape = tasks, ways, shots, shots * (inner_steps - 1), rate
        super().__init__(model, extractor, reset_head, *shape)
        self.plain, self.clustering = plain, clustering
        self.inner_steps, self.test_steps = inner_steps, test_steps
        self.inner_rate, self.test_rate = inner_rate, test_rate

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.rate) if self.plain else super().optimiser()

    def loss(self, batches: Batches) -> Tensor:
        """A surrogate with the gradient weights - mean(task weights), and the tasks' last loss."""
        examples = self.draw(batches).examples
        labels = way_labels(self.ways, self.shots, examples.device)
        tasks = [start := self._start()] * self.tasks
        for step in examples.split(self.shots, 2):
            centre, losses = _mean(tasks) if self.clustering else {}, []
            for i, batch in enumerate(step.flatten(1, 2)):
                loss = functional.cross_entropy(self._run(tasks[i], batch), labels)
                losses.append(self._objective(loss.detach(), tasks[i], start))
                if self.clustering:
                    loss = loss + self.clustering * filter_distance(tasks[i], centre)
                tasks[i] = self._descend(tasks[i], loss, start)
        distance = squared_distance(start, _mean(tasks)) / 2
        return torch.stack(losses).mean() + (distance - distance.detach())

    def _objective(self, loss: Tensor, weights: Weights, start: Weights) -> Tensor:
        return loss


class Consensus(Reptile):
    """Minimise the mean over tasks of `loss(task weights) + gamma / 2 |task - shared weights|^2`.

    It alternates between the two kinds of weights. A task's take proximal gradient steps, in
    evaluation too. The best shared weights are then the tasks' mean, so the outer step is
    Reptile's, which is the case gamma = 0 (Goldblum et al. 2020).

    Parameters
    ----------
    model : nn.Module
        Maps a batch of examples to `ways` logits.
    extractor : nn.Module, optional
        The part of `model` whose output counts as its features. The rest is the head.
    gamma : float
        How strongly a task's weights are held to the shared ones.
    **settings
        Those of `Reptile`.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> model = torch.nn.Linear(3, 3)
    >>> learner = fewshot.Consensus(model, gamma=0.05, inner_rate=2.0, ways=3, shots=1)
    >>> losses = fewshot.train(learner, data, 2)
    >>> fewshot.evaluate(learner, data, data.episodes(2, ways=3, shots=1, queries=1))
    100.00 +/- 0.00
    """

    def __init__(
        self,
        model: nn.Module,
        extractor: nn.Module | None = None,
        *,
        gamma: float = 0.2,
        **settings: Any,
    ) -> None:
        rules.check_values("Consensus", {"gamma": gamma}, {"gamma": rules.NOT_NEGATIVE})
        super().__init__(model, extractor, **settings)
        self.gamma = gamma

    def _descend(self, weights: Weights, loss: Tensor, start: Weights) -> Weights:
        """The penalty is minimised exactly, so no gamma makes the step unstable."""
        pull = 1 - 1 / (1 + self._step_size() * self.gamma)
        moved = super()._descend(weights, loss, start)
        return {name: each.lerp(start[name], pull) for name, each in moved.items()}

    @torch.no_grad()
    def _objective(self, loss: Tensor, weights: Weights, start: Weights) -> Tensor:
        return loss + self.gamma / 2 * squared_distance(weights, start)
