"""The user's own `nn.Module` as an encoder. It runs where it is, and is left as it was."""

import os
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import default_collate

from widemargin.fewshot import photos
from widemargin.fewshot.classifier.pretrained import Encoder
from widemargin.fewshot.data.batches import as_tensor
from widemargin.fewshot.learners.evaluation import _evaluating

_SAME_WEIGHTS = 1e-5  # of a tensor's length; devices sum in different orders


def fingerprint(module: nn.Module) -> np.ndarray:
    """The length of each of its tensors, which any training changes."""
    tensors = chain(module.parameters(), module.buffers())
    return np.array([float(each.detach().double().norm()) for each in tensors])


def _shapes(item: Any) -> Any:
    if isinstance(item, Mapping):
        return tuple(map(_shapes, item.values()))
    return getattr(item, "shape", None)


def opened(item: Any) -> Any:
    """The photo that a path names. Anything else is left as it is."""
    is_path = isinstance(item, str | os.PathLike) and not photos.is_text(item)
    return photos.read_photo(item) if is_path else item


def encoder(module: Any, then: np.ndarray) -> Encoder:
    """Tensors, dicts of them and texts go in unchanged; photos as (channels, h, w) in [0, 1]."""
    if not isinstance(module, nn.Module):
        raise ValueError("This classifier needs its module: call `set_params(encoder=module)`.")
    now = fingerprint(module)
    if now.shape != then.shape or not np.allclose(now, then, _SAME_WEIGHTS, 0, equal_nan=True):
        raise ValueError("The encoder's weights have changed since `fit`. Fit it again.")
    first = next((each for each in module.modules() if isinstance(each, nn.Conv2d)), None)
    mode = "L" if first is not None and first.in_channels == 1 else "RGB"
    floats = (each.dtype for each in module.parameters() if each.is_floating_point())
    dtype = next(floats, torch.float32)

    def prepare(item: Any) -> Any:
        if isinstance(item, str):
            return item
        if isinstance(item, Mapping):
            return {name: torch.as_tensor(each) for name, each in item.items()}
        if isinstance(item, Image.Image):
            item = np.asarray(photos.read_photo(item).convert(mode))
        if isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.ndim > 1:
            return as_tensor(photos.as_pixels(item[None].copy()))[0]
        return torch.as_tensor(item.copy() if isinstance(item, np.ndarray) else item)

    def run(batch: list[Any]) -> np.ndarray:
        if len(set(map(_shapes, batch))) > 1:
            return np.concatenate([run([each]) for each in batch])
        with _evaluating(module) as device:

            def placed(tensor: Tensor) -> Tensor:
                return tensor.to(device, dtype if tensor.is_floating_point() else None)

            inputs = default_collate(batch)
            if isinstance(inputs, Mapping):
                features = module(**{name: placed(each) for name, each in inputs.items()})
            elif isinstance(inputs, Tensor):
                features = module(placed(inputs))
            elif callable(encode := getattr(module, "encode", None)):  # a sentence-transformer
                features = torch.as_tensor(encode(batch))
            else:
                features = module(batch)
        if not isinstance(features, Tensor) or features.shape[:1] != (len(batch),):
            got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise ValueError(
                f"The encoder must return a tensor with a row for each of {len(batch)} inputs; "
                f"got {got}. Wrap it in a module that picks out the features."
            )
        if not features.isfinite().all():
            raise ValueError("The encoder's features hold NaN or infinity.")
        return features.reshape(len(batch), -1).float().cpu().numpy()

    return Encoder(prepare, run)
