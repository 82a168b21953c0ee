"""How well features cluster by class, after Goldblum et al., "Unraveling Meta-Learning" (2020).

Tensors give a tensor that can be a term of a loss. Anything else gives a number, without torch.
"""

from typing import Any

import numpy as np

from widemargin.fewshot.arrays import is_tensor, namespace


def _prepare(features: Any, labels: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """Features in at least single precision, labels counted from 0, and the classes' sizes."""
    if not is_tensor(features):
        features = np.asarray(features, np.float64)
    elif features.dtype != namespace(features).float64:
        features = features.float()
    labels = np.asarray(labels.cpu() if is_tensor(labels) else labels)
    if features.ndim != 2 or labels.shape != features.shape[:1]:
        raise ValueError(
            "Features must have shape (n, d) and labels (n,); got "
            f"{tuple(features.shape)} and {labels.shape}."
        )
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise ValueError("Clustering is measured between classes, so it needs at least two.")
    return features, labels, sizes


def _rows(values: Any, index: np.ndarray) -> Any:
    """values[index]. Torch's threads would sum the gradient of that in no fixed order."""
    if isinstance(values, np.ndarray):
        return values[index]
    return values.index_select(0, namespace(values).as_tensor(index, device=values.device))


def feature_clustering(features: Any, labels: Any) -> Any:
    """R_FC: the mean variance within a class, over the variance of the class means.

    Every class counts equally. Lower is tighter.

    Parameters
    ----------
    features : array or tensor of shape (n, d)
        A tensor gives a tensor that can be a term of a loss, and anything else a number.
    labels : array or tensor of shape (n,)
        The classes.

    Examples
    --------
    >>> from widemargin import fewshot
    >>> print(round(fewshot.feature_clustering([[0], [2], [4], [6]], [0, 0, 1, 1]), 6))
    0.25
    """
    features, labels, sizes = _prepare(features, labels)
    xp, like = namespace(features), {"dtype": features.dtype, "device": features.device}
    share = xp.asarray(1 / sizes[labels], **like)[:, None]
    means = xp.zeros((len(sizes), features.shape[1]), **like)
    if is_tensor(features):
        means = means.index_add(0, xp.asarray(labels, device=features.device), features * share)
    else:
        np.add.at(means, labels, features * share)
    within = (share * (features - _rows(means, labels)) ** 2).sum()
    between = ((means - means.mean(0)) ** 2).sum()
    # Coinciding means give a very large ratio, and identical features give 0, never NaN.
    return within / (between + 1e-12 * within + (within + between == 0))


def hyperplane_variation(features: Any, labels: Any, samples: int = 4096, seed: int = 0) -> Any:
    """R_HV: the mean of |d1 - d2| / (|d1| + |d2|), which lies in [0, 1].

    d1 and d2 are the differences within two disjoint pairs of examples that span the same two
    classes. Classes of one are left out.

    Parameters
    ----------
    features : array or tensor of shape (n, d)
        A tensor gives a tensor that can be a term of a loss, and anything else a number.
    labels : array or tensor of shape (n,)
        The classes.
    samples, seed : int
        How many draws the mean is over, and what fixes them.

    Examples
    --------
    >>> from widemargin import fewshot
    >>> print(fewshot.hyperplane_variation([[0], [0], [4], [4]], [0, 0, 1, 1]))
    0.0
    """
    features, labels, sizes = _prepare(features, labels)
    usable = np.flatnonzero(sizes > 1)
    if len(usable) < 2:
        raise ValueError("Hyperplane variation needs two classes of at least two examples each.")
    random = np.random.default_rng(seed)

    def two_below(limit: Any, shape: Any) -> np.ndarray:
        first = random.integers(limit, size=shape)
        return np.stack([first, (first + random.integers(1, limit, size=shape)) % limit])

    def length(vectors: Any) -> Any:
        return namespace(vectors).linalg.norm(vectors, axis=-1)

    classes = usable[two_below(len(usable), samples)]
    places = (sizes.cumsum() - sizes)[classes] + two_below(sizes[classes], classes.shape)
    d1, d2 = (
        _rows(features, a) - _rows(features, b)
        for a, b in np.argsort(labels, kind="stable")[places]
    )
    total = length(d1) + length(d2)
    return (length(d1 - d2) / (total + (total == 0))).mean()
