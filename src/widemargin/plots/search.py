"""The scores of a search."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from scipy.spatial import KDTree

from widemargin.plots.axes import axes_or_new

_PIXELS = 400
_TICKS = 10


def _label(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:,.0f}" if value >= 1e3 else f"{value:.3g}"


def _place(values: pd.Series, axis: Axis) -> np.ndarray:
    """Label an axis, and place the values on it: by logarithm, with the widest gap as the unit."""
    different = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    places = np.arange(len(different), dtype=float)
    if len(different) > 1 and all(not isinstance(v, str) and 0 < v < np.inf for v in different):
        logs = np.log(different)
        places = (logs - logs[0]) / np.diff(logs).max()
    apart = max(0.99, places[-1] / _TICKS)
    ticks = np.unique(np.floor(places / apart + 1e-9), return_index=True)[1]
    axis.set_ticks(places[ticks], [_label(different[tick]) for tick in ticks])
    return places[[different.index(value) for value in values]]


def search_map(search: Any, ax: Axes | None = None) -> Axes:
    """A heat map of the cross-validated score by C and gamma, with the best setting starred.

    Each place has the colour of the nearest setting tried; where other parameters vary too, of
    the best of them. A setting that was given up on a sample of the rows is crossed, and shows
    its score there.

    Parameters
    ----------
    search : fitted SVCCV, SVRCV or GridSearchCV, or its `cv_results_`
    ax : Axes or None, default=None
        Where to draw; by default, a new figure. It is returned.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVCCV, plots
    >>> ax = plots.search_map(SVCCV([1, 10], [0.1, 1]).fit(*load_iris(return_X_y=True)))
    """
    results, ax = getattr(search, "cv_results_", search), axes_or_new(ax)
    tried = pd.DataFrame(list(results["params"])).rename(columns=lambda n: n.rpartition("__")[2])
    tried = tried.reindex(columns=["C", "gamma"]).astype(object)
    tried = tried.where(tried.notna(), "any")
    tried["gamma"] = [float(np.mean(g)) if np.ndim(g) else g for g in tried["gamma"]]  # by feature
    final = np.asarray(results["mean_test_score"], float)
    x, y, best = _place(tried["gamma"], ax.xaxis), _place(tried["C"], ax.yaxis), np.nanargmax(final)
    scores = pd.DataFrame({"shown": results.get("last_score", final), "final": final})
    scores = scores.groupby([x, y]).max()
    points = np.array(scores.index.tolist())

    extent = -0.5, x.max() + 0.5, -0.5, y.max() + 0.5
    centres = (np.arange(_PIXELS) + 0.5) / _PIXELS
    pixels = np.dstack(np.meshgrid(centres * (x.max() + 1) - 0.5, centres * (y.max() + 1) - 0.5))
    tree = KDTree(points)
    colours = scores["shown"].to_numpy()[tree.query(pixels)[1]]
    colours[tree.query(pixels, p=np.inf)[0] > 0.501] = np.nan
    # The colours are spent on the better settings, where the choice is made.
    look: Any = {"vmin": scores["shown"].quantile(0.25), "interpolation": "nearest"}
    image = ax.imshow(colours, origin="lower", aspect="auto", extent=extent, **look)
    ax.figure.colorbar(image, ax=ax, label="cross-validated score", extend="min")

    ax.plot(
        x[best], y[best], "*", markersize=15, color="white", mec="black", label="best", zorder=3
    )
    whole = scores["final"].notna().to_numpy()
    for rows, marker, label in ((whole, "o", "scored"), (~whole, "X", "given up early")):
        if rows.any():
            style: Any = {"markersize": 5, "color": "white", "mec": "black", "mew": 0.5}
            ax.plot(points[rows, 0], points[rows, 1], marker, label=label, **style)
    ax.tick_params(axis="x", labelrotation=45)
    ax.set(xlabel="gamma", ylabel="C")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return ax
