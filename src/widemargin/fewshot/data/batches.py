"""Examples as tensors, and the augmented batches that learners train on."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from widemargin.fewshot.data.episodes import Dataset

AUGMENTATIONS = ("auto", "drawing", "photo", "none")
Augment = str | Callable[[Tensor], Tensor]
# Of a drawing's pixels, at least this share is paper: in the lightest eighth of its range, or the
# darkest. Omniglot has 0.83. A photo of an object on a plain ground seldom has more than a half.
_LEAST_PAPER = 2 / 3
_LOOKED_AT = 64


def as_tensor(examples: np.ndarray | Tensor, device: torch.device | str = "cpu") -> Tensor:
    """Images become (count, channels, height, width) in [0, 1], channels last in memory.

    Other arrays become float32. A tensor stays as it is, so tokens remain integers.
    """
    if isinstance(examples, Tensor):
        return examples.to(device)
    tensor = torch.tensor(examples, device=device)
    if tensor.dtype == torch.uint8 and tensor.ndim == 4:
        return (tensor / 255).permute(0, 3, 1, 2)
    return tensor.float()


def way_labels(ways: int, each: int, device: torch.device) -> Tensor:
    """The labels of an episode's examples, class after class."""
    return torch.arange(ways * each, device=device) // each


def _uniform(images: Tensor, limit: float, *shape: int) -> Tensor:
    return images.new_empty(len(images), *shape).uniform_(-limit, limit)


def _warp(images: Tensor, linear: Tensor, shift: Tensor) -> Tensor:
    grid = functional.affine_grid(torch.cat([linear, shift], 2), [*images.shape], False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _vary_drawings(images: Tensor, quarter_turns: Tensor) -> Tensor:
    angle = quarter_turns * (math.pi / 2)
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    return _warp(images, turn + _uniform(images, 0.15, 2, 2), _uniform(images, 0.15, 2, 1))


def _vary_photos(images: Tensor) -> Tensor:
    """Shift by up to an eighth, mirror, and jitter brightness, contrast and saturation."""
    mirror = torch.eye(2, device=images.device).repeat(len(images), 1, 1)
    mirror[:, 0, 0] = torch.where(_uniform(images, 1) < 0, -1, 1)
    whole_pixels = _uniform(images, images.shape[-1] / 8, 2, 1).round()
    images = _warp(images, mirror, whole_pixels * 2 / images.shape[-1])
    images = images * (1 + _uniform(images, 0.4, 1, 1, 1))
    for axes in ((1, 2, 3), (1,)):
        images = images.lerp(images.mean(axes, keepdim=True), _uniform(images, 0.4, 1, 1, 1))
    return images.clamp(0, 1)


def _suited(data: Dataset) -> str:
    """The augmentation that "auto" stands for."""
    if not data.has_images:
        return "none"
    if data.examples.shape[3] > 1:
        return "photo"
    with torch.random.fork_rng([]):  # a lazy data set may have random transforms
        torch.default_generator.manual_seed(0)
        images = data.sample(_LOOKED_AT)
    pixels = images.reshape(len(images), -1)
    levels = (pixels - pixels.min(1, keepdims=True)) / np.ptp(pixels, 1, keepdims=True).clip(1)
    paper = np.maximum((levels <= 1 / 8).mean(1), (levels >= 7 / 8).mean(1))
    return "drawing" if paper.mean() >= _LEAST_PAPER else "photo"


class EpisodeBatch(NamedTuple):
    examples: Tensor  # (episodes, ways, shots + queries, ...)
    classes: Tensor  # (episodes, ways), each below `Batches.classes`


class Batches:
    """Draws training episodes, with torch's random state as the only source of chance.

    Parameters
    ----------
    data : Dataset
        Ours or torch's.
    augment : {"auto", "drawing", "photo", "none"} or callable
        "drawing" treats each quarter turn of a class as a new class, and distorts every image a
        little. "photo" shifts, mirrors and recolours. "auto" takes grey images that are mostly
        blank paper for drawings, and other uint8 images for photos. A callable gets each example
        alone, as the tensor that the network would get, and returns another.
    device : str or torch.device
        Where the batches are made.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> images = torch.randint(256, (6, 16, 16, 3), dtype=torch.uint8)
    >>> data = fewshot.Dataset.from_arrays(images, [*"ab"] * 3)
    >>> fewshot.Batches(data).draw(4, ways=2, shots=1, queries=2).examples.shape
    torch.Size([4, 2, 3, 3, 16, 16])
    """

    def __init__(self, data: Any, augment: Augment = "auto", device: torch.device | str = "cpu"):
        if not callable(augment) and augment not in AUGMENTATIONS:
            raise ValueError(
                f"augment must be one of {', '.join(AUGMENTATIONS)}, or a function; "
                f"got {augment!r}."
            )
        data = Dataset.of(data)
        if augment == "auto":
            augment = _suited(data)
        if augment in ("drawing", "photo") and not data.has_images:
            raise ValueError(f"Only uint8 images are augmented as a {augment}; pass a function.")
        self.data, self.augment, self.device = data, augment, device
        self._turns = 4 if augment == "drawing" else 1
        self.classes = len(data.names) * self._turns

    def draw(self, count: int, ways: int, shots: int, queries: int) -> EpisodeBatch:
        seed = int(torch.randint(2**62, ()))
        rows = np.concatenate(self.data.episodes(count, ways, shots, queries, seed), axis=2)
        examples = as_tensor(self.data.examples[rows.ravel()], self.device)
        turns = torch.randint(self._turns, (count, ways), device=self.device)
        with torch.autocast(examples.device.type, enabled=False):
            if self.augment == "drawing":
                examples = _vary_drawings(examples, turns.repeat_interleave(shots + queries))
            elif self.augment == "photo":
                examples = _vary_photos(examples)
            elif callable(self.augment):
                examples = torch.stack([self.augment(each) for each in examples])
        labels = torch.tensor(self.data.labels[rows[..., 0]], device=self.device)
        return EpisodeBatch(examples.unflatten(0, rows.shape), labels * self._turns + turns)
