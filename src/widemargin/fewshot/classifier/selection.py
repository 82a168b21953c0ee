"""Model selection, calibration and the rejection threshold, all by cross-validation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.spatial import distance

from widemargin.fewshot.classifier.rules import NO_HINTS, Hints, LinearRule, Recipe, fit_rule
from widemargin.fitting.folds import FOLDS, deal_folds

_EVIDENCE = 2.0  # standard errors by which a rule must beat the default
_ENOUGH = 1000  # held-out examples; more folds would add time, and little certainty
_ONE_SHOT_LEAD = 12.0  # in logits, of an example's own class over the mean of the others
# In standard deviations, how much nearer an input is to its own class's example than to another's.
_ONE_SHOT_SEPARATION = 2.3


class CVResult(NamedTuple):
    """A rule's results on the examples that it was not fitted to."""

    recipe: Recipe
    hints: Hints
    inverse_temperature: float
    losses: np.ndarray
    right: np.ndarray
    novelty: np.ndarray


def deal(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each example's fold. A group that a class could not be learned without is -1: never out."""
    count = min(FOLDS, int(np.bincount(np.unique([labels, groups], axis=1)[0]).max()))
    folds = deal_folds(labels, groups, count, np.random.RandomState(0))
    folds_of_class = np.bincount(np.unique([labels, folds], axis=1)[0])
    folds = np.where(np.isin(groups, groups[folds_of_class[labels] == 1]), -1, folds)
    needed = np.bincount(folds[folds >= 0]).cumsum().searchsorted(_ENOUGH)
    return np.where(folds <= needed, folds, -1)


def _calibrate(scores: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The inverse temperature with the least cross-entropy, and each example's loss with it.

    Targets are softened, much as Platt's are: under Jeffreys' prior, n right answers out of n
    justify a confidence of (n + 1/2) / (n + 1), and not certainty.
    """
    count, classes = scores.shape
    doubt = 0.5 / (count + 1)
    targets = np.where(labels[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
    size = np.ptp(scores, axis=1).mean() or 1.0

    def losses(logarithm: float) -> np.ndarray:
        return -(targets * special.log_softmax(scores * np.exp(logarithm) / size, 1)).sum(1)

    best = optimize.minimize_scalar(lambda each: losses(each).sum(), bounds=(-3, 8)).x
    return float(np.exp(best) / size), losses(best)


def _cross_validate(
    X: np.ndarray, labels: np.ndarray, folds: np.ndarray, recipe: Recipe, hints: Hints
) -> CVResult:
    scores, novelty = np.empty((len(X), labels.max() + 1)), np.empty(len(X))
    for fold in np.unique(folds[folds >= 0]):
        out = folds == fold
        rule = fit_rule(X[~out], labels[~out], recipe, hints.of(~out))
        scores[out], novelty[out] = rule.scores(X[out]), rule.novelty(X[out])
    scores, novelty, labels = (each[folds >= 0] for each in (scores, novelty, labels))
    right = scores.argmax(1) == labels
    return CVResult(recipe, hints, *_calibrate(scores, labels), right, novelty)


def _best(results: Sequence[CVResult]) -> CVResult:
    """The first, unless another is clearly better.

    With so few examples the best of several scores is mostly luck, so a rule is judged by a
    lower confidence bound on its paired gain in held-out loss.
    """

    def gain_lower_bound(result: CVResult) -> float:
        gains = results[0].losses - result.losses
        return gains.mean() - _EVIDENCE * gains.std(ddof=1) / np.sqrt(len(gains))

    return max(results, key=gain_lower_bound)


def choose(
    X: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    normalisations: Sequence[str],
    head: str,
    regularisations: Sequence[float],
    hints: Hints = NO_HINTS,
) -> CVResult:
    """Choose the normalisation, the regularisation, and then whether to use the unlabelled rows.

    Defaults lead. Two examples must be held out.
    """

    def trial(*recipe: Any) -> CVResult:
        return _cross_validate(X, labels, folds, Recipe(*recipe), hints._replace(unlabelled=None))

    normalisation = normalisations[0]
    if len(normalisations) > 1:
        normalisation = _best([trial(each, "lda") for each in normalisations]).recipe.normalisation
    result = _best([trial(normalisation, head, each) for each in regularisations])
    if hints.unlabelled is None:
        return result
    return _best([_cross_validate(X, labels, folds, result.recipe, hints), result])


def expected_accuracy(
    result: CVResult, folds: np.ndarray, labels: np.ndarray, head_start: float
) -> float:
    """The held-out accuracy, allowing for the examples that each fold had to do without.

    An input's distance from the mean of n examples has a variance of 1 + 1 / n, in units of the
    class's own, and accuracy is about a normal integral of the separation over that noise.
    `head_start` is what a class's name adds to n.
    """
    classes, out = labels.max() + 1, folds >= 0
    sizes = np.bincount(labels)[labels[out]] + head_start
    _, cells, missing = np.unique(folds[out] * classes + labels[out], False, True, True)
    gain = np.sqrt((1 + 1 / (sizes - missing[cells])).mean() / (1 + 1 / sizes).mean())
    seen, chance = float(result.right.mean()), special.ndtri(1 / classes)
    if not 1 / classes < seen < 1:
        return seen
    return float(special.ndtr(chance + gain * (special.ndtri(seen) - chance)))


def threshold(result: CVResult, labels: np.ndarray, share: float) -> float:
    """The novelty that about `share` of new examples of the known classes exceed.

    A class of n examples tells of n - 1 independent distances. Where those are too few to reach
    so far into the tail, Student's prediction bound goes beyond the largest.
    """
    values = result.novelty
    count = min(len(values), len(labels) - len(np.unique(labels)))
    seen = float(np.quantile(values, 1 - share, method="weibull"))
    if count < 2 or (count + 1) * share >= 1:
        return seen
    reach = special.stdtrit(count - 1, 1 - share) * np.sqrt((count + 1) / (count - 1))
    return max(seen, float(values.mean() + reach * values.std()))


def one_shot_priors(
    rule: LinearRule, X: np.ndarray, labels: np.ndarray, share: float
) -> tuple[float, float]:
    """Inverse temperature and threshold when nothing can be held out, as with one example a class.

    Only distances between classes can be seen. In standard deviations, those within a class are
    taken to lie a usual separation s below them, and the least of k lies Phi^-1(1 - 1 / k) below.
    The threshold is the quantile of those least distances that then rejects `share` of the known.
    """
    scores, k = rule.scores(X), len(rule.means)
    lead = (scores[np.arange(len(X)), labels] - scores.mean(1)).mean() * k / (k - 1)
    level = special.ndtr(special.ndtri([1 - share, 1 - 1 / k]).sum() - _ONE_SHOT_SEPARATION)
    apart = distance.squareform(distance.pdist(rule.means, "sqeuclidean"))
    cut = np.quantile(np.partition(apart, 1, axis=1)[:, 1], level) / (1 + 1 / rule.sizes).mean()
    return (_ONE_SHOT_LEAD / float(lead) if lead > 0 else 1.0), float(cut)
