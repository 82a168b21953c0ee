"""Folds keep relatives together, and so probabilities stay honest."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from widemargin import SVC, SVCCV
from widemargin.fitting.folds import deal_folds, find_copies, join_groups


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80), st.integers(2, 6))
def test_a_group_is_never_split_and_no_fold_is_empty(groups, count):
    groups = np.array(groups)
    folds = deal_folds(groups % 3, groups, count, np.random.RandomState(0))
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert set(folds) == set(range(min(count, len(set(groups)))))


def test_every_class_is_spread_evenly():
    labels = np.repeat([0, 1, 2], [52, 11, 5])
    folds = deal_folds(labels, np.arange(68), 5, np.random.RandomState(1))
    assert all(np.ptp(np.bincount(folds[labels == c], minlength=5)) <= 1 for c in range(3))


def test_joined_groups_follow_chains():
    joined = join_groups(np.array([7, 7, 2, 2, 5, 9]), np.array([0, 1, 1, 3, 4, 4]))
    assert (joined[:, None] == joined).sum(1).tolist() == [4, 4, 4, 4, 2, 2]


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_copies_are_grouped_unless_the_columns_allow_few_rows(container):
    random = np.random.default_rng(0)
    copied = np.tile(random.normal(size=(40, 5)), (10, 1))
    assert (find_copies(container(copied)) == np.arange(400) % 40).all()
    coarse = 1.0 * random.integers(2, size=(400, 4))
    assert len(set(find_copies(container(coarse)))) == 400


def _patients(random, count, visits, noise):
    y, traits = random.integers(2, size=count), random.normal(size=(count, 40))
    traits[:, :3] += 0.7 * y[:, None]
    X = traits.repeat(visits, 0) + noise * random.normal(size=(count * visits, 40))
    return X, y.repeat(visits), np.arange(count).repeat(visits)


@pytest.mark.parametrize(
    ("model", "noise"),
    [(SVC(), 0.0), (SVC(), 0.3), (SVCCV([1], ["scale"], cv=2), 0.3)],
    ids=["copies", "groups", "search"],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_relatives_do_not_make_probabilities_overconfident(model, noise):
    random = np.random.default_rng(0)
    X, y, groups = _patients(random, 100, 8, noise)
    model.set_params(probability=True, random_state=0).fit(X, y, groups=groups if noise else None)
    X, y, _ = _patients(random, 2000, 1, noise)
    P = model.predict_proba(X)
    assert P.max(1).mean() - (P.argmax(1) == y).mean() < 0.08


def test_a_very_common_row_is_no_copy_but_oversampled_rows_are():
    distinct = np.random.default_rng(0).normal(size=(300, 20))
    X = distinct[np.r_[np.zeros(200, int), np.arange(1, 7).repeat(15), np.arange(7, 300)]]
    groups = find_copies(X)
    assert len(set(groups[:200])) == 200
    assert len(set(groups[200:290])) == 6
    assert len(set(groups)) == 200 + 299
