"""Trained learners side by side: accuracy on the same episodes, and how their features cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.fewshot.data.episodes import Dataset, Episodes
from widemargin.fewshot.heads.modules import HEADS
from widemargin.fewshot.learners.adaptation import Adaptive
from widemargin.fewshot.learners.evaluation import (
    Accuracy,
    embed,
    evaluate,
    evaluate_features,
    normalised,
)
from widemargin.fewshot.learners.methods import named
from widemargin.fewshot.learners.recipes import Trained
from widemargin.fewshot.learners.regularisers import feature_clustering, hyperplane_variation


class LearnerScores(NamedTuple):
    accuracies: list[Accuracy]
    features: np.ndarray
    clustering: float
    variation: float


def measure(
    trained: Trained,
    data: Dataset,
    episodes: Sequence[Episodes],
    head: str | None = None,
    normalise: bool = False,
    transductive: bool = False,
) -> LearnerScores:
    """One accuracy for each set of episodes. `normalise` implies the nearest mean by default."""
    learner, head = trained.learner, head or ("proto" if normalise else None)
    chosen = None if head is None else named(HEADS, "head", head)()
    features = embed(learner.extractor, data.examples)
    if normalise:
        features = normalised(features, trained.centre)
    if transductive or (chosen is None and isinstance(learner, Adaptive)):
        accuracies = [
            evaluate(learner, data, each, head=chosen, transductive=transductive)
            for each in episodes
        ]
    else:
        chosen = chosen or learner.get_submodule("head")
        accuracies = [evaluate_features(features, each, chosen) for each in episodes]
    values = features.cpu().numpy()
    scatter = feature_clustering(values, data.labels), hyperplane_variation(values, data.labels)
    return LearnerScores(accuracies, values, *scatter)


def table(names: Sequence[str], rows: Sequence[LearnerScores]) -> list[list[str]]:
    """A header and rows of text. A gain is the paired difference from the first row.

    "moved" is how far adaptation to the first kind of episode takes the weights, in percent.
    """
    shots = [f"{each.episodes.support.shape[2]}-shot" for each in rows[0].accuracies]
    gains = [f"{each} gain" for each in shots if len(rows) > 1]
    adapted = any(row.accuracies[0].moved is not None for row in rows)
    lines = [["model", *shots, "R_FC", "R_HV", *["moved"] * adapted, *gains]]
    for name, row in zip(names, rows, strict=True):
        pairs = zip(row.accuracies, rows[0].accuracies, strict=True)
        gains = (
            [""] * len(gains) if row is rows[0] else [repr(ours - first) for ours, first in pairs]
        )
        measures, moved = [f"{row.clustering:.3f}", f"{row.variation:.3f}"], row.accuracies[0].moved
        measures += ["" if moved is None else f"{100 * moved.mean():.2g}%"] * adapted
        lines.append([name, *map(repr, row.accuracies), *measures, *gains])
    return lines
