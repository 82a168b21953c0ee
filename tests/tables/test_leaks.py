"""Identifiers, groups and time: nothing that is scored may be known in advance."""

import numpy as np
import pandas as pd
import pytest

from widemargin import SVC, SVCCV, SVR, SVRCV
from widemargin.tables import TableModel
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.training.data import ColumnRoles, load_data
from widemargin.tables.training.splits import RowRelations
from widemargin.tables.training.trainer import TableTrainer

OWNERS = np.arange(40).repeat(5)
CODES = np.random.default_rng(0).choice(10**6, 40, replace=False)[OWNERS]


def visits():
    """Five similar rows for each of 40 people, whose class has nothing to do with them."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(40, 6))[OWNERS] + 0.1 * random.normal(size=(200, 6))
    return pd.DataFrame(rows).add_prefix("f").assign(y=np.resize(["ill", "well"], 40)[OWNERS])


@pytest.fixture
def load(tmp_path):
    def load(frame, **roles):
        frame.to_csv(tmp_path / "data", index=False)
        return load_data(tmp_path / "data", ColumnRoles("y", **roles), None, True, ReadOptions())

    return load


def features(data):
    data.model.fit_features(data.X)
    return [plan["name"] for plan in data.model.encoder_.used_plans]


def same_groups(found, expected):
    return found is not None and (pd.factorize(found)[0] == pd.factorize(expected)[0]).all()


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("patient_id", CODES),
        ("PatientID", [f"P-{code}" for code in CODES]),
        ("환자ID", CODES),
        ("subject#", OWNERS),
        ("customer no.", 10**17 + OWNERS),
        ("id", [f"{code}b" if code == CODES[0] else code for code in CODES]),
        ("paciente", [f"H{code}" for code in CODES]),
    ],
)
def test_a_recurring_identifier_groups_the_rows_and_is_no_feature(load, name, cells):
    data = load(visits().assign(**{name: cells}))
    assert same_groups(data.groups, OWNERS)
    assert name not in features(data)
    assert f"Rows with the same {name!r} stay in one fold" in " ".join(data.group_notes)


def test_numbers_under_any_name_group_rows_that_are_alike(load):
    data = load(visits().assign(Aktenzeichen=CODES))
    accuracy = TableTrainer(data, SVC(C=10)).run().estimates[0].scores[0]
    assert accuracy.low < 0.5 < accuracy.high


WORDS = np.array([chr(0x4E00 + owner) for owner in OWNERS])


@pytest.mark.parametrize("cells", [CODES, WORDS])
@pytest.mark.parametrize(("alike", "slips"), [(0, 0), (2, 0.15)])
def test_an_identifier_is_known_by_its_target_or_by_a_few_columns(load, cells, alike, slips):
    random, frame = np.random.default_rng(1), visits()
    frame.iloc[:, alike:6] = random.normal(size=(200, 6 - alike))
    frame["y"] = (frame.y == "ill") ^ (random.random(200) < slips)
    assert same_groups(load(frame.assign(wer=cells)).groups, OWNERS)


@pytest.mark.parametrize(("rows", "slips"), [(1000, 0), (200, 0.15)])
def test_a_common_or_merely_helpful_category_is_no_identifier(load, rows, slips):
    random = np.random.default_rng(0)
    job, frame = random.integers(200, size=rows), pd.DataFrame(random.normal(size=(rows, 4)))
    y = (OWNERS[job] % 2 > 0) ^ (random.random(rows) < slips)
    data = load(frame.add_prefix("f").assign(Beruf=WORDS[job], y=y))
    assert (data.groups, "Beruf" in features(data)) == (None, True)


def test_the_user_has_the_last_word(load):
    frame = visits().assign(patient_id=CODES)
    data = load(frame, kinds={"patient_id": "text"})
    assert (data.groups, "patient_id" in features(data)) == (None, True)
    assert same_groups(load(frame, kinds={"patient_id": "unused"}).groups, OWNERS)


def test_identifiers_are_joined_unless_they_cut_across_each_other(load):
    frame = visits().assign(
        patient_id=CODES, family_id=OWNERS * 25 // 40, drug_id=np.arange(200) % 23
    )
    data = load(frame)
    assert same_groups(data.groups, frame.family_id)
    assert [name for name in features(data) if name.endswith("_id")] == ["drug_id"]


def test_rows_with_no_identifier_stand_alone(load):
    groups = load(visits().assign(patient_id=np.where(OWNERS < 10, np.nan, CODES))).groups
    assert len(set(groups)) == 50 + 30


@pytest.mark.parametrize(
    ("name", "spell"),
    [("age", int), ("zip", int), ("category_id", int), ("sku", "S{}".format), ("town", chr)],
)
def test_ordinary_columns_that_decide_the_target_stay_features(load, name, spell):
    random = np.random.default_rng(0)
    noise = random.normal(size=(200, 4)) + (name == "age") * OWNERS[:, None]
    frame = pd.DataFrame(noise).add_prefix("f").assign(y=OWNERS > 20)
    data = load(frame.assign(**{name: [spell(owner + 0x4E00) for owner in OWNERS]}))
    assert (data.groups, name in features(data)) == (None, True)


def test_groups_reach_the_probabilities(load):
    frame = visits().assign(patient_id=CODES)
    X, svc = frame.drop(columns="y"), SVC(C=10, probability=True, random_state=0)
    trained = TableTrainer(load(frame), svc).run(estimate=False).model
    for model in (trained, TableModel(svc).fit(X, frame.y)):
        assert model.estimator_.predict_proba(model.features(X)).max() < 0.85
    assert TableModel(svc).fit(X.iloc[:, :6], frame.y).predict_proba(X).max() > 0.95


def drifting():
    random = np.random.default_rng(0)
    walk, x = random.normal(size=200).cumsum(), random.normal(size=200)
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200), "x": x})
    return frame.assign(y=x + walk + np.linspace(0, 1, 200) ** 8 * 40).sample(
        frac=1, random_state=0
    )


def test_the_latest_rows_are_scored_by_a_model_of_the_earlier_ones(load):
    frame, svr = drifting(), SVR(C=10, tol=1e-6)
    born = pd.Timestamp(1980, 1, 1) + pd.to_timedelta(np.arange(200) * 37 % 200, "D")
    usual, latest = TableTrainer(load(frame := frame.assign(born=born)), svr).run().estimates
    early, X = frame.day < "2024-06-09", frame.drop(columns="y")
    errors = TableModel(svr).fit(X[early], frame.y[early]).predict(X[~early]) - frame.y[~early]
    assert latest.method.startswith("the latest 40 rows, with 'day' from 2024-06-09,")
    assert latest.scores[2].value == pytest.approx(errors.abs().mean(), rel=1e-4)
    assert latest.scores[2].value > 2 * usual.scores[2].value


@pytest.mark.parametrize("unit", ["%Y%m%d", "s", "ms", "ns"])
def test_dates_written_as_numbers_order_the_rows(load, unit):
    frame = drifting().assign(sales=np.geomspace(2e7, 3e9, 200).round())
    days = frame.day.dt.strftime(unit) if "%" in unit else frame.day.dt.as_unit(unit).astype("i8")
    assert load(frame.assign(day=days)).times.tolist() == frame.day.tolist()
    assert load(frame.drop(columns="day")).times is None


@pytest.mark.parametrize("time", ["day", "x"])
def test_with_a_time_column_every_search_scores_later_rows(load, monkeypatch, time):
    fit, orders = SVRCV.fit, []

    def spy(self, X, *others):
        column = X[:, 0 if time == "day" else -1]
        orders.extend(column[train].max() < column[test].min() for train, test in self.cv)
        return fit(self, X, *others)

    monkeypatch.setattr(SVRCV, "fit", spy)
    result = TableTrainer(load(drifting(), time=time), SVR(), SVRCV([1, 10], [0.1])).run()
    assert (len(orders), all(orders), len(result.estimates)) == (35, True, 2)


def test_splits_by_time_keep_groups_and_equal_times_on_one_side():
    times = np.r_[np.tile(np.arange(5.0), 40)[:-1], np.nan]
    relations = RowRelations(OWNERS % 2, OWNERS, times, 0)
    latest = relations.latest_splits()
    assert sorted(np.concatenate([test for _, test in latest])) == [*np.flatnonzero(times == 4)]
    for train, test in latest + relations.time_splits():
        assert times[train].max() < times[test].min()
        assert not set(OWNERS[train]) & set(OWNERS[test])


def test_time_needs_an_order(load):
    with pytest.raises(ValueError, match="'kind' holds text"):
        load(visits().assign(kind=["a", "b"] * 100), time="kind")
    with pytest.raises(ValueError, match="--time needs earlier rows"):
        TableTrainer(load(visits().assign(t=1), time="t"), SVC(), SVCCV([1, 2], [1])).run()
