"""Redraw the pictures of docs/margins.md: python docs/images/draw_margins.py"""

import numpy as np
from saving import save_all
from sklearn.datasets import make_blobs, make_moons

from widemargin import SVC, plots

POINTS = np.array([[0, 0], [1, 1], [0, 2], [1, 3], [3, 2], [4, 0], [5, 1], [4, 3.0]])
SIDES = np.repeat(["a", "b"], 4)


def show(model, X, y, ax, title):
    plots.decision_boundary(model.fit(X, y), X, y, ax)
    ax.get_legend().remove()
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, fontsize="medium")


def widest(figure):
    left, right = figure.subplots(1, 2)
    model = SVC(kernel="linear", C=np.inf)
    show(model, POINTS, SIDES, left, "Eight points")
    kept, limits = model.support_, {"xlim": left.get_xlim(), "ylim": left.get_ylim()}
    corners = np.array([[0, 0], [5, 3]])  # so that both pictures cover the same ground
    model.fit(POINTS[kept], SIDES[kept])
    plots.decision_boundary(
        model, np.vstack([POINTS[kept], corners]), [*SIDES[kept], "", ""], right
    )
    right.get_legend().remove()
    right.set_title("The three support vectors alone", fontsize="medium")
    for ax in (left, right):
        ax.set(aspect=1, xticks=range(6), yticks=range(4), **limits)


def slack(figure):
    X, y = make_blobs(60, centers=[[0, 0], [3, 1]], random_state=0)
    for C, ax in zip((0.01, 0.3, 100), figure.subplots(1, 3), strict=True):
        show(model := SVC(kernel="linear", C=C), X, y, ax, "")
        ax.set_title(f"C = {C}\n{len(model.support_)} support vectors", fontsize="medium")


def lift(figure):
    x, y = np.array([-3, -2, -1, 0, 1, 2, 3.0]), np.array([*"bbaaabb"])
    left, right = figure.subplots(1, 2)
    for side in "ab":
        left.scatter(x[y == side], 0 * x[y == side], s=16)
    left.set(yticks=[], xlabel="x", title="No single cut separates them")
    left.title.set_fontsize("medium")
    show(SVC(kernel="linear", C=np.inf), np.c_[x, x**2], y, right, "With x² as well, a line does")
    right.set(xlabel="x", ylabel="x²", xticks=x, yticks=[0, 1, 4, 9])


def gamma(figure):
    X, y = make_moons(100, noise=0.25, random_state=0)
    new = make_moons(5000, noise=0.25, random_state=1)
    for gamma, ax in zip((0.02, 1, 100), figure.subplots(1, 3), strict=True):
        show(model := SVC(C=10, gamma=gamma), X, y, ax, "")
        scores = f"{model.score(X, y):.0%} on these, {model.score(*new):.0%} on new"
        ax.set_title(f"gamma = {gamma}\n{scores}", fontsize="medium")


if __name__ == "__main__":
    save_all("margins", {widest: 2.9, slack: 2.9, lift: 2.5, gamma: 2.9})
