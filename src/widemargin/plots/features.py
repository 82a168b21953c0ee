"""How features cluster by class."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.extmath import randomized_svd

from widemargin.fewshot.arrays import is_tensor
from widemargin.fewshot.learners.regularisers import feature_clustering, hyperplane_variation
from widemargin.plots.axes import axes_or_new, plain

_MARKERS = "osD^v"


def plot_features(features: Any, labels: Any, ax: Axes | None = None, classes: int = 10) -> Axes:
    """Draw up to `classes` classes on their first two principal components.

    The projection ignores the labels: with few examples, one that used them could separate
    anything. R_FC and R_HV, in the title, are measured on all classes and all dimensions.
    """
    features, labels = (
        np.asarray(each.detach().cpu() if is_tensor(each) else each) for each in (features, labels)
    )
    title = f"$R_{{FC}}$ = {feature_clustering(features, labels):.3f}"
    names, sizes = np.unique(labels, return_counts=True)
    if (sizes > 1).sum() > 1:
        title += f"    $R_{{HV}}$ = {hyperplane_variation(features, labels):.3f}"
    shown = names[np.linspace(0, len(names) - 1, min(classes, len(names))).round().astype(int)]
    kept = np.isin(labels, shown)
    centred, labels = features[kept] - features[kept].mean(0, dtype=float), labels[kept]
    centred = np.pad(centred, ((0, 0), (0, 1)))  # so that one feature still gives two axes
    left, values, _ = randomized_svd(centred, 2, random_state=0)
    (x, y), shares = (left * values).T, values**2 / ((centred**2).sum() or 1)

    ax = axes_or_new(ax)
    marks = [
        ax.scatter(
            x[labels == name], y[labels == name], 22, alpha=0.8, marker=_MARKERS[i // 10 % 5]
        )
        for i, name in enumerate(shown)
    ]
    ax.legend(
        marks,
        [plain(name) for name in shown],
        title=f"{len(shown)} of {len(names):,} classes" if len(shown) < len(names) else None,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
    )
    ax.set(title=title, xticks=[], yticks=[])
    ax.set_xlabel(f"first component, {shares[0]:.0%} of the variance")
    ax.set_ylabel(f"second component, {shares[1]:.0%}")
    ax.set_aspect("equal", "datalim")
    return ax
