import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics, svm
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from widemargin import SVC, SVR, LinearSVC, OneClassSVM, plots
from widemargin.tables import TableModel
from widemargin.tables.training.margins import signed_margins


@pytest.fixture
def ax():
    return Figure().subplots()


def test_the_heat_map_holds_each_score_and_stars_the_best(ax, iris):
    grid = {"svc__C": [10, 0.01], "svc__gamma": [0.003, 0.3, 30]}
    search = GridSearchCV(make_pipeline(svm.SVC()), grid).fit(*iris)
    expected = search.cv_results_["mean_test_score"].reshape(2, 3)[::-1].copy()
    search.cv_results_["mean_test_score"][-1] = expected[0, 2] = np.nan
    plots.search_map(search, ax)
    pixels = ax.images[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(pixels[np.ix_([50, -50], [50, 200, -50])], expected)
    star, _, cross = (line.get_xydata().round(6).tolist() for line in ax.lines)
    assert (star, cross) == ([[np.nanargmax(expected[1]), 1]], [[2, 0]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0.01", "10"]


def test_the_confusion_matrix_counts_and_its_labels_stay_text(ax):
    y, predicted = np.random.default_rng(0).choice(["$\\nonsense$", "_b", "c"], (2, 50))
    plots.confusion_matrix(y, predicted, ax).figure.draw_without_rendering()
    counts = [int(text.get_text()) for text in ax.texts]
    assert counts == metrics.confusion_matrix(y, predicted).ravel().tolist()


def test_residuals(ax):
    points = plots.residuals([1, 5], [2, 3], ax).collections[0].get_offsets()
    assert points.tolist() == [[2, -1], [3, 2]]


def test_a_margin_is_the_worst_of_the_pairs_that_the_class_is_in(ax, iris):
    X, y = iris
    model, expected = SVC(gamma=0.2, tol=1e-6).fit(X, y), np.full(150, np.inf)
    for pair in ((0, 1), (0, 2), (1, 2)):
        rows = np.isin(y, pair)
        values = svm.SVC(gamma=0.2, tol=1e-6).fit(X[rows], y[rows]).decision_function(X[rows])
        expected[rows] = np.minimum(expected[rows], np.where(y[rows] == pair[1], values, -values))
    np.testing.assert_allclose(signed_margins(model, X, y), expected, atol=1e-3)
    wrong, right = plots.margins(model, X, y, ax).containers
    assert (sum(wrong.datavalues), sum(right.datavalues)) == (sum(expected < 0), sum(expected > 0))


@pytest.mark.parametrize("wrap", [TableModel, lambda svc: make_pipeline(StandardScaler(), svc)])
def test_the_boundary_and_margins_of_four_points(ax, wrap):
    X = pd.DataFrame({"u": [0.0, 10, 30, 40], "v": [1.0, 2, 2, 1]})
    y = ["no", "no", "yes", "yes"]
    plots.decision_boundary(wrap(SVC(kernel="linear", C=1e3)).fit(X, y), X, y, ax)
    lines = [part.get_paths()[0].vertices for part in ax.collections if hasattr(part, "levels")]
    for line, place in zip(lines, (20, 10, 20, 30), strict=True):
        np.testing.assert_allclose(line[:, 0], place, atol=0.1)
    assert ax.collections[-1].get_offsets().tolist() == [[10, 2], [30, 2]]


@pytest.mark.parametrize(
    ("model", "legend"),
    [
        (SVC(), ["0", "1", "2", "support vector"]),
        (LinearSVC(), ["0", "1", "2"]),
        (OneClassSVM(), ["outlier", "usual", "support vector"]),
    ],
)
def test_every_row_is_drawn_for_other_models(ax, iris, model, legend):
    X, y = iris[0][:, :2], iris[1]
    plots.decision_boundary(model.fit(X, y), X, ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == legend
    assert (
        sum(
            len(part.get_offsets())
            for part in ax.collections
            if hasattr(part, "get_sizes") and 16 in part.get_sizes()
        )
        == 150
    )


def test_a_boundary_needs_a_classifier_of_two_features(ax, iris):
    X, y = iris
    with pytest.raises(ValueError, match="two features"):
        plots.decision_boundary(SVC().fit(X, y), X, y, ax)
    with pytest.raises(ValueError, match="does not classify"):
        plots.decision_boundary(SVR().fit(X[:, :2], y), X[:, :2], y, ax)
