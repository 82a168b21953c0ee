"""From images or texts to feature vectors."""

import os
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from widemargin.fewshot import photos
from widemargin.fewshot.classifier import language, modules, pretrained
from widemargin.fewshot.classifier.inputs import VIEWS, Augment, Inputs, with_views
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
# Of the user's own module, whose kind is "module", it holds only a `fingerprint`.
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


def _checked_texts(texts: Sequence[Any]) -> Sequence[str]:
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"This encoder takes texts, but input {number} is {text!r:.60}.")
    return texts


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
        text = next(filter(photos.is_text, examples), None)
        if text is not None and pretrained.takes_only_photos(name):
            raise ValueError(f"The encoder {name!r} takes photos, but {text!r:.60} is not one.")
        kind = "image" if text is None else "text"
    return {"kind": kind, "name": name, "pooling": "own"}


def _probed(description: Description, device: str) -> Description:
    probe = _probe(_encoder(description, device), description["kind"])
    if not np.isfinite(probe).all():
        raise ValueError(
            f"The encoder {description.get('name', '')} lacks weights that its features depend on."
        )
    return description | {"probe": probe}


def describe(encoder: Any, examples: Any, device: str = "cpu") -> Description:
    """What `choose` gives, with its probe; or the fingerprint of a module."""
    if isinstance(encoder, torch.nn.Module):
        return {"kind": "module", "fingerprint": modules.fingerprint(encoder)}
    if not isinstance(encoder, str | os.PathLike):
        raise ValueError(
            f"encoder must be a name, a path or a torch.nn.Module; got {encoder!r:.60}."
        )
    return _probed(choose(os.fspath(encoder), Inputs.of(examples).seen), device)


def describe_for_names(encoder: Any, names: Sequence[str], device: str) -> Description:
    """No example shows the kind of input, so a model that can take photos is meant for them."""
    encoder = os.fspath(encoder)
    is_model = encoder not in ("image", "text") and not Path(encoder).is_file()
    of_photos = is_model and pretrained.takes_photos(encoder)
    return describe(encoder, [_PROBES["image"]] if of_photos else names, device)


def _unchanged(description: Description, device: str) -> Encoder:
    encoder, then = _encoder(description, device), description["probe"]
    now = _probe(encoder, description["kind"])
    allowed = _PROBE_TOLERANCE * np.linalg.norm(then)
    if now.shape != then.shape or not np.linalg.norm(now - then) <= allowed:
        raise ValueError(
            f"The encoder {description.get('name', '')} no longer gives the features that this "
            "classifier was fitted on. Fit it again."
        )
    return encoder


def _run(encoder: Encoder, items: Iterable[Any], count: int | None) -> np.ndarray:
    bar = tqdm(items, "encoding", count, leave=False, disable=None, delay=2)
    prepared, parts = map(encoder.prepare, bar), []
    while batch := list(islice(prepared, _BATCH)):
        parts.append(encoder.run(batch))
    return np.concatenate(parts)


def encode(
    description: Description,
    inputs: Any,
    device: str = "cpu",
    module: Any = None,
    augment: Augment = None,
) -> np.ndarray:
    """The features (count, d) of texts, of paths, Pillow images or arrays, or of a data set.

    With `augment`, each input's row is followed by those of its views.
    """
    inputs = Inputs.of(inputs)
    count = inputs.count and inputs.count * (1 if augment is None else 1 + VIEWS)
    if description["kind"] == "module":
        items: Any = with_views(map(modules.opened, inputs), augment)
        return _run(modules.encoder(module, description["fingerprint"]), items, count)
    if description["kind"] == "text":
        items = _checked_texts(list(with_views(inputs, augment)))
    else:
        for _ in photos.read_photos(inputs.seen):  # name the unreadable before the slow part
            pass
        items = photos.read_photos(inputs)
        if augment is not None:  # it may answer with an array or a tensor
            items = photos.read_photos(with_views(items, augment))
    return _run(_unchanged(description, device), items, count)


def encode_names(description: Description, texts: list[str], device: str) -> np.ndarray | None:
    """Features of texts, in the space of the inputs' features. None if the encoder has no such."""
    if description["kind"] == "text":
        return encode(description, texts, device)
    read = _encoder(description, device).read
    return None if read is None else _run(Encoder(str, read), texts, len(texts))
