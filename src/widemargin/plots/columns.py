"""The importance and the effects of columns, from a model's `summary_`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from widemargin.plots.axes import plain

MOST_BARS = 20
_ACROSS = 2


def importance_bars(ranking: Mapping[str, Any], ax: Axes) -> Axes:
    names, falls = zip(*list(ranking["falls"].items())[:MOST_BARS], strict=True)
    ax.barh(range(len(names)), 100 * np.array(falls), tick_label=[*map(plain, names)])
    ax.axvline(0, color="black", linewidth=1)
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel=f"{ranking['score']}: points lost by shuffling")
    return ax


def _draw_effect(effect: Mapping[str, Any], ax: Axes) -> None:
    values, kind = effect["values"], effect["kind"]
    places = {"number": "float64", "date": "datetime64[s]"}.get(kind)
    x = np.array(values, places) if places else np.arange(len(values))
    for line, means in effect["curves"].items():
        ax.plot(x, means, "o-" if places else "o", markersize=4 if places else 6, label=plain(line))
    if kind == "date":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    elif kind == "number":
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=not (x % 1).any()))
    else:
        names = [*map(plain, values)]
        slant: Any = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(x, names, **(slant if sum(map(len, names)) > 30 else {}))
        ax.set_xlim(-0.5, len(x) - 0.5)
    ax.set_xlabel(plain(effect["name"]))
    ax.grid(axis="y", color="0.92")


def effects_figure(effects: Sequence[Mapping[str, Any]], quantity: str, are_shares: bool) -> Figure:
    """A panel for each column, all on one scale."""
    down = -(-len(effects) // _ACROSS)
    figure = Figure((8, 0.4 + 2.7 * down), layout="constrained")
    panels = figure.subplots(down, _ACROSS, sharey=True, squeeze=False)
    for ax, effect in zip(panels.flat, effects, strict=False):
        _draw_effect(effect, ax)
    for ax in panels.flat[len(effects) :]:
        ax.remove()
    for ax in panels[:, 0]:
        ax.set_ylabel(quantity)
    if are_shares:
        panels[0, 0].yaxis.set_major_formatter(PercentFormatter(1))
    if len(effects[0]["curves"]) > 1:
        handles = panels[0, 0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside upper center", ncols=3, frameon=False)
    return figure
