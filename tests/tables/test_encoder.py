import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from widemargin import SVC, SVR, load, save
from widemargin.tables import TableEncoder, TableModel, read_examples
from widemargin.tables.preparing.targets import read_targets


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {"income": random.lognormal(10, size=120), "city": random.choice(list("PQR"), 120)}
    )


def peer():
    return make_column_transformer((StandardScaler(), ["income"]), (OneHotEncoder(), ["city"]))


def notes(frame, **settings):
    return dict(TableEncoder(**settings).fit(frame).describe().itertuples(index=False))


def test_distances_are_those_of_scikit_learns_preparation(frame):
    np.testing.assert_allclose(
        pairwise_distances(TableEncoder().fit_transform(frame)),
        pairwise_distances(peer().fit_transform(frame)),
        atol=1e-6,
    )


def test_gaps_get_the_median_of_training_and_a_flag(frame):
    frame.loc[::7, "income"] = np.nan
    X, new = frame[["income"]], pd.DataFrame({"income": [np.nan, 5e4]})
    filled = (
        StandardScaler()
        .fit(X)
        .transform(
            SimpleImputer(strategy="median").set_output(transform="pandas").fit(X).transform(new)
        )
    )
    expected = np.c_[filled, MissingIndicator().fit(X).transform(new)]
    np.testing.assert_allclose(TableEncoder().fit(X).transform(new), expected)


def test_one_huge_value_does_not_flatten_a_damped_column():
    X = pd.DataFrame({"size": np.r_[np.linspace(0, 1, 99), 1e9], "even": np.linspace(0, 1, 100)})
    plain, damped = (TableEncoder(damp=damp).fit_transform(X) for damp in (False, True))
    assert min(np.ptp(plain[:99, 0]), np.ptp(damped[:99, 0])) > 2
    assert (np.diff(damped[:, 0]) > 0).all()
    np.testing.assert_array_equal(damped[:, 1], plain[:, 1])


def test_columns_go_by_name_and_spellings_of_a_category_agree():
    encoder = TableEncoder().fit(
        pd.DataFrame({"Home city": ["Rome", "rome", "Oslo"], "n": [1, 2, 3]})
    )
    new = pd.DataFrame({"x": 0, "N": "2", "home_city": [" ROME.", "oslo", "Lima", None]})
    assert encoder.get_feature_names_out().tolist() == ["Home city=Rome", "Home city=Oslo", "n"]
    assert encoder.transform(new).tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]]
    with pytest.raises(ValueError, match=r"needs the column\(s\) 'n'"):
        encoder.transform(new.drop(columns="N"))


def test_letter_case_is_kept_where_it_plainly_matters():
    found = notes(pd.DataFrame({"genes": ["AA", "Aa", "aa"] * 4, "smokes": ["Y", "y", "N"] * 4}))
    assert found == {"genes": "3 categories", "smokes": "2 categories"}


def test_what_cannot_help_is_set_aside_unless_asked_for(frame):
    n = len(frame)
    frame = frame.assign(
        customerId=np.arange(n) * 977,
        counter=np.arange(n),
        ticket=[f"T{i}" for i in range(n)],
        remark=[f"called about order {i}" for i in range(n)],
        country="IT",
        fax=None,
        year=1900 + np.arange(n),
        store_id=np.arange(n) % 4,
    )
    found = notes(frame)
    aside = [name for name, note in found.items() if note.startswith("set aside")]
    assert aside == ["customerId", "counter", "ticket", "remark", "country", "fax"]
    assert (found["store_id"], "identifier" in found["remark"]) == ("4 categories", True)
    found = notes(frame, kinds={"counter": "number", "ticket": "text", "city": "unused"})
    assert found["counter"].startswith("a number")
    assert found["ticket"] == "120 categories; the 20 rarest are pooled"
    assert found["city"] == "set aside: as asked"


def test_a_counter_is_set_aside_after_its_table_is_filtered():
    random = np.random.default_rng(0)
    kept = random.choice(2000, 400, replace=False)
    days = pd.date_range("2020-01-01", periods=400).strftime("%Y%m%d").astype(int)
    measures = {"price": random.choice(10**6, 400, replace=False), "fecha": days, "step": kept}
    found = notes(pd.DataFrame({"obs": kept, "rownames": 100 * kept} | measures))
    assert [name for name, note in found.items() if note.startswith("a number")] == [*measures]


def test_a_weekday_can_be_learned_from_dates_however_they_are_given():
    days = pd.date_range("2024-01-01", periods=200)
    X, weekend = pd.DataFrame({"day": days}), days.day_of_week >= 5
    model = TableModel(SVC(C=100)).fit(X[:170], weekend[:170])
    assert (model.predict(X[170:]) == weekend[170:]).all()
    for same in (days.strftime("%d %b %Y"), days.tz_localize("UTC"), days.date):
        np.testing.assert_allclose(model.features(pd.DataFrame({"day": same})), model.features(X))


def test_regression_matches_a_pipeline_and_survives_saving(frame, tmp_path):
    y = 1e6 * np.log(frame["income"]) + 3e5 * (frame["city"] == "P")
    model = TableModel(SVR(C=3, gamma=0.2, tol=1e-6))
    theirs = TransformedTargetRegressor(
        make_pipeline(peer(), svm.SVR(C=3, gamma=0.2, tol=1e-6)), transformer=StandardScaler()
    )
    scores = [cross_val_score(each, frame, y, cv=2) for each in (model, theirs)]
    np.testing.assert_allclose(*scores, atol=1e-4)
    save(model.fit(frame, y), tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([0.5, 1.5] * 9, "classification"),
        ([3, 4, 8] * 9, "classification"),
        ([*range(1, 27)] * 9, "classification"),
        ([0.5, 1, 2] * 9, "regression"),
        ([120, 95, 300, 180, 95], "regression"),
        ([*range(1, 30)] + [9, 10] * 200, "regression"),
    ],
)
def test_the_task_follows_from_the_target(values, task):
    assert read_targets(pd.Series(values, dtype=float), None)[0] == task


def test_examples_from_a_table_and_from_libsvm_text(tmp_path, iris):
    X, y = iris
    dump_svmlight_file(X, y, str(tmp_path / "text"), zero_based=False)
    pd.DataFrame(X, columns=list("abcd")).assign(label=y).to_csv(tmp_path / "table")
    for name, first in (("text", "feature 1"), ("table", "a")):
        found, labels, names = read_examples(tmp_path / name, scale=False)
        np.testing.assert_allclose(found, X)
        assert (labels.tolist(), names[0], len(names)) == (y.tolist(), first, 4)
    np.testing.assert_allclose(
        read_examples(tmp_path / "table")[0], StandardScaler().fit_transform(X)
    )


def test_a_number_is_described_and_scaled_by_its_own_range():
    frame = pd.DataFrame({"size": [-7.5, 2, 11, None, 3.25], "flag": [10, 30, 30, 10, 10]})
    assert notes(frame)["size"].startswith("a number from -7.5 to 11,")
    np.testing.assert_allclose(np.ptp(TableEncoder().fit_transform(frame)[:, -1]), 1)
