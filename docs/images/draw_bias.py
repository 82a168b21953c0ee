"""Redraw the pictures of docs/implicit-bias.md: python docs/images/draw_bias.py"""

import numpy as np
from saving import save_all

from widemargin.bias import (
    Adam,
    Experiment,
    GradientDescent,
    Muon,
    SteepestDescent,
    example,
    factorize_from,
    least_squares,
    max_margin,
    scoreboard,
    trace,
    trace_network,
)
from widemargin.plots import bias as pictures
from widemargin.plots import bias_models as models


def playground(figure):
    X, y, *_ = example("playground")
    sets = [(X, y), (np.vstack([X, [[-20]]]), np.append(y, "A"))]
    for ax, (X, y) in zip(figure.subplots(2, sharex=True), sets, strict=True):
        best = max_margin(X, y, intercept=True)
        middle = -best.intercept / best.weights[0]
        ax.axvspan(middle - best.margin, middle + best.margin, color="0.9")
        ax.axvline(middle, color="black", ls="--", label="widest margin")
        means = np.mean([X[y == side].mean() for side in "AB"])
        ax.axvline(means, color="C2", label="midway between the means")
        for side, style in (("A", "sC0"), ("B", "oC3")):
            ax.plot(X[y == side], 0 * X[y == side], style, label=f"class {side}")
        ax.set_yticks([])
        ax.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)


def six_points(figure):
    path = trace(*example("six-points")[:2], GradientDescent(0.5), 1e6)
    left, right = figure.subplots(1, 2)
    pictures.turning(path, left)
    pictures.shares(path, right)


def two_points(figure):
    X, y, *_ = example("two-points")
    grid = np.meshgrid(*[np.linspace(-4.5, 4.5, 2)] * 2)
    finders = {"l2": "gradient descent", "linf": "sign descent", "l1": "coordinate descent"}
    for ax, (norm, finder) in zip(figure.subplots(1, 3, sharey=True), finders.items(), strict=True):
        best = max_margin(X, y, norm)
        w = best.direction
        scores = w[0] * grid[0] + w[1] * grid[1]
        ax.contourf(*grid, scores, range(-9, 10), cmap="RdBu_r", alpha=0.45)
        levels = [-best.margin, 0, best.margin]
        lines = ax.contour(
            *grid, scores, levels, colors="k", linestyles=[":", "-", ":"], linewidths=1
        )
        spots = [level * w / (w @ w) + [-w[1], w[0]] / np.hypot(*w) * 2.4 for level in levels]
        ax.clabel(lines, manual=spots, fmt="%.3g", fontsize="small")
        for point, style in zip(X, ("oC3", "sC0"), strict=True):
            ax.plot(*point, style, mec="white")
            ax.annotate("({:g}, {:g})".format(*point), point, (4, 5), textcoords="offset points")
        ax.set_title(f"{norm}: w = ({w[0]:.2g}, {abs(w[1]):.2g})\n{finder}", fontsize="medium")
        ax.set(aspect=1, xticks=[-4, 0, 4], yticks=[-4, 0, 4])


def network(figure):
    X, y, *_ = example("moons")
    runs = {
        "SGD": GradientDescent(),
        "Adam": Adam(beta2=0.99, eps=0, decay=0.5),
        "Muon": Muon(decay=0.5),
    }
    traces = {name: trace_network(X, y, optimizer, 1e5) for name, optimizer in runs.items()}
    top, bottom = figure.subfigures(2)
    models.boundaries(traces, X, top)
    models.margins_by_norm(traces, bottom)


def beyond(figure):
    runs = {"gradient descent": GradientDescent(), "Adam": Adam(decay=0.5)}
    X, y, *_ = example("few-rows")
    left, right = figure.subplots(1, 2)
    models.fits({name: least_squares(X, y, each, 1e4) for name, each in runs.items()}, left)
    models.nuclear_norms(factorize_from(example("counterexample").X, symmetric=True), right)


def four_classes(figure):
    experiment = Experiment(*example("four-classes")[:2])
    norms = ["l1", "l2", "linf", "spectral", "nuclear"]
    traces = {
        f"steps in {norm}": experiment.trace(SteepestDescent(norm, normalized=True, decay=0.5), 1e5)
        for norm in norms
    }
    pictures.side_by_side(scoreboard(traces, norms), figure.subplots())


def held_out(figure):
    X, y, _, test = example("held-out")
    traces = {"gradient descent": trace(X, y, GradientDescent(), 1e6, test=test)}
    for measure, ax in zip(("loss", "accuracy"), figure.subplots(1, 2), strict=True):
        pictures.held_out(traces, measure, ax)


if __name__ == "__main__":
    heights = {playground: 2, six_points: 3.7, two_points: 3.3, four_classes: 2.2, held_out: 2.7}
    heights |= {network: 5, beyond: 3.3}
    save_all("bias", heights)
