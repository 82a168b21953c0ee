"""Calling a model with other weights, as MAML and Reptile do, without changing it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

Weights = dict[str, Tensor]
Normalise = Callable[[Tensor, Any, Any, float], Tensor]  # of inputs, weight, bias and eps

_NO_RECOMPUTING = (
    "Gradient checkpointing would recompute activations with the model's own weights, not those "
    "adapted to the task. Turn it off for MAML and Reptile."
)
# Fused operations whose second derivative torch lacks or, for weight norm, gets wrong.
_UNFUSED: dict[Any, Callable[..., Tensor]] = {
    functional.hardsigmoid: lambda x, inplace=False: functional.relu6(x + 3) / 6,
    torch.cdist: lambda a, b, p=2.0, **_: (a.unsqueeze(-2) - b.unsqueeze(-3)).norm(p, -1),
    torch._weight_norm: lambda v, g, dim=0: v * (g / torch.norm_except_dim(v, 2, dim)),
}


def by_batch(inputs: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return functional.batch_norm(inputs, None, None, weight, bias, training=True, eps=eps)


class _Substitutions(TorchFunctionMode):
    """Replaces batch norm and the fused operations, whatever module calls them."""

    def __init__(self, normalise: Normalise, frozen_buffers: set[int]) -> None:
        self.normalise, self.frozen_buffers = normalise, frozen_buffers

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not functional.batch_norm:
            return _UNFUSED.get(func, func)(*args, **kwargs or {})
        if id(args[1]) in self.frozen_buffers:
            return func(*args, **kwargs | {"training": False})
        return self.normalise(args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])


@contextmanager
def _differentiable_kernels(model: nn.Module) -> Iterator[None]:
    """Flash attention has no second derivative, and nor have cuDNN's recurrent layers."""
    recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext(),
        torch.autograd.graph.disable_saved_tensors_hooks(_NO_RECOMPUTING),
    ):
        yield


def call(
    model: nn.Module,
    weights: Weights,
    examples: Tensor,
    normalise: Normalise,
    frozen: Iterable[nn.Module],
) -> Tensor:
    """`model(examples)` with these weights, twice differentiable in them.

    Batch norm is `normalise`, except in the `frozen` modules, which use their running statistics.
    """
    buffers = dict(model.named_buffers())
    copies = {name: buffer.clone() for name, buffer in buffers.items()}
    fixed = {id(buffer) for module in frozen for buffer in module.buffers()}
    fixed = {id(copies[name]) for name, buffer in buffers.items() if id(buffer) in fixed}
    with _differentiable_kernels(model), _Substitutions(normalise, fixed):
        return functional_call(model, (weights, copies), examples)
