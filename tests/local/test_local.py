import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

import widemargin
from widemargin import SVC, SVR, LocalSVC, LocalSVR
from widemargin.kernels.partition import partition
from widemargin.local import base
from widemargin.local.sizing import intrinsic_dimension
from widemargin.runtime.threads import OutOfTimeError, ThreadPool


def patches(n, seed=0, classes=5):
    """Stripes of classes, of which a small cell sees few, and the leftmost cells one."""
    random = np.random.default_rng(seed)
    X = random.random((n, 2))
    place = X[:, 0] + 0.05 * np.sin(12 * X[:, 1]) + 0.01 * random.normal(size=n)
    return X, np.clip((1.5 * place - 0.5) * classes, 0, classes - 1).astype(int)


X, y = patches(3000)
X_new, y_new = patches(1500, seed=1)


def test_the_parameters_are_those_of_the_exact_models_and_two_more():
    for local, exact in (LocalSVC, SVC), (LocalSVR, SVR):
        assert local().get_params() == exact().get_params() | {"cell_size": "auto", "overlap": 1}


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_each_cell_is_libsvms_model_of_its_rows_and_neighbours(kernel):
    weights = np.random.default_rng(0).integers(0, 3, len(y)) * 1.0
    shared = {"kernel": kernel, "gamma": 5.0, "tol": 1e-7}
    rows, quantity = np.flatnonzero(weights), y + X[:, 1]
    tree, cells = partition(X, rows, 300, ThreadPool(), 0.5)
    classifier = LocalSVC(cell_size=300, overlap=0.5, **shared).fit(X, y, weights)
    regressor = LocalSVR(cell_size=300, overlap=0.5, **shared).fit(X, quantity, weights)
    assert np.array_equal(classifier.apply(X_new), tree.route(X_new))
    assert max(classifier.kkt_violation_, regressor.kkt_violation_) <= 1e-7
    for number, cell in enumerate(cells):
        own, new = np.concatenate(cell[:2]), X_new[tree.route(X_new) == number]
        peer = svm.SVR(**shared).fit(X[own], quantity[own], weights[own])
        assert regressor.predict(new) == pytest.approx(peer.predict(new), abs=2e-3)
        expected = y[own[0]]
        if len(set(y[own])) > 1:
            expected = svm.SVC(**shared).fit(X[own], y[own], weights[own]).predict(new)
        assert np.mean(classifier.predict(new) != expected) < 0.01


def test_one_cell_is_the_exact_model(iris):
    for shape in "ovr", "ovo":
        local = LocalSVC(decision_function_shape=shape).fit(*iris)
        exact = SVC(decision_function_shape=shape).fit(*iris)
        assert local.n_cells_ == 1
        assert np.array_equal(local.decision_function(iris[0]), exact.decision_function(iris[0]))


@pytest.mark.parametrize("labels", [y, y > 1, np.array(list("vwxyz"))[y]])
def test_scores_probabilities_and_votes_agree_where_cells_lack_classes(labels):
    model = LocalSVC(C=10, gamma=20, cell_size=200, probability=True, random_state=0)
    predicted = model.fit(X, labels).predict(X_new)
    assert any(not cell.has_weight.all() for cell in model.cells_)
    scores, chances = model.decision_function(X_new), model.predict_proba(X_new)
    best = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1
    assert np.array_equal(model.classes_[best], predicted)
    assert chances.sum(axis=1) == pytest.approx(1)
    assert chances.min() > 0
    assert np.mean(model.classes_[chances.argmax(axis=1)] == predicted) > 0.98
    exact = SVC(C=10, gamma=20, probability=True, random_state=0).fit(X, labels)
    assert model.score(X, labels) > exact.score(X, labels) - 0.005
    assert log_loss(labels, model.predict_proba(X)) < 1.3 * log_loss(labels, exact.predict_proba(X))


def test_threads_containers_and_a_callable_give_the_same_model():
    model = LocalSVC(gamma=9, cell_size=300, probability=True, random_state=0, n_jobs=1).fit(X, y)
    threaded = clone(model).set_params(n_jobs=3).fit(X, y)
    assert np.array_equal(threaded.predict_proba(X_new), model.predict_proba(X_new))
    sparse = clone(model).fit(sp.csr_array(X), y)
    assert np.array_equal(sparse.predict(sp.csr_array(X_new)), model.predict(X_new))
    function = LocalSVC(kernel=lambda a, b: rbf_kernel(a, b, 9), cell_size=300).fit(X, y)
    assert np.mean(function.predict(X_new) == model.predict(X_new)) > 0.998


def test_a_gamma_by_feature_shapes_the_cells_too():
    factors = np.array([4.0, 0.5])
    scaled = LocalSVC(gamma=1, cell_size=300).fit(X * factors, y)
    model = LocalSVC(gamma=factors**2, cell_size=300).fit(X, y)
    assert np.array_equal(model.apply(X_new), scaled.apply(X_new * factors))
    assert np.mean(model.predict(X_new) == scaled.predict(X_new * factors)) > 0.998


def test_balanced_weights_are_those_of_all_the_rows_and_a_rare_class_is_found():
    rare = np.linalg.norm(X - 0.5, axis=1) < 0.04
    model = LocalSVC(gamma=50, cell_size=200, class_weight="balanced").fit(X, rare)
    assert model.class_weight_ == pytest.approx(len(X) / 2 / np.bincount(rare))
    assert model.predict(X[rare]).all()
    assert model.predict(X[~rare]).mean() < 0.02


