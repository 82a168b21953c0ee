"""The SVM's weights as a differentiable function of its support set."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from widemargin.fewshot.heads.svm import method
from widemargin.fewshot.heads.svm.batched import BatchedSystem
from widemargin.fewshot.heads.svm.compiled import CompiledSystem
from widemargin.runtime.blas import serial_blas

MOST_ENTRIES = 2**28  # of the inverses, B k n^2: 2 GiB
_CHECK_EVERY = 8
_THREADED_PRODUCT = 2**18  # NumPy's BLAS wakes its threads from here, and they then fight torch's


def _on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _serially(problem: method.Duals) -> AbstractContextManager[None]:
    _, k, n = problem.Y.shape
    threaded = isinstance(problem.K, np.ndarray) and k * n * n >= _THREADED_PRODUCT
    return serial_blas() if threaded else nullcontext()


class _SVMWeights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, support: Tensor, Y: Tensor, C: float, ridge: float, tol: float) -> Tensor:
        X, Y = support.double(), Y.mT.double().contiguous()
        K = X @ X.mT
        K.diagonal(0, 1, 2).add_(ridge)
        if _on_host(X):
            problem, check_every = method.pose(K.numpy(), Y.numpy(), C, CompiledSystem), 1
        else:
            problem, check_every = method.pose(K, Y, C, BatchedSystem), _CHECK_EVERY
        with _serially(problem):
            solution = method.solve(problem, tol, check_every)
        W = torch.as_tensor(solution.A) @ X
        ctx.save_for_backward(support)
        ctx.solved = problem, solution, W
        return W.mT.to(support.dtype, copy=True)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (support,), (problem, solution, W) = ctx.saved_tensors, ctx.solved
        X, dW = support.double(), grad.mT.double()
        dA = dW @ X.mT
        with _serially(problem):
            Z = method.differentiate(problem, solution, dA.numpy() if _on_host(X) else dA)
        A, Z = torch.as_tensor(solution.A), torch.as_tensor(Z)
        dX = torch.baddbmm(A.mT @ (dW - Z @ X), Z.mT, W, alpha=-1)
        return dX.to(support.dtype), None, None, None, None


def svm_weights(support: Tensor, targets: Tensor, C: float, ridge: float, tol: float) -> Tensor:
    """The weights (B, d, k) for `support` (B, n, d) and one-hot `targets` (B, n, k)."""
    episodes, n, k = targets.shape
    if episodes * k * n * n > MOST_ENTRIES:
        raise ValueError(
            f"The SVM head takes episodes x classes x examples^2 up to {MOST_ENTRIES:,}; got "
            f"{episodes} x {k} x {n}^2. Pass fewer episodes at a time, or use LinearSVC."
        )
    return _SVMWeights.apply(support, targets, C, ridge, tol)
