"""The default optimiser of the learners."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value near to 1, by the quintic iteration of Jordan et al. (2024)."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


class MuonWithAdam(torch.optim.Optimizer):
    """Orthogonalised momentum for convolutions and matrices, and Adam for the other parameters.

    An orthogonalised step has about the size of an Adam step, so one rate serves both. A scalar,
    such as a head's scale, moves in proportion to its size: it may have to grow a hundredfold,
    and must not cross zero. torch's own Muon takes matrices only, and works in bfloat16, which
    most processors emulate.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, decay: float = 0.05) -> None:
        super().__init__(parameters, {"lr": lr, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    direction = self._direction(weights, weights.grad)
                    if weights.ndim > 1:
                        weights.mul_(1 - group["lr"] * group["decay"])
                    weights.sub_(direction, alpha=group["lr"])

    def _direction(self, weights: Tensor, gradient: Tensor) -> Tensor:
        state = self.state[weights]
        if not state:
            state["step"] = torch.tensor(0.0)
            state["mean"], state["square"] = torch.zeros_like(weights), torch.zeros_like(weights)
        step = float(state["step"].add_(1))
        mean = state["mean"].lerp_(gradient, 0.1)
        if weights.ndim > 1:
            ahead = gradient.lerp(mean, 0.9).flatten(1)
            return _orthogonalise(ahead).view(weights.shape) * (0.2 * max(ahead.shape) ** 0.5)
        square = state["square"].lerp_(gradient.square(), 0.01)
        direction = mean / (1 - 0.9**step) / ((square / (1 - 0.99**step)).sqrt() + 1e-8)
        return direction if weights.ndim else direction * 3 * weights.abs()
