"""The scores of a search."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from widemargin.plots.axes import axes_or_new


def _label(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.3g}"


def search_map(search: Any, ax: Axes | None = None) -> Axes:
    """A heat map of the cross-validated score by C and gamma, with the best setting starred.

    `search` is a fitted SVCCV, SVRCV or GridSearchCV, or its `cv_results_`. Where other
    parameters vary too, a cell shows their best. Settings abandoned early are crossed.
    """
    results, ax = getattr(search, "cv_results_", search), axes_or_new(ax)
    tried = pd.DataFrame(list(results["params"])).rename(columns=lambda n: n.rpartition("__")[2])
    tried = tried.reindex(columns=["C", "gamma"]).astype(object).fillna("any")
    tried["score"] = scores = np.asarray(results["mean_test_score"], float)
    Cs, gammas = (
        sorted(set(tried[name]), key=lambda value: (isinstance(value, str), value))
        for name in ("C", "gamma")
    )
    x, y = tried["gamma"].map(gammas.index).to_numpy(), tried["C"].map(Cs.index).to_numpy()
    grid = np.full((len(Cs), len(gammas)), np.nan)
    np.fmax.at(grid, (y, x), scores)

    # The colours are spent on the better settings, where the choice is made.
    floor = np.nanquantile(grid, 0.25)
    image = ax.imshow(grid, origin="lower", aspect="auto", vmin=floor, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="cross-validated score", extend="min")
    best, dropped = np.nanargmax(scores), np.isnan(grid[y, x])
    ax.plot(x[best], y[best], "*", markersize=15, color="white", mec="black", label="best")
    if dropped.any():
        ax.plot(x[dropped], y[dropped], "x", color="0.55", label="abandoned early")
    for axis, values in ((ax.xaxis, gammas), (ax.yaxis, Cs)):
        places = range(0, len(values), 1 + len(values) // 12)
        axis.set_ticks(places, [_label(values[place]) for place in places])
    ax.tick_params(axis="x", labelrotation=45)
    ax.set(xlabel="gamma", ylabel="C")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax
