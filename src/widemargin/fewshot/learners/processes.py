"""Training in the several processes of a `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed


def process_rank() -> int:
    """This process's number under `torchrun`, and otherwise 0."""
    return int(os.environ.get("RANK", 0))


@contextmanager
def joined(device: torch.device) -> Iterator[int]:
    """Join the other processes of a `torchrun`, if there are any, and yield their number."""
    ours = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if ours:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield distributed.get_world_size() if distributed.is_initialized() else 1
    finally:
        if ours:
            distributed.destroy_process_group()


def average(tensors: list[Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    flat = torch.cat([each.flatten() for each in tensors])
    distributed.all_reduce(flat)
    flat /= distributed.get_world_size()
    for each, part in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
        each.copy_(part.view(each.shape))


def of_first_process(number: int, device: torch.device) -> int:
    tensor = torch.tensor(number, device=device)
    if distributed.is_initialized():
        distributed.broadcast(tensor, 0)
    return int(tensor)
