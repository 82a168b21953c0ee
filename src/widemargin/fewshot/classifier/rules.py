"""A linear rule, from examples and from whatever else is known: class names and unlabelled rows."""

from typing import NamedTuple

import numpy as np

from widemargin.fewshot.classifier.heads import HEADS, Examples, Linear, as_distances, class_means

NORMALISATIONS = ("unit", "centred", "standard", "none")
EMBEDDING_WIDTH = 32  # fewer features are taken for measurements, whose length means something

# The mean of a few classes is a poor centre for directions, so the origin counts as this many more.
_ORIGIN = 2
# Of the correlation between names and class means: half a standard deviation of that of meaningless
# names for two classes, and the least that telling names usually have.
_CHANCE_AGREEMENT, _FULL_AGREEMENT = 0.035, 0.15
_SAME_NAMES = 1e-4  # names that differ by less differ only by rounding
_CAPTION_WORTH = 24.0  # examples of each class, from which a rule is as good as one from captions
# Self-training takes these shares of the unlabelled rows in turn, each at this weight.
_SHARES, _GUESS_WEIGHT = (0.25, 0.5, 0.7), 0.5
_MOST_GUESSED = 10  # examples' worth in a class, or guesses would drown what is known


class Recipe(NamedTuple):
    normalisation: str
    head: str
    regularisation: float = 1.0


class Hints(NamedTuple):
    """Features that are not of labelled examples."""

    names: np.ndarray | None = None  # a row for each class
    unlabelled: np.ndarray | None = None
    views: np.ndarray | None = None  # (examples, views, features), from augmentation
    captions: bool = False  # whether the encoder was trained to match its inputs with such names

    def of(self, rows: np.ndarray) -> "Hints":
        """Those that go with these examples. A held-out example must leave no view behind."""
        return self if self.views is None else self._replace(views=self.views[rows])


NO_HINTS = Hints()


class LinearRule(NamedTuple):
    """Scores are `normalise(X) @ weights + bias`."""

    offset: np.ndarray
    spread: np.ndarray
    unit: bool
    weights: np.ndarray
    bias: np.ndarray
    means: np.ndarray  # of each class's normalised examples
    sizes: np.ndarray
    doubt: float = 0.0  # what a low score adds to novelty

    def scores(self, X: np.ndarray) -> np.ndarray:
        return _normalise(X, self.offset, self.spread, self.unit) @ self.weights + self.bias

    def novelty(self, X: np.ndarray) -> np.ndarray:
        """min over classes of |x - mean|^2 / (1 + 1 / size), plus doubt x (1 - the best score).

        The divisor allows for the mean's error. The distance finds what is unlike every class,
        and the score what lies among them but is no one of them.
        """
        X, centre = _normalise(X, self.offset, self.spread, self.unit), self.means.mean(0)
        shortfall = 1 - (X @ self.weights + self.bias).max(1)
        X, means = X - centre, self.means - centre
        squares = (X**2).sum(1, keepdims=True) - 2 * X @ means.T + (means**2).sum(1)
        return ((squares / (1 + 1 / self.sizes)).min(1) + self.doubt * shortfall).clip(0)


def _normalise(X: np.ndarray, offset: np.ndarray, spread: np.ndarray, unit: bool) -> np.ndarray:
    X = (X - offset) / spread
    if not unit:
        return X
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def _size(X: np.ndarray) -> float:
    return float(np.sqrt((X**2).sum(1).mean())) or 1.0


def name_weight(rule: LinearRule, names: np.ndarray | None) -> float:
    """What a name is worth, from 0 to 1 example: nothing, unless names differ as the classes do."""
    return 0.0 if names is None else _weigh_names(rule.means, names, rule.spread)[0]


def _weigh_names(
    means: np.ndarray, names: np.ndarray, spread: np.ndarray
) -> tuple[float, np.ndarray]:
    """Their weight, and the names about their mean, with a mean square length of 1."""
    names = _normalise(names, 0 * means[0], spread, True)
    means, names = means - means.mean(0), names - names.mean(0)
    if _size(names) < _SAME_NAMES:
        return 0.0, 0 * names
    agreement = (means * names).sum(1).mean() / _size(means) / _size(names)
    beyond_chance = agreement - _CHANCE_AGREEMENT / np.sqrt(len(means) - 1)
    return float(np.clip(beyond_chance / _FULL_AGREEMENT, 0, 1)), names / _size(names)


