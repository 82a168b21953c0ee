"""Weights on disk, as safetensors: finished learners, and the state of a run that may resume."""

from collections.abc import Mapping

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from widemargin.io.files import StrPath, write_atomically


def write_tensors(
    path: StrPath, kind: str, description: str, tensors: Mapping[str, Tensor]
) -> None:
    copies = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies, {f"widemargin_{kind}": description}))


def read_tensors(path: StrPath, kind: str) -> tuple[str, dict[str, Tensor]]:
    """The description and tensors that `write_tensors` stored."""
    open(path, "rb").close()  # for the system's own error, with the file's name
    try:
        with safetensors.safe_open(path, "pt") as stored:
            description, names = (stored.metadata() or {})[f"widemargin_{kind}"], stored.keys()
            return description, {name: stored.get_tensor(name).clone() for name in names}
    except (safetensors.SafetensorError, KeyError):
        raise ValueError(
            f"{path} is damaged, or is not a {kind} from `widemargin fewshot train`."
        ) from None


def write(
    path: StrPath,
    run: str,
    learner: nn.Module,
    optimiser: torch.optim.Optimizer,
    losses: list[float],
) -> None:
    tensors = {f"learner/{name}": each for name, each in learner.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": each for name, each in state.items() if each is not None}
    write_tensors(path, "checkpoint", run, {**tensors, "run/losses": torch.tensor(losses)})


def resume(
    path: StrPath, run: str, learner: nn.Module, optimiser: torch.optim.Optimizer
) -> list[float]:
    """Restore the learner and its optimiser, and return the losses of the steps already taken."""
    written_by, tensors = read_tensors(path, "checkpoint")
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        owner, name = key.split("/", 1)
        parts.setdefault(owner, {})[name] = tensor
    weights = parts.pop("learner")
    frozen = ((name, p) for name, p in learner.named_parameters() if not p.requires_grad)
    if written_by != run or not all(torch.equal(weights[name], p.cpu()) for name, p in frozen):
        raise ValueError(
            f"{path} is the checkpoint of a run with other settings or data, or other frozen "
            "weights. Repeat that run to resume it, or delete the file to start this one."
        )
    learner.load_state_dict(weights)
    losses = parts.pop("run")["losses"].tolist()
    state = {int(index): part for index, part in parts.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return losses
