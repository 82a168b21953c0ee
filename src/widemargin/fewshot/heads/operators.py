"""Torch operators, for code that reads values and so cannot be traced or batched by torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree


def episode_operator(function: Callable[..., Any], shapes: Callable[..., Any]) -> Any:
    """`function` as an operator that `torch.compile` calls whole, and `vmap` calls once.

    Every tensor that it takes or returns has the episodes on its first axis. `shapes` takes the
    same arguments, and returns empty tensors like the results, which must be contiguous.
    """
    name = function.__name__.lstrip("_")
    qualified = f"widemargin::{name}"
    # `torch.library.custom_op` does the same, but its first call imports the whole compiler.
    torch.library.define(qualified, torch.library.infer_schema(function, mutates_args=()))
    torch.library.impl(qualified, "default", function)
    torch.library.register_fake(qualified, shapes)
    operator = getattr(torch.ops.widemargin, name).default

    def mapped(info: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Any, int]:
        def joined(each: Any, axis: int | None) -> Any:
            if not isinstance(each, Tensor):
                return each
            each = each.expand(info.batch_size, *each.shape) if axis is None else each
            return each.movedim(axis or 0, 0).flatten(0, 1)

        results = operator(*map(joined, arguments, axes))
        return pytree.tree_map(lambda each: each.unflatten(0, (info.batch_size, -1)), results), 0

    torch.library.register_vmap(qualified, mapped)
    return operator
