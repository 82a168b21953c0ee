"""What a fitted `FewShotClassifier` does with an input: encode it, and apply the rule."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from widemargin.extras import require
from widemargin.fewshot.classifier import inputs
from widemargin.fewshot.classifier.inputs import Augment
from widemargin.fewshot.classifier.rules import LinearRule

FLOATS = [np.float64, np.float32]


class Assessment(NamedTuple):
    """All that the classifier says of each input."""

    labels: np.ndarray  # as from `predict`
    probabilities: np.ndarray  # as from `predict_proba`
    guesses: np.ndarray  # the likeliest class, even of an unknown input
    distances: np.ndarray  # from the known classes; unknown begins at 1


class Predictor(ClassifierMixin, BaseEstimator):
    encoder_: Any  # an `encoders.Description`, or None for feature vectors

    def _encode(self, encoder: Any, X: Any, augment: Augment = None) -> np.ndarray:
        if encoder is not None:
            return load_encoders().encode(encoder, X, self.device, self.encoder, augment)
        X = validate_data(self, inputs.as_rows(X)[0], reset=False, dtype=FLOATS)
        return X if augment is None else check_array(np.stack([*inputs.with_views(X, augment)]))

    def _encode_views(self, encoder: Any, X: Any, augment: Augment) -> tuple[np.ndarray, Any]:
        """The features of examples, and of their views if there are any."""
        if augment is None:
            return self._encode(encoder, X), None
        if not callable(augment):
            raise ValueError(f"augment must be a function of one input; got {augment!r:.60}.")
        found = self._encode(encoder, X, augment)
        found = found.reshape(-1, 1 + inputs.VIEWS, found.shape[1])
        return found[:, 0].copy(), found[:, 1:].copy()

    def encode(self, X: Any) -> np.ndarray:
        """The feature vectors of these inputs."""
        check_is_fitted(self)
        return self._encode(self.encoder_, X)

    def assess(self, X: Any) -> Assessment:
        """All that the classifier says of each input, for one pass through the encoder.

        Returns
        -------
        labels, probabilities : ndarray
            As from `predict` and `predict_proba`.
        guesses : ndarray
            The likeliest class, even of an input that is unknown.
        distances : ndarray
            From the known classes, on a scale where unknown begins at 1.
        """
        features = self.encode(X)
        rule = LinearRule(**self.rule_)
        scores, novelty = rule.scores(features), rule.novelty(features)
        answers = guesses = self.classes_[scores.argmax(1)]
        if self.unknown is not None:
            kinds = {answers.dtype.kind, np.asarray(self.unknown).dtype.kind}
            if not (kinds == {"U"} or kinds <= set("iuf")):
                answers = answers.astype(object)  # or numbers would turn into strings
            answers = np.where(novelty > self.threshold_, self.unknown, answers)
        distances = np.sqrt(novelty) / np.sqrt(np.maximum(self.threshold_, np.finfo(float).tiny))
        return Assessment(
            answers, special.softmax(scores / self.temperature_, axis=1), guesses, distances
        )

    def classify(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """What `predict` and `predict_proba` give, for one pass through the encoder."""
        return self.assess(X)[:2]

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each input, or `unknown` if it is far from all."""
        return self.classify(X)[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, given that the input is one of them."""
        return self.classify(X)[1]


def load_encoders() -> Any:
    """The module, which needs torch."""
    require("fewshot")
    from widemargin.fewshot.classifier import encoders

    return encoders
