"""The training loop that every learner shares."""

import ctypes
import json
import math
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.modules.batchnorm import _BatchNorm
from tqdm.auto import tqdm

from widemargin.cuda import torch_device
from widemargin.fewshot.data.batches import Batches
from widemargin.fewshot.data.episodes import Dataset
from widemargin.fewshot.learners import checkpoints
from widemargin.fewshot.learners.base import Learner
from widemargin.io.files import StrPath
from widemargin.svm.parameters import check_values

_READ_LOSS_EVERY = 10  # reading the loss makes a GPU wait
_NORM_BATCHES = 16


def keep_freed_memory() -> None:
    """Stop glibc from handing freed memory back to the system, for the rest of the process.

    Otherwise a CPU step spends a third of its time faulting the same pages in again.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
        mallopt(-4, 0)  # M_MMAP_MAX


def process_rank() -> int:
    """This process's number under `torchrun`, and otherwise 0."""
    return int(os.environ.get("RANK", 0))


def find_device(name: str | torch.device) -> torch.device:
    """The CPU, or a GPU: by default the one that `torchrun` gave this process."""
    check_values("a few-shot model", {"device": str(name)})
    return torch_device(str(name), int(os.environ.get("LOCAL_RANK", "0")))


@contextmanager
def seeded(*key: int, device: torch.device | None = None) -> Iterator[None]:
    """Inside, torch's random numbers depend on `key` alone. The caller's are left as they were."""
    gpus = [device.index] if device is not None and device.type == "cuda" else []
    seed = int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])
    with torch.random.fork_rng(gpus):
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[c] for c in gpus),
        ):
            generator.manual_seed(seed)
        yield


@contextmanager
def _processes(device: torch.device) -> Iterator[int]:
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


def _average(tensors: list[Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    flat = torch.cat([each.flatten() for each in tensors])
    distributed.all_reduce(flat)
    flat /= distributed.get_world_size()
    for each, part in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
        each.copy_(part.view(each.shape))


@torch.no_grad()
def _update_batch_norm(learner: Learner, batches: Batches) -> None:
    """Measure the statistics of the final weights; running ones lag, and MAML keeps none.

    torch's `update_bn` would also reset the frozen layers, which are those in evaluation mode.
    """
    layers = [m for m in learner.extractor.modules() if isinstance(m, _BatchNorm) and m.training]
    momenta = [layer.momentum for layer in layers]
    try:
        for layer in layers:
            layer.reset_running_stats()
            layer.momentum = None  # the plain mean over batches
        for _ in range(_NORM_BATCHES if layers else 0):
            learner.extractor(learner.draw(batches).examples.flatten(0, 2))
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum


def train(
    learner: Learner,
    data: Dataset,
    steps: int,
    *,
    seed: int = 0,
    augment: str = "auto",
    device: str | torch.device = "cpu",
    mixed_precision: bool = False,
    checkpoint: StrPath | None = None,
    checkpoint_seconds: float = 30.0,
    keep_checkpoint: bool = False,
    progress: bool = True,
) -> list[float]:
    """Train `learner` in place, and return the loss of every step.

    The learning rate rises for a twentieth of the steps, then falls in a line to 0. A step's
    random numbers depend only on the seed, the step and the process, so a run that resumes from
    `checkpoint` ends with the same weights as one that was never stopped. A run that finishes
    deletes the file; `keep_checkpoint` leaves that to a caller who first saves the result. Under
    `torchrun`, each process draws its own batch and the gradients are averaged. `mixed_precision`
    runs the networks in bfloat16, which pays only on hardware that has it.
    """
    if steps < 1 or seed < 0:
        raise ValueError(f"steps must be at least 1 and seed at least 0; got {steps} and {seed}.")
    device, rank = find_device(device), process_rank()
    batches = Batches(data, augment, device)
    optimiser = learner.to(device).train().optimiser()
    rates = [group["lr"] for group in optimiser.param_groups]
    with _processes(device) as processes:
        settings = (steps, seed, batches.augment, mixed_precision, processes, data.fingerprint())
        run = json.dumps([repr(learner), *settings])
        losses: list[float] = []
        if checkpoint is not None and Path(checkpoint).exists():
            losses = checkpoints.resume(checkpoint, run, learner, optimiser)
        if processes > 1:
            for tensor in learner.state_dict().values():
                distributed.broadcast(tensor, 0)
        unread, saved, first = [], time.monotonic(), len(losses)
        hidden = not progress or rank > 0
        bar = tqdm(range(first, steps), "training", steps, initial=first, disable=hidden or None)
        for step in bar:
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * min(20 * (step + 1) / steps, 1 - step / steps)
            optimiser.zero_grad()
            with (
                seeded(seed, 1 + step, rank, device=device),
                torch.autocast(device.type, torch.bfloat16, mixed_precision),
            ):
                loss = learner.loss(batches)
            loss.backward()
            unread.append(loss.detach().float())
            if processes > 1:
                _average(
                    [unread[-1], *(p.grad for p in learner.parameters() if p.grad is not None)]
                )
            optimiser.step()
            if len(unread) < _READ_LOSS_EVERY and step + 1 < steps:
                continue
            losses += torch.stack(unread).tolist()
            unread.clear()
            if not math.isfinite(losses[-1]):
                raise ValueError(f"Training diverged by step {step + 1}; lower the learning rate.")
            bar.set_postfix(loss=f"{np.mean(losses[-50:]):.3f}", refresh=False)
            due = time.monotonic() - saved >= checkpoint_seconds and step + 1 < steps
            if checkpoint and rank == 0 and due:
                checkpoints.write(checkpoint, run, learner, optimiser, losses)
                saved = time.monotonic()
        with seeded(seed, 1 + steps, 0, device=device):
            _update_batch_norm(learner, batches)
        if checkpoint and rank == 0 and not keep_checkpoint:
            Path(checkpoint).unlink(missing_ok=True)
        if processes > 1:
            distributed.barrier()  # or another process could begin its next run from the file
    learner.eval()
    return losses