def _joined(examples: Examples, X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Examples:
    X, labels, weights = map(np.concatenate, zip(examples[:3], (X, labels, weights), strict=True))
    return Examples(X, labels, weights, examples.directions)


def _with_guesses(examples: Examples, X: np.ndarray, scores: np.ndarray, share: float) -> Examples:
    """With that share of the rows given to each class, the clearest first."""
    labels, (second, best) = scores.argmax(1), np.sort(scores, axis=1)[:, -2:].T
    order = np.lexsort([second - best, labels])
    ranks = np.arange(len(X)) - labels[order].searchsorted(labels[order])
    rows = order[ranks < share * np.bincount(labels)[labels[order]]]
    weights = np.minimum(_GUESS_WEIGHT, _MOST_GUESSED / np.bincount(labels[rows])[labels[rows]])
    return _joined(examples, X[rows], labels[rows], weights)


def _trust(classes: int) -> float:
    return classes / (classes + _ORIGIN)


def _draw(examples: Examples, head: str, regularisation: float) -> Linear:
    """Centre, scale and balance the examples for a head, and undo that in its answer."""
    X, labels, weights, directions = examples
    totals = np.bincount(labels, weights)
    centre = class_means(X, labels, weights).mean(0)
    size = _size(X - centre)
    if directions:
        centre *= _trust(len(totals))
    weights = weights * (totals.mean() / totals)[labels]
    prepared = Examples((X - centre) / size, labels, weights, directions)
    W, bias = HEADS[head](prepared, regularisation)
    return as_distances(W / size, bias - centre @ W / size)


def fit_rule(
    X: np.ndarray, labels: np.ndarray, recipe: Recipe, hints: Hints = NO_HINTS
) -> LinearRule:
    """Labels count from 0, and every class has an example."""
    normalisation, head, regularisation = recipe
    offset, spread, ones = np.zeros(X.shape[1]), np.ones(X.shape[1]), np.ones(len(X))
    if normalisation in ("centred", "standard"):
        offset = class_means(X, labels, ones).mean(0)
    if normalisation == "standard":
        # A column that has not varied yet says nothing, whatever its units.
        spread = np.where(np.ptp(X, axis=0) > 0, X.std(0), np.inf)
    unit = normalisation in ("unit", "centred")
    examples = Examples(_normalise(X, offset, spread, unit), labels, ones, unit)
    means = class_means(*examples[:3])
    centre, vote, names = means.mean(0), 0.0, 0 * means
    if hints.views is not None:  # together, an example's views weigh as much as it does
        count = hints.views.shape[1]
        views = _normalise(np.concatenate(hints.views), offset, spread, unit)
        examples = _joined(examples, views, labels.repeat(count), ones.repeat(count) / count)
    if hints.names is not None:
        weight, names = _weigh_names(means, hints.names, spread)
        # Names lie apart from sentences, and far from photos, so they are moved among the examples.
        moved, each = centre + names * _size(examples.X - centre), np.ones(len(means))
        examples = _joined(examples, moved, np.arange(len(means)), weight * each)
        worth = hints.captions * _CAPTION_WORTH * weight**2
        vote = worth / (worth + len(X) / len(means))

    def draw(examples: Examples, head: str) -> Linear:
        W, bias = _draw(examples, head, regularisation)
        return as_distances(
            (1 - vote) * W + vote * names.T, (1 - vote) * bias - vote * names @ centre
        )

    if hints.unlabelled is not None:
        known, others = examples, _normalise(hints.unlabelled, offset, spread, unit)
        for share in _SHARES:
            W, bias = draw(examples, "lda")
            examples = _with_guesses(known, others, others @ W + bias, share)
    W, bias = draw(examples, head)
    doubt = unit * _trust(len(means))
    return LinearRule(offset, spread, unit, W, bias, means, np.bincount(labels) * 1.0, doubt)


def nearest_name(names: np.ndarray) -> LinearRule:
    """Scores are the cosines with the names."""
    offset, spread, none = np.zeros(names.shape[1]), np.ones(names.shape[1]), np.zeros(len(names))
    names = _normalise(names, offset, spread, True)
    return LinearRule(offset, spread, True, names.T, none, names, none + 1)
