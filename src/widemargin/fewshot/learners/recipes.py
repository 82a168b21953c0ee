"""Training a method by its name, and the file that holds the result."""

import copy
import json
import math
import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from widemargin.fewshot.data.batches import Augment, Batches
from widemargin.fewshot.data.episodes import Dataset
from widemargin.fewshot.heads.modules import HEADS
from widemargin.fewshot.learners.backbones import BACKBONES
from widemargin.fewshot.learners.base import Classical, Episodic, History, Learner
from widemargin.fewshot.learners.checkpoints import read_tensors, write_tensors
from widemargin.fewshot.learners.evaluation import embed
from widemargin.fewshot.learners.methods import (
    METHODS,
    check,
    chosen_settings,
    defaults,
    large_classes,
    named,
)
from widemargin.fewshot.learners.training import seeded, train
from widemargin.io.files import StrPath

_OF_HEADS = ("C", "ridge", "learn")
_CENTRE_EXAMPLES = 1024


@dataclass(frozen=True)
class Config:
    """All that it takes to build a learner again. `settings` go to the learner and its head."""

    method: str
    backbone: str
    shape: tuple[int, ...]  # of an image: height, width, channels
    names: tuple[str, ...]  # of the training classes
    outputs: int  # the training classes once augmented
    settings: dict[str, Any]
    augment: str = "auto"  # or "own", for a function
    steps: int = 0  # taken so far

    def extractor(self) -> nn.Module:
        return named(BACKBONES, "backbone", self.backbone)(self.shape[2])

    def build(self) -> Learner:
        kind, _, settings = named(METHODS, "method", self.method)
        ways = min(defaults(self.method)["ways"], len(self.names))
        settings = {"ways": ways, **settings, **self.settings}
        extractor = self.extractor()
        if kind is Episodic:
            of_head = {name: settings.pop(name) for name in _OF_HEADS if name in settings}
            return Episodic(extractor, HEADS[self.method](**of_head), **settings)
        width = embed(extractor, torch.zeros(1, *self.shape, dtype=torch.uint8).numpy()).shape[1]
        if kind is Classical:
            return Classical(extractor, width, self.outputs, **settings)
        last = nn.Linear(width, settings["ways"])
        for weights in last.parameters():  # labels are arbitrary, so any other start is only noise
            nn.init.zeros_(weights)
        return kind(nn.Sequential(extractor, last), extractor, **settings)