def test_a_cell_without_a_rare_class_ranks_below_the_rows_of_that_class():
    rare = (X[:, 0] > 0.8) & (np.arange(len(X)) % 20 == 0)  # too rare ever to be predicted
    scores = LocalSVC(cell_size=200).fit(X, rare).decision_function(X)
    assert np.median(scores[X[:, 0] < 0.4]) < scores[rare].min()


def test_a_hard_margin_takes_cells_of_one_class():
    side = X[:, 0] > 0.7
    kept = abs(X[:, 0] - 0.7) > 0.01
    assert (
        LocalSVC(C=np.inf, cell_size=200).fit(X[kept], side[kept]).score(X[kept], side[kept]) == 1
    )


def test_the_proof_that_no_margin_exists_names_rows_of_all_the_data():
    labels = np.arange(len(X)) % 2
    with pytest.raises(widemargin.NotSeparableError) as caught:
        LocalSVC(C=np.inf, kernel="linear", cell_size=200).fit(X, labels)
    rows, weights = caught.value.rows, caught.value.weights
    assert len(set(zip(weights > 0, labels[rows], strict=True))) == 2
    assert weights @ X[rows] == pytest.approx(0, abs=1e-4)


def test_the_work_is_linear_in_the_rows():
    def values(n):
        rows = np.random.default_rng(0).random((n, 3))  # the last column is noise
        return LocalSVR(cell_size=200).fit(rows[:, :2], rows.sum(axis=1)).n_kernel_values_

    assert values(20_000) < 12 * values(2000)


@pytest.mark.parametrize("dimension", [2, 6])
def test_the_intrinsic_dimension_of_a_plane_in_more_columns(dimension):
    random = np.random.default_rng(0)
    rows = (
        random.normal(size=(2000, dimension))
        @ np.linalg.qr(random.normal(size=(30, 30)))[0][:dimension]
    )
    assert intrinsic_dimension(rows + 1e6) == pytest.approx(dimension, rel=0.15)


def test_rows_that_are_all_copies_make_bounded_cells():
    quantity = np.random.default_rng(0).normal(3, 1, 5000)
    model = LocalSVR().fit(np.ones((5000, 2)), quantity)
    assert model.n_cells_ >= 5
    assert model.predict([[1, 1]]) == pytest.approx(3, abs=0.15)


def test_a_warm_start_saves_steps_and_takes_other_rows():
    model = LocalSVC(C=10, gamma=20, cell_size=500, warm_start=True).fit(X, y)
    cold, predicted = model.n_iter_, model.predict(X_new)
    assert model.fit(X, y).n_iter_ < cold / 2
    assert np.mean(model.predict(X_new) == predicted) > 0.998
    assert model.fit(X_new, y_new).kkt_violation_ <= model.tol


def test_cells_that_stop_early_are_counted_in_the_warning():
    with pytest.warns(ConvergenceWarning, match=r"In \d+ of \d+ cells: .*max_iter=3"):
        model = LocalSVC(cell_size=500, max_iter=3).fit(X, y)
    assert model.fit_status_ == 1


def test_a_time_limit_leaves_a_samples_model_and_ctrl_c_the_old_one(monkeypatch):
    model, fit_cell = LocalSVC(C=10, cell_size=500, max_time=1e4), base.fit_cell

    def fail_beyond_a_sample(error, estimator, data, *rest):
        if len(data.weights) > 300:
            raise error
        return fit_cell(estimator, data, *rest)

    monkeypatch.setattr(base, "fit_cell", lambda *a: fail_beyond_a_sample(OutOfTimeError, *a))
    with pytest.warns(ConvergenceWarning, match="model of a sample"):
        model.fit(X, y)
    assert np.isnan(model.kkt_violation_)
    assert np.array_equal(model.support_vectors_, X[model.support_])
    assert (score := model.score(X_new, y_new)) > 0.9
    monkeypatch.setattr(base, "fit_cell", lambda *a: fail_beyond_a_sample(KeyboardInterrupt, *a))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.score(X_new, y_new) == score


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_saved_and_pickled_models_give_the_same_answers(tmp_path, kernel, container):
    model = LocalSVC(kernel=kernel, cell_size=300, probability=True).fit(container(X + 1e4), y)
    widemargin.save(model, tmp_path / "model.wm")
    for loaded in widemargin.load(tmp_path / "model.wm"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(loaded.predict_proba(X_new + 1e4), model.predict_proba(X_new + 1e4))


def test_arrays_that_disagree_are_refused():
    for spoil in (
        lambda model: model.tree_.children.fill(0),
        lambda model: model.cells_.pop(),
        lambda model: [cell.support.fill(10**6) for cell in model.cells_],
        lambda model: [cell.classes.fill(9) for cell in model.cells_],
    ):
        spoil(model := LocalSVC(cell_size=1000).fit(X, y))
        with pytest.raises(ValueError, match="altered"):
            model.predict(X_new)


@pytest.mark.parametrize("bad", [{"cell_size": 1}, {"overlap": -1}, {"kernel": "precomputed"}])
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LocalSVC(**bad).fit(X, y)
