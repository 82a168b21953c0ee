from itertools import permutations

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.metrics import calinski_harabasz_score

from widemargin.fewshot import feature_clustering, hyperplane_variation
from widemargin.plots.features import plot_features

BOTH = [feature_clustering, hyperplane_variation]


def test_feature_clustering_is_the_inverse_variance_ratio(iris):
    expected = (150 - 3) / (3 - 1) / calinski_harabasz_score(*iris)
    assert feature_clustering(*iris) == pytest.approx(expected)


def test_uneven_classes_count_equally():
    # The classes have variances 1 and 0, and their means 0 and 4 have variance 4.
    assert feature_clustering([[-1], [1], [4], [4], [4], [4]], list("aabbbb")) == pytest.approx(
        0.5 / 4
    )


def test_hyperplane_variation_is_the_mean_over_all_disjoint_pairs():
    X, labels = np.random.default_rng(0).normal(size=(7, 3)), np.array([1, 0, 1, 0, 1, 0, 2])
    X += 2 * labels[:, None]
    norm = np.linalg.norm
    every = [
        norm(a - b - (c - d)) / (norm(a - b) + norm(c - d))
        for a, c in permutations(X[labels == 0], 2)
        for b, d in permutations(X[labels == 1], 2)
    ]
    assert hyperplane_variation(X, labels, 50_000) == pytest.approx(np.mean(every), abs=2e-3)


@pytest.mark.parametrize("measure", BOTH)
def test_tensors_give_the_same_value_and_a_true_gradient(measure, iris):
    X, labels = torch.tensor(iris[0][::10], requires_grad=True), torch.tensor(iris[1][::10])
    assert measure(X, labels).item() == pytest.approx(measure(iris[0][::10], iris[1][::10]))
    assert torch.autograd.gradcheck(lambda X: measure(X, labels), X, fast_mode=True)


@pytest.mark.parametrize("measure", BOTH)
def test_identical_features_give_no_nan_and_one_class_is_refused(measure):
    X = torch.ones(4, 3, requires_grad=True)
    (value := measure(X, [0, 0, 1, 1])).backward()
    assert value == 0
    assert X.grad.isfinite().all()
    with pytest.raises(ValueError, match="at least two"):
        measure(X, [0, 0, 0, 0])


def test_the_plot_shows_both_measurements_and_names_as_text(iris):
    labels = np.array([r"$\nope$", "_hidden", "c"])[iris[1]]
    ax = plot_features(iris[0], labels, Figure().subplots())
    ax.figure.draw_without_rendering()
    assert all(f"{measure(iris[0], labels):.3f}" in ax.get_title() for measure in BOTH)
    assert [len(each.get_offsets()) for each in ax.collections] == [50] * 3
    assert len(ax.get_legend().get_texts()) == 3
