"""Pretrained models of photos and texts, from the Hugging Face hub or a folder.

A model's files are data from a stranger: no code that they hold or name is run, and no pickle read.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers import dynamic_module_utils

_WIDEST = 8  # times a photo's short side, which processors scale up: a strip would fill the memory
_NO_CODE: Any = {"trust_remote_code": False}
# A model's settings can also name compiled kernels, which would be fetched from the hub and run.
_WEIGHTS_ONLY = {
    "use_safetensors": True,
    "use_kernels": False,
    "kernel_config": None,
    "attn_implementation": None,
    "experts_implementation": None,
}
_ONE_AT_A_TIME = threading.Lock()  # or two threads could undo their patches out of order


class Encoder(NamedTuple):
    prepare: Callable[[Any], Any]  # one photo or text, to something small
    run: Callable[[list[Any]], np.ndarray]  # a batch of those, to features
    read: Callable[[list[str]], np.ndarray] | None = None  # captions, to features like those


def _refusing(module: Any, function: str, reason: str) -> Any:
    """A context in which a loading function raises ValueError, for this thread only."""
    original, thread = getattr(module, function), threading.current_thread()

    def refuse(*args: Any, **kwargs: Any) -> Any:
        if threading.current_thread() is thread:
            raise ValueError(reason)
        return original(*args, **kwargs)

    return mock.patch.object(module, function, refuse)


@contextmanager
def _loading(name: str, inputs: str = "photos or texts", quiet: bool = False) -> Iterator[None]:
    """With no progress bars, one kind of error, and no way to unpickle or to import a file.

    The libraries' options are not enough. A sentence-transformer's other modules, an adapter and
    the shards that an index names may still be pickles, and a configuration could trust itself.
    """
    logging = transformers.utils.logging
    bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity(logging.ERROR if quiet else verbosity)
    try:
        with (
            _ONE_AT_A_TIME,
            _refusing(torch, "load", "it has pickled weights, and only safetensors are read."),
            _refusing(dynamic_module_utils, "get_class_in_module", "it would run its own code."),
        ):
            yield
    except Exception as error:  # a stranger's files can be wrong in any way
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"{name!r} is not a file, and could not be loaded as an encoder of {inputs} from a "
            f"folder or from the Hugging Face hub: {cause}"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _configuration(name: str) -> Any:
    with _loading(name, quiet=True):
        return transformers.AutoConfig.from_pretrained(name, **_NO_CODE)


def takes_only_photos(name: str) -> bool:
    configuration = _configuration(name)
    return hasattr(configuration, "num_channels") or configuration.model_type == "timm_wrapper"


def takes_photos(name: str) -> bool:
    return takes_only_photos(name) or hasattr(_configuration(name), "vision_config")


@lru_cache(maxsize=1)
def vocabulary(name: str) -> set[str]:
    with _loading(name):
        return set(transformers.AutoTokenizer.from_pretrained(name, **_NO_CODE).get_vocab())


@lru_cache(maxsize=2)
def text_encoder(name: str, device: torch.device, pooling: str) -> Encoder:
    """A sentence-transformer, averaged over the pieces of a text that is too long for it.

    With `pooling="first"`, the rest of such a text is dropped.
    """
    from sentence_transformers import SentenceTransformer

    with _loading(name, "texts"):
        model = SentenceTransformer(
            name, device=str(device), model_kwargs=_WEIGHTS_ONLY, **_NO_CODE
        )

    def prepare(text: str) -> list[str]:
        tokenizer, longest = model.tokenizer, model.max_seq_length
        if pooling == "first" or not longest or longest == math.inf:
            return [text]
        tokens = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        count = math.ceil(len(tokens) / (longest - tokenizer.num_special_tokens_to_add()))
        return [text] if count < 2 else [*map(tokenizer.decode, np.array_split(tokens, count))]

    def run(batch: list[list[str]]) -> np.ndarray:
        # Marked as text, or a model that also takes photos would open any that a text names.
        features = np.asarray(model.encode([{"text": each} for text in batch for each in text]))
        ends = np.cumsum([len(text) for text in batch])
        return np.stack([pieces.mean(0) for pieces in np.split(features, ends[:-1])])

    return Encoder(prepare, run)


def _pooler(network: Any, missing: set[str]) -> Callable[..., Tensor]:
    """The function from a processor's outputs to what the model's own classifier would read."""
    parameters = dict(network.named_parameters())
    for name in missing & parameters.keys():  # if the features need one, the probe will show it
        parameters[name].data.fill_(math.nan)
    # ViT's pooler is a layer that its classifier skips, so it is seldom trained.
    untrained = hasattr(getattr(network, "pooler", None), "dense") or any(
        "pooler" in name for name in missing
    )
    class_token = any(name.endswith(("cls_token", "class_embedding")) for name in parameters)
    class_token &= not getattr(network.config, "use_mean_pooling", False)
    forward = getattr(network, "get_image_features", network)  # CLIP and its kin have two towers

    def pool(**inputs: Tensor) -> Tensor:
        outputs = forward(**inputs, return_dict=True)
        if not untrained and outputs.get("pooler_output") is not None:
            return outputs.pooler_output.flatten(1)
        return _reduce(outputs.last_hidden_state, class_token)

    return pool


def _reduce(states: Tensor, class_token: bool) -> Tensor:
    """The mean of maps (count, d, h, w); the first or the mean of tokens (count, tokens, d)."""
    if states.ndim == 4:
        return states.mean((2, 3))
    return states[:, 0] if class_token else states.mean(1)


@lru_cache(maxsize=2)
def photo_encoder(name: str, device: torch.device, pooling: str) -> Encoder:
    """A vision model's own pooled features or, with `pooling="first"`, its first token."""
    with _loading(name, "photos", quiet=True):  # missing weights are judged by `_pooler`
        processor = transformers.AutoImageProcessor.from_pretrained(name, **_NO_CODE)
        network, report = transformers.AutoModel.from_pretrained(
            name, output_loading_info=True, **_WEIGHTS_ONLY, **_NO_CODE
        )
    network.to(device).eval()
    if hasattr(network.config, "mask_ratio"):  # MAE hides random patches even in evaluation
        network.config.mask_ratio = 0.0

    def first_token(pixel_values: Tensor, **_: Tensor) -> Tensor:
        return _reduce(network(pixel_values).last_hidden_state, class_token=True)

    pool = first_token if pooling == "first" else _pooler(network, set(report["missing_keys"]))

    def prepare(image: Any) -> Any:
        x, y = (max(0, side - _WIDEST * min(image.size)) // 2 for side in image.size)
        image = image.crop((x, y, image.width - x, image.height - y))
        return processor(image, return_tensors="pt").to(device=device, dtype=network.dtype)

    @torch.inference_mode()
    def run(batch: list[Any]) -> np.ndarray:
        if len({each["pixel_values"].shape for each in batch}) > 1:  # a processor that never crops
            return np.concatenate([run([each]) for each in batch])
        inputs = {key: torch.cat([each[key] for each in batch]) for key in batch[0]}
        return pool(**inputs).float().cpu().numpy()

    @cache
    def tokenizer() -> Any:
        with _loading(name, "class names (`names=False` does without them)", quiet=True):
            return transformers.AutoTokenizer.from_pretrained(name, **_NO_CODE)

    @torch.inference_mode()
    def read(captions: list[str]) -> np.ndarray:
        # SigLIP reads its last position, so it must be padded as it was in training.
        length = network.config.text_config.max_position_embeddings
        tokens = tokenizer()(
            captions, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        outputs = network.get_text_features(**tokens.to(device), return_dict=True)
        return outputs.pooler_output.float().cpu().numpy()

    reads = pooling != "first" and hasattr(network, "get_text_features")
    return Encoder(prepare, run, read if reads else None)
