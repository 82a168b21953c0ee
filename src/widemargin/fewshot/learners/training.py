"""The training loop that every learner shares."""

import ctypes
import json
import math
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.modules.batchnorm import _BatchNorm
from tqdm.auto import tqdm

from widemargin.cuda import torch_device
from widemargin.fewshot.data.batches import Augment, Batches
from widemargin.fewshot.learners import checkpoints
from widemargin.fewshot.learners.base import History, Learner
from widemargin.fewshot.learners.processes import average, joined, of_first_process, process_rank
from widemargin.fewshot.learners.progress import Progress, Record, loss_log, one_shot_score
from widemargin.io.files import StrPath
from widemargin.svm.parameters import check_values

_READ_LOSS_EVERY = 10  # reading the loss makes a GPU wait
_NORM_BATCHES = 16
_VALIDATIONS = 10  # in a run, by default


def keep_freed_memory() -> None:
    """Stop glibc from handing freed memory back to the system, for the rest of the process.

    Otherwise a CPU step spends a third of its time faulting the same pages in again.

    Examples
    --------
    >>> from widemargin import fewshot
    >>> fewshot.keep_freed_memory()  # doctest: +SKIP
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
        mallopt(-4, 0)  # M_MMAP_MAX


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


def _step(
    learner: Learner, loss: Tensor, optimiser: torch.optim.Optimizer, processes: int
) -> Tensor:
    """Descend, and return the loss, as a mean over the processes."""
    optimiser.zero_grad()
    loss.backward()
    loss = loss.detach().float()
    if processes > 1:
        average([loss, *(p.grad for p in learner.parameters() if p.grad is not None)])
    optimiser.step()
    return loss


@contextmanager
def _origin(learner: Learner) -> Iterator[int]:
    """Yields the fingerprint of the weights that a run starts from.

    An interrupted learner that nothing has changed since still counts as the one that started.
    """
    now = checkpoints.fingerprint(learner)
    origin = learner.history.began_as.get(now, now)
    try:
        yield origin
    except BaseException:
        learner.history.began_as = {checkpoints.fingerprint(learner): origin}
        raise


def train(
    learner: Learner,
    data: Any,
    steps: int,
    *,
    seed: int = 0,
    augment: Augment = "auto",
    validation: Any = None,
    validate_every: int | None = None,
    callback: Callable[[Progress], Any] | None = None,
    log: StrPath | None = None,
    device: str | torch.device = "cpu",
    mixed_precision: bool = False,
    checkpoint: StrPath | None = None,
    checkpoint_seconds: float = 30.0,
    keep_checkpoint: bool = False,
    progress: bool = True,
) -> list[float]:
    """Train `learner` in place, and return each step's loss.

    The learning rate rises for a twentieth of the steps, then falls in a line to 0. Another call
    takes more steps, on new batches, with that schedule again. Under `torchrun`, each process draws
    its own batch and the gradients are averaged.

    Parameters
    ----------
    learner : Learner
        It is left on `device`, in evaluation mode.
    data : Dataset
        Ours or torch's.
    steps : int
        Of the optimiser.
    seed : int
        A step's random numbers depend only on this, the step and the process.
    augment : str or callable
        As in `Batches`.
    validation : Dataset or callable, optional
        Other classes, scored at one shot, or a function of the learner whose higher values are
        better. The learner ends with the weights that scored best.
    validate_every : int, optional
        The steps between scores. By default there are ten scores.
    callback : callable, optional
        Gets each step's `Progress`, and stops the run by returning True.
    log : path, optional
        A CSV file with a row for each `Progress`.
    device : str or torch.device
        "cpu", or a GPU.
    mixed_precision : bool
        Run the networks in bfloat16, which pays only on hardware that has it.
    checkpoint : path, optional
        A file to resume from. The run then ends with the weights of one that was never stopped.
    checkpoint_seconds : float
        The time between writes of that file.
    keep_checkpoint : bool
        A run that finishes deletes the file, unless the caller will, after saving the result.
    progress : bool
        Show a bar on a terminal.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> learner = fewshot.Episodic(torch.nn.Linear(3, 8), fewshot.ProtoHead(), ways=3)
    >>> len(fewshot.train(learner, data, 5))
    5
    """
    if steps < 1 or seed < 0:
        raise ValueError(f"steps must be at least 1 and seed at least 0; got {steps} and {seed}.")
    if validate_every is not None and (validation is None or validate_every < 1):
        raise ValueError("validate_every must be at least 1, and needs `validation`.")
    device, rank, earlier = find_device(device), process_rank(), learner.history.steps
    batches = Batches(data, augment, device)
    score, every = validation, validate_every or math.ceil(steps / _VALIDATIONS)
    if validation is not None and not callable(validation):
        score = one_shot_score(validation, learner.ways)
    optimiser = learner.to(device).train().optimiser()
    rates = [group["lr"] for group in optimiser.param_groups]

    def finish() -> None:
        """Make the learner fit for use as it stands, and score it."""
        with seeded(seed, 1 + earlier + steps, 0, device=device):
            _update_batch_norm(learner, batches)
            if score is not None:
                record.add_score(float(score(learner.eval())), learner)
                learner.train()

    with joined(device) as processes, _origin(learner) as origin, ExitStack() as stack:
        varied = getattr(batches.augment, "__name__", repr(batches.augment).split(" at 0x")[0])
        settings = (earlier, steps, seed, varied, score and every, mixed_precision, processes)
        run = json.dumps([repr(learner), *settings, batches.data.fingerprint()])
        saving = (
            checkpoints.Checkpoint(checkpoint, run, of_first_process(origin, device))
            if checkpoint
            else None
        )
        resumed = saving is not None and Path(saving.path).exists()
        record = saving.resume(learner, optimiser) if saving and resumed else Record()
        if processes > 1:
            for tensor in learner.state_dict().values():
                distributed.broadcast(tensor, 0)
        write_rows = stack.enter_context(loss_log(None if rank else log, earlier))
        write_rows(record.since(0, earlier))
        unread, saved, first = [], time.monotonic(), len(record.losses)
        hidden = not progress or rank > 0
        bar = tqdm(range(first, steps), "training", steps, initial=first, disable=hidden or None)
        for step in stack.enter_context(bar):
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * min(20 * (step + 1) / steps, 1 - step / steps)
            with (
                seeded(seed, 1 + earlier + step, rank, device=device),
                torch.autocast(device.type, torch.bfloat16, mixed_precision),
            ):
                loss = learner.loss(batches)
            unread.append(_step(learner, loss, optimiser, processes))
            last = step + 1 == steps
            pause = last or (score is not None and (step + 1) % every == 0)
            if len(unread) < _READ_LOSS_EVERY and not pause and callback is None:
                continue
            read = len(record.losses)
            record.losses += torch.stack(unread).tolist()
            unread.clear()
            if not math.isfinite(record.losses[-1]):
                raise ValueError(f"Training diverged by step {step + 1}; lower the learning rate.")
            if pause:
                finish()
            write_rows(rows := record.since(read, earlier))
            bar.set_postfix(record.summary(), refresh=False)
            if callback is not None and callback(rows[-1]) is True:
                if not pause:
                    finish()
                break
            if saving and rank == 0 and not last and time.monotonic() - saved >= checkpoint_seconds:
                saving.write(learner, optimiser, record)
                saved = time.monotonic()
        if record.best:
            learner.load_state_dict(record.best)
        if checkpoint and rank == 0 and not keep_checkpoint:
            Path(checkpoint).unlink(missing_ok=True)
        if processes > 1:
            distributed.barrier()  # or another process could begin its next run from the file
    learner.eval().history = History(earlier + len(record.losses))
    return record.losses
