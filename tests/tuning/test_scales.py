import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import widemargin
from widemargin import SVCCV, SVR, SVRCV
from widemargin.kernels.function import KernelFunction
from widemargin.runtime.threads import ThreadPool
from widemargin.tuning import base
from widemargin.tuning.scales import measure_relevance, next_gamma, pool_relevance, spreads


def needle(rows, seed=0):
    """Two of ten features matter."""
    X = np.random.default_rng(seed).normal(size=(rows, 10))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_relevance_of_a_linear_model_is_the_size_of_its_weights(form):
    X = needle(200)[0][:, :5] * [1, 10, 1, 1, 0]
    X[3:, 3] = 0  # a rare flag
    svr = SVR(kernel="linear").fit(X, X @ [2, -0.3, 0, 1, 0])
    relevance = measure_relevance(svr._model(), form(X), ThreadPool())
    np.testing.assert_allclose(relevance[:4], abs(svr.coef_[0, :4]), atol=1e-9)
    assert np.isnan(relevance[4])
    shared = measure_relevance(svr._model(), form(X), ThreadPool(), np.array([*"abaxy"]))
    assert shared[0] == shared[2] == pytest.approx(2 / np.sqrt(2), rel=0.2)


def test_models_that_saw_a_feature_vary_speak_for_it():
    pooled = pool_relevance([np.array([1, np.nan, np.nan]), np.array([7, 2, np.nan])])
    np.testing.assert_allclose(pooled, [5, 2, np.nan])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.sampled_from(["rbf", "laplacian"]),
    st.lists(st.sampled_from([0, 1e-9, 0.5, 3, 1e6, np.nan]), min_size=4, max_size=4),
)
def test_the_next_gamma_is_positive_and_keeps_the_mean_separation(kernel, relevance):
    X, function = needle(50)[0][:, :4] * [1, 100, 0.01, 0], KernelFunction(kernel, 0.3)
    gamma, spread = next_gamma(function, np.array(relevance), X), spreads(X, function.record.power)
    assert (gamma > 0).all()
    assert gamma @ spread == pytest.approx(0.3 * spread.sum())


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_learned_scales_find_the_features_that_matter(kernel, tmp_path):
    train, test = needle(200), needle(500, seed=1)
    plain, scaled = (
        SVRCV(kernel=kernel, learn_scales=on, cv=3).fit(*train) for on in (False, True)
    )
    gamma = scaled.best_params_["gamma"]
    assert gamma[:2].min() > 5 * gamma[2:].max()
    assert scaled.score(*test) > max(0.85, plain.score(*test) + 0.03)
    widemargin.save(scaled, tmp_path / "model")
    np.testing.assert_array_equal(
        widemargin.load(tmp_path / "model").predict(test[0]), scaled.predict(test[0])
    )


def test_a_scored_row_has_no_say_in_the_scales_of_its_fold(monkeypatch):
    (X, y), learned, learn = needle(120), [], base.learn_scales
    monkeypatch.setattr(
        base, "learn_scales", lambda *a, **k: learned.append(learn(*a, **k)) or learned[-1]
    )
    rows, firsts = np.arange(120), []
    splits = [(rows[40:], rows[:40]), (rows[:80], rows[80:])]
    for labels in (y > 0.5, (y > 0.5) ^ (rows < 40)):
        learned.clear()
        SVCCV([3], [0.1], learn_scales=True, cv=splits, refit=False).fit(X, labels)
        firsts.append(learned[0].by_fold)
    np.testing.assert_array_equal(firsts[0][0], firsts[1][0])
    assert not np.allclose(firsts[0][1], firsts[1][1])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"learn_scales": True, "kernel": "poly"}, "needs a kernel of distance"),
        ({"learn_scales": [0, 1]}, "X has 10 features"),
        ({"learn_scales": "yes"}, "a label for each feature"),
    ],
)
def test_scales_that_cannot_be_learned_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        SVRCV(**parameters).fit(*needle(30))


def test_a_far_target_counts_if_the_features_predict_it():
    X, y = needle(200)
    far = X[:, 2] > np.sort(X[:, 2])[-10]

    def unit(rows, **parameters):
        search = SVRCV(gammas=[0.1], cv=2, refit=False, **parameters)
        return 10 * search.fit(X, np.where(rows, 3000, y)).best_params_["epsilon"]

    assert unit(far) == pytest.approx(np.where(far, 3000, y).std())
    assert unit(np.roll(far, 1)) == pytest.approx(y[~np.roll(far, 1)].std())
    assert unit(np.roll(far, 1), all_rows=True) > 100
