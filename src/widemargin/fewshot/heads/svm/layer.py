"""The SVM's weights as a function of its support set, differentiable any number of times.

The solver is inside two operators, which `torch.compile` and `vmap` can call. Their derivatives
are given by autograd functions, since `torch.func.grad` refuses those registered on an operator.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from widemargin.fewshot.heads.operators import episode_operator
from widemargin.fewshot.heads.svm import method
from widemargin.fewshot.heads.svm.batched import BatchedSystem
from widemargin.fewshot.heads.svm.compiled import CompiledSystem
from widemargin.runtime.blas import serial_blas

MOST_ENTRIES = 2**28  # of the inverses, B k n^2: 2 GiB
_CHECK_EVERY = 8
_THREADED_PRODUCT = 2**18  # NumPy's BLAS wakes its threads from here, and they then fight torch's


def _on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _for_solver(*tensors: Tensor) -> tuple[Any, ...]:
    """The device's linear system, and the tensors in the form that it takes."""
    if _on_host(tensors[0]):
        return CompiledSystem, *(each.numpy(force=True) for each in tensors)
    return BatchedSystem, *(each.detach() for each in tensors)


def _serially(Y: Tensor) -> AbstractContextManager[None]:
    _, k, n = Y.shape
    return serial_blas() if _on_host(Y) and k * n * n >= _THREADED_PRODUCT else nullcontext()


def _svm_duals(K: Tensor, Y: Tensor, tol: float) -> tuple[Tensor, Tensor]:
    episodes, k, n = Y.shape
    if episodes * k * n * n > MOST_ENTRIES:
        raise ValueError(
            f"The SVM head takes episodes x classes x examples^2 up to {MOST_ENTRIES:,}; got "
            f"{episodes} x {k} x {n}^2. Pass fewer episodes at a time, or use LinearSVC."
        )
    system, gram, targets = _for_solver(K, Y.contiguous())
    with _serially(Y):
        A, free = method.solve(
            method.pose(gram, targets, system), tol, 1 if _on_host(K) else _CHECK_EVERY
        )
    return torch.as_tensor(A).contiguous(), torch.as_tensor(free).contiguous()


def _kkt_solution(K: Tensor, free: Tensor, R: Tensor) -> Tensor:
    system, gram, unbound, right = _for_solver(K, free, R)
    with _serially(R):
        return torch.as_tensor(method.differentiate(gram, unbound, right, system)).contiguous()


_duals = episode_operator(
    _svm_duals, lambda K, Y, tol: (Y.new_empty(Y.shape), Y.new_empty(Y.shape, dtype=torch.bool))
)
_kkt = episode_operator(_kkt_solution, lambda K, free, R: R.new_empty(R.shape))


class _KKTSolve(torch.autograd.Function):
    """Z = P R, where P is the inverse of K on the free variables, with columns that sum to 0.

    P is symmetric and dP = -P dK P, so the backward pass is this function again.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(K: Tensor, free: Tensor, R: Tensor) -> Tensor:
        return _kkt(K, free, R)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2], output)

    @staticmethod
    def backward(ctx: Any, dZ: Tensor) -> tuple[Tensor | None, ...]:
        K, free, Z = ctx.saved_tensors
        dR = _KKTSolve.apply(K, free, dZ)
        return -Z.mT @ dR, None, dR


class _SVMSolve(torch.autograd.Function):
    """The dual variables A at C = 1, and which are free. While those stay, dA = -P (A dK)."""

    generate_vmap_rule = True

    @staticmethod
    def forward(K: Tensor, Y: Tensor, tol: float) -> tuple[Tensor, Tensor]:
        return _duals(K, Y, tol)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(inputs[0], *output)

    @staticmethod
    def backward(ctx: Any, dA: Tensor, _: Any) -> tuple[Tensor | None, ...]:
        K, A, free = ctx.saved_tensors
        return -A.mT @ _KKTSolve.apply(K, free, dA), None, None


def svm_weights(
    support: Tensor, targets: Tensor, C: float | Tensor, ridge: float | Tensor, tol: float
) -> Tensor:
    """The weights (B, d, k) for `support` (B, n, d) and one-hot `targets` (B, n, k).

    A(K, C) = C A(C K, 1), so C and the ridge get their derivatives through K. Padding has zeros
    for features and targets. It is solved as an example of the commonest class that is orthogonal
    to all others, which changes no weight and keeps the problem's interior from being empty.
    """
    X, Y = support.double(), targets.mT.double()
    padding = 1 - Y.sum(1)
    classes = torch.arange(Y.shape[1], device=Y.device)
    commonest = classes == Y.sum(2).argmax(1, keepdim=True)
    K = C * (X @ X.mT + (ridge + padding).diag_embed())
    A, _ = _SVMSolve.apply(K, Y + commonest[..., None] * padding[:, None], tol)
    return (C * A @ X).mT.to(support.dtype)
