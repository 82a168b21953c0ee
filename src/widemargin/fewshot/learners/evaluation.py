"""Accuracy on given episodes, with its confidence interval."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn
from torch.nn import functional
from tqdm.auto import tqdm

from widemargin.fewshot.data.batches import as_tensor, way_labels
from widemargin.fewshot.data.episodes import Dataset, Episodes
from widemargin.fewshot.heads.modules import Head, ProtoHead
from widemargin.fewshot.learners.adaptation import Adaptive
from widemargin.fewshot.learners.base import Learner

_BATCH = 64
_ENTRIES = 2**24  # of an SVM head's inverses, at one time


@dataclass(frozen=True, eq=False)
class Accuracy:
    """Subtract two that were measured on the same episodes for their paired difference."""

    by_episode: np.ndarray
    episodes: Episodes

    @property
    def mean(self) -> float:
        return float(self.by_episode.mean())

    @property
    def interval(self) -> float:
        """Half the width of the 95% confidence interval of the mean, over episodes."""
        if len(self.by_episode) < 2:
            return float("inf")
        return float(stats.t.ppf(0.975, len(self.by_episode) - 1) * stats.sem(self.by_episode))

    def __sub__(self, other: "Accuracy") -> "Accuracy":
        if not all(map(np.array_equal, self.episodes, other.episodes)):
            raise ValueError("Only accuracies on the same episodes can be paired.")
        return Accuracy(self.by_episode - other.by_episode, self.episodes)

    def __repr__(self) -> str:
        return f"{100 * self.mean:.2f} +/- {100 * self.interval:.2f}"


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[torch.device]:
    """Evaluation mode without a graph; yields the model's device."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield next(model.parameters(), torch.zeros(())).device
    finally:
        for module, mode in modes.items():
            module.training = mode


def embed(extractor: nn.Module, examples: np.ndarray) -> Tensor:
    """The features of every example, each independent of the others."""
    with _evaluating(extractor) as device:
        parts = (examples[start : start + _BATCH] for start in range(0, len(examples), _BATCH))
        return torch.cat([extractor(as_tensor(part, device)) for part in parts])


def _accuracy(logits: list[Tensor], episodes: Episodes) -> Accuracy:
    chosen = torch.cat(logits).argmax(2)
    _, ways, queries = episodes.query.shape
    right = chosen == way_labels(ways, queries, chosen.device)
    return Accuracy(right.double().mean(1).cpu().numpy(), episodes)


def normalised(features: Tensor, centre: Tensor) -> Tensor:
    """Unit length about `centre`, the training images' mean (SimpleShot, Wang et al. 2019)."""
    return functional.normalize(features - centre.to(features), dim=1)


def evaluate_features(features: Any, episodes: Episodes, head: nn.Module | None = None) -> Accuracy:
    """A head, by default the nearest mean, on the features of a data set's examples."""
    features, head = torch.as_tensor(features), head or ProtoHead()
    _, ways, shots = episodes.support.shape
    labels = way_labels(ways, shots, features.device)
    at_once = max(1, min(_BATCH, _ENTRIES // (ways * (ways * shots) ** 2)))
    support, query = (torch.as_tensor(rows).flatten(1).split(at_once) for rows in episodes)
    with _evaluating(head):
        logits = [
            head(features[known], labels.expand(len(known), -1), features[asked], ways)
            for known, asked in zip(support, query, strict=True)
        ]
    return _accuracy(logits, episodes)


def evaluate(
    model: nn.Module,
    data: Dataset,
    episodes: Episodes,
    *,
    head: Head | None = None,
    transductive: bool = False,
) -> Accuracy:
    """The accuracy of a learner, or of a bare extractor. Nothing in the model changes.

    `head` takes the place of the learner's own way to classify, on its extractor. Each query is
    classified independently of the others, unless `transductive` lets MAML or Reptile normalise
    by their statistics.
    """
    if head is not None or not isinstance(model, Adaptive):
        if transductive:
            raise ValueError("Only MAML and Reptile, without a head, can be transductive.")
        if isinstance(model, Learner):
            model, head = model.extractor, head or getattr(model, "head", None)
        return evaluate_features(embed(model, data.examples), episodes, head)
    _, ways, shots = episodes.support.shape
    if ways > model.ways:
        raise ValueError(
            f"This learner has {model.ways} outputs, too few for {ways}-way episodes. "
            "Evaluate it with a head."
        )
    logits = []
    with _evaluating(model) as device:
        tasks = list(zip(*episodes, strict=True))
        for rows in tqdm(tasks, "evaluating", leave=False, disable=None, delay=2):
            support, query = (as_tensor(data.examples[each.ravel()], device) for each in rows)
            labels = way_labels(ways, shots, device)
            logits.append(model.classify(support, labels, query, transductive)[None, :, :ways])
    return _accuracy(logits, episodes)
