"""From images or texts to feature vectors."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from widemargin.fewshot import photos
from widemargin.fewshot.classifier import language, pretrained
from widemargin.fewshot.classifier.pretrained import Encoder
from widemargin.fewshot.learners.backbones import BACKBONES
from widemargin.fewshot.learners.evaluation import embed
from widemargin.fewshot.learners.recipes import Trained
from widemargin.fewshot.learners.training import find_device, seeded

PHOTOS = "facebook/dinov2-small"
_BATCH = 16
_PROBES = {
    "image": (np.indices((32, 32, 3)).prod(0) % 251).astype(np.uint8),
    "text": "The widest margin between two classes.",
}
_PROBE_TOLERANCE = 0.02  # of its features' length; devices and library versions differ by less

# Plain data, for the model file: the `kind` of input, the features of a fixed `probe`, and either a
# pretrained model's `name` and `pooling`, or the whole of an extractor that was trained here.
Description = dict[str, Any]


def _encoder(description: Description, device: str) -> Encoder:
    if "name" in description:
        load = (
            pretrained.text_encoder if description["kind"] == "text" else pretrained.photo_encoder
        )
        # A file that names no pooling holds a rule that was fitted to the first token or piece.
        return load(description["name"], find_device(device), description.get("pooling", "first"))
    shape = description["shape"]
    with seeded(0):
        network = BACKBONES[description["backbone"]](shape[2])
    network.load_state_dict({name: torch.tensor(w) for name, w in description["weights"].items()})
    network.to(find_device(device))
    return Encoder(
        lambda image: photos.fitted(image, shape),
        lambda batch: embed(network, np.stack(batch)).cpu().numpy(),
    )


def _probe(encoder: Encoder, kind: str) -> np.ndarray:
    probe: Any = _PROBES[kind]
    return encoder.run([encoder.prepare(photos.read_photo(probe) if kind == "image" else probe)])


def as_list(inputs: Any) -> list[Any]:
    if isinstance(inputs, str | os.PathLike) or not hasattr(inputs, "__iter__"):
        raise ValueError("Pass a list of images or texts, even if there is only one.")
    if hasattr(inputs, "columns"):  # a data frame, which would iterate over its names
        if inputs.shape[1] != 1:
            raise ValueError(f"Pass one column of images or texts; got {inputs.shape[1]}.")
        inputs = np.asarray(inputs)[:, 0]
    if not (inputs := list(inputs)):
        raise ValueError("There are no images or texts.")
    return inputs


def _checked_texts(texts: Sequence[Any]) -> Sequence[str]:
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"This encoder takes texts, but input {number} is {text!r:.60}.")
    return texts


def _is_text(given: Any) -> bool:
    """Whether this is a string that does not name a photo."""
    return isinstance(given, str) and not (
        photos.is_photo(Path(given)) if os.path.isfile(given) else photos.has_photo_ending(given)
    )


def choose(encoder: str, examples: Sequence[Any]) -> Description:
    """`encoder` is "image", "text", a name on the hub, a model's folder or a learner's file.

    The examples decide the language of "text", and which side of a model such as CLIP is used.
    """
    if encoder == "image":
        name, kind = PHOTOS, "image"
    elif encoder == "text":
        vocabulary = pretrained.vocabulary(language.ENGLISH)
        name, kind = language.choose_encoder(_checked_texts(examples), vocabulary), "text"
    elif (path := Path(encoder)).is_file():
        trained = Trained.load(path)
        weights = trained.learner.extractor.state_dict()
        return {
            "kind": "image",
            "backbone": trained.recipe.backbone,
            "shape": tuple(trained.recipe.shape),
            "weights": {name: each.numpy() for name, each in weights.items()},
        }
    else:
        name = str(path.resolve()) if path.is_dir() else encoder
        text = next(filter(_is_text, examples), None)
        if text is not None and pretrained.takes_only_photos(name):
            raise ValueError(f"The encoder {name!r} takes photos, but {text!r:.60} is not one.")
        kind = "image" if text is None else "text"
    return {"kind": kind, "name": name, "pooling": "own"}


def describe(encoder: str, examples: Sequence[Any], device: str = "cpu") -> Description:
    """What `choose` gives, with its probe."""
    description = choose(encoder, examples)
    probe = _probe(_encoder(description, device), description["kind"])
    if not np.isfinite(probe).all():
        raise ValueError(f"The encoder {encoder!r} lacks weights that its features depend on.")
    return description | {"probe": probe}


def encode(description: Description, inputs: Any, device: str = "cpu") -> np.ndarray:
    """The features (count, d) of texts, or of paths, Pillow images or arrays."""
    inputs = as_list(inputs)
    if description["kind"] == "text":
        items: Any = _checked_texts(inputs)
    else:
        for _ in photos.read_photos(inputs):  # name the unreadable before the slow part
            pass
        items = photos.read_photos(inputs)
    encoder, then = _encoder(description, device), description["probe"]
    now = _probe(encoder, description["kind"])
    allowed = _PROBE_TOLERANCE * np.linalg.norm(then)
    if now.shape != then.shape or not np.linalg.norm(now - then) <= allowed:
        raise ValueError(
            f"The encoder {description.get('name', '')} no longer gives the features that this "
            "classifier was fitted on. Fit it again."
        )
    bar = tqdm(items, "encoding", len(inputs), leave=False, disable=None, delay=2)
    prepared, parts = map(encoder.prepare, bar), []
    while batch := list(islice(prepared, _BATCH)):
        parts.append(encoder.run(batch))
    return np.concatenate(parts)
