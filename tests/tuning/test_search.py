import _thread
import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import svm
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneOut, ShuffleSplit
from sklearn.preprocessing import scale

import widemargin
from widemargin import SVC, SVCCV, SVR, SVRCV
from widemargin.tuning import SearchInterrupted

CS, GAMMAS = [10.0, 0.3, 100.0], [0.1, 0.01]


def assert_same_table(ours, theirs, atol=1e-12):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in theirs.cv_results_:
        if key.endswith("test_score") and key != "rank_test_score":
            np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=atol)
    assert theirs.cv_results_.keys() <= ours.cv_results_.keys()


def reference(estimator=None, Cs=CS, gammas=GAMMAS, **options):
    estimator = estimator or svm.SVC()
    return GridSearchCV(estimator.set_params(tol=1e-7), {"C": Cs, "gamma": gammas}, **options)


@pytest.mark.parametrize("data", ["iris", "cancer", "digits"])
def test_a_given_grid_gives_the_table_of_grid_search(data, request):
    X, y = (part[:900] for part in request.getfixturevalue(data))
    ours, theirs = SVCCV(CS, GAMMAS, tol=1e-7).fit(X, y), reference().fit(X, y)
    assert_same_table(ours, theirs)
    assert (ours.cv_results_["rank_test_score"] == theirs.cv_results_["rank_test_score"]).all()
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize(("features", "cache_size"), [(0, 1000), (120, 1000), (120, 150)])
def test_large_problems_carry_their_gradient_along_c(rings, features, cache_size):
    """With many features, from stored products; with less room, from a stored kernel."""
    X, y = rings[0][::3], rings[1][::3]
    X = np.c_[X, np.random.default_rng(0).normal(size=(len(y), features)) / 20]
    grid = {"Cs": [0.1, 1.0, 30.0, 1e3, 1e4], "gammas": [0.5, 8.0], "cv": 3, "refit": False}
    ours = SVCCV(**grid, tol=1e-6, cache_size=cache_size).fit(X, y)
    assert_same_table(ours, reference(SVC(), **grid).fit(X, y))


@settings(max_examples=15)
@given(
    classes=st.integers(2, 4),
    scoring=st.sampled_from([None, "f1_macro", "balanced_accuracy"]),
    class_weight=st.sampled_from([None, "balanced", {1: 3.0}]),
    weighted=st.booleans(),
    sparse=st.booleans(),
    seed=st.integers(0, 99),
)
def test_weights_groups_and_scorers(classes, scoring, class_weight, weighted, sparse, seed):
    random = np.random.default_rng(seed)
    y = np.arange(90) % classes
    X = random.normal(size=(90, 4)) + y[:, None]
    extra = {"groups": random.integers(12, size=90)}
    extra |= {"sample_weight": random.random(90) + 0.1} if weighted else {}
    shared = {"gammas": [0.3, "scale"], "cv": GroupKFold(3), "scoring": scoring}
    ours = SVCCV(CS, class_weight=class_weight, tol=1e-8, **shared)
    ours.fit(sp.csr_array(X) if sparse else X, y, **extra)
    theirs = reference(svm.SVC(class_weight=class_weight), **shared).fit(X, y, **extra)
    assert_same_table(ours, theirs)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_regression(scoring):
    X, y = map(scale, load_diabetes(return_X_y=True))
    options = {"cv": ShuffleSplit(3, test_size=0.05, random_state=0), "scoring": scoring}
    ours = SVRCV(CS, GAMMAS, tol=1e-7, **options).fit(X, y)
    theirs = reference(svm.SVR(), **options).fit(X, y)
    assert_same_table(ours, theirs, atol=1e-3)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-3)


def test_kernels_and_degrees(cancer):
    ours = SVCCV([0.1, 1], [0.02], kernel=["linear", "poly", "rbf"], degree=[2, 3], tol=1e-7)
    grids = [
        {"kernel": ["linear"]},
        {"kernel": ["poly"], "gamma": [0.02], "degree": [2]},
        {"kernel": ["poly"], "gamma": [0.02], "degree": [3]},
        {"kernel": ["rbf"], "gamma": [0.02]},
    ]
    theirs = GridSearchCV(svm.SVC(tol=1e-7), [grid | {"C": [0.1, 1]} for grid in grids])
    assert_same_table(ours.fit(*cancer), theirs.fit(*cancer))


def test_supplied_kernels_and_scorers_of_probabilities(iris):
    X, y = iris
    options = {"scoring": "neg_log_loss", "probability": True, "random_state": 0}
    plain = SVCCV(CS, [0.25], **options).fit(X, y)
    theirs = reference(SVC(probability=True, random_state=0), gammas=[0.25], scoring="neg_log_loss")
    assert_same_table(plain, theirs.fit(X, y), atol=1e-3)
    for kernel, data in (("precomputed", rbf_kernel(X)), (rbf_kernel, X)):
        search = SVCCV(CS, kernel=kernel, **options).fit(data, y)
        assert search.best_score_ == pytest.approx(plain.best_score_, abs=1e-3)
        np.testing.assert_allclose(search.predict_proba(data), plain.predict_proba(X), atol=1e-3)
    assert not hasattr(SVCCV(), "predict_proba")


