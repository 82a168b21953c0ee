"""The SVM's weights as a function of its support set, differentiable any number of times."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from widemargin.fewshot.heads.svm import method
from widemargin.fewshot.heads.svm.batched import BatchedSystem
from widemargin.fewshot.heads.svm.compiled import CompiledSystem
from widemargin.runtime.blas import serial_blas

MOST_ENTRIES = 2**28  # of the inverses, B k n^2: 2 GiB
_CHECK_EVERY = 8
_THREADED_PRODUCT = 2**18  # NumPy's BLAS wakes its threads from here, and they then fight torch's

_Solved = tuple[method.Duals, method.Optima]


def _on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _serially(problem: method.Duals) -> AbstractContextManager[None]:
    _, k, n = problem.Y.shape
    threaded = isinstance(problem.K, np.ndarray) and k * n * n >= _THREADED_PRODUCT
    return serial_blas() if threaded else nullcontext()


class _KKTSolve(torch.autograd.Function):
    """Z = P R, where P is the inverse of K on the free variables, with columns that sum to 0.

    P is symmetric and dP = -P dK P, so the backward pass is this function again. K = X X' + ridge I
    is already factorised in `solved`; X is an argument only so that it gets its gradient.
    """

    @staticmethod
    def forward(ctx: Any, X: Tensor, R: Tensor, solved: _Solved) -> Tensor:
        with _serially(solved[0]):
            Z = torch.as_tensor(method.differentiate(*solved, R.numpy() if _on_host(R) else R))
        ctx.save_for_backward(X, Z)
        ctx.solved = solved
        return Z

    @staticmethod
    def backward(ctx: Any, dZ: Tensor) -> tuple[Tensor | None, ...]:
        X, Z = ctx.saved_tensors
        dR = _KKTSolve.apply(X, dZ, ctx.solved)
        return -Z.mT @ (dR @ X) - dR.mT @ (Z @ X), dR, None


class _SVMSolve(torch.autograd.Function):
    """The weights W = A X and the dual variables A. While the active set holds, dA = -P (A dK)."""

    @staticmethod
    def forward(ctx: Any, X: Tensor, Y: Tensor, C: float, ridge: float, tol: float) -> Any:
        K = X @ X.mT
        K.diagonal(0, 1, 2).add_(ridge)
        if _on_host(X):
            problem, check_every = method.pose(K.numpy(), Y.numpy(), C, CompiledSystem), 1
        else:
            problem, check_every = method.pose(K, Y, C, BatchedSystem), _CHECK_EVERY
        with _serially(problem):
            solution = method.solve(problem, tol, check_every)
        A = torch.as_tensor(solution.A).clone()  # an output that ctx holds would never be freed
        ctx.save_for_backward(X, A, W := A @ X)
        ctx.solved = problem, solution
        return W, A

    @staticmethod
    def backward(ctx: Any, dW: Tensor, dA: Tensor) -> tuple[Tensor | None, ...]:
        X, A, W = ctx.saved_tensors
        Z = _KKTSolve.apply(X, torch.baddbmm(dA, dW, X.mT), ctx.solved)
        return torch.baddbmm(A.mT @ (dW - Z @ X), Z.mT, W, alpha=-1), None, None, None, None


def svm_weights(support: Tensor, targets: Tensor, C: float, ridge: float, tol: float) -> Tensor:
    """The weights (B, d, k) for `support` (B, n, d) and one-hot `targets` (B, n, k)."""
    episodes, n, k = targets.shape
    if episodes * k * n * n > MOST_ENTRIES:
        raise ValueError(
            f"The SVM head takes episodes x classes x examples^2 up to {MOST_ENTRIES:,}; got "
            f"{episodes} x {k} x {n}^2. Pass fewer episodes at a time, or use LinearSVC."
        )
    W, _ = _SVMSolve.apply(support.double(), targets.mT.double().contiguous(), C, ridge, tol)
    return W.mT.to(support.dtype, copy=True)
