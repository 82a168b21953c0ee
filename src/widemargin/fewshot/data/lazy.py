"""A torch `Dataset` of (input, label) pairs, read only when its examples are asked for."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from widemargin.fewshot import photos


def _pair(source: Any, row: int) -> tuple[Any, Any]:
    item = source[row]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise ValueError(f"Item {row} must be a pair (input, label); got {type(item).__name__}.")
    return item[0], item[1]


def read_labels(source: Any) -> Any:
    """The `targets` that torchvision's data sets keep, or else the labels of one pass."""
    if hasattr(source, "targets") and getattr(source, "target_transform", None) is None:
        return source.targets
    return [np.asarray(_pair(source, row)[1]) for row in range(len(source))]


def _example(item: Any) -> np.ndarray | Tensor:
    """A uint8 image as an array (height, width, channels), and anything else as a tensor."""
    if isinstance(item, Image.Image):
        photo = photos.read_photo(item)
        grey = Image.getmodebase(item.mode) == "L" and item.mode != "P"
        return np.atleast_3d(photo.convert("L") if grey else photo)
    if not isinstance(item, Tensor | np.ndarray):
        raise ValueError(
            f"An input must be a tensor, an array or a Pillow image; got {type(item).__name__}."
        )
    tensor = item if isinstance(item, Tensor) else torch.tensor(np.ascontiguousarray(item))
    if tensor.dtype == torch.uint8 and tensor.ndim == 3:
        return photos.as_pixels(tensor.numpy(force=True)[None])[0]
    return tensor.float() if tensor is not item and tensor.is_floating_point() else tensor


class LazyExamples:
    """The inputs of some `rows` of a source. Indexing reads them, and stacks them as one batch."""

    def __init__(self, source: Any, rows: np.ndarray) -> None:
        if not len(rows):
            raise ValueError("The data set is empty.")
        self.source, self.rows = source, rows
        with torch.random.fork_rng([]):  # the source may have random transforms
            first = _example(_pair(source, int(rows[0]))[0])
        self.shape, self.dtype = (len(rows), *first.shape), first.dtype
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | np.ndarray) -> Any:
        examples: list[Any] = []
        for row in self.rows[index].tolist():
            example = _example(_pair(self.source, row)[0])
            if (example.shape, example.dtype) != (self.shape[1:], self.dtype):
                raise ValueError(
                    f"Item {row} is {example.dtype} of shape {tuple(example.shape)}, but item "
                    f"{self.rows[0]} is {self.dtype} of shape {self.shape[1:]}. Give the data set "
                    "a transform that makes them alike."
                )
            examples.append(example)
        return torch.stack(examples) if isinstance(examples[0], Tensor) else np.stack(examples)

    def subset(self, kept: np.ndarray) -> "LazyExamples":
        return LazyExamples(self.source, self.rows[kept])
