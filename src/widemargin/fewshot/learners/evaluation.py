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
from widemargin.fewshot.learners.base import Learner, extract

_BATCH = 64
_ENTRIES = 2**24  # of an SVM head's inverses, at one time


@dataclass(frozen=True, eq=False)
class Accuracy:
    """Accuracy over episodes, shown in percent with its 95% interval.

    Subtract two that were measured on the same episodes for their paired difference.

    Attributes
    ----------
    by_episode : ndarray
        The share of each episode's queries that were classified correctly.
    episodes : Episodes
        The episodes themselves.
    moved : ndarray or None
        For a learner that adapts its weights, how far each episode took the extractor's from the
        shared ones, relative to the length of those.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> episodes = data.episodes(10, ways=3, shots=1, queries=2)
    >>> accuracy = fewshot.evaluate_features(data.examples, episodes)
    >>> accuracy.mean, accuracy - fewshot.evaluate_features(0 * data.examples, episodes)
    (1.0, 66.67 +/- 0.00)
    """

    by_episode: np.ndarray
    episodes: Episodes
    moved: np.ndarray | None = None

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


def embed(extractor: nn.Module, examples: Any) -> Tensor:
    """The features (count, width) of examples, each independent of the others.

    Parameters
    ----------
    extractor : nn.Module
        It runs in evaluation mode, on its own device, and is left as it was.
    examples : array, tensor or Dataset
        A `Dataset` may be ours or torch's.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> fewshot.embed(torch.nn.Linear(3, 8), torch.rand(100, 3)).shape
    torch.Size([100, 8])
    """
    if isinstance(examples, Dataset | torch.utils.data.Dataset):
        examples = Dataset.of(examples).examples
    with _evaluating(extractor) as device:
        parts = (examples[start : start + _BATCH] for start in range(0, len(examples), _BATCH))
        return torch.cat([extract(extractor, as_tensor(part, device)) for part in parts])


def _accuracy(
    logits: list[Tensor], episodes: Episodes, moved: np.ndarray | None = None
) -> Accuracy:
    chosen = torch.cat(logits).argmax(2)
    _, ways, queries = episodes.query.shape
    right = chosen == way_labels(ways, queries, chosen.device)
    return Accuracy(right.double().mean(1).cpu().numpy(), episodes, moved)


def normalised(features: Tensor, centre: Tensor) -> Tensor:
    """Unit length about `centre`, the training images' mean (SimpleShot, Wang et al. 2019)."""
    return functional.normalize(features - centre.to(features), dim=1)


def evaluate_features(features: Any, episodes: Episodes, head: nn.Module | None = None) -> Accuracy:
    """The `Accuracy` of a head on features that are at hand.

    Parameters
    ----------
    features : array or tensor of shape (count, width)
        A row for each example of the data set that the episodes were drawn from.
    episodes : Episodes
        From `Dataset.episodes`.
    head : Head, optional
        By default, the nearest class mean.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> fewshot.evaluate_features(data.examples, data.episodes(10, ways=3, shots=1, queries=2))
    100.00 +/- 0.00
    """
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
    data: Any,
    episodes: Episodes,
    *,
    head: Head | None = None,
    transductive: bool = False,
) -> Accuracy:
    """The `Accuracy` of a learner, or of a bare extractor. Nothing in the model changes.

    Parameters
    ----------
    model : Learner or nn.Module
        A bare extractor classifies by the nearest class mean.
    data : Dataset
        Ours or torch's. Choose settings on validation classes; keep the test classes for the end.
    episodes : Episodes
        From `Dataset.episodes`, on that data.
    head : Head, optional
        Takes the place of the learner's own way to classify, on its extractor.
    transductive : bool
        Let MAML or Reptile normalise by the queries' statistics. Otherwise each query is classified
        independently of the others.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> data = fewshot.Dataset.from_arrays(torch.eye(3).repeat(6, 1), [*"abc"] * 6)
    >>> episodes = data.episodes(10, ways=3, shots=1, queries=2)
    >>> fewshot.evaluate(torch.nn.Identity(), data, episodes, head=fewshot.RidgeHead())
    100.00 +/- 0.00
    """
    data = Dataset.of(data)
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
    logits, moved = [], []
    with _evaluating(model) as device:
        tasks = list(zip(*episodes, strict=True))
        for rows in tqdm(tasks, "evaluating", leave=False, disable=None, delay=2):
            support, query = (as_tensor(data.examples[each.ravel()], device) for each in rows)
            labels = way_labels(ways, shots, device)
            weights = model.adapt(support, labels)
            moved.append(model.moved(weights))
            logits.append(
                model.classify(support, labels, query, transductive, weights)[None, :, :ways]
            )
    return _accuracy(logits, episodes, torch.stack(moved).cpu().numpy())
