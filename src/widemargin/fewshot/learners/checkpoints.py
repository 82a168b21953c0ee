"""Weights on disk, as safetensors: finished learners, and the state of a run that may resume."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from widemargin.fewshot.learners.progress import Record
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


def fingerprint(learner: nn.Module) -> int:
    """A checksum of the weights and buffers. Those of lazy modules have no values yet."""
    checksum = 0
    for each in learner.state_dict().values():
        if not nn.parameter.is_lazy(each):
            checksum = zlib.crc32(
                each.cpu().contiguous().view(-1).view(torch.uint8).numpy().data, checksum
            )
    return checksum


@dataclass(frozen=True)
class Checkpoint:
    """The file of one run, which `run` describes and whose first weights `origin` identifies."""

    path: StrPath
    run: str
    origin: int

    def write(self, learner: nn.Module, optimiser: torch.optim.Optimizer, record: Record) -> None:
        parts = {
            **optimiser.state_dict()["state"],
            "learner": learner.state_dict(),
            "best": record.best,
            "run": {
                "origin": torch.tensor(self.origin),
                "losses": torch.tensor(record.losses),
                "scores": torch.tensor([*record.scores.items()], dtype=torch.float64),
            },
        }
        tensors = {
            f"{owner}/{name}": each
            for owner, part in parts.items()
            for name, each in part.items()
            if each is not None
        }
        write_tensors(self.path, "checkpoint", self.run, tensors)

    def resume(self, learner: nn.Module, optimiser: torch.optim.Optimizer) -> Record:
        """Restore the learner and its optimiser, and return the steps already taken."""
        written_by, tensors = read_tensors(self.path, "checkpoint")
        if written_by != self.run:
            raise ValueError(
                f"{self.path} is the checkpoint of a run with other settings or data. Repeat that "
                "run to resume it, or delete the file to start this one."
            )
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            owner, name = key.split("/", 1)
            parts.setdefault(owner, {})[name] = tensor
        run, best = parts.pop("run"), parts.pop("best", {})
        if run["origin"] != self.origin:
            raise ValueError(
                f"{self.path} is the checkpoint of a run from other starting weights. To resume "
                "it, build the learner as then, after the same `torch.manual_seed`. Or delete the "
                "file to start from these weights."
            )
        learner.load_state_dict(parts.pop("learner"))
        state = {int(index): part for index, part in parts.items()}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        scores = {int(step): score for step, score in run["scores"].tolist()}
        return Record(run["losses"].tolist(), scores, best)
