"""Values are read in prediction as they were in training, or refused."""

import numpy as np
import pandas as pd
import pytest

from widemargin import SVC
from widemargin.tables.batches import read_batches
from widemargin.tables.reading import source
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.training.data import ColumnRoles, load_data

DAYS = pd.date_range("2022-01-01", periods=60, freq="11D")


@pytest.fixture
def reread(tmp_path):
    """The values that a model of one table gets from another."""

    def reread(trained, new, **options):
        (tmp_path / "old").write_text(trained, "utf-8")
        (tmp_path / "new").write_text(new, "utf-8")
        data = load_data(tmp_path / "old", ColumnRoles("y"), None, True, ReadOptions(**options))
        model = data.model
        model.fit_features(data.X)
        batches = read_batches(model.set_params(estimator=SVC()), tmp_path / "new", ReadOptions())
        return pd.concat(batch.X for batch in batches).to_dict("list")

    return reread


def table(separator=",", **columns):
    frame = pd.DataFrame(columns)
    return frame.assign(y=np.resize(["a", "b"], len(frame))).to_csv(sep=separator, index=False)


GERMAN = ["1.234,5", "17,25", "980", "2.000"]


@pytest.mark.parametrize(
    ("cells", "separator", "new", "expected"),
    [
        (GERMAN, "\t", "v\tw\n2.500\t1\n300\t1\n", [2500, 300]),
        (GERMAN, ";", "v;w\n2,500;1\n", [2.5]),
        (GERMAN, ",", "v,w\n2.500,1\n", [2500]),
        (GERMAN, ";", "v,w\n2.500,1\n0.5,1\n", [2.5, 0.5]),
        (["1,234.5", "17.25", "980"], "\t", "v\tw\n2,500\t1\n", [2500]),
        (["10%", "55%", "7.5%"], ",", "v,w\n20%,1\n0.3,1\n", [0.2, 0.3]),
        (["950", "1.2K", "3M"], ",", "v,w\n2k,1\n40,1\n", [2000, 40]),
        (["15K", "1.2K", "3K"], ",", "v,w\n950,1\n2M,1\n", [950, 2e6]),
        (["12 kg", "14 kg", "9.5 kg"], ",", "v,w\n11,1\n8kg,1\n", [11, 8]),
        (DAYS.strftime("%y-%m-%d"), ",", "v,w\n23-02-01,1\n", [pd.Timestamp(2023, 2, 1)]),
        (DAYS.strftime("%d-%m-%y"), ",", "v,w\n23-02-01,1\n", [pd.Timestamp(2001, 2, 23)]),
        (
            ["31/01/45", "15/06/66", "01/03/99"],
            ",",
            "v,w\n02/03/50,1\n",
            [pd.Timestamp(1950, 3, 2)],
        ),
        (["038", "38", "V58"] * 3, ",", "v,w\n038,1\n38,1\n", ["038", "38"]),
    ],
)
def test_a_column_is_read_as_in_training(reread, cells, separator, new, expected):
    assert reread(table(separator, v=cells), new)["v"] == expected


@pytest.mark.parametrize(
    ("cells", "separator", "new", "cause"),
    [
        ([10, 55, 70], ",", "v\n10%\n", "'10%' is not a number without a unit, as in training"),
        (["10%", "55%", "7.5%"], ",", "v\n20\n", "'20' is not a number of %"),
        (["$10", "$55", "$7"], ",", "v\n€5\n", "is not a number of \\$"),
        ([1.8, 1.7, 1.65], ",", "v\n1.75m\n", "'1.75m' is not a number"),
        (GERMAN, ";", "v,w\n2.500,1\n", "--decimal-point or --decimal-comma"),
        (DAYS.strftime("%Y-%m-%d"), ",", "v\n01/02/2024\n", "--month-first or --day-first"),
    ],
)
def test_what_training_does_not_settle_is_refused(reread, cells, separator, new, cause):
    with pytest.raises(ValueError, match=cause):
        reread(table(separator, v=cells), new)


def test_each_column_keeps_its_own_order_of_day_and_month(reread):
    trained = table(us=DAYS.strftime("%m/%d/%Y"), uk=DAYS.strftime("%d/%m/%Y"))
    found = reread(trained, "us,uk\n01/02/2024,13/02/2024\n")
    assert found == {"us": [pd.Timestamp(2024, 1, 2)], "uk": [pd.Timestamp(2024, 2, 13)]}


def test_marks_of_gaps_are_remembered(reread):
    trained = table(v=["1.5", "-1", "2.5", "n.d.", "4"])
    found = reread(trained, "v\n-1.0\nn.d.\n2\n", missing=["-1", "n.d."])["v"]
    np.testing.assert_array_equal(found, [np.nan, np.nan, 2])


def test_columns_that_share_a_name_are_paired_in_order(reread):
    trained = "y,v,v\na,1,10\nb,2,30\na,4,20\n"
    assert reread(trained, "V,V\n3,15\n") == {"v": [3], "v (column 3)": [15]}
    assert reread(trained, "x,x,v,v\n0,0,3,15\n") == {"v": [3], "v (column 3)": [15]}
    with pytest.raises(ValueError, match="cannot tell which of 'v', 'v \\(column 2\\)'"):
        reread("y,v\na,1\nb,2\na,4\n", "v,v\n3,15\n")
    with pytest.raises(ValueError, match="columns 1, 3 are all called 'y'; give a position"):
        reread("y,v,y\na,1,a\nb,2,b\n", "v\n3\n")


@pytest.mark.parametrize("size", [200, 1 << 20])
def test_rows_of_gaps_keep_their_places_and_totals_get_none(reread, monkeypatch, size):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", size)
    monkeypatch.setattr("widemargin.tables.reading.delimited._CHARACTERS_PER_COLUMN", 0)
    monkeypatch.setattr("widemargin.tables.reading.layout._MOST_REMARKS", 3)
    values = (np.arange(60) % 7 + 10.25).tolist()
    lines = [f"{value},x\n" for value in values]
    half, whole = f"{sum(values[:30])},\n", f"{sum(values)},\n"
    text = "v,w\n,\n" + "".join([*lines[:30], half, ",\n", *lines[30:], f"{sum(values[30:])},\n"])
    with pytest.warns(UserWarning, match="total or summarise"):
        found = reread(table(v=[1.5, 2, 4]), text + whole + ",\n,\n")["v"]
    np.testing.assert_array_equal(found, [np.nan, *values[:30], np.nan, *values[30:]])


@pytest.mark.parametrize(("orders", "last"), [(2, "payment"), (30, "payment"), (2, "Total")])
def test_a_category_of_training_is_no_total(reread, orders, last):
    amounts = 12000.25 + 7 * np.arange(orders)
    new = "kind,v\n" + "".join(f"order,{v}\n" for v in amounts) + f"{last},{amounts.sum()}\n"
    found = reread(table(kind=["order", "order", last], v=[1.5, 2, 4]), new)
    assert found["kind"] == ["order"] * orders + [last]


@pytest.mark.parametrize(("end", "rows"), [(",\n", 2), (",\n,\n", 1), (",\nSource: us\n", 1)])
@pytest.mark.filterwarnings("ignore:.*below the table")
def test_one_empty_row_at_the_end_is_data_and_more_are_padding(reread, end, rows):
    assert len(reread(table(v=[1.5, 2, 4]), "v,w\n1,2\n" + end)["v"]) == rows


def test_a_blank_line_in_a_single_column_is_a_row(reread):
    np.testing.assert_array_equal(
        reread(table(v=[1.5, 2, 4]), "v\n1\n\n3\n\n")["v"], [1, np.nan, 3]
    )