def test_its_own_grid_matches_a_full_one_and_drops_the_hopeless(rings):
    X, y = rings[0][::2], rings[1][::2]
    found = SVCCV(cv=3).fit(X, y)
    full = SVCCV(4.0 ** np.arange(-1, 4), 4.0 ** np.arange(-3, 2), cv=3, refit=False).fit(X, y)
    assert found.best_score_ > full.best_score_ - 0.01
    table = pd.DataFrame(found.cv_results_)
    dropped = table[table.mean_test_score.isna()]
    assert len(dropped) > len(table) / 3
    assert dropped.last_n_rows.between(1, len(y) / 2).all()
    again = SVCCV(cv=3, n_jobs=1).fit(X, y).cv_results_["last_score"]
    np.testing.assert_array_equal(again, table.last_score)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_its_own_grid_ignores_units(unit):
    X, y = load_diabetes(return_X_y=True)
    usual, other = SVRCV(cv=3).fit(X, y), SVRCV(cv=3).fit(X * unit, y * unit)
    assert usual.best_score_ > 0.45
    assert (SVR(**other.best_params_).fit(X * unit, y * unit).predict(X) == other.predict(X)).all()
    assert other.best_score_ == pytest.approx(usual.best_score_, abs=2e-3)


def test_time_limit_keeps_the_best_so_far(iris, monkeypatch):
    ticks = itertools.count(0, 100)
    monkeypatch.setattr("time.time", lambda: next(ticks))  # 100 s pass at every look
    with pytest.warns(ConvergenceWarning, match="stopped at max_time"):
        search = SVCCV(CS, np.logspace(-1, -3, 20), max_time=1500, n_jobs=1).fit(*iris)
    assert 0 < np.isfinite(search.cv_results_["mean_test_score"]).sum() < 60
    assert search.score(*iris) > 0.9
    with pytest.warns(ConvergenceWarning, match="before any setting was scored"):
        search = SVCCV(max_time=1).fit(*iris)
    assert np.isnan(search.best_score_)
    assert search.score(*iris) > 0.9


def test_ctrl_c_offers_the_best_so_far(iris):
    calls = itertools.count()

    def scorer(estimator, X, y):
        if next(calls) == 20:
            _thread.interrupt_main()
        return estimator.score(X, y)

    search = SVCCV(CS, GAMMAS, scoring=scorer, n_jobs=1)
    with pytest.raises(SearchInterrupted) as caught:
        search.fit(*iris)
    assert np.isfinite(caught.value.results["mean_test_score"]).sum() == 3
    assert caught.value.estimator.fit(*iris).score(*iris) > 0.9
    assert not hasattr(search, "classes_")


def test_an_overflowing_kernel_loses_only_its_own_scores(iris):
    with pytest.warns(FitFailedWarning, match="3 settings have no score"):
        search = SVCCV(CS, [0.01, 1e90], kernel="poly").fit(*iris)
    assert search.best_params_["gamma"] == 0.01


@pytest.mark.parametrize(
    "bad", [{"Cs": []}, {"Cs": [1, -1]}, {"gammas": ["big"]}, {"kernel": ["rbf", "x"]}, {"cv": []}]
)
def test_bad_parameters_are_named(iris, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        SVCCV(**bad).fit(*iris)


def test_data_frames_and_saving(iris, tmp_path):
    X, y = pd.DataFrame(iris[0], columns=list("abcd")), np.array(list("xyz"))[iris[1]]
    search = SVCCV([1, 1, 10], ["scale", 0.1]).fit(X, y)
    widemargin.save(search, tmp_path / "search.wm")
    loaded = widemargin.load(tmp_path / "search.wm")
    assert (loaded.predict(X) == search.predict(X)).all()
    assert list(loaded.feature_names_in_) == list("abcd")
    pd.testing.assert_frame_equal(*(pd.DataFrame(each.cv_results_) for each in (loaded, search)))


def test_a_sample_that_shows_nothing_does_not_end_the_search():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, size=(3000, 5))
    y = np.sin(3 * X).prod(axis=1) + random.normal(size=3000) / 10 > 0.33
    full = SVCCV([2, 8, 32], [0.6, 2.4], cv=3, refit=False).fit(X, y)
    assert full.best_score_ > 1 - y.mean() + 0.005
    assert SVCCV(cv=3, refit=False).fit(X, y).best_score_ > full.best_score_ - 0.003


def test_folds_that_cannot_be_scored_are_named(iris):
    with pytest.raises(ValueError, match="no R squared"):
        SVRCV(cv=LeaveOneOut()).fit(*iris)
    with pytest.raises(ValueError, match=r"Split 1 .* no weight"):
        SVRCV().fit(*iris, sample_weight=np.arange(150) >= 30)


def test_a_scorer_gets_the_data_frame_and_may_refuse_weights(iris):
    X, y = pd.DataFrame(iris[0], columns=list("abcd")), iris[1]

    def scorer(estimator, X, y):
        return estimator.score(X, y) + 0 * X["a"].sum()

    with pytest.warns(UserWarning, match="takes no sample_weight"):
        search = SVCCV(CS, GAMMAS, scoring=scorer).fit(X, y, np.ones(150))
    assert search.best_score_ == pytest.approx(SVCCV(CS, GAMMAS).fit(X, y).best_score_)


def test_samples_keep_a_rare_class_in_every_fold(rings):
    K, y, seen = rbf_kernel(rings[0][:5200:2]), rings[1][:5200:2].copy(), set()
    y[::200] = 2

    def scorer(estimator, X, y):
        seen.add((X.shape[1] < len(K), len(set(y))))
        return estimator.score(X, y)

    SVCCV(kernel="precomputed", scoring=scorer, refit=False).fit(K, y)
    assert seen == {(True, 3), (False, 3)}


def test_little_memory_means_smaller_parts_and_the_same_scores(digits):
    X, y = digits[0][:300], digits[1][:300]
    roomy, tight = (SVCCV(CS, GAMMAS, cache_size=size).fit(X, y) for size in (1000, 0.5))
    assert_same_table(tight, roomy)
