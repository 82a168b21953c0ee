import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer

import widemargin
from widemargin import LocalSVC, LocalSVCCV, LocalSVRCV
from widemargin.local import pilot, search


@pytest.fixture(autouse=True)
def small_pilots(monkeypatch):
    monkeypatch.setattr(search, "_PILOT_ROWS", (600, 2400))


def waves(n, seed=0, noise_columns=0, frequency=40):
    X = np.random.default_rng(seed).random((n, 2 + noise_columns))
    return X, np.sin(frequency * X[:, 0]) * np.sin(frequency * X[:, 1])


def test_the_climb_reaches_the_narrow_kernel_that_dense_data_allows():
    (X, y), (X_new, y_new) = waves(20_000, frequency=70), waves(2000, 1, frequency=70)
    tuned = LocalSVCCV(cell_size=300).fit(X, y > 0.3)
    assert tuned.best_params_["gamma"] > 300  # "scale" is 6
    assert tuned.score(X_new, y_new > 0.3) > 0.95


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", "neg_log_loss"])
def test_a_score_is_that_of_a_local_model_without_the_held_rows(scoring, monkeypatch):
    X, y = waves(1200, frequency=8)
    train, held, shared = np.arange(900), np.arange(900, 1200), {"cell_size": 200}
    monkeypatch.setattr(pilot, "FOLDS", 1)
    tuned = LocalSVCCV([3], [9.0], cv=[(train, held)], scoring=scoring, probability=True, **shared)
    plain = LocalSVC(C=3, gamma=9, probability=True, random_state=0, **shared)
    expected = get_scorer(scoring)(plain.fit(X[train], y[train] > 0), X[held], y[held] > 0)
    close = 0.02 if scoring == "neg_log_loss" else 1e-9  # its inner folds differ
    assert tuned.fit(X, y > 0).best_score_ == pytest.approx(expected, abs=close)


def test_scales_drop_noise_and_the_search_is_saved(tmp_path):
    (X, y), (X_new, y_new) = waves(5000, 0, 3, 8), waves(1000, 1, 3, 8)
    tuned = LocalSVRCV(learn_scales=True, cell_size=300).fit(X, 1e3 * y)
    gamma = tuned.best_params_["gamma"]
    assert gamma[:2].min() > 10 * gamma[2:].max()
    assert tuned.score(X_new, 1e3 * y_new) > 0.98
    widemargin.save(tuned, tmp_path / "search.wm")
    assert np.array_equal(widemargin.load(tmp_path / "search.wm").predict(X), tuned.predict(X))


def test_no_held_row_or_relative_of_one_is_trained_on(monkeypatch):
    X, y = waves(1500, frequency=8)
    X, y, groups = np.tile(X, (2, 1)), np.tile(y > 0, 2), np.tile(np.arange(1500) // 3, 2)
    trained, scored = set(), set()
    fit_cell, score = pilot.fit_cell, pilot.PilotTrials._score
    monkeypatch.setattr(pilot, "fit_cell", lambda *a: trained.update(groups[a[2]]) or fit_cell(*a))
    monkeypatch.setattr(
        pilot.PilotTrials, "_score", lambda *a: scored.update(groups[a[2]]) or score(*a)
    )
    LocalSVCCV([1], [9.0], learn_scales=True, cell_size=200, refit=False).fit(X, y, groups=groups)
    assert len(trained) > len(scored) > 20
    assert not trained & scored


def test_the_cells_of_a_rare_class_are_chosen():
    X, _ = waves(20_000)
    rare = np.linalg.norm(X - 0.3, axis=1) < 0.03
    tuned = LocalSVCCV([100], [0.01, 1000], scoring="f1", cell_size=300, refit=False).fit(X, rare)
    assert tuned.best_params_["gamma"] == 1000
    assert tuned.best_score_ > 0.6


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr"])
def test_a_scorer_that_needs_every_class_works_on_cells_that_lack_some(scoring):
    X, y = waves(12_000)
    labels = 2 * (6 * X[:, 0]).astype(int) + (y > 0)
    shared = {"scoring": scoring, "probability": True, "cell_size": 150, "refit": False}
    assert LocalSVCCV([10], [1, 500], **shared).fit(X, labels).best_params_["gamma"] == 500


def test_a_search_with_no_time_takes_the_middle_of_its_grid():
    X, y = waves(3000)
    with pytest.warns(ConvergenceWarning, match="middle of its grid"):
        tuned = LocalSVCCV([1, 2, 3], [5.0], max_time=1e-9, refit=False).fit(X, y > 0)
    assert tuned.best_params_["C"] == 2
