"""A few rows are read without a frame, and must get the features that a long frame gives them."""

import pickle
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from widemargin import SVC
from widemargin.tables.preparing.encoder import TableEncoder
from widemargin.tables.preparing.table_model import TableModel
from widemargin.tables.reading.records import read_records

GAPS = [None, np.nan, pd.NA, "", "n/a", " ? ", "-77"]
CELLS = {
    "size": [3, 2.5, np.float32(0.5), "4", " 1e2", "1,234.5", "2.500", -77, Decimal("1.5"), *GAPS],
    "price": ["$1,200", "$3.5K", 40, "12", *GAPS],
    "day": [
        *("2021-03-04", "2021-03-04T10:00:01+02:00", "04/03/2021", "4 March 2021", pd.NaT),
        *(date(2021, 3, 4), pd.Timestamp("2021-03-04 10:11:12"), np.datetime64("2021-05-06")),
        *(datetime(2021, 3, 4, 5, tzinfo=timezone(timedelta(hours=-3))), *GAPS),
    ],
    "town": ["Oslo", " OSLO. ", "Rome", "nowhere", 7, 7.0, "007", True, *GAPS],
    "note": ["late parcel", "Broken  box, late", *GAPS],
}
RECORDS = st.fixed_dictionaries({name: st.sampled_from(cells) for name, cells in CELLS.items()})


@pytest.fixture(scope="module")
def table():
    random, rows = np.random.default_rng(0), 60
    days = pd.Timestamp("2020-01-13") + pd.to_timedelta(random.integers(0, 900, rows), "D")
    return pd.DataFrame(
        {
            "size": np.append(random.lognormal(size=rows - 2), [np.nan, -9999]),
            "price": [f"${price:,}.00" for price in random.integers(5, 5000, rows)],
            "day": [None, *days.strftime("%d/%m/%Y")[1:]],
            "town": random.choice(["Oslo", "Rome", "7", "True", ""], rows),
            "note": [" ".join(random.choice(["late", "parcel", "box"], 4)) for _ in range(rows)],
        }
    )


@pytest.fixture(scope="module", params=[[], ["-77"]], ids=["plain", "marks"])
def encoder(table, request):
    return TableEncoder(kinds={"note": "prose"}, habits={"missing": request.param}).fit(table)


def outcome(encoder, X):
    try:
        return encoder.transform(X, sparse=False)
    except ValueError as error:
        return str(error)


@given(records=st.lists(RECORDS, min_size=1, max_size=2))
def test_records_get_the_features_or_the_error_of_a_long_frame(encoder, records):
    expected = outcome(encoder, pd.DataFrame(records * 100))
    expected = expected if isinstance(expected, str) else expected[: len(records)]
    for X in (records, pd.DataFrame(records)):
        np.testing.assert_array_equal(outcome(encoder, X), expected)


def test_a_model_takes_one_record(table):
    y = (table["town"] == "Oslo").to_numpy()
    model, record = TableModel(SVC(C=100)).fit(table, y), table.iloc[3].to_dict()
    assert read_records(record, model.encoder_.maker.kinds, model.encoder_.habits_) is not None
    assert model.predict(record).tolist() == [y[3]]
    assert model.predict({name.upper(): cell for name, cell in record.items()}).tolist() == [y[3]]
    assert pickle.loads(pickle.dumps(model)).predict(record).tolist() == [y[3]]
    assert model.predict({name: [cell] * 2 for name, cell in record.items()}).tolist() == [y[3]] * 2
    with pytest.raises(ValueError, match="column 'size': 'big' is not a number"):
        model.predict(record | {"size": "big"})
    with pytest.raises(ValueError, match="needs the column"):
        model.predict({"size": 1})
