"""A scikit-learn classifier for a handful of examples of each class."""

import os
from itertools import product
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from widemargin.extras import require
from widemargin.fewshot.classifier import language, selection
from widemargin.fewshot.classifier.copies import merge_copies
from widemargin.fewshot.classifier.rules import (
    EMBEDDING_WIDTH,
    HEADS,
    MOST_SVM_ENTRIES,
    NORMALISATIONS,
    LinearRule,
    fit_rule,
)
from widemargin.runtime.blas import serial_blas
from widemargin.svm import parameters
from widemargin.svm.inputs import check_groups

MOST_EXAMPLES = 10_000
_TRIED_SVM_ENTRIES = 2**20  # past this, trying the SVM would take longer than all the rest
_PARAMETERS = {
    "normalisation": parameters.one_of("auto", *NORMALISATIONS),
    "head": parameters.one_of("auto", *HEADS),
    "reject": parameters.number("a number between 0 and 1", lambda value: 0 < value < 1),
}


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """A linear rule on features, chosen and calibrated by holding out the few examples in turn.

    Parameters
    ----------
    encoder : str or None, default=None
        None takes feature vectors, and needs no torch. "image" takes paths, Pillow images or
        arrays, through DINOv2; "text" takes strings, through a sentence-transformer for their
        language. Also any such model's name on the Hugging Face hub or its folder, or the file
        of a trained learner.
    normalisation : {"auto", "unit", "centred", "standard", "none"}, default="auto"
        Unit length; unit length about the mean; unit variance in each feature; or nothing.
    head : {"auto", "ridge", "proto", "svm"}, default="auto"
    unknown : label or None, default=None
        What `predict` answers for an input that is far from every class. None always picks one.
    reject : float, default=0.05
        About what share of inputs of the known classes may be called unknown.
    device : str, default="cpu"
        Where the encoder runs.

    Attributes
    ----------
    classes_, normalisation_, head_
    accuracy_ : float
        On the held-out examples; NaN if every class has only one.
    n_held_out_ : int
        How many examples that estimate rests on.
    n_copies_ : int
        How many examples were copies or near copies of another. Each group counts as one example.
    temperature_, threshold_ : float
        What scores are divided by before the softmax, and where unknown begins.
    features_, labels_, groups_ : ndarray
        The encoded examples, their labels and any groups, kept so that classes can be added.
    """

    encoder_: Any  # an `encoders.Description`, or None for feature vectors
    columns_: tuple[Any, Any]  # of the texts and the labels, if `fewshot fit` read a table

    def __init__(
        self,
        encoder: str | None = None,
        *,
        normalisation: str = "auto",
        head: str = "auto",
        unknown: Any = None,
        reject: float = 0.05,
        device: str = "cpu",
    ) -> None:
        self.encoder = encoder
        self.normalisation = normalisation
        self.head = head
        self.unknown = unknown
        self.reject = reject
        self.device = device

    def _candidates(self, labels: np.ndarray) -> tuple[list[str], list[str]]:
        """The normalisations and heads to try. Raises for whatever can be refused unencoded."""
        parameters.check_values(type(self).__name__, self.get_params(), _PARAMETERS)
        if len(labels) > MOST_EXAMPLES:
            raise ValueError(
                f"FewShotClassifier takes up to {MOST_EXAMPLES:,} examples; got {len(labels):,}. "
                "With so many, use SVC or LinearSVC."
            )
        if len(classes := np.unique(labels).tolist()) < 2:
            raise ValueError(f"At least two classes are needed; got {len(classes)} class.")
        if self.unknown in classes:
            raise ValueError(f"{self.unknown!r} is a class, so it cannot also stand for unknown.")
        entries = len(classes) * len(labels) ** 2
        if self.head == "svm" and entries > MOST_SVM_ENTRIES:
            raise ValueError(
                f"head='svm' takes classes x examples^2 up to {MOST_SVM_ENTRIES:,}; "
                f"got {entries:,}."
            )
        heads = [head for head in HEADS if head != "svm" or entries <= _TRIED_SVM_ENTRIES]
        return (
            [*NORMALISATIONS] if self.normalisation == "auto" else [self.normalisation],
            heads if self.head == "auto" else [self.head],
        )

    def _learn(self, features: np.ndarray, labels: np.ndarray, groups: np.ndarray | None) -> Self:
        normalisations, heads = self._candidates(labels)
        if features.shape[1] < EMBEDDING_WIDTH:
            normalisations.reverse()
        candidates = list(product(normalisations, heads))
        classes, codes = np.unique(labels, return_inverse=True)
        X = features.astype(np.float64)
        # Folds follow the examples' values, so the order in which they came does not matter.
        order = np.lexsort([X @ np.sin(np.arange(1, X.shape[1] + 1)), codes])
        related = np.arange(len(X)) if groups is None else groups[order]
        origin = "given" if self.encoder_ is None else "encoded"
        with serial_blas():
            X, codes, related = merge_copies(X[order], codes[order], related, origin)
            folds = selection.deal(codes, related)
            result = selection.choose(X, codes, folds, candidates) if sum(folds >= 0) > 1 else None
            normalisation, head = candidates[0] if result is None else result[:2]
            rule = fit_rule(X, codes, normalisation, head)
        if result is None:
            inverse_temperature, self.threshold_ = selection.one_shot_priors(
                rule, X, codes, self.reject
            )
            self.accuracy_, self.n_held_out_ = float("nan"), 0
        else:
            inverse_temperature = result.inverse_temperature
            self.threshold_ = selection.threshold(result, codes, self.reject)
            self.accuracy_, self.n_held_out_ = float(result.right.mean()), len(result.right)
        self.features_, self.labels_, self.groups_, self.classes_ = (
            features,
            labels,
            groups,
            classes,
        )
        self.normalisation_, self.head_, self.n_copies_ = normalisation, head, len(labels) - len(X)
        self.rule_, self.temperature_ = rule._asdict(), 1 / inverse_temperature
        return self

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from feature vectors or, with an encoder, from a list of images or texts.

        Examples with the same value in `groups`, such as one patient's, are held out together.
        """
        description = None
        if self.encoder is None:
            X, y = validate_data(self, X, y, dtype=[np.float64, np.float32], copy=True)
        y = column_or_1d(y).copy()
        # Repeated, since scikit-learn takes many classes among few examples for a mistake.
        check_classification_targets(y.repeat(2))
        self._candidates(y)
        groups = check_groups(groups, len(y))
        if self.encoder is not None:
            if len(X := _encoders().as_list(X)) != len(y):
                raise ValueError(f"There are {len(X)} images or texts, but {len(y)} labels.")
            description = _encoders().describe(os.fspath(self.encoder), X, self.device)
            X = _encoders().encode(description, X, self.device)
        self.encoder_ = description
        return self._learn(X, y, groups)

    def add_class(self, X: Any, label: Any) -> Self:
        """Learn these examples as `label`, new or known. Only they are encoded."""
        check_is_fitted(self)
        unique_labels(self.classes_[:1], [label])  # refuses a name among numbers, and the reverse
        features = self.encode(X := X if self.encoder_ is None else _encoders().as_list(X))
        if self.encoder == "text":
            language.check_readable(self.encoder_["name"], X)
        labels = np.concatenate([self.labels_, [label] * len(features)])
        if (groups := getattr(self, "groups_", None)) is not None:  # each new example is a group
            groups = np.append(groups, groups.max() + 1 + np.arange(len(features)))
        return self._learn(np.concatenate([self.features_, features]), labels, groups)

    def encode(self, X: Any) -> np.ndarray:
        """The feature vectors of these inputs."""
        check_is_fitted(self)
        if self.encoder_ is None:
            return validate_data(self, X, reset=False, dtype=[np.float64, np.float32])
        return _encoders().encode(self.encoder_, X, self.device)

    def classify(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """What `predict` and `predict_proba` give, for one pass through the encoder."""
        features = self.encode(X)
        rule = LinearRule(**self.rule_)
        scores = rule.scores(features)
        answers = self.classes_[scores.argmax(1)]
        if self.unknown is not None:
            kinds = {answers.dtype.kind, np.asarray(self.unknown).dtype.kind}
            if not (kinds == {"U"} or kinds <= set("iuf")):
                answers = answers.astype(object)  # or numbers would turn into strings
            answers = np.where(rule.novelty(features) > self.threshold_, self.unknown, answers)
        return answers, special.softmax(scores / self.temperature_, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        return self.classify(X)[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, given that the input is one of them."""
        return self.classify(X)[1]


def _encoders() -> Any:
    require("fewshot")
    from widemargin.fewshot.classifier import encoders

    return encoders
