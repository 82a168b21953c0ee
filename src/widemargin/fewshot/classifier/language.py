"""The sentence-transformer that suits the language of some texts, and class names as texts."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Four times the size, and worse on that one's 50 languages, but trained on 109.
RARE_SCRIPTS = "sentence-transformers/LaBSE"

# A letter of a script without spaces counts as a word. Short Latin words are in every language.
_WORD = re.compile(r"(?=\w)[\u0e00-\u9fff]|[^\W\d_\u0e00-\u9fff]{3,}|[^\W\d_a-z]")
# Bengali and Gurmukhi; Odia to Sinhala; Lao and Tibetan; Ethiopic; Khmer.
_RARE_SCRIPT = re.compile(r"[\u0980-\u0a7f\u0b00-\u0dff\u0e80-\u0fff\u1200-\u139f\u1780-\u17ff]")
# MULTILINGUAL loses a few points on English, and gains tens on other languages.
_FOREIGN_SHARE = 0.1
_JOINT = re.compile(r"_+|(?<=[a-z])(?=[A-Z][a-z])")  # in lost_card and LostCard
_CAPTIONS = {"text": "{}", "image": "a photo of a {}."}


def share_of_texts(texts: Sequence[str], holds: Callable[[str], object]) -> float:
    """The share of the texts in which `holds` is true of most words."""
    words = [_WORD.findall(text.lower()) for text in texts]
    return sum(2 * sum(bool(holds(w)) for w in each) > len(each) for each in words) / len(texts)


def choose_encoder(texts: Sequence[str], vocabulary: set[str]) -> str:
    """The vocabulary of ENGLISH has 95% of the words of English texts, and up to 40% of others."""
    if share_of_texts(texts, _RARE_SCRIPT.match) > 0.5:
        return RARE_SCRIPTS
    foreign = share_of_texts(texts, lambda word: not (word.isascii() and word in vocabulary))
    return MULTILINGUAL if foreign > _FOREIGN_SHARE else ENGLISH


def check_readable(name: str, texts: Sequence[str]) -> None:
    """Refuse more examples in a script that the encoder, chosen for the first ones, cannot read."""
    if name == ENGLISH and share_of_texts(texts, lambda word: not word.isascii()) > 0.5:
        raise ValueError(
            "These texts are not English, but the first examples were, so the encoder knows only "
            "English. Fit again on all the examples, which will choose a multilingual one."
        )


def describe_classes(
    labels: Sequence[Any],
    descriptions: Any,
    names: Sequence[Any],
    encoder: Mapping[str, Any] | None,
) -> list[str] | None:
    """A text for each class: its description, or else its label or its place in `names`, in words.

    None if a class has none of these, or if the encoder is not of photos or texts.
    """
    if encoder is None or encoder["kind"] not in _CAPTIONS:
        return None
    texts, named = [], dict(enumerate(names))
    for label in labels:
        if isinstance(descriptions, Mapping) and label in descriptions:
            texts.append(str(descriptions[label]))
        elif isinstance(name := named.get(label, label), str):
            texts.append(_CAPTIONS[encoder["kind"]].format(_JOINT.sub(" ", name)))
        else:
            return None
    return texts
