"""A scikit-learn classifier for a handful of examples of each class."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from widemargin.fewshot.classifier import inputs, language, selection
from widemargin.fewshot.classifier.copies import merge_copies
from widemargin.fewshot.classifier.heads import HEADS
from widemargin.fewshot.classifier.inputs import Augment
from widemargin.fewshot.classifier.prediction import FLOATS, Predictor, load_encoders
from widemargin.fewshot.classifier.rules import (
    EMBEDDING_WIDTH,
    NORMALISATIONS,
    Hints,
    Recipe,
    fit_rule,
    name_weight,
    nearest_name,
)
from widemargin.runtime.blas import serial_blas
from widemargin.svm import parameters
from widemargin.svm.inputs import check_groups

MOST_EXAMPLES = 10_000
_REGULARISATIONS = (1.0, 5.0, 0.2)
_TEMPERATURES = {"image": 0.01, "text": 0.05}  # of cosines, as such encoders are usually trained
_PARAMETERS = {
    "normalisation": parameters.one_of("auto", *NORMALISATIONS),
    "head": parameters.one_of("auto", *HEADS),
    "regularisation": parameters.either(parameters.one_of("auto"), parameters.POSITIVE),
    "names": ("True, False or a dict", lambda value: isinstance(value, bool | Mapping)),
    "reject": parameters.number("a number between 0 and 1", lambda value: 0 < value < 1),
}


class FewShotClassifier(Predictor):
    """A linear rule on features, chosen and calibrated by holding out the few examples in turn.

    Parameters
    ----------
    encoder : str, torch.nn.Module or None, default=None
        None takes feature vectors, and needs no torch. "image" takes paths, Pillow images or
        arrays, through DINOv2; "text" takes strings, through a sentence-transformer for their
        language. Also any such model's name on the Hugging Face hub or its folder, the file
        of a trained learner, or a module that turns a batch of inputs into features.
    normalisation : {"auto", "unit", "centred", "standard", "none"}, default="auto"
        Unit length; unit length about the mean; unit variance in each feature; or nothing.
    head : {"auto", "blend", "svm", "logistic", "lda", "ridge", "proto"}, default="auto"
        "auto" is "blend", the sum of the next three: Crammer and Singer's SVM, logistic regression,
        and discriminant analysis with a shrunk covariance. "proto" is the nearest mean.
    regularisation : "auto" or float, default="auto"
        Divides C, and multiplies LDA's shrinkage and the ridge. 1 is usual.
    names : bool or dict, default=True
        Whether an encoder that reads texts learns from the classes' names too. A dict gives
        a description for any label, to be read in place of its name.
    unknown : label or None, default=None
        What `predict` answers for an input that is far from every class. None always picks one.
    reject : float, default=0.05
        About what share of inputs of the known classes may be called unknown.
    device : str, default="cpu"
        Where the encoder runs.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted, in the order of the columns of `predict_proba`.
    normalisation_, head_, regularisation_ : str, str, float
        What was chosen.
    accuracy_ : float
        Expected on new inputs, from the held-out examples; NaN if every class has only one.
    n_held_out_, n_right_ : int
        How many examples were held out, and how many of those were classified rightly.
    name_weight_ : float
        What each class's name counted for, from 0 to 1 example.
    n_unlabelled_ : int
        How many unlabelled inputs were learned from: 0 if they clearly did harm.
    n_copies_ : int
        How many examples were copies or near copies of another. Each group counts as one example.
    temperature_, threshold_ : float
        What scores are divided by before the softmax, and where unknown begins.
    features_, labels_, groups_ : ndarray
        The encoded examples, their labels and any groups, kept so that classes can be added.

    Examples
    --------
    >>> from widemargin.fewshot import FewShotClassifier
    >>> X = [[0, 0], [1, 0], [0, 1], [5, 5], [6, 5], [5, 6]]
    >>> model = FewShotClassifier(unknown="other").fit(X, ["low"] * 3 + ["high"] * 3)
    >>> model.predict([[0.5, 0.5], [5.5, 5], [40, 40]]).tolist()
    ['low', 'high', 'other']
    """

    given_names_: list[str]  # a data set's `classes`, which name its numbered labels
    columns_: tuple[Any, Any]  # of the texts and the labels, if `fewshot fit` read a table

    def __init__(
        self,
        encoder: Any = None,
        *,
        normalisation: str = "auto",
        head: str = "auto",
        regularisation: float | str = "auto",
        names: bool | dict[Any, str] = True,
        unknown: Any = None,
        reject: float = 0.05,
        device: str = "cpu",
    ) -> None:
        self.encoder = encoder
        self.normalisation = normalisation
        self.head = head
        self.regularisation = regularisation
        self.names = names
        self.unknown = unknown
        self.reject = reject
        self.device = device

    def _check_parameters(self, count: int) -> None:
        parameters.check_values(type(self).__name__, self.get_params(deep=False), _PARAMETERS)
        if count > MOST_EXAMPLES:
            raise ValueError(
                f"FewShotClassifier takes up to {MOST_EXAMPLES:,} examples; got {count:,}. "
                "With so many, use SVC or LinearSVC."
            )

    def _checked_labels(self, y: Any) -> np.ndarray:
        y = column_or_1d(y).copy()
        # Repeated, since scikit-learn takes many classes among few examples for a mistake.
        check_classification_targets(y.repeat(2))
        self._check_parameters(len(y))
        if len(classes := np.unique(y).tolist()) < 2:
            raise ValueError(f"At least two classes are needed; got {len(classes)} class.")
        if self.unknown in classes:
            raise ValueError(f"{self.unknown!r} is a class, so it cannot also stand for unknown.")
        return y

    def _candidates(self, width: int) -> tuple[list[str], str, list[float]]:
        """The normalisations to try, the head, and its regularisations. Defaults lead."""
        normalisations = [*NORMALISATIONS][:: -1 if width < EMBEDDING_WIDTH else 1]
        if width < EMBEDDING_WIDTH and self.unknown is not None:
            normalisations = ["none", "standard"]  # unit length would hide a far-out measurement
        auto = self.regularisation == "auto"
        strengths = [*_REGULARISATIONS] if auto else [float(self.regularisation)]
        return (
            normalisations if self.normalisation == "auto" else [self.normalisation],
            "blend" if self.head == "auto" else self.head,
            strengths[:1] if self.head == "proto" else strengths,  # it has no use for one
        )

    def _encode_names(self, encoder: Any, classes: np.ndarray, given: Any = ()) -> Any:
        """The features of the classes' names, or None. `given` are a data set's names, by label."""
        if self.names is False:
            return None
        described = self.names if isinstance(self.names, Mapping) else {}
        texts = language.describe_classes(classes.tolist(), described, given, encoder)
        features = texts and load_encoders().encode_names(encoder, texts, self.device)
        if features is None and described:
            raise ValueError(
                "`names` needs an encoder that reads texts, such as 'text' or SigLIP, and a "
                "description for every label that is not a string."
            )
        return features

    def _learn(
        self, features: np.ndarray, labels: np.ndarray, groups: Any, hints: Hints, encoder: Any
    ) -> Self:
        normalisations, head, strengths = self._candidates(features.shape[1])
        classes, codes = np.unique(labels, return_inverse=True)
        X = features.astype(np.float64)
        # Folds follow the examples' values, so the order in which they came does not matter.
        order = np.lexsort([X @ np.sin(np.arange(1, X.shape[1] + 1)), codes])
        related = np.arange(len(X)) if groups is None else groups[order]
        origin = "given" if encoder is None else "encoded"
        hints = hints._replace(captions=encoder is not None and encoder["kind"] == "image")
        with serial_blas():
            X, firsts, related = merge_copies(X[order], codes[order], related, origin)
            codes, used = codes[order[firsts]], hints.of(order[firsts])
            folds, result = selection.deal(codes, related), None
            if sum(folds >= 0) > 1:
                result = selection.choose(X, codes, folds, normalisations, head, strengths, used)
            default = Recipe(normalisations[0], head, strengths[0])
            recipe, used = result[:2] if result else (default, used)
            rule = fit_rule(X, codes, recipe, used)
        self.name_weight_ = name_weight(rule, hints.names)
        if result is None:
            rule = rule._replace(doubt=0.0)  # no held-out score shows what a low one is
            inverse_temperature, self.threshold_ = selection.one_shot_priors(
                rule, X, codes, self.reject
            )
            self.accuracy_, self.n_held_out_, self.n_right_ = float("nan"), 0, 0
        else:
            inverse_temperature = result.inverse_temperature
            self.threshold_ = selection.threshold(result, codes, self.reject)
            self.accuracy_ = selection.expected_accuracy(result, folds, codes, self.name_weight_)
            self.n_held_out_, self.n_right_ = len(result.right), int(result.right.sum())
        self.features_, self.labels_, self.groups_ = features, labels, groups
        self.encoder_, self.classes_ = encoder, classes
        self.unlabelled_, self.views_ = hints.unlabelled, hints.views
        self.normalisation_, self.head_, self.regularisation_ = recipe
        self.n_copies_ = len(labels) - len(X)
        self.n_unlabelled_ = 0 if used.unlabelled is None else len(used.unlabelled)
        self.rule_, self.temperature_ = rule._asdict(), 1 / inverse_temperature
        return self

    def _encode_examples(self, X: inputs.Inputs, y: Any, augment: Augment) -> tuple[Any, ...]:
        """The encoder's description, features, views and labels. Faults are found early."""

        def checked(y: Any, count: int | None) -> np.ndarray:
            if len(y := self._checked_labels(y)) != count and count is not None:
                raise ValueError(f"There are {count} images or texts, but {len(y)} labels.")
            return y

        self._check_parameters(X.count or 0)
        if y is not None:
            checked(y, X.count)
        elif not X.labels:
            raise ValueError("Pass the labels as y, or a Dataset of (input, label) pairs.")
        encoder = load_encoders().describe(self.encoder, X, self.device)
        features, views = self._encode_views(encoder, X, augment)
        return encoder, features, views, checked(X.labels if y is None else y, len(features))

    def fit(self, X: Any, y: Any = None, groups: Any = None, *, augment: Augment = None) -> Self:
        """Learn from feature vectors or, with an encoder, from a list of images or texts.

        Parameters
        ----------
        X : array, list or torch.utils.data.Dataset
            The examples. A data set is read once, an item at a time.
        y : array, optional
            Their labels. Without it, a data set's items must be (input, label).
        groups : array, optional
            Examples with the same value, such as one patient's, are held out together.
        augment : callable, optional
            Changes one input at random. Four such views of each example are learned too.
        """
        encoder, given = None, getattr(X, "classes", ()) if inputs.is_dataset(X) else ()
        if self.encoder is None:
            X, found = inputs.as_rows(X)
            rows, y = validate_data(self, X, found if y is None else y, dtype=FLOATS, copy=True)
            y = self._checked_labels(y)
            X, views = (rows, None) if augment is None else self._encode_views(None, X, augment)
        else:
            encoder, X, views, y = self._encode_examples(inputs.Inputs(X), y, augment)
        groups = check_groups(groups, len(y))
        hints = Hints(self._encode_names(encoder, np.unique(y), given), views=views)
        self._learn(X, y, groups, hints, encoder).given_names_ = [str(name) for name in given]
        return self

    def fit_names(self, classes: Any) -> Self:
        """Learn from no examples, but the names of these classes alone.

        A model of both photos and texts, such as SigLIP, then classifies photos.
        """
        classes = np.unique(self._checked_labels(list(inputs.Inputs(classes))))
        if self.unknown is not None:
            raise ValueError("It takes examples to tell where unknown begins; leave `unknown` out.")
        names = None
        if isinstance(self.encoder, str | os.PathLike):
            texts = language.describe_classes(classes.tolist(), self.names, (), {"kind": "text"})
            encoder = load_encoders().describe_for_names(self.encoder, texts or [""], self.device)
            names = self._encode_names(encoder, classes)
        if names is None:
            raise ValueError(
                "Names alone need classes named in words, and an encoder that reads texts: 'text', "
                "or for photos a model such as google/siglip-base-patch16-224."
            )
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.encoder_, self.classes_, self.rule_ = encoder, classes, nearest_name(names)._asdict()
        self.temperature_, self.threshold_ = _TEMPERATURES[encoder["kind"]], float("nan")
        return self

    def _check_has_examples(self) -> None:
        check_is_fitted(self)
        if not hasattr(self, "features_"):
            raise ValueError("This classifier has only names. Fit it on examples of every class.")

    def _learn_again(self, features: Any, labels: Any, groups: Any, **new: Any) -> Self:
        """`new` replaces the hints that were kept."""
        kept = getattr(self, "unlabelled_", None), getattr(self, "views_", None)
        labels, given = self._checked_labels(labels), getattr(self, "given_names_", ())
        hints = Hints(self._encode_names(self.encoder_, np.unique(labels), given), *kept)
        return self._learn(features, labels, groups, hints._replace(**new), self.encoder_)

    def add_class(self, X: Any, label: Any, *, augment: Augment = None) -> Self:
        """Learn these examples as `label`, new or known. The earlier ones are not encoded again."""
        self._check_has_examples()
        unique_labels(self.classes_[:1], [label])  # refuses a name among numbers, and the reverse
        X = X if self.encoder_ is None else inputs.Inputs(X)
        features, views = self._encode_views(self.encoder_, X, augment)
        if self.encoder == "text":
            language.check_readable(self.encoder_["name"], X.seen)
        labels = np.concatenate([self.labels_, [label] * len(features)])
        if (groups := getattr(self, "groups_", None)) is not None:  # each new example is a group
            groups = np.append(groups, groups.max() + 1 + np.arange(len(features)))
        parts = (self.features_, getattr(self, "views_", None)), (features, views)
        if any(views is not None for _, views in parts):  # an example may stand for its own views
            views = np.concatenate(
                [X[:, None].repeat(inputs.VIEWS, 1) if V is None else V for X, V in parts]
            )
        features = np.concatenate([self.features_, features])
        return self._learn_again(features, labels, groups, views=views)

    def add_unlabelled(self, X: Any) -> Self:
        """Learn also from inputs without labels, by guessing them. Up to 10,000 are kept."""
        self._check_has_examples()
        features = self.encode(inputs.sample(X, MOST_EXAMPLES))
        if (earlier := getattr(self, "unlabelled_", None)) is not None:
            features = inputs.sample(np.concatenate([earlier, features]), MOST_EXAMPLES)
        groups = getattr(self, "groups_", None)
        return self._learn_again(self.features_, self.labels_, groups, unlabelled=features)
