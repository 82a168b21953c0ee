"""Where the weights have no margin to widen: overlapping classes, and weight decay."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from widemargin.bias import (
    Adam,
    AdamW,
    Experiment,
    GradientDescent,
    SteepestDescent,
    example,
    max_margin,
    trace,
)


def unpenalised(X, y):
    return LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, y)


@pytest.mark.parametrize("classes", [2, 3])
def test_on_overlapping_classes_all_optimisers_end_at_logistic_regression(wide, classes):
    X, y = wide(classes, rows=40, features=2)
    rival, experiment = unpenalised(X, y), Experiment(X, y, intercept=True)
    weights = np.column_stack([rival.coef_, rival.intercept_])
    for optimizer in (GradientDescent(), SteepestDescent("l1"), Adam(decay=0.5)):
        path = experiment.trace(optimizer, 2000)
        end = np.atleast_2d(path.weights[-1])
        assert end - end.mean(axis=0) * (classes > 2) == pytest.approx(weights, abs=1e-4)
        assert path.excess[-1] < 1e-9 < path.excess[0]
    assert path.minimum.loss == pytest.approx(log_loss(y, rival.predict_proba(X)), rel=1e-10)
    assert "the loss has a minimum" in path.describe()
    assert list(path.summary()) == ["loss", "log_loss", "accuracy", "length", "excess"]


def test_on_iris_the_loss_nears_that_of_the_two_classes_that_overlap(iris):
    X, y = scale(iris[0]), iris[1]
    rest = y != y[0]
    floor = log_loss(y[rest], unpenalised(X[rest], y[rest]).predict_proba(X[rest])) * 2 / 3
    path = trace(X, y, GradientDescent(1, 0.9), 2e4, intercept=True)
    assert path.minimum.loss == pytest.approx(floor, rel=1e-6)
    assert 0 < path.excess[-1] < 1e-4
    assert path.length[-1] > path.length[-2] + 0.1
    assert "50 of the 150 rows can be separated" in path.describe()


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), classes=st.integers(2, 3))
def test_the_overlap_against_a_programme_for_each_row(constraint_rows, seed, classes):
    X, y = np.random.default_rng(seed).integers(-1, 2, (6, 3)), np.arange(6) % classes
    Z = constraint_rows(X, y)[0]
    free = [linprog(-z, -Z, np.zeros(len(Z)), bounds=(-1, 1)).fun < -1e-6 for z in Z]
    assert Experiment(X, y).minima.separable.ravel().tolist() == free


@pytest.mark.parametrize("name", ["six-points", "overlap", "four-classes"])
@pytest.mark.parametrize("eps", [0, 1e-8, 1e-2])
def test_adamw_ends_at_the_minimum_that_its_limit_names(name, eps):
    X, y, *_ = example(name)
    path = trace(X, y, AdamW(0.1, 0.5, 0.9, eps, weight_decay=4, decay=0.5), 2e4)
    assert path.loss[-1] == pytest.approx(path.minimum.loss, rel=1e-3)
    assert path.angle[-1] < 0.3
    assert path.limit.norm is None
    assert "no weight beyond 0.25" in path.describe()


def test_a_wider_box_nears_the_widest_linf_margin(wide):
    X, y = wide(2)
    widest = max_margin(X, y, "linf").margin
    for radius in (1, 10, 100):
        w = trace(X, y, AdamW(eps=0, weight_decay=1 / radius), 1).minimum.weights
        assert abs(w).max() == pytest.approx(radius)
        assert (X @ w * (2 * y - 1)).min() > radius * widest - np.log(len(y)) - 0.1


def test_where_adamw_has_no_limit():
    assert AdamW(batch_size=2).limit.penalty is AdamW(decay=2).limit.penalty is None
    assert AdamW(eps=0, weight_decay=0, decay=0.5).limit.norm == "linf"
    with pytest.raises(ValueError, match="no minimum"):
        _ = trace(*example("six-points")[:2], Adam(), 1).minimum
