"""What a run has done so far: its losses, its validation scores, and its best weights."""

import csv
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor

from widemargin.fewshot.data.episodes import Dataset
from widemargin.fewshot.learners.base import Learner
from widemargin.fewshot.learners.evaluation import evaluate
from widemargin.io.files import StrPath

_EPISODES, _WAYS, _QUERIES = 200, 5, 5
_RECENT = 50  # steps, over which the loss that is shown is a mean

Score = Callable[[Learner], float]


class Progress(NamedTuple):
    """One step of training. A callback gets it, and the log has it as a row.

    Attributes
    ----------
    step : int
        Counted from 1, through all of the learner's runs.
    loss : float
        Of this step's batch.
    validation : float or None
        The score, if it was measured after this step.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> learner = fewshot.Episodic(torch.nn.Linear(3, 8), fewshot.ProtoHead(), ways=3)
    >>> len(fewshot.train(learner, data, 100, callback=lambda progress: progress.step == 3))
    3
    """

    step: int
    loss: float
    validation: float | None


def one_shot_score(data: Any, ways: int) -> Score:
    """The accuracy on fixed one-shot episodes, of five ways if the learner and data allow."""
    data = Dataset.of(data)
    queries = min(_QUERIES, max(1, sorted(map(len, data.members))[len(data.names) // 2] - 1))
    ways = min(_WAYS, ways, len(data.usable(1 + queries)))
    episodes = data.episodes(_EPISODES, ways, 1, queries)
    return lambda learner: evaluate(learner, data, episodes).mean


@dataclass
class Record:
    """Steps are counted within the run here, from 1."""

    losses: list[float] = field(default_factory=list)
    scores: dict[int, float] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)

    def add_score(self, score: float, learner: Learner) -> None:
        """Keep the learner's weights, unless earlier ones scored higher."""
        if math.isnan(score):
            raise ValueError(f"The validation score at step {len(self.losses)} is NaN.")
        self.scores[len(self.losses)] = score
        if score == max(self.scores.values()):
            self.best = {
                name: each.to("cpu", copy=True) for name, each in learner.state_dict().items()
            }

    def summary(self) -> dict[str, str]:
        """The recent loss and the best score, for a progress bar."""
        best = {"best": f"{max(self.scores.values()):.4f}"} if self.scores else {}
        return {"loss": f"{fmean(self.losses[-_RECENT:]):.3f}", **best}

    def since(self, step: int, earlier: int) -> list[Progress]:
        """The steps after this one, for a learner whose other runs took `earlier` steps."""
        return [
            Progress(earlier + number, loss, self.scores.get(number))
            for number, loss in enumerate(self.losses[step:], step + 1)
        ]


@contextmanager
def loss_log(path: StrPath | None, earlier: int) -> Iterator[Callable[[list[Progress]], Any]]:
    """Yields a function that adds rows to a CSV file, which keeps those of `earlier` steps."""
    if path is None:
        yield lambda rows: None
        return
    with open(path, "a+", buffering=1, encoding="utf-8", newline="") as file:
        file.seek(0)
        header, *rows = [*csv.reader(file)] or [list(Progress._fields)]
        if tuple(header) != Progress._fields:
            raise ValueError(f"{path} exists, and is not a log of training. Name another file.")
        file.truncate(0)
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([header, *(row for row in rows if row and int(row[0]) <= earlier)])
        yield writer.writerows
