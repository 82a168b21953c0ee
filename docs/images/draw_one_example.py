"""Redraw the pictures of docs/one-example.md: python docs/images/draw_one_example.py"""

import re
from pathlib import Path

import numpy as np
from saving import save_all

from widemargin import fewshot

PAGE = {}  # the names that the page's own programs define
text = (Path(__file__).parents[1] / "one-example.md").read_text(encoding="utf-8")
for program in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
    exec(program, PAGE)


def boundaries(figure):
    y, episodes = PAGE["y"], PAGE["pairs"]
    for s, ax in zip((0.3, 1, 3), figure.subplots(1, 3), strict=True):
        X = PAGE["points"] * [1, s]
        for a, b in X[episodes.support[:25, :, 0]]:
            middle, (across, up) = (a + b) / 2, b - a
            ax.axline(middle, middle + np.array([-up, across]), color="0.5", linewidth=0.6)
        for side in (0, 1):
            ax.scatter(*X[y == side].T, s=8, zorder=3)
        clustering, variation = PAGE["measures"](X, y)
        right = fewshot.evaluate_features(X, episodes).mean
        ax.set(aspect=1, xlim=(-6, 6), ylim=(-6, 6), xticks=[], yticks=[])
        ax.set_title(f"s = {s}: {right:.0%} right", fontsize="medium")
        ax.set_xlabel(f"$R_{{FC}}$ = {clustering:.2f}    $R_{{HV}}$ = {variation:.2f}")


def weights(figure):
    axes = figure.subplots(1, 4, sharey=True)
    for (name, extractor), ax in zip(PAGE["extractors"].items(), axes, strict=True):
        sizes = extractor.weight.detach().norm(dim=0).numpy()
        ax.bar(range(32), sizes / sizes.max(), color=["C0"] * 8 + ["0.6"] * 24)
        ax.set_xticks([3.5, 19.5], ["signal", "noise"])
        ax.set_title(name, fontsize="medium")
    axes[0].set_ylabel("relative weight")


save_all("one-example", {boundaries: 3.2, weights: 2.2})
