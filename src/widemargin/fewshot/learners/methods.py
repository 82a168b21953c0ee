"""The methods by name, and the settings that a new run of each takes."""

from typing import Any

from widemargin.fewshot.data.batches import Batches
from widemargin.fewshot.data.episodes import Dataset
from widemargin.fewshot.learners.adaptation import MAML, Adaptive
from widemargin.fewshot.learners.backbones import BACKBONES
from widemargin.fewshot.learners.base import Classical, Episodic
from widemargin.fewshot.learners.regularisers import feature_clustering, hyperplane_variation
from widemargin.fewshot.learners.reptile import Consensus, Reptile

# For each method: its learner, its default number of steps, and what sets it apart. Files rely on
# these settings and on the learners' own defaults, so a better choice belongs in `chosen_settings`.
METHODS: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "proto": (Episodic, 6000, {}),
    # With ridges far above the heads' own defaults, the extractor learns faster.
    "ridge": (Episodic, 6000, {"ridge": 300.0, "learn": ()}),
    "svm": (Episodic, 6000, {"C": 0.1, "ridge": 300.0, "learn": ()}),
    "classical": (Classical, 3000, {}),
    "classical-fc": (Classical, 3000, {"regulariser": feature_clustering, "strength": 0.05}),
    "classical-hv": (Classical, 3000, {"regulariser": hyperplane_variation, "strength": 0.4}),
    "maml": (MAML, 1000, {}),
    "fomaml": (MAML, 1000, {"first_order": True, "inner_steps": 5}),
    "reptile": (Reptile, 600, {}),
    "reptile-wc": (Reptile, 600, {"clustering": 0.05}),
    "consensus": (Consensus, 600, {"gamma": 0.2}),
}
_MOST_WAYS = 20  # for MAML and Reptile: a 5-way task is soon too easy to teach much
# Drawings cluster far more tightly than photos, which these strengths would harm.
_FOR_DRAWINGS = {"classical-fc": {"strength": 1.0}, "classical-hv": {"strength": 4.0}}


def named(table: dict[str, Any], what: str, name: str) -> Any:
    if name not in table:
        raise ValueError(f"The {what} must be one of {', '.join(table)}; got {name!r}.")
    return table[name]


def defaults(method: str) -> dict[str, Any]:
    kind, _, own = named(METHODS, "method", method)
    return (Reptile if kind is Consensus else kind).__init__.__kwdefaults__ | own


def chosen_settings(method: str, batches: Batches | None, given: dict[str, Any]) -> dict[str, Any]:
    """The settings of a new run, which its file holds: those `given`, and our choices."""
    kind, drawings = METHODS[method][0], batches and batches.augment == "drawing"
    if not issubclass(kind, Adaptive):
        return (_FOR_DRAWINGS.get(method, {}) if drawings else {}) | given
    ways = given.get("ways", min(_MOST_WAYS, len(batches.data.names) if batches else _MOST_WAYS))
    chosen = {"ways": ways, "shots": 1, "reset_head": True, "test_steps": 5}
    if kind is MAML:
        chosen |= {"tasks": 1, "inner_steps": 2, "inner_rate": 0.1, "test_rate": 0.05}
    else:  # the loss is a mean, so a class's share of a step falls as the ways grow
        chosen |= {"inner_rate": max(0.1, 0.3 * ways / _MOST_WAYS), "test_rate": 0.1}
    return chosen | ({"test_rate": None} if "inner_rate" in given else {}) | given


def check(method: str, backbone: str, settings: dict[str, Any]) -> None:
    """Refuse a name that does not exist, or a setting that the method would not use."""
    named(BACKBONES, "backbone", backbone)
    known = set(defaults(method))
    if foreign := set(settings) - (known - {"strength"} if method == "classical" else known):
        raise ValueError(f"{method} has no setting {min(foreign)!r}.")


def large_classes(data: Dataset, method: str, settings: dict[str, Any]) -> Dataset:
    """Without the classes that cannot fill an episode, so that no learner is built for them."""
    given = defaults(method) | settings
    shots = given["shots"]
    usable = data.usable(
        shots + given["queries"] if "queries" in given else shots * given["inner_steps"]
    )
    return data if len(usable) == len(data.names) else data.select([data.names[c] for c in usable])
