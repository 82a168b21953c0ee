"""Where predictions go wrong."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from widemargin.plots.axes import axes_or_new, plain
from widemargin.tables.training.margins import signed_margins

_MOST_NUMBERED, _MOST_NAMED = 15, 40


def confusion_matrix(y: Any, predicted: Any, ax: Axes | None = None) -> Axes:
    """Rows by true and predicted class, shaded by their share of the true class.

    Parameters
    ----------
    y, predicted : array
        The true classes and the predicted ones.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import plots
    >>> ax = plots.confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"])
    """
    ax = axes_or_new(ax)
    codes, classes = pd.factorize(np.concatenate([y, predicted]), sort=True)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (codes[: len(y)], codes[len(y) :]), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    if len(classes) <= _MOST_NUMBERED:
        size = "medium" if len(classes) <= 7 else "x-small"
        for (i, j), count in np.ndenumerate(counts):
            colour = "white" if shares[i, j] > 0.55 else "black" if count else "0.7"
            ax.text(j, i, f"{count:,}", ha="center", va="center", color=colour, size=size)
    places = range(0, len(classes), 1 + len(classes) // _MOST_NAMED)
    names = [plain(classes[place]) for place in places]
    slant: Any = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, names, **(slant if sum(map(len, names)) > 40 else {}))
    ax.set_yticks(places, names)
    ax.set(xlabel="predicted class", ylabel="true class")
    return ax


def residuals(y: Any, predicted: Any, ax: Axes | None = None) -> Axes:
    """The true value less the prediction, against the prediction.

    Parameters
    ----------
    y, predicted : array
        The true values and the predicted ones.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from widemargin import plots
    >>> ax = plots.residuals([1.0, 2.0, 3.0], [1.1, 1.8, 3.2])
    """
    ax, y, predicted = axes_or_new(ax), np.asarray(y), np.asarray(predicted)
    opacity = float(np.clip(20 / np.sqrt(len(y)), 0.1, 0.8))
    ax.scatter(predicted, y - predicted, s=10, alpha=opacity, linewidths=0, rasterized=True)
    ax.axhline(0, color="black", linewidth=1)
    ax.set(xlabel="predicted value", ylabel="true less predicted value")
    return ax


def signed_histogram(values: np.ndarray, sides: tuple[str, str], ax: Axes) -> Axes:
    """Negative values in red and the rest in blue, with a bin edge at zero."""
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.001, 0.999])
    width = (high - low) / np.clip(np.sqrt(len(values)) * 1.5, 10, 60) or 1.0
    edges = width * np.arange(np.floor(low / width), np.floor(high / width) + 2)
    parts = values[values < 0], values[values >= 0]
    for part, side, colour in zip(parts, sides, ("tab:red", "tab:blue"), strict=True):
        label = f"{side} ({len(part):,})"
        ax.hist(part.clip(low, high), edges.tolist(), color=colour, label=label)
    ax.axvline(0, color="black", linewidth=1)
    ax.set(ylabel="rows")
    ax.legend(frameon=False)
    return ax


def margin_histogram(margins: np.ndarray, ax: Axes) -> Axes:
    ax.axvline(1, color="black", linewidth=1, linestyle="--", label="edge of the margin")
    ax.set(xlabel="margin: 0 is the boundary")
    return signed_histogram(margins, ("wrong side", "right side"), ax)


def margins(model: Any, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """How far rows lie on their own class's side of the boundary with its best rival.

    Parameters
    ----------
    model : fitted classifier
    X, y : array or data frame, and array
        Rows and their true classes.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, plots
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = plots.margins(SVC().fit(X, y), X, y)
    """
    return margin_histogram(signed_margins(model, X, y), axes_or_new(ax))
