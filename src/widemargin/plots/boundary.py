"""A model of two features, drawn in their plane."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from widemargin.plots.axes import axes_or_new, plain
from widemargin.tables.preparing.encoder import as_frame
from widemargin.tables.training.margins import inner_estimator, signed_margins

_STEPS = 200


def decision_boundary(model: Any, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """The boundary as a solid line, the margins as dashed ones, and the support vectors ringed.

    Parameters
    ----------
    model : fitted classifier or one-class model
        Alone, or behind its preparation.
    X : array or data frame
        The rows that it was trained on, in two columns.
    y : array or None, default=None
        Their classes.
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from widemargin import SVC, plots
    >>> X, y = make_moons(40, random_state=0)
    >>> ax = plots.decision_boundary(SVC().fit(X, y), X, y)
    """
    X = as_frame(X) if hasattr(X, "columns") else X
    points = np.asarray(X.toarray() if sp.issparse(X) else X, float)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"A boundary needs two features, but X has the shape {points.shape}.")
    if not hasattr(model, "decision_function"):
        raise ValueError(f"{type(model).__name__} has no boundary: it does not classify.")
    ax, estimator = axes_or_new(ax), inner_estimator(model)
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    border = np.where(high > low, 0.12 * (high - low), 1)
    u, v = np.meshgrid(*np.linspace(low - border, high + border, _STEPS).T)
    grid: Any = np.c_[u.ravel(), v.ravel()]
    if isinstance(X, pd.DataFrame):
        grid = pd.DataFrame(grid, columns=X.columns)
        ax.set(xlabel=plain(X.columns[0]), ylabel=plain(X.columns[1]))

    classes = getattr(estimator, "classes_", np.array([-1, 1]))
    predicted = model.predict(grid)
    colours = colormaps["tab10" if len(classes) <= 10 else "tab20"](np.arange(len(classes)) % 20)
    regions = classes.searchsorted(predicted).reshape(u.shape)
    shading: Any = {"vmin": -0.5, "vmax": len(classes) - 0.5, "alpha": 0.13, "rasterized": True}
    ax.pcolormesh(u, v, regions, cmap=ListedColormap(colours), **shading)

    def line(values: np.ndarray, level: float, style: str) -> None:
        if values.min() < level < values.max():
            look: Any = {"colors": "black", "linewidths": 1, "linestyles": style}
            ax.contour(u, v, values.reshape(u.shape), [level], **look)

    if hasattr(estimator, "classes_"):
        for label in classes:
            margins = signed_margins(model, grid, np.full(u.size, label))
            line(margins, 0, "solid")
            line(margins, 1, "dashed")
    else:
        line(model.decision_function(grid), 0, "solid")

    across, up = points.T
    labels = np.asarray(model.predict(X) if y is None else y)
    handles = [
        ax.scatter(across[labels == label], up[labels == label], s=16, color=colour, linewidths=0)
        for label, colour in zip(classes, colours, strict=True)
    ]
    names = [*map(plain, classes)] if hasattr(estimator, "classes_") else ["outlier", "usual"]
    if getattr(estimator, "shape_fit_", (0,))[0] == len(points):
        ring: Any = {"s": 60, "facecolors": "none", "edgecolors": "0.2", "linewidths": 0.7}
        handles.append(ax.scatter(across[estimator.support_], up[estimator.support_], **ring))
        names.append("support vector")
    ax.legend(handles, names, fontsize="small")
    return ax
