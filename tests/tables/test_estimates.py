"""The reported score, and what the models behind it were allowed to see."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from widemargin import SVC, SVCCV
from widemargin.tables import TableEncoder, TableModel
from widemargin.tables.training import trainer
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.scores import measure
from widemargin.tables.training.splits import RowRelations
from widemargin.tables.training.trainer import TableTrainer


def examples(X, y, groups=None):
    return TrainingData(pd.DataFrame(X), y, "classification", TableModel(None), [], groups)


def test_scores_agree_with_scikit_learn_and_scipy():
    random = np.random.default_rng(0)
    y, predicted = random.choice(3, (2, 200), p=[0.6, 0.3, 0.1])
    accuracy, balanced = measure("classification", y, predicted)
    interval = binomtest(int((y == predicted).sum()), 200).proportion_ci(method="wilson")
    assert accuracy[1:5] == pytest.approx((np.mean(y == predicted), *interval, np.mean(y == 0)))
    assert balanced.value == pytest.approx(metrics.balanced_accuracy_score(y, predicted))

    y, predicted = random.normal(size=(2, 200))
    peers = metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error
    for score, peer in zip(measure("regression", y, predicted), peers, strict=True):
        assert score.value == pytest.approx(peer(y, predicted))
        assert score.baseline == pytest.approx(peer(y, np.full(200, y.mean())), abs=1e-12)


@pytest.mark.parametrize("copies", [1, 4])
def test_intervals_cover_the_truth_95_times_in_100(copies):
    random, groups, covered = np.random.default_rng(0), np.arange(200).repeat(copies), []
    for _ in range(400):
        signal, noise, chance = random.normal(size=(3, 200))[:, groups]
        y = (signal > 0.5) * 1
        scores = measure("regression", 2 * signal + noise, 2 * signal, groups)
        scores += measure("classification", y, np.where(chance > 0, y, 1 - y), groups)
        truths = 0.8, 1, np.sqrt(2 / np.pi), 0.5, 0.5
        covered.append([s.low < t < s.high for s, t in zip(scores, truths, strict=True)])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.035)


def test_folds_keep_groups_whole_and_classes_even():
    groups = np.arange(60).repeat(2)
    labels = (groups >= 50) * 1
    splits = RowRelations(labels, groups, None, 0).random_splits()
    assert sorted(np.concatenate([scored for _, scored in splits])) == list(range(120))
    for trained, scored in splits:
        assert not set(groups[trained]) & set(groups[scored])
        assert np.bincount(labels[scored]).tolist() == [20, 4]


@pytest.mark.parametrize("nested", [True, False])
def test_scored_rows_reach_neither_the_preparation_nor_the_search(monkeypatch, cancer, nested):
    monkeypatch.setattr(trainer, "NESTED_ROWS", 1000 * nested)
    X, y = cancer[0][:150, :3], cancer[1][:150]
    seen, searched = [], []
    fit, search, predict = TableEncoder.fit, SVCCV.fit, TableModel.predict

    def spy_on_fit(self, X, y=None):
        seen.append(set(X.index))
        return fit(self, X)

    def spy_on_search(self, X, y, *others):
        assert len(y) == len(seen[-1])
        searched.append(seen[-1])
        return search(self, X, y, *others)

    def spy_on_predict(self, X):
        assert not set(X.index) & (seen[-1] | searched[-1])
        return predict(self, X)

    monkeypatch.setattr(TableEncoder, "fit", spy_on_fit)
    monkeypatch.setattr(SVCCV, "fit", spy_on_search)
    monkeypatch.setattr(TableModel, "predict", spy_on_predict)
    outcome = TableTrainer(examples(X, y), SVC(), SVCCV([1, 10], [0.1])).run()
    assert (len(outcome.rows), len(seen[0])) == (150 if nested else 30, 150)


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_copies_and_groups_do_not_make_noise_look_learnable(jitter):
    random, groups = np.random.default_rng(0), np.tile(np.arange(150), 3)
    X = random.normal(size=(150, 6))[groups] + jitter * random.normal(size=(450, 6))
    given = examples(X, random.integers(2, size=150)[groups], groups if jitter else None)
    accuracy = TableTrainer(given, SVC(C=100, gamma=2)).run().estimates[0].scores[0]
    assert accuracy.low < 0.5 < accuracy.high
