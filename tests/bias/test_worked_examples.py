"""Every figure that the lesson quotes, to its last digit."""

import numpy as np
import pytest
from scipy.special import expit

from widemargin import SVC
from widemargin.bias import (
    GradientDescent,
    GradientFlow,
    SteepestDescent,
    example,
    max_margin,
    trace,
)

SIX, TWO, LINE = (example(name)[:2] for name in ("six-points", "two-points", "playground"))


def digits(value):
    return pytest.approx(value, abs=5e-7)


def test_six_points_svm():
    best = max_margin(*SIX)
    assert best.weights == pytest.approx([5 / 7, -2 / 7], abs=1e-12)
    assert (best.margin, best.upper_bound) == digits((1.299867, 1.299867))
    assert best.support.tolist() == [0, 5]
    assert best.unique


def test_six_points_gradient_descent():
    table = trace(*SIX, GradientDescent(0.5), 1e6).to_frame().loc[10 ** np.arange(7)]
    assert table["angle"].tolist() == digits(
        [48.366461, 33.191776, 14.059348, 6.969160, 4.446178, 3.233819, 2.542486]
    )
    assert table["length"].tolist() == digits(
        [0.838525, 1.267309, 2.466640, 4.148782, 5.887867, 7.638500, 9.397304]
    )
    assert table["margin"].tolist() == digits(
        [0.447214, 0.782812, 1.125598, 1.222669, 1.252769, 1.266372, 1.273875]
    )
    assert (table["margin"] + table["gap"]).tolist() == digits([1.299867] * 7)


@pytest.mark.parametrize(
    ("length", "share"), [(1, 0.540542), (5, 0.864789), (10, 0.976198), (20, 0.999406)]
)
def test_six_points_support_vectors_take_over(length, share):
    best = max_margin(*SIX)
    still = trace(*SIX, GradientDescent(1e-30), 1, start=length * best.direction)
    assert still.shares[0, best.support].sum() == digits(share)
    weights = expit(-length * SIX[1] * (SIX[0] @ best.direction))
    assert still.shares[0] == pytest.approx(weights / weights.sum())


def test_six_points_in_other_norms():
    box, diamond = max_margin(*SIX, "linf"), max_margin(*SIX, "l1")
    assert box.weights == pytest.approx([5 / 7, -2 / 7])
    assert (box.margin, diamond.margin) == pytest.approx((1.4, 1))
    assert box.unique
    assert not diamond.unique
    ends = sorted([diamond.weights.tolist(), diamond.alternative.tolist()])
    assert np.ravel(ends) == pytest.approx([5 / 7, -2 / 7, 1, 0])


def test_six_points_gradient_flow():
    path = trace(*SIX, GradientFlow(0.5), 1e100)
    assert path.steps[-1] == 1e100
    assert path.angle[-1] == digits(0.130628)
    before, after = (
        trace(*SIX, GradientFlow(0.5), 10**power).angle[-1] for power in (13.65, 13.75)
    )
    assert before > 1 > after


def test_playground():
    X, y = LINE
    for points, labels, midpoint in [
        (X, y, 5.166667),
        (np.vstack([X, [[-20]]]), np.append(y, "A"), 2.375),
    ]:
        assert np.mean([points[labels == side].mean() for side in "AB"]) == digits(midpoint)
        best = max_margin(points, labels, intercept=True)
        assert (best.margin, -best.intercept / best.weights[0]) == pytest.approx((1.5, 5.5))
        assert best.support.tolist() == [2, 3]
    assert np.abs(X - 31 / 6).min() == digits(1.166667)
    assert SVC(kernel="linear", C=np.inf).fit(X, y).margin_ == pytest.approx(1.5)


def test_two_points_margins():
    ball, box, diamond = (max_margin(*TWO, norm) for norm in ("l2", "linf", "l1"))
    assert ball.weights == pytest.approx([0.4, 0.2])
    assert ball.margin == digits(2.236068)
    assert (*box.direction, box.margin) == pytest.approx((1, 1, 3))
    assert diamond.direction == pytest.approx([1, 0])


def test_two_points_optimisers():
    assert trace(*TWO, GradientDescent(0.5), 1e6).angle[-1] == digits(2.074123)
    path = trace(*TWO, SteepestDescent("linf", 0.01), 1e6)
    assert path.weights[0] == pytest.approx([0.0225, 0.0225])
    assert path.weights[-1] == digits([3.571557, 3.571557])
    assert path.angle[-1] == digits(0)
    assert path.angle_to("l2")[-1] == digits(18.434949)
