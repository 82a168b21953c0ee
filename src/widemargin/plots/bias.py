"""Pictures of the paths of optimisers, from `widemargin.bias`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import FuncNorm
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from widemargin.bias.measures import Trace
from widemargin.bias.norms import NormLike
from widemargin.bias.tracing import scoreboard
from widemargin.io.files import StrPath
from widemargin.plots.axes import axes_or_new, plain
from widemargin.plots.page import Section, write_page

_MOST_POINTS = 1500
_MOST_CURVES = 60


def _power(exponent: float, _: Any = None) -> str:
    return f"$10^{{{exponent:g}}}$"


def _log_steps(path: Trace) -> np.ndarray:
    """Exponents, since a log axis overflows near the horizons of gradient flow."""
    return np.log10(np.maximum(path.steps.astype(float), 1))


def _exponent_scale(last: float) -> tuple[tuple[Any, Any], list[int]]:
    """Functions and ticks for an axis of exponents. A long one gives more room to its start."""
    if last <= 10:
        return (np.positive, np.positive), list(range(11))
    return (np.arcsinh, np.sinh), [0, 1, 3, 10, 30, 100, 300]


def _over_steps(ax: Axes, ylabel: str) -> Axes:
    last = max(ax.dataLim.x1, 1)
    functions, ticks = _exponent_scale(last)
    ax.set_xscale("function", functions=functions)
    ax.set(xticks=ticks, xlim=(0, last))
    ax.xaxis.set_major_formatter(_power)
    ax.set(xlabel="step", ylabel=ylabel)
    ax.grid(color="0.92")
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", framealpha=0.8, edgecolor="none")
    return ax


def _busiest_pair(path: Trace) -> tuple[tuple[int, int], np.ndarray, np.ndarray]:
    """The two classes that hold most of the margin, with the path and the best normal to them."""
    task, best = path.task, path.best
    if task.outputs == 1:
        return (0, 1), path.weights, best.weights
    flows = -np.eye(task.outputs)[task.labels].T @ best.dual_coef
    a, b = divmod(int(np.triu(flows + flows.T, 1).argmax()), task.outputs)
    return (a, b), path.weights[:, b] - path.weights[:, a], best.weights[b] - best.weights[a]


def _plane(normals: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Two columns: the best normal, and the direction in which the path most differs from it."""
    along = best / np.linalg.norm(best)
    units = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    across = np.linalg.svd(units - np.outer(units @ along, along), full_matrices=False)[2][0]
    return np.column_stack([along, across - (across @ along) * along])


def _line(ax: Axes, normal: np.ndarray, level: float, centre: np.ndarray, **style: Any) -> None:
    if length := np.hypot(*normal):
        unit = normal / length
        foot = centre + (level / length - unit @ centre) * unit
        radius = np.ptp(ax.get_xlim()) * np.array([-unit[1], unit[0]])
        ax.axline(foot, foot + radius, **style)


