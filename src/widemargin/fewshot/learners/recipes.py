"""The methods by name, and the file that holds a trained one."""

import json
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from widemargin.fewshot.data.batches import Batches
from widemargin.fewshot.data.episodes import Dataset
from widemargin.fewshot.heads.modules import HEADS, RidgeHead, SVMHead
from widemargin.fewshot.learners.adaptation import MAML, Reptile
from widemargin.fewshot.learners.backbones import BACKBONES
from widemargin.fewshot.learners.base import Classical, Episodic, Learner
from widemargin.fewshot.learners.checkpoints import read_tensors, write_tensors
from widemargin.fewshot.learners.evaluation import embed
from widemargin.fewshot.learners.regularisers import feature_clustering, hyperplane_variation
from widemargin.fewshot.learners.training import seeded, train
from widemargin.io.files import StrPath

# For each method: its learner, its default number of steps, and what sets it apart.
METHODS: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "proto": (Episodic, 6000, {}),
    "ridge": (Episodic, 6000, {}),
    "svm": (Episodic, 6000, {}),
    "classical": (Classical, 3000, {}),
    "classical-fc": (Classical, 3000, {"regulariser": feature_clustering, "strength": 0.05}),
    "classical-hv": (Classical, 3000, {"regulariser": hyperplane_variation, "strength": 0.4}),
    "maml": (MAML, 400, {}),
    "fomaml": (MAML, 800, {"first_order": True, "inner_steps": 5}),
    "reptile": (Reptile, 500, {}),
    "reptile-wc": (Reptile, 500, {"clustering": 0.05}),
}
# Drawings cluster far more tightly than photos, which these strengths would harm.
_FOR_DRAWINGS = {"classical-fc": {"strength": 1.0}, "classical-hv": {"strength": 4.0}}
# With ridges far above the heads' own defaults, the extractor learns faster.
_HEADS: dict[str, Any] = HEADS | {
    "ridge": partial(RidgeHead, ridge=300.0),
    "svm": partial(SVMHead, ridge=300.0),
}
_CENTRE_EXAMPLES = 1024


def named(table: dict[str, Any], what: str, name: str) -> Any:
    if name not in table:
        raise ValueError(f"The {what} must be one of {', '.join(table)}; got {name!r}.")
    return table[name]


def check(method: str, backbone: str, settings: dict[str, Any]) -> None:
    """Refuse a name that does not exist, or a setting that the method would not use."""
    named(BACKBONES, "backbone", backbone)
    known = set(named(METHODS, "method", method)[0].__init__.__kwdefaults__)
    if foreign := set(settings) - (known - {"strength"} if method == "classical" else known):
        raise ValueError(f"{method} has no setting {min(foreign)!r}.")


@dataclass(frozen=True)
class Config:
    """All that it takes to build a learner again. `settings` go to the learner's constructor."""

    method: str
    backbone: str
    shape: tuple[int, ...]  # of an image: height, width, channels
    names: tuple[str, ...]  # of the training classes
    outputs: int  # the training classes once augmented
    settings: dict[str, Any]

    def extractor(self) -> nn.Module:
        return named(BACKBONES, "backbone", self.backbone)(self.shape[2])

    def build(self) -> Learner:
        kind, _, settings = named(METHODS, "method", self.method)
        ways = min(kind.__init__.__kwdefaults__["ways"], len(self.names))
        settings = {"ways": ways, **settings, **self.settings}
        extractor = self.extractor()
        if kind is Episodic:
            return Episodic(extractor, _HEADS[self.method](), **settings)
        width = embed(extractor, torch.zeros(1, *self.shape, dtype=torch.uint8).numpy()).shape[1]
        if kind is Classical:
            return Classical(extractor, width, self.outputs, **settings)
        last = nn.Linear(width, settings["ways"])
        for weights in last.parameters():  # labels are arbitrary, so any other start is only noise
            nn.init.zeros_(weights)
        return kind(nn.Sequential(extractor, last), extractor, **settings)


@dataclass(frozen=True)
class Trained:
    """A trained learner. `centre` is the mean feature of its training images."""

    recipe: Config
    learner: Learner
    centre: Tensor

    def save(self, path: StrPath) -> None:
        tensors = {**self.learner.state_dict(), "centre": self.centre}
        write_tensors(path, "learner", json.dumps(asdict(self.recipe)), tensors)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        description, tensors = read_tensors(path, "learner")
        try:
            recipe, centre = Config(**json.loads(description)), tensors.pop("centre")
            with seeded(0):
                learner = recipe.build()
            learner.load_state_dict(tensors)
        except (ValueError, TypeError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, or from a newer widemargin: {error}") from None
        return cls(recipe, learner.eval(), centre)


def train_method(
    method: str,
    data: Dataset,
    steps: int | None = None,
    *,
    backbone: str = "conv4",
    settings: dict[str, Any] | None = None,
    seed: int = 0,
    augment: str = "auto",
    **options: Any,
) -> Trained:
    """Train one of `METHODS` from scratch. `seed` fixes everything; `options` go to `train`."""
    check(method, backbone, settings or {})
    steps = METHODS[method][1] if steps is None else steps
    batches, shape = Batches(data, augment), data.examples.shape[1:]
    usual = _FOR_DRAWINGS.get(method, {}) if batches.augment == "drawing" else {}
    recipe = Config(method, backbone, shape, data.names, batches.classes, usual | (settings or {}))
    with seeded(seed, 0):
        learner = recipe.build()
    train(learner, data, steps, seed=seed, augment=augment, **options)
    sample = data.examples[:: max(1, len(data.examples) // _CENTRE_EXAMPLES)]
    return Trained(recipe, learner, embed(learner.extractor, sample).mean(0).cpu())