@dataclass(frozen=True)
class Trained:
    """A trained learner, which can be saved, loaded and trained further.

    Attributes
    ----------
    recipe : Config
        Its method, backbone, settings, training classes and steps so far.
    learner : Learner
        What `evaluate` takes.
    centre : Tensor
        The mean feature of its training images.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> images = torch.randint(256, (6, 16, 16, 3), dtype=torch.uint8)
    >>> data = fewshot.Dataset.from_arrays(images, [*"ab"] * 3)
    >>> fewshot.train_method("proto", data, 1).train_more(data, 2).recipe.steps
    3
    """

    recipe: Config
    learner: Learner
    centre: Tensor

    def save(self, path: StrPath) -> None:
        """Write a safetensors file, which holds no code."""
        tensors = {**self.learner.state_dict(), "centre": self.centre}
        write_tensors(path, "learner", json.dumps(asdict(self.recipe)), tensors)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read what `save` or `widemargin fewshot train` wrote."""
        description, tensors = read_tensors(path, "learner")
        try:
            recipe, centre = Config(**json.loads(description)), tensors.pop("centre")
            with seeded(0):
                learner = recipe.build()
            learner.load_state_dict(tensors)
        except (ValueError, TypeError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, or from a newer widemargin: {error}") from None
        learner.history = History(recipe.steps)
        return cls(recipe, learner.eval(), centre)

    def train_more(self, data: Any, steps: int | None = None, **options: Any) -> "Trained":
        """A copy that has taken more steps, on these images or others. `options` go to `train`."""
        data, recipe = _images(data), self.recipe
        augment = options.pop("augment", recipe.augment)
        if augment == "own":
            raise ValueError("This learner was augmented by a function. Say how to augment now.")
        if data.examples.shape[1:] != tuple(recipe.shape):
            raise ValueError(
                f"The learner takes images of shape {tuple(recipe.shape)}; got "
                f"{data.examples.shape[1:]}."
            )
        batches = Batches(large_classes(data, recipe.method, recipe.settings), augment)
        same = (batches.data.names, batches.classes) == (tuple(recipe.names), recipe.outputs)
        if isinstance(self.learner, Classical) and not same:
            raise ValueError(
                "A classical learner goes on only with the same classes, augmented alike."
            )
        names = tuple(dict.fromkeys([*recipe.names, *batches.data.names]))
        recipe = replace(
            recipe, names=names, settings={"ways": self.learner.ways} | recipe.settings
        )
        return _run(recipe, copy.deepcopy(self.learner), batches, steps, options)


def _images(data: Any) -> Dataset:
    data = Dataset.of(data)
    if not data.has_images:
        raise ValueError(
            "The methods take uint8 images (count, height, width, channels), or Pillow's; got "
            f"{data.examples.dtype} of shape {data.examples.shape}. `train` takes any examples."
        )
    return data


def _warn_if_idle(learner: Learner) -> None:
    """Without C, ridge |a|^2 <= sum(a) for the n variables that C bounds, which caps each."""
    head: Any = learner.head
    C, ridge, n = float(head.C), float(head.ridge), learner.ways * learner.shots
    if ridge and (most := (1 + math.sqrt(n)) / (2 * ridge)) < C:
        warnings.warn(
            f"With a ridge of {ridge:g}, no variable can exceed {most:.2g}, so C = {C:g} has no "
            f"effect. Lower the ridge, or take C below {1 / ridge:.2g}.",
            stacklevel=3,
        )


def _run(
    recipe: Config, learner: Learner, batches: Batches, steps: int | None, options: dict[str, Any]
) -> Trained:
    data, augment = batches.data, batches.augment
    train(
        learner,
        data,
        METHODS[recipe.method][1] if steps is None else steps,
        augment=augment,
        **options,
    )
    recipe = replace(
        recipe, augment="own" if callable(augment) else augment, steps=learner.history.steps
    )
    centre = embed(learner.extractor, data.sample(_CENTRE_EXAMPLES)).mean(0)
    return Trained(recipe, learner, centre.cpu())


def train_method(
    method: str,
    data: Any,
    steps: int | None = None,
    *,
    backbone: str = "conv4",
    settings: dict[str, Any] | None = None,
    seed: int = 0,
    augment: Augment = "auto",
    **options: Any,
) -> Trained:
    """Train a method from scratch, as `widemargin fewshot train` does, and return it as `Trained`.

    Parameters
    ----------
    method : str
        "proto", "ridge", "svm", "classical", "classical-fc", "classical-hv", "maml", "fomaml",
        "reptile", "reptile-wc" or "consensus".
    data : Dataset
        Of uint8 or Pillow images: ours or torch's.
    steps : int, optional
        By default, the method's own.
    backbone : {"conv4", "resnet12"}
        The extractor.
    settings : dict, optional
        Keywords of the method's learner, and `C`, `ridge` and `learn` of its head.
    seed : int
        Fixes the first weights, the episodes and their augmentation.
    augment : str or callable
        As in `Batches`.
    **options
        Those of `train`.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> images = torch.randint(256, (6, 16, 16, 3), dtype=torch.uint8)
    >>> data = fewshot.Dataset.from_arrays(images, [*"ab"] * 3)
    >>> fewshot.train_method("ridge", data, 1, settings={"ridge": 10}).learner.head
    RidgeHead(ridge=10.0)
    """
    check(method, backbone, given := settings or {})
    data = large_classes(_images(data), method, chosen_settings(method, None, given))
    batches, shape = Batches(data, augment), data.examples.shape[1:]
    settings = chosen_settings(method, batches, given)
    recipe = Config(method, backbone, shape, data.names, batches.classes, settings)
    with seeded(seed, 0):
        learner = recipe.build()
    if "C" in given or "C" in given.get("learn", ()):
        with torch.no_grad():
            _warn_if_idle(learner)
    return _run(recipe, learner, batches, steps, options | {"seed": seed})