def turning(path: Trace, ax: Axes | None = None) -> Axes:
    """The boundary at each power of ten, against the widest margin and its support vectors.

    Beyond two weights (or two features and an intercept), it shows the plane in which the
    boundary turns most. Of several classes, it shows the pair that most limits the margin.
    """
    ax, task = axes_or_new(ax), path.task
    pair, normals, best = _busiest_pair(path)
    rows = np.flatnonzero(np.isin(task.labels, pair))
    rows = np.union1d(
        rows[:: 1 + len(rows) // _MOST_POINTS], np.intersect1d(rows, path.best.support)
    )
    width = len(best)
    if width <= 2 + task.constant:
        basis, names = np.eye(width, 2), ["feature 1", "feature 2" if width > 1 else ""]
        names[1] = "constant feature" if task.constant and width == 2 else names[1]
    else:
        basis, names = _plane(normals, best), ["across the best boundary", "along it"]
    points, offset = task.X[rows] @ basis, width == 3 and task.constant
    size = 30 if len(rows) < 100 else 8
    for label, marker, colour in zip(pair, "so", ("C0", "C3"), strict=True):
        name = f"class {plain(task.classes[label])}"
        mine = points[task.labels[rows] == label]
        ax.scatter(mine[:, 0], mine[:, 1], size, colour, marker=marker, label=name, zorder=3)
    held = points[np.isin(rows, path.best.support) & (abs(task.X[rows] @ best) < 1.001)]
    ax.plot(*held.T, "o", ms=2.2 * size**0.5, mfc="none", mec="0.2", label="support", zorder=4)
    low, high = points.min(axis=0), points.max(axis=0)
    centre, half = (low + high) / 2, 0.6 * (high - low).max() or 1.0
    ax.set(xlim=centre[0] + [-half, half], ylim=centre[1] + [-half, half], aspect="equal")

    exponents = _log_steps(path)
    shown = np.isin(path.steps, path.landmarks)
    functions, ticks = _exponent_scale(last := max(exponents[-1], 1))
    colours = ScalarMappable(FuncNorm(functions, 0, last), colormaps["viridis_r"])
    for w, colour in zip(normals[shown], colours.to_rgba(exponents[shown]), strict=True):
        _line(ax, w @ basis, -w[-1] * offset, centre, color=colour, lw=1.3)
    for level in (-1, 0, 1):
        style: Any = (
            {"ls": ":", "lw": 0.8} if level else {"ls": "--", "label": f"widest {path.norm}"}
        )
        _line(ax, best @ basis, level - best[-1] * offset, centre, color="black", **style)
    ax.figure.colorbar(colours, ax=ax, label="step", ticks=ticks, format=_power, shrink=0.8)
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")
    return ax


def angles(traces: Mapping[str, Trace], ax: Axes | None = None) -> Axes:
    """Each run's angle to its predicted limit; dotted where that is one of several optima."""
    ax = axes_or_new(ax)
    for place, (name, path) in enumerate(traces.items()):
        if path.limit.norm is not None:
            label = f"{plain(name)}, to {path.norm}"
            unique = path.best.unique
            label += "" if unique else " (not unique)"
            ax.plot(
                _log_steps(path), path.angle, "-" if unique else ":", c=f"C{place}", label=label
            )
    ax.set_ylim(0, max(ax.get_ylim()[1], 1))
    return _over_steps(ax, "angle to the limit, degrees")


def margins(traces: Mapping[str, Trace], ax: Axes | None = None) -> Axes:
    """Each run's margin, as a share of the widest in its own norm."""
    ax, ends = axes_or_new(ax), []
    for place, (name, path) in enumerate(traces.items()):
        shares = path.attained(path.norm)
        ax.plot(_log_steps(path), shares, c=f"C{place}", label=f"{plain(name)}, in {path.norm}")
        ends.append(shares[-1])
    ax.axhline(1, color="black", ls="--", lw=1)
    floor = max(ax.get_ylim()[0], min(0, 2 * min(ends)))  # early margins can be far below zero
    ax.set_ylim(floor, 1 + 0.05 * (1 - floor))
    return _over_steps(ax, "share of the widest margin")


def shares(path: Trace, ax: Axes | None = None) -> Axes:
    """The points' shares of the gradient: those off the margin lose their say."""
    ax, x = axes_or_new(ax), _log_steps(path)
    support = path.best.support
    others = np.setdiff1d(np.arange(path.shares.shape[1]), support)
    for rows, colour, name in ((others, "0.65", "other points"), (support, "C3", "support points")):
        if len(rows):
            some = rows[path.shares[-1, rows].argsort()[:: -1 - len(rows) // _MOST_CURVES]]
            ax.plot(x, path.shares[:, some], color=colour, lw=0.9)[0].set_label(name)
    ax.plot(x, path.shares[:, support].sum(axis=1), "k", lw=2, label="the support together")
    ax.set(yscale="log", ylim=(1e-4 / path.shares.shape[1], 1.5))
    return _over_steps(ax, "share of the gradient")


def held_out(traces: Mapping[str, Trace], measure: str = "loss", ax: Axes | None = None) -> Axes:
    """Each run's held-out "loss" or "accuracy"."""
    ax = axes_or_new(ax)
    for name, path in traces.items():
        if (values := getattr(path, f"test_{measure}")) is None:
            raise ValueError(f"The run {name!r} has no held-out data; give `trace` a `test`.")
        ax.plot(_log_steps(path), np.minimum(values, 1e30), label=plain(name))
    low, high = np.clip(ax.dataLim.intervaly, 1e-4, 1e3)  # a loss can span hundreds of decades
    if measure == "loss" and high > 30 * low:
        ax.set_ylim(low / 1.5, high * 1.5)
        ax.set_yscale("log")
    return _over_steps(ax, f"held-out {measure}")


def side_by_side(board: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A `scoreboard` of optimisers against norms, with the best of each column in bold."""
    ax, values = axes_or_new(ax), board.to_numpy()
    low, top = values.min(axis=0), values.max(axis=0)
    ranks = 1 - (top - values) / np.maximum(top - low, 1e-3)
    ax.imshow(ranks, cmap="Blues", vmin=-0.1, vmax=2, aspect="auto", interpolation="nearest")
    for (row, column), value in np.ndenumerate(values):
        weight = "bold" if value >= top[column] - 1e-9 else "normal"
        ax.text(column, row, f"{value:.4f}", ha="center", va="center", weight=weight)
    ax.set_xticks(range(values.shape[1]), board.columns)
    ax.set_yticks(range(len(values)), [plain(name) for name in board.index])
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    return ax


def _pair(height: float = 3.6) -> tuple[Figure, Axes, Axes]:
    figure = Figure((9, height), layout=ConstrainedLayoutEngine(wspace=0.08))
    return figure, figure.add_subplot(121), figure.add_subplot(122)


def _overview(traces: Mapping[str, Trace], norms: Iterable[NormLike]) -> Iterator[Section]:
    board = scoreboard(traces, norms)
    figure = Figure((3 + board.shape[1], 0.5 + 0.4 * len(board)), layout="constrained")
    side_by_side(board, figure.subplots())
    yield Section(
        "Optimisers against norms",
        "Many boundaries separate these classes. Each norm ranks one of them widest, and each "
        "optimiser drifts towards that of its own norm. Below is the share of each norm's widest "
        "margin that each run ended with: 1 is the best possible, and a negative share means that "
        "a point is still on the wrong side.",
        figure,
    )
    figure, left, right = _pair()
    angles(traces, left)
    margins(traces, right)
    yield Section(
        "Angle and margin",
        "Each run is measured in its own norm, against steps on a log scale.",
        figure,
    )
    if all(path.test is not None for path in traces.values()):
        figure, left, right = _pair()
        held_out(traces, "loss", left)
        held_out(traces, "accuracy", right)
        text = (
            "The weights grow without end, so each held-out error costs ever more. The loss can "
            "therefore rise while the accuracy still improves."
        )
        yield Section("Held-out data", text, figure)


def write_bias_report(
    path: StrPath, title: str, traces: Mapping[str, Trace], norms: Iterable[NormLike]
) -> None:
    """One HTML page on these runs, which share their data."""
    sections = list(_overview(traces, norms))
    for name, run in traces.items():
        figure, left, right = _pair(4)
        turning(run, left)
        shares(run, right)
        table = run.summary()
        table = table.drop(columns="log_loss" if table["loss"].all() else "loss")
        table = table.rename(index="{:,.10g}".format)
        sections.append(Section(name, run.describe(), figure, table))
    write_page(path, title, sections)
