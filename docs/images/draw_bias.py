"""Redraw the pictures of docs/implicit-bias.md: python docs/images/draw_bias.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from widemargin.bias import (
    Experiment,
    GradientDescent,
    SteepestDescent,
    example,
    max_margin,
    scoreboard,
    trace,
)
from widemargin.plots import bias as pictures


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
    runs = {"gradient descent": GradientDescent(0.5), "sign descent": SteepestDescent("linf", 0.01)}
    left, right = figure.subplots(1, 2)
    turn = np.linspace(0, 2 * np.pi, 721)
    circle = np.column_stack([np.cos(turn), np.sin(turn)])
    for p, colour in ((2, "C0"), (np.inf, "C1"), (1, "C2")):
        best = max_margin(X, y, p)
        ball = circle / np.linalg.norm(circle, p, axis=1, keepdims=True)
        left.plot(*ball.T, color=colour, lw=1)
        left.plot(*np.transpose([[0, 0], best.direction]), "o-", c=colour, markevery=[1])
        left.annotate(best.norm, best.direction, (8, 2), textcoords="offset points", color=colour)
    left.set(xlim=(-1.2, 1.5), ylim=(-1.2, 1.3), xlabel="weight 1", ylabel="weight 2", aspect=1)
    left.spines[["top", "right"]].set_visible(False)
    for name, optimizer in runs.items():
        path = trace(X, y, optimizer, 1e6)
        right.semilogx(path.steps, path.angle_to("l2"), label=name)
    right.set(ylim=(0, 21), xlabel="step", ylabel="angle to the SVM, degrees")
    right.spines[["top", "right"]].set_visible(False)
    right.legend(frameon=False)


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
    heights = {playground: 2, six_points: 3.7, two_points: 3.2, four_classes: 2.2, held_out: 2.7}
    for draw, height in heights.items():
        draw(figure := Figure((8, height), layout="constrained"))
        name = f"bias-{draw.__name__.replace('_', '-')}.png"
        figure.savefig(Path(__file__).with_name(name), dpi=100, pil_kwargs={"optimize": True})
