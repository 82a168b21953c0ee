"""From images or texts to feature vectors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from widemargin.fewshot import photos
from widemargin.fewshot.learners.backbones import BACKBONES
from widemargin.fewshot.learners.evaluation import embed
from widemargin.fewshot.learners.recipes import Trained
from widemargin.fewshot.learners.training import find_device, seeded

DEFAULTS = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
_BATCH = 16
_WIDEST = 8  # times the short side
_PROBES = {
    "image": (np.indices((32, 32, 3)).prod(0) % 251).astype(np.uint8),
    "text": "The widest margin between two classes.",
}

# Plain data, for the model file: the kind of input, the features of a fixed probe, and either a
# pretrained model's `name` or the whole of an extractor that was trained here.
Description = dict[str, Any]


class _Encoder(NamedTuple):
    kind: str
    prepare: Callable[[Any], Any]  # one photo or text, to something small
    run: Callable[[list[Any]], np.ndarray]


@contextmanager
def _loading(name: str) -> Iterator[None]:
    from transformers.utils import logging

    bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        raise ValueError(
            f"The encoder {name!r} is not a file, and could not be loaded from a folder or from "
            f"the Hugging Face hub: {str(error).strip().splitlines()[0]}"
        ) from error
    finally:
        if bars:
            logging.enable_progress_bar()


@lru_cache(maxsize=2)
def _pretrained(name: str, device: torch.device) -> _Encoder:
    """Weights come from safetensors only, and no code of the model's own is run."""
    import transformers

    safely: Any = {"trust_remote_code": False}
    with _loading(name):
        if not hasattr(transformers.AutoConfig.from_pretrained(name, **safely), "num_channels"):
            from sentence_transformers import SentenceTransformer

            texts = SentenceTransformer(
                name, device=str(device), model_kwargs={"use_safetensors": True}, **safely
            )
            return _Encoder("text", str, lambda batch: np.asarray(texts.encode(batch)))
        processor = transformers.AutoImageProcessor.from_pretrained(name, **safely)
        network = transformers.AutoModel.from_pretrained(name, use_safetensors=True, **safely)
    network.to(device).eval()

    @torch.inference_mode()
    def run(batch: list[Any]) -> np.ndarray:
        states = network(torch.cat(batch).to(device, network.dtype)).last_hidden_state
        # A transformer's class token, or a convolutional network's mean over positions.
        return (states[:, 0] if states.ndim == 3 else states.mean((2, 3))).float().cpu().numpy()

    def prepare(image: Any) -> torch.Tensor:
        # The processor scales the short side up, so a thin strip would fill the memory.
        x, y = (max(0, side - _WIDEST * min(image.size)) // 2 for side in image.size)
        image = image.crop((x, y, image.width - x, image.height - y))
        return processor(image, return_tensors="pt")["pixel_values"]

    return _Encoder("image", prepare, run)


def _model(description: Description, device: str) -> _Encoder:
    if "name" in description:
        return _pretrained(description["name"], find_device(device))
    shape = description["shape"]
    with seeded(0):
        network = BACKBONES[description["backbone"]](shape[2])
    network.load_state_dict({name: torch.tensor(w) for name, w in description["weights"].items()})
    network.to(find_device(device))
    return _Encoder(
        "image",
        lambda image: photos.fitted(image, shape),
        lambda batch: embed(network, np.stack(batch)).cpu().numpy(),
    )


def _probe(model: _Encoder) -> np.ndarray:
    probe: Any = _PROBES[model.kind]
    return model.run([model.prepare(photos.read_photo(probe) if model.kind == "image" else probe)])


def describe(encoder: str, device: str = "cpu") -> Description:
    """`encoder` is "image", "text", a name on the hub, a model's folder or a learner's file."""
    description: Description
    if encoder in DEFAULTS:
        description = {"name": DEFAULTS[encoder]}
    elif (path := Path(encoder)).is_file():
        trained = Trained.load(path)
        weights = trained.learner.extractor.state_dict()
        description = {
            "backbone": trained.recipe.backbone,
            "shape": tuple(trained.recipe.shape),
            "weights": {name: each.numpy() for name, each in weights.items()},
        }
    else:
        description = {"name": str(path.resolve()) if path.is_dir() else encoder}
    model = _model(description, device)
    return description | {"kind": model.kind, "probe": _probe(model)}


def _checked_texts(texts: Sequence[Any]) -> Sequence[str]:
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"This encoder takes texts, but input {number} is {text!r:.60}.")
    return texts


def encode(description: Description, inputs: Any, device: str = "cpu") -> np.ndarray:
    """The features (count, d) of texts, or of paths, Pillow images or arrays."""
    if isinstance(inputs, str | PathLike) or not hasattr(inputs, "__iter__"):
        raise ValueError("Pass a list of images or texts, even if there is only one.")
    if hasattr(inputs, "columns"):  # a data frame, which would iterate over its names
        if inputs.shape[1] != 1:
            raise ValueError(f"Pass one column of images or texts; got {inputs.shape[1]}.")
        inputs = np.asarray(inputs)[:, 0]
    if not (inputs := list(inputs)):
        raise ValueError("There are no images or texts.")
    if description["kind"] == "text":
        items: Any = _checked_texts(inputs)
    else:
        for _ in photos.read_photos(inputs):  # name the unreadable before the slow part
            pass
        items = photos.read_photos(inputs)
    model, then = _model(description, device), description["probe"]
    now = _probe(model)
    if now.shape != then.shape or np.linalg.norm(now - then) > 0.02 * np.linalg.norm(then):
        raise ValueError(
            f"The encoder {description.get('name', '')} no longer gives the features that this "
            "classifier was fitted on. Fit it again."
        )
    bar = tqdm(items, "encoding", len(inputs), leave=False, disable=None, delay=2)
    prepared, parts = map(model.prepare, bar), []
    while batch := list(islice(prepared, _BATCH)):
        parts.append(model.run(batch))
    return np.concatenate(parts)
